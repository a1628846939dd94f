//! Queries share the pool's books with everything else, and refusals explain themselves.

use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, thread};

use pagepool::{Evict, EvictRequest, GroupOptions, Request, Reservation, Spill, SpillRequest};
use pagepool_datafusion::{Options, is_retryable};
use tokio::runtime::Builder;

use super::execution::memory_pool::MemoryLimit;
use super::harness::*;

fn unblocking() -> Fixture {
    Fixture::with(Fixture::options().blocking(false))
}

#[test]
fn reports_show_each_query_and_operator() {
    let shared = Fixture::new();
    let (first, second) = (shared.query("first"), shared.query("second"));
    let (table, _other) = (join(&first, 300), join(&second, 50));
    drop(table.split(100));
    assert_eq!((first.reserved(), second.reserved()), (200, 50));
    let snapshot = shared.pool().snapshot();
    let task = &snapshot.tasks[0];
    let operator = task.consumers.last().unwrap();
    assert_eq!(
        (&*task.name, &*operator.name, operator.used),
        ("first", "HashJoinInput", 200)
    );
}

#[test]
fn infallible_growth_is_overdraft_and_is_paid_back_exactly() {
    let shared = unblocking();
    let table = join(&shared.query("q"), 900);
    table.grow(300);
    let snapshot = shared.pool().snapshot();
    assert_eq!((snapshot.execution, snapshot.overdraft), (1200, 200));
    assert!(is_exhausted(&table.try_grow(1).unwrap_err()));
    table.shrink(300);
    assert_eq!(shared.pool().used(), 900);
    table.try_grow(1).unwrap();
}

#[test]
fn absurd_sizes_neither_wait_nor_overflow() {
    let shared = Fixture::with(Options::default().stall_time(NEVER));
    let (_large, query) = (join(&shared.query("large"), 500), shared.query("q"));
    let table = join(&query, 0);
    for bytes in [1001, usize::MAX] {
        let error = table.try_grow(bytes).unwrap_err();
        assert!(is_exhausted(&error) && !is_retryable(&error), "{error}");
    }
    table.grow(usize::MAX);
    table.free();
    assert_eq!(shared.pool().used(), 500);
}

#[test]
fn a_query_spills_an_idle_native_consumer() {
    for shared in [Fixture::new(), unblocking()] {
        let task = shared.pool().task("native");
        for can_spill in [false, true] {
            let _native = task.consumer_with("rows", |it| Native(it.reserve(1000).unwrap()));
            let asker = operator(&shared.query("q"), "RepartitionExec[0]", can_spill);
            asker.try_grow(200).unwrap();
            assert_eq!(task.used(), 0);
        }
    }
}

#[test]
fn a_native_spill_that_fails_is_named_and_lets_the_operator_spill() {
    struct Broken(#[expect(dead_code)] Reservation);
    impl Spill for Broken {
        fn spill(&mut self, _: SpillRequest<'_>) -> pagepool::Result<()> {
            Err(io::Error::other("disk on fire").into())
        }
    }

    let shared = Fixture::new();
    let task = shared.pool().task("native");
    let _native = task.consumer_with("rows", |it| Broken(it.reserve(1000).unwrap()));
    let error = join(&shared.query("q"), 0).try_grow(10).unwrap_err();
    assert!(is_exhausted(&error) && error.to_string().contains("disk on fire"));
}

#[test]
fn a_query_evicts_cache_down_to_its_protected_region() {
    struct Cache(Mutex<Vec<Reservation>>);
    impl Evict for Cache {
        fn evictable(&self, _: Option<u64>) -> usize {
            self.0.lock().unwrap().len() * 100
        }

        fn evict(&self, request: EvictRequest) -> pagepool::Result<()> {
            let mut blocks = self.0.lock().unwrap();
            let left = blocks.len().saturating_sub(request.bytes().div_ceil(100));
            blocks.truncate(left);
            Ok(())
        }
    }

    let shared = Fixture::with(Fixture::options().stall_time(Duration::from_millis(5)));
    let cache = Arc::new(Cache(Mutex::default()));
    let storage = shared.pool().cache("blocks", Arc::downgrade(&cache));
    let blocks = (0..10).map(|_| storage.blocks().reserve(100).unwrap());
    *cache.0.lock().unwrap() = blocks.collect();
    let table = join(&shared.query("q"), 500);
    assert_eq!(cache.evictable(None), 500);
    assert!(
        table
            .try_grow(1)
            .unwrap_err()
            .to_string()
            .contains("gives way")
    );
}

#[test]
fn a_refusal_names_the_holders_and_is_retryable_through_wrappers() {
    let shared = unblocking();
    let _hog = join(&shared.query("hog"), 900);
    let error = join(&shared.query("asker"), 0).try_grow(200).unwrap_err();
    let text = error.to_string();
    assert!(
        text.contains("\"hog\"") && text.contains("\"asker\""),
        "{text}"
    );
    let wrapped = DataFusionError::Shared(Arc::new(error.context("while joining")));
    assert!(is_retryable(&wrapped));
}

#[test]
fn a_query_that_is_too_large_by_itself_is_not_retryable_whatever_its_name() {
    let shared = unblocking();
    let query = shared.query("retryable: ");
    assert!(!is_retryable(&join(&query, 900).try_grow(200).unwrap_err()));
    let queue = operator(&query, "retryable: [0]", true);
    queue.try_grow(500).unwrap();
    assert!(!is_retryable(&queue.try_grow(10).unwrap_err()));
}

#[test]
fn a_query_keeps_to_a_limit_of_its_own_and_leaves_headroom_there() {
    let shared = unblocking();
    let query = shared.query(GroupOptions::new("q").limit(200));
    assert!(matches!(query.memory_limit(), MemoryLimit::Finite(200)));
    let sort = sorter(&query);
    assert_eq!(fill(&sort), 100);
    assert_eq!(fill(&join(&query, 0)), 100);
}

#[test]
fn admission_waits_for_the_room_of_an_earlier_query() {
    let shared = Fixture::new();
    let admit = |room: Request| {
        let runtime = Builder::new_current_thread().build().unwrap();
        runtime.block_on(shared.admit("q", room))
    };
    let first = admit(600.into()).unwrap();
    let refused = admit(Request::new(600).timeout(Duration::ZERO)).unwrap_err();
    assert!(is_retryable(&refused));
    thread::scope(|scope| {
        let second = scope.spawn(|| admit(600.into()));
        shared.await_waiters(1);
        drop(first);
        second.join().unwrap().unwrap();
    });
}

#[test]
#[should_panic = "headroom must be from 0 to 1, not NaN"]
fn a_bad_fraction_is_named() {
    let _ = Options::default().headroom(f64::NAN);
}
