//! One core runtime for each queue, so that threads with their own queues share no lock.
//!
//! A shard's lock is held across its queue's driver calls, which another thread's free can block
//! for long. So each shard publishes how far its streams have got, and others take the lock only to
//! get a marker or to ask the driver. Outside a shard, a point's stream has the shard's number in
//! its high bits. Shards last as long as their device, and a dropped queue's is used again.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Instant;

use strandline_core::batch::{Branches, CHAIN_LAUNCHES, Runs};
use strandline_core::runtime::{Open, Runtime, Timing, Wait};
use strandline_core::{Error as CoreError, Point, Seq, StreamId};

use super::Points;
use crate::backend::RawStream;
use crate::base::heap::{Heap, Tables};
use crate::base::locks::{Guard, Mutex, rank};
use crate::engine::batch::Layer;
use crate::{Deadline, Device, QueueFlags, Result};

const STREAM_BITS: u32 = 12;

/// How many other queues' points an in-order queue remembers having waited for.
const FOLLOWED: usize = 16;

/// Aligned so that no two share a cache line.
#[repr(align(128))]
pub(crate) struct Shard {
    /// Its number, shifted.
    base: u32,
    state: Mutex<State, { rank::SHARD }>,
    pub(crate) layer: Layer,
    pub(crate) progress: Arc<Progress>,
    /// Whether the next to lock it has a fault or some `returns` to take in.
    has_mail: AtomicBool,
    returns: Mutex<Vec<Return>>,
    /// How many reasons there are to think that other code puts work on its streams.
    pub(crate) sharers: AtomicU32,
    /// Whether a call on its queue has returned the device's present fault.
    pub(super) knows_fault: AtomicBool,
    /// Whether its queue, which keeps branches together, has run dry since it last allocated.
    pub(crate) has_drained: AtomicBool,
    /// How long its queue's last awaited event took, or 0 if that was long or no time.
    pub(crate) awaited_us: AtomicU32,
}

/// What a shard's lock guards.
pub(crate) struct State {
    pub(crate) runtime: Runtime<Tables>,
    pub(crate) followed: Followed,
    /// Only for an out-of-order queue that batches.
    pub(crate) runs: Runs,
    pub(crate) branches: Branches,
    /// Those of its queue, while the program has that.
    pub(crate) user_flags: Option<QueueFlags>,
    published: u32,
}

/// Other shards' points that have passed, or that all later commands of an in-order queue follow.
#[derive(Default)]
pub(crate) struct Followed([Point; FOLLOWED]);

/// What is known of a shard's streams without its lock.
pub(crate) struct Progress {
    streams: Box<[StreamProgress]>,
    used: AtomicU32,
    /// Whether any of its commands has failed after it was accepted, or still may.
    pub(crate) may_fail: AtomicBool,
}

#[derive(Default)]
struct StreamProgress {
    head: AtomicU64,
    done: AtomicU64,
}

/// A hold on a shard's markers that has ended.
pub(crate) enum Return {
    Wait(Wait),
    Timing(Timing),
    /// A command that queued nothing.
    Open(Open),
}

/// The number of the shard that has `stream`.
#[inline]
pub(crate) fn shard_number(stream: StreamId) -> usize {
    (stream.0 >> STREAM_BITS) as usize
}

impl Progress {
    #[inline]
    fn of(&self, stream: StreamId) -> Option<&StreamProgress> {
        self.streams.get(stream.index() & ((1 << STREAM_BITS) - 1))
    }

    /// The newest command of `stream`.
    pub(crate) fn head(&self, stream: StreamId) -> Seq {
        Seq(self.of(stream).map_or(0, |it| it.head.load(Acquire)))
    }

    /// Says that `point` has passed, which its runtime may not know yet.
    pub(crate) fn pass(&self, point: Point) {
        // ThreadSanitizer does not see `fetch_max`, and would take every result for a race.
        let raise = |done| (done < point.seq.0).then_some(point.seq.0);
        if let Some(it) = self.of(point.stream) {
            _ = it.done.fetch_update(Release, Relaxed, raise);
        }
    }

    #[inline]
    pub(crate) fn has_passed(&self, point: Point) -> bool {
        self.of(point.stream).map_or(0, |it| it.done.load(Acquire)) >= point.seq.0
    }
}

