//! A launch's turn: it goes to the driver, or is held for a batch.

use std::sync::Arc;

use strandline_core::batch::{Batching, Footprint, Offer, Placing};
use strandline_core::runtime::{Observe, Work};

use super::turn::{Refusal, Turn};
use super::{Order, Ticket};
use crate::backend::{Driver, Launch, RawKernel};
use crate::engine::batch::{Batchable, Batched};
use crate::engine::buffer::BufferUses;
use crate::engine::device::State;
use crate::{Grouping, Result};

/// A launch takes one more place on its stream for each so many bytes of arguments. CUDA's queue
/// holds about 4 MB, of which a launch takes 1,600 bytes and its arguments, and blocks when full.
pub(super) const PLACE_ARG_BYTES: usize = 2048;

/// What the engine may need to know of a launch's kernel and arguments.
pub(crate) trait Launched {
    fn name(&self) -> &str;
    fn origin(&self, raw: RawKernel) -> Origin<'_>;
    fn footprint(&self) -> Footprint;
}

/// Whose kernel it is.
#[derive(Clone, Copy)]
pub(crate) enum Origin<'a> {
    User(&'a Batchable),
    /// The back end's, for a small fill or copy.
    Helper,
    /// A library's, whose capture began then.
    Library {
        began_ns: u64,
    },
}

impl Order<'_> {
    /// `grouping` is what the driver must be told of its groups, if anything. `keep` gets the ticket,
    /// which is large to return to a caller who has no use for it.
    #[inline(always)]
    pub(crate) fn launch<'t>(
        &self,
        launch: &Launch<'_>,
        grouping: Option<Grouping>,
        buffer_uses: impl BufferUses<'t>,
        kernel: impl Launched,
        mut keep: impl FnMut(Ticket),
    ) -> Result {
        self.attempt(
            buffer_uses,
            #[inline(always)]
            move |turn| issue(turn, launch, grouping, &kernel).map(&mut keep),
        )
    }
}

#[inline(always)]
fn issue(
    turn: &mut Turn<'_, '_>,
    launch: &Launch<'_>,
    grouping: Option<Grouping>,
    kernel: &impl Launched,
) -> Result<Ticket, Refusal> {
    let (order, layer) = (turn.order, &turn.order.queue.shard.layer);
    if let Some(batched) = &order.queue.batched
        && grouping.is_none()
        && !launch.is_empty()
        && batched.warm_up()
    {
        let origin = kernel.origin(launch.kernel);
        let is_proven = !matches!(origin, Origin::User(it) if !it.is_proven(launch));
        if is_proven && batched.admits(|| kernel.footprint()) {
            return turn.apart(|turn| offer(turn, launch, batched, origin, kernel.name()));
        }
    }
    let open = turn.begin(Work::Kernel, None)?;
    let stream = open.raw();
    (0..launch.args.len() / PLACE_ARG_BYTES).for_each(|_| _ = turn.state.runtime.claim(&open));
    let issued = match grouping {
        _ if launch.is_empty() => Ok(()),
        // Nothing is ever held on its streams.
        None if order.queue.batched.is_none() => layer.inner().launch(stream, launch),
        None => Driver::launch(layer, stream, launch).map(|()| {
            if let Origin::User(batchable) = kernel.origin(launch.kernel) {
                batchable.prove(launch);
            }
        }),
        Some(told) => {
            layer.send_held(stream).and_then(|()| layer.launch_grouped(stream, launch, told))
        }
    };
    let issued = issued.inspect_err(|&error| order.device.blame(kernel.name(), error));
    turn.end(open, issued, Work::Kernel)
}

/// How an out-of-order queue keeps a launch with others.
#[derive(Clone, Copy, PartialEq)]
enum Company {
    None,
    Run,
    Branch,
}

/// Gives a launch that may be held to the lane of its stream.
#[inline(never)]
fn offer(
    turn: &mut Turn<'_, '_>,
    launch: &Launch<'_>,
    batched: &Arc<Batched>,
    origin: Origin<'_>,
    name: &str,
) -> Result<Ticket, Refusal> {
    let order = turn.order;
    let (queue, shard, layer) = (order.queue, &*order.queue.shard, &order.queue.shard.layer);
    let (extra, tuning) = (launch.args.len() / PLACE_ARG_BYTES, &batched.tuning);
    let company = match turn.buffers.is_empty() && order.behind.is_empty() {
        _ if batched.is_in_order || !order.after.is_empty() || extra > 0 => Company::None,
        true if batched.makes_runs() => Company::Run,
        false if matches!(order.observe, Observe::No | Observe::Likely) => Company::Branch,
        _ => Company::None,
    };
    let State { runtime, runs, branches, .. } = turn.state;
    let behind = match company {
        Company::None => None,
        Company::Run => match runs.next(runtime, queue.id, launch.kernel, layer.now_ns(), tuning) {
            Placing::Anywhere => None,
            Placing::Behind(point) => Some(point),
            Placing::Leaving(stream) => {
                Driver::flush(layer, stream).map_err(|it| runtime.fail(it))?;
                runs.leave(runtime, layer, queue.id);
                None
            }
        },
        Company::Branch => {
            let kernel = Some(launch.kernel).filter(|_| !matches!(origin, Origin::Helper));
            let needs = turn.buffers.before().chain(order.behind.iter().copied());
            let needs = needs.filter(|it| shard.owns(it.stream)).map(|it| shard.translate(it));
            branches.next(runtime, queue.id, kernel, needs, || layer.now_ns(), tuning)
        }
    };

    let open = turn.begin(Work::Kernel, behind)?;
    let (State { runtime, branches, .. }, stream, waited) =
        (&mut *turn.state, open.raw(), open.has_waited());
    (0..extra).for_each(|_| _ = runtime.claim(&open));
    let own = shard.translate(runtime.next_point(&open));
    let mut offer = Offer::from(own.seq);
    offer.in_run = company == Company::Run;
    if let Origin::Library { began_ns } = origin {
        offer.began_ns = Some(began_ns);
    }
    if company == Company::Branch && branches.are_joined() {
        let behind = order.behind.iter().filter(|it| it.stream == own.stream);
        offer.overlap =
            behind.fold(turn.buffers.overlap(own), |left, it| left.following(own.seq, it.seq));
    }
    let issued = layer.offer(batched, (stream, own.stream), launch, offer);
    let issued = issued.inspect_err(|&error| order.device.blame(name, error));
    let ticket = turn.end(open, issued, Work::Kernel)?;
    match company {
        Company::None => {}
        Company::Run => {
            turn.state.runs.launched(shard.translate(ticket.point), stream, layer.now_ns())
        }
        Company::Branch => turn.state.branches.launched(shard.translate(ticket.point), waited),
    }
    Ok(ticket)
}
