//! What the documentation promises of an operation, judged from the holdings before and after it.

use std::ops::Range;

use pagepool::Policy;

use super::script::{
    Answer, Ask, Callback, GROUP, HOLDERS, Holdings, Operation, Outcome, Script, Store, TASKS,
    Temper, Way, holders_of, task_of,
};

pub(crate) struct Promises<'a> {
    script: &'a Script,
    policy: Policy,
    limit: usize,
    unmanaged: usize,
    cancelled: [bool; TASKS],
    before: Holdings,
}

impl<'a> Promises<'a> {
    pub(crate) fn new(script: &'a Script, policy: Policy) -> Self {
        let (limit, before) = (script.limit, Holdings::default());
        Self {
            script,
            policy,
            limit,
            unmanaged: 0,
            cancelled: [false; TASKS],
            before,
        }
    }

    pub(crate) fn check(&mut self, operation: Operation, outcome: &Outcome) {
        match operation {
            Operation::Ask(ask) => self.check_ask(ask, outcome),
            Operation::Store(store) => self.check_store(store, outcome),
            Operation::Cancel { task } => self.cancelled[task] = true,
            Operation::Restart { task } => {
                self.cancelled[task] = false;
                let leaked = self.before.of(task..task + 1);
                assert_eq!(outcome.answer, Answer::Finished { leaked });
            }
            Operation::Unmanaged { bytes } => self.unmanaged = bytes,
            Operation::SetLimit { bytes } => {
                self.limit = bytes;
                let excess = outcome.after.total().saturating_sub(self.managed());
                assert_eq!(outcome.answer, Answer::Bytes(excess));
                let spent = self.spillable(&outcome.after, 0..TASKS) + outcome.after.evictable == 0;
                assert!(excess == 0 || spent, "more could have been freed");
            }
            Operation::Reclaim { bytes } => {
                let freed = self.before.total() - outcome.after.total();
                assert!([Answer::Bytes(freed), Answer::SpillFailed].contains(&outcome.answer));
                assert!(freed >= bytes || self.spillable(&outcome.after, 0..TASKS) == 0);
                self.check_region(outcome);
            }
            Operation::Move { .. } => assert_eq!(outcome.after.total(), self.before.total()),
            _ => assert_eq!(outcome.callbacks, []),
        }
        self.before = outcome.after.clone();
    }

    fn managed(&self) -> usize {
        self.limit.saturating_sub(self.unmanaged)
    }

    /// Spark does not hold the total to what unmanaged users leave.
    fn capacity(&self) -> usize {
        if self.policy == Policy::Cooperative {
            self.managed()
        } else {
            self.limit
        }
    }

    fn region(&self) -> usize {
        (self.limit as f64 * self.script.storage_fraction) as usize
    }

    /// What those consumers of `tasks` hold that free memory when they are asked.
    fn spillable(&self, held: &Holdings, tasks: Range<usize>) -> usize {
        let willing = holders_of(tasks).filter(|&holder| self.script.tempers[holder].is_willing());
        willing.map(|holder| held.holders[holder]).sum()
    }

    /// The task's own limit and its group's, each with the tasks that are under it.
    fn hard_limits(&self, task: usize) -> Vec<(Range<usize>, usize)> {
        let mut limits = vec![(task..task + 1, self.script.task_limits[task])];
        limits.extend(
            GROUP
                .contains(&task)
                .then_some((GROUP, self.script.group_limit)),
        );
        limits
    }

    /// Only whole blocks may take storage below its region.
    fn check_region(&self, outcome: &Outcome) {
        let mut storage = self.before.storage;
        for callback in &outcome.callbacks {
            if let Callback::Evict { asked, freed } = *callback {
                assert!(
                    asked <= storage.saturating_sub(self.region()),
                    "protected cache was evicted"
                );
                storage -= freed;
            }
        }
    }

