//! A consumer's owner against the requests that spill it.

use loom::future::block_on;
use pagepool::Policy;

use crate::common::{add, hoard};
use crate::{LIMIT, builder, explore, spawn};

fn cooperative() -> pagepool::PoolBuilder {
    builder(Policy::Cooperative)
}

/// If the request finds the consumer busy, only the unlocking can wake it.
#[test]
fn a_lock_sees_its_state_before_a_spill_or_after_it() {
    for is_async in [false, true] {
        explore(5, cooperative, [(LIMIT, 0), (0, 1)], move |pool| {
            let mut rows = hoard(&pool.task("owner"), "rows", LIMIT);
            let other = pool.task("other");
            let request = spawn(move || other.reserve(30));
            let guard = match is_async {
                true => block_on(rows.lock_async()).unwrap(),
                false => rows.lock().unwrap(),
            };
            let seen = (guard.held.size(), guard.spills.len());
            assert_eq!(guard.account().used(), seen.0);
            drop(guard);
            assert_eq!(request.join().unwrap().unwrap().size(), 30);
            assert_eq!(rows.lock().unwrap().spills, [LIMIT]);
            seen
        });
    }
}

#[test]
fn an_owner_that_locks_again_at_once_cannot_keep_a_request_out() {
    explore(4, cooperative, [()], |pool| {
        let mut rows = hoard(&pool.task("owner"), "rows", LIMIT);
        let other = pool.task("other");
        let guard = rows.lock().unwrap();
        let request = spawn(move || other.reserve(30));
        while !guard.spill_requested() {
            loom::thread::yield_now();
        }
        drop(guard);
        assert_eq!(rows.lock().unwrap().held.size(), 0);
        drop(request.join().unwrap().unwrap());
    });
}

#[test]
fn two_tasks_that_reclaim_from_each_other_both_go_on() {
    for (sizes, ask) in [([50, 50], 60), ([70, 30], 40)] {
        explore(2, cooperative, [()], move |pool| {
            let threads = sizes
                .map(|size| hoard(&pool.task("task"), "rows", size))
                .map(|mut rows| spawn(move || add(&mut rows, ask).map(|_| rows)));
            let consumers = threads.map(|thread| thread.join().unwrap().unwrap());
            for (mut rows, size) in consumers.into_iter().zip(sizes) {
                let rows = rows.lock().unwrap();
                let spilled: usize = rows.spills.iter().sum();
                assert_eq!(rows.held.size() + spilled, size + ask);
            }
        });
    }
}

/// Spark's rules pass over a busy consumer, so here a request may be refused, but never stuck.
#[test]
fn two_consumers_of_one_task_that_spill_each_other_lose_nothing() {
    let pool = || builder(Policy::Spark);
    explore(3, pool, [()], |pool| {
        let task = pool.task("task");
        let threads = [50, 50]
            .map(|size| hoard(&task, "rows", size))
            .map(|mut rows| spawn(move || (add(&mut rows, 30).unwrap_or(0), rows)));
        for (granted, mut rows) in threads.map(|thread| thread.join().unwrap()) {
            let rows = rows.lock().unwrap();
            let spilled: usize = rows.spills.iter().sum();
            assert_eq!(rows.held.size() + spilled, 50 + granted);
        }
    });
}

#[test]
fn two_requests_share_one_spill() {
    explore(3, cooperative, [()], |pool| {
        let mut rows = hoard(&pool.task("owner"), "rows", LIMIT);
        let threads = [pool.task("first"), pool.task("second")]
            .map(|task| spawn(move || task.reserve(30).unwrap()));
        let _granted = threads.map(|thread| thread.join().unwrap());
        let spills = rows.lock().unwrap().spills.clone();
        assert_eq!(spills.iter().sum::<usize>(), LIMIT);
    });
}

#[test]
fn a_consumer_that_is_dropped_under_a_request_gives_it_the_memory() {
    explore(5, cooperative, [0, 1], |pool| {
        let rows = hoard(&pool.task("owner"), "rows", LIMIT);
        let other = pool.task("other");
        let request = spawn(move || other.reserve(30));
        let account = rows.account().clone();
        drop(rows);
        assert_eq!(account.used(), 0);
        drop(request.join().unwrap().unwrap());
        pool.snapshot().activity.spills
    });
}

#[test]
fn an_offloaded_spill_wakes_its_future_and_the_owner() {
    let pool = || cooperative().offload(|job| drop(spawn(job)));
    explore(3, pool, [LIMIT, 0], |pool| {
        let mut rows = hoard(&pool.task("owner"), "rows", LIMIT);
        let other = pool.task("other");
        let request = spawn(move || block_on(other.reserve_async(30)));
        let seen = rows.lock().unwrap().held.size();
        assert_eq!(request.join().unwrap().unwrap().size(), 30);
        seen
    });
}
