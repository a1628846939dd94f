//! Carries out a script on a real pool.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{array, io, mem};

use pagepool::alloc::Heap;
use pagepool::{
    Account, Consumer, Error, Evict, EvictRequest, GroupOptions, MemoryPool, Page, Policy,
    Registration, Request, Reservation, Result, Spill, SpillRequest, StorageMemory, TaskGroup,
    TaskMemoryManager, TaskOptions,
};

use super::lru::Lru;
use super::script::{
    Answer, Ask, Callback, GROUP, HOLDERS_PER_TASK, Holdings, Operation, Outcome, Script, Store,
    TASKS, Temper, Way, holders_of, task_of,
};

type Log = Arc<Mutex<Vec<Callback>>>;

struct Memory {
    plain: Reservation,
    pages: Vec<Page>,
}

impl Memory {
    fn size(&self) -> usize {
        self.plain.size() + self.pages.iter().map(Page::capacity).sum::<usize>()
    }
}

struct Spiller {
    holder: usize,
    temper: Temper,
    /// Shared, so that it can be measured without the pool's knowing.
    memory: Arc<Mutex<Memory>>,
    log: Log,
}

impl Spill for Spiller {
    fn spill(&mut self, request: SpillRequest<'_>) -> Result<()> {
        let (holder, asked) = (self.holder, request.bytes());
        let mut memory = self.memory.lock().unwrap();
        let aim = self.temper.aim(asked, memory.size());
        let mut freed = memory.plain.size().min(aim);
        memory.plain.shrink(freed)?;
        while freed < aim
            && let Some(page) = memory.pages.pop()
        {
            freed += page.capacity();
        }
        self.log.lock().unwrap().push(Callback::Spill {
            holder,
            asked,
            freed,
        });
        match self.temper {
            Temper::Fails => Err(io::Error::other("the disk is gone").into()),
            _ => Ok(()),
        }
    }
}

struct Cache {
    lru: Mutex<Lru<Reservation>>,
    log: Log,
}

impl Evict for Cache {
    fn evictable(&self, spared_group: Option<u64>) -> usize {
        self.lru.lock().unwrap().evictable(spared_group)
    }

    fn evict(&self, request: EvictRequest) -> Result<()> {
        let asked = request.bytes();
        let freed = self
            .lru
            .lock()
            .unwrap()
            .evict(asked, request.spared_group());
        self.log
            .lock()
            .unwrap()
            .push(Callback::Evict { asked, freed });
        Ok(())
    }
}

struct Holder {
    account: Account,
    memory: Arc<Mutex<Memory>>,
    consumer: Option<Consumer<Spiller>>,
}

struct Task {
    manager: TaskMemoryManager,
    holders: Vec<Holder>,
}

pub(crate) struct Real<'a> {
    script: &'a Script,
    pool: MemoryPool,
    group: TaskGroup,
    tasks: Vec<Task>,
    cache: Arc<Cache>,
    storage: StorageMemory,
    unmanaged: Arc<AtomicUsize>,
    _registration: Registration,
    log: Log,
    /// Each task's peak, as of the last audit.
    pub(crate) peaks: [usize; TASKS],
}

impl<'a> Real<'a> {
    pub(crate) fn new(script: &'a Script, policy: Policy, lease_size: usize) -> Self {
        let pool = MemoryPool::builder()
            .policy(policy)
            .limit(script.limit)
            .storage_fraction(script.storage_fraction)
            .lease_size(lease_size)
            .allocator(Heap)
            .timeout(Duration::ZERO)
            .poll_interval(None)
            .build()
            .unwrap();
        let (log, unmanaged) = (Log::default(), Arc::<AtomicUsize>::default());
        let cache = Arc::new(Cache {
            lru: Mutex::new(Lru::new()),
            log: log.clone(),
        });
        let usage = unmanaged.clone();
        let mut real = Self {
            script,
            group: pool.group(GroupOptions::new("group").limit(script.group_limit)),
            tasks: Vec::new(),
            storage: pool.cache("cache", Arc::downgrade(&cache)),
            _registration: pool.unmanaged(move || usage.load(Relaxed)).unwrap(),
            pool,
            cache,
            unmanaged,
            log,
            peaks: [0; TASKS],
        };
        real.tasks = (0..TASKS).map(|task| real.start(task)).collect();
        real
    }

