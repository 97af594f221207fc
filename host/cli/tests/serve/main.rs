//! `strandline serve` as a process, which is killed, stopped and given bad options.

#![cfg(target_os = "linux")]

mod client;
mod gpu;

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;
use std::{env, process, thread};

use clap::Parser;
use client::{Client, PATIENCE, until};
use memmap2::MmapRaw;
use strandline::Source;
use strandline::cpu::Group;
use strandline_cli::ServeOptions;
use strandline_core::runtime::Command::Marker;
use strandline_remote::{Fault, Window};
use tempfile::TempDir;

const BYTES: usize = 1 << 20;

const USUAL: &str = "--demo --window window --doorbell bell --memory 64K --spin-us 0";

fn program(path: impl AsRef<Path>, folder: &Path) -> Command {
    let mut command = Command::new(path.as_ref());
    command.current_dir(folder).env("STRANDLINE_BACKEND", "cpu").env("RUST_BACKTRACE", "0");
    command
}

fn command(folder: &Path, args: &str) -> Command {
    let mut command = program(env!("CARGO_BIN_EXE_strandline"), folder);
    command.arg("serve").args(args.split(' '));
    command
}

struct Rig {
    folder: TempDir,
    mapping: MmapRaw,
    server: Option<Child>,
}

impl Rig {
    fn new() -> Self {
        let mut rig = Self::idle();
        rig.start("");
        rig
    }

