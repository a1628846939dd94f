//! The `sort` example against GNU sort, as whole processes on the same file.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::measure::{Side, race_for};
use crate::output;
use crate::spark::Spark;
use crate::table::{Table, Unit};

const INPUT_BYTES: usize = 500_000_000;

pub fn sort(table: &Table, _: &mut Spark) -> Result<()> {
    let directory = TempDir::new()?;
    let [input, our_output, their_output] =
        ["input", "ours", "theirs"].map(|name| directory.path().join(name));
    let mut ours = Command::new(build_example()?);
    ours.args(["--memory", "64MiB", "--tasks", "2", "--spill-dir"]);
    let mut theirs = Command::new("sort");
    theirs.args(["-S", "64M", "--parallel=2", "-T"]);
    write_lines(&input)?;

    let side = |name, mut command: Command, result: &Path| {
        command.arg(directory.path()).env("LC_ALL", "C");
        command.arg(&input).arg("-o").arg(result);
        let result = result.to_owned();
        Side::with_setup(
            name,
            // Replacing a file costs its removal, and ext4 then flushes the new one when it is closed.
            // Nor should one side's output be on its way to the disk while the other spills.
            move || {
                _ = std::fs::remove_file(&result);
                _ = Command::new("sync").status();
            },
            move || output(&mut command).map(drop),
        )
    };
    let sides = [
        side("pagepool", ours, &our_output),
        side("GNU sort", theirs, &their_output),
    ];
    let [ours, theirs] = race_for(5, sides)?;
    output(Command::new("cmp").args([our_output, their_output])).context("the outputs differ")?;
    table
        .work("Sort 500 MB of lines, 64 MiB, 2 tasks", &ours, Unit::Time)
        .against([&theirs], 3.0);
    Ok(())
}

fn build_example() -> Result<PathBuf> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."));
    cargo.args(["build", "--quiet", "--release", "--example", "sort"]);
    let messages = output(cargo.arg("--message-format=json-render-diagnostics"))?;
    let executable = messages.lines().find_map(|line| {
        let message: serde_json::Value = serde_json::from_str(line).ok()?;
        message["executable"].as_str().map(PathBuf::from)
    });
    executable.context("cargo named no executable")
}

/// Random letters and digits, in lines of 100 bytes on average.
fn write_lines(path: &Path) -> Result<()> {
    let (mut file, mut written) = (BufWriter::new(File::create(path)?), 0);
    let (mut random, mut line) = (fastrand::Rng::with_seed(1), Vec::new());
    while written < INPUT_BYTES {
        line.clear();
        let len = random.usize(49..150);
        line.extend((0..len).map(|_| random.alphanumeric() as u8));
        line.push(b'\n');
        file.write_all(&line)?;
        written += line.len();
    }
    Ok(file.into_inner()?.sync_all()?)
}
