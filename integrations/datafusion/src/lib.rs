//! A DataFusion memory pool whose queries share one [`pagepool::MemoryPool`] with each other, with
//! native consumers and with caches.
//!
//! ```
//! # #[cfg(feature = "v56")] use execution56::runtime_env::RuntimeEnvBuilder;
//! # #[cfg(not(feature = "v56"))] use execution55::runtime_env::RuntimeEnvBuilder;
//! use pagepool::MemoryPool;
//! use pagepool_datafusion::SharedPool;
//!
//! // Once for the process.
//! let shared = SharedPool::new(MemoryPool::builder().limit(4 << 30).build()?);
//! // Once for each query.
//! let runtime = RuntimeEnvBuilder::new().with_memory_pool(shared.query("q1")).build_arc()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! DataFusion's operators cannot be spilled on demand; they spill only when a request of their own
//! is refused. So the pool acts before memory runs out:
//!
//! - Operators that can spill are refused while there is still [headroom](Options::headroom).
//! - A request whose refusal would fail the query evicts cache, spills native consumers and waits.
//! - All queries but the largest are [held to a part](Options::side_share) of the pool, so that
//!   the largest can finish.
//! - If the queries that hold the memory all wait for more, the largest fails, with an error that
//!   [`is_retryable`] recognises.
//!
//! The features `v56` (default) and `v55` choose DataFusion's version. Both may be on.

#[cfg(not(any(feature = "v55", feature = "v56")))]
compile_error!("turn on the feature for your version of DataFusion: `v55` or `v56`");

mod blocking;
mod books;
mod engine;
mod operator;
mod options;
mod query;
mod refusal;
mod shared;

pub use engine::is_retryable;
pub use options::Options;
pub use query::QueryPool;
pub use shared::SharedPool;
