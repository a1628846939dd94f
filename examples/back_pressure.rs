//! A fast producer and a slow consumer share a bounded set of buffers, as in Flink's network stack.
//!
//! The channel between them has no bound. The memory does: the producer's next buffer is granted
//! only once the consumer has dropped one, so the producer runs at the consumer's pace.
//!
//! `cargo run --example back_pressure`

use std::time::Duration;

use pagepool::config::ByteSize;
use pagepool::report::TaskReport;
use pagepool::{MemoryPool, Page, Result, TaskMemoryManager, TaskOptions};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

const BUFFER_SIZE: usize = 64 << 10;
const BUFFERS: usize = 4;
const MESSAGES: u8 = 100;

async fn produce(exchange: &TaskMemoryManager, channel: UnboundedSender<Page>) -> Result<()> {
    for message in 0..MESSAGES {
        let mut buffer = exchange.allocate_page_async(BUFFER_SIZE).await?;
        buffer.resize(BUFFER_SIZE, message)?;
        if channel.send(buffer).is_err() {
            break;
        }
    }
    Ok(())
}

async fn consume(mut channel: UnboundedReceiver<Page>) -> usize {
    let mut received = 0;
    while let Some(buffer) = channel.recv().await {
        tokio::time::sleep(Duration::from_millis(2)).await;
        received += buffer.len();
    }
    received
}

/// Returns the bytes received, and the exchange's figures.
async fn run() -> Result<(usize, TaskReport)> {
    let pool = MemoryPool::builder()
        .limit(64 << 20)
        .offload(|job| drop(tokio::task::spawn_blocking(job)))
        .build()?;
    // With one driver, the pool would take a producer that waits for its own task's memory to be
    // stuck, and fail it. The consumer is the second.
    let exchange = pool.task(
        TaskOptions::new("exchange")
            .limit(BUFFERS * BUFFER_SIZE)
            .drivers(2),
    );

    let (sender, receiver) = mpsc::unbounded_channel();
    let (produced, received) = tokio::join!(produce(&exchange, sender), consume(receiver));
    produced?;
    Ok((received, exchange.finish()))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let (received, report) = run().await?;
    println!(
        "sent {} through {} of buffers",
        ByteSize(received),
        ByteSize(report.peak)
    );
    println!(
        "the producer waited {} times, for {:.0?} in all",
        report.activity.waits, report.activity.wait_time
    );
    Ok(())
}

#[tokio::test]
async fn everything_arrives_through_a_few_buffers() {
    let (received, report) = run().await.unwrap();
    assert_eq!(received, usize::from(MESSAGES) * BUFFER_SIZE);
    assert_eq!((report.peak, report.leaked()), (BUFFERS * BUFFER_SIZE, 0));
    assert!(report.activity.waits > 0);
}