    fn start(&self, task: usize) -> Task {
        let options = TaskOptions::new("task").limit(self.script.task_limits[task]);
        let manager = match GROUP.contains(&task) {
            true => self.group.task(options),
            false => self.pool.task(options),
        };
        let holders = holders_of(task..task + 1).map(|holder| self.open(&manager, holder));
        Task {
            holders: holders.collect(),
            manager,
        }
    }

    fn open(&self, manager: &TaskMemoryManager, holder: usize) -> Holder {
        let empty = |account: &Account| {
            Arc::new(Mutex::new(Memory {
                plain: account.empty_reservation(),
                pages: Vec::new(),
            }))
        };
        let (temper, log) = (self.script.tempers[holder], self.log.clone());
        if temper == Temper::Deaf {
            let account = manager.account("account");
            return Holder {
                memory: empty(&account),
                account,
                consumer: None,
            };
        }
        let spiller = |account: &Account| Spiller {
            holder,
            temper,
            memory: empty(account),
            log,
        };
        let mut consumer = manager.consumer_with("consumer", spiller);
        let memory = consumer.lock().unwrap().memory.clone();
        Holder {
            account: consumer.account().clone(),
            memory,
            consumer: Some(consumer),
        }
    }

    fn holder(&self, holder: usize) -> &Holder {
        &self.tasks[task_of(holder)].holders[holder % HOLDERS_PER_TASK]
    }

    fn memory<R>(&self, holder: usize, work: impl FnOnce(&mut Memory) -> R) -> R {
        work(&mut self.holder(holder).memory.lock().unwrap())
    }

    fn lru<R>(&self, work: impl FnOnce(&mut Lru<Reservation>) -> R) -> R {
        work(&mut self.cache.lru.lock().unwrap())
    }

    fn holdings(&self) -> Holdings {
        Holdings {
            holders: array::from_fn(|holder| self.memory(holder, |memory| memory.size())),
            storage: self.lru(|lru| lru.used()),
            evictable: self.cache.evictable(None),
        }
    }

    pub(crate) fn apply(&mut self, operation: Operation) -> Outcome {
        let answer = self.answer(operation).unwrap_or_else(|error| match error {
            Error::OutOfMemory(error) => Answer::Refused(error.refusal),
            Error::SpillFailed { .. } => Answer::SpillFailed,
            Error::Cancelled { .. } => Answer::Cancelled,
            error => panic!("{operation:?} failed: {error}"),
        });
        let callbacks = mem::take(&mut *self.log.lock().unwrap());
        Outcome {
            answer,
            callbacks,
            after: self.holdings(),
        }
    }

    fn answer(&mut self, operation: Operation) -> Result<Answer> {
        match operation {
            Operation::Ask(ask) => return self.ask(ask).map(Answer::Bytes),
            Operation::Store(store) => return self.store(store).map(Answer::Bytes),
            Operation::SetLimit { bytes } => return self.pool.set_limit(bytes).map(Answer::Bytes),
            Operation::Reclaim { bytes } => return self.pool.reclaim(bytes).map(Answer::Bytes),
            Operation::Audit => return Ok(self.audit()),
            Operation::Restart { task } => {
                let fresh = self.start(task);
                let Task {
                    manager,
                    holders: _leaked,
                } = mem::replace(&mut self.tasks[task], fresh);
                return Ok(Answer::Finished {
                    leaked: manager.finish().leaked(),
                });
            }
            Operation::Release { holder, bytes } => {
                self.memory(holder, |memory| {
                    memory.plain.shrink(bytes.min(memory.plain.size()))
                })?;
            }
            Operation::FreePage { holder } => {
                drop(self.memory(holder, |memory| memory.pages.pop()))
            }
            Operation::Move { from, to, bytes } => {
                let part = self.memory(from, |memory| {
                    memory.plain.split(bytes.min(memory.plain.size()))
                })?;
                if let Err(rejected) = self.memory(to, |memory| memory.plain.merge(part)) {
                    self.memory(from, |memory| memory.plain.merge(rejected.value))?;
                    return Err(rejected.error);
                }
            }
            Operation::Overdraw { holder, bytes } => {
                self.memory(holder, |memory| memory.plain.overdraw(bytes));
            }
            Operation::Cancel { task } => self.tasks[task].manager.cancel(),
            Operation::Commit => {
                if let Some(mut block) = self.lru(|lru| lru.unrolling.pop()) {
                    self.storage.blocks().adopt(&mut block.charge)?;
                    self.lru(|lru| lru.blocks.push(block));
                }
            }
            Operation::Touch { position } => self.lru(|lru| lru.touch(position)),
            Operation::TogglePin { position } => self.lru(|lru| lru.toggle_pin(position)),
            Operation::Remove { position } => drop(self.lru(|lru| lru.remove(position))),
            Operation::Unmanaged { bytes } => {
                self.unmanaged.store(bytes, Relaxed);
                self.pool.poll_usage();
            }
        }
        Ok(Answer::Done)
    }

