//! What batching gives a program that only launches, on a queue with no flags.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use strandline::{Buffer, Event, MemoryKind, Pointer, QueueFlags, Range, Source};

use super::graph::{Graph, KernelNode};
use super::launch::{round_trip, state_after};
use super::measure::{Timings, WARM_UP_ROUNDS, check, compare, in_turn};
use super::raw::arg;
use super::streams::overlap;
use super::{Gpu, Row, Run, Target};

pub const ROWS: &[Row] = &[
    Row {
        name: "batch_loop",
        unit: "a launch, of 10,000 in a loop of 5 kernels with new arguments",
        baseline: "cuLaunchKernel",
        target: Target::Faster(1.9),
        run: Run::Gpu(|gpu| {
            let timings = sustained(gpu, "fold", &in_a_loop(), Against::Launches)?;
            let details = [timings.detail.unwrap_or_default(), lateness(gpu)?];
            Ok(Timings { detail: Some(details.join("; ")), ..timings })
        }),
    },
    Row {
        name: "batch_limit",
        unit: "a launch, of 10,000 in a loop of 5 kernels with new arguments",
        baseline: "a graph with its nodes rewritten",
        target: Target::Within(1.10),
        run: Run::Gpu(|gpu| sustained(gpu, "fold", &in_a_loop(), Against::Graph)),
    },
    Row {
        name: "batch_events",
        unit: "a launch with an event, of 10,000 in a loop of 5 kernels with new arguments",
        baseline: "cuLaunchKernel, cuEventRecord",
        target: Target::Faster(1.3),
        run: Run::Gpu(|gpu| sustained(gpu, "fold", &in_a_loop(), Against::Events)),
    },
    Row {
        name: "batch_random",
        unit: "a launch, of 10,000 of 3 kernels in random order with random grids",
        baseline: "cuLaunchKernel",
        target: Target::Faster(1.3),
        run: Run::Gpu(|gpu| sustained(gpu, "wide_fold", &at_random(), Against::Launches)),
    },
    Row {
        name: "batch_round_trip",
        unit: "a launch and a wait",
        baseline: "cuLaunchKernel, cuStreamSynchronize",
        target: Target::Within(1.05),
        run: Run::Gpu(|gpu| round_trip(gpu, QueueFlags::empty())),
    },
    Row {
        name: "batch_overlap",
        unit: "128 independent kernels of 200 µs",
        baseline: "one stream",
        target: Target::Faster(20.0),
        run: Run::Gpu(|gpu| overlap(gpu, QueueFlags::empty())),
    },
    Row {
        name: "batch_long",
        unit: "a kernel of 1 ms, of 20 in order",
        baseline: "cuLaunchKernel",
        target: Target::Within(1.01),
        run: Run::Gpu(long),
    },
];

const PTX: &str = include_str!("batch.ptx");

/// The factor of each kernel of `batch.cu`.
const FACTORS: [u32; 5] = [3, 5, 7, 11, 13];

const LAUNCHES: u32 = 10_000;
const ROUNDS: u32 = 11;

/// Each side keeps its newest so many events.
const KEPT_EVENTS: usize = 1024;

/// The nodes of the handwritten graph: whole rounds of the loop, of which a round of timing has a whole number.
const GRAPH_NODES: usize = 100;

/// Where a word lies changes a kernel's time on it by a tenth, so each side moves among so many, so far apart.
const WORDS: usize = 100;
const WORD_PITCH: usize = 1088;

/// How the baseline launches.
#[derive(Clone, Copy, PartialEq)]
enum Against {
    Launches,
    /// Both sides have an event for each launch.
    Events,
    Graph,
}

#[derive(Clone, Copy)]
struct PlannedLaunch {
    kernel: usize,
    grid: u32,
    by: u32,
}

impl PlannedLaunch {
    /// The index of the word that it updates.
    fn word(&self) -> usize {
        self.by as usize / GRAPH_NODES % WORDS * WORD_PITCH
    }
}

/// The launches of all rounds, no two of which have the same arguments.
fn steps(mut choose: impl FnMut(u32) -> (usize, u32)) -> Vec<PlannedLaunch> {
    let step = |by| {
        let (kernel, grid) = choose(by);
        PlannedLaunch { kernel, grid, by }
    };
    (0..(WARM_UP_ROUNDS + ROUNDS) * LAUNCHES).map(step).collect()
}

