//! The books of a pool: who holds what. Plain data with no lock, no waiting and no callbacks.

mod books;
mod leases;
mod meter;
mod numbers;
mod pockets;
mod policy;

use std::sync::Arc;

use slab::Slab;

pub(crate) use books::{AccountBooks, AccountId, GroupId, Role, Site, Status, TaskId};
use books::{GroupBooks, Tally, TaskBooks};
pub(crate) use meter::{Kind, Meter, Occupancy, Phase};
pub(crate) use numbers::PageNumbers;
use pockets::Pockets;
pub(crate) use pockets::SharedPocket;
pub use policy::Policy;
pub(crate) use policy::Totals;

use crate::report::{Activity, Label};

/// No limit or total is larger, so sums of two cannot overflow.
pub(crate) const MOST_BYTES: usize = isize::MAX as usize;

#[derive(Debug)]
pub(crate) struct Ledger {
    pub(crate) totals: Totals,
    pub(crate) groups: Slab<GroupBooks>,
    pub(crate) tasks: Slab<TaskBooks>,
    pub(crate) accounts: Slab<AccountBooks>,
    pub(crate) peak: usize,
    pub(crate) activity: Activity,
    /// Tasks that hold memory.
    pub(crate) holders: usize,
    /// Counts changes of the booked bytes.
    pub(crate) epoch: u64,
    /// Set by any change that could let a waiter go on; cleared by whoever wakes them.
    pub(crate) eased: bool,
    /// Keeps leases closed, so that waiters see every release.
    pub(crate) contended: bool,
    /// Booked bytes that are not pages.
    plain: usize,
    lease_size: usize,
    /// The open leases, by width.
    open: [Vec<(AccountId, Kind)>; 2],
    pockets: Pockets,
    last_serial: u64,
}

impl Ledger {
    pub(crate) fn new(totals: Totals, lease_size: usize) -> Self {
        Self {
            totals,
            groups: Slab::new(),
            tasks: Slab::new(),
            accounts: Slab::new(),
            peak: 0,
            activity: Activity::default(),
            holders: 0,
            epoch: 0,
            eased: false,
            contended: false,
            plain: 0,
            lease_size,
            open: Default::default(),
            pockets: Pockets::default(),
            last_serial: 0,
        }
    }

