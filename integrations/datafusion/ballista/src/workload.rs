//! TPC-H query 18, which joins and groups the two largest tables.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Result;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::prelude::{CsvReadOptions, SessionContext};
use tpchgen::csv::{CustomerCsv, LineItemCsv, OrderCsv};
use tpchgen::generators::{CustomerGenerator, LineItemGenerator, OrderGenerator};
use tpchgen::q_and_a::queries::Q18;

type Header = fn() -> &'static str;

const TABLES: [(&str, Header); 3] = [
    ("customer", CustomerCsv::header),
    ("orders", OrderCsv::header),
    ("lineitem", LineItemCsv::header),
];
/// Files to a table, so that both executors have some to scan.
const PARTS: i32 = 4;

pub fn generate(directory: &Path, scale: f64) -> Result<()> {
    for part in 1..=PARTS {
        let file = |table| directory.join(table).join(format!("{part}.csv"));
        let customers = CustomerGenerator::new(scale, part, PARTS);
        write(&file("customer"), customers.iter().map(CustomerCsv::new))?;
        let orders = OrderGenerator::new(scale, part, PARTS);
        write(&file("orders"), orders.iter().map(OrderCsv::new))?;
        let items = LineItemGenerator::new(scale, part, PARTS);
        write(&file("lineitem"), items.iter().map(LineItemCsv::new))?;
    }
    Ok(())
}

fn write(path: &Path, rows: impl Iterator<Item = impl Display>) -> Result<()> {
    path.parent().map(fs::create_dir_all).transpose()?;
    let mut file = BufWriter::new(File::create(path)?);
    for row in rows {
        writeln!(file, "{row}")?;
    }
    Ok(file.flush()?)
}

/// Numbers are exact, so that the order of summing cannot change the answer.
fn column(name: &str) -> Field {
    let kind = match name {
        "o_totalprice" | "l_quantity" => DataType::Decimal128(15, 2),
        "o_orderdate" => DataType::Date32,
        _ if name.ends_with("key") => DataType::Int64,
        _ => DataType::Utf8,
    };
    Field::new(name, kind, false)
}

pub async fn run(context: &SessionContext, directory: &Path) -> Result<Vec<RecordBatch>> {
    for (table, header) in TABLES {
        let schema = Schema::new(header().split(',').map(column).collect::<Vec<_>>());
        let options = CsvReadOptions::new().has_header(false).schema(&schema);
        let path = directory.join(table);
        context
            .register_csv(table, path.to_string_lossy(), options)
            .await?;
    }
    let frame = context.sql(&Q18.replace(":1", "300")).await?;
    Ok(frame.collect().await?)
}
