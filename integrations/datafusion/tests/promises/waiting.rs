//! Essential requests wait, and every wait ends.

use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use pagepool_datafusion::{Options, is_retryable};
use tokio::runtime::{Builder, Runtime};
use tokio::task::LocalSet;

use super::harness::*;

const SOON: Duration = Duration::from_millis(5);

fn one_worker() -> Runtime {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(1).max_blocking_threads(1);
    builder.build().unwrap()
}

#[test]
fn a_waiting_request_frees_its_worker_for_the_task_that_holds_the_memory() {
    let (shared, runtime) = (Fixture::new(), one_worker());
    let holder = join(&shared.query("holder"), 900);
    let asker = join(&shared.query("asker"), 0);
    let asked = runtime.spawn(async move { asker.try_grow(500) });
    shared.await_waiters(1);
    runtime.spawn(async move { drop(holder) });
    runtime.block_on(asked).unwrap().unwrap();
}

#[test]
fn waits_end_when_they_outnumber_the_threads() {
    let shared = Fixture::build(Fixture::options(), |pool| pool.timeout(SOON));
    let (runtime, _holder) = (one_worker(), join(&shared.query("holder"), 900));
    let askers = (0..8).map(|_| join(&shared.query("asker"), 0));
    let tasks = askers.map(|it| runtime.spawn(async move { it.try_grow(500) }));
    for task in tasks.collect::<Vec<_>>() {
        assert!(is_retryable(&runtime.block_on(task).unwrap().unwrap_err()));
    }
}

#[test]
fn a_thread_that_cannot_be_handed_over_is_neither_held_nor_made_to_wait() {
    let options = Options::default().stall_time(NEVER).longest_hold(NEVER);
    let shared = Fixture::build(options, |pool| pool.timeout(NEVER));
    let _holder = join(&shared.query("holder"), 600);
    let ask = || async {
        let error = join(&shared.query("asker"), 300).try_grow(300).unwrap_err();
        assert!(is_retryable(&error), "{error}");
    };
    let single = Builder::new_current_thread().build().unwrap();
    single.block_on(ask());
    LocalSet::new().block_on(&one_worker(), ask());
}

#[test]
fn a_stall_fails_only_the_largest_query() {
    let shared = Fixture::with(Fixture::options().stall_time(SOON));
    let tables = [300, 450, 200].map(|bytes| join(&shared.query("q"), bytes));
    let outcomes = thread::scope(|scope| {
        let threads = tables.map(|table| scope.spawn(move || table.try_grow(200)));
        threads.map(|thread| thread.join().unwrap())
    });
    let [Ok(()), Err(error), Ok(())] = &outcomes else {
        panic!("{outcomes:?}");
    };
    assert!(is_exhausted(error) && is_retryable(error), "{error}");
}

#[test]
fn a_query_that_cannot_fit_fails_in_every_partition_though_others_are_running() {
    let shared = Fixture::build(Fixture::options().stall_time(SOON), |it| it.timeout(NEVER));
    let (_running, query) = (join(&shared.query("other"), 150), shared.query("q"));
    let partitions = [400, 400].map(|bytes| join(&query, bytes));
    thread::scope(|scope| {
        for table in &partitions {
            scope.spawn(|| assert!(!is_retryable(&table.try_grow(300).unwrap_err())));
        }
    });
}

#[test]
fn a_running_holder_is_waited_for_until_the_deadline() {
    let options = Fixture::options().stall_time(Duration::ZERO);
    let shared = Fixture::build(options, |pool| pool.timeout(SOON * 10));
    let asker = join(&shared.query("asker"), 100);
    let times_out = || {
        let error = asker.try_grow(500).unwrap_err();
        assert!(is_retryable(&error) && !error.to_string().contains("gives way"));
    };
    let query = join(&shared.query("holder"), 800);
    times_out();
    drop(query);
    let _native = shared.pool().task("native").reserve(800).unwrap();
    times_out();
}

#[test]
fn a_partition_waits_for_another_of_its_own_query() {
    let shared = Fixture::new();
    let query = shared.query("q");
    let (first, second) = (join(&query, 800), join(&query, 100));
    thread::scope(|scope| {
        let asked = scope.spawn(|| second.try_grow(500));
        shared.await_waiters(1);
        first.free();
        asked.join().unwrap().unwrap();
    });
}

/// A side share of 250, and a large query that is never taken to be idle.
fn holding() -> Options {
    Fixture::options().side_share(0.25).longest_hold(NEVER)
}

#[test]
fn joins_that_would_deadlock_side_by_side_finish_in_turn() {
    let shared = Fixture::with(holding());
    let start = Barrier::new(4);
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let table = join(&shared.query("q"), 50);
                start.wait();
                for _ in 0..65 {
                    table.try_grow(10).unwrap();
                    thread::yield_now();
                }
            });
        }
    });
}

#[test]
fn a_query_is_held_beyond_the_side_share_but_a_small_one_is_not() {
    let shared = Fixture::with(holding());
    let large = join(&shared.query("large"), 400);
    let query = shared.query("side");
    let side = join(&query, 250);
    thread::scope(|scope| {
        let held = scope.spawn(|| side.try_grow(100));
        eventually(|| query.is_blocked());
        drop(join(&shared.query("small"), 15));
        large.try_grow(350).unwrap();
        assert_eq!(query.reserved(), 250);
        drop(large);
        held.join().unwrap().unwrap();
    });
}

#[test]
fn a_hold_ends_if_it_lasts_or_the_large_query_is_idle() {
    for options in [holding().longest_hold(SOON), holding().stall_time(SOON)] {
        let shared = Fixture::with(options);
        let _large = join(&shared.query("large"), 600);
        assert_eq!(join(&shared.query("side"), 400).size(), 400);
    }
}

#[test]
fn cancelling_ends_a_hold_and_a_wait() {
    for options in [holding(), Fixture::options()] {
        let shared = Fixture::with(options);
        let (_large, query) = (join(&shared.query("large"), 800), shared.query("q"));
        let table = join(&query, 0);
        thread::scope(|scope| {
            let asked = scope.spawn(|| table.try_grow(500));
            eventually(|| query.is_blocked());
            query.cancel();
            let error = asked.join().unwrap().unwrap_err();
            assert!(error.to_string().contains("cancelled"), "{error}");
            assert!(!is_exhausted(&error) && !is_retryable(&error));
        });
    }
}
