//! Idle memory is lent, and taken back by spilling.

use std::pin::pin;
use std::task::{Context, Waker};
use std::{io, thread};

use pagepool::{Error, Refusal, Request};

use crate::common::scripted::{Cache, gated, scripted};
use crate::common::stepped::{ask, inline};
use crate::common::{add, await_waiters, hoard, out_of_memory, with_pool};

#[test]
fn idle_memory_is_lent_beyond_a_tasks_share() {
    with_pool(inline(1000), |pool| {
        let _small = ["a", "b", "c"].map(|name| pool.task(name).reserve(10).unwrap());
        let task = pool.task("large");
        assert_eq!(task.share(), 250);
        assert_eq!(task.try_reserve(970).unwrap().size(), 970);
    });
}

#[test]
fn the_borrower_is_spilled_and_not_a_task_within_its_share() {
    with_pool(inline(900), |pool| {
        let borrower = pool.task("borrower");
        let _parts = ["a", "b", "c"].map(|name| hoard(&borrower, name, 200));
        let modest = hoard(&pool.task("modest"), "rows", 280);
        let _granted = pool.task("new").reserve(200).unwrap();
        assert_eq!((borrower.used(), modest.account().used()), (400, 280));
    });
}

#[test]
fn a_borrower_that_wants_more_spills_itself() {
    with_pool(inline(1000), |pool| {
        let modest = hoard(&pool.task("modest"), "rows", 400);
        let mut borrower = hoard(&pool.task("borrower"), "rows", 600);
        add(&mut borrower, 50).unwrap();
        assert_eq!(borrower.lock().unwrap().spills, [600]);
        assert_eq!(modest.account().used(), 400);
    });
}

#[test]
fn a_victim_is_asked_for_enough_to_be_worth_a_file() {
    with_pool(inline(1000), |pool| {
        let mut victim = hoard(&pool.task("borrower"), "rows", 1000);
        victim.lock().unwrap().exact = true;
        let mut held = pool.task("new").reserve(1).unwrap();
        for _ in 1..250 {
            held.grow(1).unwrap();
        }
        assert_eq!(victim.lock().unwrap().spills, [250]);
    });
}

#[test]
fn a_task_with_little_to_spill_does_not_write_a_file_per_request() {
    with_pool(inline(900), |pool| {
        let _others = ["a", "b"].map(|name| hoard(&pool.task(name), "rows", 250));
        let task = pool.task("join");
        let (_table, mut rows) = (task.reserve(398).unwrap(), hoard(&task, "rows", 0));
        for _ in 0..200 {
            add(&mut rows, 1).unwrap();
        }
        assert_eq!(pool.snapshot().activity.spills, 1);
    });
}

#[test]
fn bytes_freed_for_a_requester_go_to_that_requester() {
    with_pool(inline(1000), |pool| {
        let rival = pool.task("rival");
        let _rivals_own = rival.reserve(100).unwrap();
        let _victim = scripted(&pool.task("victim"), "rows", 900, move |held, _| {
            held.shrink(400)?;
            // The requester has yet to run again, and 400 are free.
            let grab = || rival.try_reserve(Request::new(400).at_least(1)).unwrap();
            let grabbed = thread::scope(|scope| scope.spawn(grab).join().unwrap());
            assert_eq!(grabbed.size(), 100);
            Ok(())
        });
        assert_eq!(pool.task("new").reserve(300).unwrap().size(), 300);
    });
}

#[test]
fn a_busy_victim_is_flagged_and_spills_at_its_owners_word() {
    with_pool(inline(1000), |pool| {
        let mut victim = hoard(&pool.task("busy"), "rows", 1000);
        let mut guard = victim.lock().unwrap();
        assert!(!guard.spill_requested());
        let request = ask(&pool.task("new"), 300);
        assert!(request.waits() && guard.spill_requested());
        guard.spill().unwrap();
        assert_eq!(request.now().unwrap().size(), 300);
        assert!(!guard.spill_requested());
    });
}

