use std::fmt;

use super::pool_size::cores_or_all;
use super::{BudgetBuilder, ConfigError, MIB, Machine, PoolSize, Source, keys};

/// A machine's budget leaves one part in this many to the program's code, stacks and uncounted
/// allocations. DuckDB's default limit is 80% too.
const HEADROOM_DIVISOR: usize = 5;

/// An amount of memory, divided into pools and what is left outside them.
///
/// [`memory`](Self::memory) is [`reserved`](Self::reserved) memory, [`user`](Self::user) memory and
/// the [`on_heap`](Self::on_heap) pool. The [`off_heap`](Self::off_heap) pool and the
/// [`overhead`](Self::overhead) come on top. All figures are bytes, and `Display` prints them as a
/// table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Budget {
    pub(super) source: Source,
    pub(super) memory: usize,
    pub(super) reserved: usize,
    pub(super) overhead: usize,
    pub(super) cores: usize,
    pub(super) legacy: bool,
    pub(super) on_heap: PoolSize,
    pub(super) off_heap: Option<PoolSize>,
}

impl Budget {
    /// Starts Spark's split of an executor with `memory` bytes, on all of this machine's processors.
    pub fn builder(memory: usize) -> BudgetBuilder {
        BudgetBuilder::new(memory)
    }

    /// Spark's split, from settings with Spark's names, units and defaults (1 GiB and one core).
    /// [`BudgetBuilder::set`] says how each pair is read; of two with the same key the last counts.
    ///
    /// # Errors
    /// Names the key and the value, as it was written, of a setting that cannot be used.
    pub fn from_pairs<K: AsRef<str>, V: AsRef<str>>(
        pairs: impl IntoIterator<Item = (K, V)>,
    ) -> Result<Self, ConfigError> {
        let pairs: Vec<_> = pairs.into_iter().collect();
        let mut builder = Self::builder(1024 * MIB).cores(1);
        for (key, value) in &pairs {
            builder = builder.set(key.as_ref(), value.as_ref())?;
        }
        builder.build().map_err(|error| {
            match pairs
                .iter()
                .rfind(|(key, _)| keys::find(key.as_ref()) == Some(error.key()))
            {
                Some((_, value)) => error.quoting(value.as_ref()),
                None => error,
            }
        })
    }

    /// The budget [`for_machine`](Self::for_machine) of the machine that this process runs on.
    ///
    /// # Errors
    /// As for [`Machine::detect`].
    pub fn from_machine() -> Result<Self, ConfigError> {
        Self::for_machine(&Machine::detect()?)
    }

    /// One pool with four fifths of the machine's limit. The other fifth is user memory. Nothing is
    /// reserved, so small containers work.
    ///
    /// # Errors
    /// If that would leave an empty pool.
    pub fn for_machine(machine: &Machine) -> Result<Self, ConfigError> {
        let memory = machine.limit();
        let cores = cores_or_all(0);
        let limit = memory - memory.div_ceil(HEADROOM_DIVISOR);
        Ok(Self {
            source: machine.source().clone(),
            memory,
            reserved: 0,
            overhead: 0,
            cores,
            legacy: false,
            on_heap: PoolSize::new(limit, PoolSize::DEFAULT_STORAGE_FRACTION, cores)?,
            off_heap: None,
        })
    }

    /// The pool that is carved out of [`memory`](Self::memory).
    pub fn on_heap(&self) -> PoolSize {
        self.on_heap
    }

    /// The second, separate pool, if it is enabled.
    pub fn off_heap(&self) -> Option<PoolSize> {
        self.off_heap
    }

    /// The page size in force: the off-heap pool's if there is one, as Spark takes pages from there.
    #[doc(alias = "pageSizeBytes")]
    pub fn page_size(&self) -> usize {
        self.off_heap.unwrap_or(self.on_heap).page_size
    }

    /// The amount that was divided: the executor's memory, or the machine's limit.
    pub fn memory(&self) -> usize {
        self.memory
    }

    /// What is set aside before any fraction applies: 300 MiB in Spark's split, otherwise 0.
    pub fn reserved(&self) -> usize {
        self.reserved
    }

    /// What is left for allocations that no pool counts.
    pub fn user(&self) -> usize {
        (self.memory - self.reserved).saturating_sub(self.on_heap.limit)
    }

    /// What Spark adds to an executor's memory when it asks for a container. No pool enforces it.
    pub fn overhead(&self) -> usize {
        self.overhead
    }

    /// The size of the container to ask for: memory, off-heap pool and overhead.
    pub fn container(&self) -> usize {
        // The builder has checked that the sum fits.
        self.memory + self.off_heap.map_or(0, |pool| pool.limit) + self.overhead
    }

    /// The number of cores that the page size allows for; never 0.
    pub fn cores(&self) -> usize {
        self.cores
    }

    /// Whether this is the [legacy](BudgetBuilder::legacy) split, whose boundary should not move.
    pub fn is_legacy(&self) -> bool {
        self.legacy
    }

    /// Where [`memory`](Self::memory) came from.
    pub fn source(&self) -> &Source {
        &self.source
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:<24}{:>12}{:>18}", "", "MiB", "bytes")?;
        let mut row = |name: &str, bytes: usize| {
            writeln!(
                f,
                "{name:<24}{:>12.1}{bytes:>18}",
                bytes as f64 / MIB as f64
            )
        };
        row("memory", self.memory)?;
        row("  reserved", self.reserved)?;
        row("  user", self.user())?;
        row("  on-heap pool", self.on_heap.limit)?;
        row("    storage region", self.on_heap.storage_region)?;
        row("    execution region", self.on_heap.execution_region())?;
        if let Some(pool) = self.off_heap {
            row("off-heap pool", pool.limit)?;
            row("  storage region", pool.storage_region)?;
            row("  execution region", pool.execution_region())?;
        }
        row("overhead", self.overhead)?;
        row("container", self.container())?;
        row("page size", self.page_size())?;
        writeln!(f, "cores: {}", self.cores)?;
        write!(f, "source: {}", self.source)
    }
}
