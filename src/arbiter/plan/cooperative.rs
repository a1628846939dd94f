//! Execution requests under the cooperative policy: lend what is idle, and take it back by spilling.

use std::cmp::Reverse;

use super::victims::Candidate;
use super::{Ask, Search, Step, Turn};
use crate::arbiter::claim::Reach;
use crate::arbiter::queue::{Earmarks, Rank, Scope};
use crate::arbiter::state::State;
use crate::error::Refusal;
use crate::ledger::{AccountId, Ledger, Phase, TaskId};

/// A spill is worth having if it is no more than this many times smaller than the best. A victim is
/// also asked for at least this fraction of what it holds. Both keep spills few and large.
const WORTHWHILE: usize = 4;

pub(super) fn plan(
    state: &mut State,
    task: TaskId,
    ask: Ask,
    turn: Turn,
    search: &mut Search,
) -> Step {
    let ledger = &state.ledger;
    let (most, least) = (ask.request.most, ask.request.least);
    let (books, totals) = (&ledger.tasks[task], &ledger.totals);
    let held = books.tally.booked;
    let standing = if held.saturating_add(least) <= totals.cap() || !turn.defers {
        Rank::Entitled
    } else {
        Rank::Borrowing
    };
    let rank = if search.place.rank == Rank::Reclaiming {
        Rank::Reclaiming
    } else {
        standing
    };

    // A waiter that cannot be served yet is waiting for holders to finish, and loses nothing by a
    // loan that can be spilled. So those pass it, but for a while keep their order once they wait.
    let helps = held > 0 || state.spillers.contains_key(&ask.account);
    let overtakes = helps && !(turn.slept && turn.patient) || turn.slept && turn.expired;
    let overtakes = overtakes.then(|| totals.capacity().saturating_sub(held));
    let earmarks = match turn.reach {
        Reach::Nested => Earmarks::default(),
        _ if turn.bypass => Earmarks::default(),
        Reach::Everything if is_waited_for(state, task, turn) => Earmarks::default(),
        _ => state
            .queue
            .earmarks(rank, turn.ticket, books.group, overtakes),
    };
    let situation = Situation {
        task,
        turn,
        earmarks,
    };
    let available = situation.available(ledger);
    search.place.scope = situation
        .shortfalls(ledger, least)
        .next()
        .map_or(Scope::Pool, |(scope, _)| scope);

    if least > ledger.hard_limit(task) {
        return Step::Refuse(Refusal::TooLarge);
    }
    if available >= most || turn.reach != Reach::Everything {
        if available < least {
            return Step::Refuse(Refusal::Unavailable);
        }
        return ask.grant(&mut state.ledger, turn.reach, available.min(most));
    }

    let mut candidates = search.candidates(state, turn.ticket);
    // A consumer that asks while it is locked cannot be spilled for that request.
    candidates.retain(|victim| victim.account != ask.account || victim.phase != Phase::Busy);
    for target in [most, least] {
        if available >= target {
            return ask.grant(&mut state.ledger, turn.reach, available);
        }
        match situation.reclaim(state, target, &candidates, search) {
            Some(Step::Wait) if available >= least => {}
            Some(Step::Survey) => {
                (search.place.rank, search.place.need) = (rank, search.place.need.max(least));
                return Step::Survey;
            }
            Some(step) => {
                (search.place.rank, search.place.need, search.place.in_line) =
                    (Rank::Reclaiming, target, false);
                return step;
            }
            None => {}
        }
    }

    let spillable: usize = candidates
        .iter()
        .filter(|victim| victim.task == task)
        .map(|victim| victim.held)
        .sum();
    let hopeless =
        books.drivers == 1 && (held - spillable).saturating_add(least) > ledger.hard_limit(task);
    if hopeless || search.failure.is_some() {
        return Step::Refuse(Refusal::Exhausted);
    }
    let in_line = search.place.scope == Scope::Pool && (!helps || turn.patient);
    (search.place.rank, search.place.need, search.place.in_line) = (standing, least, in_line);
    Step::Wait
}

/// Whether the asker holds the lock of a flagged consumer. It cannot unlock until it is served, so
/// it must not queue behind the request that flagged it. Where another driver may hold that lock,
/// that driver is first given time to spill.
fn is_waited_for(state: &State, task: TaskId, turn: Turn) -> bool {
    let (ledger, books) = (&state.ledger, &state.ledger.tasks[task]);
    let flagged = |&account: &AccountId| {
        let occupancy = &ledger.accounts[account].meter.occupancy;
        occupancy.phase() == Phase::Busy && occupancy.wanted() > 0
    };
    !state.queue.is_empty()
        && (books.drivers == 1 || !turn.patient)
        && books.accounts.iter().any(flagged)
}

struct Situation {
    task: TaskId,
    turn: Turn,
    earmarks: Earmarks,
}

impl Situation {
    /// Each limit over the task, innermost first, with what is used or set aside under it.
    fn limits(&self, ledger: &Ledger) -> impl Iterator<Item = (Scope, usize, usize)> + use<> {
        let (task, totals) = (&ledger.tasks[self.task], &ledger.totals);
        let group = task.group.map(|id| {
            let group = &ledger.groups[id];
            (
                Scope::Group(id),
                group.limit,
                group.tally.booked.saturating_add(self.earmarks.in_group),
            )
        });
        let pool = (
            Scope::Pool,
            totals.capacity(),
            totals.used().saturating_add(self.earmarks.in_pool),
        );
        [
            Some((Scope::Task(self.task), task.limit, task.tally.booked)),
            group,
            Some(pool),
        ]
        .into_iter()
        .flatten()
    }

