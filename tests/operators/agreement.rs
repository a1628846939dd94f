//! Each operator gives the standard collections' answer, whatever the memory pressure.

use std::cmp::Ordering;
use std::collections::HashMap;

use fastrand::Rng;
use pagepool::alloc::Heap;
use pagepool::operators::{
    Aggregator, BytesMap, Bytewise, ExternalSorter, MergedRecords, Order, PackedPointer,
    PartitionFile, PartitionWriter, SortedRecords,
};
use pagepool::spill::{Compression, SpillSpace};
use pagepool::{Error, MemoryPool, Policy, TaskMemoryManager};

use crate::common::{MIB, assert_empty};

/// A small pool whose consumers are spilled at random moments.
struct Trial {
    rng: Rng,
    pool: MemoryPool,
    task: TaskMemoryManager,
    space: SpillSpace,
}

impl Trial {
    fn each(test: impl Fn(&mut Self)) {
        for seed in 0..18 {
            println!("seed {seed}");
            let mut rng = Rng::with_seed(seed);
            let policy = [Policy::Cooperative, Policy::Spark][seed as usize % 2];
            let pool = MemoryPool::builder()
                .policy(policy)
                .limit(rng.usize(MIB..3 * MIB));
            let pool = if rng.bool() {
                pool.allocator(Heap)
            } else {
                pool
            }
            .build()
            .unwrap();
            let compression = if seed % 5 == 0 {
                Compression::Lz4
            } else {
                Compression::None
            };
            let space = SpillSpace::builder()
                .compression(compression)
                .build()
                .unwrap();
            let mut trial = Self {
                rng,
                task: pool.task("trial"),
                pool,
                space,
            };
            test(&mut trial);
            assert_eq!(trial.space.used(), 0);
            assert!(trial.task.finish().leaks.is_empty());
            assert_empty(&trial.pool);
        }
    }

    /// Keys of one of several shapes, with a few empty and a few huge ones among them.
    fn keys(&mut self) -> Vec<Vec<u8>> {
        let (rng, shape) = (&mut self.rng.fork(), self.rng.u8(..5));
        let key = |_| match (rng.u32(..1000), shape) {
            (0, _) => vec![rng.u8(..2); rng.usize(70_000..70_003)],
            (1..10, _) => Vec::new(),
            (_, 0) => Vec::from_iter((0..rng.usize(..12)).map(|_| [0, 0, 255][rng.usize(..3)])),
            (_, 1) => format!("{}{}", "shared/".repeat(rng.usize(36..40)), rng.u16(..)).into(),
            (..900, 2) => b"the hot key".to_vec(),
            (_, 3) => vec![255; rng.usize(6..10)],
            _ => rng.u64(..).to_le_bytes().repeat(rng.usize(1..40)),
        };
        Vec::from_iter((0..self.rng.usize(..7000)).map(key))
    }

    fn press(&mut self, one_in: u32) {
        if self.rng.u32(..one_in) == 0 {
            self.pool.reclaim(self.pool.limit()).unwrap();
        }
    }
}

fn sort(trial: &mut Trial, records: &[Vec<u8>]) -> SortedRecords {
    let mut sorter = ExternalSorter::new(&trial.task, "sort", &trial.space, Bytewise);
    for batch in records.chunks(50) {
        sorter.extend(batch).unwrap();
        trial.press(8);
    }
    sorter.finish().unwrap()
}

#[test]
fn the_sorter_agrees_with_sorting_a_vec() {
    Trial::each(|trial| {
        let mut records = trial.keys();
        let mut sorted = sort(trial, &records);
        records.sort();
        for record in &records {
            assert_eq!(sorted.next_record().unwrap(), Some(&record[..]));
            trial.press(1000);
        }
        assert_eq!(sorted.next_record().unwrap(), None);
        assert_eq!(sorted.next_record().unwrap(), None);
        assert_eq!((trial.pool.used(), trial.space.used()), (0, 0));
    });
}

#[test]
fn the_outputs_of_any_number_of_sorters_merge() {
    Trial::each(|trial| {
        let inputs = Vec::from_iter((0..trial.rng.usize(..4)).map(|_| trial.keys()));
        let outputs = inputs
            .iter()
            .map(|input| sort(trial, &input[..input.len() / 4]));
        let mut merged = MergedRecords::new(outputs, Bytewise);
        let mut records = Vec::from_iter(inputs.iter().flat_map(|input| &input[..input.len() / 4]));
        records.sort();
        for record in records {
            assert_eq!(merged.next_record().unwrap(), Some(&record[..]));
        }
        assert_eq!(merged.next_record().unwrap(), None);
        assert_eq!(merged.next_record().unwrap(), None);
    });
}

