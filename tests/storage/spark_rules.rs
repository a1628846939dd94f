//! The storage behaviours that Spark's own suites check, under `Policy::Spark`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use pagepool::config::Budget;
use pagepool::storage::Level::{MemoryAndDisk, MemoryOnly};
use pagepool::{Error, MemoryPool, Policy, Refusal, Request, Reservation, TaskMemoryManager};

use crate::common::*;
use crate::rig::*;

/// 1000 bytes, of which 500 are the storage region.
fn with_spark(test: impl FnOnce(&Rig) + Send + 'static) {
    with_store_on(builder(Policy::Spark, 1000).poll_interval(None), test);
}

/// Asks as Spark's callers do, and fails if the request would have slept.
pub(crate) fn acquire(task: &TaskMemoryManager, bytes: usize) -> Reservation {
    let request = Request::new(bytes).at_least(0).timeout(Duration::ZERO);
    task.reserve(request).unwrap()
}

/// Blocks of 50 bytes, with keys from 0.
pub(crate) fn fill(rig: &Rig, bytes: u32) {
    (0..bytes / 50).for_each(|key| rig.put(key, 50, MemoryOnly));
}

/// Execution, storage, and execution's side of the boundary.
pub(crate) fn books(pool: &MemoryPool) -> [usize; 3] {
    let now = pool.snapshot();
    [now.execution, now.storage, now.execution_pool]
}

#[test]
fn execution_alone_can_take_everything() {
    with_spark(|rig| {
        let task = rig.pool.task("t");
        let held = [10, 100, 1000, 1000].map(|bytes| acquire(&task, bytes));
        assert_eq!(held.each_ref().map(Reservation::size), [10, 100, 890, 0]);
        assert_eq!(books(&rig.pool), [1000, 0, 1000]);
    });
}

#[test]
fn storage_alone_can_take_everything_and_an_oversized_block_evicts_nothing() {
    with_spark(|rig| {
        rig.put(1, 10, MemoryOnly);
        rig.put(2, 100, MemoryOnly);
        let refused = out_of_memory(rig.store.put(3, &[0; 1001], MemoryOnly));
        assert_eq!(
            (refused.refusal, rig.evicted()),
            (Refusal::TooLarge, vec![])
        );
        rig.put(3, 1000, MemoryOnly);
        assert_eq!(
            (rig.evicted(), books(&rig.pool)),
            (vec![1, 2], [0, 1000, 0])
        );
    });
}

#[test]
fn releasing_too_much_storage_is_an_error_where_spark_clamps() {
    with_spark(|rig| {
        fill(rig, 100);
        let mut held = rig.store.memory().unroll().reserve(100).unwrap();
        assert!(matches!(
            held.shrink(101),
            Err(Error::ReleaseTooLarge { .. })
        ));
        assert_eq!(rig.pool.used(), 200);
    });
}

#[test]
fn execution_evicts_storage_beyond_its_region_and_not_within_it() {
    with_spark(|rig| {
        fill(rig, 750);
        let task = rig.pool.task("t");
        let _free = acquire(&task, 100);
        assert!(rig.evicted().is_empty());
        let _evicting = acquire(&task, 200);
        assert_eq!(
            (rig.evicted(), books(&rig.pool)),
            (vec![0], [300, 700, 300])
        );
        let rest = acquire(&task, 500);
        assert_eq!((rest.size(), books(&rig.pool)), (200, [500, 500, 500]));
        assert_eq!((acquire(&task, 1).size(), rig.store.len()), (0, 10));
    });
}

#[test]
fn execution_takes_the_unused_part_of_the_region() {
    with_spark(|rig| {
        fill(rig, 400);
        let held = acquire(&rig.pool.task("t"), 1000);
        assert_eq!((held.size(), rig.evicted()), (600, vec![]));
    });
}

#[test]
fn unused_space_is_not_counted_twice_in_working_out_an_eviction() {
    with_spark(|rig| {
        fill(rig, 800);
        assert!(rig.store.remove(&0) && rig.store.remove(&1));
        assert_eq!(books(&rig.pool), [0, 700, 200]);
        let held = acquire(&rig.pool.task("t"), 500);
        assert_eq!((held.size(), rig.evicted()), (500, vec![2, 3, 4, 5]));
    });
}

#[test]
fn storage_never_displaces_execution_and_evicts_nothing_for_a_block_that_cannot_fit() {
    with_spark(|rig| {
        let mut sorter = hoard(&rig.pool.task("t"), "sorter", 800);
        fill(rig, 100);
        let refused = out_of_memory(rig.store.put(9, &[0; 250], MemoryOnly));
        assert_eq!(
            (refused.refusal, rig.evicted()),
            (Refusal::Unavailable, vec![])
        );
        rig.put(9, 200, MemoryOnly);
        assert_eq!(
            (rig.evicted(), books(&rig.pool)),
            (vec![0, 1], [800, 200, 800])
        );
        assert!(sorter.lock().unwrap().spills.is_empty());
    });
}

