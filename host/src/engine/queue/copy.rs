//! Copies, by the routes that the core gives.

use bytemuck::Pod;
use strandline_core::runtime::{Command, Observe, Work};
use strandline_core::staging::{Direction, MIN_COPY_BYTES};
use strandline_core::{CopyFacts, Route, Via, WaitFor};

use super::opened::Opened;
use super::{Order, Ticket};
use crate::backend::{DriverError, DriverErrorKind, Fill};
use crate::base::error::insist;
use crate::base::role::may_block;
use crate::engine::buffer::BufferUse;
use crate::engine::staging::{host_address, host_vec};
use crate::{Deadline, MemoryKind, QueueFlags, Result, Transfer};

/// Whether it is one for [`Backend::copy_pinned`](crate::backend::Backend::copy_pinned).
#[inline]
pub(crate) fn is_within_pinned(
    transfer: &Transfer,
    dst: BufferUse<'_>,
    src: BufferUse<'_>,
) -> bool {
    [src, dst].iter().all(|side| side.allocation.kind == MemoryKind::Pinned) && !transfer.is_empty()
}

impl Order<'_> {
    /// Copies between buffers, of which one may be another device's.
    pub(crate) fn copy_buffers(
        self,
        transfer: Transfer,
        dst: BufferUse<'_>,
        src: BufferUse<'_>,
    ) -> Result<Ticket> {
        let order = Self { observe: self.observe.for_tracked_copy(&transfer), ..self };
        if src.allocation.device != *order.device {
            order.copy_between_devices(&transfer, dst, src)
        } else if dst.allocation.device != *order.device {
            order.copy_between_devices(&transfer, src, dst)
        } else if is_within_pinned(&transfer, dst, src) {
            let issue = |stream| order.device.backend().copy_pinned(stream, &transfer);
            order.issue(Work::Transfer, &[src, dst], issue)
        } else {
            order.transfer(&Command::Copy(transfer), &[src, dst])
        }
    }

    /// Puts a fill or a copy on the queue, in its batch if it can go there.
    pub(crate) fn transfer(
        &self,
        command: &Command<'_>,
        sides: &[BufferUse<'_>],
    ) -> Result<Ticket> {
        self.small_command(command, sides).unwrap_or_else(|| self.command(command, sides))
    }

    /// Copies `src` into `dst`, of the same size. It blocks, unless the command can take the bytes with it
    /// and no other code could look for them too soon.
    pub(crate) fn write(&self, dst: BufferUse<'_>, src: &[u8]) -> Result<Ticket> {
        let (device, allocation) = (self.device, dst.allocation);
        let is_small = (1..=device.backend().cheap_pattern_bytes()).contains(&dst.bytes);
        if !is_small || allocation.kind != MemoryKind::Device || allocation.exposure.is_set() {
            let transfer = Transfer::new(dst.address, host_address(src.as_ptr()), dst.bytes);
            return self.copy_blocking(&transfer.map_err(|error| device.error(error))?, dst);
        }
        let fill = Command::Fill(Fill::new(dst.address, dst.bytes, src)?);
        // Whoever asks for the address waits for it, and should not wait for later work too.
        let observe = if self.observe == Observe::No { Observe::Likely } else { self.observe };
        let ticket = Order { observe, ..*self }.transfer(&fill, &[dst])?;
        *allocation.upload.lock() = ticket.point;
        Ok(ticket)
    }

    /// Copies `src` into `dst`, and blocks.
    pub(crate) fn read<T: Pod>(&self, dst: &mut [T], src: BufferUse<'_>) -> Result<Ticket> {
        let bytes = src.bytes.min(size_of_val(dst) as u64);
        let transfer = Transfer::new(host_address(dst.as_mut_ptr()), src.address, bytes);
        self.copy_blocking(&transfer.map_err(|error| self.device.error(error))?, src)
    }

    /// A copy between `buffer` and host memory that is borrowed only until this returns.
    pub(crate) fn copy_blocking(
        &self,
        transfer: &Transfer,
        buffer: BufferUse<'_>,
    ) -> Result<Ticket> {
        may_block()?;
        let (backend, buffer_uses) = (self.device.backend(), [buffer]);
        let opened = self.open(Work::Transfer, &buffer_uses)?;
        let direction = self.device.stageable(transfer);
        let facts = CopyFacts {
            empty: transfer.is_empty(),
            stageable: direction.is_some(),
            blocking: true,
            own_wait: self.needs_own_wait(),
            ..CopyFacts::default()
        };
        // SAFETY: both sides are borrowed until the copy is over.
        if !unsafe { self.follow_route(&opened, transfer, facts, direction) }? {
            opened.synced(insist(|| backend.sync_stream(opened.stream)))?;
        }
        Ok(opened.close_finished())
    }

    /// A copy between a buffer of `ours` and one of another device, in either direction.
    fn copy_between_devices(
        &self,
        transfer: &Transfer,
        ours: BufferUse<'_>,
        theirs: BufferUse<'_>,
    ) -> Result<Ticket> {
        let peer = Order::service(&theirs.allocation.device, self.deadline)?;
        let (our_uses, their_uses) = ([ours], [theirs]);
        let src = if ours.access == strandline_core::Access::Read { ours } else { theirs };
        let writes = src.allocation.writes(self.deadline)?;
        let here = self.open(Work::Transfer, &our_uses)?;
        let there = peer.open(Work::Transfer, &their_uses)?;
        let backend = self.device.backend();
        let [(from, source), (to, target)] = match ours.access {
            strandline_core::Access::Write => [(&peer, &there), (self, &here)],
            strandline_core::Access::Read => [(self, &here), (&peer, &there)],
        };
        let copied = if transfer.is_empty() {
            Ok(true)
        } else {
            backend.copy_with_peer(here.stream, peer.device.backend(), there.stream, transfer)
        };
        // The copy makes calls on both devices, and a fault of one must not stop the other.
        let blame = |error: DriverError| {
            let is_fault = |error: DriverError| error.kind == DriverErrorKind::Fault;
            let is_theirs = is_fault(error) && peer.device.backend().memory().is_err_and(is_fault);
            if is_theirs { peer.device } else { self.device }.driver_failed(error)
        };
        if copied.map_err(blame)? {
            from.device.mirror(source.begun, to.device, target.begun, to.queue.reach(target.begun));
            let (ticket, their_ticket) = (here.close(), there.close());
            let copy = if to.device == self.device { ticket.point } else { their_ticket.point };
            to.device.import(copy, to.queue.reach(copy), from.device, writes);
            self.device.visit(peer.device, ticket.point);
            return Ok(ticket);
        }
        // Both sides' dependencies first, so that a time-out comes before any byte has moved.
        here.wait(self.deadline)?;
        there.wait(self.deadline)?;
        let ((writer, dst), (reader, src)) = match ours.access {
            strandline_core::Access::Write => ((self, ours), (&peer, theirs)),
            strandline_core::Access::Read => ((&peer, theirs), (self, ours)),
        };
        let mut staged = host_vec::<u8>(transfer.bytes() as usize)?;
        let host = (host_address(staged.as_mut_ptr()), transfer.row_bytes);
        let down = (host, (transfer.src, transfer.src_pitch_bytes));
        let up = ((transfer.dst, transfer.dst_pitch_bytes), host);
        for (order, buffer, (to, from)) in [(reader, src, down), (writer, dst, up)] {
            let leg = Transfer::rows(to, from, transfer.row_bytes, transfer.rows);
            let leg = leg.map_err(|error| order.device.error(error))?;
            Order::service(order.device, Deadline::NEVER)?.copy_blocking(&leg, buffer)?;
        }
        there.close();
        Ok(here.close())
    }

    /// Copies between bare addresses.
    ///
    /// # Safety
    /// As for [`copy_raw_all`](crate::Submit::copy_raw_all).
    pub(crate) unsafe fn copy_all(&self, transfers: &[Transfer]) -> Result<Ticket> {
        let opened = self.open(Work::Transfer, &[])?;
        if self.copy_planes(&opened, transfers).inspect_err(|error| opened.gave_up(error))? {
            return Ok(opened.close());
        }
        let (mut queued, mut staged) = (false, false);
        for transfer in transfers {
            // SAFETY: the caller's promise.
            let done = unsafe { self.copy_part(&opened, transfer) };
            if done.is_err() && queued && may_block().is_ok() {
                // The caller gets no event by which to learn when its memory is free again.
                let _ = self.device.backend().sync_stream(opened.stream);
            }
            let done = done.inspect_err(|error| _ = (!queued).then(|| opened.gave_up(error)))?;
            (queued, staged) = (queued || !done, staged || done);
        }
        Ok(if staged && !queued { opened.close_finished() } else { opened.close() })
    }

    /// Does `transfers` as one command that ends within the call, for a thread that must not wait for
    /// other work: it is refused if it has unfinished dependencies.
    ///
    /// # Safety
    /// As for [`copy_all`](Self::copy_all).
    pub(crate) unsafe fn copy_at_once(&self, transfers: &[Transfer]) -> Result<Ticket> {
        let (backend, opened) = (self.device.backend(), self.open(Work::Transfer, &[])?);
        opened.wait(Deadline::NEVER)?;
        // SAFETY: the caller's promise.
        let copied =
            transfers.iter().try_for_each(|it| unsafe { self.copy_part(&opened, it) }.map(drop));
        opened.synced(insist(|| backend.sync_stream(opened.stream)))?;
        copied.map(|()| opened.close())
    }

    /// Queues all of an open command's transfers in one call of the driver, or none. Tells which.
    fn copy_planes(&self, opened: &Opened<'_>, planes: &[Transfer]) -> Result<bool> {
        let [first, _, ..] = planes else { return Ok(false) };
        // Larger ones may be worth staging, and their calls cost little beside their bytes.
        if first.bytes() >= MIN_COPY_BYTES
            || self.await_route(opened, self.facts_of(first))? != Via::Driver
        {
            return Ok(false);
        }
        let queued = self.device.backend().copy_planes(opened.stream, planes);
        queued.map_err(|error| self.device.driver_failed(error))
    }

    /// Does one transfer of an open command. Tells whether it is over, and not merely queued.
    ///
    /// # Safety
    /// As for [`copy_raw`](crate::Submit::copy_raw).
    unsafe fn copy_part(&self, opened: &Opened<'_>, transfer: &Transfer) -> Result<bool> {
        let direction = self.device.stageable(transfer);
        let facts = CopyFacts { stageable: direction.is_some(), ..self.facts_of(transfer) };
        // SAFETY: the caller's promise.
        unsafe { self.follow_route(opened, transfer, facts, direction) }
    }

    /// Whether a blocking copy has a deadline or must sleep, so that the driver's own wait will not do.
    pub(super) fn needs_own_wait(&self) -> bool {
        self.deadline != Deadline::NEVER
            || self.queue.flags.contains(QueueFlags::LOW_POWER_EVENTS_SUPPORT_EXP)
    }

    /// The facts that hold for any copy between bare addresses.
    #[inline]
    pub(super) fn circumstances(&self) -> CopyFacts {
        CopyFacts {
            listed: !self.after.is_empty(),
            behind_callbacks: self.device.staging().has_callbacks(),
            in_callback: may_block().is_err(),
            ..CopyFacts::default()
        }
    }

    /// Those of one that is not staged.
    fn facts_of(&self, transfer: &Transfer) -> CopyFacts {
        let (backend, facts) = (self.device.backend(), self.circumstances());
        let CopyFacts { listed, behind_callbacks, in_callback, .. } = facts;
        // Each question is a driver call.
        let is_ordinary =
            |side, matters| matters && !transfer.is_empty() && backend.is_ordinary(side);
        CopyFacts {
            empty: transfer.is_empty(),
            within_pinned: !transfer.is_empty() && backend.is_within_pinned(transfer),
            ordinary_src: is_ordinary(transfer.src, in_callback || listed || behind_callbacks),
            ordinary_dst: is_ordinary(transfer.dst, in_callback),
            ..facts
        }
    }

    /// Waits as the core's route for these `facts` says, and tells what is then to move the bytes.
    pub(super) fn await_route(&self, opened: &Opened<'_>, facts: CopyFacts) -> Result<Via> {
        let (device, backend) = (self.device, self.device.backend());
        let asks = facts.blocking || facts.route().is_some_and(|it| it.wait != WaitFor::Nothing);
        let shared = if asks { backend.check_shared(opened.stream) } else { Ok(()) };
        let captured = shared.is_err_and(|error| error.kind == DriverErrorKind::Unavailable);
        let route = CopyFacts { captured, ..facts }.route();
        if !captured || route.is_none() {
            shared.map_err(|error| device.driver_failed(error))?;
        }
        let Some(Route { wait, via }) = route else { return may_block().map(|()| Via::Driver) };
        match wait {
            WaitFor::Nothing => {}
            // Opening has waited for other devices' events.
            WaitFor::WaitList => self.listed().try_for_each(|it| device.wait(it, self.deadline))?,
            WaitFor::Dependencies if facts.blocking => opened.wait(self.deadline)?,
            WaitFor::Dependencies => device.wait(opened.begun, self.deadline)?,
        }
        Ok(via)
    }

    /// Starts one transfer of an open command, by the route that the core gives for these `facts`.
    /// Tells whether it is over, and not merely queued.
    ///
    /// # Safety
    /// As for [`copy_raw`](crate::Submit::copy_raw).
    unsafe fn follow_route(
        &self,
        opened: &Opened<'_>,
        transfer: &Transfer,
        facts: CopyFacts,
        direction: Option<Direction>,
    ) -> Result<bool> {
        let (device, backend) = (self.device, self.device.backend());
        let via = self.await_route(opened, facts)?;
        if let (Via::Staging, Some(direction)) = (via, direction)
            // SAFETY: the caller's promise, and the dependencies are done.
            && unsafe { device.copy_staged(transfer, direction, self.deadline) }?
        {
            return Ok(true);
        }
        let issued = match via {
            Via::Kernel => backend.copy_pinned(opened.stream, transfer),
            Via::Driver | Via::Staging => Command::Copy(*transfer).issue(backend, opened.stream),
        };
        issued.map(|()| false).map_err(|error| device.driver_failed(error))
    }
}
