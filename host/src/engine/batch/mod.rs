//! The locks, heap, clock and thread that the core's batching needs, in front of a back end.
//!
//! Each shard's runtime drives the back end through a [`Layer`] of its own, so nothing overtakes
//! held work. A layer's lock is taken inside its shard's, and never the other way round.

mod captures;
mod exposure;
mod lanes;
mod profiled;
mod queue;
mod setting;
mod timer;

use std::ops::Deref;
use std::sync::Arc;

use strandline_core::batch::{Batching, Lane, Offer, Outlet};
use strandline_core::{Point, StreamId};

pub(crate) use exposure::Exposure;
pub(crate) use profiled::Unbatched;
#[cfg(test)]
pub(crate) use queue::TUNING;
pub(crate) use queue::{Batchable, Batched};
pub(crate) use setting::check;

use crate::backend::*;
use crate::engine::device::{LateErrors, Progress};
use captures::Captures;
use lanes::Lanes;
use setting::Setting;
use timer::Timer;

/// What the layers of one device have in common.
pub(crate) struct Batcher {
    backend: Arc<dyn Backend>,
    setting: Setting,
    timer: Arc<Timer>,
}

impl Batcher {
    pub(crate) fn new(backend: Arc<dyn Backend>) -> Self {
        Self { setting: Setting::of(&*backend), backend, timer: Arc::default() }
    }

    #[inline]
    pub(crate) fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    /// A layer for the shard that has this `progress`.
    pub(crate) fn layer(&self, late: &Arc<LateErrors>, progress: &Arc<Progress>) -> Layer {
        let lanes = Arc::new(Lanes::new(&self.backend, &self.timer, late, progress));
        profiled::enlist(&lanes);
        Layer(lanes)
    }

    /// Whether the timer's thread sleeps until it is woken, if it has been started.
    #[cfg(test)]
    pub(crate) fn timer_sleeps(&self) -> Option<bool> {
        self.timer.sleeps()
    }
}

impl Drop for Batcher {
    fn drop(&mut self) {
        self.timer.stop();
    }
}

/// A back end with the lanes of one shard's streams. As a [`Driver`] it keeps held work in order, and
/// for the rest it derefs to the back end.
pub(crate) struct Layer(Arc<Lanes>);

impl Layer {
    /// Holds or sends a launch of `queue`, on a stream that the device knows by `id`.
    #[inline]
    pub(crate) fn offer(
        &self,
        queue: &Arc<Batched>,
        (stream, id): (RawStream, StreamId),
        launch: &Launch<'_>,
        offer: Offer,
    ) -> DriverResult {
        self.0.with_new_lane(queue, stream, id, |lane, outlet| {
            lane.launch(outlet, launch, offer, || self.0.now_ns())
        })
    }

    /// [`Lane::withdraw`], unless the lane is in use.
    #[inline]
    pub(crate) fn withdraw(&self, mark: &Mark) -> bool {
        self.0.withdraw(mark)
    }

    /// Holds nothing on a stream of `queue` until the result is dropped, since other code has it.
    pub(crate) fn pause(
        &self,
        queue: &Arc<Batched>,
        stream: RawStream,
        point: Point,
    ) -> DriverResult<Paused<'_>> {
        let paused = Paused { layer: self, stream };
        self.0.with_new_lane(queue, stream, point.stream, Lane::bar).map(|()| paused)
    }

    /// [`Backend::sync_mark`] for a submit that needs room, which leaves the batch whole.
    pub(crate) fn sync_for_room(&self, mark: &Mark) -> DriverResult {
        let Some(sent) = self.with_lane(mark.stream, |lane, outlet| lane.stall(outlet, mark))
        else {
            return self.sync_mark(mark);
        };
        let outcome = sent.and_then(|()| self.sync_mark(mark));
        self.with_lane(mark.stream, |lane, _| lane.resume(self.0.now_ns()));
        outcome
    }

    /// Sends all held work and destroys all chains, before a kernel is changed or unloaded.
    pub(crate) fn forget_kernels(&self) -> DriverResult {
        let mut outcome = Ok(());
        self.0.with_each_lane(|lane, outlet| {
            outcome = outcome.and(lane.send(outlet));
            lane.drop_chains(outlet);
        });
        outcome
    }

    /// Drops held work, after a fault.
    pub(crate) fn discard(&self) {
        self.0.with_each_lane(|lane, _| lane.discard());
    }

    /// How many times it has come to hold nothing.
    pub(crate) fn sends(&self) -> u64 {
        self.0.sends()
    }

    /// The count of [`sends`](Self::sends) from which the driver has all that it has been given so far.
    #[inline]
    pub(crate) fn next_send(&self) -> u64 {
        let sends = self.sends();
        sends + u64::from(self.0.may_hold())
    }

    #[inline]
    pub(crate) fn now_ns(&self) -> u64 {
        self.0.now_ns()
    }
}

impl Batching for Layer {
    type Inner = dyn Backend;

    #[inline]
    fn inner(&self) -> &dyn Backend {
        &*self.0.backend
    }

    #[inline]
    fn may_hold(&self) -> bool {
        self.0.has_lanes()
    }

    #[inline]
    fn with_lane<T>(
        &self,
        stream: RawStream,
        work: impl FnOnce(&mut Lane, Outlet<'_>) -> T,
    ) -> Option<T> {
        self.0.with_lane(stream, work)
    }

    fn remove_lane(&self, stream: RawStream) {
        self.0.remove(stream);
    }
}

impl Deref for Layer {
    type Target = dyn Backend;

    #[inline]
    fn deref(&self) -> &dyn Backend {
        self.inner()
    }
}

/// A stream that other code is using. Forgetting this ends the stream's batching for good.
pub(crate) struct Paused<'a> {
    layer: &'a Layer,
    stream: RawStream,
}

impl Drop for Paused<'_> {
    fn drop(&mut self) {
        self.layer.with_lane(self.stream, |lane, _| lane.unbar());
    }
}
