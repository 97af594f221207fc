//! The CUDA back end's handles, linker and sensors.
//!
//! It runs on drivers for CUDA 12.0 and later, in each device's primary context, which it shares
//! with the CUDA runtime and the libraries built on it. The driver is loaded when it is first
//! needed or, with the feature `linked`, linked through `cust_raw`. A linked program needs the
//! toolkit to build and the driver to start, and gains the module `cust`.

#[cfg(feature = "cudarc")]
pub mod cudarc;
#[cfg(feature = "linked")]
pub mod cust;
mod graph;
mod linker;
mod module;
mod native;
mod pool;
pub(super) mod streams;

pub use graph::{OwnedGraph, record_graph};
pub use linker::Linker;
pub use module::{import_kernel, import_module, kernel_handle, module_handle};
pub use native::{
    ExportedEvent, context, destroy_event, destroy_stream, export_event, export_stream,
    import_event, import_stream, make_current, return_stream,
};
#[cfg(unix)]
pub use pool::export_pool;
pub use pool::{adopt_pool, borrow_pool, pool_handle, release_pool};
pub use streams::{acquire_from, release_to};

use crate::backends::cuda::Cuda;
use crate::backends::cuda::api::Api;
use crate::backends::cuda::listed::Listed;
use crate::backends::cuda::sensors::Nvml;
pub use crate::backends::cuda::sensors::{Sensors, Throttling};
use crate::{Address, Device, DeviceInfo, Error, ErrorKind, Hardware, Result};

/// The one place that knows a device's back end by its type: only CUDA has these handles.
pub(crate) fn cuda_of(device: &Device) -> Result<&Cuda> {
    let cuda = device.backend().as_a();
    cuda.ok_or_else(|| Error::new(ErrorKind::Unsupported, format!("{device} is not a CUDA device")))
}

/// [`Device::open`] for GPU `ordinal`. If that opens it, it makes room for at most so many `streams`, in
/// place of 256. Each takes about 0.5 MiB of the GPU, and 0.1 ms. The driver has room for about 35 anyway,
/// and waits for all running kernels whenever it needs more.
///
/// # Errors
/// As for [`Device::open`].
pub fn open(ordinal: usize, streams: usize) -> Result<Device> {
    Device::open_shared(crate::BackendKind::Cuda, ordinal, streams)
}

/// What [`Device::info`] and [`Device::hardware`] would give for GPU `ordinal`. It does not open the GPU,
/// so it takes none of its memory.
///
/// # Errors
/// As for [`Device::open`], but for a GPU that is full or that another process holds exclusively.
pub fn describe(ordinal: usize) -> Result<(DeviceInfo, Hardware)> {
    super::select::check_settings()?;
    crate::base::role::may_call_driver("describe a GPU")?;
    let listed = Listed::read(Api::system()?, ordinal)?;
    listed.hardware().map(|hardware| (listed.info, hardware))
}

/// The number of the GPU, open or not, on which any library allocated the memory at `address`, as the
/// driver of `device` knows it. Ordinary host memory has none.
pub fn ordinal_at(device: &Device, address: Address) -> Option<usize> {
    cuda_of(device).ok()?.ordinal_at(address)
}

/// Reads a GPU's sensors, which can take milliseconds. There are no readings on another back end, or
/// without the driver's `libnvidia-ml`.
pub fn sensors(device: &Device) -> Sensors {
    device.hardware().map(|hardware| sensors_of(&hardware)).unwrap_or_default()
}

/// [`sensors`], for a GPU that need not be open.
pub fn sensors_of(hardware: &Hardware) -> Sensors {
    let address = hardware.pci_address.as_ref();
    address.and_then(|address| Nvml::system()?.read(address)).unwrap_or_default()
}
