//! Faults of settings and container limits.
