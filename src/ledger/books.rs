//! The ledger's record of each group, task and account. *Booked* bytes include leased slack.

use std::panic::Location;
use std::sync::Arc;

use super::meter::Meter;
use crate::report::Activity;

pub(crate) type GroupId = usize;
pub(crate) type TaskId = usize;
pub(crate) type AccountId = usize;
/// The place in the user's code that made a reservation or page.
pub(crate) type Site = &'static Location<'static>;

/// What groups, tasks and accounts all keep.
#[derive(Debug)]
pub(crate) struct Tally {
    pub(crate) name: Arc<str>,
    /// Unlike an id, never reused; a larger one is younger.
    pub(crate) serial: u64,
    pub(crate) booked: usize,
    pub(crate) peak: usize,
    /// Boxed when it is first written, as most never spill or wait.
    pub(super) activity: Option<Box<Activity>>,
}

impl Tally {
    pub(crate) fn activity(&self) -> Activity {
        self.activity.as_deref().copied().unwrap_or_default()
    }

    pub(super) fn record_peak(&mut self) {
        self.peak = self.peak.max(self.booked);
    }
}

#[derive(Debug)]
pub(crate) struct GroupBooks {
    pub(crate) tally: Tally,
    pub(crate) limit: usize,
    /// The room that admission keeps for it.
    pub(crate) expected: usize,
    /// Its tasks that hold memory.
    pub(crate) holders: usize,
    pub(crate) cancelled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    Running,
    Cancelled,
    Finished,
}

#[derive(Debug)]
pub(crate) struct TaskBooks {
    pub(crate) tally: Tally,
    pub(crate) group: Option<GroupId>,
    pub(crate) limit: usize,
    pub(crate) drivers: usize,
    pub(crate) status: Status,
    /// Whether it counts towards N.
    pub(crate) active: bool,
    /// Its requests that have begun and not ended.
    pub(crate) asking: usize,
    pub(crate) accounts: Vec<AccountId>,
    pub(super) wide_leases: usize,
    pub(super) pockets: usize,
}

/// Whose memory an account holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Execution(TaskId),
    Storage,
    Unroll,
}

impl Role {
    pub(crate) fn task(self) -> Option<TaskId> {
        match self {
            Self::Execution(task) => Some(task),
            Self::Storage | Self::Unroll => None,
        }
    }
}

#[derive(Debug)]
pub(crate) struct AccountBooks {
    pub(crate) tally: Tally,
    pub(crate) role: Role,
    pub(crate) meter: Arc<Meter>,
    /// Bytes held by the place that took them, while leaks are tracked.
    pub(crate) sites: Vec<(Site, usize)>,
    /// All that it has been granted outside its own callbacks, wrapping. Taken from `tally.booked`,
    /// it leaves a figure that only those callbacks and releases move.
    pub(crate) granted: usize,
    /// `tally.booked`, by kind.
    pub(super) booked: [usize; 2],
    /// Where each kind's lease stands in the lists of open ones.
    pub(super) listed: [Option<(Width, u32)>; 2],
    /// Where its pocket stands among the unsettled ones.
    pub(super) pocket: Option<u32>,
    /// Where it stands in its task's `accounts`.
    pub(super) position: usize,
}

/// Whether peaks may include a lease's slack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Width {
    /// No wider than the pool's lease size, so it stays open while peaks rise.
    Narrow,
    /// Recalled before any peak rises.
    Wide,
}
