//! A workload with one of each event, and nothing left to chance.

use std::any::Any;

use pagepool::{GroupOptions, MemoryPool, Policy, PoolBuilder};

use crate::common::scripted::{Cache, scripted};
use crate::common::stepped::{ask, inline};

pub(crate) fn pool() -> PoolBuilder {
    inline(1000)
        .policy(Policy::Cooperative)
        .storage_fraction(0.2)
        .lease_size(0)
}

/// Runs it, calling `step` between its steps, and returns what keeps its holders alive.
///
/// | Step | Cache | "sort" | "join" | "scan" |
/// |---|---|---|---|---|
/// | Three hits and a miss | 500 | | | |
/// | "sort" evicts 300 | 200 | 800 | | |
/// | "join" spills it, writing 123 to disk | 200 | 0 | 700 | |
/// | "scan" is refused 300, waits, and has it from "join" | 200 | 0 | 400 | 300 |
/// | "scan" finishes, leaking 50; the limit doubles | 200 | 0 | 400 | 50 |
pub(crate) fn run(pool: &MemoryPool, step: impl Fn()) -> Box<dyn Any> {
    let cache = Cache::holding(pool, 500);
    for hit in [true, true, false, true] {
        cache.memory.record_lookup(hit);
    }
    step();
    let query = pool.group(GroupOptions::new("query").limit(900));
    let rows = scripted(&query.task("sort"), "rows", 800, |held, request| {
        request.record_disk_bytes(123);
        held.shrink(held.size())
    });
    step();
    let mut table = query.task("join").account("table").reserve(700).unwrap();
    step();
    let scan = pool.task("scan");
    scan.try_reserve(300).unwrap_err();
    let waiting = ask(&scan, 300);
    assert!(waiting.waits());
    table.truncate(400);
    let mut buffers = waiting.now().unwrap();
    step();
    buffers.truncate(50);
    scan.finish();
    pool.set_limit(2000).unwrap();
    step();
    Box::new((cache, rows, table, buffers))
}
