//! One opened CUDA device: its limits, and the calls that may block.

use std::ffi::{c_int, c_void};
use std::sync::{Arc, OnceLock};

use super::api::{Api, Version, output};
use super::builder::Builder;
use super::context::Context;
use super::fill::FillKernel;
use super::hardware;
use super::host_call::HostCalls;
use super::listed::{Listed, attribute, cannot_open};
use super::module::Module;
use super::printing::Printing;
use super::status::log_failure;
use super::sys::*;
use crate::backend::*;
use crate::backends::vendor::clock::Clock;
use crate::base::locks::BackendMutex as Mutex;
use crate::{DeviceInfo, MemoryInfo, Result, Source};

/// The CUDA back end. It must never be public: its safe methods trust raw handles and addresses.
pub(crate) struct Cuda {
    pub(crate) context: Arc<Context>,
    pub(crate) clock: Clock<Context>,
    pub(super) fill_kernel: OnceLock<FillKernel>,
    /// The numbers of the lowest and the highest stream priority.
    pub(crate) priorities: (c_int, c_int),
    pub(crate) max_pitch_bytes: u64,
    /// Whether kernels find ordinary memory that was pinned at the host's address.
    pub(crate) reaches_registered: bool,
    /// Ten times the major compute capability, plus the minor: 90 for `sm_90`.
    pub(crate) architecture: u32,
    pub(crate) version: Version,
    /// The event by which a stream of another device follows one of ours.
    bridge: Mutex<Option<RawMarker>>,
    /// Streams for native commands to be captured on, while none is.
    pub(crate) capture_streams: Mutex<Vec<RawStream>>,
    /// How many parameters each captured kernel had when it was last seen.
    pub(super) param_counts: Mutex<rustc_hash::FxHashMap<RawKernel, usize>>,
    pub(super) builder: Builder,
    pub(crate) printing: Printing,
    /// The stream on which device memory is freed.
    pub(crate) freeing: Option<RawStream>,
    pub(super) texture_limits: OnceLock<crate::hal::texture::Limits>,
    host_calls: HostCalls,
    info: DeviceInfo,
}

impl Cuda {
    /// Opens device `ordinal` of the driver behind `api`, with room for up to `streams`.
    pub(crate) fn open(api: Api, ordinal: usize, streams: usize) -> Result<Self> {
        crate::base::role::may_call_driver("open a GPU")?;
        let listed = Listed::read(api, ordinal)?;
        let mut cuda = Self::retain(listed).map_err(|error| cannot_open(&api, ordinal, error))?;
        // Loading may wait for the device, which a fill should not. But a driver whose PTX compiler
        // is absent still runs cubins, so a failure is left for a fill to meet again and report.
        cuda.make_room_for_streams(streams);
        let _ = cuda.load_fill_kernel();
        cuda.freeing = cuda.stream_for_frees();
        cuda.prepare_to_flush_prints().map_err(|error| api.error(error))?;
        Ok(cuda)
    }

    /// The driver grows its tables about every 40th stream, waits for the whole device to do so,
    /// and keeps the room. Growing them now spares a submit that wait, under a queue's lock.
    fn make_room_for_streams(&self, count: usize) {
        // A stream's room is about half a MiB, so this takes at most a five-hundredth of the card.
        let count = count.min((self.info.memory_bytes >> 28) as usize);
        let Ok(cuda) = self.context.enter() else { return };
        let make = |_| {
            // SAFETY: the call only writes its output.
            output(|out| unsafe { cuda.cuStreamCreateWithPriority(out, CU_STREAM_NON_BLOCKING, 0) })
                .ok()
        };
        for stream in (0..count).map_while(make).collect::<Vec<_>>() {
            // SAFETY: nothing else has seen the stream.
            log_failure(unsafe { cuda.cuStreamDestroy_v2(stream) });
        }
    }

    fn retain(listed: Listed) -> DriverResult<Self> {
        let Listed { api, device, version, architecture, info } = listed;
        let get = |name| attribute(&api, device, name);
        let context = Arc::new(Context::retain(api, device)?);
        let (mut low, mut high) = (0, 0);
        // SAFETY: the call only writes its outputs.
        unsafe { context.enter()?.cuCtxGetStreamPriorityRange(&raw mut low, &raw mut high) }?;
        Ok(Self {
            max_pitch_bytes: get(CU_DEVICE_ATTRIBUTE_MAX_PITCH)?.into(),
            reaches_registered: get(CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM)?
                != 0,
            clock: Clock::new(Arc::clone(&context)),
            context,
            fill_kernel: OnceLock::new(),
            priorities: (low, high),
            architecture,
            version,
            bridge: Mutex::new(None),
            capture_streams: Mutex::default(),
            param_counts: Mutex::default(),
            builder: Builder::default(),
            printing: Printing::default(),
            freeing: None,
            texture_limits: OnceLock::new(),
            host_calls: HostCalls::default(),
            info,
        })
    }

