//! The pool runs its users' code with no lock held, and survives whatever that code does.
#![allow(unsafe_code)] // To implement an allocator and a waker.

mod common;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::panic::{self, AssertUnwindSafe};
use std::pin::pin;
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Poll, RawWaker, RawWakerVTable, Wake, Waker};
use std::time::Duration;
use std::{error, fmt, io, ptr};

use common::{Hoard, builder, hoard, watchdog, with_pool};
use pagepool::alloc::{Allocator, Allowance, Block, Heap};
use pagepool::report::Event;
use pagepool::{
    Consumer, Error, Evict, EvictRequest, MemoryPool, Policy, PoolBuilder, Reservation, Result,
    Spill, SpillRequest,
};

fn pool() -> PoolBuilder {
    builder(Policy::Cooperative, 100)
}

/// Calls back into the pool from each place where user code runs, which hangs if a lock is held.
struct Visits {
    pool: Mutex<Option<MemoryPool>>,
    places: Mutex<BTreeSet<&'static str>>,
}

impl Visits {
    fn enter(&self, place: &'static str) {
        // The calls below come back here.
        thread_local!(static INSIDE: Cell<bool> = const { Cell::new(false) });
        let pool = self.pool.lock().unwrap().clone();
        if let Some(pool) = pool
            && !INSIDE.replace(true)
        {
            let _ = pool.snapshot();
            drop(pool.listen(|_: Event<'_>| {}));
            drop(pool.unmanaged(|| 0).unwrap());
            self.places.lock().unwrap().insert(place);
            INSIDE.set(false);
        }
    }
}

/// Static, as the timer's thread may keep a waker after the test.
static VISITS: Visits = Visits {
    pool: Mutex::new(None),
    places: Mutex::new(BTreeSet::new()),
};

/// A waker that sees each clone and drop, where one made from an `Arc` sees only the last drop.
static WAKER: RawWakerVTable = RawWakerVTable::new(
    |data| {
        VISITS.enter("clone waker");
        RawWaker::new(data, &WAKER)
    },
    |_| VISITS.enter("wake"),
    |_| VISITS.enter("wake"),
    |_| VISITS.enter("drop waker"),
);

/// Plays every part that a user can, and visits the pool when it is dropped too.
#[derive(Debug)]
struct Visitor(&'static str);

impl Drop for Visitor {
    fn drop(&mut self) {
        VISITS.enter(self.0);
    }
}

impl Spill for Visitor {
    fn spill(&mut self, _: SpillRequest<'_>) -> Result<()> {
        VISITS.enter("spill");
        Err(io::Error::other(Visitor("drop error")).into())
    }
}

impl Evict for Visitor {
    fn evictable(&self, _: Option<u64>) -> usize {
        VISITS.enter("evictable");
        usize::MAX
    }

    fn evict(&self, _: EvictRequest) -> Result<()> {
        VISITS.enter("evict");
        Ok(())
    }
}

impl error::Error for Visitor {}

impl fmt::Display for Visitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        VISITS.enter("format");
        f.write_str("visitor")
    }
}

// SAFETY: the blocks are `Heap`'s.
unsafe impl Allocator for Visitor {
    fn allocate(&self, size: usize, allowance: &Allowance) -> io::Result<Block> {
        VISITS.enter("allocate");
        Heap.allocate(size, allowance)
    }

    unsafe fn free(&self, block: Block) {
        VISITS.enter("free");
        // SAFETY: passed on to the caller.
        unsafe { Heap.free(block) };
    }

    fn warm(&self) -> usize {
        VISITS.enter("warm");
        0
    }

