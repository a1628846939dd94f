//! Waiting inside a synchronous call, without stopping the runtime that made it.

use std::panic::{self, AssertUnwindSafe};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use tokio::runtime::{Handle, RuntimeFlavor};

/// How often a blocked request looks at the other queries. It is about one batch's work, and does
/// not delay grants, which wake the thread.
pub(crate) const TICK: Duration = Duration::from_millis(5);

/// Runs `work` once this thread's other tasks have been handed to another thread. Returns `None`,
/// without running it, if they cannot be: they may be the ones that hold the memory.
pub(crate) fn aside<R>(work: impl FnOnce() -> R) -> Option<R> {
    if Handle::try_current().is_ok_and(|it| it.runtime_flavor() != RuntimeFlavor::MultiThread) {
        return None;
    }
    // A `LocalSet` cannot be detected, except by the panic with which tokio refuses it.
    let mut began = false;
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
        tokio::task::block_in_place(|| {
            began = true;
            work()
        })
    }));
    match outcome {
        Err(payload) if began => panic::resume_unwind(payload),
        outcome => outcome.ok(),
    }
}

/// Drives `future` on this thread, or drops it once `give_up` says so.
pub(crate) fn block_on<F: Future>(
    future: F,
    mut give_up: impl FnMut() -> bool,
) -> Option<F::Output> {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let mut future = pin!(future);
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Some(output);
        }
        if give_up() {
            return None;
        }
        thread::park_timeout(TICK);
    }
}