    pub(crate) fn next_serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }

    fn tally(&mut self, name: Arc<str>) -> Tally {
        Tally {
            name,
            serial: self.next_serial(),
            booked: 0,
            peak: 0,
            activity: None,
        }
    }

    pub(crate) fn add_group(&mut self, name: Arc<str>, limit: usize) -> GroupId {
        let tally = self.tally(name);
        self.groups.insert(GroupBooks {
            tally,
            limit,
            expected: 0,
            holders: 0,
            cancelled: false,
        })
    }

    pub(crate) fn add_task(
        &mut self,
        name: Arc<str>,
        group: Option<GroupId>,
        limit: usize,
        drivers: usize,
    ) -> TaskId {
        let cancelled = group.is_some_and(|group| self.groups[group].cancelled);
        let tally = self.tally(name);
        self.tasks.insert(TaskBooks {
            tally,
            group,
            limit,
            drivers,
            status: if cancelled {
                Status::Cancelled
            } else {
                Status::Running
            },
            active: false,
            asking: 0,
            accounts: Vec::with_capacity(2),
            wide_leases: 0,
            pockets: 0,
        })
    }

    pub(crate) fn add_account(
        &mut self,
        name: Arc<str>,
        role: Role,
        meter: Arc<Meter>,
    ) -> AccountId {
        let (id, tally) = (self.accounts.vacant_key(), self.tally(name));
        let position = role.task().map_or(0, |task| {
            self.tasks[task].accounts.push(id);
            self.tasks[task].accounts.len() - 1
        });
        self.accounts.insert(AccountBooks {
            tally,
            role,
            meter,
            sites: Vec::new(),
            granted: 0,
            booked: [0; 2],
            listed: [None; 2],
            pocket: None,
            position,
        })
    }

    pub(crate) fn remove_account(&mut self, id: AccountId) {
        self.recall_account(id);
        let account = self.accounts.remove(id);
        debug_assert_eq!(
            account.tally.booked, 0,
            "every charge keeps its account alive"
        );
        if let Some(task) = account.role.task() {
            let siblings = &mut self.tasks[task].accounts;
            siblings.swap_remove(account.position);
            if let Some(&moved) = siblings.get(account.position) {
                self.accounts[moved].position = account.position;
            }
        }
    }

    pub(crate) fn remove_task(&mut self, task: TaskId) {
        self.deactivate_if_empty(task);
        self.tasks.remove(task);
    }

    pub(crate) fn label(&self, account: AccountId) -> Label {
        let account = &self.accounts[account];
        let task = account.role.task().map(|task| &self.tasks[task].tally);
        Label {
            name: account.tally.name.clone(),
            task: task.map(|task| (task.serial, task.name.clone())),
        }
    }

    /// What live and warm pages together may keep resident.
    pub(crate) fn page_allowance(&self) -> usize {
        self.totals.managed_limit().saturating_sub(self.plain)
    }

    /// What the task's own limit and its group's leave for it.
    pub(crate) fn headroom(&self, task: TaskId) -> usize {
        let task = &self.tasks[task];
        let group = task.group.map(|group| &self.groups[group]);
        let in_group = group.map_or(usize::MAX, |group| {
            group.limit.saturating_sub(group.tally.booked)
        });
        task.limit.saturating_sub(task.tally.booked).min(in_group)
    }

    /// The tightest of the task's own limit, its group's and the pool's.
    pub(crate) fn hard_limit(&self, task: TaskId) -> usize {
        let task = &self.tasks[task];
        let in_group = task
            .group
            .map_or(usize::MAX, |group| self.groups[group].limit);
        task.limit.min(in_group).min(self.totals.limit)
    }

    /// The most that the task can be granted with nothing spilled, evicted or moved.
    pub(crate) fn grantable(&self, task: TaskId) -> usize {
        self.totals
            .grantable(self.tasks[task].tally.booked)
            .min(self.headroom(task))
    }

    pub(crate) fn activate(&mut self, task: TaskId) {
        if !self.tasks[task].active {
            if !self.totals.lends() {
                // Every cap is about to fall.
                self.recall_all();
            }
            self.tasks[task].active = true;
            self.totals.active += 1;
            self.eased = true;
        }
    }

    pub(crate) fn deactivate_if_empty(&mut self, task: TaskId) {
        let task = &mut self.tasks[task];
        if task.active && task.tally.booked == 0 && task.asking == 0 {
            task.active = false;
            self.totals.active -= 1;
            self.eased = true;
        }
    }

    pub(crate) fn book(&mut self, account: AccountId, kind: Kind, bytes: usize) {
        self.adjust(account, kind, |figure| *figure += bytes);
    }

    pub(crate) fn unbook(&mut self, account: AccountId, kind: Kind, bytes: usize) {
        self.adjust(account, kind, |figure| *figure -= bytes);
        self.eased = true;
        if let Some(task) = self.accounts[account].role.task() {
            self.deactivate_if_empty(task);
        }
    }

    /// Books a grant that may land while one of the account's callbacks is being measured.
    pub(crate) fn book_grant(&mut self, account: AccountId, kind: Kind, bytes: usize) {
        self.book(account, kind, bytes);
        let granted = &mut self.accounts[account].granted;
        *granted = granted.wrapping_add(bytes);
    }

    /// Moves booked bytes between accounts. Returns false, with nothing moved, if that would take
    /// the receiver past a hard limit.
    pub(crate) fn transfer(
        &mut self,
        from: AccountId,
        to: AccountId,
        kind: Kind,
        bytes: usize,
    ) -> bool {
        let (giver, receiver) = (
            self.accounts[from].role.task(),
            self.accounts[to].role.task(),
        );
        if giver == receiver {
            self.recall_account(from);
            self.recall_account(to);
        } else {
            self.recall_all();
        }
        self.unbook(from, kind, bytes);
        let fixed = self.totals.policy == Policy::Static && giver.is_some() != receiver.is_some();
        let fits = giver == receiver
            || match receiver {
                Some(task) => {
                    bytes <= self.headroom(task)
                        && (!fixed || bytes <= self.totals.execution_free())
                }
                None => !fixed || bytes <= self.totals.storage_free(),
            };
        let holder = if fits { to } else { from };
        if fits {
            self.book_grant(to, kind, bytes);
        } else {
            self.book(from, kind, bytes);
        }
        if let Some(task) = self.accounts[holder].role.task() {
            self.activate(task);
        }
        if fits && giver.is_some() != receiver.is_some() {
            self.totals.settle_boundary();
        }
        self.record_peaks(holder);
        fits
    }

    /// Applies one change to every figure that includes the account's bytes.
    #[inline]
    fn adjust(&mut self, account: AccountId, kind: Kind, change: impl Fn(&mut usize)) {
        self.epoch += 1;
        let account = &mut self.accounts[account];
        change(&mut account.booked[kind as usize]);
        change(&mut account.tally.booked);
        if kind == Kind::Plain {
            change(&mut self.plain);
        }
        let Role::Execution(task) = account.role else {
            if account.role == Role::Unroll {
                change(&mut self.totals.unroll);
            }
            return change(&mut self.totals.storage);
        };
        change(&mut self.totals.execution);
        let task = &mut self.tasks[task];
        let held = usize::from(task.tally.booked > 0);
        change(&mut task.tally.booked);
        let holds = usize::from(task.tally.booked > 0);
        self.holders = self.holders + holds - held;
        if let Some(group) = task.group {
            let group = &mut self.groups[group];
            change(&mut group.tally.booked);
            group.holders = group.holders + holds - held;
        }
    }

    /// Visits the account's tally, its task's and its group's.
    fn for_each_tally(&mut self, account: AccountId, visit: impl Fn(&mut Tally)) {
        let account = &mut self.accounts[account];
        visit(&mut account.tally);
        if let Some(task) = account.role.task() {
            let task = &mut self.tasks[task];
            visit(&mut task.tally);
            if let Some(group) = task.group {
                visit(&mut self.groups[group].tally);
            }
        }
    }

    /// Called when a request ends and not before, as Spark's peak is.
    pub(crate) fn record_peaks(&mut self, account: AccountId) {
        self.peak = self.peak.max(self.totals.used());
        self.for_each_tally(account, Tally::record_peak);
    }

    pub(crate) fn record_activity(&mut self, account: AccountId, record: impl Fn(&mut Activity)) {
        record(&mut self.activity);
        self.for_each_tally(account, |tally| {
            record(tally.activity.get_or_insert_default())
        });
    }

    /// Changes the bytes that the account holds from `site`.
    pub(crate) fn record_site(&mut self, account: AccountId, site: Site, change: isize) {
        let sites = &mut self.accounts[account].sites;
        match sites.iter_mut().find(|(known, _)| *known == site) {
            Some((_, bytes)) => *bytes = bytes.saturating_add_signed(change),
            None => sites.push((site, change.max(0).unsigned_abs())),
        }
    }
}
