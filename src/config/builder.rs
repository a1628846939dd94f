use super::pool_size::{check_storage_fraction, cores_or_all, scale};
use super::{
    Budget, ConfigError, ConfigErrorKind, MIB, Machine, PoolSize, Source, byte_size, keys,
};

/// Spark's `RESERVED_SYSTEM_MEMORY_BYTES`. It refuses to start with less than 1.5 times this.
const RESERVED: usize = 300 * MIB;

/// The settings of Spark's split, with Spark's defaults. Made by [`Budget::builder`].
///
/// ```
/// use pagepool::config::Budget;
///
/// let budget = Budget::builder(4 << 30).fraction(0.75).cores(4).build()?;
/// assert_eq!(budget.on_heap().execution_region() >> 20, 1423);
/// # Ok::<(), pagepool::config::ConfigError>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct BudgetBuilder {
    memory: usize,
    cores: usize,
    fraction: f64,
    storage_fraction: f64,
    overcommit: bool,
    off_heap_size: usize,
    off_heap_enabled: Option<bool>,
    /// Under the switch's old name, which counts only if the new one is absent.
    off_heap_enabled_old: bool,
    page_size: Option<usize>,
    overhead: Option<usize>,
    overhead_factor: f64,
    min_overhead: usize,
    legacy: bool,
    legacy_execution: f64,
    legacy_execution_safety: f64,
    legacy_storage: f64,
    legacy_storage_safety: f64,
}

impl BudgetBuilder {
    pub(super) fn new(memory: usize) -> Self {
        Self {
            memory,
            cores: 0,
            fraction: 0.6,
            storage_fraction: PoolSize::DEFAULT_STORAGE_FRACTION,
            overcommit: false,
            off_heap_size: 0,
            off_heap_enabled: None,
            off_heap_enabled_old: false,
            page_size: None,
            overhead: None,
            overhead_factor: 0.1,
            min_overhead: 384 * MIB,
            legacy: false,
            legacy_execution: 0.2,
            legacy_execution_safety: 0.8,
            legacy_storage: 0.6,
            legacy_storage_safety: 0.9,
        }
    }

    /// How many tasks run at once, which decides the page size. The default, 0, is all processors.
    pub fn cores(self, cores: usize) -> Self {
        Self { cores, ..self }
    }

    /// The on-heap pool's part of the memory that is not reserved: above 0, at most 1, default 0.6.
    pub fn fraction(self, fraction: f64) -> Self {
        Self { fraction, ..self }
    }

    /// The storage region's part of each pool: at least 0, below 1, default 0.5.
    pub fn storage_fraction(self, storage_fraction: f64) -> Self {
        Self {
            storage_fraction,
            ..self
        }
    }

    /// Accepts fractions that make the pool larger than the memory it is carved from, as Spark
    /// does. Off by default, because such a pool does not spill before the process runs out.
    pub fn overcommit(self, overcommit: bool) -> Self {
        Self { overcommit, ..self }
    }

    /// Adds an off-heap pool of `bytes`, which must be above 0.
    pub fn off_heap(self, bytes: usize) -> Self {
        Self {
            off_heap_size: bytes,
            off_heap_enabled: Some(true),
            ..self
        }
    }

    /// The page size of both pools, in place of the one worked out from the cores.
    pub fn page_size(self, bytes: usize) -> Self {
        Self {
            page_size: Some(bytes),
            ..self
        }
    }

    /// The container's overhead, in place of a tenth of the memory and at least 384 MiB.
    pub fn overhead(self, bytes: usize) -> Self {
        Self {
            overhead: Some(bytes),
            ..self
        }
    }

    /// Splits as Spark's `StaticMemoryManager` did: 16% for execution, 54% for storage, nothing
    /// reserved, and off-heap memory for execution alone. [`fraction`](Self::fraction) and
    /// [`storage_fraction`](Self::storage_fraction) do not apply.
    #[doc(alias = "useLegacyMode")]
    pub fn legacy(self, legacy: bool) -> Self {
        Self { legacy, ..self }
    }

