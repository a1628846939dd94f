//! The part of a store that pins, writers and the pool reach: entering blocks and evicting them.

use std::sync::{Arc, Weak};

use super::block::{Block, Pin, Pins};
use super::data::Data;
use super::index::{BlockId, Index};
use super::{BlockOptions, Key, Stored};
use crate::sync::Mutex;
use crate::{Evict, EvictRequest, Result, StorageMemory};

pub(super) type OnEvict<K> = Box<dyn Fn(&K) + Send + Sync>;

pub(super) struct Shared<K> {
    /// A leaf: nothing is asked of the pool or given back to it while this is held.
    pub(super) index: Mutex<Index<K>>,
    pub(super) memory: StorageMemory,
    pub(super) on_evict: Option<OnEvict<K>>,
    pub(super) this: Weak<Self>,
}

impl<K: Key> Shared<K> {
    /// Takes over a pin that the index has counted.
    pub(super) fn block(&self, id: BlockId, data: Arc<Data>) -> Block {
        let store = self.this.clone();
        Block::new(data, Some(Pin { store, id }))
    }

    pub(super) fn keep_in_memory(&self, key: K, options: BlockOptions, data: Data) -> Stored {
        let data = Arc::new(data);
        let (id, _replaced) = self.index.lock().insert(key, options, data.clone());
        Stored::Memory(self.block(id, data))
    }
}

impl<K: Key> Pins for Shared<K> {
    fn pin_again(&self, id: BlockId) {
        self.index.lock().update(id, |entry| entry.pins += 1);
    }

    fn unpin(&self, id: BlockId) {
        let pins = self.index.lock().update(id, |entry| {
            entry.pins -= 1;
            entry.pins
        });
        if pins == Some(0) {
            self.memory.notify_evictable();
        }
    }
}

impl<K: Key> Evict for Shared<K> {
    fn evictable(&self, spared_group: Option<u64>) -> usize {
        self.index.lock().evictable(spared_group)
    }

    fn evict(&self, request: EvictRequest) -> Result<()> {
        let mut freed = 0;
        while freed < request.bytes {
            let mut index = self.index.lock();
            let victim = index.victim(request.spared_group);
            let removed = victim.and_then(|id| index.remove(id));
            drop(index);
            let Some((entry, _)) = removed else { break };
            freed += entry.data.charged();
            drop(entry.data);
            if let Some(on_evict) = &self.on_evict {
                on_evict(&entry.key);
            }
        }
        Ok(())
    }
}
