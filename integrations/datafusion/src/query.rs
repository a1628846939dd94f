//! One query's pool: the path of a request, whatever the version of DataFusion.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, thread};

use pagepool::{Account, Request, Reservation, TaskGroup, TaskMemoryManager, TaskOptions};

use crate::blocking::{self, TICK};
use crate::books::{Consumer, Query};
use crate::operator::{Kind, Need, Operator};
use crate::refusal::Refusal;
use crate::shared::SharedPool;

/// An operator that holds no more than this part of the limit waits for memory instead of spilling.
const TINY_OPERATOR: usize = 256;

/// DataFusion's `MemoryPool` for one query. Make it with [`SharedPool::query`].
///
/// Reports show the query as a group with one task, and each operator as an account of that task.
/// The trait's `reserved` is what this query holds, and its `memory_limit` is the shared limit or
/// the query's own, whichever is less.
pub struct QueryPool {
    shared: SharedPool,
    group: TaskGroup,
    task: TaskMemoryManager,
}

/// A consumer as DataFusion describes it.
#[derive(Clone, Copy)]
pub(crate) struct Identity<'a> {
    pub(crate) id: usize,
    pub(crate) name: &'a str,
    pub(crate) can_spill: bool,
}

impl QueryPool {
    pub(crate) fn new(shared: SharedPool, group: TaskGroup) -> Self {
        let name = group.name();
        let task = group.task(TaskOptions::new(name.clone()).drivers(usize::MAX));
        let query = Query::new(name);
        shared.books.lock().queries.insert(task.id(), query);
        Self {
            shared,
            group,
            task,
        }
    }

    /// The query's group, in which a custom operator can start a task with spill callbacks.
    pub fn group(&self) -> &TaskGroup {
        &self.group
    }

    /// Ends the query's waits and fails its later requests.
    ///
    /// Dropping a query's stream does not interrupt a request that is blocked, so call this too.
    pub fn cancel(&self) {
        self.group.cancel();
    }

    /// Whether one of its requests is waiting for memory, or held for a larger query.
    #[must_use]
    pub fn is_blocked(&self) -> bool {
        self.with(|query| query.blocked > 0)
    }

    fn with<R>(&self, work: impl FnOnce(&mut Query) -> R) -> R {
        work(self.shared.books.lock().query(self.task.id()))
    }

    pub(crate) fn held(&self) -> usize {
        self.with(|query| query.held())
    }

    pub(crate) fn limit(&self) -> usize {
        let own = self.group.limit().unwrap_or(usize::MAX);
        own.min(self.shared.pool.limit())
    }

    /// Finds a consumer, or adds it: a pool that wraps this one need not pass `register` on.
    pub(crate) fn enrol(&self, who: Identity<'_>) -> (Account, Operator, usize) {
        self.with(|query| {
            if !query.consumers.contains_key(&who.id) {
                let name = Arc::<str>::from(who.name);
                let account = self.task.account(name.clone());
                let kind = Kind::of(who.name, who.can_spill, |name| query.newest(name));
                let consumer = Consumer {
                    name,
                    memory: account.empty_reservation(),
                    account,
                    operator: Operator::new(kind),
                };
                query.consumers.insert(who.id, consumer);
            }
            let it = &query.consumers[&who.id];
            (it.account.clone(), it.operator, it.memory.size())
        })
    }

    pub(crate) fn dismiss(&self, id: usize) {
        drop(self.with(|query| query.remove(id)));
    }

    pub(crate) fn release(&self, id: usize, bytes: usize) {
        let split = |it: &mut Consumer| {
            // An overdraft stops at `isize::MAX`, so DataFusion may count more than is held.
            let part = it.memory.split(bytes.min(it.memory.size()));
            it.operator.released(it.memory.size());
            part
        };
        drop(self.with(|query| query.update(id, split)));
    }

    pub(crate) fn overdraw(&self, who: Identity<'_>, bytes: usize) {
        let mut memory = self.enrol(who).0.empty_reservation();
        memory.overdraw(bytes);
        self.with(|query| query.update(who.id, |it| keep(it, memory)));
    }

    /// Asks for `bytes` more, for a reservation that has `size`.
    pub(crate) fn request(
        &self,
        who: Identity<'_>,
        size: usize,
        bytes: usize,
    ) -> Result<(), Refusal> {
        if bytes == 0 {
            return Ok(());
        }
        let (account, operator, held) = self.enrol(who);
        let tiny = held.saturating_add(bytes) <= self.limit() / TINY_OPERATOR;
        let mut ask = Ask {
            query: self,
            name: who.name,
            need: operator.need(size, held, tiny),
            account,
            held,
            bytes,
            passed: false,
            blocked: false,
        };
        let answer = ask.answer();
        let settle = |it: &mut Consumer| match answer {
            Ok(memory) => {
                it.operator.granted();
                keep(it, memory);
                Ok(())
            }
            Err(refusal) => {
                it.operator.refused();
                Err(refusal)
            }
        };
        let outcome = self.with(|query| query.update(who.id, settle));
        outcome.expect("a consumer is registered while it has a reservation")
    }
}

