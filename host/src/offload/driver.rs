//! The core's [`Driver`] on liboffload. A stream is one of its queues, and a kernel one of its symbols.

use super::Offload;
use super::gpu::Turn::Quick;
use super::marker::{self, Marker};
use super::sys::*;
use crate::Address;
use crate::backend::*;

#[inline]
fn marker_of(mark: &Mark) -> &Marker {
    // SAFETY: the runtime passes only live markers, which `create_marker` made.
    unsafe { Marker::of(mark.marker) }
}

impl Driver for Offload {
    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::default();
        capabilities.compute_streams = 32;
        // NVIDIA's driver blocks its caller at about 1,024 pending entries. Each of liboffload's
        // events takes one, and a host function two.
        capabilities.stream_depth = 320;
        capabilities.default_stream = false;
        capabilities.timestamps = true;
        capabilities
    }

    fn create_stream(&self, _: &StreamSpec) -> DriverResult<RawStream> {
        self.gpu.take_queue().inspect(|queue| self.streams.lock().push(*queue))
    }

    fn destroy_stream(&self, stream: RawStream) {
        self.streams.lock().retain(|other| *other != stream);
        self.gpu.give_back(stream);
    }

    fn create_marker(&self, spec: MarkerSpec) -> DriverResult<RawMarker> {
        Ok(Marker::create(spec))
    }

    fn destroy_marker(&self, marker: RawMarker) {
        // SAFETY: `create_marker` made it, and the runtime has done with it.
        unsafe { Marker::take(marker) }.destroy(self.gpu);
    }

    fn record(&self, mark: &Mark) -> DriverResult {
        self.gpu.call(Quick, |api| marker_of(mark).record(api, mark.stream))
    }

    fn wait(&self, stream: RawStream, mark: &Mark) -> DriverResult {
        self.gpu.call(Quick, |api| marker_of(mark).hold(api, stream))
    }

    fn is_reached(&self, mark: &Mark) -> DriverResult<bool> {
        self.gpu.call(Quick, |api| marker_of(mark).is_reached(api))
    }

    fn is_idle(&self, stream: RawStream) -> DriverResult<bool> {
        let queue = stream.0 as ol_queue_handle_t;
        self.gpu.call(Quick, |api| {
            // SAFETY: queues are never destroyed, and the answer is a `bool`.
            answer(|n, out| unsafe { api.olGetQueueInfo(queue, OL_QUEUE_INFO_EMPTY, n, out) })
        })
    }

    #[inline]
    fn launch(&self, stream: RawStream, launch: &Launch<'_>) -> DriverResult {
        let axes = |[x, y, z]: [u32; 3]| ol_dimensions_t { x, y, z };
        let shape = ol_kernel_launch_size_args_t {
            Dimensions: 3,
            NumGroups: axes(launch.grid),
            GroupSize: axes(launch.block),
            DynSharedMemory: launch.local_bytes as usize,
        };
        let (queue, device, kernel) = (stream.0 as _, self.gpu.device(), launch.kernel.0 as _);
        let (args, bytes) = (launch.args.as_ptr().cast(), launch.args.len());
        // SAFETY: the arguments are copied before the call returns. Whoever launches a kernel
        // answers for what it does.
        self.gpu.call(Quick, |api| unsafe {
            api.olLaunchKernel(queue, device, kernel, args, bytes, &raw const shape)
        })
    }

    fn copy(&self, stream: RawStream, transfer: &Transfer) -> DriverResult {
        self.queue_copy(stream, transfer)
    }

    fn fill(&self, stream: RawStream, fill: &Fill<'_>) -> DriverResult {
        self.queue_fill(stream, fill)
    }

    fn reserve(&self, kind: MemoryKind, bytes: u64) -> DriverResult<Address> {
        self.gpu.allocate(kind, bytes)
    }

    fn release(&self, _: MemoryKind, address: Address, _: u64) {
        self.gpu.free(address);
    }
}

impl Timestamps for Offload {
    fn now_ns(&self) -> u64 {
        marker::now_ns()
    }

    fn span_ns(&self, start: &Mark, end: &Mark) -> DriverResult<(u64, u64)> {
        Ok((marker_of(start).reached_ns(), marker_of(end).reached_ns()))
    }
}
