//! What a store's lock guards. Whatever leaves the index is returned, to be dropped unlocked.

use std::borrow::Borrow;
use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;
use std::sync::Arc;

use slab::Slab;

use super::data::Data;
use super::lru::{Lru, Stamp};
use super::{BlockOptions, Key};

/// Names one block, and never a later one that has its slot or its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct BlockId {
    slot: usize,
    born: Stamp,
}

pub(super) struct Entry<K> {
    pub(super) key: K,
    pub(super) options: BlockOptions,
    pub(super) data: Arc<Data>,
    pub(super) pins: usize,
    born: Stamp,
    used: Stamp,
}

/// An entry that has left the index, with the map's copy of its key.
pub(super) type Removed<K> = (Entry<K>, Option<K>);

pub(super) struct Index<K> {
    keys: HashMap<K, BlockId>,
    entries: Slab<Entry<K>>,
    /// The group and slot of each block that has a group.
    members: BTreeSet<(u64, usize)>,
    /// The blocks that are not pinned.
    unpinned: Lru,
    clock: Stamp,
}

impl<K: Key> Index<K> {
    pub(super) fn new() -> Self {
        Self {
            keys: HashMap::new(),
            entries: Slab::new(),
            members: BTreeSet::new(),
            unpinned: Lru::default(),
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

    /// Adds a block as the most recent, with one pin. Returns the block that it replaces too.
    pub(super) fn insert(
        &mut self,
        key: K,
        options: BlockOptions,
        data: Arc<Data>,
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
            data,
            pins: 1,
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

    /// The only way to change an entry, as it keeps the queue in step.
    pub(super) fn update<R>(
        &mut self,
        id: BlockId,
        change: impl FnOnce(&mut Entry<K>) -> R,
    ) -> Option<R> {
        self.get(id)?;
        self.dequeue(id.slot);
        let entry = &mut self.entries[id.slot];
        let result = change(entry);
        if entry.pins == 0 {
            let bytes = entry.data.charged();
            self.unpinned
                .insert(entry.options.group, entry.used, id.slot, bytes);
        }
        Some(result)
    }

    fn dequeue(&mut self, slot: usize) {
        let entry = &self.entries[slot];
        if entry.pins == 0 {
            self.unpinned
                .remove(entry.options.group, entry.used, entry.data.charged());
        }
    }

    /// Counts a pin. If it is `a_use`, the block becomes the most recent.
    pub(super) fn pin(&mut self, id: BlockId, a_use: bool) -> Option<Arc<Data>> {
        self.clock += 1;
        let now = self.clock;
        self.update(id, |entry| {
            entry.pins += 1;
            if a_use {
                entry.used = now;
            }
            entry.data.clone()
        })
    }

    pub(super) fn evictable(&self, spared: Option<u64>) -> usize {
        self.unpinned.bytes(spared)
    }

    pub(super) fn victim(&self, spared: Option<u64>) -> Option<BlockId> {
        let (_, slot) = self.unpinned.oldest(spared)?;
        Some(self.id(slot))
    }
}
