//! The same promises, through the trait of each version of DataFusion that is turned on.

#[cfg(feature = "v55")]
#[path = "promises"]
mod v55 {
    use {common55 as common, execution55 as execution};
    mod accounting;
    mod harness;
    mod headroom;
    mod waiting;
}

#[cfg(feature = "v56")]
#[path = "promises"]
#[allow(clippy::duplicate_mod, reason = "each version has a trait of its own")]
mod v56 {
    use {common56 as common, execution56 as execution};
    mod accounting;
    mod harness;
    mod headroom;
    mod waiting;
}
