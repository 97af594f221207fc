//! Large copies of ordinary host memory: their bytes, their order, their limits and their failures.

use std::mem::ManuallyDrop;
use std::ops::RangeInclusive;
use std::time::Duration;

use strandline::{
    Address, Buffer, ErrorKind, MemoryKind, PoolAttribute, Queue, QueueFlags, Result,
    StagingLimits, Transfer,
};
use strandline_cuda_double::code;
use strandline_suite::{Rig, has_failed_a_call, refused, scenarios, turns};

scenarios! {
    large_copies_keep_every_byte_under_any_limits,
    a_large_copy_follows_earlier_work,
    a_large_copy_passes_unrelated_work,
    a_large_copy_that_times_out_has_moved_nothing,
    large_copies_run_from_many_threads_at_once,
    raw_rows_keep_their_gaps,
    a_raw_copy_of_any_size_follows_its_wait_list,
    #[needs(QuickUploads)]
    a_small_raw_upload_does_not_wait_for_a_kernel,
    a_callback_may_submit_a_large_raw_copy,
    too_many_threads_are_refused,
    a_large_copy_is_timed,
    #[needs(CudaDouble)]
    only_large_copies_of_ordinary_memory_are_staged,
    #[needs(CudaDouble)]
    by_default_a_first_large_copy_pins_nothing,
    #[needs(CudaDouble)]
    copies_work_without_pinned_memory,
    #[needs(CudaDouble)]
    a_failed_piece_fails_its_copy_alone,
    #[needs(CudaDouble)]
    #[faults = "the driver reports an illegal address"]
    a_fault_ends_a_staged_copy,
}

const MIB: usize = 1 << 20;
/// Large enough to be staged, and no whole number of pieces.
const LARGE: usize = 6 * MIB + 1234;

/// Bytes whose period divides no piece, so that a misplaced piece shows.
fn pattern(len: usize, seed: usize) -> Vec<u8> {
    let period: Vec<u8> =
        (0..100_003).map(|at: usize| ((at * at) >> 3 ^ (at + seed)) as u8).collect();
    let mut bytes = period.repeat(len.div_ceil(period.len()));
    bytes.truncate(len);
    bytes
}

fn address_of(bytes: *const [u8]) -> Address {
    Address(bytes.cast::<u8>().expose_provenance() as u64)
}

/// A queue on a device that stages with several threads, however few cores it has.
fn staging_queue(rig: &Rig) -> Result<Queue> {
    rig.device.set_staging_limits(StagingLimits::new(3, 3 * MIB as u64)?);
    rig.in_order()
}

fn round_trip(queue: &Queue, seed: usize) -> Result {
    let values = pattern(LARGE, seed);
    assert!(queue.to_vec(&Buffer::from_slice(queue, &values)?)? == values);
    Ok(())
}

fn large_copies_keep_every_byte_under_any_limits(rig: &Rig) -> Result {
    let queue = rig.out_of_order()?;
    let mut buffer = Buffer::<u8>::zeroed(&queue, LARGE + 10)?;
    let limits = [(0, 0), (1, MIB), (8, MIB), (64, usize::MAX), (2, 64 * MIB), (4, 100)];
    for (seed, (threads, memory_bytes)) in limits.into_iter().enumerate() {
        rig.device.set_staging_limits(StagingLimits::new(threads, memory_bytes as u64)?);
        // Neither side is aligned to anything.
        let (values, mut back) = (&pattern(LARGE + 1, seed)[1..], vec![9; LARGE + 10]);
        queue.write(buffer.slice_mut(3..3 + LARGE)?, values)?;
        queue.read(&mut back[5..5 + LARGE], buffer.slice(3..3 + LARGE)?)?;
        assert!(back == [&[9; 5], values, &[9; 5]].concat(), "{threads} threads");
        let whole = [&[0; 3], values, &[0; 7]].concat();
        assert!(queue.to_vec(&buffer)? == whole && queue.download(&buffer)?.wait()? == whole);
    }
    Ok(())
}

/// Runs `copy`, and opens the gate once the copy has had time to go wrong.
fn opening_late<T>(gate: strandline_suite::Gate<'_>, copy: impl FnOnce() -> T) -> T {
    std::thread::scope(|scope| {
        scope.spawn(move || {
            std::thread::sleep(Duration::from_millis(50));
            gate.open();
        });
        copy()
    })
}

