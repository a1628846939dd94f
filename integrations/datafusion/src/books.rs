//! What each query and operator holds, and the rules that follow from it. Nothing here blocks.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use pagepool::{Account, Reservation};

use crate::operator::{Kind, Operator};
use crate::options::Options;

/// A query that holds no more than this part of the pool is never held for a larger one, so that
/// short queries do not queue behind long ones.
const SMALL_QUERY: usize = 64;

/// One of DataFusion's consumers.
#[derive(Debug)]
pub(crate) struct Consumer {
    pub(crate) name: Arc<str>,
    pub(crate) account: Account,
    pub(crate) memory: Reservation,
    pub(crate) operator: Operator,
}

/// Sums over consumers.
#[derive(Clone, Copy, Debug, Default)]
struct Sums {
    held: usize,
    /// What consumers that can spill hold, and how many of them hold any.
    spillable: usize,
    spillers: usize,
    spilling: usize,
}

impl Sums {
    fn count(&mut self, consumer: &Consumer, apply: fn(usize, usize) -> usize) {
        let held = consumer.memory.size();
        self.held = apply(self.held, held);
        if held > 0 && consumer.operator.can_spill() {
            self.spillable = apply(self.spillable, held);
            self.spillers = apply(self.spillers, 1);
            self.spilling = apply(self.spilling, consumer.operator.spilling.into());
        }
    }
}

#[derive(Debug)]
pub(crate) struct Query {
    pub(crate) name: Arc<str>,
    pub(crate) consumers: HashMap<usize, Consumer>,
    sums: Sums,
    /// The bytes of requests that have been let through and are not yet answered.
    pub(crate) asked: u128,
    /// Requests that are held for a larger query, or waiting for memory.
    pub(crate) blocked: usize,
    /// When it last took, released or was refused memory.
    pub(crate) active_at: Instant,
    /// When it was first held, if it has been outside the side share ever since.
    held_since: Option<Instant>,
    /// When it was last failed to end a stall.
    pub(crate) failed_at: Option<Instant>,
}

impl Query {
    pub(crate) fn new(name: Arc<str>) -> Self {
        Self {
            name,
            consumers: HashMap::new(),
            sums: Sums::default(),
            asked: 0,
            blocked: 0,
            active_at: Instant::now(),
            held_since: None,
            failed_at: None,
        }
    }

    pub(crate) fn held(&self) -> usize {
        self.sums.held
    }

    fn stake(&self) -> usize {
        usize::try_from(self.held() as u128 + self.asked).unwrap_or(usize::MAX)
    }

    pub(crate) fn newest(&self, name: &str) -> Option<usize> {
        let named = self.consumers.iter().filter(|(_, it)| *it.name == *name);
        named.map(|(&id, _)| id).max()
    }

    /// Changes a consumer, and keeps the sums true.
    pub(crate) fn update<R>(
        &mut self,
        id: usize,
        change: impl FnOnce(&mut Consumer) -> R,
    ) -> Option<R> {
        let consumer = self.consumers.get_mut(&id)?;
        self.sums.count(consumer, usize::wrapping_sub);
        let result = change(consumer);
        self.sums.count(consumer, usize::wrapping_add);
        self.active_at = Instant::now();
        Some(result)
    }

    pub(crate) fn remove(&mut self, id: usize) -> Option<Consumer> {
        let consumer = self.consumers.remove(&id)?;
        self.sums.count(&consumer, usize::wrapping_sub);
        if consumer.operator.kind == Kind::Sorter {
            let its_own = Kind::Workspace { sorter: id };
            let mut others = self.consumers.iter();
            if let Some((&workspace, _)) = others.find(|(_, it)| it.operator.kind == its_own) {
                self.update(workspace, |it| it.operator = Operator::new(Kind::Buffer));
            }
        }
        Some(consumer)
    }

    /// Whether a request of its own is blocked, and its other partitions have fallen quiet.
    ///
    /// The pool's deadlock detector is exact, but needs to know how many threads work for a task,
    /// and DataFusion does not say.
    pub(crate) fn is_stuck(&self, options: &Options) -> bool {
        let patience = match self.sums.spilling {
            0 => options.stall_time,
            _ => options.grace(),
        };
        self.blocked > 0 && self.active_at.elapsed() >= patience
    }

