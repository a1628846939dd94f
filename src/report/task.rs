//! What a task leaves behind.

use std::sync::Arc;

use super::Activity;

/// A task's final figures. See [`TaskMemoryManager::finish`](crate::TaskMemoryManager::finish).
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct TaskReport {
    /// The task's id, unique within its pool.
    pub id: u64,
    /// The task's name.
    pub name: Arc<str>,
    /// The most that it held at once, in bytes.
    pub peak: usize,
    /// Its spills and waits.
    pub activity: Activity,
    /// The consumers that still held memory, largest first.
    pub leaks: Vec<Leak>,
}

impl TaskReport {
    /// The bytes that outlived the task. They stay valid and charged until they are dropped.
    #[must_use]
    pub fn leaked(&self) -> usize {
        self.leaks.iter().map(|leak| leak.bytes).sum()
    }
}

/// Memory that one consumer held when its task finished.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Leak {
    /// The consumer's name.
    pub consumer: Arc<str>,
    /// The bytes that it held.
    pub bytes: usize,
    /// Where it took them. Empty unless
    /// [`PoolBuilder::track_leaks`](crate::PoolBuilder::track_leaks) is on.
    pub sites: Vec<LeakSite>,
}

/// A place in the code that took memory which is still held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct LeakSite {
    /// The source file.
    pub file: &'static str,
    /// The line that made the reservation or page.
    pub line: u32,
    /// The bytes still held.
    pub bytes: usize,
}
