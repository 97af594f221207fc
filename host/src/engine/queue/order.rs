//! The one route by which a command gets onto a queue.
//!
//! [`Order::attempt`] locks the histories of its buffers and then its shard, and gives it a [`Turn`].
//! Whatever has to wait does so with no lock held, and the command is then tried again.

use std::sync::atomic::Ordering::SeqCst;

use strandline_core::runtime::{Command, Observe, Open, Timing, Work};
use strandline_core::{Error as CoreError, Point, Reach};

use super::RawQueue;
use super::launch::PLACE_ARG_BYTES;
use super::turn::{Borrowed, Marks, Refusal, Turn};
use crate::backend::{DriverResult, RawStream};
use crate::engine::buffer::{BufferUse, BufferUses, Histories};
use crate::engine::device::{Points, Probe, State};
use crate::{Deadline, Device, Error, ErrorKind, Event, QueueFlags, Result, WaitList};

/// Where a command goes and what it follows, apart from its buffers.
#[derive(Clone, Copy)]
pub(crate) struct Order<'a> {
    pub(crate) device: &'a Device,
    pub(crate) queue: &'a RawQueue,
    pub(crate) after: WaitList<'a>,
    /// The last uses of memory that it takes over, whatever became of them.
    pub(crate) behind: &'a [Point],
    pub(crate) deadline: Deadline,
    pub(crate) observe: Observe,
    /// Whether it gives the device no work, and so can be submitted during any view.
    pub(crate) is_empty: bool,
}

/// A command that has been submitted.
#[derive(Default)]
pub(crate) struct Ticket {
    pub(crate) point: Point,
    pub(crate) timing: Option<Timing>,
    /// Only for one with an event.
    pub(crate) probe: Option<Probe>,
}

impl<'a> Order<'a> {
    /// A command of the runtime's own, with no wait list.
    pub(crate) fn plain(device: &'a Device, queue: &'a RawQueue, deadline: Deadline) -> Self {
        Self {
            device,
            queue,
            after: WaitList::default(),
            behind: &[],
            deadline,
            observe: Observe::No,
            is_empty: false,
        }
    }

    /// A command on the queue that `device` keeps for other devices' copies.
    pub(crate) fn service(device: &'a Device, deadline: Deadline) -> Result<Self> {
        device.courier().catch_up(deadline)?;
        Ok(Self::plain(device, device.service_queue()?, deadline))
    }

