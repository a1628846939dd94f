//! What the host asks of the pool: room for a new query, or memory back.

use std::cmp::Reverse;

use super::{Search, Step, Turn, victims};
use crate::arbiter::claim::Reach;
use crate::arbiter::queue::Rank;
use crate::arbiter::state::State;
use crate::error::Refusal;
use crate::ledger::{GroupId, Phase};

/// Admits a group, in order of arrival, once `bytes` are neither held for good nor kept for another.
pub(super) fn admit(
    state: &mut State,
    group: GroupId,
    bytes: usize,
    turn: Turn,
    search: &mut Search,
) -> Step {
    let ledger = &state.ledger;
    if bytes > ledger.totals.limit.min(ledger.groups[group].limit) {
        return Step::Refuse(Refusal::TooLarge);
    }
    search.place.need = bytes;
    let earlier = state.queue.before(Rank::Aside, turn.ticket);
    let first = !earlier
        .iter()
        .any(|waiter| waiter.place.rank == Rank::Aside && waiter.place.need > 0);
    if first && bytes <= uncommitted(state) {
        state.ledger.groups[group].expected = bytes;
        return Step::Grant(bytes);
    }
    if turn.reach == Reach::Everything {
        Step::Wait
    } else {
        Step::Refuse(Refusal::Unavailable)
    }
}

fn uncommitted(state: &State) -> usize {
    let ledger = &state.ledger;
    let mut committed = ledger.totals.execution;
    let mut spillable = vec![0; ledger.groups.capacity()];
    for victim in victims::all(state) {
        committed -= victim.held;
        if let Some(group) = victim.group {
            spillable[group] += victim.held;
        }
    }
    for (id, group) in &ledger.groups {
        committed = committed.saturating_add(
            group
                .expected
                .saturating_sub(group.tally.booked - spillable[id]),
        );
    }
    ledger.totals.execution_ceiling().saturating_sub(committed)
}

pub(in crate::arbiter) fn obtainable(state: &State) -> usize {
    let totals = &state.ledger.totals;
    let spillable: usize = victims::all(state).map(|victim| victim.held).sum();
    let waiters = state.queue.waiters.iter();
    let committed = waiters
        .filter(|waiter| waiter.task.is_some())
        .map(|waiter| waiter.place.need)
        .fold(totals.execution - spillable, usize::saturating_add);
    totals.execution_ceiling().saturating_sub(committed)
}

/// Frees `bytes` if it can: cache above its region, then the largest consumers, then, if
/// `unprotected`, the rest of the cache. Busy consumers are flagged and not waited for.
pub(super) fn reclaim(
    state: &State,
    bytes: usize,
    unprotected: bool,
    turn: Turn,
    search: &mut Search,
) -> Step {
    if bytes == 0 || turn.reach != Reach::Everything {
        return Step::Grant(search.freed);
    }
    match search.evictable_above_region(state) {
        None => return Step::Survey,
        Some(evictable @ 1..) => return search.evict(bytes.min(evictable)),
        Some(_) => {}
    }
    let candidates = search.candidates(state, turn.ticket);
    let idle = candidates
        .iter()
        .filter(|victim| victim.phase == Phase::Idle);
    if let Some(victim) = idle.max_by_key(|victim| victim.held) {
        return victim.spill(state, bytes);
    }
    let left = flag_busy(state, candidates, bytes);
    if unprotected && left > 0 {
        match search.evictable(state) {
            None => return Step::Survey,
            Some(evictable @ 1..) => return search.evict(left.min(evictable)),
            Some(_) => {}
        }
    }
    // A new limit is in force whatever has failed, and its caller is told the excess.
    if search.failure.is_some() && !unprotected {
        Step::Refuse(Refusal::Unavailable)
    } else {
        Step::Grant(search.freed)
    }
}

/// Has the owners of busy consumers pay off an overdraft. Idle ones go at the next request.
pub(in crate::arbiter) fn flag_for_overdraft(state: &State) {
    flag_busy(
        state,
        victims::all(state).collect(),
        state.ledger.totals.shortfall(0),
    );
}

/// Flags the largest busy consumers, until they next spill. Returns the bytes that they do not cover.
fn flag_busy(state: &State, mut candidates: Vec<victims::Candidate>, mut bytes: usize) -> usize {
    candidates.sort_unstable_by_key(|victim| Reverse(victim.held));
    for victim in candidates.iter().filter(|victim| victim.held > 0) {
        let occupancy = &state.ledger.accounts[victim.account].meter.occupancy;
        if bytes > 0 && (victim.phase == Phase::Spilling || occupancy.flag(bytes)) {
            bytes = bytes.saturating_sub(victim.held);
        }
    }
    bytes
}
