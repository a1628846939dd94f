//! A pool of 1000 bytes, and stand-ins for operators.

use std::ops::Deref;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use pagepool::{PoolBuilder, Reservation, Spill, SpillRequest};
use pagepool_datafusion::{Options, QueryPool, SharedPool};

pub(super) use super::common::DataFusionError;
pub(super) use super::execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation};

/// Longer than any test, so that what would take this long never happens.
pub(super) const NEVER: Duration = Duration::from_secs(3600);
const WATCHDOG: Duration = Duration::from_secs(60);

/// Checks that nothing is left when it is dropped.
pub(super) struct Fixture(SharedPool);

impl Fixture {
    /// No query is held for another, and none is failed for a stall.
    pub(super) fn options() -> Options {
        Options::default().side_share(1.0).stall_time(NEVER)
    }

    pub(super) fn new() -> Self {
        Self::with(Self::options())
    }

    pub(super) fn with(options: Options) -> Self {
        Self::build(options, |pool| pool)
    }

    pub(super) fn build(options: Options, pool: impl FnOnce(PoolBuilder) -> PoolBuilder) -> Self {
        let pool = pool(PoolBuilder::default().limit(1000).timeout(WATCHDOG));
        Self(SharedPool::with_options(pool.build().unwrap(), options))
    }

    pub(super) fn await_waiters(&self, count: usize) {
        eventually(|| self.pool().snapshot().waiters == count);
    }
}

impl Deref for Fixture {
    type Target = SharedPool;

    fn deref(&self) -> &SharedPool {
        &self.0
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        let left = self.pool().snapshot();
        let figures = (left.execution, left.waiters, left.tasks.len());
        assert!(thread::panicking() || figures == (0, 0, 0), "{left:?}");
    }
}

pub(super) fn eventually(mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < WATCHDOG, "it never came to pass");
        thread::sleep(Duration::from_millis(1));
    }
}

pub(super) fn operator(query: &Arc<QueryPool>, name: &str, can_spill: bool) -> MemoryReservation {
    let consumer = MemoryConsumer::new(name).with_can_spill(can_spill);
    consumer.register(&(query.clone() as _))
}

pub(super) fn join(query: &Arc<QueryPool>, bytes: usize) -> MemoryReservation {
    let join = operator(query, "HashJoinInput", false);
    join.try_grow(bytes).unwrap();
    join
}

pub(super) fn sorter(query: &Arc<QueryPool>) -> MemoryReservation {
    operator(query, "ExternalSorter[0]", true)
}

/// Grows 10 bytes at a time until it is refused, and returns its size.
pub(super) fn fill(reservation: &MemoryReservation) -> usize {
    loop {
        if let Err(error) = reservation.try_grow(10) {
            assert!(is_exhausted(&error), "{error}");
            return reservation.size();
        }
    }
}

/// Operators spill on this variant only, and do not look inside others.
pub(super) fn is_exhausted(error: &DataFusionError) -> bool {
    matches!(error, DataFusionError::ResourcesExhausted(_))
}

/// A native consumer.
pub(super) struct Native(pub(super) Reservation);

impl Spill for Native {
    fn spill(&mut self, _: SpillRequest<'_>) -> pagepool::Result<()> {
        self.0.clear();
        Ok(())
    }
}