impl Shard {
    /// The most that a device can have.
    pub(super) const MOST: usize = 1 << (32 - STREAM_BITS);

    pub(super) fn new(
        number: usize,
        make_layer: impl FnOnce(&Arc<Progress>) -> Layer,
        streams: usize,
    ) -> Self {
        let streams = streams.clamp(1, 1 << STREAM_BITS);
        let progress = Arc::new(Progress {
            streams: (0..streams).map(|_| StreamProgress::default()).collect(),
            used: AtomicU32::new(0),
            may_fail: AtomicBool::new(false),
        });
        let layer = make_layer(&progress);
        let tables = (Heap::default(), Heap::up_to(streams), Heap::default());
        let runtime = Runtime::new(&layer, tables);
        let state = State {
            runtime,
            followed: Followed::default(),
            runs: Runs::default(),
            branches: Branches::default(),
            user_flags: None,
            published: 0,
        };
        Self {
            base: (number as u32) << STREAM_BITS,
            state: Mutex::new(state),
            layer,
            progress,
            has_mail: AtomicBool::new(true),
            returns: Mutex::default(),
            sharers: AtomicU32::new(0),
            knows_fault: AtomicBool::new(false),
            has_drained: AtomicBool::new(false),
            awaited_us: AtomicU32::new(0),
        }
    }

    #[inline]
    pub(crate) fn number(&self) -> usize {
        shard_number(StreamId(self.base))
    }

    /// From the device's form of a point to the runtime's, or back. The runtime takes another
    /// shard's point for an unknown one.
    #[inline]
    pub(crate) fn translate(&self, point: Point) -> Point {
        Point { stream: StreamId(point.stream.0 ^ self.base), ..point }
    }

    #[inline]
    pub(crate) fn owns(&self, stream: StreamId) -> bool {
        stream.0 ^ self.base < 1 << STREAM_BITS
    }

    /// Publishes the runtime's point of a new command, and gives the device's. The lock is held.
    #[inline]
    pub(crate) fn counted(&self, point: Point) -> Point {
        if let Some(stream) = self.progress.streams.get(point.stream.index()) {
            if self.progress.used.load(Relaxed) <= point.stream.0 {
                self.progress.used.store(point.stream.0 + 1, Release);
            }
            stream.head.store(point.seq.0, Release);
        }
        self.translate(point)
    }

    /// The newest command of each stream, where that is not known to have finished.
    pub(crate) fn heads(&self) -> impl Iterator<Item = Point> {
        self.all_heads().filter(|&it| !self.progress.has_passed(it))
    }

    /// The newest command of each stream.
    pub(crate) fn all_heads(&self) -> impl Iterator<Item = Point> {
        let head = |index| {
            let stream = StreamId(self.base | index);
            Point { stream, seq: self.progress.head(stream) }
        };
        (0..self.progress.used.load(Acquire)).map(head)
    }

    /// Ends a hold without waiting for the lock.
    pub(crate) fn take_back(&self, hold: Return) {
        match self.state.try_lock() {
            Some(mut state) => state.take_back(self, hold),
            None => {
                self.returns.lock().push(hold);
                self.post();
            }
        }
    }

    /// Does without the marker of an event that has gone, if a lane still holds that. It waits for no lock.
    pub(crate) fn forgo_event(&self, point: Point) {
        let later = self.progress.head(point.stream).0.saturating_sub(point.seq.0);
        if later < CHAIN_LAUNCHES as u64
            && let Some(mut state) = self.state.try_lock()
        {
            state.runtime.forgo_event(self.translate(point), |mark| self.layer.withdraw(mark));
        }
    }

