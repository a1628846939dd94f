//! Spark's memory discipline for query engines: tasks and caches share one hard limit, and the pool
//! evicts and spills to keep it.
//!
//! ```
//! use pagepool::{MemoryPool, Reservation, Result, Spill, SpillRequest};
//!
//! /// Results that can be computed again, so a spill need not save them.
//! struct Memo {
//!     values: Vec<u8>,
//!     charge: Reservation,
//! }
//!
//! impl Spill for Memo {
//!     fn spill(&mut self, _: SpillRequest<'_>) -> Result<()> {
//!         self.values = Vec::new();
//!         self.charge.clear();
//!         Ok(())
//!     }
//! }
//!
//! let pool = MemoryPool::builder().limit(1 << 20).build()?;
//! let mut memo = pool.task("first").consumer_with("memo", |account| Memo {
//!     values: Vec::new(),
//!     charge: account.empty_reservation(),
//! });
//!
//! let mut guard = memo.lock()?;
//! let granted = guard.reserve(1 << 20)?;
//! guard.charge.merge(granted)?;
//! guard.values = vec![1; 1 << 20];
//! drop(guard);
//!
//! // The pool is full, so this has the idle memo spilled.
//! let page = pool.task("second").allocate_page(64 << 10)?;
//! assert_eq!(pool.used(), page.capacity());
//! # Ok::<(), pagepool::Error>(())
//! ```
//!
//! # Where to look
//!
//! | To | Use |
//! |---|---|
//! | Set a limit | [`MemoryPool`], with a [`Policy`] and perhaps a [`config::Budget`] |
//! | Run a task or a query | [`TaskMemoryManager`], [`TaskGroup`] |
//! | Count memory that you allocate | [`Reservation`], from a task or an [`Account`] |
//! | Have the pool allocate | [`Page`], [`PageTable`], [`PageAddress`], [`PageArray`] |
//! | Give memory back under pressure | [`Consumer`], [`Guard`], [`Spill`], and the files of [`spill`] |
//! | Sort, aggregate or shuffle | [`operators`] |
//! | Cache blocks in idle memory | [`storage`] |
//! | See who holds what | [`MemoryPool::snapshot`], [`OutOfMemory`], [`observe`] |
//!
//! Each request has three forms. The plain one evicts, spills and waits as needed, `_async` does the
//! same as a future on any executor, and `try_` takes only what is free. Sizes are bytes.
//!
//! The manual is in the `docs` folder of the repository; start with `consumers.md`.
#![cfg_attr(docsrs, feature(doc_cfg))]

pub mod alloc;
#[cfg(feature = "allocator-api2")]
pub mod collections;
pub mod config;
pub mod observe;
pub mod operators;
pub mod report;
pub mod spill;
pub mod storage;

mod account;
mod arbiter;
mod cache;
mod consumer;
mod error;
mod group;
#[cfg(feature = "bytes")]
mod interop;
mod ledger;
#[cfg(doctest)]
mod misuse;
mod page;
mod pool;
mod reservation;
mod sync;
mod task;

pub use account::Account;
pub use arbiter::{Evict, EvictRequest, ProcessGuard, Request};
pub use cache::StorageMemory;
pub use consumer::{Consumer, Guard, Spill, SpillRequest};
pub use error::{
    Bound, Diagnosis, DiskError, Error, Holder, OutOfMemory, Refusal, Rejected, Result,
};
pub use group::{GroupOptions, TaskGroup};
pub use ledger::Policy;
pub use page::{Page, PageAddress, PageArray, PageTable};
pub use pool::{MemoryPool, PoolBuilder, Registration};
pub use reservation::Reservation;
pub use task::{TaskMemoryManager, TaskOptions};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/consumers.md")]
struct Manual;
