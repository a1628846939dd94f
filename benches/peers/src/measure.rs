//! Interleaved timing. The sides take turns, so that a slow moment of the machine hits all alike.

use std::hint;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

/// Long enough to dwarf the clock's cost, and short enough that most batches are never preempted.
const BATCH: Duration = Duration::from_millis(1);
const WARM_UP: Duration = Duration::from_millis(50);
const ROUNDS: usize = 201;

/// One contestant's figures, one for each round: nanoseconds for an operation, or bytes.
#[derive(Clone)]
pub struct Series {
    pub name: &'static str,
    pub samples: Vec<f64>,
}

impl Series {
    pub fn single(name: &'static str, figure: f64) -> Self {
        let samples = vec![figure];
        Self { name, samples }
    }

    pub fn median(&self) -> f64 {
        median(self.samples.clone())
    }

    /// How many times smaller than `peer` it is: round by round, if the two were interleaved.
    pub fn lead_over(&self, peer: &Self) -> f64 {
        if self.samples.len() != peer.samples.len() {
            return peer.median() / self.median();
        }
        let rounds = self.samples.iter().zip(&peer.samples);
        median(rounds.map(|(ours, theirs)| theirs / ours).collect())
    }
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// One contestant: its name, and a way to time a batch of its operations.
pub struct Side<'a> {
    name: &'static str,
    batch: Box<dyn FnMut(u32) -> Result<Duration> + 'a>,
}

fn repeat(count: u32, operation: &mut impl FnMut() -> Result<()>) -> Result<Duration> {
    let start = Instant::now();
    for _ in 0..count {
        operation()?;
    }
    Ok(start.elapsed())
}

impl<'a> Side<'a> {
    pub fn new(name: &'static str, operation: impl FnMut() -> Result<()> + 'a) -> Self {
        Self::with_setup(name, || (), operation)
    }

    /// Runs `setup` before each batch, with the clock stopped.
    pub fn with_setup(
        name: &'static str,
        mut setup: impl FnMut() + 'a,
        mut operation: impl FnMut() -> Result<()> + 'a,
    ) -> Self {
        let batch = Box::new(move |count| {
            setup();
            repeat(count, &mut operation)
        });
        Self { name, batch }
    }

    /// Runs each operation on a thread of its own. The figure is the cost that the slower one sees.
    ///
    /// The threads last as long as the side, because allocators keep caches for each thread.
    pub fn parallel<const N: usize>(
        name: &'static str,
        operations: [impl FnMut() -> Result<()> + Send + 'static; N],
    ) -> Self {
        let arrivals = Arc::new(AtomicUsize::new(0));
        let mut cores = core_affinity::get_core_ids()
            .unwrap_or_default()
            .into_iter();
        let workers = operations.map(|mut operation| {
            let ((order, orders), (reply, replies)) = (mpsc::channel(), mpsc::channel());
            let (arrivals, core) = (arrivals.clone(), cores.next());
            thread::spawn(move || {
                // Two that woke on one core would run in turn, and never contend.
                core.map(core_affinity::set_for_current);
                for count in orders {
                    // A sleeping barrier would let one thread finish before the other has woken.
                    let everyone = (arrivals.fetch_add(1, SeqCst) + 1).next_multiple_of(N);
                    while arrivals.load(SeqCst) < everyone {
                        hint::spin_loop();
                    }
                    let _ = reply.send(repeat(count, &mut operation));
                }
            });
            (order, replies)
        });
        let batch = Box::new(move |count| {
            for (order, _) in &workers {
                order.send(count)?;
            }
            let mut slowest = Duration::ZERO;
            for (_, replies) in &workers {
                slowest = slowest.max(replies.recv()??);
            }
            Ok(slowest)
        });
        Self { name, batch }
    }

    /// Warms up, and returns how many operations fill a batch.
    fn calibrate(&mut self) -> Result<u32> {
        let (mut count, mut spent, mut fastest) = (1, Duration::ZERO, f64::MAX);
        while spent < WARM_UP {
            let took = (self.batch)(count)?;
            spent += took;
            fastest = fastest.min(took.as_secs_f64() / f64::from(count));
            count = (count * 2).min((BATCH.as_secs_f64() / fastest).ceil() as u32);
        }
        Ok(count)
    }
}

/// Times operations that take well under a second.
pub fn race<const N: usize>(sides: [Side<'_>; N]) -> Result<[Series; N]> {
    race_for(ROUNDS, sides)
}

/// Times `rounds` batches of each side, after a warm-up. A long operation is a batch by itself.
pub fn race_for<const N: usize>(rounds: usize, mut sides: [Side<'_>; N]) -> Result<[Series; N]> {
    let counts = sides.iter_mut().map(Side::calibrate);
    let counts = counts.collect::<Result<Vec<_>>>()?;
    let mut series = sides.each_ref().map(|side| Series {
        name: side.name,
        samples: Vec::new(),
    });
    for round in 0..rounds {
        // Each side goes first in turn.
        for side in (round..round + N).map(|turn| turn % N) {
            let took = (sides[side].batch)(counts[side])?;
            let nanos = took.as_nanos() as f64 / f64::from(counts[side]);
            series[side].samples.push(nanos);
        }
    }
    Ok(series)
}
