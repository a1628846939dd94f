//! Faults of spill files.
