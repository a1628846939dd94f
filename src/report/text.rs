//! Reports as text for people.

use std::cmp::Reverse;
use std::fmt::{self, Write};
use std::time::Duration;

use super::{Activity, CacheActivity, HolderState, Label, Snapshot, TaskReport};
use crate::config::ByteSize;

/// A name is cut short once it has printed this many bytes.
const LONGEST_NAME: usize = 80;
/// Unless all are asked for with `{:#}`, a list shows this many of its largest items.
const LISTED: usize = 12;

/// A user's name for something: quoted, on one line, free of control codes and of bounded length.
pub(crate) struct Name<'a>(pub(crate) &'a str);

impl fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut printed = 0;
        let cut = self.0.char_indices().find(|&(_, c)| {
            printed += c.escape_debug().map(char::len_utf8).sum::<usize>();
            printed > LONGEST_NAME
        });
        match cut {
            Some((end, _)) => write!(f, "{:?}...", &self.0[..end]),
            None => write!(f, "{:?}", self.0),
        }
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.task {
            Some((_, task)) if *task == self.name => write!(f, "task {}", Name(task)),
            Some((_, task)) => write!(f, "{} of task {}", Name(&self.name), Name(task)),
            None => Name(&self.name).fmt(f),
        }
    }
}

impl fmt::Display for HolderState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Unspillable => "unspillable",
            Self::Spillable => "spillable",
            Self::Busy => "busy",
            Self::Spilling => "spilling",
            Self::Poisoned => "poisoned",
            Self::Cached => "cached",
            Self::Leaked => "leaked",
        })
    }
}

fn size(bytes: u64) -> ByteSize {
    ByteSize(bytes.try_into().unwrap_or(usize::MAX))
}

fn time(duration: Duration) -> String {
    format!("{duration:.1?}")
}

impl fmt::Display for Activity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "spills {} ({} freed, {} to disk, {}), waits {} ({})",
            self.spills,
            size(self.spilled_bytes),
            size(self.disk_bytes),
            time(self.spill_time),
            self.waits,
            time(self.wait_time)
        )
    }
}

impl fmt::Display for CacheActivity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "evictions {} ({} freed), hits {}, misses {}",
            self.evictions,
            size(self.evicted_bytes),
            self.hits,
            self.misses
        )
    }
}

/// One line of figures, then a line for each leak and each place that took leaked memory. Only
/// the largest of many are listed, unless it is printed with `{:#}`.
impl fmt::Display for TaskReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, peak, all) = (Name(&self.name), ByteSize(self.peak), f.alternate());
        write!(f, "task {name}: peak {peak}, {}", self.activity)?;
        if !self.leaks.is_empty() {
            write!(f, ", leaked {}", ByteSize(self.leaked()))?;
        }
        let (leaks, rest) = largest(&self.leaks, all, |leak| leak.bytes);
        for leak in leaks {
            write!(
                f,
                "\n  {} still held by {}",
                ByteSize(leak.bytes),
                Name(&leak.consumer)
            )?;
            let (sites, rest) = largest(&leak.sites, all, |site| site.bytes);
            for site in sites {
                write!(
                    f,
                    "\n    {} taken at {}:{}",
                    ByteSize(site.bytes),
                    site.file,
                    site.line
                )?;
            }
            rest.map_or(Ok(()), |rest| write!(f, "\n    {rest}"))?;
        }
        rest.map_or(Ok(()), |rest| write!(f, "\n  {rest}"))
    }
}

/// The items to list, largest first, and a note on any others.
fn largest<'a, T>(
    items: impl IntoIterator<Item = &'a T>,
    all: bool,
    bytes: impl Fn(&T) -> usize,
) -> (Vec<&'a T>, Option<String>) {
    let mut items: Vec<_> = items.into_iter().collect();
    items.sort_by_key(|item| Reverse(bytes(item)));
    let rest = items.split_off(if all {
        items.len()
    } else {
        items.len().min(LISTED)
    });
    let held = ByteSize(rest.iter().map(|item| bytes(item)).sum());
    let note = (!rest.is_empty()).then(|| format!("and {} more, with {held}", rest.len()));
    (items, note)
}

