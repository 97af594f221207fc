//! The process that has the device: it maps the window, and polls or sleeps.

use std::io;
use std::os::unix::process::parent_id;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{hint, thread};

use anyhow::{Context, Result, ensure};
use memmap2::MmapOptions;
use strandline::{Address, Device, ErrorKind, Source, memory};
use strandline_remote::Window;
use strandline_remote::server::beat;

use super::catalog::Catalog;
use super::doorbell::Doorbell;
use super::server::{News, Server};
use super::{BROKE_OFF, START_AGAIN, ServeOptions, demo, say};

/// The time between signs of life, and the longest sleep.
const BEAT: Duration = Duration::from_millis(10);

/// After so long with no work it yields between polls, if a kernel or the client may need the core.
/// Otherwise it does not, as each system call leaves the driver's next calls slower.
const BUSY: Duration = Duration::from_micros(20);

/// How long a ring waits for other marks that are still to be reached. It takes a system call.
const COALESCING: Duration = Duration::from_micros(10);

/// A worker whose loop stands still for so many beats is stuck, as in the driver, and is replaced.
const STUCK_BEATS: u32 = 1000;

/// The beats since the loop was last seen to turn.
static STILL_BEATS: AtomicU32 = AtomicU32::new(0);

/// Serves the window that is this process's standard input. It returns only if it cannot start.
pub fn run(options: &ServeOptions, sources: &[Source], parent: u32, bytes: usize) -> Result<()> {
    // SAFETY: it takes only numbers.
    unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong) };
    ensure!(parent_id() == parent, "the server's first process has gone");
    let device = Device::auto()?;
    let catalog = load(&device, options, sources)?;
    let window = map(&device, bytes)
        .with_context(|| format!("cannot use the window {:?}", options.window))?;
    let (kernels, mut doorbell) = (catalog.len(), Doorbell::new(&options.doorbell)?);
    // SAFETY: the window is never unmapped, and the client alone has its data.
    let mut server = unsafe { Server::new(&device, window, catalog, options.memory) }?;
    let why = device.why_chosen().map(|why| format!(", because {why}")).unwrap_or_default();
    say(format_args!("serving {kernels} kernels and {} bytes on {device}{why}", options.memory));
    thread::Builder::new().name("watchdog".into()).spawn(move || watch(&window))?;
    // SAFETY: the handler cannot unwind.
    unsafe { libc::atexit(break_off) };
    let spin = Duration::from_micros(options.spin_us.into());
    let (mut beat_due, mut last_work, mut may_sleep) = (Instant::now(), Instant::now(), false);
    let has_own_core = device.info().backend != "cpu"
        && thread::available_parallelism().is_ok_and(|cores| cores.get() > 2);
    let mut ring_due = None;
    loop {
        let now = Instant::now();
        if now >= beat_due {
            beat_due = now + BEAT;
            STILL_BEATS.store(0, Relaxed);
            // The client may have missed a ring, such as for a session that this worker has ended.
            if doorbell.connect() {
                doorbell.ring();
            }
        }
        let news = server.step();
        match &news {
            News::None | News::Work { ring: false } => {}
            News::Work { ring: true } => _ = ring_due.get_or_insert(now + COALESCING),
            News::Session(text) => {
                doorbell.ring();
                say(text);
            }
            News::StartAgain(why) => {
                doorbell.ring();
                start_again(why);
            }
        }
        if ring_due.take_if(|due| now >= *due || !server.awaits_marks()).is_some() {
            doorbell.ring();
        }
        if !matches!(news, News::None) || ring_due.is_some() {
            (last_work, may_sleep) = (now, false);
        } else if may_sleep {
            doorbell.sleep(BEAT);
            may_sleep = false;
        } else if now - last_work >= spin {
            // One more step follows, which finds what came before the client saw this.
            may_sleep = server.prepare_to_sleep(&doorbell.waker);
        } else if now - last_work >= BUSY && !has_own_core {
            thread::yield_now();
        } else {
            hint::spin_loop();
        }
    }
}

fn load(device: &Device, options: &ServeOptions, sources: &[Source]) -> Result<Catalog> {
    let mut modules = Vec::new();
    for path in &options.modules {
        let source = Source::file(path)?;
        modules.push(device.load(&source).with_context(|| format!("cannot load {path:?}"))?);
    }
    for source in sources.iter().chain(&options.demo.then(demo::source)) {
        modules.push(device.load(source)?);
    }
    ensure!(!modules.is_empty(), "there is nothing to serve: name a module, or add --demo");
    Catalog::new(&modules, &options.kernels)
}

fn map(device: &Device, bytes: usize) -> Result<Window> {
    let mapping = Box::leak(Box::new(MmapOptions::new().len(bytes).map_raw(&io::stdin())?));
    // SAFETY: it stays mapped, and this process only copies to and from its data.
    let window = unsafe { Window::new(mapping.as_mut_ptr(), bytes) }?;
    let (start, len) = (Address(window.data().addr() as u64), window.data().len() as u64);
    // SAFETY: it stays mapped, and every copy is checked to lie wholly inside it or outside.
    match unsafe { memory::pin_for_copies(device, start, len, false) } {
        Err(error) if error.kind() == ErrorKind::Unsupported => {
            say(format_args!("the driver will stage copies, since {error}"));
        }
        pinned => pinned.context("it cannot be page-locked, as a file in /dev/shm can")?,
    }
    Ok(window)
}

/// Gives the signs of life, since a driver call that waits for a long kernel is no fault.
fn watch(window: &Window) {
    while STILL_BEATS.fetch_add(1, Relaxed) < STUCK_BEATS {
        beat(window);
        thread::sleep(BEAT);
    }
    // It says nothing, as printing may be what the worker is stuck in.
    // SAFETY: it ends the process.
    unsafe { libc::_exit(START_AGAIN) }
}

/// Replaces any status, so that the first process does not take it for a failure to start.
extern "C" fn break_off() {
    // SAFETY: it ends the process.
    unsafe { libc::_exit(BROKE_OFF) }
}

fn start_again(why: &str) -> ! {
    say(format_args!("{why}: starting again"));
    // SAFETY: it ends the process. Destructors and exit handlers would wait for the device.
    unsafe { libc::_exit(START_AGAIN) }
}
