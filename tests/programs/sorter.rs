//! Holds the external sorter against `sort_unstable`, while it is spilled at arbitrary moments.

use std::cmp::Ordering;

use pagepool::alloc::Heap;
use pagepool::operators::{Bytewise, ExternalSorter, Order};
use pagepool::spill::{Compression, SpillSpace};
use pagepool::{MemoryPool, Policy};

use crate::input::Input;

const LONGEST_RECORD: usize = 80 << 10;
/// What the sorter's documentation says that it works in.
const LEAST_MEMORY: usize = (320 << 10) + 3 * LONGEST_RECORD;
/// These keep one run short.
const MOST_BYTES: usize = 3 << 19;
const MOST_RECORDS: usize = 3000;
const MOST_RECLAIMS: usize = 24;

/// The same order, with a prefix that leaves nearly everything to the comparison.
struct FirstByte;

impl Order for FirstByte {
    fn prefix(&self, record: &[u8]) -> u64 {
        record.first().copied().map_or(0, u64::from)
    }

    fn compare(&self, a: &[u8], b: &[u8]) -> Ordering {
        a.cmp(b)
    }
}

/// Returns how many times the sorter spilled.
pub(crate) fn run(bytes: &[u8]) -> u64 {
    let mut input = Input(bytes);
    if input.one_in(3) {
        sort(FirstByte, input)
    } else {
        sort(Bytewise, input)
    }
}

/// Records that begin as an earlier one does, and runs of zeros, are the hard cases for prefixes.
fn next_record(input: &mut Input<'_>, earlier: &[Vec<u8>]) -> Vec<u8> {
    let mut record = earlier
        .get(input.up_to(earlier.len()))
        .cloned()
        .unwrap_or_default();
    record.truncate(input.pick(&[0, 7, 8, 16, 40, LONGEST_RECORD]));
    let padding = match input.below(16) {
        0 => input.up_to(LONGEST_RECORD),
        1..=4 => input.below(20),
        _ => 0,
    };
    record.extend([input.pick(&[0, 0, 0xff])].repeat(padding));
    let len = input.below(5);
    record.extend(input.bytes(len));
    record.truncate(LONGEST_RECORD);
    record
}

fn sort(order: impl Order, mut input: Input<'_>) -> u64 {
    let pool = MemoryPool::builder()
        .policy(input.pick(&[Policy::Cooperative, Policy::Spark, Policy::Static]))
        .limit(LEAST_MEMORY + input.pick(&[0, 1, 100 << 10, 4 << 20]))
        .storage_fraction(0.0)
        .page_size(input.pick(&[100, 4 << 10, 64 << 10, 1 << 20]))
        .allocator(Heap)
        .build()
        .unwrap();
    let compression = input.pick(&[Compression::None, Compression::Lz4]);
    let space = SpillSpace::builder()
        .allow_ram(true)
        .max_descriptors(1)
        .compression(compression);
    let space = space.build().unwrap();
    let reclaims_while_reading = [input.below(4), input.below(64), input.up_to(MOST_RECORDS)];
    let reclaim = || _ = pool.reclaim(usize::MAX).unwrap();

    let task = pool.task("task");
    let mut sorter = ExternalSorter::new(&task, "sort", &space, order);
    let (mut records, mut bytes, mut reclaims) = (Vec::new(), 0, 0);
    while !input.is_empty() && bytes < MOST_BYTES && records.len() < MOST_RECORDS {
        let record = next_record(&mut input, &records);
        if record.len() < 64 && input.one_in(16) {
            // Enough records with one beginning to take the paths for large groups.
            let mut random = fastrand::Rng::with_seed(records.len() as u64);
            let vary = |_| {
                [
                    &record[..],
                    &random.u16(..).to_be_bytes()[..random.usize(..=2)],
                ]
                .concat()
            };
            let batch: Vec<_> = (0..input.below(600)).map(vary).collect();
            sorter.extend(&batch).unwrap();
            records.extend(batch);
        }
        sorter.push(&record).unwrap();
        bytes += record.len();
        records.push(record);
        if reclaims < MOST_RECLAIMS && input.one_in(12) {
            reclaims += 1;
            reclaim();
        }
    }

    records.sort_unstable();
    let mut sorted = sorter.finish().unwrap();
    for (position, record) in records.iter().enumerate() {
        if reclaims_while_reading.contains(&position) {
            reclaim();
        }
        assert!(
            sorted.next_record().unwrap() == Some(record),
            "record {position} is wrong"
        );
    }
    assert_eq!(sorted.next_record().unwrap(), None);
    assert_eq!((pool.used(), space.used()), (0, 0));
    task.finish().activity.spills
}
