//! The command line, the pool and the report that `sort` and `group_by` share.
#![allow(dead_code, unreachable_pub)] // Each of them uses only some of it.

mod generated;
mod input;
mod output;

use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::PathBuf;
use std::process::ExitCode;
use std::thread::ScopedJoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{CommandFactory, FromArgMatches, Parser, ValueEnum};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use pagepool::alloc::{Heap, Mmap};
use pagepool::config::ByteSize;
use pagepool::observe::Timeline;
use pagepool::spill::SpillSpace;
use pagepool::{MemoryPool, TaskGroup, TaskMemoryManager};

pub use generated::Digest;
#[allow(unused_imports)]
pub use input::Chunk;
use input::Input;
use output::Output;

#[derive(Parser)]
struct Args {
    /// A file, or - for standard input [default: generated lines, about ten times the pool]
    input: Option<PathBuf>,
    /// Replaced only once the whole result is ready [default: standard output]
    #[arg(short, long)]
    output: Option<PathBuf>,
    /// The pool's limit, such as 64MiB or 1g
    #[arg(
        long,
        value_name = "SIZE",
        default_value = "64MiB",
        allow_hyphen_values = true
    )]
    memory: String,
    /// How many tasks share the pool
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u16).range(1..=1024))]
    tasks: u16,
    /// Where pages come from
    #[arg(long, default_value = "mmap", ignore_case = true)]
    allocator: Allocator,
    /// Where to spill; may be repeated [default: TMPDIR, else /var/tmp]
    #[arg(long, value_name = "DIR")]
    spill_dir: Vec<PathBuf>,
    /// Accept a spill directory that is held in RAM
    #[arg(long)]
    allow_ram: bool,
    /// Write a trace of the pool, to open in Perfetto
    #[arg(long, value_name = "FILE")]
    timeline: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Allocator {
    Mmap,
    Heap,
}

pub struct Job {
    pub space: SpillSpace,
    pub group: TaskGroup,
    pub tasks: Vec<TaskMemoryManager>,
    pub input: Input,
    output: Option<PathBuf>,
    progress: ProgressBar,
}

impl Job {
    /// Stops the other tasks if this one has failed.
    pub fn or_cancel<T>(&self, result: Result<T>) -> Result<T> {
        result.inspect_err(|_| self.group.cancel())
    }

    pub fn create_output(&self) -> Result<Output> {
        let output = Output::create(self.output.as_deref(), self.progress.clone())?;
        if output.is_terminal() {
            self.progress.finish_and_clear();
        } else {
            self.progress.set_message("writing");
            self.progress.set_length(self.input.bytes_read());
            self.progress.reset();
        }
        Ok(output)
    }
}

/// The workers' results, or the error that made the others stop.
pub fn join_all<'a, T>(
    workers: impl IntoIterator<Item = ScopedJoinHandle<'a, Result<T>>>,
) -> Result<Vec<T>> {
    let started = Vec::from_iter(workers);
    let mut results = Vec::from_iter(started.into_iter().map(|worker| worker.join().unwrap()));
    results.sort_by_key(|result| {
        let cause = result.as_ref().err().and_then(anyhow::Error::downcast_ref);
        matches!(cause, Some(pagepool::Error::Cancelled { .. }))
    });
    results.into_iter().collect()
}

pub fn run(about: &'static str, work: fn(&Job) -> Result<()>) -> ExitCode {
    let matches = Args::command().about(about).get_matches();
    let args = Args::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let Err(error) = run_with(args, work) else {
        return ExitCode::SUCCESS;
    };
    // Whoever closed the pipe, such as `head`, has had all they want.
    if error.downcast_ref().map(io::Error::kind) != Some(io::ErrorKind::BrokenPipe) {
        eprintln!("error: {error:#}");
    }
    ExitCode::FAILURE
}

fn run_with(args: Args, work: fn(&Job) -> Result<()>) -> Result<()> {
    let started = Instant::now();
    let ByteSize(limit) = ByteSize::parse("--memory", &args.memory)?;
    // With less, tasks would spill each other after every few lines.
    let least = (256 + 112 * usize::from(args.tasks)) << 10;
    ensure!(
        limit >= least,
        "--memory {} is too little: --tasks {} needs {}",
        ByteSize(limit),
        args.tasks,
        ByteSize(least)
    );
    let builder = MemoryPool::builder().limit(limit);
    let pool = match args.allocator {
        Allocator::Mmap => builder.allocator(Mmap::new()),
        Allocator::Heap => builder.allocator(Heap),
    }
    .build()?;
    let space = SpillSpace::builder().allow_ram(args.allow_ram);
    let space = args
        .spill_dir
        .iter()
        .fold(space, |space, path| space.directory(path))
        .build()?;

    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes} {bytes_per_sec}")?;
    let progress = ProgressBar::no_length()
        .with_style(style)
        .with_message("reading");
    let progress = progress.with_finish(ProgressFinish::AndClear);
    let input = Input::open(
        args.input.as_deref(),
        &pool,
        args.tasks.into(),
        progress.clone(),
    )?;
    // Bad paths should show before the work, not after it.
    Output::check(args.output.as_deref())?;
    let create =
        |path: PathBuf| File::create(&path).with_context(|| format!("cannot write {path:?}"));
    let timeline = args
        .timeline
        .map(create)
        .transpose()?
        .map(|file| (file, Timeline::record(&pool)));

    let group = pool.group("job");
    let tasks = Vec::from_iter((1..=args.tasks).map(|number| group.task(format!("task {number}"))));
    let job = Job {
        space,
        group,
        tasks,
        input,
        output: args.output,
        progress,
    };
    let outcome = work(&job);
    job.progress.finish_and_clear();
    if let Some((file, timeline)) = timeline {
        timeline
            .write(BufWriter::new(file))
            .context("cannot write the timeline")?;
    }
    outcome?;
    report(&pool, job, started.elapsed())
}

fn report(pool: &MemoryPool, job: Job, elapsed: Duration) -> Result<()> {
    let status = fs::read_to_string("/proc/self/status")?;
    let peak_rss = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let peak_rss: ByteSize = peak_rss
        .context("the kernel reports no peak RSS")?
        .parse()?;
    let (limit, peak) = (ByteSize(pool.limit()), ByteSize(pool.snapshot().peak));
    eprintln!("limit {limit}, peak charged {peak}, peak RSS {peak_rss}");
    for task in job.tasks {
        let report = task.finish();
        let (spills, disk) = (
            report.activity.spills,
            ByteSize(report.activity.disk_bytes as usize),
        );
        eprintln!(
            "{}: peak {}, {spills} spills, {disk} to disk",
            report.name,
            ByteSize(report.peak)
        );
    }
    let (bytes, seconds) = (job.input.bytes_read() as usize, elapsed.as_secs_f64());
    let speed = ByteSize((bytes as f64 / seconds) as usize);
    let checked = if job.input.is_generated() {
        ", generated and checked"
    } else {
        ""
    };
    eprintln!("{} in {seconds:.2} s, {speed}/s{checked}", ByteSize(bytes));
    Ok(())
}