fn keep(consumer: &mut Consumer, memory: Reservation) {
    let merged = consumer.memory.merge(memory);
    merged.expect("reservations of one account always merge");
}

/// A request under way. Dropping it takes it out of the books.
struct Ask<'a> {
    query: &'a QueryPool,
    name: &'a str,
    account: Account,
    need: Need,
    /// What its consumer holds.
    held: usize,
    bytes: usize,
    /// Whether it counts in its query's `asked`, and in its `blocked`.
    passed: bool,
    blocked: bool,
}

impl Ask<'_> {
    fn answer(&mut self) -> Result<Reservation, Refusal> {
        if self.pass(true)?
            && let Ok(memory) = self.account.try_reserve(self.bytes)
        {
            return Ok(memory);
        }
        if self.query.shared.options.blocking
            && let Some(answer) = blocking::aside(|| self.wait())
        {
            return answer;
        }
        self.pass(false)?;
        self.reclaim()
    }

    /// Lets the request through to the pool, unless it has to be held or must spill instead.
    fn pass(&mut self, may_hold: bool) -> Result<bool, Refusal> {
        if self.passed {
            return Ok(true);
        }
        let (shared, id) = (&self.query.shared, self.query.task.id());
        let (options, bytes) = (&shared.options, self.bytes);
        let mut books = shared.books.lock();
        let obtainable = shared.pool.obtainable();
        if may_hold
            && bytes <= self.query.limit()
            && !books.query(id).is_failing(options)
            && books.must_hold(id, bytes, obtainable, options)
        {
            return Ok(false);
        }
        // Under a limit of its own, a query needs headroom there too.
        if self.need == Need::Optional
            && !(books.leaves_headroom(None, self.held, bytes, obtainable, options)
                && self.query.group.limit().is_none_or(|limit| {
                    let left = limit.saturating_sub(self.query.group.used());
                    books.leaves_headroom(Some(id), self.held, bytes, left, options)
                }))
        {
            return Err(Refusal::for_headroom(&books, id, self.name, bytes));
        }
        books.query(id).asked += bytes as u128;
        self.passed = true;
        Ok(true)
    }

    /// Evicts and spills, but does not wait.
    fn reclaim(&self) -> Result<Reservation, Refusal> {
        let request = Request::new(self.bytes).timeout(Duration::ZERO);
        Ok(self.account.reserve(request)?)
    }

    fn wait(&mut self) -> Result<Reservation, Refusal> {
        self.query.with(|query| query.blocked += 1);
        self.blocked = true;
        while !self.pass(!self.query.task.is_cancelled())? {
            thread::sleep(TICK);
        }
        if self.need != Need::Essential {
            return self.reclaim();
        }
        let began = Instant::now();
        let request = self.account.reserve_async(self.bytes);
        match blocking::block_on(request, || self.must_give_up(began)) {
            Some(answer) => Ok(answer?),
            None => (self.account.try_reserve(self.bytes)).map_err(Refusal::for_stall),
        }
    }

    /// A failure ends all the query's waits, since tokio cannot abort a task that is blocked.
    fn must_give_up(&self, began: Instant) -> bool {
        let (shared, id) = (&self.query.shared, self.query.task.id());
        let options = &shared.options;
        let mut books = shared.books.lock();
        let query = books.query(id);
        if query.is_failing(options) {
            return true;
        }
        if began.elapsed() < options.stall_time {
            return false;
        }
        let own = query.held();
        let alone = own.saturating_add(self.bytes) > self.query.limit();
        let snapshot = shared.pool.snapshot();
        let protected = snapshot.storage.min(snapshot.storage_region);
        let taken = books.held() + protected + snapshot.unmanaged;
        let elsewhere = snapshot.limit.saturating_sub(taken);
        let fails = match alone {
            true => books.query(id).is_stuck(options),
            false => books.must_fail(id, self.bytes, elsewhere, options),
        };
        if fails {
            books.query(id).failed_at = Some(Instant::now());
        }
        fails
    }
}

impl Drop for Ask<'_> {
    fn drop(&mut self) {
        self.query.with(|query| {
            query.asked -= if self.passed { self.bytes as u128 } else { 0 };
            query.blocked -= usize::from(self.blocked);
        });
    }
}

impl Drop for QueryPool {
    fn drop(&mut self) {
        let query = self.shared.books.lock().queries.remove(&self.task.id());
        drop(query);
    }
}

impl fmt::Debug for QueryPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("QueryPool").field(&self.task).finish()
    }
}

impl fmt::Display for QueryPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pagepool(query: {:?})", self.group.name())
    }
}
