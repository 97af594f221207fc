//! All that one double knows, under one lock, and the checks that every call passes first.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::code::*;
use crate::graphs::Graph;
use crate::kernel::Body;
use crate::memory::Memory;
use crate::modules::Function;
use crate::streams::{Event, Stream};
use crate::{Config, Live};

/// Success, or a `CUresult`.
pub(crate) type Outcome<T = ()> = Result<T, i32>;

/// The context of device 0. Those of the other devices follow it.
pub(crate) const FIRST_CONTEXT: u64 = 0x100;

/// `CU_STREAM_CAPTURE_MODE_RELAXED`.
pub(crate) const RELAXED: u32 = 2;

/// These touch only the calling thread's state, so on a running driver they do not fail.
const THREAD_LOCAL_CALLS: [&str; 7] = [
    "cuCtxGetCurrent",
    "cuCtxSetCurrent",
    "cuThreadExchangeStreamCaptureMode",
    "hipGetDevice",
    "hipSetDevice",
    "hipThreadExchangeStreamCaptureMode",
    "hipGetLastError",
];

thread_local! {
    /// This thread's calls, to any double.
    pub(crate) static OWN_CALLS: Cell<u64> = const { Cell::new(0) };
    /// The device whose stream this thread runs.
    pub(crate) static RUNNING_ON: Cell<Option<usize>> = const { Cell::new(None) };
    pub(crate) static IN_HOST_FUNCTION: Cell<bool> = const { Cell::new(false) };
}

pub(crate) struct Instance {
    pub(crate) id: u64,
    pub(crate) slot: usize,
    pub(crate) config: Config,
    pub(crate) epoch: Instant,
    pub(crate) state: Mutex<State>,
    /// Work has ended, a device has faulted, or an object has been destroyed.
    pub(crate) changed: Condvar,
}

impl Instance {
    pub(crate) fn new(slot: usize, config: Config) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let devices = vec![Device::default(); config.devices];
        let state = Mutex::new(State { devices, ..State::default() });
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Self { id, slot, config, epoch: Instant::now(), state, changed: Condvar::new() }
    }
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) started: bool,
    pub(crate) exiting: bool,
    pub(crate) dropped: bool,
    pub(crate) clock_lead: Duration,
    pub(crate) devices: Vec<Device>,
    pub(crate) threads: HashMap<ThreadId, PerThread>,
    pub(crate) streams: HashMap<u64, Stream>,
    pub(crate) events: HashMap<u64, Event>,
    /// The device of each module.
    pub(crate) modules: HashMap<u64, usize>,
    /// The address and size of each module's variables, by name.
    pub(crate) globals: HashMap<(u64, String), (u64, usize)>,
    pub(crate) links: HashMap<u64, crate::linking::Link>,
    pub(crate) functions: HashMap<u64, Function>,
    pub(crate) graphs: HashMap<u64, Graph>,
    pub(crate) kernels: HashMap<String, Arc<Body>>,
    /// The code with which launches of each of these entries fail.
    pub(crate) refused_kernels: HashMap<String, i32>,
    /// The function of each call that is blocked.
    pub(crate) blocked: Vec<&'static str>,
    pub(crate) memory: Memory,
    pub(crate) pools: HashMap<u64, crate::pools::Pool>,
    pub(crate) sharing: crate::sharing::Sharing,
    pub(crate) textures: crate::textures::Textures,
    pub(crate) calls: HashMap<&'static str, u64>,
    pub(crate) sleeping_waits: u64,
    pub(crate) injection: Option<Injection>,
    pub(crate) saboteur: Option<Box<Saboteur>>,
    /// Kernels' output, before and after a wait or a host function has had it written.
    pub(crate) unwritten: String,
    pub(crate) printed: String,
    pub(crate) violations: Vec<String>,
    handles: u64,
}

#[derive(Clone, Default)]
pub(crate) struct Device {
    pub(crate) references: usize,
    pub(crate) fault: Option<i32>,
    /// The kernels, copies and fills that are running.
    pub(crate) running: usize,
    /// The calls that wait for the whole device and hold up others.
    pub(crate) stalls: usize,
    pub(crate) limits: crate::limits::Limits,
    /// The room for streams that stalls have added.
    pub(crate) further_streams: usize,
    pub(crate) legacy_stream: Option<u64>,
    pub(crate) thread_streams: HashMap<ThreadId, u64>,
}

