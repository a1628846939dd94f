//! Answers the operations of one trace through the public API.

use std::collections::{BTreeMap, HashMap};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use pagepool::alloc::Heap;
use pagepool::storage::{Block, BlockOptions, BlockStore};
use pagepool::{
    Consumer, Error, MemoryPool, PageAddress, PageTable, Policy, Refusal, Request, Reservation,
    Result, TaskMemoryManager,
};

use crate::holder::{Call, Holder, Kind};
use crate::line::{List, Question};

/// The bits of an address that hold our page base.
const PAGE_BASE: u64 = (1 << 51) - (1 << 34);

struct Task {
    manager: TaskMemoryManager,
    consumers: HashMap<String, Consumer<Holder>>,
}

pub(crate) struct Replay {
    pool: MemoryPool,
    address_bias: u64,
    tasks: HashMap<String, Task>,
    store: BlockStore<String>,
    pins: HashMap<String, Block>,
    unroll: Reservation,
    spills: (Sender<Call>, Receiver<Call>),
    evictions: Receiver<String>,
}

impl Replay {
    /// With no `lease_size`, the pool has its default.
    pub(crate) fn new(config: Question<'_>, lease_size: Option<usize>) -> Self {
        let mut builder = MemoryPool::builder()
            .policy(Policy::Spark)
            .allocator(Heap)
            .limit(config.value("max"))
            .storage_fraction(config.value("storage_fraction"))
            .page_size(config.value("page_size"));
        if let Some(bytes) = lease_size {
            builder = builder.lease_size(bytes);
        }
        let pool = builder.build().unwrap();
        let (evicted, evictions) = mpsc::channel();
        let store = BlockStore::builder("blocks")
            .on_evict(move |key: &String| evicted.send(key.clone()).unwrap())
            .build(&pool);
        Self {
            address_bias: config.value("addr_bias"),
            tasks: HashMap::new(),
            pins: HashMap::new(),
            unroll: store.memory().unroll().empty_reservation(),
            spills: mpsc::channel(),
            pool,
            store,
            evictions,
        }
    }

    /// The answer in the trace's own words, with the state after it.
    pub(crate) fn answer(&mut self, question: Question<'_>) -> String {
        let answer = self
            .perform(question.words())
            .unwrap_or_else(|error| format!("error ({error})"));
        let unreported = self.spills.1.try_iter().count() + self.evictions.try_iter().count();
        assert_eq!(unreported, 0, "this operation should not spill or evict");
        let state = self.pool.snapshot();
        format!(
            "{answer} exec={} storage={} exec_pool={} active={}",
            state.execution, state.storage, state.execution_pool, state.active_tasks
        )
    }

    fn perform(&mut self, words: &[&str]) -> Result<String> {
        match *words {
            ["config", ..] => {
                let region = self.pool.snapshot().storage_region;
                return Ok(format!("ok storage_region={region}"));
            }
            ["task", task] => {
                let (manager, consumers) = (self.pool.task(task), HashMap::new());
                self.tasks.insert(task.into(), Task { manager, consumers });
            }
            ["consumer", task, name, kind, chunk] => self.add_consumer(task, name, kind, chunk),
            ["acquire", task, name, bytes] => return self.acquire(task, name, number(bytes)),
            ["page", task, name, page, required] => {
                return self.page(task, name, label(page), number(required));
            }
            ["release", task, name, bytes] => {
                let consumer = self.consumer(task, name);
                consumer.lock()?.plain.shrink(number(bytes))?;
                return Ok(format!("ok {}", self.holdings(task, name)));
            }
            ["free", task, name, page] => {
                let mut holder = self.consumer(task, name).lock()?;
                let address = holder.pages.remove(&label(page)).unwrap();
                drop(holder.table.remove(address)?);
                drop(holder);
                return Ok(format!("ok {}", self.holdings(task, name)));
            }
            ["address", task, name, page, offset] => {
                return self.address(task, name, label(page), number(offset));
            }
            ["cleanup", task] => {
                let Task { manager, consumers } = self.tasks.remove(task).unwrap();
                let report = manager.finish();
                drop(consumers);
                let (leaked, peak) = (report.leaked(), report.peak);
                return Ok(format!("ok leaked={leaked} peak={peak}"));
            }
            ["put", block, group, bytes] => {
                let options = BlockOptions::new();
                let options = rdd(group).map_or(options, |group| options.group(group));
                let stored = self
                    .store
                    .put(block.into(), &vec![0; number(bytes)], options);
                return self.storage_answer(stored.map(drop));
            }
            ["unroll", group, bytes] => {
                let request = Request::new(number(bytes));
                let request = rdd(group).map_or(request, |group| request.sparing(group));
                let granted = self.unroll.grow(request);
                return self.storage_answer(granted.map(drop));
            }
            ["unroll-release", bytes] => self.unroll.shrink(number(bytes))?,
            ["touch", block] => drop(self.store.get(block)?.unwrap()),
            ["pin", block] => drop(
                self.pins
                    .insert(block.into(), self.store.pin(block).unwrap()),
            ),
            ["unpin", block] => drop(self.pins.remove(block).unwrap()),
            ["drop", block] => assert!(self.store.remove(block)),
            _ => panic!("unknown operation"),
        }
        Ok("ok".into())
    }

