//! The requests that could not be answered at once, in the order in which they are served.

use std::mem;
use std::sync::Arc;

use crate::ledger::{GroupId, TaskId};
use crate::sync::Signal;

/// Who goes first. Within a rank, the older request does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    /// Memory is being spilled or evicted for it, or soon will be.
    Reclaiming,
    /// Its task would stay within its 1/N.
    Entitled,
    Borrowing,
    /// It is for no task and sets nothing aside: an admission, or a demand from the host.
    #[default]
    Aside,
}

/// The holders whose memory could serve a request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Scope {
    #[default]
    Pool,
    Group(GroupId),
    Task(TaskId),
}

/// What a request last made of its position.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Place {
    pub(super) rank: Rank,
    /// The bytes that later requests must leave for it.
    pub(super) need: usize,
    pub(super) scope: Scope,
    /// Whether it can only go on once those before it have, and so need not wake before.
    pub(super) in_line: bool,
    /// Whether it has waited so long that nobody may pass it.
    pub(super) overdue: bool,
}

impl Place {
    /// Whether moving to `next` could let another request go on.
    pub(super) fn yields_to_others(self, next: Self) -> bool {
        next.rank > self.rank || next.need < self.need || next.scope != self.scope
    }
}

#[derive(Debug)]
pub(super) struct Waiter {
    pub(super) ticket: u64,
    pub(super) task: Option<TaskId>,
    pub(super) group: Option<GroupId>,
    pub(super) place: Place,
    pub(super) signal: Arc<Signal>,
    /// Asleep, and not yet signalled.
    pub(super) parked: bool,
    /// Waiting for an offloaded job, which it must stop doing if its task is cancelled.
    pub(super) awaits_job: bool,
    /// The ledger's epoch when it last ignored the order and still could not go on.
    pub(super) stuck_at: Option<u64>,
    pub(super) verdict: Option<Verdict>,
}

/// Why a waiter was woken from a stall.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// It may ignore the order, once.
    Bypass,
    /// It must fail, and others hold the memory that it needs.
    Deadlock,
    /// It must fail, and no other task holds any.
    Exhausted,
}

/// Bytes that earlier requests have set aside.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Earmarks {
    pub(super) in_pool: usize,
    pub(super) in_group: usize,
}

#[derive(Debug, Default)]
pub(super) struct Queue {
    /// Sorted by rank, then ticket.
    pub(super) waiters: Vec<Waiter>,
    signals: Vec<Arc<Signal>>,
}

impl Queue {
    pub(super) fn is_empty(&self) -> bool {
        self.waiters.is_empty()
    }

    pub(super) fn insert(&mut self, waiter: Waiter) {
        let position = self.position(waiter.place.rank, waiter.ticket);
        self.waiters.insert(position, waiter);
    }

    pub(super) fn remove(&mut self, rank: Rank, ticket: u64) -> Waiter {
        let waiter = self.waiters.remove(self.position(rank, ticket));
        debug_assert_eq!(waiter.ticket, ticket);
        waiter
    }

    fn position(&self, rank: Rank, ticket: u64) -> usize {
        self.waiters
            .partition_point(|waiter| (waiter.place.rank, waiter.ticket) < (rank, ticket))
    }

    pub(super) fn before(&self, rank: Rank, ticket: u64) -> &[Waiter] {
        &self.waiters[..self.position(rank, ticket)]
    }

    /// What those before a request have set aside. One that `overtakes` leaves nothing for
    /// waiters that can only hope for a release, unless they are overdue and need no more than
    /// the given bytes: a waiter that needs more cannot be served until this request's task ends.
    pub(super) fn earmarks(
        &self,
        rank: Rank,
        ticket: u64,
        group: Option<GroupId>,
        overtakes: Option<usize>,
    ) -> Earmarks {
        let mut earmarks = Earmarks::default();
        for Waiter {
            place,
            group: theirs,
            ..
        } in self.before(rank, ticket)
        {
            let reclaiming = place.rank == Rank::Reclaiming;
            if !reclaiming && overtakes.is_some_and(|spare| !place.overdue || place.need > spare) {
                continue;
            }
            if reclaiming || place.scope == Scope::Pool {
                earmarks.in_pool = earmarks.in_pool.saturating_add(place.need);
            }
            if group.is_some()
                && *theirs == group
                && (reclaiming || !matches!(place.scope, Scope::Task(_)))
            {
                earmarks.in_group = earmarks.in_group.saturating_add(place.need);
            }
        }
        earmarks
    }

    pub(super) fn wake(&mut self, position: usize) {
        let waiter = &mut self.waiters[position];
        if mem::take(&mut waiter.parked) {
            self.signals.push(waiter.signal.clone());
        }
    }

    pub(super) fn wake_all(&mut self) {
        (0..self.waiters.len()).for_each(|position| self.wake(position));
        let busy = self.waiters.iter().filter(|waiter| waiter.awaits_job);
        self.signals
            .extend(busy.map(|waiter| waiter.signal.clone()));
    }

    /// Wakes those in line that `free` bytes would serve, the next one, and all that are not in line.
    pub(super) fn wake_for(&mut self, free: usize) {
        let mut left = Some(free);
        for position in 0..self.waiters.len() {
            let place = self.waiters[position].place;
            if left.is_some() || !place.in_line {
                self.wake(position);
            }
            if place.in_line {
                left = left.and_then(|left| left.checked_sub(place.need));
            }
        }
    }

    pub(super) fn take_signals(&mut self) -> Vec<Arc<Signal>> {
        mem::take(&mut self.signals)
    }
}
