//! Threads that watch for points to pass. Each starts on first use and sleeps while it has nothing
//! to watch.
//!
//! They poll, because a driver's own notice is lost after a fault. Wakers and destructors have a
//! thread each, as freeing memory can block in the driver.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, ReentrantMutex};
use smallvec::SmallVec;
use strandline_core::{Point, Seq, StreamId};

use super::{Engine, park_at_exit, unless_exiting};
use crate::{Device, Error, ErrorKind, Result};

pub(crate) type Points = SmallVec<[Point; 4]>;

/// Wakes futures.
pub(crate) static WAKER: Poller = Poller::new("strandline-wake", Duration::from_micros(500));
/// Drops what queued work was still using.
pub(super) static REAPER: Poller = Poller::new("strandline-reap", Duration::from_millis(10));

/// Something that is dropped once its points have passed or its device has faulted.
pub(crate) trait Watch: Send {
    /// Whether nobody cares any more, so that it can be dropped early.
    fn is_cancelled(&self) -> bool {
        false
    }

    /// Called if the device has faulted, when its work may still be running. Tells whether this can
    /// be dropped now.
    fn on_fault(&self, device: &Device) -> bool {
        let _ = device;
        true
    }
}

struct Entry {
    /// Declared before the device, which it may need to the last.
    watch: Box<dyn Watch>,
    points: Points,
    device: Device,
}

struct Inbox {
    entries: Vec<Entry>,
    started: bool,
    /// The thread waits with no time-out, and must be told of a new entry.
    asleep: bool,
}

pub(crate) struct Poller {
    name: &'static str,
    longest_sleep: Duration,
    inbox: Mutex<Inbox>,
    arrival: Condvar,
    /// Held during a round, so that whoever starts one next sees the last one's results.
    round: ReentrantMutex<()>,
}

/// For each stream, the earliest point that this round found unfinished. Later ones need no asking.
type Unfinished = HashMap<(*const Engine, StreamId), Seq>;

impl Poller {
    const fn new(name: &'static str, longest_sleep: Duration) -> Self {
        let inbox = Mutex::new(Inbox { entries: Vec::new(), started: false, asleep: false });
        Self { name, longest_sleep, inbox, arrival: Condvar::new(), round: ReentrantMutex::new(()) }
    }

    /// Takes `watch`. If the thread cannot start, it is kept for a later call that can start one.
    pub(crate) fn add(
        &'static self,
        device: &Device,
        points: Points,
        watch: Box<dyn Watch>,
    ) -> Result {
        let mut inbox = self.inbox.lock();
        inbox.entries.push(Entry { watch, points, device: device.clone() });
        if !inbox.started {
            std::thread::Builder::new().name(self.name.into()).spawn(|| self.run()).map_err(
                |error| {
                    Error::new(ErrorKind::OutOfResources, format!("cannot start a thread: {error}"))
                },
            )?;
            inbox.started = true;
            park_at_exit();
        }
        if std::mem::take(&mut inbox.asleep) {
            self.arrival.notify_one();
        }
        Ok(())
    }

    fn run(&self) {
        let shortest_sleep = self.longest_sleep / 32;
        let mut sleep = shortest_sleep;
        while let Some(ended) = unless_exiting(|| self.poll(None)) {
            let mut inbox = self.inbox.lock();
            inbox.asleep = inbox.entries.is_empty();
            let idle = inbox.asleep;
            sleep = if ended || idle { shortest_sleep } else { self.longest_sleep.min(sleep * 2) };
            if idle {
                self.arrival.wait(&mut inbox);
            } else {
                self.arrival.wait_for(&mut inbox, sleep);
            }
        }
        // A thread that ended would run the driver's thread-local destructors.
        loop {
            std::thread::park();
        }
    }

    /// One round over the entries of one device, or of all. Tells whether any ended.
    pub(crate) fn poll(&self, only: Option<&Device>) -> bool {
        let _round = self.round.lock();
        let chosen = |entry: &mut Entry| only.is_none_or(|device| entry.device == *device);
        let entries: Vec<_> = self.inbox.lock().entries.extract_if(.., chosen).collect();
        let (mut kept, mut unfinished, mut ended) = (Vec::new(), Unfinished::new(), false);
        for mut entry in entries {
            if entry.is_over(&mut unfinished, only.is_some()) {
                ended = true;
                crate::error::drop_caught(entry);
            } else {
                kept.push(entry);
            }
        }
        let mut inbox = self.inbox.lock();
        inbox.entries.splice(..0, kept);
        if !inbox.entries.is_empty() && std::mem::take(&mut inbox.asleep) {
            self.arrival.notify_one();
        }
        ended
    }
}

impl Entry {
    fn is_over(&mut self, unfinished: &mut Unfinished, patient: bool) -> bool {
        if self.watch.is_cancelled() {
            return true;
        }
        let engine: &Engine = &self.device.0;
        // One stuck device must not hold up the others.
        let patience = Duration::from_micros(if patient { 100_000 } else { 200 });
        let Some(mut state) = engine.state.try_lock_for(patience) else { return false };
        while let Some(&point) = self.points.last() {
            let earliest = unfinished.entry((engine, point.stream)).or_insert(Seq(u64::MAX));
            // Any error but a fault may pass, and the next round asks again.
            if point.seq >= *earliest || state.runtime.query(&engine.backend, point) != Ok(true) {
                *earliest = point.seq.min(*earliest);
                break;
            }
            self.points.pop();
        }
        let faulted = state.runtime.fault().is_some();
        drop(state);
        if faulted { self.watch.on_fault(&self.device) } else { self.points.is_empty() }
    }
}
