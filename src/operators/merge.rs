//! Merges runs, and the records that are still in memory.

use std::cmp::Reverse;
use std::io::Write;

use super::Order;
use super::index::Keyed;
use super::records::{Entry, HEADER, Records};
use super::run::{Cursor, Run, buffer_size_for};
use super::tournament::Tournament;
use crate::Result;
use crate::spill::{SpillBuffer, SpillSpace};

/// The source after the last cursor is the sorted `memory` that each call is given.
pub(super) struct Merge {
    cursors: Vec<Cursor>,
    tournament: Tournament,
}

#[inline(always)]
fn head<'a>(
    cursors: &'a [Cursor],
    memory: &'a Records<impl Entry>,
    source: usize,
) -> Option<&'a [u8]> {
    match cursors.get(source) {
        Some(cursor) => cursor.frame(),
        None => memory.frame(0),
    }
}

impl Merge {
    /// Shares `buffer` among `runs`. It covers their least buffers, and is `None` only with no runs.
    pub(super) fn open(
        runs: &[Run],
        buffer: Option<SpillBuffer>,
        memory: &Records<impl Entry>,
        order: &impl Order,
    ) -> Result<Self> {
        let mut cursors = Vec::with_capacity(runs.len());
        if let Some(mut buffer) = buffer {
            let spare = (buffer.len() - least_for_one_pass(runs)) / runs.len().max(1);
            for run in runs {
                cursors.push(Cursor::open(
                    run.clone(),
                    buffer.split(run.least_buffer() + spare),
                )?);
            }
        }
        let sources = cursors.len() + usize::from(memory.frame(0).is_some());
        let record = |source| Some(&head(&cursors, memory, source)?[HEADER..]);
        let tournament = Tournament::new(sources, order, record);
        Ok(Self {
            cursors,
            tournament,
        })
    }

    /// The least frame that is left.
    #[inline(always)]
    pub(super) fn frame<'a>(&'a self, memory: &'a Records<impl Entry>) -> Option<&'a [u8]> {
        head(&self.cursors, memory, self.tournament.winner())
    }

    /// After a failure, it can only be closed.
    #[inline]
    pub(super) fn advance(
        &mut self,
        memory: &mut Records<impl Entry>,
        order: &impl Order,
    ) -> Result<()> {
        match self.cursors.get_mut(self.tournament.winner()) {
            Some(cursor) => cursor.advance()?,
            None => memory.advance(),
        }
        self.tournament.replay(
            order,
            #[inline(always)]
            |source| Some(&head(&self.cursors, memory, source)?[HEADER..]),
        );
        Ok(())
    }

    /// Frees the buffer, and gives what is left of the runs.
    pub(super) fn close(self) -> impl Iterator<Item = Run> {
        let runs = self.cursors.into_iter().map(|cursor| cursor.run);
        runs.filter(|run| run.len() > 0)
    }
}

pub(super) fn least_for_one_pass(runs: &[Run]) -> usize {
    runs.iter().map(Run::least_buffer).sum()
}

/// The smallest buffer that gets anywhere: one that can merge any two runs into a third.
pub(super) fn least_for_progress(runs: &[Run]) -> usize {
    let two_largest = runs
        .iter()
        .map(Run::least_buffer)
        .fold([0; 2], |[first, second], size| {
            [first.max(size), second.max(first.min(size))]
        });
    least_for_one_pass(runs).min(two_largest[0] + two_largest[1] + SpillBuffer::MIN_SIZE)
}

/// Merges the shortest runs into one, taking no more than it must for all to fit in `buffer`.
/// If that fails, or no two fit, the runs are as they were.
pub(super) fn shorten(
    runs: &mut Vec<Run>,
    mut buffer: SpillBuffer,
    space: &SpillSpace,
    order: &impl Order,
) -> Result<()> {
    runs.sort_by_key(|run| Reverse(run.len()));
    let excess = least_for_one_pass(runs).saturating_sub(buffer.len());
    let (mut kept, mut needed, mut largest_frame) = (runs.len(), 0, 0);
    while kept > 0
        && needed < excess + SpillBuffer::MIN_SIZE + largest_frame
        && needed + runs[kept - 1].least_buffer() + SpillBuffer::MIN_SIZE <= buffer.len()
    {
        kept -= 1;
        needed += runs[kept].least_buffer();
        largest_frame = largest_frame.max(runs[kept].largest_frame);
    }
    if runs.len() - kept < 2 {
        return Ok(());
    }

    let output_size = buffer_size_for(runs[kept..].iter().map(Run::len).sum());
    let mut writer = space.writer(buffer.split(output_size.min(buffer.len() - needed)))?;
    let mut nothing = Records::<Keyed>::new(0);
    let mut merge = Merge::open(&runs[kept..], Some(buffer), &nothing, order)?;
    while let Some(frame) = merge.frame(&nothing) {
        writer.write_all(frame)?;
        merge.advance(&mut nothing, order)?;
    }
    let merged = Run::new(writer.finish()?, largest_frame);
    runs.truncate(kept);
    runs.push(merged);
    Ok(())
}
