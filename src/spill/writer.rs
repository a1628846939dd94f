//! Writes one spill file.

use std::borrow::BorrowMut;
use std::io::{self, IoSlice};
use std::{fmt, panic, thread};

use super::file::Contents;
use super::lanes::{Lanes, Workspace};
use super::layout::Layout;
use super::{BLOCK, Compression, SECTOR, SLOT, SpillBuffer, SpillFile};
use crate::error::{DiskError, Result};
use crate::page::Page;

/// A smaller page is copied, as an extent of its own would make reads small.
const SMALLEST_UNCOPIED: usize = 256 << 10;
/// Two slices for each stay under the 1,024 that one `pwritev` takes.
const MOST_PAGES_AT_ONCE: usize = 256;

/// Writes a [`SpillFile`]. Dropping it before [`finish`](Self::finish) gives its disk space back.
///
/// Writes end in the background, so a failure may show at any later call. Keep the data until
/// `finish` has succeeded. The errors of [`io::Write`] convert back into [`Error`](crate::Error).
#[must_use = "nothing is kept unless the writer is finished"]
pub struct SpillWriter<B: BorrowMut<SpillBuffer> = SpillBuffer> {
    /// Before `contents`, so that no write is still running when its slots are given back.
    workspace: Workspace<B>,
    contents: Contents,
    /// The bytes that wait in the current lane.
    staged: usize,
    /// Set across each call that can leave a gap, and so left set by an error or a panic.
    broken: bool,
}

impl<B: BorrowMut<SpillBuffer>> SpillWriter<B> {
    pub(super) fn new(contents: Contents, buffer: B) -> Result<Self> {
        let mut workspace = contents.workspace(buffer)?;
        workspace.lanes.take_idle();
        Ok(Self {
            workspace,
            contents,
            staged: 0,
            broken: false,
        })
    }

    /// The bytes written so far.
    #[inline]
    #[must_use]
    pub fn position(&self) -> u64 {
        self.contents.len
    }

    fn guarded(&mut self, write: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if self.broken {
            return Err(DiskError::Abandoned.into());
        }
        self.broken = true;
        write(self)?;
        self.broken = false;
        Ok(())
    }

    /// The scratch space, and the stream of stored bytes.
    fn parts(&mut self) -> (&mut [u8], Stream<'_>) {
        let (scratch, lanes) = self.workspace.parts();
        let (layout, staged) = (&mut self.contents.layout, &mut self.staged);
        (
            scratch,
            Stream {
                lanes,
                layout,
                staged,
            },
        )
    }

    fn copy(&mut self, mut bytes: &[u8]) -> Result<()> {
        if self.contents.compression == Compression::None {
            self.contents.len += bytes.len() as u64;
            return self.parts().1.append(bytes);
        }
        while !bytes.is_empty() {
            let filled = (self.contents.len % BLOCK as u64) as usize;
            let (head, rest) = bytes.split_at(bytes.len().min(BLOCK - filled));
            self.parts().0[filled..][..head.len()].copy_from_slice(head);
            self.contents.len += head.len() as u64;
            if filled + head.len() == BLOCK {
                self.compress(BLOCK)?;
            }
            bytes = rest;
        }
        Ok(())
    }

    /// Stores the block of `len` bytes that is at the start of the scratch space.
    fn compress(&mut self, len: usize) -> Result<()> {
        let compression = self.contents.compression;
        let (scratch, mut stream) = self.parts();
        let (plain, rest) = scratch.split_at_mut(BLOCK);
        stream.append(compression.compress(&plain[..len], rest))?;
        let end = self.contents.layout.len + self.staged as u64;
        self.contents.block_ends.push(end);
        Ok(())
    }

    /// Writes what is in `pages`, one after another. Large, uncompressed pages from
    /// [`Mmap`](crate::alloc::Mmap) go to the disk in vectored writes, with no copy.
    ///
    /// # Errors
    ///
    /// As for [`finish`](Self::finish).
    pub fn write_pages<'a>(&mut self, pages: impl IntoIterator<Item = &'a Page>) -> Result<()> {
        self.write_slices(&Vec::from_iter(pages.into_iter().map(|page| &page[..])))
    }

    pub(super) fn write_slices(&mut self, slices: &[&[u8]]) -> Result<()> {
        let plain = self.contents.compression == Compression::None;
        let goes_uncopied = |slice: &[u8]| {
            plain
                && slice.len() >= SMALLEST_UNCOPIED
                && slice.as_ptr().addr().is_multiple_of(SECTOR)
        };
        let at_once = MOST_PAGES_AT_ONCE.min(self.workspace.lanes.size / SECTOR);
        let alike = slices.chunk_by(|a, b| goes_uncopied(a) == goes_uncopied(b));
        self.guarded(|writer| {
            alike
                .flat_map(|slices| slices.chunks(at_once))
                .try_for_each(|slices| {
                    if !goes_uncopied(slices[0]) {
                        return slices.iter().try_for_each(|slice| writer.copy(slice));
                    }
                    writer.contents.len +=
                        slices.iter().map(|slice| slice.len() as u64).sum::<u64>();
                    writer.parts().1.append_uncopied(slices)
                })
        })
    }

    /// Waits until everything has been written.
    ///
    /// # Errors
    ///
    /// [`Error::Disk`](crate::Error::Disk) with [`DiskError::QuotaExceeded`], [`DiskError::Full`] or
    /// [`DiskError::Write`], or with [`DiskError::Abandoned`] if an earlier call returned one.
    pub fn finish(mut self) -> Result<SpillFile> {
        self.guarded(|writer| {
            let filled = (writer.contents.len % BLOCK as u64) as usize;
            if writer.contents.compression != Compression::None && filled > 0 {
                writer.compress(filled)?;
            }
            writer.parts().1.drain()
        })?;
        Ok(SpillFile::new(self.contents))
    }
}