#[derive(Default)]
pub(crate) struct PerThread {
    pub(crate) contexts: Vec<u64>,
    pub(crate) capture_mode: u32,
}

pub(crate) type Saboteur = dyn Fn(&'static str) -> Option<i32> + Send;

pub(crate) struct Injection {
    pub(crate) name: Option<&'static str>,
    pub(crate) skip: u64,
    pub(crate) code: i32,
}

impl State {
    /// A handle that nothing has had before, so that a dead one is always noticed.
    pub(crate) fn new_handle(&mut self) -> u64 {
        self.handles += 1;
        0x1000 + 16 * self.handles
    }

    pub(crate) fn this_thread(&mut self) -> &mut PerThread {
        self.threads.entry(thread::current().id()).or_default()
    }

    pub(crate) fn live(&self) -> Live {
        Live {
            contexts: self.devices.iter().map(|device| device.references).sum(),
            streams: self.streams.values().filter(|stream| stream.counted).count(),
            events: self.events.values().filter(|event| event.counted).count(),
            modules: self.modules.len() + self.links.len(),
            graphs: self.graphs.len(),
            allocations: self.memory.live().filter(|it| !it.given_back).count()
                + self.sharing.physical.len()
                + self.textures.live_objects(),
            pools: self.pools.len(),
        }
    }

    pub(crate) fn write_prints(&mut self) {
        self.printed += &std::mem::take(&mut self.unwritten);
    }

    pub(crate) fn is_finished(&self) -> bool {
        // A thread that has released the last context has yet to leave relaxed capture mode.
        self.dropped
            && self.live().contexts == 0
            && self.threads.values().all(|it| it.capture_mode != RELAXED)
    }

    /// Notes a misuse, and gives `code` back.
    pub(crate) fn violation(&mut self, code: i32, what: String) -> i32 {
        self.violations.push(what);
        code
    }
}

/// What must hold for a function to run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Needs {
    Nothing,
    /// `cuInit` has been called.
    Start,
    /// A retained context is current, and has not faulted.
    Context,
    /// That, and no capture forbids this thread the calls that a graph could not replay.
    NoCapture,
    /// A retained context is current. The function destroys something even when it is to fail, so
    /// that only an object which was never given back counts as leaked.
    CleanUp,
    /// A retained context is current. After a fault the function still waits for running kernels.
    Wait,
    /// As `CleanUp`, with no context.
    Release,
}

/// A call in progress.
pub(crate) struct Call<'a> {
    pub(crate) instance: &'a Arc<Instance>,
    pub(crate) state: MutexGuard<'a, State>,
    /// The device whose context is current, for a function that needs one.
    pub(crate) device: usize,
    pub(crate) name: &'static str,
}

impl<'a> Call<'a> {
    /// A call from the test itself, which is neither counted nor checked.
    pub(crate) fn direct(instance: &'a Arc<Instance>, device: usize) -> Self {
        Self { instance, state: instance.state.lock(), device, name: "the test" }
    }

