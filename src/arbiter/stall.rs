//! Finding and breaking deadlocks.
//!
//! A scope is stalled when no callback is running, and every task that holds memory in it has as
//! many sleeping requests as it has drivers. Each sleeper then gets one turn out of order. If none
//! can go on, no spill is possible either, and one of them is failed.

use std::cmp::Reverse;

use super::queue::{Queue, Rank, Scope, Verdict, Waiter};
use crate::ledger::{Ledger, TaskId};

/// `spillable` gives what all consumers with a callback hold.
pub(super) fn resolve(ledger: &Ledger, queue: &mut Queue, spillable: impl Fn() -> usize) {
    let mut scopes = vec![Scope::Pool];
    for waiter in &queue.waiters {
        if !scopes.contains(&waiter.place.scope) {
            scopes.push(waiter.place.scope);
        }
    }
    for scope in scopes {
        if let Some((position, verdict)) = judge(ledger, &queue.waiters, scope, &spillable) {
            queue.waiters[position].verdict = Some(verdict);
            queue.wake(position);
        }
    }
}

/// Whether only a release within `scope` could serve the waiter.
fn depends_on(waiter: &Waiter, scope: Scope) -> bool {
    match scope {
        Scope::Pool => waiter.place.rank != Rank::Aside || !waiter.parked,
        Scope::Group(group) => waiter.group == Some(group) && waiter.place.scope != Scope::Pool,
        Scope::Task(_) => waiter.place.scope == scope,
    }
}

fn judge(
    ledger: &Ledger,
    waiters: &[Waiter],
    scope: Scope,
    spillable: impl Fn() -> usize,
) -> Option<(usize, Verdict)> {
    let holds = |task: TaskId| ledger.tasks[task].tally.booked > 0;
    let holders = match scope {
        Scope::Pool => ledger.holders,
        Scope::Group(group) => ledger.groups[group].holders,
        Scope::Task(task) => usize::from(holds(task)),
    };
    let members = || {
        waiters
            .iter()
            .enumerate()
            .filter(|(_, waiter)| depends_on(waiter, scope))
    };
    if holders > waiters.len() || members().any(|(_, waiter)| !waiter.parked) {
        return None;
    }
    let mut asleep: Vec<_> = members()
        .filter_map(|(_, waiter)| waiter.task)
        .filter(|&task| holds(task))
        .collect();
    asleep.sort_unstable();
    let blocked = asleep
        .chunk_by(PartialEq::eq)
        .filter(|same| same.len() >= ledger.tasks[same[0]].drivers);
    if blocked.count() < holders {
        return None;
    }
    // Each turn is a pass over the queue, so none goes to a waiter that it could not possibly serve.
    let totals = &ledger.totals;
    let obtainable = totals
        .capacity()
        .saturating_sub(totals.execution - spillable());
    let deserves_turn = |Waiter {
                             place, stuck_at, ..
                         }: &Waiter| {
        let hopeless = totals.lends() && place.rank != Rank::Reclaiming && place.need > obtainable;
        !hopeless && *stuck_at != Some(ledger.epoch)
    };
    if let Some((position, _)) = members().find(|(_, waiter)| deserves_turn(waiter)) {
        return Some((position, Verdict::Bypass));
    }

    // A failure ends the whole query, so it frees what the group holds.
    let stake = |waiter: &Waiter| match (waiter.group, waiter.task) {
        (_, Some(task)) if !holds(task) => (0, 0),
        (Some(group), _) if scope == Scope::Pool => (
            ledger.groups[group].tally.booked,
            ledger.groups[group].tally.serial,
        ),
        (_, Some(task)) => (
            ledger.tasks[task].tally.booked,
            ledger.tasks[task].tally.serial,
        ),
        (_, None) => (0, 0),
    };
    // Of the holders that are large enough to matter, the youngest has least work to lose.
    let largest = members().map(|(_, waiter)| stake(waiter).0).max()?;
    let mut needs: Vec<_> = members()
        .map(|(position, waiter)| (waiter.place.need, position))
        .collect();
    needs.sort_unstable();
    let (position, _) = members().max_by_key(|&(position, waiter)| {
        let (held, serial) = stake(waiter);
        let freed = ledger.totals.free().saturating_add(held);
        let unblocks = || {
            needs
                .iter()
                .take(2)
                .any(|&(need, other)| other != position && need <= freed)
        };
        let matters = held > 0 && held >= largest / 2 && (scope != Scope::Pool || unblocks());
        (
            matters,
            if matters { serial } else { held as u64 },
            Reverse(position),
        )
    })?;
    Some((
        position,
        if holders > 1 {
            Verdict::Deadlock
        } else {
            Verdict::Exhausted
        },
    ))
}
