//! Queues: where commands are submitted.

mod converted;
mod copy;
mod enclosing;
mod host;
mod issue;
mod label;
mod launch;
mod opened;
mod order;
mod raw;
mod replay;
mod texels;
mod turn;
mod uploads;

use std::any::Any;
use std::fmt;

pub(crate) use copy::is_within_pinned;
pub(crate) use enclosing::Enclosing;
pub(crate) use launch::{Launched, Origin};
pub(crate) use order::{Order, Ticket};
pub(crate) use raw::RawQueue;
pub(crate) use replay::Replaying;
pub(crate) use texels::Loose;
pub(crate) use uploads::Uploads;

use crate::base::role::in_gpu_callback;
use crate::base::shared::Shared;
use crate::{Deadline, Device, QueueFlags, Result};

/// Commands for one device. Made by [`Device::queue`]; clones are the same queue, and any thread
/// may use it.
///
/// An in-order queue runs its commands one after another. An [out-of-order](QueueFlags::OUT_OF_ORDER)
/// one spreads them over streams, ordered only by their buffers, wait lists and barriers. Dropping
/// a queue lets its work finish, and does not wait for it.
///
/// The commands here have no wait list and return no event. [`after`](Self::after) and
/// [`with_event`](Self::with_event) give the same commands with them.
///
/// ```
/// use strandline::{Buffer, Device, QueueFlags};
///
/// let queue = Device::auto()?.queue(QueueFlags::OUT_OF_ORDER)?;
/// let mut buffer = Buffer::<u32>::zeroed(&queue, 4)?;
/// let filled = queue.with_event().fill(&mut buffer, 7)?;
/// queue.after(&filled).callback(|| println!("filled"))?;
/// queue.finish()?;
/// assert!(queue.is_empty()?);
/// # Ok::<(), strandline::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Queue(Shared<QueueInner>);

struct QueueInner {
    device: Device,
    raw: RawQueue,
    /// What keeps an imported stream alive.
    owner: Option<Box<dyn Any + Send + Sync>>,
}

impl Queue {
    pub(crate) fn new(
        device: &Device,
        raw: RawQueue,
        owner: Option<Box<dyn Any + Send + Sync>>,
    ) -> Self {
        Self(Shared::new(QueueInner { device: device.clone(), raw, owner }))
    }

    /// Its device.
    #[inline]
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// Its flags, as they were given.
    #[inline]
    pub fn flags(&self) -> QueueFlags {
        self.0.raw.flags
    }

    /// How many clones of it there are, counting one for each event.
    pub fn owners(&self) -> u32 {
        self.0.owners()
    }

    #[inline]
    pub(crate) fn raw(&self) -> &RawQueue {
        &self.0.raw
    }

    /// Passes on the `outcome` of a call on it or on one of its events.
    #[inline]
    pub(crate) fn tell<T>(&self, outcome: Result<T>) -> Result<T> {
        self.device().tell(&self.raw().shard, outcome)
    }

    /// Sends any work that is held back to the device. Does not wait.
    pub fn flush(&self) -> Result {
        let (device, raw) = (self.device(), self.raw());
        if in_gpu_callback() {
            let queue = self.clone();
            device.hand_over(move |it| {
                _ = it.with_runtime(&queue.raw().shard, |it, on| it.flush(on, queue.raw().id))
            });
            return device.check();
        }
        device.courier().catch_up(Deadline::NEVER)?;
        self.tell(device.with_runtime(&raw.shard, |runtime, layer| runtime.flush(layer, raw.id)))?;
        device.unreported(Some(&raw.shard))
    }

    /// Says whether launches on any memory may be held for a batch: also those with a
    /// [`Pointer`](crate::Pointer), foreign memory or a buffer whose address has been taken.
    ///
    /// Allow it if the program waits for this queue's work only through this crate. Other code's
    /// `cuCtxSynchronize` or `cuMemFree` does not wait for a held launch. Taking it back sends what
    /// is held. [`SUBMISSION_BATCHED`](QueueFlags::SUBMISSION_BATCHED) always allows it.
    pub fn set_batch_addresses(&self, allowed: bool) -> Result {
        let (raw, Some(batched)) = (self.raw(), &self.raw().batched) else { return Ok(()) };
        if in_gpu_callback() {
            let queue = self.clone();
            self.device().hand_over(move |_| _ = queue.set_batch_addresses(allowed));
            return Ok(());
        }
        self.device().with_runtime(&raw.shard, |runtime, layer| {
            batched.allow_addresses(allowed);
            if allowed { Ok(()) } else { runtime.flush(layer, raw.id) }
        })
    }

    /// Waits for all that any thread submitted to the queue before the call.
    ///
    /// # Errors
    /// The device has faulted, or one of those commands has [failed](crate#late-errors): either while
    /// this waited, or earlier with no call having said so.
    #[inline]
    pub fn finish(&self) -> Result {
        self.finish_by(Deadline::NEVER)
    }

    /// [`finish`](Self::finish), with a deadline. After a time-out it can be repeated.
    #[inline]
    pub fn finish_by(&self, deadline: impl Into<Deadline>) -> Result {
        let (device, deadline) = (self.device(), deadline.into());
        device.courier().catch_up(deadline)?;
        let outcome = device.finish_queue(self.raw(), deadline);
        if deadline == Deadline::NEVER && !in_gpu_callback() {
            device.shed_after_finish();
        }
        self.tell(outcome)
    }

    /// Whether all of its work has finished. Does not block.
    pub fn is_empty(&self) -> Result<bool> {
        let (device, raw) = (self.device(), self.raw());
        let is_empty = self.tell(device.is_empty(raw))?;
        if is_empty { device.unreported(Some(&raw.shard)).map(|()| true) } else { Ok(false) }
    }
}

impl Drop for QueueInner {
    fn drop(&mut self) {
        self.raw.clone().release(&self.device, self.owner.take());
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Queue({:?} on {})", self.flags(), self.device())
    }
}