    fn ask(&mut self, ask: Ask) -> Result<usize> {
        let Holder {
            account,
            memory,
            consumer,
        } = &mut self.tasks[task_of(ask.holder)].holders[ask.holder % HOLDERS_PER_TASK];
        let request = Request::new(ask.most).at_least(ask.least);
        if ask.page {
            let page = match (ask.way, consumer) {
                (Way::Try, _) => account.try_allocate_page(request),
                (Way::Guard, Some(consumer)) => consumer.lock()?.allocate_page(request),
                _ => account.allocate_page(request),
            }?;
            let granted = page.capacity();
            memory.lock().unwrap().pages.push(page);
            Ok(granted)
        } else {
            let reservation = match (ask.way, consumer) {
                (Way::Try, _) => account.try_reserve(request),
                (Way::Guard, Some(consumer)) => consumer.lock()?.reserve(request),
                _ => account.reserve(request),
            }?;
            let granted = reservation.size();
            memory.lock().unwrap().plain.merge(reservation)?;
            Ok(granted)
        }
    }

    fn store(&self, store: Store) -> Result<usize> {
        let account = if store.unroll {
            self.storage.unroll()
        } else {
            self.storage.blocks()
        };
        let request = Request::new(store.bytes);
        let charge =
            account.reserve(store.group.map_or(request, |group| request.sparing(group)))?;
        let granted = charge.size();
        self.lru(|lru| lru.add(store, charge));
        Ok(granted)
    }

    /// Checks the pool's books against what is really held.
    fn audit(&mut self) -> Answer {
        let (snapshot, held) = (self.pool.snapshot(), self.holdings());
        assert_eq!(
            (snapshot.execution, snapshot.storage),
            (held.of(0..TASKS), held.storage)
        );
        assert_eq!(snapshot.groups[0].used, held.of(GROUP));
        assert_eq!(
            snapshot.overdraft,
            held.total().saturating_sub(snapshot.limit)
        );
        assert_eq!((snapshot.tasks.len(), snapshot.waiters), (TASKS, 0));
        for (task, Task { manager, .. }) in self.tasks.iter().enumerate() {
            let books = snapshot
                .tasks
                .iter()
                .find(|books| books.id == manager.id())
                .unwrap();
            let used = books.consumers[1..].iter().map(|consumer| consumer.used);
            assert_eq!(
                used.collect::<Vec<_>>(),
                held.holders[holders_of(task..task + 1)]
            );
            assert_eq!(books.used, held.of(task..task + 1));
            self.peaks[task] = books.peak;
        }
        Answer::Books {
            active_tasks: snapshot.active_tasks,
            execution_pool: snapshot.execution_pool,
        }
    }

    /// Drops everything, and checks that nothing stays charged.
    pub(crate) fn close(self) {
        let pool = self.pool.clone();
        drop(self);
        let snapshot = pool.snapshot();
        let left = [
            snapshot.execution,
            snapshot.storage,
            snapshot.active_tasks,
            snapshot.tasks.len(),
        ];
        assert_eq!(left, [0; 4]);
    }
}
