//! Times for markers, on the host's clock.
//!
//! The driver tells only the time between two events, as an `f32` of milliseconds, which loses
//! microseconds after 16 seconds. So each marker is measured from an *anchor*: an event on an idle
//! stream, recorded at a known host time at most a second before it. A duration is measured straight
//! from start to end, and the spans of one stream never overlap, in whatever order they are read.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};

use super::api::{Api, output};
use super::context::Context;
use super::status::{failure, is};
use super::sys::*;
use crate::backend::{DriverResult, Mark, RawMarker, RawStream, Stopwatch};

/// How long an anchor takes new markers.
const ANCHOR_LIFE_NS: u64 = 1_000_000_000;

/// The longest gap over which the driver still measures one anchor from another to a microsecond.
const CHAIN_NS: u64 = 16_000_000_000;

/// How early a marker may come out before its anchor is moved. A move can put times of different
/// streams out of order, so the ordinary delay of a call is not worth one.
const TOLERANCE_NS: u64 = 100_000;

/// The spans kept for each stream, to fit later readings between.
const KEPT_SPANS: usize = 1024;

pub(super) struct Clock {
    context: Arc<Context>,
    epoch: Instant,
    /// How far the device's clock has run ahead of the host's. Adding it keeps what has ended in the
    /// past, and never turns time back.
    lead_ns: AtomicU64,
    /// Whether a timed marker was ever made. Until then a recording takes no lock.
    in_use: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The stream of the anchors.
    stream: Option<RawStream>,
    anchors: Vec<Anchor>,
    /// The anchor for new recordings.
    newest: Option<usize>,
    /// The anchor whose time was fixed last.
    settled: Option<usize>,
    /// Each timed marker, with its latest recording.
    markers: HashMap<RawMarker, Option<Recording>>,
    recordings: u64,
    /// For each stream, the spans read last, in stream order.
    spans: HashMap<RawStream, VecDeque<Span>>,
}

#[derive(Clone, Copy)]
struct Anchor {
    event: RawMarker,
    /// When the host queued it, which is the earliest that the device can have reached it.
    queued_ns: u64,
    reached_ns: Option<u64>,
    /// The recordings that are measured from it.
    users: usize,
}

#[derive(Clone, Copy)]
struct Recording {
    anchor: usize,
    number: u64,
    /// As for an anchor.
    queued_ns: u64,
}

#[derive(Clone, Copy)]
struct Span {
    /// The numbers of its two recordings.
    numbers: (u64, u64),
    start_ns: u64,
    end_ns: u64,
}

impl Clock {
    pub(super) fn new(context: Arc<Context>) -> Self {
        let (lead_ns, in_use, state) = Default::default();
        Self { context, epoch: Instant::now(), lead_ns, in_use, state }
    }

    pub(super) fn now_ns(&self) -> u64 {
        self.host_ns() + self.lead_ns.load(Relaxed)
    }

    fn host_ns(&self) -> u64 {
        self.epoch.elapsed().as_nanos() as u64
    }

    /// Moves the clock on to `time_ns`, if it is not there yet.
    pub(super) fn catch_up(&self, time_ns: u64) {
        self.lead_ns.fetch_max(time_ns.saturating_sub(self.host_ns()), Relaxed);
    }

    /// The stream of the anchors, once there is one.
    #[cfg(test)]
    pub(super) fn stream(&self) -> Option<RawStream> {
        self.state.lock().stream
    }

    pub(super) fn add_marker(&self, marker: RawMarker) {
        self.in_use.store(true, Relaxed);
        self.state.lock().markers.insert(marker, None);
    }

    pub(super) fn forget_marker(&self, marker: RawMarker) {
        let mut state = self.state.lock();
        if let Some(Some(recording)) = state.markers.remove(&marker) {
            state.anchors[recording.anchor].users -= 1;
        }
    }

    pub(super) fn forget_stream(&self, stream: RawStream) {
        self.state.lock().spans.remove(&stream);
    }

    /// Has `record` record `marker`, after a fresh enough anchor if it is timed. Does not wait for
    /// the device.
    #[inline]
    pub(super) fn record(
        &self,
        marker: RawMarker,
        record: impl Fn() -> DriverResult,
    ) -> DriverResult {
        if self.in_use.load(Relaxed) { self.record_anchored(marker, &record) } else { record() }
    }

