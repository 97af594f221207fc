//! What a back end gives this crate, for those who write one. Programs do not need this module.
//!
//! A back end is a core [`Driver`] that can also block, load modules and call the host. It holds
//! no scheduling, launch or lifetime rule.

use std::any::Any;

pub use strandline_core::batch::{Chains, Follows, RawChain, Step, Steps, Tuning};
pub use strandline_core::driver::*;
pub use strandline_core::launch::{Clusters, DeviceLimits, Grouping, KernelLimits, Param};
pub use strandline_core::staging::Direction;

pub use super::abilities::{Hints, Limits, NativePool, NativePools, Peers, Pinning, VirtualMemory};
pub use super::launches::{AsLaunches, CapturedLaunches};
pub use super::source::Code;
pub use super::texture::{TexelCopy, TexelMemory, TextureView, Textures};
use crate::{
    Address, AllocationInfo, DeviceInfo, Error, ErrorKind, Hardware, KernelAttribute, MemoryInfo,
    Result, Source,
};

/// One device.
///
/// Calls come from any thread, and those on different streams come at the same time. The marker and
/// command calls of [`Driver`] on one stream come one at a time, under its queue's lock, and should not
/// block. The rest come with no lock held: the methods of this trait, `reserve` and `release`, and a
/// `copy` that touches ordinary host memory, which may block.
///
/// # Safety
/// Safe code trusts a back end with memory. Pinned and managed addresses must be host pointers,
/// host pointers must be valid in copies, commands must touch only the bytes that they name, and
/// work must not be reported done while it can still touch memory. Another back end that it is
/// shown trusts its caller in the same way, and is not to be called unless its type is known.
pub unsafe trait Backend: Timestamps + Any + Send + Sync {
    /// The device's name and limits.
    fn info(&self) -> &DeviceInfo;

    /// What is known of the device's hardware.
    fn hardware(&self) -> DriverResult<Hardware> {
        Ok(Hardware::default())
    }

    /// The device's memory now.
    fn memory(&self) -> DriverResult<MemoryInfo>;

    /// What more can be said of an error that this back end returned.
    fn describe(&self, error: DriverError) -> Option<String>;

    /// Blocks until all work queued on `stream` so far has ended. Even when it returns a fault,
    /// that work touches memory no more.
    fn sync_stream(&self, stream: RawStream) -> DriverResult;

    /// Blocks until `mark` is reached or the device faults.
    fn sync_mark(&self, mark: &Mark) -> DriverResult;

    /// Queues `call`, which holds later work on `stream` while it runs, on a thread where it may
    /// call this crate. It does not unwind. After a fault it is dropped instead, by
    /// [`abandon`](Backend::abandon) at the latest. This comes with the queue's lock held; when it
    /// fails, it may drop `call` at once.
    fn call_host(&self, stream: RawStream, call: HostCall) -> DriverResult;

    /// How many places of a stream's [depth](Capabilities::stream_depth) a host call takes.
    fn host_call_places(&self) -> u32 {
        1
    }

    /// Its chains, if launches are to be batched. It must then bear those calls, and launches and
    /// recordings on the streams that batch, from a thread that does not hold the queue's lock.
    /// Nobody hears of a fault that it returns to that thread, so later calls must return it too.
    fn chains(&self) -> Option<&dyn Chains> {
        None
    }

    /// Its way to make launches of other commands, so that those go through its chains too.
    fn as_launches(&self) -> Option<&dyn AsLaunches> {
        None
    }

    /// The longest pattern that [`Driver::fill`] takes about as cheaply as a copy would. A write of up
    /// to so many bytes is a fill, and does not block.
    fn cheap_pattern_bytes(&self) -> u64 {
        0
    }

    /// The debugging aid that is watching its launches, if there is one. It turns batching off.
    fn debugger(&self) -> Option<Debugger> {
        None
    }

    /// Its graphs, if it has any. Without them a command buffer is replayed command by command.
    fn graphs(&self) -> Option<&dyn Graphs> {
        None
    }

    /// Its hints about managed memory. Without them, advice and prefetches do nothing.
    fn hints(&self) -> Option<&dyn Hints> {
        None
    }

