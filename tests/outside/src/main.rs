//! Runs several joins at once under tokio, in a pool a tenth of their data, and checks the answers.

mod data;
mod join;

use pagepool::spill::SpillSpace;
use pagepool::storage::{BlockStore, Level};
use pagepool::{MemoryPool, Result};

const TASKS: u64 = 4;
const LIMIT: usize = TASKS as usize * data::BYTES_PER_TASK / 10;

#[tokio::main]
async fn main() -> Result<()> {
    let pool = MemoryPool::builder()
        .limit(LIMIT)
        .storage_fraction(0.15) // Less than the dimension table, so that the joins evict some.
        .offload(|job| drop(tokio::task::spawn_blocking(job)))
        .build()?;
    let space = SpillSpace::new()?;

    let rates = BlockStore::builder("rates")
        .spill_space(&space)
        .build(&pool);
    for block in 0..data::BLOCKS {
        let bytes = data::rates(block);
        rates.put_async(block, bytes, Level::MemoryAndDisk).await?;
    }

    let joins = Vec::from_iter((0..TASKS).map(|number| {
        let task = pool.task(format!("join {number}"));
        let join = join::revenue(number, task.clone(), space.clone(), rates.clone());
        (number, task, tokio::spawn(join))
    }));
    for (number, task, join) in joins {
        let revenue = join.await.expect("the join does not panic")?;
        assert_eq!(revenue, data::revenue(number));
        let report = task.finish();
        println!("{report}");
        assert!(report.activity.disk_bytes > 0 && report.leaked() == 0);
    }

    let snapshot = pool.snapshot();
    println!("{snapshot}");
    assert!(snapshot.cache_activity.evictions > 0 && snapshot.peak <= LIMIT);
    drop(rates);
    assert_eq!(pool.used(), 0);
    Ok(())
}
