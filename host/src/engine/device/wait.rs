//! Waiting for points: a snapshot under a shard's lock, blocking outside it, then publishing.

use std::time::{Duration, Instant};

use smallvec::SmallVec;
use strandline_core::runtime::{Runtime, StreamHead, Wait};
use strandline_core::{Error as CoreError, Point};

use super::{Points, Shard};
use crate::backend::{DriverErrorKind, DriverResult, Mark};
use crate::base::deadline::pause;
use crate::base::heap::Tables;
use crate::base::role::{Role, in_gpu_callback, may_block};
use crate::engine::batch::Layer;
use crate::engine::queue::RawQueue;
use crate::{Deadline, Device, QueueFlags, Result};

/// The streams of the widest queue of any built-in back end, so that a finish allocates nothing.
pub(crate) const QUEUE_STREAMS: usize = 192;

/// How long a query waits for a shard's lock or, in a callback, for the courier.
const QUERY_PATIENCE: Duration = Duration::from_millis(2);
const COURIER_PATIENCE: Duration = Duration::from_millis(50);

/// A way to learn what has finished.
pub(crate) type Poll = fn(&mut Runtime<Tables>, &Layer) -> Result<(), CoreError>;

/// The marker behind an event's command, by which the driver can be asked with no lock.
#[derive(Clone, Copy)]
pub(crate) struct Probe {
    pub(crate) mark: Mark,
    /// The count of its layer's `sends` from which the driver has the marker.
    pub(crate) sent_by: u64,
}

impl Device {
    /// Waits for all work that was submitted to this device before the call, on any queue.
    ///
    /// # Errors
    /// As for [`Queue::finish`](crate::Queue::finish), of any queue.
    pub fn finish(&self) -> Result {
        self.finish_by(Deadline::NEVER)
    }

    /// [`finish`](Self::finish), with a deadline.
    pub fn finish_by(&self, deadline: impl Into<Deadline>) -> Result {
        let heads = self.shards().fold(self.drain(deadline.into()), |it, to| self.tell(to, it))?;
        self.all_outcomes(None, heads)
    }

    /// Waits for all work so far, whether or not it succeeds, and gives the points waited for.
    pub(crate) fn drain(&self, deadline: Deadline) -> Result<Points> {
        self.courier().catch_up(deadline)?;
        if !in_gpu_callback() {
            self.count_shared_work(deadline)?;
        }
        let heads: Points = self.own_heads().collect();
        self.wait_all(&heads, deadline)?;
        // A driver's free may wait for work that was submitted later, and knows no deadline.
        if deadline == Deadline::NEVER && may_block().is_ok() {
            self.shed_after_finish();
            self.collect_retired();
        }
        self.check().map(|()| heads)
    }

    /// Has the shard of `point` ask the driver, if its lock can be had in time.
    pub(super) fn ask_shard(
        &self,
        point: Point,
        deadline: Deadline,
    ) -> Option<Result<bool, CoreError>> {
        if self.has_passed(point) && self.fault().is_none() {
            return Some(Ok(true));
        }
        let shard = self.shard_of(point);
        Some(
            self.lock_by(shard, deadline).ok()?.runtime.query(&shard.layer, shard.translate(point)),
        )
    }

    /// Asks the driver about the marker behind `point` with no lock, if it has been given that.
    pub(super) fn ask_marker(&self, point: Point, probe: &Probe) -> Option<DriverResult<bool>> {
        // The marker may be recorded again meanwhile, which only a back end with a stopwatch bears.
        // That happens only once its point has passed.
        let can_ask = self.backend().stopwatch().is_some()
            && self.shard_of(point).layer.sends() >= probe.sent_by;
        can_ask.then(|| Ok(self.backend().is_reached(&probe.mark)? || self.has_passed(point)))
    }

    /// Whether `point` has passed. While its queue is stuck in the driver, only a `probe` can tell.
    pub(crate) fn query(&self, point: Point, probe: Option<&Probe>) -> Result<bool> {
        if self.has_passed(point) {
            return self.check().map(|()| true);
        }
        if !in_gpu_callback()
            && let Some(answer) = self.ask_shard(point, QUERY_PATIENCE.into())
        {
            return answer.map_err(|error| self.error(error));
        }
        self.check()?;
        match probe.and_then(|probe| self.ask_marker(point, probe)) {
            Some(Ok(reached)) => Ok(reached),
            Some(Err(error)) if error.kind != DriverErrorKind::Unavailable => {
                Err(self.driver_failed(error))
            }
            _ if in_gpu_callback() && self.courier().catch_up(QUERY_PATIENCE.into()).is_ok() => {
                let _ = self.ask_courier_within(COURIER_PATIENCE, move |it| it.query(point, None));
                self.check().map(|()| self.has_passed(point))
            }
            _ => Ok(false),
        }
    }

    /// Learns how far each queue has got. One whose lock is in use has its own thread to do that.
    pub(crate) fn poll_all(&self, poll: Poll) -> Result {
        for shard in self.shards().filter(|shard| shard.heads().next().is_some()) {
            if let Ok(mut state) = self.lock_by(shard, QUERY_PATIENCE.into()) {
                let polled = poll(&mut state.runtime, &shard.layer);
                drop(state);
                polled.map_err(|error| self.error(error))?;
            }
        }
        self.check()
    }

