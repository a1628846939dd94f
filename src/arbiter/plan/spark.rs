//! Execution requests under Spark's rules: ask the pool, then spill the task's own consumers one by
//! one, asking again after each.

use std::cmp::Reverse;

use super::{Ask, Search, Step, Turn, victims};
use crate::arbiter::claim::Reach;
use crate::arbiter::queue::{Rank, Scope};
use crate::arbiter::state::State;
use crate::error::Refusal;
use crate::ledger::{AccountId, Phase, TaskId};

#[derive(Debug, Default)]
pub(super) struct Progress {
    stage: Stage,
    /// Listed after the first short grant, and never refreshed.
    listed: Option<Vec<Listed>>,
}

#[derive(Clone, Copy, Debug, Default)]
enum Stage {
    #[default]
    Borrow,
    Evict(usize),
    Evicted,
    Take,
    Choose,
    /// The victim at this position of the list has been called.
    Spilled(usize),
}

#[derive(Clone, Copy, Debug)]
struct Listed {
    account: AccountId,
    serial: u64,
    /// What it held when it was listed; zero for the asker, so that it goes last.
    key: usize,
}

pub(super) fn plan(
    state: &mut State,
    task: TaskId,
    ask: Ask,
    turn: Turn,
    search: &mut Search,
) -> Step {
    let reclaims = turn.reach == Reach::Everything;
    search.place.rank = Rank::Entitled;
    loop {
        let need = ask.request.most - search.got;
        search.spark.stage = match search.spark.stage {
            Stage::Borrow => match state.ledger.totals.borrow_from_storage(need) {
                bytes @ 1.. if reclaims => Stage::Evict(bytes),
                _ => Stage::Take,
            },
            Stage::Evict(bytes) => match search.evictable(state) {
                None => return Step::Survey,
                // If the blocks do not add up to all of it, none goes.
                Some(evictable) if evictable < bytes => Stage::Take,
                Some(_) => {
                    search.spark.stage = Stage::Evicted;
                    return search.evict(bytes);
                }
            },
            Stage::Evicted => {
                state.ledger.totals.cede_to_execution(search.last_freed);
                Stage::Take
            }
            Stage::Take => {
                let ledger = &mut state.ledger;
                let held = ledger.tasks[task].tally.booked;
                let wanted = need.min(ledger.headroom(task));
                let grant = wanted.min(ledger.totals.grantable(held));
                if reclaims && grant < wanted && held + grant < ledger.totals.floor() {
                    search.spark.stage = Stage::Borrow;
                    search.place.need = ledger.totals.floor().min(held + wanted) - held;
                    return Step::Wait;
                }
                ask.book(ledger, turn.reach, grant);
                search.got += grant;
                Stage::Choose
            }
            Stage::Choose => {
                if reclaims
                    && need > 0
                    && let Some(step) = spill_next(state, task, ask, need, search)
                {
                    return step;
                }
                return conclude(state, task, ask, search);
            }
            Stage::Spilled(_) if search.last_freed > 0 => Stage::Borrow,
            Stage::Spilled(position) => {
                search
                    .spark
                    .listed
                    .as_mut()
                    .map(|listed| listed.swap_remove(position));
                Stage::Choose
            }
        };
    }
}

fn spill_next(
    state: &State,
    task: TaskId,
    ask: Ask,
    need: usize,
    search: &mut Search,
) -> Option<Step> {
    let mut listed = search.spark.listed.take().unwrap_or_else(|| {
        let accounts = state.ledger.tasks[task].accounts.iter();
        let list = accounts.filter_map(|&account| {
            let held = victims::candidate(state, account)?.held;
            let serial = state.ledger.accounts[account].tally.serial;
            let (used, key) = if account == ask.account {
                (held - search.got, 0)
            } else {
                (held, held)
            };
            (used > 0).then_some(Listed {
                account,
                serial,
                key,
            })
        });
        list.collect()
    });
    loop {
        // The smallest that is enough, or else the largest. Among equals, the newest.
        let (position, pick) = listed.iter().enumerate().max_by_key(|(_, entry)| {
            let enough = entry.key >= need;
            (
                enough.then_some(Reverse(entry.key)),
                entry.key,
                entry.serial,
            )
        })?;
        let same = state
            .ledger
            .accounts
            .get(pick.account)
            .is_some_and(|books| books.tally.serial == pick.serial);
        if let Some(victim) = victims::candidate(state, pick.account).filter(|_| same) {
            let passed_over = victim.phase == Phase::Busy && search.flag(state, &victim, need);
            if !passed_over {
                search.spark = Progress {
                    stage: Stage::Spilled(position),
                    listed: Some(listed),
                };
                return Some(victim.spill(state, need));
            }
        }
        listed.swap_remove(position);
    }
}

fn conclude(state: &State, task: TaskId, ask: Ask, search: &mut Search) -> Step {
    let (ledger, least) = (&state.ledger, ask.request.least);
    if search.got >= least {
        return Step::Grant(search.got);
    }
    let books = &ledger.tasks[task];
    if ledger.headroom(task) == 0 {
        let in_group = books.group.filter(|_| books.tally.booked < books.limit);
        search.place.scope = in_group.map_or(Scope::Task(task), Scope::Group);
    }
    Step::Refuse(if least > ledger.hard_limit(task) {
        Refusal::TooLarge
    } else {
        Refusal::Unavailable
    })
}
