//! Spill files: quotas, crashes, directories and the page cache.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{env, fs};

use pagepool::operators::{Bytewise, ExternalSorter};
use pagepool::spill::{SpillBuffer, SpillFile, SpillSpace};
use pagepool::{DiskError, Error, MemoryPool, Policy};
use tempfile::TempDir;

use crate::common::{KIB, MIB, builder, with_pool};

pub(crate) fn directory() -> TempDir {
    tempfile::tempdir_in("/var/tmp").unwrap()
}

/// The files that the process `pid` has open in `directory`.
pub(crate) fn open_files(pid: u32, directory: &Path) -> Vec<PathBuf> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
    let is_inside =
        |path: &PathBuf| fs::read_link(path).is_ok_and(|file| file.starts_with(directory));
    descriptors
        .map(|entry| entry.path())
        .filter(is_inside)
        .collect()
}

#[track_caller]
fn cause(error: &Error) -> &DiskError {
    match error.root_cause() {
        Error::Disk(error) => error,
        other => panic!("expected a disk error, got {other:?}"),
    }
}

fn read(file: &SpillFile) -> pagepool::Result<Vec<u8>> {
    let task = MemoryPool::builder().limit(64 * MIB).build()?.task("read");
    let mut page = task.allocate_page(file.len() as usize)?;
    file.copy_to(&mut page).map(|()| page.to_vec())
}

/// A space on a disk that is full at the `n`th write from now, where `n` is set in the counter.
fn filling_space(quota: usize) -> (SpillSpace, Arc<AtomicUsize>) {
    let countdown = Arc::new(AtomicUsize::new(0));
    let left = countdown.clone();
    let hook =
        move |_: pagepool::spill::Transfer<'_>| match left
            .fetch_update(SeqCst, SeqCst, |n| n.checked_sub(1))
        {
            Ok(1) => Err(io::ErrorKind::StorageFull.into()),
            _ => Ok(()),
        };
    (
        SpillSpace::builder()
            .quota(quota as u64)
            .fault_hook(hook)
            .build()
            .unwrap(),
        countdown,
    )
}

#[test]
fn failed_writes_use_up_no_quota() {
    let (space, countdown) = filling_space(1000 * KIB);
    // Misaligned, so that each goes out in several writes.
    let ones = vec![1; MIB];
    let bytes = |kib: usize| &ones[1..][..kib * KIB];
    let kept = space.write_file(bytes(400)).unwrap();
    for round in 0..100 {
        let error = space.write_file(bytes(700)).unwrap_err();
        assert!(
            matches!(cause(&error), DiskError::QuotaExceeded { .. }),
            "{error}"
        );
        countdown.store(1 + round % 4, SeqCst);
        let error = space.write_file(bytes(500)).unwrap_err();
        assert!(matches!(cause(&error), DiskError::Full { .. }), "{error}");
        assert_eq!(space.used(), 400 * KIB as u64);
    }
    drop(kept);
    assert_eq!(
        read(&space.write_file(bytes(1000)).unwrap()).unwrap(),
        bytes(1000)
    );
}

#[test]
fn records_whose_spill_failed_are_still_sorted() {
    with_pool(builder(Policy::Cooperative, MIB), |pool| {
        let (space, countdown) = filling_space(usize::MAX);
        let mut sorter = ExternalSorter::new(&pool.task("sort"), "rows", &space, Bytewise);
        let record = |number: u32| format!("a long shared beginning {number:0100}");
        let mut failures = 0;
        countdown.store(2, SeqCst);
        for number in (0..10_000).rev() {
            if let Err(error) = sorter.push(record(number).as_bytes()) {
                assert!(matches!(cause(&error), DiskError::Full { .. }), "{error}");
                assert_eq!(space.used(), 0);
                failures += 1;
                sorter.push(record(number).as_bytes()).unwrap();
            }
        }
        let mut sorted = sorter.finish().unwrap();
        for number in 0..10_000 {
            assert_eq!(
                sorted.next_record().unwrap(),
                Some(record(number).as_bytes())
            );
        }
        assert_eq!(failures, 1);
    });
}

#[test]
fn a_bad_directory_is_reported_when_the_space_is_built() {
    let build = |path: &str| {
        SpillSpace::builder()
            .directory("/var/tmp")
            .directory(path)
            .build()
    };
    let error = build("/dev/shm").unwrap_err();
    assert!(
        matches!(cause(&error), DiskError::RamBacked { .. })
            && error.to_string().contains("/dev/shm")
    );
    // Not even root can create a file in the second.
    for path in ["/var/tmp/no such directory", "/proc"] {
        let error = build(path).unwrap_err();
        assert!(
            matches!(cause(&error), DiskError::Directory { .. })
                && error.to_string().contains(path)
        );
    }
    let space = SpillSpace::builder()
        .directory("/dev/shm")
        .allow_ram(true)
        .build()
        .unwrap();
    assert_eq!(read(&space.write_file(b"run").unwrap()).unwrap(), b"run");
}

