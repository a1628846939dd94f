//! The tasks of one query.

use std::fmt;
use std::sync::Arc;

use crate::arbiter::{Arbiter, GroupCell};
use crate::task::{TaskMemoryManager, TaskOptions};

/// A group's name and limit. A string converts into one with no limit.
#[derive(Clone, Debug)]
#[must_use]
pub struct GroupOptions {
    name: Arc<str>,
    limit: usize,
}

impl GroupOptions {
    /// A group with no limit of its own. Names need not be unique.
    pub fn new(name: impl Into<Arc<str>>) -> Self {
        Self {
            name: name.into(),
            limit: usize::MAX,
        }
    }

    /// The most bytes that its tasks may hold together.
    pub fn limit(mut self, bytes: usize) -> Self {
        self.limit = bytes;
        self
    }
}

impl<S: Into<Arc<str>>> From<S> for GroupOptions {
    fn from(name: S) -> Self {
        Self::new(name)
    }
}

/// Tasks that are limited, admitted and cancelled together. Clones are the same group.
///
/// It lasts until its handles, its tasks and their memory are all dropped.
#[derive(Clone)]
#[must_use = "a group ends, and gives up its admission, when it is dropped"]
pub struct TaskGroup(pub(crate) Arc<GroupCell>);

impl TaskGroup {
    pub(crate) fn new(arbiter: &Arc<Arbiter>, options: GroupOptions) -> Self {
        Self(Arc::new(GroupCell::new(
            arbiter,
            options.name,
            options.limit,
        )))
    }

    /// Starts a task in this group.
    pub fn task(&self, options: impl Into<TaskOptions>) -> TaskMemoryManager {
        TaskMemoryManager::new(&self.0.arbiter, Some(self.0.clone()), options.into())
    }

    /// Its name.
    #[must_use]
    pub fn name(&self) -> Arc<str> {
        self.0
            .arbiter
            .with_ledger(|ledger| ledger.groups[self.0.id].tally.name.clone())
    }

    /// Its own limit, if it has one.
    #[must_use]
    pub fn limit(&self) -> Option<usize> {
        self.0
            .arbiter
            .with_ledger(|ledger| Some(ledger.groups[self.0.id].limit))
            .filter(|&limit| limit != usize::MAX)
    }

    /// The bytes that its tasks hold now.
    #[must_use]
    pub fn used(&self) -> usize {
        self.0
            .arbiter
            .with_exact_ledger(|ledger| ledger.groups[self.0.id].tally.booked)
    }

    /// [Cancels](TaskMemoryManager::cancel) its tasks, those started later included.
    pub fn cancel(&self) {
        self.0.cancel();
    }
}

impl fmt::Debug for TaskGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TaskGroup").field(&self.name()).finish()
    }
}
