//! A back end that passes every call on, and tells a recorder of the work that was queued.
//!
//! A method that kept its default here would hide the back end's own, so Clippy refuses that.

#![deny(clippy::missing_trait_methods)]

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::notes::Queued;
use super::recorder::Recorder;
use super::timeline::What;
use crate::backend::*;
use crate::base::locks::BackendMutex as Mutex;
use crate::hal::texture;
use crate::{Address, DeviceInfo, Hardware, KernelAttribute, MemoryInfo, Result, Source};

/// The name of each kernel of the live modules.
type Names = Mutex<FxHashMap<RawKernel, Arc<str>>>;

pub(super) struct Traced {
    recorder: Arc<Recorder>,
    names: Arc<Names>,
}

/// Methods that only call the same one of `self.inner()`.
macro_rules! forward {
    ($(fn $name:ident($($arg:ident: $type:ty),*) $(-> $output:ty)?;)*) => {$(
        fn $name(&self, $($arg: $type),*) $(-> $output)? {
            self.inner().$name($($arg),*)
        }
    )*};
}

impl Traced {
    pub(super) fn new(recorder: Arc<Recorder>) -> Self {
        Self { recorder, names: Arc::default() }
    }

    pub(super) fn recorder(&self) -> &Recorder {
        &self.recorder
    }

    fn inner(&self) -> &dyn Backend {
        &*self.recorder.backend
    }

    fn inner_chains(&self) -> &dyn Chains {
        self.inner().chains().expect("a traced back end has chains only if its own has")
    }

    fn inner_graphs(&self) -> &dyn Graphs {
        self.inner().graphs().expect("a traced back end has graphs only if its own has")
    }

    fn inner_textures(&self) -> &dyn Textures {
        self.inner().textures().expect("a traced back end has textures only if its own has")
    }

    fn kernel(&self, &Launch { kernel, grid, block, local_bytes, .. }: &Launch<'_>) -> What {
        let known = self.names.lock().get(&kernel).cloned();
        let name = known.or_else(|| Some(self.inner().as_launches()?.kernel_name(kernel)?.into()));
        let name = name.unwrap_or_else(|| "kernel".into());
        What::Kernel { name, grid, block, local_bytes }
    }
}

impl Drop for Traced {
    fn drop(&mut self) {
        self.recorder.close();
    }
}

impl Driver for Traced {
    forward! {
        fn create_stream(spec: &StreamSpec) -> DriverResult<RawStream>;
        fn create_marker(spec: MarkerSpec) -> DriverResult<RawMarker>;
        fn destroy_marker(marker: RawMarker);
        fn offer_loose(mark: &Mark) -> Loose;
        fn is_reached(mark: &Mark) -> DriverResult<bool>;
        fn is_idle(stream: RawStream) -> DriverResult<bool>;
        fn flush(stream: RawStream) -> DriverResult;
        fn check_shared(stream: RawStream) -> DriverResult;
        fn reserve(kind: MemoryKind, bytes: u64) -> DriverResult<Address>;
        fn release(kind: MemoryKind, address: Address, bytes: u64);
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = self.inner().capabilities();
        if self.inner().stopwatch().is_some() {
            // Each command comes with two markers, which fill the driver's queue as commands do.
            capabilities.stream_depth /= 3;
        }
        capabilities
    }

    fn destroy_stream(&self, stream: RawStream) {
        if self.inner().chains().is_some() && self.inner().stopwatch().is_none() {
            // A chain's closing stamp is a host call behind its last marker, which the runtime has
            // not waited for.
            let _ = self.inner().sync_stream(stream);
        }
        self.recorder.notes.lock().forget_stream(stream);
        self.inner().destroy_stream(stream);
    }

    fn record(&self, mark: &Mark) -> DriverResult {
        self.inner().record(mark).map(|()| self.recorder.notes.lock().add_mark(mark))
    }

    fn wait(&self, stream: RawStream, mark: &Mark) -> DriverResult {
        self.inner().wait(stream, mark).map(|()| self.recorder.notes.lock().add_wait(stream, mark))
    }

    fn launch(&self, stream: RawStream, launch: &Launch<'_>) -> DriverResult {
        self.recorder.command(stream, self.kernel(launch), || self.inner().launch(stream, launch))
    }

    fn copy(&self, stream: RawStream, transfer: &Transfer) -> DriverResult {
        let what = What::Copy { bytes: transfer.bytes() };
        self.recorder.command(stream, what, || self.inner().copy(stream, transfer))
    }

    fn fill(&self, stream: RawStream, fill: &Fill<'_>) -> DriverResult {
        self.recorder
            .command(stream, What::Fill { bytes: fill.bytes }, || self.inner().fill(stream, fill))
    }
}

impl Timestamps for Traced {
    forward! {
        fn now_ns() -> u64;
        fn span_ns(start: &Mark, end: &Mark) -> DriverResult<(u64, u64)>;
    }
}

