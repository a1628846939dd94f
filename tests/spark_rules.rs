//! The execution behaviours that Spark's own suites check, under `Policy::Spark`.

mod common;

use std::thread;
use std::time::Duration;

use common::*;
use pagepool::{
    Error, MemoryPool, PageTable, Policy, Refusal, Request, Reservation, TaskMemoryManager,
};

fn with_spark(limit: usize, test: impl FnOnce(&MemoryPool) + Send + 'static) {
    with_pool(builder(Policy::Spark, limit).storage_fraction(0.0), test);
}

fn up_to(bytes: usize) -> Request {
    Request::new(bytes).at_least(0)
}

/// Asks as Spark's callers do, and fails if the request would have slept.
fn acquire(task: &TaskMemoryManager, bytes: usize) -> Reservation {
    task.reserve(up_to(bytes).timeout(Duration::ZERO)).unwrap()
}

#[test]
fn an_unfreed_page_is_in_the_total_and_in_the_leak_report() {
    with_spark(1 << 20, |pool| {
        let task = pool.task("t");
        let _page = task.account("forgetful").allocate_page(4096).unwrap();
        assert_eq!(task.used(), 4096);
        let report = task.finish();
        assert_eq!(
            (report.leaked(), &*report.leaks[0].consumer),
            (4096, "forgetful")
        );
    });
}

#[test]
fn an_address_decodes_to_its_page_and_offset_under_both_allocators() {
    for builder in [
        builder(Policy::Spark, 8 * MIB),
        MemoryPool::builder().limit(8 * MIB),
    ] {
        with_pool(builder, |pool| {
            let (task, mut table) = (pool.task("t"), PageTable::new());
            table.insert(task.allocate_page(256).unwrap()).unwrap();
            table.insert(task.allocate_page(256).unwrap()).unwrap();
            table.append(&[0; 64]).unwrap();
            let address = table.append(b"here").unwrap();
            assert_eq!((address.page(), address.offset()), (1, 64));
            assert_eq!(address.to_bits() >> 51, 1);
            assert_eq!(table.get(address, 4).unwrap(), b"here");
        });
    }
}

#[test]
fn a_freed_page_cannot_be_read_or_freed_again() {
    with_spark(1000, |pool| {
        let mut table = PageTable::new();
        let address = table
            .insert(pool.task("t").allocate_page(256).unwrap().zeroed())
            .unwrap();
        drop(table.remove(address).unwrap());
        assert!(matches!(
            table.get(address, 1),
            Err(Error::BadAddress { .. })
        ));
        assert!(matches!(
            table.remove(address),
            Err(Error::BadAddress { .. })
        ));
    });
}

#[test]
fn a_page_cannot_be_handed_to_a_task_or_pool_that_did_not_allocate_it() {
    with_spark(1000, |pool| {
        let mut table = PageTable::new();
        table
            .insert(pool.task("a").allocate_page(100).unwrap())
            .unwrap();
        let mut rejected = table
            .insert(pool.task("b").allocate_page(100).unwrap())
            .unwrap_err();
        assert!(matches!(rejected.error, Error::ForeignMemory));

        let other = builder(Policy::Spark, 1000).build().unwrap();
        let adopted = other.task("c").account("c").adopt_page(&mut rejected.value);
        assert!(matches!(adopted, Err(Error::ForeignMemory)));
        assert_eq!((pool.used(), other.used()), (200, 0));
    });
}

#[test]
fn two_consumers_push_each_other_out_in_turn() {
    with_spark(100, |pool| {
        let task = pool.task("t");
        let (mut a, mut b) = (hoard(&task, "a", 100), hoard(&task, "b", 100));
        assert_eq!((a.account().used(), b.account().used()), (0, 100));
        add(&mut a, 100).unwrap();
        assert_eq!((a.account().used(), b.account().used()), (100, 0));
        add(&mut b, 50).unwrap();
        add(&mut a, 50).unwrap();
        assert_eq!((a.account().used(), b.account().used()), (50, 50));
        drop((a, b));
        assert_eq!(task.finish().leaked(), 0);
    });
}

/// Which of some consumers are spilled, when the one at `asker` asks a full pool for `bytes`.
fn spilled(sizes: &'static [usize], asker: usize, bytes: usize, expected: &'static [usize]) {
    with_spark(sizes.iter().sum(), move |pool| {
        let task = pool.task("t");
        let mut consumers: Vec<_> = sizes.iter().map(|&size| hoard(&task, "c", size)).collect();
        assert_eq!(add(&mut consumers[asker], up_to(bytes)).unwrap(), bytes);
        let spilled = (0..sizes.len()).filter(|&i| !consumers[i].lock().unwrap().spills.is_empty());
        assert_eq!(spilled.collect::<Vec<_>>(), expected);
    });
}

