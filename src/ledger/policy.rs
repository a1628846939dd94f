//! The rules that divide a pool, as pure functions over its totals.

/// How a pool divides its memory among tasks and caches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Policy {
    /// Idle memory is lent beyond a task's 1/N and taken back by spilling the borrower. Nothing is
    /// spilled or evicted for a request that cannot then be served.
    #[default]
    Cooperative,
    /// Spark's unified manager, answer for answer: a task is capped at 1/N, waits below 1/2N, and
    /// spills only its own consumers.
    #[doc(alias = "UnifiedMemoryManager")]
    Spark,
    /// Spark's legacy manager: as [`Spark`](Self::Spark), with a boundary between execution and
    /// storage that never moves.
    #[doc(alias = "StaticMemoryManager")]
    Static,
}

/// A pool's totals, in bytes.
#[derive(Clone, Debug)]
pub(crate) struct Totals {
    pub(crate) policy: Policy,
    pub(crate) limit: usize,
    /// The storage that execution cannot evict.
    pub(crate) region: usize,
    /// Storage's side of the boundary. The cooperative policy has no boundary.
    pub(crate) storage_pool: usize,
    pub(crate) execution: usize,
    pub(crate) storage: usize,
    /// The part of `storage` that is for blocks being built.
    pub(crate) unroll: usize,
    pub(crate) unmanaged: usize,
    /// Spark's N.
    pub(crate) active: usize,
}

impl Totals {
    pub(crate) fn new(policy: Policy, limit: usize, region: usize) -> Self {
        Self {
            policy,
            limit,
            region,
            storage_pool: region,
            execution: 0,
            storage: 0,
            unroll: 0,
            unmanaged: 0,
            active: 0,
        }
    }

    pub(crate) fn lends(&self) -> bool {
        self.policy == Policy::Cooperative
    }

    pub(crate) fn used(&self) -> usize {
        self.execution + self.storage
    }

    /// What unmanaged users leave of the limit.
    pub(crate) fn managed_limit(&self) -> usize {
        self.limit.saturating_sub(self.unmanaged)
    }

    /// What execution and storage may hold together. Spark lets them fill the whole limit,
    /// whatever is unmanaged.
    pub(crate) fn capacity(&self) -> usize {
        if self.lends() {
            self.managed_limit()
        } else {
            self.limit
        }
    }

    pub(crate) fn free(&self) -> usize {
        self.capacity().saturating_sub(self.used())
    }

    /// What must go before `bytes` more would fit.
    pub(crate) fn shortfall(&self, bytes: usize) -> usize {
        self.used()
            .saturating_add(bytes)
            .saturating_sub(self.capacity())
    }

    /// What must go before everything, managed or not, is within the limit.
    pub(crate) fn excess(&self) -> usize {
        self.used().saturating_sub(self.managed_limit())
    }

    pub(crate) fn execution_pool(&self) -> usize {
        let storage = if self.lends() {
            self.storage
        } else {
            self.storage_pool
        };
        self.limit.saturating_sub(storage)
    }

    pub(crate) fn execution_free(&self) -> usize {
        self.execution_pool()
            .saturating_sub(self.execution)
            .min(self.free())
    }

    pub(crate) fn storage_free(&self) -> usize {
        match self.policy {
            Policy::Cooperative => self.free(),
            _ => self
                .storage_pool
                .saturating_sub(self.storage)
                .min(self.free()),
        }
    }

    /// The most that execution could hold, once storage is evicted down to its region.
    pub(crate) fn execution_ceiling(&self) -> usize {
        match self.policy {
            Policy::Static => self.execution_pool(),
            _ => self
                .managed_limit()
                .saturating_sub(self.storage.min(self.region)),
        }
    }

    /// The most that storage could hold, once every other block is evicted.
    pub(crate) fn storage_ceiling(&self) -> usize {
        match self.policy {
            Policy::Static => self.storage_pool,
            _ => self.managed_limit().saturating_sub(self.execution),
        }
    }

    /// A task's 1/N.
    pub(crate) fn cap(&self) -> usize {
        self.execution_ceiling() / self.active.max(1)
    }

    /// A task's 1/2N.
    pub(crate) fn floor(&self) -> usize {
        let pool = if self.lends() {
            self.execution_ceiling()
        } else {
            self.execution_pool()
        };
        pool / (2 * self.active.max(1))
    }

    /// The most that a task holding `held` can be granted with nothing spilled, evicted or moved.
    pub(crate) fn grantable(&self, held: usize) -> usize {
        match self.policy {
            Policy::Cooperative => self.free(),
            _ => self.cap().saturating_sub(held).min(self.execution_free()),
        }
    }

    /// Spark's first move for an execution request: takes storage's unused space, and returns how
    /// much should be evicted as well.
    pub(crate) fn borrow_from_storage(&mut self, bytes: usize) -> usize {
        if self.policy != Policy::Spark {
            return 0;
        }
        let reclaimable = self
            .storage_free()
            .max(self.storage_pool.saturating_sub(self.region));
        let wanted = bytes.saturating_sub(self.execution_free()).min(reclaimable);
        wanted - self.cede_to_execution(wanted)
    }

    /// Moves up to `bytes` of storage's unused space over the boundary, and returns how much.
    pub(crate) fn cede_to_execution(&mut self, bytes: usize) -> usize {
        let moved = bytes.min(self.storage_pool.saturating_sub(self.storage));
        self.storage_pool -= moved;
        moved
    }

    /// Spark's first move for a storage request: takes execution's unused space.
    pub(crate) fn borrow_from_execution(&mut self, bytes: usize) {
        if self.policy == Policy::Spark {
            self.storage_pool += bytes
                .saturating_sub(self.storage_free())
                .min(self.execution_free());
        }
    }

    /// The most that may be evicted for a block being built.
    pub(crate) fn unroll_eviction_limit(&self) -> usize {
        match self.policy {
            // A fifth is the default of `spark.storage.unrollFraction`.
            Policy::Static => {
                (self.storage_pool / 5).saturating_sub(self.unroll + self.storage_free())
            }
            _ => usize::MAX,
        }
    }

    /// Puts Spark's boundary as near to the region as the bytes in use allow.
    pub(crate) fn settle_boundary(&mut self) {
        self.storage_pool = match self.policy {
            Policy::Spark => {
                let spare = self.limit.saturating_sub(self.execution);
                self.region.min(spare).max(self.storage).min(self.limit)
            }
            _ => self.region,
        };
    }
}
