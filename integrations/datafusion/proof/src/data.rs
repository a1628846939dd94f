//! The TPC-H tables, as Parquet files.

use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use datafusion::arrow::array::RecordBatchReader;
use datafusion::catalog::TableProvider;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::prelude::{SessionConfig, SessionContext};
use tpchgen::generators::*;
use tpchgen_arrow::*;

/// Small enough that each partition of a scan gets several row groups.
const ROW_GROUP: usize = 128 * 1024;

type Generate = fn(f64) -> Box<dyn RecordBatchReader>;

macro_rules! table {
    ($name:literal, $arrow:ident, $generator:ident) => {
        ($name, |scale| {
            Box::new($arrow::new($generator::new(scale, 1, 1)))
        })
    };
}

const TABLES: [(&str, Generate); 8] = [
    table!("customer", CustomerArrow, CustomerGenerator),
    table!("lineitem", LineItemArrow, LineItemGenerator),
    table!("nation", NationArrow, NationGenerator),
    table!("orders", OrderArrow, OrderGenerator),
    table!("part", PartArrow, PartGenerator),
    table!("partsupp", PartSuppArrow, PartSuppGenerator),
    table!("region", RegionArrow, RegionGenerator),
    table!("supplier", SupplierArrow, SupplierGenerator),
];

pub type Tables = Vec<(&'static str, Arc<dyn TableProvider>)>;

/// Writes the tables that `directory` does not have yet.
pub fn generate(directory: &Path, scale: f64) -> Result<()> {
    fs::create_dir_all(directory)?;
    for (name, generate) in TABLES {
        let path = directory.join(format!("{name}.parquet"));
        if path.exists() {
            continue;
        }
        let (batches, partial) = (generate(scale), path.with_extension("partial"));
        let properties = WriterProperties::builder().set_max_row_group_row_count(Some(ROW_GROUP));
        let file = File::create(&partial)?;
        let mut writer = ArrowWriter::try_new(file, batches.schema(), Some(properties.build()))?;
        for batch in batches {
            writer.write(&batch?)?;
        }
        writer.close()?;
        fs::rename(partial, path)?;
    }
    Ok(())
}

pub async fn open(directory: &Path, config: SessionConfig) -> Result<Tables> {
    let context = SessionContext::new_with_config(config);
    let mut tables = Vec::new();
    for (name, _) in TABLES {
        let path = directory.join(format!("{name}.parquet"));
        context
            .register_parquet(name, path.to_string_lossy(), Default::default())
            .await?;
        tables.push((name, context.table_provider(name).await?));
    }
    Ok(tables)
}
