//! Copying figures out of the books, for snapshots, task reports and errors.

mod diagnosis;

use std::cmp::Reverse;
use std::sync::atomic::Ordering::Relaxed;

use super::Arbiter;
use super::claim::Reach;
use super::plan::{Goal, Search};
use super::queue::Scope;
use super::state::{CacheEntry, State};
use crate::error::{Bound, Diagnosis, Error, OutOfMemory, Refusal};
use crate::ledger::{AccountId, Kind, Ledger, Phase, Policy, Status, TaskId};
use crate::report::{
    CacheActivity, CacheSnapshot, ConsumerSnapshot, GroupSnapshot, HolderState, Leak, LeakSite,
    Snapshot, TaskReport, TaskSnapshot,
};
use diagnosis::{Held, diagnose};

/// An error names this many holders.
const NAMED_HOLDERS: usize = 5;

fn holder_state(state: &State, id: AccountId) -> HolderState {
    let account = &state.ledger.accounts[id];
    match (account.role.task(), account.meter.occupancy.phase()) {
        (None, _) => HolderState::Cached,
        (Some(task), _) if state.ledger.tasks[task].status == Status::Finished => {
            HolderState::Leaked
        }
        _ if !state.spillers.contains_key(&id) => HolderState::Unspillable,
        (_, Phase::Idle) => HolderState::Spillable,
        (_, Phase::Busy) => HolderState::Busy,
        (_, Phase::Spilling) => HolderState::Spilling,
        (_, Phase::Poisoned) => HolderState::Poisoned,
    }
}

pub(super) fn cache_activity<'a>(
    caches: impl IntoIterator<Item = &'a CacheEntry>,
    base: CacheActivity,
) -> CacheActivity {
    caches.into_iter().fold(base, |sum, cache| CacheActivity {
        evictions: sum.evictions + cache.evictions,
        evicted_bytes: sum.evicted_bytes + cache.evicted_bytes,
        hits: sum.hits + cache.lookups.hits.load(Relaxed),
        misses: sum.misses + cache.lookups.misses.load(Relaxed),
    })
}

/// The task's leases must have been recalled.
pub(super) fn task_report(ledger: &Ledger, task: TaskId) -> TaskReport {
    let task = &ledger.tasks[task];
    let accounts = task.accounts.iter().map(|&id| &ledger.accounts[id]);
    let leaks = accounts
        .filter(|account| account.tally.booked > 0)
        .map(|account| {
            let sites = account.sites.iter().filter(|&&(_, bytes)| bytes > 0);
            let sites = sites.map(|&(site, bytes)| LeakSite {
                file: site.file(),
                line: site.line(),
                bytes,
            });
            Leak {
                consumer: account.tally.name.clone(),
                bytes: account.tally.booked,
                sites: sites.collect(),
            }
        });
    let mut leaks: Vec<_> = leaks.collect();
    leaks.sort_by_key(|leak| Reverse(leak.bytes));
    let tally = &task.tally;
    TaskReport {
        id: tally.serial,
        name: tally.name.clone(),
        peak: tally.peak,
        activity: tally.activity(),
        leaks,
    }
}

impl Arbiter {
    pub(crate) fn snapshot(&self) -> Snapshot {
        let mut snapshot = self.with_exact(|state| copy(state));
        snapshot.warm = self.settings.allocator.warm();
        snapshot.groups.sort_unstable_by_key(|group| group.id);
        snapshot.tasks.sort_unstable_by_key(|task| task.id);
        snapshot
    }
}

