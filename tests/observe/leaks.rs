//! What a task's report says of the memory that outlives it.

use std::panic::{self, AssertUnwindSafe};

use pagepool::Policy;

use crate::common::{builder, with_pool};

#[test]
fn a_leak_names_its_consumer_and_the_lines_that_took_it() {
    with_pool(
        builder(Policy::Cooperative, 1000).track_leaks(true),
        |pool| {
            let task = pool.task("join");
            let table = task.account("table");
            drop(table.reserve(500));
            let (mut small, small_line) = (table.reserve(300).unwrap(), line!());
            let (_page, page_line) = (table.allocate_page(200).unwrap(), line!());
            small.truncate(100);
            let file = file!();
            assert_eq!(
                task.finish().to_string(),
                format!(
                    "task \"join\": peak 500 B, spills 0 (0 B freed, 0 B to disk, 0.0ns), \
                 waits 0 (0.0ns), leaked 300 B\n  \
                 300 B still held by \"table\"\n    \
                 200 B taken at {file}:{page_line}\n    \
                 100 B taken at {file}:{small_line}"
                )
            );
        },
    );
}

#[test]
fn denying_leaks_fails_only_a_task_that_leaks() {
    with_pool(
        builder(Policy::Cooperative, 1000).deny_leaks(true),
        |pool| {
            let clean = pool.task("clean");
            drop(clean.reserve(100));
            assert_eq!(clean.finish().peak, 100);

            let task = pool.task("join");
            let _kept = task.account("table").reserve(100).unwrap();
            let payload = panic::catch_unwind(AssertUnwindSafe(|| task.finish())).unwrap_err();
            let message = payload.downcast::<String>().unwrap();
            assert!(
                message.contains("100 B still held by \"table\""),
                "{message}"
            );
            assert!(message.contains("track_leaks"), "{message}");
            assert_eq!(pool.used(), 100);
        },
    );
}
