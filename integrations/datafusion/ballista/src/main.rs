//! Runs TPC-H query 18 on a Ballista scheduler and two executor processes, on loopback. Each
//! executor has too little memory not to spill. The answer is checked against plain DataFusion's.

mod executor;
mod workload;

use std::env;
use std::net::{Ipv4Addr, SocketAddr};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ballista::prelude::{SessionConfigExt, SessionContextExt};
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::scheduler_process::{create_scheduler, start_grpc_service_with_listener};
use ballista_scheduler::state::execution_stage::ExecutionStage;
use clap::{Parser, Subcommand};
use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use pagepool::config::ByteSize;
use tokio::net::TcpListener;
use tokio::process::Command;

const HOST: Ipv4Addr = Ipv4Addr::LOCALHOST;
const WATCHDOG: Duration = Duration::from_secs(900);

#[derive(Parser)]
#[command(about)]
struct Arguments {
    /// Each executor's memory limit.
    #[arg(long, default_value = "32MiB")]
    limit: ByteSize,
    /// TPC-H's scale factor.
    #[arg(long, default_value_t = 0.2)]
    scale: f64,
    #[command(subcommand)]
    role: Option<Role>,
}

#[derive(Subcommand)]
enum Role {
    /// Serves as an executor until standard input closes, then prints its figures.
    #[command(hide = true)]
    Executor { scheduler_port: u16 },
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    match arguments.role {
        Some(Role::Executor { scheduler_port }) => {
            executor::serve(scheduler_port, arguments.limit.0).await
        }
        None => tokio::time::timeout(WATCHDOG, drive(arguments)).await?,
    }
}

async fn drive(Arguments { limit, scale, .. }: Arguments) -> Result<()> {
    ensure!(
        scale.is_finite() && scale >= 0.01,
        "the scale must be 0.01 or more"
    );
    let data = tempfile::tempdir()?;
    workload::generate(data.path(), scale)?;
    let expected = workload::run(&SessionContext::new(), data.path()).await?;

    let (scheduler, cluster) = start_scheduler().await?;
    let spawn = || {
        Command::new(env::current_exe()?)
            .arg(format!("--limit={}", limit.0))
            .args(["executor", &scheduler.port().to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
    };
    let mut executors = [spawn()?, spawn()?];
    let members = cluster.cluster_state();
    while members.registered_executor_metadata().await.len() < executors.len() {
        for executor in &mut executors {
            ensure!(executor.try_wait()?.is_none(), "an executor did not start");
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }

    // The default workspace of 10 MiB for each sort is out of proportion to so small a pool.
    let config = SessionConfig::new_with_ballista()
        .with_target_partitions(4)
        .with_sort_spill_reservation_bytes(limit.0 / 16);
    let state = SessionStateBuilder::new().with_config(config);
    let url = format!("df://{scheduler}");
    let context =
        SessionContext::remote_with_state(&url, state.with_default_features().build()).await?;
    let answer = workload::run(&context, data.path()).await?;

    let answer = pretty_format_batches(&answer)?.to_string();
    println!("{answer}");
    ensure!(
        answer == pretty_format_batches(&expected)?.to_string(),
        "the answer differs from that of DataFusion with no limit"
    );
    println!("The answer equals that of DataFusion with no limit.");

    for (number, mut executor) in (1..).zip(executors) {
        drop(executor.stdin.take());
        let output = executor.wait_with_output().await?;
        ensure!(output.status.success(), "executor {number} failed");
        let figures: executor::Figures = serde_json::from_slice(&output.stdout)?;
        let (peak, left) = (ByteSize(figures.peak), ByteSize(figures.left));
        println!("Executor {number} reserved at most {peak} of {limit}, and {left} at the end.");
        ensure!(figures.peak > 0, "executor {number} did not use its pool");
        ensure!(figures.left == 0, "executor {number} kept memory");
    }
    let spilled = spilled(&cluster).await?;
    println!("They spilled {}.", ByteSize(spilled));
    ensure!(spilled > 0, "nothing was spilled");
    Ok(())
}

/// The bytes that the executors told the scheduler they had spilled.
async fn spilled(cluster: &BallistaCluster) -> Result<usize> {
    let (jobs, mut bytes) = (cluster.job_state(), 0);
    for job in jobs.get_jobs().await? {
        let graph = jobs.get_execution_graph(&job).await?;
        for stage in graph.context("a job has no graph")?.stages().values() {
            let ExecutionStage::Successful(stage) = stage else {
                continue;
            };
            // DataFusion's operators use the first name, and Ballista's shuffle the second.
            let metrics = stage.stage_metrics.iter().flat_map(|set| set.iter());
            bytes += metrics
                .filter(|it| matches!(it.value().name(), "spilled_bytes" | "spill_bytes"))
                .map(|it| it.value().as_usize())
                .sum::<usize>();
        }
    }
    Ok(bytes)
}

async fn start_scheduler() -> Result<(SocketAddr, BallistaCluster)> {
    let listener = TcpListener::bind((HOST, 0)).await?;
    let address = listener.local_addr()?;
    let config = Arc::new(SchedulerConfig {
        external_host: HOST.to_string(),
        bind_port: address.port(),
        ..SchedulerConfig::default()
    });
    let cluster = BallistaCluster::new_from_config(&config).await?;
    let scheduler = create_scheduler::<LogicalPlanNode, PhysicalPlanNode>(cluster.clone(), config)
        .await
        .context("could not start the scheduler")?;
    tokio::spawn(start_grpc_service_with_listener(listener, scheduler));
    Ok((address, cluster))
}
