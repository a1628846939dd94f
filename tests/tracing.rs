//! What a pool logs. Which levels are on is global, so this is a program of its own.

mod common;
#[path = "observe/workload.rs"]
mod workload;

use std::fmt::{self, Write};
use std::sync::{Arc, Mutex};

use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

/// Keeps each record as a line: its level, its message and its figures.
struct Lines(LevelFilter, Arc<Mutex<Vec<String>>>);

impl Subscriber for Lines {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target() == "pagepool" && *metadata.level() <= self.0
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.0)
    }

    fn event(&self, event: &Event<'_>) {
        let mut line = event.metadata().level().to_string();
        event.record(
            &mut |field: &Field, value: &dyn fmt::Debug| match field.name() {
                "duration" | "error" | "report" => {}
                "message" => write!(line, " {value:?}").unwrap(),
                name => write!(line, " {name}={value:?}").unwrap(),
            },
        );
        self.1.lock().unwrap().push(line);
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

fn logged(level: LevelFilter, work: impl FnOnce()) -> Vec<String> {
    let lines = Arc::default();
    tracing::subscriber::with_default(Lines(level, Arc::clone(&lines)), work);
    lines.lock().unwrap().clone()
}

#[test]
fn events_are_logged_at_their_levels_and_every_allocation_at_trace() {
    let new_pool = || workload::pool().build().unwrap();
    let mut held = None;
    let events = logged(LevelFilter::DEBUG, || {
        held = Some(workload::run(&new_pool(), || {}))
    });
    assert_eq!(
        events,
        [
            r#"DEBUG eviction holder="cache" freed=300"#,
            r#"INFO spill holder="rows" of task "sort" freed=800 disk_bytes=123"#,
            r#"DEBUG refusal holder=task "scan" requested=300 diagnosis="unspillable""#,
            r#"DEBUG wait holder=task "scan" requested=300"#,
            "WARN task end peak=300 leaked=50",
            "INFO limit change from=1000 to=2000",
        ]
    );

    let task = common::stepped::inline(1000).build().unwrap().task("t");
    let warnings = logged(LevelFilter::WARN, || drop(task.reserve(1001)));
    assert_eq!(
        warnings,
        [r#"WARN refusal holder=task "t" requested=1001 diagnosis="request_too_large""#]
    );

    // A lease would serve the second reservation unseen.
    let allocations = logged(LevelFilter::TRACE, || {
        drop(task.reserve(2));
        drop(task.reserve(2));
        drop(task.allocate_page(64));
    });
    let pair =
        |figures| ["take", "release"].map(|it| format!(r#"TRACE {it} holder=task "t" {figures}"#));
    let expected = [
        "bytes=2 page=false",
        "bytes=2 page=false",
        "bytes=64 page=true",
    ]
    .map(pair);
    assert_eq!(allocations, expected.concat());
}
