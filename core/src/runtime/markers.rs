//! Placing, recycling and polling markers.

use super::{Runtime, Storage};
use crate::driver::{Driver, DriverErrorKind, Loose, Mark, MarkerSpec};
use crate::table::NONE;
use crate::{Error, Point, Seq, StreamId, TableKind};

/// A stream is polled for markers to recycle once it has this many, so that one poll pays for many.
const RECYCLE_MARKERS: u32 = 32;

/// The most numbers that a stream found idle may pass with no marker. A driver's 32-bit counter
/// moves only at markers, and at 2^31 behind it would read as ahead.
const MAX_UNMARKED: u32 = 1 << 30;

/// A profiled command's two timed markers, held until [`Runtime::release_timing`].
#[derive(Debug, PartialEq, Eq)]
#[must_use = "its markers are held until it is released"]
pub struct Timing {
    pub(super) start: u32,
    pub(super) end: u32,
}

/// Stands for an index of our own that finds no slot, which takes a table that has shrunk.
const LOST: Error = Error::Full(TableKind::Markers);

impl<S: Storage> Runtime<S> {
    /// The marks before and after a profiled command, for
    /// [`Timestamps::span_ns`](crate::driver::Timestamps::span_ns) once it has finished.
    pub fn timing_marks(&self, timing: &Timing) -> Option<(Mark, Mark)> {
        self.timeline.mark(timing.start).zip(self.timeline.mark(timing.end))
    }

    /// Another hold on the same markers, unless 2^32 are held on their stream.
    pub fn clone_timing(&mut self, timing: &Timing) -> Option<Timing> {
        self.timeline.hold(timing.start)?;
        if self.timeline.hold(timing.end).is_none() {
            self.timeline.let_go(timing.start);
            return None;
        }
        Some(Timing { ..*timing })
    }

    /// Lets a profiled command's markers be recycled.
    pub fn release_timing(&mut self, timing: Timing) {
        self.timeline.let_go(timing.start);
        self.timeline.let_go(timing.end);
    }

    /// Does without the marker of the event at `point`, for which nobody will wait, if `withdraw` keeps
    /// that from the driver. It is not asked for one that is in use, or that keeps the timeline moving.
    /// The point stays right, but a wait for it may then cover later work too.
    pub fn forgo_event(&mut self, point: Point, withdraw: impl FnOnce(&Mark) -> bool) {
        let Some(marker) = self.timeline.covering(point) else { return };
        let is_recent = |before: Seq| point.seq.0.saturating_sub(before.0) <= self.pace_mask;
        if let Some(mark) = self.timeline.mark(marker).filter(|mark| mark.seq == point.seq)
            && self.timeline.marked_before(marker).is_some_and(is_recent)
            && withdraw(&mark)
        {
            self.timeline.unlist(marker);
        }
    }

    /// Takes a marker for `index`: a spare one, a recycled one or a new one.
    pub(super) fn take_marker(
        &mut self,
        driver: &(impl Driver + ?Sized),
        index: u32,
        timed: bool,
    ) -> Result<u32, Error> {
        let stream = self.timeline.streams.get(index).ok_or(LOST)?;
        let (spec, listed) = (MarkerSpec { timed, low_power: stream.low_power }, stream.markers);
        if stream.may_be_captured() {
            let raw = stream.raw;
            self.ask(|| driver.check_shared(raw))?;
        }
        if let Some(spare) = self.timeline.take_spare(spec) {
            return Ok(spare);
        }
        if listed >= RECYCLE_MARKERS {
            // A device that keeps up has reached all but the last few, and to learn how few costs more polls.
            match self.timeline.nth(index, listed - RECYCLE_MARKERS / 4) {
                Some(mark) if self.is_reached(driver, &mark)? => {
                    self.timeline.complete(Point { stream: StreamId(index), seq: mark.seq });
                }
                _ => self.refresh(driver, index)?,
            }
        }
        if let Some(marker) = self.spare_or_new(driver, spec)? {
            return Ok(marker);
        }
        for other in 0..self.timeline.streams.extent() {
            self.refresh(driver, other)?;
        }
        self.spare_or_new(driver, spec)?.ok_or(Error::Full(TableKind::Markers))
    }

    /// Takes a marker that the command can do without: `NONE` if the table is full, or if the
    /// stream is being captured.
    pub(super) fn take_optional_marker(
        &mut self,
        driver: &(impl Driver + ?Sized),
        index: u32,
    ) -> Result<u32, Error> {
        match self.take_marker(driver, index, false) {
            Err(Error::Full(_)) => Ok(NONE),
            Err(Error::Driver(error)) if error.kind == DriverErrorKind::Unavailable => Ok(NONE),
            taken => taken,
        }
    }

    fn spare_or_new(
        &mut self,
        driver: &(impl Driver + ?Sized),
        spec: MarkerSpec,
    ) -> Result<Option<u32>, Error> {
        if let Some(spare) = self.timeline.take_spare(spec) {
            return Ok(Some(spare));
        }
        let Some(id) = self.timeline.take_slot() else { return Ok(None) };
        let raw = self.checked(driver.create_marker(spec));
        let raw = raw.inspect_err(|_| self.timeline.put_back(id))?;
        if let Some(replaced) = self.timeline.install(id, raw, spec) {
            driver.destroy_marker(replaced);
        }
        Ok(Some(id))
    }

    /// Records a taken marker at the head of `index`, or puts it back.
    pub(super) fn record(
        &mut self,
        driver: &(impl Driver + ?Sized),
        marker: u32,
        index: u32,
    ) -> Result<(), Error> {
        let mark = self.timeline.mark_at_head(marker, index).ok_or(LOST)?;
        self.checked(driver.record(&mark)).inspect_err(|_| self.timeline.put_back(marker))?;
        self.timeline.append(marker, index).ok_or(LOST)
    }

