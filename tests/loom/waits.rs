//! A waiting request against everything that can end its wait.

use std::pin::pin;
use std::task::{Context, Waker};

use loom::future::block_on;
use pagepool::{Error, GroupOptions, MemoryPool, Policy, Refusal};

use crate::common::out_of_memory;
use crate::{LIMIT, POLICIES, builder, explore, spawn};

fn has_waited(pool: &MemoryPool) -> bool {
    pool.snapshot().activity.waits > 0
}

#[test]
fn a_release_wakes_a_waiting_thread_or_future() {
    for policy in POLICIES {
        for is_async in [false, true] {
            let pool = move || builder(policy);
            explore(5, pool, [true, false], move |pool| {
                let mut held = pool.task("holder").reserve(LIMIT).unwrap();
                let task = pool.task("waiter");
                let waiter = spawn(move || match is_async {
                    true => block_on(task.reserve_async(20)),
                    false => task.reserve(20),
                });
                // The first is not enough, so the waiter may have to sleep twice.
                held.shrink(10).unwrap();
                held.shrink(10).unwrap();
                assert_eq!(waiter.join().unwrap().unwrap().size(), 20);
                has_waited(pool)
            });
        }
    }
}

#[test]
fn one_release_serves_two_waiters_in_turn() {
    for policy in POLICIES {
        let pool = move || builder(policy);
        explore(3, pool, [true, false], |pool| {
            let mut held = pool.task("holder").reserve(LIMIT).unwrap();
            let waiters = [pool.task("first"), pool.task("second")]
                .map(|task| spawn(move || drop(task.reserve(10).unwrap())));
            held.shrink(10).unwrap();
            for waiter in waiters {
                waiter.join().unwrap();
            }
            has_waited(pool)
        });
    }
}

#[test]
fn cancellation_ends_a_wait_that_nothing_else_would() {
    for policy in POLICIES {
        let pool = move || builder(policy);
        explore(8, pool, [true, false], |pool| {
            let _held = pool.task("holder").reserve(LIMIT).unwrap();
            let task = pool.task("waiter");
            let handle = task.clone();
            let waiter = spawn(move || task.reserve(20));
            handle.cancel();
            let result = waiter.join().unwrap();
            assert!(matches!(result, Err(Error::Cancelled { .. })), "{result:?}");
            has_waited(pool)
        });
    }
}

#[test]
fn a_cancelled_request_gets_all_of_its_grant_or_none() {
    for policy in POLICIES {
        let pool = move || builder(policy);
        explore(4, pool, [0, 20], |pool| {
            let held = pool.task("holder").reserve(LIMIT).unwrap();
            let task = pool.task("waiter");
            let handle = task.clone();
            let waiter = spawn(move || task.reserve(20));
            let holder = spawn(move || drop(held));
            handle.cancel();
            holder.join().unwrap();
            let result = waiter.join().unwrap();
            assert!(matches!(result, Ok(_) | Err(Error::Cancelled { .. })));
            let granted = result.as_ref().map_or(0, |granted| granted.size());
            assert_eq!(pool.used(), granted);
            granted
        });
    }
}

#[test]
fn a_dropped_future_passes_its_wake_up_to_the_next_waiter() {
    for policy in POLICIES {
        let pool = move || builder(policy);
        explore(4, pool, [()], |pool| {
            let mut held = pool.task("holder").reserve(LIMIT).unwrap();
            let (quitter, next) = (pool.task("quitter"), pool.task("next"));
            let (waiter, holder);
            {
                let request = pin!(quitter.reserve_async(10));
                let mut context = Context::from_waker(Waker::noop());
                assert!(request.poll(&mut context).is_pending());
                waiter = spawn(move || next.reserve(10));
                holder = spawn(move || held.shrink(10).map(|()| held));
            }
            let _held = holder.join().unwrap().unwrap();
            assert_eq!(waiter.join().unwrap().unwrap().size(), 10);
        });
    }
}

#[test]
fn of_two_holders_that_wait_for_each_other_exactly_one_fails() {
    let pool = || builder(Policy::Cooperative);
    explore(5, pool, [[true, false]], |pool| {
        let threads = ["older", "younger"]
            .map(|name| pool.task(name).reserve(50).unwrap())
            .map(|mut held| spawn(move || held.grow(30)));
        threads.map(|thread| match thread.join().unwrap() {
            Ok(_) => true,
            refused => {
                assert_eq!(out_of_memory(refused).refusal, Refusal::Deadlock);
                false
            }
        })
    });
}

#[test]
fn a_raised_limit_wakes_a_waiter() {
    for policy in POLICIES {
        let pool = move || builder(policy);
        explore(8, pool, [true, false], |pool| {
            let _held = pool.task("holder").reserve(LIMIT).unwrap();
            let task = pool.task("waiter");
            let waiter = spawn(move || task.reserve(20));
            assert_eq!(pool.set_limit(LIMIT + 20).unwrap(), 0);
            assert_eq!(waiter.join().unwrap().unwrap().size(), 20);
            has_waited(pool)
        });
    }
}

#[test]
fn a_lowered_limit_refuses_a_waiter_that_can_no_longer_fit() {
    let pool = || builder(Policy::Cooperative);
    explore(8, pool, [true, false], |pool| {
        let _held = pool.task("holder").reserve(40).unwrap();
        let task = pool.task("waiter");
        let waiter = spawn(move || task.reserve(70));
        assert_eq!(pool.set_limit(50).unwrap(), 0);
        let refused = out_of_memory(waiter.join().unwrap());
        assert_eq!(refused.refusal, Refusal::TooLarge);
        has_waited(pool)
    });
}

#[test]
fn the_end_of_a_group_admits_the_next() {
    let pool = || builder(Policy::Cooperative);
    explore(8, pool, [()], |pool| {
        let running = pool.admit(GroupOptions::new("running"), 70).unwrap();
        let host = pool.clone();
        let next = spawn(move || host.admit("next", 70));
        drop(running);
        drop(next.join().unwrap().unwrap());
    });
}
