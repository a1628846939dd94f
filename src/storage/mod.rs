//! A cache of blocks of bytes, in the same pool as the tasks.
//!
//! Blocks fill whatever memory tasks leave idle. Tasks take it back by evicting them, least
//! recently used first, down to the pool's storage region. A block never displaces a task.
//! Its [`Level`] says whether it is lost or goes to disk when it is evicted.
//!
//! ```
//! use pagepool::MemoryPool;
//! use pagepool::storage::{BlockStore, Level};
//!
//! let pool = MemoryPool::builder().limit(1000).storage_fraction(0.3).build()?;
//! let store = BlockStore::new(&pool, "tables");
//! for key in ["orders", "parts", "lines"] {
//!     store.put(key, &[7; 300], Level::MemoryOnly)?;
//! }
//! let orders = store.get("orders")?.expect("it has not been evicted");
//!
//! let _sort = pool.task("sort").reserve(700)?;
//! assert!(!store.contains("parts") && !store.contains("lines"));
//! assert_eq!(orders[..], [7; 300]);
//! # Ok::<(), pagepool::Error>(())
//! ```

mod block;
mod builder;
mod data;
mod evict;
mod index;
mod load;
mod lru;
mod options;
mod shared;
mod store;
mod writer;

use std::hash::Hash;

pub use block::Block;
pub use builder::BlockStoreBuilder;
pub use options::{BlockOptions, Level, Stored};
pub use store::BlockStore;
pub use writer::BlockWriter;

/// What names a block. Keys are hashed, compared and cloned under the store's lock, so those
/// methods must not use the store or the pool.
#[doc(alias = "BlockId")]
pub trait Key: Hash + Eq + Clone + Send + 'static {}

impl<K: Hash + Eq + Clone + Send + 'static> Key for K {}
