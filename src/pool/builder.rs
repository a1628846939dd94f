//! A pool's settings.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::MemoryPool;
use crate::alloc::{Allocator, Mmap};
use crate::arbiter::{Arbiter, Monitor, Offload, ProcessGuard, Settings};
use crate::config::{Budget, ConfigError, Machine, PoolSize};
use crate::error::Result;
use crate::ledger::{Ledger, MOST_BYTES, Policy, Totals};

/// Spark's largest page, (2^31 - 1) words.
const LARGEST_PAGE: usize = (1 << 34) - 8;
/// With this lease, steady growth in 4 KiB steps takes the lock once in 897 requests, which
/// is under 1% of its time.
const LARGEST_DEFAULT_LEASE: usize = 4 << 20;
/// A default lease is at most this fraction of the pool, so that small pools have useful peaks.
const LEASES_PER_POOL: usize = 256;

/// Describes a [`MemoryPool`]. Sizes are bytes; [`ByteSize`](crate::config::ByteSize) parses text.
#[must_use]
pub struct PoolBuilder {
    limit: Option<usize>,
    storage_fraction: Option<f64>,
    storage_region: Option<usize>,
    page_size: Option<usize>,
    largest_page: usize,
    policy: Policy,
    allocator: Option<Box<dyn Allocator>>,
    lease_size: Option<usize>,
    timeout: Duration,
    offload: Option<Offload>,
    /// The outer `None` leaves it to where the limit comes from.
    guard: Option<Option<ProcessGuard>>,
    poll_interval: Option<Duration>,
    debug_fill: bool,
    track_leaks: bool,
    deny_leaks: bool,
}

impl Default for PoolBuilder {
    fn default() -> Self {
        Self {
            limit: None,
            storage_fraction: None,
            storage_region: None,
            page_size: None,
            largest_page: LARGEST_PAGE,
            policy: Policy::default(),
            allocator: None,
            lease_size: None,
            timeout: Duration::from_secs(60),
            offload: None,
            guard: None,
            poll_interval: Some(Duration::from_millis(50)),
            debug_fill: false,
            track_leaks: false,
            deny_leaks: false,
        }
    }
}

impl PoolBuilder {
    /// The most that live pages, warm pages and reservations may add up to. The default is
    /// [`Budget::from_machine`]'s.
    pub fn limit(mut self, bytes: usize) -> Self {
        self.limit = Some(bytes);
        self
    }

    /// Takes the limit, the storage region and the page size from a [`Budget`].
    pub fn size(mut self, size: PoolSize) -> Self {
        (self.storage_fraction, self.storage_region) = (None, Some(size.storage_region));
        self.limit(size.limit).page_size(size.page_size)
    }

    /// The part of the limit within which execution cannot evict storage. The default is 0.5.
    pub fn storage_fraction(mut self, fraction: f64) -> Self {
        (self.storage_fraction, self.storage_region) = (Some(fraction), None);
        self
    }

    /// The page size that operators should use. The default is Spark's, from 1 to 64 MiB.
    pub fn page_size(mut self, bytes: usize) -> Self {
        self.page_size = Some(bytes);
        self
    }

    /// The largest page allowed. The default, and the most, is Spark's 16 GiB less 8 bytes.
    pub fn largest_page(mut self, bytes: usize) -> Self {
        self.largest_page = bytes;
        self
    }

    /// How memory is divided. The default is [`Policy::Cooperative`].
    pub fn policy(mut self, policy: Policy) -> Self {
        self.policy = policy;
        self
    }

    /// Where pages come from. The default is [`Mmap`].
    pub fn allocator(mut self, allocator: impl Allocator) -> Self {
        self.allocator = Some(Box::new(allocator));
        self
    }

    /// How long a request waits, unless it has a [timeout](crate::Request::timeout) of its own.
    /// The default is 60 seconds.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Where async requests run spill and eviction callbacks, which block. By default each gets a
    /// new thread. With tokio, pass `|job| drop(tokio::task::spawn_blocking(job))`.
    pub fn offload(
        mut self,
        hook: impl Fn(Box<dyn FnOnce() + Send>) + Send + Sync + 'static,
    ) -> Self {
        self.offload = Some(Box::new(hook));
        self
    }

    /// Sets or removes the process guard. By default there is one if the limit comes from the machine.
    pub fn process_guard(mut self, guard: impl Into<Option<ProcessGuard>>) -> Self {
        self.guard = Some(guard.into());
        self
    }

    /// How often a thread reads unmanaged users and the process guard, if there are any. The default
    /// is 50 ms. With `None` there is no thread, and you call [`MemoryPool::poll_usage`].
    pub fn poll_interval(mut self, interval: impl Into<Option<Duration>>) -> Self {
        self.poll_interval = interval.into();
        self
    }