impl Chains for Traced {
    fn tuning(&self) -> Tuning {
        self.inner_chains().tuning()
    }

    fn build_chain(&self, steps: Steps<'_>) -> DriverResult<RawChain> {
        self.inner_chains().build_chain(steps)
    }

    fn start_chain(&self, steps: Steps<'_>) -> DriverResult<RawChain> {
        self.inner_chains().start_chain(steps)
    }

    fn is_built(&self, chain: RawChain) -> DriverResult<bool> {
        self.inner_chains().is_built(chain)
    }

    fn send_chain(&self, chain: RawChain, stream: RawStream, steps: Steps<'_>) -> DriverResult {
        // Only the whole is timed. On CUDA, a timed node for each kernel lets a chain that is
        // waiting hold up those of other streams.
        let send = || self.inner_chains().send_chain(chain, stream, steps.clone());
        let queued = steps.clone().map(|step| match step {
            Step::Launch(launch) => Queued::Command(self.kernel(&launch)),
            Step::Record(mark) => Queued::Mark(mark.seq),
        });
        self.recorder.timed(stream, send, |sent| sent.is_ok().then_some(queued))
    }

    fn destroy_chain(&self, chain: RawChain) {
        self.inner_chains().destroy_chain(chain);
    }
}

impl Graphs for Traced {
    fn capture(&self, work: &mut dyn FnMut(RawStream)) -> DriverResult<Captured> {
        self.inner_graphs().capture(work)
    }

    fn build(&self, nodes: &[GraphNode<'_>]) -> DriverResult<Box<dyn Graph>> {
        let (graph, recorder) = (self.inner_graphs().build(nodes)?, Arc::clone(&self.recorder));
        Ok(Box::new(TracedGraph { graph, recorder }))
    }
}

impl Textures for Traced {
    fn texture_limits(&self) -> DriverResult<texture::Limits> {
        self.inner_textures().texture_limits()
    }

    fn create_array(&self, layout: &texture::Layout) -> DriverResult<TexelMemory> {
        self.inner_textures().create_array(layout)
    }

    unsafe fn level(&self, mipmap: u64, level: u32) -> DriverResult<u64> {
        // SAFETY: the caller's promise.
        unsafe { self.inner_textures().level(mipmap, level) }
    }

    unsafe fn destroy_array(&self, memory: TexelMemory) {
        // SAFETY: the caller's promise.
        unsafe { self.inner_textures().destroy_array(memory) }
    }

    unsafe fn create_view(
        &self,
        memory: TexelMemory,
        layout: &texture::Layout,
        view: &TextureView,
    ) -> DriverResult<u64> {
        // SAFETY: the caller's promise.
        unsafe { self.inner_textures().create_view(memory, layout, view) }
    }

    unsafe fn destroy_view(&self, handle: u64, view: &TextureView) {
        // SAFETY: the caller's promise.
        unsafe { self.inner_textures().destroy_view(handle, view) }
    }

    unsafe fn copy_texels(&self, stream: RawStream, copy: &TexelCopy) -> DriverResult {
        // SAFETY: the caller's promise.
        let issue = || unsafe { self.inner_textures().copy_texels(stream, copy) };
        self.recorder.command(stream, What::Copy { bytes: copy.bytes() }, issue)
    }
}

struct TracedGraph {
    graph: Box<dyn Graph>,
    recorder: Arc<Recorder>,
}

impl Graph for TracedGraph {
    fn set_launch(&mut self, index: usize, launch: &Launch<'_>) -> DriverResult {
        self.graph.set_launch(index, launch)
    }

    fn launch(&mut self, stream: RawStream, begun: &mut bool) -> DriverResult {
        self.recorder.command(stream, What::Named("replay"), || self.graph.launch(stream, begun))
    }
}

// SAFETY: all memory, work and word of its end are the inner back end's, and stamps touch no memory.
unsafe impl Backend for Traced {
    forward! {
        fn info() -> &DeviceInfo;
        fn memory() -> DriverResult<MemoryInfo>;
        fn hardware() -> DriverResult<Hardware>;
        fn sync_stream(stream: RawStream) -> DriverResult;
        fn sync_mark(mark: &Mark) -> DriverResult;
        fn stopwatch() -> Option<&dyn Stopwatch>;
        fn debugger() -> Option<Debugger>;
        fn shares_streams() -> bool;
        fn release_blocks(kind: MemoryKind) -> bool;
        fn enter(work: &mut dyn FnMut()) -> DriverResult;
        fn staging_direction(transfer: &Transfer) -> Option<Direction>;
        fn is_ordinary(address: crate::Address) -> bool;
        fn host_call_places() -> u32;
        fn as_launches() -> Option<&dyn AsLaunches>;
        fn cheap_pattern_bytes() -> u64;
        fn hints() -> Option<&dyn Hints>;
        fn pinning() -> Option<&dyn Pinning>;
        fn peers() -> Option<&dyn Peers>;
        fn virtual_memory() -> Option<&dyn VirtualMemory>;
        fn native_pools() -> Option<&dyn NativePools>;
        fn limits() -> Option<&dyn Limits>;
        fn allocation_at(address: Address) -> Option<crate::AllocationInfo>;
        fn is_within_pinned(transfer: &Transfer) -> bool;
        fn abandon();
        fn reset() -> Result;
    }