    /// Says that other code has a stream that we use, and so may capture it. From now on our calls
    /// look for a capture on their stream.
    pub(crate) fn note_shared_stream(&self) {
        self.context.note_shared();
    }

    /// Holds later work on `stream` until the present recording of `event`, which may be of any
    /// context, is reached.
    pub(crate) fn wait_foreign_event(&self, stream: RawStream, event: RawMarker) -> DriverResult {
        let cuda = self.context.enter()?;
        // SAFETY: the runtime passes only live streams and events.
        unsafe { cuda.cuStreamWaitEvent(cuda.uncaptured(stream)?, event.0 as CUevent, 0) }
    }

    pub(crate) fn target(&self) -> super::nvrtc::Target {
        super::nvrtc::Target { driver: self.version, architecture: self.architecture }
    }

    /// The primary context, as a `CUcontext`.
    pub(crate) fn context(&self) -> *mut c_void {
        self.context.raw().cast()
    }

    /// Whether `stream`, which must be live, is of our context. The default streams always are.
    pub(crate) fn owns_stream(&self, stream: RawStream) -> DriverResult<bool> {
        // To ask about the legacy stream is to use it, which can spoil a capture.
        if stream.0 == CU_STREAM_LEGACY {
            return Ok(true);
        }
        let cuda = self.context.enter()?;
        // SAFETY: the caller vouches for the stream.
        let owner = output(|out| unsafe { cuda.cuStreamGetCtx(stream.0 as CUstream, out) })?;
        Ok(owner == self.context.raw())
    }

    /// For a command of several calls, of which a later one failed: waits out the earlier ones.
    /// A captured stream refuses, but then they are not running.
    pub(crate) fn drain(&self, stream: RawStream) {
        let _ = self.sync_stream(stream);
    }

    /// Holds later work on `follower`, a stream of `other`, until `stream` gets to where it is now.
    fn lead(&self, stream: RawStream, other: &Self, follower: RawStream) -> DriverResult {
        // A wait binds to the recording of the moment, so one event serves every copy in turn.
        let mut bridge = self.bridge.lock();
        let event = match *bridge {
            Some(event) => event,
            None => *bridge.insert(self.create_marker(MarkerSpec::default())?),
        };
        let cuda = self.context.enter()?;
        // SAFETY: the event is ours, and the runtime passes only live streams.
        unsafe { cuda.cuEventRecord(event.0 as CUevent, cuda.uncaptured(stream)?) }?;
        other.wait_foreign_event(follower, event)
    }
}

// SAFETY: under unified addressing, pinned and managed addresses are host pointers and copies take
// host pointers. Work is reported done only on the driver's word, and a fault stops the context.
unsafe impl Backend for Cuda {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn hardware(&self) -> DriverResult<crate::Hardware> {
        hardware::read(&self.context.api, self.context.device, self.architecture)
    }

