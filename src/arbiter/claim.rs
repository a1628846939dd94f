//! The slow path. A claim plans a step under the lock, carries it out with no lock, and repeats.
//! Blocking and async callers differ only in how they run a job and how they sleep.

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::callbacks::{self, Job, Reclaimed};
use super::offload::Offloaded;
use super::plan::{Goal, Search, Step, Turn};
use super::queue::{Verdict, Waiter};
use super::state::State;
use super::{Arbiter, reports};
use crate::error::{Error, Refusal, Result};
use crate::ledger::Status;
use crate::report::Event;
use crate::sync::{Signal, now};

/// How long a request holds out for a good victim that is busy, and how long a waiting holder keeps
/// its place in line. An operator's batch takes well under this, and a query well over.
const PATIENCE: Duration = Duration::from_millis(100);

/// How long a borrower lets later requests that are within their share go first. Without an end to
/// that, a stream of small tasks would starve it.
const DEFERENCE: Duration = Duration::from_secs(1);

/// What a request may do to get its memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    /// Take what is free and not set aside for a waiter.
    Free,
    /// Take what is free, even if it is set aside: the waiters depend on this callback.
    Nested,
    /// Evict, spill and wait.
    Everything,
}

pub(crate) struct Claim<'a> {
    arbiter: &'a Arc<Arbiter>,
    goal: Goal,
    reach: Reach,
    timeout: Duration,
    /// Zero until the first step.
    ticket: u64,
    /// When it joined the queue, and what wakes it, while it is there.
    queued: Option<(Instant, Arc<Signal>)>,
    slept: Option<Duration>,
    /// Whether its jobs run on another thread.
    offloads: bool,
    search: Search,
}

/// What to do with the lock dropped.
enum Next {
    Done(Result<usize>),
    Survey,
    Run(Job),
    Sleep(Arc<Signal>, Option<Instant>),
}

impl<'a> Claim<'a> {
    pub(crate) fn new(
        arbiter: &'a Arc<Arbiter>,
        goal: Goal,
        reach: Reach,
        timeout: Option<Duration>,
    ) -> Self {
        let timeout = timeout.unwrap_or(arbiter.settings.timeout);
        Self {
            arbiter,
            goal,
            reach,
            timeout,
            ticket: 0,
            queued: None,
            slept: None,
            offloads: false,
            search: Search::default(),
        }
    }

    /// Returns the bytes granted, or for a demand, the bytes freed.
    pub(crate) fn run(mut self) -> Result<usize> {
        loop {
            match self.advance() {
                Next::Done(result) => return result,
                Next::Survey => self.survey(),
                Next::Run(job) => self.search.absorb(job.run(self.arbiter)),
                Next::Sleep(signal, until) => {
                    let began = now();
                    signal.wait(until);
                    *self.slept.get_or_insert_default() += now() - began;
                }
            }
        }
    }

    pub(crate) async fn run_async(mut self) -> Result<usize> {
        self.offloads = true;
        loop {
            match self.advance() {
                Next::Done(result) => return result,
                Next::Survey => self.survey(),
                Next::Run(job) => {
                    let reclaimed = self.await_job(job).await?;
                    self.search.absorb(reclaimed);
                }
                Next::Sleep(signal, until) => {
                    let began = now();
                    signal.wait_async(until).await;
                    *self.slept.get_or_insert_default() += now() - began;
                }
            }
        }
    }

    /// The job may be stuck in the hook's queue or on a slow disk, so a task's request leaves it
    /// running if the deadline passes or the task is cancelled.
    async fn await_job(&self, job: Job) -> Result<Option<Reclaimed>> {
        let (since, signal) = self.queued.clone().expect("a claim with a job is queued");
        let arbiter = self.arbiter.clone();
        let job = Offloaded::start(self.arbiter, signal.clone(), move || job.run(&arbiter))?;
        let deadline = since
            .checked_add(self.timeout)
            .filter(|_| self.times_out_jobs());
        loop {
            signal.wait_async(deadline).await;
            if let Some(reclaimed) = job.outcome() {
                return reclaimed;
            }
            if deadline.is_some_and(|deadline| now() >= deadline)
                || self
                    .arbiter
                    .with(|state| self.check_status(state).is_some())
            {
                return Ok(None);
            }
        }
    }

