#![no_main]

#[path = "../../tests/programs/input.rs"]
mod input;
#[path = "../../tests/programs/allocators.rs"]
mod program;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let [kind, rest @ ..] = bytes {
        program::run(*kind, rest);
    }
});
