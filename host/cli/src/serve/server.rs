//! Sessions: greeting a client, running its commands, and reporting its marks.
//!
//! A session's work has all ended, or its process has, before the next is welcomed.

use std::hash::{BuildHasher, RandomState};
use std::task::Waker;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use strandline::backend::DeviceLimits;
use strandline::{Device, ErrorKind, MemoryKind, QueueFlags, Range};
use strandline_remote::server::{Command, Hello, Offer, Port, Work};
use strandline_remote::{Fault, Grant, Window};

use super::catalog::Catalog;
use super::streams::Streams;

/// The most commands between two looks at the marks.
const STEP_COMMANDS: usize = 32;

/// With fewer, the core could not keep a stream busy.
const MIN_STREAM_DEPTH: u32 = 4;

/// What a [step](Server::step) has done.
#[derive(Debug)]
pub enum News {
    None,
    /// It has run commands or reported marks, and the client may want a `ring`.
    Work {
        ring: bool,
    },
    /// A session has begun or ended, as the text says. Ring the client.
    Session(String),
    /// The device needs a new process, for this reason. Ring the client.
    StartAgain(String),
}

/// Why a session ends.
struct Ending(Fault, String);

impl From<strandline::Error> for Ending {
    fn from(error: strandline::Error) -> Self {
        let is_lasting = error.kind() == ErrorKind::Fault;
        Self(if is_lasting { Fault::DEVICE } else { Fault::REFUSED }, error.to_string())
    }
}

pub struct Server {
    /// How long the last session's work may run on after a hello. Only a new process stops it.
    pub drain: Duration,
    device: Device,
    port: Port,
    catalog: Catalog,
    limits: DeviceLimits,
    grant: Grant,
    /// Names the grant's contents, or is 0 before the first session.
    memory: u32,
    streams: Streams,
    scratch: Vec<u8>,
}

impl Server {
    /// # Safety
    /// The window's data stays valid until the device has finished, and this process has no other use
    /// for it. The process may be at the mercy of the catalog's kernels, with any arguments.
    pub unsafe fn new(
        device: &Device,
        window: Window,
        catalog: Catalog,
        bytes: u64,
    ) -> Result<Self> {
        let (port, mut limits) = (Port::new(window), device.info().limits);
        limits.arg_bytes = catalog.arg_bytes();
        let (needed, room) = (4 * catalog.directory.len(), 4 * port.directory_words());
        ensure!(
            needed <= room,
            "the list of kernels has {needed} bytes, and the window has room for {room}: \
             use a larger window, or choose kernels with --kernel"
        );
        ensure!(
            limits.arg_bytes <= u16::MAX.into()
                && port.stream_depth(limits.arg_bytes) >= MIN_STREAM_DEPTH,
            "the window's ring is too small for a kernel with {} bytes of arguments: \
             use a larger window, or choose kernels with --kernel",
            limits.arg_bytes
        );
        let address = device.allocate(MemoryKind::Device, bytes);
        let grant = Grant { address: address.context("cannot grant that much memory")?, bytes };
        let (streams, scratch) = (Streams::default(), vec![0; limits.arg_bytes as usize]);
        Ok(Self {
            drain: Duration::from_millis(100),
            device: device.clone(),
            port,
            catalog,
            limits,
            grant,
            memory: 0,
            streams,
            scratch,
        })
    }

    /// Does what there is to do just now.
    pub fn step(&mut self) -> News {
        if let Some(hello) = self.port.hello() {
            return self
                .greet(hello)
                .unwrap_or_else(|error| News::StartAgain(format!("{error:#}")));
        }
        if !self.port.is_open() {
            return News::None;
        }
        self.serve().unwrap_or_else(|Ending(fault, reason)| {
            self.port.fail(fault, &reason);
            self.streams = Streams::default();
            let news = if fault == Fault::DEVICE { News::StartAgain } else { News::Session };
            news(format!("{fault}: {reason}"))
        })
    }

    /// Whether any mark has yet to be reported.
    pub fn awaits_marks(&self) -> bool {
        self.streams.have_marks()
    }

