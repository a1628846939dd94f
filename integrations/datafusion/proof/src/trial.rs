//! One pass over the workload, with one pool, one limit and one order.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::ValueEnum;
use datafusion::error::DataFusionError;
use datafusion::execution::memory_pool::{
    FairSpillPool, GreedyMemoryPool, MemoryPool, PeakRecordingPool, UnboundedMemoryPool,
};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, execute_stream};
use datafusion::prelude::{SessionConfig, SessionContext};
use futures::{StreamExt, TryStreamExt, stream};
use pagepool_datafusion::{Options, SharedPool};
use serde::{Deserialize, Serialize};

use crate::data::{self, Tables};
use crate::digest::Digest;
use crate::queries::Query;

const PARTITIONS: usize = 4;
const AT_ONCE: usize = 4;
/// A query that takes longer counts as hung.
const WATCHDOG: Duration = Duration::from_secs(180);

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Pool {
    /// No limit, one query at a time: the source of the right answers.
    Unlimited,
    Greedy,
    GreedySerial,
    Fair,
    FairSerial,
    Pagepool,
    PagepoolSerial,
    /// Ours, with no query held for a larger one.
    PagepoolUnheld,
}

impl Pool {
    pub fn name(self) -> String {
        let value = self.to_possible_value().expect("none is skipped");
        value.get_name().into()
    }

    pub fn is_serial(self) -> bool {
        use Pool::*;
        matches!(self, Unlimited | GreedySerial | FairSerial | PagepoolSerial)
    }
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// The digest of its result.
    Completed(String),
    OutOfMemory,
    Hung,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Attempt {
    pub query: String,
    pub outcome: Outcome,
    pub seconds: f64,
    pub spilled: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Trial {
    pub attempts: Vec<Attempt>,
    pub seconds: f64,
    pub peak_reserved: usize,
    pub peak_resident: usize,
}

enum Memory {
    BuiltIn(Arc<PeakRecordingPool>),
    Ours(SharedPool),
}

impl Memory {
    fn new(pool: Pool, limit: usize) -> Result<Self> {
        let built_in = |pool| Self::BuiltIn(Arc::new(PeakRecordingPool::new(pool)));
        let ours = |options| {
            // Leases change no answer, but would make the peak inexact.
            let pool = pagepool::MemoryPool::builder().limit(limit).lease_size(0);
            anyhow::Ok(Self::Ours(SharedPool::with_options(pool.build()?, options)))
        };
        Ok(match pool {
            Pool::Unlimited => built_in(Arc::new(UnboundedMemoryPool::default())),
            Pool::Greedy | Pool::GreedySerial => built_in(Arc::new(GreedyMemoryPool::new(limit))),
            Pool::Fair | Pool::FairSerial => built_in(Arc::new(FairSpillPool::new(limit))),
            Pool::Pagepool | Pool::PagepoolSerial => ours(Options::default())?,
            Pool::PagepoolUnheld => ours(Options::default().side_share(1.0))?,
        })
    }

    fn for_query(&self, name: &str) -> Arc<dyn MemoryPool> {
        match self {
            Self::BuiltIn(pool) => pool.clone(),
            Self::Ours(shared) => shared.query(name),
        }
    }

    fn used(&self) -> usize {
        match self {
            Self::BuiltIn(pool) => pool.reserved(),
            Self::Ours(shared) => shared.pool().used(),
        }
    }

    fn peak(&self) -> usize {
        match self {
            Self::BuiltIn(pool) => pool.peak_reserved(),
            Self::Ours(shared) => shared.pool().snapshot().peak,
        }
    }

    /// A failed query's tasks take a moment to stop.
    async fn drain(&self) -> Result<()> {
        let empty = async {
            while self.used() > 0 {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        };
        let outcome = tokio::time::timeout(WATCHDOG, empty).await;
        outcome.context("memory stayed reserved after the queries had ended")
    }
}

fn config() -> SessionConfig {
    SessionConfig::new().with_target_partitions(PARTITIONS)
}

#[tokio::main(worker_threads = 4)]
pub async fn run(directory: &Path, pool: Pool, limit: usize, queries: Vec<Query>) -> Result<Trial> {
    let tables = Arc::new(data::open(directory, config()).await?);
    let memory = &Memory::new(pool, limit)?;
    let began = Instant::now();
    let attempts = stream::iter(queries)
        .map(|query| async {
            if pool.is_serial() {
                memory.drain().await?;
            }
            let pool = memory.for_query(&query.name);
            tokio::spawn(attempt(query, pool, tables.clone())).await?
        })
        .buffer_unordered(if pool.is_serial() { 1 } else { AT_ONCE })
        .try_collect()
        .await?;
    memory.drain().await?;
    Ok(Trial {
        attempts,
        seconds: began.elapsed().as_secs_f64(),
        peak_reserved: memory.peak(),
        peak_resident: peak_resident()?,
    })
}

async fn attempt(query: Query, pool: Arc<dyn MemoryPool>, tables: Arc<Tables>) -> Result<Attempt> {
    let began = Instant::now();
    let runtime = RuntimeEnvBuilder::new().with_memory_pool(pool);
    let context = SessionContext::new_with_config_rt(config(), runtime.build_arc()?);
    for (name, table) in tables.iter() {
        context.register_table(*name, table.clone())?;
    }
    let frame = context.sql(&query.sql).await?;
    let plan = frame.create_physical_plan().await?;
    let digest = async {
        let mut batches = execute_stream(plan.clone(), context.task_ctx())?;
        let mut digest = Digest::default();
        while let Some(batch) = batches.try_next().await? {
            digest.add(&batch, plan.output_ordering())?;
        }
        anyhow::Ok(digest.finish())
    };
    let outcome = match tokio::time::timeout(WATCHDOG, digest).await {
        Ok(Ok(digest)) => Outcome::Completed(digest),
        Ok(Err(error)) => match error.downcast_ref().map(DataFusionError::find_root) {
            Some(DataFusionError::ResourcesExhausted(cause)) => {
                eprintln!("{} failed: {cause}", query.name);
                Outcome::OutOfMemory
            }
            _ => return Err(error.context(query.name)),
        },
        Err(_) => Outcome::Hung,
    };
    Ok(Attempt {
        query: query.name,
        outcome,
        seconds: began.elapsed().as_secs_f64(),
        spilled: spilled(&*plan),
    })
}

fn spilled(plan: &dyn ExecutionPlan) -> usize {
    let own = plan.metrics().and_then(|metrics| metrics.spilled_bytes());
    let children = plan.children().into_iter().map(|child| spilled(&**child));
    own.unwrap_or(0) + children.sum::<usize>()
}

fn peak_resident() -> Result<usize> {
    let status = fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kibibytes = line.context("no VmHWM")?.trim_end_matches("kB").trim();
    Ok(kibibytes.parse::<usize>()? << 10)
}
