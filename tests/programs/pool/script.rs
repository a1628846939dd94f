//! A sequence of operations on a pool, and what can be seen of each.

use std::array;
use std::ops::Range;

use pagepool::Refusal;

use crate::input::Input;

pub(crate) const TASKS: usize = 4;
/// The tasks that share a group.
pub(crate) const GROUP: Range<usize> = 0..2;
/// A task's first holder is a plain account, and the others are consumers, oldest first.
pub(crate) const HOLDERS_PER_TASK: usize = 4;
pub(crate) const HOLDERS: usize = TASKS * HOLDERS_PER_TASK;

pub(crate) fn task_of(holder: usize) -> usize {
    holder / HOLDERS_PER_TASK
}

pub(crate) fn holders_of(tasks: Range<usize>) -> Range<usize> {
    tasks.start * HOLDERS_PER_TASK..tasks.end * HOLDERS_PER_TASK
}

#[derive(Debug)]
pub(crate) struct Script {
    pub(crate) limit: usize,
    pub(crate) storage_fraction: f64,
    pub(crate) group_limit: usize,
    pub(crate) task_limits: [usize; TASKS],
    pub(crate) tempers: [Temper; HOLDERS],
    pub(crate) operations: Vec<Operation>,
}

/// What a holder does when it is asked to spill.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Temper {
    /// It has no callback.
    Deaf,
    FreesAll,
    FreesEnough,
    /// It frees about half of what it is asked for.
    FreesHalf,
    FreesNothing,
    Fails,
}

impl Temper {
    pub(crate) fn is_willing(self) -> bool {
        matches!(self, Self::FreesAll | Self::FreesEnough | Self::FreesHalf)
    }

