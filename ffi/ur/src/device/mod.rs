//! Devices. The platform owns them, so retaining and releasing one does nothing.
//!
//! A GPU's context takes time and memory, and SYCL lists every GPU and puts them all in its default
//! context. So a GPU is opened only for a queue, memory or a program.

mod abilities;
mod queries;

use std::fmt;
use std::sync::{Arc, OnceLock};

use strandline::{DeviceInfo, Hardware};

use crate::memory::pool;
use crate::prelude::*;

pub(crate) struct Device {
    pub(crate) info: DeviceInfo,
    pub(crate) hardware: Hardware,
    host: OnceLock<strandline::Device>,
    /// Each queue on a stream of the caller's holds a clone.
    pub(crate) imported_streams: Arc<()>,
}

impl Device {
    /// The GPU of this number, not yet open.
    pub(crate) fn listed(ordinal: usize) -> strandline::Result<Ref<Self>> {
        strandline::cuda::describe(ordinal).map(Self::described)
    }

    /// A device that is open already.
    pub(crate) fn new(host: strandline::Device) -> strandline::Result<Ref<Self>> {
        let device = Self::described((host.info().clone(), host.hardware()?));
        device.keep(host);
        Ok(device)
    }

    fn described((info, hardware): (DeviceInfo, Hardware)) -> Ref<Self> {
        Ref::new(Self { info, hardware, host: OnceLock::new(), imported_streams: Arc::default() })
    }

    /// The device as `strandline` has it, which the first call opens. One that fails can be repeated.
    #[inline]
    pub(crate) fn host(&self) -> strandline::Result<&strandline::Device> {
        self.opened().map_or_else(|| self.open(), Ok)
    }

    #[cold]
    fn open(&self) -> strandline::Result<&strandline::Device> {
        // Programs size their work by the free memory, and few have more streams than the driver expects.
        let host = strandline::cuda::open(self.info.ordinal, 0)?;
        crate::exit::finish_before_the_driver_goes();
        Ok(self.keep(host))
    }

    /// [`host`](Self::host), if it is open. One that is not has no work and no memory of ours.
    #[inline]
    pub(crate) fn opened(&self) -> Option<&strandline::Device> {
        self.host.get()
    }

    fn keep(&self, host: strandline::Device) -> &strandline::Device {
        self.host.get_or_init(|| {
            pool::KINDS.into_iter().for_each(|kind| pool::limit_idle(host.pool(kind)));
            host
        })
    }

    /// Whether it is a GPU, and not the CPU back end.
    pub(crate) fn is_cuda(&self) -> bool {
        self.info.backend == "cuda"
    }

    pub(crate) fn vendor(&self) -> &'static str {
        if self.is_cuda() { "NVIDIA Corporation" } else { "Strandline" }
    }

    /// The name and version of what drives it.
    pub(crate) fn driver(&self) -> String {
        match &self.info.driver_version {
            Some(version) => format!("CUDA {version}"),
            None => format!("Strandline {}", env!("CARGO_PKG_VERSION")),
        }
    }

    fn kind(&self) -> ur_device_type_t {
        if self.is_cuda() { UR_DEVICE_TYPE_GPU } else { UR_DEVICE_TYPE_CPU }
    }
}

/// The open ones of `devices` and then the rest, for a search that should open as few as it can.
pub(crate) fn open_ones_first(devices: &[Ref<Device>]) -> Vec<&Ref<Device>> {
    let (mut open, rest): (Vec<_>, _) = devices.iter().partition(|it| it.opened().is_some());
    open.extend(rest);
    open
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let DeviceInfo { name, backend, ordinal, .. } = &self.info;
        write!(f, "{name} ({backend}:{ordinal})")
    }
}

entry_points! {
    fn urDeviceGet(
        platform: ur_platform_handle_t, kind: ur_device_type_t,
        room: u32, devices: Out<ur_device_handle_t>, count: Out<u32>
    ) {
        let all = platform.get()?.devices().iter();
        let known = (UR_DEVICE_TYPE_DEFAULT..=UR_DEVICE_TYPE_CUSTOM).contains(&kind);
        require!(known, UR_RESULT_ERROR_INVALID_ENUMERATION, "there is no device type {kind}");
        if room > 0 {
            devices.check()?;
        }
        let any = matches!(kind, UR_DEVICE_TYPE_DEFAULT | UR_DEVICE_TYPE_ALL);
        let found = all.filter(|device| any || device.kind() == kind);
        // SAFETY: `room` is the list's length.
        unsafe { devices.list(room, count, found.map(|device| device.handle())) }
    }

    fn urDeviceGetInfo(device: ur_device_handle_t, name: ur_device_info_t; info: Info) {
        queries::answer(device.get()?, crate::loader::device_query(name), info)
    }

    fn urDeviceRetain(device: ur_device_handle_t) {
        device.get().map(drop)
    }

    fn urDeviceRelease(device: ur_device_handle_t) {
        device.get().map(drop)
    }

    fn urDevicePartition(
        device: ur_device_handle_t, properties: In<ur_device_partition_properties_t>,
        _room: u32, _parts: Out<ur_device_handle_t>, _count: Out<u32>
    ) {
        let device = device.get()?;
        properties.get()?.pProperties.get()?;
        fail!(UR_RESULT_ERROR_UNSUPPORTED_FEATURE, "{} cannot be partitioned", **device)
    }

    fn urDeviceSelectBinary(
        device: ur_device_handle_t, binaries: In<ur_device_binary_t>, count: u32, chosen: Out<u32>
    ) {
        let device = device.get()?;
        binaries.get()?;
        chosen.check()?;
        require!(count > 0, UR_RESULT_ERROR_INVALID_SIZE, "there is no binary to choose from");
        // SAFETY: `count` is the list's length.
        let binaries = unsafe { binaries.slice(count as usize) }?;
        let runs = |binary: &ur_device_binary_t| {
            device.is_cuda() && binary.pDeviceTargetSpec.text().is_ok_and(|name| name == c"nvptx64")
        };
        match binaries.iter().position(runs) {
            Some(index) => chosen.set(index as u32),
            None => fail!(
                UR_RESULT_ERROR_INVALID_BINARY,
                "none of {count} binaries runs on {}: a GPU needs -fsycl-targets=nvptx64-nvidia-cuda",
                **device
            ),
        }
    }

    /// Events' times are converted to a clock of the host's, so that one clock is both.
    fn urDeviceGetGlobalTimestamps(
        device: ur_device_handle_t, device_ns: Out<u64>, host_ns: Out<u64>
    ) {
        let now_ns = device.get()?.host()?.now_ns();
        device_ns.set_optional(now_ns);
        host_ns.set_optional(now_ns);
        Ok(())
    }

    fn urDeviceWaitExp(device: ur_device_handle_t) {
        Ok(device.get()?.opened().map_or(Ok(()), strandline::Device::finish)?)
    }
}
