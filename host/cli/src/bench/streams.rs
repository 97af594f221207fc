//! Work that an out-of-order queue overlaps with no help from the user.

use anyhow::Result;
use strandline::{Buffer, MemoryKind, QueueFlags, Range};

use super::launch::{advance, state_after};
use super::measure::{Timings, WARM_UP_ROUNDS, check, compare};
use super::raw::{Handle, Owned, arg};
use super::steps::{Contest, Steps};
use super::{Gpu, Row, Run, Target};

pub const OVERLAP: Row = Row {
    name: "overlap",
    unit: "128 independent kernels of 200 µs",
    baseline: "one stream",
    target: Target::Faster(20.0),
    run: Run::Gpu(|gpu| overlap(gpu, QueueFlags::SUBMISSION_IMMEDIATE)),
};

pub const ROWS: &[Row] = &[
    OVERLAP,
    Row {
        name: "pipeline",
        unit: "upload, kernel and download of 32 pinned chunks of 4 MiB",
        baseline: "three hand-ordered streams",
        target: Target::Within(1.10),
        run: Run::Gpu(pipeline),
    },
];

const ROUNDS: u32 = 21;

pub fn overlap(gpu: &impl Contest, flags: QueueFlags) -> Result<Timings> {
    const KERNELS: u32 = 128;
    const DURATION_NS: u32 = 200_000;
    let (kernel, raw) = gpu.sides("slow_step", KERNELS)?;
    let queue = gpu.device().queue(flags | QueueFlags::OUT_OF_ORDER)?;
    let states = (0..KERNELS).map(|_| Buffer::<u32>::zeroed(&queue, 1));
    let mut states = states.collect::<Result<Vec<_>, _>>()?;
    let timings = compare(
        ROUNDS,
        1,
        || {
            for (by, state) in (0..KERNELS).zip(&mut states) {
                // SAFETY: one item updates one value.
                unsafe { queue.launch(&kernel, Range::groups(1, 1), (state, by, DURATION_NS)) }?;
            }
            Ok(queue.finish()?)
        },
        || {
            for by in 0..KERNELS {
                // SAFETY: as above.
                unsafe { raw.launch(by, [by, DURATION_NS]) }?;
            }
            raw.sync()
        },
    )?;
    let ours: Result<Vec<_>, _> = states.iter().map(|state| queue.to_vec(state)).collect();
    let expected = (0..KERNELS).map(|by| state_after(ROUNDS, [by].into_iter()));
    check(&ours?.concat(), &raw.states()?, expected)?;
    Ok(timings)
}

const CHUNKS: usize = 32;
const CHUNK_ITEMS: u32 = 1 << 20;
const CHUNK_BYTES: usize = 4 * CHUNK_ITEMS as usize;

/// One chunk of the baseline's pipeline.
struct RawChunk {
    host: Owned<Handle>,
    device: Owned<u64>,
    uploaded: Owned<Handle>,
    computed: Owned<Handle>,
}

/// Each round sends every chunk to the device and back in place, so every round counts in the result.
fn pipeline(gpu: &Gpu) -> Result<Timings> {
    let (cuda, (kernel, function)) = (&gpu.cuda, gpu.kernel("step_each")?);
    let queue = gpu.immediate(QueueFlags::OUT_OF_ORDER)?;
    let [up, compute, down] = [cuda.stream()?, cuda.stream()?, cuda.stream()?];
    let values: Vec<u32> = (0..CHUNK_ITEMS).collect();
    let (mut chunks, mut raw_chunks) = (Vec::new(), Vec::new());
    for _ in 0..CHUNKS {
        let host = Buffer::from_slice_in(&queue, MemoryKind::Pinned, &values)?;
        chunks.push((host, Buffer::<u32>::zeroed(&queue, values.len())?));
        let (host, device) = (cuda.pin(&values)?, cuda.upload(&values)?);
        raw_chunks.push(RawChunk {
            host,
            device,
            uploaded: cuda.event()?,
            computed: cuda.event()?,
        });
    }
    let timings = compare(
        ROUNDS,
        1,
        || {
            for (by, (host, device)) in (0u32..).zip(&mut chunks) {
                queue.copy(&mut *device, &*host)?;
                let args = (&mut *device, CHUNK_ITEMS, by);
                // SAFETY: each item updates its own value.
                unsafe { queue.launch(&kernel, Range::padded(CHUNK_ITEMS), args) }?;
                queue.copy(host, &*device)?;
            }
            Ok(queue.finish()?)
        },
        || {
            for (by, chunk) in (0u32..).zip(&raw_chunks) {
                let (host, device) = (chunk.host.raw as u64, chunk.device.raw);
                let args = [arg(&device), arg(&CHUNK_ITEMS), arg(&by)];
                // SAFETY: both ends hold a chunk, and the events order its three stages.
                unsafe {
                    cuda.cuMemcpyHtoDAsync_v2(device, host, CHUNK_BYTES, up.raw)?;
                    cuda.cuEventRecord(chunk.uploaded.raw, up.raw)?;
                    cuda.cuStreamWaitEvent(compute.raw, chunk.uploaded.raw, 0)?;
                    cuda.launch(function, [CHUNK_ITEMS / 256, 256], &compute, args)?;
                    cuda.cuEventRecord(chunk.computed.raw, compute.raw)?;
                    cuda.cuStreamWaitEvent(down.raw, chunk.computed.raw, 0)?;
                    cuda.cuMemcpyDtoHAsync_v2(host, device, CHUNK_BYTES, down.raw)?;
                }
            }
            cuda.sync(&down)
        },
    )?;
    for ((by, (host, _)), raw) in (0u32..).zip(&chunks).zip(&raw_chunks) {
        let passes = 0..WARM_UP_ROUNDS + ROUNDS;
        let expected =
            values.iter().map(|&value| passes.clone().fold(value, |v, _| advance(v, by)));
        check(&host.view()?, &cuda.download(raw.host.raw as u64, values.len())?, expected)?;
    }
    Ok(timings)
}