/// It finds its files through the process's descriptors.
#[test]
fn process_files_are_private_spread_over_directories_and_shrink_when_dropped() {
    let directories = [directory(), directory()];
    let space = directories
        .iter()
        .fold(SpillSpace::builder(), |space, path| {
            space.directory(path.path())
        });
    let space = space.max_descriptors(3).build().unwrap();
    let files = [0; 2].map(|_| space.write_file(&vec![1; MIB]).unwrap());
    let metadata = || {
        directories.each_ref().map(|directory| {
            assert_eq!(fs::read_dir(directory).unwrap().count(), 0);
            let [path] = &open_files(std::process::id(), directory.path())[..] else {
                panic!("one each")
            };
            fs::metadata(path).unwrap()
        })
    };
    assert!(
        metadata()
            .iter()
            .all(|file| file.mode() & 0o77 == 0 && file.blocks() * 512 >= MIB as u64)
    );
    drop(files);
    assert!(
        metadata()
            .iter()
            .all(|file| file.blocks() * 512 <= 64 * KIB as u64)
    );
}

/// It finds its file through the process's descriptors.
#[test]
fn process_a_file_that_is_changed_or_cut_short_says_so() {
    let directory = directory();
    let space = SpillSpace::builder()
        .directory(directory.path())
        .max_descriptors(1)
        .build()
        .unwrap();
    let file = space.write_file(&vec![1; 100 * KIB]).unwrap();
    let path = &open_files(std::process::id(), directory.path())[0];
    let raw = fs::OpenOptions::new().write(true).open(path).unwrap();
    raw.write_all_at(&[2], 40 * KIB as u64).unwrap();
    assert!(matches!(
        cause(&read(&file).unwrap_err()),
        DiskError::Damaged { offset: 32768, .. }
    ));
    raw.set_len(8 * KIB as u64).unwrap();
    assert!(matches!(
        cause(&read(&file).unwrap_err()),
        DiskError::Truncated { .. }
    ));
}

/// It starts this test program again, as the processes that spill.
#[test]
fn process_a_killed_process_leaves_nothing_and_harms_nobody() {
    const CHILD: &str = "PAGEPOOL_TEST_SPILL_TO";
    if let Some(path) = env::var_os(CHILD) {
        let space = SpillSpace::builder().directory(path).build().unwrap();
        let file = space.write_file(&vec![7; 2 * MIB]).unwrap();
        println!("spilled");
        io::stdin().read_to_end(&mut Vec::new()).unwrap();
        return assert!(read(&file).unwrap() == vec![7; 2 * MIB]);
    }

    let directory = directory();
    fs::write(directory.path().join("unrelated"), "kept").unwrap();
    let start = || -> Child {
        let mut command = Command::new(env::current_exe().unwrap());
        command
            .args(["process_a_killed_process", "--nocapture"])
            .env(CHILD, directory.path());
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().ends_with("spilled")));
        child
    };
    let (mut doomed, mut survivor) = (start(), start());
    // The kernel frees a file that has no links when its last descriptor closes.
    let files = open_files(doomed.id(), directory.path());
    assert!(
        !files.is_empty()
            && files
                .iter()
                .all(|path| fs::metadata(path).unwrap().nlink() == 0)
    );
    doomed.kill().unwrap();
    doomed.wait().unwrap();
    assert!(start().wait().unwrap().success());
    assert!(survivor.wait().unwrap().success());
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
    assert_eq!(
        fs::read(directory.path().join("unrelated")).unwrap(),
        b"kept"
    );
}

/// It asks the kernel about the process's own files.
#[test]
fn process_spilled_data_stays_out_of_the_page_cache() {
    for direct in [true, false] {
        let directory = directory();
        let space = SpillSpace::builder()
            .directory(directory.path())
            .direct_io(direct)
            .build()
            .unwrap();
        let task = MemoryPool::builder()
            .limit(MIB)
            .build()
            .unwrap()
            .task("merge");
        let mut buffer = SpillBuffer::new(task.allocate_page(MIB).unwrap());
        let files = [0; 8].map(|_| {
            let mut writer = space.writer(&mut buffer).unwrap();
            writer.write_all(&vec![1; 4 * MIB]).unwrap();
            writer.finish().unwrap()
        });
        assert!(cached_bytes(directory.path()) < MIB);
        for file in &files {
            io::copy(&mut file.reader(&mut buffer).unwrap(), &mut io::sink()).unwrap();
        }
        assert!(cached_bytes(directory.path()) < MIB);
    }
}

#[allow(unsafe_code)]
fn cached_bytes(directory: &Path) -> usize {
    let page_size = rustix::param::page_size();
    let cached = |path: &PathBuf| {
        // SAFETY: the mapping is never read, so a change to the file cannot be seen.
        let map = unsafe { memmap2::Mmap::map(&fs::File::open(path).unwrap()) }.unwrap();
        let mut resident = vec![0; map.len().div_ceil(page_size)];
        // SAFETY: `resident` has a byte for each page of the mapping.
        let status = unsafe {
            libc::mincore(
                map.as_ptr().cast_mut().cast(),
                map.len(),
                resident.as_mut_ptr(),
            )
        };
        assert_eq!(status, 0);
        resident.iter().filter(|&&page| page & 1 == 1).count() * page_size
    };
    open_files(std::process::id(), directory)
        .iter()
        .map(cached)
        .sum()
}
