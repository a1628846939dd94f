//! The spill callback.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::account::Account;
use crate::error::Result;

/// State that can give its memory back, usually by writing it to disk.
pub trait Spill: Send + 'static {
    /// Frees memory by dropping pages and shrinking reservations.
    ///
    /// It may free more or less than [`SpillRequest::bytes`]. The pool measures what was freed, and
    /// if that was nothing, asks again for the same request only when the consumer holds more, or
    /// one more time after its owner has used it.
    ///
    /// It runs on any thread, with no lock of the pool held. The one rule: it must not wait for a
    /// lock of yours that is held while memory is asked for. Requests made from it never wait or
    /// spill, so reserve any workspace that it needs before taking data.
    ///
    /// # Errors
    ///
    /// If the data could not be saved, which must leave it in memory. The requester tries other
    /// consumers and, if it is still short, gets this as [`SpillFailed`](crate::Error::SpillFailed).
    /// Return an error of your own type as `io::Error::other(error).into()`; it is then inside the
    /// [`Io`](crate::Error::Io) that [`root_cause`](crate::Error::root_cause) gives.
    fn spill(&mut self, request: SpillRequest<'_>) -> Result<()>;
}

/// What the pool wants of a consumer. It can be passed to another thread that helps with the spill.
#[derive(Clone, Copy, Debug)]
pub struct SpillRequest<'a> {
    pub(super) bytes: usize,
    pub(super) account: &'a Account,
    pub(super) disk_bytes: &'a AtomicU64,
}

impl<'a> SpillRequest<'a> {
    /// The bytes that the pool would like back.
    #[must_use]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The consumer's account. During the spill its requests get what is free or fail at once.
    #[must_use]
    pub fn account(&self) -> &'a Account {
        self.account
    }

    /// Adds `bytes` to what snapshots and events show as written to disk.
    #[doc(alias = "diskBytesSpilled")]
    pub fn record_disk_bytes(&self, bytes: u64) {
        self.disk_bytes.fetch_add(bytes, Relaxed);
    }
}
