//! Spark's unified and static managers, with no leases, locks or queues, and no code from the crate.
//!
//! Where Spark would sleep, a request times out. Limits on tasks and groups, requests that take
//! only what is free, and cancellation follow this crate's documentation.

use std::{array, mem};

use pagepool::{Policy, Refusal};

use super::lru::Lru;
use super::script::{
    Answer, Ask, Callback, GROUP, HOLDERS, Holdings, Operation, Outcome, Script, Store, TASKS,
    Temper, Way, holders_of, task_of,
};

/// The request would sleep.
struct Sleep;

pub(crate) struct Spark<'a> {
    script: &'a Script,
    unified: bool,
    region: usize,
    storage_pool: usize,
    unmanaged: usize,
    plain: [usize; HOLDERS],
    pages: [Vec<usize>; HOLDERS],
    /// What the pool has charged each task, which includes a grant that is under way.
    charged: [usize; TASKS],
    active: [bool; TASKS],
    cancelled: [bool; TASKS],
    lru: Lru<()>,
    callbacks: Vec<Callback>,
    pub(crate) peaks: [usize; TASKS],
}

impl<'a> Spark<'a> {
    pub(crate) fn new(script: &'a Script, policy: Policy) -> Self {
        let region = (script.limit as f64 * script.storage_fraction) as usize;
        Self {
            script,
            unified: policy == Policy::Spark,
            region,
            storage_pool: region,
            unmanaged: 0,
            plain: [0; HOLDERS],
            pages: Default::default(),
            charged: [0; TASKS],
            active: [false; TASKS],
            cancelled: [false; TASKS],
            lru: Lru::new(),
            callbacks: Vec::new(),
            peaks: [0; TASKS],
        }
    }

    /// Returns `None` if Spark has no such operation, after which the model is of no more use.
    pub(crate) fn apply(&mut self, operation: Operation) -> Option<Outcome> {
        let mut answer = Answer::Done;
        match operation {
            Operation::Ask(ask) => answer = self.ask(ask),
            Operation::Store(store) => answer = self.store(store),
            Operation::Release { holder, bytes } => {
                let bytes = bytes.min(self.plain[holder]);
                self.plain[holder] -= bytes;
                self.release(task_of(holder), bytes);
            }
            Operation::FreePage { holder } => {
                let bytes = self.pages[holder].pop().unwrap_or(0);
                self.release(task_of(holder), bytes);
            }
            Operation::Move { from, to, bytes } if task_of(from) == task_of(to) => {
                let bytes = bytes.min(self.plain[from]);
                self.plain[from] -= bytes;
                self.plain[to] += bytes;
            }
            Operation::Restart { task } => {
                answer = Answer::Finished {
                    leaked: mem::take(&mut self.charged[task]),
                };
                self.plain[holders_of(task..task + 1)].fill(0);
                self.pages[holders_of(task..task + 1)].fill(Vec::new());
                (self.active[task], self.cancelled[task], self.peaks[task]) = (false, false, 0);
            }
            Operation::Cancel { task } => self.cancelled[task] = true,
            Operation::Commit => self.lru.blocks.extend(self.lru.unrolling.pop()),
            Operation::Touch { position } => self.lru.touch(position),
            Operation::TogglePin { position } => self.lru.toggle_pin(position),
            Operation::Remove { position } => _ = self.lru.remove(position),
            Operation::Unmanaged { bytes } => self.unmanaged = bytes,
            Operation::Audit => {
                answer = Answer::Books {
                    active_tasks: self.active_tasks(),
                    execution_pool: self.execution_pool(),
                };
            }
            Operation::Move { .. }
            | Operation::Overdraw { .. }
            | Operation::SetLimit { .. }
            | Operation::Reclaim { .. } => return None,
        }
        let after = Holdings {
            holders: array::from_fn(|holder| self.used(holder)),
            storage: self.lru.used(),
            evictable: self.lru.evictable(None),
        };
        Some(Outcome {
            answer,
            callbacks: mem::take(&mut self.callbacks),
            after,
        })
    }

    fn used(&self, holder: usize) -> usize {
        self.plain[holder] + self.pages[holder].iter().sum::<usize>()
    }

    fn active_tasks(&self) -> usize {
        self.active.iter().filter(|&&active| active).count()
    }

    fn execution_used(&self) -> usize {
        self.charged.iter().sum()
    }

    fn execution_pool(&self) -> usize {
        self.script.limit - self.storage_pool
    }

    fn execution_free(&self) -> usize {
        self.execution_pool() - self.execution_used()
    }

    fn storage_free(&self) -> usize {
        self.storage_pool - self.lru.used()
    }

    fn group_limit(&self, task: usize) -> usize {
        if GROUP.contains(&task) {
            self.script.group_limit
        } else {
            usize::MAX
        }
    }

    fn release(&mut self, task: usize, bytes: usize) {
        if bytes > 0 {
            self.charged[task] -= bytes;
            self.active[task] = self.charged[task] > 0;
        }
    }

    /// Drops nothing unless the blocks that may go add up to `asked`.
    fn evict(&mut self, asked: usize, spared: Option<u64>) -> usize {
        if asked == 0 || self.lru.evictable(spared) < asked {
            return 0;
        }
        let freed = self.lru.evict(asked, spared);
        self.callbacks.push(Callback::Evict { asked, freed });
        freed
    }

