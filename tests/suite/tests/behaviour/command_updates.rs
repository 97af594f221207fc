//! Changing a command buffer between replays.

use strandline::{Buffer, ErrorKind, Null, Range, Recorder, Result};
use strandline_cuda_double::code::{INVALID_VALUE, OUT_OF_MEMORY};
use strandline_suite::{Rig, has_failed_a_call, refused, scenarios};

use crate::command_buffers::{step, stepped, wait_at};

scenarios! {
    arguments_ranges_and_kernels_change,
    replays_in_flight_keep_their_values,
    other_buffers_bring_their_own_order,
    a_bad_update_changes_nothing,
    #[needs(CudaDouble)]
    a_launch_is_rewritten_in_place_unless_the_driver_refuses,
    #[needs(CudaDouble)]
    an_update_that_the_driver_fails_changes_nothing,
}

fn arguments_ranges_and_kernels_change(rig: &Rig) -> Result {
    let queue = rig.in_order()?;
    let mut values = Buffer::<u32>::zeroed(&queue, 600)?;
    let mut recorder = Recorder::in_order(&rig.device);
    let node = step(rig, recorder.record(), &mut values, 1)?;
    let mut commands = recorder.finish()?;
    queue.replay(&commands)?;
    for (items, value) in [(2, 10u32), (600, 100), (0, 5), (3, 1000)] {
        let args = (&mut values, Null, value, 600u32);
        // SAFETY: the kernel stays below 600.
        unsafe { commands.update(node).launch(rig.kernel("add"), Range::exact(items), args) }?;
        queue.replay(&commands)?;
    }
    let seen = queue.to_vec(&values)?;
    assert_eq!((&seen[..4], seen[599]), (&[1111, 1110, 1100, 100][..], 100));
    assert_eq!(commands.update(node).fill(&mut values, 7)?, node);
    queue.replay(&commands)?;
    assert_eq!(queue.to_vec(&values)?, [7; 600]);
    Ok(())
}

fn replays_in_flight_keep_their_values(rig: &Rig) -> Result {
    let (queue, gate) = (rig.out_of_order()?, rig.gate());
    let (mut state, mut last) = (Buffer::zeroed(&queue, 1)?, Buffer::zeroed(&queue, 1)?);
    let mut recorder = Recorder::in_order(&rig.device);
    wait_at(rig, recorder.record(), &gate)?;
    let (node, fill) = (step(rig, recorder.record(), &mut state, 1)?, recorder.record().marker()?);
    let mut commands = recorder.finish()?;
    queue.replay(&commands)?;
    gate.wait_until_reached();
    for k in 2..=40 {
        step(rig, commands.update(node), &mut state, k)?;
        if k % 16 == 0 {
            // This builds another graph, behind the one that is running.
            commands.update(fill).fill(&mut last, k)?;
        }
        queue.replay(&commands)?;
    }
    step(rig, commands.update(node), &mut state, 99)?;
    gate.open();
    assert_eq!([queue.to_vec(&state)?, queue.to_vec(&last)?], [stepped(1..=40), [32]]);
    Ok(())
}

fn other_buffers_bring_their_own_order(rig: &Rig) -> Result {
    let queue = rig.in_order()?;
    let [a, b, c] = [(); 3].map(|()| Buffer::zeroed(&queue, 1));
    let (mut a, mut b, mut c) = (a?, b?, c?);
    let mut recorder = Recorder::out_of_order(&rig.device);
    let first = step(rig, recorder.record(), &mut a, 1)?;
    step(rig, recorder.record(), &mut b, 2)?;
    let third = step(rig, recorder.record(), &mut c, 3)?;
    let mut commands = recorder.finish()?;
    step(rig, commands.update(first), &mut b, 1)?;
    step(rig, commands.update(third), &mut b, 3)?;
    // A replay that still counted these as its own would wait for ever.
    let gate = rig.gate();
    rig.add_from_behind(&gate, rig.in_order()?.submit(), &mut a, &c, 0)?;
    queue.replay(&commands)?;
    assert_eq!(queue.to_vec(&b)?, stepped(1..=3));
    Ok(())
}

fn a_bad_update_changes_nothing(rig: &Rig) -> Result {
    let queue = rig.in_order()?;
    let mut state = Buffer::zeroed(&queue, 1)?;
    let mut recorder = Recorder::in_order(&rig.device);
    let node = step(rig, recorder.record(), &mut state, 1)?;
    let mut commands = recorder.finish()?;
    let stranger = Recorder::in_order(&rig.device).record().marker()?;
    let foreign = step(rig, commands.update(stranger), &mut state, 2);
    refused(foreign, ErrorKind::InvalidValue, &["another command buffer"]);
    // SAFETY: it is refused.
    let short =
        unsafe { commands.update(node).launch(rig.kernel("add"), Range::exact(1), (Null,)) };
    refused(short, ErrorKind::InvalidArguments, &["\"add\""]);
    queue.replay(&commands)?;
    assert_eq!(queue.to_vec(&state)?, [1]);
    Ok(())
}

fn a_launch_is_rewritten_in_place_unless_the_driver_refuses(rig: &Rig) -> Result {
    let (queue, double) = (rig.in_order()?, rig.double());
    let (mut state, mut other) = (Buffer::zeroed(&queue, 1)?, Buffer::zeroed(&queue, 1)?);
    let mut recorder = Recorder::out_of_order(&rig.device);
    let node = step(rig, recorder.record(), &mut other, 1)?;
    let mut commands = recorder.finish()?;
    step(rig, commands.update(node), &mut state, 2)?;
    queue.replay(&commands)?;
    assert!(double.calls("cuGraphInstantiateWithFlags") == 1 || has_failed_a_call());
    double.fail_nth_call_of("cuGraphExecKernelNodeSetParams", 0, INVALID_VALUE);
    step(rig, commands.update(node), &mut state, 3)?;
    queue.replay(&commands)?;
    assert!(double.calls("cuGraphInstantiateWithFlags") == 2 || has_failed_a_call());
    assert_eq!(queue.to_vec(&state)?, stepped([2, 3]));
    Ok(())
}

fn an_update_that_the_driver_fails_changes_nothing(rig: &Rig) -> Result {
    let (queue, double) = (rig.in_order()?, rig.double());
    let mut state = Buffer::zeroed(&queue, 1)?;
    let mut recorder = Recorder::out_of_order(&rig.device);
    let node = step(rig, recorder.record(), &mut state, 1)?;
    let mut commands = recorder.finish()?;
    let calls = ["cuGraphCreate", "cuGraphAddMemsetNode", "cuGraphInstantiateWithFlags"];
    for call in calls {
        double.fail_nth_call_of(call, 0, OUT_OF_MEMORY);
        refused(commands.update(node).fill(&mut state, 7), ErrorKind::OutOfMemory, &[call]);
        queue.replay(&commands)?;
    }
    double.fail_nth_call_of("cuGraphLaunch", 0, OUT_OF_MEMORY);
    refused(queue.replay(&commands), ErrorKind::OutOfMemory, &["cuGraphLaunch"]);
    step(rig, commands.update(node), &mut state, 2)?;
    queue.replay(&commands)?;
    assert_eq!(queue.to_vec(&state)?, stepped([1, 1, 1, 2]));
    Ok(())
}