    /// A timeout of zero forbids only sleeping, and the host and caches never sleep.
    fn times_out_jobs(&self) -> bool {
        !self.timeout.is_zero() && self.goal.task().is_some()
    }

    fn survey(&mut self) {
        if let Some(survey) = &mut self.search.survey {
            callbacks::survey(&mut survey.sources);
        }
    }

    fn advance(&mut self) -> Next {
        // Reading the clock is a system call on some machines.
        let now = now();
        // The signal may hold a waker, so its last reference must not be dropped under the lock.
        let _signal = self.queued.clone();
        let next = self.arbiter.with_exact(|state| self.step(state, now));
        if let Next::Done(result) = &next {
            self.report_wait();
            if let Err(Error::OutOfMemory(error)) = result {
                self.arbiter.emit(Event::Refused(error));
            }
        }
        next
    }

    fn step(&mut self, state: &mut State, now: Instant) -> Next {
        let waited = self
            .queued
            .as_ref()
            .map_or(Duration::ZERO, |(since, _)| now - *since);
        let task = self.goal.task();
        if self.ticket == 0 {
            self.ticket = state.ledger.next_serial();
            if let Some(task) = task {
                state.ledger.tasks[task].asking += 1;
                state.ledger.activate(task);
            }
        }
        let waiter = self
            .queued
            .as_ref()
            .map(|_| state.queue.remove(self.search.place.rank, self.ticket));
        let verdict = waiter.as_ref().and_then(|waiter| waiter.verdict);
        let expired = waited >= self.timeout;
        let turn = Turn {
            ticket: self.ticket,
            reach: self.reach,
            slept: self.slept.is_some(),
            patient: waited < PATIENCE && !expired && verdict.is_none(),
            defers: self.slept.is_none() || waited < DEFERENCE.min(self.timeout / 2),
            expired,
            bypass: verdict.is_some(),
        };
        self.search.place.overdue = waited >= self.timeout / 2;

        let step = self
            .check_status(state)
            .unwrap_or_else(|| self.goal.plan(state, turn, &mut self.search));
        let refusal = match (&step, verdict) {
            (Step::Refuse(refusal), _) => Some(*refusal),
            (Step::Wait, Some(Verdict::Deadlock)) => Some(Refusal::Deadlock),
            (Step::Wait, Some(Verdict::Exhausted)) => Some(self.refusal_when_alone(state)),
            (Step::Wait, _) if expired => Some(Refusal::TimedOut),
            (Step::Run(_), _) if expired && self.times_out_jobs() => Some(Refusal::TimedOut),
            _ => None,
        };
        if let Some(refusal) = refusal {
            let error = match self.search.failure.clone() {
                Some((consumer, cause)) if refusal != Refusal::TooLarge => Error::SpillFailed {
                    consumer: consumer.into(),
                    cause,
                },
                _ => reports::refuse(state, &self.goal, &self.search, self.reach, refusal),
            };
            self.end(state, false, refusal == Refusal::TimedOut);
            return Next::Done(Err(error));
        }
        let (since, signal) = match step {
            Step::Grant(bytes) => {
                self.end(state, true, false);
                return Next::Done(Ok(bytes));
            }
            Step::Fail(error) => {
                self.end(state, false, true);
                return Next::Done(Err(error));
            }
            _ => self
                .queued
                .get_or_insert_with(|| (now, Arc::default()))
                .clone(),
        };

        // A survey that predates a change in the caches is no ground for sleeping.
        let stale = self
            .search
            .survey
            .as_ref()
            .and_then(|survey| survey.epoch)
            .is_some_and(|epoch| epoch != state.cache_epoch);
        let parked = matches!(step, Step::Wait) && !stale;
        let stuck_at = waiter.as_ref().and_then(|waiter| waiter.stuck_at);
        // Those behind it may now be first, or have less set aside before them.
        state.ledger.eased |=
            waiter.is_some_and(|waiter| waiter.place.yields_to_others(self.search.place));
        state.queue.insert(Waiter {
            ticket: self.ticket,
            task,
            group: task.and_then(|task| state.ledger.tasks[task].group),
            place: self.search.place,
            signal: signal.clone(),
            parked,
            awaits_job: self.offloads && matches!(step, Step::Run(_)),
            stuck_at: if parked && turn.bypass {
                Some(state.ledger.epoch)
            } else {
                stuck_at
            },
            // A verdict outlasts a survey, but a spill or an eviction changes the case.
            verdict: verdict.filter(|&verdict| {
                !parked && (verdict == Verdict::Bypass || !matches!(step, Step::Run(_)))
            }),
        });
        match step {
            Step::Run(job) => Next::Run(job),
            Step::Wait if parked => {
                self.search.survey = None;
                let alarm = [PATIENCE, DEFERENCE, self.timeout / 2, self.timeout]
                    .into_iter()
                    .filter(|&alarm| alarm > waited)
                    .min();
                Next::Sleep(signal, alarm.and_then(|alarm| since.checked_add(alarm)))
            }
            _ => {
                self.search.begin_survey(state, &self.goal);
                Next::Survey
            }
        }
    }

