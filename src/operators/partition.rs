//! Groups the records of a shuffle by partition.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::input::{self, Offer};
use super::output::Output;
use super::records::{Entry, LARGEST_SHARED_PAGE, Records, record_len};
use super::spool::{Rule, Spool};
use super::{Order, radix};
use crate::spill::SpillSpace;
use crate::{Consumer, Error, PageAddress, PageTable, Result, TaskMemoryManager};

/// A record's partition and place in one word: 24 bits of partition, 13 of page and 27 of offset.
///
/// It has no room for a page's base, so a stale one is only bounds-checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(transparent)]
#[doc(alias = "PackedRecordPointer")]
pub struct PackedPointer(u64);

impl PackedPointer {
    /// The highest partition.
    pub const MAX_PARTITION: u32 = (1 << 24) - 1;
    const PAGE_SHIFT: u32 = LARGEST_SHARED_PAGE.ilog2();
    const PARTITION_SHIFT: u32 = Self::PAGE_SHIFT + PageTable::MAX_PAGES.ilog2();

    /// Packs `partition` and `address`.
    ///
    /// # Errors
    ///
    /// [`Error::FieldOverflow`] if the partition is 2^24 or more, or the offset 2^27 or more.
    #[inline]
    pub fn new(partition: u32, address: PageAddress) -> Result<Self> {
        let partition = check_partition(partition)?;
        let offset = check(
            "offset",
            address.offset() as u64,
            LARGEST_SHARED_PAGE as u64 - 1,
        )?;
        Ok(Self(
            partition << Self::PARTITION_SHIFT
                | (address.page() as u64) << Self::PAGE_SHIFT
                | offset,
        ))
    }

    /// The partition.
    #[inline]
    #[must_use]
    pub const fn partition(self) -> u32 {
        (self.0 >> Self::PARTITION_SHIFT) as u32
    }

    /// The address in `table`, if that has a page of this number.
    #[inline]
    #[must_use]
    pub fn resolve(self, table: &PageTable) -> Option<PageAddress> {
        let first =
            table.first_address((self.0 >> Self::PAGE_SHIFT) as usize % PageTable::MAX_PAGES)?;
        first
            .with_offset(self.0 as usize % LARGEST_SHARED_PAGE)
            .ok()
    }

    /// The pointer as 64 bits, which are Spark's.
    #[must_use]
    pub const fn to_bits(self) -> u64 {
        self.0
    }
}

#[inline]
fn check(field: &'static str, value: u64, limit: u64) -> Result<u64> {
    if value <= limit {
        Ok(value)
    } else {
        Err(Error::FieldOverflow {
            field,
            value,
            limit,
        })
    }
}

#[inline]
fn check_partition(partition: u32) -> Result<u64> {
    check(
        "partition",
        partition.into(),
        PackedPointer::MAX_PARTITION.into(),
    )
}

impl Entry for PackedPointer {
    #[inline]
    fn address(self, pages: &PageTable) -> PageAddress {
        self.resolve(pages)
            .expect("an index is cleared with its pages")
    }
}

/// A stored record starts with its partition, so that runs merge as the sorter's do.
#[inline]
fn split(record: &[u8]) -> (u32, &[u8]) {
    let (partition, rest) = record
        .split_first_chunk()
        .expect("it was stored with its partition");
    (u32::from_ne_bytes(*partition), rest)
}

struct ByPartition;

impl Order for ByPartition {
    #[inline]
    fn prefix(&self, record: &[u8]) -> u64 {
        split(record).0.into()
    }

    #[inline]
    fn compare(&self, _: &[u8], _: &[u8]) -> Ordering {
        Ordering::Equal
    }
}

impl Rule for ByPartition {
    type Store = Records<PackedPointer>;
    const IS_DIVISIBLE: bool = true;

    #[inline]
    fn order(&self) -> &impl Order {
        self
    }

    fn sort(&self, store: &mut Self::Store) {
        // Whole pointers would take as long to sort with two partitions as with a million.
        radix::sort_by_key(store.entries_to_sort().0, |pointer| {
            pointer.partition().into()
        });
    }
}

