//! A deadlock fails one waiter at once, and nothing else is taken for one.

use std::sync::Barrier;
use std::thread;

use pagepool::{GroupOptions, Refusal, Reservation, TaskOptions};

use crate::common::scripted::gated;
use crate::common::stepped::{Stepped, ask, inline};
use crate::common::{add, await_waiters, hoard, out_of_memory, with_pool};

#[test]
fn the_youngest_of_equal_holders_fails_and_the_rest_go_on() {
    with_pool(inline(900), |pool| {
        let tasks = ["a", "b", "c"].map(|name| pool.task(name));
        let [_a, _b, c] = tasks.each_ref().map(|task| task.reserve(300).unwrap());
        let [youngest, first, second] = [2, 0, 1].map(|task| ask(&tasks[task], 100));
        let error = out_of_memory(youngest.now());
        assert!(error.refusal == Refusal::Deadlock && error.is_retryable());
        assert!(first.waits() && second.waits());
        drop(c);
        assert!(first.now().is_ok() && second.now().is_ok());
    });
}

#[test]
fn the_waiter_that_fails_is_one_whose_memory_lets_another_go_on() {
    with_pool(inline(1000), |pool| {
        let tasks = ["large", "small", "empty"].map(|name| pool.task(name));
        let (large, _small) = (tasks[0].reserve(850), tasks[1].reserve(100));
        let [empty, small, failed] =
            [2, 1, 0].map(|task| ask(&tasks[task], if task == 0 { 100 } else { 300 }));
        assert_eq!(out_of_memory(failed.now()).refusal, Refusal::Deadlock);
        assert!(empty.waits() && small.waits());
        drop(large);
        assert!(empty.now().is_ok() && small.now().is_ok());
    });
}

#[test]
fn a_waiter_that_fits_passes_the_queue_before_anyone_is_failed() {
    with_pool(inline(1000), |pool| {
        let (a, b) = (pool.task("a"), pool.task("b"));
        let _held = (a.reserve(800).unwrap(), b.reserve(100).unwrap());
        let large = ask(&b, 200);
        let small = ask(&pool.task("new"), 100);
        assert!(small.waits());
        let last = ask(&a, 150);
        assert!(!small.waits() && large.waits() && last.waits());
    });
}

#[test]
fn a_task_with_a_driver_still_running_is_not_stuck() {
    with_pool(inline(1000), |pool| {
        let (old, young) = (
            pool.task("old"),
            pool.task(TaskOptions::new("young").drivers(2)),
        );
        let _held = (old.reserve(500).unwrap(), young.reserve(500).unwrap());
        let waiters = [ask(&old, 100), ask(&young, 100)];
        assert!(waiters.iter().all(|waiter| waiter.waits()));
        let last = ask(&young, 100);
        let all = [&waiters[0], &waiters[1], &last];
        assert_eq!(all.iter().filter(|waiter| !waiter.waits()).count(), 1);
        assert!(waiters[0].waits());
    });
}

#[test]
fn an_owner_that_must_grow_before_it_unlocks_is_not_held_up_by_who_flagged_it() {
    with_pool(inline(1000), |pool| {
        let _running = pool.task("running").reserve(100).unwrap();
        let owner = pool.task("owner");
        let mut rows = hoard(&owner, "rows", 600);
        let mut guard = rows.lock().unwrap();
        let waiter = ask(&pool.task("waiter"), 500);
        assert!(guard.spill_requested());
        guard.held.grow(10).unwrap();
        let scratch = ask(&owner, 10).now().unwrap();
        drop((scratch, guard));
        assert!(waiter.now().is_ok());
    });
}

#[test]
fn hundreds_of_tasks_in_one_deadlock_all_end() {
    with_pool(inline(3000), |pool| {
        let tables: Vec<_> = (0..300)
            .map(|_| pool.task("join").reserve(10).unwrap())
            .collect();
        let grow =
            |mut table: Reservation| Stepped::start(async move { table.grow_async(1000).await });
        let requests: Vec<_> = tables.into_iter().map(grow).collect();
        let failed = requests
            .into_iter()
            .map(Stepped::now)
            .filter(Result::is_err);
        assert_eq!(failed.count(), 100);
    });
}

