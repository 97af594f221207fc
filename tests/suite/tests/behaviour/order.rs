//! Order: in-order queues, wait lists, barriers, markers and progress.

use strandline::{Buffer, ErrorKind, MemoryKind, Null, Pointer, Queue, QueueFlags, Range, Result};
use strandline_suite::{Rig, assert_held, refused, scenarios, turns};

scenarios! {
    an_in_order_queue_orders_untracked_work,
    independent_work_passes_a_running_kernel,
    making_many_streams_does_not_wait_for_a_running_kernel,
    a_wait_list_orders_across_queues,
    a_wait_list_covers_every_event_in_it,
    a_barrier_holds_streams_made_after_it,
    a_barrier_with_a_list_waits_only_for_that_list,
    a_marker_covers_earlier_work_and_holds_nothing,
    an_empty_range_keeps_its_place,
    work_runs_with_no_further_call,
    a_flush_starts_batched_work,
    work_that_waits_for_a_batched_queue_is_not_stranded,
    a_full_stream_makes_a_submit_wait_and_not_fail,
}

/// Launches `step` with nothing tracked, so that only the queue orders it.
fn step(rig: &Rig, queue: &Queue, state: &Buffer<u32>, k: u32) -> Result {
    // SAFETY: each caller orders its steps, and finishes them before it uses or drops `state`.
    unsafe { queue.launch(rig.kernel("step"), Range::exact(1), (Pointer(state.address()), k)) }
}

fn an_in_order_queue_orders_untracked_work(rig: &Rig) -> Result {
    let queue = rig.in_order()?;
    let state = Buffer::<u32>::zeroed(&queue, 1)?;
    // More than a stream takes at once, on any back end.
    let steps = 0..turns(5000, 1000);
    steps.clone().try_for_each(|k| step(rig, &queue, &state, k))?;
    let expected = steps.fold(0u32, |state, k| state.wrapping_mul(31).wrapping_add(k));
    assert_eq!(queue.to_vec(&state)?, [expected]);
    Ok(())
}

/// CUDA's driver would wait for the device at its 36th stream, and about every 40th after that.
fn making_many_streams_does_not_wait_for_a_running_kernel(rig: &Rig) -> Result {
    let queue = rig.out_of_order()?;
    let state = Buffer::<u32>::zeroed(&queue, 1)?;
    let (add, args) = (rig.kernel("add"), (Pointer(state.address()), Null, 0u32, 0u32));
    let gate = rig.hold(&queue)?;
    let held = queue.with_event().barrier()?;
    let other =
        rig.queue(QueueFlags::OUT_OF_ORDER | (QueueFlags::PRIORITY_HIGH - rig.refused_flags()))?;
    let room = (rig.device.info().memory_bytes >> 28).clamp(32, 256) as usize;
    for queue in [&queue, &other].into_iter().cycle().take(room - 16) {
        // SAFETY: with a count of 0 the kernel touches nothing.
        unsafe { queue.after(&held).launch(add, Range::exact(1), args) }?;
    }
    assert!(!held.is_done()?);
    gate.open();
    rig.device.finish()
}

fn independent_work_passes_a_running_kernel(rig: &Rig) -> Result {
    let queue = rig.out_of_order()?;
    let mut values = Buffer::<u32>::zeroed(&queue, 4)?;
    let gate = rig.hold(&queue)?;
    rig.add(queue.submit(), &mut values, 7)?;
    assert_eq!(queue.to_vec(&values)?, [7; 4]);
    assert!(!queue.is_empty()?);
    gate.open();
    queue.finish()?;
    assert!(queue.is_empty()?);
    Ok(())
}

fn a_wait_list_orders_across_queues(rig: &Rig) -> Result {
    let (first, second) = (rig.in_order()?, rig.out_of_order()?);
    let (gate, next) = (rig.gate(), rig.gate());
    next.open();
    let held = rig.wait_at(&gate, first.with_event())?;
    let follower = rig.wait_at(&next, second.after(&held).with_event())?;
    assert_held(&follower);
    assert!(!next.is_reached());
    gate.open();
    follower.wait()?;
    assert!(held.is_done()? && next.is_reached());
    Ok(())
}

fn a_wait_list_covers_every_event_in_it(rig: &Rig) -> Result {
    let queue = rig.out_of_order()?;
    for last in 0..3 {
        let gates = [rig.gate(), rig.gate(), rig.gate()];
        let events = gates.iter().map(|gate| rig.wait_at(gate, queue.with_event()));
        let events = events.collect::<Result<Vec<_>>>()?;
        let repeated: Vec<_> = events.iter().chain(&events).collect();
        let all = queue.after(&repeated).with_event().marker()?;
        (0..3).filter(|&index| index != last).for_each(|index| gates[index].open());
        assert_held(&all);
        gates[last].open();
        all.wait()?;
    }
    Ok(())
}

