//! Merges that need more memory, descriptors or threads than there are.

use std::sync::Barrier;
use std::thread;

use pagepool::operators::{Bytewise, ExternalSorter, SortedRecords};
use pagepool::spill::SpillSpace;
use pagepool::{MemoryPool, Policy, TaskMemoryManager};

use crate::common::{KIB, MIB, builder, with_pool};
use crate::disk::{directory, open_files};

/// The numbers below `4 * runs`, spread over that many runs.
fn sorter_with_runs(
    pool: &MemoryPool,
    task: &TaskMemoryManager,
    space: &SpillSpace,
    runs: u32,
) -> ExternalSorter {
    let mut sorter = ExternalSorter::new(task, "rows", space, Bytewise);
    for run in 0..runs {
        sorter
            .extend((0..4).map(|row| (row * runs + run).to_be_bytes()))
            .unwrap();
        pool.reclaim(pool.limit()).unwrap();
    }
    sorter
}

fn expect(sorted: &mut SortedRecords, numbers: std::ops::Range<u32>) {
    for number in numbers {
        assert_eq!(
            sorted.next_record().unwrap(),
            Some(&number.to_be_bytes()[..])
        );
    }
}

#[test]
fn more_runs_than_blocking_threads_merge() {
    for threads in [10, 1] {
        with_pool(builder(Policy::Cooperative, 64 * MIB), move |pool| {
            let mut runtime = tokio::runtime::Builder::new_multi_thread();
            let runtime = runtime
                .worker_threads(2)
                .max_blocking_threads(threads)
                .build()
                .unwrap();
            let space = SpillSpace::builder().max_descriptors(1).build().unwrap();
            let sorters = [0; 2].map(|_| sorter_with_runs(pool, &pool.task("sort"), &space, 183));
            // Both merges are open at once, and each has a thread only for one batch.
            let merges = sorters.map(|sorter| {
                runtime.spawn(async {
                    let mut sorted = tokio::task::spawn_blocking(|| sorter.finish())
                        .await?
                        .unwrap();
                    for batch in 0..4 {
                        let read = move || {
                            expect(&mut sorted, batch * 183..(batch + 1) * 183);
                            sorted
                        };
                        sorted = tokio::task::spawn_blocking(read).await?;
                    }
                    Ok::<_, tokio::task::JoinError>(())
                })
            });
            for merge in merges {
                runtime.block_on(merge).unwrap().unwrap();
            }
        });
    }
}

#[test]
fn more_memory_or_less_input_never_fails_a_sort() {
    let fixed_input = [512, 1024, 1920, 3200, 6400, 12_800].map(|kib| (kib * KIB, 8 * MIB));
    let fixed_pool = [320, 1000, 6400].map(|kib| (640 * KIB, kib * KIB));
    for (limit, input) in fixed_input.into_iter().chain(fixed_pool) {
        with_pool(
            MemoryPool::builder().limit(limit + 192 * KIB),
            move |pool| {
                let space = SpillSpace::new().unwrap();
                let mut sorter = ExternalSorter::new(&pool.task("sort"), "rows", &space, Bytewise);
                let (mut rng, mut left) = (fastrand::Rng::with_seed(1), 0);
                while left < input {
                    let record = rng.u64(..).to_be_bytes().repeat(2 << rng.u32(..13));
                    sorter.push(&record).unwrap();
                    left += record.len();
                }
                let (mut sorted, mut last) = (sorter.finish().unwrap(), Vec::new());
                while let Some(record) = sorted.next_record().unwrap() {
                    assert!(&last[..] <= record);
                    (left, last) = (left - record.len(), record.to_vec());
                }
                assert_eq!((left, space.used()), (0, 0));
            },
        );
    }
}

/// It counts the process's descriptors.
#[test]
fn process_parallel_merges_charge_their_buffers_and_share_few_descriptors() {
    const RUNS: u32 = 170;
    for limit in [4 * MIB, 4096 * MIB] {
        with_pool(builder(Policy::Cooperative, limit), move |pool| {
            let directory = directory();
            let space = SpillSpace::builder()
                .directory(directory.path())
                .build()
                .unwrap();
            let sorters = [0; 4].map(|_| sorter_with_runs(pool, &pool.task("sort"), &space, RUNS));
            let opened = Barrier::new(4);
            thread::scope(|scope| {
                for sorter in sorters {
                    scope.spawn(|| {
                        let sorted = sorter.finish();
                        opened.wait();
                        assert_eq!(open_files(std::process::id(), directory.path()).len(), 4);
                        expect(&mut sorted.unwrap(), 0..4 * RUNS);
                    });
                }
            });
            let peak = pool.snapshot().peak;
            assert!(
                peak <= limit && peak >= (limit / 8).min(RUNS as usize * 64 * KIB),
                "{peak}"
            );
        });
    }
}