/// The pool's totals, then a table of its holders, largest first. Only the largest of many are
/// listed, unless it is printed with `{:#}`.
impl fmt::Display for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let b = ByteSize;
        writeln!(
            f,
            "pool: {} of {} used, peak {}, overdraft {}, unmanaged {}, warm {}",
            b(self.execution + self.storage),
            b(self.limit),
            b(self.peak),
            b(self.overdraft),
            b(self.unmanaged),
            b(self.warm)
        )?;
        writeln!(
            f,
            "requests: active tasks {}, waiters {}, refusals {}",
            self.active_tasks, self.waiters, self.refusals
        )?;
        writeln!(f, "execution: {}, {}", b(self.execution), self.activity)?;
        write!(
            f,
            "storage: {}, region {}, {}",
            b(self.storage),
            b(self.storage_region),
            self.cache_activity
        )?;

        let mut table = Table {
            rows: Vec::new(),
            all: f.alternate(),
        };
        let (groups, rest) = largest(&self.groups, table.all, |group| group.used);
        for group in groups {
            let holder = format!("group {}{}", Name(&group.name), of_limit(group.limit));
            table.row(0, &holder, group.used, group.peak, &group.activity);
            table.tasks(1, self, Some(group.id));
        }
        table.note(0, rest);
        table.tasks(0, self, None);
        let (caches, rest) = largest(&self.caches, table.all, |cache| cache.used);
        for cache in caches {
            let holder = format!("cache {}: {}", Name(&cache.name), cache.activity);
            table.row(0, &holder, cache.used, cache.peak, &Activity::default());
        }
        table.note(0, rest);
        table.fmt(f)
    }
}

fn of_limit(limit: Option<usize>) -> String {
    limit.map_or_else(String::new, |limit| format!(" (limit {})", ByteSize(limit)))
}

/// Names come last, so that their width does not matter.
const HEADINGS: [&str; 9] = [
    "used", "peak", "spills", "freed", "to disk", "spilling", "waits", "waiting", "holder",
];

struct Table {
    rows: Vec<[String; HEADINGS.len()]>,
    all: bool,
}

impl Table {
    fn row(&mut self, depth: usize, holder: &str, used: usize, peak: usize, activity: &Activity) {
        let unless = |blank: bool, cell: String| if blank { "-".into() } else { cell };
        let (no_spills, no_waits) = (activity.spill_time.is_zero(), activity.waits == 0);
        let no_spills = no_spills && activity.spills == 0;
        self.rows.push([
            ByteSize(used).to_string(),
            ByteSize(peak).to_string(),
            unless(no_spills, activity.spills.to_string()),
            unless(no_spills, size(activity.spilled_bytes).to_string()),
            unless(no_spills, size(activity.disk_bytes).to_string()),
            unless(no_spills, time(activity.spill_time)),
            unless(no_waits, activity.waits.to_string()),
            unless(no_waits, time(activity.wait_time)),
            "  ".repeat(depth) + holder,
        ]);
    }

    fn note(&mut self, depth: usize, note: Option<String>) {
        self.rows.extend(note.map(|note| {
            let mut row: [String; HEADINGS.len()] = Default::default();
            row[HEADINGS.len() - 1] = "  ".repeat(depth) + &note;
            row
        }));
    }

    fn tasks(&mut self, depth: usize, snapshot: &Snapshot, group: Option<u64>) {
        let tasks = snapshot.tasks.iter().filter(|task| task.group == group);
        let (tasks, rest) = largest(tasks, self.all, |task| task.used);
        for task in tasks {
            let holder = format!("task {}{}", Name(&task.name), of_limit(task.limit));
            self.row(depth, &holder, task.used, task.peak, &task.activity);
            // Every task has an account of its own, which many never use.
            let consumers = task.consumers.iter().filter(|consumer| {
                self.all || consumer.peak > 0 || consumer.activity != Activity::default()
            });
            let (consumers, rest) = largest(consumers, self.all, |consumer| consumer.used);
            for consumer in consumers {
                let holder = format!("{} ({})", Name(&consumer.name), consumer.state);
                self.row(
                    depth + 1,
                    &holder,
                    consumer.used,
                    consumer.peak,
                    &consumer.activity,
                );
            }
            self.note(depth + 1, rest);
        }
        self.note(depth, rest);
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.rows.is_empty() {
            return Ok(());
        }
        let headings = HEADINGS.map(String::from);
        let rows = || [&headings].into_iter().chain(&self.rows);
        let widths: [usize; HEADINGS.len() - 1] = std::array::from_fn(|column| {
            rows().fold(0, |width, row| width.max(row[column].chars().count()))
        });
        f.write_char('\n')?;
        for [figures @ .., holder] in rows() {
            f.write_char('\n')?;
            for (figure, width) in figures.iter().zip(widths) {
                write!(f, "{figure:>width$}  ")?;
            }
            f.write_str(holder)?;
        }
        Ok(())
    }
}
