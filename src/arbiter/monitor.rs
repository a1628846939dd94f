//! Memory that nobody declared. It is polled, and taken off the limit, so requests pay nothing for it.

use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{fmt, io, mem, thread};

use slab::Slab;

use super::{Arbiter, Claim, Goal, Reach, run_callback};
use crate::config::Machine;
use crate::ledger::MOST_BYTES;
use crate::sync::{self, Mutex};

/// The guard keeps the process this fraction of a machine's limit away from it, for what is
/// allocated between two polls.
const MACHINE_MARGIN: usize = 20;

type Probe<T> = Arc<dyn Fn() -> T + Send + Sync>;

/// Shrinks a pool when the whole process nears a limit, so that it spills before it is killed.
///
/// Whatever the process uses beyond what the pool knows of counts against the guard's limit. A pool
/// whose limit comes from the machine has one by default.
#[derive(Clone)]
pub struct ProcessGuard {
    /// Returns the limit and the use, if they can be read.
    probe: Probe<Option<(usize, usize)>>,
}

impl ProcessGuard {
    /// Keeps `usage`, the bytes that the whole process is using, within `limit`.
    pub fn new(limit: usize, usage: impl Fn() -> usize + Send + Sync + 'static) -> Self {
        Self {
            probe: Arc::new(move || Some((limit, usage()))),
        }
    }

    /// Keeps [`Machine::usage`] within 95% of the machine's limit, which may change as it runs.
    #[must_use]
    pub fn for_machine(machine: Machine) -> Self {
        let probe = move || {
            let limit = machine.current_limit().ok()?;
            Some((limit - limit / MACHINE_MARGIN, machine.usage().ok()?))
        };
        Self {
            probe: Arc::new(probe),
        }
    }
}

impl fmt::Debug for ProcessGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProcessGuard").finish_non_exhaustive()
    }
}

pub(crate) struct Monitor {
    guard: Option<ProcessGuard>,
    /// `None` if the host does the polling.
    interval: Option<Duration>,
    users: Mutex<Users>,
}

#[derive(Default)]
struct Users {
    probes: Slab<Probe<usize>>,
    polling: bool,
}

impl Monitor {
    pub(crate) fn new(guard: Option<ProcessGuard>, interval: Option<Duration>) -> Self {
        Self {
            guard,
            interval,
            users: Mutex::default(),
        }
    }
}

impl Arbiter {
    /// Polls now, and from now on, if there is anything to poll.
    pub(crate) fn start_polling(self: &Arc<Self>) -> io::Result<()> {
        let mut users = self.monitor.users.lock();
        if self.monitor.guard.is_none() && users.probes.is_empty() {
            return Ok(());
        }
        let interval = self
            .monitor
            .interval
            .filter(|_| !mem::replace(&mut users.polling, true));
        drop(users);
        if let Some(interval) = interval {
            let arbiter = Arc::downgrade(self);
            sync::spawn("pagepool-monitor", move || poll_forever(&arbiter, interval))
                .inspect_err(|_| self.monitor.users.lock().polling = false)?;
        }
        self.measure();
        Ok(())
    }

    pub(crate) fn add_unmanaged(&self, probe: Probe<usize>) -> usize {
        self.monitor.users.lock().probes.insert(probe)
    }

    pub(crate) fn remove_unmanaged(&self, key: usize) {
        let _dropped_unlocked = { self.monitor.users.lock().probes.remove(key) };
        self.measure();
    }

    /// Reads the probes, and then spills whatever no longer fits.
    pub(crate) fn poll_usage(self: &Arc<Self>) {
        if self.measure() {
            // What cannot be freed now is tried again at the next poll, and by every request.
            let _ = Claim::new(self, Goal::FitLimit, Reach::Everything, None).run();
            self.fit_warm_pages();
        }
    }

    fn declared(&self) -> usize {
        let booked = self.with_exact_ledger(|ledger| ledger.totals.used());
        booked.saturating_add(self.settings.allocator.warm())
    }

    /// Returns whether the pool is now over its limit and should do something about it.
    fn measure(&self) -> bool {
        let probes: Vec<_> = self
            .monitor
            .users
            .lock()
            .probes
            .iter()
            .map(|(_, probe)| probe.clone())
            .collect();
        let reports = probes.iter().filter_map(|probe| run_callback(&**probe));
        let registered = reports.fold(0, usize::saturating_add);
        let process = self.monitor.guard.as_ref().and_then(|guard| {
            // Memory that comes or goes while the probe runs must not be taken for undeclared.
            let before = self.declared();
            let (limit, usage) = run_callback(&*guard.probe)??;
            Some((limit, usage.saturating_sub(before.max(self.declared()))))
        });
        let over = self.with_settled(None, |state| {
            let totals = &mut state.ledger.totals;
            let squeeze = process.map_or(0, |(limit, undeclared)| {
                totals
                    .limit
                    .saturating_add(undeclared)
                    .saturating_sub(limit)
            });
            let unmanaged = registered.max(squeeze).min(MOST_BYTES);
            if mem::replace(&mut totals.unmanaged, unmanaged) != unmanaged {
                state.ledger.recall_all();
                state.ledger.epoch += 1;
                state.queue.wake_all();
            }
            // Spark only lowers its caps.
            let totals = &state.ledger.totals;
            totals.excess() > 0 && (totals.lends() || process.is_some())
        });
        self.fit_warm_pages();
        over
    }
}

fn poll_forever(arbiter: &Weak<Arbiter>, interval: Duration) {
    loop {
        thread::sleep(interval);
        match arbiter.upgrade() {
            Some(arbiter) => arbiter.poll_usage(),
            None => return,
        }
    }
}
