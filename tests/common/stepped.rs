//! Futures that run on the test's own thread, so that the test decides the order of events.
//!
//! Every question to a [`Stepped`] first polls all the thread's futures until none is awake. A
//! future that nobody woke is not polled, so a lost wake-up shows as a request that still waits.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Wake, Waker};
use std::thread::{self, Thread};

use pagepool::{Policy, PoolBuilder, Request, Reservation, Result, TaskMemoryManager};

/// A cooperative pool whose async requests run callbacks on the polling thread.
pub fn inline(limit: usize) -> PoolBuilder {
    super::builder(Policy::Cooperative, limit)
        .offload(|job| job())
        .poll_interval(None)
}

/// Starts an async request.
pub fn ask(task: &TaskMemoryManager, request: impl Into<Request>) -> Stepped<Result<Reservation>> {
    let (task, request) = (task.clone(), request.into());
    Stepped::start(async move { task.reserve_async(request).await })
}

struct Alarm {
    rung: AtomicBool,
    thread: Thread,
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.rung.store(true, SeqCst);
        self.thread.unpark();
    }
}

struct Job {
    future: RefCell<Pin<Box<dyn Future<Output = ()>>>>,
    alarm: Arc<Alarm>,
}

thread_local!(static JOBS: RefCell<Vec<Weak<Job>>> = const { RefCell::new(Vec::new()) });

fn settle() {
    let next = |jobs: &Vec<Weak<Job>>| {
        jobs.iter()
            .filter_map(Weak::upgrade)
            .find(|job| job.alarm.rung.swap(false, SeqCst))
    };
    while let Some(job) = JOBS.with_borrow(next) {
        let waker = Waker::from(job.alarm.clone());
        let mut future = job.future.borrow_mut();
        if (future.as_mut().poll(&mut Context::from_waker(&waker))).is_ready() {
            JOBS.with_borrow_mut(|jobs| jobs.retain(|other| other.as_ptr() != Rc::as_ptr(&job)));
        }
    }
}

/// A running future. Dropping this drops it.
pub struct Stepped<T> {
    _job: Rc<Job>,
    output: Rc<RefCell<Option<T>>>,
}

impl<T: 'static> Stepped<T> {
    pub fn start(future: impl Future<Output = T> + 'static) -> Self {
        let output = Rc::new(RefCell::new(None));
        let slot = output.clone();
        let job = Rc::new(Job {
            future: RefCell::new(Box::pin(
                async move { drop(slot.replace(Some(future.await))) },
            )),
            alarm: Arc::new(Alarm {
                rung: AtomicBool::new(true),
                thread: thread::current(),
            }),
        });
        JOBS.with_borrow_mut(|jobs| jobs.push(Rc::downgrade(&job)));
        settle();
        Self { _job: job, output }
    }

    pub fn waits(&self) -> bool {
        settle();
        self.output.borrow().is_none()
    }

    /// Its output, which must need no timer and no other thread.
    #[track_caller]
    pub fn now(self) -> T {
        settle();
        self.output.take().expect("it is still waiting")
    }

    /// Its output, once a timer or another thread has let it end.
    pub fn eventually(self) -> T {
        while self.waits() {
            thread::park();
        }
        self.now()
    }
}
