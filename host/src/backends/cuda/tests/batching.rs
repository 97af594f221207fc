//! Batching where it depends on the driver or on the timer's thread.

use std::sync::mpsc::{Receiver, channel};
use std::time::Instant;

use strandline_cuda_double::code::{INVALID_VALUE, LAUNCH_FAILED, OUT_OF_MEMORY};

use super::*;
use crate::Pointer;
use crate::backend::Tuning;
use crate::engine::batch;

const PATIENCE: Duration = Duration::from_secs(30);

/// A queue, and the kernel `store`, which here reports its value in place of storing it.
struct Reporting {
    queue: Queue,
    kernel: Kernel,
    seen: Receiver<u32>,
}

impl Reporting {
    fn new(double: &Double, device: &Device, flags: QueueFlags) -> Result<Self> {
        Self::from_ptx(double, device, flags, PTX)
    }

    fn from_ptx(double: &Double, device: &Device, flags: QueueFlags, ptx: &str) -> Result<Self> {
        let mut tuning = Tuning::default();
        (tuning.burst_gap_ns, tuning.hold_ns) = (u64::MAX, 2_000_000);
        tuning.warm_up_launches = 0;
        batch::TUNING.set(Some(tuning));
        let (sender, seen) = channel();
        double.kernel("store", move |launch| Ok(_ = sender.send(launch.arg::<u32>(2))));
        let kernel = device.load(&Source::image(ptx))?.kernel("store")?;
        let queue = device.queue(flags)?;
        queue.set_batch_addresses(true)?;
        Ok(Self { queue, kernel, seen })
    }

    fn launch(&self, values: impl IntoIterator<Item = u32>) -> Result {
        values.into_iter().try_for_each(|value| {
            let args = (0u8, Pointer(crate::Address::NULL), value);
            // SAFETY: these are the kernel's parameters, and it touches no memory.
            unsafe { self.queue.launch(&self.kernel, Range::exact(1), args) }
        })
    }

    /// Launches, finishes, and gives what ran.
    fn run(&self, values: impl IntoIterator<Item = u32>) -> Result<Vec<u32>> {
        self.launch(values)?;
        self.queue.finish()?;
        Ok(self.seen.try_iter().collect())
    }

    /// Runs a batch of 8 often enough for it to get a chain.
    fn warm_up(&self) -> Result {
        (0..12).try_for_each(|_| self.run(0..8).map(|seen| assert!(seen.into_iter().eq(0..8))))
    }
}

fn batched(double: &Double, device: &Device) -> Result<Reporting> {
    Reporting::new(double, device, QueueFlags::SUBMISSION_BATCHED)
}

fn eventually(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE);
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn only_an_adaptive_burst_starts_the_thread_which_sends_it_and_then_sleeps() -> Result {
    over_double(|double, device| {
        for flags in [QueueFlags::SUBMISSION_IMMEDIATE, QueueFlags::SUBMISSION_BATCHED] {
            Reporting::new(double, device, flags)?.warm_up()?;
        }
        let adaptive = Reporting::new(double, device, QueueFlags::empty())?;
        (0..5).try_for_each(|value| adaptive.run([value]).map(drop))?;
        assert_eq!(device.batcher().timer_sleeps(), None);
        for _ in 0..3 {
            adaptive.launch(0..10)?;
            assert!((0..10).all(|value| adaptive.seen.recv_timeout(PATIENCE) == Ok(value)));
            eventually(|| device.batcher().timer_sleeps() == Some(true));
        }
        Ok(())
    })
}

#[test]
fn a_batch_is_one_graph_launch_and_only_changed_nodes_are_rewritten() -> Result {
    over_double(|double, device| {
        let rig = batched(double, device)?;
        rig.warm_up()?;
        let names = ["cuLaunchKernel", "cuGraphLaunch", "cuGraphExecKernelNodeSetParams"];
        let before = names.map(|name| double.calls(name));
        let values = [0, 1, 2, 30, 4, 5, 60, 7];
        assert_eq!(rig.run(values)?, values);
        assert_eq!([0, 1, 2].map(|at| double.calls(names[at]) - before[at]), [0, 1, 2]);
        Ok(())
    })
}

#[test]
fn a_long_loop_keeps_to_one_chain_however_often_the_stream_is_full() -> Result {
    over_double(|double, device| {
        let rig = batched(double, device)?;
        assert!(rig.run(0..=64 * 60)?.into_iter().eq(0..=64 * 60));
        assert_eq!(double.calls("cuGraphCreate"), 1);
        assert_eq!(
            double.calls("cuLaunchKernel") + 64 * double.calls("cuGraphLaunch"),
            64 * 60 + 1
        );
        assert!(double.calls("cuGraphLaunch") > 50);
        Ok(())
    })
}

