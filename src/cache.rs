//! A cache's share of the storage region.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use crate::account::Account;
use crate::arbiter::{self, AccountCell, Arbiter, Evict, Lookups};
use crate::error::Result;

/// Charges a cache to the storage region. See [`MemoryPool::cache`](crate::MemoryPool::cache).
///
/// A request on either account takes free memory or evicts other blocks. It never spills a task
/// and never waits, and is refused with nothing evicted if evicting would not be enough.
///
/// ```
/// use std::collections::VecDeque;
/// use std::sync::{Arc, Mutex};
/// use pagepool::{Evict, EvictRequest, MemoryPool, Reservation, Result};
///
/// #[derive(Default)]
/// struct Footers(Mutex<VecDeque<(Vec<u8>, Reservation)>>);
///
/// impl Evict for Footers {
///     fn evictable(&self, _spared_group: Option<u64>) -> usize {
///         self.0.lock().unwrap().iter().map(|(_, charge)| charge.size()).sum()
///     }
///
///     fn evict(&self, request: EvictRequest) -> Result<()> {
///         let mut freed = 0;
///         while freed < request.bytes() {
///             let Some((_, charge)) = self.0.lock().unwrap().pop_front() else { break };
///             freed += charge.size();
///         }
///         Ok(())
///     }
/// }
///
/// let pool = MemoryPool::builder().limit(1000).build()?;
/// let footers = Arc::new(Footers::default());
/// let memory = pool.cache("footers", Arc::downgrade(&footers));
/// for _ in 0..4 {
///     let charge = memory.blocks().reserve(200)?; // before locking, as this may evict
///     footers.0.lock().unwrap().push_back((vec![0; 200], charge));
///     memory.notify_evictable();
/// }
/// let _sort = pool.task("sort").reserve(300)?;
/// assert_eq!(footers.0.lock().unwrap().len(), 3);
/// # Ok::<(), pagepool::Error>(())
/// ```
#[derive(Clone, Debug)]
#[doc(alias = "StorageMemoryPool")]
#[must_use]
pub struct StorageMemory {
    blocks: Account,
    unroll: Account,
    lookups: Arc<Lookups>,
}

impl StorageMemory {
    pub(crate) fn new(arbiter: &Arc<Arbiter>, name: Arc<str>, evictor: Weak<dyn Evict>) -> Self {
        let lookups = Arc::<Lookups>::default();
        let [blocks, unroll] =
            AccountCell::for_cache(arbiter, name, evictor, lookups.clone()).map(Account);
        Self {
            blocks,
            unroll,
            lookups,
        }
    }

    /// The account for finished blocks, which [`Evict::evict`] frees.
    #[must_use]
    pub fn blocks(&self) -> &Account {
        &self.blocks
    }

    /// The account for blocks that are being built, which are never evicted. When one is finished,
    /// have [`blocks`](Self::blocks) [`adopt`](Account::adopt) its memory.
    #[must_use]
    #[doc(alias = "acquireUnrollMemory")]
    pub fn unroll(&self) -> &Account {
        &self.unroll
    }

    /// Tells waiting requests that more can be evicted. Call it, with none of the cache's locks
    /// held, after a block is added or unpinned. It takes no lock unless somebody is waiting.
    pub fn notify_evictable(&self) {
        self.blocks.0.arbiter.caches_changed();
    }

    /// Runs blocking work, such as a read from disk, where the pool
    /// [offloads](crate::PoolBuilder::offload) its own. Once the future has been polled, `job` runs
    /// to its end even if the future is dropped.
    ///
    /// # Errors
    ///
    /// [`Error::Io`](crate::Error::Io) if `job` could not be started, or panicked.
    pub async fn offload<R: Send + 'static>(
        &self,
        job: impl FnOnce() -> R + Send + 'static,
    ) -> Result<R> {
        arbiter::offload(&self.blocks.0.arbiter, job).await
    }

    /// Counts a look-up as a hit or a miss, for snapshots.
    #[inline]
    pub fn record_lookup(&self, hit: bool) {
        if hit {
            &self.lookups.hits
        } else {
            &self.lookups.misses
        }
        .fetch_add(1, Relaxed);
    }
}