    /// Asks to be rung or woken when there is more to do. False if there is already.
    pub fn prepare_to_sleep(&mut self, waker: &Waker) -> bool {
        self.port.ask_for_ring();
        !self.port.is_open() || self.streams.wake_at_next_mark(waker)
    }

    fn greet(&mut self, hello: Hello) -> Result<News> {
        self.streams = Streams::default();
        self.device.finish_by(self.drain).context("the last session's work has not ended")?;
        let is_kept = self.memory != 0 && hello.keep == self.memory;
        if !is_kept {
            let queue = self.device.queue(QueueFlags::empty())?;
            // SAFETY: the grant is allocated, and no work uses it.
            unsafe { queue.submit().fill_raw(self.grant.address, self.grant.bytes, &[0]) }?;
            queue.finish()?;
            // No server knows what names the ones before it gave, but this differs from the client's.
            let mut names = (0u32..).map(|seed| RandomState::new().hash_one(seed) as u32);
            self.memory = names.find(|&name| name != 0 && name != hello.keep).unwrap_or(1);
        }
        let Self { limits, grant, memory, .. } = *self;
        let offer = Offer { limits, grant, memory, directory: &self.catalog.directory };
        Ok(News::Session(match self.port.welcome(hello, &offer) {
            Ok(()) if is_kept => "the client has reset, and keeps its memory".into(),
            Ok(()) => "a client has connected, with fresh memory".into(),
            Err(flaw) => format!("a client was refused: {flaw}"),
        }))
    }

    fn serve(&mut self) -> Result<News, Ending> {
        let mut commands = 0;
        while commands < STEP_COMMANDS {
            let taken = self.port.take(&mut self.scratch);
            let taken = taken.map_err(|flaw| Ending(flaw.fault(), flaw.to_string()))?;
            let Some(command) = taken else { break };
            run(&self.device, &self.catalog, &mut self.streams, command)?;
            commands += 1;
        }
        let reported = self.streams.collect(|stream, value| self.port.report(stream, value));
        // Whatever keeps a mark from being reached, later work cannot be trusted either.
        let reported = reported.map_err(|error| Ending(Fault::DEVICE, error.to_string()))?;
        Ok(match (commands, reported) {
            (0, false) => News::None,
            _ => News::Work { ring: reported && self.port.wants_ring() },
        })
    }
}

fn run(
    device: &Device,
    catalog: &Catalog,
    streams: &mut Streams,
    Command { stream, priority, work }: Command<'_>,
) -> Result<(), Ending> {
    let bad = |reason: String| Ending(Fault::BAD_COMMAND, reason);
    match work {
        Work::Launch(launch) => {
            let Some(offered) = catalog.get(launch.kernel) else {
                let reason = format!("no kernel has the number {:#x}", launch.kernel.0);
                return Err(Ending(Fault::UNKNOWN_KERNEL, reason));
            };
            let args = offered.unpack(launch.args).map_err(|error| bad(error.to_string()))?;
            let range = Range::groups(launch.grid, launch.block);
            let range = range.local_bytes(launch.local_bytes as usize);
            let next = streams.next(device, stream, priority)?;
            // SAFETY: whoever made the server has accepted what its kernels can do.
            unsafe { next.launch(&offered.kernel, range, &args) }?;
        }
        // SAFETY: both sides lie in the grant or the window's data, where a race harms only the client.
        Work::Copy(copy) => unsafe { streams.next(device, stream, priority)?.copy_raw(&copy) }?,
        Work::Fill(fill) => {
            let next = streams.next(device, stream, priority)?;
            // SAFETY: it lies in the grant, where a race harms only the client.
            unsafe { next.fill_raw(fill.dst, fill.bytes, fill.pattern) }?;
        }
        Work::Mark(value) if !streams.can_mark(stream, value) => {
            return Err(bad(format!("mark {value} of stream {stream} is not after its last")));
        }
        Work::Mark(value) => streams.mark(device, stream, priority, value)?,
        Work::Wait { stream: other, value } => {
            if !streams.wait(stream, other, value) {
                return Err(bad(format!("mark {value} of stream {other} has not been sent")));
            }
        }
    }
    Ok(())
}