fn a_large_copy_follows_earlier_work(rig: &Rig) -> Result {
    let (queue, other) = (staging_queue(rig)?, rig.in_order()?);
    let mut buffer = Buffer::<u32>::zeroed(&queue, MIB)?;
    let gate = rig.hold(&other)?;
    other.fill(&mut buffer, 1)?;
    assert!(opening_late(gate, || queue.to_vec(&buffer))? == vec![1; MIB]);

    let gate = rig.hold(&other)?;
    other.fill(&mut buffer, 2)?;
    let written = opening_late(gate, || queue.with_event().write(&mut buffer, &vec![3; MIB]))?;
    written.wait()?;
    assert!(other.to_vec(&buffer)? == vec![3; MIB]);
    Ok(())
}

fn a_large_copy_passes_unrelated_work(rig: &Rig) -> Result {
    let queue = staging_queue(rig)?;
    let (values, mut buffer) = (pattern(LARGE, 0), Buffer::zeroed(&queue, LARGE)?);
    let _gate = rig.hold(&rig.in_order()?)?;
    queue.write(&mut buffer, &values)?;
    assert!(queue.to_vec(&buffer)? == values);
    Ok(())
}

fn a_large_copy_that_times_out_has_moved_nothing(rig: &Rig) -> Result {
    let queue = staging_queue(rig)?;
    let (mut buffer, mut values) = (Buffer::<u8>::zeroed(&queue, LARGE)?, vec![7; LARGE]);
    let (gate, soon) = (rig.hold(&queue)?, crate::SOON);
    refused(queue.submit().by(soon).write(&mut buffer, &values), ErrorKind::TimedOut, &[]);
    refused(queue.submit().by(soon).read(&mut values, &buffer), ErrorKind::TimedOut, &[]);
    gate.open();
    assert!(queue.to_vec(&buffer)? == vec![0; LARGE] && values == vec![7; LARGE]);
    Ok(())
}

fn large_copies_run_from_many_threads_at_once(rig: &Rig) -> Result {
    let queue = &staging_queue(rig)?;
    std::thread::scope(|scope| {
        let copier =
            |seed| scope.spawn(move || (0..turns(3, 1)).try_for_each(|_| round_trip(queue, seed)));
        let copiers = [1, 2, 3, 4].map(copier);
        for threads in [16, 1, 12] {
            rig.device.set_staging_limits(StagingLimits::new(threads, 8 * MIB as u64)?);
            round_trip(queue, 0)?;
        }
        copiers.into_iter().try_for_each(|copier| copier.join().unwrap())
    })
}

fn raw_rows_keep_their_gaps(rig: &Rig) -> Result {
    let queue = staging_queue(rig)?;
    for (width, rows) in [(1000, 5000), (MIB + 77, 5)] {
        let (host_pitch, device_pitch) = (width + 3, width + 24);
        let (values, mut back) = (pattern(rows * host_pitch, 0), vec![9; rows * host_pitch]);
        let buffer = Buffer::<u8>::zeroed(&queue, rows * device_pitch)?;
        let device = (buffer.address(), device_pitch as u64);
        let host = |bytes| (address_of(bytes), host_pitch as u64);
        for (dst, src) in [(device, host(&raw const *values)), (host(&raw mut *back), device)] {
            queue.finish()?;
            let transfer = Transfer::rows(dst, src, width as u64, rows as u64).unwrap();
            // SAFETY: both sides hold the rows, and outlive the next finish.
            unsafe { queue.submit().copy_raw(&transfer) }?;
        }
        queue.finish()?;
        let spaced = |gap: &[u8]| {
            let rows: Vec<_> =
                values.chunks(host_pitch).map(|row| [&row[..width], gap].concat()).collect();
            rows.concat()
        };
        assert!(queue.to_vec(&buffer)? == spaced(&[0; 24]) && back == spaced(&[9; 3]));
    }
    Ok(())
}

fn a_raw_copy_of_any_size_follows_its_wait_list(rig: &Rig) -> Result {
    let (queue, other) = (staging_queue(rig)?, rig.in_order()?);
    let staged = rig.device.staging_limits();
    for (len, limits) in [(LARGE, staged), (100, staged), (LARGE, StagingLimits::NONE)] {
        rig.device.set_staging_limits(limits);
        // Freed by hand, as a call that fails may leave the callback to run.
        let (mut buffer, mut values) =
            (Buffer::<u8>::zeroed(&queue, len)?, ManuallyDrop::new(vec![1; len]));
        let (host, device) = (address_of(&raw mut **values), buffer.address());
        let copy_behind = |gate, event, dst, src| {
            let transfer = Transfer::new(dst, src, len as u64).unwrap();
            // SAFETY: the event follows every other use of both sides, which outlive the finish.
            opening_late(gate, || unsafe { queue.after(&event).copy_raw(&transfer) })?;
            queue.finish()
        };

        let gate = rig.hold(&other)?;
        // SAFETY: nothing else uses the values until the callback has ended.
        let produce = move || unsafe { (host.0 as *mut u8).write_bytes(2, len) };
        copy_behind(gate, other.with_event().callback(produce)?, device, host)?;
        assert!(queue.to_vec(&buffer)? == vec![2; len], "{len} bytes were read early");

        let gate = rig.hold(&other)?;
        copy_behind(gate, other.with_event().fill(&mut buffer, 3)?, host, device)?;
        assert!(ManuallyDrop::into_inner(values) == vec![3; len]);
    }
    Ok(())
}

