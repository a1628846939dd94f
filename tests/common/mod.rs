//! What several test programs need.
#![allow(dead_code, unreachable_pub)] // Each of them uses only some of it.

pub mod scripted;
pub mod stepped;

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{panic, thread};

use pagepool::alloc::Heap;
use pagepool::{
    Consumer, Error, MemoryPool, OutOfMemory, Policy, PoolBuilder, Reservation, Result, Spill,
    SpillRequest, TaskMemoryManager,
};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

/// A pool whose pages are charged exactly.
pub fn builder(policy: Policy, limit: usize) -> PoolBuilder {
    MemoryPool::builder()
        .policy(policy)
        .limit(limit)
        .allocator(Heap)
}

/// Spillable plain bytes.
#[derive(Debug)]
pub struct Hoard {
    pub held: Reservation,
    /// Whether a spill frees only what it is asked for, and not everything.
    pub exact: bool,
    /// The bytes freed by each call.
    pub spills: Vec<usize>,
}

impl Spill for Hoard {
    fn spill(&mut self, request: SpillRequest<'_>) -> Result<()> {
        let most = if self.exact {
            request.bytes()
        } else {
            usize::MAX
        };
        let bytes = self.held.size().min(most);
        self.spills.push(bytes);
        self.held.shrink(bytes)
    }
}

/// An idle consumer that holds `bytes`, and frees them all when it is spilled.
pub fn hoard(task: &TaskMemoryManager, name: &str, bytes: usize) -> Consumer<Hoard> {
    let mut consumer = task.consumer_with(name, |account| Hoard {
        held: account.empty_reservation(),
        exact: false,
        spills: Vec::new(),
    });
    add(&mut consumer, bytes).unwrap();
    consumer
}

/// Adds to a hoard, which may spill it. Returns the bytes granted.
pub fn add(consumer: &mut Consumer<Hoard>, request: impl Into<pagepool::Request>) -> Result<usize> {
    let mut guard = consumer.lock()?;
    let reservation = guard.reserve(request)?;
    let granted = reservation.size();
    guard.held.merge(reservation)?;
    Ok(granted)
}

#[track_caller]
pub fn out_of_memory<T: std::fmt::Debug>(result: Result<T>) -> OutOfMemory {
    match result {
        Err(Error::OutOfMemory(error)) => *error,
        other => panic!("expected a refusal, got {other:?}"),
    }
}

/// Returns once exactly `count` requests are waiting, spilling or evicting.
pub fn await_waiters(pool: &MemoryPool, count: usize) {
    while pool.snapshot().waiters != count {
        thread::yield_now();
    }
}

/// Checks that the holders add up to the pool's figures.
#[track_caller]
pub fn assert_balanced(pool: &MemoryPool) {
    let snapshot = pool.snapshot();
    for task in &snapshot.tasks {
        assert_eq!(
            task.consumers
                .iter()
                .map(|consumer| consumer.used)
                .sum::<usize>(),
            task.used
        );
    }
    assert_eq!(
        snapshot.tasks.iter().map(|task| task.used).sum::<usize>(),
        snapshot.execution
    );
    assert_eq!(
        snapshot
            .caches
            .iter()
            .map(|cache| cache.used)
            .sum::<usize>(),
        snapshot.storage
    );
}

/// Checks that no bytes, tasks or waiters remain.
#[track_caller]
pub fn assert_empty(pool: &MemoryPool) {
    let snapshot = pool.snapshot();
    let counts = [
        snapshot.execution,
        snapshot.storage,
        snapshot.waiters,
        snapshot.active_tasks,
    ];
    assert!(
        counts == [0; 4] && snapshot.tasks.is_empty(),
        "{snapshot:#?}"
    );
}

/// Runs `test` on a new pool, fails it if it hangs, and checks that it leaves the pool empty.
pub fn with_pool(builder: PoolBuilder, test: impl FnOnce(&MemoryPool) + Send + 'static) {
    watchdog(|| {
        let pool = builder.build().unwrap();
        test(&pool);
        assert_empty(&pool);
    });
}

/// Fails `test` if it hangs. That is sooner than a request's default deadline, so a lost wake-up
/// cannot pass for a slow one.
pub fn watchdog(test: impl FnOnce() + Send + 'static) {
    let (running, ended) = mpsc::channel::<()>();
    let worker = thread::spawn(move || {
        let _running = running;
        test();
    });
    let outcome = ended.recv_timeout(Duration::from_secs(28));
    assert_ne!(outcome, Err(RecvTimeoutError::Timeout), "the test hung");
    if let Err(payload) = worker.join() {
        panic::resume_unwind(payload);
    }
}
