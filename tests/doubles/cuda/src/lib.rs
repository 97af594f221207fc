//! A test double of the CUDA driver's function table, so that the CUDA back end runs with no GPU.
//!
//! Streams are threads, device memory is host memory, and a kernel is a Rust closure found by the
//! name of a PTX `.entry`. The double is stricter than the driver: every handle must be of the
//! current context, and a use after a free shows. It blocks where the driver blocks, and holds up
//! other threads as that does (see `blocking.rs`). Each [`Double`] is independent of the others in
//! its process.
//!
//! A device over it is `strandline::doubles::open_cuda(&|name| double.resolve(name), ordinal)`. To add
//! driver functions, define them with `entry_points!` in a module, and list that module in
//! `table::in_slot`; one that came after CUDA 11.4 also goes in `devices::NEWER`. With
//! [`Config::hip`] it stands in for HIP.
//!
//! ```
//! use strandline_cuda_double::Double;
//!
//! let double = Double::new();
//! double.kernel("store", |launch| launch.write(launch.arg(0), &[launch.arg::<u32>(1)]));
//! assert!(!double.resolve(c"cuLaunchKernel").is_null());
//! double.assert_clean();
//! ```

pub mod code;
pub mod hip;

mod attributes;
mod blocking;
mod captures;
mod devices;
mod foreign;
mod graphs;
mod installed;
mod kernel;
#[cfg(feature = "library")]
mod library;
mod limits;
mod linking;
mod memory;
mod modules;
mod pools;
mod ptx;
mod reading;
mod recorded;
mod sharing;
mod state;
mod streams;
mod table;
mod textures;

use std::ffi::{CStr, c_void};
use std::sync::Arc;
use std::time::Duration;

pub use kernel::{Fault, Launch};
use state::{Injection, Instance};
pub use table::in_call;
pub use textures::{Sampling, Texels};

/// What kind of driver a [`Double`] is.
#[derive(Clone, Debug)]
pub struct Config {
    /// 1000 times the major version and 10 times the minor. The default is 12,090.
    pub driver_version: i32,
    /// The number of devices. The default is 2.
    pub devices: usize,
    /// The memory of each device, and the limit on pinned memory. The default is 1 GiB.
    pub memory_bytes: usize,
    /// The largest pitch of a 2D copy. The default is `i32::MAX`.
    pub max_pitch_bytes: usize,
    /// The most rows of a 2D copy. The default has no limit.
    pub max_rows: usize,
    /// Whether the host may touch managed memory while kernels run. The default is `true`.
    pub concurrent_managed_access: bool,
    /// Whether kernels find registered memory at the host's address. The default is `true`.
    pub reaches_registered: bool,
    /// Whether freeing memory, unloading a module and releasing a context first wait for the whole
    /// device, as the driver's do. The default is `true`.
    pub frees_wait: bool,
    /// Entry points that the driver lacks.
    pub missing: Vec<&'static str>,
    /// Makes it a double of HIP's runtime, with HIP's functions in place of CUDA's.
    pub hip: Option<hip::Rocm>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            driver_version: 12_090,
            devices: 2,
            memory_bytes: 1 << 30,
            max_pitch_bytes: i32::MAX as usize,
            max_rows: usize::MAX,
            concurrent_managed_access: true,
            reaches_registered: true,
            frees_wait: true,
            missing: Vec::new(),
            hip: None,
        }
    }
}

/// The objects made through the table and not yet destroyed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Live {
    /// References to primary contexts.
    pub contexts: usize,
    /// Streams.
    pub streams: usize,
    /// Events.
    pub events: usize,
    /// Modules. The back end keeps one of its own for each open device.
    pub modules: usize,
    /// Graphs, executable or not.
    pub graphs: usize,
    /// Allocations of any kind, arrays, and texture and surface objects.
    pub allocations: usize,
    /// Memory pools.
    pub pools: usize,
}

/// One driver. Its functions work until it has been dropped and every context released.
pub struct Double(Arc<Instance>);

impl Double {
    /// A recent driver with two devices.
    pub fn new() -> Self {
        Self::with(Config::default())
    }

    /// A driver as `config` describes it. Blocks while 64 others are in use.
    pub fn with(config: Config) -> Self {
        let double = Self(table::install(config));
        double.kernel("strandline_fill", kernel::fill);
        double.kernel("strandline_short_fill", kernel::fill);
        double.kernel("strandline_copy", kernel::copy);
        double
    }

    /// The address of the exported function `name`, or null.
    pub fn resolve(&self, name: &CStr) -> *const c_void {
        table::resolve(&self.0, name)
    }

