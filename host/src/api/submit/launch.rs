//! Launches, markers and barriers.

use std::marker::PhantomData;

use strandline_core::batch::Footprint;
use strandline_core::runtime::{Command, Observe};

use super::{Order, Ticket};
use crate::api::kernel::{ArgKind, Check, OwnedArgs};
use crate::backend::RawKernel;
use crate::base::role::in_gpu_callback;
use crate::engine::Issued;
use crate::engine::buffer::{BufferUse, BufferUses};
use crate::engine::queue::{Launched, Origin};
use crate::{
    Address, Arg, Args, Error, ErrorKind, Event, Grouping, Kernel, Outcome, Range, Result,
    Signature, Submit, TypedArgs, TypedKernel,
};

impl<R: Outcome> Submit<'_, R> {
    /// Runs a [typed kernel](TypedKernel) over `range`.
    ///
    /// # Errors
    /// The kernel's contract refuses the launch, or as for [`launch`](Self::launch). The queue stays usable.
    #[inline]
    pub fn run<'b, Parameters: Signature>(
        self,
        kernel: &TypedKernel<Parameters>,
        range: Range,
        args: impl TypedArgs<'b, Parameters>,
    ) -> Result<R> {
        let (args, check) = kernel.prepare(&range, args)?;
        self.launch_as(kernel.kernel(), &range, kernel.grouping(), &args, &check)
    }

    /// Runs a kernel that has no declaration over `range`. `args` is a tuple: see [`AsArg`](crate::AsArg).
    ///
    /// # Errors
    /// The range, block or local memory breaks a limit, or the arguments differ from the kernel's
    /// [parameters](Kernel::params) in number or size. The queue stays usable.
    ///
    /// # Safety
    /// The arguments have the types that the kernel expects. The kernel stays within its buffers,
    /// writes only those passed mutably, and its work-items do not race. Memory behind a
    /// [`Pointer`](crate::Pointer) is valid and ordered by the caller until the kernel ends. No view is
    /// open of a buffer that it writes, which the compiler sees to unless that is passed as an [`Arg`].
    #[inline]
    pub unsafe fn launch(self, kernel: &Kernel, range: Range, args: impl Args) -> Result<R> {
        self.launch_as(kernel, &range, None, &args, &())
    }

    /// As [`launch`](Self::launch), with groups that run at the same time as `grouping` says. Such
    /// a launch is never held for a batch.
    ///
    /// # Errors
    /// Also: the grid is not whole clusters, or has more groups than
    /// [fit at once](Kernel::max_cooperative_groups), or the [device](crate::Hardware) lacks the
    /// ability.
    ///
    /// # Safety
    /// As for [`launch`](Self::launch), and see [`Grouping::early_start()`] for what that promises.
    pub unsafe fn launch_grouped(
        self,
        kernel: &Kernel,
        range: Range,
        grouping: Grouping,
        args: impl Args,
    ) -> Result<R> {
        let grouping = grouping.for_kernel(kernel.can_start_early());
        self.launch_as(kernel, &range, grouping, &args.as_args().as_ref(), &())
    }

    /// This much is compiled for each list of argument types, which makes packing them a few moves.
    #[inline(always)]
    fn launch_as(
        self,
        kernel: &Kernel,
        range: &Range,
        grouping: Option<Grouping>,
        args: &impl Args,
        check: &impl Check,
    ) -> Result<R> {
        let Self { queue, after, deadline, .. } = self;
        let launched = if in_gpu_callback() {
            let later = Self { queue, after, deadline, outcome: PhantomData };
            later.launch_later(kernel, *range, grouping, args.as_args().as_ref(), check.owned())
        } else {
            let mut kept = Ticket::default();
            let keep = |ticket| {
                if R::OBSERVE != Observe::No {
                    kept = ticket;
                }
            };
            queue.join_other_native(deadline).map_err(|error| named(kernel, error))?;
            let placed = queue.place(
                after,
                deadline,
                R::OBSERVE,
                #[inline(always)]
                |order| launch(&order, kernel, range, grouping, args, check, keep),
            );
            placed.map(|((), submitted_ns)| {
                let issued = || Issued::new(&queue.raw().shard, kept, submitted_ns);
                R::new(|| Event::with_own_marker(queue, issued()))
            })
        };
        launched.map_err(|error| named(kernel, error))
    }

    #[cold]
    fn launch_later(
        self,
        kernel: &Kernel,
        range: Range,
        grouping: Option<Grouping>,
        args: &[Arg<'_>],
        check: Box<dyn Check + Send>,
    ) -> Result<R> {
        kernel.check_unasked(&range, args)?;
        let buffer_uses: Vec<_> = args.iter().filter_map(Arg::buffer_use).collect();
        let (kernel, owned) = (kernel.clone(), OwnedArgs::new(args));
        self.hand_over(R::OBSERVE, &buffer_uses, move |order, buffer_uses| {
            let (args, mut kept) = (owned.with(buffer_uses), Ticket::default());
            let launched =
                launch(&order, &kernel, &range, grouping, &&args[..], &*check, |it| kept = it);
            launched.map(|()| kept).map_err(|error| named(&kernel, error))
        })
    }

    /// A command that does nothing but follow its wait list or, with none, every earlier command of
    /// the queue. Later commands are not held.
    pub fn marker(self) -> Result<R> {
        self.send(&[], |order, _| order.command(&Command::Marker, &[]))
    }

    /// A [marker](Self::marker) that every later command of the queue follows.
    pub fn barrier(self) -> Result<R> {
        self.send(&[], |order, _| order.command(&Command::Barrier, &[]))
    }
}

