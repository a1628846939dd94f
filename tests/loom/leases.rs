//! A lease's owner against the pool that recalls it.

use std::sync::Arc;

use loom::sync::atomic::{AtomicBool, Ordering::Relaxed};
use pagepool::{Policy, Reservation, TaskMemoryManager};

use crate::{POLICIES, builder, explore, spawn};

/// A reservation of `size`, with `slack` more in an open lease.
fn leased(task: &TaskMemoryManager, size: usize, slack: usize) -> Reservation {
    let mut reservation = task.reserve(size + slack).unwrap();
    reservation.shrink(slack).unwrap();
    reservation
}

#[test]
fn slack_goes_to_its_owner_or_to_the_recall_and_never_to_both() {
    for policy in POLICIES {
        let outcomes = [(true, false), (false, true)];
        let pool = move || builder(policy);
        explore(8, pool, outcomes, |pool| {
            let mut held = leased(&pool.task("owner"), 10, 60);
            let other = pool.task("other");
            let recall = spawn(move || other.try_reserve(40));
            let grown = held.try_grow(60).is_ok();
            let taken = recall.join().unwrap();
            let taken_size = taken.as_ref().map_or(0, Reservation::size);
            assert_eq!(pool.used(), held.size() + taken_size);
            (grown, taken.is_ok())
        });
    }
}

#[test]
fn a_release_during_a_recall_is_counted_once() {
    for policy in POLICIES {
        let pool = move || builder(policy);
        explore(5, pool, [20, 30, 40, 50], |pool| {
            let mut first = leased(&pool.task("owner"), 50, 20);
            let mut second = first.split(25).unwrap();
            let one = spawn(move || first.shrink(10).map(|()| first));
            let two = spawn(move || second.shrink(20).map(|()| second));
            let during = pool.used();
            let _held = [one, two].map(|thread| thread.join().unwrap().unwrap());
            assert_eq!(pool.used(), 20);
            during
        });
    }
}

/// A page goes back to the allocator before its bytes are released, and whoever is granted them
/// relies on finding it there. The flag stands for the allocator's books.
#[test]
fn whoever_gets_released_bytes_sees_what_came_before_the_release() {
    for same_account in [true, false] {
        let pool = || builder(Policy::Cooperative);
        explore(8, pool, [true, false], move |pool| {
            let owner = pool.task("owner");
            let mut held = owner.reserve(100).unwrap();
            let next = if same_account {
                owner
            } else {
                pool.task("next")
            };
            let freed = Arc::new(AtomicBool::new(false));
            let seen = freed.clone();
            let taker = spawn(move || {
                let granted = next.try_reserve(40);
                assert!(granted.is_err() || seen.load(Relaxed));
                granted.is_ok()
            });
            freed.store(true, Relaxed);
            held.shrink(40).unwrap();
            taker.join().unwrap()
        });
    }
}

#[test]
fn a_lowered_limit_counts_a_racing_request_or_refuses_it() {
    for policy in POLICIES {
        let pool = move || builder(policy);
        explore(8, pool, [(true, 20), (false, 0)], |pool| {
            let mut held = leased(&pool.task("owner"), 10, 60);
            let host = pool.clone();
            let lowering = spawn(move || host.set_limit(50).unwrap());
            let grown = held.try_grow(60).is_ok();
            (grown, lowering.join().unwrap())
        });
    }
}
