//! Locks, atomics, threads and time: the real ones, or loom's under `--cfg pagepool_loom`.
//!
//! The model is weaker than reality in two ways. Its clock stands still, so no wait times out
//! unless its timeout is zero. And `Arc` is always the standard one, as loom's has no `Weak`.

mod fences;
mod signal;

use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};

pub(crate) use fences::{has_heavy_fence, heavy_fence, light_fence};
pub(crate) use primitives::{Condvar, Mutex, MutexGuard, atomic, now, spawn, thread_local};
pub(crate) use signal::Signal;

/// Runs one user's code on behalf of another, and returns `None` if it panics. The panic hook has
/// reported that, and unwinding further would fail an innocent task in the middle of its books.
pub(crate) fn contain<R>(foreign: impl FnOnce() -> R) -> Option<R> {
    let discard = |payload| {
        // The payload's destructor is the user's code too.
        let _ = catch_unwind(AssertUnwindSafe(|| drop(payload))).map_err(mem::forget);
    };
    catch_unwind(AssertUnwindSafe(foreign))
        .map_err(discard)
        .ok()
}

#[cfg(not(pagepool_loom))]
mod primitives {
    pub(crate) use parking_lot::{Mutex, MutexGuard};
    pub(crate) use std::{sync::atomic, thread_local};

    use std::time::Instant;

    pub(crate) fn now() -> Instant {
        Instant::now()
    }

    /// Runs `job` on a new thread, or drops it if none can be started.
    pub(crate) fn spawn(name: &str, job: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
        let thread = std::thread::Builder::new().name(name.into());
        thread.spawn(job).map(drop)
    }

    #[derive(Debug, Default)]
    pub(crate) struct Condvar(parking_lot::Condvar);

    impl Condvar {
        /// Returns the guard, and whether `until` has passed.
        pub(crate) fn wait<'a, T>(
            &self,
            mut guard: MutexGuard<'a, T>,
            until: Option<Instant>,
        ) -> (MutexGuard<'a, T>, bool) {
            let timed_out = match until {
                Some(until) => self.0.wait_until(&mut guard, until).timed_out(),
                None => {
                    self.0.wait(&mut guard);
                    false
                }
            };
            (guard, timed_out)
        }

        pub(crate) fn notify_all(&self) {
            self.0.notify_all();
        }
    }
}

#[cfg(pagepool_loom)]
mod primitives {
    pub(crate) use loom::sync::{MutexGuard, atomic};

    use std::sync::LazyLock;
    use std::time::Instant;

    /// loom's macro does not take a `const` initialiser.
    macro_rules! model_thread_local {
        ($(#[$doc:meta])* static $name:ident: $type:ty = const { $value:expr };) => {
            loom::thread_local!($(#[$doc])* static $name: $type = $value);
        };
    }
    pub(crate) use model_thread_local as thread_local;

    pub(crate) fn now() -> Instant {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        *START
    }

    pub(crate) fn spawn(_name: &str, job: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
        loom::thread::spawn(job);
        Ok(())
    }

    #[derive(Debug, Default)]
    pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);

    impl<T> Mutex<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(loom::sync::Mutex::new(value))
        }

        pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
            self.0.lock().unwrap()
        }
    }

    #[derive(Debug, Default)]
    pub(crate) struct Condvar(loom::sync::Condvar);

    impl Condvar {
        pub(crate) fn wait<'a, T>(
            &self,
            guard: MutexGuard<'a, T>,
            _until: Option<Instant>,
        ) -> (MutexGuard<'a, T>, bool) {
            (self.0.wait(guard).unwrap(), false)
        }

        pub(crate) fn notify_all(&self) {
            self.0.notify_all();
        }
    }
}