    /// A window with no server yet.
    fn idle() -> Self {
        // A GPU's driver can page-lock a file that is in memory.
        let folder = TempDir::new_in("/dev/shm").unwrap();
        let mut how = File::options();
        let file = how.read(true).write(true).create_new(true).open(folder.path().join("window"));
        let file = file.unwrap();
        file.set_len(BYTES as u64).unwrap();
        Self { folder, mapping: MmapRaw::map_raw(&file).unwrap(), server: None }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn start(&mut self, more: &str) {
        self.spawn(command(self.folder.path(), &format!("{USUAL}{more}")));
    }

    fn spawn(&mut self, mut command: Command) {
        self.kill();
        let log = File::options().create(true).append(true).open(self.path("log")).unwrap();
        self.server = Some(command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap());
    }

    fn kill(&mut self) {
        if let Some(mut server) = self.server.take() {
            server.kill().unwrap();
            server.wait().unwrap();
        }
    }

    /// With no doorbell, the server finds its commands when a sleep has run out.
    fn boot(&self, silence: Duration) -> Client {
        Client::boot(self.window(), || {}, silence)
    }

    fn window(&self) -> Window {
        // SAFETY: the rig outlives its clients, of which one is used at a time.
        unsafe { Window::new(self.mapping.as_mut_ptr(), BYTES) }.unwrap()
    }

    fn worker(&self) -> i32 {
        let parent = self.server.as_ref().unwrap().id().to_string();
        let is_child = |id: &i32| {
            let status = fs::read_to_string(format!("/proc/{id}/status")).unwrap_or_default();
            status.lines().any(|line| line.split_once(":\t") == Some(("PPid", &parent)))
        };
        let names = fs::read_dir("/proc").unwrap().flatten().map(|it| it.file_name());
        names.filter_map(|name| name.to_str()?.parse().ok()).find(is_child).unwrap()
    }

    fn signal_worker(&self, signal: i32) {
        let worker = self.worker();
        // SAFETY: it takes only numbers.
        assert_eq!(unsafe { libc::kill(worker, signal) }, 0);
        let is_stopped =
            || fs::read_to_string(format!("/proc/{worker}/stat")).unwrap().contains(") T ");
        until(|| (is_stopped() == (signal == libc::SIGSTOP)).then_some(()));
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Leaves 25 in each of the first 32 words of memory that was zeros.
fn estimate(client: &mut Client) {
    let (estimate, sample) = (client.device, client.device.offset(256));
    client.write(sample, [100; 32]).unwrap();
    let point =
        client.launch(1, "demo_estimate", [1; 3], &[estimate.0, sample.0, 32], &[]).unwrap();
    assert_eq!(client.read(estimate, &[point]), Ok([25; 32]));
}

fn meet_fault(client: &mut Client) -> (Fault, String) {
    until(|| client.read(client.device, &[]).err());
    client.fault()
}

#[test]
fn a_kernels_fault_and_a_kernel_that_never_ends_each_take_a_new_worker() {
    let rig = Rig::new();
    let mut client = rig.boot(PATIENCE);
    let first = rig.worker();
    estimate(&mut client);
    client.launch(0, "demo_crash", [1; 3], &[], &[]).unwrap();
    let (fault, reason) = meet_fault(&mut client);
    assert!(fault == Fault::DEVICE && reason.contains("demo_crash"), "{reason}");
    assert!(client.reset());
    let second = rig.worker();
    estimate(&mut client);

    let endless = client.launch(2, "demo_estimate", [1 << 30, 65_535, 1], &[0; 3], &[]).unwrap();
    // The server takes commands in order, and this one needs no thread of the CPU's.
    let marker = client.submit(0, Marker, &[]).unwrap();
    client.wait(marker).unwrap();
    assert_eq!(client.runtime.query(&client.remote, endless), Ok(false));
    assert!(client.reset());
    estimate(&mut client);
    assert!(first != second && second != rig.worker());
    let log = fs::read_to_string(rig.path("log")).unwrap();
    assert_eq!(log.matches("serving 3 kernels and 65536 bytes on ").count(), 3, "{log}");
}

#[test]
fn a_worker_that_crashes_is_replaced() {
    let rig = Rig::new();
    let mut client = rig.boot(PATIENCE);
    client.launch(0, "demo_estimate", [1; 3], &[8, 8, 32], &[]).unwrap();
    assert_eq!(meet_fault(&mut client).0, Fault::RESTARTED);
    assert!(client.reset());
    estimate(&mut client);
}

/// This program is also the server, whose kernel ends the first worker as a panic of its own would.
#[test]
fn a_worker_that_exits_once_it_has_started_is_replaced() {
    const IS_SERVER: &str = "STRANDLINE_TEST_IS_SERVER";
    if env::var_os(IS_SERVER).is_some() {
        let options = ServeOptions::parse_from(format!("serve {USUAL}").split(' '));
        let source = Source::new().cpu_kernel("leave", |_: &Group| process::exit(101));
        panic!("{:?}", strandline_cli::serve(&options, &[source]));
    }
    let mut rig = Rig::idle();
    let mut command = program(env::current_exe().unwrap(), rig.folder.path());
    command.args(["--exact", thread::current().name().unwrap()]).env(IS_SERVER, "1");
    rig.spawn(command);
    let mut client = rig.boot(Duration::from_secs(3));
    client.launch(0, "leave", [1; 3], &[], &[]).unwrap();
    meet_fault(&mut client);
    assert_eq!(rig.server.as_mut().unwrap().try_wait().unwrap(), None);
    assert!(client.reset());
    estimate(&mut client);
}

/// Its output is a socket that nobody reads, which holds it up as a driver's call could.
#[test]
fn a_worker_that_is_held_up_is_not_silent_and_is_replaced_in_the_end() {
    let (mut rig, (_unread, output)) = (Rig::idle(), UnixStream::pair().unwrap());
    let mut command = command(rig.folder.path(), USUAL);
    rig.server = Some(command.stdout(OwnedFd::from(output.try_clone().unwrap())).spawn().unwrap());
    let mut client = rig.boot(Duration::from_secs(5));
    estimate(&mut client);
    output.set_nonblocking(true).unwrap();
    while (&output).write(&[0]).is_ok() {}
    output.set_nonblocking(false).unwrap();
    assert!(!client.reset());
    assert_eq!(meet_fault(&mut client).0, Fault::RESTARTED);
}

#[test]
fn a_stalled_server_keeps_memory_and_a_killed_one_does_not() {
    let mut rig = Rig::new();
    let mut client = rig.boot(Duration::from_secs(3));
    estimate(&mut client);
    rig.signal_worker(libc::SIGSTOP);
    assert_eq!(meet_fault(&mut client).0, Fault::SILENT);
    rig.signal_worker(libc::SIGCONT);
    assert!(!client.reset());
    assert_eq!(client.read(client.device, &[]), Ok([25; 32]));

    let kernel = client.remote.window().find_kernel(b"demo_estimate").unwrap().facts().raw;
    // Even a worker that is stopped goes with its server, and lets the next have the window.
    rig.signal_worker(libc::SIGSTOP);
    rig.start(" --kernel demo_estimate");
    meet_fault(&mut client);
    assert!(client.reset());
    estimate(&mut client);
    assert_eq!(rig.window().find_kernel(b"demo_estimate").unwrap().facts().raw, kernel);
    assert!(rig.window().find_kernel(b"demo_command").is_none());
}

#[test]
fn reboots_get_fresh_memory_from_one_worker_and_leak_no_thread_or_file() {
    let rig = Rig::new();
    let held = || {
        estimate(&mut rig.boot(PATIENCE));
        let count = |part| fs::read_dir(format!("/proc/{}/{part}", rig.worker())).unwrap().count();
        [count("task"), count("fd")]
    };
    let ([threads, files], worker) = (held(), rig.worker());
    let [.., [last_threads, last_files]] = [(); 20].map(|()| held());
    // The threads of the session before may still be on their way out.
    assert!(last_threads <= threads + 4 && last_files <= files + 1, "{last_threads} {last_files}");
    assert_eq!(rig.worker(), worker);
}

#[test]
fn the_doorbell_is_connected_whenever_it_listens_and_rings_for_a_mark() {
    let rig = Rig::new();
    for _ in 0..2 {
        let listener = UnixListener::bind(rig.path("bell")).unwrap();
        listener.set_nonblocking(true).unwrap();
        let mut bell = until(|| listener.accept().ok()).0;
        fs::remove_file(rig.path("bell")).unwrap();
        bell.set_read_timeout(Some(PATIENCE)).unwrap();
        let ringer: UnixStream = bell.try_clone().unwrap();
        let mut client = Client::boot(rig.window(), move || _ = (&ringer).write(&[1]), PATIENCE);
        // One for the connection, and one for the welcome.
        bell.read_exact(&mut [0; 2]).unwrap();
        rig.signal_worker(libc::SIGSTOP);
        let point = client.launch(0, "demo_estimate", [20_000, 1, 1], &[0; 3], &[]).unwrap();
        assert_eq!(client.runtime.query(&client.remote, point), Ok(false));
        rig.signal_worker(libc::SIGCONT);
        bell.read_exact(&mut [0]).unwrap();
        assert_eq!(client.runtime.query(&client.remote, point), Ok(true));
    }
}

#[test]
fn a_server_that_cannot_start_says_why() {
    let rig = Rig::new();
    let _client = rig.boot(PATIENCE);
    fs::write(rig.path("small"), "keep").unwrap();
    fs::write(rig.path("k.ptx"), ".version 7.0").unwrap();
    let fine = "--window new --window-size 1M --doorbell bell";
    for (args, why) in [
        ("--demo --window none --doorbell bell".into(), "the window \"none\": No such file"),
        ("--demo --window small --doorbell bell".into(), "256 KiB to 1 GiB, not 4 bytes"),
        (
            "--demo --window small --window-size 1M --doorbell bell".into(),
            "has 4 bytes, not 1048576",
        ),
        ("--demo --window new --doorbell small".into(), "\"small\" is not a socket"),
        (format!("--demo --window new --doorbell {}", "x".repeat(200)), "cannot use the doorbell"),
        (format!("{fine} --demo --memory lots"), "invalid value 'lots' for '--memory"),
        (format!("{fine} --demo --memory 0"), "--memory must be more than 0"),
        (format!("{fine} --demo --memory 900P"), "cannot grant that much memory"),
        (fine.into(), "nothing to serve"),
        (format!("{fine} none.ptx"), "cannot read \"none.ptx\""),
        (format!("{fine} k.ptx"), "cannot load \"k.ptx\": "),
        (format!("{fine} --demo --kernel blur"), "no module has a kernel \"blur\""),
        ("--demo --window window --doorbell bell".into(), "another server has it"),
    ] {
        let output = command(rig.folder.path(), &args).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && said.contains(why), "{args}: {said}");
    }
    assert_eq!(fs::read(rig.path("small")).unwrap(), b"keep");
}