    /// Its way to pin the host's memory, if it has one.
    fn pinning(&self) -> Option<&dyn Pinning> {
        None
    }

    /// Its access to other devices, if it has any.
    fn peers(&self) -> Option<&dyn Peers> {
        None
    }

    /// Its virtual memory, if it has any.
    fn virtual_memory(&self) -> Option<&dyn VirtualMemory> {
        None
    }

    /// Its driver's own pools, if it has any.
    fn native_pools(&self) -> Option<&dyn NativePools> {
        None
    }

    /// Its limits on kernels' stack, heap and output, if it has any.
    fn limits(&self) -> Option<&dyn Limits> {
        None
    }

    /// Its textures, if it has any.
    fn textures(&self) -> Option<&dyn Textures> {
        None
    }

    /// The back end to which it only passes calls on, as a tracer does.
    fn wrapped(&self) -> Option<&dyn Backend> {
        None
    }

    /// The driver's allocation on this device that holds `address`, whoever made it.
    fn allocation_at(&self, address: Address) -> Option<AllocationInfo> {
        let _ = address;
        None
    }

    /// Whether a copy between bare addresses, not empty, is one for [`copy_pinned`](Self::copy_pinned).
    fn is_within_pinned(&self, transfer: &Transfer) -> bool {
        let _ = transfer;
        false
    }

    /// Its stopwatch, by which a trace times commands. Without one, host calls do that.
    fn stopwatch(&self) -> Option<&dyn Stopwatch> {
        None
    }

    /// Whether other libraries can put work on this back end's streams. If not, a native command
    /// waits for its dependencies and then works on the host.
    fn shares_streams(&self) -> bool {
        false
    }

    /// Runs `work` with the device ready for another library's calls on this thread, then puts back
    /// what was current, also if `work` unwinds.
    fn enter(&self, work: &mut dyn FnMut()) -> DriverResult {
        work();
        Ok(())
    }

    /// Queues a launch, not empty, with a grouping that is not ordinary. The queue's lock is held.
    fn launch_grouped(
        &self,
        stream: RawStream,
        launch: &Launch<'_>,
        grouping: Grouping,
    ) -> DriverResult {
        let _ = (stream, launch, grouping);
        Err(DriverError::new(DriverErrorKind::Unsupported, "a cooperative or cluster launch", 0))
    }

    /// Loads the form of `source` that this device runs.
    fn load(&self, source: &Source) -> Result<Box<dyn LoadedModule>>;

    /// The direction of a copy between device memory and ordinary host memory, if a large one would
    /// be faster through pinned memory. The host may then itself read or write the ordinary side.
    fn staging_direction(&self, transfer: &Transfer) -> Option<Direction> {
        let _ = transfer;
        None
    }

    /// Whether `address` is host memory that the driver does not know. [`Driver::copy`] may read such
    /// a source when it is called, and may block on either side until the stream has got there.
    fn is_ordinary(&self, address: Address) -> bool {
        let _ = address;
        false
    }

    /// Queues a copy, not empty, whose sides are both pinned. This may come with the queue's
    /// lock held, so a back end whose [`Driver::copy`] would block on it must find another way.
    fn copy_pinned(&self, stream: RawStream, transfer: &Transfer) -> DriverResult {
        self.copy(stream, transfer)
    }

    /// Queues two or more copies in one call, if they are the planes of a box whose sides are each of one
    /// kind of memory. It may block as [`Driver::copy`] would on the first. With `false`, nothing was queued.
    fn copy_planes(&self, stream: RawStream, planes: &[Transfer]) -> DriverResult<bool> {
        let _ = (stream, planes);
        Ok(false)
    }

    /// Queues a copy between this device and `peer`, ordered both on `stream` and on the peer's
    /// `peer_stream`. With `false`, nothing was queued and the copy goes through the host.
    fn copy_with_peer(
        &self,
        stream: RawStream,
        peer: &dyn Backend,
        peer_stream: RawStream,
        transfer: &Transfer,
    ) -> DriverResult<bool> {
        let _ = (stream, peer, peer_stream, transfer);
        Ok(false)
    }

    /// Whether [`Driver::release`] of this kind may wait for the device's work, or hold up other
    /// threads' calls.
    fn release_blocks(&self, kind: MemoryKind) -> bool {
        let _ = kind;
        true
    }