    fn record_anchored(
        &self,
        marker: RawMarker,
        record: &dyn Fn() -> DriverResult,
    ) -> DriverResult {
        let state = &mut *self.state.lock();
        let Some(&earlier) = state.markers.get(&marker) else { return record() };
        let anchor = match state.newest {
            Some(newest) if self.now_ns() < state.anchors[newest].queued_ns + ANCHOR_LIFE_NS => {
                newest
            }
            _ => self.record_anchor(state)?,
        };
        let queued_ns = self.now_ns();
        // Under the lock, so that no reader pairs the new time with the earlier recording.
        record()?;
        if let Some(earlier) = earlier {
            state.anchors[earlier.anchor].users -= 1;
        }
        state.anchors[anchor].users += 1;
        state.recordings += 1;
        state
            .markers
            .insert(marker, Some(Recording { anchor, number: state.recordings, queued_ns }));
        Ok(())
    }

    fn record_anchor(&self, state: &mut State) -> DriverResult<usize> {
        let cuda = self.context.enter_relaxed()?;
        let stream = match state.stream {
            Some(stream) => stream,
            None => {
                let flags = CU_STREAM_NON_BLOCKING;
                // SAFETY: the call only writes its output.
                let made = output(|out| unsafe { cuda.cuStreamCreateWithPriority(out, flags, 0) })?;
                *state.stream.insert(RawStream(made as u64))
            }
        };
        state.newest = None;
        let is_free =
            |index: &usize| state.anchors[*index].users == 0 && state.settled != Some(*index);
        let index = (0..state.anchors.len()).find(is_free).unwrap_or(state.anchors.len());
        if index == state.anchors.len() {
            // SAFETY: the call only writes its output.
            let event = RawMarker(output(|out| unsafe { cuda.cuEventCreate(out, 0) })? as u64);
            state.anchors.push(Anchor { event, queued_ns: 0, reached_ns: None, users: 0 });
        }
        let anchor = &mut state.anchors[index];
        (anchor.queued_ns, anchor.reached_ns) = (self.now_ns(), None);
        // SAFETY: the event and the stream are this clock's.
        unsafe { cuda.cuEventRecord(anchor.event.0 as CUevent, stream.0 as CUstream) }?;
        state.newest = Some(index);
        Ok(index)
    }

    pub(super) fn span_ns(&self, start: &Mark, end: &Mark) -> DriverResult<(u64, u64)> {
        let cuda = self.context.enter_relaxed()?;
        let mut state = self.state.lock();
        let (first, last) = (state.recording(start.marker)?, state.recording(end.marker)?);
        let duration_ns = elapsed_ns(&cuda, start.marker, end.marker)?.max(0) as u64;
        let start_ns = reached_ns(&cuda, &mut state, start.marker)?;
        let numbers = (first.number, last.number);
        let measured = Span { numbers, start_ns, end_ns: start_ns + duration_ns };
        let span = fit(state.spans.entry(start.stream).or_default(), measured);
        self.catch_up(span.end_ns);
        Ok((span.start_ns, span.end_ns))
    }
}

impl Stopwatch for Clock {
    fn time_ns(&self, marker: RawMarker) -> DriverResult<u64> {
        reached_ns(&*self.context.enter_relaxed()?, &mut self.state.lock(), marker)
    }

    fn gap_ns(&self, from: RawMarker, to: RawMarker) -> DriverResult<i64> {
        elapsed_ns(&*self.context.enter_relaxed()?, from, to)
    }
}

/// When `marker` was reached, as measured from its anchor.
fn reached_ns(cuda: &Api, state: &mut MutexGuard<State>, marker: RawMarker) -> DriverResult<u64> {
    let recording = state.recording(marker)?;
    let index = recording.anchor;
    let Anchor { event, queued_ns, reached_ns, .. } = state.anchors[index];
    if reached_ns.is_none() && state.settled_near(queued_ns).is_none() {
        // Streams share hardware queues, so even an idle one can be held up by other work.
        // SAFETY: the event is this clock's, and `marker` keeps it from being recorded again.
        let wait = || unsafe { cuda.cuEventSynchronize(event.0 as CUevent) };
        MutexGuard::unlocked(state, wait)?;
    }
    let (anchor, anchor_ns) = state.settle(cuda, index)?;
    let measured_ns = anchor_ns.saturating_add_signed(elapsed_ns(cuda, anchor, marker)?);
    // No marker is reached before it is queued, so the anchor was later than its first ones showed.
    let early_ns = recording.queued_ns.saturating_sub(measured_ns);
    if early_ns <= TOLERANCE_NS {
        return Ok(measured_ns);
    }
    if let Some(reached_ns) = &mut state.anchors[index].reached_ns {
        *reached_ns += early_ns;
    }
    Ok(recording.queued_ns)
}

