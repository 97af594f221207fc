//! What one small launch costs, sustained and with a wait after each.

use anyhow::Result;
use strandline::{Buffer, Pointer, QueueFlags, Range};

use super::measure::{Timings, WARM_UP_ROUNDS, check, compare};
use super::raw::arg;
use super::steps::{Contest, Steps};
use super::{Gpu, Row, Run, Target};

pub const LAUNCH: Row = Row {
    name: "launch",
    unit: "a launch, of 10,000 in order",
    baseline: "cuLaunchKernel",
    target: Target::Within(1.05),
    run: Run::Gpu(|gpu| sustained(gpu, QueueFlags::SUBMISSION_IMMEDIATE)),
};

pub const ROWS: &[Row] = &[
    LAUNCH,
    Row {
        name: "launch_tracked",
        unit: "a launch with three tracked buffers, of 10,000 on an out-of-order queue",
        baseline: "cuLaunchKernel",
        target: Target::Within(1.10),
        run: Run::Gpu(tracked),
    },
    Row {
        name: "round_trip",
        unit: "a launch and a wait",
        baseline: "cuLaunchKernel, cuStreamSynchronize",
        target: Target::Within(1.05),
        run: Run::Gpu(|gpu| round_trip(gpu, QueueFlags::SUBMISSION_IMMEDIATE)),
    },
];

const LAUNCHES: u32 = 10_000;
const ROUNDS: u32 = 41;

/// What `advance` in `kernels.cu` computes.
pub fn advance(value: u32, by: u32) -> u32 {
    value.wrapping_mul(1_664_525).wrapping_add(by)
}

/// The state after `rounds` timed rounds, each of which advances it by all of `steps`.
pub fn state_after(rounds: u32, steps: impl Iterator<Item = u32> + Clone) -> u32 {
    (0..WARM_UP_ROUNDS + rounds).flat_map(|_| steps.clone()).fold(0, advance)
}

pub fn sustained(gpu: &impl Contest, flags: QueueFlags) -> Result<Timings> {
    steps(gpu, flags, ROUNDS, 1, LAUNCHES)
}

pub fn round_trip(gpu: &Gpu, flags: QueueFlags) -> Result<Timings> {
    steps(gpu, flags, ROUNDS, 500, 1)
}

/// Rounds of `bursts` bursts of `launches` launches, with a wait after each burst.
fn steps(
    gpu: &impl Contest,
    flags: QueueFlags,
    rounds: u32,
    bursts: u32,
    launches: u32,
) -> Result<Timings> {
    let ((kernel, raw), queue) = (gpu.sides("step", 1)?, gpu.device().queue(flags)?);
    let state = Buffer::from_slice(&queue, &[0u32])?;
    let pointer = Pointer(state.address());
    let timings = compare(
        rounds,
        bursts * launches,
        || {
            for burst in 0..bursts {
                for by in burst..burst + launches {
                    // SAFETY: one item updates one value, and the queue is in order.
                    unsafe { queue.launch(&kernel, Range::groups(1, 1), (pointer, by)) }?;
                }
                queue.finish()?;
            }
            Ok(())
        },
        || {
            for burst in 0..bursts {
                for by in burst..burst + launches {
                    // SAFETY: as above.
                    unsafe { raw.launch(0, [by, 0]) }?;
                }
                raw.sync()?;
            }
            Ok(())
        },
    )?;
    let expected = state_after(rounds, (0..bursts).flat_map(|burst| burst..burst + launches));
    check(&queue.to_vec(&state)?, &raw.states()?, [expected].into_iter())?;
    Ok(timings)
}

fn tracked(gpu: &Gpu) -> Result<Timings> {
    let (cuda, (kernel, function)) = (&gpu.cuda, gpu.kernel("step_by_sum")?);
    let (queue, stream) = (gpu.immediate(QueueFlags::OUT_OF_ORDER)?, cuda.stream()?);
    let buffer = |value: u32| Buffer::from_slice(&queue, &[value]);
    let (a, b, mut state) = (buffer(3)?, buffer(4)?, buffer(0)?);
    let raw = [cuda.upload(&[3u32])?, cuda.upload(&[4u32])?, cuda.upload(&[0u32])?];
    let timings = compare(
        ROUNDS,
        LAUNCHES,
        || {
            for by in 0..LAUNCHES {
                // SAFETY: one item reads `a` and `b`, and updates `state`.
                unsafe { queue.launch(&kernel, Range::groups(1, 1), (&a, &b, &mut state, by)) }?;
            }
            Ok(queue.finish()?)
        },
        || {
            for by in 0..LAUNCHES {
                let args = [arg(&raw[0].raw), arg(&raw[1].raw), arg(&raw[2].raw), arg(&by)];
                // SAFETY: as above.
                unsafe { cuda.launch(function, [1, 1], &stream, args) }?;
            }
            cuda.sync(&stream)
        },
    )?;
    let expected = state_after(ROUNDS, (0..LAUNCHES).map(|by| 3 + 4 + by));
    check(&queue.to_vec(&state)?, &cuda.download(raw[2].raw, 1)?, [expected].into_iter())?;
    Ok(timings)
}
