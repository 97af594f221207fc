//! Failed calls and faults.

use std::sync::Arc;

use strandline_cuda_double::code;

use super::*;
use crate::{Address, MemoryKind, Pointer};

#[test]
fn an_unknown_code_is_reported_and_stops_nothing() -> Result {
    over_double(|double, device| {
        let (queue, kernel) = (in_order(device)?, kernel(device, "store")?);
        let mut word = Buffer::zeroed(&queue, 1)?;
        for code in [31_337, -1, i32::MAX] {
            double.fail_nth_call_of("cuLaunchKernel", 0, code);
            let words = ["cuLaunchKernel", &code.to_string()];
            let error = refused(store(&queue, &kernel, &mut word, 1), ErrorKind::Driver, &words);
            assert_eq!(error.driver_code(), Some(code));
        }
        assert_stores(kernel.module())
    })
}

/// Uses every kind of driver object once.
fn tour(double: &Double) -> Result {
    let device = open(double, 0)?;
    let queue = device.queue(QueueFlags::OUT_OF_ORDER | QueueFlags::PROFILING_ENABLE)?;
    let mut words = Buffer::from_slice(&queue, &[1; 6])?;
    let mut pinned = Buffer::zeroed_in(&queue, MemoryKind::Pinned, 6)?;
    let filled = queue.with_event().fill_pattern(&mut words, &[2, 3, 4])?;
    store(&queue, &kernel(&device, "store")?, &mut words, 5)?;
    queue.copy(&mut pinned, &words)?;
    queue.callback(|| ())?;
    queue.finish()?;
    filled.times()?;
    assert_eq!(*pinned.view()?, [5, 3, 4, 2, 3, 4]);
    Ok(())
}

#[test]
fn whichever_call_fails_nothing_leaks_or_hangs() {
    fail_each_call_of(tour);
}

pub(super) fn fail_each_call_of(tour: fn(&Double) -> Result) {
    for code in [code::OUT_OF_MEMORY, code::ILLEGAL_ADDRESS] {
        for nth in 0.. {
            let double = double(Config::default());
            double.fail_nth_call(nth, code);
            let outcome = tour(&double);
            println!("call {nth} returned {code}: {outcome:?}");
            double.assert_clean();
            if double.cancel_failure() {
                assert!(outcome.is_ok() && nth > 50);
                break;
            }
        }
    }
}

/// Leaves the device's context unusable.
pub(super) fn assert_reports_an_illegal_address(device: &Device) -> Result {
    let (queue, kernel) = (in_order(device)?, kernel(device, "store")?);
    let (mut word, (opener, wait)) = (Buffer::zeroed(&queue, 1)?, gate());
    let (owned, (ran, runs)) = (Arc::new(()), channel());
    queue.callback(wait)?;
    let args = (0u8, Pointer(Address(8)), 1u32);
    // SAFETY: no memory is at that address, so the device stops the kernel.
    let event = unsafe { queue.with_event().launch(&kernel, Range::exact(1), args) }?;
    let held = Arc::clone(&owned);
    queue.callback(move || ran.send(held).unwrap())?;
    drop(opener);

    let outcomes = [
        event.wait_by(Duration::from_secs(10)),
        queue.finish(),
        store(&queue, &kernel, &mut word, 1),
        queue.to_vec(&word).map(drop),
        device.load(&Source::image(PTX)).map(drop),
    ];
    for outcome in outcomes {
        refused(outcome, ErrorKind::Fault, &["CUDA_ERROR_ILLEGAL_ADDRESS"]);
    }
    let skipped = runs.recv_timeout(Duration::from_secs(10));
    assert_eq!(skipped, Err(std::sync::mpsc::RecvTimeoutError::Disconnected));
    refused(device.reset(), ErrorKind::Unsupported, &["cuda"]);
    Ok(())
}

#[test]
fn an_illegal_address_stops_only_its_device() -> Result {
    let double = double(Config::default());
    let other = open(&double, 1)?;
    assert_reports_an_illegal_address(&open(&double, 0)?)?;
    assert_stores(&other.load(&Source::image(PTX))?)
}

#[test]
fn objects_can_be_dropped_after_the_driver_has_shut_down() -> Result {
    let double = double(Config::default());
    let device = open(&double, 0)?;
    let (queue, kernel) = (in_order(&device)?, kernel(&device, "store")?);
    let mut word = Buffer::zeroed(&queue, 1)?;
    queue.finish()?;
    double.deinitialise();
    refused(store(&queue, &kernel, &mut word, 1), ErrorKind::Fault, &[]);
    drop((device, queue, kernel, word));
    assert_eq!(double.violations(), [""; 0]);
    Ok(())
}