fn a_small_raw_upload_does_not_wait_for_a_kernel(rig: &Rig) -> Result {
    let (queue, values) = (staging_queue(rig)?, pattern(100, 0));
    let buffer = Buffer::<u8>::zeroed(&queue, 100)?;
    let transfer = Transfer::new(buffer.address(), address_of(&*values), 100).unwrap();
    let gate = rig.hold(&queue)?;
    // SAFETY: both sides outlive the read that follows on the same queue.
    unsafe { queue.submit().copy_raw(&transfer) }?;
    gate.open();
    assert_eq!(queue.to_vec(&buffer)?, values);
    Ok(())
}

fn a_callback_may_submit_a_large_raw_copy(rig: &Rig) -> Result {
    let (queue, other) = (staging_queue(rig)?, rig.in_order()?);
    let (values, buffer) = (pattern(LARGE, 0), Buffer::<u8>::zeroed(&queue, LARGE)?);
    queue.finish()?;
    let transfer = Transfer::new(buffer.address(), address_of(&*values), LARGE as u64).unwrap();
    let copier = queue.clone();
    // SAFETY: both sides outlive the finishes below.
    other.callback(move || unsafe { copier.submit().copy_raw(&transfer) }.unwrap())?;
    other.finish()?;
    queue.finish()?;
    assert!(queue.to_vec(&buffer)? == values);
    Ok(())
}

fn a_large_copy_is_timed(rig: &Rig) -> Result {
    let mut buffer = Buffer::<u8>::zeroed(&staging_queue(rig)?, LARGE)?;
    let queue = rig.queue(QueueFlags::PROFILING_ENABLE)?;
    let times = queue.with_event().write(&mut buffer, &pattern(LARGE, 0))?.times()?;
    // No bus moves this much in less. The simulator's clock counts commands, not bytes.
    let least_ns = if rig.target == strandline_suite::Target::Sim { 0 } else { 5000 };
    assert!(times.end_ns - times.start_ns > least_ns, "{times:?}");
    Ok(())
}

fn too_many_threads_are_refused(rig: &Rig) -> Result {
    let limits = StagingLimits::new(65, 0).map_err(Into::into);
    refused(limits, ErrorKind::InvalidValue, &["65", "64"]);
    assert!((1..=StagingLimits::MAX_THREADS).contains(&rig.device.staging_limits().threads()));
    Ok(())
}

fn only_large_copies_of_ordinary_memory_are_staged(rig: &Rig) -> Result {
    let (queue, double) = (staging_queue(rig)?, rig.double());
    let (mut values, mut buffer) = (vec![1u8; LARGE], Buffer::zeroed(&queue, LARGE)?);
    let calls_of = |name, copy: &mut dyn FnMut() -> Result| {
        let before = double.calls(name);
        copy().and_then(|()| queue.finish()).map(|()| double.calls(name) - before)
    };
    // After a failed call, a copy may go unstaged, or make again what it could not make.
    let within = |calls: u64, usual: RangeInclusive<u64>| {
        assert!(usual.contains(&calls) || has_failed_a_call(), "{calls} is not in {usual:?}");
    };
    for (name, calls) in
        [("cuMemcpyAsync", 1), ("cuPointerGetAttributes", 0), ("cuMemHostAlloc", 0)]
    {
        let small = &mut || queue.write(buffer.slice_mut(..MIB)?, &values[..MIB]);
        within(calls_of(name, small)?, calls..=calls);
    }
    let copies = |copy: &mut dyn FnMut() -> Result| calls_of("cuMemcpyAsync", copy);
    within(copies(&mut || queue.write(&mut buffer, &values))?, 11..=u64::MAX);
    within(copies(&mut || queue.read(&mut values, &buffer))?, 11..=u64::MAX);
    let raw = Transfer::new(buffer.address(), address_of(&*values), LARGE as u64).unwrap();
    // SAFETY: both sides outlive the finish that follows.
    within(copies(&mut || unsafe { queue.submit().copy_raw(&raw) })?, 11..=u64::MAX);
    for name in ["cuMemHostAlloc", "cuStreamCreateWithPriority"] {
        // Which threads get a piece is chance, but each makes its stream only once.
        let writes = &mut || (0..5).try_for_each(|_| queue.write(&mut buffer, &values));
        within(calls_of(name, writes)?, 0..=2);
    }

    let pool = rig.device.pool(MemoryKind::Pinned);
    let used_bytes = pool.attribute(PoolAttribute::UsedBytes)?;
    within(used_bytes, 0..=MIB as u64 - 1);
    within(pool.attribute(PoolAttribute::UsedHighBytes)? - used_bytes, 1..=3 * MIB as u64);

    let pinned = Buffer::from_slice_in(&queue, MemoryKind::Pinned, &values)?;
    within(copies(&mut || queue.write(&mut buffer, &pinned.view()?))?, 1..=1);
    rig.device.set_staging_limits(StagingLimits::NONE);
    within(copies(&mut || queue.write(&mut buffer, &values))?, 1..=1);
    Ok(())
}

