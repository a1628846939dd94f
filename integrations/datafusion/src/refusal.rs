//! Why a request was refused, as text: operators spill only on `ResourcesExhausted(String)`.

use std::cmp::Reverse;
use std::fmt::Write;

use pagepool::Error;
use pagepool::config::ByteSize;

use crate::books::Books;

/// Starts the message of a retryable refusal. No name comes before it, so none can imitate it.
pub(crate) const RETRYABLE: &str = "retryable: ";

/// The most holders that a message names, as in the pool's own errors.
const HOLDERS: usize = 5;

#[derive(Debug)]
pub(crate) enum Refusal {
    /// The operator should spill, or the query should fail, for want of memory.
    Memory { message: String, retryable: bool },
    /// Spilling would not help: the query was cancelled, say.
    Other(Error),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match error {
            // The pool cannot tell that the rest of a query will not release what it holds.
            Error::OutOfMemory(ref it) if it.held.saturating_add(it.requested) > it.limit => {
                Self::Memory {
                    message: error.to_string(),
                    retryable: false,
                }
            }
            // An operator can still spill itself when a native consumer could not.
            Error::OutOfMemory(_) | Error::SpillFailed { .. } => Self::Memory {
                message: error.to_string(),
                retryable: error.is_retryable(),
            },
            other => Self::Other(other),
        }
    }
}

impl Refusal {
    /// Tells an operator to spill while the pool still has room.
    pub(crate) fn for_headroom(books: &Books, query: u64, name: &str, bytes: usize) -> Self {
        let mut message = format!(
            "{name:?} of query {:?} asked for {}, and must spill to leave headroom",
            books.queries[&query].name,
            ByteSize(bytes)
        );
        let mut queries: Vec<_> = books.queries.values().filter(|it| it.held() > 0).collect();
        queries.sort_unstable_by_key(|it| Reverse(it.held()));
        for holder in queries.iter().take(HOLDERS) {
            let held = ByteSize(holder.held());
            let _ = write!(message, "\n  {held} held by query {:?}", holder.name);
        }
        Self::Memory {
            message,
            retryable: queries.len() > 1,
        }
    }

    /// Explains the pool's last answer to a query that was failed to end a stall.
    pub(crate) fn for_stall(error: Error) -> Self {
        match Self::from(error) {
            Self::Memory { message, retryable } => Self::Memory {
                message: format!("no holder can go on, so this query gives way: {message}"),
                retryable,
            },
            other => other,
        }
    }
}