    #[cold]
    fn lock_until(&self, instant: Instant) -> Result<Guard<'_, State, { rank::SHARD }>> {
        self.state.try_lock_until(instant).ok_or_else(|| CoreError::TimedOut.into())
    }

    pub(super) fn post(&self) {
        self.has_mail.store(true, Release);
    }

    /// Waits for its work and takes its runtime, for a device that is closing. `abandon` is called
    /// if the work does not end well.
    pub(super) fn drain(&self, abandon: impl FnOnce()) -> Runtime<Tables> {
        let (layer, state) = (&self.layer, &mut *self.state.lock());
        self.returns.lock().drain(..).for_each(|hold| state.take_back(self, hold));
        let empty = Runtime::new(layer, Tables::default());
        let mut runtime = std::mem::replace(&mut state.runtime, empty);
        // A dropped queue keeps its device until its work ends, so this rarely has to wait.
        let heads: Points = runtime.heads().collect();
        let finished = heads.into_iter().all(|point| match runtime.begin_wait(layer, point) {
            Ok(Some(wait)) => {
                let outcome = layer.sync_mark(wait.mark());
                runtime.end_wait(layer, wait, outcome).is_ok()
            }
            Ok(None) => true,
            Err(_) => false,
        });
        if !finished {
            abandon();
        }
        runtime
    }
}

impl State {
    fn take_back(&mut self, shard: &Shard, hold: Return) {
        match hold {
            Return::Wait(wait) => self.runtime.cancel_wait(wait),
            Return::Open(open) => {
                // Its own number may stand for a buffer's failed write, which is not the queue's failure.
                shard.counted(self.runtime.claim(&open));
                self.runtime.abort(open);
            }
            Return::Timing(timing) => self.runtime.release_timing(timing),
        }
    }
}

impl Followed {
    #[inline]
    fn slot(stream: StreamId) -> usize {
        (shard_number(stream) + 5 * stream.index()) % FOLLOWED
    }

    #[inline]
    pub(crate) fn covers(&self, point: Point) -> bool {
        let known = self.0[Self::slot(point.stream)];
        known.stream == point.stream && known.seq >= point.seq
    }

    pub(crate) fn note(&mut self, point: Point) {
        self.0[Self::slot(point.stream)] = point;
    }
}

/// A shard's lock. What was learnt under it is published when it is dropped.
pub(crate) struct Locked<'a> {
    device: &'a Device,
    shard: &'a Shard,
    state: Guard<'a, State, { rank::SHARD }>,
}

impl State {
    #[cold]
    fn read_mail(&mut self, device: &Device, shard: &Shard) {
        shard.has_mail.swap(false, Acquire);
        shard.returns.lock().drain(..).for_each(|hold| self.take_back(shard, hold));
        if let Some(fault) = device.fault() {
            self.runtime.fail(fault);
        }
    }

    #[inline(never)]
    fn publish(&mut self, device: &Device, shard: &Shard) {
        if let Some(fault) = self.runtime.fault() {
            device.note_fault(fault);
        }
        self.published = self.runtime.progress();
        self.runtime.passed().for_each(|point| shard.progress.pass(point));
        self.branches.progress(&self.runtime, || shard.layer.now_ns());
        if self.branches.are_drained() {
            shard.has_drained.store(true, Relaxed);
        }
    }
}

impl Drop for Locked<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        let State { runtime, published, .. } = &*self.state;
        if runtime.progress() != *published || runtime.fault().is_some() {
            self.state.publish(self.device, self.shard);
        }
    }
}

impl Deref for Locked<'_> {
    type Target = State;

    #[inline]
    fn deref(&self) -> &State {
        &self.state
    }
}

impl DerefMut for Locked<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut State {
        &mut self.state
    }
}

impl Device {
    #[inline(always)]
    pub(in crate::engine) fn lock<'a>(&'a self, shard: &'a Shard) -> Locked<'a> {
        debug_assert!(
            !crate::base::role::in_gpu_callback(),
            "its holder may be waiting for the callback"
        );
        self.locked(shard, shard.state.lock())
    }