    /// Applies one of Spark's settings. Letter case and surrounding spaces do not matter, and a key
    /// that is not about the split is ignored.
    ///
    /// Sizes are read as by [`ByteSize`](super::ByteSize), except that a bare number is MiB under
    /// `spark.executor`, as in Spark, and that a percentage is of [`Machine::limit`].
    ///
    /// # Errors
    /// If `value` is not of the key's type, or `key` starts with `spark.memory.` and is unknown.
    /// Ranges are checked by [`build`](Self::build).
    pub fn set(mut self, key: &str, value: &str) -> Result<Self, ConfigError> {
        let Some(key) = keys::find(key) else {
            return keys::check_unrelated(key, value).map(|()| self);
        };
        let size = |bare_unit| {
            let machine = value.contains('%').then(Machine::detect).transpose()?;
            byte_size::parse(key, value, bare_unit, machine.as_ref().map(Machine::limit))
        };
        let fraction = || keys::parse(key, value, "a number such as 0.6");
        let switch = || keys::parse(key, value, "true or false");
        match key {
            keys::MEMORY => self.memory = size(MIB)?,
            keys::CORES => self.cores = keys::parse(key, value, "a whole number of cores")?,
            keys::OVERHEAD => self.overhead = Some(size(MIB)?),
            keys::OVERHEAD_FACTOR => self.overhead_factor = fraction()?,
            keys::MIN_OVERHEAD => self.min_overhead = size(MIB)?,
            keys::FRACTION => self.fraction = fraction()?,
            keys::STORAGE_FRACTION => self.storage_fraction = fraction()?,
            keys::OFF_HEAP_ENABLED => self.off_heap_enabled = Some(switch()?),
            keys::OFF_HEAP_ENABLED_OLD => self.off_heap_enabled_old = switch()?,
            keys::OFF_HEAP_SIZE => self.off_heap_size = size(1)?,
            keys::PAGE_SIZE => self.page_size = Some(size(1)?),
            keys::LEGACY => self.legacy = switch()?,
            keys::LEGACY_EXECUTION => self.legacy_execution = fraction()?,
            keys::LEGACY_EXECUTION_SAFETY => self.legacy_execution_safety = fraction()?,
            keys::LEGACY_STORAGE => self.legacy_storage = fraction()?,
            keys::LEGACY_STORAGE_SAFETY => self.legacy_storage_safety = fraction()?,
            _ => {}
        }
        Ok(self)
    }

    /// Works out the split.
    ///
    /// # Errors
    /// Names, by Spark's key, a setting that is out of range: memory below 450 MiB (unless
    /// [`legacy`](Self::legacy)), a fraction outside its bounds, an empty pool or page, or sizes
    /// whose sum overflows.
    pub fn build(self) -> Result<Budget, ConfigError> {
        let cores = cores_or_all(self.cores);
        check_storage_fraction(keys::STORAGE_FRACTION, self.storage_fraction)?;
        require(
            self.page_size != Some(0),
            keys::PAGE_SIZE,
            0,
            "a size above 0",
        )?;
        let (reserved, on_heap) = if self.legacy {
            (0, self.legacy_pool(cores)?)
        } else {
            (RESERVED, self.unified_pool(cores)?)
        };
        let off_heap = self.off_heap_pool(cores)?;
        let overhead = self.container_overhead()?;

        let parts = [
            (keys::MEMORY, self.memory),
            (keys::OFF_HEAP_SIZE, off_heap.map_or(0, |pool| pool.limit)),
            (keys::OVERHEAD, overhead),
        ];
        if parts
            .iter()
            .try_fold(0usize, |sum, part| sum.checked_add(part.1))
            .is_none()
        {
            let (key, bytes) = parts
                .into_iter()
                .max_by_key(|part| part.1)
                .unwrap_or(parts[0]);
            let expected = "memory, off-heap size and overhead to add up to less than 16 EiB";
            return Err(ConfigError::new(
                ConfigErrorKind::Overflow,
                key,
                bytes,
                expected,
            ));
        }

        let with_page_size = |pool: PoolSize| PoolSize {
            page_size: self.page_size.unwrap_or(pool.page_size),
            ..pool
        };
        Ok(Budget {
            source: Source::Settings,
            memory: self.memory,
            reserved,
            overhead,
            cores,
            legacy: self.legacy,
            on_heap: with_page_size(on_heap),
            off_heap: off_heap.map(with_page_size),
        })
    }

