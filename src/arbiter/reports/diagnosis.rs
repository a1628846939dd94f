//! Choosing the likeliest cause of a refusal. It reads the books and changes no answer.

use crate::arbiter::claim::Reach;
use crate::arbiter::plan::Goal;
use crate::arbiter::state::State;
use crate::error::{Bound, Diagnosis, Holder, OutOfMemory, Refusal};
use crate::ledger::{AccountId, Policy, TaskId};
use crate::report::HolderState;

/// A task is skewed if it holds this many times the median of the others. Spark's adaptive
/// execution has the same default for a partition (`skewJoin.skewedPartitionFactor`).
const SKEW_FACTOR: usize = 5;

/// An account with memory under the limit that refused.
#[derive(Clone, Copy)]
pub(super) struct Held {
    pub(super) account: AccountId,
    pub(super) bytes: usize,
    state: HolderState,
    task: Option<TaskId>,
    /// The diagnosis if holders like this one are to blame.
    fault: Diagnosis,
}

impl Held {
    pub(super) fn new(
        books: &State,
        account: AccountId,
        task: Option<TaskId>,
        bytes: usize,
        state: HolderState,
    ) -> Self {
        let has_setback = || books.spillers[&account].setback.is_some();
        let fault = match state {
            HolderState::Unspillable | HolderState::Poisoned => Diagnosis::Unspillable,
            HolderState::Leaked => Diagnosis::Leaked,
            HolderState::Cached => Diagnosis::PinnedCache,
            HolderState::Spillable | HolderState::Busy if has_setback() => {
                Diagnosis::FruitlessSpills
            }
            HolderState::Busy | HolderState::Spilling => Diagnosis::Busy,
            HolderState::Spillable => Diagnosis::Crowded,
        };
        Self {
            account,
            bytes,
            state,
            task,
            fault,
        }
    }

    pub(super) fn holder(&self, state: &State) -> Holder {
        Holder {
            label: state.ledger.label(self.account),
            bytes: self.bytes,
            state: self.state,
        }
    }
}

/// Fills in the error's diagnosis and suspect, from its other figures and all the holders.
pub(super) fn diagnose(
    error: &mut OutOfMemory,
    state: &State,
    goal: &Goal,
    reach: Reach,
    holders: &[Held],
) {
    let mut diagnosis = Case {
        error,
        state,
        goal,
        reach,
        holders,
    }
    .diagnosis();
    let held_by_a_task = matches!(
        diagnosis,
        Diagnosis::Unspillable | Diagnosis::Busy | Diagnosis::FruitlessSpills | Diagnosis::Crowded
    );
    let skewed = held_by_a_task
        .then(|| skewed_task(state, holders, error.limit))
        .flatten();
    if skewed.is_some() {
        diagnosis = Diagnosis::SkewedTask;
    }
    let suspects = holders.iter().filter(|held| match diagnosis {
        Diagnosis::SkewedTask => held.task == skewed,
        Diagnosis::ProtectedCache => held.task.is_none(),
        Diagnosis::HeldByTasks => held.task.is_some(),
        Diagnosis::Crowded => false,
        _ => held.fault == diagnosis,
    });
    error.diagnosis = diagnosis;
    error.suspect = suspects
        .max_by_key(|held| held.bytes)
        .map(|held| held.holder(state));
}

struct Case<'a> {
    error: &'a OutOfMemory,
    state: &'a State,
    goal: &'a Goal,
    reach: Reach,
    holders: &'a [Held],
}

