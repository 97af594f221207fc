//! A chain is built just when its lack has cost as much as building it will.

use std::cell::RefCell;

use strandline_core::batch::{CACHED_CHAINS, CHAIN_LAUNCHES, RawChain, Submission, Tuning};
use strandline_core::driver::DriverErrorKind;
use strandline_sim::Call;

use crate::bench::Bench;

fn bench() -> Bench {
    Bench::new(Submission::Batched)
}

/// What the default tuning saves with a chain.
fn saving_ns(launches: u32, marks: u32, new_kernels: u32) -> u32 {
    let t = Tuning::default();
    launches * (t.launch_ns - t.chained_launch_ns)
        - marks * (t.chained_record_ns - t.record_ns)
        - new_kernels * t.new_kernel_ns
        - new_kernels.min(1) * launches * t.altered_ns
        - t.chain_ns
}

/// How many losses of `lost_ns` pay for building so many steps.
fn payments(steps: u32, lost_ns: u32) -> u32 {
    (steps * Tuning::default().build_step_ns).div_ceil(lost_ns)
}

/// Holds three launches, with markers after the first. No such batch starts as another does.
fn hold(bench: &Bench, marks: u32) {
    bench.launch([0]);
    (0..marks).for_each(|_| _ = bench.record());
    bench.launch([1, 2]);
}

fn send(bench: &Bench, marks: u32) {
    hold(bench, marks);
    bench.flush();
}

/// Repeats `batch` until a chain is built, and gives the repeats and the chain's steps.
fn until_built(bench: &Bench, mut batch: impl FnMut()) -> (u32, usize) {
    let attempt = |repeats| {
        batch();
        Some((repeats, *bench.built().first()?))
    };
    (1..200).find_map(attempt).expect("no chain was built")
}

fn repeats(bench: &Bench, marks: u32) -> u32 {
    until_built(bench, || send(bench, marks)).0
}

/// Sends batches of `len` in which no kernel is where it was in the batch, or the four steps, before.
fn shifting(bench: &Bench) -> impl Fn(usize) {
    let random = RefCell::new((fastrand::Rng::with_seed(1), 0));
    move |len| {
        let (random, round) = &mut *random.borrow_mut();
        *round += 1;
        bench.batch((0..len).map(|index| *round % 4 * 16 + index / 4 % 4 * 4 + random.usize(..4)));
    }
}

#[test]
fn a_batch_gets_its_chain_when_its_repeats_have_paid_for_it() {
    for marks in [0, 1, 5] {
        assert_eq!(repeats(&bench(), marks), payments(3 + marks, saving_ns(3, marks, 0)));
    }
    let bench = Bench::tuned(Submission::Batched, |t| t.build_step_ns = saving_ns(3, 0, 0));
    assert_eq!(repeats(&bench, 0), 3);
}

#[test]
fn a_chain_that_would_save_nothing_is_not_built_though_building_is_free() {
    let bench = Bench::tuned(Submission::Batched, |t| (t.build_step_ns, t.chain_ns) = (0, 1 << 20));
    bench.batch(0..8);
    assert_eq!(bench.built(), [0; 0]);
}

#[test]
fn a_chain_is_not_used_where_its_new_kernels_would_cost_all_that_it_saves() {
    let bench = Bench::tuned(Submission::Batched, |t| t.new_kernel_ns = saving_ns(3, 0, 0));
    repeats(&bench, 0);
    assert_eq!([bench.batch([0, 1, 3]), bench.batch([0, 1, 2])], [vec![], vec![3]]);
}

#[test]
fn a_chain_for_any_kernels_is_weighed_against_what_shorter_ones_save() {
    let bench = bench();
    let batch = shifting(&bench);
    assert_eq!(until_built(&bench, || batch(4)), (payments(4, saving_ns(4, 0, 4)), 4));
    let lost_ns = saving_ns(8, 0, 8) - 2 * saving_ns(4, 0, 4);
    assert_eq!(until_built(&bench, || batch(8)), (payments(8, lost_ns), 8));
}

#[test]
fn what_chains_leave_of_a_batch_gets_one_of_its_own() {
    let bench = bench();
    let batch = shifting(&bench);
    assert_eq!(until_built(&bench, || batch(11)), (payments(8, saving_ns(8, 0, 8)), 8));
    assert_eq!(until_built(&bench, || batch(12)), (payments(4, saving_ns(4, 0, 4)), 4));
    assert_eq!(bench.batch(0..12), [8, 4]);
}

