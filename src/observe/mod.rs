//! Sends a pool's figures to other tools. Each part needs the cargo feature of its name.
//!
//! | Feature | What it gives |
//! |---|---|
//! | `timeline` | `Timeline`, which records a run to open in Perfetto. |
//! | `metrics` | `Metrics`, which exports through the `metrics` facade, and so to Prometheus. |
//! | `tracing` | Every pool logs its events under the target `pagepool`, with no set-up. |
//!
//! They are built on [`MemoryPool::snapshot`](crate::MemoryPool::snapshot) and
//! [`MemoryPool::listen`](crate::MemoryPool::listen), which serve any other tool as well.

#[cfg(feature = "metrics")]
mod metrics;
#[cfg(any(feature = "metrics", feature = "timeline"))]
mod ticker;
#[cfg(feature = "timeline")]
mod timeline;

#[cfg(feature = "metrics")]
pub use metrics::Metrics;
#[cfg(feature = "timeline")]
pub use timeline::{Timeline, TimelineOptions};