    /// Gives `step` turns until it has succeeded or been refused for good.
    #[inline(always)]
    pub(in crate::engine) fn attempt<'t, T>(
        &self,
        buffer_uses: impl BufferUses<'t>,
        mut step: impl FnMut(&mut Turn<'_, 't>) -> Result<T, Refusal>,
    ) -> Result<T> {
        self.check_buffers(buffer_uses.clone())?;
        if !self.after.is_empty() {
            self.wait_for_other_devices()?;
        }
        let mut unmet = None;
        match self.turn(buffer_uses.clone(), &[], &mut unmet, &mut step) {
            Ok(value) => Ok(value),
            Err(refusal) => self.retry(refusal, unmet, buffer_uses, step),
        }
    }

    /// Fails if a buffer is another device's.
    #[inline(always)]
    pub(crate) fn check_buffers<'t>(&self, buffer_uses: impl BufferUses<'t>) -> Result {
        let stray = buffer_uses.first(
            #[inline(always)]
            |it| Some(&*it.allocation.device).filter(|&it| it != self.device),
        );
        stray.map_or(Ok(()), |owner| Err(self.foreign("a buffer", owner)))
    }

    #[inline(always)]
    fn turn<'t, T>(
        &self,
        buffer_uses: impl BufferUses<'t>,
        marks: &[Borrowed<'_>],
        unmet: &mut Option<Points>,
        step: &mut impl FnMut(&mut Turn<'_, 't>) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let (device, shard, mut buffers) = (self.device, &*self.queue.shard, Histories::default());
        buffers.lock(buffer_uses, shard.number(), self.deadline).map_err(Refusal::Final)?;
        let mut locked = device.lock_by(shard, self.deadline).map_err(Refusal::Final)?;
        if device.exclusive_views().load(SeqCst) > 0 && !self.is_empty {
            return Err(Refusal::Final(viewed()));
        }
        step(&mut Turn { order: self, state: &mut locked, buffers: &mut buffers, marks, unmet })
    }

    /// The turns after the first. They are apart so that the first costs nothing for their sake.
    #[inline(never)]
    fn retry<'t, T>(
        self,
        mut refusal: Refusal,
        mut unmet: Option<Points>,
        buffer_uses: impl BufferUses<'t>,
        mut step: impl FnMut(&mut Turn<'_, 't>) -> Result<T, Refusal>,
    ) -> Result<T> {
        let mut marks = Marks::new();
        loop {
            self.recover(refusal, &mut marks, &mut unmet)?;
            match self.turn(buffer_uses.clone(), &marks, &mut unmet, &mut step) {
                Ok(value) => return Ok(value),
                Err(again) => refusal = again,
            }
        }
    }

    #[cold]
    fn recover(
        &self,
        refusal: Refusal,
        marks: &mut Marks<'a>,
        unmet: &mut Option<Points>,
    ) -> Result {
        let device = self.device;
        let outcome = match refusal {
            Refusal::Foreign => {
                unmet.take().iter().flatten().try_for_each(|&it| self.borrow_mark(it, marks))
            }
            Refusal::Core(CoreError::Busy(point)) => {
                return device.wait_for_room(self.queue.shard.translate(point), self.deadline);
            }
            Refusal::Core(error) => Err(device.error(error)),
            Refusal::Final(error) => return Err(error),
            // After a fault, whatever went wrong may be its echo.
            Refusal::Host(error) => return device.check().and(Err(error)),
        };
        outcome.or_else(|error| {
            if device.reclaimed_for(&error, self.deadline) { Ok(()) } else { Err(error) }
        })
    }

    /// Has the queue of `point` send its work and hold a marker behind it, unless it has passed.
    fn borrow_mark(&self, point: Point, marks: &mut Marks<'a>) -> Result {
        let (device, shard) = (self.device, &**self.device.shard_of(point));
        if !device.backend().capabilities().cross_stream_waits {
            return device.wait(point, self.deadline);
        }
        let (local, mut state) = (shard.translate(point), device.lock_by(shard, self.deadline)?);
        // An in-order queue remembers its wait. Another would need one for every command.
        let held = match self.queue.is_in_order()
            || !state.runtime.query(&shard.layer, local).unwrap_or(false)
        {
            true => state.runtime.begin_wait(&shard.layer, local),
            false => Ok(None),
        };
        drop(state);
        if let Some(wait) = held.map_err(|error| device.error(error))? {
            let point = Point { seq: wait.mark().seq, ..point };
            marks.push(Borrowed { shard, point, wait: Some(wait) });
        }
        Ok(())
    }

    /// Also fails if a callback submitted one of the events, and that was refused.
    #[inline(never)]
    fn wait_for_other_devices(self) -> Result {
        let is_odd = |event: &Event| event.device() != self.device || event.is_promised();
        if !self.after.any(is_odd) {
            return Ok(());
        }
        self.after.iter().try_for_each(|event| match event.device() == self.device {
            true => event.issued(self.deadline).map(drop),
            false => event.wait_by(self.deadline),
        })
    }

    /// The points of its wait list. Another device's event has been waited for, but still makes the
    /// list non-empty.
    #[inline]
    pub(crate) fn listed(&self) -> impl Iterator<Item = Point> + Clone {
        let is_ours = |event: &Event| event.device() == self.device;
        self.after
            .iter()
            .map(move |event| if is_ours(event) { event.point() } else { Point::ORIGIN })
    }

    #[cold]
    pub(crate) fn foreign(self, what: &str, owner: &Device) -> Error {
        let message =
            format!("{what} of {owner} is used on a queue of another device, {}", self.device);
        Error::new(ErrorKind::InvalidValue, message)
    }

    /// Puts a command that never blocks on the queue.
    pub(crate) fn command(
        &self,
        command: &Command<'_>,
        buffer_uses: &[BufferUse<'_>],
    ) -> Result<Ticket> {
        let layer = &self.queue.shard.layer;
        self.attempt(buffer_uses.iter().copied(), |turn| {
            let open = turn.begin(command.work(), None)?;
            if let Command::Fill(fill) = command {
                // A pattern may travel in launches' arguments, behind a few of their own.
                let extra = (fill.pattern.len() + 64) / PLACE_ARG_BYTES;
                (0..extra).for_each(|_| _ = turn.state.runtime.claim(&open));
            }
            let issued = command.issue(layer, open.raw());
            turn.end(open, issued, command.work())
        })
    }

    /// Puts work on the queue that `issue` hands to the back end itself, and that never blocks.
    pub(crate) fn issue(
        &self,
        work: Work,
        buffer_uses: &[BufferUse<'_>],
        issue: impl Fn(RawStream) -> DriverResult,
    ) -> Result<Ticket> {
        self.attempt(buffer_uses.iter().copied(), |turn| turn.issue(work, &issue))
    }
}

impl Order<'_> {
    #[inline(always)]
    pub(super) fn commit(&self, state: &mut State, open: Open) -> Ticket {
        let shard = &*self.queue.shard;
        let ticket = state.runtime.commit(&shard.layer, open);
        let mark = (self.observe != Observe::No).then(|| state.runtime.newest_mark(ticket.point));
        let probe = mark.flatten().map(|mark| Probe { mark, sent_by: shard.layer.next_send() });
        Ticket { point: shard.counted(ticket.point), timing: ticket.timing, probe }
    }
}

impl RawQueue {
    #[inline]
    pub(crate) fn is_in_order(&self) -> bool {
        !self.flags.contains(QueueFlags::OUT_OF_ORDER)
    }

    /// The later commands of its stream that fail with the one at `point`.
    pub(crate) fn reach(&self, point: Point) -> Reach {
        Reach::of(self.flags, point)
    }
}

#[cold]
fn viewed() -> Error {
    let message = "this device takes no work while the host views managed memory";
    Error::new(ErrorKind::StreamUnavailable, message)
}