fn in_a_loop() -> Vec<PlannedLaunch> {
    steps(|index| (index as usize % FACTORS.len(), 1))
}

fn at_random() -> Vec<PlannedLaunch> {
    let mut random = fastrand::Rng::with_seed(1);
    steps(|_| (random.usize(..3), random.u32(1..=64)))
}

fn sustained(
    gpu: &Gpu,
    family: &str,
    steps: &[PlannedLaunch],
    against: Against,
) -> Result<Timings> {
    let (cuda, with_events) = (&gpu.cuda, against == Against::Events);
    let (module, raw_module) = (gpu.device.load(&Source::image(PTX))?, cuda.module(PTX)?);
    let (mut kernels, mut functions) = (Vec::new(), Vec::new());
    for name in FACTORS.map(|factor| format!("{family}_{factor}")) {
        kernels.push(module.kernel(&name)?);
        functions.push(cuda.function(raw_module, &name)?);
    }
    let (queue, stream) = (gpu.device.queue(QueueFlags::empty())?, cuda.stream()?);
    let mut expected = vec![0u32; WORDS * WORD_PITCH];
    let (mut state, raw_state) = (Buffer::from_slice(&queue, &expected)?, cuda.upload(&expected)?);
    let raw_word = |step: &PlannedLaunch| raw_state.raw + 4 * step.word() as u64;
    let mut events: Vec<Option<Event>> = vec![None; KEPT_EVENTS];
    let raw_events: Vec<_> = (0..KEPT_EVENTS).map(|_| cuda.event()).collect::<Result<_>>()?;
    let mut rounds = steps.chunks(LAUNCHES as usize).cycle();
    let mut raw_rounds = rounds.clone();
    let mut ours = |state: &mut Buffer<u32>| {
        for step @ &PlannedLaunch { kernel, grid, by } in rounds.next().unwrap_or_default() {
            let word = state.slice_mut(step.word()..=step.word())?;
            let (kernel, range) = (&kernels[kernel], Range::groups(grid, 1));
            // SAFETY: one item updates one value, and the queue is in order.
            unsafe {
                if with_events {
                    let event = queue.with_event().launch(kernel, range, (word, by))?;
                    events[by as usize % KEPT_EVENTS] = Some(event);
                } else {
                    queue.launch(kernel, range, (word, by))?;
                }
            }
        }
        Ok(queue.finish()?)
    };
    // Plain launches on a second stream slow every graph of the process from then on.
    let [alone] = in_turn(ROUNDS, LAUNCHES, [&mut || ours(&mut state)])?;
    let state_alone = queue.to_vec(&state)?;
    queue.fill(&mut state, 0)?;
    queue.finish()?;
    let launch = |step @ &PlannedLaunch { kernel, grid, by }: &PlannedLaunch| {
        // SAFETY: as above, and the event is alive.
        unsafe {
            cuda.launch(functions[kernel], [grid, 1], &stream, [arg(&raw_word(step)), arg(&by)])?;
            if with_events {
                cuda.cuEventRecord(raw_events[by as usize % KEPT_EVENTS].raw, stream.raw)?;
            }
        }
        anyhow::Ok(())
    };
    let mut nodes = Vec::new();
    let capture = || {
        Graph::capture(&stream, |newest| {
            steps[..GRAPH_NODES]
                .iter()
                .try_for_each(|step| launch(step).and_then(|()| newest()).map(|it| nodes.push(it)))
        })
    };
    let graph = (against == Against::Graph).then(capture).transpose()?;
    let rewrite = |graph: &Graph, steps: &[PlannedLaunch]| {
        for (&node, step) in nodes.iter().zip(steps) {
            let word = raw_word(step);
            let mut args = [arg(&word), arg(&step.by)];
            let params = KernelNode {
                function: functions[step.kernel],
                grid: [step.grid, 1, 1],
                block: [1; 3],
                local_bytes: 0,
                params: args.as_mut_ptr(),
                extra: std::ptr::null_mut(),
            };
            // SAFETY: the node is of that graph, and the rest is as for a launch.
            unsafe { graph.calls.cuGraphExecKernelNodeSetParams(graph.executable, node, &params) }?;
        }
        // SAFETY: the state outlives the wait.
        unsafe { graph.launch(&stream) }
    };
    let baseline = || {
        let steps = raw_rounds.next().unwrap_or_default();
        match &graph {
            Some(graph) => steps.chunks(GRAPH_NODES).try_for_each(|steps| rewrite(graph, steps))?,
            None => steps.iter().try_for_each(launch)?,
        }
        cuda.sync(&stream)
    };
    let timings = compare(ROUNDS, LAUNCHES, || ours(&mut state), baseline)?;
    for step in steps {
        let word = &mut expected[step.word()];
        *word = word.wrapping_mul(FACTORS[step.kernel]).wrapping_add(step.by + step.grid - 1);
    }
    for ours in [state_alone, queue.to_vec(&state)?] {
        check(&ours, &cuda.download(raw_state.raw, expected.len())?, expected.iter().copied())?;
    }
    let detail = format!("{:.0} ns before this row's baseline had run", alone.median_ns);
    Ok(Timings { detail: Some(detail), ..timings })
}

