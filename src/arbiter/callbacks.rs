//! Running spill and eviction callbacks, outside the lock, and measuring what they free.

use std::cell::Cell;
use std::mem;
use std::sync::{Arc, Weak};
use std::time::Instant;

use super::state::Setback;
use super::{AccountCell, Arbiter};
use crate::error::{Error, Result};
use crate::ledger::{AccountId, Ledger};
use crate::report::{Event, Label};
use crate::sync::atomic::{Ordering::SeqCst, fence};
use crate::sync::{contain, now, thread_local};

/// A consumer, as the pool sees it.
pub(crate) trait Victim: Send + Sync {
    /// Runs its callback, unless somebody else has its state.
    fn spill(&self, bytes: usize) -> Option<Reclaimed>;
}

/// A cache that gives memory back on demand. See [`MemoryPool::cache`](crate::MemoryPool::cache).
///
/// Both methods are called with no lock of the pool held, from any thread and perhaps from several
/// at once. So the cache must not hold a lock that they need while it asks for memory.
pub trait Evict: Send + Sync + 'static {
    /// The bytes that [`evict`](Self::evict) could free now: those of blocks that are not pinned
    /// and not of `spared_group`. Executor threads call this, so it must be quick.
    fn evictable(&self, spared_group: Option<u64>) -> usize;

    /// Drops blocks until [`EvictRequest::bytes`] are freed, or none is left that may go.
    ///
    /// # Errors
    ///
    /// If a block could not be saved. That block should stay in the cache.
    fn evict(&self, request: EvictRequest) -> Result<()>;
}

/// What the pool wants of a cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EvictRequest {
    bytes: usize,
    spared_group: Option<u64>,
}

impl EvictRequest {
    /// The bytes that the pool would like back.
    #[must_use]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The group of the block that needs the room, whose other blocks must stay.
    #[must_use]
    pub fn spared_group(&self) -> Option<u64> {
        self.spared_group
    }
}

/// What came of a spill or an eviction.
#[derive(Debug, Default)]
pub(crate) struct Reclaimed {
    pub(crate) freed: usize,
    pub(crate) failure: Option<(Label, Arc<Error>)>,
}

thread_local! {
    /// Whether this thread is inside a callback, where requests must neither wait nor spill.
    static IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

pub(super) fn in_callback() -> bool {
    IN_CALLBACK.with(Cell::get)
}

/// Returns `None` if `callback` panics.
pub(crate) fn run_callback<R>(callback: impl FnOnce() -> R) -> Option<R> {
    let outer = IN_CALLBACK.with(|flag| flag.replace(true));
    let result = contain(callback);
    IN_CALLBACK.with(|flag| flag.set(outer));
    result
}

/// A figure that falls by what the account frees, and that grants to it do not move. A task's
/// account must be exact; a cache's always is, as it gets no lease.
fn level(ledger: &Ledger, account: AccountId) -> usize {
    let account = &ledger.accounts[account];
    account.tally.booked.wrapping_sub(account.granted)
}

fn fall(from: usize, to: usize) -> usize {
    from.wrapping_sub(to).cast_signed().max(0).cast_unsigned()
}

/// A running spill. Until it is dropped there is no deadlock, and then every waiter looks again,
/// so it must outlive the return of the state to its slot.
pub(crate) struct RunningSpill<'a> {
    account: &'a AccountCell,
    level: usize,
    began: Instant,
}

impl AccountCell {
    pub(crate) fn begin_spill(&self) -> RunningSpill<'_> {
        let level = self.with_exact(|state| {
            state.running += 1;
            level(&state.ledger, self.id)
        });
        RunningSpill {
            account: self,
            level,
            began: now(),
        }
    }

    /// Gives a victim that freed nothing one more try, now that its owner has used the state.
    /// Memory is charged before it is put there, so the spill may have come between the two.
    #[cold]
    pub(crate) fn retry_spill(&self) {
        self.arbiter.with(|state| {
            if let Some(spiller) = state.spillers.get_mut(&self.id)
                && let Some(setback) = &mut spiller.setback
                && setback.cause.is_none()
                && !mem::replace(&mut setback.retried, true)
            {
                setback.serial = 0;
                state.queue.wake_all();
            }
        });
    }
}