    fn available(&self, ledger: &Ledger) -> usize {
        self.limits(ledger)
            .map(|(_, limit, taken)| limit.saturating_sub(taken))
            .min()
            .unwrap_or(0)
    }

    /// What must be freed under each limit that `bytes` more would pass.
    fn shortfalls(
        &self,
        ledger: &Ledger,
        bytes: usize,
    ) -> impl Iterator<Item = (Scope, usize)> + use<> {
        let short = move |(scope, limit, taken): (_, usize, usize)| {
            (scope, taken.saturating_add(bytes).saturating_sub(limit))
        };
        self.limits(ledger)
            .map(short)
            .filter(|&(_, short)| short > 0)
    }

    /// Whether the victim is locked by the very thread that is asking, as far as the pool can tell.
    fn is_locked_by_asker(&self, ledger: &Ledger, victim: &Candidate) -> bool {
        victim.phase == Phase::Busy
            && victim.task == self.task
            && ledger.tasks[self.task].drivers == 1
    }

    /// The next step towards `target` bytes, or `None` if spills and evictions cannot get there.
    fn reclaim(
        &self,
        state: &State,
        target: usize,
        candidates: &[Candidate],
        search: &mut Search,
    ) -> Option<Step> {
        let ledger = &state.ledger;
        let mut evictable = 0;
        let mut needs_own_locks = false;
        for (scope, short) in self.shortfalls(ledger, target) {
            if scope == Scope::Pool {
                let Some(bytes) = search.evictable_above_region(state) else {
                    return Some(Step::Survey);
                };
                evictable = bytes;
            }
            let (mut sure, mut locked) = (evictable, 0);
            for victim in candidates.iter().filter(|victim| victim.is_in(scope)) {
                *(if self.is_locked_by_asker(ledger, victim) {
                    &mut locked
                } else {
                    &mut sure
                }) += victim.held;
            }
            if short > sure + locked {
                return None;
            }
            needs_own_locks |= short > sure;
        }

        let (scope, short) = self.shortfalls(ledger, target).next()?;
        // Earlier requests reclaim for themselves.
        let short = if scope == Scope::Pool {
            short.min(target.saturating_add(ledger.totals.shortfall(0)))
        } else {
            short
        };
        if scope == Scope::Pool && evictable > 0 && !needs_own_locks {
            return Some(search.evict(short.min(evictable)));
        }
        let mut spillable = vec![0; ledger.tasks.capacity()];
        for victim in candidates {
            spillable[victim.task] += victim.held;
        }
        let mut victims: Vec<_> = candidates
            .iter()
            .filter(|victim| {
                victim.is_in(scope) && self.is_locked_by_asker(ledger, victim) == needs_own_locks
            })
            .map(|victim| (self.tier(ledger, victim, spillable[victim.task]), victim))
            .collect();
        victims
            .sort_unstable_by_key(|&(tier, victim)| (tier, Reverse(victim.held), victim.account));
        Some(self.choose(state, &victims, short, search))
    }

    /// Borrowers go first, then the task's own consumers, and only then tasks within their share.
    /// A task below its floor holds too little to be worth spilling before anyone else. So does
    /// one that has little `spillable`, whatever else it holds: it would write a file per request.
    fn tier(&self, ledger: &Ledger, victim: &Candidate, spillable: usize) -> Tier {
        let held = |task: TaskId| ledger.tasks[task].tally.booked;
        if spillable < ledger.totals.floor() / WORTHWHILE {
            Tier::LastResort
        } else if victim.task == self.task {
            if held(self.task) >= ledger.totals.floor() {
                Tier::Own
            } else {
                Tier::LastResort
            }
        } else if held(victim.task) > ledger.totals.cap().max(held(self.task)) {
            Tier::Borrower
        } else {
            Tier::LastResort
        }
    }

    /// Spills the first idle victim, and flags the busy ones that it passes over.
    fn choose(
        &self,
        state: &State,
        victims: &[(Tier, &Candidate)],
        short: usize,
        search: &mut Search,
    ) -> Step {
        let amount = |victim: &Candidate| short.max(victim.held / WORTHWHILE);
        // The best victim that was passed over, and what all those hold.
        let mut passed: Option<&Candidate> = None;
        let mut coming = 0;
        for &(tier, victim) in victims {
            let idle = match victim.phase {
                Phase::Busy if coming < short => !search.flag(state, victim, amount(victim)),
                phase => phase == Phase::Idle,
            };
            if !idle {
                passed.get_or_insert(victim);
                coming += victim.held;
                continue;
            }
            let holds_out = passed.is_some_and(|best| {
                let poor = victim.held < best.held / WORTHWHILE
                    || tier == Tier::LastResort && victim.task != self.task;
                // A spill that has begun will end; a lock may not.
                let soon =
                    self.turn.patient || best.phase == Phase::Spilling && !search.place.overdue;
                poor && soon
            });
            if !holds_out {
                return victim.spill(state, amount(victim));
            }
        }
        Step::Wait
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Tier {
    Borrower,
    Own,
    LastResort,
}
