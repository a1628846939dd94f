//! Owners of the ledger's records. Each keeps its parent alive, and removes its record on drop.

use std::sync::{Arc, Weak};

use super::callbacks::{Evict, Victim};
use super::state::{CacheEntry, Lookups, Spiller, State};
use super::{Arbiter, reports};
use crate::ledger::{AccountId, GroupId, Meter, PageNumbers, Role, Status, TaskId};
use crate::report::{Event, Label, TaskReport};
use crate::sync::Mutex;

pub(crate) struct GroupCell {
    pub(crate) arbiter: Arc<Arbiter>,
    pub(crate) id: GroupId,
}

impl GroupCell {
    pub(crate) fn new(arbiter: &Arc<Arbiter>, name: Arc<str>, limit: usize) -> Self {
        let id = arbiter.with_ledger(|ledger| ledger.add_group(name, limit));
        Self {
            arbiter: arbiter.clone(),
            id,
        }
    }

    pub(crate) fn cancel(&self) {
        self.arbiter.upset(|ledger| {
            ledger.groups[self.id].cancelled = true;
            for (_, task) in &mut ledger.tasks {
                if task.group == Some(self.id) && task.status == Status::Running {
                    task.status = Status::Cancelled;
                }
            }
        });
    }
}

impl Drop for GroupCell {
    fn drop(&mut self) {
        self.arbiter.with_ledger(|ledger| {
            ledger.groups.remove(self.id);
            ledger.eased = true;
        });
    }
}

pub(crate) struct TaskCell {
    arbiter: Arc<Arbiter>,
    _group: Option<Arc<GroupCell>>,
    pub(crate) id: TaskId,
    pub(crate) serial: u64,
    pub(crate) numbers: Mutex<PageNumbers>,
}

impl TaskCell {
    /// Adds a task, and returns its own account.
    pub(crate) fn create(
        arbiter: &Arc<Arbiter>,
        group: Option<Arc<GroupCell>>,
        name: Arc<str>,
        limit: usize,
        drivers: usize,
    ) -> (Arc<Self>, Arc<AccountCell>) {
        let meter = Arc::<Meter>::default();
        let (id, serial, account) = arbiter.with_ledger(|ledger| {
            let id = ledger.add_task(
                name.clone(),
                group.as_ref().map(|group| group.id),
                limit,
                drivers,
            );
            let account = ledger.add_account(name, Role::Execution(id), meter.clone());
            (id, ledger.tasks[id].tally.serial, account)
        });
        let numbers = Mutex::new(PageNumbers::new(serial));
        let task = Arc::new(Self {
            arbiter: arbiter.clone(),
            _group: group,
            id,
            serial,
            numbers,
        });
        let account = AccountCell {
            arbiter: arbiter.clone(),
            task: Some(task.clone()),
            id: account,
            meter,
        };
        (task, Arc::new(account))
    }

    pub(crate) fn add_account(self: &Arc<Self>, name: Arc<str>) -> Arc<AccountCell> {
        AccountCell::new(
            &self.arbiter,
            Some(self.clone()),
            name,
            Role::Execution(self.id),
        )
    }

    pub(crate) fn cancel(&self) {
        self.arbiter.upset(|ledger| {
            let status = &mut ledger.tasks[self.id].status;
            if *status == Status::Running {
                *status = Status::Cancelled;
            }
        });
    }

    pub(crate) fn used(&self) -> usize {
        self.arbiter.with_settled(Some(self.id), |state| {
            state.ledger.recall_task(self.id);
            state.ledger.tasks[self.id].tally.booked
        })
    }

    pub(crate) fn finish(&self) -> TaskReport {
        let (report, first) = self.arbiter.with_settled(Some(self.id), |state| {
            let ledger = &mut state.ledger;
            ledger.recall_task(self.id);
            ledger.deactivate_if_empty(self.id);
            let task = &mut ledger.tasks[self.id];
            let first = std::mem::replace(&mut task.status, Status::Finished) != Status::Finished;
            if task.asking > 0 {
                state.queue.wake_all();
            }
            (reports::task_report(ledger, self.id), first)
        });
        if first {
            self.arbiter.emit(Event::TaskEnded(&report));
        }
        report
    }
}

