//! The part of a store that its handles, pins and writers share.

use std::sync::{Arc, Weak};

use super::block::{Block, Pin, Pins};
use super::data::Data;
use super::index::{BlockId, Files, Index};
use super::{BlockOptions, Key, Level, Stored};
use crate::config::ConfigError;
use crate::spill::SpillSpace;
use crate::sync::{Condvar, Mutex};
use crate::{Result, StorageMemory};

pub(super) type OnEvict<K> = Box<dyn Fn(&K) + Send + Sync>;

pub(super) struct Shared<K> {
    /// A leaf: neither the pool nor the disk is used while this is held.
    pub(super) index: Mutex<Index<K>>,
    /// Notified whenever a read from disk ends.
    pub(super) loaded: Condvar,
    pub(super) memory: StorageMemory,
    pub(super) space: Option<SpillSpace>,
    pub(super) on_evict: Option<OnEvict<K>>,
    pub(super) this: Weak<Self>,
}

impl<K: Key> Shared<K> {
    /// Where a block of `level` goes if it does not stay in memory.
    pub(super) fn disk_for(&self, level: Level) -> Result<Option<&SpillSpace>> {
        if level == Level::MemoryOnly {
            return Ok(None);
        }
        let expected = "MemoryOnly, as the store has no spill space";
        let missing = || ConfigError::invalid("level", format_args!("{level:?}"), expected);
        Ok(Some(self.space.as_ref().ok_or_else(missing)?))
    }

    /// Takes over a pin that the index has counted.
    pub(super) fn block(&self, id: BlockId, data: Arc<Data>) -> Block {
        let store = self.this.clone();
        Block::new(data, Some(Pin { store, id }))
    }

    pub(super) fn keep_in_memory(&self, key: K, options: BlockOptions, data: Data) -> Stored {
        let data = Arc::new(data);
        let kept = Some(data.clone());
        let (id, _replaced) = self.index.lock().insert(key, options, kept, None);
        Stored::Memory(self.block(id, data))
    }

    pub(super) fn keep_on_disk(&self, key: K, options: BlockOptions, files: Files) -> Stored {
        let _replaced = self.index.lock().insert(key, options, None, Some(files));
        Stored::Disk
    }
}

impl<K: Key> Pins for Shared<K> {
    fn pin_again(&self, id: BlockId) {
        self.index.lock().update(id, |entry| entry.pins += 1);
    }

    fn unpin(&self, id: BlockId) {
        let outcome = self.index.lock().update(id, |entry| {
            entry.pins -= 1;
            let (last, level) = (entry.pins == 0, entry.options.level);
            (
                last,
                entry.data.take_if(|_| last && level == Level::DiskOnly),
            )
        });
        if let Some((true, None)) = outcome {
            self.memory.notify_evictable();
        }
    }
}