/// How long after a burst its result shows on the host, when no further call is made.
fn lateness(gpu: &Gpu) -> Result<String> {
    const BURSTS: usize = 101;
    const BURST_LAUNCHES: u32 = 8;
    let (kernel, queue) = (gpu.module.kernel("step")?, gpu.device.queue(QueueFlags::empty())?);
    // This waits by watching the memory, which gives no other code anything to wait for.
    queue.set_batch_addresses(true)?;
    let state = Buffer::from_slice_in(&queue, MemoryKind::Pinned, &[0u32])?;
    // SAFETY: the buffer is pinned, has this element, and outlives the reference.
    let seen = unsafe { &*(state.address().0 as *const AtomicU32) };
    let (mut expected, mut delays) = (0, Vec::new());
    for _ in 0..BURSTS {
        // Long enough for the thread that sends held work to fall asleep.
        queue.finish()?;
        std::thread::sleep(Duration::from_millis(2));
        for by in 1..=BURST_LAUNCHES {
            // SAFETY: one item updates one value, and the queue is in order.
            unsafe { queue.launch(&kernel, Range::groups(1, 1), (Pointer(state.address()), by)) }?;
            expected = super::launch::advance(expected, by);
        }
        let start = Instant::now();
        while seen.load(Ordering::Acquire) != expected {
            ensure!(start.elapsed() < Duration::from_secs(5), "held work never ran");
        }
        delays.push(start.elapsed());
    }
    queue.finish()?;
    delays.sort();
    let (median, ninth_decile) = (delays[BURSTS / 2], delays[BURSTS * 9 / 10]);
    Ok(format!(
        "with no further call, a burst of {BURST_LAUNCHES} is done {median:.0?} after its last \
         launch ({ninth_decile:.0?} in 9 of 10)"
    ))
}

fn long(gpu: &Gpu) -> Result<Timings> {
    const KERNELS: u32 = 20;
    const DURATION_NS: u32 = 1_000_000;
    let (cuda, (kernel, function)) = (&gpu.cuda, gpu.kernel("slow_step")?);
    let (queue, stream) = (gpu.device.queue(QueueFlags::empty())?, cuda.stream()?);
    let (mut state, raw_state) = (Buffer::from_slice(&queue, &[0u32])?, cuda.upload(&[0u32])?);
    let timings = compare(
        ROUNDS,
        KERNELS,
        || {
            for by in 0..KERNELS {
                let args = (&mut state, by, DURATION_NS);
                // SAFETY: one item updates one value.
                unsafe { queue.launch(&kernel, Range::groups(1, 1), args) }?;
            }
            Ok(queue.finish()?)
        },
        || {
            for by in 0..KERNELS {
                let args = [arg(&raw_state.raw), arg(&by), arg(&DURATION_NS)];
                // SAFETY: as above.
                unsafe { cuda.launch(function, [1, 1], &stream, args) }?;
            }
            cuda.sync(&stream)
        },
    )?;
    let expected = [state_after(ROUNDS, 0..KERNELS)].into_iter();
    check(&queue.to_vec(&state)?, &cuda.download(raw_state.raw, 1)?, expected)?;
    Ok(timings)
}