    fn unified_pool(&self, cores: usize) -> Result<PoolSize, ConfigError> {
        let Self {
            memory, fraction, ..
        } = *self;
        require(
            memory >= RESERVED / 2 * 3,
            keys::MEMORY,
            memory,
            "at least 450 MiB",
        )?;
        let limit = scale(memory - RESERVED, fraction);
        let in_range = fraction <= 1.0 || (self.overcommit && limit < usize::MAX);
        require(
            limit > 0 && in_range,
            keys::FRACTION,
            fraction,
            "a fraction above 0 and at most 1",
        )?;
        PoolSize::new(limit, self.storage_fraction, cores)
    }

    fn legacy_pool(&self, cores: usize) -> Result<PoolSize, ConfigError> {
        for (key, fraction) in [
            (keys::LEGACY_EXECUTION, self.legacy_execution),
            (keys::LEGACY_EXECUTION_SAFETY, self.legacy_execution_safety),
        ] {
            require(
                fraction > 0.0 && fraction <= 1.0,
                key,
                fraction,
                "a fraction above 0 and at most 1",
            )?;
        }
        for (key, fraction) in [
            (keys::LEGACY_STORAGE, self.legacy_storage),
            (keys::LEGACY_STORAGE_SAFETY, self.legacy_storage_safety),
        ] {
            require(
                (0.0..=1.0).contains(&fraction),
                key,
                fraction,
                "a fraction from 0 to 1",
            )?;
        }
        // Spark truncates once, after both multiplications.
        let part = |fraction: f64, safety: f64| (self.memory as f64 * fraction * safety) as usize;
        let execution = part(self.legacy_execution, self.legacy_execution_safety);
        let storage = part(self.legacy_storage, self.legacy_storage_safety);
        require(
            execution > 0,
            keys::MEMORY,
            self.memory,
            "enough to leave some for execution",
        )?;
        let limit = execution.saturating_add(storage);
        require(
            limit <= self.memory || self.overcommit,
            keys::LEGACY_EXECUTION,
            self.legacy_execution,
            "a fraction that leaves room for spark.storage.memoryFraction",
        )?;
        Ok(PoolSize::with_region(limit, storage, cores))
    }

    fn off_heap_pool(&self, cores: usize) -> Result<Option<PoolSize>, ConfigError> {
        if !self.off_heap_enabled.unwrap_or(self.off_heap_enabled_old) {
            return Ok(None);
        }
        let size = self.off_heap_size;
        require(
            size > 0,
            keys::OFF_HEAP_SIZE,
            size,
            "a size above 0 when off-heap memory is enabled",
        )?;
        let storage_fraction = if self.legacy {
            0.0
        } else {
            self.storage_fraction
        };
        PoolSize::new(size, storage_fraction, cores).map(Some)
    }

    fn container_overhead(&self) -> Result<usize, ConfigError> {
        let factor = self.overhead_factor;
        // Spark works this out in whole MiB.
        let scaled = scale(self.memory / MIB, factor).checked_mul(MIB);
        match scaled {
            Some(bytes) if factor > 0.0 => {
                Ok(self.overhead.unwrap_or(bytes.max(self.min_overhead)))
            }
            _ => {
                let expected = "a factor above 0 that gives less than 16 EiB";
                Err(ConfigError::invalid(
                    keys::OVERHEAD_FACTOR,
                    factor,
                    expected,
                ))
            }
        }
    }
}

fn require(
    holds: bool,
    key: &str,
    value: impl std::fmt::Display,
    expected: &'static str,
) -> Result<(), ConfigError> {
    if holds {
        Ok(())
    } else {
        Err(ConfigError::invalid(key, value, expected))
    }
}
