//! Events: the moment at which one command finishes.

mod list;

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use strandline_core::Point;
use strandline_core::runtime::Timing;

pub use list::WaitList;

use crate::base::role::in_gpu_callback;
use crate::engine::device::{Probe, Return, Shard};
use crate::engine::queue::Ticket;
use crate::{Deadline, Device, Error, ErrorKind, Queue, QueueFlags, Result};

/// The end of one command. Waiting for it never waits for work that was submitted later.
///
/// An event keeps its queue alive. It allocates nothing, and holds no driver object unless it is
/// profiled, so a program can keep millions. One that is dropped while its launch is held for a
/// batch costs the driver nothing.
///
/// ```
/// use std::time::Duration;
/// use strandline::{Buffer, Device, QueueFlags};
///
/// let queue = Device::auto()?.queue(QueueFlags::PROFILING_ENABLE)?;
/// let mut ones = Buffer::<f32>::zeroed(&queue, 1024)?;
/// let filled = queue.with_event().fill(&mut ones, 1.0)?;
/// filled.wait_by(Duration::from_secs(10))?;
/// assert!(filled.is_done()?);
/// println!("the fill took {:?}", filled.times()?.duration());
/// # Ok::<(), strandline::Error>(())
/// ```
pub struct Event {
    queue: Queue,
    source: Source,
    /// Whether its marker is for it alone, and may go when it does.
    owns_marker: AtomicBool,
}

impl Clone for Event {
    #[inline]
    fn clone(&self) -> Self {
        self.share_marker();
        Self::of(&self.queue, self.source.clone(), false)
    }
}

impl Drop for Event {
    #[inline]
    fn drop(&mut self) {
        if self.owns_marker.load(Relaxed) {
            self.queue.raw().shard.forgo_event(self.point());
        }
    }
}

#[derive(Clone)]
enum Source {
    Issued(Issued),
    /// A callback has handed the command over, and the courier has the outcome of its submit.
    Promised(Arc<OnceLock<Result<Issued>>>),
}

/// What an event knows of its command.
#[derive(Clone)]
pub(crate) struct Issued {
    pub(crate) point: Point,
    pub(crate) probe: Option<Probe>,
    timed: Option<Arc<Timed>>,
}

struct Timed {
    shard: Arc<Shard>,
    /// `None` only while it is dropped.
    timing: Option<Timing>,
    submitted_ns: u64,
}

impl Issued {
    #[inline]
    pub(crate) fn new(shard: &Arc<Shard>, ticket: Ticket, submitted_ns: u64) -> Self {
        let timed = |timing| {
            Arc::new(Timed { shard: Arc::clone(shard), timing: Some(timing), submitted_ns })
        };
        Self { point: ticket.point, probe: ticket.probe, timed: ticket.timing.map(timed) }
    }
}

impl Drop for Timed {
    fn drop(&mut self) {
        self.timing
            .take()
            .into_iter()
            .for_each(|timing| self.shard.take_back(Return::Timing(timing)));
    }
}

/// When a command was submitted and when it ran, in nanoseconds on one clock of its device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Times {
    /// When it was submitted.
    pub submitted_ns: u64,
    /// When it started.
    pub start_ns: u64,
    /// When it ended.
    pub end_ns: u64,
}

impl Times {
    /// From start to end.
    pub fn duration(&self) -> std::time::Duration {
        std::time::Duration::from_nanos(self.end_ns.saturating_sub(self.start_ns))
    }
}

impl Event {
    #[inline]
    fn of(queue: &Queue, source: Source, owns_marker: bool) -> Self {
        Self { queue: queue.clone(), source, owns_marker: AtomicBool::new(owns_marker) }
    }

    #[inline]
    pub(crate) fn new(queue: &Queue, issued: Issued) -> Self {
        Self::of(queue, Source::Issued(issued), false)
    }

    /// The event of a command that would otherwise have no marker, as a write or a copy of buffers may.
    #[inline]
    pub(crate) fn with_own_marker(queue: &Queue, issued: Issued) -> Self {
        Self::of(queue, Source::Issued(issued), queue.raw().batched.is_some())
    }

    pub(crate) fn promised(queue: &Queue, promise: Arc<OnceLock<Result<Issued>>>) -> Self {
        Self::of(queue, Source::Promised(promise), false)
    }

