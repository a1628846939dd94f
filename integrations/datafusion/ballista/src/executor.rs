//! An executor whose tasks share one pagepool.

use std::net::TcpListener;
use std::sync::Arc;
use std::{io, thread};

use anyhow::{Result, bail};
use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use pagepool::MemoryPool;
use pagepool_datafusion::SharedPool;
use serde::{Deserialize, Serialize};

use crate::HOST;

/// All that an executor needs. Its tasks share the disk manager and the caches of `base`.
fn with_pagepool(shared: SharedPool, base: RuntimeEnv) -> ExecutorProcessConfig {
    ExecutorProcessConfig {
        override_runtime_producer: Some(Arc::new(move |_| {
            RuntimeEnvBuilder::from_runtime_env(&base)
                .with_memory_pool(shared.query("task"))
                .build_arc()
        })),
        // Otherwise Ballista replaces the pool with a `FairSpillPool`.
        memory_pool_size: Some(0),
        // Otherwise all the tasks of a session count as one query.
        session_runtime_cache_capacity: 0,
        ..ExecutorProcessConfig::default()
    }
}

/// The bytes that an executor reserved.
#[derive(Serialize, Deserialize)]
pub struct Figures {
    pub peak: usize,
    pub left: usize,
}

pub async fn serve(scheduler_port: u16, limit: usize) -> Result<()> {
    let work = tempfile::tempdir()?;
    // Leases change no answer, but would make the peak inexact.
    let pool = MemoryPool::builder().limit(limit).lease_size(0).build()?;
    let base = RuntimeEnvBuilder::new()
        .with_temp_file_path(work.path())
        .build()?;
    let [port, grpc_port] = free_ports()?;
    let config = ExecutorProcessConfig {
        bind_host: HOST.to_string(),
        external_host: Some(HOST.to_string()),
        port,
        grpc_port,
        scheduler_host: HOST.to_string(),
        scheduler_port,
        vcores: 2,
        work_dir: Some(work.path().to_string_lossy().into()),
        ..with_pagepool(SharedPool::new(pool.clone()), base)
    };

    // Not `spawn_blocking`, which would keep the runtime from stopping after an error.
    let (open, closed) = tokio::sync::oneshot::channel();
    thread::spawn(|| open.send(io::copy(&mut io::stdin(), &mut io::sink())));
    tokio::select! {
        outcome = start_executor_process(Arc::new(config)) => bail!("the executor ended: {outcome:?}"),
        _ = closed => {}
    }
    let figures = Figures {
        peak: pool.snapshot().peak,
        left: pool.used(),
    };
    Ok(serde_json::to_writer(io::stdout(), &figures)?)
}

/// Ballista announces the ports that it is given, so it cannot be given port 0.
fn free_ports() -> io::Result<[u16; 2]> {
    let (first, second) = (TcpListener::bind((HOST, 0))?, TcpListener::bind((HOST, 0))?);
    Ok([first.local_addr()?.port(), second.local_addr()?.port()])
}
