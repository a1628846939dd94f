//! Sizes, settings and the machine's limits, turned into the figures that a pool is built from.
//!
//! A [`Budget`] divides an amount of memory as Spark does and gives a [`PoolSize`] for each pool.
//! The amount comes from code, from Spark's settings, or from the [`Machine`].
//!
//! ```
//! use pagepool::config::{Budget, ByteSize};
//!
//! let budget = Budget::from_pairs([("spark.executor.memory", "4g"), ("spark.executor.cores", "4")])?;
//! assert_eq!(ByteSize(budget.on_heap().limit).to_string(), "2.2 GiB");
//! assert_eq!(budget.page_size(), 32 << 20);
//! # Ok::<(), pagepool::config::ConfigError>(())
//! ```

mod budget;
mod builder;
mod byte_size;
mod cgroup;
mod error;
mod keys;
mod machine;
mod pool_size;
mod stats;

pub use budget::Budget;
pub use builder::BudgetBuilder;
pub use byte_size::ByteSize;
pub use error::{ConfigError, ConfigErrorKind};
pub use machine::{Machine, Source};
pub use pool_size::PoolSize;

const MIB: usize = 1 << 20;
