//! Giving memory back to the pool, one block at a time.

use super::index::BlockId;
use super::shared::Shared;
use super::{Block, Key};
use crate::{Evict, EvictRequest, Result};

enum Step {
    Freed(usize),
    /// The oldest block must be written first. It is pinned, so that no other eviction picks it.
    Save(BlockId, Block),
}

impl<K: Key> Shared<K> {
    fn evict_oldest(&self, spared: Option<u64>, may_write: bool) -> Option<Step> {
        let mut index = self.index.lock();
        let id = index.victim(spared, may_write)?;
        let entry = index.get(id)?;
        if entry.is_unsaved() {
            let data = index.pin(id, false)?;
            drop(index);
            return Some(Step::Save(id, self.block(id, data)));
        }
        let (key, data, _map_key) = if entry.files.is_some() {
            let key = entry.key.clone();
            (key, index.update(id, |entry| entry.data.take())?, None)
        } else {
            let (entry, map_key) = index.remove(id)?;
            (entry.key, entry.data, map_key)
        };
        drop(index);
        let freed = data.map_or(0, |data| data.charged());
        if let Some(on_evict) = &self.on_evict {
            on_evict(&key);
        }
        Some(Step::Freed(freed))
    }

    /// The block can be read all along. Afterwards it is the next to be dropped, unless it has
    /// been used or pinned meanwhile.
    fn save(&self, id: BlockId, block: &Block) -> Result<()> {
        let space = self.space.as_ref().expect("its level was accepted");
        let mut files = Some([space.write_file(block)?].into());
        // If the block has been removed, the file stays here and is dropped unlocked.
        self.index
            .lock()
            .update(id, |entry| entry.files = files.take());
        Ok(())
    }
}

impl<K: Key> Evict for Shared<K> {
    fn evictable(&self, spared_group: Option<u64>) -> usize {
        self.index.lock().evictable(spared_group)
    }

    fn evict(&self, request: EvictRequest) -> Result<()> {
        let (mut freed, mut disk) = (0, Ok(()));
        while freed < request.bytes() {
            match self.evict_oldest(request.spared_group(), disk.is_ok()) {
                Some(Step::Freed(bytes)) => freed += bytes,
                Some(Step::Save(id, block)) => {
                    disk = self.save(id, &block);
                    freed += block.release();
                }
                None => return disk,
            }
        }
        Ok(())
    }
}
