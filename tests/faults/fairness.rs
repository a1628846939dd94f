//! Shares that starved a task, and victims that were badly chosen.

use crate::common::stepped::inline;
use crate::common::{KIB, MIB, add, hoard, with_pool};

#[test]
fn a_task_that_filled_the_pool_alone_is_still_served_after_a_second_arrives() {
    with_pool(inline(1000), |pool| {
        let mut first = hoard(&pool.task("a"), "rows", 1000);
        first.lock().unwrap().exact = true;
        let _second = pool.task("b").reserve(100).unwrap();
        assert_eq!(add(&mut first, 50).unwrap(), 50);
        assert!(pool.snapshot().activity.spilled_bytes >= 150);
    });
}

#[test]
fn idle_consumers_take_no_share() {
    for (count, tasks) in [(5, 1), (5, 5), (129, 1), (129, 129)] {
        with_pool(inline(100 * MIB), move |pool| {
            let tasks: Vec<_> = (0..tasks).map(|_| pool.task("task")).collect();
            let owners = tasks.iter().cycle().take(count);
            let mut consumers: Vec<_> = owners.map(|task| hoard(task, "rows", 0)).collect();
            add(&mut consumers[0], 80 * MIB).unwrap();
            assert_eq!(pool.snapshot().activity.spills, 0);
            add(&mut consumers[1], 40 * MIB).unwrap();
            assert_eq!(consumers[0].lock().unwrap().spills, [80 * MIB]);
        });
    }
}

#[test]
fn a_starved_consumer_has_the_hog_spilled_and_writes_few_files() {
    for hog_frees_only_what_is_asked in [false, true] {
        with_pool(inline(64 * MIB), move |pool| {
            let task = pool.task("task");
            let mut hog = hoard(&task, "hog", 64 * MIB - 8 * KIB);
            hog.lock().unwrap().exact = hog_frees_only_what_is_asked;
            let mut starved = hoard(&task, "starved", 0);
            for _ in 0..64 * MIB / (4 * KIB) {
                add(&mut starved, 4 * KIB).unwrap();
            }
            assert!((1..10).contains(&hog.lock().unwrap().spills.len()));
            assert!(starved.lock().unwrap().spills.len() < 10);
        });
    }
}

#[test]
fn one_large_victim_is_spilled_and_not_a_small_one_first() {
    with_pool(inline(120 * MIB), |pool| {
        let task = pool.task("task");
        let holders = [10, 50].map(|size| hoard(&task, "rows", size * MIB));
        let _third = hoard(&task, "third", 100 * MIB);
        assert_eq!(
            holders.each_ref().map(|holder| holder.account().used()),
            [10 * MIB, 0]
        );
    });
}
