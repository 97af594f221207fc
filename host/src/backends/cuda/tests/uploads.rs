//! Short copies from ordinary memory to bare addresses, on queues that batch.

use super::*;
use crate::backend::Tuning;
use crate::engine::batch;
use crate::{Address, Transfer};

on_both!(each_upload_has_the_bytes_that_its_source_had_at_the_call);

fn batching(device: &Device, flags: QueueFlags) -> Result<Queue> {
    let mut tuning = Tuning::default();
    (tuning.burst_gap_ns, tuning.warm_up_launches) = (u64::MAX, 0);
    batch::TUNING.set(Some(tuning));
    let queue = device.queue(flags)?;
    queue.set_batch_addresses(true).map(|()| queue)
}

/// Makes so many uploads of 1 to 100 bytes, which overlap, from one source that keeps changing.
fn assert_uploads(queue: &Queue, count: usize) -> Result {
    let (buffer, mut expected) = (Buffer::<u8>::zeroed(queue, 1100)?, vec![0; 1100]);
    let (dst, mut source) = (buffer.address(), [0u8; 100]);
    queue.finish()?;
    for turn in 0..count {
        let (start, bytes) = (turn * 37 % 1000, 1 + turn % 100);
        source.iter_mut().zip(turn..).for_each(|(byte, value)| *byte = value as u8);
        expected[start..][..bytes].copy_from_slice(&source[..bytes]);
        let copy =
            Transfer::new(dst.offset(start as u64), Address(source.as_ptr() as u64), bytes as u64)?;
        // SAFETY: both sides have that many bytes, and an ordinary source is read in the call.
        unsafe { queue.submit().copy_raw(&copy) }?;
        if queue.flags().contains(QueueFlags::OUT_OF_ORDER) {
            queue.barrier()?;
        }
    }
    queue.finish()?;
    assert_same(&queue.to_vec(&buffer)?, &expected, count);
    Ok(())
}

fn each_upload_has_the_bytes_that_its_source_had_at_the_call(device: &Device) -> Result {
    [QueueFlags::empty(), QueueFlags::SUBMISSION_BATCHED]
        .into_iter()
        .try_for_each(|flags| assert_uploads(&batching(device, flags)?, 3000))
}

/// Another queue's kernel may fill the device until the bytes come, which only a copy can then bring.
#[test]
fn an_upload_to_a_bare_address_is_never_a_kernel() -> Result {
    over_double(|double, device| {
        let batched = QueueFlags::SUBMISSION_BATCHED;
        for flags in [QueueFlags::empty(), batched, batched | QueueFlags::OUT_OF_ORDER] {
            let before = double.calls("cuMemcpyAsync");
            assert_uploads(&batching(device, flags)?, 100)?;
            // One more reads the result.
            assert_eq!(double.calls("cuMemcpyAsync") - before, 101, "{flags}");
        }
        Ok(())
    })
}
