//! What can go wrong with spill files.

use std::error::Error;
use std::path::PathBuf;
use std::{fmt, io};

/// A failure to set up, write or read spill files.
///
/// It converts to an [`io::Error`] of a matching kind and back, and keeps its variant on the way.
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
    /// A writer or a reader was given no buffer, or one that is too small.
    BufferTooSmall {
        /// The size of the buffer, or zero if there was none.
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
    /// Any other I/O error, such as the end of a file in the middle of `read_exact`.
    Io(io::Error),
}

impl DiskError {
    /// The kind of [`io::Error`] that this converts to.
    pub fn kind(&self) -> io::ErrorKind {
        match self {
            Self::Directory { source, .. }
            | Self::Write { source, .. }
            | Self::Read { source, .. }
            | Self::Io(source) => source.kind(),
            Self::RamBacked { .. }
            | Self::TooFewDescriptors { .. }
            | Self::BufferTooSmall { .. }
            | Self::OutOfRange { .. } => io::ErrorKind::InvalidInput,
            Self::QuotaExceeded { .. } => io::ErrorKind::QuotaExceeded,
            Self::Full { .. } => io::ErrorKind::StorageFull,
            // Not `UnexpectedEof`, which record loops commonly take for a clean end.
            Self::Damaged { .. } | Self::Truncated { .. } => io::ErrorKind::InvalidData,
        }
    }
}

/// Copies of a system error keep its code, or else its kind and its message.
impl Clone for DiskError {
    fn clone(&self) -> Self {
        let copy = |error: &io::Error| match error.raw_os_error() {
            Some(code) => io::Error::from_raw_os_error(code),
            None => io::Error::new(error.kind(), error.to_string()),
        };
        match *self {
            Self::Directory {
                ref directory,
                ref source,
            } => Self::Directory {
                directory: directory.clone(),
                source: copy(source),
            },
            Self::RamBacked { ref directory } => Self::RamBacked {
                directory: directory.clone(),
            },
            Self::TooFewDescriptors {
                budget,
                directories,
            } => Self::TooFewDescriptors {
                budget,
                directories,
            },
            Self::BufferTooSmall { size, minimum } => Self::BufferTooSmall { size, minimum },
            Self::QuotaExceeded {
                requested,
                used,
                quota,
            } => Self::QuotaExceeded {
                requested,
                used,
                quota,
            },
            Self::Full {
                ref directory,
                ref source,
            } => Self::Full {
                directory: directory.clone(),
                source: copy(source),
            },
            Self::Write {
                ref directory,
                ref source,
            } => Self::Write {
                directory: directory.clone(),
                source: copy(source),
            },
            Self::Read {
                ref directory,
                ref source,
            } => Self::Read {
                directory: directory.clone(),
                source: copy(source),
            },
            Self::Damaged {
                ref directory,
                offset,
            } => Self::Damaged {
                directory: directory.clone(),
                offset,
            },
            Self::Truncated {
                ref directory,
                offset,
            } => Self::Truncated {
                directory: directory.clone(),
                offset,
            },
            Self::OutOfRange { start, end, len } => Self::OutOfRange { start, end, len },
            Self::Io(ref source) => Self::Io(copy(source)),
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
            Self::Io(source) => source.fmt(f),
        }
    }
}

// The message already holds the system's, so `source` would have reporters print it twice.
impl Error for DiskError {}

impl From<DiskError> for io::Error {
    fn from(error: DiskError) -> Self {
        match error {
            DiskError::Io(source) => source,
            error => Self::new(error.kind(), error),
        }
    }
}

impl From<io::Error> for DiskError {
    fn from(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(Self::Io)
    }
}
