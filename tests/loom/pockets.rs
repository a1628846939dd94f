//! A pocket's owner, which uses plain loads and stores, against the pool that recalls it.

use std::sync::Arc;

use loom::sync::atomic::{AtomicBool, Ordering::Relaxed};
use pagepool::{Policy, PoolBuilder, Reservation, TaskMemoryManager};

use crate::{builder, explore, spawn};

fn pool() -> PoolBuilder {
    builder(Policy::Cooperative)
}

/// A reservation of `size` with `slack` more in a pocket, which a debug build opens at the fourth change.
fn pocketed(task: &TaskMemoryManager, size: usize, slack: usize) -> Reservation {
    let mut reservation = task.reserve(size).unwrap();
    for _ in 0..2 {
        reservation.grow(slack).unwrap();
        reservation.shrink(slack).unwrap();
    }
    reservation
}

#[test]
fn slack_goes_to_its_owner_or_to_the_recall_and_never_to_both() {
    explore(6, pool, [(true, false), (false, true)], |pool| {
        let mut held = pocketed(&pool.task("owner"), 10, 60);
        let other = pool.task("other");
        let recall = spawn(move || other.try_reserve(40));
        let grown = held.try_grow(60).is_ok();
        let taken = recall.join().unwrap();
        assert_eq!(held.size(), if grown { 70 } else { 10 });
        assert_eq!(
            pool.used(),
            held.size() + taken.as_ref().map_or(0, Reservation::size)
        );
        (grown, taken.is_ok())
    });
}

#[test]
fn changes_during_two_recalls_are_counted_once() {
    explore(2, pool, [20, 50, 60], |pool| {
        let mut held = pocketed(&pool.task("owner"), 50, 20);
        let watcher = pool.clone();
        let second = spawn(move || watcher.used());
        let owner = spawn(move || {
            held.grow(10).unwrap();
            held.shrink(40).unwrap();
            held
        });
        let during = pool.used();
        assert!([20, 50, 60].contains(&second.join().unwrap()));
        let held = owner.join().unwrap();
        assert_eq!((held.size(), pool.used()), (20, 20));
        during
    });
}

#[test]
fn a_release_into_a_pocket_reaches_a_waiter_with_all_that_came_before_it() {
    explore(4, pool, [()], |pool| {
        let mut held = pocketed(&pool.task("owner"), 90, 10);
        let (next, freed) = (pool.task("next"), Arc::new(AtomicBool::new(false)));
        let seen = freed.clone();
        let waiter = spawn(move || {
            let _granted = next.reserve(40).unwrap();
            assert!(seen.load(Relaxed));
        });
        freed.store(true, Relaxed);
        held.shrink(40).unwrap();
        waiter.join().unwrap();
    });
}

#[test]
fn a_pocket_that_opens_during_a_recall_hides_nothing_from_it() {
    explore(3, pool, [30, 40, 50], |pool| {
        let _first = pocketed(&pool.task("first"), 10, 10);
        let mut held = pool.task("second").reserve(30).unwrap();
        held.grow(10).unwrap();
        held.shrink(10).unwrap();
        held.grow(10).unwrap();
        let owner = spawn(move || {
            held.shrink(20).unwrap();
            held.grow(10).unwrap();
            held
        });
        let during = pool.used();
        let held = owner.join().unwrap();
        assert_eq!((held.size(), pool.used()), (30, 40));
        during
    });
}
