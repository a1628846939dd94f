//! A limit that changes, and memory that nobody declared.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use std::{io, thread};

use pagepool::{Error, MemoryPool, ProcessGuard, Refusal};

use crate::common::scripted::{Cache, gated, scripted};
use crate::common::stepped::{Stepped, ask, inline};
use crate::common::{hoard, out_of_memory, with_pool};

/// A figure that the test sets, and the probe that reads it.
fn gauge(bytes: usize) -> (Arc<AtomicUsize>, impl Fn() -> usize + Send + Sync) {
    let gauge = Arc::new(AtomicUsize::new(bytes));
    (gauge.clone(), move || gauge.load(SeqCst))
}

#[test]
fn raising_the_limit_wakes_requests_and_admissions() {
    with_pool(inline(1000), |pool| {
        let _holder = pool.task("holder").reserve(1000).unwrap();
        let (request, handle) = (ask(&pool.task("waiter"), 500), pool.clone());
        let admission = Stepped::start(async move { handle.admit_async("query", 500).await });
        assert_eq!(pool.set_limit(2000).unwrap(), 0);
        assert!(!request.waits() && !admission.waits());
    });
}

#[test]
fn lowering_the_limit_fails_a_waiter_that_can_no_longer_fit() {
    with_pool(inline(1000), |pool| {
        let _holder = pool.task("holder").reserve(400).unwrap();
        let request = ask(&pool.task("waiter"), 700);
        pool.set_limit(500).unwrap();
        assert_eq!(out_of_memory(request.now()).refusal, Refusal::TooLarge);
    });
}

#[test]
fn a_lower_limit_reports_what_is_locked_or_failed_to_spill() {
    with_pool(inline(1000), |pool| {
        let task = pool.task("task");
        let _broken = scripted(&task, "broken", 300, |_, _| {
            Err(io::Error::other("no").into())
        });
        let mut busy = hoard(&task, "busy", 600);
        let guard = busy.lock().unwrap();
        assert_eq!(pool.set_limit(400).unwrap(), 500);
        drop(guard);
        drop(busy.lock().unwrap());
        assert_eq!(pool.used(), 300);
    });
}

#[test]
fn a_lower_limit_holds_for_memory_that_was_leased() {
    with_pool(inline(1000).lease_size(1000), |pool| {
        let task = pool.task("task");
        drop(task.reserve(800).unwrap());
        assert_eq!(pool.set_limit(100).unwrap(), 0);
        assert!(task.try_reserve(101).is_err());
        assert!(matches!(pool.set_limit(0), Err(Error::Config(_))));
        assert_eq!(pool.limit(), 100);
    });
}

#[test]
fn a_lower_limit_shrinks_the_protected_cache_in_proportion() {
    with_pool(inline(1000), |pool| {
        let (cache, rows) = (
            Cache::holding(pool, 500),
            hoard(&pool.task("sort"), "rows", 300),
        );
        assert_eq!(pool.set_limit(600).unwrap(), 0);
        assert_eq!((cache.size(), rows.account().used()), (300, 300));
    });
}

#[test]
fn unmanaged_users_count_against_the_limit_until_they_are_dropped() {
    with_pool(inline(1000), |pool| {
        let (usage, probe) = gauge(300);
        let (first, _second) = (
            pool.unmanaged(probe).unwrap(),
            pool.unmanaged(|| 100).unwrap(),
        );
        let task = pool.task("task");
        assert_eq!(out_of_memory(task.try_reserve(601)).unmanaged, 400);

        let (_fixed, rows) = (task.reserve(200).unwrap(), hoard(&task, "rows", 400));
        usage.store(600, SeqCst);
        pool.poll_usage();
        assert_eq!(rows.account().used(), 0);

        let request = ask(&pool.task("waiter"), 700);
        assert!(request.waits());
        drop(first);
        assert!(request.now().is_ok());
    });
}

#[test]
fn a_refusal_that_only_undeclared_memory_caused_is_retryable() {
    with_pool(inline(1000), |pool| {
        let _user = pool.unmanaged(|| 900).unwrap();
        assert!(out_of_memory(ask(&pool.task("task"), 200).now()).is_retryable());
    });
}

#[test]
fn a_probe_that_panics_or_overflows_harms_nobody() {
    with_pool(inline(1000), |pool| {
        let _broken = pool.unmanaged(|| panic!("a broken probe")).unwrap();
        let task = pool.task("task");
        let absurd = [(); 2].map(|()| pool.unmanaged(|| usize::MAX).unwrap());
        assert!(task.try_reserve(1).is_err());
        drop(absurd);
        assert!(task.try_reserve(1000).is_ok());
    });
}

#[test]
fn the_guard_spills_an_idle_task_with_no_request_made() {
    let (usage, probe) = gauge(0);
    let builder = inline(1000)
        .process_guard(ProcessGuard::new(2000, probe))
        .poll_interval(Duration::from_millis(1));
    with_pool(builder, move |pool| {
        let (rows, gate) = gated(&pool.task("idle"), "rows", 800);
        usage.store(2001, SeqCst);
        gate.await_arrival();
        gate.open();
        drop(rows);
        while pool.snapshot().waiters > 0 || !pool.snapshot().tasks.is_empty() {
            thread::yield_now();
        }
        assert_eq!(pool.snapshot().activity.spilled_bytes, 800);
    });
}

#[test]
fn the_guard_counts_neither_declared_nor_registered_memory_twice() {
    let (usage, probe) = gauge(0);
    with_pool(
        inline(1000).process_guard(ProcessGuard::new(1000, probe)),
        move |pool| {
            let (_user, task) = (pool.unmanaged(|| 300).unwrap(), pool.task("task"));
            let _held = task.reserve(500).unwrap();
            usage.store(800, SeqCst);
            pool.poll_usage();
            assert!(task.try_reserve(201).is_err() && task.try_reserve(200).is_ok());
        },
    );
}

#[test]
fn requests_never_read_the_guard() {
    let reads = Arc::new(AtomicUsize::new(0));
    let counter = reads.clone();
    let guard = ProcessGuard::new(1 << 20, move || counter.fetch_add(1, SeqCst));
    with_pool(inline(1000).process_guard(guard), move |pool| {
        let _rows = hoard(&pool.task("sort"), "rows", 1000);
        let _held = pool.task("join").reserve(500).unwrap();
        assert_eq!(reads.load(SeqCst), 1);
    });
}

#[test]
fn the_polling_thread_ends_with_its_pool() {
    let (usage, probe) = gauge(0);
    let builder = inline(1000).process_guard(ProcessGuard::new(1000, probe));
    drop(
        builder
            .poll_interval(Duration::from_millis(1))
            .build()
            .unwrap(),
    );
    crate::common::watchdog(move || {
        while Arc::strong_count(&usage) > 1 {
            thread::yield_now();
        }
    });
}

/// Reads this process's own limit and use.
#[test]
fn process_guard_is_on_only_when_the_limit_comes_from_the_machine() {
    // No machine has this much, so a guard has to take some of it away.
    let squeezed = |builder: pagepool::PoolBuilder| {
        let pool = builder.poll_interval(None).build().unwrap();
        pool.set_limit(1 << 60).unwrap();
        pool.poll_usage();
        pool.snapshot().unmanaged > 0
    };
    assert!(squeezed(MemoryPool::builder()));
    assert!(!squeezed(MemoryPool::builder().limit(1 << 30)));
    assert!(!squeezed(MemoryPool::builder().process_guard(None)));
}