fn by_default_a_first_large_copy_pins_nothing(rig: &Rig) -> Result {
    let (queue, values) = (rig.in_order()?, pattern(LARGE, 0));
    let mut buffer = Buffer::zeroed(&queue, LARGE)?;
    let (pinned, before) =
        (|| rig.double().calls("cuMemHostAlloc"), rig.double().calls("cuMemHostAlloc"));
    queue.write(&mut buffer, &values)?;
    assert_eq!(pinned(), before);
    (0..3).try_for_each(|_| queue.write(&mut buffer, &values))?;
    let can_stage = rig.device.staging_limits().threads() > 1;
    assert!((pinned() > before) == can_stage || has_failed_a_call());
    Ok(())
}

fn copies_work_without_pinned_memory(rig: &Rig) -> Result {
    // The double has a limit on pinned memory.
    let (queue, mut hoard) = (staging_queue(rig)?, Vec::new());
    for bytes in [256 * MIB, 32 * MIB, 2 * MIB, MIB] {
        let take = || rig.allocate(MemoryKind::Pinned, bytes as u64).ok();
        hoard.extend(std::iter::from_fn(take));
    }
    let (values, before) = (pattern(LARGE, 0), rig.double().calls("cuMemcpyAsync"));
    let mut buffer = Buffer::from_slice(&queue, &values)?;
    assert!(queue.to_vec(&buffer)? == values);
    assert_eq!(rig.double().calls("cuMemcpyAsync") - before, 2);
    let download = queue.download(&buffer)?;
    queue.fill(&mut buffer, 0)?;
    assert!(download.wait()? == values);
    // SAFETY: nothing has used them.
    hoard.into_iter().try_for_each(|address| unsafe { rig.device.free(address) })
}

fn a_failed_piece_fails_its_copy_alone(rig: &Rig) -> Result {
    let (queue, double) = (staging_queue(rig)?, rig.double());
    let (mut values, mut buffer) = (vec![0u8; LARGE], Buffer::zeroed(&queue, LARGE)?);
    let calls =
        ["cuStreamCreateWithPriority", "cuMemcpyAsync", "cuEventRecord", "cuEventSynchronize"];
    let cases = calls.map(|name| [(name, 0, true), (name, 2, false), (name, 5, true)]).concat();
    for (name, nth, upload) in cases.into_iter().step_by(turns(1, 4)) {
        queue.finish()?;
        double.fail_nth_call_of(name, nth, code::INVALID_VALUE);
        let outcome = if upload {
            queue.write(&mut buffer, &values)
        } else {
            queue.read(&mut values, &buffer)
        };
        // An event after a command, or a trace's own, is not needed for the copy.
        let absorbed = name == "cuEventRecord" && outcome.is_ok();
        let spared = double.cancel_failure() || absorbed;
        assert_eq!(outcome.is_ok(), spared, "{name} {nth}: {outcome:?}");
        round_trip(&queue, nth as usize)?;
    }
    Ok(())
}

fn a_fault_ends_a_staged_copy(rig: &Rig) -> Result {
    let queue = staging_queue(rig)?;
    let (mut values, mut buffer) = (vec![0u8; LARGE], Buffer::zeroed(&queue, LARGE)?);
    rig.double().fail_nth_call_of("cuMemcpyAsync", 4, code::ILLEGAL_ADDRESS);
    refused(queue.read(&mut values, &buffer), ErrorKind::Fault, &["ILLEGAL_ADDRESS"]);
    refused(queue.write(&mut buffer, &values), ErrorKind::Fault, &["ILLEGAL_ADDRESS"]);
    Ok(())
}