/// Takes records in any order and gives them back by partition, through any number of spills.
///
/// Within a partition they come in any order. A record in memory costs 16 bytes more than its length.
///
/// ```
/// use pagepool::operators::PartitionWriter;
/// use pagepool::{MemoryPool, spill::SpillSpace};
///
/// let pool = MemoryPool::builder().limit(1 << 20).build()?;
/// let mut writer = PartitionWriter::new(&pool.task("map"), "shuffle", &SpillSpace::new()?);
/// writer.extend([(7, "late"), (2, "early")])?;
/// assert_eq!(writer.finish()?.next_record()?, Some((2, &b"early"[..])));
/// # Ok::<(), pagepool::Error>(())
/// ```
#[derive(Debug)]
#[doc(alias = "ShuffleExternalSorter")]
#[must_use = "its records are dropped unless it is finished"]
pub struct PartitionWriter {
    spool: Consumer<Spool<ByPartition>>,
    task: TaskMemoryManager,
}

impl PartitionWriter {
    /// A consumer of `task` called `name`. It holds no memory until it has a record.
    pub fn new(task: &TaskMemoryManager, name: impl Into<Arc<str>>, space: &SpillSpace) -> Self {
        let spool = Spool::new(ByPartition, Records::new(task.page_size()), space);
        Self {
            spool: task.consumer(name, spool),
            task: task.clone(),
        }
    }

    /// Adds one record.
    ///
    /// # Errors
    ///
    /// As for [`ExternalSorter::push`](super::ExternalSorter::push), and [`Error::FieldOverflow`]
    /// if `partition` is over [`PackedPointer::MAX_PARTITION`].
    #[inline]
    pub fn push(&mut self, partition: u32, record: &[u8]) -> Result<()> {
        self.extend([(partition, record)])
    }

    /// Adds records, as [`ExternalSorter::extend`](super::ExternalSorter::extend) does.
    ///
    /// # Errors
    ///
    /// As for [`push`](Self::push). The records before the one that failed are kept.
    pub fn extend(
        &mut self,
        records: impl IntoIterator<Item = (u32, impl AsRef<[u8]>)>,
    ) -> Result<()> {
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
        records: impl IntoIterator<Item = (u32, impl AsRef<[u8]>)>,
    ) -> Result<()> {
        input::extend_async(&mut self.spool, records, Self::offer).await
    }

    #[inline]
    fn offer(
        spool: &mut Spool<ByPartition>,
        (partition, record): &(u32, impl AsRef<[u8]>),
    ) -> Result<Offer> {
        check_partition(*partition)?;
        let parts = [&partition.to_ne_bytes(), record.as_ref()];
        let len = record_len(&parts)?;
        spool.if_room(len, |_, store| {
            store.push(len, &parts, |address| {
                PackedPointer::new(*partition, address)
            })
        })
    }

    /// Ends the input.
    ///
    /// # Errors
    ///
    /// As for [`ExternalSorter::finish`](super::ExternalSorter::finish).
    pub fn finish(self) -> Result<PartitionedRecords> {
        Output::new(self.spool, self.task).map(PartitionedRecords)
    }
}

/// The output of a [`PartitionWriter`], lowest partition first. It can still be spilled.
///
/// To read partitions in any order, or more than once, make it a [`PartitionFile`](super::PartitionFile).
pub struct PartitionedRecords(Output<ByPartition>);

impl PartitionedRecords {
    pub(super) fn share(&self) -> usize {
        self.0.task.share()
    }

    /// The next record and its partition, or `None` at the end.
    ///
    /// # Errors
    ///
    /// As for [`SortedRecords::next_record`](super::SortedRecords::next_record).
    #[inline]
    pub fn next_record(&mut self) -> Result<Option<(u32, &[u8])>> {
        Ok(self.0.next_record()?.map(split))
    }
}

impl fmt::Debug for PartitionedRecords {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PartitionedRecords").finish_non_exhaustive()
    }
}
