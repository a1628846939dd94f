//! Races in the crate's own code, explored by loom. Run them with `.ci/loom`.
//!
//! The model's clock stands still, so no deadline can hide a lost wake-up: loom reports a deadlock.
#![cfg(pagepool_loom)]

#[path = "../common/mod.rs"]
mod common;

mod arenas;
mod caches;
mod leases;
mod lifetimes;
mod pockets;
mod spills;
mod waits;

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::sync::{Arc, Mutex};

use loom::thread::{self, JoinHandle};
use pagepool::{MemoryPool, Policy, PoolBuilder};

const LIMIT: usize = 100;
const POLICIES: [Policy; 2] = [Policy::Cooperative, Policy::Spark];

/// A pool of `LIMIT` bytes, whose leases may span all of it.
fn builder(policy: Policy) -> PoolBuilder {
    common::builder(policy, LIMIT).lease_size(LIMIT)
}

fn spawn<R: Send + 'static>(work: impl FnOnce() -> R + Send + 'static) -> JoinHandle<R> {
    // loom's default stack is too small to print a panic.
    let builder = thread::Builder::new().stack_size(1 << 15);
    builder.spawn(work).unwrap()
}

/// Runs `race` on a new pool in every interleaving of up to `preemptions`, and checks that each
/// leaves the pool empty. Its results must be exactly `outcomes`, which shows that the race was
/// both won and lost.
#[track_caller]
fn explore<R: Debug + Ord + Send + 'static>(
    preemptions: usize,
    builder: impl Fn() -> PoolBuilder + Send + Sync + 'static,
    outcomes: impl IntoIterator<Item = R>,
    race: impl Fn(&MemoryPool) -> R + Send + Sync + 'static,
) {
    let seen = Arc::new(Mutex::new((0, BTreeSet::new())));
    let record = seen.clone();
    let run = Arc::new(move || {
        let pool = builder().build().unwrap();
        let outcome = race(&pool);
        common::assert_empty(&pool);
        let (runs, outcomes) = &mut *record.lock().unwrap();
        *runs += 1;
        outcomes.insert(outcome);
    });

    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(preemptions);
    model.max_branches = 10_000;
    model.check(move || {
        let run = run.clone();
        spawn(move || run()).join().unwrap();
    });

    let (runs, seen) = &*seen.lock().unwrap();
    println!("{runs} interleavings");
    assert_eq!(*seen, BTreeSet::from_iter(outcomes));
}