#[test]
fn a_chain_keeps_the_kernels_that_were_last_sent_through_it() {
    let bench = bench();
    repeats(&bench, 0);
    (0..50).for_each(|_| assert_eq!(bench.batch(3..6), [3]));
    assert_eq!(bench.built(), [0; 0]);
}

#[test]
fn kernels_that_keep_meeting_an_altered_chain_get_a_new_one_which_others_then_leave_alone() {
    let bench = bench();
    let sent = |kernels: std::ops::Range<usize>| {
        bench.launch(kernels);
        bench.flush();
        bench.layer.sent.take().pop().and_then(|sent| sent.chain)
    };
    repeats(&bench, 0);
    let altered = sent(3..6).unwrap();
    let (Tuning { altered_ns, new_kernel_ns, build_step_ns, .. }, steps) = (Tuning::default(), 3);
    let left_ns = steps * (build_step_ns - altered_ns - new_kernel_ns);
    let built = until_built(&bench, || _ = bench.batch(3..6));
    assert_eq!(built, (left_ns.div_ceil(steps * altered_ns), 3));
    let [own, other, again] = [3..6, 6..9, 3..6].map(|kernels| sent(kernels).unwrap());
    assert!(own != altered && other == altered && again == own);
}

#[test]
fn a_new_chain_halves_the_evidence_for_general_ones_alone() {
    let (exact, general) = (bench(), bench());
    (0..4).for_each(|_| send(&exact, 0));
    repeats(&exact, 1);
    assert_eq!(repeats(&exact, 0), payments(3, saving_ns(3, 0, 0)) - 4);
    let batch = shifting(&general);
    (0..4).for_each(|_| batch(4));
    repeats(&general, 1);
    assert_eq!(until_built(&general, || batch(4)).0, payments(4, saving_ns(4, 0, 4)) - 2);
}

#[test]
fn a_refused_build_doubles_the_price_until_a_chain_has_paid_for_itself() {
    let price = |doublings: u32, marks| payments((3 + marks) << doublings, saving_ns(3, marks, 0));
    for (uses, doublings) in [(price(0, 0) - 1, 2), (price(0, 0), 1), (20, 1)] {
        let bench = bench();
        for refusals in 0..2 {
            (1..price(refusals, 0)).for_each(|_| send(&bench, 0));
            hold(&bench, 0);
            bench.layer.sim.fail_call(3, DriverErrorKind::OutOfMemory);
            assert_eq!((bench.flush(), bench.built()), (3, vec![3]));
        }
        assert_eq!(repeats(&bench, 0), price(2, 0));
        (0..uses).for_each(|_| send(&bench, 0));
        assert_eq!(repeats(&bench, 1), price(doublings, 1), "{uses}");
    }
}

#[test]
fn the_chain_unused_for_longest_is_given_up_and_is_waste_unless_it_has_paid() {
    for (uses, doubled) in [(0, 2), (1, 1)] {
        // A marker costs nothing here, so that a batch with many still gains from a chain.
        let bench = Bench::tuned(Submission::Batched, |t| {
            (t.build_step_ns, t.record_ns) = (1000, t.chained_record_ns)
        });
        let last = CACHED_CHAINS as u32;
        for marks in 0..last {
            repeats(&bench, marks);
            (0..if marks == 1 { uses } else { 0 }).for_each(|_| send(&bench, 1));
        }
        bench.layer.sent.take();
        send(&bench, 0);
        let RawChain(first) = bench.layer.sent.take()[0].chain.unwrap();
        let price =
            |marks: u32, times: u32| (times * 1000 * (3 + marks)).div_ceil(saving_ns(3, 0, 0));
        (0..price(last, 1)).for_each(|_| send(&bench, last));
        assert!(bench.layer.sim.take_calls().contains(&Call::DestroyChain(RawChain(first + 1))));
        assert_eq!(repeats(&bench, last + 1), price(last + 1, doubled));
    }
}

#[test]
fn a_refused_chain_is_given_up_and_the_others_stay() {
    let bench = bench();
    (0..3).for_each(|marks| _ = repeats(&bench, marks));
    hold(&bench, 0);
    bench.layer.sim.fail_call(0, DriverErrorKind::Invalid);
    bench.flush();
    bench.layer.sent.take();
    (0..3).for_each(|marks| send(&bench, marks));
    assert!(
        bench.layer.sent.take().iter().map(|sent| sent.chain.is_some()).eq([false, true, true])
    );
}

#[test]
fn a_full_batch_is_cut_at_a_round_once_eight_steps_have_come_again() {
    for (period, sent) in [(56, 56), (57, 64)] {
        assert_eq!(bench().launch((0..=CHAIN_LAUNCHES).map(|index| index % period)), sent);
    }
}