#[test]
fn an_event_that_is_dropped_while_it_is_held_is_never_recorded() -> Result {
    over_double(|double, device| {
        let rig = batched(double, device)?;
        let launch = |value: u32| {
            let args = (0u8, Pointer(crate::Address::NULL), value);
            // SAFETY: these are the kernel's parameters, and it touches no memory.
            unsafe { rig.queue.with_event().launch(&rig.kernel, Range::exact(1), args) }
        };
        let records =
            || ["cuEventRecord", "cuGraphExecEventRecordNodeSetEvent"].map(|it| double.calls(it));
        rig.run([0])?;
        (0..64 * 40).try_for_each(|value| launch(value).map(drop))?;
        assert!(rig.run([])?.into_iter().eq(0..64 * 40));
        assert_eq!(records().iter().sum::<u64>(), 40, "one for each batch");

        // A clone keeps the marker, and with it the event is exact.
        let (open, wait) = gate();
        let wait = std::sync::Mutex::new(Some(wait));
        double.kernel("store", move |launch| {
            let held = wait.lock().unwrap().take_if(|_| launch.arg::<u32>(2) == 2);
            held.into_iter().for_each(|wait| wait());
            Ok(())
        });
        let kept = launch(1)?.clone();
        let last = launch(2)?;
        kept.wait_by(PATIENCE)?;
        assert!(!last.is_done()?);
        drop(open);
        last.wait()
    })
}

#[test]
fn whichever_graph_call_is_refused_every_launch_runs_once() -> Result {
    let calls = [
        ("cuGraphCreate", 0),
        ("cuGraphAddKernelNode", 3),
        ("cuGraphInstantiateWithFlags", 0),
        ("cuGraphExecKernelNodeSetParams", 3),
        ("cuGraphLaunch", 0),
    ];
    calls.into_iter().try_for_each(|(name, nth)| {
        over_double(|double, device| {
            double.fail_nth_call_of(name, nth, OUT_OF_MEMORY);
            let rig = batched(double, device)?;
            rig.warm_up()?;
            assert!(rig.run(8..16)?.into_iter().eq(8..16));
            assert!(!double.cancel_failure(), "{name} was never called");
            Ok(())
        })
    })
}

#[test]
fn a_driver_that_cannot_build_chains_launches_plainly() -> Result {
    over(Config { missing: vec!["cuGraphAddKernelNode"], ..Config::default() }, |double, device| {
        batched(double, device)?.warm_up()?;
        assert_eq!(double.calls("cuLaunchKernel"), 12 * 8);
        Ok(())
    })
}

#[test]
fn a_held_launch_that_is_refused_is_reported_once_and_the_others_run() -> Result {
    let words = ["held for a batch", "cuLaunchKernel"];
    over_double(|double, device| {
        let rig = batched(double, device)?;
        rig.launch(0..4)?;
        double.fail_nth_call_of("cuLaunchKernel", 1, INVALID_VALUE);
        refused(rig.queue.flush(), ErrorKind::InvalidValue, &words);
        assert_eq!(rig.run([4])?, [0, 1, 3, 4]);

        // Here the timer's thread meets the failure, and the next wait reports it.
        let rig = Reporting::new(double, device, QueueFlags::empty())?;
        double.fail_nth_call_of("cuLaunchKernel", 2, INVALID_VALUE);
        rig.launch(0..3)?;
        eventually(|| device.batcher().timer_sleeps() == Some(true));
        rig.launch([3])?;
        refused(rig.queue.finish(), ErrorKind::InvalidValue, &words);
        assert_eq!(rig.run([4])?, [0, 1, 3, 4]);
        Ok(())
    })
}

#[test]
fn an_awaited_event_reports_a_refused_launch_only_once_it_has_ended() -> Result {
    use std::task::{Context, Poll, Waker};
    over_double(|double, device| {
        let (rig, (gate, opened)) = (batched(double, device)?, channel::<()>());
        rig.run([0])?;
        rig.queue.callback(move || _ = opened.recv())?;
        rig.launch(1..3)?;
        double.fail_nth_call_of("cuLaunchKernel", 0, INVALID_VALUE);
        let event = rig.queue.with_event().marker()?;
        let mut future = std::pin::pin!(event.clone().into_future());
        let mut poll = || future.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        assert!(poll().is_pending());
        drop(gate);
        device.wait(event.point(), crate::Deadline::NEVER)?;
        let Poll::Ready(outcome) = poll() else { panic!("the event has ended") };
        refused(outcome, ErrorKind::InvalidValue, &["held for a batch"]);
        rig.queue.finish()
    })
}

#[test]
fn a_wait_that_is_of_no_queue_reports_a_refused_launch_too() -> Result {
    over_double(|double, device| {
        let rig = batched(double, device)?;
        let word = crate::Buffer::<u32>::zeroed_in(&rig.queue, crate::MemoryKind::Pinned, 1)?;
        let mut other = crate::Buffer::<u32>::zeroed(&rig.queue, 1)?;
        rig.run([0])?;
        rig.launch(1..3)?;
        double.fail_nth_call_of("cuLaunchKernel", 0, INVALID_VALUE);
        // This sends the launches, and returns before anything has waited for them.
        rig.queue.fill(&mut other, 0)?;
        assert_eq!(*word.view()?, [0], "an earlier command wrote this");
        refused(device.finish(), ErrorKind::InvalidValue, &["held for a batch"]);
        device.finish()?;
        assert_eq!(rig.run([])?, [2]);
        Ok(())
    })
}