    /// The bytes that it sets out to free: plain ones first, and then whole pages, newest first.
    /// Spark goes on spilling a task that is over its cap, so single bytes would take for ever.
    pub(crate) fn aim(self, asked: usize, held: usize) -> usize {
        match self {
            Self::FreesAll => usize::MAX,
            Self::FreesEnough => asked.max(held / 4),
            Self::FreesHalf => asked.div_ceil(2).max(held / 4),
            Self::Deaf | Self::FreesNothing | Self::Fails => 0,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Way {
    /// `try_reserve` or `try_allocate_page`.
    Try,
    /// Through the account, with a timeout of zero.
    Account,
    /// Likewise, but through a guard if the holder is a consumer.
    Guard,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Ask {
    pub(crate) holder: usize,
    pub(crate) most: usize,
    pub(crate) least: usize,
    pub(crate) page: bool,
    pub(crate) way: Way,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Store {
    pub(crate) bytes: usize,
    pub(crate) group: Option<u64>,
    pub(crate) unroll: bool,
}

/// Releases and moves are cut down to what is held, and positions wrap.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Operation {
    Ask(Ask),
    Release {
        holder: usize,
        bytes: usize,
    },
    FreePage {
        holder: usize,
    },
    Move {
        from: usize,
        to: usize,
        bytes: usize,
    },
    /// Finishes a task, drops what it held, and starts another in its place.
    Restart {
        task: usize,
    },
    Cancel {
        task: usize,
    },
    Store(Store),
    /// Makes a block of the newest unrolled bytes.
    Commit,
    Touch {
        position: usize,
    },
    TogglePin {
        position: usize,
    },
    Remove {
        position: usize,
    },
    Unmanaged {
        bytes: usize,
    },
    /// Takes a snapshot. That recalls every lease, so it must not follow every operation.
    Audit,
    Overdraw {
        holder: usize,
        bytes: usize,
    },
    SetLimit {
        bytes: usize,
    },
    Reclaim {
        bytes: usize,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    Done,
    Bytes(usize),
    Refused(Refusal),
    SpillFailed,
    Cancelled,
    Finished {
        leaked: usize,
    },
    Books {
        active_tasks: usize,
        execution_pool: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Callback {
    Spill {
        holder: usize,
        asked: usize,
        freed: usize,
    },
    Evict {
        asked: usize,
        freed: usize,
    },
}

/// Who holds what, counted from the reservations and pages themselves.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Holdings {
    pub(crate) holders: [usize; HOLDERS],
    pub(crate) storage: usize,
    /// The part of `storage` that is in blocks which are not pinned.
    pub(crate) evictable: usize,
}

impl Holdings {
    pub(crate) fn of(&self, tasks: Range<usize>) -> usize {
        self.holders[holders_of(tasks)].iter().sum()
    }

    pub(crate) fn total(&self) -> usize {
        self.of(0..TASKS) + self.storage
    }
}

/// All that an operation shows, apart from peaks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Outcome {
    pub(crate) answer: Answer,
    pub(crate) callbacks: Vec<Callback>,
    pub(crate) after: Holdings,
}

impl Script {
    pub(crate) fn read(input: &mut Input<'_>) -> Self {
        // Small pools make ties and exact fits common. Huge ones outgrow the halves of a lease word.
        let limit = input.pick(&[1000, 24, 100, 4096, 60_000, 1 << 36]) + input.up_to(3);
        let storage_fraction = input.pick(&[0.5, 0.5, 0.0, 0.25, 0.9]);
        let limited = input.one_in(3);
        let hard_limit = |input: &mut Input<'_>| match limited && input.one_in(2) {
            true => input.up_to(limit),
            false => usize::MAX,
        };
        let tempers = [
            Temper::FreesAll,
            Temper::FreesEnough,
            Temper::FreesHalf,
            Temper::FreesNothing,
            Temper::Fails,
        ];
        let tempers = &tempers[..input.pick(&[3, 5])];
        let mut script = Self {
            limit,
            storage_fraction,
            group_limit: hard_limit(input),
            task_limits: array::from_fn(|_| hard_limit(input)),
            tempers: array::from_fn(|holder| match holder % HOLDERS_PER_TASK {
                0 => Temper::Deaf,
                _ => input.pick(tempers),
            }),
            operations: Vec::new(),
        };
        let mut reader = Reader {
            tasks: 1 + input.below(TASKS),
            beyond_spark: input.one_in(3),
            input,
            limit,
            holder: 0,
            size: 0,
        };
        while !reader.input.is_empty() {
            if reader.input.one_in(6) {
                script.operations.extend(reader.dip());
            } else {
                script.operations.push(reader.operation());
            }
        }
        script.operations.push(Operation::Audit);
        script
    }
}

/// It often repeats the last holder and size, because that is what uses a lease.
struct Reader<'a, 'b> {
    input: &'a mut Input<'b>,
    limit: usize,
    tasks: usize,
    /// Whether to use operations for which Spark has no rule.
    beyond_spark: bool,
    holder: usize,
    size: usize,
}

impl Reader<'_, '_> {
    fn holder(&mut self) -> usize {
        if self.input.one_in(2) {
            self.holder = self.input.below(self.tasks * HOLDERS_PER_TASK);
        }
        self.holder
    }

    fn size(&mut self) -> usize {
        self.size = match self.input.below(10) {
            0..=2 => self.size,
            3 => self.input.up_to(3),
            4 | 5 => self.input.up_to(self.limit / 32),
            6 | 7 => self.input.up_to(self.limit / 4),
            8 => self.limit / (1 + self.input.below(8)),
            _ => self.input.up_to(self.limit + self.limit / 8),
        };
        self.size
    }

    fn ask(&mut self) -> Ask {
        // Pages are really allocated.
        let page = self.limit < 1 << 20 && self.input.one_in(3);
        let most = match !page && self.input.one_in(64) {
            true => usize::MAX,
            false => self.size().max(usize::from(page)),
        };
        let least = self.input.pick(&[most, most, 0, most / 2]);
        Ask {
            holder: self.holder(),
            most,
            least: least.max(usize::from(page)),
            page,
            way: self.input.pick(&[Way::Account, Way::Guard, Way::Try]),
        }
    }

    /// Leaves slack in a lease, does something that may make the lease wrong, and then draws on it.
    fn dip(&mut self) -> [Operation; 5] {
        let ask = self.ask();
        let (holder, page) = (ask.holder, ask.page);
        // Under Spark's rules a holder's last byte is never leased.
        let first = Ask {
            most: 1,
            least: 1,
            ..ask
        };
        let release = match page {
            true => Operation::FreePage { holder },
            false => Operation::Release {
                holder,
                bytes: ask.most,
            },
        };
        self.holder = self.input.below(self.tasks * HOLDERS_PER_TASK);
        [
            Operation::Ask(first),
            Operation::Ask(ask),
            release,
            self.operation(),
            Operation::Ask(ask),
        ]
    }

    fn operation(&mut self) -> Operation {
        let kind = self.input.below(if self.beyond_spark { 64 } else { 59 });
        match kind {
            0..=22 => Operation::Ask(self.ask()),
            23..=32 => Operation::Release {
                holder: self.holder(),
                bytes: self.size(),
            },
            33..=35 => Operation::Release {
                holder: self.holder(),
                bytes: usize::MAX,
            },
            36..=39 => Operation::FreePage {
                holder: self.holder(),
            },
            40 | 41 => {
                let from = self.holder();
                let to = task_of(from) * HOLDERS_PER_TASK + self.input.below(HOLDERS_PER_TASK);
                Operation::Move {
                    from,
                    to,
                    bytes: self.size(),
                }
            }
            42 if self.input.one_in(3) => Operation::Cancel {
                task: task_of(self.holder()),
            },
            42 | 43 => Operation::Restart {
                task: self.input.below(self.tasks),
            },
            44..=49 => Operation::Store(Store {
                bytes: self.size().max(1),
                group: self.input.pick(&[None, Some(0), Some(1)]),
                unroll: self.input.one_in(4),
            }),
            50 | 51 => Operation::Commit,
            52 => Operation::Touch {
                position: self.input.below(256),
            },
            53 => Operation::TogglePin {
                position: self.input.below(256),
            },
            54 | 55 => Operation::Remove {
                position: self.input.below(256),
            },
            56 => Operation::Unmanaged {
                bytes: self.size() * self.input.pick(&[0, 0, 1]),
            },
            57 | 58 => Operation::Audit,
            59 => Operation::Overdraw {
                holder: self.holder(),
                bytes: self.size(),
            },
            60 => Operation::SetLimit {
                bytes: 1 + self.input.up_to(self.limit * 2),
            },
            61 => Operation::Reclaim { bytes: self.size() },
            _ => Operation::Move {
                from: self.holder(),
                to: self.holder(),
                bytes: self.size(),
            },
        }
    }
}
