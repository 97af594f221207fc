//! What has finished, and the markers by which that is learnt.
//!
//! A marker is spare, taken (about to be recorded), or in its stream's list, which is in order of
//! sequence number. Once reached it is spare again as soon as nobody holds it.

use super::stream::{StreamSlot, Streams};
use crate::driver::{Mark, MarkerSpec, RawMarker};
use crate::table::{NONE, reach, slot, slot_mut};
use crate::{Point, Seq, Table};

/// One slot of a runtime's table of markers.
#[derive(Clone, Debug, Default)]
pub struct MarkerSlot {
    raw: RawMarker,
    seq: Seq,
    stream: u32,
    older: u32,
    /// The next newer marker on the stream, or the next spare one of the same kind.
    newer: u32,
    holds: u32,
    spec: MarkerSpec,
    listed: bool,
}

#[derive(Debug)]
pub(super) struct Timeline<S, M> {
    pub(super) streams: Streams<S>,
    markers: M,
    /// The first spare marker of each kind, by `timed` and then `low_power`.
    spare: [[u32; 2]; 2],
    /// Slots from here on have no marker yet.
    made: u32,
    /// Changes whenever a stream is found to have got further.
    pub(super) progress: u32,
}

fn first_spare(spare: &mut [[u32; 2]; 2], spec: MarkerSpec) -> &mut u32 {
    let [untimed, timed] = spare;
    let [spinning, sleeping] = if spec.timed { timed } else { untimed };
    if spec.low_power { sleeping } else { spinning }
}

impl<S: Table<StreamSlot>, M: Table<MarkerSlot>> Timeline<S, M> {
    pub(super) const fn new(streams: S, markers: M) -> Self {
        let streams = Streams::new(streams);
        Self { streams, markers, spare: [[NONE; 2]; 2], made: 0, progress: 0 }
    }

    /// Takes a spare marker of this kind.
    pub(super) fn take_spare(&mut self, spec: MarkerSpec) -> Option<u32> {
        let first = first_spare(&mut self.spare, spec);
        let next = slot(&self.markers, *first)?.newer;
        Some(core::mem::replace(first, next))
    }

    /// Takes a slot for a new marker: a fresh one, or else a spare marker of another kind, which
    /// [`install`](Self::install) will give back to be destroyed.
    pub(super) fn take_slot(&mut self) -> Option<u32> {
        if reach(&mut self.markers, self.made) {
            return Some(self.made);
        }
        (0..4).find_map(|kind| {
            self.take_spare(MarkerSpec { timed: kind & 2 != 0, low_power: kind & 1 != 0 })
        })
    }

    pub(super) fn install(
        &mut self,
        id: u32,
        raw: RawMarker,
        spec: MarkerSpec,
    ) -> Option<RawMarker> {
        let marker = slot_mut(&mut self.markers, id)?;
        let old = core::mem::replace(marker, MarkerSlot { raw, spec, ..MarkerSlot::default() });
        if id < self.made {
            return Some(old.raw);
        }
        self.made += 1;
        None
    }

    /// Makes a taken marker spare again. `NONE`, and a slot with no marker yet, are ignored.
    pub(super) fn put_back(&mut self, id: u32) {
        if id < self.made
            && let Some(marker) = slot_mut(&mut self.markers, id)
        {
            marker.newer = core::mem::replace(first_spare(&mut self.spare, marker.spec), id);
        }
    }

    /// What recording a taken marker at the head of `stream` would be.
    pub(super) fn mark_at_head(&self, id: u32, stream: u32) -> Option<Mark> {
        let stream = self.streams.get(stream)?;
        Some(Mark { marker: slot(&self.markers, id)?.raw, stream: stream.raw, seq: stream.head })
    }

    /// Notes that a taken marker has been recorded at the head of `index`.
    pub(super) fn append(&mut self, id: u32, index: u32) -> Option<()> {
        let stream = self.streams.get_mut(index)?;
        let older = core::mem::replace(&mut stream.newest_marker, id);
        stream.marked = stream.head;
        stream.markers += 1;
        match slot_mut(&mut self.markers, older) {
            Some(marker) => marker.newer = id,
            None => stream.oldest_marker = id,
        }
        let marker = slot_mut(&mut self.markers, id)?;
        *marker = MarkerSlot {
            seq: stream.head,
            stream: index,
            older,
            newer: NONE,
            holds: 0,
            listed: true,
            ..*marker
        };
        Some(())
    }

    /// The number of the command that the marker before listed `id` follows, or else of the newest
    /// that has finished. `None` if `id` is held.
    pub(super) fn marked_before(&self, id: u32) -> Option<Seq> {
        let marker = slot(&self.markers, id).filter(|marker| marker.holds == 0)?;
        let done = self.streams.get(marker.stream)?.done;
        Some(slot(&self.markers, marker.older).map_or(done, |older| older.seq))
    }

