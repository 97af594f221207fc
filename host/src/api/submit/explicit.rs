//! The explicit level: addresses and wait lists, with nothing tracked.

use std::sync::Arc;

use strandline_core::runtime::Work;

use super::Order;
use crate::base::role::in_gpu_callback;
use crate::engine::staging::Bounced;
use crate::hal::Location;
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
        // SAFETY: the caller's promise, which lasts until the copies have finished.
        let place =
            move |order: Order<'_>, transfers: &[Transfer]| unsafe { order.copy_all(transfers) };
        if !in_gpu_callback() {
            self.queue.join_other_native(self.deadline)?;
            return self.run_as(R::OBSERVE, |order| place(order, transfers));
        }
        let backend = self.queue.device().backend();
        let mut sides =
            transfers.iter().filter(|it| !it.is_empty()).flat_map(|it| [it.dst, it.src]);
        if sides.any(|side| backend.is_ordinary(side)) {
            // SAFETY: the caller's promise.
            let bounced = Arc::new(unsafe { Bounced::new(backend, transfers) }?);
            let kept = Arc::clone(&bounced);
            // SAFETY: as above, and `kept` has the ordinary sides.
            let outcome = self.ask(move |order| unsafe { order.copy_at_once(&kept.transfers) })?;
            // SAFETY: as above, and the copies have finished.
            unsafe { bounced.deliver() };
            return Ok(outcome);
        }
        let transfers = transfers.to_vec();
        self.hand_over(R::OBSERVE, &[], move |order, _| place(order, &transfers))
    }

    /// Moves `bytes` of managed memory to where they will next be used. It is a hint: for any other
    /// memory the command keeps its place in order, and does nothing.
    ///
    /// # Errors
    /// The range starts in managed memory and ends outside it.
    pub fn prefetch(self, address: Address, bytes: u64, to: Location) -> Result<R> {
        self.send(&[], move |order, _| {
            let opened = order.open(Work::Transfer, &[])?;
            if let Some(hints) = order.device.backend().hints() {
                let issued = hints.prefetch(opened.stream, address, bytes, to);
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
        self.queue.join_other_native(self.deadline)?;
        self.fill_range(dst, bytes, pattern, &[])
    }
}