    /// Whether it was failed so lately that its other partitions are still winding down.
    pub(crate) fn is_failing(&self, options: &Options) -> bool {
        self.failed_at
            .is_some_and(|at| at.elapsed() < options.grace())
    }
}

/// The queries of one pool, by task id.
#[derive(Debug, Default)]
pub(crate) struct Books {
    pub(crate) queries: HashMap<u64, Query>,
}

impl Books {
    pub(crate) fn query(&mut self, id: u64) -> &mut Query {
        let query = self.queries.get_mut(&id);
        query.expect("a query is in the books until its pool is dropped")
    }

    fn total(&self, figure: impl Fn(&Query) -> usize) -> usize {
        let figures = self.queries.values().map(figure);
        figures.fold(0, usize::saturating_add)
    }

    pub(crate) fn held(&self) -> usize {
        self.total(Query::held)
    }

    /// Whether a spillable consumer that holds `held` may have `bytes` more, `within` one query
    /// or among all.
    ///
    /// Together they may fill their budget. Whatever the others hold, each may have Spark's 1/2N of
    /// it, or a latecomer would spill every batch; the others are refused when they next ask.
    pub(crate) fn leaves_headroom(
        &self,
        within: Option<u64>,
        held: usize,
        bytes: usize,
        obtainable: usize,
        options: &Options,
    ) -> bool {
        let sum = |figure: fn(&Query) -> usize| match within {
            Some(id) => figure(&self.queries[&id]),
            None => self.total(figure),
        };
        let spillable = sum(|query| query.sums.spillable);
        let spillers = sum(|query| query.sums.spillers) + usize::from(held == 0);
        let budget = part(spillable.saturating_add(obtainable), 1.0 - options.headroom);
        spillable.saturating_add(bytes) <= budget
            || held.saturating_add(bytes) <= budget / (2 * spillers.max(1))
    }

    /// Whether a request must be held so that the largest query keeps room to finish.
    ///
    /// Hash joins cannot give memory back, so several that grow side by side would fill the pool
    /// with none complete. Holding is only a precaution: it ends if the largest query falls idle,
    /// for it may be waiting on the very thread that is held.
    pub(crate) fn must_hold(
        &mut self,
        id: u64,
        bytes: usize,
        obtainable: usize,
        options: &Options,
    ) -> bool {
        let capacity = self.held().saturating_add(obtainable);
        let own = self.queries[&id].stake().saturating_add(bytes);
        let others = self.queries.iter().filter(|&(&other, _)| other != id);
        let largest = others.map(|(_, it)| (it.stake(), it.active_at)).max();
        let (largest, active_at) = largest.unwrap_or((0, Instant::now()));
        let was_largest = self.queries[&id].stake() >= largest;
        let side = self.total(Query::stake).saturating_add(bytes) - largest.max(own);
        let query = self.query(id);
        if was_largest
            || own <= capacity / SMALL_QUERY
            || side <= part(capacity, options.side_share)
            || options.side_share == 1.0
        {
            query.held_since = None;
            return false;
        }
        let since = query.held_since.get_or_insert_with(Instant::now);
        since.elapsed() < options.longest_hold && active_at.elapsed() < options.grace()
    }

    /// Whether the query should fail, because no wait will get it `bytes`. `elsewhere` is what is
    /// free, or held by native tasks.
    ///
    /// Failing the largest frees most at the cost of one query.
    pub(crate) fn must_fail(
        &self,
        id: u64,
        bytes: usize,
        elsewhere: usize,
        options: &Options,
    ) -> bool {
        // A query that has been failed is about to release all that it holds.
        let is_stuck = |query: &Query| query.is_stuck(options) && !query.is_failing(options);
        let coming = self.total(|query| if is_stuck(query) { 0 } else { query.held() });
        let waiting = self.queries.iter();
        let largest = waiting
            .filter(|(_, query)| query.asked > 0 && is_stuck(query))
            .max_by_key(|&(&id, query)| (query.held(), id));
        coming.saturating_add(elsewhere) < bytes && largest.is_some_and(|(&it, _)| it == id)
    }
}

fn part(bytes: usize, fraction: f64) -> usize {
    (bytes as f64 * fraction) as usize
}