#[test]
fn an_owner_that_gives_way_spills_what_is_wanted_and_only_if_it_is() {
    for in_a_future in [false, true] {
        with_pool(inline(1000), move |pool| {
            let mut victim = hoard(&pool.task("busy"), "rows", 1000);
            let mut guard = victim.lock().unwrap();
            guard.exact = true;
            guard.give_way().unwrap();
            let request = ask(&pool.task("new"), 300);
            if in_a_future {
                let mut context = Context::from_waker(Waker::noop());
                assert!(pin!(guard.give_way_async()).poll(&mut context).is_ready());
            } else {
                guard.give_way().unwrap();
            }
            assert!(request.now().is_ok());
            assert_eq!(guard.spills, [300]);
        });
    }
}

#[test]
fn a_flagged_victim_is_spilled_at_its_next_request_lock_or_unlock() {
    for next in ["request", "lock", "unlock"] {
        with_pool(inline(1000), move |pool| {
            let mut victim = hoard(&pool.task("busy"), "rows", 900);
            let mut guard = victim.lock().unwrap();
            let request = ask(&pool.task("new"), 300);
            assert!(request.waits());
            let _guard = if next == "request" {
                drop(guard.reserve(1).unwrap());
                Some(guard)
            } else {
                drop(guard);
                (next == "lock").then(|| victim.lock().unwrap())
            };
            assert_eq!(request.now().unwrap().size(), 300, "{next}");
        });
    }
}

#[test]
fn a_flag_is_lowered_when_its_request_ends() {
    with_pool(inline(1000), |pool| {
        let other = pool.task("other").reserve(300).unwrap();
        let mut victim = hoard(&pool.task("busy"), "rows", 700);
        let guard = victim.lock().unwrap();
        let (first, second) = (ask(&pool.task("a"), 300), ask(&pool.task("b"), 300));
        drop(first);
        assert!(second.waits() && guard.spill_requested());
        drop(other);
        let _granted = second.now().unwrap();
        assert!(!guard.spill_requested());
        drop(guard);
        assert!(victim.lock().unwrap().spills.is_empty());
    });
}

#[test]
fn a_small_victim_serves_when_the_large_one_stays_locked() {
    with_pool(inline(1000), |pool| {
        let small = hoard(&pool.task("small"), "rows", 100);
        let mut large = hoard(&pool.task("large"), "rows", 900);
        let _guard = large.lock().unwrap();
        let _granted = pool.task("new").reserve(50).unwrap();
        assert_eq!(small.account().used(), 0);
    });
}

#[test]
fn one_spill_serves_everyone_who_waits_for_it() {
    with_pool(inline(1000), |pool| {
        let (mut victim, gate) = gated(&pool.task("victim"), "rows", 1000);
        thread::scope(|scope| {
            let askers =
                ["a", "b", "c"].map(|name| scope.spawn(move || pool.task(name).reserve(200)));
            await_waiters(pool, 3);
            gate.open();
            let _granted = askers.map(|asker| asker.join().unwrap().unwrap());
            assert_eq!(pool.used(), 600);
        });
        assert_eq!(victim.lock().unwrap().calls, 1);
    });
}

#[test]
fn nothing_is_spilled_or_evicted_for_a_request_that_cannot_then_be_served() {
    with_pool(inline(1000).storage_fraction(0.0), |pool| {
        let cache = Cache::holding(pool, 200);
        let victim = hoard(&pool.task("victim"), "rows", 200);
        let mut fixed = pool.task("fixed").reserve(600).unwrap();
        let request = ask(&pool.task("new"), 500);
        assert!(request.waits());
        assert_eq!((cache.size(), victim.account().used()), (200, 200));
        fixed.shrink(100).unwrap();
        assert_eq!(request.now().unwrap().size(), 500);
    });
}

