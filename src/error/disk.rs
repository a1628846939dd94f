//! What can go wrong with spill files.

use std::error::Error;
use std::path::PathBuf;
use std::{fmt, io};

/// A failure to set up, write or read spill files.
#[derive(Debug)]
#[non_exhaustive]
pub enum DiskError {
    /// No spill file can be created in a directory: it is missing or read-only, for example.
    Directory {
        /// The directory.
        directory: PathBuf,
        /// What the system said.
        source: io::Error,
    },
    /// A directory is held in RAM, where spilling frees nothing, and that was not allowed.
    RamBacked {
        /// The directory.
        directory: PathBuf,
    },
    /// There are fewer descriptors than directories, each of which needs one.
    TooFewDescriptors {
        /// The budget of descriptors.
        budget: usize,
        /// The number of directories.
        directories: usize,
    },
    /// A writer was used again after a failed write, which left a gap in its file.
    Abandoned,
    /// A writer or a reader was given a buffer that is too small.
    BufferTooSmall {
        /// The size of the buffer.
        size: usize,
        /// The smallest size that works.
        minimum: usize,
    },
    /// A write would have passed the disk quota.
    QuotaExceeded {
        /// The bytes that the write needed.
        requested: u64,
        /// The bytes that were on disk.
        used: u64,
        /// The quota.
        quota: u64,
    },
    /// The file system has no room left.
    Full {
        /// The directory that was being written to.
        directory: PathBuf,
        /// What the system said.
        source: io::Error,
    },
    /// A write failed for a reason other than lack of room.
    Write {
        /// The directory that was being written to.
        directory: PathBuf,
        /// What the system said.
        source: io::Error,
    },
    /// A read failed.
    Read {
        /// The directory that was being read from.
        directory: PathBuf,
        /// What the system said.
        source: io::Error,
    },
    /// A block that was read is not the one that was written in its place.
    Damaged {
        /// The directory that holds the block.
        directory: PathBuf,
        /// Where the block starts in the stored form of its run.
        offset: u64,
    },
    /// A file ended before all that was written to it had been read.
    Truncated {
        /// The directory that holds the file.
        directory: PathBuf,
        /// Where the bytes end in the stored form of their run.
        offset: u64,
    },
    /// A range does not lie within a spill file.
    OutOfRange {
        /// The first byte asked for.
        start: u64,
        /// One past the last byte asked for.
        end: u64,
        /// The length of the file.
        len: u64,
    },
}

impl DiskError {
    pub(super) fn kind(&self) -> io::ErrorKind {
        match self {
            Self::Directory { source, .. }
            | Self::Write { source, .. }
            | Self::Read { source, .. } => source.kind(),
            Self::RamBacked { .. }
            | Self::TooFewDescriptors { .. }
            | Self::Abandoned
            | Self::BufferTooSmall { .. }
            | Self::OutOfRange { .. } => io::ErrorKind::InvalidInput,
            Self::QuotaExceeded { .. } => io::ErrorKind::QuotaExceeded,
            Self::Full { .. } => io::ErrorKind::StorageFull,
            // Not `UnexpectedEof`, which record loops commonly take for a clean end.
            Self::Damaged { .. } | Self::Truncated { .. } => io::ErrorKind::InvalidData,
        }
    }
}

impl fmt::Display for DiskError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Directory { directory, source } => {
                write!(f, "cannot create spill files in {directory:?}: {source}")
            }
            Self::RamBacked { directory } => write!(
                f,
                "spill directory {directory:?} is held in RAM, where spilling frees no memory; \
                 choose one on a disk, or opt in with `allow_ram`"
            ),
            Self::TooFewDescriptors {
                budget,
                directories,
            } => write!(
                f,
                "a budget of {budget} descriptors is too small: spill directories need one each, \
                 {directories} in all"
            ),
            Self::Abandoned => f.write_str("an earlier write to this spill file failed"),
            Self::BufferTooSmall { size, minimum } => write!(
                f,
                "a spill buffer needs at least {minimum} bytes, but has {size}"
            ),
            Self::QuotaExceeded {
                requested,
                used,
                quota,
            } => write!(
                f,
                "spilling {requested} more bytes would pass the disk quota: {used} of {quota} \
                 bytes are in use"
            ),
            Self::Full { directory, source } => {
                write!(f, "spill directory {directory:?} is full: {source}")
            }
            Self::Write { directory, source } => {
                write!(f, "cannot write a spill file in {directory:?}: {source}")
            }
            Self::Read { directory, source } => {
                write!(f, "cannot read a spill file in {directory:?}: {source}")
            }
            Self::Damaged { directory, offset } => write!(
                f,
                "a spill file in {directory:?} is damaged: the block at byte {offset} is not what \
                 was written"
            ),
            Self::Truncated { directory, offset } => write!(
                f,
                "a spill file in {directory:?} is cut short at byte {offset}"
            ),
            Self::OutOfRange { start, end, len } => write!(
                f,
                "bytes {start}..{end} are not within a spill file of {len} bytes"
            ),
        }
    }
}

// The message already holds the system's, so `source` would have reporters print it twice.
impl Error for DiskError {}
