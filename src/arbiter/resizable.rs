//! A charge that opens a pocket once it has changed size often.

use super::{Charge, Reach, Request};
use crate::error::Result;
use crate::ledger::SharedPocket;
use crate::sync::has_heavy_fence;

/// A pocket may cost the pool a heavy fence, which takes about as long as so many changes through a
/// lease. Debug builds open one almost at once, so that tests go through pockets too.
const CHANGES_TO_OPEN: usize = if cfg!(debug_assertions) { 4 } else { 512 };
/// A pocket that served so many changes has repaid the two turns of the lock that it took.
const CHANGES_TO_REOPEN: usize = 16;

pub(crate) struct Resizable {
    /// Its figure is out of date while there is a pocket.
    charge: Charge,
    pocket: Option<SharedPocket>,
    /// Since a pocket was last opened or closed.
    changes: usize,
}

impl Resizable {
    #[inline]
    pub(crate) fn new(charge: Charge) -> Self {
        Self {
            charge,
            pocket: None,
            changes: 0,
        }
    }

    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.pocket
            .as_ref()
            .map_or(self.charge.bytes(), |pocket| pocket.size())
    }

    /// The charge, up to date.
    #[inline]
    pub(crate) fn charge(&mut self) -> &mut Charge {
        if self.pocket.is_some() {
            self.close_pocket();
        }
        &mut self.charge
    }

    #[inline]
    pub(crate) fn grow(&mut self, request: Request, reach: Reach) -> Result<usize> {
        if self.resize_in_pocket(|size| size.checked_add(request.most)) {
            return Ok(request.most);
        }
        self.charge
            .grow(request, reach)
            .inspect(|_| self.count_change())
    }

    pub(crate) async fn grow_async(&mut self, request: Request) -> Result<usize> {
        if self.resize_in_pocket(|size| size.checked_add(request.most)) {
            return Ok(request.most);
        }
        self.charge
            .grow_async(request)
            .await
            .inspect(|_| self.count_change())
    }

    #[inline]
    pub(crate) fn overdraw(&mut self, bytes: usize) {
        if !self.resize_in_pocket(|size| size.checked_add(bytes)) {
            self.charge.overdraw(bytes);
            self.count_change();
        }
    }

    #[inline]
    pub(crate) fn shrink(&mut self, bytes: usize) -> Result<()> {
        if !self.resize_in_pocket(|size| size.checked_sub(bytes)) {
            self.charge.shrink(bytes)?;
            self.count_change();
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn truncate(&mut self, most: usize) {
        if !self.resize_in_pocket(|size| Some(size.min(most))) {
            self.charge.truncate(most);
            self.count_change();
        }
    }

    /// Says whether the change is made. If not, there is no pocket, and the size is as it was.
    #[inline]
    fn resize_in_pocket(&mut self, resize: impl FnOnce(usize) -> Option<usize>) -> bool {
        let Some(pocket) = &self.pocket else {
            return false;
        };
        let size = resize(pocket.size());
        if size.is_some_and(|size| pocket.resize(size)) {
            self.changes += 1;
            return true;
        }
        self.close_pocket();
        size == Some(self.charge.bytes())
    }

    #[inline]
    fn count_change(&mut self) {
        self.changes += 1;
        if self.changes >= CHANGES_TO_OPEN {
            self.open_pocket();
        }
    }

    #[cold]
    fn open_pocket(&mut self) {
        self.changes = 0;
        if has_heavy_fence() {
            let (account, size) = (self.charge.account(), self.charge.bytes());
            self.pocket = account
                .arbiter
                .with_ledger(|ledger| ledger.open_pocket(account.id, size));
        }
    }

    #[cold]
    fn close_pocket(&mut self) {
        let Some(pocket) = self.pocket.take() else {
            return;
        };
        let paid_off = pocket.is_open() && self.changes >= CHANGES_TO_REOPEN;
        self.changes = if paid_off { CHANGES_TO_OPEN } else { 0 };
        self.charge.settle(&pocket);
    }
}

impl Drop for Resizable {
    #[inline]
    fn drop(&mut self) {
        self.charge();
    }
}
