//! The table of results, and the targets that they are held to.

use std::collections::BTreeMap;

use crate::trial::{Attempt, Outcome, Pool, Trial};

/// The trials of one pool at one limit.
pub struct Row {
    pub pool: Pool,
    pub trials: Vec<Trial>,
}

impl Row {
    fn attempts(&self) -> impl Iterator<Item = &Attempt> {
        self.trials.iter().flat_map(|trial| &trial.attempts)
    }

    fn failures(&self) -> impl Iterator<Item = &Attempt> {
        self.attempts().filter(|it| !completed(it))
    }

    fn seconds(&self) -> f64 {
        let total: f64 = self.trials.iter().map(|trial| trial.seconds).sum();
        total / self.trials.len() as f64
    }

    fn print(&self, limit: usize) {
        let peak = |figure: fn(&Trial) -> usize| self.trials.iter().map(figure).max().unwrap_or(0);
        let spilled: usize = self.attempts().map(|it| it.spilled).sum();
        let mut failed = BTreeMap::<_, usize>::new();
        for attempt in self.failures() {
            *failed.entry(&attempt.query).or_default() += 1;
        }
        let failed = failed.iter().map(|(name, times)| format!("{name}×{times}"));
        println!(
            "| {limit} | {} | {} of {} | {:.1} | {} | {} | {} | {} |",
            self.pool.name(),
            self.failures().count(),
            self.attempts().count(),
            self.seconds(),
            (spilled / self.trials.len()) >> 20,
            peak(|trial| trial.peak_reserved) >> 20,
            peak(|trial| trial.peak_resident) >> 20,
            failed.collect::<Vec<_>>().join(" "),
        );
    }
}

pub fn completed(attempt: &Attempt) -> bool {
    matches!(attempt.outcome, Outcome::Completed(_))
}

/// Prints the rows of one limit, and each target that they bear on. Returns whether all are met.
pub fn print(limit: usize, rows: &[Row], unlimited: &Trial) -> bool {
    println!(
        "\n| Limit, MiB | Pool | Failed | Seconds a pass | Spilled a pass, MiB \
         | Peak reserved, MiB | Peak RSS, MiB | Which failed |\n|---|---|---|---|---|---|---|---|"
    );
    rows.iter().for_each(|row| row.print(limit));
    println!();

    let mut met = true;
    let mut target = |holds: bool, text: String| {
        println!("{}: {text}", if holds { "met" } else { "MISSED" });
        met &= holds;
    };
    let row = |pool| rows.iter().find(|row| row.pool == pool);
    let attempts = || rows.iter().flat_map(Row::attempts);

    let is_right = |attempt: &Attempt| {
        let mut answers = unlimited.attempts.iter();
        answers.any(|it| it.query == attempt.query && it.outcome == attempt.outcome)
    };
    let wrong = attempts().filter(|it| completed(it) && !is_right(it));
    let wrong: Vec<_> = wrong.map(|it| &it.query).collect();
    target(
        wrong.is_empty(),
        format!("results equal the unlimited run's (differing: {wrong:?})"),
    );
    let hung = attempts().filter(|it| it.outcome == Outcome::Hung).count();
    target(hung == 0, format!("no query hangs ({hung} did)"));

    if let (Some(ours), Some(fair)) = (row(Pool::Pagepool), row(Pool::Fair)) {
        let (ours, fair) = (ours.failures().count(), fair.failures().count());
        target(
            ours * 3 <= fair,
            format!("at most a third of fair's failures ({ours} against {fair})"),
        );
    }
    if let (Some(ours), Some(fair)) = (row(Pool::Pagepool), row(Pool::FairSerial)) {
        let ratio = ours.seconds() / fair.seconds();
        target(
            ratio <= 1.3,
            format!("within 1.3 times fair-serial's wall time ({ratio:.2})"),
        );
    }
    for pool in [Pool::GreedySerial, Pool::FairSerial] {
        if let (Some(ours), Some(theirs)) = (row(Pool::PagepoolSerial), row(pool)) {
            let they_can = |name| {
                theirs
                    .attempts()
                    .any(|it| it.query == name && completed(it))
            };
            let lost = ours.failures().map(|it| it.query.as_str());
            let lost: Vec<_> = lost.filter(|&name| they_can(name)).collect();
            let pool = pool.name();
            target(
                lost.is_empty(),
                format!("pagepool-serial completes all that {pool} does (lost: {lost:?})"),
            );
        }
    }
    met
}
