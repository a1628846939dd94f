//! One task's view of the pool.

use std::sync::Arc;
use std::{fmt, thread};

use crate::account::Account;
use crate::arbiter::{Arbiter, GroupCell, Request, TaskCell};
use crate::consumer::{Consumer, Spill};
use crate::error::Result;
use crate::ledger::Status;
use crate::page::Page;
use crate::report::TaskReport;
use crate::reservation::Reservation;

/// A task's name and limits. A string converts into one with the defaults.
#[derive(Clone, Debug)]
#[must_use]
pub struct TaskOptions {
    name: Arc<str>,
    limit: usize,
    drivers: usize,
}

impl TaskOptions {
    /// A task with one driver and no limit of its own. Names need not be unique.
    pub fn new(name: impl Into<Arc<str>>) -> Self {
        Self {
            name: name.into(),
            limit: usize::MAX,
            drivers: 1,
        }
    }

    /// The most bytes that the task may hold.
    pub fn limit(mut self, bytes: usize) -> Self {
        self.limit = bytes;
        self
    }

    /// How many threads or futures work for the task at once, and so may release its memory while
    /// another waits. With that many requests waiting, the pool takes the task to be stuck. Zero
    /// counts as one; `usize::MAX` leaves it to the deadline.
    pub fn drivers(mut self, drivers: usize) -> Self {
        self.drivers = drivers.max(1);
        self
    }
}

impl<S: Into<Arc<str>>> From<S> for TaskOptions {
    fn from(name: S) -> Self {
        Self::new(name)
    }
}

/// One task's share of a [`MemoryPool`](crate::MemoryPool). Clones are the same task.
///
/// Its own reservations and pages cannot be spilled; state that can goes in a
/// [`consumer`](Self::consumer). The task ends at [`finish`](Self::finish), or else when the last
/// of its handles and memory is dropped.
#[derive(Clone)]
#[must_use]
pub struct TaskMemoryManager {
    cell: Arc<TaskCell>,
    own: Account,
}

impl TaskMemoryManager {
    pub(crate) fn new(
        arbiter: &Arc<Arbiter>,
        group: Option<Arc<GroupCell>>,
        options: TaskOptions,
    ) -> Self {
        let (cell, own) =
            TaskCell::create(arbiter, group, options.name, options.limit, options.drivers);
        Self {
            cell,
            own: Account(own),
        }
    }

    fn arbiter(&self) -> &Arbiter {
        &self.own.0.arbiter
    }

    /// Registers state that can be spilled.
    pub fn consumer<T: Spill>(&self, name: impl Into<Arc<str>>, state: T) -> Consumer<T> {
        self.consumer_with(name, |_| state)
    }

    /// Registers state that is built from its own account, to keep a [`Reservation`] in it.
    pub fn consumer_with<T: Spill>(
        &self,
        name: impl Into<Arc<str>>,
        state: impl FnOnce(&Account) -> T,
    ) -> Consumer<T> {
        let account = self.account(name);
        let state = state(&account);
        Consumer::new(account, state)
    }

    /// Opens an account for memory that cannot be spilled, so that reports show it by name.
    pub fn account(&self, name: impl Into<Arc<str>>) -> Account {
        Account(self.cell.add_account(name.into()))
    }

    /// [`Account::reserve`] on the task's own account.
    ///
    /// # Errors
    ///
    /// As for that.
    #[inline]
    #[track_caller]
    #[doc(alias = "acquireExecutionMemory")]
    pub fn reserve(&self, request: impl Into<Request>) -> Result<Reservation> {
        self.own.reserve(request)
    }

    /// [`Account::try_reserve`] on the task's own account.
    ///
    /// # Errors
    ///
    /// As for that.
    #[inline]
    #[track_caller]
    pub fn try_reserve(&self, request: impl Into<Request>) -> Result<Reservation> {
        self.own.try_reserve(request)
    }

