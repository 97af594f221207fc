//! The attributes of a GPU that the runtime itself has no use for.

use super::api::Api;
use super::listed::attribute;
use super::sys::*;
use crate::Hardware;
use crate::backend::DriverResult;

pub(super) fn read(api: &Api, device: CUdevice, architecture: u32) -> DriverResult<Hardware> {
    let get = |name| attribute(api, device, name);
    let has = |attribute| get(attribute).map(|value| value != 0);
    let mut uuid = CUuuid { bytes: [0; 16] };
    // SAFETY: the call only writes its output.
    unsafe { api.cuDeviceGetUuid(&raw mut uuid, device) }?;
    let (domain, bus, slot) = (
        get(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID)?,
        get(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID)?,
        get(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID)?,
    );
    Ok(Hardware {
        uuid: Some(bytemuck::cast(uuid.bytes)),
        pci_address: Some(format!("{domain:04x}:{bus:02x}:{slot:02x}.0")),
        compute_capability: Some((architecture / 10, architecture % 10)),
        clock_khz: get(CU_DEVICE_ATTRIBUTE_CLOCK_RATE)?,
        memory_clock_khz: get(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)?,
        memory_bus_bits: get(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)?,
        cache_bytes: get(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?.into(),
        constant_bytes: get(CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY)?.into(),
        plain_local_bytes: get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)?,
        error_correction: has(CU_DEVICE_ATTRIBUTE_ECC_ENABLED)?,
        integrated: has(CU_DEVICE_ATTRIBUTE_INTEGRATED)?,
        host_atomics: has(CU_DEVICE_ATTRIBUTE_HOST_NATIVE_ATOMIC_SUPPORTED)?,
        pageable_access: has(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS)?,
        cooperative_launch: has(CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH)?,
        cluster_launch: has(CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH)?,
        virtual_memory: has(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED)?,
        textures: Some(super::texture::limits(api, device)?),
    })
}
