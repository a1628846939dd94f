//! Sizes, budgets and the limits of the machine.
