//! Spark's memory discipline for query engines.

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
