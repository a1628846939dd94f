//! Where spill files are made.

use std::borrow::BorrowMut;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::container::Container;
use super::file::Contents;
use super::lanes::Workers;
use super::layout::{Layout, Quota};
use super::{Compression, SpillBuffer, SpillFile, SpillSpaceBuilder, SpillWriter};
use crate::error::Result;

/// Spill directories, with one disk quota and one budget of descriptors. Clones are the same space.
///
/// Make one for the process. It has an I/O thread for each of its descriptors, and both last until
/// its last clone and file are dropped.
#[derive(Clone)]
#[doc(alias = "DiskBlockManager")]
pub struct SpillSpace(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub(super) containers: Vec<Arc<Container>>,
    /// Containers are used in turn.
    pub(super) turn: AtomicUsize,
    pub(super) quota: Arc<Quota>,
    pub(super) workers: Workers,
    pub(super) compression: Compression,
}

impl SpillSpace {
    /// A space in `TMPDIR`, else `/var/tmp`, with no quota and no compression.
    ///
    /// # Errors
    ///
    /// As for [`SpillSpaceBuilder::build`].
    pub fn new() -> Result<Self> {
        Self::builder().build()
    }

    /// Starts to describe a space.
    pub fn builder() -> SpillSpaceBuilder {
        SpillSpaceBuilder::default()
    }

    /// The bytes that its files take on disk now.
    #[must_use]
    pub fn used(&self) -> u64 {
        self.0.quota.used.load(Relaxed)
    }

    /// Starts a file.
    ///
    /// # Errors
    ///
    /// [`Error::Disk`](crate::Error::Disk) with [`BufferTooSmall`](crate::DiskError::BufferTooSmall).
    pub fn writer<B: BorrowMut<SpillBuffer>>(&self, buffer: B) -> Result<SpillWriter<B>> {
        let Shared {
            containers,
            turn,
            quota,
            workers,
            compression,
        } = &*self.0;
        let container = containers[turn.fetch_add(1, Relaxed) % containers.len()].clone();
        let contents = Contents {
            layout: Layout::new(container, quota.clone()),
            workers: workers.clone(),
            compression: *compression,
            block_ends: Vec::new(),
            len: 0,
        };
        SpillWriter::new(contents, buffer)
    }

    /// Writes `bytes` as a file, through a buffer of up to 320 KiB that is not charged.
    /// [`SpillFile::copy_to`] reads it back.
    ///
    /// # Errors
    ///
    /// As for [`SpillWriter::finish`].
    pub fn write_file(&self, bytes: &[u8]) -> Result<SpillFile> {
        let mut writer = self.writer(SpillBuffer::transient(bytes.len()))?;
        writer.write_slices(&[bytes])?;
        writer.finish()
    }
}

impl fmt::Debug for SpillSpace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SpillSpace")
            .field("used", &self.used())
            .field("compression", &self.0.compression)
            .finish_non_exhaustive()
    }
}
