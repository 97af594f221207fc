//! Contexts: a set of devices. All of a GPU's contexts share its primary CUDA context.

use parking_lot::Mutex;

use crate::boundary::serves;
use crate::device::Device;
use crate::error::check_flags;
use crate::prelude::*;

pub(crate) struct Context {
    /// One or more, each once.
    pub(crate) devices: Vec<Ref<Device>>,
    pub(crate) heap: crate::memory::Heap,
    pub(crate) bindless: crate::image::Bindless,
    /// What to call when it dies, with the address of the caller's data.
    deleters: Mutex<Vec<(unsafe extern "C" fn(*mut c_void), usize)>>,
}

impl Context {
    pub(crate) fn new(handles: &[ur_device_handle_t]) -> Result<Self> {
        require!(!handles.is_empty(), UR_RESULT_ERROR_INVALID_SIZE, "a context needs a device");
        let mut devices = Vec::<Ref<Device>>::new();
        for handle in handles {
            if devices.iter().all(|device| device.handle() != *handle) {
                devices.push(handle.get()?.share());
            }
        }
        let (heap, bindless, deleters) = Default::default();
        Ok(Self { devices, heap, bindless, deleters })
    }

    /// The position of `device` in [`devices`](Self::devices), or `INVALID_DEVICE`.
    pub(crate) fn index_of(&self, device: &Object<Device>) -> Result<usize> {
        match self.devices.iter().position(|member| **member == *device) {
            Some(index) => Ok(index),
            None => fail!(UR_RESULT_ERROR_INVALID_DEVICE, "{} is not in the context", **device),
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        for &(deleter, data) in self.deleters.get_mut().iter() {
            // SAFETY: the caller gave this function this data, to be called now.
            unsafe { deleter(data as *mut c_void) };
        }
    }
}

entry_points! {
    fn urContextCreate(
        count: u32, devices: In<ur_device_handle_t>, properties: In<ur_context_properties_t>,
        context: Out<ur_context_handle_t>
    ) {
        devices.get()?;
        check_flags(properties.optional().map_or(0, |given| given.flags), UR_CONTEXT_FLAG_TBD)?;
        // SAFETY: `count` is the list's length.
        context.create(|| Context::new(unsafe { devices.slice(count as usize) }?))
    }

    fn urContextRetain(context: ur_context_handle_t) {
        context.retain()
    }

    fn urContextRelease(context: ur_context_handle_t) {
        context.release()
    }

    fn urContextGetInfo(context: ur_context_handle_t, name: ur_context_info_t; info: Info) {
        let context = context.get()?;
        let devices = context.devices.iter().map(|device| device.handle());
        match name {
            UR_CONTEXT_INFO_NUM_DEVICES => info.value(devices.len() as u32),
            UR_CONTEXT_INFO_DEVICES => info.list(&devices.collect::<Vec<_>>()),
            UR_CONTEXT_INFO_REFERENCE_COUNT => info.value(context.owners()),
            UR_CONTEXT_INFO_USM_MEMCPY2D_SUPPORT => info.value(serves("urEnqueueUSMMemcpy2D")),
            UR_CONTEXT_INFO_USM_FILL2D_SUPPORT => info.value(serves("urEnqueueUSMFill2D")),
            _ => info.unknown(name),
        }
    }

    fn urContextSetExtendedDeleter(
        context: ur_context_handle_t, deleter: ur_context_extended_deleter_t, data: *mut c_void
    ) {
        context.get()?.deleters.lock().push((callable(deleter)?, data as usize));
        Ok(())
    }
}
