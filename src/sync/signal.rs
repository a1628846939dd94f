//! The one thing that anybody in the crate sleeps on, from a thread or from a future.

use std::future::poll_fn;
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Instant;

use futures_timer::Delay;

use super::{Condvar, Mutex, contain, now};

/// A wake-up for one sleeper. A notification that comes before the wait is kept for it.
#[derive(Debug, Default)]
pub(crate) struct Signal {
    state: Mutex<State>,
    notified: Condvar,
}

#[derive(Debug, Default)]
struct State {
    notified: bool,
    waker: Option<Waker>,
}

impl Signal {
    /// Runs a waker, so the caller must hold no lock.
    pub(crate) fn notify(&self) {
        let waker = {
            let mut state = self.state.lock();
            state.notified = true;
            state.waker.take()
        };
        self.notified.notify_all();
        if let Some(waker) = waker {
            contain(|| waker.wake());
        }
    }

    pub(crate) fn wait(&self, until: Option<Instant>) {
        let (mut state, mut timed_out) = (self.state.lock(), false);
        while !mem::take(&mut state.notified) && !timed_out {
            (state, timed_out) = self.notified.wait(state, until);
        }
    }

    pub(crate) async fn wait_async(&self, until: Option<Instant>) {
        // The timer's thread is outside loom's model.
        let until = until.filter(|_| cfg!(not(pagepool_loom)));
        let mut timer = until.map(|until| Delay::new(until.saturating_duration_since(now())));
        poll_fn(|context| {
            // Cloning and dropping a waker run the executor's code, so both are outside the lock.
            let mut waker = Some(context.waker().clone());
            let notified = {
                let mut state = self.state.lock();
                mem::swap(&mut state.waker, &mut waker);
                mem::take(&mut state.notified)
            };
            match &mut timer {
                _ if notified => Poll::Ready(()),
                Some(timer) => {
                    let waker = Waker::from(Arc::new(Contained(context.waker().clone())));
                    Pin::new(timer).poll(&mut Context::from_waker(&waker))
                }
                None => Poll::Pending,
            }
        })
        .await;
    }
}

/// Keeps a waker's panic from ending the timer's thread, which the whole process shares.
struct Contained(Waker);

impl Wake for Contained {
    fn wake(self: Arc<Self>) {
        contain(|| self.0.wake_by_ref());
    }
}