#[test]
fn the_callers_comparison_decides_ties() {
    struct ShortestThenDescending;
    impl Order for ShortestThenDescending {
        fn prefix(&self, record: &[u8]) -> u64 {
            record.len() as u64
        }
        fn compare(&self, a: &[u8], b: &[u8]) -> Ordering {
            b.cmp(a)
        }
    }
    Trial::each(|trial| {
        let mut records = trial.keys();
        records.truncate(2000);
        let mut sorter =
            ExternalSorter::new(&trial.task, "sort", &trial.space, ShortestThenDescending);
        for record in &records {
            sorter.push(record).unwrap();
            trial.press(500);
        }
        let mut sorted = sorter.finish().unwrap();
        records.sort_by(|a, b| a.len().cmp(&b.len()).then(b.cmp(a)));
        for record in &records {
            assert_eq!(sorted.next_record().unwrap(), Some(&record[..]));
        }
    });
}

pub(crate) fn add(sum: &mut [u8], more: &[u8]) {
    let number = |bytes: &[u8]| u64::from_le_bytes(bytes.try_into().unwrap());
    sum.copy_from_slice(&(number(sum) + number(more)).to_le_bytes());
}

#[test]
fn the_aggregator_agrees_with_a_hash_map() {
    Trial::each(|trial| {
        let mut expected = HashMap::<Vec<u8>, u64>::new();
        let mut sums = Aggregator::new(&trial.task, "sum", &trial.space, add);
        let one_in = [300, u32::MAX][trial.rng.usize(..2)];
        for key in trial.keys() {
            let value = trial.rng.u64(..1000);
            sums.push(&key, &value.to_le_bytes()).unwrap();
            *expected.entry(key).or_default() += value;
            trial.press(one_in);
        }
        let mut groups = sums.finish().unwrap();
        while let Some((key, sum)) = groups.next_group().unwrap() {
            assert_eq!(sum, expected.remove(key).unwrap().to_le_bytes());
            trial.press(500);
        }
        assert!(expected.is_empty());
    });
}

#[test]
fn the_map_agrees_with_a_hash_map_and_keeps_its_entries_when_refused() {
    Trial::each(|trial| {
        let mut map = BytesMap::new(trial.task.account("map"));
        let mut expected = HashMap::<Vec<u8>, Vec<u8>>::new();
        for key in trial.keys() {
            let first = vec![1; trial.rng.usize(..300)];
            let outcome = if trial.rng.bool() {
                map.get_or_insert(&key, &first)
            } else {
                map.try_get_or_insert(&key, &first)
            };
            match outcome {
                Ok((value, is_new)) => {
                    assert_eq!(is_new, !expected.contains_key(&key));
                    let theirs = expected.entry(key).or_insert(first);
                    assert_eq!(value, theirs);
                    trial.rng.fill(theirs);
                    value.copy_from_slice(theirs);
                }
                Err(Error::OutOfMemory(_)) => assert_eq!(map.get_mut(&key), None),
                Err(error) => panic!("{error}"),
            }
        }
        assert_eq!(
            (map.len(), map.iter().count()),
            (expected.len(), expected.len())
        );
        assert!(map.iter().all(|(key, value)| expected[key] == value));
        assert!(
            expected
                .iter()
                .all(|(key, value)| map.get(key) == Some(value))
        );
        let data: usize = expected
            .iter()
            .map(|(key, value)| key.len() + value.len())
            .sum();
        assert!(
            trial.pool.used() >= data + 18 * map.len(),
            "the table is charged"
        );
        map.clear();
        assert_eq!((map.get(b""), trial.pool.used()), (None, 0));
    });
}

#[test]
fn records_come_back_by_partition_as_a_stream_and_from_a_file() {
    Trial::each(|trial| {
        let numbers = [0, 1, 2, 70_000, PackedPointer::MAX_PARTITION];
        let numbers = &numbers[trial.rng.usize(..5)..];
        let records = trial.keys().into_iter();
        let mut expected =
            Vec::from_iter(records.map(|record| (*trial.rng.choice(numbers).unwrap(), record)));
        let mut writer = PartitionWriter::new(&trial.task, "shuffle", &trial.space);
        for (partition, record) in &expected {
            writer.push(*partition, record).unwrap();
            trial.press(400);
        }
        let (mut stream, mut found) = (writer.finish().unwrap(), Vec::new());
        if trial.rng.bool() {
            while let Some((partition, record)) = stream.next_record().unwrap() {
                found.push((partition, record.to_vec()));
                trial.press(1000);
            }
            assert!(found.is_sorted_by_key(|(partition, _)| partition));
        } else {
            let account = trial.task.account("file");
            let file = PartitionFile::write(stream, &account, &trial.space).unwrap();
            let mut sizes = std::collections::BTreeMap::new();
            for (partition, record) in &expected {
                *sizes.entry(*partition).or_default() += 4 + record.len() as u64;
            }
            assert!(file.partitions().eq(sizes));
            for &partition in numbers.iter().chain(&[9]).rev() {
                let mut reader = file.reader(partition, &account).unwrap();
                while let Some(record) = reader.next_record().unwrap() {
                    found.push((partition, record.to_vec()));
                }
            }
        }
        found.sort();
        expected.sort();
        assert!(found == expected);
    });
}
