//! Files that hold spilled data.
