//! Buffers order themselves, across streams and queues.

use strandline::{Buffer, Queue, Result};
use strandline_suite::{Rig, assert_held, scenarios, turns};

scenarios! {
    a_read_follows_a_write,
    a_write_follows_a_write,
    a_write_follows_every_read,
    reads_run_side_by_side,
    a_finished_upload_does_not_tie_a_buffer_to_its_queue,
    a_long_mixed_program_acts_as_if_in_order,
}

/// One out-of-order queue twice, and two queues.
fn pairs(rig: &Rig) -> Result<[[Queue; 2]; 2]> {
    let shared = rig.out_of_order()?;
    Ok([[shared.clone(), shared], [rig.in_order()?, rig.in_order()?]])
}

fn a_read_follows_a_write(rig: &Rig) -> Result {
    let mut values = Buffer::from_slice(&rig.in_order()?, &[1])?;
    let mut copy = Buffer::from_slice(&rig.in_order()?, &[0])?;
    for ([first, second], expected) in pairs(rig)?.iter().zip([11, 21]) {
        let gate = rig.gate();
        rig.add_behind(&gate, first.submit(), &mut values, 10)?;
        assert_held(&second.with_event().copy(&mut copy, &values)?);
        gate.open();
        assert_eq!(second.to_vec(&copy)?, [expected]);
    }
    Ok(())
}

fn a_write_follows_a_write(rig: &Rig) -> Result {
    let mut values = Buffer::from_slice(&rig.in_order()?, &[1])?;
    for [first, second] in &pairs(rig)? {
        let gate = rig.gate();
        rig.add_behind(&gate, first.submit(), &mut values, 10)?;
        assert_held(&second.with_event().fill(&mut values, 7)?);
        gate.open();
        assert_eq!(first.to_vec(&values)?, [7]);
    }
    Ok(())
}

fn a_write_follows_every_read(rig: &Rig) -> Result {
    let (readers, writer) = (rig.out_of_order()?, rig.in_order()?);
    let mut values = Buffer::from_slice(&writer, &[1])?;
    let mut copies =
        (0..5).map(|_| Buffer::from_slice(&writer, &[0])).collect::<Result<Vec<_>>>()?;
    for last in [0, 2, 4] {
        writer.write(&mut values, &[last + 1])?;
        let gates: Vec<_> = copies.iter().map(|_| rig.gate()).collect();
        for (gate, copy) in gates.iter().zip(&mut copies) {
            rig.add_from_behind(gate, readers.submit(), copy, &values, 0)?;
        }
        let overwritten = writer.with_event().fill(&mut values, 99)?;
        (0..5).filter(|&index| index != last).for_each(|index| gates[index as usize].open());
        assert_held(&overwritten);
        drop(gates);
        for copy in &copies {
            assert_eq!(writer.to_vec(copy)?, [last + 1]);
        }
    }
    Ok(())
}

fn reads_run_side_by_side(rig: &Rig) -> Result {
    let setup = rig.in_order()?;
    let values = Buffer::from_slice(&setup, &[1])?;
    let (mut slow, mut quick) = (Buffer::zeroed(&setup, 1)?, Buffer::zeroed(&setup, 1)?);
    for [first, second] in &pairs(rig)? {
        rig.device.finish()?;
        let gate = rig.gate();
        rig.add_from_behind(&gate, first.submit(), &mut slow, &values, 1)?;
        rig.add_from(second.submit(), &mut quick, &values, 2)?;
        assert_eq!(second.to_vec(&quick)?, [3]);
    }
    Ok(())
}

fn a_finished_upload_does_not_tie_a_buffer_to_its_queue(rig: &Rig) -> Result {
    let (busy, free) = (rig.in_order()?, rig.in_order()?);
    let mut values = Buffer::from_slice(&busy, &[1])?;
    let _gate = rig.hold(&busy)?;
    rig.add(free.submit(), &mut values, 1)?;
    assert_eq!(free.to_vec(&values)?, [2]);
    Ok(())
}

fn a_long_mixed_program_acts_as_if_in_order(rig: &Rig) -> Result {
    const LEN: usize = 300;
    let queues = [rig.out_of_order()?, rig.out_of_order()?, rig.in_order()?];
    let mut buffers =
        (0..6).map(|_| Buffer::<u32>::zeroed(&queues[0], LEN)).collect::<Result<Vec<_>>>()?;
    let mut model = [0u32; 6];
    let mut seed = 1u64;
    let mut draw = |below: usize| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (seed >> 33) as usize % below
    };
    for turn in 0..turns(2000, 150) {
        let (queue, to) = (&queues[draw(3)], draw(6));
        let from = (to + 1 + draw(5)) % 6;
        let [dst, src] = buffers.get_disjoint_mut([to, from]).expect("they differ");
        model[to] = match draw(20) {
            0 => queue.fill(dst, turn).map(|()| turn),
            1 => queue.write(dst, &[turn; LEN]).map(|()| turn),
            2 => Buffer::zeroed(queue, LEN).map(|new| *dst = new).map(|()| 0),
            3 => queue.barrier().map(|()| model[to]),
            4 => {
                assert_eq!(queue.to_vec(&*src)?, [model[from]; LEN], "in turn {turn}");
                Ok(model[to])
            }
            5..9 => queue.copy(dst, &*src).map(|()| model[from]),
            9..13 => rig.add(queue.submit(), dst, turn).map(|()| model[to] + turn),
            _ => rig.add_from(queue.submit(), dst, &*src, turn).map(|()| model[from] + turn),
        }?;
    }
    for (buffer, value) in buffers.iter().zip(model) {
        assert_eq!(queues[0].to_vec(buffer)?, [value; LEN]);
    }
    Ok(())
}
