//! A Unified Runtime (UR) adapter: it translates UR's C interface to `strandline`'s explicit level,
//! and decides nothing itself. `docs/sycl.md` is its manual.
//!
//! # Adding an object
//!
//! 1. Declare its constants and structs with `declare!` in a new file of `abi`, and its handle type
//!    beside them, as `Handle<YourType>`. Name the file in `abi/mod.rs`.
//! 2. Write its functions in one `entry_points!` block of its own file, under their C names and
//!    with their C parameter types, and name the file in `ENTRY_POINTS` below. That puts each in
//!    its slot of every layout. `queue.rs` is an example.
//! 3. Make objects with `Ref::new`, answer queries through `Info`, and submit commands through
//!    `Enqueue`. Fail with `fail!`, or with `?` on an error of `strandline`.
//! 4. Test it in `tests`, whose `each_back_end` gives a queue on the CPU and on the CUDA double.
//!
//! `.ci/checks/70-ur.sh` compares every declaration and signature with Intel's headers.
#![allow(non_snake_case, non_camel_case_types)]

mod abi;
mod boundary;
mod error;
mod exit;
mod handle;
mod info;
mod loader;
mod logging;
mod pointer;

mod adapter;
mod command_buffer;
mod context;
mod device;
mod enqueue;
mod event;
mod host_work;
mod image;
mod kernel;
mod memory;
mod native;
mod neighbours;
mod platform;
mod program;
mod queue;
mod sampler;

#[cfg(test)]
mod tests;

/// What the file of every object needs.
mod prelude {
    pub(crate) use std::ffi::{c_char, c_void};

    pub(crate) use crate::abi::*;
    pub(crate) use crate::boundary::entry_points;
    pub(crate) use crate::enqueue::{Enqueue, submit};
    pub(crate) use crate::error::{Error, Result, fail, require};
    pub(crate) use crate::handle::{Handle, Object, Ref};
    pub(crate) use crate::pointer::{In, Out, callable};
}

/// Every function that we serve. The slot of any other answers `UNSUPPORTED_FEATURE`.
const ENTRY_POINTS: &[&[boundary::EntryPoint]] = &[
    adapter::ENTRY_POINTS,
    command_buffer::ENTRY_POINTS,
    command_buffer::launch::ENTRY_POINTS,
    command_buffer::memory::ENTRY_POINTS,
    context::ENTRY_POINTS,
    device::ENTRY_POINTS,
    enqueue::ENTRY_POINTS,
    event::ENTRY_POINTS,
    memory::buffer::ENTRY_POINTS,
    memory::copy::ENTRY_POINTS,
    memory::fill::ENTRY_POINTS,
    memory::hints::ENTRY_POINTS,
    memory::map::ENTRY_POINTS,
    memory::physical::ENTRY_POINTS,
    memory::pool::ENTRY_POINTS,
    memory::usm::ENTRY_POINTS,
    memory::usm::queued::ENTRY_POINTS,
    host_work::ENTRY_POINTS,
    image::abilities::ENTRY_POINTS,
    image::bindless::ENTRY_POINTS,
    image::copy::ENTRY_POINTS,
    image::object::ENTRY_POINTS,
    kernel::ENTRY_POINTS,
    kernel::args::ENTRY_POINTS,
    kernel::launch::ENTRY_POINTS,
    logging::ENTRY_POINTS,
    native::ENTRY_POINTS,
    platform::ENTRY_POINTS,
    program::ENTRY_POINTS,
    program::build::ENTRY_POINTS,
    program::symbols::ENTRY_POINTS,
    queue::ENTRY_POINTS,
    sampler::ENTRY_POINTS,
];
