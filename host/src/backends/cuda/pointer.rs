//! What the driver knows of an address.

use std::ffi::{c_int, c_uint, c_void};

use super::Cuda;
use super::sys::*;
use crate::backend::{Direction, DriverResult, Transfer};
use crate::{Address, AllocationInfo, MemoryKind};

impl Cuda {
    /// Reads attributes of any address. None is longer than 8 bytes, and the unknown ones stay 0.
    fn attributes<const N: usize>(
        &self,
        address: Address,
        mut names: [CUpointer_attribute; N],
    ) -> DriverResult<[u64; N]> {
        let cuda = self.context.enter()?;
        let mut values = [0u64; N];
        let mut outputs = values.each_mut().map(|value| std::ptr::from_mut(value).cast::<c_void>());
        // SAFETY: there is an output with room for each name. CUDA's hosts are little-endian.
        unsafe {
            cuda.cuPointerGetAttributes(
                N as c_uint,
                names.as_mut_ptr(),
                outputs.as_mut_ptr(),
                address.0,
            )
        }?;
        Ok(values)
    }

    /// The kind of memory at `address`, or `None` for ordinary host memory.
    pub(crate) fn kind_at(&self, address: Address) -> DriverResult<Option<MemoryKind>> {
        let names = [CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED];
        Ok(match self.attributes(address, names)? {
            [_, managed] if managed != 0 => Some(MemoryKind::Managed),
            [0, _] => None,
            [kind, _] if kind == u64::from(CU_MEMORYTYPE_DEVICE.0) => Some(MemoryKind::Device),
            _ => Some(MemoryKind::Pinned),
        })
    }

    /// The driver's allocation that holds `address`, if it was made on this device.
    pub(crate) fn range_at(&self, address: Address) -> Option<AllocationInfo> {
        let kind = self.kind_at(address).ok()??;
        let names = [
            CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
            CU_POINTER_ATTRIBUTE_RANGE_SIZE,
            CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        ];
        let [start, bytes, device] = self.attributes(address, names).ok()?;
        let found = AllocationInfo { address: Address(start), bytes, kind };
        (device as c_int == self.context.device).then_some(found)
    }

    /// The number of the GPU on which the allocation that holds `address` was made.
    pub(crate) fn ordinal_at(&self, address: Address) -> Option<usize> {
        self.kind_at(address).ok()??;
        let [device] = self.attributes(address, [CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL]).ok()?;
        usize::try_from(device as c_int).ok()
    }

    /// The driver moves pinned memory at full speed, and managed memory may be on the host already.
    pub(super) fn pageable_direction(&self, transfer: &Transfer) -> Option<Direction> {
        match (self.kind_at(transfer.dst).ok()?, self.kind_at(transfer.src).ok()?) {
            (Some(MemoryKind::Device), None) => Some(Direction::Upload),
            (None, Some(MemoryKind::Device)) => Some(Direction::Download),
            _ => None,
        }
    }

    /// Whether both sides are pinned to their ends, and a kernel finds them at the host's addresses.
    pub(crate) fn has_pinned_sides(&self, transfer: &Transfer) -> bool {
        let is_pinned = |address: Address| self.kind_at(address) == Ok(Some(MemoryKind::Pinned));
        let is_mapped = |address: Address| {
            self.attributes(address, [CU_POINTER_ATTRIBUTE_DEVICE_POINTER]) == Ok([address.0])
        };
        let sides =
            [(transfer.dst, transfer.dst_pitch_bytes), (transfer.src, transfer.src_pitch_bytes)];
        sides.iter().all(|side| is_pinned(side.0))
            && sides.iter().all(|&(first, pitch_bytes)| {
                is_mapped(first) && is_mapped(first.offset(transfer.extent_bytes(pitch_bytes) - 1))
            })
    }
}