#[test]
fn cache_above_its_region_goes_before_any_spill() {
    with_pool(inline(1000).storage_fraction(0.3), |pool| {
        let cache = Cache::holding(pool, 500);
        let victim = hoard(&pool.task("victim"), "rows", 500);
        let mut held = pool.task("new").reserve(200).unwrap();
        assert_eq!((cache.size(), victim.account().used()), (300, 500));
        held.grow(1).unwrap();
        assert_eq!((cache.size(), victim.account().used()), (300, 0));
    });
}

#[test]
fn a_victim_that_frees_nothing_or_fails_is_tried_once_and_passed_over() {
    with_pool(inline(1000), |pool| {
        let task = pool.task("victims");
        let mut stubborn = scripted(&task, "stubborn", 400, |_, _| Ok(()));
        let mut broken = scripted(&task, "broken", 350, |_, _| {
            Err(io::Error::other("no").into())
        });
        let _willing = hoard(&task, "willing", 250);
        let mut held = pool.task("new").reserve(200).unwrap();
        assert_eq!(stubborn.lock().unwrap().calls, 1);
        assert_eq!(broken.lock().unwrap().calls, 1);
        let error = held.grow(200).unwrap_err();
        assert!(
            matches!(error, Error::SpillFailed { consumer, .. } if &*consumer.name == "broken")
        );
    });
}

#[test]
fn a_flexible_request_takes_what_can_be_had_without_waiting() {
    with_pool(inline(1000), |pool| {
        let _fixed = pool.task("fixed").reserve(700).unwrap();
        let task = pool.task("new");
        assert_eq!(
            task.reserve(Request::new(900).at_least(100))
                .unwrap()
                .size(),
            300
        );
        let _victim = hoard(&pool.task("victim"), "rows", 300);
        assert_eq!(
            task.reserve(Request::new(900).at_least(100))
                .unwrap()
                .size(),
            300
        );
    });
}

#[test]
fn a_try_request_spills_nothing_and_a_zero_timeout_spills_but_never_sleeps() {
    with_pool(inline(1000), |pool| {
        let _fixed = pool.task("fixed").reserve(500).unwrap();
        let _victim = hoard(&pool.task("victim"), "rows", 500);
        let task = pool.task("new");
        assert_eq!(
            out_of_memory(task.try_reserve(1)).refusal,
            Refusal::Unavailable
        );
        let at_once = |bytes| ask(&task, Request::new(bytes).timeout(Default::default())).now();
        assert_eq!(out_of_memory(at_once(501)).refusal, Refusal::TimedOut);
        assert_eq!(pool.used(), 1000);
        assert_eq!(at_once(500).unwrap().size(), 500);
    });
}

#[test]
fn an_unspillable_task_gets_most_of_the_pool_from_three_spillable_ones() {
    with_pool(inline(1000), |pool| {
        let mut others = ["a", "b", "c"].map(|name| hoard(&pool.task(name), "rows", 333));
        let mut table = pool.task("join").reserve(0).unwrap();
        while table.size() < 700 {
            table.grow(10).unwrap();
            for other in &mut others {
                add(other, 10).unwrap();
            }
        }
        assert_eq!(table.size(), 700);
    });
}

#[test]
fn the_host_gets_cache_then_the_largest_consumers_and_flags_the_busy() {
    with_pool(inline(1000).storage_fraction(0.1), |pool| {
        let (cache, task) = (Cache::holding(pool, 200), pool.task("task"));
        let [small, large, mut busy] = [100, 300, 400].map(|bytes| hoard(&task, "rows", bytes));
        let guard = busy.lock().unwrap();
        assert_eq!(pool.reclaim(150).unwrap(), 400);
        assert_eq!(
            [cache.size(), small.account().used(), large.account().used()],
            [100, 100, 0]
        );
        assert!(!guard.spill_requested());

        assert_eq!(pool.reclaim(usize::MAX).unwrap(), 100);
        assert!(guard.spill_requested());
        drop(guard);
        assert_eq!(busy.lock().unwrap().spills, [400]);
        assert_eq!(cache.size(), 100);
    });
}