#[test]
fn a_refused_launch_of_a_dropped_queue_is_reported_by_the_device() -> Result {
    over_double(|double, device| {
        let rig = batched(double, device)?;
        rig.run([0])?;
        rig.launch(1..3)?;
        double.fail_nth_call_of("cuLaunchKernel", 0, INVALID_VALUE);
        let destroyed = double.calls("cuStreamDestroy_v2");
        drop(rig);
        eventually(|| double.calls("cuStreamDestroy_v2") > destroyed);
        refused(device.finish(), ErrorKind::InvalidValue, &["held for a batch"]);
        device.finish()
    })
}

#[test]
fn a_fault_during_a_send_reaches_every_later_call() -> Result {
    over_double(|double, device| {
        let rig = batched(double, device)?;
        rig.warm_up()?;
        double.fail_nth_call_of("cuGraphLaunch", 0, LAUNCH_FAILED);
        refused(rig.run(0..8), ErrorKind::Fault, &[]);
        refused(rig.launch([0]), ErrorKind::Fault, &[]);
        assert_eq!(rig.seen.try_recv().ok(), None);
        Ok(())
    })
}

#[test]
fn a_wrong_launch_fails_in_its_own_call_even_if_the_driver_cannot_list_parameters() -> Result {
    [12_000, 12_090].into_iter().try_for_each(|driver_version| {
        over(Config { driver_version, ..Config::default() }, |double, device| {
            let rig = batched(double, device)?;
            rig.launch(0..3)?;
            // SAFETY: neither launch is accepted.
            unsafe {
                rig.queue.launch(&rig.kernel, Range::exact(1), (0u8,)).unwrap_err();
                let args = (0u8, Pointer(crate::Address::NULL), 0u32);
                rig.queue.launch(&rig.kernel, Range::groups(1, 2048), args).unwrap_err();
            }
            assert_eq!(rig.run([3])?, [0, 1, 2, 3]);
            Ok(())
        })
    })
}

#[test]
fn kernels_with_clusters_or_that_launch_others_are_never_held() -> Result {
    let clustered = PTX.replacen(".u32 value)", ".u32 value) .reqnctapercluster 1, 1, 1", 1);
    let parent = format!("{PTX}\n.extern .func __cudaCDP2LaunchDeviceV2();");
    let updater = format!("{PTX}\n.extern .func cudaGraphKernelNodeSetParam();");
    [clustered, parent, updater].iter().try_for_each(|ptx| {
        over_double(|double, device| {
            let rig = Reporting::from_ptx(double, device, QueueFlags::SUBMISSION_BATCHED, ptx)?;
            rig.launch(0..8)?;
            assert_eq!(double.calls("cuLaunchKernel"), 8);
            Ok(())
        })
    })
}

#[test]
fn chains_go_before_a_kernel_is_changed_or_unloaded() -> Result {
    over_double(|double, device| {
        let rig = batched(double, device)?;
        rig.warm_up()?;
        rig.launch(0..8)?;
        let sent = double.calls("cuGraphLaunch");
        rig.kernel.set_attribute(crate::KernelAttribute::MaxDynamicLocalBytes(0))?;
        assert_eq!((double.calls("cuGraphLaunch"), double.live().graphs), (sent + 1, 0));
        rig.run([])?;
        rig.warm_up()?;
        assert_ne!(double.live().graphs, 0);
        drop(rig.kernel);
        eventually(|| double.live().graphs == 0);
        Ok(())
    })
}

#[test]
#[ignore = "needs a GPU with clusters"]
fn the_driver_tells_which_kernels_have_clusters() -> Result {
    let ptx = ".version 7.8\n.target sm_90\n.address_size 64\n.entry alone() { ret; }\n\
               .entry paired() .explicitcluster .reqnctapercluster 2, 1, 1 { ret; }";
    on_gpu(|device| {
        let module = device.backend().load(&Source::image(ptx))?;
        let chainable = |name| module.kernel(name).unwrap().unwrap().chainable;
        assert_eq!(["alone", "paired"].map(chainable), [true, false]);
        Ok(())
    })
}

#[test]
fn a_long_burst_on_an_out_of_order_queue_goes_in_chains_and_runs_each_launch_once() -> Result {
    over_double(|double, device| {
        let flags = QueueFlags::OUT_OF_ORDER | QueueFlags::SUBMISSION_BATCHED;
        let mut rig = Reporting::new(double, device, flags)?;
        let mut tuning = Tuning::default();
        (tuning.hold_ns, tuning.build_step_ns) = (u64::MAX, 1);
        batch::TUNING.set(Some(tuning));
        rig.queue = device.queue(flags)?;
        let mut seen = rig.run(0..30_000)?;
        seen.sort_unstable();
        assert!(seen.into_iter().eq(0..30_000));
        let plain = double.calls("cuLaunchKernel");
        assert!(plain < 8_000, "{plain} went plainly");
        Ok(())
    })
}
