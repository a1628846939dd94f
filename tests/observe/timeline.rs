//! Timelines, written and parsed back.

use std::collections::HashSet;
use std::time::Duration;
use std::{io, thread};

use pagepool::observe::{Timeline, TimelineOptions};
use pagepool::{MemoryPool, TaskOptions};
use serde_json::{Value, json};

use crate::common::stepped::ask;
use crate::common::{add, hoard, watchdog};
use crate::workload;

struct Trace(Value);

impl Trace {
    fn of(timeline: &Timeline) -> Self {
        let mut json = Vec::new();
        timeline.write(&mut json).unwrap();
        Self(serde_json::from_slice(&json).unwrap())
    }

    fn named(&self, name: &str) -> Vec<&Value> {
        let events = self.0["traceEvents"].as_array().unwrap().iter();
        events.filter(|event| event["name"] == name).collect()
    }

    /// The events of this name in the process that stands for `owner`.
    fn events(&self, owner: &str, name: &str) -> Vec<&Value> {
        let mut processes = self.named("process_name").into_iter();
        let pid = &processes.find(|it| it["args"]["name"] == owner).unwrap()["pid"];
        let events = self.named(name).into_iter();
        events.filter(|event| event["pid"] == *pid).collect()
    }

    /// The values that a counter takes, in order.
    fn counter(&self, owner: &str, name: &str) -> Vec<u64> {
        let events = self.events(owner, name);
        assert!(events.iter().all(|event| event["ph"] == "C"));
        assert!(events.is_sorted_by_key(|event| event["ts"].as_u64()));
        let bytes = |event: &&Value| event["args"]["bytes"].as_u64().unwrap();
        let mut values: Vec<_> = events.iter().map(bytes).collect();
        values.dedup();
        values
    }
}

fn without_a_thread(capacity: usize) -> (MemoryPool, Timeline) {
    let pool = workload::pool().build().unwrap();
    let options = TimelineOptions::default().interval(None).capacity(capacity);
    let timeline = Timeline::with_options(&pool, options);
    (pool, timeline)
}

#[test]
fn the_trace_shows_the_workloads_figures() {
    let (pool, timeline) = without_a_thread(1000);
    let _held = workload::run(&pool, || timeline.sample());
    let trace = Trace::of(&timeline);
    assert_eq!(trace.counter("pool", "limit"), [1000, 2000]);
    assert_eq!(trace.counter("pool", "storage"), [0, 500, 200]);
    assert_eq!(trace.counter("pool", "execution"), [0, 800, 0, 700, 450]);
    assert_eq!(trace.counter("sort", "used"), [800, 0]);
    assert_eq!(trace.counter("join", "used"), [700, 400]);
    assert_eq!(trace.counter("scan", "used"), [300, 50]);

    let spill = json!({"holder": "rows", "freed": 800, "disk_bytes": 123, "failed": false});
    let refusal = json!({"holder": "scan", "requested": 300, "refusal": "Unavailable", "diagnosis": "unspillable"});
    let mut last = 0;
    for (owner, name, phase, args) in [
        (
            "pool",
            "eviction",
            "X",
            json!({"holder": "cache", "freed": 300, "failed": false}),
        ),
        ("sort", "spill", "X", spill),
        ("scan", "refusal", "i", refusal),
        (
            "scan",
            "wait",
            "X",
            json!({"holder": "scan", "requested": 300}),
        ),
        ("scan", "task end", "i", json!({"peak": 300, "leaked": 50})),
        (
            "pool",
            "limit change",
            "i",
            json!({"from": 1000, "to": 2000}),
        ),
    ] {
        let [event] = trace.events(owner, name)[..] else {
            panic!("expected one {name} in {}", trace.0);
        };
        assert_eq!((&event["ph"], &event["args"]), (&json!(phase), &args));
        assert_eq!(event["dur"].is_u64(), phase == "X");
        let began = event["ts"].as_u64().unwrap();
        assert!(began >= last, "{name} is out of order");
        last = began;
    }
    let spill_time = pool.snapshot().activity.spill_time;
    assert_eq!(
        trace.named("spill")[0]["dur"],
        json!(spill_time.as_micros())
    );
}

