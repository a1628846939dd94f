//! Spilling 1 GiB and reading it back, against plain I/O of the same pages with no checksums.

use std::fs::{File, OpenOptions};
use std::io::{BufRead, Read, Seek, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;

use anyhow::{Result, ensure};
use pagepool::Page;
use pagepool::spill::{SpillBuffer, SpillSpace};
use tempfile::TempDir;

use crate::measure::{Side, race_for};
use crate::spark::Spark;
use crate::table::{Table, Unit};
use crate::{GIB, MIB, ROOMY, pool};

const PAGE: usize = 16 * MIB;
const BUFFER: usize = 8 * MIB;

pub fn spill(table: &Table, _: &mut Spark) -> Result<()> {
    let (task, directory) = (pool(ROOMY)?.task("bench"), TempDir::new()?);
    let mut random = fastrand::Rng::with_seed(1);
    let mut pages = Vec::new();
    for _ in 0..GIB / PAGE {
        let mut page = task.allocate_page(PAGE)?.zeroed();
        random.fill(&mut page);
        pages.push(page);
    }

    let space = SpillSpace::builder().directory(directory.path()).build()?;
    let mut buffer = SpillBuffer::new(task.allocate_page(BUFFER)?);
    let ours = Side::new("pagepool", || {
        let mut writer = space.writer(&mut buffer)?;
        writer.write_pages(&pages)?;
        let file = writer.finish()?;
        let (mut reader, mut position) = (file.reader(&mut buffer)?, 0);
        while let bytes @ [_, ..] = reader.fill_buf()? {
            let len = spot_check(&pages, position, bytes)?;
            reader.consume(len);
            position += len;
        }
        ensure!(position == GIB);
        Ok(())
    });
    let plain = |name, direct| -> Result<Side<'_>> {
        let (pages, directory) = (&pages, directory.path());
        let mut buffer = task.allocate_page(BUFFER)?.zeroed();
        Ok(Side::new(name, move || {
            let flags = libc::O_TMPFILE | if direct { libc::O_DIRECT } else { 0 };
            let mut options = OpenOptions::new();
            let options = options.read(true).write(true).custom_flags(flags);
            round_trip(options.open(directory)?, direct, pages, &mut buffer)
        }))
    };
    let sides = [ours, plain("direct", true)?, plain("buffered", false)?];
    let [ours, peers @ ..] = race_for(7, sides)?;
    table
        .work("Spill 1 GiB and read it back", &ours, Unit::Rate(2 * GIB))
        .against(&peers, 0.9);
    Ok(())
}

fn round_trip(mut file: File, direct: bool, pages: &[Page], buffer: &mut [u8]) -> Result<()> {
    pages.iter().try_for_each(|page| file.write_all(page))?;
    if !direct {
        // The bytes must reach the disk, and come back from it.
        file.sync_data()?;
        // SAFETY: the descriptor is open, and the advice changes no byte.
        let error =
            unsafe { libc::posix_fadvise(file.as_raw_fd(), 0, 0, libc::POSIX_FADV_DONTNEED) };
        ensure!(error == 0, "cannot drop the file from the page cache");
    }
    file.rewind()?;
    let mut position = 0;
    while position < GIB {
        file.read_exact(buffer)?;
        position += spot_check(pages, position, buffer)?;
    }
    Ok(())
}

/// Compares the first of `bytes` with what was written at `position`, and returns their number.
fn spot_check(pages: &[Page], position: usize, bytes: &[u8]) -> Result<usize> {
    ensure!(bytes[0] == pages[position / PAGE][position % PAGE]);
    Ok(bytes.len())
}
