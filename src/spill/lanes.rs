//! Overlaps I/O with the caller's work, by lending parts of a buffer to threads.

use std::borrow::BorrowMut;
use std::collections::VecDeque;
use std::panic::{self, AssertUnwindSafe};
use std::{io, thread};

use crossbeam_channel::{Receiver, Sender};

use super::{BLOCK, SECTOR, SLOT, SpillBuffer};
use crate::error::DiskError;
use crate::page::Segment;

/// A smaller transfer is not worth a trip to another thread.
const SMALLEST_OVERLAPPED: usize = 96 << 10;

/// Threads that do I/O. They end when the last clone is dropped.
#[derive(Clone)]
pub(super) struct Workers(Sender<Box<dyn FnOnce() + Send>>);

impl Workers {
    pub(super) fn start(count: usize) -> io::Result<Self> {
        let (sender, jobs) = crossbeam_channel::unbounded::<Box<dyn FnOnce() + Send>>();
        for _ in 0..count {
            let jobs = jobs.clone();
            thread::Builder::new()
                .name("pagepool-spill".into())
                .spawn(move || jobs.iter().for_each(|job| job()))?;
        }
        Ok(Self(sender))
    }
}

/// A lane, and how its transfer went. A fault hook may have panicked in it.
type Outcome = (Segment, thread::Result<Result<(), DiskError>>);

/// One or two aligned parts of a buffer. Each is current, idle or in a transfer.
pub(super) struct Lanes {
    /// The usable bytes of each: whole blocks, and no more than a slot.
    pub(super) size: usize,
    overlapped: bool,
    current: Option<Segment>,
    idle: Vec<Segment>,
    transfers: VecDeque<Receiver<Outcome>>,
    workers: Workers,
}

impl Lanes {
    /// The current lane, which is empty if there is none.
    #[inline]
    pub(super) fn current(&self) -> &[u8] {
        self.current.as_ref().map_or(&[], |lane| &lane[..self.size])
    }

    #[inline]
    pub(super) fn current_mut(&mut self) -> &mut [u8] {
        self.current
            .as_mut()
            .map_or(&mut [], |lane| &mut lane[..self.size])
    }

    /// Makes sure of a current lane without waiting, if that can be done.
    pub(super) fn take_idle(&mut self) -> bool {
        self.current = self.current.take().or_else(|| self.idle.pop());
        self.current.is_some()
    }

    /// Gives the current lane to `transfer`. If it is the `last` and nothing else is running, the
    /// caller would only wait for it, so it runs here.
    pub(super) fn start(
        &mut self,
        last: bool,
        transfer: impl FnOnce(&mut [u8]) -> Result<(), DiskError> + Send + 'static,
    ) {
        let mut lane = self.current.take().expect("a transfer needs a lane");
        let (sender, receiver) = crossbeam_channel::bounded(1);
        let job = move || {
            // What `transfer` owns is dropped before the caller hears, so it cannot outlive a file.
            let result = panic::catch_unwind(AssertUnwindSafe(|| transfer(&mut lane)));
            _ = sender.send((lane, result));
        };
        if !self.overlapped || last && self.transfers.is_empty() {
            job();
        } else {
            self.workers
                .0
                .send(Box::new(job))
                .expect("workers outlive their handles");
        }
        self.transfers.push_back(receiver);
    }

    fn wait(&mut self) -> Option<Outcome> {
        self.transfers.pop_front()?.recv().ok()
    }

    /// Waits for the oldest transfer and makes its lane current. Says whether there was one.
    pub(super) fn finish_oldest(&mut self) -> Result<bool, DiskError> {
        let Some((lane, result)) = self.wait() else {
            return Ok(false);
        };
        self.idle.extend(self.current.replace(lane));
        result.unwrap_or_else(|payload| panic::resume_unwind(payload))?;
        Ok(true)
    }

    /// Waits for every transfer, whatever its result, and leaves all lanes idle.
    pub(super) fn abandon(&mut self) {
        self.idle.extend(self.current.take());
        while let Some((lane, _)) = self.wait() {
            self.idle.push(lane);
        }
    }
}

/// A buffer that is cut into scratch space and lanes, and made whole again on drop.
pub(super) struct Workspace<B: BorrowMut<SpillBuffer>> {
    scratch: B,
    pub(super) lanes: Lanes,
}

impl<B: BorrowMut<SpillBuffer>> Workspace<B> {
    pub(super) fn new(
        mut buffer: B,
        scratch_size: usize,
        workers: Workers,
    ) -> Result<Self, DiskError> {
        let whole = &mut buffer.borrow_mut().0;
        if whole.len() < SpillBuffer::MIN_SIZE {
            let (size, minimum) = (whole.len(), SpillBuffer::MIN_SIZE);
            return Err(DiskError::BufferTooSmall { size, minimum });
        }
        let address = whole.as_ptr().addr();
        let mut first =
            whole.split_off((address + scratch_size).next_multiple_of(SECTOR) - address);
        let overlapped = first.len() >= 2 * SMALLEST_OVERLAPPED;
        let size = (first.len() >> u8::from(overlapped)).min(SLOT) / BLOCK * BLOCK;
        let mut idle = Vec::from_iter(overlapped.then(|| first.split_off(size)));
        idle.push(first);
        let transfers = VecDeque::new();
        let lanes = Lanes {
            size,
            overlapped,
            current: None,
            idle,
            transfers,
            workers,
        };
        Ok(Self {
            scratch: buffer,
            lanes,
        })
    }

    #[inline]
    pub(super) fn scratch(&self) -> &[u8] {
        self.scratch.borrow()
    }

    #[inline]
    pub(super) fn parts(&mut self) -> (&mut [u8], &mut Lanes) {
        (self.scratch.borrow_mut(), &mut self.lanes)
    }
}

impl<B: BorrowMut<SpillBuffer>> Drop for Workspace<B> {
    fn drop(&mut self) {
        self.lanes.abandon();
        self.lanes.idle.sort_by_key(|lane| lane.as_ptr());
        for lane in self.lanes.idle.drain(..) {
            self.scratch.borrow_mut().0.unsplit(lane);
        }
    }
}
