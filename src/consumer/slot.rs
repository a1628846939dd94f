//! Where a consumer's state rests between uses.
//!
//! A slot is *idle* (the state is here), *busy* (the owner has it), *spilling* (a callback has it) or
//! *poisoned* (it is here, but a panic interrupted its last use). Both the owner and a spill move
//! the state out, so the slot's mutex is never held while anything else runs.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use super::{Spill, SpillRequest};
use crate::account::Account;
use crate::arbiter::{Reclaimed, Victim, offload, run_callback};
use crate::error::{Error, Result};
use crate::ledger::{Occupancy, Phase};
use crate::sync::{Mutex, Signal};

pub(super) struct Slot<T> {
    pub(super) account: Account,
    /// The phase changes only while this is locked.
    resting: Mutex<Resting<T>>,
}

struct Resting<T> {
    taken: Option<Taken<T>>,
    /// Wakes the owner when a spill ends.
    owner: Option<Arc<Signal>>,
}

/// The state, with what must travel with it.
pub(super) struct Taken<T> {
    pub(super) state: Box<T>,
    pub(super) poisoned: bool,
    /// How often its callback has run.
    pub(super) spills: u64,
    /// Whether a spill has freed nothing since the owner last unlocked.
    pub(super) fruitless: bool,
}

impl<T: Spill> Slot<T> {
    pub(super) fn new(account: Account, state: T) -> Self {
        let taken = Some(Taken {
            state: Box::new(state),
            poisoned: false,
            spills: 0,
            fruitless: false,
        });
        Self {
            account,
            resting: Mutex::new(Resting { taken, owner: None }),
        }
    }

    #[inline]
    pub(super) fn occupancy(&self) -> &Occupancy {
        &self.account.0.meter.occupancy
    }

    /// Takes the state for the owner, or gives the signal to wait on. `None` means that a forgotten
    /// guard has it.
    #[inline]
    fn try_take(&self) -> Result<Option<Taken<T>>, Arc<Signal>> {
        let mut resting = self.resting.lock();
        match self.occupancy().phase() {
            Phase::Spilling => return Err(resting.owner.get_or_insert_default().clone()),
            Phase::Idle => _ = self.occupancy().change(Phase::Idle, Phase::Busy),
            Phase::Busy => _ = self.occupancy().change(Phase::Busy, Phase::Poisoned),
            Phase::Poisoned => {}
        }
        Ok(resting.taken.take())
    }

    #[inline]
    pub(super) fn take(&self) -> Option<Taken<T>> {
        loop {
            match self.try_take() {
                Ok(taken) => return taken,
                Err(signal) => signal.wait(None),
            }
        }
    }

    pub(super) async fn take_async(&self) -> Option<Taken<T>> {
        loop {
            let signal = match self.try_take() {
                Ok(taken) => return taken,
                Err(signal) => signal,
            };
            signal.wait_async(None).await;
        }
    }

    #[inline]
    pub(super) fn put_back(&self, taken: Taken<T>) {
        let mut resting = self.resting.lock();
        let to = if taken.poisoned {
            Phase::Poisoned
        } else {
            Phase::Idle
        };
        let flagged = self.occupancy().change(self.occupancy().phase(), to);
        resting.taken = Some(taken);
        let owner = resting.owner.take();
        drop(resting);
        if let Some(owner) = owner {
            owner.notify();
        }
        if flagged {
            self.account.0.arbiter.wake_all();
        }
    }

    #[cold]
    pub(super) fn poisoned(&self) -> Error {
        Error::Poisoned(Box::new(self.account.label()))
    }

    #[inline]
    pub(super) fn check(&self, taken: Option<&Taken<T>>) -> Result<()> {
        if taken.is_some_and(|taken| !taken.poisoned) {
            Ok(())
        } else {
            Err(self.poisoned())
        }
    }

    /// Spills if a request has asked for that. Otherwise an owner that locks again at once could
    /// keep the requester out for ever. A failure is the requester's to report, not the owner's.
    #[inline]
    pub(super) fn honour_flag(&self) {
        if let bytes @ 1.. = self.occupancy().wanted() {
            self.spill(bytes);
        }
    }

    pub(super) async fn honour_flag_async(self: &Arc<Self>) -> Result<()> {
        if let bytes @ 1.. = self.occupancy().wanted() {
            self.spill_async(bytes).await?;
        }
        Ok(())
    }

    pub(super) async fn spill_async(self: &Arc<Self>, bytes: usize) -> Result<Option<Reclaimed>> {
        let slot = self.clone();
        offload(&self.account.0.arbiter, move || slot.spill(bytes)).await
    }
}

impl<T: Spill> Victim for Slot<T> {
    fn spill(&self, bytes: usize) -> Option<Reclaimed> {
        let mut taken = {
            let mut resting = self.resting.lock();
            let taken = resting.taken.take_if(|taken| !taken.poisoned)?;
            self.occupancy().change(Phase::Idle, Phase::Spilling);
            self.occupancy().unflag();
            taken
        };
        let running = self.account.0.begin_spill();
        let disk_bytes = AtomicU64::new(0);
        let request = SpillRequest {
            bytes,
            account: &self.account,
            disk_bytes: &disk_bytes,
        };
        let result = run_callback(|| taken.state.spill(request));
        taken.poisoned = result.is_none();
        taken.spills += 1;
        let reclaimed = running.record(
            result.unwrap_or_else(|| Err(self.poisoned())),
            disk_bytes.into_inner(),
        );
        taken.fruitless = reclaimed.freed == 0;
        self.put_back(taken);
        drop(running);
        Some(reclaimed)
    }
}
