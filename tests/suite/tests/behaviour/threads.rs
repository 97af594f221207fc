//! Many threads on one device, queue and buffer.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use strandline::{
    Buffer, Device, Download, Error, ErrorKind, Event, EventFuture, Kernel, Module, Queue, Result,
    Source,
};
use strandline_suite::{Rig, has_failed_a_call, refused, scenarios, turns};

use crate::SOON;

scenarios! {
    many_threads_share_a_queue_and_a_buffer,
    a_finish_covers_its_own_command_while_others_finish,
    a_blocked_finish_holds_up_no_other_thread,
    a_new_thread_needs_no_setting_up,
}

const _: () = {
    const fn shared<T: Send + Sync>() {}
    shared::<(Device, Queue, Source, Module, Kernel, Event, EventFuture, Error)>();
    shared::<(Buffer<f32>, Download<f32>)>();
};

fn on_threads(count: u32, work: impl Fn(u32) -> Result + Sync) -> Result {
    std::thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> = (0..count).map(|index| scope.spawn(move || work(index))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("the thread passes"))
    })
}

fn many_threads_share_a_queue_and_a_buffer(rig: &Rig) -> Result {
    for queue in [rig.in_order()?, rig.out_of_order()?] {
        let shared = Buffer::from_slice(&queue, &[1000; 64])?;
        on_threads(8, |thread| {
            let (mut own, mut copy) = (Buffer::zeroed(&queue, 64)?, Buffer::zeroed(&queue, 64)?);
            for turn in 0..turns(50, 4) {
                rig.add_from(queue.submit(), &mut own, &shared, thread)?;
                let added = rig.add(queue.with_event(), &mut own, turn)?;
                queue.copy(&mut copy, &own)?;
                match (turn + thread) % 8 {
                    0 => added.wait()?,
                    1 => queue.barrier()?,
                    2 => queue.after(&added).callback(|| {})?,
                    3 => queue.finish()?,
                    4 => own = Buffer::zeroed(&queue, 64)?,
                    _ => assert_eq!(queue.to_vec(&copy)?, [1000 + thread + turn; 64]),
                }
            }
            Ok(())
        })?;
    }
    Ok(())
}

fn a_finish_covers_its_own_command_while_others_finish(rig: &Rig) -> Result {
    for queue in [rig.in_order()?, rig.out_of_order()?] {
        on_threads(4, |_| {
            let count = Arc::new(AtomicU32::new(0));
            for turn in 1..=turns(50, 8) {
                let counted = count.clone();
                queue.callback(move || _ = counted.fetch_add(1, SeqCst))?;
                queue.finish()?;
                assert_eq!(count.load(SeqCst), turn);
            }
            Ok(())
        })?;
    }
    Ok(())
}

fn a_blocked_finish_holds_up_no_other_thread(rig: &Rig) -> Result {
    let (queue, other) = (rig.device.queue(Default::default())?, rig.in_order()?);
    let mut values = Buffer::zeroed(&other, 1)?;
    let first = rig.hold(&queue)?;
    std::thread::scope(|scope| {
        let blocked = scope.spawn(|| queue.finish());
        refused(queue.finish_by(SOON), ErrorKind::TimedOut, &[]);
        let second = rig.hold(&queue)?;
        rig.add(other.submit(), &mut values, 1)?;
        assert_eq!(other.to_vec(&values)?, [1]);
        assert!(!blocked.is_finished() || has_failed_a_call());
        first.open();
        second.wait_until_reached();
        // What the other thread learns must not be taken to cover the second kernel.
        refused(queue.finish_by(SOON), ErrorKind::TimedOut, &[]);
        second.open();
        blocked.join().expect("the thread passes")
    })
}

fn a_new_thread_needs_no_setting_up(rig: &Rig) -> Result {
    fn elsewhere<T: Send>(step: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        std::thread::scope(|scope| scope.spawn(step).join().expect("the thread passes"))
    }
    let queue = elsewhere(|| rig.out_of_order())?;
    let module = elsewhere(|| rig.device.load(&rig.source()?))?;
    elsewhere(move || module.kernel("add").map(drop))?;
    elsewhere(|| rig.device.memory())?;
    let mut values = elsewhere(|| Buffer::from_slice(&queue, &[1]))?;
    let added = elsewhere(|| rig.add(queue.with_event(), &mut values, 1))?;
    elsewhere(move || added.wait())?;
    assert_eq!(elsewhere(move || queue.to_vec(&values))?, [2]);
    Ok(())
}
