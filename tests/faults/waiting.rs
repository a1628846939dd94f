//! Waits that never ended, or that held others up.

use std::time::Duration;

use pagepool::{Policy, Refusal, Reservation};
use tokio::task::spawn_blocking;

use crate::common::scripted::{Cache, Gate, scripted};
use crate::common::stepped::{ask, inline};
use crate::common::{KIB, MIB, assert_balanced, builder, out_of_memory, with_pool};

#[test]
fn of_two_tasks_that_wait_for_each_other_one_fails_and_the_other_is_granted() {
    with_pool(inline(1024 * KIB), |pool| {
        let (a, b) = (pool.task("a"), pool.task("b"));
        let (_array, array) = (a.reserve(32 * KIB).unwrap(), b.reserve(32 * KIB).unwrap());
        let (first, second) = (ask(&a, 976 * KIB), ask(&b, 976 * KIB));
        assert_eq!(out_of_memory(second.now()).refusal, Refusal::Deadlock);
        drop(array);
        assert_eq!(first.now().unwrap().size(), 976 * KIB);
    });
}

#[test]
fn a_request_larger_than_an_empty_pool_fails_at_once() {
    with_pool(inline(MIB), |pool| {
        let refused = out_of_memory(ask(&pool.task("task"), 2 * MIB).now());
        assert_eq!(refused.refusal, Refusal::TooLarge);
    });
}

#[test]
fn a_task_that_releases_its_last_byte_while_it_waits_stays_active_and_is_granted() {
    // Every order of five events in which the third task joins before it leaves.
    let orders = (0..5usize.pow(5))
        .map(|code| [0, 1, 2, 3, 4].map(|place| code / 5usize.pow(place) % 5))
        .filter(|order| (0..5).all(|event| order.contains(&event)))
        .filter(|order| order.iter().find(|&&event| event >= 3) == Some(&3));
    for order in orders {
        with_pool(inline(1000), move |pool| {
            let (a, mut b) = (pool.task("a"), pool.task("b").reserve(900).unwrap());
            let mut sibling = a.account("sibling").reserve(100).unwrap();
            let (mut request, mut third) = (None, None);
            for event in order {
                match event {
                    0 => request = Some(ask(&a, 300)),
                    1 => sibling.clear(),
                    2 => b.shrink(400).unwrap(),
                    3 => third = Some(ask(&pool.task("third"), 250)),
                    _ => third = None,
                }
                let a_counts = request.is_some() || sibling.size() > 0;
                let active = 1 + usize::from(a_counts) + usize::from(third.is_some());
                assert_eq!(pool.snapshot().active_tasks, active, "{order:?}");
            }
            assert_eq!(request.unwrap().now().unwrap().size(), 300, "{order:?}");
        });
    }
}

#[test]
fn a_slow_spill_or_eviction_blocks_neither_releases_nor_the_executor() {
    for evicts in [false, true] {
        let builder = builder(Policy::Cooperative, 100 * MIB)
            .storage_fraction(0.0)
            .offload(|job| drop(spawn_blocking(job)));
        with_pool(builder, move |pool| {
            let mut other = pool.task("b").reserve(10 * MIB).unwrap();
            let (gate, stop) = Gate::new();
            let _slow: Box<dyn Send> = if evicts {
                Box::new(Cache::with_hook(pool, 90 * MIB, stop))
            } else {
                let spill = move |held: &mut Reservation| {
                    stop();
                    held.shrink(90 * MIB)
                };
                Box::new(scripted(
                    &pool.task("c"),
                    "rows",
                    90 * MIB,
                    move |held, _| spill(held),
                ))
            };
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_time()
                .build()
                .unwrap();
            let task = pool.task("a");
            runtime.block_on(async {
                let meanwhile = async {
                    gate.await_arrival();
                    for _ in 0..3 {
                        tokio::time::sleep(Duration::from_millis(1)).await;
                        other.shrink(MIB).unwrap();
                        assert_balanced(pool);
                    }
                };
                tokio::select! {
                    biased;
                    early = task.reserve_async(50 * MIB) => panic!("{early:?} before the callback ended"),
                    () = meanwhile => {}
                }
            });
            assert_eq!((pool.snapshot().waiters, pool.used()), (0, 97 * MIB));
            gate.open();
            drop(runtime);
            assert_eq!(task.used(), 0);
        });
    }
}