    fn check_store(&self, store: Store, outcome: &Outcome) {
        assert_eq!(
            outcome.after.holders, self.before.holders,
            "storage displaced execution"
        );
        if let Answer::Bytes(granted) = outcome.answer {
            assert_eq!(granted, store.bytes);
            assert!(
                outcome.after.total() <= self.capacity(),
                "the limit was passed"
            );
        }
        if self.policy == Policy::Cooperative {
            let short = (self.before.total() + store.bytes).saturating_sub(self.capacity());
            let granted = matches!(outcome.answer, Answer::Bytes(_));
            assert!(
                granted && short > 0 || outcome.callbacks.is_empty(),
                "an eviction was wasted"
            );
            let sure = if store.group.is_none() {
                self.before.evictable
            } else {
                0
            };
            assert!(granted || short > sure, "there was room");
        }
    }

    fn check_ask(&self, ask: Ask, outcome: &Outcome) {
        let task = task_of(ask.holder);
        if ask.most == 0 || self.cancelled[task] {
            let answer = if ask.most == 0 {
                Answer::Bytes(0)
            } else {
                Answer::Cancelled
            };
            let after = self.before.clone();
            return assert_eq!(
                *outcome,
                Outcome {
                    answer,
                    callbacks: Vec::new(),
                    after
                }
            );
        }
        assert!(ask.way != Way::Try || outcome.callbacks.is_empty());
        if let Answer::Bytes(granted) = outcome.answer {
            assert!((ask.least..=ask.most).contains(&granted));
            let within = |(tasks, limit)| outcome.after.of(tasks) <= limit;
            let fits = outcome.after.total() <= self.capacity()
                && self.hard_limits(task).into_iter().all(within);
            assert!(granted == 0 || fits, "a limit was passed");
        }
        if self.policy == Policy::Cooperative {
            self.check_region(outcome);
            self.check_lending(ask, outcome);
        } else {
            let mut others = (0..HOLDERS).filter(|&holder| task_of(holder) != task);
            let untouched =
                others.all(|holder| outcome.after.holders[holder] == self.before.holders[holder]);
            assert!(untouched, "another task was spilled");
        }
    }

    fn check_lending(&self, ask: Ask, outcome: &Outcome) {
        let (task, held) = (task_of(ask.holder), &self.before);
        let (mut headroom, mut possible) = (usize::MAX, usize::MAX);
        for (tasks, limit) in self.hard_limits(task) {
            let used = held.of(tasks.clone());
            headroom = headroom.min(limit.saturating_sub(used));
            possible = possible.min(limit.saturating_sub(used - self.spillable(held, tasks)));
        }
        let evictable = held
            .evictable
            .min(held.storage.saturating_sub(self.region()));
        let fixed = held.total() - self.spillable(held, 0..TASKS) - evictable;
        let possible = possible.min(self.capacity().saturating_sub(fixed));
        let free = headroom.min(self.capacity().saturating_sub(held.total()));
        let granted = match outcome.answer {
            Answer::Bytes(granted) => Some(granted),
            _ => None,
        };

        if ask.most <= free || ask.way == Way::Try {
            assert_eq!(
                granted,
                (ask.least <= free).then_some(free.min(ask.most)),
                "idle memory is lent"
            );
            return assert_eq!(outcome.callbacks, []);
        }
        if ask.least <= possible {
            assert!(granted.is_some(), "spilling would have made room");
        }
        // The pool cannot know of a consumer that will free nothing until it has asked it.
        let unwilling = |holder: usize| {
            held.holders[holder] > 0
                && matches!(
                    self.script.tempers[holder],
                    Temper::FreesNothing | Temper::Fails
                )
        };
        if granted.is_none() && !(0..HOLDERS).any(unwilling) {
            assert_eq!(outcome.callbacks, [], "a spill was wasted");
        }
        if let Some(&Callback::Spill { holder, .. }) = outcome.callbacks.first()
            && ask.most <= headroom
        {
            let of = |task: usize| held.of(task..task + 1);
            let active = (0..TASKS)
                .filter(|&other| other == task || of(other) > 0)
                .count();
            let share = self
                .managed()
                .saturating_sub(held.storage.min(self.region()))
                / active;
            // A borrower that has only crumbs to spill may be passed over.
            let borrows = |other: usize| {
                of(other) > share.max(of(task))
                    && self.spillable(held, other..other + 1) > share / 8
            };
            assert!(
                of(task_of(holder)) > share || !(0..TASKS).any(borrows),
                "a borrower was passed over"
            );
        }
    }
}
