//! Who holds a pool's memory at one instant.

use std::sync::Arc;

use super::{Activity, CacheActivity, HolderState};

/// A pool's books at one instant. Sizes are bytes, and the holders add up to the totals.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Snapshot {
    /// The pool's limit.
    pub limit: usize,
    /// The storage that execution cannot evict.
    pub storage_region: usize,
    /// Execution's side of the boundary between the two regions.
    pub execution_pool: usize,
    /// What tasks hold.
    pub execution: usize,
    /// What caches hold.
    pub storage: usize,
    /// What unmanaged users and the process guard last reported.
    pub unmanaged: usize,
    /// How far execution and storage together are over the limit.
    pub overdraft: usize,
    /// Freed pages that are kept for reuse. Read just after the other figures.
    pub warm: usize,
    /// The most that execution and storage held together.
    pub peak: usize,
    /// Tasks that hold or are asking for memory: Spark's N.
    pub active_tasks: usize,
    /// Requests that are waiting, spilling or evicting.
    pub waiters: usize,
    /// Requests that were refused.
    pub refusals: u64,
    /// Spills and waits of all tasks, ended ones included.
    pub activity: Activity,
    /// Evictions and look-ups of all caches, dropped ones included.
    pub cache_activity: CacheActivity,
    /// The groups, oldest first.
    pub groups: Vec<GroupSnapshot>,
    /// The tasks, oldest first.
    pub tasks: Vec<TaskSnapshot>,
    /// The caches, oldest first.
    pub caches: Vec<CacheSnapshot>,
}

/// A group of tasks in a [`Snapshot`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct GroupSnapshot {
    /// Its id, unique within the pool.
    pub id: u64,
    /// Its name.
    pub name: Arc<str>,
    /// Its hard limit.
    pub limit: Option<usize>,
    /// What its tasks hold.
    pub used: usize,
    /// The most that they held at once.
    pub peak: usize,
    /// Spills and waits of its tasks, ended ones included.
    pub activity: Activity,
}

/// A task in a [`Snapshot`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct TaskSnapshot {
    /// Its id, unique within the pool.
    pub id: u64,
    /// Its name.
    pub name: Arc<str>,
    /// The id of its group.
    pub group: Option<u64>,
    /// Its hard limit.
    pub limit: Option<usize>,
    /// What it holds.
    pub used: usize,
    /// The most that it held at once.
    pub peak: usize,
    /// Its spills and waits.
    pub activity: Activity,
    /// Its consumers and accounts, oldest first. The first is the task's own.
    pub consumers: Vec<ConsumerSnapshot>,
}

/// A consumer or account in a [`Snapshot`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct ConsumerSnapshot {
    /// Its name.
    pub name: Arc<str>,
    /// Whether it can be spilled.
    pub state: HolderState,
    /// What it holds.
    pub used: usize,
    /// The most that it held at once.
    pub peak: usize,
    /// Its spills and waits.
    pub activity: Activity,
}

/// A cache in a [`Snapshot`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct CacheSnapshot {
    /// Its name.
    pub name: Arc<str>,
    /// What it holds, blocks that are being built included.
    pub used: usize,
    /// The most that its finished blocks held at once.
    pub peak: usize,
    /// Its evictions and look-ups.
    pub activity: CacheActivity,
}
