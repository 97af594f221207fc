//! The lanes of one shard under one lock, and what can be known of them without it.
//!
//! That summary is published only after the driver has been given whatever was sent.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Instant;

use strandline_core::batch::{Lane, Outlet, Refused, Scope, Sent};
use strandline_core::{Point, Reach, StreamId};

use super::Batched;
use super::timer::{Alarm, NEVER, Timer};
use crate::Error;
use crate::backend::{Backend, DriverResult, Mark, RawStream};
use crate::base::locks::{Mutex, rank};
use crate::engine::device::{LateErrors, Progress};

/// Aligned so that no two share a cache line.
#[repr(align(128))]
pub(super) struct Lanes {
    pub(super) backend: Arc<dyn Backend>,
    timer: Arc<Timer>,
    pub(super) alarm: Alarm,
    late: Arc<LateErrors>,
    progress: Arc<Progress>,
    /// In order of stream.
    entries: Mutex<Vec<Entry>, { rank::HELD }>,
    any_lane: AtomicBool,
    /// Whether each lane has a bar for a profiler's sake. Used only under `entries`.
    all_barred: AtomicBool,
    /// How many lanes hold work. Written only under `entries`.
    holding: AtomicUsize,
    /// When each lane that has a time is due, so that the earliest is found with no look at the
    /// idle ones. Locked only while `entries` is.
    due: Mutex<Vec<(RawStream, u64)>, { rank::DUE }>,
    /// How many times `holding` has fallen to 0.
    sends: AtomicU64,
    epoch: Instant,
}

struct Entry {
    stream: RawStream,
    id: StreamId,
    /// Whether the lane holds work and when that is due, as last published.
    summary: (bool, u64),
    queue: Arc<Batched>,
    lane: Box<Lane>,
}

impl Lanes {
    pub(super) fn new(
        backend: &Arc<dyn Backend>,
        timer: &Arc<Timer>,
        late: &Arc<LateErrors>,
        progress: &Arc<Progress>,
    ) -> Self {
        Self {
            backend: Arc::clone(backend),
            timer: Arc::clone(timer),
            alarm: Alarm::default(),
            late: Arc::clone(late),
            progress: Arc::clone(progress),
            entries: Mutex::default(),
            any_lane: AtomicBool::new(false),
            all_barred: AtomicBool::new(false),
            holding: AtomicUsize::new(0),
            due: Mutex::default(),
            sends: AtomicU64::new(0),
            epoch: Instant::now(),
        }
    }

    /// Held work has gone to the driver. This runs under the layer's lock, on the thread that sent.
    fn sent(&self, sent: &Sent) {
        let Sent { stream, launches, chain, .. } = sent;
        crate::backends::trace::batch_sent(&*self.backend, sent);
        let route = if chain.is_some() { "chain" } else { "plain" };
        log::trace!(target: "strandline::batch", "{route} {launches} on stream {:#x}", stream.0);
    }

    #[inline]
    pub(super) fn now_ns(&self) -> u64 {
        self.epoch.elapsed().as_nanos() as u64
    }

    #[inline]
    pub(super) fn may_hold(&self) -> bool {
        self.holding.load(Acquire) > 0
    }

    #[inline]
    pub(super) fn has_lanes(&self) -> bool {
        self.any_lane.load(Acquire)
    }

