//! What a device says about itself.

use crate::{Address, MemoryKind};
use strandline_core::launch::DeviceLimits;

/// A device's name and limits, read once when it is opened.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The back end, as `STRANDLINE_BACKEND` names it.
    pub backend: &'static str,
    /// The device's number within its back end.
    pub ordinal: usize,
    /// The maker's name for it.
    pub name: String,
    /// Its architecture, such as `sm_90` or `x86_64`.
    pub architecture: String,
    /// The driver's version, such as `12.4`, where there is a driver.
    pub driver_version: Option<String>,
    /// Its memory.
    pub memory_bytes: u64,
    /// Whether the host may touch managed memory while the device runs kernels.
    pub concurrent_managed_access: bool,
    /// Its limits on a launch.
    pub limits: DeviceLimits,
}

/// A device's memory at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryInfo {
    /// What could be allocated.
    pub free_bytes: u64,
    /// What there is.
    pub total_bytes: u64,
}

/// What a device is made of: see [`Device::hardware`](crate::Device::hardware). A number that its
/// back end does not know is 0.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hardware {
    /// The identifier that `nvidia-smi -L` shows.
    pub uuid: Option<[u8; 16]>,
    /// Its place on the PCI bus, such as `0000:3b:00.0`.
    pub pci_address: Option<String>,
    /// CUDA's major and minor number for its architecture.
    pub compute_capability: Option<(u32, u32)>,
    /// The peak clock of its compute units.
    pub clock_khz: u32,
    /// The peak clock of its memory.
    pub memory_clock_khz: u32,
    /// The width of its memory's bus.
    pub memory_bus_bits: u32,
    /// Its last cache before memory.
    pub cache_bytes: u64,
    /// The room for a module's constants.
    pub constant_bytes: u64,
    /// The local memory that a group can have without taking any from the cache.
    pub plain_local_bytes: u32,
    /// Whether its memory corrects errors.
    pub error_correction: bool,
    /// Whether its memory is the host's.
    pub integrated: bool,
    /// Whether its atomic operations on host memory are atomic for the host too.
    pub host_atomics: bool,
    /// Whether kernels can use ordinary host memory.
    pub pageable_access: bool,
    /// Whether all groups of a launch can be made to run at once.
    pub cooperative_launch: bool,
    /// Whether groups can form clusters.
    pub cluster_launch: bool,
    /// Whether addresses can be reserved and mapped in separate steps.
    pub virtual_memory: bool,
    /// The limits of its [textures](crate::texture), if it has any.
    pub textures: Option<super::texture::Limits>,
}

/// A live allocation, as [`PoolRef::find`](crate::PoolRef::find) and [`Device::find`](crate::Device::find) report it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AllocationInfo {
    /// Its first byte.
    pub address: Address,
    /// The size that was asked for.
    pub bytes: u64,
    /// Its kind of memory.
    pub kind: MemoryKind,
}

impl AllocationInfo {
    /// For a back end to [report](crate::backend::Backend::allocation_at).
    pub const fn new(address: Address, bytes: u64, kind: MemoryKind) -> Self {
        Self { address, bytes, kind }
    }
}

/// How many [`Usage`]s one reading of a device's pools has.
pub(crate) const USAGES: usize = 6;

/// What the default pool of a kind holds, or all its other pools together.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "trace"), allow(dead_code))]
pub(crate) struct Usage {
    pub(crate) kind: MemoryKind,
    pub(crate) default: bool,
    pub(crate) used_bytes: u64,
    pub(crate) reserved_bytes: u64,
}
