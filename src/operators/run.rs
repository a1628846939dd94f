//! Sorted frames on disk.

use std::io::{BufRead, Read};
use std::ops::Range;

use super::records::{HEADER, first_frame, frame_size};
use crate::Result;
use crate::spill::{SpillBuffer, SpillFile, SpillReader};

/// A buffer for moving `bytes`: enough for large transfers, yet small beside the data.
pub(super) fn buffer_size_for(bytes: usize) -> usize {
    const LARGEST: usize = 4 << 20;
    1 << (bytes / 12).clamp(SpillBuffer::MIN_SIZE, LARGEST).ilog2()
}

#[derive(Clone)]
pub(super) struct Run {
    pub(super) file: SpillFile,
    /// The frames that have not been read out.
    pub(super) unread: Range<u64>,
    pub(super) largest_frame: usize,
}

impl Run {
    pub(super) fn new(file: SpillFile, largest_frame: usize) -> Self {
        let unread = 0..file.len();
        Self {
            file,
            unread,
            largest_frame,
        }
    }

    pub(super) fn len(&self) -> usize {
        (self.unread.end - self.unread.start) as usize
    }

    /// The smallest buffer that a cursor works in.
    pub(super) fn least_buffer(&self) -> usize {
        SpillBuffer::MIN_SIZE + self.largest_frame
    }

    /// The largest buffer that is worth having.
    pub(super) fn best_buffer(&self) -> usize {
        buffer_size_for(self.len()) + self.largest_frame
    }
}

/// A run, open at its first unread frame.
pub(super) struct Cursor {
    /// It stays right whatever fails, so a cursor can be closed and opened again.
    pub(super) run: Run,
    reader: SpillReader,
    /// Holds the frame if that straddles two reads.
    scratch: SpillBuffer,
    in_scratch: bool,
    /// Zero at the end.
    frame_size: usize,
}

impl Cursor {
    pub(super) fn open(run: Run, mut buffer: SpillBuffer) -> Result<Self> {
        let scratch = buffer.split(run.largest_frame);
        let reader = run.file.range_reader(run.unread.clone(), buffer)?;
        let mut cursor = Self {
            run,
            reader,
            scratch,
            in_scratch: false,
            frame_size: 0,
        };
        cursor.fetch()?;
        Ok(cursor)
    }

    #[inline(always)] // A merge calls it twice for each record.
    pub(super) fn frame(&self) -> Option<&[u8]> {
        let bytes = if self.in_scratch {
            &self.scratch
        } else {
            self.reader.buffer()
        };
        (self.frame_size > 0).then(|| &bytes[..self.frame_size])
    }

    /// After a failure there is no frame, and calling this again fetches the same one.
    #[inline]
    pub(super) fn advance(&mut self) -> Result<()> {
        self.run.unread.start += self.frame_size as u64;
        if !std::mem::take(&mut self.in_scratch) {
            self.reader.consume(self.frame_size);
        }
        match first_frame(self.reader.buffer()) {
            Some(frame) => self.frame_size = frame.len(),
            None => self.fetch()?,
        }
        Ok(())
    }

    #[cold]
    fn fetch(&mut self) -> Result<()> {
        self.frame_size = 0;
        if let Some(frame) = first_frame(self.reader.fill_buf()?) {
            self.frame_size = frame.len();
        } else if !self.run.unread.is_empty() {
            self.frame_size = self
                .copy_frame()
                .inspect_err(|_| self.reader.rewind_to(self.run.unread.start))?;
            self.in_scratch = true;
        }
        Ok(())
    }

    fn copy_frame(&mut self) -> Result<usize> {
        self.reader.read_exact(&mut self.scratch[..HEADER])?;
        let size = frame_size(&self.scratch).expect("the header has just been read");
        self.reader.read_exact(&mut self.scratch[HEADER..size])?;
        Ok(size)
    }
}
