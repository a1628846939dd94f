use std::num::NonZero;
use std::thread;

use super::{ConfigError, MIB};

/// The figures of one pool, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PoolSize {
    /// What execution and storage may hold together.
    pub limit: usize,
    /// The part of `limit` within which execution cannot evict storage.
    pub storage_region: usize,
    /// The size of a page, unless the caller needs a larger one.
    pub page_size: usize,
}

impl PoolSize {
    /// Spark's `spark.memory.storageFraction`.
    pub const DEFAULT_STORAGE_FRACTION: f64 = 0.5;

    /// Sizes a pool as Spark does. The storage region is `storage_fraction` of `limit`. The page
    /// size is a sixteenth of each core's share of the rest, rounded up to a power of two from 1 to
    /// 64 MiB. A `cores` of 0 means all the processors that this process may use.
    ///
    /// # Errors
    /// If `limit` is 0, or `storage_fraction` is not at least 0 and below 1.
    pub fn new(limit: usize, storage_fraction: f64, cores: usize) -> Result<Self, ConfigError> {
        if limit == 0 {
            return Err(ConfigError::invalid("limit", limit, "a size above 0"));
        }
        check_storage_fraction("storage_fraction", storage_fraction)?;
        let storage_region = scale(limit, storage_fraction);
        Ok(Self::with_region(limit, storage_region, cores))
    }

    pub(super) fn with_region(limit: usize, storage_region: usize, cores: usize) -> Self {
        let share = (limit - storage_region) / cores_or_all(cores) / 16;
        let page_size = share.clamp(MIB, 64 * MIB).next_power_of_two();
        Self {
            limit,
            storage_region,
            page_size,
        }
    }

    /// What execution can have however much is cached: `limit` less the storage region.
    pub fn execution_region(&self) -> usize {
        self.limit.saturating_sub(self.storage_region)
    }
}

pub(super) fn check_storage_fraction(key: &str, fraction: f64) -> Result<(), ConfigError> {
    if (0.0..1.0).contains(&fraction) {
        Ok(())
    } else {
        Err(ConfigError::invalid(
            key,
            fraction,
            "a fraction of at least 0 and below 1",
        ))
    }
}

/// Multiplies in floating point and truncates, which is what gives Spark's figures to the byte.
pub(super) fn scale(bytes: usize, fraction: f64) -> usize {
    (bytes as f64 * fraction) as usize
}

pub(super) fn cores_or_all(cores: usize) -> usize {
    match cores {
        0 => thread::available_parallelism().map_or(1, NonZero::get),
        _ => cores,
    }
}
