//! Who is served first, and how a wait ends.

use std::thread;
use std::time::Duration;

use pagepool::{Error, Refusal, Request, Reservation};

use crate::common::stepped::{ask, inline};
use crate::common::{await_waiters, hoard, out_of_memory, with_pool};

#[test]
fn equal_waiters_are_served_in_order_of_arrival() {
    with_pool(inline(1000), |pool| {
        let mut holder = pool.task("holder").reserve(1000).unwrap();
        let waiters: Vec<_> = (0..8).map(|_| ask(&pool.task("waiter"), 100)).collect();
        for served in 1..=8 {
            holder.shrink(100).unwrap();
            let waiting: Vec<_> = waiters.iter().map(|waiter| waiter.waits()).collect();
            assert_eq!(
                waiting,
                (0..8).map(|place| place >= served).collect::<Vec<_>>()
            );
        }
    });
}

#[test]
fn small_newcomers_do_not_starve_a_large_waiter() {
    with_pool(inline(1000), |pool| {
        let mut holder = pool.task("holder").reserve(1000).unwrap();
        let large = ask(&pool.task("large"), 300);
        holder.shrink(200).unwrap();
        let small = ask(&pool.task("small"), 10);
        assert!(large.waits() && small.waits());
        assert!(pool.task("eager").try_reserve(10).is_err());
        holder.shrink(100).unwrap();
        assert!(!large.waits() && small.waits());
        holder.shrink(10).unwrap();
        assert!(!small.waits());
    });
}

#[test]
fn a_stream_of_small_newcomers_does_not_starve_a_waiter_that_wants_more_than_its_share() {
    with_pool(inline(1000), |pool| {
        let mut running = ask(&pool.task("small"), 200);
        let large = ask(&pool.task("large"), 900);
        // Each small task ends only after the next has arrived, so the pool is never idle by luck.
        while large.waits() {
            running = ask(&pool.task("small"), 200);
            thread::yield_now();
        }
        assert!(large.now().is_ok() && running.eventually().is_ok());
    });
}

#[test]
fn a_task_within_its_share_goes_before_an_earlier_borrower() {
    with_pool(inline(900), |pool| {
        let mut holder = pool.task("holder").reserve(400).unwrap();
        let borrower = pool.task("borrower");
        let _borrowed = borrower.reserve(500).unwrap();
        let (early, late) = (ask(&borrower, 100), ask(&pool.task("new"), 100));
        holder.shrink(100).unwrap();
        assert!(early.waits() && !late.waits());
    });
}

#[test]
fn a_holder_may_pass_a_waiter_that_needs_it_to_finish() {
    with_pool(inline(1000), |pool| {
        let mut holder = pool.task("holder").reserve(600).unwrap();
        let waiter = ask(&pool.task("waiter"), 500);
        holder.try_grow(300).unwrap();
        drop(holder);
        assert_eq!(waiter.now().unwrap().size(), 500);
    });
}

#[test]
fn a_long_wait_stops_the_holders_that_it_can_do_without_and_no_others() {
    with_pool(inline(1000), |pool| {
        let mut needed = pool.task("needed").reserve(600).unwrap();
        let mut other = pool.task("other").reserve(100).unwrap();
        // The waiter is polled by this thread alone, so it cannot leave between the last two lines.
        let stopped =
            |other: &mut Reservation| other.try_grow(1).map(|_| other.truncate(100)).is_err();
        let mut waiter = ask(&pool.task("waiter"), 0);
        while !stopped(&mut other) {
            if !waiter.waits() {
                waiter = ask(
                    &pool.task("waiter"),
                    Request::new(500).timeout(Duration::from_millis(40)),
                );
            }
        }
        needed.try_grow(1).unwrap();
    });
}

#[test]
fn a_waiter_that_leaves_lets_the_next_go_on() {
    with_pool(inline(1000), |pool| {
        let _holder = pool.task("holder").reserve(800).unwrap();
        let (first, second) = (ask(&pool.task("a"), 300), ask(&pool.task("b"), 100));
        assert!(second.waits());
        drop(first);
        assert_eq!(second.now().unwrap().size(), 100);
    });
}

#[test]
fn a_waiter_behind_one_that_is_stuck_may_still_spill_for_itself() {
    with_pool(inline(1000), |pool| {
        let _holder = pool.task("holder").reserve(600).unwrap();
        let task = pool.task("sort");
        let _rows = hoard(&task, "rows", 400);
        let stuck = ask(&pool.task("stuck"), 450);
        assert_eq!(ask(&task, 100).now().unwrap().size(), 100);
        assert!(stuck.waits());
    });
}

#[test]
fn a_waiter_is_served_once_what_it_waits_for_becomes_spillable() {
    with_pool(inline(1000), |pool| {
        let task = pool.task("holder");
        let (mut rows, held) = (hoard(&task, "rows", 0), task.reserve(1000).unwrap());
        let waiter = ask(&pool.task("waiter"), 500);
        assert!(waiter.waits());
        rows.lock().unwrap().held.merge(held).unwrap();
        assert_eq!(waiter.now().unwrap().size(), 500);
    });
}

#[test]
fn a_deadline_ends_a_wait_with_a_retryable_error() {
    with_pool(inline(1000).timeout(Duration::from_millis(5)), |pool| {
        let _holder = pool.task("holder").reserve(1000).unwrap();
        let task = pool.task("waiter");
        let patient = ask(&task, Request::new(1).timeout(Duration::MAX));
        for result in [task.reserve(1), ask(&task, 1).eventually()] {
            let error = out_of_memory(result);
            assert_eq!(error.refusal, Refusal::TimedOut);
            assert!(error.is_retryable());
        }
        assert!(patient.waits());
    });
}

#[test]
fn cancelling_a_task_ends_its_waits_and_nobody_elses() {
    with_pool(inline(1000), |pool| {
        let task = pool.task("doomed");
        let mut held = task.reserve(100).unwrap();
        let _holder = pool.task("holder").reserve(900).unwrap();
        let (own, other) = (ask(&task, 50), ask(&pool.task("other"), 50));
        thread::scope(|scope| {
            let blocked = scope.spawn(|| task.reserve(50));
            await_waiters(pool, 3);
            task.cancel();
            for result in [blocked.join().unwrap(), own.now()] {
                assert!(matches!(result, Err(Error::Cancelled { task }) if &*task == "doomed"));
            }
        });
        assert!(task.is_cancelled() && other.waits());
        held.clear();
        assert!(!other.waits());
        assert!(matches!(held.grow(1), Err(Error::Cancelled { .. })));
    });
}

#[test]
fn a_cancelled_task_cannot_draw_on_its_lease_and_can_still_be_spilled() {
    with_pool(inline(1000).lease_size(1000), |pool| {
        let task = pool.task("doomed");
        let _rows = hoard(&task, "rows", 900);
        drop(task.reserve(50).unwrap());
        task.cancel();
        assert!(matches!(task.reserve(1), Err(Error::Cancelled { .. })));
        assert_eq!(pool.task("next").reserve(1000).unwrap().size(), 1000);
    });
}

#[test]
fn finishing_a_task_ends_its_waits() {
    with_pool(inline(1000), |pool| {
        let _holder = pool.task("holder").reserve(1000).unwrap();
        let task = pool.task("done");
        let request = ask(&task, 1);
        task.finish();
        assert!(matches!(request.now(), Err(Error::TaskFinished { .. })));
    });
}
