//! Plain figures about a pool: snapshots, events and what a task leaves behind.
//!
//! Everything here is a copy. Reading or printing it takes no lock.

mod event;
#[cfg(feature = "tracing")]
mod log;
mod snapshot;
mod task;
mod text;

use std::sync::Arc;
use std::time::Duration;

pub use event::{Event, Listener};
#[cfg(feature = "tracing")]
pub(crate) use log::{is_logging, log};
pub use snapshot::{CacheSnapshot, ConsumerSnapshot, GroupSnapshot, Snapshot, TaskSnapshot};
pub use task::{Leak, LeakSite, TaskReport};
pub(crate) use text::Name;

/// Names a consumer, and the task that it works for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Label {
    /// The name that the consumer, account or cache was given.
    pub name: Arc<str>,
    /// The task's id and name. Caches and queries awaiting admission have none.
    pub task: Option<(u64, Arc<str>)>,
}

/// Whether the pool can get a holder's memory back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize),
    serde(rename_all = "snake_case")
)]
#[non_exhaustive]
pub enum HolderState {
    /// It has no spill callback.
    Unspillable,
    /// It has a spill callback, which may be called now.
    Spillable,
    /// Its owner has it locked.
    Busy,
    /// Its spill callback is running.
    Spilling,
    /// A panic left its state unusable, so it is no longer spilled.
    Poisoned,
    /// It is storage memory, which goes by eviction unless it is pinned or protected.
    Cached,
    /// Its task has finished.
    Leaked,
}

/// Running totals of spills and waits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Activity {
    /// Spill callbacks that freed memory or wrote to disk.
    pub spills: u64,
    /// Bytes of memory that those spills freed, as the pool measured them.
    pub spilled_bytes: u64,
    /// Bytes that spills wrote to disk, as their callbacks reported them.
    pub disk_bytes: u64,
    /// Time spent in spill callbacks.
    pub spill_time: Duration,
    /// Requests that had to wait.
    pub waits: u64,
    /// Time that requests spent waiting.
    pub wait_time: Duration,
}

/// Running totals of evictions and look-ups.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct CacheActivity {
    /// Eviction callbacks that freed memory. One may drop several blocks.
    pub evictions: u64,
    /// Bytes that those evictions freed.
    pub evicted_bytes: u64,
    /// Look-ups that found their block.
    pub hits: u64,
    /// Look-ups that did not.
    pub misses: u64,
}