    /// `ExecutionMemoryPool.acquireMemory`.
    fn acquire(&mut self, task: usize, bytes: usize, way: Way) -> Result<usize, Sleep> {
        self.active[task] = true;
        let mut shared = self.execution_pool();
        if self.unified {
            let reclaimable = self
                .storage_free()
                .max(self.storage_pool.saturating_sub(self.region));
            let wanted = bytes.saturating_sub(self.execution_free()).min(reclaimable);
            let unused = wanted.min(self.storage_free());
            let evicted = if way == Way::Try {
                0
            } else {
                self.evict(wanted - unused, None)
            };
            self.storage_pool -= unused + evicted;
            let protected = self.lru.used().min(self.region);
            shared = self.script.limit.saturating_sub(protected + self.unmanaged);
        }
        let (held, tasks) = (self.charged[task], self.active_tasks());
        let (cap, floor) = (shared / tasks, self.execution_pool() / (2 * tasks));
        let in_group = self.group_limit(task) - self.charged[GROUP].iter().sum::<usize>();
        let bytes = bytes
            .min(self.script.task_limits[task] - held)
            .min(in_group);
        let grant = bytes
            .min(cap.saturating_sub(held))
            .min(self.execution_free());
        if way != Way::Try && grant < bytes && held + grant < floor {
            return Err(Sleep);
        }
        self.charged[task] += grant;
        Ok(grant)
    }

    /// `TaskMemoryManager.acquireExecutionMemory`.
    fn acquire_or_spill(&mut self, ask: Ask, got: &mut usize) -> Result<(), Sleep> {
        let task = task_of(ask.holder);
        *got = self.acquire(task, ask.most, ask.way)?;
        let mut listed: Vec<_> = holders_of(task..task + 1)
            .filter(|&holder| self.script.tempers[holder] != Temper::Deaf && self.used(holder) > 0)
            .map(|holder| {
                (
                    if holder == ask.holder {
                        0
                    } else {
                        self.used(holder)
                    },
                    holder,
                )
            })
            .collect();
        listed.sort_unstable();
        while ask.way != Way::Try
            && *got < ask.most
            && let Some(&largest) = listed.last()
        {
            let need = ask.most - *got;
            let (key, _) = listed
                .iter()
                .copied()
                .find(|&(key, _)| key >= need)
                .unwrap_or(largest);
            let newest = listed.iter().rposition(|&(other, _)| other == key).unwrap();
            if self.spill(listed[newest].1, need) > 0 {
                *got += self.acquire(task, need, ask.way)?;
            } else {
                listed.remove(newest);
            }
        }
        Ok(())
    }

    fn spill(&mut self, holder: usize, asked: usize) -> usize {
        let aim = self.script.tempers[holder].aim(asked, self.used(holder));
        let mut freed = self.plain[holder].min(aim);
        self.plain[holder] -= freed;
        while freed < aim
            && let Some(page) = self.pages[holder].pop()
        {
            freed += page;
        }
        self.release(task_of(holder), freed);
        self.callbacks.push(Callback::Spill {
            holder,
            asked,
            freed,
        });
        freed
    }

    fn ask(&mut self, ask: Ask) -> Answer {
        let task = task_of(ask.holder);
        if ask.most == 0 {
            return Answer::Bytes(0);
        }
        if self.cancelled[task] {
            self.active[task] = self.charged[task] > 0;
            return Answer::Cancelled;
        }
        let mut got = 0;
        let slept = self.acquire_or_spill(ask, &mut got).is_err();
        self.peaks[task] = self.peaks[task].max(self.charged[task]);
        if !slept && got >= ask.least {
            match ask.page {
                true => self.pages[ask.holder].push(got),
                false => self.plain[ask.holder] += got,
            }
            return Answer::Bytes(got);
        }
        self.release(task, got);
        if slept {
            self.active[task] = self.charged[task] > 0;
        }
        let failed = |callback: &Callback| matches!(*callback, Callback::Spill { holder, .. } if self.script.tempers[holder] == Temper::Fails);
        let hard_limit = self
            .script
            .limit
            .min(self.script.task_limits[task])
            .min(self.group_limit(task));
        if !slept && ask.least > hard_limit {
            Answer::Refused(Refusal::TooLarge)
        } else if self.callbacks.iter().any(failed) {
            Answer::SpillFailed
        } else if slept {
            Answer::Refused(Refusal::TimedOut)
        } else {
            Answer::Refused(Refusal::Unavailable)
        }
    }

    /// `acquireStorageMemory` and `acquireUnrollMemory`.
    fn store(&mut self, store: Store) -> Answer {
        let bytes = store.bytes;
        if bytes
            > if self.unified {
                self.script.limit
            } else {
                self.storage_pool
            }
        {
            return Answer::Refused(Refusal::TooLarge);
        }
        if self.unified {
            if bytes + self.execution_used() + self.unmanaged > self.script.limit {
                return Answer::Refused(Refusal::Unavailable);
            }
            self.storage_pool += bytes
                .saturating_sub(self.storage_free())
                .min(self.execution_free());
        }
        let mut short = bytes.saturating_sub(self.storage_free());
        if store.unroll && !self.unified {
            let for_unrolling = (self.storage_pool as f64 * 0.2) as usize;
            short =
                short.min(for_unrolling.saturating_sub(self.lru.unrolled() + self.storage_free()));
        }
        self.evict(short, store.group);
        if bytes > self.storage_free() {
            return Answer::Refused(Refusal::Unavailable);
        }
        self.lru.add(store, ());
        Answer::Bytes(bytes)
    }
}