impl Case<'_> {
    fn diagnosis(&self) -> Diagnosis {
        let needed = self.error.requested.saturating_sub(self.error.available);
        match self.goal {
            _ if self.error.refusal == Refusal::TooLarge => Diagnosis::RequestTooLarge,
            _ if needed == 0 => Diagnosis::SetAside,
            Goal::Storage(_) => self.for_a_cache(),
            _ => self.for_execution(needed),
        }
    }

    fn held(&self, fault: Diagnosis) -> usize {
        let holders = self.holders.iter();
        let at_fault = holders.filter(|held| held.fault == fault);
        at_fault.map(|held| held.bytes).sum()
    }

    fn for_a_cache(&self) -> Diagnosis {
        let error = self.error;
        if error.requested > self.state.ledger.totals.storage_ceiling() {
            // Even evicting every block would not do.
            if error.unmanaged > error.execution {
                Diagnosis::UndeclaredMemory
            } else {
                Diagnosis::HeldByTasks
            }
        } else if self.reach == Reach::Everything {
            Diagnosis::PinnedCache
        } else {
            Diagnosis::NotReclaimed
        }
    }

    fn for_execution(&self, needed: usize) -> Diagnosis {
        let (error, totals) = (self.error, &self.state.ledger.totals);
        let of_the_pool = matches!(error.bound, Bound::Pool | Bound::Share);
        let fixed = totals.policy == Policy::Static;
        if fixed && of_the_pool && error.requested > totals.execution_pool() {
            return Diagnosis::ProtectedCache;
        }
        let storage = if of_the_pool && !fixed {
            error.storage
        } else {
            0
        };
        let unmanaged = if of_the_pool && !fixed {
            error.unmanaged
        } else {
            0
        };
        let above_region = storage.saturating_sub(error.storage_region);
        let spillable = self.held(Diagnosis::Crowded);
        if spillable + above_region >= needed {
            match self.goal {
                // Admission counts this memory as room, unless it is promised.
                Goal::Admission(..) => return Diagnosis::SetAside,
                _ if self.reach != Reach::Everything => return Diagnosis::NotReclaimed,
                _ => {}
            }
        }
        // Memory that can go is to blame only if it would have been enough, since nothing is
        // reclaimed for a request that cannot then be served.
        let cache = if above_region >= needed && error.bound == Bound::Pool {
            (Diagnosis::PinnedCache, storage)
        } else {
            (Diagnosis::ProtectedCache, storage - above_region)
        };
        let mut blame = vec![cache, (Diagnosis::UndeclaredMemory, unmanaged)];
        if error.bound == Bound::Share {
            blame.push((Diagnosis::Crowded, error.execution));
        } else {
            blame.push((
                Diagnosis::Crowded,
                if spillable >= needed { spillable } else { 0 },
            ));
            let faults = [
                Diagnosis::Busy,
                Diagnosis::FruitlessSpills,
                Diagnosis::Leaked,
                Diagnosis::Unspillable,
            ];
            blame.extend(faults.map(|fault| (fault, self.held(fault))));
        }
        let worst = blame.into_iter().max_by_key(|&(_, bytes)| bytes);
        // With nobody to blame, the other tasks that are asking have shrunk this one's share.
        worst
            .filter(|&(_, bytes)| bytes > 0)
            .map_or(Diagnosis::Crowded, |(diagnosis, _)| diagnosis)
    }
}

/// The task that holds a quarter of `limit` and twice any other, if it dwarfs the median of
/// two or more others.
fn skewed_task(state: &State, holders: &[Held], limit: usize) -> Option<TaskId> {
    let mut by_task = vec![0; state.ledger.tasks.capacity()];
    for held in holders {
        if let Some(task) = held.task {
            by_task[task] += held.bytes;
        }
    }
    let (task, &most) = by_task.iter().enumerate().max_by_key(|&(_, bytes)| bytes)?;
    by_task[task] = 0;
    let mut others = by_task;
    others.retain(|&bytes| bytes > 0);
    if others.len() < 2 || most < limit / 4 || others.iter().any(|&bytes| bytes > most / 2) {
        return None;
    }
    let middle = others.len() / 2;
    let median = *others.select_nth_unstable(middle).1;
    (most / SKEW_FACTOR >= median).then_some(task)
}