    /// After a fault, blocks until no queued work can touch memory, and drops the host calls that
    /// will never run.
    fn abandon(&self);

    /// After [`abandon`](Backend::abandon), makes the device and its streams usable again. This
    /// comes with every queue's lock held. A later fault should have another code, by which it is
    /// told from a late report of this one.
    fn reset(&self) -> Result {
        let backend = self.info().backend;
        Err(Error::new(ErrorKind::Unsupported, format!("the {backend} back end cannot be reset")))
    }
}

impl dyn Backend {
    /// It, or what it [wraps](Backend::wrapped), if that is a `B`.
    pub fn as_a<B: Backend>(&self) -> Option<&B> {
        self.innermost().downcast_ref()
    }

    fn innermost(&self) -> &dyn Any {
        self.wrapped().map_or(self, <dyn Backend>::innermost)
    }

    /// Whether the two are of one back end.
    pub(crate) fn is_kin(&self, other: &Self) -> bool {
        self.innermost().type_id() == other.innermost().type_id()
    }

    /// Whether the two are the same hardware, perhaps opened twice.
    pub(crate) fn is_same_hardware(&self, other: &Self) -> bool {
        self.is_kin(other) && self.info().ordinal == other.info().ordinal
    }
}

/// A tool or a setting of the driver that relies on each launch being made within its own call.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Debugger {
    /// What users call it.
    pub name: &'static str,
    /// Whether a launch returns only once its kernel has ended, and so with that kernel's fault.
    pub blocks_launches: bool,
}

impl Debugger {
    /// One under which a launch returns at once.
    pub const fn new(name: &'static str) -> Self {
        Self { name, blocks_launches: false }
    }

    /// The same, with [`blocks_launches`](Self::blocks_launches).
    pub const fn with_blocking_launches(self) -> Self {
        Self { blocks_launches: true, ..self }
    }
}

/// The times of timed markers that have been reached.
///
/// A back end that has this knows a [`Mark`] by its marker alone, whatever its number, and bears
/// markers being made, recorded and queried from any thread with no lock held.
pub trait Stopwatch {
    /// When a marker was reached, on the clock of [`Timestamps::now_ns`].
    fn time_ns(&self, marker: RawMarker) -> DriverResult<u64>;

    /// From one marker to another, to the full precision of the device.
    fn gap_ns(&self, from: RawMarker, to: RawMarker) -> DriverResult<i64>;
}

/// A closure for [`Backend::call_host`].
pub type HostCall = Box<dyn FnOnce() + Send>;

/// A back end that can take a whole command buffer at once.
pub trait Graphs {
    /// Gives `work` a stream, as in [`Backend::enter`], and takes down what it queues there. None of
    /// that runs.
    fn capture(&self, work: &mut dyn FnMut(RawStream)) -> DriverResult<Captured>;