impl Drop for TaskCell {
    fn drop(&mut self) {
        let report = self.arbiter.with_ledger(|ledger| {
            let unreported =
                ledger.tasks[self.id].status != Status::Finished && self.arbiter.is_listening();
            let report = unreported.then(|| reports::task_report(ledger, self.id));
            ledger.remove_task(self.id);
            report
        });
        if let Some(report) = report {
            self.arbiter.emit(Event::TaskEnded(&report));
        }
    }
}

/// Every page clones the `Arc` around this, so its count gets a cache line to itself.
#[repr(align(64))]
pub(crate) struct AccountCell {
    pub(crate) arbiter: Arc<Arbiter>,
    /// A cache's accounts have none.
    pub(crate) task: Option<Arc<TaskCell>>,
    pub(crate) id: AccountId,
    pub(crate) meter: Arc<Meter>,
}

impl AccountCell {
    fn new(
        arbiter: &Arc<Arbiter>,
        task: Option<Arc<TaskCell>>,
        name: Arc<str>,
        role: Role,
    ) -> Arc<Self> {
        let meter = Arc::<Meter>::default();
        let id = arbiter.with_ledger(|ledger| ledger.add_account(name, role, meter.clone()));
        Arc::new(Self {
            arbiter: arbiter.clone(),
            task,
            id,
            meter,
        })
    }

    /// Adds a cache, and returns the accounts of its finished blocks and of those being built.
    pub(crate) fn for_cache(
        arbiter: &Arc<Arbiter>,
        name: Arc<str>,
        evictor: Weak<dyn Evict>,
        lookups: Arc<Lookups>,
    ) -> [Arc<Self>; 2] {
        let accounts =
            [Role::Storage, Role::Unroll].map(|role| Self::new(arbiter, None, name.clone(), role));
        let unroll = Some(accounts[1].id);
        let entry = CacheEntry {
            evictor,
            unroll,
            lookups,
            evictions: 0,
            evicted_bytes: 0,
            evicting: 0,
            counted_level: 0,
        };
        arbiter.with(|state| state.caches.insert(accounts[0].id, entry));
        accounts
    }

    /// Starts or stops offering the account as a victim.
    pub(crate) fn set_victim(&self, victim: Option<Weak<dyn Victim>>) {
        let _dropped_unlocked = self.arbiter.with(|state| match victim {
            Some(victim) => state.spillers.insert(
                self.id,
                Spiller {
                    victim,
                    setback: None,
                },
            ),
            None => {
                state.queue.wake_all();
                state.spillers.remove(&self.id)
            }
        });
    }

    pub(crate) fn label(&self) -> Label {
        self.arbiter.with_ledger(|ledger| ledger.label(self.id))
    }

    /// Runs `work` with no slack in this account's figures.
    pub(super) fn with_exact<R>(&self, work: impl FnOnce(&mut State) -> R) -> R {
        let work = |state: &mut State| {
            state.ledger.recall_account(self.id);
            work(state)
        };
        match &self.task {
            Some(task) => self.arbiter.with_settled(Some(task.id), work),
            None => self.arbiter.with(work),
        }
    }

    pub(crate) fn used(&self) -> usize {
        self.with_exact(|state| state.ledger.accounts[self.id].tally.booked)
    }
}

impl Drop for AccountCell {
    fn drop(&mut self) {
        self.arbiter.with(|state| {
            if self.task.is_none() {
                if let Some(cache) = state.caches.remove(&self.id) {
                    state.dropped_caches = reports::cache_activity([&cache], state.dropped_caches);
                }
                for cache in state.caches.values_mut() {
                    cache.unroll.take_if(|unroll| *unroll == self.id);
                }
            }
            state.ledger.remove_account(self.id);
        });
    }
}
