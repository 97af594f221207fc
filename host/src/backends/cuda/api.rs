//! The table of driver functions, through which every CUDA call goes, and the ways to fill it.
//!
//! An exported function must exist in CUDA 11.4, which `cust_raw` binds. Any other goes under
//! `newer`, with the version that brought it.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr::null_mut;

use super::declare::c_functions;
use super::status::{check, is, missing};
use super::sys::*;
use super::texture_sys::*;
use crate::backend::{DriverError, DriverResult};
pub(crate) use crate::backends::vendor::nvrtc::Version;
pub(crate) use crate::backends::vendor::{not_available, output, symbol};
use crate::{Error, Result};

/// The oldest driver that we run on.
const OLDEST_DRIVER: Version = Version(12_000);

c_functions! {
    /// The driver's entry points.
    struct Api -> CUresult, checked by check;
    exported {
        cuInit(flags: c_uint);
        cuDriverGetVersion(version: *mut c_int);
        cuGetErrorName(error: CUresult, name: *mut *const c_char);
        cuGetErrorString(error: CUresult, text: *mut *const c_char);
        cuGetProcAddress(
            name: *const c_char, function: *mut *mut c_void, version: c_int, flags: cuuint64_t
        );

        cuDeviceGetCount(count: *mut c_int);
        cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
        cuDeviceGetName(name: *mut c_char, bytes: c_int, device: CUdevice);
        cuDeviceGetAttribute(value: *mut c_int, attribute: CUdevice_attribute, device: CUdevice);
        cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice);
        cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
        cuDevicePrimaryCtxRelease_v2(device: CUdevice);

        cuCtxGetCurrent(context: *mut CUcontext);
        cuCtxSetCurrent(context: CUcontext);
        cuCtxGetStreamPriorityRange(least: *mut c_int, greatest: *mut c_int);
        cuCtxGetLimit(value: *mut usize, limit: CUlimit);
        cuCtxSetLimit(limit: CUlimit, value: usize);
        cuCtxSynchronize();
        cuThreadExchangeStreamCaptureMode(mode: *mut CUstreamCaptureMode);

        cuStreamCreateWithPriority(stream: *mut CUstream, flags: c_uint, priority: c_int);
        cuStreamDestroy_v2(stream: CUstream);
        cuStreamGetCtx(stream: CUstream, context: *mut CUcontext);
        cuStreamIsCapturing(stream: CUstream, status: *mut CUstreamCaptureStatus);
        cuStreamQuery(stream: CUstream);
        cuStreamSynchronize(stream: CUstream);
        cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: c_uint);

        cuEventCreate(event: *mut CUevent, flags: c_uint);
        cuEventDestroy_v2(event: CUevent);
        cuEventRecord(event: CUevent, stream: CUstream);
        cuEventQuery(event: CUevent);
        cuEventSynchronize(event: CUevent);
        cuEventElapsedTime(milliseconds: *mut f32, start: CUevent, end: CUevent);

        cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
        cuMemAlloc_v2(address: *mut CUdeviceptr, bytes: usize);
        cuMemAllocManaged(address: *mut CUdeviceptr, bytes: usize, flags: c_uint);
        cuMemFree_v2(address: CUdeviceptr);
        cuMemHostAlloc(pointer: *mut *mut c_void, bytes: usize, flags: c_uint);
        cuMemFreeHost(pointer: *mut c_void);
        cuPointerGetAttributes(
            count: c_uint, attributes: *mut CUpointer_attribute, values: *mut *mut c_void,
            address: CUdeviceptr
        );
        cuMemcpyAsync(dst: CUdeviceptr, src: CUdeviceptr, bytes: usize, stream: CUstream);
        cuMemcpy2DAsync_v2(copy: *const CUDA_MEMCPY2D, stream: CUstream);
        cuMemsetD8Async(dst: CUdeviceptr, value: u8, count: usize, stream: CUstream);
        cuMemsetD16Async(dst: CUdeviceptr, value: u16, count: usize, stream: CUstream);
        cuMemsetD32Async(dst: CUdeviceptr, value: c_uint, count: usize, stream: CUstream);

        cuMemPrefetchAsync(address: CUdeviceptr, bytes: usize, to: CUdevice, stream: CUstream);
        cuMemAdvise(address: CUdeviceptr, bytes: usize, advice: CUmem_advise, device: CUdevice);
        cuMemHostRegister_v2(pointer: *mut c_void, bytes: usize, flags: c_uint);
        cuMemHostUnregister(pointer: *mut c_void);
        cuDeviceGetP2PAttribute(
            value: *mut c_int, attribute: CUdevice_P2PAttribute, from: CUdevice, to: CUdevice
        );
        cuCtxEnablePeerAccess(peer: CUcontext, flags: c_uint);
        cuCtxDisablePeerAccess(peer: CUcontext);

        cuMemGetAllocationGranularity(
            bytes: *mut usize, memory: *const CUmemAllocationProp,
            which: CUmemAllocationGranularity_flags
        );
        cuMemAddressReserve(
            address: *mut CUdeviceptr, bytes: usize, align: usize, near: CUdeviceptr, flags: u64
        );
        cuMemAddressFree(address: CUdeviceptr, bytes: usize);
        cuMemCreate(handle: *mut u64, bytes: usize, memory: *const CUmemAllocationProp, flags: u64);
        cuMemRelease(handle: u64);
        cuMemMap(address: CUdeviceptr, bytes: usize, offset: usize, handle: u64, flags: u64);
        cuMemUnmap(address: CUdeviceptr, bytes: usize);
        cuMemSetAccess(address: CUdeviceptr, bytes: usize, map: *const CUmemAccessDesc, count: usize);
        cuMemGetAccess(flags: *mut u64, location: *const CUmemLocation, address: CUdeviceptr);

        cuMemPoolCreate(pool: *mut CUmemoryPool, properties: *const CUmemPoolProps);
        cuMemPoolDestroy(pool: CUmemoryPool);
        cuMemPoolTrimTo(pool: CUmemoryPool, keep_bytes: usize);
        cuMemPoolGetAttribute(pool: CUmemoryPool, attribute: CUmemPool_attribute, value: *mut c_void);
        cuMemPoolSetAttribute(pool: CUmemoryPool, attribute: CUmemPool_attribute, value: *mut c_void);
        cuMemPoolGetAccess(
            flags: *mut CUmemAccess_flags, pool: CUmemoryPool, location: *mut CUmemLocation
        );
        cuMemPoolSetAccess(pool: CUmemoryPool, map: *const CUmemAccessDesc, count: usize);
        cuMemPoolExportToShareableHandle(
            handle: *mut c_void, pool: CUmemoryPool, form: CUmemAllocationHandleType, flags: u64
        );
        cuMemAllocFromPoolAsync(
            address: *mut CUdeviceptr, bytes: usize, pool: CUmemoryPool, stream: CUstream
        );
        cuMemFreeAsync(address: CUdeviceptr, stream: CUstream);

        cuArray3DCreate_v2(array: *mut CUarray, shape: *const CUDA_ARRAY3D_DESCRIPTOR);
        cuArrayDestroy(array: CUarray);
        cuMipmappedArrayCreate(
            mipmap: *mut CUmipmappedArray, shape: *const CUDA_ARRAY3D_DESCRIPTOR, levels: c_uint
        );
        cuMipmappedArrayGetLevel(array: *mut CUarray, mipmap: CUmipmappedArray, level: c_uint);
        cuMipmappedArrayDestroy(mipmap: CUmipmappedArray);
        cuTexObjectCreate(
            texture: *mut u64, resource: *const CUDA_RESOURCE_DESC, settings: *const CUDA_TEXTURE_DESC,
            view: *const CUDA_RESOURCE_VIEW_DESC
        );
        cuTexObjectDestroy(texture: u64);
        cuSurfObjectCreate(surface: *mut u64, resource: *const CUDA_RESOURCE_DESC);
        cuSurfObjectDestroy(surface: u64);
        cuMemcpy3DAsync_v2(copy: *const CUDA_MEMCPY3D, stream: CUstream);

        cuModuleLoadDataEx(
            module: *mut CUmodule, image: *const c_void,
            count: c_uint, options: *mut CUjit_option, values: *mut *mut c_void
        );
        cuModuleGetGlobal_v2(
            address: *mut CUdeviceptr, bytes: *mut usize, module: CUmodule, name: *const c_char
        );
        cuLinkCreate_v2(
            count: c_uint, options: *mut CUjit_option, values: *mut *mut c_void,
            state: *mut CUlinkState
        );
        cuLinkAddData_v2(
            state: CUlinkState, kind: CUjitInputType, data: *mut c_void, bytes: usize,
            name: *const c_char, count: c_uint, options: *mut CUjit_option, values: *mut *mut c_void
        );
        cuLinkComplete(state: CUlinkState, cubin: *mut *mut c_void, bytes: *mut usize);
        cuLinkDestroy(state: CUlinkState);
        cuOccupancyMaxActiveBlocksPerMultiprocessor(
            blocks: *mut c_int, function: CUfunction, block: c_int, shared_bytes: usize
        );
        cuModuleUnload(module: CUmodule);
        cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
        cuFuncGetAttribute(value: *mut c_int, attribute: CUfunction_attribute, function: CUfunction);
        cuFuncSetAttribute(function: CUfunction, attribute: CUfunction_attribute, value: c_int);
        cuOccupancyMaxPotentialBlockSize(
            grid: *mut c_int, block: *mut c_int, function: CUfunction,
            shared_for_block: CUoccupancyB2DSize, shared_bytes: usize, block_limit: c_int
        );
        cuLaunchKernel(
            function: CUfunction,
            grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
            block_x: c_uint, block_y: c_uint, block_z: c_uint,
            shared_bytes: c_uint, stream: CUstream, params: *mut *mut c_void, extra: *mut *mut c_void
        );
        cuLaunchHostFunc(stream: CUstream, function: CUhostFn, data: *mut c_void);

        cuGraphCreate(graph: *mut CUgraph, flags: c_uint);
        cuGraphDestroy(graph: CUgraph);
        cuGraphAddEventRecordNode(
            node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize,
            event: CUevent
        );
        cuGraphAddEmptyNode(
            node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize
        );
        cuGraphAddChildGraphNode(
            node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize,
            child: CUgraph
        );
        cuGraphAddMemcpyNode(
            node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize,
            params: *const CUDA_MEMCPY3D, context: CUcontext
        );
        cuGraphAddMemsetNode(
            node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize,
            params: *const CUDA_MEMSET_NODE_PARAMS, context: CUcontext
        );
        cuGraphClone(clone: *mut CUgraph, graph: CUgraph);
        cuStreamBeginCapture_v2(stream: CUstream, mode: CUstreamCaptureMode);
        cuStreamEndCapture(stream: CUstream, graph: *mut CUgraph);
        cuGraphInstantiateWithFlags(exec: *mut CUgraphExec, graph: CUgraph, flags: u64);
        cuGraphExecEventRecordNodeSetEvent(exec: CUgraphExec, node: CUgraphNode, event: CUevent);
        cuGraphUpload(exec: CUgraphExec, stream: CUstream);
        cuGraphLaunch(exec: CUgraphExec, stream: CUstream);
        cuGraphExecDestroy(exec: CUgraphExec);
    }
    newer {
        12040 cuFuncGetParamInfo(
            function: CUfunction, index: usize, offset: *mut usize, bytes: *mut usize
        );
        12030 cuFuncGetName(name: *mut *const c_char, function: CUfunction);
        12040 cuModuleGetFunctionCount(count: *mut c_uint, module: CUmodule);
        12040 cuModuleEnumerateFunctions(functions: *mut CUfunction, count: c_uint, module: CUmodule);
        11060 cuLaunchKernelEx(
            config: *const CUlaunchConfig, function: CUfunction, params: *mut *mut c_void,
            extra: *mut *mut c_void
        );
        11070 cuOccupancyMaxActiveClusters(
            clusters: *mut c_int, function: CUfunction, config: *const CUlaunchConfig
        );
        12040 cuFuncLoad(function: CUfunction);
        11040 cuDeviceGetUuid(uuid: *mut CUuuid, device: CUdevice);
        12000 cuGraphAddKernelNode(
            node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize,
            params: *const CUDA_KERNEL_NODE_PARAMS_v2
        );
        10000 cuGraphGetNodes(graph: CUgraph, nodes: *mut CUgraphNode, count: *mut usize);
        10000 cuGraphGetEdges(
            graph: CUgraph, from: *mut CUgraphNode, to: *mut CUgraphNode, count: *mut usize
        );
        10000 cuGraphNodeGetType(node: CUgraphNode, kind: *mut CUgraphNodeType);
        11000 cuGraphKernelNodeGetAttribute(
            node: CUgraphNode, id: CUlaunchAttributeID, value: *mut CUlaunchAttributeValue
        );
        12000 cuGraphKernelNodeGetParams(node: CUgraphNode, params: *mut CUDA_KERNEL_NODE_PARAMS_v2);
        12000 cuGraphExecKernelNodeSetParams(
            exec: CUgraphExec, node: CUgraphNode, params: *const CUDA_KERNEL_NODE_PARAMS_v2
        );
    }
    #[cfg(feature = "linked")]
    linked through cust_raw;
}

