//! The pool that tasks and caches share.

mod builder;

use std::fmt;
use std::sync::{Arc, Weak};

pub use builder::PoolBuilder;

use crate::arbiter::{Arbiter, Claim, Evict, Goal, Reach, Request};
use crate::cache::StorageMemory;
use crate::error::Result;
use crate::group::{GroupOptions, TaskGroup};
use crate::report::{Listener, Snapshot};
use crate::task::{TaskMemoryManager, TaskOptions};

/// One limit over the execution memory of tasks and the storage memory of caches.
///
/// Clones are the same pool, and it lasts as long as anything that came from it.
#[derive(Clone)]
#[doc(alias = "MemoryManager", alias = "UnifiedMemoryManager")]
pub struct MemoryPool(Arc<Arbiter>);

impl MemoryPool {
    /// Starts to describe a pool. With no limit set, it is sized from the machine.
    pub fn builder() -> PoolBuilder {
        PoolBuilder::default()
    }

    /// Starts a task: `pool.task("sort")`, or with [`TaskOptions`].
    pub fn task(&self, options: impl Into<TaskOptions>) -> TaskMemoryManager {
        TaskMemoryManager::new(&self.0, None, options.into())
    }

    /// Starts a group of tasks at once: `pool.group("q1")`, or with [`GroupOptions`].
    pub fn group(&self, options: impl Into<GroupOptions>) -> TaskGroup {
        TaskGroup::new(&self.0, options.into())
    }

