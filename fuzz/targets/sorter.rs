#![no_main]

#[path = "../../tests/programs/input.rs"]
mod input;
#[path = "../../tests/programs/sorter.rs"]
mod program;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    program::run(bytes);
});
