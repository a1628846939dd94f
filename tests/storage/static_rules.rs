//! The rules of Spark's legacy manager, under `Policy::Static`.

use std::time::Duration;

use pagepool::config::Budget;
use pagepool::storage::Level::MemoryOnly;
use pagepool::{Policy, Refusal, Request};

use crate::common::*;
use crate::rig::*;
use crate::spark_rules::{acquire, books, fill};

/// 1000 bytes for execution and 1000 for storage.
fn with_static(test: impl FnOnce(&Rig) + Send + 'static) {
    with_store_on(builder(Policy::Static, 2000), test);
}

#[test]
fn each_region_is_a_fraction_times_a_safety_factor_with_nothing_set_aside() {
    let budget = Budget::builder(1 << 30).legacy(true).build().unwrap();
    let pool = builder(Policy::Static, 1).size(budget.on_heap());
    with_pool(pool, |pool| {
        let now = pool.snapshot();
        assert_eq!(
            (now.execution_pool, now.storage_region),
            (171_798_691, 579_820_584)
        );
        assert_eq!(acquire(&pool.task("t"), 1 << 30).size(), 171_798_691);
    });
}

#[test]
fn off_heap_memory_is_for_execution_only() {
    let budget = Budget::builder(1 << 30).legacy(true).off_heap(1000);
    let pool = builder(Policy::Static, 1).size(budget.build().unwrap().off_heap().unwrap());
    with_store_on(pool, |rig| {
        out_of_memory(rig.store.put(1, &[0], MemoryOnly));
        assert_eq!(acquire(&rig.pool.task("t"), 2000).size(), 1000);
    });
}

#[test]
fn execution_neither_borrows_nor_evicts() {
    with_static(|rig| {
        let task = rig.pool.task("t");
        assert_eq!(acquire(&task, 2000).size(), 1000);
        fill(rig, 1000);
        let _held = acquire(&task, 2000);
        assert_eq!((rig.evicted(), books(&rig.pool)), (vec![], [1000; 3]));
    });
}

#[test]
fn a_task_is_capped_at_its_share_of_execution_and_waits_below_half_of_that() {
    with_static(|rig| {
        let (first, second) = (rig.pool.task("first"), rig.pool.task("second"));
        let mut most = acquire(&first, 751);
        let request = Request::new(600).at_least(0).timeout(Duration::ZERO);
        assert_eq!(
            out_of_memory(second.reserve(request)).refusal,
            Refusal::TimedOut
        );
        most.truncate(750);
        assert_eq!(acquire(&second, 600).size(), 250);
        most.truncate(1);
        assert_eq!(acquire(&second, 600).size(), 500);
    });
}

#[test]
fn storage_evicts_and_never_borrows_and_a_block_over_its_region_is_refused_at_once() {
    with_static(|rig| {
        fill(rig, 1050);
        assert_eq!(
            (rig.evicted(), books(&rig.pool)),
            (vec![0], [0, 1000, 1000])
        );
        let refused = out_of_memory(rig.store.put(99, &[0; 1001], MemoryOnly));
        assert_eq!(
            (refused.refusal, rig.evicted()),
            (Refusal::TooLarge, vec![])
        );
        rig.put(99, 1000, MemoryOnly);
    });
}

#[test]
fn unrolling_may_take_all_that_is_free() {
    with_static(|rig| {
        fill(rig, 100);
        let mut held = rig.store.memory().unroll().reserve(900).unwrap();
        out_of_memory(held.grow(1));
        assert!(rig.evicted().is_empty());
    });
}

#[test]
fn unrolling_evicts_at_most_a_fifth_less_what_is_unrolled_or_free() {
    with_static(|rig| {
        fill(rig, 1000);
        let mut held = rig.store.memory().unroll().reserve(100).unwrap();
        assert_eq!(rig.evicted(), [0, 1]);
        assert!(rig.store.remove(&2));
        // As in Spark, the blocks go although the request then fails.
        out_of_memory(held.grow(150));
        assert_eq!(rig.evicted(), [3]);
        held.grow(100).unwrap();
        out_of_memory(held.grow(1));
        assert!(rig.evicted().is_empty());
    });
}
