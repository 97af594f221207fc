//! The launches and markers that one stream holds, and where a full run of them is cut.
//!
//! Steps leave from the front, in the order in which they came.

use super::key::{Key, digest_of, launches_in};
use super::overlap::Reduction;
use super::{Follows, Overlap};
use crate::Seq;
use crate::driver::{Launch, Mark};

/// The most launches in a chain, and so the most that a stream holds.
pub const CHAIN_LAUNCHES: usize = 64;

/// The most steps in a chain: a marker for every launch, and a few more.
pub(super) const CHAIN_STEPS: usize = 2 * CHAIN_LAUNCHES + 4;

/// The most bytes of arguments that a stream holds. A launch with more is never held.
pub const HELD_ARG_BYTES: usize = 256 * CHAIN_LAUNCHES;

/// A run counts as repeating once this many steps have come round again.
const REPEATED_STEPS: usize = 8;

/// One step of a chain.
#[derive(Clone, Copy, Debug)]
pub enum Step<'a> {
    /// A kernel.
    Launch(Launch<'a>),
    /// A marker, which is reached when the steps before it have finished and waits for none after.
    Record(Mark),
}

/// A step, and where its arguments are kept.
#[derive(Clone, Copy, Debug)]
struct Slot {
    step: Step<'static>,
    /// The number of a launch among the commands of its stream.
    seq: Seq,
    args_start: usize,
    args_end: usize,
    /// Of a launch, with all of its arguments.
    digest: u32,
    overlap: Overlap,
}

/// A run of steps, in order.
#[derive(Clone, Debug)]
pub struct Steps<'a> {
    slots: core::slice::Iter<'a, Slot>,
    args: &'a [u8],
}

impl Steps<'_> {
    /// For each step in turn, the earlier ones that it follows.
    pub fn edges(&self) -> impl Iterator<Item = Follows> {
        let mut reduction = Reduction::default();
        self.slots.clone().map(move |slot| reduction.next(slot.overlap))
    }

    pub(super) fn digests(&self) -> impl Iterator<Item = u32> {
        self.slots.clone().map(|slot| slot.digest)
    }
}

impl<'a> Iterator for Steps<'a> {
    type Item = Step<'a>;

    #[inline]
    fn next(&mut self) -> Option<Step<'a>> {
        let slot = self.slots.next()?;
        let mut step = slot.step;
        if let Step::Launch(launch) = &mut step {
            launch.args = self.args.get(slot.args_start..slot.args_end)?;
        }
        Some(step)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.slots.size_hint()
    }
}

impl ExactSizeIterator for Steps<'_> {}

#[derive(Debug)]
pub(super) struct Held {
    slots: heapless::Vec<Slot, CHAIN_STEPS>,
    keys: heapless::Vec<Key, CHAIN_STEPS>,
    args: heapless::Vec<u8, HELD_ARG_BYTES>,
    launches: usize,
    /// How many of the newest steps are launches with no other command between them.
    unbroken: usize,
}

impl Held {
    pub(super) const fn new() -> Self {
        use heapless::Vec;
        Self { slots: Vec::new(), keys: Vec::new(), args: Vec::new(), launches: 0, unbroken: 0 }
    }

    /// The key of each step.
    #[inline]
    pub(super) fn keys(&self) -> &[Key] {
        &self.keys
    }

    #[inline]
    pub(super) fn launches(&self) -> usize {
        self.launches
    }

