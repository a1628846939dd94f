//! Memory that could not be got back when it was needed.

use std::thread;

use pagepool::Request;

use crate::common::scripted::{Cache, scripted};
use crate::common::stepped::{Stepped, ask, inline};
use crate::common::{MIB, await_waiters, hoard, out_of_memory, with_pool};

const MB: usize = 1_000_000;

#[test]
fn a_sorter_that_filled_the_pool_spills_for_a_small_unspillable_operator() {
    for one_thread in [false, true] {
        with_pool(inline(200 * MB), move |pool| {
            let task = pool.task("sort");
            let _workspace = task.account("merge").reserve(50 * MB).unwrap();
            let mut sorter = hoard(&task, "sorter", 146 * MB);
            let mut small = pool.task("scan").reserve(3 * MB).unwrap();
            let mut batch = sorter.lock().unwrap();
            if one_thread {
                let request = Stepped::start(async move { small.grow_async(3 * MB).await });
                assert!(request.waits());
                drop(batch);
                request.now().unwrap();
            } else {
                thread::scope(|scope| {
                    let request = scope.spawn(|| small.grow(3 * MB));
                    await_waiters(pool, 1);
                    drop(batch.reserve(1).unwrap());
                    request.join().unwrap().unwrap();
                });
                drop(batch);
            }
            assert_eq!(sorter.lock().unwrap().spills, [146 * MB]);
        });
    }
}

#[test]
fn an_idle_task_is_spilled_for_another_task_or_for_the_host() {
    with_pool(inline(1000), |pool| {
        let _idle = hoard(&pool.task("a"), "rows", 1000);
        assert_eq!(ask(&pool.task("b"), 200).now().unwrap().size(), 200);
        let _idle = hoard(&pool.task("a"), "rows", 1000);
        assert!(pool.reclaim(200).unwrap() >= 200 && pool.used() <= 800);
    });
}

#[test]
fn a_spill_draws_on_its_workspace_when_the_pool_has_nothing_to_give() {
    for rival in [false, true] {
        with_pool(inline(96 * MIB), move |pool| {
            let task = pool.task("sort");
            let mut workspace = task.account("workspace").reserve(16 * MIB).unwrap();
            let _rows = scripted(&task, "rows", 80 * MIB, move |held, request| {
                assert!(request.account().reserve(MIB).is_err());
                let buffer = workspace.split(MIB)?;
                held.clear();
                Ok(workspace.merge(buffer)?)
            });
            if rival {
                let everything = Request::new(usize::MAX).at_least(80 * MIB);
                assert_eq!(
                    pool.task("rival").reserve(everything).unwrap().size(),
                    80 * MIB
                );
            } else {
                assert_eq!(pool.set_limit(64 * MIB).unwrap(), 0);
            }
            assert_eq!(task.used(), 16 * MIB);
        });
    }
}

#[test]
fn a_grow_that_cannot_fail_becomes_debt_and_is_paid_back_exactly() {
    with_pool(inline(100), |pool| {
        let mut held = pool.task("task").reserve(90).unwrap();
        held.overdraw(30);
        assert_eq!((pool.used(), pool.snapshot().overdraft), (120, 20));
        assert_eq!(out_of_memory(held.try_grow(1)).available, 0);
        held.shrink(30).unwrap();
        assert_eq!((pool.used(), pool.snapshot().overdraft), (90, 0));
        held.try_grow(1).unwrap();
    });
}

#[test]
fn a_limit_lowered_while_running_takes_memory_back_and_a_raise_wakes_waiters() {
    with_pool(inline(100 * MIB), |pool| {
        let (cache, task) = (Cache::holding(pool, 30 * MIB), pool.task("task"));
        let (_rows, _fixed) = (
            hoard(&task, "rows", 40 * MIB),
            task.reserve(20 * MIB).unwrap(),
        );
        assert_eq!(pool.set_limit(50 * MIB).unwrap(), 0);
        assert_eq!((cache.size(), task.used()), (25 * MIB, 20 * MIB));

        assert_eq!(pool.set_limit(10 * MIB).unwrap(), 10 * MIB);
        assert_eq!(
            (pool.used(), pool.snapshot().overdraft),
            (20 * MIB, 10 * MIB)
        );
        let request = ask(&pool.task("new"), 5 * MIB);
        assert!(request.waits());
        assert_eq!(pool.set_limit(200 * MIB).unwrap(), 0);
        assert_eq!(request.now().unwrap().size(), 5 * MIB);
    });
}