#[test]
fn names_stay_text() {
    let name = "\"}],\n\\u0000\0</script>é\u{2028}";
    let (pool, timeline) = without_a_thread(1000);
    let mut rows = hoard(&pool.task(name), name, 900);
    add(&mut rows, 200).unwrap();
    let trace = Trace::of(&timeline);
    assert_eq!(trace.events(name, "spill")[0]["args"]["holder"], name);
}

#[test]
fn overlapping_spans_of_a_task_get_a_thread_each() {
    let (pool, timeline) = without_a_thread(1000);
    let everything = pool.task("holder").reserve(1000).unwrap();
    let task = pool.task(TaskOptions::new("wide").drivers(4));
    let waiting = [(); 3].map(|()| ask(&task, 100));
    drop(everything);
    let _granted = waiting.map(|request| request.now().unwrap());
    let trace = Trace::of(&timeline);
    let waits = trace.events("wide", "wait");
    let threads: HashSet<_> = waits.iter().map(|wait| wait["tid"].as_u64()).collect();
    assert_eq!((waits.len(), threads.len()), (3, 3));
}

#[test]
fn a_full_timeline_covers_the_whole_run_and_counts_what_it_shed() {
    const ROUNDS: u64 = 2000;
    let (pool, timeline) = without_a_thread(256);
    pool.set_limit(ROUNDS as usize + 200).unwrap();
    let task = pool.task("sort");
    let (mut clock, mut rows) = (task.reserve(0).unwrap(), hoard(&task, "rows", 0));
    for round in 0..ROUNDS {
        clock.grow(1).unwrap();
        add(&mut rows, 1).unwrap();
        rows.lock().unwrap().spill().unwrap();
        task.try_reserve(10_000 + round as usize).unwrap_err();
    }
    let trace = Trace::of(&timeline);
    let used = trace.counter("sort", "used");
    assert!(used.len() <= 256 / 2 + 1, "{used:?}");
    assert!(used[0] <= 32 && used[used.len() - 1] == ROUNDS, "{used:?}");
    assert!(
        used.windows(2).all(|pair| pair[1] - pair[0] <= 32),
        "{used:?}"
    );

    let (spills, refusals) = (trace.named("spill"), trace.named("refusal"));
    let shed = |what: &str| trace.0["otherData"][what].as_u64().unwrap();
    assert!(spills.len() <= 256 && refusals.len() == 256);
    assert_eq!(spills.len() as u64 + shed("dropped_spans"), ROUNDS);
    assert_eq!(shed("dropped_marks"), 1 + ROUNDS - 256);
    assert_eq!(refusals[255]["args"]["requested"], 10_000 + ROUNDS - 1);
}

#[test]
fn a_sample_keeps_the_largest_of_many_tasks_and_the_total_of_all() {
    let (pool, timeline) = without_a_thread(0);
    pool.set_limit(1 << 20).unwrap();
    let hold = |bytes: usize| pool.task(bytes.to_string()).reserve(bytes).unwrap();
    let _held: Vec<_> = (1..=300).map(hold).collect();
    (0..50).for_each(|_| timeline.sample());
    let trace = Trace::of(&timeline);
    assert_eq!(trace.counter("pool", "execution"), [0, 300 * 301 / 2]);
    assert_eq!(trace.named("used").len(), 64);
    assert_eq!(trace.counter("237", "used"), [237]);
}

#[test]
fn the_thread_sees_memory_that_causes_no_event() {
    watchdog(|| {
        let pool = workload::pool().build().unwrap();
        let timeline = Timeline::record(&pool);
        let mut buffers = pool.task("scan").reserve(1).unwrap();
        // Writing reads the pool itself, so only the thread can have seen the larger figure.
        while !Trace::of(&timeline).counter("scan", "used").contains(&77) {
            buffers.grow(76).unwrap();
            thread::sleep(Duration::from_millis(10));
            buffers.truncate(1);
        }
    });
}

#[test]
fn a_failed_write_is_reported_and_loses_nothing() {
    let (pool, timeline) = without_a_thread(1000);
    workload::run(&pool, || {});
    let error = timeline.write(&mut [0; 100][..]).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::WriteZero);
    assert_eq!(Trace::of(&timeline).named("spill").len(), 1);
}
