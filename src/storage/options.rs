//! How a block is to be kept, and where it is.

use super::Block;

/// How a block is to be kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct BlockOptions {
    pub(super) group: Option<u64>,
}

impl BlockOptions {
    /// In memory only, and in no group.
    pub fn new() -> Self {
        Self::default()
    }

    /// The blocks of a group (Spark's RDD) are never evicted to make room for each other, so a
    /// scan of a group that is too large keeps part of it, and does not cycle through all of it.
    pub fn group(mut self, group: u64) -> Self {
        self.group = Some(group);
        self
    }
}

/// Where a new block went.
#[derive(Debug)]
pub enum Stored {
    /// To memory, where it is pinned until this is dropped.
    Memory(Block),
}
