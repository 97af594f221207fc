//! Starting the driver, and its devices and contexts. Each device has the limits of an H100.

use std::ffi::{CStr, c_char, c_void};

use crate::code::{self, *};
use crate::state::{Call, FIRST_CONTEXT, Outcome, require};
use crate::table::{self, entry_points};

pub(crate) const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
pub(crate) const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];
pub(crate) const SHARED_BYTES: u32 = 48 * 1024;
pub(crate) const OPT_IN_SHARED_BYTES: u32 = 227 * 1024;
pub(crate) const HIGHEST_PRIORITY: i32 = -5;

/// The functions that came after CUDA 11.4, and when.
const NEWER: &[(&CStr, i32)] = &[(c"cuFuncGetParamInfo", 12_040), (c"cuFuncLoad", 12_040)];

pub(crate) fn index(call: &Call<'_>, device: i32) -> Outcome<usize> {
    usize::try_from(device)
        .ok()
        .filter(|index| *index < call.state.devices.len())
        .ok_or(INVALID_DEVICE)
}

entry_points!(
    #[needs(Nothing)]
    fn cuInit(call: &mut Call, flags: u32) -> Outcome {
        require(flags == 0)?;
        call.state.started = !call.state.devices.is_empty();
        if call.state.started { Ok(()) } else { Err(NO_DEVICE) }
    }

    #[needs(Nothing)]
    fn cuDriverGetVersion(call: &mut Call, version: &mut i32) -> Outcome {
        *version = call.instance.config.driver_version;
        Ok(())
    }

    #[needs(Nothing)]
    fn cuGetErrorName(_call: &mut Call, error: i32, name: &mut *const u8) -> Outcome {
        *name = code::describe(error).ok_or(INVALID_VALUE)?.0.as_ptr();
        Ok(())
    }

    #[needs(Nothing)]
    fn cuGetErrorString(_call: &mut Call, error: i32, text: &mut *const u8) -> Outcome {
        *text = code::describe(error).ok_or(INVALID_VALUE)?.1.as_ptr();
        Ok(())
    }

    #[needs(Nothing)]
    fn cuGetProcAddress(
        call: &mut Call,
        name: *const c_char,
        function: &mut *const c_void,
        version: i32,
        _flags: u64,
    ) -> Outcome {
        // SAFETY: the caller passes a C string.
        let name = unsafe { CStr::from_ptr(name) };
        require(version <= call.instance.config.driver_version)?;
        let too_early = NEWER.iter().any(|(newer, since)| *newer == name && version < *since);
        *function = if too_early { std::ptr::null() } else { table::resolve(call.instance, name) };
        Ok(())
    }

    #[needs(Start)]
    fn cuDeviceGetCount(call: &mut Call, count: &mut i32) -> Outcome {
        *count = call.state.devices.len() as i32;
        Ok(())
    }

    #[needs(Start)]
    fn cuDeviceGet(call: &mut Call, device: &mut i32, ordinal: i32) -> Outcome {
        *device = index(call, ordinal)? as i32;
        Ok(())
    }

    #[needs(Start)]
    fn cuDeviceGetName(call: &mut Call, name: *mut u8, bytes: i32, device: i32) -> Outcome {
        let text = format!("Test double {}\0", index(call, device)?);
        require(bytes >= text.len() as i32)?;
        // SAFETY: the caller has room for `bytes`.
        unsafe { name.copy_from(text.as_ptr(), text.len()) };
        Ok(())
    }

    #[needs(Start)]
    fn cuDeviceGetAttribute(
        call: &mut Call,
        value: &mut u32,
        attribute: u32,
        device: i32,
    ) -> Outcome {
        index(call, device)?;
        let config = &call.instance.config;
        *value = match attribute {
            1 => MAX_BLOCK[0],
            2..=4 => MAX_BLOCK[attribute as usize - 2],
            5..=7 => MAX_GRID[attribute as usize - 5],
            8 => SHARED_BYTES,
            10 => 32, // WARP_SIZE
            11 => config.max_pitch_bytes as u32,
            12 => 65_536, // MAX_REGISTERS_PER_BLOCK
            16 => 132,    // MULTIPROCESSOR_COUNT
            39 => 2048,   // MAX_THREADS_PER_MULTIPROCESSOR
            41 => 1,      // UNIFIED_ADDRESSING
            75 => 9,      // COMPUTE_CAPABILITY_MAJOR
            76 => 0,      // COMPUTE_CAPABILITY_MINOR
            89 => config.concurrent_managed_access.into(),
            91 => config.reaches_registered.into(),
            97 => OPT_IN_SHARED_BYTES,
            9 => 65_536,                // TOTAL_CONSTANT_MEMORY
            13 => 1_980_000,            // CLOCK_RATE
            33 => 0x3b + device as u32, // PCI_BUS_ID
            36 => 2_619_000,            // MEMORY_CLOCK_RATE
            37 => 5120,                 // GLOBAL_MEMORY_BUS_WIDTH
            38 => 50 << 20,             // L2_CACHE_SIZE
            // INTEGRATED, the PCI slot and domain, host atomics and pageable access.
            18 | 34 | 50 | 86 | 88 => 0,
            // ECC, cooperative launch, virtual memory, pools and clusters.
            32 | 95 | 102 | 115 | 120 => 1,
            _ => crate::textures::attribute(attribute).ok_or(INVALID_VALUE)?,
        };
        Ok(())
    }

    #[needs(Start)]
    fn cuDeviceGetUuid(call: &mut Call, uuid: &mut [u8; 16], device: i32) -> Outcome {
        *uuid = [0xd0 + index(call, device)? as u8; 16];
        Ok(())
    }

    #[needs(Start)]
    fn cuDeviceTotalMem_v2(call: &mut Call, bytes: &mut usize, device: i32) -> Outcome {
        index(call, device)?;
        *bytes = call.instance.config.memory_bytes;
        Ok(())
    }

    #[needs(Start)]
    fn cuDevicePrimaryCtxRetain(call: &mut Call, context: &mut u64, device: i32) -> Outcome {
        let device = index(call, device)?;
        if call.state.devices[device].references == 0 {
            call.check_no_capture()?;
        }
        call.state.devices[device].references += 1;
        *context = FIRST_CONTEXT + device as u64;
        Ok(())
    }

    #[needs(Release)]
    fn cuDevicePrimaryCtxRelease_v2(call: &mut Call, device: i32) -> Outcome {
        call.device = index(call, device)?;
        if call.state.devices[call.device].references == 1 {
            call.check_no_capture()?;
        }
        call.wait_before_free();
        let device = &mut call.state.devices[call.device];
        match device.references {
            0 => return Err(call.misuse(INVALID_CONTEXT, "the context is not retained")),
            _ => device.references -= 1,
        }
        if device.references == 0 && device.fault.take().is_some() {
            call.drop_queued_work();
        }
        Ok(())
    }

    #[needs(Start)]
    fn cuCtxGetCurrent(call: &mut Call, context: &mut u64) -> Outcome {
        *context = call.state.this_thread().contexts.last().copied().unwrap_or(0);
        Ok(())
    }

    #[needs(Start)]
    fn cuCtxSetCurrent(call: &mut Call, context: u64) -> Outcome {
        let stack = &mut call.state.this_thread().contexts;
        stack.pop();
        stack.extend((context != 0).then_some(context));
        Ok(())
    }

    #[needs(Context)]
    fn cuCtxGetStreamPriorityRange(
        _call: &mut Call,
        least: &mut i32,
        greatest: &mut i32,
    ) -> Outcome {
        (*least, *greatest) = (0, HIGHEST_PRIORITY);
        Ok(())
    }

    #[needs(Wait)]
    fn cuCtxSynchronize(call: &mut Call) -> Outcome {
        call.use_every_stream()?;
        call.wait_for_device()
    }

    #[needs(Start)]
    fn cuThreadExchangeStreamCaptureMode(call: &mut Call, mode: &mut u32) -> Outcome {
        require(*mode <= 2)?;
        std::mem::swap(mode, &mut call.state.this_thread().capture_mode);
        Ok(())
    }
);
