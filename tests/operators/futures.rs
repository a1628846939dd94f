//! Operators take input under async without blocking the executor.

use pagepool::operators::{Aggregator, BytesMap, Bytewise, ExternalSorter, PartitionWriter};
use pagepool::spill::SpillSpace;
use pagepool::{MemoryPool, Result};

use crate::agreement::add;
use crate::common::{MIB, with_pool};

const COUNT: u32 = 2000;

fn record(number: u32) -> Vec<u8> {
    number.to_be_bytes().repeat(250)
}

#[test]
fn every_operator_waits_for_memory_and_spills_on_one_thread() {
    with_pool(MemoryPool::builder().limit(MIB), |pool| {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .build()
            .unwrap();
        let space = SpillSpace::new().unwrap();
        let mut sorter = ExternalSorter::new(&pool.task("sort"), "rows", &space, Bytewise);
        let mut sums = Aggregator::new(&pool.task("sum"), "sums", &space, add);
        let mut writer = PartitionWriter::new(&pool.task("map"), "shuffle", &space);
        let mut map = BytesMap::new(pool.task("join").account("table"));

        let everything = pool.task("hog").reserve(MIB).unwrap();
        let sorting = runtime.spawn(async {
            sorter
                .extend_async((0..COUNT).rev().map(record))
                .await
                .map(|()| sorter)
        });
        let summing = runtime.spawn(async {
            let pairs = (0..2 * COUNT).map(|number| (record(number % COUNT), 1_u64.to_le_bytes()));
            sums.extend_async(pairs).await.map(|()| sums)
        });
        let writing = runtime.spawn(async {
            let records = (0..COUNT).rev().map(|number| (number, record(number)));
            writer.extend_async(records).await.map(|()| writer)
        });
        let mapping = runtime.spawn(async move {
            let is_new = map.get_or_insert_async(b"key", b"first").await?.1;
            Result::<_>::Ok(
                is_new && map.get_or_insert_async(b"key", b"other").await?.0 == b"first",
            )
        });
        let (sorter, sums, writer) = runtime.block_on(async {
            // This runs only if none of them blocks the thread.
            while pool.snapshot().waiters < 4 {
                tokio::task::yield_now().await;
            }
            drop(everything);
            assert!(mapping.await.unwrap().unwrap());
            (
                sorting.await.unwrap(),
                summing.await.unwrap(),
                writing.await.unwrap(),
            )
        });

        let (mut sorted, mut records) = (
            sorter.unwrap().finish().unwrap(),
            writer.unwrap().finish().unwrap(),
        );
        let mut groups = sums.unwrap().finish().unwrap();
        for number in 0..COUNT {
            assert_eq!(sorted.next_record().unwrap(), Some(&record(number)[..]));
            assert_eq!(
                records.next_record().unwrap(),
                Some((number, &record(number)[..]))
            );
            assert_eq!(groups.next_group().unwrap().unwrap().1, 2_u64.to_le_bytes());
        }
        assert_eq!(groups.next_group().unwrap(), None);
    });
}
