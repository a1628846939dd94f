//! Exports a pool's figures through the `metrics` facade.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use metrics::{Counter, Gauge, Histogram, Label, Unit};

use super::ticker::Ticker;
use crate::error::Diagnosis;
use crate::pool::{MemoryPool, Registration};
use crate::report::{Event, Snapshot};
use crate::sync::Mutex;

/// A metric that is read from a snapshot: its name, its help text and its value.
type Figure<T> = (&'static str, &'static str, fn(&Snapshot) -> T);

#[rustfmt::skip]
const GAUGES: [Figure<usize>; 11] = [
    ("limit_bytes", "The pool's limit", |pool| pool.limit),
    ("storage_region_bytes", "Storage that execution cannot evict", |pool| pool.storage_region),
    ("execution_bytes", "What tasks hold", |pool| pool.execution),
    ("storage_bytes", "What caches hold", |pool| pool.storage),
    ("unmanaged_bytes", "What is in use and was not asked for", |pool| pool.unmanaged),
    ("overdraft_bytes", "What is held beyond the limit", |pool| pool.overdraft),
    ("warm_bytes", "Freed pages that are kept for reuse", |pool| pool.warm),
    ("peak_bytes", "The most that tasks and caches held together", |pool| pool.peak),
    ("largest_task_bytes", "What the largest task holds", largest_task),
    ("active_tasks", "Tasks that hold or are asking for memory", |pool| pool.active_tasks),
    ("waiters", "Requests that are waiting, spilling or evicting", |pool| pool.waiters),
];

#[rustfmt::skip]
const COUNTERS: [Figure<u64>; 8] = [
    ("spills_total", "Spills that freed memory or wrote to disk", |pool| pool.activity.spills),
    ("spilled_bytes_total", "Memory freed by spills", |pool| pool.activity.spilled_bytes),
    ("spill_disk_bytes_total", "Bytes written by spills", |pool| pool.activity.disk_bytes),
    ("waits_total", "Requests that had to wait", |pool| pool.activity.waits),
    ("evictions_total", "Evictions that freed memory", |pool| pool.cache_activity.evictions),
    ("evicted_bytes_total", "Memory freed by evictions", |pool| pool.cache_activity.evicted_bytes),
    ("cache_hits_total", "Look-ups that found their block", |pool| pool.cache_activity.hits),
    ("cache_misses_total", "Look-ups that did not", |pool| pool.cache_activity.misses),
];

fn largest_task(pool: &Snapshot) -> usize {
    pool.tasks.iter().map(|task| task.used).max().unwrap_or(0)
}

/// Exports a pool's figures to the [`metrics`] recorder, until it is dropped.
///
/// Names start with `pagepool_`. The only labels are `pool` and, on refusals, `diagnosis`, so the
/// number of series does not depend on tasks, consumers or their names.
///
/// ```
/// use std::time::Duration;
/// use pagepool::{MemoryPool, observe::Metrics};
///
/// let recorder = metrics_exporter_prometheus::PrometheusBuilder::new().build_recorder();
/// let prometheus = recorder.handle();
/// metrics::set_global_recorder(recorder)?;
///
/// let pool = MemoryPool::builder().limit(1000).build()?;
/// let _metrics = Metrics::export(&pool, "main").refresh_every(Duration::from_secs(1))?;
/// assert!(prometheus.render().contains("pagepool_limit_bytes{pool=\"main\"} 1000"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "the export ends when this is dropped"]
pub struct Metrics {
    figures: Arc<Figures>,
    _listening: Registration,
    refresher: Option<Ticker>,
}

impl Metrics {
    /// Registers every series with the current recorder, which must be installed first, and sets
    /// them. `name` is the `pool` label, and should differ between pools that exist together.
    ///
    /// Histograms, refusals, failures and leaks then follow events. The rest change at
    /// [`refresh`](Self::refresh).
    pub fn export(pool: &MemoryPool, name: impl Into<Arc<str>>) -> Self {
        let series = Series(Label::new("pool", name.into()));
        let figures = Figures {
            pool: pool.clone(),
            gauges: GAUGES.map(|(name, help, _)| series.gauge(name, help)),
            counters: COUNTERS.map(|(name, help, _)| series.counter(name, help, None)),
            exported: Mutex::default(),
        };
        figures.refresh();
        let events = Events::new(&series);
        Self {
            figures: Arc::new(figures),
            _listening: pool.listen(move |event: Event<'_>| events.record(event)),
            refresher: None,
        }
    }

    /// Sets the gauges and counters from a new snapshot. Call it before each scrape, or use
    /// [`refresh_every`](Self::refresh_every). Dropping the export does so a last time.
    pub fn refresh(&self) {
        self.figures.refresh();
    }

    /// Starts a thread that refreshes at each `interval`, which is at least 1 ms.
    ///
    /// # Errors
    ///
    /// If the thread cannot be started.
    pub fn refresh_every(mut self, interval: Duration) -> io::Result<Self> {
        let figures = self.figures.clone();
        let refresh = move || figures.refresh();
        self.refresher = Some(Ticker::start("pagepool-metrics", interval, refresh)?);
        Ok(self)
    }
}

impl Drop for Metrics {
    fn drop(&mut self) {
        self.refresher = None;
        self.refresh();
    }
}

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Metrics").finish_non_exhaustive()
    }
}

