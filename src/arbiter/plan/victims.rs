//! The consumers that a request could spill.

use std::sync::Arc;

use super::{Search, Step};
use crate::arbiter::callbacks::Job;
use crate::arbiter::queue::Scope;
use crate::arbiter::state::State;
use crate::ledger::{AccountId, GroupId, Phase, TaskId};

#[derive(Clone, Copy, Debug)]
pub(super) struct Candidate {
    pub(super) account: AccountId,
    pub(super) task: TaskId,
    pub(super) group: Option<GroupId>,
    pub(super) held: usize,
    pub(super) phase: Phase,
}

impl Candidate {
    pub(super) fn is_in(&self, scope: Scope) -> bool {
        match scope {
            Scope::Pool => true,
            Scope::Group(group) => self.group == Some(group),
            Scope::Task(task) => self.task == task,
        }
    }

    pub(super) fn spill(&self, state: &State, bytes: usize) -> Step {
        Step::Run(Job::Spill {
            victim: state.spillers[&self.account].victim.clone(),
            bytes,
        })
    }
}

/// Every consumer with a callback, whatever it holds.
pub(super) fn all(state: &State) -> impl Iterator<Item = Candidate> {
    state
        .spillers
        .keys()
        .filter_map(|&account| candidate(state, account))
}

pub(super) fn candidate(state: &State, account: AccountId) -> Option<Candidate> {
    state.spillers.get(&account)?;
    let books = &state.ledger.accounts[account];
    let (task, phase) = (books.role.task()?, books.meter.occupancy.phase());
    let group = state.ledger.tasks[task].group;
    (phase != Phase::Poisoned).then_some(Candidate {
        account,
        task,
        group,
        held: books.tally.booked,
        phase,
    })
}

impl Search {
    /// The consumers that hold something and have not been struck off since `ticket`. Learns of any
    /// spill that failed meanwhile, whoever ran it.
    pub(super) fn candidates(&mut self, state: &State, ticket: u64) -> Vec<Candidate> {
        let mut candidates = Vec::new();
        for (&account, spiller) in &state.spillers {
            let held = state.ledger.accounts[account].tally.booked;
            let setback = spiller
                .setback
                .as_ref()
                .filter(|setback| setback.serial > ticket);
            if let Some(cause) = setback.and_then(|setback| setback.cause.as_ref()) {
                self.failure
                    .get_or_insert_with(|| (state.ledger.label(account), cause.clone()));
            } else if held > setback.map_or(0, |setback| setback.held) {
                candidates.extend(candidate(state, account));
            }
        }
        candidates
    }

    /// Asks a busy consumer's owner to spill, until this claim ends. Returns false if it is no
    /// longer busy, in which case its unlocking has woken nobody.
    pub(super) fn flag(&mut self, state: &State, victim: &Candidate, bytes: usize) -> bool {
        let meter = &state.ledger.accounts[victim.account].meter;
        if !self
            .flagged
            .iter()
            .any(|flagged| Arc::ptr_eq(flagged, meter))
        {
            self.flagged.push(meter.clone());
        }
        meter.occupancy.flag(bytes.max(1))
    }
}