    pub(crate) fn run(
        instance: &'a Arc<Instance>,
        name: &'static str,
        needs: Needs,
        body: &mut dyn FnMut(&mut Call<'_>) -> Outcome,
    ) -> Outcome {
        let mut call = Self { name, ..Self::direct(instance, 0) };
        *call.state.calls.entry(name).or_default() += 1;
        OWN_CALLS.set(OWN_CALLS.get() + 1);
        if call.state.exiting {
            return Err(DEINITIALIZED);
        }
        if IN_HOST_FUNCTION.get() {
            return Err(call.misuse(NOT_PERMITTED, "called from a host function"));
        }
        if needs != Needs::Nothing && !call.state.started {
            return Err(call.misuse(NOT_INITIALIZED, "called before cuInit"));
        }
        let mut failure = call.injected();
        if matches!(needs, Needs::Context | Needs::NoCapture | Needs::CleanUp | Needs::Wait) {
            call.device = call.current_device().ok_or_else(|| {
                call.misuse(INVALID_CONTEXT, "no retained primary context is current")
            })?;
            call.wait_for_stalls();
            failure = failure.or(call.state.devices[call.device].fault);
        }
        let waits_for_the_end =
            needs == Needs::Wait && call.state.devices[call.device].fault.is_some();
        if waits_for_the_end || matches!(needs, Needs::CleanUp | Needs::Release) {
            let outcome = body(&mut call);
            instance.changed.notify_all();
            return failure.map_or(outcome, Err);
        }
        failure.map_or(Ok(()), Err)?;
        if needs == Needs::NoCapture {
            call.check_no_capture()?;
        }
        body(&mut call)
    }

    pub(crate) fn current_device(&mut self) -> Option<usize> {
        if self.instance.config.hip.is_some() {
            let chosen = self.state.this_thread().contexts.last();
            return Some(chosen.map_or(0, |context| (context - FIRST_CONTEXT) as usize));
        }
        let device = self.state.this_thread().contexts.last()?.checked_sub(FIRST_CONTEXT)? as usize;
        (self.state.devices.get(device)?.references > 0).then_some(device)
    }

    fn planned(&mut self) -> Option<i32> {
        let injection = self.state.injection.as_mut()?;
        if injection.name.map_or(THREAD_LOCAL_CALLS.contains(&self.name), |name| name != self.name)
        {
            return None;
        }
        if injection.skip > 0 {
            injection.skip -= 1;
            return None;
        }
        self.state.injection.take().map(|injection| injection.code)
    }

    fn injected(&mut self) -> Option<i32> {
        let saboteur =
            self.state.saboteur.as_ref().filter(|_| !THREAD_LOCAL_CALLS.contains(&self.name));
        let code = saboteur.and_then(|saboteur| saboteur(self.name)).or_else(|| self.planned())?;
        if let Some(device) = self.current_device().filter(|_| is_sticky(code)) {
            self.state.devices[device].fault = Some(code);
            self.instance.changed.notify_all();
            // A GPU has stopped its kernels by the time that it reports a fault. One that does
            // not ask `Launch::is_stopped` cannot be stopped, hence the limit.
            let runs = |state: &mut State| state.devices[device].running > 0;
            self.instance.changed.wait_while_for(&mut self.state, runs, Duration::from_secs(1));
        }
        Some(code)
    }

    pub(crate) fn misuse(&mut self, code: i32, what: &str) -> i32 {
        self.state.violation(code, format!("{}: {what}", self.name))
    }

    /// Fails unless an object, given by its device if it is live, is of the current context.
    pub(crate) fn check_owner(&mut self, what: &str, device: Option<usize>) -> Outcome {
        match device {
            Some(device) if device == self.device => Ok(()),
            Some(_) => {
                Err(self.misuse(INVALID_HANDLE, &format!("the {what} is of another context")))
            }
            None => Err(self.misuse(INVALID_HANDLE, &format!("the {what} is not live"))),
        }
    }

    /// Blocks until `done`, or until the device has faulted and nothing runs on it.
    pub(crate) fn wait_until(&mut self, done: impl Fn(&State) -> bool) -> Outcome {
        loop {
            match self.state.devices[self.device] {
                Device { fault: Some(code), running: 0, .. } => return Err(code),
                Device { fault: None, .. } if done(&self.state) => {
                    self.state.write_prints();
                    return Ok(());
                }
                _ => self.sleep(),
            }
        }
    }

    pub(crate) fn wait_for_device(&mut self) -> Outcome {
        let device = self.device;
        self.wait_until(|state| !state.streams.values().any(|s| s.device == device && s.busy))
    }

    /// The wait before a free, on a driver that has one. It holds up no other thread.
    pub(crate) fn wait_before_free(&mut self) {
        if self.instance.config.frees_wait {
            // After a fault the free goes ahead.
            let _ = self.wait_for_device();
        }
    }
}

/// `Ok` if `valid`, else `INVALID_VALUE`.
pub(crate) fn require(valid: bool) -> Outcome {
    if valid { Ok(()) } else { Err(INVALID_VALUE) }
}