#[test]
fn the_smallest_consumer_that_is_enough_is_spilled() {
    spilled(&[10, 20, 70, 0], 3, 15, &[1]);
}

#[test]
fn with_none_enough_the_largest_goes_and_then_the_best_fit() {
    spilled(&[10, 20, 25, 45, 0], 4, 60, &[1, 3]);
}

#[test]
fn the_asker_is_spilled_last_even_if_it_is_largest() {
    spilled(&[80, 10, 10], 0, 20, &[1, 2]);
    spilled(&[80, 10, 10], 0, 21, &[0, 1, 2]);
}

#[test]
fn a_request_in_one_pool_spills_nobody_in_another() {
    with_spark(100, |on_heap| {
        let off_heap = builder(Policy::Spark, 100).build().unwrap();
        let mut bystander = hoard(&on_heap.task("t"), "c", 100);
        assert_eq!(acquire(&off_heap.task("t"), 150).size(), 100);
        assert!(bystander.lock().unwrap().spills.is_empty());
    });
}

#[test]
fn a_lone_task_gets_all_then_part_then_nothing() {
    with_spark(1000, |pool| {
        let task = pool.task("t");
        let mut held = [100, 400, 400, 200, 100].map(|bytes| acquire(&task, bytes));
        assert_eq!(
            held.each_ref().map(Reservation::size),
            [100, 400, 400, 100, 0]
        );
        held[1].clear();
        assert_eq!(acquire(&task, 500).size(), 400);
        drop(held);
        assert_eq!(task.finish().peak, 1000);
        assert_eq!(acquire(&pool.task("next"), 1000).size(), 1000);
    });
}

#[test]
fn two_tasks_with_half_each_both_get_nothing_at_once() {
    with_spark(1000, |pool| {
        let tasks = [pool.task("a"), pool.task("b")];
        let _halves = tasks.each_ref().map(|task| acquire(task, 500));
        assert_eq!(
            tasks.each_ref().map(|task| acquire(task, 500).size()),
            [0, 0]
        );
    });
}

#[test]
fn two_tasks_are_each_cut_off_at_half() {
    with_spark(1000, |pool| {
        let tasks = [pool.task("a"), pool.task("b")];
        let _quarters = tasks.each_ref().map(|task| acquire(task, 250));
        let more = tasks.each_ref().map(|task| acquire(task, 500));
        assert_eq!(more.each_ref().map(Reservation::size), [250, 250]);
    });
}

#[test]
fn a_newcomer_sleeps_until_a_quarter_is_free_and_then_no_more() {
    with_spark(1000, |pool| {
        let (mut all, newcomer) = (acquire(&pool.task("first"), 1000), pool.task("second"));
        thread::scope(|scope| {
            let sleeper = scope.spawn(|| newcomer.reserve(up_to(400)).unwrap());
            await_waiters(pool, 1);
            all.shrink(249).unwrap();
            all.shrink(1).unwrap();
            let quarter = sleeper.join().unwrap();
            assert_eq!((quarter.size(), acquire(&newcomer, 100).size()), (250, 0));
        });
    });
}

#[test]
fn the_end_of_one_task_lets_a_sleeper_take_everything() {
    with_spark(1000, |pool| {
        let (all, newcomer) = (acquire(&pool.task("first"), 1000), pool.task("second"));
        thread::scope(|scope| {
            let sleeper = scope.spawn(|| newcomer.reserve(up_to(1000)).unwrap().size());
            await_waiters(pool, 1);
            drop(all);
            assert_eq!(sleeper.join().unwrap(), 1000);
        });
    });
}

#[test]
fn a_task_above_its_cap_gets_nothing() {
    with_spark(1000, |pool| {
        let (first, second) = (pool.task("first"), pool.task("second"));
        let _held = [acquire(&first, 700), acquire(&second, 200)];
        assert_eq!(acquire(&first, 100).size(), 0);
        assert_eq!(
            out_of_memory(first.reserve(100)).bound,
            pagepool::Bound::Share
        );
    });
}

#[test]
fn a_tasks_total_follows_releases_and_too_large_a_release_is_an_error() {
    with_spark(1000, |pool| {
        let task = pool.task("t");
        let mut held = acquire(&task, 1200);
        held.shrink(500).unwrap();
        assert!(matches!(
            held.shrink(501),
            Err(Error::ReleaseTooLarge {
                size: 501,
                held: 500
            })
        ));
        assert_eq!(task.used(), 500);
    });
}

#[test]
fn a_lone_task_whose_cap_is_below_its_floor_is_failed_and_does_not_sleep_for_good() {
    with_spark(1000, |pool| {
        let _outside = pool.unmanaged(|| 900).unwrap();
        assert_eq!(
            out_of_memory(pool.task("t").reserve(up_to(400))).refusal,
            Refusal::Exhausted
        );
    });
}
