//! Replays what Spark 4.3.0 answered, and compares every field. See `FORMAT.md` in this folder.
//!
//! `SPARK_TRACES=DIR` replays the traces of another folder.

mod holder;
mod line;
mod replay;

use std::path::{Path, PathBuf};
use std::{env, fs};

use line::{Question, compare};
use pagepool::config::{Budget, PoolSize};
use replay::Replay;

fn recorded(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/spark_parity")
        .join(name)
}

/// Returns the number of traces, or a report of each that differs.
fn replay_folder(folder: &Path, lease_size: Option<usize>) -> Result<usize, String> {
    let mut files: Vec<PathBuf> = fs::read_dir(folder)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
        .map_err(|error| format!("{}: {error}", folder.display()))?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "txt"));
    files.sort();
    if files.is_empty() {
        return Err(format!("{} has no traces (*.txt)", folder.display()));
    }
    let replay_file = |file: &PathBuf| {
        let mut replay = None;
        compare(file, |question| {
            let replay = replay.get_or_insert_with(|| Replay::new(question, lease_size));
            replay.answer(question)
        })
    };
    let reports: Vec<_> = files
        .iter()
        .map(replay_file)
        .filter_map(Result::err)
        .collect();
    if reports.is_empty() {
        return Ok(files.len());
    }
    let (differ, all, reports) = (reports.len(), files.len(), reports.join("\n"));
    Err(format!("{differ} of {all} traces differ:\n{reports}"))
}

fn assert_traces_agree(lease_size: Option<usize>) {
    let other = env::var_os("SPARK_TRACES").map(PathBuf::from);
    let folder = other.clone().unwrap_or_else(|| recorded("traces"));
    let traces = replay_folder(&folder, lease_size).unwrap_or_else(|report| panic!("{report}"));
    println!("{traces} traces agree");
    assert!(other.is_some() || traces == 40, "found {traces} traces");
}

#[test]
fn every_trace_agrees() {
    assert_traces_agree(None);
}

/// Most requests in the traces are larger than a default lease.
#[test]
fn every_trace_agrees_with_leases_as_large_as_the_pool() {
    assert_traces_agree(Some(1 << 30));
}

fn size(question: Question<'_>) -> String {
    let mut builder = Budget::builder(question.value("system"))
        .overcommit(true)
        .fraction(question.value("fraction"))
        .storage_fraction(question.value("storage_fraction"))
        .cores(question.value("cores"));
    if let bytes @ 1.. = question.value("offheap") {
        builder = builder.off_heap(bytes);
    }
    let Ok(budget) = builder.build() else {
        return "error".into();
    };
    let regions = |pool: PoolSize| (pool.storage_region, pool.execution_region());
    let (storage, exec) = regions(budget.on_heap());
    let (off_storage, off_exec) = budget.off_heap().map_or((0, 0), regions);
    let (max, page_size) = (budget.on_heap().limit, budget.page_size());
    format!(
        "ok max={max} storage={storage} exec={exec} off_storage={off_storage} \
         off_exec={off_exec} page_size={page_size}"
    )
}

#[test]
fn every_sizing_case_agrees() {
    let cases = compare(&recorded("sizing.txt"), size).unwrap_or_else(|report| panic!("{report}"));
    assert_eq!(cases, 188);
}

#[test]
fn a_mismatch_names_the_file_the_line_and_both_answers() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("altered.txt");
    let trace = fs::read_to_string(recorded("traces/seed-0001.txt")).unwrap();
    fs::write(&file, trace.replacen("asked=46874", "asked=46875", 1)).unwrap();
    let report = replay_folder(folder.path(), None).unwrap_err();
    let [_, place, spark, ours] = report.lines().collect::<Vec<_>>()[..] else {
        panic!("{report}");
    };
    assert_eq!(
        place,
        format!("{}:27: page t2 c5 p5 328125", file.display())
    );
    assert!(spark.contains("Spark") && spark.contains("asked=46875"));
    assert!(ours.contains("pagepool") && ours.contains("asked=46874"));
}

#[test]
fn a_missing_folder_an_empty_one_and_an_empty_trace_all_fail() {
    let folder = tempfile::tempdir().unwrap();
    let failure = |folder: &Path| replay_folder(folder, None).unwrap_err();
    assert!(failure(&folder.path().join("missing")).contains("missing"));
    assert!(failure(folder.path()).contains("has no traces"));
    fs::write(folder.path().join("blank.txt"), "").unwrap();
    assert!(failure(folder.path()).contains("blank.txt is empty"));
}