    /// Makes a graph, with no lock held. After [`DriverErrorKind::Unsupported`] the commands are
    /// issued one by one.
    fn build(&self, nodes: &[GraphNode<'_>]) -> DriverResult<Box<dyn Graph>>;
}

/// What [`Graphs::capture`] took down, in the back end's own form.
pub type Captured = Box<dyn Any + Send + Sync>;

/// One command of a graph.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct GraphNode<'a> {
    /// What it does.
    pub work: GraphWork<'a>,
    /// The indices of the earlier nodes that it follows, each once.
    pub after: &'a [usize],
}

/// What a [`GraphNode`] does. No launch, copy or fill here is empty.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum GraphWork<'a> {
    /// It only keeps its place in order.
    Nothing,
    /// A kernel.
    Launch(Launch<'a>),
    /// A copy.
    Copy(Transfer),
    /// A fill.
    Fill(Fill<'a>),
    /// A native command.
    Captured(&'a Captured),
}

/// A graph that can be launched. Neither a change nor dropping it affects earlier launches.
pub trait Graph: Send {
    /// Changes the launch at `index`, or fails and changes nothing.
    fn set_launch(&mut self, index: usize, launch: &Launch<'_>) -> DriverResult;

    /// Queues it, with the queue's lock held, and sets `begun` once any part of it is queued. After
    /// [`DriverErrorKind::Unavailable`] with nothing begun, the commands are issued one by one.
    fn launch(&mut self, stream: RawStream, begun: &mut bool) -> DriverResult;
}

/// A module on a device. It is dropped once no queued work uses its kernels, before its back end.
pub trait LoadedModule: Send + Sync {
    /// The kernel of this name, ready to launch, or `None` if there is none.
    fn kernel(&self, name: &str) -> Result<Option<LoadedKernel>>;

    /// The name for [`kernel`](Self::kernel) of what C++ calls `name`. With a `loader`, which is its
    /// own back end or wraps that, it may compile the kernel and load it.
    fn symbol_of(&self, name: &str, loader: Option<&dyn Backend>) -> Result<Option<String>> {
        let _ = (name, loader);
        Ok(None)
    }

    /// The code that was loaded, in a form that [`Source::image`] takes.
    fn image(&self) -> Option<&[u8]> {
        None
    }

    /// The block size at which `kernel` fills the device best with this much dynamic local memory.
    fn best_block_items(&self, kernel: RawKernel, local_bytes: u32) -> DriverResult<u32>;

    /// How many groups of this block the device holds at once, in such clusters if any, where
    /// launches can be cooperative.
    fn resident_groups(
        &self,
        kernel: RawKernel,
        block: [u32; 3],
        local_bytes: u32,
        cluster: Option<[u32; 3]>,
    ) -> DriverResult<u32> {
        let _ = (kernel, block, local_bytes, cluster);
        Err(DriverError::new(DriverErrorKind::Unsupported, "a cooperative launch", 0))
    }

    /// The names of its kernels, in any order.
    fn kernel_names(&self) -> DriverResult<Vec<String>> {
        Err(DriverError::new(DriverErrorKind::Unsupported, "listing kernels", 0))
    }

    /// The address and the size in bytes of the variable of this name, if there is one.
    fn global(&self, name: &str) -> DriverResult<Option<(Address, u64)>> {
        let _ = name;
        Ok(None)
    }

    /// The driver's own name for it, or 0.
    fn raw(&self) -> u64 {
        0
    }

    /// Changes a setting of `kernel`.
    fn set_attribute(&self, kernel: RawKernel, attribute: KernelAttribute) -> DriverResult;

    /// What to add to the error for a kernel that it lacks.
    fn naming_hint(&self) -> &str {
        ""
    }

    /// What the compiler said.
    fn build_log(&self) -> &str {
        ""
    }
}

/// A kernel as its back end knows it. Start from `LoadedKernel::default()`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LoadedKernel {
    /// Its name for [`Driver::launch`], valid while its module lives.
    pub raw: RawKernel,
    /// Its limits.
    pub limits: KernelLimits,
    /// Its parameters, where the driver can tell.
    pub params: Option<Vec<Param>>,
    /// For each parameter, how it takes memory. Those past the end are [`ParamForm::Plain`].
    pub(crate) forms: Vec<ParamForm>,
    /// The most dynamic local memory that it can have until
    /// [`KernelAttribute::MaxDynamicLocalBytes`] is raised.
    pub dynamic_local_bytes: u32,
    /// The memory that each work-item has to itself.
    pub private_bytes: u32,
    /// Whether its launches may go through [chains](Backend::chains).
    pub chainable: bool,
    /// Whether [`Backend::launch_grouped`] can start it early. If not, it is never asked to.
    pub can_start_early: bool,
}

/// How a parameter takes memory. GPU kernels get bare addresses and offsets; CPU kernels get a
/// span, which is a start and a length, so that they can check their bounds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ParamForm {
    /// A value. Memory arrives as its 8-byte address, and local memory as its 4-byte offset.
    #[default]
    Plain,
    /// A span of memory that is only read.
    Reads,
    /// A span of memory that may be written: a buffer passed for reading is refused.
    Writes,
    /// A span of local memory, which starts at an offset in the group's.
    Local,
}

/// A start and a length in bytes. A bare address has the length [`UNKNOWN_BYTES`], and a null
/// argument is `[0, 0]`.
pub(crate) type Span = [u64; 2];

/// The length of a [`Span`] whose end is not known.
pub(crate) const UNKNOWN_BYTES: u64 = u64::MAX;
