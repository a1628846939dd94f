//! The handle that users hold.

use std::borrow::Borrow;
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use super::data::Data;
use super::index::BlockId;
use super::shared::Shared;
use super::{Block, BlockOptions, BlockStoreBuilder, BlockWriter, Key, Level, Stored};
use crate::spill::SpillFile;
use crate::{MemoryPool, Result, StorageMemory};

/// Blocks of bytes by key, charged to a pool's storage memory. Clones are the same store.
///
/// See the [module's documentation](super).
#[doc(alias = "MemoryStore", alias = "BlockManager")]
pub struct BlockStore<K>(pub(super) Arc<Shared<K>>);

enum Found {
    Pinned(Block),
    OnDisk(BlockId),
    Nothing,
}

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
    /// It never spills a task or waits for one. `options` may be just a [`Level`].
    ///
    /// # Errors
    ///
    /// - At [`Level::MemoryOnly`], [`OutOfMemory`](crate::Error::OutOfMemory) if it does not fit,
    ///   or [`SpillFailed`](crate::Error::SpillFailed) if the blocks in its way could not be saved.
    /// - At the other levels, [`Disk`](crate::Error::Disk) if it could not be written, or
    ///   [`Config`](crate::Error::Config) if the store has no spill space.
    #[doc(alias = "putBytes")]
    pub fn put(&self, key: K, bytes: &[u8], options: impl Into<BlockOptions>) -> Result<Stored> {
        let (store, options) = (&*self.0, options.into());
        let disk = store.disk_for(options.level)?;
        let space = match disk {
            Some(space) if options.level == Level::DiskOnly => space,
            _ => match Data::allocate(store.memory.blocks(), bytes.len(), options.group) {
                Ok(data) => return Ok(store.keep_in_memory(key, options, data.filled(bytes)?)),
                Err(refusal) => disk.ok_or(refusal)?,
            },
        };
        Ok(store.keep_on_disk(key, options, [space.write_file(bytes)?].into()))
    }

    /// The async form of [`put`](Self::put). It owns `bytes`, as another thread may write them to
    /// disk; to keep them, pass a clone of an `Arc<[u8]>` or a `Bytes`.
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
        let (store, options, len) = (&*self.0, options.into(), bytes.as_ref().len());
        let disk = store.disk_for(options.level)?;
        let space = match disk {
            Some(space) if options.level == Level::DiskOnly => space,
            _ => match Data::allocate_async(store.memory.blocks(), len, options.group).await {
                Ok(data) => {
                    return Ok(store.keep_in_memory(key, options, data.filled(bytes.as_ref())?));
                }
                Err(refusal) => disk.ok_or(refusal)?,
            },
        };
        let space = space.clone();
        let write = move || space.write_file(bytes.as_ref());
        let file = store.memory.offload(write).await??;
        Ok(store.keep_on_disk(key, options, [file].into()))
    }

    /// Starts a block whose size is not known yet.
    ///
    /// # Errors
    ///
    /// [`Config`](crate::Error::Config) if the level needs a spill space and the store has none.
    #[track_caller]
    pub fn writer(&self, key: K, options: impl Into<BlockOptions>) -> Result<BlockWriter<K>> {
        BlockWriter::new(self.0.clone(), key, options.into())
    }

    /// Reads a block, which pins it and makes it the most recently used.
    ///
    /// One that is on disk is read into memory, evicting others as a new block would. Readers that
    /// come meanwhile wait for that read and share its result.
    ///
    /// # Errors
    ///
    /// Only for a block that is on disk, where it stays. [`Disk`](crate::Error::Disk) if it cannot
    /// be read. [`OutOfMemory`](crate::Error::OutOfMemory) or
    /// [`SpillFailed`](crate::Error::SpillFailed) if there is no room for it; its
    /// [`files`](Self::files) can still be streamed.
    #[doc(alias = "getBytes")]
    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Result<Option<Block>>
    where
        K: Borrow<Q>,
    {
        // The loop is for a block that is replaced between the look-up and the load.
        let block = loop {
            let loaded = match self.look_up(key, true) {
                Found::Pinned(block) => break Some(block),
                Found::Nothing => break None,
                Found::OnDisk(id) => self.0.load(id)?,
            };
            if loaded.is_some() {
                break loaded;
            }
        };
        self.0.memory.record_lookup(block.is_some());
        Ok(block)
    }

    /// The async form of [`get`](Self::get).
    ///
    /// # Errors
    ///
    /// As for `get`.
    pub async fn get_async<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Result<Option<Block>>
    where
        K: Borrow<Q>,
    {
        let block = loop {
            let loaded = match self.look_up(key, true) {
                Found::Pinned(block) => break Some(block),
                Found::Nothing => break None,
                // Other readers wait for a load, so none of it may depend on this being polled.
                Found::OnDisk(id) => {
                    let store = self.0.clone();
                    self.0.memory.offload(move || store.load(id)).await??
                }
            };
            if loaded.is_some() {
                break loaded;
            }
        };
        self.0.memory.record_lookup(block.is_some());
        Ok(block)
    }

    /// Pins a block if it is in memory. That counts neither as a use nor as a look-up.
    #[doc(alias = "lockForReading")]
    pub fn pin<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<Block>
    where
        K: Borrow<Q>,
    {
        match self.look_up(key, false) {
            Found::Pinned(block) => Some(block),
            Found::OnDisk(_) | Found::Nothing => None,
        }
    }

    fn look_up<Q: Hash + Eq + ?Sized>(&self, key: &Q, a_use: bool) -> Found
    where
        K: Borrow<Q>,
    {
        let mut index = self.0.index.lock();
        let Some(id) = index.find(key) else {
            return Found::Nothing;
        };
        let data = index.pin(id, a_use);
        drop(index);
        data.map_or(Found::OnDisk(id), |data| {
            Found::Pinned(self.0.block(id, data))
        })
    }

    /// If the block is on disk, the files that hold it, in order. They let you stream a block that
    /// does not fit in memory, and they stay readable if it is removed.
    pub fn files<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<Arc<[SpillFile]>>
    where
        K: Borrow<Q>,
    {
        let index = self.0.index.lock();
        index.get(index.find(key)?)?.files.clone()
    }

    /// Whether it has a block with this key, in memory or on disk. That does not count as a use.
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
