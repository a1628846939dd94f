//! Real sorters give back no more than is needed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{io, iter};

use pagepool::operators::{Bytewise, ExternalSorter};
use pagepool::spill::SpillSpace;
use pagepool::{Error, MemoryPool, Policy};

use crate::common::{KIB, MIB, builder, watchdog, with_pool};

const RECORD_SIZE: usize = 2 * KIB;
/// Odd, so that multiplying by it shuffles the numbers below any power of two.
const SHUFFLE: usize = 0x9e37_79b1;

fn space() -> SpillSpace {
    SpillSpace::builder().allow_ram(true).build().unwrap()
}

fn record(number: usize) -> Vec<u8> {
    let key = number.wrapping_mul(SHUFFLE) as u32;
    key.to_be_bytes().repeat(RECORD_SIZE / 4)
}

fn filled(pool: &MemoryPool, space: &SpillSpace, records: usize) -> ExternalSorter {
    let mut sorter = ExternalSorter::new(&pool.task("sort"), "sort", space, Bytewise);
    sorter.extend((0..records).map(record)).unwrap();
    sorter
}

fn assert_sorts(sorter: ExternalSorter, records: usize) {
    let mut expected: Vec<_> = (0..records).map(record).collect();
    expected.sort_unstable();
    let mut sorted = sorter.finish().unwrap();
    for record in expected {
        assert!(sorted.next_record().unwrap() == Some(&record));
    }
    assert_eq!(sorted.next_record().unwrap(), None);
}

#[test]
fn a_skewed_exchange_spills_at_most_half_of_what_sparks_rule_does() {
    watchdog(|| {
        let [ours, sparks] = [Policy::Cooperative, Policy::Spark].map(|policy| {
            let pool = builder(policy, 32 * MIB)
                .page_size(128 * KIB)
                .build()
                .unwrap();
            let space = space();
            let mut sorters = [(); 8].map(|()| filled(&pool, &space, 0));
            for batch in 0..500 {
                for (sorter, records) in iter::zip(&mut sorters, [28, 1, 1, 1, 1, 1, 1, 1]) {
                    sorter
                        .extend((batch * records..).take(records).map(record))
                        .unwrap();
                }
            }
            pool.snapshot().activity.disk_bytes
        });
        assert!(0 < ours && ours <= sparks / 2, "{ours} against {sparks}");
    });
}

#[test]
fn a_sorter_asked_for_a_little_spills_a_part_and_then_ever_larger_ones() {
    with_pool(builder(Policy::Cooperative, 32 * MIB), |pool| {
        let sorter = filled(pool, &space(), 8192);
        let freed: Vec<_> = (0..4).map(|_| pool.reclaim(1).unwrap()).collect();
        assert!((4 * MIB..6 * MIB).contains(&freed[0]), "{freed:?}");
        assert!(freed[1] < 8 * MIB && pool.used() == 0, "{freed:?}");
        assert_sorts(sorter, 8192);
    });
}

#[test]
fn a_partial_spill_that_fails_loses_nothing() {
    with_pool(builder(Policy::Cooperative, 32 * MIB), |pool| {
        let broken = Arc::new(AtomicBool::new(true));
        let fails = broken.clone();
        let space = SpillSpace::builder().allow_ram(true).fault_hook(move |_| {
            if fails.load(SeqCst) {
                Err(io::Error::other("broken"))
            } else {
                Ok(())
            }
        });
        let mut sorter = filled(pool, &space.build().unwrap(), 3000);
        assert!(matches!(pool.reclaim(1), Err(Error::SpillFailed { .. })));
        broken.store(false, SeqCst);
        sorter.extend((3000..4000).map(record)).unwrap();
        assert!(pool.reclaim(1).unwrap() < pool.used());
        sorter.extend((4000..5000).map(record)).unwrap();
        assert_sorts(sorter, 5000);
    });
}
