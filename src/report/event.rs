//! What a pool tells its listeners.

use std::time::Duration;

use super::{Label, TaskReport};
use crate::error::{Error, OutOfMemory};

/// Something that has just happened in a pool. One with a `duration` has just ended.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A request was refused.
    Refused(&'a OutOfMemory),
    /// A request stopped waiting, whether or not it was granted.
    #[non_exhaustive]
    Waited {
        /// Who asked.
        asker: &'a Label,
        /// The bytes asked for.
        requested: usize,
        /// How long it slept in all.
        duration: Duration,
    },
    /// A spill callback ran.
    #[non_exhaustive]
    Spilled {
        /// Whose callback it was.
        consumer: &'a Label,
        /// Bytes of memory that it freed.
        freed: usize,
        /// Bytes that it reported writing to disk.
        disk_bytes: u64,
        /// How long it ran.
        duration: Duration,
        /// Why it failed, if it did.
        error: Option<&'a Error>,
    },
    /// An eviction callback ran.
    #[non_exhaustive]
    Evicted {
        /// Whose callback it was.
        cache: &'a Label,
        /// Bytes of memory that it freed.
        freed: usize,
        /// How long it ran.
        duration: Duration,
        /// Why it failed, if it did.
        error: Option<&'a Error>,
    },
    /// The pool's limit was changed.
    #[non_exhaustive]
    LimitChanged {
        /// The old limit, in bytes.
        from: usize,
        /// The new limit, in bytes.
        to: usize,
    },
    /// A task was finished, or the last of its handles and memory was dropped.
    TaskEnded(&'a TaskReport),
}

/// Receives a pool's [`Event`]s. See [`MemoryPool::listen`](crate::MemoryPool::listen).
pub trait Listener: Send + Sync + 'static {
    /// Called on the thread where `event` happened, with no lock of the pool held.
    ///
    /// It may take a snapshot. It delays that thread, so it should be quick.
    fn on_event(&self, event: Event<'_>);
}

impl<F: Fn(Event<'_>) + Send + Sync + 'static> Listener for F {
    fn on_event(&self, event: Event<'_>) {
        self(event);
    }
}
