//! One open file with no name, in which many spill files have their extents.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, IoSlice};
use std::num::NonZeroU64;
use std::ops::Range;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{self, Advice, FallocateFlags, OFlags};

use super::SLOT;
use crate::error::DiskError;
use crate::sync::Mutex;

/// What a [fault hook](super::SpillSpaceBuilder::fault_hook) is shown.
#[derive(Debug)]
#[non_exhaustive]
pub enum Transfer<'a> {
    /// So many bytes are about to be written.
    Write(usize),
    /// These bytes have been read, and are about to be checked.
    Read(&'a mut [u8]),
}

pub(super) type FaultHook = Arc<dyn Fn(Transfer<'_>) -> io::Result<()> + Send + Sync>;

pub(super) struct Container {
    pub(super) directory: PathBuf,
    file: File,
    direct: bool,
    hook: Option<FaultHook>,
    slots: Mutex<Slots>,
}

/// The lowest free slot goes first, so that a file system that cannot punch holes reuses its blocks.
#[derive(Default)]
struct Slots {
    free: BinaryHeap<Reverse<u64>>,
    end: u64,
}

impl Container {
    pub(super) fn create(
        directory: &Path,
        direct: bool,
        hook: Option<FaultHook>,
    ) -> io::Result<Self> {
        let file = tempfile::tempfile_in(directory)?;
        // Some file systems have no modes. With no name, the file is out of reach there too.
        _ = file.set_permissions(Permissions::from_mode(0o600));
        Ok(Self {
            directory: directory.to_owned(),
            direct: direct && fs::fcntl_setfl(&file, OFlags::DIRECT).is_ok(),
            file,
            hook,
            slots: Mutex::new(Slots::default()),
        })
    }

    pub(super) fn is_in_ram(&self) -> io::Result<bool> {
        // From statfs(2).
        const TMPFS: u32 = 0x0102_1994;
        const RAMFS: u32 = 0x8584_58f6;
        Ok(matches!(
            fs::fstatfs(&self.file)?.f_type as u32,
            TMPFS | RAMFS
        ))
    }

    /// The offset of a slot that nobody else has.
    pub(super) fn take_slot(&self) -> u64 {
        let mut slots = self.slots.lock();
        if let Some(Reverse(offset)) = slots.free.pop() {
            return offset;
        }
        slots.end += SLOT as u64;
        slots.end - SLOT as u64
    }

    /// Gives back adjacent slots, and their disk space.
    pub(super) fn free(&self, slots: Range<u64>) {
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        // Where this is not offered, the space is kept for the slots' next owner.
        _ = fs::fallocate(&self.file, punch, slots.start, slots.end - slots.start);
        self.slots
            .lock()
            .free
            .extend(slots.step_by(SLOT).map(Reverse));
    }

    /// Writes whole, aligned sectors.
    pub(super) fn write(&self, offset: u64, slices: &mut [IoSlice<'_>]) -> Result<(), DiskError> {
        self.write_all(offset, slices).map_err(|source| {
            let directory = self.directory.clone();
            match source.kind() {
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
                    DiskError::Full { directory, source }
                }
                _ => DiskError::Write { directory, source },
            }
        })
    }

    fn write_all(&self, offset: u64, mut slices: &mut [IoSlice<'_>]) -> io::Result<()> {
        let len = slices.iter().map(|slice| slice.len()).sum();
        self.show(Transfer::Write(len))?;
        let mut done = 0;
        while done < len {
            let write = || rustix::io::pwritev(&self.file, slices, offset + done as u64);
            let written @ 1.. = rustix::io::retry_on_intr(write)? else {
                return Err(ErrorKind::WriteZero.into());
            };
            IoSlice::advance_slices(&mut slices, written);
            done += written;
        }
        if !self.direct {
            // Only clean pages can be dropped from the cache.
            self.file.sync_data()?;
            self.uncache(offset, len);
        }
        Ok(())
    }

    /// Reads whole, aligned sectors.
    pub(super) fn read(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(bytes, offset)?;
        if !self.direct {
            self.uncache(offset, bytes.len());
        }
        self.show(Transfer::Read(bytes))
    }

    /// The kernel keeps any cached folio that the range covers only in part, so whole slots go.
    fn uncache(&self, offset: u64, len: usize) {
        let start = offset - offset % SLOT as u64;
        let end = (offset + len as u64).next_multiple_of(SLOT as u64);
        _ = fs::fadvise(
            &self.file,
            start,
            NonZeroU64::new(end - start),
            Advice::DontNeed,
        );
    }

    fn show(&self, transfer: Transfer<'_>) -> io::Result<()> {
        self.hook.as_ref().map_or(Ok(()), |hook| hook(transfer))
    }
}
