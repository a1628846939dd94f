//! Keeping callbacks off an executor's threads.

use std::io;
use std::sync::Arc;

use super::Arbiter;
use crate::error::Result;
use crate::sync::{self, Mutex, Signal};

/// `None` until the job has ended, and then `Some(None)` if it was dropped without being run.
type Outcome<R> = Arc<Mutex<Option<Option<R>>>>;

/// A job on another thread. It runs to its end even if this is dropped.
pub(super) struct Offloaded<R>(Outcome<R>);

/// Reports however the job ends.
struct Reply<R> {
    result: Option<R>,
    outcome: Outcome<R>,
    signal: Arc<Signal>,
}

impl<R> Drop for Reply<R> {
    fn drop(&mut self) {
        *self.outcome.lock() = Some(self.result.take());
        self.signal.notify();
    }
}

impl<R: Send + 'static> Offloaded<R> {
    /// Notifies `signal` when the job has ended.
    pub(super) fn start(
        arbiter: &Arbiter,
        signal: Arc<Signal>,
        job: impl FnOnce() -> R + Send + 'static,
    ) -> Result<Self> {
        let outcome = Outcome::default();
        let reply = Reply {
            result: None,
            outcome: outcome.clone(),
            signal,
        };
        let job = move || {
            // Named whole, or the closure would capture only the field.
            let mut reply = reply;
            reply.result = Some(job());
        };
        match &arbiter.settings.offload {
            Some(hook) => hook(Box::new(job)),
            None => sync::spawn("pagepool-spill", job)?,
        }
        Ok(Self(outcome))
    }

    /// The job's result, if it has ended.
    pub(super) fn outcome(&self) -> Option<Result<R>> {
        let result = self.0.lock().take()?;
        Some(result.ok_or_else(|| {
            io::Error::other("the offload hook dropped a spill without running it").into()
        }))
    }
}

/// Runs `job` off the caller's thread, and waits for it.
pub(crate) async fn offload<R: Send + 'static>(
    arbiter: &Arbiter,
    job: impl FnOnce() -> R + Send + 'static,
) -> Result<R> {
    let signal = Arc::<Signal>::default();
    let job = Offloaded::start(arbiter, signal.clone(), job)?;
    signal.wait_async(None).await;
    job.outcome()
        .expect("only the job's end notifies this signal")
}
