//! A store's settings.

use std::fmt;
use std::sync::Arc;

use super::index::Index;
use super::shared::{OnEvict, Shared};
use super::{BlockStore, Key};
use crate::MemoryPool;
use crate::sync::Mutex;

/// Describes a [`BlockStore`].
#[must_use]
pub struct BlockStoreBuilder<K> {
    name: Arc<str>,
    on_evict: Option<OnEvict<K>>,
}

impl<K: Key> BlockStoreBuilder<K> {
    pub(super) fn new(name: Arc<str>) -> Self {
        Self {
            name,
            on_evict: None,
        }
    }

    /// Calls `hook` with the key of each block that has been evicted from memory.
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
