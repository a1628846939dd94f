//! Runs TPC-H in too little memory, on DataFusion's pools and on ours, and checks the results.
//! Each pass is a process of its own, so that its peak resident size is its own.

mod data;
mod digest;
mod queries;
mod report;
mod trial;

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, io};

use anyhow::{Result, ensure};
use clap::Parser;

use report::Row;
use trial::{Pool, Trial};

const SCALE: f64 = 0.5;

#[derive(Parser)]
#[command(about)]
struct Arguments {
    /// The pools to compare. Those named `serial` run one query at a time, and the others four.
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "greedy,greedy-serial,fair,fair-serial,pagepool,pagepool-serial,pagepool-unheld"
    )]
    pools: Vec<Pool>,
    /// The memory limits, in MiB.
    #[arg(long, value_delimiter = ',', default_value = "64,128", value_parser = clap::value_parser!(u32).range(1..))]
    limits: Vec<u32>,
    /// One pass is made for each seed, which shuffles the queries.
    #[arg(long, value_delimiter = ',', default_value = "1,2,3,4,5")]
    seeds: Vec<u64>,
    /// Runs only these queries: q1 to q22, sort, pairs, comments, join.
    #[arg(long, value_delimiter = ',')]
    queries: Vec<String>,
    /// Where the tables are written, and kept for the next run.
    #[arg(long, default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/target/tpch"))]
    data: PathBuf,
    /// Prints each query's time and errors.
    #[arg(long)]
    verbose: bool,
    /// Makes one pass in this process, and prints it as JSON.
    #[arg(long, hide = true)]
    child: bool,
}

impl Arguments {
    fn workload(&self) -> Result<Vec<queries::Query>> {
        let mut workload = queries::all();
        for name in &self.queries {
            let known = workload.iter().any(|query| query.name == *name);
            ensure!(known, "there is no query {name:?}");
        }
        workload.retain(|query| self.queries.is_empty() || self.queries.contains(&query.name));
        Ok(workload)
    }

    fn spawn(&self, pool: Pool, limit: u32, seed: u64) -> Result<Trial> {
        let pool = pool.name();
        let output = Command::new(env::current_exe()?)
            .args(["--child", "--pools", &pool])
            .args([format!("--limits={limit}"), format!("--seeds={seed}")])
            .args(self.queries.iter().map(|name| format!("--queries={name}")))
            .arg("--data")
            .arg(&self.data)
            .stdin(Stdio::null())
            .output()?;
        let errors = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{pool} failed: {errors}");
        let trial: Trial = serde_json::from_slice(&output.stdout)?;
        eprintln!("{pool}, {limit} MiB, seed {seed}: {:.1} s", trial.seconds);
        if self.verbose {
            eprint!("{errors}");
            for it in &trial.attempts {
                let spilled = it.spilled >> 20;
                eprintln!("  {}: {:.2} s, {spilled} MiB spilled", it.query, it.seconds);
            }
        }
        Ok(trial)
    }
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let mut workload = arguments.workload()?;
    if arguments.child {
        fastrand::Rng::with_seed(arguments.seeds[0]).shuffle(&mut workload);
        let (pool, limit) = (arguments.pools[0], (arguments.limits[0] as usize) << 20);
        let trial = trial::run(&arguments.data, pool, limit, workload)?;
        return Ok(serde_json::to_writer(io::stdout(), &trial)?);
    }

    data::generate(&arguments.data, SCALE)?;
    let unlimited = arguments.spawn(Pool::Unlimited, u32::MAX, 0)?;
    let mut answers = unlimited.attempts.iter();
    ensure!(
        answers.all(report::completed),
        "a query failed with no limit"
    );
    let mut met = true;
    for &limit in &arguments.limits {
        let rows = arguments.pools.iter().map(|&pool| Row {
            pool,
            trials: Vec::new(),
        });
        let mut rows: Vec<_> = rows.collect();
        // The pools take turns, so that a change in the machine's speed falls on all of them.
        for &seed in &arguments.seeds {
            for row in &mut rows {
                row.trials.push(arguments.spawn(row.pool, limit, seed)?);
            }
        }
        met &= report::print(limit as usize, &rows, &unlimited);
    }
    ensure!(met, "a target was missed");
    Ok(())
}
