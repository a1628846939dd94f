//! Memory that stayed charged after a failure.

use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Poll, Waker};

use pagepool::alloc::{Allocator, Allowance, Block, Heap};
use pagepool::spill::{SpillBuffer, SpillSpace};
use pagepool::{Error, MemoryPool, Result};

use crate::common::scripted::scripted;
use crate::common::stepped::inline;
use crate::common::{MIB, assert_empty, hoard, with_pool};

/// Fails its first `failures` calls.
#[derive(Debug)]
struct Flaky {
    failures: usize,
    calls: Arc<AtomicUsize>,
}

// SAFETY: every block is the heap allocator's.
#[allow(unsafe_code)]
unsafe impl Allocator for Flaky {
    fn allocate(&self, size: usize, allowance: &Allowance) -> io::Result<Block> {
        if self.calls.fetch_add(1, SeqCst) < self.failures {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        Heap.allocate(size, allowance)
    }

    unsafe fn free(&self, block: Block) {
        // SAFETY: the caller says that it came from `allocate`.
        unsafe { Heap.free(block) }
    }
}

#[test]
fn an_allocator_that_fails_is_tried_twice_and_the_grant_is_returned() {
    for failures in [usize::MAX, 1] {
        let calls = Arc::<AtomicUsize>::default();
        let allocator = Flaky {
            failures,
            calls: calls.clone(),
        };
        with_pool(inline(64 * MIB).allocator(allocator), move |pool| {
            let task = pool.task("task");
            let _rows = hoard(&task, "rows", 8 * MIB);
            match task.allocate_page(MIB) {
                Ok(_page) => assert_eq!((failures, pool.used()), (1, 9 * MIB)),
                Err(error) => {
                    assert!(matches!(error, Error::Allocation { size: MIB, .. }));
                    assert_eq!((failures, pool.used()), (usize::MAX, 8 * MIB));
                }
            }
            assert_eq!(calls.load(SeqCst), 2);
        });
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mishap {
    Error,
    Panic,
    Cancellation,
}

const MISHAPS: [Mishap; 3] = [Mishap::Error, Mishap::Panic, Mishap::Cancellation];

/// Panics without running the hook, which would print.
fn unwind() -> ! {
    panic::resume_unwind(Box::new(()))
}

/// Sets a task up step by step, and meets with `mishap` after `steps` of them.
async fn set_up(pool: &MemoryPool, space: &SpillSpace, steps: usize, mishap: Mishap) -> Result<()> {
    let mut done = 0;
    let mut step = async || {
        done += 1;
        match mishap {
            _ if done <= steps => Ok(()),
            Mishap::Error => Err(io::Error::other("set-up failed")),
            Mishap::Panic => unwind(),
            Mishap::Cancellation => std::future::pending().await,
        }
    };
    let task = pool.task("task");
    step().await?;
    let mut consumer = hoard(&task, "rows", 0);
    let mut guard = consumer.lock_async().await?;
    let mut pages = Vec::new();
    for _ in 0..3 {
        step().await?;
        pages.push(guard.allocate_page_async(MIB).await?);
    }
    step().await?;
    let mut writer = space.writer(SpillBuffer::new(task.allocate_page(SpillBuffer::MIN_SIZE)?))?;
    writer.write_all(b"rows")?;
    step().await?;
    let _file = writer.finish()?;
    Ok(step().await?)
}

#[test]
fn a_task_that_fails_after_any_step_leaves_nothing_behind() {
    with_pool(inline(16 * MIB), |pool| {
        let space = SpillSpace::builder().allow_ram(true).build().unwrap();
        for round in 0..1050 {
            let (steps, mishap) = (round % 7, MISHAPS[round % 3]);
            let ended = panic::catch_unwind(AssertUnwindSafe(|| {
                pin!(set_up(pool, &space, steps, mishap))
                    .poll(&mut Context::from_waker(Waker::noop()))
            }));
            let met = match ended {
                Ok(Poll::Ready(Err(Error::Io(_)))) => Mishap::Error,
                Ok(Poll::Pending) => Mishap::Cancellation,
                Err(_) => Mishap::Panic,
                other => panic!("{other:?}"),
            };
            assert_eq!((met, space.used()), (mishap, 0));
            assert_empty(pool);
        }
        assert!(pool.task("next").try_reserve(16 * MIB).is_ok());
    });
}

#[test]
fn a_spill_that_is_cut_short_gives_its_true_cause_and_blocks_nobody_later() {
    for mishap in MISHAPS {
        with_pool(inline(8 * MIB), move |pool| {
            let space = SpillSpace::builder().allow_ram(true).build().unwrap();
            let (holders, asker) = (pool.task("holders"), pool.task("a"));
            let (disk, doomed, mut first_time) = (space.clone(), asker.clone(), true);
            let mut first = scripted(&holders, "first", 4 * MIB, move |held, request| {
                held.shrink(SpillBuffer::MIN_SIZE)?;
                let page = request.account().allocate_page(SpillBuffer::MIN_SIZE)?;
                let mut writer = disk.writer(SpillBuffer::new(page))?;
                writer.write_all(&vec![1; 2 * SpillBuffer::MIN_SIZE])?;
                assert!(disk.used() > 0);
                match mishap {
                    _ if !std::mem::take(&mut first_time) => held.shrink(held.size()),
                    Mishap::Error => Err(io::Error::from(io::ErrorKind::BrokenPipe).into()),
                    Mishap::Panic => unwind(),
                    Mishap::Cancellation => {
                        doomed.cancel();
                        Ok(())
                    }
                }
            });
            // The second holder cannot help until the first request has ended.
            let second = holders.reserve(4 * MIB).unwrap();

            let error = asker.reserve(4 * MIB).unwrap_err();
            let cause = match error.root_cause() {
                Error::Io(error) if error.kind() == io::ErrorKind::BrokenPipe => Mishap::Error,
                Error::Poisoned(_) => Mishap::Panic,
                Error::Cancelled { .. } => Mishap::Cancellation,
                other => panic!("{other}"),
            };
            assert_eq!((cause, space.used()), (mishap, 0));

            let mut spillable = hoard(&holders, "second", 0);
            spillable.lock().unwrap().held.merge(second).unwrap();
            let mut next = pool.task("b").reserve(4 * MIB).unwrap();
            if mishap == Mishap::Panic {
                assert!(matches!(first.lock(), Err(Error::Poisoned(_))));
            } else {
                next.grow(4 * MIB).unwrap();
            }
        });
    }
}
