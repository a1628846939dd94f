//! Consumers and caches whose callbacks a test writes.

use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};

use pagepool::{
    Consumer, Evict, EvictRequest, MemoryPool, Reservation, Result, Spill, SpillRequest,
    StorageMemory, TaskMemoryManager,
};

type Script = Box<dyn FnMut(&mut Reservation, SpillRequest<'_>) -> Result<()> + Send>;

pub struct Scripted {
    pub held: Reservation,
    pub calls: usize,
    script: Script,
}

impl Spill for Scripted {
    fn spill(&mut self, request: SpillRequest<'_>) -> Result<()> {
        self.calls += 1;
        (self.script)(&mut self.held, request)
    }
}

/// An idle consumer that holds `bytes`, and is spilled by `script`.
pub fn scripted(
    task: &TaskMemoryManager,
    name: &str,
    bytes: usize,
    script: impl FnMut(&mut Reservation, SpillRequest<'_>) -> Result<()> + Send + 'static,
) -> Consumer<Scripted> {
    task.consumer_with(name, |account| Scripted {
        held: account.reserve(bytes).unwrap(),
        calls: 0,
        script: Box::new(script),
    })
}

/// The test's side of a point at which callbacks stop. Dropping it lets them all through.
pub struct Gate {
    arrivals: Receiver<()>,
    _closed: Sender<()>,
}

impl Gate {
    /// Returns the gate, and the function that stops at it.
    pub fn new() -> (Self, impl Fn() + Send + Sync + 'static) {
        let ((arrive, arrivals), (closed, opened)) = (mpsc::channel(), mpsc::channel());
        let opened = Mutex::new(opened);
        let gate = Self {
            arrivals,
            _closed: closed,
        };
        (gate, move || {
            let _ = arrive.send(());
            let _ = opened.lock().unwrap().recv();
        })
    }

    pub fn await_arrival(&self) {
        self.arrivals.recv().unwrap();
    }

    pub fn open(self) {}
}

/// An idle consumer whose spill stops at the gate, and then frees everything.
pub fn gated(task: &TaskMemoryManager, name: &str, bytes: usize) -> (Consumer<Scripted>, Gate) {
    let (gate, stop) = Gate::new();
    let consumer = scripted(task, name, bytes, move |held, _| {
        stop();
        held.shrink(held.size())
    });
    (consumer, gate)
}

/// A cache of plain bytes, which evicts exactly what it is asked for.
pub struct Cache {
    held: Mutex<Reservation>,
    pub memory: StorageMemory,
    before_evicting: Box<dyn Fn() + Send + Sync>,
}

impl Cache {
    pub fn holding(pool: &MemoryPool, bytes: usize) -> Arc<Self> {
        Self::with_hook(pool, bytes, || {})
    }

    pub fn with_hook(
        pool: &MemoryPool,
        bytes: usize,
        before_evicting: impl Fn() + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new_cyclic(|cache| {
            let memory = pool.cache("cache", cache.clone());
            Self {
                held: Mutex::new(memory.blocks().reserve(bytes).unwrap()),
                memory,
                before_evicting: Box::new(before_evicting),
            }
        })
    }

    pub fn size(&self) -> usize {
        self.held.lock().unwrap().size()
    }
}

impl Evict for Cache {
    fn evictable(&self, _: Option<u64>) -> usize {
        self.size()
    }

    fn evict(&self, request: EvictRequest) -> Result<()> {
        (self.before_evicting)();
        let mut held = self.held.lock().unwrap();
        let left = held.size().saturating_sub(request.bytes());
        held.truncate(left);
        Ok(())
    }
}
