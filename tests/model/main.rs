//! Random scripts of operations, held against a plain model of the rules at four lease sizes.

#[path = "../programs/input.rs"]
mod input;
#[path = "../programs/pool/mod.rs"]
mod pool;
#[path = "../programs/seeded.rs"]
mod seeded;

use pagepool::{MemoryPool, Policy, Refusal};
use pool::script::{Answer, Callback};

fn check_scripts(policy: Policy) {
    let mut outcomes = Vec::new();
    seeded::for_each_seed(150, 600, |bytes| outcomes.extend(pool::run(policy, bytes)));

    // Scripts that never fill the pool would pass whatever it did.
    let answers = [
        Answer::Refused(Refusal::TooLarge),
        Answer::Refused(Refusal::Unavailable),
        Answer::Refused(Refusal::TimedOut),
        Answer::SpillFailed,
        Answer::Cancelled,
    ];
    for answer in answers {
        assert!(
            outcomes.iter().any(|outcome| outcome.answer == answer),
            "no {answer:?}"
        );
    }
    let callbacks = outcomes.iter().flat_map(|outcome| &outcome.callbacks);
    let (spills, evictions): (Vec<&Callback>, Vec<_>) =
        callbacks.partition(|callback| matches!(callback, Callback::Spill { .. }));
    assert!(
        spills.len() > 500 && evictions.len() > 50,
        "{} and {}",
        spills.len(),
        evictions.len()
    );
}

#[test]
fn the_spark_policy_answers_as_the_model_does() {
    check_scripts(Policy::Spark);
}

#[test]
fn the_static_policy_answers_as_the_model_does() {
    check_scripts(Policy::Static);
}

#[test]
fn the_cooperative_policy_keeps_its_promises_at_every_lease_size() {
    check_scripts(Policy::Cooperative);
}

#[test]
fn a_lease_size_beyond_what_a_lease_can_hold_strands_no_bytes() {
    let pool = MemoryPool::builder()
        .limit(1 << 40)
        .lease_size(usize::MAX)
        .build()
        .unwrap();
    let mut reservation = pool.task("task").reserve(1 << 37).unwrap();
    reservation.grow(1).unwrap();
    assert_eq!(pool.used(), reservation.size());
}
