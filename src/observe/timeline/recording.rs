//! What a timeline keeps, and what it sheds when it is full.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use crate::error::{Diagnosis, Refusal};
use crate::report::{Event, Label, Snapshot};

/// A sample has readings for this many tasks, the largest. The pool's totals include the rest.
const TASKS_PER_SAMPLE: usize = 64;
/// Room for three of the largest samples, so that thinning always has one to drop.
const LEAST_CAPACITY: usize = 256;

/// A task's id and name.
pub(super) type TaskName = (u64, Arc<str>);

/// Who held what at one instant. Times count from the start of the recording.
#[derive(Clone)]
pub(super) struct Sample {
    pub(super) at: Duration,
    /// In the order of [`Sample::TOTALS`].
    pub(super) totals: [usize; 5],
    /// The tasks that held memory.
    pub(super) tasks: Box<[(TaskName, usize)]>,
}

impl Sample {
    pub(super) const TOTALS: [&str; 5] = ["limit", "execution", "storage", "unmanaged", "warm"];

    pub(super) fn new(mut snapshot: Snapshot, at: Duration) -> Self {
        snapshot.tasks.sort_by_key(|task| Reverse(task.used));
        let largest = snapshot.tasks.iter().take(TASKS_PER_SAMPLE);
        let tasks = largest
            .filter(|task| task.used > 0)
            .map(|task| ((task.id, task.name.clone()), task.used));
        Self {
            at,
            totals: [
                snapshot.limit,
                snapshot.execution,
                snapshot.storage,
                snapshot.unmanaged,
                snapshot.warm,
            ],
            tasks: tasks.collect(),
        }
    }

    fn readings(&self) -> usize {
        1 + self.tasks.len()
    }
}

/// An [`Event`] that owns its figures: a span if it has a duration, and otherwise a mark.
#[derive(Clone)]
pub(super) struct Entry {
    pub(super) at: Duration,
    pub(super) duration: Option<Duration>,
    pub(super) task: Option<TaskName>,
    /// The consumer or cache.
    pub(super) holder: Option<Arc<str>>,
    pub(super) detail: Detail,
}

#[derive(Clone, Copy)]
pub(super) enum Detail {
    Refused(usize, Refusal, Diagnosis),
    Waited {
        requested: usize,
    },
    Spilled {
        freed: usize,
        disk_bytes: u64,
        failed: bool,
    },
    Evicted {
        freed: usize,
        failed: bool,
    },
    LimitChanged {
        from: usize,
        to: usize,
    },
    TaskEnded {
        peak: usize,
        leaked: usize,
    },
}

impl Entry {
    pub(super) fn new(event: Event<'_>, now: Duration) -> Self {
        let entry = |who: Option<&Label>, duration: Option<Duration>, detail| {
            // A span that began before the recording is cut short.
            let duration = duration.map(|duration| duration.min(now));
            Self {
                at: now - duration.unwrap_or_default(),
                duration,
                task: who.and_then(|who| who.task.clone()),
                holder: who.map(|who| who.name.clone()),
                detail,
            }
        };
        match event {
            Event::Refused(error) => {
                let detail = Detail::Refused(error.requested, error.refusal, error.diagnosis);
                entry(Some(&error.asker), None, detail)
            }
            Event::Waited {
                asker,
                requested,
                duration,
            } => entry(Some(asker), Some(duration), Detail::Waited { requested }),
            Event::Spilled {
                consumer,
                freed,
                disk_bytes,
                duration,
                error,
            } => {
                let failed = error.is_some();
                let detail = Detail::Spilled {
                    freed,
                    disk_bytes,
                    failed,
                };
                entry(Some(consumer), Some(duration), detail)
            }
            Event::Evicted {
                cache,
                freed,
                duration,
                error,
            } => {
                let failed = error.is_some();
                entry(
                    Some(cache),
                    Some(duration),
                    Detail::Evicted { freed, failed },
                )
            }
            Event::LimitChanged { from, to } => {
                entry(None, None, Detail::LimitChanged { from, to })
            }
            Event::TaskEnded(report) => {
                let (peak, leaked) = (report.peak, report.leaked());
                Self {
                    task: Some((report.id, report.name.clone())),
                    ..entry(None, None, Detail::TaskEnded { peak, leaked })
                }
            }
        }
    }
}

#[derive(Clone)]
pub(super) struct Recording {
    capacity: usize,
    pub(super) samples: Vec<Sample>,
    readings: usize,
    /// One sample is taken of every `stride` that are due.
    pub(super) stride: u64,
    due: u64,
    pub(super) spans: Vec<Entry>,
    pub(super) marks: VecDeque<Entry>,
    pub(super) dropped_spans: u64,
    pub(super) dropped_marks: u64,
}

impl Recording {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            capacity: capacity.max(LEAST_CAPACITY),
            samples: Vec::new(),
            readings: 0,
            stride: 1,
            due: 0,
            spans: Vec::new(),
            marks: VecDeque::new(),
            dropped_spans: 0,
            dropped_marks: 0,
        }
    }

    pub(super) fn wants_sample(&mut self) -> bool {
        self.due += 1;
        (self.due - 1).is_multiple_of(self.stride)
    }

    pub(super) fn add_sample(&mut self, sample: Sample) {
        while self.readings + sample.readings() > self.capacity {
            let mut keep = false;
            self.samples.retain(|_| {
                keep = !keep;
                keep
            });
            self.readings = self.samples.iter().map(Sample::readings).sum();
            self.stride = self.stride.saturating_mul(2);
        }
        self.readings += sample.readings();
        self.samples.push(sample);
    }

    pub(super) fn add_entry(&mut self, entry: Entry) {
        if entry.duration.is_some() {
            if self.spans.len() == self.capacity {
                let kept = self.capacity / 2;
                self.spans
                    .select_nth_unstable_by_key(kept, |span| Reverse(span.duration));
                self.spans.truncate(kept);
                self.dropped_spans += (self.capacity - kept) as u64;
            }
            self.spans.push(entry);
        } else {
            if self.marks.len() == self.capacity {
                self.marks.pop_front();
                self.dropped_marks += 1;
            }
            self.marks.push_back(entry);
        }
    }
}
