//! Operators that can give their memory back.

mod guard;
mod slot;
mod spill;

use std::fmt;
use std::sync::{Arc, Weak};

pub use guard::Guard;
use slot::{Slot, Taken};
pub use spill::{Spill, SpillRequest};

use crate::account::Account;
use crate::arbiter::Victim;
use crate::error::Result;

/// Holds an operator's state, and lets any request spill it while its owner is not using it.
///
/// The owner [`lock`](Self::lock)s it for a batch of work. Dropping it drops the state, after
/// waiting for any spill that is running.
#[doc(alias = "MemoryConsumer")]
#[must_use = "the state is dropped with its consumer"]
pub struct Consumer<T: Spill> {
    slot: Arc<Slot<T>>,
}

impl<T: Spill> Consumer<T> {
    pub(crate) fn new(account: Account, state: T) -> Self {
        let slot = Arc::new(Slot::new(account, state));
        let victim: Weak<dyn Victim> = Arc::<Slot<T>>::downgrade(&slot);
        slot.account.0.set_victim(Some(victim));
        Self { slot }
    }

    /// Takes the state, after waiting for any spill that is running. If a request has flagged this
    /// consumer since it was last spilled, it is spilled first.
    ///
    /// # Errors
    ///
    /// [`Error::Poisoned`](crate::Error::Poisoned) if its callback panicked, or a guard was dropped
    /// by a panic or forgotten.
    #[inline]
    pub fn lock(&mut self) -> Result<Guard<'_, T>> {
        let mut guard = Guard::unlocked(&self.slot);
        self.slot.honour_flag();
        guard.relock()?;
        Ok(guard)
    }

    /// The async form of [`lock`](Self::lock).
    ///
    /// # Errors
    ///
    /// As for `lock`.
    pub async fn lock_async(&mut self) -> Result<Guard<'_, T>> {
        let mut guard = Guard::unlocked(&self.slot);
        self.slot.honour_flag_async().await?;
        guard.relock_async().await?;
        Ok(guard)
    }

    /// The account that its memory is charged to.
    #[must_use]
    pub fn account(&self) -> &Account {
        &self.slot.account
    }

    /// Takes the state for good. Its memory stays charged, and can no longer be spilled.
    ///
    /// # Errors
    ///
    /// As for [`lock`](Self::lock).
    pub fn into_inner(self) -> Result<T> {
        self.unwrap(self.slot.take())
    }

    /// The async form of [`into_inner`](Self::into_inner). Dropping its result is the way to drop a
    /// consumer without blocking on a spill that is running.
    ///
    /// # Errors
    ///
    /// As for [`lock`](Self::lock).
    pub async fn into_inner_async(self) -> Result<T> {
        self.unwrap(self.slot.take_async().await)
    }

    fn unwrap(&self, state: Option<Taken<T>>) -> Result<T> {
        self.slot.check(state.as_ref())?;
        state
            .map(|taken| *taken.state)
            .ok_or_else(|| self.slot.poisoned())
    }
}

impl<T: Spill> Drop for Consumer<T> {
    fn drop(&mut self) {
        /// Withdraws the victim even if the state's destructor panics.
        struct Withdraw<'a>(&'a Account);
        impl Drop for Withdraw<'_> {
            fn drop(&mut self) {
                self.0.0.set_victim(None);
            }
        }

        // The state is dropped here, not by a spilling thread some time later, and before waiters
        // are told that it can no longer be spilled, so that they find its memory free.
        let _withdraw = Withdraw(&self.slot.account);
        drop(self.slot.take());
    }
}

impl<T: Spill> fmt::Debug for Consumer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Consumer")
            .field(&self.account().label())
            .finish()
    }
}
