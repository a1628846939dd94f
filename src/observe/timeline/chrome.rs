//! Writes a recording in the Chrome trace format.
//!
//! The format knows processes and threads. The pool and each task appear as a process, so that a
//! viewer shows a task's counter and spans together.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, BufWriter, Write};
use std::time::Duration;

use serde_json::{Value, json};

use super::recording::{Detail, Entry, Recording, Sample, TaskName};

/// The process of the pool, which also has the spans of caches.
const POOL: usize = 1;

pub(super) fn write(mut recording: Recording, out: impl Write) -> io::Result<()> {
    let mut trace = Trace {
        out: BufWriter::new(out),
        separator: "",
        processes: HashMap::new(),
        lanes: HashMap::new(),
        last_id: POOL,
    };
    trace.out.write_all(b"{\"traceEvents\":[")?;
    trace.name("process_name", POOL, POOL, "pool")?;

    // Threads add what they have read in any order.
    recording.samples.sort_by_key(|sample| sample.at);
    trace.counters(&recording.samples)?;
    let mut entries = recording.spans;
    entries.extend(recording.marks);
    entries.sort_by_key(|entry| entry.at);
    entries.iter().try_for_each(|entry| trace.entry(entry))?;

    let shed = json!({
        "sample_stride": recording.stride,
        "dropped_spans": recording.dropped_spans,
        "dropped_marks": recording.dropped_marks,
    });
    writeln!(trace.out, "\n],\"otherData\":{shed}}}")?;
    trace.out.flush()
}

struct Trace<W: Write> {
    out: BufWriter<W>,
    separator: &'static str,
    /// The process of each task id. Viewers take ids of 32 bits, so they are numbered afresh.
    processes: HashMap<u64, usize>,
    /// Each process's threads, and when their last entry ends. Spans of one thread may not overlap.
    lanes: HashMap<usize, Vec<(usize, Duration)>>,
    last_id: usize,
}

impl<W: Write> Trace<W> {
    fn emit(&mut self, event: &Value) -> io::Result<()> {
        write!(self.out, "{}\n{event}", self.separator)?;
        self.separator = ",";
        Ok(())
    }

    fn name(&mut self, what: &str, pid: usize, tid: usize, name: &str) -> io::Result<()> {
        self.emit(&json!({"ph": "M", "name": what, "pid": pid, "tid": tid, "args": {"name": name}}))
    }

    fn process(&mut self, (id, name): &TaskName) -> io::Result<usize> {
        if let Some(&pid) = self.processes.get(id) {
            return Ok(pid);
        }
        self.last_id += 1;
        let pid = self.last_id;
        self.processes.insert(*id, pid);
        self.name("process_name", pid, pid, name)?;
        Ok(pid)
    }

    /// A thread of the process that is free from `start`, and is then taken until `end`.
    fn lane(&mut self, pid: usize, start: Duration, end: Duration) -> io::Result<usize> {
        let lanes = self.lanes.entry(pid).or_default();
        if let Some((tid, free_from)) = lanes.iter_mut().find(|lane| lane.1 <= start) {
            *free_from = end;
            return Ok(*tid);
        }
        self.last_id += 1;
        let tid = self.last_id;
        lanes.push((tid, end));
        self.name("thread_name", pid, tid, "events")?;
        Ok(tid)
    }

    fn counter(&mut self, pid: usize, name: &str, at: Duration, bytes: usize) -> io::Result<()> {
        self.emit(&json!({
            "ph": "C", "name": name, "pid": pid, "tid": pid, "ts": micros(at),
            "args": {"bytes": bytes},
        }))
    }

    /// Writes each counter when it changes, and the pool's at both ends as well.
    fn counters(&mut self, samples: &[Sample]) -> io::Result<()> {
        let mut held = BTreeMap::new();
        for (index, sample) in samples.iter().enumerate() {
            let at_an_end = index == 0 || index == samples.len() - 1;
            for (column, (name, bytes)) in Sample::TOTALS.iter().zip(sample.totals).enumerate() {
                if at_an_end || samples[index - 1].totals[column] != bytes {
                    self.counter(POOL, name, sample.at, bytes)?;
                }
            }
            let mut before = std::mem::take(&mut held);
            for (task, bytes) in &sample.tasks {
                let pid = self.process(task)?;
                held.insert(pid, *bytes);
                if before.remove(&pid) != Some(*bytes) {
                    self.counter(pid, "used", sample.at, *bytes)?;
                }
            }
            for pid in before.into_keys() {
                self.counter(pid, "used", sample.at, 0)?;
            }
        }
        Ok(())
    }

    fn entry(&mut self, entry: &Entry) -> io::Result<()> {
        let pid = match &entry.task {
            Some(task) => self.process(task)?,
            None => POOL,
        };
        let tid = self.lane(pid, entry.at, entry.at + entry.duration.unwrap_or_default())?;
        let (name, mut args) = describe(entry.detail);
        if let Some(holder) = &entry.holder {
            args["holder"] = json!(**holder);
        }
        let mut event = json!({
            "name": name, "cat": "pagepool", "pid": pid, "tid": tid, "ts": micros(entry.at),
            "args": args,
        });
        match entry.duration {
            Some(duration) => (event["ph"], event["dur"]) = (json!("X"), json!(micros(duration))),
            None => (event["ph"], event["s"]) = (json!("i"), json!("t")),
        }
        self.emit(&event)
    }
}

fn describe(detail: Detail) -> (&'static str, Value) {
    match detail {
        Detail::Refused(requested, refusal, diagnosis) => (
            "refusal",
            json!({
                "requested": requested,
                "refusal": format!("{refusal:?}"),
                "diagnosis": diagnosis.name(),
            }),
        ),
        Detail::Waited { requested } => ("wait", json!({"requested": requested})),
        Detail::Spilled {
            freed,
            disk_bytes,
            failed,
        } => (
            "spill",
            json!({"freed": freed, "disk_bytes": disk_bytes, "failed": failed}),
        ),
        Detail::Evicted { freed, failed } => {
            ("eviction", json!({"freed": freed, "failed": failed}))
        }
        Detail::LimitChanged { from, to } => ("limit change", json!({"from": from, "to": to})),
        Detail::TaskEnded { peak, leaked } => ("task end", json!({"peak": peak, "leaked": leaked})),
    }
}

/// Rounds down, so that spans which did not overlap still do not.
fn micros(time: Duration) -> u64 {
    time.as_micros().try_into().unwrap_or(u64::MAX)
}
