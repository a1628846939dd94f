//! A fingerprint of a result that is too large to keep.

use anyhow::Result;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::physical_expr::LexOrdering;

#[derive(Default)]
pub struct Digest {
    rows: usize,
    /// Of every value, whatever the order of the rows.
    values: u64,
    /// Of the sort keys, in order. Rows that tie may come either way round.
    keys: u64,
}

impl Digest {
    pub fn add(&mut self, batch: &RecordBatch, ordering: Option<&LexOrdering>) -> Result<()> {
        let rows = batch.num_rows();
        self.rows += rows;
        for hash in hashes(batch.columns(), rows)? {
            self.values = self.values.wrapping_add(mix(hash));
        }
        if let Some(ordering) = ordering {
            let keys = ordering
                .iter()
                .map(|key| key.expr.evaluate(batch)?.into_array(rows));
            for hash in hashes(&keys.collect::<Result<Vec<_>, _>>()?, rows)? {
                self.keys = mix(self.keys ^ hash);
            }
        }
        Ok(())
    }

    pub fn finish(self) -> String {
        format!("{}:{:x}:{:x}", self.rows, self.values, self.keys)
    }
}

fn hashes(columns: &[ArrayRef], rows: usize) -> Result<Vec<u64>> {
    let mut hashes = vec![0; rows];
    create_hashes(columns, &RandomState::with_seed(0), &mut hashes)?;
    Ok(hashes)
}

/// Not linear, so that two rows cannot swap a value unnoticed.
fn mix(hash: u64) -> u64 {
    fastrand::Rng::with_seed(hash).u64(..)
}
