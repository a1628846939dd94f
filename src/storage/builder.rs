//! A store's settings.

use std::fmt;
use std::sync::Arc;

use super::index::Index;
use super::shared::{OnEvict, Shared};
use super::{BlockStore, Key};
use crate::MemoryPool;
use crate::spill::SpillSpace;
use crate::sync::{Condvar, Mutex};

/// Describes a [`BlockStore`].
#[must_use]
pub struct BlockStoreBuilder<K> {
    name: Arc<str>,
    space: Option<SpillSpace>,
    on_evict: Option<OnEvict<K>>,
}

impl<K: Key> BlockStoreBuilder<K> {
    pub(super) fn new(name: Arc<str>) -> Self {
        Self {
            name,
            space: None,
            on_evict: None,
        }
    }

    /// Where blocks go on disk. Without one, the only [`Level`](super::Level) is memory only.
    pub fn spill_space(mut self, space: &SpillSpace) -> Self {
        self.space = Some(space.clone());
        self
    }

    /// Calls `hook` with the key of each block that has been evicted from memory, to disk or not.
    ///
    /// It runs as part of the eviction, with no lock held, and may use the store.
    pub fn on_evict(mut self, hook: impl Fn(&K) + Send + Sync + 'static) -> Self {
        self.on_evict = Some(Box::new(hook));
        self
    }

    /// Builds an empty store that is charged to `pool`.
    #[must_use]
    pub fn build(self, pool: &MemoryPool) -> BlockStore<K> {
        BlockStore(Arc::new_cyclic(|this| Shared {
            index: Mutex::new(Index::new()),
            memory: pool.cache(self.name, this.clone()),
            loaded: Condvar::default(),
            space: self.space,
            on_evict: self.on_evict,
            this: this.clone(),
        }))
    }
}

impl<K> fmt::Debug for BlockStoreBuilder<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BlockStoreBuilder")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}
