//! A shuffle's output on disk, for reducers that each fetch one partition.

use std::fmt;
use std::io::Write;
use std::ops::Range;

use super::PartitionedRecords;
use super::records::{HEADER, record_len};
use super::run::{Cursor, Run, buffer_size_for};
use crate::spill::{SpillBuffer, SpillFile, SpillSpace};
use crate::{Account, Request, Reservation, Result};

struct Partition {
    number: u32,
    frames: Range<u64>,
    largest_frame: usize,
}

/// Records on disk with an index by partition, as in Spark's data and index files.
///
/// Any number of threads may read it at once.
///
/// ```
/// use pagepool::operators::{PartitionFile, PartitionWriter};
/// use pagepool::{MemoryPool, spill::SpillSpace};
///
/// let (pool, space) = (MemoryPool::builder().limit(1 << 20).build()?, SpillSpace::new()?);
/// let task = pool.task("map");
/// let mut writer = PartitionWriter::new(&task, "shuffle", &space);
/// writer.extend([(7, "late"), (2, "early")])?;
/// let file = PartitionFile::write(writer.finish()?, &task.account("output"), &space)?;
/// assert!(file.partitions().eq([(2, 9), (7, 8)]));
///
/// let mut reader = file.reader(7, &pool.task("reduce").account("input"))?;
/// assert_eq!(reader.next_record()?, Some(&b"late"[..]));
/// # Ok::<(), pagepool::Error>(())
/// ```
pub struct PartitionFile {
    file: SpillFile,
    /// Those that have records, in order.
    partitions: Vec<Partition>,
    index_charge: Reservation,
}

impl PartitionFile {
    /// Writes what is left of `records`. `account` is charged for a buffer meanwhile, and for the
    /// index afterwards: up to 64 bytes for each partition that has records.
    ///
    /// # Errors
    ///
    /// [`Disk`](crate::Error::Disk), or as for [`Account::allocate_page`]. The records are then gone.
    pub fn write(
        mut records: PartitionedRecords,
        account: &Account,
        space: &SpillSpace,
    ) -> Result<Self> {
        let mut writer = space.writer(SpillBuffer::new(
            account.allocate_page(buffer_size_for(records.share()))?,
        ))?;
        let mut partitions = Vec::<Partition>::new();
        let mut index_charge = account.empty_reservation();
        while let Some((number, record)) = records.next_record()? {
            let start = writer.position();
            writer.write_all(&record_len(&[record])?.to_ne_bytes())?;
            writer.write_all(record)?;
            let (frames, largest_frame) = (start..writer.position(), HEADER + record.len());
            if let Some(last) = partitions.last_mut().filter(|last| last.number == number) {
                last.frames.end = frames.end;
                last.largest_frame = last.largest_frame.max(largest_frame);
                continue;
            }
            if partitions.len() == partitions.capacity() {
                let more = partitions.len().max(1);
                index_charge.grow(more * size_of::<Partition>())?;
                partitions.reserve_exact(more);
            }
            partitions.push(Partition {
                number,
                frames,
                largest_frame,
            });
        }
        Ok(Self {
            file: writer.finish()?,
            partitions,
            index_charge,
        })
    }

    /// Each partition that has records, lowest first, with its size in bytes: that of its records,
    /// and 4 more for each. A join can tell from this whether a partition will fit in memory.
    pub fn partitions(&self) -> impl ExactSizeIterator<Item = (u32, u64)> {
        let sized = |entry: &Partition| (entry.number, entry.frames.end - entry.frames.start);
        self.partitions.iter().map(sized)
    }

    fn run(&self, partition: u32) -> Option<Run> {
        let found = self
            .partitions
            .binary_search_by_key(&partition, |entry| entry.number);
        let Partition {
            frames,
            largest_frame,
            ..
        } = &self.partitions[found.ok()?];
        Some(Run {
            file: self.file.clone(),
            unread: frames.clone(),
            largest_frame: *largest_frame,
        })
    }

    /// Opens one partition, charging a buffer to `account`. One that had no records is empty.
    /// The buffer is at least 64 KiB more than the partition's largest record.
    ///
    /// # Errors
    ///
    /// [`Disk`](crate::Error::Disk), or as for [`Account::allocate_page`].
    pub fn reader(&self, partition: u32, account: &Account) -> Result<PartitionReader> {
        let mut reader = PartitionReader {
            cursor: None,
            started: false,
        };
        if let Some(run) = self.run(partition) {
            let page = account
                .allocate_page(Request::new(run.best_buffer()).at_least(run.least_buffer()))?;
            reader.cursor = Some(Cursor::open(run, SpillBuffer::new(page))?);
        }
        Ok(reader)
    }
}

/// The records of one partition of a [`PartitionFile`].
pub struct PartitionReader {
    cursor: Option<Cursor>,
    started: bool,
}

impl PartitionReader {
    /// The next record, or `None` at the end.
    ///
    /// # Errors
    ///
    /// [`Disk`](crate::Error::Disk). The call can be made again, and skips nothing.
    #[inline]
    pub fn next_record(&mut self) -> Result<Option<&[u8]>> {
        let Some(cursor) = &mut self.cursor else {
            return Ok(None);
        };
        if std::mem::replace(&mut self.started, true) {
            cursor.advance()?;
        }
        Ok(cursor.frame().map(|frame| &frame[HEADER..]))
    }
}

impl fmt::Debug for PartitionFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PartitionFile")
            .field("file", &self.file)
            .field("partitions", &self.partitions.len())
            .field("index_charge", &self.index_charge)
            .finish()
    }
}

impl fmt::Debug for PartitionReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PartitionReader").finish_non_exhaustive()
    }
}
