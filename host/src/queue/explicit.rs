//! The explicit level: addresses and wait lists, with nothing tracked.

use strandline_core::runtime::{Command, Work};

use super::submit::{Opened, Order};
use crate::backend::{DriverErrorKind, Fill};
use crate::device::may_block;
use crate::memory::{Location, cuda};
use crate::{Address, Outcome, Result, Submit, Transfer};

impl<R: Outcome> Submit<'_, R> {
    /// Copies between addresses, in one or two dimensions. With ordinary host memory on either
    /// side, the call may block until the copy's dependencies are done, and a large copy uses
    /// [several threads](crate::Device::set_staging_limits).
    ///
    /// The driver reads an ordinary source during the call. That is put off until after the wait
    /// list and our own callbacks. A source that any other queued work writes should be pinned.
    ///
    /// # Errors
    /// A callback cannot wait, so its copy with a side in ordinary memory is refused while that
    /// has unfinished dependencies.
    ///
    /// # Safety
    /// Both sides are memory that the device can reach, and stay valid until the copy has finished.
    /// No other use of them races with it: only the queue and the wait list order it.
    pub unsafe fn copy_raw(self, transfer: &Transfer) -> Result<R> {
        // SAFETY: the caller's promise.
        unsafe { self.copy_raw_all(std::slice::from_ref(transfer)) }
    }

    /// Does several copies as one command, such as the slices of a three-dimensional one. After an
    /// error, some of them may have been done. Outside a callback, none is still to come.
    ///
    /// # Safety
    /// As for [`copy_raw`](Self::copy_raw), and none of them writes what another uses.
    pub unsafe fn copy_raw_all(self, transfers: &[Transfer]) -> Result<R> {
        self.run(|order| {
            let opened = order.open(Work::Transfer, &[])?;
            let (mut queued, mut staged) = (false, false);
            for transfer in transfers {
                // SAFETY: the caller's promise.
                let done = unsafe { order.copy_part(&opened, transfer) };
                if done.is_err() && queued && may_block().is_ok() {
                    // The caller gets no event by which to learn when its memory is free again.
                    let _ = order.device.backend().sync_stream(opened.stream);
                }
                let done = done?;
                (queued, staged) = (queued || !done, staged || done);
            }
            Ok(if staged && !queued { opened.close_finished() } else { opened.close() })
        })
    }

    /// Moves `bytes` of managed memory to where they will next be used. It is a hint: for any other
    /// memory the command keeps its place in order, and does nothing.
    ///
    /// # Errors
    /// The range starts in managed memory and ends outside it.
    pub fn prefetch(self, address: Address, bytes: u64, to: Location) -> Result<R> {
        self.run(|order| {
            let opened = order.open(Work::Transfer, &[])?;
            if let Some(cuda) = cuda(order.device) {
                let issued = cuda.prefetch(opened.stream, address, bytes, to);
                issued.map_err(|error| order.device.driver_failed(error))?;
            }
            Ok(opened.close())
        })
    }

    /// Repeats `pattern` over `bytes` at `dst`.
    ///
    /// # Safety
    /// As for [`copy_raw`](Self::copy_raw), and `dst` is device, pinned or managed memory.
    pub unsafe fn fill_raw(self, dst: Address, bytes: u64, pattern: &[u8]) -> Result<R> {
        self.run(|order| {
            let fill = Fill::new(dst, bytes, pattern).map_err(|error| order.device.error(error))?;
            order.command(&Command::Fill(fill), &[])
        })
    }
}

impl Order<'_> {
    /// Does one transfer of an open command. Tells whether it is over, and not merely queued.
    ///
    /// # Safety
    /// As for [`Submit::copy_raw`].
    unsafe fn copy_part(&self, opened: &Opened<'_>, transfer: &Transfer) -> Result<bool> {
        let (device, backend) = (self.device, self.device.backend());
        let cuda = cuda(device).filter(|_| !transfer.is_empty());
        let (direction, has_callbacks) =
            (device.stageable(transfer), device.staging().has_callbacks());
        let read_early = (has_callbacks || !self.after.is_empty())
            && !transfer.is_empty()
            && backend.is_ordinary(transfer.src);
        // A graph captures only what the driver is given.
        let is_captured = || match backend.check_shared(opened.stream) {
            Err(error) if error.kind == DriverErrorKind::Unavailable => Ok(true),
            checked => checked.map(|()| false).map_err(|error| device.driver_failed(error)),
        };
        if may_block().is_err() {
            // The driver could wait for the stream, and that for this callback.
            let is_ordinary = |side| !transfer.is_empty() && backend.is_ordinary(side);
            if [transfer.dst, transfer.src].into_iter().any(is_ordinary) && !is_captured()? {
                device.wait(opened.begun, self.deadline)?;
            }
        } else if (direction.is_some() || read_early) && !is_captured()? {
            if direction.is_some() || has_callbacks {
                device.wait(opened.begun, self.deadline)?;
            } else {
                // Opening has waited for other devices' events.
                let mut ours = self.after.iter().filter(|event| event.device() == device);
                ours.try_for_each(|event| device.wait(event.point, self.deadline))?;
            }
            if let Some(direction) = direction
                // SAFETY: the caller's promise, and the dependencies are done.
                && unsafe { device.copy_staged(transfer, direction, self.deadline) }?
            {
                return Ok(true);
            }
        }
        let issued = if cuda.is_some_and(|cuda| cuda.is_within_pinned(transfer)) {
            backend.copy_pinned(opened.stream, transfer)
        } else {
            Command::Copy(*transfer).issue(backend, opened.stream)
        };
        issued.map(|()| false).map_err(|error| device.driver_failed(error))
    }
}
