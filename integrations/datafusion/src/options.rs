//! The adapter's settings.

use std::time::Duration;

/// How a [`SharedPool`](crate::SharedPool) treats its queries. How long a request waits for memory
/// is the pool's own [timeout](pagepool::PoolBuilder::timeout).
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Options {
    pub(crate) headroom: f64,
    pub(crate) side_share: f64,
    pub(crate) longest_hold: Duration,
    pub(crate) stall_time: Duration,
    pub(crate) blocking: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            headroom: 0.5,
            side_share: 0.0625,
            longest_hold: Duration::from_secs(30),
            stall_time: Duration::from_millis(100),
            blocking: true,
        }
    }
}

impl Options {
    /// Of the memory that unspillable operators leave, the fraction that spillable ones must leave
    /// too. The default is 0.5.
    ///
    /// # Panics
    ///
    /// If `fraction` is not from 0 to 1.
    #[track_caller]
    pub fn headroom(mut self, fraction: f64) -> Self {
        self.headroom = checked("headroom", fraction);
        self
    }

    /// The fraction of the pool that all queries but the largest may hold together. A query that
    /// would pass it is held until the largest is done. The default is 1/16.
    ///
    /// Less lets larger queries finish under load; more runs more of them at once; 1 holds none.
    ///
    /// # Panics
    ///
    /// If `fraction` is not from 0 to 1.
    #[track_caller]
    pub fn side_share(mut self, fraction: f64) -> Self {
        self.side_share = checked("side_share", fraction);
        self
    }

    /// How long a query is held for a larger one, before it goes on regardless. The default is 30
    /// seconds.
    pub fn longest_hold(mut self, time: Duration) -> Self {
        self.longest_hold = time;
        self
    }

    /// How long waiting queries must all make no progress before one is failed. The default is
    /// 100 ms. A spill that has begun, and a large query that others are held for, get 20 times
    /// as long.
    pub fn stall_time(mut self, time: Duration) -> Self {
        self.stall_time = time;
        self
    }

    /// Whether a request may block its thread to wait. It is on by default, and has no effect on a
    /// current-thread runtime, where requests never wait. Turn it off for a tokio `LocalSet`.
    pub fn blocking(mut self, on: bool) -> Self {
        self.blocking = on;
        self
    }

    /// How long work that is known to be under way may go without a call to the pool.
    pub(crate) fn grace(&self) -> Duration {
        self.stall_time.saturating_mul(20)
    }
}

#[track_caller]
fn checked(name: &str, fraction: f64) -> f64 {
    assert!(
        (0.0..=1.0).contains(&fraction),
        "{name} must be from 0 to 1, not {fraction}"
    );
    fraction
}
