//! Hard limits for tasks and groups, and admission.

use std::thread;
use std::time::Duration;

use pagepool::{
    Bound, Error, GroupOptions, MemoryPool, Refusal, Request, Result, TaskGroup, TaskOptions,
};

use crate::common::scripted::Cache;
use crate::common::stepped::{Stepped, ask, inline};
use crate::common::{add, await_waiters, hoard, out_of_memory, with_pool};

fn admit(pool: &MemoryPool, room: usize) -> Stepped<Result<TaskGroup>> {
    let pool = pool.clone();
    Stepped::start(async move { pool.admit_async("query", room).await })
}

#[test]
fn a_task_at_its_limit_spills_itself_and_nobody_else() {
    with_pool(inline(1000), |pool| {
        let other = hoard(&pool.task("other"), "rows", 700);
        let task = pool.task(TaskOptions::new("limited").limit(200));
        let mut rows = hoard(&task, "rows", 200);
        add(&mut rows, 50).unwrap();
        assert_eq!((task.used(), other.account().used()), (50, 700));
        let error = out_of_memory(task.reserve(201));
        assert_eq!(
            (error.refusal, error.bound, error.limit),
            (Refusal::TooLarge, Bound::Task, 200)
        );
    });
}

#[test]
fn a_group_at_its_limit_spills_its_own_tasks_and_nobody_else() {
    with_pool(inline(1000), |pool| {
        let other = hoard(&pool.task("other"), "rows", 600);
        let group = pool.group(GroupOptions::new("query").limit(300));
        let _sibling = hoard(&group.task("sibling"), "rows", 300);
        let _held = group.task("new").reserve(250).unwrap();
        assert_eq!((group.used(), other.account().used()), (250, 600));
        let error = out_of_memory(group.task("late").try_reserve(51));
        assert_eq!(
            (error.bound, error.available),
            (Bound::Group("query".into()), 50)
        );
    });
}

#[test]
fn a_request_short_in_both_its_group_and_the_pool_reclaims_from_both() {
    with_pool(inline(1000), |pool| {
        let group = pool.group(GroupOptions::new("query").limit(300));
        let _sibling = hoard(&group.task("sibling"), "rows", 100);
        let _other = hoard(&pool.task("other"), "rows", 900);
        assert_eq!(group.task("new").reserve(300).unwrap().size(), 300);
    });
}

#[test]
fn a_waiter_at_its_groups_limit_holds_up_nobody_outside() {
    with_pool(inline(1000), |pool| {
        let group = pool.group(GroupOptions::new("query").limit(300));
        let sibling = group.task("sibling").reserve(300).unwrap();
        let waiter = ask(&group.task("waiter"), 200);
        let _outside = pool.task("outside").try_reserve(700).unwrap();
        assert!(waiter.waits());
        drop(sibling);
        assert!(waiter.now().is_ok());
    });
}

#[test]
fn memory_cannot_be_moved_past_a_hard_limit() {
    with_pool(inline(1000), |pool| {
        let group = pool.group(GroupOptions::new("query").limit(300));
        let mut outside = pool.task("outside").reserve(301).unwrap();
        assert!(group.task("a").account("rows").adopt(&mut outside).is_err());
        let mut inside = group.task("a").reserve(300).unwrap();
        group.task("b").account("rows").adopt(&mut inside).unwrap();
        assert_eq!((group.used(), pool.used()), (300, 601));
    });
}

#[test]
fn cancelling_a_group_ends_the_waits_of_all_its_tasks() {
    with_pool(inline(1000), |pool| {
        let _holder = pool.task("holder").reserve(1000).unwrap();
        let group = pool.group("query");
        let waiters = ["a", "b"].map(|name| ask(&group.task(name), 1));
        let outside = ask(&pool.task("outside"), 1);
        group.cancel();
        for waiter in waiters.into_iter().chain([ask(&group.task("late"), 1)]) {
            assert!(matches!(waiter.now(), Err(Error::Cancelled { .. })));
        }
        assert!(outside.waits());
    });
}

#[test]
fn queries_are_admitted_in_order_as_room_comes_free() {
    with_pool(inline(1000), |pool| {
        let first = pool.admit("first", 700).unwrap();
        let (large, small) = (admit(pool, 800), admit(pool, 300));
        assert!(large.waits() && small.waits());
        assert_eq!(
            out_of_memory(pool.try_admit("eager", 1)).refusal,
            Refusal::Unavailable
        );
        drop(first);
        let large = large.now().unwrap();
        assert!(small.waits());
        drop(large);
        assert!(small.now().is_ok());
    });
}

#[test]
fn one_ended_query_admits_all_that_then_fit() {
    with_pool(inline(1000), |pool| {
        let first = pool.admit("first", 1000).unwrap();
        let queued = [300; 4].map(|room| admit(pool, room));
        drop(first);
        assert_eq!(
            queued.each_ref().map(Stepped::waits),
            [false, false, false, true]
        );
    });
}

#[test]
fn spillable_and_evictable_memory_is_room_and_admission_takes_none_of_it() {
    with_pool(inline(1000).storage_fraction(0.1), |pool| {
        let _cache = Cache::holding(pool, 300);
        let _rows = hoard(&pool.task("sort"), "rows", 500);
        let _table = pool.task("join").reserve(200).unwrap();
        assert!(pool.try_admit("query", 701).is_err());
        let _admitted = pool.try_admit("query", 700).unwrap();
        assert_eq!(pool.used(), 1000);
    });
}

#[test]
fn an_admitted_query_counts_for_its_room_or_its_use_whichever_is_more() {
    with_pool(inline(1000), |pool| {
        let query = pool.admit("query", 400).unwrap();
        let mut held = query.task("join").reserve(300).unwrap();
        assert!(pool.try_admit("next", 601).is_err() && pool.try_admit("next", 600).is_ok());
        held.grow(400).unwrap();
        thread::scope(|scope| {
            let next = scope.spawn(|| pool.admit("next", 500));
            await_waiters(pool, 1);
            held.shrink(200).unwrap();
            assert!(next.join().unwrap().is_ok());
        });
    });
}

#[test]
fn admission_ends_by_size_deadline_or_drop_and_leaves_no_group() {
    with_pool(inline(1000), |pool| {
        let _first = pool.admit("first", 600).unwrap();
        assert_eq!(
            out_of_memory(pool.admit("huge", 1001)).refusal,
            Refusal::TooLarge
        );
        let brief = Request::new(500).timeout(Duration::from_millis(2));
        assert_eq!(
            out_of_memory(pool.admit("brief", brief)).refusal,
            Refusal::TimedOut
        );
        let (dropped, next) = (admit(pool, 500), admit(pool, 400));
        drop(dropped);
        drop(next.now().unwrap());
        assert_eq!(pool.snapshot().groups.len(), 1);
    });
}