    /// No other task holds memory, but pinned blocks and undeclared use may yet go away.
    fn refusal_when_alone(&self, state: &State) -> Refusal {
        let (ledger, totals) = (&state.ledger, &state.ledger.totals);
        let unprotected = totals
            .limit
            .saturating_sub(totals.storage.min(totals.region));
        let could_fit = |task| {
            let held = ledger.tasks[task].tally.booked;
            held.saturating_add(self.goal.least()) <= ledger.hard_limit(task).min(unprotected)
        };
        if totals.lends() && self.goal.task().is_some_and(could_fit) {
            Refusal::Unavailable
        } else {
            Refusal::Exhausted
        }
    }

    fn check_status(&self, state: &State) -> Option<Step> {
        let books = &state.ledger.tasks[self.goal.task()?];
        let task = || books.tally.name.clone();
        match books.status {
            Status::Running => None,
            // A spill that others depend on must be able to finish.
            _ if self.reach == Reach::Nested => None,
            Status::Cancelled => Some(Step::Fail(Error::Cancelled { task: task() })),
            Status::Finished => Some(Step::Fail(Error::TaskFinished { task: task() })),
        }
    }

    /// Closes the claim, which is already out of the queue.
    fn end(&mut self, state: &mut State, granted: bool, abandoned: bool) {
        let ledger = &mut state.ledger;
        ledger.eased |= self.queued.take().is_some();
        for meter in self.search.flagged.drain(..) {
            meter.occupancy.unflag();
            // Another waiter may have wanted the same victim.
            state.queue.wake_all();
        }
        let Some((account, kind)) = self.goal.account() else {
            return;
        };
        ledger.record_peaks(account);
        if let Some(slept) = self.slept {
            ledger.record_activity(account, |activity| {
                activity.waits += 1;
                activity.wait_time += slept;
            });
        }
        let got = mem::take(&mut self.search.got);
        if let Some(task) = self.goal.task() {
            ledger.tasks[task].asking -= 1;
            // Spark goes on counting a task that it has answered with nothing.
            if abandoned || ledger.totals.lends() {
                ledger.deactivate_if_empty(task);
            }
        }
        if !granted && got > 0 {
            ledger.unbook(account, kind, got);
        }
    }

    fn report_wait(&self) {
        if let Some(duration) = self.slept.filter(|_| self.arbiter.is_listening()) {
            let asker = self.arbiter.with_ledger(|ledger| self.goal.label(ledger));
            self.arbiter.emit(Event::Waited {
                asker: &asker,
                requested: self.goal.least(),
                duration,
            });
        }
    }
}

/// A dropped future gives back its place and any partial grant.
impl Drop for Claim<'_> {
    fn drop(&mut self) {
        if self.queued.is_some() {
            let _waiter = self.arbiter.with(|state| {
                // Its signal holds a waker, which must be dropped outside the lock.
                let waiter = state.queue.remove(self.search.place.rank, self.ticket);
                self.end(state, false, true);
                waiter
            });
            self.report_wait();
        }
    }
}
