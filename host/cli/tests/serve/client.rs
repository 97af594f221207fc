//! Firmware as the server's tests play it: the core's runtime over the remote driver.

use std::task::Poll;
use std::thread;
use std::time::{Duration, Instant};

use strandline_core::driver::{Launch, Transfer};
use strandline_core::runtime::{Command, Fixed, Observe, QueueId, Runtime};
use strandline_core::{Address, Error, Point, QueueFlags};
use strandline_remote::{Fault, Link, Remote, Window};

/// Longer than anything should take on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub struct Board {
    pub ring: Box<dyn Fn()>,
    pub silence: Duration,
    pub start: Instant,
}

impl Link for Board {
    fn ring(&self) {
        (self.ring)();
    }

    fn now_ns(&self) -> u64 {
        self.start.elapsed().as_nanos() as u64
    }

    fn silence_ns(&self) -> u64 {
        self.silence.as_nanos() as u64
    }
}

/// Asks until there is an answer.
pub fn until<T>(mut ask: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(answer) = ask() {
            return answer;
        }
        assert!(start.elapsed() < PATIENCE, "no answer came");
        thread::sleep(Duration::from_micros(100));
    }
}

fn connect(remote: &Remote<Board>) -> Result<(), Fault> {
    until(|| match remote.poll_reset() {
        Poll::Ready(outcome) => Some(outcome),
        Poll::Pending => None,
    })
}

pub struct Client {
    pub remote: Remote<Board>,
    pub runtime: Runtime<Fixed<20, 16, 256>>,
    /// In order, of high priority, and out of order.
    pub queues: [QueueId; 3],
    pub device: Address,
}

impl Client {
    pub fn boot(window: Window, ring: impl Fn() + 'static, silence: Duration) -> Self {
        let board = Board { ring: Box::new(ring), silence, start: Instant::now() };
        let remote = Remote::new(window, board);
        connect(&remote).unwrap();
        let mut runtime = Runtime::new(&remote, Fixed);
        let flags = [QueueFlags::empty(), QueueFlags::PRIORITY_HIGH, QueueFlags::OUT_OF_ORDER];
        let queues = flags.map(|flags| runtime.create_queue(flags).unwrap());
        Self { device: remote.take_grant().unwrap().address, remote, runtime, queues }
    }

    /// Tells whether device memory was lost.
    pub fn reset(&mut self) -> bool {
        connect(&self.remote).unwrap();
        self.runtime.reset(|_, _| {});
        let is_lost = self.remote.has_lost_memory();
        self.device = self.remote.take_grant().unwrap().address;
        is_lost
    }

    pub fn submit(
        &mut self,
        queue: usize,
        command: Command<'_>,
        after: &[Point],
    ) -> Result<Point, Error> {
        loop {
            let (queue, after) = (self.queues[queue], after.iter().copied());
            match self.runtime.submit(&self.remote, queue, &command, after, Observe::No) {
                Err(Error::Busy(point)) => self.wait(point)?,
                outcome => return outcome.map(|ticket| ticket.point),
            }
        }
    }

    pub fn wait(&mut self, point: Point) -> Result<(), Error> {
        until(|| self.runtime.query(&self.remote, point).map(|it| it.then_some(())).transpose())
    }

    /// Launches a kernel on `groups` of 32, with each argument cut to its parameter's size.
    pub fn launch(
        &mut self,
        queue: usize,
        name: &str,
        groups: [u32; 3],
        args: &[u64],
        after: &[Point],
    ) -> Result<Point, Error> {
        let (kernel, mut packed) =
            (self.remote.window().find_kernel(name.as_bytes()).unwrap(), vec![]);
        assert_eq!(kernel.params().len(), args.len());
        for (param, arg) in kernel.params().zip(args) {
            packed.resize(param.offset_bytes as usize, 0);
            packed.extend(&arg.to_le_bytes()[..param.size_bytes as usize]);
        }
        let launch = Launch::new(kernel.facts().raw, groups, [32, 1, 1], &packed);
        self.submit(queue, Command::Launch(launch), after)
    }

    /// The window's data at `offset`, as this side and a copy name it.
    pub fn host(&self, offset: usize) -> (*mut [i32; 32], Address) {
        let start = self.remote.window().data().cast::<u8>().wrapping_add(offset);
        (start.cast(), self.remote.window().translate(start, 128).unwrap())
    }

    pub fn write(&mut self, dst: Address, values: [i32; 32]) -> Result<(), Error> {
        let (host, src) = self.host(0);
        // SAFETY: it lies in the window, and no copy of it is under way.
        unsafe { host.write(values) };
        let point = self.submit(0, Command::Copy(Transfer::new(dst, src, 128)?), &[])?;
        self.wait(point)
    }

    pub fn read(&mut self, src: Address, after: &[Point]) -> Result<[i32; 32], Error> {
        let (host, dst) = self.host(0);
        let point = self.submit(0, Command::Copy(Transfer::new(dst, src, 128)?), after)?;
        self.wait(point)?;
        // SAFETY: it lies in the window, and the copy has finished.
        Ok(unsafe { host.read() })
    }

    pub fn fault(&self) -> (Fault, String) {
        (self.remote.fault().unwrap(), String::from_utf8(self.remote.reason().collect()).unwrap())
    }
}