impl Api {
    /// The machine's driver, started. It stays loaded, since its threads outlive any device.
    pub(crate) fn system() -> Result<Self> {
        static SYSTEM: std::sync::OnceLock<Result<Api>> = std::sync::OnceLock::new();
        #[cfg(feature = "linked")]
        // SAFETY: the linker bound each name to the driver's function.
        let start = || unsafe { Self::start(&linked) };
        #[cfg(not(feature = "linked"))]
        let start = || Self::load(if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" });
        SYSTEM.get_or_init(start).clone()
    }

    /// Loads and starts the driver in the library `name`.
    #[cfg(any(test, not(feature = "linked")))]
    pub(crate) fn load(name: &str) -> Result<Self> {
        // SAFETY: the driver's initialisers ask nothing of the program.
        let library = unsafe { libloading::Library::new(name) }.map_err(|error| {
            let cause = std::error::Error::source(&error).unwrap_or(&error);
            not_available(format!(
                "the CUDA driver {name} could not be loaded ({cause}): install NVIDIA's driver, \
                 or give this container access to the GPU"
            ))
        })?;
        let library = std::mem::ManuallyDrop::new(library);
        // SAFETY: these are the driver's own exports, and it is never unloaded.
        unsafe { Self::start(&|name| symbol(&library, name)) }
    }

    /// Fills the table from `resolve` and starts the driver, or says why it cannot be used.
    ///
    /// # Safety
    /// `resolve` gives null, or the function of that name, which stays valid.
    pub(crate) unsafe fn start(resolve: &dyn Fn(&CStr) -> *const c_void) -> Result<Self> {
        let newer = |api: &Self, name: &CStr, version| {
            let flags = CU_GET_PROC_ADDRESS_LEGACY_STREAM;
            // SAFETY: the name is a C string, and the call needs no context.
            output(|out| unsafe { api.cuGetProcAddress(name.as_ptr(), out, version, flags) })
                .unwrap_or(null_mut())
                .cast_const()
        };
        // SAFETY: the caller vouches for `resolve`, and the driver for `cuGetProcAddress`.
        let api = unsafe { Self::fill(resolve, &newer) }.map_err(|name| {
            not_available(format!(
                "the CUDA driver lacks {name}: update it to one for CUDA {OLDEST_DRIVER} or later"
            ))
        })?;
        let version = api.version().map_err(|error| api.cannot_start(error))?;
        if version < OLDEST_DRIVER {
            return Err(not_available(format!(
                "the driver is for CUDA {version}: update it to one for CUDA {OLDEST_DRIVER} or later"
            )));
        }
        super::fork::watch();
        // SAFETY: 0 is the only legal flag word.
        unsafe { api.cuInit(0) }.map_err(|error| api.cannot_start(error))?;
        crate::base::exit::park_before_the_driver_goes();
        Ok(api)
    }

    /// The newest CUDA that the driver supports.
    pub(crate) fn version(&self) -> DriverResult<Version> {
        // SAFETY: the call only writes its output.
        output(|out| unsafe { self.cuDriverGetVersion(out) }).map(Version)
    }

    /// The number of devices, which is never 0.
    pub(crate) fn device_count(&self) -> Result<usize> {
        // SAFETY: the call only writes its output.
        match output(|out| unsafe { self.cuDeviceGetCount(out) }) {
            Ok(count @ 1..) => Ok(count as usize),
            Ok(_) => Err(no_device()),
            Err(error) => Err(self.cannot_start(error)),
        }
    }

    /// Whether both tables lead to one driver, whose handles and addresses they then share.
    pub(crate) fn same_driver(&self, other: &Self) -> bool {
        self.cuInit as usize == other.cuInit as usize
    }

    fn cannot_start(&self, error: DriverError) -> Error {
        if let Some(forked) = super::fork::explanation() {
            not_available(forked)
        } else if is(error, CUDA_ERROR_STUB_LIBRARY) {
            not_available(
                "the CUDA library that was found is the toolkit's stub, which is only for linking: \
                 install NVIDIA's driver, and take the stubs folder off the library path",
            )
        } else if is(error, CUDA_ERROR_NO_DEVICE) {
            no_device()
        } else if is(error, CUDA_ERROR_INVALID_DEVICE) {
            not_available(format!(
                "the CUDA driver refused its list of devices{}: CUDA_VISIBLE_DEVICES must name \
                 each GPU only once",
                visible_devices()
            ))
        } else {
            let cause = self.error(error);
            not_available(format!(
                "the CUDA driver did not start ({cause}){}: see what nvidia-smi says",
                visible_devices()
            ))
        }
    }
}

fn no_device() -> Error {
    not_available(format!(
        "the CUDA driver found no device{}: check that nvidia-smi lists one, and that \
         CUDA_VISIBLE_DEVICES does not hide it",
        visible_devices()
    ))
}

/// A clause that gives the value of `CUDA_VISIBLE_DEVICES`, if it is set. The driver ignores its
/// first entry that names no GPU, and all that follow.
pub(crate) fn visible_devices() -> String {
    let value = std::env::var_os("CUDA_VISIBLE_DEVICES");
    value.map(|value| format!(", with CUDA_VISIBLE_DEVICES={value:?}")).unwrap_or_default()
}
