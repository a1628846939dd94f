//! Reads a spool out in order.
//!
//! Records are copied out a batch at a time, so the spool is unlocked while the caller uses them. A
//! spill then closes the merge, and the next batch opens it again in whatever memory there is.

use std::ops::Range;
use std::time::Duration;

use super::merge::{self, Merge};
use super::records::{HEADER, Store, frame_size};
use super::run::Run;
use super::spool::{Rule, Spool};
use crate::spill::SpillBuffer;
use crate::{Consumer, Error, Guard, Page, Request, Result, TaskMemoryManager};

/// It stays in the first-level cache, and makes the cost of locking vanish.
const BATCH: usize = 16 << 10;
/// How long to wait for a roomy merge before settling for a cramped one.
const PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Output<R: Rule> {
    spool: Consumer<Spool<R>>,
    pub(super) task: TaskMemoryManager,
    batch: Option<Page>,
    /// Where the last frame in the batch starts, if filling it was cut short by an error.
    unfinished: Option<usize>,
    /// The current record in the batch. The next frame follows it.
    current: Range<usize>,
    /// The bytes of the batch that may be handed out.
    ready: usize,
}

impl<R: Rule> Output<R> {
    /// Sorts what is in memory, and merges runs until one pass will do. If that fails, the first
    /// read tries again and reports it, as the caller of this could not keep the data.
    pub(super) fn new(mut spool: Consumer<Spool<R>>, task: TaskMemoryManager) -> Result<Self> {
        spool.lock()?.seal();
        let mut output = Self {
            spool,
            task,
            batch: None,
            unfinished: None,
            current: 0..0,
            ready: 0,
        };
        _ = output.refill();
        Ok(output)
    }

    /// Moves to the next record.
    #[inline]
    pub(super) fn advance(&mut self) -> Result<()> {
        if self.current.end == self.ready {
            self.refill()?;
        }
        let start = self.current.end;
        if let Some(size) = self
            .batch
            .as_ref()
            .and_then(|batch| frame_size(&batch[start..]))
        {
            self.current = start + HEADER..start + size;
        }
        Ok(())
    }

    /// The record that it has moved to, or `None` at the end.
    #[inline]
    pub(super) fn record(&self) -> Option<&[u8]> {
        self.batch.as_ref()?.get(self.current.clone())
    }

    #[inline]
    pub(super) fn next_record(&mut self) -> Result<Option<&[u8]>> {
        self.advance()?;
        Ok(self.record())
    }

    /// Leaves a batch with at least one frame, or none at the end.
    #[inline(never)]
    fn refill(&mut self) -> Result<()> {
        (self.current, self.ready) = (0..0, 0);
        if self.unfinished.is_none() {
            // One that was made for a huge record is not kept.
            self.batch.take_if(|batch| batch.capacity() > 4 * BATCH);
            self.batch.iter_mut().for_each(|batch| batch.truncate(0));
        }
        let mut spool = self.spool.lock()?;
        loop {
            open_merge(&mut spool, &self.task)?;
            let next_size = fill(&mut spool, self.batch.as_mut(), &mut self.unfinished)
                .inspect_err(|_| spool.close_merge())?;
            if next_size.is_none() {
                spool.close_merge();
                spool.free_memory();
            }
            if self.unfinished.take().is_some() {
                self.ready = self.batch.as_ref().map_or(0, |batch| batch.len());
                return Ok(());
            }
            self.batch = None;
            match next_size {
                Some(size) => self.batch = Some(spool.allocate_page(size.max(BATCH))?),
                None => return Ok(()),
            }
        }
    }
}

/// Moves frames into `batch`, noting where the last starts. Returns the size of the next, if any.
fn fill<R: Rule>(
    spool: &mut Spool<R>,
    batch: Option<&mut Page>,
    last: &mut Option<usize>,
) -> Result<Option<usize>> {
    let Spool {
        rule, store, merge, ..
    } = spool;
    let merge = merge.as_mut().expect("it has just been opened");
    let memory = store.records_mut();
    let Some(batch) = batch else {
        return Ok(merge.frame(memory).map(<[u8]>::len));
    };
    while let Some(frame) = merge.frame(memory) {
        if !last.is_some_and(|last| rule.absorb(&mut batch[last + HEADER..], &frame[HEADER..])) {
            if frame.len() > batch.remaining() {
                return Ok(Some(frame.len()));
            }
            *last = Some(batch.append(frame)?);
        }
        merge.advance(memory, rule.order())?;
    }
    Ok(None)
}

fn open_merge<R: Rule>(spool: &mut Guard<'_, Spool<R>>, task: &TaskMemoryManager) -> Result<()> {
    while spool.merge.is_none() {
        let buffer = if spool.runs.is_empty() {
            None
        } else {
            Some(merge_buffer(spool, task)?)
        };
        // That request may have spilled this spool, so the runs are measured again.
        let Spool {
            rule,
            store,
            space,
            runs,
            merge,
            ..
        } = &mut **spool;
        match buffer {
            Some(buffer) if buffer.len() < merge::least_for_one_pass(runs) => {
                merge::shorten(runs, buffer, space, rule.order())?;
            }
            buffer => {
                *merge = Some(Merge::open(runs, buffer, store.records(), rule.order())?);
                runs.clear();
            }
        }
    }
    Ok(())
}

/// Asks for half the task's share at most, which leaves the rest to whatever reads the output.
fn merge_buffer<R: Rule>(
    spool: &mut Guard<'_, Spool<R>>,
    task: &TaskMemoryManager,
) -> Result<SpillBuffer> {
    let least = merge::least_for_progress(&spool.runs);
    let budget = least.max(task.share() / 2);
    let best = budget.min(spool.runs.iter().map(Run::best_buffer).sum());
    let one_pass = budget.min(merge::least_for_one_pass(&spool.runs));
    // Larger reads are not worth a spill, once they are of a fair size.
    let fair = one_pass.max(best / 4);
    let page = (spool
        .account()
        .try_allocate_page(Request::new(best).at_least(fair)))
    .or_else(|_| spool.allocate_page(Request::new(fair).at_least(one_pass).timeout(PATIENCE)));
    match page {
        Err(Error::OutOfMemory(_) | Error::PageTooLarge { .. }) => {
            spool.allocate_page(Request::new(fair).at_least(least))
        }
        outcome => outcome,
    }
    .map(SpillBuffer::new)
}
