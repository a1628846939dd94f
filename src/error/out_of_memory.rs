//! A refusal, with the figures that explain it.

use std::fmt;
use std::sync::Arc;

use crate::config::ByteSize;
use crate::report::{HolderState, Label};

/// A refused request and who held the memory at that instant. Sizes are bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OutOfMemory {
    /// Who asked.
    pub asker: Label,
    /// The least that the request would have accepted.
    pub requested: usize,
    /// The most that could have been granted.
    pub available: usize,
    /// How the request ended.
    pub refusal: Refusal,
    /// The limit that stood in the way.
    pub bound: Bound,
    /// The size of that limit.
    pub limit: usize,
    /// What the asker's task held.
    pub held: usize,
    /// What all tasks held.
    pub execution: usize,
    /// What caches held.
    pub storage: usize,
    /// The storage that execution cannot evict.
    pub storage_region: usize,
    /// What unmanaged users and the process guard last reported.
    pub unmanaged: usize,
    /// Tasks that held or were asking for memory.
    pub active_tasks: usize,
    /// The task that held most, and how much.
    pub largest_task: Option<(Arc<str>, usize)>,
    /// What consumers held that had no usable spill callback.
    pub unspillable: usize,
    /// What consumers held that were locked or in the middle of a spill.
    pub busy: usize,
    /// The largest holders under [`bound`](Self::bound), largest first; five at most.
    pub holders: Vec<Holder>,
    /// How many more holders there were.
    pub other_holders: usize,
    /// Spill and eviction callbacks that ran for this request.
    pub spills_tried: usize,
}

/// How a refused request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Refusal {
    /// It is larger than a limit, so it could never fit.
    TooLarge,
    /// It cannot fit beside what its own task holds, or what no task holds.
    Exhausted,
    /// The memory is not there now, and this request does not wait.
    Unavailable,
    /// Its deadline passed.
    TimedOut,
    /// Every holder was waiting, and this request was failed so that the others can go on.
    Deadlock,
}

/// A limit that can refuse a request.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Bound {
    /// The pool's limit.
    Pool,
    /// The task's 1/N of the pool, under the Spark and static policies.
    Share,
    /// The task's own limit.
    Task,
    /// The limit of the named group.
    Group(Arc<str>),
    /// The part of the pool that storage may use.
    Storage,
}

/// A consumer or cache that held memory when a request was refused.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holder {
    /// Who it is.
    pub label: Label,
    /// What it held.
    pub bytes: usize,
    /// Whether it could be spilled.
    pub state: HolderState,
}

impl OutOfMemory {
    /// Whether the same work may succeed once other tasks have released memory.
    #[must_use]
    pub fn is_retryable(&self) -> bool {
        !matches!(self.refusal, Refusal::TooLarge | Refusal::Exhausted)
    }
}

impl fmt::Display for OutOfMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "out of memory: {} asked for {} ({:?}; {:?} limit {})",
            self.asker,
            ByteSize(self.requested),
            self.refusal,
            self.bound,
            ByteSize(self.limit)
        )?;
        self.holders.iter().try_for_each(|holder| {
            let (bytes, state) = (ByteSize(holder.bytes), holder.state);
            write!(f, "\n  {bytes} held by {} ({state:?})", holder.label)
        })
    }
}

impl std::error::Error for OutOfMemory {}