impl RunningSpill<'_> {
    /// Books the outcome. It must come before the owner can have the state again.
    pub(crate) fn record(&self, result: Result<()>, disk_bytes: u64) -> Reclaimed {
        let (arbiter, id) = (&self.account.arbiter, self.account.id);
        let (duration, cause) = (now() - self.began, result.err().map(Arc::new));
        let (freed, consumer, _old_setback) = self.account.with_exact(|state| {
            let ledger = &mut state.ledger;
            let freed = fall(self.level, level(ledger, id));
            ledger.record_activity(id, |activity| {
                activity.spills += u64::from(freed > 0 || disk_bytes > 0);
                activity.spilled_bytes += freed as u64;
                activity.disk_bytes = activity.disk_bytes.saturating_add(disk_bytes);
                activity.spill_time += duration;
            });
            let old = state.spillers.get_mut(&id).and_then(|spiller| {
                let (old, held) = (spiller.setback.take(), ledger.accounts[id].tally.booked);
                spiller.setback = (freed == 0 || cause.is_some()).then(|| Setback {
                    serial: ledger.next_serial(),
                    held,
                    cause: cause.clone(),
                    retried: old
                        .as_ref()
                        .is_some_and(|old| old.retried && old.held == held),
                });
                old
            });
            (freed, ledger.label(id), old)
        });
        let error = cause.as_deref();
        arbiter.emit(Event::Spilled {
            consumer: &consumer,
            freed,
            disk_bytes,
            duration,
            error,
        });
        Reclaimed {
            freed,
            failure: cause.map(|cause| (consumer, cause)),
        }
    }
}

impl Drop for RunningSpill<'_> {
    fn drop(&mut self) {
        self.account.arbiter.with(|state| {
            state.running -= 1;
            state.queue.wake_all();
        });
    }
}

/// A cache that a request may evict from.
#[derive(Clone)]
pub(super) struct Source {
    pub(super) account: AccountId,
    /// Tells it from a later account with the same id.
    pub(super) serial: u64,
    pub(super) evictor: Weak<dyn Evict>,
    pub(super) spared_group: Option<u64>,
    pub(super) evictable: usize,
}

/// Asks each cache what it could evict, and puts those with most first.
pub(super) fn survey(sources: &mut Vec<Source>) {
    // Pairs with the fence in `Arbiter::caches_changed`.
    fence(SeqCst);
    sources.retain_mut(|source| {
        let ask = || Some(source.evictor.upgrade()?.evictable(source.spared_group));
        source.evictable = source
            .evictable
            .min(run_callback(ask).flatten().unwrap_or(0));
        source.evictable > 0
    });
    sources.sort_by_key(|source| std::cmp::Reverse(source.evictable));
}

/// Work that a request needs done outside the lock. It keeps its own books, so the request may be
/// dropped while it runs.
pub(super) enum Job {
    Spill {
        victim: Weak<dyn Victim>,
        bytes: usize,
    },
    Evict {
        sources: Vec<Source>,
        bytes: usize,
    },
}

impl Job {
    /// Returns `None` if the victim was gone or taken.
    pub(super) fn run(self, arbiter: &Arbiter) -> Option<Reclaimed> {
        match self {
            Self::Spill { victim, bytes } => victim.upgrade()?.spill(bytes),
            Self::Evict { sources, bytes } => {
                let mut all = Reclaimed::default();
                for source in &sources {
                    if all.freed < bytes
                        && let Some(one) =
                            evict(arbiter, source, (bytes - all.freed).min(source.evictable))
                    {
                        all.freed += one.freed;
                        all.failure = all.failure.or(one.failure);
                    }
                }
                Some(all)
            }
        }
    }
}

fn evict(arbiter: &Arbiter, source: &Source, bytes: usize) -> Option<Reclaimed> {
    let (evictor, id, began) = (source.evictor.upgrade()?, source.account, now());
    // The cache's accounts may be dropped at any point, even while its evictor lives.
    let exists = |ledger: &Ledger| {
        ledger
            .accounts
            .get(id)
            .is_some_and(|account| account.tally.serial == source.serial)
    };
    let (cache, before) = arbiter.with(|state| {
        let entry = state
            .caches
            .get_mut(&id)
            .filter(|_| exists(&state.ledger))?;
        let before = level(&state.ledger, id);
        if entry.evicting == 0 {
            entry.counted_level = before;
        }
        entry.evicting += 1;
        state.running += 1;
        Some((state.ledger.label(id), before))
    })?;
    let request = EvictRequest {
        bytes,
        spared_group: source.spared_group,
    };
    let result = run_callback(|| evictor.evict(request));
    let cause = result
        .unwrap_or_else(|| Err(Error::Poisoned(Box::new(cache.clone()))))
        .err()
        .map(Arc::new);
    let (freed, counted) = arbiter.with(|state| {
        state.running -= 1;
        let Some(entry) = state.caches.get_mut(&id).filter(|_| exists(&state.ledger)) else {
            state.caches_changed();
            return (bytes, 0);
        };
        // Evictions that overlap each see the bytes of both go, but count them only once.
        let after = level(&state.ledger, id);
        let counted = fall(mem::replace(&mut entry.counted_level, after), after);
        entry.evicting -= 1;
        entry.evictions += u64::from(fall(before, after) > 0);
        entry.evicted_bytes += counted as u64;
        if fall(before, after) > 0 || cause.is_some() {
            state.caches_changed();
        }
        (fall(before, after), counted)
    });
    let (duration, error) = (now() - began, cause.as_deref());
    arbiter.emit(Event::Evicted {
        cache: &cache,
        freed: counted,
        duration,
        error,
    });
    Some(Reclaimed {
        freed,
        failure: cause.map(|cause| (cache, cause)),
    })
}
