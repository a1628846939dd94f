//! Spill files, written and read back.

fn main() {}
