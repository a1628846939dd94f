//! Combines the values of equal keys, however many keys there are.

use std::fmt;
use std::sync::Arc;

use super::input::{self, Offer};
use super::map::{self, ByHash, Table};
use super::output::Output;
use super::records::Store;
use super::spool::{Rule, Spool};
use super::{Order, index};
use crate::spill::SpillSpace;
use crate::{Consumer, Result, TaskMemoryManager};

struct Grouping<F> {
    hasher: ByHash,
    combine: F,
}

impl<F: Fn(&mut [u8], &[u8]) + Send + 'static> Rule for Grouping<F> {
    type Store = Table;
    const IS_ORDERED: bool = false;

    #[inline]
    fn order(&self) -> &impl Order {
        &self.hasher
    }

    fn sort(&self, store: &mut Table) {
        index::sort(store.records_mut(), &self.hasher);
    }

    #[inline]
    fn absorb(&self, last: &mut [u8], next: &[u8]) -> bool {
        let (key, value) = map::split(next);
        let same = map::split(last).0 == key;
        if same {
            (self.combine)(map::value_mut(last), value);
        }
        same
    }
}

/// Hash aggregation that spills sorted runs of partial results, and combines them as it merges.
///
/// `combine` folds its second argument into its first. The second may be a partial result too, and
/// values meet in any order, so it must be associative and commutative. The values of one key must
/// all have the same length.
///
/// ```
/// use pagepool::operators::Aggregator;
/// use pagepool::{MemoryPool, spill::SpillSpace};
///
/// let pool = MemoryPool::builder().limit(1 << 20).build()?;
/// let max = |best: &mut [u8], other: &[u8]| best[0] = best[0].max(other[0]);
/// let mut scores = Aggregator::new(&pool.task("max"), "scores", &SpillSpace::new()?, max);
/// scores.extend([("red", [3]), ("red", [8]), ("red", [5])])?;
/// assert_eq!(scores.finish()?.next_group()?, Some((&b"red"[..], &[8][..])));
/// # Ok::<(), pagepool::Error>(())
/// ```
#[doc(
    alias = "UnsafeFixedWidthAggregationMap",
    alias = "ExternalAppendOnlyMap"
)]
#[must_use = "its records are dropped unless it is finished"]
pub struct Aggregator<F: Fn(&mut [u8], &[u8]) + Send + 'static = fn(&mut [u8], &[u8])> {
    spool: Consumer<Spool<Grouping<F>>>,
    task: TaskMemoryManager,
}

impl<F: Fn(&mut [u8], &[u8]) + Send + 'static> Aggregator<F> {
    /// A consumer of `task` called `name`. It holds no memory until it has a key.
    pub fn new(
        task: &TaskMemoryManager,
        name: impl Into<Arc<str>>,
        space: &SpillSpace,
        combine: F,
    ) -> Self {
        let table = Table::new(task.page_size());
        let hasher = table.hasher.clone();
        let spool = Spool::new(Grouping { hasher, combine }, table, space);
        Self {
            spool: task.consumer(name, spool),
            task: task.clone(),
        }
    }

    /// Adds `value` to the group of `key`.
    ///
    /// # Errors
    ///
    /// As for [`ExternalSorter::push`](super::ExternalSorter::push).
    #[inline]
    pub fn push(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.extend([(key, value)])
    }

    /// Adds keys and values, as [`ExternalSorter::extend`](super::ExternalSorter::extend) does.
    ///
    /// # Errors
    ///
    /// As for [`push`](Self::push). The pairs before the one that failed are kept.
    pub fn extend(
        &mut self,
        pairs: impl IntoIterator<Item = (impl AsRef<[u8]>, impl AsRef<[u8]>)>,
    ) -> Result<()> {
        input::extend(&mut self.spool, pairs, Self::offer)
    }

    /// The async form of [`extend`](Self::extend). If it is dropped, what it has taken from
    /// `pairs` is kept, except perhaps for the last.
    ///
    /// # Errors
    ///
    /// As for `extend`.
    pub async fn extend_async(
        &mut self,
        pairs: impl IntoIterator<Item = (impl AsRef<[u8]>, impl AsRef<[u8]>)>,
    ) -> Result<()> {
        input::extend_async(&mut self.spool, pairs, Self::offer).await
    }

    #[inline]
    fn offer(
        spool: &mut Spool<Grouping<F>>,
        (key, value): &(impl AsRef<[u8]>, impl AsRef<[u8]>),
    ) -> Result<Offer> {
        let (key, value) = (key.as_ref(), value.as_ref());
        let hash = spool.rule.hasher.hash(key);
        if let Some(address) = spool.store.find(hash, key) {
            (spool.rule.combine)(spool.store.value_mut(address), value);
            return Ok(Offer::Taken);
        }
        spool.if_room(map::entry_len(key, value)?, |_, store| {
            store.insert(hash, key, value)
        })
    }

    /// Ends the input.
    ///
    /// # Errors
    ///
    /// As for [`ExternalSorter::finish`](super::ExternalSorter::finish).
    pub fn finish(self) -> Result<Groups<F>> {
        Output::new(self.spool, self.task).map(Groups)
    }
}

/// The output of an [`Aggregator`], in no particular order. It can still be spilled.
pub struct Groups<F: Fn(&mut [u8], &[u8]) + Send + 'static = fn(&mut [u8], &[u8])>(
    Output<Grouping<F>>,
);

impl<F: Fn(&mut [u8], &[u8]) + Send + 'static> Groups<F> {
    /// The next key and its value, or `None` at the end.
    ///
    /// # Errors
    ///
    /// As for [`SortedRecords::next_record`](super::SortedRecords::next_record).
    #[inline]
    pub fn next_group(&mut self) -> Result<Option<(&[u8], &[u8])>> {
        Ok(self.0.next_record()?.map(map::split))
    }
}

impl<F: Fn(&mut [u8], &[u8]) + Send + 'static> fmt::Debug for Aggregator<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Aggregator").field(&self.spool).finish()
    }
}

impl<F: Fn(&mut [u8], &[u8]) + Send + 'static> fmt::Debug for Groups<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Groups").finish_non_exhaustive()
    }
}