    /// How far an account may be booked ahead of its use, so that requests take no lock.
    ///
    /// It changes no answer, but under the cooperative policy a peak may be high by up to three
    /// times this much for each account. Zero turns leases off. The default is 1/256 of the limit,
    /// and at most 4 MiB.
    pub fn lease_size(mut self, bytes: usize) -> Self {
        self.lease_size = Some(bytes);
        self
    }

    /// Writes `0xA5` over new pages and `0x5A` over freed ones, to be seen in a debugger or a core dump.
    pub fn debug_fill(mut self, on: bool) -> Self {
        self.debug_fill = on;
        self
    }

    /// Records the line of code that makes each reservation and page, for leak reports. Every
    /// request then takes the lock.
    pub fn track_leaks(mut self, on: bool) -> Self {
        self.track_leaks = on;
        self
    }

    /// Makes [`finish`](crate::TaskMemoryManager::finish) panic if the task still holds memory. For tests.
    #[doc(alias = "exceptionOnMemoryLeak")]
    pub fn deny_leaks(mut self, on: bool) -> Self {
        self.deny_leaks = on;
        self
    }

    /// Builds the pool. It maps no memory until a page is asked for.
    ///
    /// # Errors
    ///
    /// [`Error::Config`](crate::Error::Config), naming the setting, if one is out of range or the
    /// machine's limit cannot be read; [`Error::Io`](crate::Error::Io) if the guard's thread cannot start.
    pub fn build(self) -> Result<MemoryPool> {
        let (limit, default_guard) = match self.limit {
            Some(limit) => (check_limit(limit)?, None),
            None => {
                let machine = Machine::detect()?;
                (
                    Budget::for_machine(&machine)?.on_heap().limit,
                    Some(ProcessGuard::for_machine(machine)),
                )
            }
        };
        let fraction = self.storage_fraction.unwrap_or(0.5);
        let defaults = PoolSize::new(limit, fraction, 0)?;
        let region = self.storage_region.unwrap_or(defaults.storage_region);
        let page_size = self
            .page_size
            .unwrap_or(defaults.page_size.min(self.largest_page));
        let allocator = self.allocator.unwrap_or_else(|| Box::new(Mmap::new()));
        let granule = allocator.granule();
        require(
            region <= limit,
            "storage_region",
            region,
            "no more than the limit",
        )?;
        require(
            (1..=LARGEST_PAGE).contains(&self.largest_page),
            "largest_page",
            self.largest_page,
            "from 1 byte to 16 GiB less 8",
        )?;
        require(
            (1..=self.largest_page).contains(&page_size),
            "page_size",
            page_size,
            "from 1 byte to the largest page",
        )?;
        require(
            granule.is_power_of_two() && granule <= LARGEST_PAGE,
            "granule",
            granule,
            "a power of two under 16 GiB",
        )?;
        require(
            self.poll_interval != Some(Duration::ZERO),
            "poll_interval",
            0,
            "more than zero, or None",
        )?;

        let default_lease = (limit / LEASES_PER_POOL).clamp(1, LARGEST_DEFAULT_LEASE);
        let lease_size = if self.track_leaks {
            0
        } else {
            self.lease_size.unwrap_or(default_lease)
        };
        let settings = Settings {
            allocator,
            granule,
            page_size,
            largest_page: self.largest_page,
            storage_fraction: self
                .storage_region
                .map_or(fraction, |region| region as f64 / limit as f64),
            timeout: self.timeout,
            debug_fill: self.debug_fill,
            track_leaks: self.track_leaks,
            deny_leaks: self.deny_leaks,
            offload: self.offload,
        };
        let ledger = Ledger::new(Totals::new(self.policy, limit, region), lease_size);
        let monitor = Monitor::new(self.guard.unwrap_or(default_guard), self.poll_interval);
        let arbiter = Arc::new(Arbiter::new(settings, ledger, monitor));
        arbiter.start_polling()?;
        Ok(MemoryPool(arbiter))
    }
}

fn require(
    holds: bool,
    key: &str,
    value: usize,
    expected: &'static str,
) -> Result<(), ConfigError> {
    if holds {
        Ok(())
    } else {
        Err(ConfigError::invalid(key, value, expected))
    }
}

pub(super) fn check_limit(limit: usize) -> Result<usize, ConfigError> {
    require(
        (1..=MOST_BYTES).contains(&limit),
        "limit",
        limit,
        "from 1 byte to isize::MAX",
    )
    .map(|()| limit)
}

impl fmt::Debug for PoolBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PoolBuilder")
            .field("limit", &self.limit)
            .field("policy", &self.policy)
            .field("allocator", &self.allocator)
            .finish_non_exhaustive()
    }
}
