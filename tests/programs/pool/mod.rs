//! Holds a pool against a plain model of its rules.
//!
//! One script runs on a pool with no leases and on several with. They must all do the same, keep
//! the documented promises and, under Spark's two policies, do exactly as the model does.

mod lru;
mod promises;
mod real;
pub(crate) mod script;
mod spark;

use std::panic::{self, AssertUnwindSafe};

use pagepool::Policy;

use crate::input::Input;
use promises::Promises;
use real::Real;
use script::{HOLDERS_PER_TASK, Operation, Outcome, Script};
use spark::Spark;

/// Runs the script that `bytes` spell, and returns what came of each operation.
pub(crate) fn run(policy: Policy, bytes: &[u8]) -> Vec<Outcome> {
    check(policy, &Script::read(&mut Input(bytes)))
}

pub(crate) fn check(policy: Policy, script: &Script) -> Vec<Outcome> {
    let mut unleased = Real::new(script, policy, 0);
    let lease_sizes = [2, script.limit / 16, usize::MAX];
    let mut leased = lease_sizes.map(|size| (size, Real::new(script, policy, size)));
    let mut model = (policy != Policy::Cooperative).then(|| Spark::new(script, policy));
    let mut promises = Promises::new(script, policy);

    let mut step = |operation: Operation| {
        let outcome = unleased.apply(operation);
        let audited = matches!(operation, Operation::Audit);
        match model
            .as_mut()
            .and_then(|model| Some((model.apply(operation)?, model.peaks)))
        {
            Some((expected, peaks)) => {
                assert_eq!(outcome, expected, "the pool, left, differs from the model");
                assert!(
                    !audited || unleased.peaks == peaks,
                    "{:?} for {peaks:?}",
                    unleased.peaks
                );
            }
            None => model = None,
        }
        for (size, real) in &mut leased {
            assert_eq!(
                real.apply(operation),
                outcome,
                "leases of {size}, left, changed an answer"
            );
            // Each holder has one lease for its reservations and one for its pages.
            let leases = if policy == Policy::Cooperative {
                2 * HOLDERS_PER_TASK
            } else {
                0
            };
            for (peak, exact) in real.peaks.into_iter().zip(unleased.peaks) {
                let allowed = exact..=exact.saturating_add(size.saturating_mul(leases));
                assert!(
                    allowed.contains(&peak),
                    "leases of {size} made a peak of {exact} into {peak}"
                );
            }
        }
        promises.check(operation, &outcome);
        outcome
    };
    let mut outcomes = Vec::new();
    for &operation in &script.operations {
        match panic::catch_unwind(AssertUnwindSafe(|| step(operation))) {
            Ok(outcome) => outcomes.push(outcome),
            Err(_) => panic!(
                "{policy:?} failed at operation {}, {operation:?}, after {:?}, in {script:?}",
                outcomes.len(),
                outcomes.last()
            ),
        }
    }
    unleased.close();
    leased.into_iter().for_each(|(_, real)| real.close());
    outcomes
}