#[test]
fn a_small_heap_is_sized_by_the_formula_and_one_under_the_minimum_is_rejected() {
    let budget = Budget::builder(450 * MIB).fraction(0.8).build().unwrap();
    assert_eq!(budget.on_heap().limit, 120 * MIB);
    assert!(Budget::builder(450 * MIB - 1).build().is_err());
    let error = Budget::from_pairs([("spark.executor.memory", "449m")]).unwrap_err();
    assert_eq!(error.key(), "spark.executor.memory");
}

#[test]
fn with_several_tasks_the_cap_counts_what_eviction_could_free() {
    with_spark(|rig| {
        let (first, second) = (rig.pool.task("first"), rig.pool.task("second"));
        let _held = [acquire(&first, 50), acquire(&second, 50)];
        fill(rig, 900);
        assert_eq!((acquire(&first, 300).size(), first.share()), (200, 250));
    });
}

#[test]
fn a_failure_during_eviction_leaves_the_two_sides_adding_up() {
    with_spark(|rig| {
        rig.put(1, 1000, MemoryAndDisk);
        rig.disk.broken.store(true, SeqCst);
        let task = rig.pool.task("t");
        assert!(matches!(task.reserve(100), Err(Error::SpillFailed { .. })));
        assert_eq!(books(&rig.pool), [0, 1000, 0]);
        rig.disk.broken.store(false, SeqCst);
        let _held = acquire(&task, 100);
        assert_eq!(books(&rig.pool), [100, 0, 1000]);
    });
}

#[test]
fn off_heap_storage_borrows_from_execution_first_and_evicts_second() {
    let budget = Budget::builder(1 << 30).off_heap(1000).build().unwrap();
    let pool = builder(Policy::Spark, 1).size(budget.off_heap().unwrap());
    with_store_on(pool, |rig| {
        let _held = acquire(&rig.pool.task("t"), 100);
        fill(rig, 900);
        assert_eq!((rig.evicted(), books(&rig.pool)), (vec![], [100, 900, 100]));
        rig.put(99, 100, MemoryOnly);
        assert_eq!(rig.evicted(), [0, 1]);
    });
}

#[test]
fn blocks_go_whole_or_not_at_all() {
    with_spark(|rig| {
        rig.put(1, 900, MemoryOnly);
        let (task, pin) = (rig.pool.task("t"), rig.store.pin(&1));
        assert_eq!(acquire(&task, 300).size(), 100);
        drop(pin);
        let _held = acquire(&task, 101);
        assert_eq!(books(&rig.pool), [101, 0, 1000]);
    });
}

#[test]
fn unmanaged_use_lowers_the_limits_of_its_own_pool_only() {
    with_spark(|rig| {
        let _outside = rig.pool.unmanaged(|| 200).unwrap();
        assert_eq!(acquire(&rig.pool.task("t"), 1000).size(), 800);
        out_of_memory(rig.store.put(1, &[0; 801], MemoryOnly));
        rig.put(1, 800, MemoryOnly);
        with_spark(|other| {
            assert_eq!(acquire(&other.pool.task("t"), 1000).size(), 1000);
            other.put(1, 1000, MemoryOnly);
        });
    });
}

#[test]
fn unmanaged_users_are_totalled_until_they_unregister_and_a_panic_counts_as_zero() {
    with_spark(|rig| {
        let unmanaged = || rig.pool.snapshot().unmanaged;
        let failing = Arc::new(AtomicBool::new(false));
        let fails = failing.clone();
        let first = rig.pool.unmanaged(|| 100).unwrap();
        let usage = move || {
            if fails.load(SeqCst) {
                panic!("no figure")
            } else {
                250
            }
        };
        let _second = rig.pool.unmanaged(usage).unwrap();
        assert_eq!(unmanaged(), 350);
        drop(first);
        assert_eq!(unmanaged(), 250);
        failing.store(true, SeqCst);
        rig.pool.poll_usage();
        assert_eq!(unmanaged(), 0);
    });
}

#[test]
fn with_polling_off_unmanaged_growth_has_no_effect_until_it_is_polled() {
    with_spark(|rig| {
        let usage = Arc::new(AtomicUsize::new(0));
        let probe = usage.clone();
        let _outside = rig.pool.unmanaged(move || probe.load(SeqCst)).unwrap();
        usage.store(400, SeqCst);
        assert_eq!(acquire(&rig.pool.task("t"), 1000).size(), 1000);
        rig.pool.poll_usage();
        assert_eq!(acquire(&rig.pool.task("t"), 1000).size(), 600);
    });
}
