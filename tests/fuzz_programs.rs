//! Runs on seeded bytes those fuzz targets that have no test program of their own.

#[path = "programs/damage.rs"]
mod damage;
#[path = "programs/input.rs"]
mod input;
#[path = "programs/seeded.rs"]
mod seeded;
#[path = "programs/settings.rs"]
mod settings;
#[path = "programs/sorter.rs"]
mod sorter;

#[test]
fn a_spill_reader_never_returns_damaged_bytes() {
    let mut errors = 0;
    seeded::for_each_seed(60, 100, |bytes| errors += damage::run(bytes));
    assert!(errors > 40, "only {errors} reads were damaged");
}

#[test]
fn any_setting_gives_a_named_error_or_figures_that_add_up() {
    seeded::for_each_seed(300, 300, settings::run);
}

#[test]
fn the_sorter_agrees_with_the_standard_sort_whenever_it_is_spilled() {
    let mut spills = 0;
    seeded::for_each_seed(20, 600, |bytes| spills += sorter::run(bytes));
    assert!(spills > 100, "only {spills} spills");
}
