//! Queue flags: each is honoured or refused.

use strandline::{Buffer, ErrorKind, QueueFlags as Flags, Result};
use strandline_suite::{Rig, assert_held, refused, scenarios};

scenarios! {
    every_flag_word_is_read_back_or_refused,
    work_runs_under_each_flag,
    illegal_flags_are_named,
    #[needs(DefaultStream)]
    queues_on_the_default_stream_order_each_other,
    #[needs(DefaultStream)]
    a_synchronised_queue_and_the_default_stream_wait_for_each_other,
}

fn every_flag_word_is_read_back_or_refused(rig: &Rig) -> Result {
    for flags in (0..1 << 13).map(Flags::from_bits_retain) {
        let made = rig.device.queue(flags);
        let ranked = flags.intersects(Flags::PRIORITY_LOW | Flags::PRIORITY_HIGH);
        if flags.validate().is_err() {
            refused(made, ErrorKind::InvalidFlags, &[]);
        } else if flags.contains(Flags::ON_DEVICE) {
            refused(made, ErrorKind::Unsupported, &["ON_DEVICE"]);
        } else if let Some(flag) = (flags & rig.refused_flags()).iter().next() {
            refused(made, ErrorKind::Unsupported, &[&flag.to_string()]);
        } else if ranked && flags.contains(Flags::USE_DEFAULT_STREAM) {
            refused(made, ErrorKind::Unsupported, &["PRIORITY"]);
        } else {
            assert_eq!(made?.flags(), flags);
        }
    }
    Ok(())
}

fn work_runs_under_each_flag(rig: &Rig) -> Result {
    let mut count = Buffer::zeroed(&rig.in_order()?, 1)?;
    let mut expected = 0;
    for flag in
        (Flags::all() - Flags::ON_DEVICE - Flags::ON_DEVICE_DEFAULT - rig.refused_flags()).iter()
    {
        for flags in [flag, flag | Flags::OUT_OF_ORDER] {
            let queue = rig.queue(flags)?;
            rig.add(queue.with_event(), &mut count, 1)?.wait()?;
            queue.barrier()?;
            rig.add(queue.submit(), &mut count, 1)?;
            queue.finish()?;
            expected += 2;
            assert!(queue.is_empty()?, "{flags}");
            assert_eq!(queue.to_vec(&count)?, [expected], "{flags}");
        }
    }
    Ok(())
}

fn illegal_flags_are_named(rig: &Rig) -> Result {
    let queue = |text: &str| rig.device.queue(text.parse()?);
    let flags = queue("Discard_Events, out_of_order_exec_mode_enable|PROFILING_ENABLE")?.flags();
    assert_eq!(flags.bits(), 0b1_0011);
    let kind = ErrorKind::InvalidFlags;
    refused(queue("fast"), kind, &["fast"]);
    refused(queue("priority_low|priority_high"), kind, &["PRIORITY_LOW", "PRIORITY_HIGH"]);
    refused(queue("submission_batched,submission_immediate"), kind, &["BATCHED", "IMMEDIATE"]);
    refused(queue("on_device"), kind, &["ON_DEVICE", "OUT_OF_ORDER"]);
    refused(rig.device.queue(Flags::from_bits_retain(1 << 12)), kind, &["0x1000"]);
    Ok(())
}

/// Whether a fill on a queue with the flags `later` waits for a kernel on one with `earlier`.
fn check_follows(rig: &Rig, earlier: Flags, later: Flags, follows: bool) -> Result {
    let (earlier, later) = (rig.device.queue(earlier)?, rig.device.queue(later)?);
    let mut values = Buffer::from_slice(&rig.in_order()?, &[0])?;
    rig.device.finish()?;
    let gate = rig.hold(&earlier)?;
    let filled = later.with_event().fill(&mut values, 1)?;
    if follows {
        assert_held(&filled);
        gate.open();
    }
    filled.wait()
}

fn queues_on_the_default_stream_order_each_other(rig: &Rig) -> Result {
    let default = Flags::USE_DEFAULT_STREAM;
    check_follows(rig, default, default | Flags::OUT_OF_ORDER, true)?;
    check_follows(rig, default, Flags::empty(), false)
}

fn a_synchronised_queue_and_the_default_stream_wait_for_each_other(rig: &Rig) -> Result {
    let (default, synchronised) = (Flags::USE_DEFAULT_STREAM, Flags::SYNC_WITH_DEFAULT_STREAM);
    check_follows(rig, default, synchronised, true)?;
    check_follows(rig, synchronised, default, true)?;
    check_follows(rig, synchronised, synchronised, false)
}
