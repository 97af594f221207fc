//! The only code that takes the runtime's locks: it submits, waits, retires, batches, stages and pools.
//!
//! It defines the handles that own that state. The layer below gives them their commands.

pub(crate) mod batch;
pub(crate) mod buffer;
pub(crate) mod device;
mod event;
pub(crate) mod pool;
pub(crate) mod queue;
pub(crate) mod staging;
pub(crate) mod texture;

pub(crate) use event::Issued;

pub(crate) mod exports {
    pub use super::device::Device;
    pub use super::event::{Event, Times, WaitList};
    pub use super::pool::{MemoryResource, PoolRef};
    pub use super::queue::Queue;
}
