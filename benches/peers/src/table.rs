//! The rows that are printed.

use crate::measure::Series;
use crate::{GIB, KIB, MIB};

/// How a figure is shown.
#[derive(Clone, Copy)]
pub enum Unit {
    Time,
    /// A rate, where the figure is the time for this many bytes.
    Rate(usize),
    Bytes,
}

impl Unit {
    fn show(self, figure: f64) -> String {
        let (value, scales): (f64, &[(f64, &str)]) = match self {
            Self::Time => (figure, &[(1.0, "ns"), (1e3, "µs"), (1e6, "ms"), (1e9, "s")]),
            Self::Rate(bytes) => (bytes as f64 / figure * 1e9, &[(GIB as f64, "GiB/s")]),
            Self::Bytes => (
                figure,
                &[(1.0, "B"), (KIB as f64, "KiB"), (MIB as f64, "MiB")],
            ),
        };
        let largest = scales.iter().rfind(|(scale, _)| value >= *scale);
        let (scale, name) = largest.unwrap_or(&scales[0]);
        format!("{} {name}", three_digits(value / scale))
    }
}

fn three_digits(value: f64) -> String {
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    format!("{value:.decimals$}")
}

/// Prints one benchmark's rows.
pub struct Table {
    benchmark: &'static str,
}

impl Table {
    pub fn print_header() {
        println!("| Benchmark | Work | pagepool | Peer | Ratio | Target | Result |");
        println!("|---|---|--:|---|--:|--:|---|");
    }

    pub fn new(benchmark: &'static str) -> Self {
        Self { benchmark }
    }

    /// Starts the rows for one piece of work.
    pub fn work<'a>(&'a self, work: &'a str, ours: &'a Series, unit: Unit) -> Rows<'a> {
        Rows {
            benchmark: self.benchmark,
            work,
            ours,
            unit,
        }
    }
}

pub struct Rows<'a> {
    benchmark: &'static str,
    work: &'a str,
    ours: &'a Series,
    unit: Unit,
}

impl Rows<'_> {
    /// Prints a row that is `ok` if we lead the fastest of `peers` by `target` times or more. With
    /// no peer it is skipped.
    pub fn against<'p>(&self, peers: impl IntoIterator<Item = &'p Series>, target: f64) -> &Self {
        let mut peers: Vec<_> = peers.into_iter().collect();
        peers.sort_by(|a, b| a.median().total_cmp(&b.median()));
        let lead = peers.first().map(|peer| self.ours.lead_over(peer));
        let peers: Vec<_> = peers
            .iter()
            .map(|peer| format!("{} {}", peer.name, self.unit.show(peer.median())))
            .collect();
        let (peers, ratio, result) = match lead {
            Some(lead) => (
                peers.join(", "),
                three_digits(lead),
                if lead >= target { "ok" } else { "SHORT" },
            ),
            None => ("Spark".into(), String::new(), "skipped"),
        };
        let Self {
            benchmark, work, ..
        } = self;
        let ours = self.unit.show(self.ours.median());
        let target = (target * 100.0).round() / 100.0;
        println!("| {benchmark} | {work} | {ours} | {peers} | {ratio} | {target} | {result} |");
        self
    }
}
