//! A spill file that has been written.

use std::borrow::BorrowMut;
use std::fmt;
use std::io::{BufRead, Write};
use std::ops::Range;
use std::sync::Arc;

use super::lanes::{Workers, Workspace};
use super::layout::Layout;
use super::{Compression, SpillBuffer, SpillReader};
use crate::error::{DiskError, Result};

pub(super) struct Contents {
    pub(super) layout: Layout,
    pub(super) workers: Workers,
    pub(super) compression: Compression,
    /// Where each compressed block ends in the stored bytes.
    pub(super) block_ends: Vec<u64>,
    /// The length before compression.
    pub(super) len: u64,
}

impl Contents {
    pub(super) fn workspace<B: BorrowMut<SpillBuffer>>(
        &self,
        buffer: B,
    ) -> Result<Workspace<B>, DiskError> {
        Workspace::new(
            buffer,
            self.compression.scratch_size(),
            self.workers.clone(),
        )
    }
}

/// Bytes on disk, which any number of readers may read at once.
///
/// Its space is given back when its last clone and reader are dropped. Its checksums stay in memory,
/// uncharged: 1 byte for every 4 KiB, or 3 with compression.
#[derive(Clone)]
pub struct SpillFile(Arc<Contents>);

impl SpillFile {
    pub(super) fn new(contents: Contents) -> Self {
        Self(Arc::new(contents))
    }

    /// The bytes that were written.
    #[must_use]
    pub fn len(&self) -> u64 {
        self.0.len
    }

    /// Whether nothing was written.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The bytes that it takes on disk, after compression and padding to 4 KiB.
    #[must_use]
    pub fn disk_size(&self) -> u64 {
        self.0.layout.disk_size
    }

    /// Reads it from the start.
    ///
    /// # Errors
    ///
    /// [`Disk`](crate::Error::Disk) with [`DiskError::BufferTooSmall`].
    pub fn reader<B: BorrowMut<SpillBuffer>>(&self, buffer: B) -> Result<SpillReader<B>> {
        self.range_reader(0..self.len(), buffer)
    }

    /// Reads only the bytes in `range`.
    ///
    /// # Errors
    ///
    /// [`Disk`](crate::Error::Disk) with [`DiskError::OutOfRange`] or [`DiskError::BufferTooSmall`].
    pub fn range_reader<B: BorrowMut<SpillBuffer>>(
        &self,
        range: Range<u64>,
        buffer: B,
    ) -> Result<SpillReader<B>> {
        let (Range { start, end }, len) = (range, self.len());
        if start > end || end > len {
            return Err(DiskError::OutOfRange { start, end, len }.into());
        }
        SpillReader::new(self.0.clone(), start..end, buffer)
    }

    /// Writes all of it to `out`, such as a `&mut` [`Page`](crate::Page), through a buffer of up to
    /// 320 KiB that is not charged.
    ///
    /// # Errors
    ///
    /// As for a [`SpillReader`], or whatever `out` returns. `out` may then have part of the file.
    pub fn copy_to(&self, mut out: impl Write) -> Result<()> {
        let mut reader = self.reader(SpillBuffer::transient(self.len() as usize))?;
        while let bytes @ [_, ..] = reader.fill_buf()? {
            let len = bytes.len();
            out.write_all(bytes)?;
            reader.consume(len);
        }
        Ok(())
    }
}

impl fmt::Debug for SpillFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SpillFile")
            .field("len", &self.len())
            .field("disk_size", &self.disk_size())
            .finish()
    }
}
