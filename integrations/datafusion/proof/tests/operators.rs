//! The adapter against DataFusion's real operators, which its own tests only imitate.

use std::fmt;
use std::sync::{Arc, Mutex};

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::Int64Type;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::physical_plan::{ExecutionPlan, collect};
use datafusion::prelude::{SessionConfig, SessionContext};
use pagepool_datafusion::{SharedPool, is_retryable};

const ROWS: i64 = 300_007;
/// The numbers below `ROWS`, which is prime, out of order.
const NUMBERS: &str = "(select value * 7919 % 300007 as n from range(300007))";

fn shared() -> SharedPool {
    SharedPool::new(
        pagepool::MemoryPool::builder()
            .limit(3 << 20)
            .build()
            .unwrap(),
    )
}

/// Returns the first column, and the bytes spilled.
async fn run(pool: Arc<dyn MemoryPool>, sql: &str) -> Result<(Vec<i64>, usize)> {
    let config = SessionConfig::new()
        .with_target_partitions(2)
        .with_batch_size(1024)
        .with_sort_in_place_threshold_bytes(16 << 10)
        .with_sort_spill_reservation_bytes(256 << 10);
    let runtime = RuntimeEnvBuilder::new().with_memory_pool(pool);
    let context = SessionContext::new_with_config_rt(config, runtime.build_arc()?);
    let plan = context.sql(sql).await?.create_physical_plan().await?;
    let mut values = Vec::new();
    for batch in collect(plan.clone(), context.task_ctx()).await? {
        values.extend(batch.column(0).as_primitive::<Int64Type>().values());
    }
    Ok((values, spilled(&*plan)))
}

fn spilled(plan: &dyn ExecutionPlan) -> usize {
    let own = plan.metrics().and_then(|metrics| metrics.spilled_bytes());
    let children = plan.children().into_iter().map(|child| spilled(&**child));
    own.unwrap_or(0) + children.sum::<usize>()
}

async fn group_and_sort(pool: Arc<dyn MemoryPool>) {
    let sql = format!("select n, count(*) from {NUMBERS} group by n order by n");
    let (values, spilled) = run(pool, &sql).await.unwrap();
    assert!(values.into_iter().eq(0..ROWS));
    assert!(spilled > 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn queries_that_share_a_small_pool_spill_and_give_the_right_answer() {
    let shared = shared();
    let queries = [(); 3].map(|()| tokio::spawn(group_and_sort(shared.query("q"))));
    for query in queries {
        query.await.unwrap();
    }
}

#[tokio::test]
async fn a_query_spills_and_finishes_on_one_thread() {
    group_and_sort(shared().query("q")).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_join_that_is_refused_for_another_holder_succeeds_when_retried() {
    let pool = pagepool::MemoryPool::builder().limit(64 << 20);
    let shared = SharedPool::new(pool.timeout(Default::default()).build().unwrap());
    let sql = format!("select count(*) from {NUMBERS} a join {NUMBERS} b on a.n = b.n");
    let native = shared.pool().task("native").reserve(63 << 20).unwrap();
    let error = run(shared.query("q"), &sql).await.unwrap_err();
    assert!(is_retryable(&error), "{error}");
    drop(native);
    assert_eq!(run(shared.query("q"), &sql).await.unwrap().0, [ROWS]);
}

/// Has no limit, and notes what each consumer does.
#[derive(Debug, Default)]
struct Register(Mutex<Vec<String>>);

impl Register {
    fn note(&self, event: &str, consumer: &MemoryConsumer) {
        let (name, can_spill) = (consumer.name(), consumer.can_spill());
        self.0
            .lock()
            .unwrap()
            .push(format!("{event} {name} {can_spill}"));
    }
}

impl fmt::Display for Register {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl MemoryPool for Register {
    fn name(&self) -> &str {
        "register"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.note("register", consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.note("unregister", consumer);
    }

    fn grow(&self, _: &MemoryReservation, _: usize) {}

    fn shrink(&self, _: &MemoryReservation, _: usize) {}

    /// Makes each sorter spill often.
    fn try_grow(&self, reservation: &MemoryReservation, _: usize) -> Result<()> {
        let consumer = reservation.consumer();
        self.note("grow", consumer);
        if consumer.name().starts_with("ExternalSorter[") && reservation.size() > 64 << 10 {
            return datafusion::common::resources_err!("spill");
        }
        Ok(())
    }

    fn reserved(&self) -> usize {
        0
    }
}

#[tokio::test]
async fn operators_have_the_names_and_lifetimes_that_the_adapter_goes_by() {
    let pool = Arc::new(Register::default());
    group_and_sort(pool.clone()).await;
    let events = pool.0.lock().unwrap();
    let last = |event: &str| events.iter().rposition(|it| it == event).expect(event);
    last("register RepartitionExec[0] true");
    assert!(
        last("register ExternalSorter[0] true") < last("register ExternalSorterMerge[0] false")
    );
    // The spill files are merged after the sorter has gone.
    assert!(last("unregister ExternalSorter[0] true") < last("grow ExternalSorterMerge[0] false"));
}
