//! The batching policy on the simulator: what it decides for given programs.

use strandline_core::batch::{Batching, CHAIN_LAUNCHES, Submission, Tuning};
use strandline_core::driver::{Driver, DriverErrorKind, Loose};

use crate::bench::Bench;

#[test]
fn the_first_launch_after_a_wait_or_a_pause_goes_at_once_and_a_burst_in_time() {
    let (bench, Tuning { hold_ns, burst_gap_ns, .. }) =
        (Bench::new(Submission::Adaptive), Tuning::default());
    assert_eq!([bench.launch([0]), bench.launch([0; 4]), bench.flush()], [1, 0, 4]);
    assert_eq!([bench.launch([0]), bench.launch([0; 4])], [1, 0]);
    assert_eq!([bench.pause(burst_gap_ns), bench.launch([0])], [0, 5]);
    assert_eq!([bench.launch([0]), bench.pause(hold_ns - 1), bench.pause(1)], [0, 0, 1]);
    assert!(hold_ns <= 100_000);
}

#[test]
fn bursts_that_are_too_short_for_a_chain_stop_being_held() {
    let bench = Bench::new(Submission::Adaptive);
    assert_eq!([bench.launch([0, 1]), bench.flush()], [1, 1]);
    assert_eq!([bench.launch([0, 1]), bench.flush()], [2, 0]);
    assert_eq!([bench.launch([0; 5]), bench.flush()], [3, 2]);
    assert_eq!([bench.launch([0; 5]), bench.flush()], [1, 4]);
}

#[test]
fn a_batched_lane_sends_only_a_full_chain_or_when_asked() {
    let bench = Bench::new(Submission::Batched);
    assert_eq!([bench.launch([0; CHAIN_LAUNCHES]), bench.pause(1 << 40)], [0, 0]);
    assert_eq!([bench.launch([0]), bench.flush()], [CHAIN_LAUNCHES as u64, 1]);
}

#[test]
fn a_loop_of_any_short_period_settles_on_one_chain_of_whole_rounds() {
    for period in [1, 2, 5, 7, 23, 40] {
        let bench = Bench::new(Submission::Batched);
        let chains = bench.batch((0..1500).map(|index| index % period));
        let whole_rounds = CHAIN_LAUNCHES / period * period;
        assert_eq!(bench.built(), [whole_rounds], "{period}");
        assert!(chains.len() >= 1500 / whole_rounds - 6, "{period}: {chains:?}");
    }
}

#[test]
fn only_a_batch_that_comes_again_and_again_gets_a_chain() {
    let bench = Bench::new(Submission::Batched);
    let first = (0..20).position(|_| !bench.batch(0..21).is_empty()).unwrap();
    assert!((3..8).contains(&first), "{first}");
    assert_eq!((bench.batch(0..21), bench.built()), (vec![21], vec![21]));
    (0..100).for_each(|_| assert_eq!(bench.batch(0..2), [0usize; 0]));
    assert_eq!(bench.built(), [0usize; 0]);
}

#[test]
fn batches_that_never_repeat_share_chains_of_a_few_lengths() {
    let (bench, mut random) = (Bench::new(Submission::Batched), fastrand::Rng::with_seed(1));
    let mut batch = |len| bench.batch((0..len).map(|_| random.usize(..64)));
    (0..600).for_each(|round| _ = batch(20 + round % 40));
    assert_eq!(batch(58), [32, 16, 8]);
    assert!(bench.built().iter().all(|length| length.is_power_of_two()));
}

#[test]
fn two_batches_in_turn_get_a_chain_each() {
    let bench = Bench::new(Submission::Batched);
    let chain_of = |round: usize| {
        bench.launch((0..16).map(|index| index + round % 2 * 16));
        bench.flush();
        bench.layer.sent.take()[0].chain
    };
    let chains: Vec<_> = (0..80).map(chain_of).collect();
    assert!(chains[78] != chains[79] && chains[40..].chunks(2).all(|pair| pair == &chains[78..]));
    assert!(bench.built().len() <= 3);
}

#[test]
fn a_refused_chain_goes_plainly_and_a_refused_launch_is_reported() {
    let bench = Bench::new(Submission::Batched);
    while bench.batch(0..8).is_empty() {}
    bench.launch(0..8);
    bench.layer.sim.fail_call(0, DriverErrorKind::Invalid);
    assert_eq!((bench.flush(), bench.layer.refused.take()), (8, vec![]));
    let before = bench.next_seq().0;
    bench.launch(0..8);
    bench.layer.sim.fail_call(3, DriverErrorKind::Invalid);
    assert_eq!(bench.flush(), 7);
    let [(_, refused)] = bench.layer.refused.take()[..] else { panic!("not one refusal") };
    assert_eq!(refused.error.kind, DriverErrorKind::Invalid);
    assert_eq!([refused.first.0, refused.newest.0], [before + 4, before + 8]);
}

#[test]
fn a_refused_marker_stays_held_and_unreached() {
    let bench = Bench::new(Submission::Batched);
    let mark = bench.mark();
    bench.launch([0]);
    bench.layer.record(&mark).unwrap();
    bench.launch([0]);
    bench.layer.sim.fail_call(1, DriverErrorKind::OutOfMemory);
    assert_eq!(bench.given(|| _ = bench.layer.flush(bench.stream).unwrap_err()), 1);
    bench.layer.sim.run();
    assert_eq!(bench.layer.is_reached(&mark), Ok(false));
    assert_eq!((bench.flush(), bench.layer.sim.sync_mark(&mark)), (1, Ok(true)));
}

#[test]
fn the_runtime_s_own_markers_and_waits_for_room_leave_a_loop_s_batches_whole() {
    let bench = Bench::new(Submission::Adaptive);
    bench.launch((0..6000).map(|index| index % 5));
    // Holding begins at another kernel of the loop than the first chain does, which is so altered.
    assert_eq!(bench.built(), [60, 60]);
    bench.layer.sent.take();
    for _ in 0..12 {
        let mark = bench.mark();
        bench.launch((0..255).map(|index| index % 5));
        assert_eq!(bench.layer.offer_loose(&mark), Loose::Taken);
        bench.launch((0..70).map(|index| index % 5));
        bench.layer.with_lane(bench.stream, |lane, outlet| lane.stall(outlet, &mark).unwrap());
        assert_eq!(bench.pause(1_000_000), 0);
        bench.layer.with_lane(bench.stream, |lane, _| lane.resume(bench.layer.now_ns.get()));
        assert_eq!(bench.layer.sim.sync_mark(&mark), Ok(true));
    }
    assert_eq!(bench.built(), [0; 0]);
    assert!(bench.layer.sent.take().iter().all(|sent| sent.launches == 60));
}

#[test]
fn a_long_burst_with_work_between_its_launches_still_fills_chains() {
    let bench = Bench::new(Submission::Adaptive);
    let paced = |launches, gap_ns| {
        bench.layer.sent.take();
        (0..launches).for_each(|_| _ = (bench.launch([0]), bench.pause(gap_ns)));
        bench.layer.sent.take().iter().map(|sent| sent.launches).collect::<Vec<_>>()
    };
    paced(1000, 2_000);
    assert_eq!(paced(10 * CHAIN_LAUNCHES, 2_000), [CHAIN_LAUNCHES; 10]);
    // A slow burst is not held until its chain is full.
    paced(1000, 15_000);
    let sizes = paced(100, 15_000);
    assert!(sizes.len() >= 5 && sizes.iter().all(|&launches| launches <= 17), "{sizes:?}");
    bench.pause(Tuning::default().hold_ns);
    assert_eq!(bench.flush(), 0);
}