#[test]
fn a_running_spill_is_not_a_deadlock() {
    with_pool(inline(1000), |pool| {
        let (a, b) = (pool.task("a"), pool.task("b"));
        let (_rows, gate) = gated(&a, "rows", 800);
        let _held = b.reserve(200).unwrap();
        thread::scope(|scope| {
            let host = scope.spawn(|| pool.reclaim(1));
            gate.await_arrival();
            let waiters = [ask(&a, 300), ask(&b, 300)];
            assert!(waiters.iter().all(|waiter| waiter.waits()));
            gate.open();
            host.join().unwrap().unwrap();
            assert!(waiters.map(|waiter| waiter.now()).iter().all(Result::is_ok));
        });
    });
}

#[test]
fn a_waiting_consumer_is_spilled_and_not_failed() {
    with_pool(inline(1000), |pool| {
        let join = pool.task("join");
        let mut table = join.reserve(500).unwrap();
        let mut rows = hoard(&pool.task("sort"), "rows", 500);
        thread::scope(|scope| {
            let sort = scope.spawn(|| add(&mut rows, 600));
            await_waiters(pool, 1);
            table.grow(300).unwrap();
            drop(table);
            assert_eq!(sort.join().unwrap().unwrap(), 600);
        });
    });
}

#[test]
fn a_deadlock_is_found_when_the_last_running_holder_leaves() {
    with_pool(inline(1000), |pool| {
        let (a, b) = (pool.task("a"), pool.task("b"));
        let _held = (a.reserve(450).unwrap(), b.reserve(450).unwrap());
        let running = pool.task("running").reserve(100).unwrap();
        let (first, second) = (ask(&a, 200), ask(&b, 200));
        assert!(first.waits() && second.waits());
        drop(running);
        assert_eq!(out_of_memory(second.now()).refusal, Refusal::Deadlock);
    });
}

#[test]
fn a_deadlock_within_a_group_is_found_while_the_rest_of_the_pool_runs() {
    with_pool(inline(1000), |pool| {
        let _running = pool.task("running").reserve(100).unwrap();
        let group = pool.group(GroupOptions::new("query").limit(400));
        let (a, b) = (group.task("a"), group.task("b"));
        let (_a, held) = (a.reserve(200).unwrap(), b.reserve(200).unwrap());
        let (first, second) = (ask(&a, 100), ask(&b, 100));
        assert_eq!(out_of_memory(second.now()).refusal, Refusal::Deadlock);
        drop(held);
        assert!(first.now().is_ok());
    });
}

#[test]
fn what_can_never_fit_fails_at_once_and_is_not_retryable() {
    with_pool(inline(1000), |pool| {
        let running = hoard(&pool.task("running"), "rows", 100);
        let task = pool.task("task");
        let _held = task.reserve(600).unwrap();
        for (bytes, refusal) in [
            (usize::MAX, Refusal::TooLarge),
            (1001, Refusal::TooLarge),
            (401, Refusal::Exhausted),
        ] {
            let error = out_of_memory(ask(&task, bytes).now());
            assert!(error.refusal == refusal && !error.is_retryable(), "{error}");
        }
        assert_eq!(running.account().used(), 100);
    });
}

#[test]
fn tasks_that_retry_after_a_deadlock_all_complete() {
    with_pool(inline(1000), |pool| {
        let all_hold = Barrier::new(6);
        let work = || {
            let task = pool.task("join");
            let mut table = task.reserve(150).unwrap();
            all_hold.wait();
            while table.size() < 800 {
                if let Err(error) = table.grow(50) {
                    assert_eq!(out_of_memory::<()>(Err(error)).refusal, Refusal::Deadlock);
                    table.clear();
                }
            }
        };
        thread::scope(|scope| (0..6).for_each(|_| drop(scope.spawn(work))));
        assert!(pool.snapshot().refusals > 0);
    });
}
