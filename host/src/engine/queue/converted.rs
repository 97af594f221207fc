//! Fills, copies and libraries' calls that go onto a queue as launches, and so do not end a batch.

use strandline_core::Access;
use strandline_core::batch::Footprint;
use strandline_core::runtime::{Command, Observe, Work};

use super::{Launched, Order, Origin, Ticket};
use crate::backend::{AsLaunches, CapturedLaunches, Launch, RawKernel};
use crate::base::role::Role;
use crate::engine::buffer::BufferUse;
use crate::{Deadline, MemoryKind, Result, WaitList};

struct Converted<F> {
    name: &'static str,
    origin: Origin<'static>,
    footprint: F,
}

impl<F: Fn() -> Footprint> Launched for &Converted<F> {
    fn name(&self) -> &str {
        self.name
    }

    fn origin(&self, _: RawKernel) -> Origin<'_> {
        self.origin
    }

    fn footprint(&self) -> Footprint {
        (self.footprint)()
    }
}

impl<'a> Order<'a> {
    /// The back end's way to make launches, if one with this footprint would now be held.
    pub(crate) fn converter(
        &self,
        footprint: impl FnOnce() -> Footprint,
    ) -> Option<&'a dyn AsLaunches> {
        let batched = self.queue.batched.as_ref()?;
        self.device
            .backend()
            .as_launches()
            .filter(|_| batched.warm_up() && batched.admits(footprint))
    }

    /// Puts a fill or a copy of buffers on the queue as a launch, if that would be held.
    pub(crate) fn small_command(
        &self,
        command: &Command<'_>,
        buffer_uses: &[BufferUse<'_>],
    ) -> Option<Result<Ticket>> {
        let is_near = |it: &BufferUse<'_>| it.allocation.kind == MemoryKind::Device && it.bytes > 0;
        let writes = buffer_uses.iter().any(|it| it.access == Access::Write);
        (writes && buffer_uses.iter().all(is_near)).then_some(())?;
        let footprint = || {
            let add = |all: Footprint, it: &BufferUse<'_>| {
                all.buffer(it.access, it.allocation.exposure.is_set())
            };
            buffer_uses.iter().fold(Footprint::of_kernel(false), add)
        };
        let (converter, mut outcome) = (self.converter(footprint)?, None);
        let kernel = Converted { name: "a fill or copy", origin: Origin::Helper, footprint };
        let take =
            &mut |launch: &Launch<'_>| outcome = Some(self.converted(launch, buffer_uses, &kernel));
        match command {
            Command::Fill(fill) => converter.fill_launch(fill, take),
            Command::Copy(transfer) if !transfer.is_empty() => {
                converter.copy_launch(transfer, take)
            }
            _ => {}
        }
        outcome
    }

    fn converted(
        &self,
        launch: &Launch<'_>,
        buffer_uses: &[BufferUse<'_>],
        kernel: impl Launched,
    ) -> Result<Ticket> {
        let mut kept = Ticket::default();
        self.launch(launch, None, buffer_uses.iter().copied(), kernel, |it| kept = it)
            .map(|()| kept)
    }

    /// Puts a library's work on the queue, whose capture `began_ns`.
    pub(crate) fn captured(
        &self,
        mut work: Box<dyn CapturedLaunches>,
        began_ns: u64,
        buffer_uses: &[BufferUse<'_>],
        footprint: impl Fn() -> Footprint,
    ) -> Result<Ticket> {
        let mut last = None;
        let outcome = match work.count() {
            None => self.open(Work::Kernel, buffer_uses).and_then(|opened| {
                let section =
                    crate::backends::trace::section(self.device.backend(), opened.stream, "native");
                work.run(opened.stream).map_err(|error| self.device.driver_failed(error))?;
                drop(section);
                Ok(opened.close())
            }),
            Some(0) => self.issue(Work::Kernel, buffer_uses, |_| Ok(())),
            Some(count) => (0..count).try_fold(Ticket::default(), |_, index| {
                // Only the first can be put off or time out, and only the last ends the command.
                let order = Order {
                    after: if index == 0 { self.after } else { WaitList::default() },
                    behind: last.as_slice(),
                    deadline: if index == 0 { self.deadline } else { Deadline::NEVER },
                    observe: if index + 1 == count { self.observe } else { Observe::No },
                    ..*self
                };
                let origin = Origin::Library { began_ns };
                let kernel = Converted { name: "a native command", origin, footprint: &footprint };
                // The rest go past the stream's depth, as a callback's launches do.
                let role = if index == 0 { Role::Free } else { Role::Callback };
                role.play(|| order.converted(&work.launch(index), buffer_uses, &kernel))
                    .inspect(|it| last = Some(it.point))
            }),
        };
        let end = outcome.as_ref().map(|ticket| ticket.point).ok().or(last);
        if let (Some(end), Some(batched)) = (end, &self.queue.batched) {
            batched.captures.keep(self.device, end, work);
        }
        outcome
    }
}