fn copy(state: &State) -> Snapshot {
    let (ledger, totals) = (&state.ledger, &state.ledger.totals);
    let limit = |limit: usize| Some(limit).filter(|&limit| limit != usize::MAX);
    let oldest_first = |mut accounts: Vec<AccountId>| {
        accounts.sort_unstable_by_key(|&id| ledger.accounts[id].tally.serial);
        accounts
            .into_iter()
            .map(|id| (id, &ledger.accounts[id].tally))
    };
    let groups = ledger.groups.iter().map(|(_, group)| GroupSnapshot {
        id: group.tally.serial,
        name: group.tally.name.clone(),
        limit: limit(group.limit),
        used: group.tally.booked,
        peak: group.tally.peak,
        activity: group.tally.activity(),
    });
    let tasks = ledger.tasks.iter().map(|(_, task)| TaskSnapshot {
        id: task.tally.serial,
        name: task.tally.name.clone(),
        group: task.group.map(|group| ledger.groups[group].tally.serial),
        limit: limit(task.limit),
        used: task.tally.booked,
        peak: task.tally.peak,
        activity: task.tally.activity(),
        consumers: oldest_first(task.accounts.clone())
            .map(|(id, tally)| ConsumerSnapshot {
                name: tally.name.clone(),
                state: holder_state(state, id),
                used: tally.booked,
                peak: tally.peak,
                activity: tally.activity(),
            })
            .collect(),
    });
    // An account of unfinished blocks stands alone only if it has outlived the rest of its cache.
    let is_cache = |id: AccountId| !state.caches.values().any(|cache| cache.unroll == Some(id));
    let caches = ledger
        .accounts
        .iter()
        .filter(|&(id, account)| account.role.task().is_none() && is_cache(id));
    let caches = oldest_first(caches.map(|(id, _)| id).collect()).map(|(id, tally)| {
        let entry = state.caches.get(&id);
        let unroll = entry
            .and_then(|cache| cache.unroll)
            .map_or(0, |id| ledger.accounts[id].tally.booked);
        let activity = cache_activity(entry, CacheActivity::default());
        CacheSnapshot {
            name: tally.name.clone(),
            used: tally.booked + unroll,
            peak: tally.peak,
            activity,
        }
    });
    Snapshot {
        limit: totals.limit,
        storage_region: totals.region,
        execution_pool: totals.execution_pool(),
        execution: totals.execution,
        storage: totals.storage,
        unmanaged: totals.unmanaged,
        overdraft: totals.used().saturating_sub(totals.limit),
        warm: 0,
        peak: ledger.peak,
        active_tasks: totals.active,
        waiters: state.queue.waiters.len(),
        refusals: state.refusals,
        activity: ledger.activity,
        cache_activity: cache_activity(state.caches.values(), state.dropped_caches),
        groups: groups.collect(),
        tasks: tasks.collect(),
        caches: caches.collect(),
    }
}

/// The limit that refused `goal`, and its size.
fn bound(ledger: &Ledger, goal: &Goal, scope: Scope, refusal: Refusal) -> (Scope, Bound, usize) {
    let totals = &ledger.totals;
    let scope = match *goal {
        Goal::Execution(task, _) if refusal == Refusal::TooLarge => match &ledger.tasks[task] {
            _ if goal.least() > totals.limit => Scope::Pool,
            books => books
                .group
                .filter(|_| goal.least() <= books.limit)
                .map_or(Scope::Task(task), Scope::Group),
        },
        Goal::Admission(group, bytes) if bytes > ledger.groups[group].limit => Scope::Group(group),
        _ => scope,
    };
    let (bound, limit) = match (scope, goal) {
        (Scope::Task(task), _) => (Bound::Task, ledger.tasks[task].limit),
        (Scope::Group(id), _) => (
            Bound::Group(ledger.groups[id].tally.name.clone()),
            ledger.groups[id].limit,
        ),
        (_, Goal::Storage(_))
            if refusal != Refusal::TooLarge || totals.policy == Policy::Static =>
        {
            (Bound::Storage, totals.storage_ceiling())
        }
        (_, &Goal::Execution(task, _))
            if !totals.lends()
                && refusal != Refusal::TooLarge
                && totals.active > 1
                && ledger.tasks[task].tally.booked >= totals.cap() =>
        {
            (Bound::Share, totals.cap())
        }
        _ => (Bound::Pool, totals.limit),
    };
    (scope, bound, limit)
}

