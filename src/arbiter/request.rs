//! What a caller asks for.

use std::time::Duration;

/// A request for memory. A plain number of bytes converts into one that is all or nothing.
///
/// ```
/// use std::time::Duration;
/// use pagepool::{MemoryPool, Request};
///
/// let pool = MemoryPool::builder().limit(1000).build()?;
/// let request = Request::new(4000).at_least(100).timeout(Duration::from_secs(5));
/// assert_eq!(pool.task("scan").reserve(request)?.size(), 1000);
/// # Ok::<(), pagepool::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Request {
    pub(crate) most: usize,
    pub(crate) least: usize,
    pub(crate) timeout: Option<Duration>,
    pub(crate) spared_group: Option<u64>,
}

impl Request {
    /// Asks for exactly `bytes`, within the pool's default timeout.
    #[inline]
    pub const fn new(bytes: usize) -> Self {
        Self {
            most: bytes,
            least: bytes,
            timeout: None,
            spared_group: None,
        }
    }

    /// Accepts a partial grant of `bytes` or more. With 0 this is Spark's `acquireExecutionMemory`.
    ///
    /// If `bytes` is more than was asked for, the request grows to it. So
    /// `Request::new(page_size).at_least(record_len)` is a page that holds any record.
    #[inline]
    pub const fn at_least(mut self, bytes: usize) -> Self {
        self.least = bytes;
        if bytes > self.most {
            self.most = bytes;
        }
        self
    }

    /// Waits no longer than `timeout`. With zero, the request may evict and spill but never
    /// sleeps; with [`Duration::MAX`] it has no deadline. A running callback is not timed out.
    pub const fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// For a cache's request: evicts none of that cache's blocks of `group` (Spark's RDD).
    pub const fn sparing(mut self, group: u64) -> Self {
        self.spared_group = Some(group);
        self
    }
}

impl From<usize> for Request {
    #[inline]
    fn from(bytes: usize) -> Self {
        Self::new(bytes)
    }
}
