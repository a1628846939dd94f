//! Whole lines in chunks that are charged to the pool, for any task that asks.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::{Deref, Range};
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use pagepool::{Reservation, TaskMemoryManager};

use super::generated::{Digest, Generator};

/// Room at the end of a chunk, for the rest of a line of ordinary length.
const SLACK: usize = 1 << 10;
/// Ten times a very large pool would fill the disk.
const MOST_GENERATED: usize = 10 << 30;

pub struct Input {
    reader: Mutex<BufReader<Box<dyn Read + Send>>>,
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
        limit: usize,
        tasks: usize,
        progress: ProgressBar,
    ) -> Result<Self> {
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

    pub fn next_chunk(&self, task: &TaskMemoryManager) -> Result<Option<Chunk>> {
        let mut charge = task.reserve(self.chunk_size)?;
        let mut bytes = vec![0; self.chunk_size];
        let failed = || format!("cannot read {}", self.name);

        let mut reader = self.reader.lock().unwrap();
        let len = reader
            .read(&mut bytes[..self.chunk_size - SLACK])
            .with_context(failed)?;
        bytes.truncate(len);
        while bytes.last().is_some_and(|&last| last != b'\n') {
            if bytes.len() == bytes.capacity() {
                let more = bytes.len() / 4;
                charge.grow(more).context("a line is too long")?;
                bytes.reserve_exact(more);
            }
            let mut room = reader
                .by_ref()
                .take((bytes.capacity() - bytes.len()) as u64);
            if room.read_until(b'\n', &mut bytes).with_context(failed)? == 0 {
                // As in `sort`, the last line needs no line feed.
                bytes.push(b'\n');
            }
        }
        drop(reader);

        self.bytes_read.fetch_add(bytes.len() as u64, Relaxed);
        self.progress.inc(bytes.len() as u64);
        let chunk = Chunk {
            bytes,
            _charge: charge,
        };
        if let Some(total) = &self.digest {
            let mut digest = Digest::default();
            chunk.lines().for_each(|line| digest.add(line, 1));
            total.lock().unwrap().merge(digest);
        }
        Ok((len > 0).then_some(chunk))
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
pub struct Chunk {
    bytes: Vec<u8>,
    _charge: Reservation,
}

impl Chunk {
    /// Where the lines are, without their line feeds.
    pub fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        let ends = memchr::memchr_iter(b'\n', &self.bytes);
        ends.scan(0, |start, end| Some(std::mem::replace(start, end + 1)..end))
    }

    pub fn lines(&self) -> impl Iterator<Item = &[u8]> {
        self.ranges().map(|range| &self.bytes[range])
    }
}

impl Deref for Chunk {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}