    /// For before its probe is copied to anything that may outlive it.
    #[inline]
    pub(crate) fn share_marker(&self) {
        if self.owns_marker.load(Relaxed) {
            self.owns_marker.store(false, Relaxed);
        }
    }

    #[inline]
    pub(crate) fn is_promised(&self) -> bool {
        matches!(self.source, Source::Promised(_))
    }

    /// `None` while the courier has yet to submit its command.
    #[inline]
    pub(crate) fn try_issued(&self) -> Result<Option<&Issued>> {
        match &self.source {
            Source::Issued(issued) => Ok(Some(issued)),
            Source::Promised(promise) => {
                promise.get().map(|it| it.as_ref().map_err(Error::clone)).transpose()
            }
        }
    }

    pub(crate) fn issued(&self, deadline: Deadline) -> Result<&Issued> {
        if self.try_issued()?.is_none() {
            self.device().courier().catch_up(deadline)?;
        }
        self.try_issued()?.ok_or_else(|| {
            Error::new(ErrorKind::StreamUnavailable, "the event's command has yet to be submitted")
        })
    }

    /// The point of an event that has been [issued](Self::issued).
    #[inline]
    pub(crate) fn point(&self) -> Point {
        match &self.source {
            Source::Issued(issued) => issued.point,
            Source::Promised(promise) => {
                promise.get().and_then(|it| it.as_ref().ok()).map_or(Point::ORIGIN, |it| it.point)
            }
        }
    }

    /// The queue of its command.
    #[inline]
    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    #[inline]
    pub(crate) fn device(&self) -> &Device {
        self.queue.device()
    }

    /// Whether the command has finished. Does not block.
    ///
    /// # Errors
    /// As for [`wait`](Self::wait).
    pub fn is_done(&self) -> Result<bool> {
        let Some(Issued { point, probe, .. }) = self.try_issued()? else { return Ok(false) };
        let is_done = self.queue.tell(self.device().query(*point, probe.as_ref()))?;
        if is_done { self.device().outcome(*point).map(|()| true) } else { Ok(false) }
    }

    /// Blocks until the command has finished.
    ///
    /// # Errors
    /// The device has faulted, or the command or one that it depends on has [failed](crate#late-errors).
    pub fn wait(&self) -> Result {
        self.wait_by(Deadline::NEVER)
    }

    /// [`wait`](Self::wait), with a deadline. After a time-out it can be repeated.
    pub fn wait_by(&self, deadline: impl Into<Deadline>) -> Result {
        let deadline = deadline.into();
        let Issued { point, probe, .. } = self.issued(deadline)?;
        self.queue.tell(self.device().wait_probing(*point, probe.as_ref(), deadline))?;
        self.device().outcome(*point)
    }

    /// Waits for the command, and tells when it ran.
    ///
    /// # Errors
    /// Its queue was made without [`QueueFlags::PROFILING_ENABLE`], and it is no
    /// [timestamp](crate::Submit::timestamp).
    pub fn times(&self) -> Result<Times> {
        let device = self.device();
        if in_gpu_callback() {
            let event = self.clone();
            return device.ask_courier(move |_| event.times());
        }
        let issued = self.issued(Deadline::NEVER)?;
        let marks = |timed: &Timed| {
            let marks = device.lock(&timed.shard).runtime.timing_marks(timed.timing.as_ref()?);
            marks.zip(Some(timed.submitted_ns))
        };
        let Some(((start, end), submitted_ns)) = issued.timed.as_deref().and_then(marks) else {
            return Err(if self.queue.flags().contains(QueueFlags::PROFILING_ENABLE) {
                device.untimed(&self.queue.raw().shard)
            } else {
                Error::new(ErrorKind::InvalidValue, "times need a queue with PROFILING_ENABLE")
            });
        };
        self.wait()?;
        // The command may be known to be done just before the marker behind it is reached.
        let span =
            device.backend().sync_mark(&end).and_then(|()| device.backend().span_ns(&start, &end));
        let (start_ns, end_ns) = span.map_err(|error| device.driver_failed(error))?;
        // The host's clock and the device's agree only to some microseconds.
        Ok(Times { submitted_ns: submitted_ns.min(start_ns), start_ns, end_ns })
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Point { stream, seq } = self.point();
        write!(f, "Event(command {} of stream {} on {})", seq.0, stream.0, self.device())
    }
}
