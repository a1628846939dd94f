//! Records a run, to look at afterwards.

mod chrome;
mod recording;

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, io};

use super::ticker::Ticker;
use crate::pool::{MemoryPool, Registration};
use crate::report::Event;
use crate::sync::Mutex;
use recording::{Entry, Recording, Sample};

/// How finely a [`Timeline`] records, and how much it keeps.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct TimelineOptions {
    interval: Option<Duration>,
    capacity: usize,
}

impl Default for TimelineOptions {
    fn default() -> Self {
        Self {
            interval: Some(Duration::from_millis(5)),
            capacity: 1 << 15,
        }
    }
}

impl TimelineOptions {
    /// How often a thread samples who holds what. The default is 5 ms, and the least 1 ms. With
    /// `None` there is no thread, and samples come from events and [`Timeline::sample`] alone.
    pub fn interval(mut self, interval: impl Into<Option<Duration>>) -> Self {
        self.interval = interval.into();
        self
    }

    /// The most readings, spans and marks that it keeps, of each. A sample is one reading for the
    /// pool and one for each task in it. The default is 32,768, and the least 256.
    pub fn capacity(mut self, capacity: usize) -> Self {
        self.capacity = capacity;
        self
    }
}

/// Records a pool until it is dropped, and writes the Chrome trace format, which
/// [Perfetto](https://ui.perfetto.dev) opens.
///
/// The pool and each task have counters of their bytes. Spills, evictions and waits are spans;
/// refusals, limit changes and the ends of tasks are marks.
///
/// Its memory is bounded however long it runs. When it is full it halves the rate of its samples,
/// so that they still cover the whole run, and keeps the longest spans and the latest marks.
///
/// ```
/// let pool = pagepool::MemoryPool::builder().limit(1 << 20).build()?;
/// let timeline = pagepool::observe::Timeline::record(&pool);
/// let _buffers = pool.task("scan").reserve(1000)?;
///
/// let mut json = Vec::new();
/// timeline.write(&mut json)?;
/// # Ok::<(), pagepool::Error>(())
/// ```
#[must_use = "recording ends when this is dropped"]
pub struct Timeline {
    recorder: Arc<Recorder>,
    _listening: Registration,
    sampler: Option<io::Result<Ticker>>,
}

struct Recorder {
    pool: MemoryPool,
    began: Instant,
    recording: Mutex<Recording>,
}

impl Timeline {
    /// Starts to record `pool`.
    pub fn record(pool: &MemoryPool) -> Self {
        Self::with_options(pool, TimelineOptions::default())
    }

    /// Starts to record `pool`, at another rate or capacity.
    pub fn with_options(pool: &MemoryPool, options: TimelineOptions) -> Self {
        let recorder = Arc::new(Recorder {
            pool: pool.clone(),
            began: Instant::now(),
            recording: Mutex::new(Recording::new(options.capacity)),
        });
        recorder.sample();
        let (listener, sampler) = (recorder.clone(), recorder.clone());
        Self {
            recorder,
            _listening: pool.listen(move |event: Event<'_>| listener.on_event(event)),
            sampler: options
                .interval
                .map(|every| Ticker::start("pagepool-timeline", every, move || sampler.sample())),
        }
    }

    /// Samples who holds what now. Like any sample, it may be thinned out of a full timeline.
    pub fn sample(&self) {
        self.recorder.sample();
    }

    /// Writes the run so far as JSON, through a buffer of its own. Recording goes on.
    ///
    /// # Errors
    ///
    /// If `out` fails, or the sampling thread could not be started.
    pub fn write(&self, out: impl io::Write) -> io::Result<()> {
        if let Some(Err(error)) = &self.sampler {
            let message = format!("the timeline's thread could not be started: {error}");
            return Err(io::Error::new(error.kind(), message));
        }
        let mut recording = self.recorder.recording.lock().clone();
        recording.samples.push(self.recorder.read());
        chrome::write(recording, out)
    }
}

impl Recorder {
    fn read(&self) -> Sample {
        Sample::new(self.pool.snapshot(), self.began.elapsed())
    }

    fn sample(&self) {
        if self.recording.lock().wants_sample() {
            let sample = self.read();
            self.recording.lock().add_sample(sample);
        }
    }

    fn on_event(&self, event: Event<'_>) {
        let entry = Entry::new(event, self.began.elapsed());
        self.recording.lock().add_entry(entry);
        // A refusal moves no memory, and a caller of `try_reserve` may cause any number of them.
        if !matches!(event, Event::Refused(_)) {
            self.sample();
        }
    }
}

impl fmt::Debug for Timeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Timeline").finish_non_exhaustive()
    }
}
