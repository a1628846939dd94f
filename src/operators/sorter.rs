//! Sorts more records than fit in memory.

use std::fmt;
use std::sync::Arc;

use super::index::{self, Keyed};
use super::input::{self, Offer};
use super::output::Output;
use super::records::{Records, record_len};
use super::spool::{Rule, Spool};
use super::tournament::Tournament;
use super::{Bytewise, Order};
use crate::spill::SpillSpace;
use crate::{Consumer, Result, TaskMemoryManager};

struct Sorting<O>(O);

impl<O: Order> Rule for Sorting<O> {
    type Store = Records<Keyed>;
    const IS_DIVISIBLE: bool = true;

    #[inline]
    fn order(&self) -> &impl Order {
        &self.0
    }

    fn sort(&self, store: &mut Self::Store) {
        index::sort(store, &self.0);
    }
}

/// Sorts records of any length, spilling sorted runs as the pool asks. Equal records come in any order.
///
/// Its first spills write only part of what it holds, so input that only just overflows stays mostly
/// in memory. A record in memory costs 20 bytes more than its length.
///
/// ```
/// use pagepool::operators::{Bytewise, ExternalSorter};
/// use pagepool::{MemoryPool, spill::SpillSpace};
///
/// let pool = MemoryPool::builder().limit(1 << 20).build()?;
/// let mut sorter = ExternalSorter::new(&pool.task("sort"), "names", &SpillSpace::new()?, Bytewise);
/// sorter.extend(["pear", "apple"])?;
///
/// let mut sorted = sorter.finish()?;
/// assert_eq!(sorted.next_record()?, Some(&b"apple"[..]));
/// assert_eq!(sorted.next_record()?, Some(&b"pear"[..]));
/// assert_eq!(sorted.next_record()?, None);
/// # Ok::<(), pagepool::Error>(())
/// ```
#[doc(alias = "UnsafeExternalSorter")]
#[must_use = "its records are dropped unless it is finished"]
pub struct ExternalSorter<O: Order = Bytewise> {
    spool: Consumer<Spool<Sorting<O>>>,
    task: TaskMemoryManager,
}

impl<O: Order> ExternalSorter<O> {
    /// A consumer of `task` called `name`. It holds no memory until it has a record.
    pub fn new(
        task: &TaskMemoryManager,
        name: impl Into<Arc<str>>,
        space: &SpillSpace,
        order: O,
    ) -> Self {
        let spool = Spool::new(Sorting(order), Records::new(task.page_size()), space);
        Self {
            spool: task.consumer(name, spool),
            task: task.clone(),
        }
    }

    /// Adds one record.
    ///
    /// # Errors
    ///
    /// As for [`Guard::allocate_page`](crate::Guard::allocate_page), and
    /// [`FieldOverflow`](crate::Error::FieldOverflow) from 4 GiB. All earlier records are kept.
    #[inline]
    #[doc(alias = "insertRecord")]
    pub fn push(&mut self, record: &[u8]) -> Result<()> {
        self.extend([record])
    }

    /// Adds records, faster than one at a time. Nobody else can spill the sorter meanwhile, so the
    /// iterator should not wait for input or memory.
    ///
    /// # Errors
    ///
    /// As for [`push`](Self::push). The records before the one that failed are kept.
    pub fn extend(&mut self, records: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<()> {
        input::extend(&mut self.spool, records, Self::offer)
    }

    /// The async form of [`extend`](Self::extend). If it is dropped, what it has taken from
    /// `records` is kept, except perhaps for the last.
    ///
    /// # Errors
    ///
    /// As for `extend`.
    pub async fn extend_async(
        &mut self,
        records: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> Result<()> {
        input::extend_async(&mut self.spool, records, Self::offer).await
    }

    #[inline]
    fn offer(spool: &mut Spool<Sorting<O>>, record: &impl AsRef<[u8]>) -> Result<Offer> {
        let record = record.as_ref();
        let len = record_len(&[record])?;
        spool.if_room(len, |rule, store| {
            let prefix = rule.0.prefix(record);
            store.push(len, &[record], |address| Ok(Keyed { prefix, address }))
        })
    }

    /// Ends the input, sorts what is in memory, and merges runs until one more pass will do.
    ///
    /// # Errors
    ///
    /// [`Poisoned`](crate::Error::Poisoned) if the order has panicked. Any other failure shows at the
    /// first read, which loses nothing.
    #[doc(alias = "getSortedIterator")]
    pub fn finish(self) -> Result<SortedRecords<O>> {
        Output::new(self.spool, self.task).map(SortedRecords)
    }
}

/// The output of an [`ExternalSorter`]. All of it but one small page can still be spilled.
pub struct SortedRecords<O: Order = Bytewise>(Output<Sorting<O>>);

impl<O: Order> SortedRecords<O> {
    /// The next record, or `None` at the end, when all its memory and disk space have been freed.
    ///
    /// # Errors
    ///
    /// [`Disk`](crate::Error::Disk), or as for [`Guard::allocate_page`](crate::Guard::allocate_page).
    /// The call can be made again, and skips nothing.
    #[inline]
    pub fn next_record(&mut self) -> Result<Option<&[u8]>> {
        self.0.next_record()
    }
}

/// The outputs of several sorters, as one.
pub struct MergedRecords<O: Order = Bytewise> {
    order: O,
    sources: Vec<SortedRecords<O>>,
    /// How many sources have been moved to their first record.
    started: usize,
    tournament: Option<Tournament>,
}

impl<O: Order> MergedRecords<O> {
    /// Merges what is left of `sources`, which were all sorted by `order`.
    pub fn new(sources: impl IntoIterator<Item = SortedRecords<O>>, order: O) -> Self {
        Self {
            order,
            sources: Vec::from_iter(sources),
            started: 0,
            tournament: None,
        }
    }

    /// The next record, or `None` at the end.
    ///
    /// # Errors
    ///
    /// As for [`SortedRecords::next_record`].
    #[inline]
    pub fn next_record(&mut self) -> Result<Option<&[u8]>> {
        let Self {
            order,
            sources,
            started,
            tournament,
        } = self;
        let winner = if let Some(tournament) = tournament {
            if let Some(source) = sources.get_mut(tournament.winner()) {
                source.0.advance()?;
            }
            tournament.replay(order, |source| sources[source].0.record());
            tournament.winner()
        } else {
            while let Some(source) = sources.get_mut(*started) {
                source.0.advance()?;
                *started += 1;
            }
            let head = |source: usize| sources.get(source)?.0.record();
            tournament
                .insert(Tournament::new(sources.len(), order, head))
                .winner()
        };
        Ok(sources.get(winner).and_then(|source| source.0.record()))
    }
}

impl<O: Order> fmt::Debug for ExternalSorter<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ExternalSorter").field(&self.spool).finish()
    }
}

impl<O: Order> fmt::Debug for SortedRecords<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SortedRecords").finish_non_exhaustive()
    }
}

impl<O: Order> fmt::Debug for MergedRecords<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MergedRecords")
            .field("sources", &self.sources.len())
            .finish_non_exhaustive()
    }
}
