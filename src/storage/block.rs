//! A pinned block.

use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, Weak};

use super::data::Data;
use super::index::BlockId;

/// A block's bytes, in memory and not copied. The block is pinned, and so cannot be evicted, until
/// this and its clones are dropped.
///
/// The bytes stay valid and charged even if the block is removed or the store is dropped.
#[derive(Clone)]
#[must_use = "a block is unpinned when this is dropped"]
pub struct Block {
    // Dropped first: an eviction that finds the block unpinned must free its memory.
    data: Arc<Data>,
    _pin: Option<Pin>,
}

impl Block {
    pub(super) fn new(data: Arc<Data>, pin: Option<Pin>) -> Self {
        Self { data, _pin: pin }
    }

    /// Drops it, and returns the bytes that this frees: none, unless the block has been removed.
    pub(super) fn release(self) -> usize {
        Arc::into_inner(self.data).map_or(0, |data| data.charged())
    }
}

/// A store, whatever its type of key.
pub(super) trait Pins: Send + Sync {
    fn pin_again(&self, id: BlockId);
    fn unpin(&self, id: BlockId);
}

/// One of the pins that the index has counted for a block.
pub(super) struct Pin {
    pub(super) store: Weak<dyn Pins>,
    pub(super) id: BlockId,
}

impl Clone for Pin {
    fn clone(&self) -> Self {
        if let Some(store) = self.store.upgrade() {
            store.pin_again(self.id);
        }
        Self {
            store: self.store.clone(),
            id: self.id,
        }
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        if let Some(store) = self.store.upgrade() {
            store.unpin(self.id);
        }
    }
}

impl Deref for Block {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.data
    }
}

impl AsRef<[u8]> for Block {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl fmt::Debug for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Block").field("len", &self.len()).finish()
    }
}
