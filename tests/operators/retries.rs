//! On a disk that fails now and then, trying again loses nothing and repeats nothing.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use pagepool::operators::{Aggregator, Bytewise, ExternalSorter, PartitionFile, PartitionWriter};
use pagepool::spill::{SpillSpace, Transfer};
use pagepool::{Error, MemoryPool, Result};

use crate::agreement::add;
use crate::common::MIB;

/// Once armed with `n`, it fails the `n`th transfer from then.
struct Disk {
    space: SpillSpace,
    countdown: Arc<AtomicU32>,
    failures: u32,
}

impl Disk {
    fn new() -> Self {
        let countdown = Arc::new(AtomicU32::new(0));
        let left = countdown.clone();
        let hook =
            move |_: Transfer<'_>| match left.fetch_update(SeqCst, SeqCst, |n| n.checked_sub(1)) {
                Ok(1) => Err(io::Error::other("bad sector")),
                _ => Ok(()),
            };
        let space = SpillSpace::builder().fault_hook(hook).build().unwrap();
        Self {
            space,
            countdown,
            failures: 0,
        }
    }

    /// Each failure comes later than the last, so that any amount of work gets done in the end.
    fn arm(&self) {
        self.countdown.store(1 + self.failures, SeqCst);
    }

    fn retry<T>(&mut self, mut call: impl FnMut() -> Result<T>) -> T {
        loop {
            match call() {
                Ok(value) => return value,
                Err(error) => assert!(matches!(error.root_cause(), Error::Disk(_)), "{error}"),
            }
            self.failures += 1;
            self.arm();
        }
    }
}

/// Long enough for many to straddle two reads.
fn record(number: u32) -> Vec<u8> {
    number.to_be_bytes().repeat(1000)
}

#[test]
fn a_sorter_keeps_its_records_through_failed_partial_spills() {
    let (pool, mut disk) = (
        MemoryPool::builder().limit(6 * MIB).build().unwrap(),
        Disk::new(),
    );
    let mut sorter = ExternalSorter::new(&pool.task("sort"), "rows", &disk.space, Bytewise);
    disk.arm();
    for number in 0..3000 {
        disk.retry(|| sorter.push(&record(number * 7 % 3000)));
    }
    let mut sorted = sorter.finish().unwrap();
    for number in 0..3000 {
        assert!(disk.retry(|| Ok(sorted.next_record()? == Some(&record(number)))));
    }
    assert!(disk.failures > 5 && sorted.next_record().unwrap().is_none());
}

#[test]
fn a_group_that_a_failed_read_cuts_short_is_still_combined_once() {
    let (pool, mut disk) = (
        MemoryPool::builder().limit(MIB).build().unwrap(),
        Disk::new(),
    );
    let mut sums = Aggregator::new(&pool.task("sum"), "sums", &disk.space, add);
    for _ in 0..3 {
        sums.extend((0..400).map(|key| (record(key), 1_u64.to_le_bytes())))
            .unwrap();
    }
    let (mut groups, mut found) = (sums.finish().unwrap(), Vec::new());
    disk.arm();
    while let Some((key, sum)) = disk.retry(|| {
        Ok(groups
            .next_group()?
            .map(|(key, sum)| (key.to_vec(), sum[0])))
    }) {
        assert_eq!(sum, 3);
        found.push(key);
    }
    found.sort();
    assert!(disk.failures > 5 && found.into_iter().eq((0..400).map(record)));
}

#[test]
fn a_partition_is_read_on_from_where_it_failed() {
    let (pool, mut disk) = (
        MemoryPool::builder().limit(MIB).build().unwrap(),
        Disk::new(),
    );
    let task = pool.task("map");
    let mut writer = PartitionWriter::new(&task, "shuffle", &disk.space);
    writer
        .extend((0..600).map(|number| (number % 2, record(number))))
        .unwrap();
    let account = task.account("file");
    let file = PartitionFile::write(writer.finish().unwrap(), &account, &disk.space).unwrap();
    let (mut reader, mut found) = (file.reader(1, &account).unwrap(), Vec::new());
    disk.arm();
    while let Some(record) = disk.retry(|| Ok(reader.next_record()?.map(<[u8]>::to_vec))) {
        found.push(record);
    }
    found.sort();
    assert!(disk.failures > 3 && found.into_iter().eq((1..600).step_by(2).map(record)));
}