    /// Has `body` run, once for the whole grid, for each launch of the `.entry` called `name`. A
    /// panic in it is a fault, and so is a launch of an entry that has no body.
    pub fn kernel(
        &self,
        name: &str,
        body: impl Fn(&Launch) -> Result<(), Fault> + Send + Sync + 'static,
    ) {
        self.0.state.lock().kernels.insert(name.into(), Arc::new(body));
    }

    /// Makes the `nth` call from now, counted from 0, return `code`. A sticky code also stops the
    /// current context. A call that destroys something does so all the same. Calls that only read
    /// or set the thread's context or capture mode are passed over.
    pub fn fail_nth_call(&self, nth: u64, code: i32) {
        self.0.state.lock().injection = Some(Injection { name: None, skip: nth, code });
    }

    /// As [`fail_nth_call`](Self::fail_nth_call), counting only calls of the function `name`.
    pub fn fail_nth_call_of(&self, name: &'static str, nth: u64, code: i32) {
        self.0.state.lock().injection = Some(Injection { name: Some(name), skip: nth, code });
    }

    /// Has `code_for` decide, from its function's name, whether each later call fails. The rest is as
    /// for [`fail_nth_call`](Self::fail_nth_call). It must not call the double.
    pub fn fail_calls(&self, code_for: impl Fn(&'static str) -> Option<i32> + Send + 'static) {
        self.0.state.lock().saboteur = Some(Box::new(code_for));
    }

    /// Has every launch of the `.entry` called `name` refused with `code`, as a graph's node too.
    /// `None` lets them through again.
    pub fn refuse_launches(&self, name: &str, code: Option<i32>) {
        let refusals = &mut self.0.state.lock().refused_kernels;
        match code {
            Some(code) => refusals.insert(name.into(), code),
            None => refusals.remove(name),
        };
    }

    /// Calls off a planned failure. Tells whether it was still to come.
    pub fn cancel_failure(&self) -> bool {
        self.0.state.lock().injection.take().is_some()
    }

    /// Stops `device` with `code` until its context is released.
    pub fn fault(&self, device: usize, code: i32) {
        self.0.state.lock().devices[device].fault = Some(code);
        self.0.changed.notify_all();
    }

    /// The code with which `device` has stopped, if it has.
    pub fn fault_of(&self, device: usize) -> Option<i32> {
        self.0.state.lock().devices[device].fault
    }

    /// Makes every call fail as it does once the process has begun to exit.
    pub fn deinitialise(&self) {
        self.0.state.lock().exiting = true;
    }

    /// Moves the devices' clock on.
    pub fn advance_clock(&self, time: Duration) {
        self.0.state.lock().clock_lead += time;
    }

    /// The calls of the function `name` so far.
    pub fn calls(&self, name: &str) -> u64 {
        self.0.state.lock().calls.get(name).copied().unwrap_or(0)
    }

    /// This thread's calls of all functions so far. Others, such as a trace's, call at any time.
    pub fn own_calls(&self) -> u64 {
        state::OWN_CALLS.get()
    }

    /// The flags and the priority with which a live stream was made.
    pub fn stream_settings(&self, stream: u64) -> (u32, i32) {
        let stream = &self.0.state.lock().streams[&stream];
        (stream.flags, stream.priority)
    }

    /// The flags with which a live event was made.
    pub fn event_flags(&self, event: u64) -> u32 {
        self.0.state.lock().events[&event].flags
    }

    /// The waits so far for events on which the driver sleeps, and does not spin.
    pub fn sleeping_waits(&self) -> u64 {
        self.0.state.lock().sleeping_waits
    }

    /// What kernels have [printed](Launch::print), as far as the driver has written it.
    pub fn printed(&self) -> String {
        self.0.state.lock().printed.clone()
    }

    /// What is alive now.
    pub fn live(&self) -> Live {
        self.0.state.lock().live()
    }

    /// Each misuse so far: a dead handle, a wrong context, a use after free, a spoilt capture.
    pub fn violations(&self) -> Vec<String> {
        self.0.state.lock().violations.clone()
    }

    /// Panics if there has been a misuse, or if anything is still alive after ten seconds, which
    /// lets other threads finish their clean-up.
    #[track_caller]
    pub fn assert_clean(&self) {
        let mut state = self.0.state.lock();
        let leaks = |state: &mut state::State| state.live() != Live::default();
        self.0.changed.wait_while_for(&mut state, leaks, Duration::from_secs(10));
        assert_eq!(state.violations, [""; 0], "the driver was misused");
        assert_eq!(state.live(), Live::default(), "driver objects leaked");
    }
}

impl Default for Double {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for Double {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.dropped = true;
        // Its slot keeps it until 64 more have been made.
        if state.is_finished() && state.streams.values().all(|stream| !stream.busy) {
            state.memory = Default::default();
        }
    }
}

impl std::fmt::Debug for Double {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Double").field(&self.0.config).finish()
    }
}
