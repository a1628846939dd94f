#![no_main]

#[path = "../../tests/programs/input.rs"]
mod input;
#[path = "../../tests/programs/pool/mod.rs"]
mod program;

use pagepool::Policy;

const POLICIES: [Policy; 3] = [Policy::Cooperative, Policy::Spark, Policy::Static];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let [policy, rest @ ..] = bytes {
        program::run(POLICIES[usize::from(*policy) % POLICIES.len()], rest);
    }
});
