//! Deciding a claim's next step, on exact figures, under the lock.

mod cooperative;
mod host;
mod spark;
mod storage;
mod victims;

use std::sync::Arc;

pub(super) use host::{flag_for_overdraft, obtainable};

use super::Request;
use super::callbacks::{Job, Reclaimed, Source};
use super::claim::Reach;
use super::queue::Place;
use super::state::State;
use crate::error::{Error, Refusal};
use crate::ledger::{AccountId, GroupId, Kind, Ledger, Meter, TaskId};
use crate::report::Label;

/// Memory that an account wants.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ask {
    account: AccountId,
    kind: Kind,
    request: Request,
}

/// What a claim is for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Goal {
    Execution(TaskId, Ask),
    Storage(Ask),
    /// Room for a new query.
    Admission(GroupId, usize),
    /// Free this many bytes, for the host.
    Reclaim(usize),
    /// Bring the pool within its limit.
    FitLimit,
}

/// How a claim stands at this step.
#[derive(Clone, Copy, Debug)]
pub(super) struct Turn {
    pub(super) ticket: u64,
    pub(super) reach: Reach,
    pub(super) slept: bool,
    /// It would rather wait a little than settle for a poor victim.
    pub(super) patient: bool,
    /// If it is borrowing, it still ranks behind those that are not.
    pub(super) defers: bool,
    /// It will be refused rather than sleep.
    pub(super) expired: bool,
    /// Everything has stalled, so it may ignore the order.
    pub(super) bypass: bool,
}

pub(super) enum Step {
    /// The bytes are booked.
    Grant(usize),
    Refuse(Refusal),
    Fail(Error),
    /// Ask the caches what they could evict, and plan again.
    Survey,
    Run(Job),
    Wait,
}

/// What a claim remembers between steps.
#[derive(Default)]
pub(super) struct Search {
    pub(super) place: Place,
    /// Bytes booked so far. Only Spark's rules grant piece by piece.
    pub(super) got: usize,
    pub(super) survey: Option<Survey>,
    /// Busy consumers that it has asked to spill.
    pub(super) flagged: Vec<Arc<Meter>>,
    /// The first callback that failed it.
    pub(super) failure: Option<(Label, Arc<Error>)>,
    pub(super) jobs_run: usize,
    freed: usize,
    last_freed: usize,
    /// Whether the last job was an eviction.
    evicting: bool,
    spark: spark::Progress,
}

#[derive(Default)]
pub(super) struct Survey {
    /// The caches' epoch when it began. With none it is never stale, so a failure is not repeated.
    pub(super) epoch: Option<u64>,
    pub(super) sources: Vec<Source>,
}

impl Goal {
    pub(super) fn charge(
        account: AccountId,
        task: Option<TaskId>,
        kind: Kind,
        request: Request,
    ) -> Self {
        let ask = Ask {
            account,
            kind,
            request,
        };
        task.map_or(Self::Storage(ask), |task| Self::Execution(task, ask))
    }

    pub(super) fn task(&self) -> Option<TaskId> {
        match *self {
            Self::Execution(task, _) => Some(task),
            _ => None,
        }
    }

    pub(super) fn account(&self) -> Option<(AccountId, Kind)> {
        match self {
            Self::Execution(_, ask) | Self::Storage(ask) => Some((ask.account, ask.kind)),
            _ => None,
        }
    }

    pub(super) fn least(&self) -> usize {
        match *self {
            Self::Execution(_, ask) | Self::Storage(ask) => ask.request.least,
            Self::Admission(_, bytes) | Self::Reclaim(bytes) => bytes,
            Self::FitLimit => 0,
        }
    }

    pub(super) fn label(&self, ledger: &Ledger) -> Label {
        match *self {
            Self::Execution(_, ask) | Self::Storage(ask) => ledger.label(ask.account),
            Self::Admission(group, _) => Label {
                name: ledger.groups[group].tally.name.clone(),
                task: None,
            },
            Self::Reclaim(_) | Self::FitLimit => Label {
                name: "host".into(),
                task: None,
            },
        }
    }

    pub(super) fn plan(&self, state: &mut State, turn: Turn, search: &mut Search) -> Step {
        match *self {
            Self::Execution(task, ask) if state.ledger.totals.lends() => {
                cooperative::plan(state, task, ask, turn, search)
            }
            Self::Execution(task, ask) => spark::plan(state, task, ask, turn, search),
            Self::Storage(ask) => storage::plan(state, ask, turn, search),
            Self::Admission(group, bytes) => host::admit(state, group, bytes, turn, search),
            Self::Reclaim(bytes) => host::reclaim(
                state,
                bytes.saturating_sub(search.freed),
                false,
                turn,
                search,
            ),
            Self::FitLimit => {
                host::reclaim(state, state.ledger.totals.excess(), true, turn, search)
            }
        }
    }
}

impl Ask {
    fn book(&self, ledger: &mut Ledger, reach: Reach, bytes: usize) {
        match reach {
            Reach::Nested => ledger.book(self.account, self.kind, bytes),
            _ => ledger.book_grant(self.account, self.kind, bytes),
        }
    }

    fn grant(&self, ledger: &mut Ledger, reach: Reach, bytes: usize) -> Step {
        self.book(ledger, reach, bytes);
        Step::Grant(bytes)
    }
}

impl Search {
    pub(super) fn begin_survey(&mut self, state: &State, goal: &Goal) {
        let sources = state.caches.iter().map(|(&account, cache)| {
            let tally = &state.ledger.accounts[account].tally;
            let spared_group = match goal {
                Goal::Storage(ask)
                    if ask.account == account || Some(ask.account) == cache.unroll =>
                {
                    ask.request.spared_group
                }
                _ => None,
            };
            Source {
                account,
                serial: tally.serial,
                evictor: cache.evictor.clone(),
                spared_group,
                evictable: tally.booked,
            }
        });
        self.survey = Some(Survey {
            epoch: Some(state.cache_epoch),
            sources: sources.collect(),
        });
    }

    /// What the caches could evict, or `None` if they have yet to be asked.
    fn evictable(&self, state: &State) -> Option<usize> {
        match &self.survey {
            _ if state.ledger.totals.storage == state.ledger.totals.unroll => Some(0),
            Some(survey) => Some(survey.sources.iter().map(|source| source.evictable).sum()),
            None => None,
        }
    }

    /// What the caches could evict without going into the protected region.
    fn evictable_above_region(&self, state: &State) -> Option<usize> {
        match state
            .ledger
            .totals
            .storage
            .saturating_sub(state.ledger.totals.region)
        {
            0 => Some(0),
            above => Some(self.evictable(state)?.min(above)),
        }
    }

    fn evict(&mut self, bytes: usize) -> Step {
        // This leaves the survey empty: if it comes to nothing, it is not tried again until the
        // caches change, as they do when a block that was pinned just in time is unpinned.
        let survey = self.survey.get_or_insert_default();
        let sources = std::mem::take(&mut survey.sources);
        self.evicting = true;
        Step::Run(Job::Evict { sources, bytes })
    }

    pub(super) fn absorb(&mut self, reclaimed: Option<Reclaimed>) {
        self.jobs_run += usize::from(reclaimed.is_some());
        let Reclaimed { freed, failure } = reclaimed.unwrap_or_default();
        if std::mem::take(&mut self.evicting) {
            if failure.is_some() {
                self.survey = Some(Survey::default());
            } else if freed > 0 {
                self.survey = None;
            }
        }
        self.freed += freed;
        self.last_freed = freed;
        self.failure = self.failure.take().or(failure);
    }
}
