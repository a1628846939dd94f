//! How a block is to be kept, and where it went.

use super::Block;

/// Where a block may live. The levels that use the disk need a store with a
/// [spill space](super::BlockStoreBuilder::spill_space).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[doc(alias = "StorageLevel")]
#[non_exhaustive]
pub enum Level {
    /// Refused if it does not fit, and gone once it is evicted.
    #[default]
    MemoryOnly,
    /// Written to disk if it does not fit or is evicted. A read brings it back into memory.
    MemoryAndDisk,
    /// Written to disk at once, and in memory only while it is pinned.
    DiskOnly,
}

/// How a block is to be kept. A [`Level`] converts into options with no group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct BlockOptions {
    pub(super) level: Level,
    pub(super) group: Option<u64>,
}

impl BlockOptions {
    /// In memory only, and in no group.
    pub fn new() -> Self {
        Self::default()
    }

    /// Where the block may live.
    pub fn level(mut self, level: Level) -> Self {
        self.level = level;
        self
    }

    /// The blocks of a group (Spark's RDD) are never evicted to make room for each other, so a
    /// scan of a group that is too large keeps part of it, and does not cycle through all of it.
    pub fn group(mut self, group: u64) -> Self {
        self.group = Some(group);
        self
    }
}

impl From<Level> for BlockOptions {
    fn from(level: Level) -> Self {
        Self::new().level(level)
    }
}

/// Where a new block went.
#[derive(Debug)]
pub enum Stored {
    /// To memory, where it is pinned until this is dropped.
    Memory(Block),
    /// To disk.
    Disk,
}