    fn admission(&self, group: &TaskGroup, room: Request, reach: Reach) -> Claim<'_> {
        Claim::new(
            &self.0,
            Goal::Admission(group.0.id, room.least),
            reach,
            room.timeout,
        )
    }

    /// Starts a group once the pool has `room` bytes for it, in order of arrival.
    ///
    /// Memory counts as room if it is free, spillable or evictable, and not kept for another
    /// admitted group. The room is kept from later admissions until the group is dropped. It is
    /// neither a reservation nor a limit.
    ///
    /// # Errors
    ///
    /// [`OutOfMemory`](crate::Error::OutOfMemory) if it could never fit, or its deadline passes.
    pub fn admit(
        &self,
        options: impl Into<GroupOptions>,
        room: impl Into<Request>,
    ) -> Result<TaskGroup> {
        let group = self.group(options);
        self.admission(&group, room.into(), Reach::Everything)
            .run()?;
        Ok(group)
    }

    /// Admits a group only if there is room now.
    ///
    /// # Errors
    ///
    /// [`OutOfMemory`](crate::Error::OutOfMemory) if there is not, or another is waiting.
    pub fn try_admit(
        &self,
        options: impl Into<GroupOptions>,
        room: impl Into<Request>,
    ) -> Result<TaskGroup> {
        let group = self.group(options);
        self.admission(&group, room.into(), Reach::Free).run()?;
        Ok(group)
    }

    /// The async form of [`admit`](Self::admit).
    ///
    /// # Errors
    ///
    /// As for `admit`.
    pub fn admit_async(
        &self,
        options: impl Into<GroupOptions>,
        room: impl Into<Request>,
    ) -> impl Future<Output = Result<TaskGroup>> + Send {
        let (options, room) = (options.into(), room.into());
        async move {
            let group = self.group(options);
            self.admission(&group, room, Reach::Everything)
                .run_async()
                .await?;
            Ok(group)
        }
    }

    /// Charges a cache of your own to the storage region, and calls `evictor` to get memory back.
    ///
    /// The reference is weak so that the cache can own the result: see [`Arc::new_cyclic`].
    pub fn cache(&self, name: impl Into<Arc<str>>, evictor: Weak<impl Evict>) -> StorageMemory {
        StorageMemory::new(&self.0, name.into(), evictor)
    }

    /// The limit, in bytes.
    #[must_use]
    pub fn limit(&self) -> usize {
        self.0.with_ledger(|ledger| ledger.totals.limit)
    }

    /// The bytes that tasks and caches hold now.
    #[must_use]
    pub fn used(&self) -> usize {
        self.0.with_exact_ledger(|ledger| ledger.totals.used())
    }

    /// The bytes that tasks could still get, from free memory or by evicting and spilling, once
    /// the requests that are waiting have been served.
    ///
    /// An engine whose operators cannot be spilled on demand can stop them growing by it. It takes
    /// pinned blocks to be evictable, and ignores the limits of tasks and groups.
    #[must_use]
    pub fn obtainable(&self) -> usize {
        self.0.obtainable()
    }

    /// The default page size: Spark's for this limit and these cores, unless it was set.
    #[must_use]
    pub fn page_size(&self) -> usize {
        self.0.settings.page_size
    }

    /// Who holds what, at one instant.
    #[must_use]
    pub fn snapshot(&self) -> Snapshot {
        self.0.snapshot()
    }

    fn demand(&self, goal: Goal) -> Claim<'_> {
        Claim::new(&self.0, goal, Reach::Everything, None)
    }

    fn excess(&self) -> usize {
        self.0.fit_warm_pages();
        self.0.with_ledger(|ledger| ledger.totals.excess())
    }

    /// Changes the limit, and the storage region in proportion. Raising it wakes waiters; lowering
    /// it evicts and spills. Returns the bytes still over it, which requests must then wait out.
    ///
    /// # Errors
    ///
    /// [`Error::Config`](crate::Error::Config) if `limit` is zero or over `isize::MAX`.
    pub fn set_limit(&self, limit: usize) -> Result<usize> {
        self.0.set_limit(builder::check_limit(limit)?);
        self.demand(Goal::FitLimit).run()?;
        Ok(self.excess())
    }

    /// The async form of [`set_limit`](Self::set_limit).
    ///
    /// # Errors
    ///
    /// As for `set_limit`, and [`Error::Io`](crate::Error::Io) if a spill could not be offloaded.
    pub async fn set_limit_async(&self, limit: usize) -> Result<usize> {
        self.0.set_limit(builder::check_limit(limit)?);
        self.demand(Goal::FitLimit).run_async().await?;
        Ok(self.excess())
    }

    /// Evicts and spills until `bytes` are freed, gives warm pages back to the system, and returns
    /// what was freed. Protected cache stays. Busy consumers are flagged, and not waited for.
    ///
    /// # Errors
    ///
    /// [`SpillFailed`](crate::Error::SpillFailed) if it fell short and a callback failed.
    pub fn reclaim(&self, bytes: usize) -> Result<usize> {
        let freed = self.demand(Goal::Reclaim(bytes)).run();
        self.trim();
        freed
    }

    /// The async form of [`reclaim`](Self::reclaim).
    ///
    /// # Errors
    ///
    /// As for `reclaim`.
    pub async fn reclaim_async(&self, bytes: usize) -> Result<usize> {
        let freed = self.demand(Goal::Reclaim(bytes)).run_async().await;
        self.trim();
        freed
    }

    /// Gives all warm pages back to the system.
    pub fn trim(&self) {
        self.0.settings.allocator.trim(0);
    }

    /// Counts the bytes that `usage` reports against the limit, until the result is dropped.
    ///
    /// It is for memory that cannot be reserved as it is used, such as an embedded database's. It
    /// is read now and at every [poll](PoolBuilder::poll_interval).
    ///
    /// # Errors
    ///
    /// [`Error::Io`](crate::Error::Io) if the polling thread cannot be started.
    #[doc(alias = "UnmanagedMemoryConsumer")]
    pub fn unmanaged(
        &self,
        usage: impl Fn() -> usize + Send + Sync + 'static,
    ) -> Result<Registration> {
        let key = self.0.add_unmanaged(Arc::new(usage));
        let registration = Registration {
            arbiter: self.0.clone(),
            key,
            remove: Arbiter::remove_unmanaged,
        };
        self.0.start_polling()?;
        Ok(registration)
    }

    /// Reads unmanaged users and the process guard now, and spills what no longer fits.
    pub fn poll_usage(&self) {
        self.0.poll_usage();
    }

    /// Sends every [`Event`](crate::report::Event) to `listener`, until the result is dropped.
    pub fn listen(&self, listener: impl Listener) -> Registration {
        let key = self.0.add_listener(Arc::new(listener));
        Registration {
            arbiter: self.0.clone(),
            key,
            remove: Arbiter::remove_listener,
        }
    }
}

impl fmt::Debug for MemoryPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryPool")
            .field("limit", &self.limit())
            .field("used", &self.used())
            .field("allocator", &self.0.settings.allocator)
            .finish_non_exhaustive()
    }
}

/// Keeps a listener or an unmanaged user registered with a pool.
#[must_use = "the registration ends when this is dropped"]
pub struct Registration {
    arbiter: Arc<Arbiter>,
    key: usize,
    remove: fn(&Arbiter, usize),
}

impl Drop for Registration {
    fn drop(&mut self) {
        (self.remove)(&self.arbiter, self.key);
    }
}

impl fmt::Debug for Registration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registration").finish_non_exhaustive()
    }
}
