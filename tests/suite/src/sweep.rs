//! Running a scenario once for each of its driver calls and each way in which that can fail.
//!
//! Scenarios are written for a sound driver, so they unwrap and assert. A panic of the scenario's
//! own is its way to stop if it quotes the injected error. Any other is a wrong result that no error
//! announced, and one in the runtime is never allowed.

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use strandline::{Buffer, ErrorKind, Result};
use strandline_sim::{Failure, Injector, Sweep, Swept};

use crate::check::{PATIENCE, refused};
use crate::{Case, Rig, Target};

const SECONDS: &str = "STRANDLINE_SUITE_SWEEP";
const ALONE: &str = "STRANDLINE_SUITE_SWEEP_CHILD";

/// The parts of paths that run only once, as an injected failure cannot be told from their own.
const UNSWEPT: [&str; 11] = [
    // Processes of their own, or random programs.
    "::trace",
    "::process::",
    "::programs::",
    "::soak::",
    // A destructor panics, in place of the error.
    "a_closure_s_destructor_may_wait_and_panic",
    "a_skipped_callback_may_panic_when_it_is_dropped",
    // The scenario calls the driver, holds its handle, or counts its calls to fail one.
    "another_library_s_graph_is_recorded",
    "a_poll_of_an_earlier_capture_s_queue",
    "a_native_handle_is_released_borrowed_and_adopted",
    "a_fault_ends_a_staged_copy",
    "a_replay_that_is_cut_short_still_orders_its_buffers",
];

/// How long a scenario may wait, after the failure, for what the failed call was to bring about.
const SHORT_PATIENCE: Duration = Duration::from_millis(150);

/// The error of an event whose end could not be recorded. Its queue is the one to report why.
const UNTIMED: &str = "the driver failed to time";

/// What has happened in the present run, on any thread. A process sweeps one scenario.
static RUN: Mutex<Run> = Mutex::new(Run { failed_at: None, gave_up: false, panics: Vec::new() });

/// What gives back the things that the scenario holds by hand.
static UNDOING: Mutex<Vec<Box<Undo>>> = Mutex::new(Vec::new());

type Undo = dyn FnOnce(&Rig) + Send;

#[derive(Default)]
struct Run {
    failed_at: Option<Instant>,
    gave_up: bool,
    /// Each one's file and text.
    panics: Vec<(String, String)>,
}

fn this_run() -> MutexGuard<'static, Run> {
    RUN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// For how long `case` is to be swept, if at all.
pub(crate) fn time_limit(case: &Case) -> Option<Duration> {
    if case.target != Target::CudaDouble || UNSWEPT.iter().any(|part| case.path.contains(part)) {
        return None;
    }
    let text = std::env::var(SECONDS).ok().filter(|text| !text.is_empty())?;
    let limit = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    Some(limit.unwrap_or_else(|| panic!("{SECONDS} is {text:?}, not a number of seconds")))
}

/// Whether a wait that began at `start` should end, as the injected failure has made it vain.
pub(crate) fn gives_up(start: Instant) -> bool {
    let mut run = this_run();
    let is_vain = run.failed_at.is_some_and(|at| at.max(start).elapsed() > SHORT_PATIENCE);
    run.gave_up |= is_vain;
    is_vain
}

/// Whether a sweep has failed a call of this run. The runtime may then take a slower way, so a
/// scenario's counts of calls and chains need not hold. Its results must.
pub fn has_failed_a_call() -> bool {
    this_run().failed_at.is_some()
}

/// The length of a scenario's loop. A sweep takes a shorter one, as its time grows with the square.
pub fn turns<T>(usual: T, swept: T) -> T {
    if std::env::var_os(ALONE).is_some() { swept } else { usual }
}

/// Has `undo` give back what no destructor does, should a sweep stop the scenario early. The
/// scenario may have given it back by then.
pub fn if_stopped(undo: impl FnOnce(&Rig) + Send + 'static) {
    if std::env::var_os(ALONE).is_some() {
        UNDOING.lock().unwrap_or_else(PoisonError::into_inner).push(Box::new(undo));
    }
}

/// Sweeps `scenario` in a process of its own, whose panics are all that scenario's.
pub(crate) fn run(case: &Case, time_limit: Duration, scenario: fn(&Rig) -> Result) {
    let (_crate, name) = case.path.split_once("::").expect("a path starts with its crate");
    if std::env::var_os(ALONE).is_none() {
        let mut child = Command::new(std::env::current_exe().expect("a test knows its program"));
        let output = child.args([name, "--exact"]).env(ALONE, "1").output().expect("it starts");
        let [out, err] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
        assert!(output.status.success() && out.contains(" 1 passed"), "{}\n{err}", output.status);
        return report(err.trim_end());
    }
    std::panic::set_hook(Box::new(|panic| {
        let file = panic.location().map_or("", |at| at.file());
        let (file, text) = (file.into(), panic.to_string());
        this_run().panics.push((file, text));
    }));
    let mut sweep = Sweep::default();
    (sweep.time_limit, sweep.patience) = (time_limit, 4 * PATIENCE);
    let mut trial = Trial { scenario, faults: case.faults, repeats: false, cut_short: 0 };
    match catch_unwind(AssertUnwindSafe(|| sweep.run_with(|injector| trial.run(injector)))) {
        Ok(Swept { calls, errors, survived, missed, skipped, .. }) => report(&format!(
            "swept {name}: calls {calls} errors {} survived {survived} cut-short {} missed {missed} \
             skipped {skipped} repeats {}",
            errors - trial.cut_short,
            trial.cut_short,
            u8::from(trial.repeats),
        )),
        Err(panic) => {
            report(&this_run().panics.pop().unwrap_or_default().1);
            std::panic::resume_unwind(panic)
        }
    }
}

