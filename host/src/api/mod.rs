//! What programs call: buffers, kernels, commands and pools, on the engine's handles.

mod allocate;
mod buffer;
pub(crate) mod commands;
mod device;
mod future;
pub(crate) mod kernel;
mod limits;
pub mod memory;
mod pool;
mod submit;
pub mod texture;

pub(crate) mod exports {
    pub use super::buffer::{Alias, Buffer, Slice, SliceMut, Unchanged, View, ViewMut};
    pub use super::commands::{CommandBuffer, Commands, Node, Record, Recorder};
    pub use super::future::EventFuture;
    pub use super::kernel::{
        Arg, ArgList, Args, AsArg, Global, Kernel, LaunchShape, LocalMemory, MayAlias, Module,
        Null, Pointer, Reads, Signature, TypedArg, TypedArgs, TypedKernel, Using, Writes,
    };
    pub use super::memory;
    pub use super::pool::{Placement, Pool, SharedPool};
    pub use super::submit::{Download, Native, Outcome, Rows, Submit};
    pub use super::texture;
}