    /// Whether all of a queue's work has finished, other code's on a shared stream included.
    pub(crate) fn is_empty(&self, queue: &RawQueue) -> Result<bool> {
        let shard = &*queue.shard;
        if self.courier().catch_up(QUERY_PATIENCE.into()).is_err() {
            return self.check().map(|()| false);
        }
        let locked = (!in_gpu_callback()).then(|| self.lock_by(shard, QUERY_PATIENCE.into()).ok());
        match locked.flatten().map(|mut state| state.runtime.is_empty(&shard.layer, queue.id)) {
            Some(answer) => answer.map_err(|error| self.error(error)),
            None => shard.heads().try_fold(true, |all, head| Ok(all && self.query(head, None)?)),
        }
    }

    /// Waits for the point that holds a submit back. Unlike a user's wait, it ends no batch.
    pub(crate) fn wait_for_room(&self, point: Point, deadline: Deadline) -> Result {
        if deadline != Deadline::NEVER || may_block().is_err() {
            return self.wait(point, deadline);
        }
        let shard = self.shard_of(point);
        let wait =
            self.with_runtime(shard, |it, on| it.begin_wait_for_room(on, shard.translate(point)));
        self.block_on(shard, wait?, |mark| shard.layer.sync_for_room(mark))
    }

    fn block_on(
        &self,
        shard: &Shard,
        wait: Option<Wait>,
        block: impl FnOnce(&Mark) -> DriverResult,
    ) -> Result {
        let Some(wait) = wait else { return Ok(()) };
        let outcome = block(wait.mark());
        self.with_runtime(shard, |runtime, layer| runtime.end_wait(layer, wait, outcome))
    }

    /// Holds a marker behind `point`, unless that has passed.
    pub(crate) fn hold_mark(&self, point: Point) -> Result<Option<Wait>> {
        let shard = self.shard_of(point);
        self.with_runtime(shard, |runtime, layer| runtime.begin_wait(layer, shard.translate(point)))
    }

    pub(crate) fn wait_all(&self, points: &[Point], deadline: Deadline) -> Result {
        points.iter().try_for_each(|&point| self.wait(point, deadline))
    }

    pub(crate) fn wait(&self, point: Point, deadline: Deadline) -> Result {
        self.wait_probing(point, None, deadline)
    }

    /// Waits until `point` has passed, whether or not its command succeeded.
    pub(crate) fn wait_probing(
        &self,
        point: Point,
        probe: Option<&Probe>,
        deadline: Deadline,
    ) -> Result {
        // The driver's own waits have no time-out.
        if let Some(instant) = deadline.0 {
            let start = Instant::now();
            while !self.query(point, probe)? {
                if !pause(start, instant) {
                    return Err(CoreError::TimedOut.into());
                }
            }
            return Ok(());
        }
        if let Err(refused) = may_block() {
            let has_passed = self.query(point, probe)?
                || in_gpu_callback() && self.ask_courier(move |it| it.query(point, None))?;
            return if has_passed { Ok(()) } else { Err(refused) };
        }
        if self.has_passed(point) {
            self.check()?;
        } else {
            let wait = self.hold_mark(point)?;
            self.block_on(self.shard_of(point), wait, |mark| self.backend().sync_mark(mark))?;
        }
        self.shed_after_wait();
        Ok(())
    }

    /// Waits for a queue's work, and fails if any of it has. Blocking on whole streams is the
    /// quickest way, but it has no deadline and cannot sleep.
    #[inline]
    pub(crate) fn finish_queue(&self, queue: &RawQueue, deadline: Deadline) -> Result {
        let (shard, layer) = (&*queue.shard, &queue.shard.layer);
        if in_gpu_callback() {
            let heads: Points = shard.heads().collect();
            self.wait_all(&heads, deadline)?;
            return self.check().and_then(|()| self.all_outcomes(Some(shard), heads));
        }
        let mut heads = SmallVec::<[StreamHead; QUEUE_STREAMS]>::new();
        let begun = self.lock_by(shard, deadline)?.runtime.begin_finish(layer, queue.id, |head| {
            if head.unfinished.is_some() {
                heads.push(head);
            }
        });
        begun.map_err(|error| self.error(error))?;
        let may_spin = deadline == Deadline::NEVER
            && Role::current() < Role::Callback
            && !queue.flags.contains(QueueFlags::LOW_POWER_EVENTS_SUPPORT_EXP);
        for head in &heads {
            match head.unfinished.filter(|_| may_spin) {
                Some(stream) => {
                    let outcome = self.backend().sync_stream(stream);
                    self.with_runtime(shard, |it, layer| it.publish(layer, head.point, outcome))?;
                }
                None => self.wait(shard.translate(head.point), deadline)?,
            }
        }
        if !self.late().any() {
            return Ok(());
        }
        self.all_outcomes(Some(shard), heads.iter().map(|head| shard.translate(head.point)))
    }

    /// Fails if one of `heads` has, or an unreported command of `shard` or with `None` of any. That
    /// reports all of them, so the next wait starts clean.
    fn all_outcomes(
        &self,
        shard: Option<&Shard>,
        heads: impl IntoIterator<Item = Point>,
    ) -> Result {
        let waited_for = heads.into_iter().try_for_each(|head| self.outcome(head));
        waited_for.and(self.unreported(shard))
    }
}