    pub(super) fn steps(&self, first: usize, count: usize) -> Steps<'_> {
        let slots = self.slots.get(first..first.saturating_add(count)).unwrap_or_default();
        Steps { slots: slots.iter(), args: &self.args }
    }

    /// The numbers of the step at `index` and of the newest.
    pub(super) fn seqs_from(&self, index: usize) -> Option<(Seq, Seq)> {
        Some((self.slots.get(index)?.seq, self.slots.last()?.seq))
    }

    /// The number of the oldest marker.
    pub(super) fn first_mark(&self) -> Option<Seq> {
        self.slots.iter().find_map(|slot| match &slot.step {
            Step::Record(mark) => Some(mark.seq),
            Step::Launch(_) => None,
        })
    }

    /// Adds a launch, unless the chain is full.
    #[inline]
    pub(super) fn push_launch(&mut self, launch: &Launch<'_>, seq: Seq, overlap: Overlap) -> bool {
        let args_start = self.args.len();
        let room = self.launches < CHAIN_LAUNCHES
            && !self.slots.is_full()
            && self.args.extend_from_slice(launch.args).is_ok();
        if room {
            let Launch { kernel, grid, block, local_bytes, args: _ } = *launch;
            let step = Step::Launch(Launch { kernel, grid, block, local_bytes, args: &[] });
            // An overlap counts commands, and only held launches are steps that it may pass.
            let is_next = self.slots.last().is_some_and(|last| last.seq.next() == seq);
            let unbroken = if is_next { self.unbroken } else { 0 };
            let (digest, overlap) = (digest_of(launch), overlap.within(unbroken));
            (self.launches, self.unbroken) = (self.launches + 1, unbroken.saturating_add(1));
            let slot = Slot { step, seq, args_start, args_end: self.args.len(), digest, overlap };
            self.push(slot, Key::of(kernel, digest, overlap));
        }
        room
    }

    /// Adds a marker, unless the chain is full.
    #[inline]
    pub(super) fn push_mark(&mut self, mark: &Mark) -> bool {
        let (step, seq, end) = (Step::Record(*mark), mark.seq, self.args.len());
        let slot =
            Slot { step, seq, args_start: end, args_end: end, digest: 0, overlap: Overlap::NONE };
        self.unbroken = 0;
        self.push(slot, Key::MARK)
    }

    /// Takes `mark` out, unless it is the first step, and tells whether it did.
    #[inline]
    pub(super) fn remove_mark(&mut self, mark: &Mark) -> bool {
        let is_it = |slot: &Slot| matches!(slot.step, Step::Record(it) if it.marker == mark.marker);
        let found = self.slots.iter().rposition(|slot| slot.seq == mark.seq && is_it(slot));
        let Some(at) = found.filter(|&at| at > 0) else { return false };
        remove_range(&mut self.slots, at, 1);
        remove_range(&mut self.keys, at, 1);
        true
    }

    #[inline]
    fn push(&mut self, slot: Slot, key: Key) -> bool {
        self.slots.push(slot).is_ok() && self.keys.push(key).is_ok()
    }

    /// How many steps to send of a full chain. A repeating run is cut after a whole number of
    /// rounds, so that the next batch starts at the same kernel and finds the same chain.
    pub(super) fn cut(&self) -> usize {
        let keys = self.keys();
        let repeats =
            |period: &usize| keys.iter().skip(*period).zip(keys).all(|(a, b)| a.kernel == b.kernel);
        let period = (1..keys.len().saturating_sub(REPEATED_STEPS - 1)).find(repeats);
        keys.len() - period.and_then(|period| keys.len().checked_rem(period)).unwrap_or(0)
    }

    /// Forgets the first `count` steps.
    pub(super) fn remove(&mut self, count: usize) {
        let arg_bytes = self.slots.get(count).map_or(self.args.len(), |slot| slot.args_start);
        remove_range(&mut self.slots, 0, count);
        remove_range(&mut self.keys, 0, count);
        remove_range(&mut self.args, 0, arg_bytes);
        for slot in &mut self.slots {
            slot.args_start = slot.args_start.saturating_sub(arg_bytes);
            slot.args_end = slot.args_end.saturating_sub(arg_bytes);
        }
        self.launches = launches_in(&self.keys);
    }
}

#[inline]
fn remove_range<T: Copy, const N: usize>(
    list: &mut heapless::Vec<T, N>,
    first: usize,
    count: usize,
) {
    let cells = core::cell::Cell::from_mut(list.as_mut_slice()).as_slice_of_cells();
    let cells = cells.get(first..).unwrap_or_default();
    let kept = cells.get(count..).unwrap_or_default();
    cells.iter().zip(kept).for_each(|(to, from)| to.set(from.get()));
    let kept = first.saturating_add(kept.len());
    list.truncate(kept);
}
