//! The names of Spark's settings, and how their values are written.

use std::str::FromStr;

use super::{ConfigError, ConfigErrorKind};

pub(super) const MEMORY: &str = "spark.executor.memory";
pub(super) const CORES: &str = "spark.executor.cores";
pub(super) const OVERHEAD: &str = "spark.executor.memoryOverhead";
pub(super) const OVERHEAD_FACTOR: &str = "spark.executor.memoryOverheadFactor";
pub(super) const MIN_OVERHEAD: &str = "spark.executor.minMemoryOverhead";
pub(super) const FRACTION: &str = "spark.memory.fraction";
pub(super) const STORAGE_FRACTION: &str = "spark.memory.storageFraction";
pub(super) const OFF_HEAP_ENABLED: &str = "spark.memory.offHeap.enabled";
pub(super) const OFF_HEAP_ENABLED_OLD: &str = "spark.unsafe.offHeap";
pub(super) const OFF_HEAP_SIZE: &str = "spark.memory.offHeap.size";
pub(super) const PAGE_SIZE: &str = "spark.buffer.pageSize";
pub(super) const LEGACY: &str = "spark.memory.useLegacyMode";
pub(super) const LEGACY_EXECUTION: &str = "spark.shuffle.memoryFraction";
pub(super) const LEGACY_EXECUTION_SAFETY: &str = "spark.shuffle.safetyFraction";
pub(super) const LEGACY_STORAGE: &str = "spark.storage.memoryFraction";
pub(super) const LEGACY_STORAGE_SAFETY: &str = "spark.storage.safetyFraction";

const ALL: [&str; 17] = [
    MEMORY,
    CORES,
    OVERHEAD,
    OVERHEAD_FACTOR,
    MIN_OVERHEAD,
    FRACTION,
    STORAGE_FRACTION,
    OFF_HEAP_ENABLED,
    OFF_HEAP_ENABLED_OLD,
    OFF_HEAP_SIZE,
    PAGE_SIZE,
    LEGACY,
    LEGACY_EXECUTION,
    LEGACY_EXECUTION_SAFETY,
    LEGACY_STORAGE,
    LEGACY_STORAGE_SAFETY,
    // Has no bearing on the split, but is not a misspelling.
    "spark.memory.unmanagedMemoryPollingInterval",
];

/// Spark's spelling of `key`, which may be in any case and have spaces around it.
pub(super) fn find(key: &str) -> Option<&'static str> {
    ALL.into_iter()
        .find(|known| known.eq_ignore_ascii_case(key.trim()))
}

/// Refuses an unknown key that is plainly about memory, since ignoring it would apply a default.
pub(super) fn check_unrelated(key: &str, text: &str) -> Result<(), ConfigError> {
    let key = key.trim();
    if key.to_ascii_lowercase().starts_with("spark.memory.") {
        let expected = "fraction, storageFraction, offHeap.enabled, offHeap.size or useLegacyMode";
        return Err(ConfigError::new(
            ConfigErrorKind::UnknownKey,
            key,
            text,
            expected,
        ));
    }
    Ok(())
}

pub(super) fn parse<T: FromStr>(
    key: &str,
    text: &str,
    expected: &'static str,
) -> Result<T, ConfigError> {
    let value = text.trim().to_ascii_lowercase().parse();
    value.map_err(|_| ConfigError::new(ConfigErrorKind::Malformed, key, text, expected))
}