    /// Offers the driver a taken marker that only keeps the timeline moving, and tells whether that
    /// has settled it. With a driver that holds nothing back, none of this is compiled.
    #[inline(always)]
    pub(super) fn offer_loose(
        &mut self,
        driver: &(impl Driver + ?Sized),
        marker: u32,
        index: u32,
    ) -> bool {
        match self.timeline.mark_at_head(marker, index).map(|mark| driver.offer_loose(&mark)) {
            Some(Loose::Taken) => _ = self.timeline.append(marker, index),
            Some(Loose::LeftOut) => self.timeline.put_back(marker),
            Some(Loose::RecordNow) | None => return false,
        }
        true
    }

    /// Puts a marker after the newest command of `index`, unless it has one or is done.
    pub(super) fn mark_head(
        &mut self,
        driver: &(impl Driver + ?Sized),
        index: u32,
    ) -> Result<(), Error> {
        match self.timeline.streams.get_mut(index) {
            Some(stream) if stream.lacks_marker() => {
                // It may land behind a borrower's work, which a wait for the head need not cover.
                if stream.loans > 0 {
                    stream.advance();
                }
                let marker = self.take_marker(driver, index, false)?;
                self.record(driver, marker, index)
            }
            _ => Ok(()),
        }
    }

    /// The first marker at or after `point`, placed now if there is none; or `None` if the point
    /// has passed. One that is placed late covers its whole stream.
    pub(super) fn cover(
        &mut self,
        driver: &(impl Driver + ?Sized),
        point: Point,
    ) -> Result<Option<(u32, Mark)>, Error> {
        let stream = self.timeline.streams.get(point.stream.0);
        match stream {
            _ if self.has_passed(point) => return Ok(None),
            Some(stream) if point.seq <= stream.marked => {}
            Some(stream) if point.seq <= stream.head => self.mark_head(driver, point.stream.0)?,
            _ => return Err(Error::UnknownPoint(point)),
        }
        let marker = self.timeline.covering(point).ok_or(LOST)?;
        Ok(Some((marker, self.timeline.mark(marker).ok_or(LOST)?)))
    }

    /// Learns how far `index` has got among its markers: the newest first, as all are often
    /// reached; then the oldest, as often none is; then by halves.
    pub(super) fn refresh(
        &mut self,
        driver: &(impl Driver + ?Sized),
        index: u32,
    ) -> Result<(), Error> {
        let listed = self.timeline.streams.get(index).map_or(0, |stream| stream.markers);
        let (mut unknown, mut probe) = (listed, listed.saturating_sub(1));
        while unknown > probe
            && let Some(mark) = self.timeline.nth(index, probe)
        {
            let first_probe = unknown == listed;
            if self.is_reached(driver, &mark)? {
                self.timeline.complete(Point { stream: StreamId(index), seq: mark.seq });
                unknown -= probe + 1;
            } else {
                unknown = probe;
            }
            probe = if first_probe { 0 } else { unknown / 2 };
        }
        Ok(())
    }

    /// Learns what can be learnt of `index` without placing a marker, unless one is overdue, and
    /// tells whether all of the commands that we put on it have finished. `NONE` is not idle.
    pub(super) fn look_at(
        &mut self,
        driver: &(impl Driver + ?Sized),
        index: u32,
    ) -> Result<bool, Error> {
        let Some(stream) = self.timeline.streams.get(index) else { return Ok(false) };
        let head = Point { stream: StreamId(index), seq: stream.head };
        let (raw, unmarked) = (stream.raw, stream.lacks_marker());
        let overdue = (stream.head.0 as u32).wrapping_sub(stream.marked.0 as u32) >= MAX_UNMARKED;
        let askable = unmarked && (!stream.may_be_captured() || driver.check_shared(raw).is_ok());
        if askable && overdue {
            self.shield_earlier_work(driver, index)?;
        } else if askable && self.ask(|| driver.is_idle(raw))? {
            self.timeline.complete(head);
        }
        self.refresh(driver, index)?;
        Ok(self.has_passed(head))
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Command, Fixed, Observe};
    use super::*;
    use crate::QueueFlags;
    use crate::driver::tests::Bare;

    #[test]
    fn a_stream_is_marked_before_a_32_bit_counter_could_fall_too_far_behind() {
        for (head, recorded) in [((1 << 30) - 1, 0), (1 << 30, 1 << 30)] {
            let driver = Bare::default();
            let mut runtime = Runtime::new(&driver, Fixed::<1, 1, 1>);
            let queue = runtime.create_queue(QueueFlags::empty()).unwrap();
            runtime.submit(&driver, queue, &Command::Marker, [], Observe::No).unwrap();
            runtime.timeline.streams.get_mut(0).unwrap().head = Seq(head);
            runtime.poll(&driver).unwrap();
            assert_eq!(driver.recorded.get(), Seq(recorded));

            // The counter of the slot's next stream starts where this one's ended.
            runtime.release_queue(&driver, queue).unwrap();
            runtime.poll(&driver).unwrap();
            let queue = runtime.create_queue(QueueFlags::empty()).unwrap();
            (0..2).for_each(|_| {
                _ = runtime.submit(&driver, queue, &Command::Marker, [], Observe::No)
            });
            let before = driver.recorded.get();
            runtime.poll(&driver).unwrap();
            assert_eq!(driver.recorded.get(), before);
        }
    }
}