impl<B: BorrowMut<SpillBuffer>> io::Write for SpillWriter<B> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        let end = self.staged + bytes.len();
        if self.contents.compression == Compression::None
            && !self.broken
            && let Some(room) = self.workspace.lanes.current_mut().get_mut(self.staged..end)
        {
            room.copy_from_slice(bytes);
            self.staged = end;
            self.contents.len += bytes.len() as u64;
            return Ok(());
        }
        Ok(self.guarded(|writer| writer.copy(bytes))?)
    }

    /// Does nothing: no byte can be read before [`finish`](Self::finish).
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<B: BorrowMut<SpillBuffer>> fmt::Debug for SpillWriter<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SpillWriter")
            .field("position", &self.position())
            .finish_non_exhaustive()
    }
}

/// Takes stored bytes to the disk.
struct Stream<'a> {
    lanes: &'a mut Lanes,
    layout: &'a mut Layout,
    staged: &'a mut usize,
}

impl Stream<'_> {
    fn append(&mut self, mut bytes: &[u8]) -> Result<()> {
        loop {
            let room = &mut self.lanes.current_mut()[*self.staged..];
            let (head, rest) = bytes.split_at(bytes.len().min(room.len()));
            room[..head.len()].copy_from_slice(head);
            *self.staged += head.len();
            if rest.is_empty() {
                return Ok(());
            }
            self.send(false)?;
            if !self.lanes.take_idle() {
                self.lanes.finish_oldest()?;
            }
            bytes = rest;
        }
    }

    fn send(&mut self, last: bool) -> Result<()> {
        let len = std::mem::take(self.staged);
        let offset = self.layout.place(len)?;
        self.layout.checksum(&self.lanes.current()[..len]);
        let container = self.layout.container.clone();
        self.lanes.start(last, move |lane| {
            container.write(
                offset,
                &mut [IoSlice::new(&lane[..len.next_multiple_of(SECTOR)])],
            )
        });
        Ok(())
    }

    fn drain(&mut self) -> Result<()> {
        if *self.staged > 0 {
            self.send(true)?;
        }
        while self.lanes.finish_oldest()? {}
        Ok(())
    }

    /// Each slice is aligned, and the lane has a sector for the ragged end of each.
    fn append_uncopied(&mut self, slices: &[&[u8]]) -> Result<()> {
        self.drain()?;
        let pieces = || slices.iter().flat_map(|slice| slice.chunks(SLOT));
        let mut sectors = self.lanes.current_mut().chunks_exact_mut(SECTOR);
        let mut writes: Vec<(u64, Vec<IoSlice<'_>>)> = Vec::new();
        let mut end = u64::MAX;
        for piece in pieces() {
            let offset = self.layout.place(piece.len())?;
            let (whole, ragged) = piece.split_at(piece.len() / SECTOR * SECTOR);
            let mut parts = vec![IoSlice::new(whole)];
            if !ragged.is_empty() {
                let sector = sectors.next().expect("there is one for each slice");
                sector[..ragged.len()].copy_from_slice(ragged);
                parts.push(IoSlice::new(sector));
            }
            match writes.last_mut() {
                Some((_, adjacent)) if offset == end => adjacent.extend(parts),
                _ => writes.push((offset, parts)),
            }
            end = offset + piece.len().next_multiple_of(SECTOR) as u64;
        }

        // The slices are borrowed, so the space's own threads cannot take them.
        let container = self.layout.container.clone();
        let write = || {
            writes
                .iter_mut()
                .try_for_each(|(offset, parts)| container.write(*offset, parts))
        };
        thread::scope(|scope| {
            let writing = thread::Builder::new().spawn_scoped(scope, write)?;
            pieces().for_each(|piece| self.layout.checksum(piece));
            Ok(writing
                .join()
                .unwrap_or_else(|payload| panic::resume_unwind(payload))?)
        })
    }
}
