//! Metrics, rendered by the Prometheus exporter and parsed back.

use std::time::Duration;
use std::{io, thread};

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};
use pagepool::MemoryPool;
use pagepool::observe::Metrics;
use prometheus_parse::{Scrape, Value};

use crate::common::scripted::scripted;
use crate::common::watchdog;
use crate::workload;

struct Prometheus(PrometheusRecorder);

impl Prometheus {
    fn new() -> Self {
        Self(PrometheusBuilder::new().build_recorder())
    }

    fn export(&self, pool: &MemoryPool, name: &str) -> Metrics {
        metrics::with_local_recorder(&self.0, || Metrics::export(pool, name))
    }

    fn scrape(&self) -> Scrape {
        let text = self.0.handle().render();
        Scrape::parse(text.lines().map(|line| Ok(line.to_owned()))).unwrap()
    }

    /// The value of the one series of `name` that has this label.
    #[track_caller]
    fn value(&self, name: &str, (key, label): (&str, &str)) -> f64 {
        let mut samples = self.scrape().samples;
        samples.retain(|it| {
            it.metric == format!("pagepool_{name}") && it.labels.get(key) == Some(label)
        });
        assert_eq!(samples.len(), 1, "{name}: {samples:?}");
        match samples[0].value {
            Value::Counter(value) if name.ends_with("_total") => value,
            Value::Gauge(value) | Value::Untyped(value) if !name.ends_with("_total") => value,
            ref other => panic!("{name} is {other:?}"),
        }
    }
}

const MAIN: (&str, &str) = ("pool", "main");

#[test]
fn a_scrape_shows_the_workloads_figures() {
    let (pool, prometheus) = (workload::pool().build().unwrap(), Prometheus::new());
    let metrics = prometheus.export(&pool, "main");
    let _held = workload::run(&pool, || metrics.refresh());
    let _library = pool.unmanaged(|| 7).unwrap();
    let mut late = pool.task("late").reserve(0).unwrap();
    late.overdraw(1360);
    metrics.refresh();
    for (name, value) in [
        ("limit_bytes", 2000),
        ("storage_region_bytes", 400),
        ("execution_bytes", 1810),
        ("storage_bytes", 200),
        ("unmanaged_bytes", 7),
        ("overdraft_bytes", 10),
        ("warm_bytes", 0),
        ("peak_bytes", 2010),
        ("largest_task_bytes", 1360),
        ("active_tasks", 3),
        ("waiters", 0),
        ("spills_total", 1),
        ("spilled_bytes_total", 800),
        ("spill_disk_bytes_total", 123),
        ("waits_total", 1),
        ("evictions_total", 1),
        ("evicted_bytes_total", 300),
        ("cache_hits_total", 3),
        ("cache_misses_total", 1),
        ("callback_failures_total", 0),
        ("leaked_bytes_total", 50),
        ("wait_seconds_count", 1),
        ("spill_seconds_count", 1),
        ("eviction_seconds_count", 1),
        ("task_peak_bytes_sum", 300),
    ] {
        assert_eq!(prometheus.value(name, MAIN), f64::from(value), "{name}");
    }
    let refusals = |diagnosis| prometheus.value("refusals_total", ("diagnosis", diagnosis));
    assert_eq!((refusals("unspillable"), refusals("busy")), (1.0, 0.0));
    let spill_time = pool.snapshot().activity.spill_time.as_secs_f64();
    assert_eq!(prometheus.value("spill_seconds_sum", MAIN), spill_time);
    assert_eq!(
        prometheus.scrape().docs["pagepool_limit_bytes"],
        "The pool's limit"
    );
}

#[test]
fn tasks_and_their_names_add_no_series() {
    let (pool, prometheus) = (workload::pool().build().unwrap(), Prometheus::new());
    let metrics = prometheus.export(&pool, "main");
    let series = prometheus.scrape().samples.len();
    for index in 0..200 {
        let task = pool.task(format!("secret {index}"));
        let _rows = scripted(&task, "secret", 900, |_, _| {
            Err(io::Error::other("secret").into())
        });
        task.reserve(200).unwrap_err();
        task.try_reserve(200).unwrap_err();
        metrics.refresh();
    }
    assert_eq!(prometheus.value("callback_failures_total", MAIN), 200.0);
    assert_eq!(prometheus.scrape().samples.len(), series);
    assert!(!prometheus.0.handle().render().contains("secret"));
}

#[test]
fn counters_go_on_rising_when_a_new_pool_takes_an_old_name() {
    let prometheus = Prometheus::new();
    for name in ["main", "other", "main"] {
        let pool = workload::pool().build().unwrap();
        let _metrics = prometheus.export(&pool, name);
        workload::run(&pool, || {});
    }
    assert_eq!(prometheus.value("spilled_bytes_total", MAIN), 1600.0);
    assert_eq!(
        prometheus.value("spilled_bytes_total", ("pool", "other")),
        800.0
    );
}

#[test]
fn a_thread_refreshes_the_gauges_and_stops_without_waiting_out_its_interval() {
    watchdog(|| {
        let (pool, prometheus) = (workload::pool().build().unwrap(), Prometheus::new());
        let start = |interval| prometheus.export(&pool, "main").refresh_every(interval);
        drop(start(Duration::MAX).unwrap());
        let _metrics = start(Duration::ZERO).unwrap();
        let _held = pool.task("scan").reserve(77).unwrap();
        while prometheus.value("execution_bytes", MAIN) != 77.0 {
            thread::yield_now();
        }
    });
}