    fn memory(&self) -> DriverResult<MemoryInfo> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the call only writes its outputs.
        unsafe { self.context.enter()?.cuMemGetInfo_v2(&raw mut free, &raw mut total) }?;
        Ok(MemoryInfo { free_bytes: free as u64, total_bytes: total as u64 })
    }

    fn describe(&self, error: DriverError) -> Option<String> {
        self.context.api.describe(error)
    }

    fn sync_stream(&self, stream: RawStream) -> DriverResult {
        let result = self.context.enter().and_then(|cuda| {
            // SAFETY: the runtime passes only live streams.
            unsafe { cuda.cuStreamSynchronize(cuda.uncaptured(stream)?) }
        });
        if result.is_err_and(|error| error.kind == DriverErrorKind::Fault) {
            // A fault stops the device, but not a closure that has begun.
            self.host_calls.wait_for_running();
        }
        result
    }

    fn sync_mark(&self, mark: &Mark) -> DriverResult {
        // SAFETY: the runtime passes only live markers.
        unsafe { self.context.enter()?.cuEventSynchronize(mark.marker.0 as CUevent) }
    }

    fn call_host(&self, stream: RawStream, call: HostCall) -> DriverResult {
        let cuda = self.context.enter()?;
        // A graph could replay the call, and a closure runs once.
        let stream = cuda.uncaptured(stream)?;
        self.host_calls.queue(call, |function, ticket| {
            // SAFETY: the stream is live, and the function takes any ticket at any time.
            unsafe { cuda.cuLaunchHostFunc(stream, function, ticket) }
        })
    }

    /// The driver blocks its caller after 57 pairs of a launch and a host function.
    fn host_call_places(&self) -> u32 {
        18
    }

    fn chains(&self) -> Option<&dyn Chains> {
        Some(self)
    }

    fn as_launches(&self) -> Option<&dyn AsLaunches> {
        Some(self)
    }

    fn cheap_pattern_bytes(&self) -> u64 {
        self.fill_kernel.get().map_or(0, |_| super::Helpers::CHEAP_PATTERN_BYTES)
    }

    fn debugger(&self) -> Option<Debugger> {
        super::tools::debugger()
    }

    fn graphs(&self) -> Option<&dyn Graphs> {
        Some(self)
    }

    fn stopwatch(&self) -> Option<&dyn Stopwatch> {
        Some(&self.clock)
    }

    fn shares_streams(&self) -> bool {
        true
    }

    fn enter(&self, work: &mut dyn FnMut()) -> DriverResult {
        let _current = self.context.enter_for_other_code()?;
        work();
        Ok(())
    }

    fn launch_grouped(
        &self,
        stream: RawStream,
        launch: &Launch<'_>,
        grouping: Grouping,
    ) -> DriverResult {
        self.queue_grouped(stream, launch, grouping)
    }

    fn load(&self, source: &Source) -> Result<Box<dyn LoadedModule>> {
        Module::build(self, source)
    }

    fn staging_direction(&self, transfer: &Transfer) -> Option<Direction> {
        self.pageable_direction(transfer)
    }

    fn is_ordinary(&self, address: crate::Address) -> bool {
        // An address that the driver fails to place may be ordinary.
        !matches!(self.kind_at(address), Ok(Some(_)))
    }

    fn copy_pinned(&self, stream: RawStream, transfer: &Transfer) -> DriverResult {
        if self.reaches_registered || self.is_within_pinned(transfer) {
            return self.copy_by_kernel(stream, transfer);
        }
        // Another library has registered a side, which our kernel would not find.
        self.copy(stream, transfer)
    }

    fn copy_planes(&self, stream: RawStream, planes: &[Transfer]) -> DriverResult<bool> {
        self.queue_planes(stream, planes)
    }

    fn copy_with_peer(
        &self,
        stream: RawStream,
        peer: &dyn Backend,
        peer_stream: RawStream,
        transfer: &Transfer,
    ) -> DriverResult<bool> {
        let Some(peer) = self.sibling(peer) else { return Ok(false) };
        peer.lead(peer_stream, self, stream)?;
        self.copy(stream, transfer)?;
        self.lead(stream, peer, peer_stream).inspect_err(|_| self.drain(stream))?;
        Ok(true)
    }

    fn hints(&self) -> Option<&dyn Hints> {
        Some(self)
    }

    fn pinning(&self) -> Option<&dyn Pinning> {
        Some(self)
    }

    fn peers(&self) -> Option<&dyn Peers> {
        Some(self)
    }

    fn virtual_memory(&self) -> Option<&dyn VirtualMemory> {
        Some(self)
    }

    fn native_pools(&self) -> Option<&dyn NativePools> {
        Some(self)
    }

    fn limits(&self) -> Option<&dyn Limits> {
        Some(self)
    }

    fn textures(&self) -> Option<&dyn Textures> {
        Some(self)
    }

    fn allocation_at(&self, address: crate::Address) -> Option<crate::AllocationInfo> {
        self.range_at(address)
    }

    fn is_within_pinned(&self, transfer: &Transfer) -> bool {
        self.has_pinned_sides(transfer)
    }

    fn release_blocks(&self, kind: MemoryKind) -> bool {
        kind != MemoryKind::Device || self.freeing.is_none()
    }

    fn abandon(&self) {
        self.host_calls.drop_skipped();
        if !crate::base::role::in_gpu_callback() {
            // No mode lets a capture survive this, but after a fault none could be launched.
            // SAFETY: the call takes nothing.
            let sync = |cuda: &Api| unsafe { cuda.cuCtxSynchronize() };
            log_failure(self.context.enter().and_then(|cuda| sync(&cuda)));
        }
        self.host_calls.wait_for_running();
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        self.builder.stop();
        let events = [self.bridge.get_mut().take(), self.printing.unrecorded.take()];
        for event in events.into_iter().flatten() {
            self.destroy_marker(event);
        }
        for stream in std::mem::take(self.capture_streams.get_mut()).into_iter().chain(self.freeing)
        {
            self.destroy_stream(stream);
        }
    }
}
