//! Whole lines in chunks that are charged to the pool, for any task that asks.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::{Deref, Range};
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use pagepool::{MemoryPool, Page, TaskMemoryManager};

use super::generated::{Digest, Generator};

/// Room at the end of a chunk, for the rest of a line of ordinary length.
const SLACK: usize = 1 << 10;
/// Ten times a very large pool would fill the disk.
const MOST_GENERATED: usize = 10 << 30;

pub struct Input {
    reader: Mutex<BufReader<Box<dyn Read + Send>>>,
    pool: MemoryPool,
    name: String,
    chunk_size: usize,
    bytes_read: AtomicU64,
    /// Of the lines handed out, if they are generated.
    digest: Option<Mutex<Digest>>,
    progress: ProgressBar,
}

impl Input {
    pub fn open(
        path: Option<&Path>,
        pool: &MemoryPool,
        tasks: usize,
        progress: ProgressBar,
    ) -> Result<Self> {
        let limit = pool.limit();
        let name = format!("{:?}", path.unwrap_or(Path::new("generated lines")));
        let source: Box<dyn Read + Send> = match path {
            None => {
                let len = limit.saturating_mul(10).min(MOST_GENERATED) as u64;
                progress.set_length(len);
                Box::new(Generator::new(len))
            }
            Some(path) if path == "-" => Box::new(io::stdin()),
            Some(path) => {
                let file = File::open(path).with_context(|| format!("cannot read {name}"))?;
                progress.set_length(file.metadata()?.len());
                Box::new(file)
            }
        };
        Ok(Self {
            reader: Mutex::new(BufReader::with_capacity(SLACK, source)),
            pool: pool.clone(),
            name,
            chunk_size: (limit / tasks / 32).clamp(4 << 10, 256 << 10),
            bytes_read: AtomicU64::new(0),
            digest: path.is_none().then(Mutex::default),
            progress,
        })
    }

    pub fn is_generated(&self) -> bool {
        self.digest.is_some()
    }

    pub fn bytes_read(&self) -> u64 {
        self.bytes_read.load(Relaxed)
    }

    /// The next lines, in a page that is charged to `task`.
    pub fn next_chunk(&self, task: &TaskMemoryManager) -> Result<Option<Chunk>> {
        // The pool cannot see this lock, so whoever waits for it must hold nothing unspillable.
        let mut reader = self.reader.lock().unwrap();
        let failed = || format!("cannot read {}", self.name);
        let mut page = task.allocate_page(self.chunk_size)?.zeroed();
        let (mut filled, wanted) = (0, page.len() - SLACK);
        while let len @ 1.. = reader
            .read(&mut page[filled..wanted])
            .with_context(failed)?
        {
            filled += len;
            if filled == wanted {
                break;
            }
        }
        page.truncate(filled);
        let mut long_line = None;
        while page.last().is_some_and(|&last| last != b'\n') {
            let ahead = reader.fill_buf().with_context(failed)?;
            let rest = ahead.split_inclusive(|&byte| byte == b'\n').next();
            // As in `sort`, the last line needs no line feed.
            let (rest, consumed) = rest.map_or((&b"\n"[..], 0), |rest| (rest, rest.len()));
            if rest.len() > page.remaining() {
                // A task that holds nothing else is refused at once if the line can never fit.
                let owner = long_line.get_or_insert_with(|| self.pool.task("long line"));
                let larger = owner.allocate_page(page.capacity() / 2 * 3);
                let mut larger = larger.context("a line is too long for --memory")?;
                larger.append(&page)?;
                page = larger;
            }
            page.append(rest)?;
            reader.consume(consumed);
        }
        drop(reader);
        if long_line.is_some() {
            task.account("long line").adopt_page(&mut page)?;
        }

        self.bytes_read.fetch_add(page.len() as u64, Relaxed);
        self.progress.inc(page.len() as u64);
        let chunk = Chunk(page);
        if let Some(total) = &self.digest {
            let mut digest = Digest::default();
            chunk.lines().for_each(|line| digest.add(line, 1));
            total.lock().unwrap().merge(digest);
        }
        Ok((filled > 0).then_some(chunk))
    }

    /// If the lines were generated, checks that `output` is of the same ones.
    pub fn check(&self, output: Digest) -> Result<()> {
        let agrees = self
            .digest
            .as_ref()
            .is_none_or(|input| *input.lock().unwrap() == output);
        ensure!(agrees, "the output does not have the lines of the input");
        Ok(())
    }
}

/// Lines that each end in a line feed.
pub struct Chunk(Page);

impl Chunk {
    /// Where the lines are, without their line feeds.
    pub fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        let ends = memchr::memchr_iter(b'\n', &self.0);
        ends.scan(0, |start, end| Some(std::mem::replace(start, end + 1)..end))
    }

    pub fn lines(&self) -> impl Iterator<Item = &[u8]> {
        self.ranges().map(|range| &self.0[range])
    }
}

impl Deref for Chunk {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}
