//! The pool's lock, and everything that decides who gets memory when there is not enough.

mod callbacks;
mod cells;
mod charge;
mod claim;
mod monitor;
mod offload;
mod plan;
mod queue;
mod reports;
mod request;
mod resizable;
mod stall;
mod state;

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_utils::CachePadded;
use slab::Slab;

pub use callbacks::{Evict, EvictRequest};
pub(crate) use callbacks::{Reclaimed, Victim, run_callback};
pub(crate) use cells::{AccountCell, GroupCell, TaskCell};
pub(crate) use charge::Charge;
pub(crate) use claim::{Claim, Reach};
pub(crate) use monitor::Monitor;
pub use monitor::ProcessGuard;
pub(crate) use offload::offload;
pub(crate) use plan::Goal;
pub use request::Request;
pub(crate) use resizable::Resizable;
pub(crate) use state::Lookups;
use state::State;

use crate::alloc::{Allocator, Allowance};
use crate::ledger::{Ledger, TaskId};
use crate::report::{Event, Listener};
use crate::sync::atomic::Ordering::{Relaxed, SeqCst};
use crate::sync::atomic::{AtomicBool, fence};
use crate::sync::{Mutex, MutexGuard, contain, has_heavy_fence, heavy_fence};

/// Runs a job somewhere that it may block.
pub(crate) type Offload = Box<dyn Fn(Box<dyn FnOnce() + Send>) + Send + Sync>;

/// What never changes in a pool.
pub(crate) struct Settings {
    pub(crate) allocator: Box<dyn Allocator>,
    /// The allocator's granule, read once.
    pub(crate) granule: usize,
    pub(crate) page_size: usize,
    pub(crate) largest_page: usize,
    /// The share of a changed limit that becomes the storage region.
    pub(crate) storage_fraction: f64,
    pub(crate) timeout: Duration,
    pub(crate) debug_fill: bool,
    pub(crate) track_leaks: bool,
    pub(crate) deny_leaks: bool,
    pub(crate) offload: Option<Offload>,
}

pub(crate) struct Arbiter {
    pub(crate) settings: Settings,
    pub(crate) monitor: Monitor,
    pub(crate) allowance: CachePadded<Allowance>,
    state: CachePadded<Mutex<State>>,
    /// Whether any request is queued. Lets a cache report an unpinned block without the lock.
    contended: CachePadded<AtomicBool>,
    /// Copied on write, so that events are sent with no lock held.
    listeners: Mutex<Arc<Slab<Arc<dyn Listener>>>>,
    listening: AtomicBool,
}

impl Arbiter {
    pub(crate) fn new(settings: Settings, ledger: Ledger, monitor: Monitor) -> Self {
        // The first call is slow, and should not fall to a request.
        has_heavy_fence();
        Self {
            settings,
            monitor,
            allowance: Allowance::new(ledger.page_allowance()).into(),
            state: Mutex::new(State::new(ledger)).into(),
            contended: AtomicBool::new(false).into(),
            listeners: Mutex::default(),
            listening: AtomicBool::new(false),
        }
    }

    /// Runs `work` on figures that may include slack.
    fn with<R>(&self, work: impl FnOnce(&mut State) -> R) -> R {
        self.run(self.state.lock(), work)
    }

    /// Runs `work` with no pocket in the figures of `task`, or with `None` in any.
    fn with_settled<R>(&self, task: Option<TaskId>, work: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.state.lock();
        if state.ledger.has_pockets(task) {
            state.ledger.shut_pockets();
            drop(state);
            let fenced = heavy_fence();
            state = self.state.lock();
            state.ledger.settle_pockets(fenced);
        }
        self.run(state, work)
    }

    /// Runs `work` with no slack in any figure.
    fn with_exact<R>(&self, work: impl FnOnce(&mut State) -> R) -> R {
        self.with_settled(None, |state| {
            state.ledger.recall_all();
            work(state)
        })
    }

    /// Afterwards wakes whoever `work` has helped or left in a deadlock.
    fn run<R>(&self, mut state: MutexGuard<'_, State>, work: impl FnOnce(&mut State) -> R) -> R {
        let result = work(&mut state);
        self.allowance.set(state.ledger.page_allowance());
        let contended = !state.queue.is_empty();
        if mem::replace(&mut state.ledger.contended, contended) != contended {
            self.contended.store(contended, Relaxed);
        }
        if contended {
            let signals = state.review();
            drop(state);
            signals.iter().for_each(|signal| signal.notify());
        }
        result
    }

    pub(crate) fn with_ledger<R>(&self, work: impl FnOnce(&mut Ledger) -> R) -> R {
        self.with(|state| work(&mut state.ledger))
    }

    pub(crate) fn with_exact_ledger<R>(&self, work: impl FnOnce(&mut Ledger) -> R) -> R {
        self.with_exact(|state| work(&mut state.ledger))
    }

    /// As [`with_exact_ledger`](Self::with_exact_ledger), for a change that any waiter may need to see.
    pub(crate) fn upset<R>(&self, work: impl FnOnce(&mut Ledger) -> R) -> R {
        self.with_exact(|state| {
            state.queue.wake_all();
            work(&mut state.ledger)
        })
    }

    /// Has every waiter look again, as a consumer that it flagged is now unlocked.
    pub(crate) fn wake_all(&self) {
        self.with(|state| state.queue.wake_all());
    }

    /// Has every waiter ask the caches again what they could evict.
    pub(crate) fn caches_changed(&self) {
        // Pairs with the fence before a survey: either it sees the change, or we see its waiter.
        fence(SeqCst);
        if self.contended.load(Relaxed) {
            self.with(State::caches_changed);
        }
    }

    /// Gives back the warm pages that no longer fit beside everything else.
    pub(crate) fn fit_warm_pages(&self) {
        self.settings.allocator.trim(self.allowance.get());
    }

    pub(crate) fn obtainable(&self) -> usize {
        self.with_exact(|state| plan::obtainable(state))
    }

    pub(crate) fn set_limit(&self, limit: usize) {
        let from = self.upset(|ledger| {
            let totals = &mut ledger.totals;
            totals.region = (limit as f64 * self.settings.storage_fraction) as usize;
            let from = mem::replace(&mut totals.limit, limit);
            totals.settle_boundary();
            from
        });
        self.fit_warm_pages();
        self.emit(Event::LimitChanged { from, to: limit });
    }

    pub(crate) fn add_listener(&self, listener: Arc<dyn Listener>) -> usize {
        let mut listeners = self.listeners.lock();
        self.listening.store(true, Relaxed);
        Arc::make_mut(&mut listeners).insert(listener)
    }

    pub(crate) fn remove_listener(&self, key: usize) {
        let mut listeners = self.listeners.lock();
        let removed = Arc::make_mut(&mut listeners).remove(key);
        self.listening.store(!listeners.is_empty(), Relaxed);
        drop(listeners);
        drop(removed);
    }

    /// Whether an event is worth building.
    fn is_listening(&self) -> bool {
        #[cfg(feature = "tracing")]
        if crate::report::is_logging() {
            return true;
        }
        self.listening.load(Relaxed)
    }

    fn emit(&self, event: Event<'_>) {
        #[cfg(feature = "tracing")]
        contain(|| crate::report::log(event));
        if self.listening.load(Relaxed) {
            let listeners = self.listeners.lock().clone();
            for (_, listener) in listeners.iter() {
                contain(|| listener.on_event(event));
            }
        }
    }
}