pub(super) fn refuse(
    state: &mut State,
    goal: &Goal,
    search: &Search,
    reach: Reach,
    refusal: Refusal,
) -> Error {
    state.refusals += 1;
    let (ledger, totals) = (&state.ledger, &state.ledger.totals);
    let (scope, bound, limit) = bound(ledger, goal, search.place.scope, refusal);
    let asker = goal.account().map(|(account, _)| account);

    let (mut holders, mut unspillable, mut busy) =
        (Vec::with_capacity(ledger.accounts.len()), 0, 0);
    for (id, account) in &ledger.accounts {
        let task = account.role.task();
        let in_scope = match scope {
            Scope::Pool => true,
            Scope::Group(group) => task.is_some_and(|task| ledger.tasks[task].group == Some(group)),
            Scope::Task(wanted) => task == Some(wanted),
        };
        // A partial grant is about to be given back.
        let bytes = account.tally.booked - if Some(id) == asker { search.got } else { 0 };
        if in_scope && bytes > 0 {
            let holder = holder_state(state, id);
            match holder {
                HolderState::Unspillable | HolderState::Poisoned | HolderState::Leaked => {
                    unspillable += bytes
                }
                HolderState::Busy | HolderState::Spilling => busy += bytes,
                HolderState::Spillable | HolderState::Cached => {}
            }
            holders.push(Held::new(state, id, task, bytes, holder));
        }
    }
    let other_holders = holders.len().saturating_sub(NAMED_HOLDERS);
    let largest_first = |held: &Held| (Reverse(held.bytes), held.account);
    if other_holders > 0 {
        holders.select_nth_unstable_by_key(NAMED_HOLDERS, largest_first);
    }
    let named = holders.len() - other_holders;
    holders[..named].sort_unstable_by_key(largest_first);

    let held = |task: TaskId| {
        ledger.tasks[task].tally.booked
            - if Some(task) == goal.task() {
                search.got
            } else {
                0
            }
    };
    let largest = ledger
        .tasks
        .iter()
        .map(|(id, _)| id)
        .filter(|&id| held(id) > 0)
        .max_by_key(|&id| held(id));
    let mut error = Box::new(OutOfMemory {
        asker: goal.label(ledger),
        requested: goal.least(),
        available: match *goal {
            Goal::Execution(task, _) if totals.lends() => ledger.grantable(task),
            Goal::Execution(..) => search.got,
            Goal::Storage(_) => totals.storage_free(),
            _ => totals.free(),
        },
        refusal,
        diagnosis: Diagnosis::RequestTooLarge,
        suspect: None,
        bound,
        limit,
        held: goal.task().map_or(0, held),
        execution: totals.execution - search.got,
        storage: totals.storage,
        storage_region: totals.region,
        unmanaged: totals.unmanaged,
        active_tasks: totals.active,
        largest_task: largest.map(|id| (ledger.tasks[id].tally.name.clone(), held(id))),
        unspillable,
        busy,
        holders: holders[..named]
            .iter()
            .map(|held| held.holder(state))
            .collect(),
        other_holders,
        spills_tried: search.jobs_run,
    });
    diagnose(&mut error, state, goal, reach, &holders);
    Error::OutOfMemory(error)
}

/// The error for `bytes` that could not be moved to `account`.
pub(super) fn refuse_transfer(state: &mut State, account: AccountId, bytes: usize) -> Error {
    let task = state.ledger.accounts[account].role.task();
    let mut search = Search::default();
    if let Some(id) = task.filter(|&task| bytes > state.ledger.headroom(task)) {
        let task = &state.ledger.tasks[id];
        let in_group = task
            .group
            .filter(|_| task.tally.booked.saturating_add(bytes) <= task.limit);
        search.place.scope = in_group.map_or(Scope::Task(id), Scope::Group);
    }
    refuse(
        state,
        &Goal::charge(account, task, Kind::Plain, bytes.into()),
        &search,
        Reach::Free,
        Refusal::Unavailable,
    )
}
