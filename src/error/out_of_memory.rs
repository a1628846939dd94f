//! A refusal, with the figures that explain it.

use std::fmt;
use std::sync::Arc;

use super::Diagnosis;
use crate::config::ByteSize;
use crate::report::{HolderState, Label, Name};

/// A refused request and who held the memory at that instant. Sizes are bytes.
#[derive(Clone, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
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
    /// The likeliest reason.
    pub diagnosis: Diagnosis,
    /// The largest holder of the kind that the diagnosis blames, if it blames one.
    pub suspect: Option<Holder>,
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
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize),
    serde(rename_all = "snake_case")
)]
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
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize),
    serde(rename_all = "snake_case")
)]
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
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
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

/// A line on the request, then the diagnosis and the figures. It is always under 4 KiB.
impl fmt::Display for OutOfMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let b = ByteSize;
        write!(
            f,
            "out of memory: {} asked for {} with {} available under ",
            self.asker,
            b(self.requested),
            b(self.available)
        )?;
        let setting = match &self.bound {
            Bound::Task => "TaskOptions::limit",
            Bound::Group(_) => "GroupOptions::limit",
            Bound::Pool | Bound::Share | Bound::Storage => "PoolBuilder::limit",
        };
        match &self.bound {
            Bound::Pool => write!(f, "the pool's limit"),
            Bound::Share => write!(f, "the task's 1/{} share", self.active_tasks),
            Bound::Task => write!(f, "the task's limit"),
            Bound::Group(name) => write!(f, "group {}'s limit", Name(name)),
            Bound::Storage => write!(f, "the storage limit"),
        }?;
        let ending = match self.refusal {
            Refusal::TooLarge | Refusal::Unavailable => "",
            Refusal::Exhausted => ", and waiting could not help",
            Refusal::TimedOut => ", and timed out",
            Refusal::Deadlock => ", and was failed to end a deadlock",
        };
        write!(f, " of {}{ending}", b(self.limit))?;

        let (cause, advice) = self.diagnosis.explain();
        write!(f, "\n  cause: {cause}")?;
        if let Some(suspect) = &self.suspect {
            write!(f, "\n  look at: {suspect}")?;
        }
        write!(f, "\n  try: {advice}; or raise `{setting}`")?;
        write!(
            f,
            "\n  in use: execution {} (this task {}), storage {}, unmanaged {}; \
             active tasks {}, spills tried {}",
            b(self.execution),
            b(self.held),
            b(self.storage),
            b(self.unmanaged),
            self.active_tasks,
            self.spills_tried
        )?;
        if !self.holders.is_empty() {
            f.write_str("\n  largest holders:")?;
        }
        for holder in &self.holders {
            write!(f, "\n    {holder}")?;
        }
        if self.other_holders > 0 {
            write!(f, "\n    and {} more", self.other_holders)?;
        }
        Ok(())
    }
}

/// The same as `Display`, since this is what `unwrap` and a `main` that returns the error print.
impl fmt::Debug for OutOfMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} ({}, {})",
            self.label,
            ByteSize(self.bytes),
            self.state
        )
    }
}

impl std::error::Error for OutOfMemory {}
