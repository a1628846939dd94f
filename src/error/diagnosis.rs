//! The usual causes of a refusal, and what to do about each.

/// The likeliest reason for an [`OutOfMemory`](super::OutOfMemory).
///
/// Where several kinds of holder stood in the way, it names the kind that held most. It is for
/// people and dashboards: to decide on a retry, use [`is_retryable`](super::OutOfMemory::is_retryable).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize),
    serde(rename_all = "snake_case")
)]
#[non_exhaustive]
pub enum Diagnosis {
    /// The request is larger than a limit.
    RequestTooLarge,
    /// One task holds several times what the others do.
    SkewedTask,
    /// The memory is held by accounts with no spill callback, or by poisoned consumers.
    Unspillable,
    /// The memory is held by consumers that stayed locked, or are being spilled.
    Busy,
    /// The memory is held by consumers whose last spill failed or freed nothing.
    FruitlessSpills,
    /// The memory has outlived the tasks that took it.
    Leaked,
    /// Caches hold blocks that they would not evict.
    PinnedCache,
    /// The storage region, which execution cannot take, leaves too little.
    ProtectedCache,
    /// Unmanaged users or the process guard report memory that nobody asked the pool for.
    UndeclaredMemory,
    /// The task has its share, and the rest belongs to other tasks.
    Crowded,
    /// A cache asked for memory that tasks hold.
    HeldByTasks,
    /// A spill or an eviction might have made room, but this request may not cause one.
    NotReclaimed,
    /// The room is kept for earlier requests or admitted groups.
    SetAside,
}

impl Diagnosis {
    #[cfg(feature = "metrics")]
    pub(crate) const ALL: [Self; 13] = [
        Self::RequestTooLarge,
        Self::SkewedTask,
        Self::Unspillable,
        Self::Busy,
        Self::FruitlessSpills,
        Self::Leaked,
        Self::PinnedCache,
        Self::ProtectedCache,
        Self::UndeclaredMemory,
        Self::Crowded,
        Self::HeldByTasks,
        Self::NotReclaimed,
        Self::SetAside,
    ];

    /// Its name in metrics, logs and timelines, such as `pinned_cache`.
    #[must_use]
    pub fn name(self) -> &'static str {
        match self {
            Self::RequestTooLarge => "request_too_large",
            Self::SkewedTask => "skewed_task",
            Self::Unspillable => "unspillable",
            Self::Busy => "busy",
            Self::FruitlessSpills => "fruitless_spills",
            Self::Leaked => "leaked",
            Self::PinnedCache => "pinned_cache",
            Self::ProtectedCache => "protected_cache",
            Self::UndeclaredMemory => "undeclared_memory",
            Self::Crowded => "crowded",
            Self::HeldByTasks => "held_by_tasks",
            Self::NotReclaimed => "not_reclaimed",
            Self::SetAside => "set_aside",
        }
    }

    /// What is wrong, and what to try.
    pub(super) fn explain(self) -> (&'static str, &'static str) {
        match self {
            Self::RequestTooLarge => (
                "the request is larger than the limit",
                "ask for less at a time",
            ),
            Self::SkewedTask => (
                "one task holds far more than the others",
                "look for a hot key or an uneven partition in that task's input",
            ),
            Self::Unspillable => (
                "the memory is held where it cannot be spilled",
                "keep that state in a `Consumer` that can spill",
            ),
            Self::Busy => (
                "the memory is held by consumers that are locked or being spilled",
                "unlock between batches, ask through the `Guard`, or poll `Guard::spill_requested`",
            ),
            Self::FruitlessSpills => (
                "spill callbacks ran and did not free the memory",
                "have `Spill::spill` drop its pages and shrink its reservations",
            ),
            Self::Leaked => (
                "the memory has outlived the task that took it",
                "find who still holds it, with `PoolBuilder::track_leaks`",
            ),
            Self::PinnedCache => (
                "the memory is held by cached blocks that cannot be evicted",
                "release pinned blocks sooner",
            ),
            Self::ProtectedCache => (
                "the storage region is protected from execution",
                "lower `PoolBuilder::storage_fraction`",
            ),
            Self::UndeclaredMemory => (
                "the process uses memory that it did not ask the pool for",
                "reserve for large allocations, and check what `MemoryPool::unmanaged` users report",
            ),
            Self::Crowded => (
                "the task has its share, and the rest belongs to other tasks",
                "run fewer tasks at once, as `MemoryPool::admit` does",
            ),
            Self::HeldByTasks => (
                "tasks hold the memory, and a cache never spills a task",
                "leave the block uncached or put it on disk",
            ),
            Self::NotReclaimed => (
                "a `try_` request, or one made from a callback, neither spills nor evicts",
                "use the waiting form, and reserve a spill's workspace beforehand",
            ),
            Self::SetAside => (
                "the room is kept for earlier requests or admitted groups",
                "wait longer, with `Request::timeout`",
            ),
        }
    }
}