    fn trim(&self, _: usize) {
        VISITS.enter("trim");
    }
}

#[test]
fn no_lock_is_held_while_user_code_runs() {
    watchdog(|| {
        let builder = pool().allocator(Visitor("")).poll_interval(None);
        let builder = builder.offload(|job| {
            VISITS.enter("offload");
            job();
        });
        let pool = builder.build().unwrap();
        *VISITS.pool.lock().unwrap() = Some(pool.clone());

        let (heard, probed) = (Visitor("drop listener"), Visitor("drop probe"));
        let listener = pool.listen(move |_: Event<'_>| {
            let _owned = &heard;
            VISITS.enter("event");
        });
        let probe = pool.unmanaged(move || {
            let _owned = &probed;
            VISITS.enter("probe");
            0
        });
        let (owner, asker) = (pool.task("owner"), pool.task("asker"));
        drop(owner.allocate_page(8).unwrap());

        let consumer = owner.consumer("rows", Visitor("drop state"));
        let held = consumer.account().reserve(100).unwrap();
        // The second failure takes the place of the first in the pool's records.
        for _ in 0..2 {
            let poll = pin!(asker.reserve_async(10)).poll(&mut Context::from_waker(Waker::noop()));
            let Poll::Ready(Err(error)) = poll else {
                panic!("{poll:?}");
            };
            assert!(error.to_string().contains("visitor"));
        }
        drop(consumer);

        // SAFETY: its functions ignore the pointer, and may run on any thread.
        let waker = unsafe { Waker::new(ptr::null(), &WAKER) };
        let wait = || {
            let mut request = Box::pin(asker.reserve_async(10));
            // The second waker takes the place of the first.
            for _ in 0..2 {
                let poll = request.as_mut().poll(&mut Context::from_waker(&waker));
                assert!(poll.is_pending());
            }
            request
        };
        drop(wait());
        let request = wait();
        drop(held);
        drop(request);

        let evictor = Arc::new(Visitor(""));
        let cache = pool.cache("cache", Arc::downgrade(&evictor));
        let _block = cache.blocks().reserve(100).unwrap();
        assert!(cache.blocks().reserve(10).is_err());
        let _ = pool.snapshot();
        drop((listener, probe));

        let _outlives_the_lock = VISITS.pool.lock().unwrap().take();
        let expected = "allocate,drop error,drop listener,drop probe,clone waker,\
            drop state,drop waker,event,evict,evictable,format,free,offload,probe,spill,trim,\
            wake,warm";
        assert_eq!(
            *VISITS.places.lock().unwrap(),
            expected.split(',').collect()
        );
    });
}

/// Panics when it is woken.
struct Bomb;

impl Wake for Bomb {
    fn wake(self: Arc<Self>) {
        panic!("woken");
    }
}

/// Panics when it is dropped.
struct Fragile {
    _held: Reservation,
}

impl Spill for Fragile {
    fn spill(&mut self, _: SpillRequest<'_>) -> Result<()> {
        Ok(())
    }
}

impl Drop for Fragile {
    fn drop(&mut self) {
        panic!("dropped");
    }
}

#[test]
fn a_waker_that_panics_harms_neither_the_releaser_nor_the_next_waiter() {
    with_pool(pool(), |pool| {
        let mut held = pool.task("holder").reserve(100).unwrap();
        let task = pool.task("waiter");
        let mut first = pin!(task.reserve_async(10));
        let waker = Waker::from(Arc::new(Bomb));
        let mut context = Context::from_waker(&waker);
        assert!(first.as_mut().poll(&mut context).is_pending());
        std::thread::scope(|scope| {
            let second = scope.spawn(|| pool.task("second").reserve(10));
            common::await_waiters(pool, 2);
            held.shrink(20).unwrap();
            assert_eq!(second.join().unwrap().unwrap().size(), 10);
        });
        assert_eq!((held.size(), pool.used()), (80, 80));
    });
}

