//! Spark's figures, from `Baseline.java`. Each group runs once, in a JVM of its own, when first needed.

use std::collections::HashMap;
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::measure::Series;
use crate::output;

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/Baseline.java");

pub struct Spark {
    jars: Option<PathBuf>,
    /// Holds the compiled classes and Spark's spill files.
    scratch: TempDir,
    /// What each group printed.
    outputs: HashMap<&'static str, String>,
}

impl Spark {
    pub fn from_environment() -> Result<Self> {
        let jars = env::var_os("SPARK_JARS").map(PathBuf::from);
        if let Some(jars) = &jars {
            ensure!(jars.is_dir(), "SPARK_JARS is not a directory: {jars:?}");
        }
        Ok(Self {
            jars,
            scratch: TempDir::new()?,
            outputs: HashMap::new(),
        })
    }

    /// The median of the line called `name`, or `None` if `SPARK_JARS` is not set.
    pub fn figure(&mut self, group: &'static str, name: &str) -> Result<Option<Series>> {
        let Some(jars) = &self.jars else {
            return Ok(None);
        };
        if !self.outputs.contains_key(group) {
            let output = self.run(jars, group)?;
            self.outputs.insert(group, output);
        }
        let mut lines = self.outputs[group].lines().map(str::split_whitespace);
        let median = lines.find_map(|mut words| (words.next()? == name).then(|| words.next())?);
        let median = median.with_context(|| format!("Baseline {group} printed no {name}"))?;
        let peer = if group == "heap" {
            "Spark on-heap"
        } else {
            "Spark"
        };
        Ok(Some(Series::single(peer, median.parse()?)))
    }

    /// A line of both memory modes. `name` is given the mode.
    pub fn in_each_mode(&mut self, name: impl Fn(&str) -> String) -> Result<Vec<Series>> {
        let figures = ["offheap", "heap"].map(|mode| self.figure(mode, &name(mode)));
        figures.into_iter().filter_map(Result::transpose).collect()
    }

    fn run(&self, jars: &Path, group: &str) -> Result<String> {
        let scratch = self.scratch.path();
        let class_path = env::join_paths([scratch, &jars.join("*")])?;
        if self.outputs.is_empty() {
            let mut javac = Command::new("javac");
            javac.args(["-J-XX:TieredStopAtLevel=1", "-nowarn", "-proc:none", "-cp"]);
            output(javac.arg(&class_path).arg("-d").arg(scratch).arg(SOURCE))?;
        }
        let mut java = Command::new("java");
        java.args(["-Xms1g", "-Xmx1g", "-XX:+UseG1GC"]);
        if matches!(group, "heap" | "accounting") {
            // The heap is what gets timed, so it is faulted in beforehand.
            java.arg("-XX:+AlwaysPreTouch");
        }
        for package in ["sun.nio.ch", "java.nio", "java.lang", "java.util"] {
            java.arg(format!("--add-opens=java.base/{package}=ALL-UNNAMED"));
        }
        java.arg(format!("-Djava.io.tmpdir={}", scratch.display()))
            .env("SPARK_LOCAL_IP", "127.0.0.1")
            .env("SPARK_LOCAL_HOSTNAME", "localhost")
            .env("SPARK_LOCAL_DIRS", scratch);
        output(java.arg("-cp").arg(class_path).args(["Baseline", group]))
    }
}
