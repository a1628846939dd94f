//! Ways in which memory managers have failed in the field, each held to its right outcome.

mod disk;
mod settings;