#[test]
fn a_waker_that_panics_at_a_deadline_leaves_other_deadlines_working() {
    /// Says that it has been woken, and then panics.
    struct Loud(mpsc::Sender<()>);
    impl Wake for Loud {
        fn wake(self: Arc<Self>) {
            self.0.send(()).unwrap();
            panic!("woken");
        }
    }

    with_pool(pool().timeout(Duration::from_millis(5)), |pool| {
        let _held = pool.task("holder").reserve(100).unwrap();
        let (task, (sender, woken)) = (pool.task("waiter"), mpsc::channel());
        let waker = Waker::from(Arc::new(Loud(sender)));
        for _ in 0..3 {
            let mut request = pin!(task.reserve_async(10));
            let mut context = Context::from_waker(&waker);
            while request.as_mut().poll(&mut context).is_pending() {
                woken.recv().unwrap();
            }
        }
        assert_eq!(pool.snapshot().refusals, 3);
    });
}

#[test]
fn a_state_whose_destructor_panics_leaves_the_pool_usable() {
    with_pool(pool(), |pool| {
        let consumer = pool.task("owner").consumer_with("rows", |account| Fragile {
            _held: account.reserve(50).unwrap(),
        });
        assert!(panic::catch_unwind(AssertUnwindSafe(|| drop(consumer))).is_err());
        assert_eq!(pool.reclaim(100).unwrap(), 0);
        assert_eq!(pool.used(), 0);
    });
}

#[test]
fn a_panic_whose_payload_panics_poisons_only_its_consumer() {
    /// Its destructor panics with a payload that owns no memory, as that one is never dropped.
    struct Payload;
    impl Drop for Payload {
        fn drop(&mut self) {
            panic::resume_unwind(Box::new(()));
        }
    }
    struct Thrower;
    impl Spill for Thrower {
        fn spill(&mut self, _: SpillRequest<'_>) -> Result<()> {
            panic::panic_any(Payload)
        }
    }

    with_pool(pool(), |pool| {
        let mut consumer = pool.task("owner").consumer("rows", Thrower);
        let _held = consumer.account().reserve(100).unwrap();
        let refused = pool.task("asker").reserve(10);
        assert!(matches!(refused, Err(Error::SpillFailed { .. })));
        assert!(matches!(consumer.lock(), Err(Error::Poisoned(_))));
    });
}

#[test]
fn a_lock_that_is_taken_during_a_panic_does_not_poison() {
    struct Flush<'a>(&'a mut Consumer<Hoard>);
    impl Drop for Flush<'_> {
        fn drop(&mut self) {
            self.0.lock().unwrap().held.truncate(10);
        }
    }

    with_pool(pool(), |pool| {
        let mut rows = hoard(&pool.task("owner"), "rows", 50);
        let work = AssertUnwindSafe(|| {
            let _flush = Flush(&mut rows);
            panic!("elsewhere");
        });
        assert!(panic::catch_unwind(work).is_err());
        assert_eq!(rows.lock().unwrap().held.size(), 10);
    });
}

#[test]
fn memory_that_reaches_the_state_after_a_fruitless_spill_is_spilled() {
    with_pool(pool().offload(|job| job()), |pool| {
        let mut rows = hoard(&pool.task("owner"), "rows", 0);
        let in_hand = rows.account().reserve(100).unwrap();
        let asker = pool.task("asker");
        let mut request = pin!(asker.reserve_async(10));
        let mut context = Context::from_waker(Waker::noop());
        assert!(request.as_mut().poll(&mut context).is_pending());

        rows.lock().unwrap().held.merge(in_hand).unwrap();
        assert!(matches!(request.poll(&mut context), Poll::Ready(Ok(_))));
        assert_eq!(rows.lock().unwrap().spills, [0, 100]);
    });
}

#[test]
fn a_victim_that_never_frees_anything_gets_only_one_more_try() {
    with_pool(pool().offload(|job| job()), |pool| {
        let mut rows = hoard(&pool.task("owner"), "rows", 0);
        let _unspillable = rows.account().reserve(100).unwrap();
        let asker = pool.task("asker");
        let mut request = pin!(asker.reserve_async(10));
        for _ in 0..5 {
            let mut context = Context::from_waker(Waker::noop());
            assert!(request.as_mut().poll(&mut context).is_pending());
            drop(rows.lock().unwrap());
        }
        assert_eq!(rows.lock().unwrap().spills, [0, 0]);
    });
}
