//! Bringing a block back from disk, once however many readers want it.

use std::cell::Cell;
use std::sync::Arc;

use super::data::Data;
use super::index::BlockId;
use super::shared::Shared;
use super::{Block, Key};
use crate::Result;
use crate::sync::thread_local;

thread_local! {
    /// Whether this thread is in a load. A load may evict, and so run a hook that reads a block.
    /// That read must not wait for a load, which could be this one or be waiting for it.
    static LOADING: Cell<bool> = const { Cell::new(false) };
}

/// One of an entry's loaders. However it ends, those who wait for it look again.
struct Loader<'a, K: Key> {
    store: &'a Shared<K>,
    id: BlockId,
    nested: bool,
}

impl<K: Key> Drop for Loader<'_, K> {
    fn drop(&mut self) {
        LOADING.with(|flag| flag.set(self.nested));
        let Self { store, id, .. } = *self;
        store.index.lock().update(id, |entry| entry.loaders -= 1);
        store.loaded.notify_all();
    }
}

impl<K: Key> Shared<K> {
    /// Pins the block and counts a use, wherever it is. `None` means that it has been removed.
    pub(super) fn load(&self, id: BlockId) -> Result<Option<Block>> {
        let nested = LOADING.with(Cell::get);
        let mut index = self.index.lock();
        let (files, group) = loop {
            if let Some(data) = index.pin(id, true) {
                drop(index);
                return Ok(Some(self.block(id, data)));
            }
            let Some(entry) = index.get(id) else {
                return Ok(None);
            };
            if entry.loaders == 0 || nested {
                let files = entry.files.clone().expect("it is not in memory");
                break (files, entry.options.group);
            }
            (index, _) = self.loaded.wait(index, None);
        };
        index.update(id, |entry| entry.loaders += 1);
        drop(index);
        LOADING.with(|flag| flag.set(true));
        let store = self;
        let _loader = Loader { store, id, nested };

        let len = files.iter().map(|file| file.len() as usize).sum();
        let mut data = Data::allocate(self.memory.blocks(), len, group)?;
        for file in files.iter() {
            file.copy_to(data.writer())?;
        }
        Ok(Some(self.enter(id, Arc::new(data))))
    }

    fn enter(&self, id: BlockId, ours: Arc<Data>) -> Block {
        let mut index = self.index.lock();
        index.update(id, |entry| {
            entry.data.get_or_insert_with(|| ours.clone());
        });
        let pinned = index.pin(id, true);
        drop(index);
        match pinned {
            Some(data) => self.block(id, data),
            None => Block::new(ours, None),
        }
    }
}
