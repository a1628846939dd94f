//! The handle that a process keeps.

use std::sync::Arc;

use pagepool::{GroupOptions, MemoryPool, Request, Result, TaskGroup};
use parking_lot::Mutex;

use crate::books::Books;
use crate::options::Options;
use crate::query::QueryPool;

/// Hands out a [`QueryPool`] for each query. Keep one for each [`MemoryPool`]; clones are the same.
#[derive(Clone, Debug)]
pub struct SharedPool {
    pub(crate) pool: MemoryPool,
    pub(crate) options: Options,
    /// No call that can wait, or reach a callback or a listener, is made under this lock.
    pub(crate) books: Arc<Mutex<Books>>,
}

impl SharedPool {
    /// Runs queries on `pool`, with the default options.
    #[must_use]
    pub fn new(pool: MemoryPool) -> Self {
        Self::with_options(pool, Options::default())
    }

    /// Runs queries on `pool`.
    #[must_use]
    pub fn with_options(pool: MemoryPool, options: Options) -> Self {
        Self {
            pool,
            options,
            books: Arc::default(),
        }
    }

    /// The pool, for native consumers, caches and reports.
    #[must_use]
    pub fn pool(&self) -> &MemoryPool {
        &self.pool
    }

    /// Starts a query at once: `shared.query("q1")`, or with a limit in [`GroupOptions`].
    pub fn query(&self, options: impl Into<GroupOptions>) -> Arc<QueryPool> {
        self.start(self.pool.group(options))
    }

    /// Starts a query once the pool has `room` for it, as [`MemoryPool::admit`] does. The room is
    /// kept from later admissions until the query's pool is dropped.
    ///
    /// # Errors
    ///
    /// [`OutOfMemory`](pagepool::Error::OutOfMemory) if it could never fit, or its deadline passes.
    pub async fn admit(
        &self,
        options: impl Into<GroupOptions>,
        room: impl Into<Request>,
    ) -> Result<Arc<QueryPool>> {
        Ok(self.start(self.pool.admit_async(options, room).await?))
    }

    fn start(&self, group: TaskGroup) -> Arc<QueryPool> {
        Arc::new(QueryPool::new(self.clone(), group))
    }
}
