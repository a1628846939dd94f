//! Prints how Spark or Flink would divide a process's memory, and how many such processes fit a node.
//!
//! ```text
//! cargo run --example budget -- spark.executor.memory=4g spark.executor.cores=4 --node-memory 64g --node-cores 16
//! cargo run --example budget -- taskmanager.memory.process.size=1728m
//! ```

mod flink;

use std::num::NonZero;

use anyhow::{Context, Result};
use clap::Parser;
use pagepool::config::{Budget, ByteSize};

/// Prints the split of an executor's memory.
#[derive(Parser)]
struct Args {
    /// Spark's settings, or Flink's `taskmanager.memory` ones. With none, this machine's budget.
    #[arg(value_name = "KEY=VALUE", value_parser = pair)]
    settings: Vec<(String, String)>,
    /// The memory that a node has for executors, such as 64g.
    #[arg(long, requires = "node_cores", value_name = "SIZE")]
    node_memory: Option<ByteSize>,
    /// The cores that a node has for executors.
    #[arg(long, requires = "node_memory", value_name = "COUNT")]
    node_cores: Option<NonZero<usize>>,
}

fn pair(text: &str) -> Result<(String, String)> {
    let (key, value) = text.split_once('=').context("expected KEY=VALUE")?;
    Ok((key.trim().to_owned(), value.trim().to_owned()))
}

fn main() -> Result<()> {
    let args = Args::parse();
    let (container, cores) = if flink::is_meant(&args.settings) {
        let split = flink::Split::new(&args.settings)?;
        println!("{split}");
        println!(
            "managed memory per slot: {}",
            ByteSize(split.managed / split.slots)
        );
        (split.process, split.slots)
    } else {
        let budget = if args.settings.is_empty() {
            Budget::from_machine()?
        } else {
            Budget::from_pairs(args.settings)?
        };
        println!("{budget}\n");
        print_per_core(&budget);
        (budget.container(), budget.cores())
    };
    if let Some((memory, node_cores)) = args.node_memory.zip(args.node_cores) {
        println!("{}", fit(container, cores, memory.0, node_cores.get()));
    }
    Ok(())
}

fn print_per_core(budget: &Budget) {
    let per_core = |bytes| ByteSize(bytes / budget.cores());
    println!("memory per core: {}", per_core(budget.memory()));
    for (name, pool) in [
        ("on-heap", Some(budget.on_heap())),
        ("off-heap", budget.off_heap()),
    ] {
        let Some(pool) = pool else { continue };
        let guaranteed = per_core(pool.execution_region());
        if budget.is_legacy() {
            println!("{name} execution per core: {guaranteed}");
        } else {
            let most = per_core(pool.limit);
            println!("{name} execution per core: {guaranteed} with a full cache, {most} with none");
        }
    }
}

/// How many executors, each with `container` bytes and `cores` cores, fit a node.
fn fit(container: usize, cores: usize, node_memory: usize, node_cores: usize) -> String {
    let count = (node_memory / container).min(node_cores / cores);
    let memory = ByteSize(node_memory - count * container);
    let cores = node_cores - count * cores;
    format!("executors per node: {count} (memory left: {memory}, cores left: {cores})")
}

#[test]
fn whichever_runs_out_first_decides_the_fit() {
    assert_eq!(
        fit(5 << 30, 4, 64 << 30, 18),
        "executors per node: 4 (memory left: 44 GiB, cores left: 2)"
    );
    assert_eq!(
        fit(5 << 30, 4, 12 << 30, 16),
        "executors per node: 2 (memory left: 2 GiB, cores left: 8)"
    );
}