    /// A submit that is stuck in the driver can hold the lock for long.
    #[inline(always)]
    pub(in crate::engine) fn lock_by<'a>(
        &'a self,
        shard: &'a Shard,
        deadline: Deadline,
    ) -> Result<Locked<'a>> {
        let Some(instant) = deadline.0 else { return Ok(self.lock(shard)) };
        Ok(self.locked(shard, shard.lock_until(instant)?))
    }

    #[inline(always)]
    fn locked<'a>(
        &'a self,
        shard: &'a Shard,
        state: Guard<'a, State, { rank::SHARD }>,
    ) -> Locked<'a> {
        let mut locked = Locked { device: self, shard, state };
        if shard.has_mail.load(Relaxed) {
            locked.state.read_mail(self, shard);
        }
        locked
    }

    /// Runs `work` on a shard's runtime and its driver.
    pub(in crate::engine) fn with_runtime<T>(
        &self,
        shard: &Shard,
        work: impl FnOnce(&mut Runtime<Tables>, &Layer) -> Result<T, CoreError>,
    ) -> Result<T> {
        let outcome = work(&mut self.lock(shard).runtime, &shard.layer);
        outcome.map_err(|error| self.error(error))
    }

    pub(crate) fn shards(&self) -> impl Iterator<Item = &Shard> {
        self.0.shards.iter().map(|(_, shard)| &**shard)
    }

    #[inline]
    pub(crate) fn shard_of(&self, point: Point) -> &Arc<Shard> {
        &self.0.shards[shard_number(point.stream)]
    }

    /// A shard that has no queue.
    pub(crate) fn vacant_shard(&self) -> Result<Arc<Shard>> {
        let mut vacant = self.0.vacant.lock();
        // A failure that is still to be reported is the device's, and must not be taken for the new queue's.
        let is_clean = |&number: &usize| !self.has_unreported(&self.0.shards[number]);
        if let Some(place) = vacant.iter().rposition(is_clean) {
            let shard = &self.0.shards[vacant.remove(place)];
            shard.knows_fault.store(false, Relaxed);
            return Ok(Arc::clone(shard));
        }
        let (number, abilities) = (self.0.shards.count(), self.backend().capabilities());
        if number == Shard::MOST {
            return Err(CoreError::Full(strandline_core::TableKind::Queues).into());
        }
        let streams = abilities.compute_streams as usize + abilities.transfer_streams as usize + 1;
        let layer = |progress: &Arc<Progress>| self.0.batcher.layer(&self.0.late, progress);
        let shard = Arc::new(Shard::new(number, layer, streams));
        self.0.shards.push(Arc::clone(&shard));
        Ok(shard)
    }

    pub(crate) fn vacate(&self, shard: &Shard) {
        self.0.vacant.lock().push(shard.number());
    }

    /// Whether `point` is known to have passed. Takes no lock.
    #[inline]
    pub(crate) fn has_passed(&self, point: Point) -> bool {
        point.is_origin() || self.shard_of(point).progress.has_passed(point)
    }

    /// The points that cover all of our work so far. Takes no lock.
    pub(crate) fn own_heads(&self) -> impl Iterator<Item = Point> {
        self.shards().flat_map(Shard::heads)
    }

    /// Has [`own_heads`](Self::own_heads) cover what other code has put on our streams so far.
    #[inline]
    pub(crate) fn count_shared_work(&self, deadline: Deadline) -> Result {
        if !self.0.has_shared.load(Acquire) {
            return Ok(());
        }
        for shard in self.shared_shards() {
            let mut state = self.lock_by(shard, deadline)?;
            state.runtime.heads().for_each(|head| _ = shard.counted(head));
        }
        Ok(())
    }

    /// Has `capture` take down `work`. A queue that an earlier closure made on that stream may still be
    /// polled. A poll checks for a capture and then asks, under its lock, so none may begin in between.
    pub(crate) fn capture<T>(
        &self,
        capture: impl FnOnce(&mut dyn FnMut(RawStream)) -> T,
        work: &mut dyn FnMut(RawStream),
    ) -> T {
        let mut beginning: Vec<_> = self.shared_shards().map(|shard| self.lock(shard)).collect();
        capture(&mut |stream| {
            beginning.clear();
            work(stream);
        })
    }

    /// The shards on whose streams other code may put work.
    fn shared_shards(&self) -> impl Iterator<Item = &Shard> {
        self.shards().filter(|shard| shard.sharers.load(Acquire) > 0)
    }

    /// Says that other code may put work on a stream of `shard`, until its `sharers` is lowered.
    pub(crate) fn note_shared(&self, shard: &Shard) {
        shard.sharers.fetch_add(1, Release);
        if !self.0.has_shared.load(Relaxed) {
            self.0.has_shared.store(true, Release);
        }
    }

    /// The points that cover all work so far.
    pub(crate) fn heads(&self) -> Points {
        let _ = self.count_shared_work(Deadline::NEVER);
        self.own_heads().collect()
    }
}
