//! Times the async interface with no executor in the figure.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

/// The output of a future that has no reason to wait.
pub(crate) fn ready<T>(future: impl Future<Output = T>) -> T {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => output,
        Poll::Pending => panic!("a request waited in a pool with room"),
    }
}
