//! Holding launches briefly, and sending them as one prebuilt chain.
//!
//! A [`Lane`] sits between the runtime and one stream of a driver that has [`Chains`]. It holds
//! launches and markers, and the driver gets them in the order in which they came. Whatever keeps
//! lanes implements [`Batching`], and is then a [`Driver`] that keeps all other work in order too.
//!
//! The decisions are pure, and take the time as an argument: `scope` says which launches may be
//! held, `pace` when to hold and when to send, `held` where to end a batch, and `cache` which chain
//! fits and when building one will pay. `run` and `branch` keep an out-of-order queue's launches
//! together, and `overlap` says which of them may run side by side. A program that keeps no lane links none of this.

mod branch;
mod cache;
mod held;
mod key;
mod lane;
mod layer;
mod misfit;
mod overlap;
mod pace;
mod run;
mod scope;

pub use branch::Branches;
pub use cache::CACHED_CHAINS;
pub use held::{CHAIN_LAUNCHES, HELD_ARG_BYTES, Step, Steps};
pub use lane::{Lane, Offer, Outlet, Refused};
pub use layer::Batching;
pub use misfit::Misfits;
pub use overlap::{Follows, Overlap};
pub use pace::Submission;
pub use run::{Placing, Runs};
pub use scope::{Footprint, Scope};

use crate::driver::{Driver, DriverResult, RawStream};

/// A driver's own name for a chain. A lane only hands it back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct RawChain(pub u64);

/// A driver that can queue a run of launches and markers in one call, through an object that was
/// built for such a run. A chain is only ever sent on one stream.
pub trait Chains: Driver {
    /// What its calls cost, and how long work may be held. It never changes.
    fn tuning(&self) -> Tuning;

    /// Builds a chain with a launch or a marker wherever `steps` has one. Queues nothing. Its steps
    /// run one after another, or else in no less order than [`Steps::edges`] gives.
    fn build_chain(&self, steps: Steps<'_>) -> DriverResult<RawChain>;

    /// As `build_chain`, but it may go on after the call. It has no use for the markers by then, and
    /// the kernels stay until the chain is destroyed.
    fn start_chain(&self, steps: Steps<'_>) -> DriverResult<RawChain> {
        self.build_chain(steps)
    }

    /// Whether a chain that was started can be sent. After a failure it is only destroyed.
    fn is_built(&self, chain: RawChain) -> DriverResult<bool> {
        let _ = chain;
        Ok(true)
    }

    /// Queues `steps`, with the effect of a [`launch`](Driver::launch) or a
    /// [`record`](Driver::record) for each. They have launches and markers in the same places as
    /// those that `chain` was built for, and may differ in all else. Earlier sendings of the chain
    /// may still be running, and must not change. After a failure the chain is only destroyed.
    fn send_chain(&self, chain: RawChain, stream: RawStream, steps: Steps<'_>) -> DriverResult;

    /// Destroys a chain without waiting for the device. What has been sent through it still runs.
    fn destroy_chain(&self, chain: RawChain);
}

/// The times that batching decides by. Of the costs, only their ratios matter. The default suits
/// CUDA.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tuning {
    /// The longest gap between two launches of one burst.
    pub burst_gap_ns: u64,
    /// How long an adaptive lane holds work when no call comes.
    pub hold_ns: u64,
    /// How much of its own time a caller may take to fill a chain, near the start of a burst.
    pub fill_ns: u64,
    /// How many of an adaptive queue's first launches are never held.
    pub warm_up_launches: u32,
    /// The longest that kernels take, on average, where an out-of-order queue's branches are batched.
    pub short_kernel_ns: u64,
    /// After a batch of so many that no chain serves, an adaptive lane holds nothing until one does.
    pub unserved_launches: u16,
    /// The fewest launches that are worth a chain.
    pub shortest_chain: u16,
    /// A plain launch.
    pub launch_ns: u32,
    /// A plain recording of a marker.
    pub record_ns: u32,
    /// Sending a chain, apart from its steps.
    pub chain_ns: u32,
    /// A launch in a chain that has its kernel in that place already.
    pub chained_launch_ns: u32,
    /// What it costs on top to put another kernel there.
    pub new_kernel_ns: u32,
    /// What each launch costs on top, for good, once another kernel has been put anywhere in its chain.
    pub altered_ns: u32,
    /// What it costs less if its arguments are in that place too.
    pub same_args_ns: u32,
    /// What it saves to run beside the launch before it.
    pub overlap_ns: u32,
    /// A marker in a chain.
    pub chained_record_ns: u32,
    /// Building one step of a chain.
    pub build_step_ns: u32,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            burst_gap_ns: 20_000,
            hold_ns: 50_000,
            fill_ns: 120_000,
            warm_up_launches: 384,
            short_kernel_ns: 25_000,
            unserved_launches: 12,
            shortest_chain: 3,
            launch_ns: 3_500,
            record_ns: 300,
            chain_ns: 2_500,
            chained_launch_ns: 1_100,
            new_kernel_ns: 500,
            altered_ns: 150,
            same_args_ns: 800,
            overlap_ns: 1_000,
            chained_record_ns: 500,
            build_step_ns: 10_000,
        }
    }
}

/// Held work that the driver has just been given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sent {
    /// Its stream.
    pub stream: RawStream,
    /// The launches in it.
    pub launches: usize,
    /// The chain that it went through, or `None` if it went as plain launches.
    pub chain: Option<RawChain>,
}