    /// Makes a listed marker spare, as if it had never been recorded. Nobody holds it.
    pub(super) fn unlist(&mut self, id: u32) -> Option<()> {
        let marked = self.marked_before(id)?;
        let MarkerSlot { stream, older, newer, .. } = *slot(&self.markers, id)?;
        let stream = self.streams.get_mut(stream)?;
        stream.markers = stream.markers.saturating_sub(1);
        match slot_mut(&mut self.markers, older) {
            Some(marker) => marker.newer = newer,
            None => stream.oldest_marker = newer,
        }
        match slot_mut(&mut self.markers, newer) {
            Some(marker) => marker.older = older,
            None => (stream.newest_marker, stream.marked) = (older, marked),
        }
        slot_mut(&mut self.markers, id)?.listed = false;
        self.put_back(id);
        Some(())
    }

    /// A listed or held marker's recording.
    pub(super) fn mark(&self, id: u32) -> Option<Mark> {
        let marker = slot(&self.markers, id)?;
        let stream = self.streams.get(marker.stream)?.raw;
        Some(Mark { marker: marker.raw, stream, seq: marker.seq })
    }

    /// The oldest listed marker at or after `point`, sought from the nearer end of the list.
    pub(super) fn covering(&self, point: Point) -> Option<u32> {
        let stream = self.streams.get(point.stream.0)?;
        let behind = stream.marked.0.checked_sub(point.seq.0)?;
        let found = if behind <= point.seq.0.saturating_sub(stream.done.0) {
            let newest_first = self.walk(stream.newest_marker, |marker| marker.older);
            newest_first.take_while(|(_, marker)| marker.seq >= point.seq).last()
        } else {
            let mut oldest_first = self.walk(stream.oldest_marker, |marker| marker.newer);
            oldest_first.find(|(_, marker)| marker.seq >= point.seq)
        };
        found.map(|(id, _)| id)
    }

    /// The recording of a stream's listed marker that has `older` markers before it.
    pub(super) fn nth(&self, index: u32, older: u32) -> Option<Mark> {
        let stream = self.streams.get(index)?;
        if older.checked_add(1) == Some(stream.markers) {
            return self.mark(stream.newest_marker);
        }
        self.mark(self.walk(stream.oldest_marker, |marker| marker.newer).nth(older as usize)?.0)
    }

    fn walk(
        &self,
        first: u32,
        step: impl Fn(&MarkerSlot) -> u32,
    ) -> impl Iterator<Item = (u32, &MarkerSlot)> {
        let entry = |id: u32| Some((id, slot(&self.markers, id)?));
        core::iter::successors(entry(first), move |(_, marker)| entry(step(marker)))
    }

    /// Notes that `point` has passed, and frees the markers up to it.
    pub(super) fn complete(&mut self, point: Point) {
        let Some(stream) = self.streams.get_mut(point.stream.0) else { return };
        if point.seq <= stream.done {
            return;
        }
        stream.done = point.seq.min(stream.head);
        self.progress = self.progress.wrapping_add(1);
        while let Some(marker) = slot_mut(&mut self.markers, stream.oldest_marker) {
            if marker.seq > stream.done {
                marker.older = NONE;
                return;
            }
            let id = core::mem::replace(&mut stream.oldest_marker, marker.newer);
            stream.markers = stream.markers.saturating_sub(1);
            marker.listed = false;
            if marker.holds == 0 {
                marker.newer = core::mem::replace(first_spare(&mut self.spare, marker.spec), id);
            }
        }
        stream.newest_marker = NONE;
    }

    /// Keeps a listed or held marker, and its stream, from being reused.
    pub(super) fn hold(&mut self, id: u32) -> Option<()> {
        let marker = slot_mut(&mut self.markers, id)?;
        let stream = self.streams.get_mut(marker.stream)?;
        stream.holds = stream.holds.checked_add(1)?;
        marker.holds += 1;
        Some(())
    }

    pub(super) fn let_go(&mut self, id: u32) -> Option<()> {
        let marker = slot_mut(&mut self.markers, id)?;
        marker.holds = marker.holds.checked_sub(1)?;
        let stream = self.streams.get_mut(marker.stream)?;
        stream.holds = stream.holds.saturating_sub(1);
        if marker.holds == 0 && !marker.listed {
            self.put_back(id);
        }
        Some(())
    }

    /// Whether some marker will become spare through nothing but the device's progress.
    pub(super) fn will_have_spare(&self) -> bool {
        self.markers.slots().iter().any(|marker| marker.listed && marker.holds == 0)
    }

    /// Every marker that has been made.
    pub(super) fn all_markers(&self) -> impl Iterator<Item = RawMarker> {
        self.markers.slots().iter().take(self.made as usize).map(|marker| marker.raw)
    }
}