    fn add_consumer(&mut self, task: &str, name: &str, kind: &str, chunk: &str) {
        let kind = match kind {
            "all" => Kind::All,
            "chunk" => Kind::Chunk(number(chunk)),
            "none" => Kind::None,
            _ => panic!("unknown kind of consumer"),
        };
        let task = self.tasks.get_mut(task).unwrap();
        let consumer = task.manager.consumer_with(name, |account| Holder {
            name: name.into(),
            kind,
            plain: account.empty_reservation(),
            table: PageTable::new(),
            pages: BTreeMap::new(),
            calls: self.spills.0.clone(),
        });
        task.consumers.insert(name.into(), consumer);
    }

    fn consumer(&mut self, task: &str, name: &str) -> &mut Consumer<Holder> {
        let task = self.tasks.get_mut(task).unwrap();
        task.consumers.get_mut(name).unwrap()
    }

    fn acquire(&mut self, task: &str, name: &str, bytes: usize) -> Result<String> {
        let request = Request::new(bytes).at_least(0).timeout(Duration::ZERO);
        let mut holder = self.consumer(task, name).lock()?;
        let outcome = holder.reserve(request).and_then(|reservation| {
            let granted = reservation.size();
            holder.plain.merge(reservation)?;
            Ok(format!("ok granted={granted}"))
        });
        drop(holder);
        self.execution_answer(task, name, outcome)
    }

    fn page(&mut self, task: &str, name: &str, label: usize, required: usize) -> Result<String> {
        let request = Request::new(self.pool.page_size())
            .at_least(required)
            .timeout(Duration::ZERO);
        let mut holder = self.consumer(task, name).lock()?;
        let outcome = holder.allocate_page(request).and_then(|page| {
            let size = page.capacity();
            let address = holder.table.insert(page.zeroed())?;
            holder.pages.insert(label, address);
            Ok(format!("ok number={} size={size}", address.page()))
        });
        drop(holder);
        self.execution_answer(task, name, outcome)
    }

    fn address(&mut self, task: &str, name: &str, label: usize, offset: usize) -> Result<String> {
        let bias = self.address_bias;
        let holder = self.consumer(task, name).lock()?;
        let bits = holder.pages[&label].with_offset(offset)?.to_bits();
        let decoded = PageAddress::from_bits(bits);
        holder.table.get(decoded, 1)?;
        let (addr, number, offset) = ((bits & !PAGE_BASE) + bias, decoded.page(), decoded.offset());
        Ok(format!("ok addr={addr} number={number} offset={offset}"))
    }

    fn holdings(&self, task: &str, name: &str) -> String {
        let Task { manager, consumers } = &self.tasks[task];
        let used = consumers[name].account().used();
        format!("used={used} task={}", manager.used())
    }

    fn evicted(&self) -> List<String> {
        List(self.evictions.try_iter().collect())
    }

    fn execution_answer(&self, task: &str, name: &str, outcome: Result<String>) -> Result<String> {
        let status = match outcome {
            Err(Error::OutOfMemory(error)) if error.refusal == Refusal::TimedOut => {
                "would-wait".into()
            }
            Err(Error::OutOfMemory(error)) => format!("oom got={}", error.available),
            other => other?,
        };
        let calls = self.spills.1.try_iter();
        let (spills, asked) = calls
            .map(|call| (format!("{}:{}", call.consumer, call.freed), call.asked))
            .unzip();
        Ok(format!(
            "{status} spills={} asked={} evicted={} {}",
            List::<String>(spills),
            List::<usize>(asked),
            self.evicted(),
            self.holdings(task, name)
        ))
    }

    fn storage_answer(&self, outcome: Result<()>) -> Result<String> {
        let status = match outcome {
            Err(Error::OutOfMemory(_)) => "refused",
            other => other.map(|()| "ok")?,
        };
        Ok(format!("{status} evicted={}", self.evicted()))
    }
}

fn number(word: &str) -> usize {
    word.parse().unwrap()
}

/// The number in a label such as `p12`.
fn label(word: &str) -> usize {
    number(&word[1..])
}

fn rdd(group: &str) -> Option<u64> {
    Some(label(group) as u64).filter(|&group| group > 0)
}
