//! What a back end is, and the values that pass between one and the layers below.

mod abilities;
pub mod backend;
mod info;
mod launches;
mod pool_options;
mod source;
pub(crate) mod texture;

pub use abilities::{Advice, Location, PeerSupport, Protection};
pub(crate) use info::{USAGES, Usage};
pub(crate) use pool_options::ALIGN_BYTES;

pub(crate) mod exports {
    pub use super::abilities::Limit;
    pub use super::backend;
    pub use super::info::{AllocationInfo, DeviceInfo, Hardware, MemoryInfo};
    pub use super::pool_options::{PoolAttribute, PoolOptions};
    pub use super::source::{KernelAttribute, Source};
}
