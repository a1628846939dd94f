//! A hash join that partitions both sides to disk, and then joins one partition at a time.

use pagepool::operators::{BytesMap, PartitionFile, PartitionReader, PartitionWriter};
use pagepool::spill::SpillSpace;
use pagepool::storage::BlockStore;
use pagepool::{Account, Result, Spill, SpillRequest, TaskMemoryManager};
use tokio::task::block_in_place;

use crate::data::{self, CUSTOMERS_PER_BLOCK, Row, word};

/// Enough for every task to hold one at once, as a table cannot be spilled while it is built.
const PARTITIONS: u64 = 16;
const BATCH: usize = 512;

/// The orders of one partition. They are on disk too, so a spill only has to drop them.
struct Table(BytesMap);

impl Spill for Table {
    fn spill(&mut self, _: SpillRequest<'_>) -> Result<()> {
        self.0.clear();
        Ok(())
    }
}

impl Table {
    /// Builds the table, unless it is still there.
    fn load(&mut self, orders: &PartitionFile, partition: u32, buffers: &Account) -> Result<()> {
        if self.0.is_empty() {
            let mut orders = orders.reader(partition, buffers)?;
            while let Some(order) = orders.next_record()? {
                let (key, rest) = order.split_at(8);
                self.0.get_or_insert(key, rest)?;
            }
        }
        Ok(())
    }

    /// The customer and quantity of the next lines that match. It is empty at the end.
    fn probe(&self, lines: &mut PartitionReader) -> Result<Vec<(u64, u64)>> {
        let mut matches = Vec::new();
        while matches.len() < BATCH
            && let Some(line) = lines.next_record()?
        {
            let order = self.0.get(&line[..8]);
            matches.extend(order.map(|order| (word(order, 0), word(line, 1))));
        }
        Ok(matches)
    }
}

fn partition(
    task: &TaskMemoryManager,
    space: &SpillSpace,
    rows: impl Iterator<Item = Row>,
) -> Result<PartitionFile> {
    let mut writer = PartitionWriter::new(task, "partitioning", space);
    writer.extend(rows.map(|row| ((word(&row, 0) % PARTITIONS) as u32, row)))?;
    PartitionFile::write(writer.finish()?, &task.account("partitions"), space)
}

/// Looks up each customer's rate, with one block pinned at a time.
async fn price(mut matches: Vec<(u64, u64)>, rates: &BlockStore<u64>) -> Result<u64> {
    let block_of = |(customer, _): &(u64, u64)| customer / CUSTOMERS_PER_BLOCK;
    matches.sort_unstable();
    let mut sum = 0;
    for matches in matches.chunk_by(|a, b| block_of(a) == block_of(b)) {
        let block = rates.get_async(&block_of(&matches[0])).await?;
        let block = block.expect("an evicted block is on disk");
        for (customer, quantity) in matches {
            sum += quantity * word(&block, (customer % CUSTOMERS_PER_BLOCK) as usize);
        }
    }
    Ok(sum)
}

/// Joins the lines of task `number` to their orders, and those to `rates`.
pub async fn revenue(
    number: u64,
    task: TaskMemoryManager,
    space: SpillSpace,
    rates: BlockStore<u64>,
) -> Result<u64> {
    let orders = block_in_place(|| partition(&task, &space, data::orders(number)))?;
    let lines = block_in_place(|| partition(&task, &space, data::lines(number)))?;

    let buffers = task.account("buffers");
    let mut sum = 0;
    for (partition, _) in orders.partitions() {
        let mut lines = block_in_place(|| lines.reader(partition, &buffers))?;
        let mut table =
            task.consumer_with("table", |account| Table(BytesMap::new(account.clone())));
        loop {
            let mut locked = table.lock_async().await?;
            let matches = block_in_place(|| {
                locked.load(&orders, partition, &buffers)?;
                locked.probe(&mut lines)
            })?;
            drop(locked); // Other tasks may spill it while this one waits for the cache.
            if matches.is_empty() {
                break;
            }
            sum += price(matches, &rates).await?;
        }
        table.into_inner_async().await?;
    }
    Ok(sum)
}