impl State {
    fn recording(&self, marker: RawMarker) -> DriverResult<Recording> {
        let found = self.markers.get(&marker).copied().flatten();
        found.ok_or_else(|| failure(CUDA_ERROR_INVALID_HANDLE, "cuEventElapsedTime"))
    }

    /// The anchor whose time was fixed last, and that time, if `time_ns` can be measured from it.
    fn settled_near(&self, time_ns: u64) -> Option<(RawMarker, u64)> {
        let Anchor { event, reached_ns, .. } = self.anchors[self.settled?];
        reached_ns.filter(|ns| ns.abs_diff(time_ns) < CHAIN_NS).map(|ns| (event, ns))
    }

    /// An anchor that has been reached, and when: anchor `index` if possible, else a near one.
    fn settle(&mut self, cuda: &Api, index: usize) -> DriverResult<(RawMarker, u64)> {
        let Anchor { event, queued_ns, reached_ns, .. } = self.anchors[index];
        if let Some(reached_ns) = reached_ns {
            return Ok((event, reached_ns));
        }
        let mut reached_ns = queued_ns;
        // Following the device's clock from a near anchor keeps the order between streams too.
        if let Some((near, near_ns)) = self.settled_near(queued_ns) {
            match elapsed_ns(cuda, near, event) {
                Err(error) if is(error, CUDA_ERROR_NOT_READY) => return Ok((near, near_ns)),
                gap_ns => reached_ns = reached_ns.max(near_ns.saturating_add_signed(gap_ns?)),
            }
        }
        // An anchor that was held up would put its markers before the times when they were queued.
        for (marker, recording) in &self.markers {
            let Some(recording) = recording.filter(|recording| recording.anchor == index) else {
                continue;
            };
            match elapsed_ns(cuda, *marker, event) {
                Err(error) if is(error, CUDA_ERROR_NOT_READY) => {}
                gap_ns => {
                    reached_ns = reached_ns.max(recording.queued_ns.saturating_add_signed(gap_ns?))
                }
            }
        }
        self.anchors[index].reached_ns = Some(reached_ns);
        self.settled = Some(index);
        Ok((event, reached_ns))
    }
}

/// From one reached event to another, which may be the earlier.
fn elapsed_ns(cuda: &Api, from: RawMarker, to: RawMarker) -> DriverResult<i64> {
    let (from, to) = (from.0 as CUevent, to.0 as CUevent);
    // SAFETY: both events are live.
    let elapsed_ms = output(|out| unsafe { cuda.cuEventElapsedTime(out, from, to) })?;
    Ok((f64::from(elapsed_ms) * 1e6).round() as i64)
}

/// Adds `span` to its stream's, moved by as much as rounding made it overlap its neighbours.
fn fit(spans: &mut VecDeque<Span>, mut span: Span) -> Span {
    let place = match spans.binary_search_by_key(&span.numbers, |span| span.numbers) {
        Ok(known) => return spans[known],
        Err(place) => place,
    };
    let (first, last) = span.numbers;
    let earlier = spans.range(..place).rev().find(|other| other.numbers.1 <= first);
    let later = spans.range(place..).find(|other| other.numbers.0 >= last);
    let floor_ns = earlier.map_or(0, |other| other.end_ns);
    let ceiling_ns = later.map_or(u64::MAX, |other| other.start_ns);
    let duration_ns = span.end_ns - span.start_ns;
    span.start_ns = span.start_ns.min(ceiling_ns.saturating_sub(duration_ns)).max(floor_ns);
    span.end_ns = (span.start_ns + duration_ns).min(ceiling_ns).max(span.start_ns);
    spans.insert(place, span);
    if spans.len() > KEPT_SPANS {
        spans.pop_front();
    }
    span
}

impl Drop for Clock {
    fn drop(&mut self) {
        let state = self.state.get_mut();
        for Anchor { event, .. } in state.anchors.drain(..) {
            // SAFETY: the event is this clock's.
            self.context.dispose(move |cuda| unsafe { cuda.cuEventDestroy_v2(event.0 as CUevent) });
        }
        if let Some(stream) = state.stream {
            // SAFETY: the stream is this clock's.
            self.context
                .dispose(move |cuda| unsafe { cuda.cuStreamDestroy_v2(stream.0 as CUstream) });
        }
    }
}
