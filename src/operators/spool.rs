//! The spillable state that the operators share: records in memory, and sorted runs on disk.

use std::io::Write;

use super::Order;
use super::merge::Merge;
use super::records::{Part, Store};
use super::run::{Run, buffer_size_for};
use crate::spill::{SpillBuffer, SpillSpace};
use crate::{Page, Request, Result, Spill, SpillRequest};

/// A partial spill takes at least this fraction of the records, and at least this many bytes. Less
/// would not be worth a run.
const SMALLEST_FRACTION: usize = 4;
const SMALLEST_PART: usize = 1 << 20;

/// What makes a spool a sorter, an aggregator or a partition writer.
pub(super) trait Rule: Send + 'static {
    type Store: Store;
    /// Whether output must be in order even when there is nothing to merge.
    const IS_ORDERED: bool = true;
    /// Whether any of the records may be spilled without the rest.
    const IS_DIVISIBLE: bool = false;

    fn order(&self) -> &impl Order;
    fn sort(&self, store: &mut Self::Store);

    /// Folds `next` into the record before it in the output if they belong together, and says so.
    #[inline]
    fn absorb(&self, _last: &mut [u8], _next: &[u8]) -> bool {
        false
    }
}

pub(super) struct Spool<R: Rule> {
    pub(super) rule: R,
    pub(super) store: R::Store,
    pub(super) space: SpillSpace,
    /// Held whenever there are records in memory, and only then, so a full spill frees everything.
    workspace: Option<SpillBuffer>,
    /// Whether input has ended, and the records are in their final order.
    sealed: bool,
    /// The runs that are not in `merge`.
    pub(super) runs: Vec<Run>,
    pub(super) merge: Option<Merge>,
}

#[derive(Clone, Copy)]
pub(super) enum Need {
    Workspace,
    Store(Part),
}

impl<R: Rule> Spool<R> {
    pub(super) fn new(rule: R, store: R::Store, space: &SpillSpace) -> Self {
        Self {
            rule,
            store,
            space: space.clone(),
            workspace: None,
            sealed: false,
            runs: Vec::new(),
            merge: None,
        }
    }

    pub(super) fn lacks(&self, len: u32) -> Option<(Need, Request)> {
        let (part, request) = self.store.lacks(len)?;
        let size = buffer_size_for(self.store.records().held);
        if self
            .workspace
            .as_ref()
            .is_none_or(|workspace| workspace.len() < size)
        {
            return Some((Need::Workspace, size.into()));
        }
        Some((Need::Store(part), request))
    }

    pub(super) fn add(&mut self, need: Need, page: Page) -> Result<()> {
        match need {
            Need::Workspace => self.workspace = Some(SpillBuffer::new(page)),
            Need::Store(part) => self.store.add(part, page)?,
        }
        Ok(())
    }

    /// Ends the input.
    pub(super) fn seal(&mut self) {
        self.store.seal();
        if R::IS_ORDERED || !self.runs.is_empty() {
            self.rule.sort(&mut self.store);
        }
        self.sealed = true;
    }

    pub(super) fn close_merge(&mut self) {
        self.runs
            .extend(self.merge.take().into_iter().flat_map(Merge::close));
    }

    pub(super) fn free_memory(&mut self) {
        self.store.clear();
        self.workspace = None;
    }

    /// How much to spill, if not everything. Input that only just overflows then stays mostly in
    /// memory. Each part is as large as all before it, so longer input gets only a few extra runs.
    fn part_to_spill(&self, wanted: usize) -> Option<usize> {
        if !R::IS_DIVISIBLE || self.sealed {
            return None;
        }
        let held = self.store.records().held;
        let least = (held / SMALLEST_FRACTION).max(SMALLEST_PART);
        let part = wanted.max(least).max(self.runs.iter().map(Run::len).sum());
        (part < held.saturating_sub(least)).then_some(part)
    }

    fn write_run(&mut self, request: SpillRequest<'_>) -> Result<()> {
        if let Some(workspace) = &mut self.workspace
            && !self.store.records().entries().is_empty()
        {
            if !self.sealed {
                self.rule.sort(&mut self.store);
            }
            let records = self.store.records();
            let mut writer = self.space.writer(workspace)?;
            let mut written = 0;
            while let Some(frame) = records.frame(written) {
                records.prefetch(written);
                writer.write_all(frame)?;
                written += 1;
            }
            let file = writer.finish()?;
            request.record_disk_bytes(file.disk_size());
            self.runs.push(Run::new(file, records.largest_frame));
        }
        Ok(())
    }
}

impl<R: Rule> Spill for Spool<R> {
    fn spill(&mut self, request: SpillRequest<'_>) -> Result<()> {
        self.close_merge();
        if let Some(part) = self.part_to_spill(request.bytes()) {
            let first = self.store.records_mut().select(part);
            self.write_run(request)
                .inspect_err(|_| self.store.records_mut().select_all())?;
            self.store.records_mut().free_selected(first);
        } else {
            self.write_run(request)?;
            self.free_memory();
        }
        Ok(())
    }
}