#[inline(always)]
fn launch(
    order: &Order<'_>,
    kernel: &Kernel,
    range: &Range,
    grouping: Option<Grouping>,
    args: &impl Args,
    check: &(impl Check + ?Sized),
    keep: impl FnMut(Ticket),
) -> Result {
    let device = kernel.module().device();
    if device != order.device {
        return Err(order.foreign("a kernel", device));
    }
    kernel.with_launch(range, grouping, args, |launch| {
        check.check(launch)?;
        let grouping = grouping.map(|mut told| {
            // The driver knows a kernel's own cluster.
            told.cluster.take_if(|_| kernel.limits().clusters.required().is_some());
            told
        });
        order.launch(launch, grouping, Declared(args), (kernel, args), keep)
    })
}

#[cold]
pub(crate) fn named(kernel: &Kernel, error: Error) -> Error {
    match error.kind() {
        // A fault is that of some earlier kernel, unless the device has named this one.
        ErrorKind::Fault => error,
        _ => error.context(format_args!("kernel {:?}", kernel.name())),
    }
}

impl<A: Args> Launched for (&Kernel, &A) {
    fn name(&self) -> &str {
        self.0.name()
    }

    #[inline]
    fn origin(&self, raw: RawKernel) -> Origin<'_> {
        Origin::User(self.0.batchable(raw))
    }

    #[inline]
    fn footprint(&self) -> Footprint {
        footprint(self.0.module().exposure().is_set(), self.1)
    }
}

/// What `args` show of a command's memory, whose kernel may be `exposed`.
#[inline]
pub(super) fn footprint(exposed: bool, args: &impl Args) -> Footprint {
    let mut footprint = Footprint::of_kernel(exposed);
    let is_used = |address: Address| {
        let find = |arg: Arg<'_>| match arg.0 {
            ArgKind::Used(it) if address.0.wrapping_sub(it.address.0) < it.bytes => Err(()),
            _ => Ok(()),
        };
        args.try_each(find).is_err()
    };
    let Ok(()) = args.try_each(|arg| {
        footprint = match arg.0 {
            ArgKind::Value { bytes, align_bytes } => footprint.value(bytes, align_bytes, is_used),
            ArgKind::Buffer(it) | ArgKind::Used(it) => {
                footprint.buffer(it.access, it.allocation.exposure.is_set())
            }
            ArgKind::Address(address) if is_used(address) => footprint,
            ArgKind::Address(address) => footprint.address(address),
            ArgKind::Local { .. } => footprint,
        };
        Ok::<(), std::convert::Infallible>(())
    });
    footprint
}

/// The buffers among a launch's arguments.
struct Declared<'t, A>(&'t A);

impl<A> Clone for Declared<'_, A> {
    fn clone(&self) -> Self {
        Self(self.0)
    }
}

impl<'t, A: Args> BufferUses<'t> for Declared<'t, A> {
    #[inline(always)]
    fn first<T>(&self, mut ask: impl FnMut(BufferUse<'t>) -> Option<T>) -> Option<T> {
        self.0
            .try_each(
                #[inline(always)]
                |arg| match arg.0 {
                    ArgKind::Buffer(it) | ArgKind::Used(it) => ask(it).map_or(Ok(()), Err),
                    _ => Ok(()),
                },
            )
            .err()
    }
}