fn a_barrier_holds_streams_made_after_it(rig: &Rig) -> Result {
    let mut target = Buffer::from_slice(&rig.in_order()?, &[0u32])?;
    let queue = rig.out_of_order()?;
    let slow = rig.hold(&queue)?;
    queue.barrier()?;
    let later = [rig.gate(), rig.gate(), rig.gate()];
    later.iter().try_for_each(|gate| rig.wait_at(gate, queue.submit()))?;
    let filled = queue.with_event().fill(&mut target, 1)?;
    assert_held(&filled);
    assert!(!later.iter().any(|gate| gate.is_reached()));
    drop((slow, later));
    queue.finish()
}

fn a_barrier_with_a_list_waits_only_for_that_list(rig: &Rig) -> Result {
    let queue = rig.out_of_order()?;
    let mut values = Buffer::from_slice(&queue, &[1])?;
    let (_unlisted, listed) = (rig.hold(&queue)?, rig.gate());
    let event = rig.wait_at(&listed, queue.with_event())?;
    queue.after(&event).barrier()?;
    let later = rig.add(queue.with_event(), &mut values, 1)?;
    assert_held(&later);
    listed.open();
    later.wait()
}

fn a_marker_covers_earlier_work_and_holds_nothing(rig: &Rig) -> Result {
    let queue = rig.out_of_order()?;
    let mut values = Buffer::from_slice(&queue, &[1])?;
    let (first, second) = (rig.hold(&queue)?, rig.hold(&queue)?);
    let marker = queue.marker()?;
    rig.add(queue.with_event(), &mut values, 1)?.wait()?;
    second.open();
    assert_held(&marker);
    first.open();
    marker.wait()
}

fn an_empty_range_keeps_its_place(rig: &Rig) -> Result {
    let queue = rig.out_of_order()?;
    let gate = rig.gate();
    let held = rig.wait_at(&gate, queue.with_event())?;
    let next = queue.after(&held).with_event();
    // SAFETY: it has no work-item. One would fault on the null buffer.
    let nothing = unsafe { next.launch(rig.kernel("step"), Range::exact([4, 0]), (Null, 1u32)) }?;
    assert_held(&nothing);
    gate.open();
    nothing.wait()
}

fn work_runs_with_no_further_call(rig: &Rig) -> Result {
    for flags in [QueueFlags::empty(), QueueFlags::OUT_OF_ORDER, QueueFlags::SUBMISSION_IMMEDIATE] {
        // Not the rig's queue, which might be batched.
        let queue = rig.device.queue(flags)?;
        let mut values = Buffer::zeroed(&queue, 1)?;
        (0..100).try_for_each(|_| rig.add(queue.submit(), &mut values, 1))?;
        let gate = rig.gate();
        rig.add_behind(&gate, queue.submit(), &mut values, 1)?;
        gate.wait_until_reached();
        gate.open();
        assert_eq!(queue.to_vec(&values)?, [101]);
    }
    Ok(())
}

fn a_flush_starts_batched_work(rig: &Rig) -> Result {
    let queue = rig.queue(QueueFlags::SUBMISSION_BATCHED)?;
    let gate = rig.hold(&queue)?;
    queue.flush()?;
    gate.wait_until_reached();
    Ok(())
}

fn work_that_waits_for_a_batched_queue_is_not_stranded(rig: &Rig) -> Result {
    let batched = rig.queue(QueueFlags::SUBMISSION_BATCHED)?;
    let immediate = rig.queue(QueueFlags::SUBMISSION_IMMEDIATE)?;
    let mut values = Buffer::zeroed_in(&batched, MemoryKind::Pinned, 1)?;
    rig.add(batched.submit(), &mut values, 1)?;
    let gate = rig.gate();
    rig.add_behind(&gate, immediate.submit(), &mut values, 2)?;
    gate.wait_until_reached();
    gate.open();
    assert_eq!(*values.view()?, [3]);
    Ok(())
}

fn a_full_stream_makes_a_submit_wait_and_not_fail(rig: &Rig) -> Result {
    let queue = rig.in_order()?;
    let mut count = Buffer::from_slice(&queue, &[0])?;
    let gate = rig.hold(&queue)?;
    let mut accepted = 0;
    let full = loop {
        match rig.add(queue.submit().by(std::time::Duration::from_millis(10)), &mut count, 1) {
            Ok(()) if accepted < 100_000 => accepted += 1,
            outcome => break outcome,
        }
    };
    refused(full, ErrorKind::TimedOut, &[]);
    gate.open();
    rig.add(queue.submit(), &mut count, 1)?;
    assert_eq!(queue.to_vec(&count)?, [accepted + 1]);
    Ok(())
}