    #[inline]
    pub(super) fn with_lane<T>(
        self: &Arc<Self>,
        stream: RawStream,
        work: impl FnOnce(&mut Lane, Outlet<'_>) -> T,
    ) -> Option<T> {
        if self.has_lanes() { self.find_and_run(stream, work) } else { None }
    }

    /// Apart, so that queues which do not batch have none of it in their way.
    #[inline(never)]
    fn find_and_run<T>(
        self: &Arc<Self>,
        stream: RawStream,
        work: impl FnOnce(&mut Lane, Outlet<'_>) -> T,
    ) -> Option<T> {
        let mut entries = self.entries.lock();
        let at = find(&entries, stream).ok()?;
        Some(self.run(&mut entries, at, work))
    }

    /// That leaves a lane's summary as it was.
    #[inline]
    pub(super) fn withdraw(&self, mark: &Mark) -> bool {
        self.entries.try_lock().is_some_and(|mut entries| {
            find(&entries, mark.stream).is_ok_and(|at| entries[at].lane.withdraw(mark))
        })
    }

    /// Runs `work` on the lane of `stream`, which is made if need be.
    #[inline]
    pub(super) fn with_new_lane<T>(
        self: &Arc<Self>,
        queue: &Arc<Batched>,
        stream: RawStream,
        id: StreamId,
        work: impl FnOnce(&mut Lane, Outlet<'_>) -> T,
    ) -> T {
        let mut entries = self.entries.lock();
        let at = find(&entries, stream).unwrap_or_else(|at| {
            self.insert(&mut entries, at, queue, stream, id);
            at
        });
        self.run(&mut entries, at, work)
    }

    #[cold]
    fn insert(
        self: &Arc<Self>,
        entries: &mut Vec<Entry>,
        at: usize,
        queue: &Arc<Batched>,
        stream: RawStream,
        id: StreamId,
    ) {
        let lane = Box::new(Lane::new(stream, queue.submission, queue.tuning));
        entries
            .insert(at, Entry { stream, id, summary: (false, NEVER), queue: queue.clone(), lane });
        self.due.lock().reserve(entries.len());
        self.any_lane.store(true, Release);
        if self.all_barred.load(Relaxed) {
            self.run(entries, at, |lane, outlet| _ = lane.bar(outlet));
        }
    }

    /// Has all lanes, later ones too, hold nothing or hold again. `is_wanted` is asked under the
    /// lock, so that the latest answer stands.
    pub(super) fn bar_all_if(self: &Arc<Self>, is_wanted: impl FnOnce() -> bool) {
        let mut entries = self.entries.lock();
        let barred = is_wanted();
        if self.all_barred.swap(barred, Relaxed) == barred {
            return;
        }
        // A failure leaves a fault for the next call to meet, or work for that call to send.
        let change = |lane: &mut Lane, outlet: Outlet<'_>| match barred {
            true => _ = lane.bar(outlet),
            false => lane.unbar(),
        };
        (0..entries.len()).for_each(|at| self.run(&mut entries, at, change));
    }

    pub(super) fn with_each_lane(self: &Arc<Self>, mut work: impl FnMut(&mut Lane, Outlet<'_>)) {
        let mut entries = self.entries.lock();
        (0..entries.len()).for_each(|at| self.run(&mut entries, at, &mut work));
    }

    /// Sends what `stream` holds, unless the program has said that other code does not look at it.
    pub(super) fn send_unless_unseen(self: &Arc<Self>, stream: RawStream) -> DriverResult {
        let Some(mut entries) = self.may_hold().then(|| self.entries.lock()) else { return Ok(()) };
        match find(&entries, stream) {
            Ok(at) if entries[at].queue.scope() != Scope::Addresses => {
                self.run(&mut entries, at, Lane::send)
            }
            _ => Ok(()),
        }
    }

    /// Sends the work that is due, unless a call is under way and it is not to `insist`. Tells
    /// whether it could look.
    pub(super) fn send_due(self: &Arc<Self>, insist: bool) -> bool {
        // Waiting for the lock would cost its holder a system call, and it may be sending anyway.
        let entries = if insist { Some(self.entries.lock()) } else { self.entries.try_lock() };
        let Some(mut entries) = entries else { return false };
        let now_ns = self.now_ns();
        for at in 0..entries.len() {
            // A failure leaves a fault for the next call to meet, or work for the next round.
            if entries[at].summary.1 <= now_ns && self.run(&mut entries, at, Lane::send).is_err() {
                self.run(&mut entries, at, |lane, _| lane.put_off(now_ns));
            }
        }
        true
    }

    pub(super) fn sends(&self) -> u64 {
        self.sends.load(Acquire)
    }

    #[cold]
    fn note_refused(&self, stream: StreamId, queue: &Batched, refused: Refused) {
        let error = Error::from_driver(refused.error, self.backend.describe(refused.error));
        let error = error.context("a launch that was held for a batch did not run");
        log::debug!("{error}");
        // Which of the launches behind it depend on it is no longer known.
        let reach = if queue.is_in_order { Reach::InOrder } else { Reach::UpTo(refused.newest) };
        let point = Point { stream, seq: refused.first };
        self.late.add(stream, &self.progress, |table| table.fail(point, reach, error));
    }

    /// Drops a lane that holds nothing, and whose queue has gone.
    pub(super) fn remove(&self, stream: RawStream) {
        let mut entries = self.entries.lock();
        if let Ok(at) = find(&entries, stream) {
            entries.remove(at);
            self.any_lane.store(!entries.is_empty(), Release);
        }
    }

    #[inline]
    fn run<T>(
        self: &Arc<Self>,
        entries: &mut [Entry],
        at: usize,
        work: impl FnOnce(&mut Lane, Outlet<'_>) -> T,
    ) -> T {
        let driver = self.backend.chains().expect("only a back end with chains has lanes");
        let Entry { id, summary, queue, lane, .. } = &mut entries[at];
        let outcome = work(lane, Outlet { driver, sent: &|sent| self.sent(sent) });
        if let Some(refused) = lane.take_lost() {
            self.note_refused(*id, queue, refused);
        }
        let now = (!lane.is_empty(), lane.due_ns().unwrap_or(NEVER));
        let before = std::mem::replace(summary, now);
        if before != now {
            self.publish(entries, at, before);
        }
        outcome
    }

    #[inline(never)]
    fn publish(self: &Arc<Self>, entries: &mut [Entry], changed: usize, before: (bool, u64)) {
        let Entry { stream, summary, .. } = entries[changed];
        let Some(due_ns) = self.tally(stream, before, summary) else { return };
        if let Err(error) = self.timer.set(self, due_ns, entries[changed].queue.tuning.hold_ns) {
            log::warn!("a queue sends each launch at once, for want of a thread: {error}");
            self.run(entries, changed, |lane, outlet| _ = lane.bar(outlet));
        }
    }

    /// Counts a change of one lane's summary. If its time has changed, gives the earliest of all.
    fn tally(&self, stream: RawStream, before: (bool, u64), now: (bool, u64)) -> Option<u64> {
        let holding = self.holding.load(Relaxed) + usize::from(now.0) - usize::from(before.0);
        self.holding.store(holding, Release);
        if holding == 0 {
            self.sends.store(self.sends.load(Relaxed) + 1, Release);
        }
        let mut due = (before.1 != now.1).then(|| self.due.lock())?;
        due.retain(|(other, _)| *other != stream);
        due.extend((now.1 != NEVER).then_some((stream, now.1)));
        Some(due.iter().map(|(_, due_ns)| *due_ns).min().unwrap_or(NEVER))
    }
}

#[inline]
fn find(entries: &[Entry], stream: RawStream) -> Result<usize, usize> {
    entries.binary_search_by_key(&stream.0, |entry| entry.stream.0)
}