    fn call_host(&self, stream: RawStream, call: HostCall) -> DriverResult {
        self.recorder
            .command(stream, What::Named("callback"), || self.inner().call_host(stream, call))
    }

    fn wrapped(&self) -> Option<&dyn Backend> {
        Some(self.inner())
    }

    fn chains(&self) -> Option<&dyn Chains> {
        self.inner().chains().and(Some(self))
    }

    fn graphs(&self) -> Option<&dyn Graphs> {
        self.inner().graphs().and(Some(self))
    }

    fn textures(&self) -> Option<&dyn Textures> {
        self.inner().textures().and(Some(self))
    }

    fn load(&self, source: &Source) -> Result<Box<dyn LoadedModule>> {
        let (module, names) = (self.inner().load(source)?, Arc::clone(&self.names));
        Ok(Box::new(NamingModule { module, names, kernels: Mutex::default() }))
    }

    fn launch_grouped(
        &self,
        stream: RawStream,
        launch: &Launch<'_>,
        grouping: Grouping,
    ) -> DriverResult {
        let issue = || self.inner().launch_grouped(stream, launch, grouping);
        self.recorder.command(stream, self.kernel(launch), issue)
    }

    fn copy_pinned(&self, stream: RawStream, transfer: &Transfer) -> DriverResult {
        let what = What::Copy { bytes: transfer.bytes() };
        self.recorder.command(stream, what, || self.inner().copy_pinned(stream, transfer))
    }

    fn copy_planes(&self, stream: RawStream, planes: &[Transfer]) -> DriverResult<bool> {
        let copy = || self.inner().copy_planes(stream, planes);
        let queued =
            [Queued::Command(What::Copy { bytes: planes.iter().map(Transfer::bytes).sum() })];
        self.recorder.timed(stream, copy, |done| (*done == Ok(true)).then_some(queued))
    }

    fn copy_with_peer(
        &self,
        stream: RawStream,
        peer: &dyn Backend,
        peer_stream: RawStream,
        transfer: &Transfer,
    ) -> DriverResult<bool> {
        let copy = || self.inner().copy_with_peer(stream, peer, peer_stream, transfer);
        let queued = [Queued::Command(What::Copy { bytes: transfer.bytes() })];
        self.recorder.timed(stream, copy, |done| (*done == Ok(true)).then_some(queued))
    }

    fn describe(&self, error: DriverError) -> Option<String> {
        // No fault reaches the program without this call.
        if error.kind == DriverErrorKind::Fault {
            self.recorder.note_fault();
        }
        self.inner().describe(error)
    }
}

/// A module whose kernels' names are known for as long as it lives.
struct NamingModule {
    module: Box<dyn LoadedModule>,
    names: Arc<Names>,
    kernels: Mutex<Vec<RawKernel>>,
}

impl NamingModule {
    fn inner(&self) -> &dyn LoadedModule {
        &*self.module
    }
}

impl LoadedModule for NamingModule {
    forward! {
        fn best_block_items(kernel: RawKernel, local_bytes: u32) -> DriverResult<u32>;
        fn set_attribute(kernel: RawKernel, attribute: KernelAttribute) -> DriverResult;
        fn build_log() -> &str;
        fn resident_groups(
            kernel: RawKernel, block: [u32; 3], local_bytes: u32, cluster: Option<[u32; 3]>
        ) -> DriverResult<u32>;
        fn kernel_names() -> DriverResult<Vec<String>>;
        fn global(name: &str) -> DriverResult<Option<(Address, u64)>>;
        fn symbol_of(name: &str, loader: Option<&dyn Backend>) -> Result<Option<String>>;
        fn image() -> Option<&[u8]>;
        fn raw() -> u64;
        fn naming_hint() -> &str;
    }

    fn kernel(&self, name: &str) -> Result<Option<LoadedKernel>> {
        Ok(self.module.kernel(name)?.inspect(|kernel| {
            if self.names.lock().insert(kernel.raw, name.into()).is_none() {
                self.kernels.lock().push(kernel.raw);
            }
        }))
    }
}

impl Drop for NamingModule {
    fn drop(&mut self) {
        let mut names = self.names.lock();
        self.kernels.get_mut().iter().for_each(|kernel| _ = names.remove(kernel));
    }
}
