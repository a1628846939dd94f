//! What a store's lock guards. Whatever leaves the index is returned, to be dropped unlocked.

use std::borrow::Borrow;
use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;
use std::sync::Arc;

use slab::Slab;

use super::data::Data;
use super::lru::{Lru, Stamp};
use super::{BlockOptions, Key, Level};
use crate::spill::SpillFile;

/// A block's bytes on disk, in order.
pub(super) type Files = Arc<[SpillFile]>;

/// Names one block, and never a later one that has its slot or its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct BlockId {
    slot: usize,
    born: Stamp,
}

/// It has `data`, `files` or both, and keeps its `data` while it has pins.
pub(super) struct Entry<K> {
    pub(super) key: K,
    pub(super) options: BlockOptions,
    pub(super) data: Option<Arc<Data>>,
    pub(super) files: Option<Files>,
    pub(super) pins: usize,
    /// How many threads are reading it from disk.
    pub(super) loaders: u32,
    born: Stamp,
    used: Stamp,
}

impl<K> Entry<K> {
    /// Whether it must be written to disk before it is evicted.
    pub(super) fn is_unsaved(&self) -> bool {
        self.options.level != Level::MemoryOnly && self.files.is_none()
    }

    /// What evicting it would free, if it can be evicted.
    fn evictable(&self) -> Option<usize> {
        let data = self.data.as_ref().filter(|_| self.pins == 0)?;
        Some(data.charged())
    }
}

/// An entry that has left the index, with the map's copy of its key.
pub(super) type Removed<K> = (Entry<K>, Option<K>);

pub(super) struct Index<K> {
    keys: HashMap<K, BlockId>,
    entries: Slab<Entry<K>>,
    /// The group and slot of each block that has a group.
    members: BTreeSet<(u64, usize)>,
    /// Evictable blocks that can simply be dropped.
    droppable: Lru,
    /// Evictable blocks that must be written first. They are kept apart so that an eviction can
    /// pass over all of them once the disk has failed it.
    unsaved: Lru,
    clock: Stamp,
}

impl<K: Key> Index<K> {
    pub(super) fn new() -> Self {
        Self {
            keys: HashMap::new(),
            entries: Slab::new(),
            members: BTreeSet::new(),
            droppable: Lru::default(),
            unsaved: Lru::default(),
            clock: 0,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn find<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<BlockId>
    where
        K: Borrow<Q>,
    {
        self.keys.get(key).copied()
    }

    fn id(&self, slot: usize) -> BlockId {
        let born = self.entries[slot].born;
        BlockId { slot, born }
    }

    pub(super) fn get(&self, id: BlockId) -> Option<&Entry<K>> {
        let entry = self.entries.get(id.slot)?;
        (entry.born == id.born).then_some(entry)
    }

    /// Adds a block as the most recent, with one pin if it has `data`. Returns the block that it
    /// replaces too.
    pub(super) fn insert(
        &mut self,
        key: K,
        options: BlockOptions,
        data: Option<Arc<Data>>,
        files: Option<Files>,
    ) -> (BlockId, Option<Removed<K>>) {
        let replaced = self.find(&key).and_then(|id| self.remove(id));
        self.clock += 1;
        let id = BlockId {
            slot: self.entries.vacant_key(),
            born: self.clock,
        };
        self.keys.insert(key.clone(), id);
        self.entries.insert(Entry {
            key,
            options,
            pins: usize::from(data.is_some()),
            data,
            files,
            loaders: 0,
            born: id.born,
            used: id.born,
        });
        self.members
            .extend(options.group.map(|group| (group, id.slot)));
        (id, replaced)
    }

    pub(super) fn remove(&mut self, id: BlockId) -> Option<Removed<K>> {
        self.get(id)?;
        let key = self.keys.remove_entry(&self.entries[id.slot].key);
        self.dequeue(id.slot);
        let entry = self.entries.remove(id.slot);
        if let Some(group) = entry.options.group {
            self.members.remove(&(group, id.slot));
        }
        Some((entry, key.map(|(key, _)| key)))
    }

    pub(super) fn members(&self, group: u64) -> Vec<BlockId> {
        let members = self.members.range((group, 0)..=(group, usize::MAX));
        members.map(|&(_, slot)| self.id(slot)).collect()
    }

    /// The only way to change an entry, as it keeps the queues in step.
    pub(super) fn update<R>(
        &mut self,
        id: BlockId,
        change: impl FnOnce(&mut Entry<K>) -> R,
    ) -> Option<R> {
        self.get(id)?;
        self.dequeue(id.slot);
        let result = change(&mut self.entries[id.slot]);
        let (queue, entry) = self.queue_of(id.slot);
        if let Some(bytes) = entry.evictable() {
            queue.insert(entry.options.group, entry.used, id.slot, bytes);
        }
        Some(result)
    }

    fn dequeue(&mut self, slot: usize) {
        let (queue, entry) = self.queue_of(slot);
        if let Some(bytes) = entry.evictable() {
            queue.remove(entry.options.group, entry.used, bytes);
        }
    }

    fn queue_of(&mut self, slot: usize) -> (&mut Lru, &Entry<K>) {
        let entry = &self.entries[slot];
        if entry.is_unsaved() {
            (&mut self.unsaved, entry)
        } else {
            (&mut self.droppable, entry)
        }
    }

    /// Counts a pin, if the block is in memory. If that is `a_use`, it becomes the most recent.
    pub(super) fn pin(&mut self, id: BlockId, a_use: bool) -> Option<Arc<Data>> {
        self.clock += 1;
        let now = self.clock;
        self.update(id, |entry| {
            let data = entry.data.clone()?;
            entry.pins += 1;
            if a_use {
                entry.used = now;
            }
            Some(data)
        })?
    }

    pub(super) fn evictable(&self, spared: Option<u64>) -> usize {
        self.droppable.bytes(spared) + self.unsaved.bytes(spared)
    }

    /// The least recently used of the blocks that may go.
    pub(super) fn victim(&self, spared: Option<u64>, may_write: bool) -> Option<BlockId> {
        let unsaved = self.unsaved.oldest(spared).filter(|_| may_write);
        let oldest = [self.droppable.oldest(spared), unsaved];
        let (_, slot) = oldest.into_iter().flatten().min()?;
        Some(self.id(slot))
    }
}
