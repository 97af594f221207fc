//! The CUDA back end, in each device's primary context.

#[cfg(test)]
mod abi;
pub(crate) mod api;
mod builder;
mod capture;
mod chain;
pub(crate) mod context;
mod copy;
mod device;
mod driver;
mod fill;
pub(crate) mod graph;
mod grouped;
mod hardware;
mod jit;
mod joins;
mod launches;
mod limits;
pub(crate) mod link;
pub(crate) mod listed;
mod mapping;
pub(crate) mod module;
mod pointer;
pub(crate) mod pool;
mod printing;
pub(crate) mod recorded;
mod release;
pub(crate) mod sensors;
mod sharing;
pub(crate) mod status;
pub(crate) mod sys;
#[cfg(test)]
mod tests;
mod texture;
mod texture_sys;
mod timers;
mod tools;

pub(crate) use device::Cuda;

use super::vendor::{declare, helpers::Helpers, host_call, nvrtc};
use crate::base::fork;
use crate::{Result, image};
use api::Api;

/// The number of CUDA devices. With none, the error says why and what to do.
pub(crate) fn device_count() -> Result<usize> {
    Api::system()?.device_count()
}

/// Opens CUDA device `ordinal`, with room for up to so many `streams`.
pub(crate) fn open(ordinal: usize, streams: usize) -> Result<Cuda> {
    Cuda::open(Api::system()?, ordinal, streams)
}
