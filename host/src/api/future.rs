//! `.await` for events, on any executor.

use std::future::{Future, IntoFuture};
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use crate::base::locks::Mutex;
use crate::engine::Issued;
use crate::engine::device::{Probe, Watch};
use crate::{Event, QueueFlags, Result};

/// A thread that has slept takes up to this long to get going again.
const WAKING: Duration = Duration::from_micros(80);

/// In a longer wait, that hardly counts.
const SHORT_WAIT: Duration = Duration::from_micros(1200);

/// The future of an [`Event`]. Dropping or forgetting it does not affect the work.
///
/// If the queue's last awaited event took about a millisecond or less, this one wakes its task just before
/// as long has passed, and has it polled again for up to 160 µs.
#[derive(Debug)]
#[must_use = "futures do nothing unless they are awaited"]
pub struct EventFuture {
    event: Event,
    /// The task to wake. It is empty when no watch is set.
    waker: Arc<Mutex<Option<Waker>>>,
    /// Whether a user gets its output, so that an error counts as reported.
    reports: bool,
    /// When it was first found unfinished, and how long the wait before it took.
    began: Option<(Instant, Option<Duration>)>,
}

impl Event {
    /// A future for code that watches in the background. It is ready only once the command has
    /// finished or the device has faulted. An error that it gives is still there for the queue's `finish`.
    pub fn watch(&self) -> EventFuture {
        EventFuture { event: self.clone(), waker: Arc::default(), reports: false, began: None }
    }
}

struct WakeOnDrop {
    waker: Weak<Mutex<Option<Waker>>>,
    probe: Option<Probe>,
    is_urgent: bool,
    /// When to wake the task even so.
    early: Option<Instant>,
}

impl Watch for WakeOnDrop {
    fn is_cancelled(&self) -> bool {
        self.waker.strong_count() == 0 || self.early.is_some_and(|early| Instant::now() >= early)
    }

    fn is_urgent(&self) -> bool {
        self.is_urgent
    }

    fn probe(&self) -> Option<&Probe> {
        self.probe.as_ref()
    }
}

impl Drop for WakeOnDrop {
    fn drop(&mut self) {
        if let Some(waker) = self.waker.upgrade().and_then(|slot| slot.lock().take()) {
            waker.wake();
        }
    }
}

impl Future for EventFuture {
    type Output = Result;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result> {
        let Self { event, waker, reports, began } = self.get_mut();
        let (device, reports, raw) = (event.device(), *reports, event.queue().raw());
        let Some(Issued { point, probe, .. }) = event.try_issued()? else {
            let waker = context.waker().clone();
            device.hand_over(|_| waker.wake());
            return Poll::Pending;
        };
        match device.query(*point, probe.as_ref()) {
            Ok(true) if reports => {
                let waited = began.map(|(start, _)| start.elapsed()).filter(|it| *it <= SHORT_WAIT);
                raw.shard.awaited_us.store(waited.map_or(0, |it| it.as_micros() as u32), Relaxed);
                return Poll::Ready(device.outcome(*point));
            }
            Ok(true) => return Poll::Ready(device.known_outcome(*point)),
            Ok(false) => {}
            Err(error) if reports => return Poll::Ready(event.queue().tell(Err(error))),
            // Any error but a fault may pass, and the watch asks again.
            Err(_) => device.check()?,
        }
        let (now, is_urgent) = (
            Instant::now(),
            reports && !raw.flags.contains(QueueFlags::LOW_POWER_EVENTS_SUPPORT_EXP),
        );
        let last = Duration::from_micros(raw.shard.awaited_us.load(Relaxed).into());
        let (start, last) =
            *began.get_or_insert((now, (is_urgent && !last.is_zero()).then_some(last)));
        if last.is_some_and(|last| (now - start).abs_diff(last) <= WAKING) {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        let watched = waker.lock().replace(context.waker().clone());
        if watched.is_none() {
            let early = last.map(|last| start + last.saturating_sub(WAKING)).filter(|it| *it > now);
            let watch = Box::new(WakeOnDrop {
                waker: Arc::downgrade(waker),
                probe: *probe,
                is_urgent,
                early,
            });
            match device.wake_after(*point, watch) {
                Err(error) if !reports => {
                    log::warn!("an event's watcher will be late: {error}")
                }
                added => added?,
            }
        }
        Poll::Pending
    }
}

impl IntoFuture for Event {
    type Output = Result;
    type IntoFuture = EventFuture;

    fn into_future(self) -> EventFuture {
        self.share_marker();
        EventFuture { event: self, waker: Arc::default(), reports: true, began: None }
    }
}

impl IntoFuture for &Event {
    type Output = Result;
    type IntoFuture = EventFuture;

    fn into_future(self) -> EventFuture {
        self.clone().into_future()
    }
}
