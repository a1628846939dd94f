//! The operators at the edges of their fields and their memory.

use pagepool::alloc::Heap;
use pagepool::operators::{
    Bytewise, ExternalSorter, PackedPointer, PartitionWriter, SortedRecords,
};
use pagepool::spill::SpillSpace;
use pagepool::{Error, MemoryPool, PageAddress, Refusal};

use crate::common::{KIB, MIB, out_of_memory};

#[test]
fn a_packed_pointer_refuses_what_does_not_fit() {
    let address = |page: u64, offset: u64| PageAddress::from_bits(page << 51 | offset);
    let highest = PackedPointer::new((1 << 24) - 1, address(8191, (1 << 27) - 1)).unwrap();
    assert_eq!(highest.to_bits(), u64::MAX);
    assert_eq!(
        PackedPointer::new(3, address(2, 1)).unwrap().to_bits(),
        3 << 40 | 2 << 27 | 1
    );
    let overflow = |partition, offset| match PackedPointer::new(partition, address(0, offset)) {
        Err(Error::FieldOverflow { field, .. }) => field,
        other => panic!("{other:?}"),
    };
    assert_eq!(
        (overflow(1 << 24, 0), overflow(0, 1 << 27)),
        ("partition", "offset")
    );

    let pool = MemoryPool::builder().limit(MIB).build().unwrap();
    let mut writer =
        PartitionWriter::new(&pool.task("map"), "shuffle", &SpillSpace::new().unwrap());
    assert!(matches!(
        writer.push(1 << 24, b"x"),
        Err(Error::FieldOverflow { .. })
    ));
    assert_eq!(pool.used(), 0);
}

fn count_sorted(mut sorted: SortedRecords) -> usize {
    let (mut count, mut last) = (0, Vec::new());
    while let Some(record) = sorted.next_record().unwrap() {
        assert!(&last[..] <= record);
        (count, last) = (count + 1, record.to_vec());
    }
    count
}

#[test]
fn a_record_larger_than_the_pool_is_refused_and_the_rest_are_kept() {
    let pool = MemoryPool::builder().limit(MIB).build().unwrap();
    let mut sorter = ExternalSorter::new(
        &pool.task("sort"),
        "rows",
        &SpillSpace::new().unwrap(),
        Bytewise,
    );
    let huge = vec![0; 2 * MIB];
    assert_eq!(out_of_memory(sorter.push(&huge)).refusal, Refusal::TooLarge);
    assert_eq!(pool.used(), 0);
    sorter.push(b"b").unwrap();
    assert_eq!(out_of_memory(sorter.push(&huge)).refusal, Refusal::TooLarge);
    sorter.push(b"a").unwrap();
    assert_eq!(count_sorted(sorter.finish().unwrap()), 2);
}

#[test]
fn a_sort_works_in_the_documented_minimum() {
    for largest in [100, 20 * KIB, 500 * KIB] {
        let pool = MemoryPool::builder()
            .limit(320 * KIB + 3 * largest)
            .allocator(Heap)
            .build()
            .unwrap();
        let mut sorter = ExternalSorter::new(
            &pool.task("sort"),
            "rows",
            &SpillSpace::new().unwrap(),
            Bytewise,
        );
        let count = (10 * pool.limit() / largest).min(20_000);
        sorter
            .extend((0..count).map(|number| vec![(number * 37) as u8; largest]))
            .unwrap();
        assert_eq!(count_sorted(sorter.finish().unwrap()), count);
    }
}

#[test]
fn an_index_past_the_largest_page_or_a_full_page_table_causes_a_spill() {
    let builder = || MemoryPool::builder().limit(64 * MIB).allocator(Heap);
    for pool in [builder().largest_page(256 * KIB), builder().page_size(16)] {
        let task = pool.build().unwrap().task("sort");
        let space = SpillSpace::new().unwrap();
        let mut sorter = ExternalSorter::new(&task, "rows", &space, Bytewise);
        sorter
            .extend((0..20_000_u32).map(u32::to_le_bytes))
            .unwrap();
        assert!(space.used() > 0);
        assert_eq!(count_sorted(sorter.finish().unwrap()), 20_000);
    }
}

#[test]
fn output_that_is_being_read_gives_its_memory_to_another_task() {
    let (pool, space) = (
        MemoryPool::builder().limit(8 * MIB).build().unwrap(),
        SpillSpace::new().unwrap(),
    );
    let mut sorter = ExternalSorter::new(&pool.task("sort"), "rows", &space, Bytewise);
    sorter
        .extend((0..5000_u64).map(|number| number.to_le_bytes().repeat(128)))
        .unwrap();
    let mut sorted = sorter.finish().unwrap();
    let first = sorted.next_record().unwrap().unwrap();
    assert_eq!(space.used(), 0);
    let _newcomer = pool.task("join").reserve(7 * MIB).unwrap();
    assert_eq!(first, [0; 1024]);
    assert!(space.used() > 0);
    assert_eq!(count_sorted(sorted), 4999);
}

#[test]
fn input_that_only_just_overflows_stays_mostly_in_memory() {
    let (pool, space) = (
        MemoryPool::builder().limit(16 * MIB).build().unwrap(),
        SpillSpace::new().unwrap(),
    );
    let task = pool.task("map");
    let record = |number: u32| number.to_be_bytes().repeat(256);
    let numbers = || (0..16_384).map(|number| number * 7 % 16_384);
    let spilled_a_part = || {
        assert!(
            (1..8 * MIB as u64).contains(&space.used()),
            "{}",
            space.used()
        )
    };

    let mut sorter = ExternalSorter::new(&task, "rows", &space, Bytewise);
    sorter.extend(numbers().map(record)).unwrap();
    let mut sorted = sorter.finish().unwrap();
    spilled_a_part();
    assert!((0..16_384).all(|number| sorted.next_record().unwrap() == Some(&record(number))));
    assert_eq!(sorted.next_record().unwrap(), None);

    let mut writer = PartitionWriter::new(&task, "shuffle", &space);
    writer
        .extend(numbers().map(|number| (number, record(number))))
        .unwrap();
    let mut records = writer.finish().unwrap();
    spilled_a_part();
    assert!(
        (0..16_384).all(|number| records.next_record().unwrap() == Some((number, &record(number))))
    );
    assert_eq!(records.next_record().unwrap(), None);
}
