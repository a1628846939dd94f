//! The handle that users hold.

use std::borrow::Borrow;
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use super::data::Data;
use super::shared::Shared;
use super::{Block, BlockOptions, BlockStoreBuilder, Key, Stored};
use crate::{MemoryPool, Result, StorageMemory};

/// Blocks of bytes by key, charged to a pool's storage memory. Clones are the same store.
///
/// See the [module's documentation](super).
#[doc(alias = "MemoryStore", alias = "BlockManager")]
pub struct BlockStore<K>(pub(super) Arc<Shared<K>>);

impl<K: Key> BlockStore<K> {
    /// An empty store with no disk. Reports show it as `name`.
    pub fn new(pool: &MemoryPool, name: impl Into<Arc<str>>) -> Self {
        Self::builder(name).build(pool)
    }

    /// Starts to describe a store.
    pub fn builder(name: impl Into<Arc<str>>) -> BlockStoreBuilder<K> {
        BlockStoreBuilder::new(name.into())
    }

    /// Stores a copy of `bytes`, evicting other blocks if that makes room. It replaces any block
    /// that has the same key, and becomes the most recently used.
    ///
    /// # Errors
    ///
    /// [`OutOfMemory`](crate::Error::OutOfMemory) if it does not fit.
    #[doc(alias = "putBytes")]
    pub fn put(&self, key: K, bytes: &[u8], options: impl Into<BlockOptions>) -> Result<Stored> {
        let options = options.into();
        let data = Data::allocate(self.0.memory.blocks(), bytes.len(), options.group)?;
        Ok(self.0.keep_in_memory(key, options, data.with(bytes)?))
    }

    /// The async form of [`put`](Self::put).
    ///
    /// # Errors
    ///
    /// As for `put`.
    pub async fn put_async(
        &self,
        key: K,
        bytes: impl AsRef<[u8]> + Send + 'static,
        options: impl Into<BlockOptions>,
    ) -> Result<Stored> {
        let (options, len) = (options.into(), bytes.as_ref().len());
        let data = Data::allocate_async(self.0.memory.blocks(), len, options.group).await?;
        Ok(self
            .0
            .keep_in_memory(key, options, data.with(bytes.as_ref())?))
    }

    /// Reads a block, which pins it and makes it the most recently used.
    ///
    /// # Errors
    ///
    /// None for a block that is in memory.
    #[doc(alias = "getBytes")]
    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Result<Option<Block>>
    where
        K: Borrow<Q>,
    {
        let block = self.pin_as(key, true);
        self.0.memory.record_lookup(block.is_some());
        Ok(block)
    }

    /// Pins a block if it is in memory. That does not count as a use, nor as a look-up.
    #[doc(alias = "lockForReading")]
    pub fn pin<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<Block>
    where
        K: Borrow<Q>,
    {
        self.pin_as(key, false)
    }

    fn pin_as<Q: Hash + Eq + ?Sized>(&self, key: &Q, a_use: bool) -> Option<Block>
    where
        K: Borrow<Q>,
    {
        let mut index = self.0.index.lock();
        let id = index.find(key)?;
        let data = index.pin(id, a_use)?;
        drop(index);
        Some(self.0.block(id, data))
    }

    /// Whether it has a block with this key. That does not count as a use.
    pub fn contains<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        self.0.index.lock().find(key).is_some()
    }

    /// Removes a block, and returns whether there was one. If it is pinned, its memory is freed
    /// with the last pin.
    pub fn remove<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        let mut index = self.0.index.lock();
        let removed = index.find(key).and_then(|id| index.remove(id));
        drop(index);
        removed.is_some()
    }

    /// Removes the blocks that are in `group` now, and returns how many there were.
    #[doc(alias = "removeRdd", alias = "unpersist")]
    pub fn remove_group(&self, group: u64) -> usize {
        let members = self.0.index.lock().members(group);
        let remove = |id| self.0.index.lock().remove(id);
        members.into_iter().filter_map(remove).count()
    }

    /// How many blocks it has.
    #[must_use]
    pub fn len(&self) -> usize {
        self.0.index.lock().len()
    }

    /// Whether it has no blocks.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The accounts that it is charged to.
    #[must_use]
    pub fn memory(&self) -> &StorageMemory {
        &self.0.memory
    }
}

impl<K> Clone for BlockStore<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K: Key> fmt::Debug for BlockStore<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BlockStore")
            .field("name", &self.0.memory.blocks().label().name)
            .field("blocks", &self.len())
            .finish()
    }
}
