//! All that the pool's lock guards.

use std::collections::BTreeMap;
use std::mem;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};

use super::callbacks::{Evict, Victim};
use super::queue::Queue;
use super::stall;
use crate::error::Error;
use crate::ledger::{AccountId, Ledger};
use crate::report::CacheActivity;
use crate::sync::Signal;

/// Callbacks are held weakly and upgraded only after unlocking, as dropping the last strong
/// reference runs the user's destructors, which release memory, which locks.
pub(super) struct State {
    pub(super) ledger: Ledger,
    pub(super) queue: Queue,
    pub(super) spillers: BTreeMap<AccountId, Spiller>,
    /// By the account of their finished blocks.
    pub(super) caches: BTreeMap<AccountId, CacheEntry>,
    /// Spill and eviction callbacks that are running.
    pub(super) running: usize,
    /// Counts changes in what the caches could evict, while anyone is queued.
    pub(super) cache_epoch: u64,
    pub(super) refusals: u64,
    pub(super) dropped_caches: CacheActivity,
}

/// An account with a spill callback.
pub(super) struct Spiller {
    pub(super) victim: Weak<dyn Victim>,
    /// Set when its last spill failed or freed nothing.
    pub(super) setback: Option<Setback>,
}

/// Strikes a victim off for every request that began before it, until it holds more.
pub(super) struct Setback {
    pub(super) serial: u64,
    pub(super) held: usize,
    /// A failure strikes it off whatever it holds. Dropped only outside the lock.
    pub(super) cause: Option<Arc<Error>>,
    /// Whether it has had its second try with these bytes.
    pub(super) retried: bool,
}

pub(super) struct CacheEntry {
    pub(super) evictor: Weak<dyn Evict>,
    pub(super) unroll: Option<AccountId>,
    pub(super) lookups: Arc<Lookups>,
    pub(super) evictions: u64,
    pub(super) evicted_bytes: u64,
    /// Evictions that are running, and the level down to which their bytes have been counted.
    pub(super) evicting: usize,
    pub(super) counted_level: usize,
}

/// Counted by a cache, without the lock.
#[derive(Debug, Default)]
pub(crate) struct Lookups {
    pub(crate) hits: AtomicU64,
    pub(crate) misses: AtomicU64,
}

impl State {
    pub(super) fn new(ledger: Ledger) -> Self {
        Self {
            ledger,
            queue: Queue::default(),
            spillers: BTreeMap::new(),
            caches: BTreeMap::new(),
            running: 0,
            cache_epoch: 0,
            refusals: 0,
            dropped_caches: CacheActivity::default(),
        }
    }

    pub(super) fn caches_changed(&mut self) {
        self.cache_epoch += 1;
        self.queue.wake_all();
    }

    /// Decides who must wake after a change. Their signals are sent once the lock is dropped.
    pub(super) fn review(&mut self) -> Vec<Arc<Signal>> {
        if mem::take(&mut self.ledger.eased) {
            self.queue.wake_for(self.ledger.totals.free());
        }
        if self.running == 0 {
            let held = |&account: &AccountId| self.ledger.accounts[account].tally.booked;
            stall::resolve(&self.ledger, &mut self.queue, || {
                self.spillers.keys().map(held).sum()
            });
        }
        self.queue.take_signals()
    }
}