/// Describes and registers the series of one pool.
struct Series(Label);

impl Series {
    fn full_name(name: &str) -> (String, Unit) {
        let unit = match name {
            _ if name.contains("bytes") => Unit::Bytes,
            _ if name.contains("seconds") => Unit::Seconds,
            _ => Unit::Count,
        };
        (format!("pagepool_{name}"), unit)
    }

    fn gauge(&self, name: &str, help: &'static str) -> Gauge {
        let (name, unit) = Self::full_name(name);
        metrics::describe_gauge!(name.clone(), unit, help);
        metrics::gauge!(name, vec![self.0.clone()])
    }

    fn counter(&self, name: &str, help: &'static str, label: Option<Label>) -> Counter {
        let (name, unit) = Self::full_name(name);
        metrics::describe_counter!(name.clone(), unit, help);
        let labels: Vec<_> = [self.0.clone()].into_iter().chain(label).collect();
        metrics::counter!(name, labels)
    }

    fn histogram(&self, name: &str, help: &'static str) -> Histogram {
        let (name, unit) = Self::full_name(name);
        metrics::describe_histogram!(name.clone(), unit, help);
        metrics::histogram!(name, vec![self.0.clone()])
    }
}

/// The series that are read from snapshots.
struct Figures {
    pool: MemoryPool,
    gauges: [Gauge; GAUGES.len()],
    counters: [Counter; COUNTERS.len()],
    /// What each counter has been given. They get increments and not totals, so that one goes on
    /// rising when a new pool takes over the name of an old one.
    exported: Mutex<[u64; COUNTERS.len()]>,
}

impl Figures {
    fn refresh(&self) {
        let snapshot = self.pool.snapshot();
        for (gauge, (.., read)) in self.gauges.iter().zip(GAUGES) {
            gauge.set(read(&snapshot) as f64);
        }
        for (index, (.., read)) in COUNTERS.into_iter().enumerate() {
            let mut exported = self.exported.lock();
            // Another thread may have exported a later snapshot.
            let increment = read(&snapshot).saturating_sub(exported[index]);
            exported[index] += increment;
            drop(exported);
            self.counters[index].increment(increment);
        }
    }
}

/// The series that follow events.
struct Events {
    refusals: [(Diagnosis, Counter); Diagnosis::ALL.len()],
    failures: Counter,
    leaked: Counter,
    wait_time: Histogram,
    spill_time: Histogram,
    eviction_time: Histogram,
    task_peak: Histogram,
}

impl Events {
    fn new(series: &Series) -> Self {
        let refusals = |diagnosis: Diagnosis| {
            let label = Label::new("diagnosis", diagnosis.name());
            let counter = series.counter("refusals_total", "Refused requests", Some(label));
            (diagnosis, counter)
        };
        Self {
            refusals: Diagnosis::ALL.map(refusals),
            failures: series.counter(
                "callback_failures_total",
                "Failed spills and evictions",
                None,
            ),
            leaked: series.counter("leaked_bytes_total", "Memory that outlived its task", None),
            wait_time: series.histogram("wait_seconds", "How long requests waited"),
            spill_time: series.histogram("spill_seconds", "How long spill callbacks ran"),
            eviction_time: series.histogram("eviction_seconds", "How long eviction callbacks ran"),
            task_peak: series.histogram("task_peak_bytes", "The peaks of tasks that have ended"),
        }
    }

    fn record(&self, event: Event<'_>) {
        match event {
            Event::Refused(error) => {
                for (_, counter) in self
                    .refusals
                    .iter()
                    .filter(|(it, _)| *it == error.diagnosis)
                {
                    counter.increment(1);
                }
            }
            Event::Waited { duration, .. } => self.wait_time.record(duration),
            Event::Spilled {
                duration, error, ..
            } => {
                self.spill_time.record(duration);
                self.failures.increment(error.is_some().into());
            }
            Event::Evicted {
                duration, error, ..
            } => {
                self.eviction_time.record(duration);
                self.failures.increment(error.is_some().into());
            }
            Event::TaskEnded(report) => {
                self.task_peak.record(report.peak as f64);
                self.leaked.increment(report.leaked() as u64);
            }
            Event::LimitChanged { .. } => {}
        }
    }
}