    /// [`Account::reserve_async`] on the task's own account.
    ///
    /// # Errors
    ///
    /// As for that.
    #[track_caller]
    pub fn reserve_async(
        &self,
        request: impl Into<Request>,
    ) -> impl Future<Output = Result<Reservation>> + Send {
        self.own.reserve_async(request)
    }

    /// [`Account::allocate_page`] on the task's own account.
    ///
    /// # Errors
    ///
    /// As for that.
    #[inline]
    #[track_caller]
    #[doc(alias = "allocatePage")]
    pub fn allocate_page(&self, request: impl Into<Request>) -> Result<Page> {
        self.own.allocate_page(request)
    }

    /// [`Account::try_allocate_page`] on the task's own account.
    ///
    /// # Errors
    ///
    /// As for that.
    #[inline]
    #[track_caller]
    pub fn try_allocate_page(&self, request: impl Into<Request>) -> Result<Page> {
        self.own.try_allocate_page(request)
    }

    /// [`Account::allocate_page_async`] on the task's own account.
    ///
    /// # Errors
    ///
    /// As for that.
    #[track_caller]
    pub fn allocate_page_async(
        &self,
        request: impl Into<Request>,
    ) -> impl Future<Output = Result<Page>> + Send {
        self.own.allocate_page_async(request)
    }

    /// The id that snapshots and events know it by.
    #[must_use]
    pub fn id(&self) -> u64 {
        self.cell.serial
    }

    /// The pool's default page size.
    #[must_use]
    #[doc(alias = "pageSizeBytes")]
    pub fn page_size(&self) -> usize {
        self.own.page_size()
    }

    /// The bytes that all its accounts and consumers hold now.
    #[must_use]
    #[doc(alias = "getMemoryConsumptionForThisTask")]
    pub fn used(&self) -> usize {
        self.cell.used()
    }

    /// The bytes that it can claim under contention now: its 1/N, or its hard limit if that is less.
    /// Operators size their buffers by it.
    ///
    /// N counts this task and those that hold or are asking for memory, so the share falls as others
    /// start. Base a choice that cannot be undone, such as a number of partitions, on the most tasks
    /// that you will run at once.
    #[must_use]
    pub fn share(&self) -> usize {
        self.arbiter().with_exact_ledger(|ledger| {
            let others = ledger.totals.active - usize::from(ledger.tasks[self.cell.id].active);
            (ledger.totals.execution_ceiling() / (others + 1)).min(ledger.hard_limit(self.cell.id))
        })
    }

    /// Ends its waits, and fails its later requests, with [`Error::Cancelled`](crate::Error::Cancelled).
    /// Its memory stays charged, and its consumers spillable, until they are dropped.
    pub fn cancel(&self) {
        self.cell.cancel();
    }

    /// Whether it or its group has been cancelled.
    #[must_use]
    pub fn is_cancelled(&self) -> bool {
        self.arbiter()
            .with_ledger(|ledger| ledger.tasks[self.cell.id].status == Status::Cancelled)
    }

    /// Ends the task, and reports its peak and what it still holds. Drop its consumers first.
    ///
    /// Later requests through any of its handles fail. Memory that outlives it stays valid and
    /// charged until it is dropped.
    ///
    /// # Panics
    ///
    /// If anything is still held and [`deny_leaks`](crate::PoolBuilder::deny_leaks) is on.
    #[track_caller]
    #[doc(alias = "cleanUpAllAllocatedMemory")]
    pub fn finish(self) -> TaskReport {
        let report = self.cell.finish();
        let denied = self.arbiter().settings.deny_leaks && !thread::panicking();
        if denied && !report.leaks.is_empty() {
            let hint = if self.arbiter().settings.track_leaks {
                ""
            } else {
                "\nturn on `PoolBuilder::track_leaks` to see where it was taken"
            };
            panic!("memory outlived its task, and `deny_leaks` is on\n{report}{hint}");
        }
        report
    }
}

impl fmt::Debug for TaskMemoryManager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskMemoryManager")
            .field("id", &self.id())
            .field("name", &self.own.label().name)
            .finish()
    }
}
