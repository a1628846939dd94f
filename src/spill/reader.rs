//! Reads one spill file back.

use std::borrow::BorrowMut;
use std::collections::VecDeque;
use std::fmt;
use std::io::{self, BufRead, Read};
use std::ops::Range;
use std::sync::Arc;

use super::file::Contents;
use super::lanes::{Lanes, Workspace};
use super::{BLOCK, Compression, SpillBuffer};
use crate::error::{DiskError, Error, Result};

/// Reads a [`SpillFile`](super::SpillFile), one half of its buffer ahead of the caller.
///
/// It shows no byte before checking it. Its errors convert back into [`Error::Disk`], with
/// [`DiskError::Damaged`], [`DiskError::Truncated`] or [`DiskError::Read`]; the next call tries the
/// same bytes again. It keeps no thread while it is not being read.
pub struct SpillReader<B: BorrowMut<SpillBuffer> = SpillBuffer> {
    workspace: Workspace<B>,
    contents: Arc<Contents>,
    /// What has not been consumed, in the current lane or, with compression, the scratch space.
    window: Range<usize>,
    /// What comes after the window.
    unread: Range<u64>,
    /// `None` at the start, and after a failure.
    stream: Option<Stream>,
}

impl<B: BorrowMut<SpillBuffer>> SpillReader<B> {
    pub(super) fn new(contents: Arc<Contents>, unread: Range<u64>, buffer: B) -> Result<Self> {
        let workspace = contents.workspace(buffer)?;
        Ok(Self {
            workspace,
            contents,
            window: 0..0,
            unread,
            stream: None,
        })
    }

    /// Where in the file the next byte is.
    #[inline]
    #[must_use]
    pub fn position(&self) -> u64 {
        self.unread.start - self.window.len() as u64
    }

    /// What [`fill_buf`](BufRead::fill_buf) last gave, less what has been consumed.
    #[inline]
    #[must_use]
    pub fn buffer(&self) -> &[u8] {
        if self.contents.compression == Compression::None {
            &self.workspace.lanes.current()[self.window.clone()]
        } else {
            &self.workspace.scratch()[self.window.clone()]
        }
    }

    /// Goes back to `position` in the file, if it is past that: to the start of a record whose read
    /// failed half way, for example.
    pub fn rewind_to(&mut self, position: u64) {
        self.unread.start = position.min(self.position());
        (self.window, self.stream) = (0..0, None);
    }

    #[cold]
    fn refill(&mut self) -> Result<(), DiskError> {
        self.window = 0..0;
        if self.unread.is_empty() {
            return Ok(());
        }
        let (contents, (scratch, lanes)) = (&self.contents, self.workspace.parts());
        let Range { start, end } = self.unread;
        let is_plain = contents.compression == Compression::None;
        let block = (start / BLOCK as u64) as usize;
        let stored_start = |block: usize| {
            block
                .checked_sub(1)
                .map_or(0, |last| contents.block_ends[last])
        };
        let mut stream = self.stream.take().unwrap_or_else(|| {
            lanes.abandon();
            Stream::new(if is_plain {
                start..end
            } else {
                stored_start(block)..stored_start(end.div_ceil(BLOCK as u64) as usize)
            })
        });

        self.window = if is_plain {
            stream.take(contents, lanes, usize::MAX)?
        } else {
            let (plain, stored) = scratch.split_at_mut(BLOCK);
            let stored = &mut stored[..(stored_start(block + 1) - stored_start(block)) as usize];
            let mut filled = 0;
            while filled < stored.len() {
                let piece = stream.take(contents, lanes, stored.len() - filled)?;
                stored[filled..][..piece.len()].copy_from_slice(&lanes.current()[piece.clone()]);
                filled += piece.len();
            }
            let in_block =
                |position: u64| (position - (block * BLOCK) as u64).min(BLOCK as u64) as usize;
            if !contents
                .compression
                .decompress(stored, &mut plain[..in_block(contents.len)])
            {
                return Err(contents.layout.damaged(stored_start(block)));
            }
            in_block(start)..in_block(end)
        };
        self.unread.start += self.window.len() as u64;
        self.stream = Some(stream);
        Ok(())
    }
}

impl<B: BorrowMut<SpillBuffer>> BufRead for SpillReader<B> {
    #[inline]
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.window.is_empty() {
            self.refill().map_err(Error::from)?;
        }
        Ok(self.buffer())
    }

    #[inline]
    fn consume(&mut self, len: usize) {
        self.window.start += len.min(self.window.len());
    }
}

impl<B: BorrowMut<SpillBuffer>> Read for SpillReader<B> {
    #[inline]
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let len = self.fill_buf()?.read(bytes)?;
        self.consume(len);
        Ok(len)
    }
}

impl<B: BorrowMut<SpillBuffer>> fmt::Debug for SpillReader<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SpillReader")
            .field("position", &self.position())
            .finish_non_exhaustive()
    }
}

/// Brings stored bytes from the disk.
struct Stream {
    /// What has not been taken from the current lane.
    window: Range<usize>,
    /// The wanted part of each lane that is being filled, oldest first.
    coming: VecDeque<Range<usize>>,
    unrequested: Range<u64>,
}

impl Stream {
    fn new(unrequested: Range<u64>) -> Self {
        Self {
            window: 0..0,
            coming: VecDeque::new(),
            unrequested,
        }
    }

    /// Where in the current lane the next bytes are, `most` of them or fewer.
    fn take(
        &mut self,
        contents: &Arc<Contents>,
        lanes: &mut Lanes,
        most: usize,
    ) -> Result<Range<usize>, DiskError> {
        if self.window.is_empty() {
            while !self.unrequested.is_empty() && lanes.take_idle() {
                let span = contents.layout.span(self.unrequested.clone(), lanes.size);
                let end = span.stored.end.min(self.unrequested.end);
                let in_lane = |position: u64| (position - span.stored.start) as usize;
                self.coming
                    .push_back(in_lane(self.unrequested.start)..in_lane(end));
                self.unrequested.start = end;
                let contents = contents.clone();
                lanes.start(self.unrequested.is_empty(), move |lane| {
                    contents.layout.read(&span, lane)
                });
            }
            lanes.finish_oldest()?;
            self.window = self
                .coming
                .pop_front()
                .expect("no more is taken than was asked for");
        }
        let taken = self.window.start..self.window.start + most.min(self.window.len());
        self.window.start = taken.end;
        Ok(taken)
    }
}
