//! Tasks beside a full cache.

use pagepool::storage::{BlockStore, Level};
use pagepool::{Policy, Refusal};

use crate::common::*;

#[test]
fn a_tasks_share_counts_evictable_cache_and_an_oversized_block_evicts_nothing() {
    for policy in [Policy::Cooperative, Policy::Spark] {
        // The odd byte is what keeps a second task active.
        with_pool(builder(policy, 1001).storage_fraction(0.4), |pool| {
            let _other = pool.task("other").reserve(1).unwrap();
            let store = BlockStore::new(pool, "cache");
            for key in 0..9 {
                store.put(key, &[0; 100], Level::MemoryOnly).unwrap();
            }
            let task = pool.task("asker");
            assert_eq!(task.share(), 300);
            let mut held = task.reserve(200).unwrap();
            assert_eq!((pool.snapshot().active_tasks, store.len()), (2, 8));

            let refused = out_of_memory(store.put(9, &[0; 1002], Level::MemoryOnly));
            assert_eq!((refused.refusal, store.len()), (Refusal::TooLarge, 8));
            held.grow(100).unwrap();
            assert_eq!(store.len(), 7);
            assert_balanced(pool);
        });
    }
}
