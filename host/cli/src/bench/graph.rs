//! The driver's graphs, for baselines.

use std::ffi::c_uint;
use std::ptr::null_mut;

use anyhow::Result;

use super::raw::{Function, Handle, Owned, functions};

const CAPTURE_MODE_THREAD_LOCAL: c_uint = 1;

/// `CUDA_KERNEL_NODE_PARAMS_v1`.
#[repr(C)]
pub struct KernelNode {
    pub function: Function,
    pub grid: [c_uint; 3],
    pub block: [c_uint; 3],
    pub local_bytes: c_uint,
    pub params: *mut Handle,
    pub extra: *mut Handle,
}

/// `CUDA_MEMCPY3D`, of which only one field is ever changed.
#[repr(C)]
#[derive(Default)]
pub struct CopyNode {
    before: [u64; 17],
    pub dst: u64,
    after: [u64; 7],
}

functions!(Graphs {
    cuStreamBeginCapture_v2(stream: Handle, mode: c_uint);
    cuStreamEndCapture(stream: Handle, graph: *mut Handle);
    cuStreamGetCaptureInfo_v2(
        stream: Handle, status: *mut c_uint, id: *mut u64, graph: *mut Handle,
        newest: *mut *const Handle, count: *mut usize
    );
    cuGraphInstantiateWithFlags(executable: *mut Handle, graph: Handle, flags: u64);
    cuGraphMemcpyNodeGetParams(node: Handle, params: *mut CopyNode);
    cuGraphExecMemcpyNodeSetParams(
        executable: Handle, node: Handle, params: *const CopyNode, context: Handle
    );
    cuGraphExecKernelNodeSetParams(executable: Handle, node: Handle, params: *const KernelNode);
    cuGraphUpload(executable: Handle, stream: Handle);
    cuGraphLaunch(executable: Handle, stream: Handle);
    cuGraphExecDestroy(executable: Handle);
    cuGraphDestroy(graph: Handle);
});

/// What a stream has captured, ready to launch.
pub struct Graph {
    pub calls: Graphs,
    pub executable: Handle,
    source: Handle,
}

impl Graph {
    /// Captures what `work` queues on `stream`. It can ask for the node that it has just made.
    pub fn capture(
        stream: &Owned<Handle>,
        work: impl FnOnce(&dyn Fn() -> Result<Handle>) -> Result<()>,
    ) -> Result<Self> {
        let (calls, mut source, mut executable) = (Graphs::load()?, null_mut(), null_mut());
        let newest = || {
            let (mut status, mut nodes, mut count) = (0, std::ptr::null(), 0);
            let (status, nodes_out) = (&raw mut status, &raw mut nodes);
            // SAFETY: the stream is being captured, and the list lasts until its next call.
            unsafe {
                calls.cuStreamGetCaptureInfo_v2(
                    stream.raw,
                    status,
                    null_mut(),
                    null_mut(),
                    nodes_out,
                    &raw mut count,
                )?;
                anyhow::ensure!(count == 1, "a capture ends in {count} nodes");
                Ok(*nodes)
            }
        };
        // SAFETY: the stream and the graph are alive for each call.
        unsafe {
            calls.cuStreamBeginCapture_v2(stream.raw, CAPTURE_MODE_THREAD_LOCAL)?;
            let captured = work(&newest);
            captured.and(calls.cuStreamEndCapture(stream.raw, &raw mut source))?;
            calls.cuGraphInstantiateWithFlags(&raw mut executable, source, 0)?;
            // A graph that is rewritten before this runs slower ever after.
            calls.cuGraphUpload(executable, stream.raw)?;
        }
        Ok(Self { calls, executable, source })
    }

    /// # Safety
    /// Its memory is alive until its work has ended.
    #[inline]
    pub unsafe fn launch(&self, stream: &Owned<Handle>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.calls.cuGraphLaunch(self.executable, stream.raw) }
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: both are ours, and are not used again.
        let _ = unsafe {
            self.calls
                .cuGraphExecDestroy(self.executable)
                .and(self.calls.cuGraphDestroy(self.source))
        };
    }
}
