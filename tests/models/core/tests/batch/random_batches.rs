//! Random programs through lanes.

use std::cell::RefCell;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use strandline_core::batch::{Submission, Tuning};
use strandline_programs::{Branches, batch};

use crate::bench::Bench;

fn runner(cases: u32) -> TestRunner {
    let mut config =
        Config { failure_persistence: None, max_shrink_iters: 50, ..Config::default() };
    config.cases = if std::env::var_os("PROPTEST_CASES").is_some() { config.cases } else { cases };
    TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha))
}

#[test]
fn building_costs_no_more_than_chains_could_have_saved() {
    let batches = vec((1usize..70, 1usize..6, 1usize..8), 1..20);
    let outcome = runner(40).run(&batches, |batches| {
        let (bench, tuning) = (Bench::new(Submission::Batched), Tuning::default());
        let (mut saving_ns, mut building_ns) = (0, 0);
        for (len, period, repeats) in batches {
            for _ in 0..repeats {
                bench.batch((0..len).map(|index| index % period));
                saving_ns += len * (tuning.launch_ns - tuning.chained_launch_ns) as usize;
                building_ns += bench.built().iter().sum::<usize>() * tuning.build_step_ns as usize;
                prop_assert!(building_ns <= saving_ns);
            }
        }
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}

#[test]
fn random_programs_mean_the_same_however_they_are_batched() {
    let taken = RefCell::new(Branches::new());
    let outcome = runner(600).run(&vec(any::<u8>(), 0..160), |program| {
        let branches = batch::run(&program);
        taken.borrow_mut().extend(branches);
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
    let rare = [
        "branches joined",
        "chain built",
        "chain refused",
        "chain sent",
        "held launch refused",
        "held while waiting for room",
        "marker withdrawn",
    ];
    assert_eq!(taken.take(), rare.into());
}
