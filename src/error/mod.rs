//! Everything that can go wrong, as values that name their cause.

mod diagnosis;
mod disk;
mod out_of_memory;

use std::sync::Arc;
use std::{fmt, io};

pub use diagnosis::Diagnosis;
pub use disk::DiskError;
pub use out_of_memory::{Bound, Holder, OutOfMemory, Refusal};

use crate::config::{ByteSize, ConfigError};
use crate::report::Label;

/// The result of a call into this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. A failed call leaves nothing charged.
///
/// The message includes that of any wrapped error.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// The pool refused a request.
    OutOfMemory(Box<OutOfMemory>),
    /// The task or its group was cancelled.
    Cancelled {
        /// The task's name.
        task: Arc<str>,
    },
    /// Memory was asked for after [`finish`](crate::TaskMemoryManager::finish).
    TaskFinished {
        /// The task's name.
        task: Arc<str>,
    },
    /// A callback or the holder of a guard panicked, or a guard was forgotten.
    Poisoned(Box<Label>),
    /// A spill or an eviction failed, and nothing else could make room.
    SpillFailed {
        /// Whose callback failed.
        consumer: Box<Label>,
        /// What it returned. Several requests may have depended on the one spill.
        cause: Arc<Error>,
    },
    /// The pool granted a page, but the allocator could not supply it.
    Allocation {
        /// The page's size.
        size: usize,
        /// The allocator's error.
        cause: io::Error,
    },
    /// A page of no bytes was asked for.
    ZeroSize,
    /// A page larger than the largest allowed was asked for.
    PageTooLarge {
        /// The bytes asked for.
        size: usize,
        /// The largest page.
        limit: usize,
    },
    /// A write does not fit in what is left of a page.
    PageFull {
        /// The bytes to be written.
        size: usize,
        /// The bytes left.
        remaining: usize,
    },
    /// All 8,192 page numbers of the task are in use.
    PageTableFull,
    /// An address is stale, from another table, or reaches past the written bytes of its page.
    BadAddress {
        /// The address, as its 64 bits.
        address: u64,
        /// The bytes wanted there.
        len: usize,
    },
    /// A value does not fit its field of an address, a packed pointer or a record header.
    FieldOverflow {
        /// What the value is, such as `offset` or `partition`.
        field: &'static str,
        /// The value.
        value: u64,
        /// The most that fits.
        limit: u64,
    },
    /// More was taken out of a reservation than it holds.
    ReleaseTooLarge {
        /// The bytes to be taken out.
        size: usize,
        /// The bytes held.
        held: usize,
    },
    /// Memory was moved to another pool, or a page was put in another task's table.
    ForeignMemory,
    /// Spill files could not be set up, written or read.
    Disk(Box<DiskError>),
    /// A setting is not valid.
    Config(Box<ConfigError>),
    /// Any other failure of a callback.
    Io(io::Error),
}

impl Error {
    /// Whether the same work may succeed once other tasks have released memory.
    #[must_use]
    pub fn is_retryable(&self) -> bool {
        matches!(self, Self::OutOfMemory(error) if error.is_retryable())
    }

    /// The error behind any failed spills, or this one.
    #[must_use]
    pub fn root_cause(&self) -> &Self {
        match self {
            Self::SpillFailed { cause, .. } => cause.root_cause(),
            other => other,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OutOfMemory(error) => error.fmt(f),
            Self::Cancelled { task } => write!(f, "task {task:?} was cancelled"),
            Self::TaskFinished { task } => write!(f, "task {task:?} has already finished"),
            Self::Poisoned(who) => write!(f, "{who} was poisoned by a panic or a lost guard"),
            Self::SpillFailed { consumer, cause } => {
                write!(f, "could not spill {consumer}: {cause}")
            }
            Self::Allocation { size, cause } => write!(
                f,
                "the allocator could not supply a page of {} that the pool had granted: {cause}; \
                 check `ulimit -v`, vm.overcommit_memory and the mapping limit, vm.max_map_count",
                ByteSize(*size)
            ),
            Self::ZeroSize => f.write_str("a page must hold at least one byte"),
            Self::PageTooLarge { size, limit } => {
                write!(f, "a page of {size} bytes is over the limit of {limit}")
            }
            Self::PageFull { size, remaining } => {
                write!(f, "{size} bytes do not fit in a page with {remaining} left")
            }
            Self::PageTableFull => f.write_str(
                "the task's 8192 page numbers are all in use; spill, or use larger pages",
            ),
            Self::BadAddress { address, len } => write!(
                f,
                "address {address:#018x} is stale, or does not have {len} written bytes in this table"
            ),
            Self::FieldOverflow {
                field,
                value,
                limit,
            } => {
                write!(f, "{field} {value} is over the limit of {limit}")
            }
            Self::ReleaseTooLarge { size, held } => {
                write!(f, "cannot take {size} bytes out of a reservation of {held}")
            }
            Self::ForeignMemory => f.write_str("the memory belongs to another pool or task"),
            Self::Disk(error) => error.fmt(f),
            Self::Config(error) => error.fmt(f),
            Self::Io(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for Error {}

impl From<ConfigError> for Error {
    fn from(error: ConfigError) -> Self {
        Self::Config(Box::new(error))
    }
}

impl From<DiskError> for Error {
    fn from(error: DiskError) -> Self {
        Self::Disk(Box::new(error))
    }
}

/// Unwraps an error of this crate that came through [`io::Write`] or [`io::Read`].
impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        error.downcast::<Self>().unwrap_or_else(Self::Io)
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Io(error) => error,
            Error::OutOfMemory(_) => Self::new(io::ErrorKind::OutOfMemory, error),
            Error::Disk(ref disk) => Self::new(disk.kind(), error),
            _ => Self::other(error),
        }
    }
}

/// An error, with the value that the call could not take. `?` keeps the error and drops the value.
pub struct Rejected<T> {
    /// Why the call failed.
    pub error: Error,
    /// What was passed in, unchanged.
    pub value: T,
}

impl<T> fmt::Debug for Rejected<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rejected")
            .field("error", &self.error)
            .finish_non_exhaustive()
    }
}

impl<T> fmt::Display for Rejected<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<T> std::error::Error for Rejected<T> {}

impl<T> From<Rejected<T>> for Error {
    fn from(rejected: Rejected<T>) -> Self {
        rejected.error
    }
}
