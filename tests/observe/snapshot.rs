//! Snapshots and events.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use pagepool::Policy;
use pagepool::report::{Activity, Event, Snapshot};
use serde_json::json;

use crate::common::{add, assert_balanced, builder, hoard, out_of_memory, with_pool};
use crate::workload;

fn after_the_workload() -> Snapshot {
    let pool = workload::pool().build().unwrap();
    let _held = workload::run(&pool, || assert_balanced(&pool));
    pool.snapshot()
}

#[test]
fn the_table_shows_the_workloads_figures() {
    let mut snapshot = after_the_workload();
    let fix_times = |activity: &mut Activity| {
        activity.spill_time = Duration::from_micros(1500 * activity.spills);
        activity.wait_time = Duration::from_secs(2 * activity.waits);
    };
    fix_times(&mut snapshot.activity);
    fix_times(&mut snapshot.groups[0].activity);
    for task in &mut snapshot.tasks {
        fix_times(&mut task.activity);
        task.consumers
            .iter_mut()
            .for_each(|it| fix_times(&mut it.activity));
    }
    let expected = r#"pool: 650 B of 2 KiB used, peak 1000 B, overdraft 0 B, unmanaged 0 B, warm 0 B
requests: active tasks 2, waiters 0, refusals 1
execution: 450 B, spills 1 (800 B freed, 123 B to disk, 1.5ms), waits 1 (2.0s)
storage: 200 B, region 400 B, evictions 1 (300 B freed), hits 3, misses 1

 used   peak  spills  freed  to disk  spilling  waits  waiting  holder
400 B  800 B       1  800 B    123 B     1.5ms      -        -  group "query" (limit 900 B)
400 B  700 B       -      -        -         -      -        -    task "join"
400 B  700 B       -      -        -         -      -        -      "table" (unspillable)
  0 B  800 B       1  800 B    123 B     1.5ms      -        -    task "sort"
  0 B  800 B       1  800 B    123 B     1.5ms      -        -      "rows" (spillable)
 50 B  300 B       -      -        -         -      1     2.0s  task "scan"
 50 B  300 B       -      -        -         -      1     2.0s    "scan" (leaked)
200 B  500 B       -      -        -         -      -        -  cache "cache": evictions 1 (300 B freed), hits 3, misses 1"#;
    assert_eq!(snapshot.to_string(), expected, "\n{snapshot}");
}

#[test]
fn the_table_lists_the_largest_of_many_unless_all_are_asked_for() {
    with_pool(builder(Policy::Cooperative, 1 << 20), |pool| {
        let task = pool.task("wide");
        let hold = |bytes| task.account(format!("c{bytes}")).reserve(bytes).unwrap();
        let _held: Vec<_> = (1..=1000).map(hold).collect();
        let snapshot = pool.snapshot();
        let text = snapshot.to_string();
        assert!(
            text.contains("\"c989\"") && !text.contains("\"c988\""),
            "{text}"
        );
        assert!(text.ends_with("and 988 more, with 477.1 KiB"), "{text}");
        assert_eq!(
            format!("{snapshot:#}").matches("(unspillable)").count(),
            1001
        );
    });
}

#[test]
fn snapshots_and_refusals_serialise() {
    let json = serde_json::to_value(after_the_workload()).unwrap();
    assert_eq!(
        (&json["limit"], &json["execution"]),
        (&json!(2000), &json!(450))
    );
    let sort = &json["tasks"][0];
    assert_eq!(sort["group"], json["groups"][0]["id"]);
    assert_eq!(sort["consumers"][0]["state"], "spillable");
    assert_eq!(sort["consumers"][0]["activity"]["disk_bytes"], 123);

    let pool = workload::pool().build().unwrap();
    let error = out_of_memory(pool.task("scan").reserve(1001));
    let json = serde_json::to_value(&error).unwrap();
    assert_eq!(json["diagnosis"], error.diagnosis.name());
    assert_eq!(
        (&json["bound"], &json["requested"]),
        (&json!("pool"), &json!(1001))
    );
}

#[test]
fn snapshots_add_up_while_tasks_spill_each_other() {
    with_pool(builder(Policy::Cooperative, 1000), |pool| {
        let done = AtomicBool::new(false);
        thread::scope(|scope| {
            let work = || {
                let mut rows = hoard(&pool.task("sort"), "rows", 0);
                while !done.load(Relaxed) {
                    add(&mut rows, 70).unwrap();
                }
            };
            let _workers = [scope.spawn(work), scope.spawn(work)];
            let mut snapshots = Vec::new();
            while snapshots.len() < 50 {
                snapshots.extend(Some(pool.snapshot()).filter(|it| it.activity.spills > 0));
                thread::yield_now();
            }
            done.store(true, Relaxed);
            for snapshot in snapshots {
                let consumers = || snapshot.tasks.iter().flat_map(|task| &task.consumers);
                let used: usize = consumers().map(|consumer| consumer.used).sum();
                let spills: u64 = consumers().map(|consumer| consumer.activity.spills).sum();
                assert_eq!(
                    (used, spills),
                    (snapshot.execution, snapshot.activity.spills)
                );
                assert!(used <= 1000 && used.is_multiple_of(70), "{snapshot}");
            }
        });
    });
}

#[test]
fn a_listener_hears_each_event_once_until_it_is_dropped() {
    let pool = workload::pool().build().unwrap();
    let heard = Arc::new(Mutex::new(Vec::new()));
    let (log, observed) = (heard.clone(), pool.clone());
    let registration = pool.listen(move |event: Event<'_>| {
        assert_balanced(&observed);
        log.lock().unwrap().push(match event {
            Event::Evicted { cache, freed, .. } => format!("{cache} evicted {freed}"),
            Event::Spilled {
                consumer,
                freed,
                disk_bytes,
                ..
            } => format!("{consumer} spilled {freed} as {disk_bytes}"),
            Event::Refused(error) => format!("{} was refused {}", error.asker, error.requested),
            Event::Waited {
                asker, requested, ..
            } => format!("{asker} waited for {requested}"),
            Event::TaskEnded(task) => format!("{} peaked at {}", task.name, task.peak),
            Event::LimitChanged { from, to, .. } => format!("{from} became {to}"),
            other => format!("{other:?}"),
        });
    });
    let _faulty = pool.listen(|_: Event<'_>| panic!("a listener's bug harms nobody else"));
    let held = workload::run(&pool, || {});
    drop(registration);
    drop(held);
    assert_eq!(
        *heard.lock().unwrap(),
        [
            r#""cache" evicted 300"#,
            r#""rows" of task "sort" spilled 800 as 123"#,
            r#"task "scan" was refused 300"#,
            r#"task "scan" waited for 300"#,
            "scan peaked at 300",
            "1000 became 2000",
        ]
    );
}
