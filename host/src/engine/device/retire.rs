//! Dropping things only once queued work can no longer use them, without blocking the dropper.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use strandline_core::Point;

use super::{Points, Watch};
use crate::base::role::{in_gpu_callback, may_block};
use crate::{Device, Result};

struct Retired<T>(T);

impl<T: Send> Watch for Retired<T> {
    fn on_fault(&self, device: &Device) -> bool {
        let _recovering = device.0.faults.recovery.lock();
        if device.fault().is_some() {
            device.abandon();
        }
        device.0.visits.load(SeqCst) == 0
    }
}

/// Another device's work in this one's memory, which a fault of this one does not stop.
struct Visit(Device);

impl Watch for Visit {}

impl Drop for Visit {
    fn drop(&mut self) {
        self.0.0.visits.fetch_sub(1, SeqCst);
    }
}

impl Device {
    /// Keeps a fault of `peer` from freeing its memory before `point` of this device has passed.
    pub(crate) fn visit(&self, peer: &Device, point: Point) {
        peer.0.visits.fetch_add(1, SeqCst);
        let _ = self.0.reaper.add(self, smallvec::smallvec![point], Box::new(Visit(peer.clone())));
    }

    /// Drops `object` once `points` have passed: now, if they are known to have. The device lives
    /// until then. No lock may be held.
    pub(crate) fn retire_after<T: Send + 'static>(&self, mut points: Points, object: T) {
        points.retain(|point| !self.has_passed(*point));
        // Dropping it may call the driver.
        if (!points.is_empty() || in_gpu_callback())
            && let Err(error) = self.0.reaper.add(self, points, Box::new(Retired(object)))
        {
            log::warn!("a dropped object is kept until it can be freed safely: {error}");
        }
    }

    /// Drops `object` once all work submitted or handed over so far has finished.
    pub(crate) fn retire<T: Send + 'static>(&self, object: T) {
        let retire = |device: &Device| device.retire_after(device.heads(), object);
        if self.courier().is_ahead() { self.hand_over(retire) } else { self.soon(retire) }
    }

    /// As [`retire`](Self::retire), but never on this thread, for an object whose drop may block.
    pub(crate) fn retire_in_background<T: Send + 'static>(&self, object: T) {
        let retire = |device: &Device| {
            let added = device.0.reaper.add(device, device.heads(), Box::new(Retired(object)));
            if let Err(error) = added {
                log::warn!("a dropped object is kept until it can be freed safely: {error}");
            }
        };
        if self.courier().is_ahead() { self.hand_over(retire) } else { self.soon(retire) }
    }

    /// Drops, on this thread, the retired objects whose work has finished. Not in a callback, for
    /// which the reaper may be waiting in a driver's free.
    pub(crate) fn collect_retired(&self) -> bool {
        may_block().is_ok() && self.0.reaper.poll(Duration::from_millis(100))
    }

    /// Drops `watch` promptly once `point` has passed, on a thread that drops nothing else.
    pub(crate) fn wake_after(&self, point: Point, watch: Box<dyn Watch>) -> Result {
        self.0.waker.add(self, smallvec::smallvec![point], watch)
    }

    /// Until `point` has passed, notices a fault and clears up after it with no call from the user.
    pub(crate) fn watch_for_fault(&self, point: Point) {
        self.retire_after(smallvec::smallvec![point], ());
    }

    /// Has the back end drop the callbacks that it will never run: they may own this device.
    pub(super) fn clear_up_after_fault(&self) {
        let _ = self.0.reaper.add(self, Points::new(), Box::new(Retired(())));
    }
}
