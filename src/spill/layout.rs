//! Where the stored bytes of one spill file are, and their checksums.
//!
//! Nothing but data is on disk. So pages can be written as they are, and a block that turns up in
//! the wrong place fails its check.

use std::io::ErrorKind;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::container::Container;
use super::{BLOCK, SECTOR, SLOT};
use crate::error::DiskError;

/// The bytes on disk of all the files of a space.
pub(super) struct Quota {
    pub(super) used: AtomicU64,
    pub(super) limit: u64,
}

impl Quota {
    fn charge(&self, requested: u64) -> Result<(), DiskError> {
        let quota = self.limit;
        let add = |used: u64| used.checked_add(requested).filter(|&sum| sum <= quota);
        match self.used.fetch_update(Relaxed, Relaxed, add) {
            Ok(_) => Ok(()),
            Err(used) => Err(DiskError::QuotaExceeded {
                requested,
                used,
                quota,
            }),
        }
    }
}

pub(super) struct Layout {
    pub(super) container: Arc<Container>,
    quota: Arc<Quota>,
    /// The slots that it owns, adjacent ones together.
    slots: Vec<Range<u64>>,
    /// The first offset that is unused in the last of them.
    next_offset: u64,
    extents: Vec<Extent>,
    checksums: Vec<u32>,
    pub(super) len: u64,
    pub(super) disk_size: u64,
}

/// Stored bytes that are contiguous on disk, padded to a sector. Blocks count from its start.
struct Extent {
    stored: Range<u64>,
    offset: u64,
    first_checksum: usize,
}

/// Whole blocks of one extent, which one read fetches.
pub(super) struct Span {
    pub(super) stored: Range<u64>,
    offset: u64,
    first_checksum: usize,
}

impl Layout {
    pub(super) fn new(container: Arc<Container>, quota: Arc<Quota>) -> Self {
        Self {
            container,
            quota,
            slots: Vec::new(),
            next_offset: 0,
            extents: Vec::new(),
            checksums: Vec::new(),
            len: 0,
            disk_size: 0,
        }
    }

    /// Appends `len` bytes, no more than a slot, and returns the offset to write them at.
    /// Each call needs one of [`checksum`](Self::checksum), in the same order.
    pub(super) fn place(&mut self, len: usize) -> Result<u64, DiskError> {
        let padded = len.next_multiple_of(SECTOR) as u64;
        self.quota.charge(padded)?;
        self.disk_size += padded;
        if self
            .slots
            .last()
            .is_none_or(|last| self.next_offset + padded > last.end)
        {
            let slot = self.container.take_slot();
            match self.slots.last_mut() {
                Some(last) if last.end == slot => last.end += SLOT as u64,
                _ => {
                    self.slots.push(slot..slot + SLOT as u64);
                    self.next_offset = slot;
                }
            }
        }

        let (offset, stored) = (self.next_offset, self.len..self.len + len as u64);
        (self.next_offset, self.len) = (offset + padded, stored.end);
        let mut first_checksum = 0;
        if let Some(last) = self.extents.last_mut() {
            let len = last.stored.end - last.stored.start;
            if last.offset + len == offset && len.is_multiple_of(BLOCK as u64) {
                last.stored.end = stored.end;
                return Ok(offset);
            }
            first_checksum = last.first_checksum + (len as usize).div_ceil(BLOCK);
        }
        self.extents.push(Extent {
            stored,
            offset,
            first_checksum,
        });
        Ok(offset)
    }

    pub(super) fn checksum(&mut self, bytes: &[u8]) {
        self.checksums
            .extend(bytes.chunks(BLOCK).map(crc32fast::hash));
    }

    /// The first blocks of `wanted`, which is not empty, that fit in `size` bytes of whole blocks.
    pub(super) fn span(&self, wanted: Range<u64>, size: usize) -> Span {
        let index = self
            .extents
            .partition_point(|extent| extent.stored.end <= wanted.start);
        let extent = &self.extents[index];
        let skipped = (wanted.start - extent.stored.start) / BLOCK as u64 * BLOCK as u64;
        let start = extent.stored.start + skipped;
        let len = (wanted.end - start)
            .next_multiple_of(BLOCK as u64)
            .min(size as u64);
        Span {
            stored: start..extent.stored.end.min(start + len),
            offset: extent.offset + skipped,
            first_checksum: extent.first_checksum + skipped as usize / BLOCK,
        }
    }

    /// Reads and checks `span` at the start of `lane`.
    pub(super) fn read(&self, span: &Span, lane: &mut [u8]) -> Result<(), DiskError> {
        let len = (span.stored.end - span.stored.start) as usize;
        if let Err(source) = self
            .container
            .read(span.offset, &mut lane[..len.next_multiple_of(SECTOR)])
        {
            let (directory, offset) = (self.container.directory.clone(), span.stored.start);
            return Err(match source.kind() {
                ErrorKind::UnexpectedEof => DiskError::Truncated { directory, offset },
                _ => DiskError::Read { directory, source },
            });
        }
        let mut blocks = lane[..len]
            .chunks(BLOCK)
            .zip(&self.checksums[span.first_checksum..]);
        match blocks.position(|(block, &checksum)| crc32fast::hash(block) != checksum) {
            Some(index) => Err(self.damaged(span.stored.start + (index * BLOCK) as u64)),
            None => Ok(()),
        }
    }

    pub(super) fn damaged(&self, offset: u64) -> DiskError {
        let directory = self.container.directory.clone();
        DiskError::Damaged { directory, offset }
    }
}

impl Drop for Layout {
    fn drop(&mut self) {
        for slots in self.slots.drain(..) {
            self.container.free(slots);
        }
        self.quota.used.fetch_sub(self.disk_size, Relaxed);
    }
}