/// Not `eprintln!`, which the test runner would capture.
fn report(text: &str) {
    let _ = std::io::stderr().write_all(format!("{text}\n").as_bytes());
}

struct Trial {
    scenario: fn(&Rig) -> Result,
    faults: bool,
    /// Whether the scenario passes a second time on one rig. Some count on a new one.
    repeats: bool,
    /// The runs whose scenario could not be judged, as one of its waits was ended for it.
    cut_short: u64,
}

impl Trial {
    /// One run, which gives an error if the failure stopped the scenario.
    fn run(&mut self, injector: &Injector) -> Result<(), String> {
        *this_run() = Run::default();
        let rig = Rig::new(Target::CudaDouble).expect("the back end should open");
        arm(&rig, injector);
        let outcome = self.attempt(&rig);
        let settled = rig.device.finish();
        let Run { failed_at, gave_up, panics } = std::mem::take(&mut *this_run());
        let Some(failure) = injector.planned().filter(|_| failed_at.is_some()) else {
            let outcome = outcome.map_err(|text| format!("{text} {panics:?}"));
            if injector.planned().is_none() && !self.faults {
                rig.double().fail_calls(|_| None);
                rig.reuse_gates();
                self.repeats = self.attempt(&rig).is_ok() && rig.device.finish().is_ok();
                arm(&rig, injector);
            }
            close(rig, &panics);
            return outcome;
        };

        let is_lost = (0..2).any(|device| rig.double().fault_of(device).is_some());
        let mut texts: Vec<_> = panics.iter().map(|(_, text)| text.clone()).collect();
        texts.extend(outcome.clone().err());
        texts.extend(settled.err().map(|error| error.to_string()));
        let code = format!("code {}", failure.cuda_code());
        let is_announced = texts.iter().any(|text| text.contains(&code) || text.contains(UNTIMED));
        if outcome.is_err() && !is_announced && gave_up {
            self.cut_short += 1;
        } else if outcome.is_err() && !is_announced {
            close(rig, &panics);
            panic!("the scenario went wrong, and no error told it why: {texts:#?}");
        }

        if rig.double().fault_of(0).is_some() {
            refused(probe(&rig), ErrorKind::Fault, &[]);
        } else if !self.faults {
            rig.device.finish().expect("the failure should have passed");
            rig.reuse_gates();
            if self.repeats && outcome.is_err() && !is_lost {
                let again = self.attempt(&rig);
                let panics = this_run().panics.clone();
                assert!(again.is_ok(), "it fails a second time: {again:?} {panics:#?}");
            }
            probe(&rig).expect("the device should work after a failure that passes");
        }
        close(rig, &panics);
        outcome
    }

    fn attempt(&self, rig: &Rig) -> Result<(), String> {
        let outcome = catch_unwind(AssertUnwindSafe(|| (self.scenario)(rig)));
        rig.open_gates();
        rig.double().cancel_failure();
        let undoing = std::mem::take(&mut *UNDOING.lock().unwrap_or_else(PoisonError::into_inner));
        if !matches!(outcome, Ok(Ok(()))) {
            undoing.into_iter().for_each(|undo| undo(rig));
        }
        outcome.map_err(|_| "it panicked".to_owned())?.map_err(|error| format!("{error:?}"))
    }
}

fn arm(rig: &Rig, injector: &Injector) {
    let injector = injector.clone();
    rig.double().fail_calls(move |function| {
        let failure = injector.enter(function)?;
        this_run().failed_at = Some(Instant::now());
        Some(Failure::cuda_code(failure))
    });
}

fn probe(rig: &Rig) -> Result {
    let queue = rig.out_of_order()?;
    let mut values = Buffer::from_slice(&queue, &[1, 2])?;
    rig.add(queue.submit(), &mut values, 10)?;
    assert_eq!(queue.to_vec(&values)?, [11, 12]);
    Ok(())
}

/// Looks for leaks and misuse, and for a panic that was not a scenario's, even if it was caught.
fn close(rig: Rig, earlier: &[(String, String)]) {
    rig.close();
    let later = std::mem::take(&mut this_run().panics);
    for (file, text) in earlier.iter().chain(&later) {
        assert!(file.starts_with("tests/suite/"), "the runtime {text}");
    }
}
