//! Events as `tracing` records.

use tracing::level_filters::LevelFilter;
use tracing::{Level, debug, info, warn};

use super::Event;
use crate::error::Refusal;

/// Whether any subscriber might want a record of an event.
pub(crate) fn is_logging() -> bool {
    Level::WARN <= LevelFilter::current()
}

pub(crate) fn log(event: Event<'_>) {
    /// A record's level must be a constant.
    macro_rules! warn_if {
        ($condition:expr, else $otherwise:ident, $($record:tt)+) => {
            if $condition {
                warn!(target: "pagepool", $($record)+)
            } else {
                $otherwise!(target: "pagepool", $($record)+)
            }
        };
    }

    match event {
        // A caller that does not wait expects to be refused.
        Event::Refused(error) => warn_if!(
            error.refusal != Refusal::Unavailable, else debug,
            holder = %error.asker, requested = error.requested,
            diagnosis = error.diagnosis.name(), %error, "refusal"
        ),
        Event::Waited {
            asker,
            requested,
            duration,
        } => {
            debug!(target: "pagepool", holder = %asker, requested, ?duration, "wait");
        }
        Event::Spilled {
            consumer,
            freed,
            disk_bytes,
            duration,
            error,
        } => warn_if!(
            error.is_some(), else info,
            holder = %consumer, freed, disk_bytes, ?duration, error = error.map(tracing::field::display), "spill"
        ),
        Event::Evicted {
            cache,
            freed,
            duration,
            error,
        } => warn_if!(
            error.is_some(), else debug,
            holder = %cache, freed, ?duration, error = error.map(tracing::field::display), "eviction"
        ),
        Event::LimitChanged { from, to } => info!(target: "pagepool", from, to, "limit change"),
        Event::TaskEnded(report) => warn_if!(
            !report.leaks.is_empty(), else debug,
            peak = report.peak, leaked = report.leaked(), %report, "task end"
        ),
    }
}
