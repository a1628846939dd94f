//! Arrow's buffers and its memory pool.

use arrow_buffer::{Buffer, MemoryPool, MemoryReservation};
use bytes::Bytes;

use crate::account::Account;
use crate::page::Page;
use crate::reservation::Reservation;
use crate::sync::Mutex;

/// The page's written bytes, with no copy and aligned to 64. Needs the `arrow` feature.
///
/// The whole page stays charged, once, until the last clone or slice is dropped. The buffer starts
/// out claimed by the page's account, so [`Buffer::claim`] moves that charge and does not add one.
/// The unwritten rest of the page is zeroed, and counts in [`Buffer::capacity`].
///
/// ```
/// use arrow_buffer::{Buffer, ScalarBuffer};
///
/// let pool = pagepool::MemoryPool::builder().limit(1 << 20).build()?;
/// let mut page = pool.task("scan").allocate_page(64 << 10)?;
/// page.append(bytemuck::cast_slice(&[1i64, 2, 3]))?;
/// let values = ScalarBuffer::<i64>::from(Buffer::from(page));
/// assert_eq!((&values[..], pool.used()), (&[1, 2, 3][..], 64 << 10));
/// # Ok::<(), pagepool::Error>(())
/// ```
impl From<Page> for Buffer {
    fn from(page: Page) -> Self {
        let len = page.len();
        // Arrow claims the bytes that it was given, so it must be given all of them.
        let mut page = page.zeroed();
        let charge = Handover(Mutex::new(Some(Reservation::new(page.take_charge()))));
        let whole = Self::from(Bytes::from(page));
        whole.claim(&charge);
        whole.slice_with_length(0, len)
    }
}

/// Puts an existing charge in a buffer, which takes its reservation only from a pool.
#[derive(Debug)]
struct Handover(Mutex<Option<Reservation>>);

impl MemoryPool for Handover {
    fn reserve(&self, _: usize) -> Box<dyn MemoryReservation> {
        Box::new(self.0.lock().take().expect("one claim reserves once"))
    }

    fn available(&self) -> isize {
        self.capacity().cast_signed()
    }

    fn used(&self) -> usize {
        0
    }

    fn capacity(&self) -> usize {
        self.0.lock().as_ref().map_or(0, Reservation::size)
    }
}

/// Lets an account claim buffers that Arrow allocated. Needs the `arrow` feature.
///
/// Arrow cannot take a refusal, so a claim beyond the limit is [overdraft](Reservation::overdraw).
///
/// ```
/// let pool = pagepool::MemoryPool::builder().limit(1 << 20).build()?;
/// let batches = pool.task("join").account("batches");
/// let buffer = arrow_buffer::Buffer::from_vec(vec![0u8; 1000]);
/// buffer.slice(10).claim(&batches);
/// buffer.claim(&batches);
/// assert_eq!(pool.used(), 1000);
/// # Ok::<(), pagepool::Error>(())
/// ```
impl MemoryPool for Account {
    fn reserve(&self, size: usize) -> Box<dyn MemoryReservation> {
        let mut reservation = self.empty_reservation();
        reservation.overdraw(size);
        Box::new(reservation)
    }

    /// What is free within the limits of its pool, group and task, or minus the pool's overdraft.
    fn available(&self) -> isize {
        self.0.arbiter.with_exact_ledger(|ledger| {
            let free = match &self.0.task {
                Some(task) => ledger.totals.free().min(ledger.headroom(task.id)),
                None => ledger.totals.storage_free(),
            };
            free.cast_signed() - ledger.totals.shortfall(0).cast_signed()
        })
    }

    /// The bytes charged to this account.
    fn used(&self) -> usize {
        self.0.used()
    }

    /// The tightest of the limits of its pool, group and task.
    fn capacity(&self) -> usize {
        self.0.arbiter.with_ledger(|ledger| match &self.0.task {
            Some(task) => ledger.hard_limit(task.id),
            None => ledger.totals.limit,
        })
    }
}

/// Grows as [`overdraw`](Reservation::overdraw) does. Needs the `arrow` feature.
impl MemoryReservation for Reservation {
    fn size(&self) -> usize {
        Reservation::size(self)
    }

    fn resize(&mut self, size: usize) {
        match size.checked_sub(Reservation::size(self)) {
            Some(more) => self.overdraw(more),
            None => self.truncate(size),
        }
    }
}
