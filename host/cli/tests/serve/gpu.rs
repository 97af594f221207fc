//! What only a real driver shows of the server: its faults, its blocking calls and its copy engines.

use std::fs;
use std::time::{Duration, Instant};

use strandline_core::QueueFlags;
use strandline_core::driver::Transfer;
use strandline_core::runtime::Command::{Copy, Marker};
use strandline_remote::{Fault, STREAMS};

use crate::client::{Client, PATIENCE};
use crate::{Rig, command, estimate, meet_fault};

const SECOND_NS: u64 = 1_000_000_000;

fn start(rig: &mut Rig) {
    fs::write(rig.path("slow.ptx"), include_str!("../../src/bench/kernels.ptx")).unwrap();
    let args = "slow.ptx --demo --window window --doorbell bell --memory 1M";
    let mut command = command(rig.folder.path(), args);
    command.env("STRANDLINE_BACKEND", "cuda");
    rig.spawn(command);
}

fn boot(silence: Duration) -> (Rig, Client) {
    let mut rig = Rig::idle();
    start(&mut rig);
    let client = rig.boot(silence);
    let log = fs::read_to_string(rig.path("log")).unwrap();
    assert!(!log.contains("will stage copies"), "the window is not page-locked: {log}");
    (rig, client)
}

#[test]
#[ignore = "needs a GPU"]
fn a_fault_that_a_later_launch_meets_is_the_devices() {
    let (_rig, mut client) = boot(PATIENCE);
    estimate(&mut client);
    client.launch(0, "demo_estimate", [1; 3], &[8, 8, 32], &[]).unwrap();
    std::thread::sleep(Duration::from_millis(100));
    let _ = client.launch(1, "demo_estimate", [1; 3], &[0; 3], &[]);
    let (fault, reason) = meet_fault(&mut client);
    assert!(fault == Fault::DEVICE && reason.contains("illegal"), "{reason}");
    assert!(client.reset());
    estimate(&mut client);
}

#[test]
#[ignore = "needs a GPU"]
fn a_reset_ends_a_long_kernel_with_a_new_worker() {
    let (rig, mut client) = boot(PATIENCE);
    let (first, state) = (rig.worker(), client.device.0);
    client.launch(0, "slow_step", [1; 3], &[state, 1, 4 * SECOND_NS], &[]).unwrap();
    // The server takes commands in order.
    let marker = client.submit(1, Marker, &[]).unwrap();
    client.wait(marker).unwrap();
    assert!(client.reset());
    assert_ne!(rig.worker(), first);
    estimate(&mut client);
}

#[test]
#[ignore = "needs a GPU"]
fn a_server_that_is_killed_amid_downloads_writes_nothing_into_the_next_session() {
    let (mut rig, mut client) = boot(Duration::from_secs(1));
    let (data, bytes) = (rig.window().data().cast::<u8>(), 512 << 10);
    let host = rig.window().translate(data, bytes).unwrap();
    let download = Copy(Transfer::new(host, client.device, bytes as u64).unwrap());
    for _ in 0..1000 {
        client.submit(0, download, &[]).unwrap();
    }
    let state = client.device.0;
    client.launch(0, "slow_step", [1; 3], &[state, 1, 2 * SECOND_NS], &[]).unwrap();
    client.submit(0, download, &[]).unwrap();
    std::thread::sleep(Duration::from_millis(50));
    rig.kill();
    let killed = Instant::now();
    assert_eq!(meet_fault(&mut client).0, Fault::SILENT);
    start(&mut rig);
    assert!(client.reset());
    // SAFETY: it lies in the window, and the new session has no copy under way.
    let written = unsafe {
        data.write_bytes(7, bytes);
        std::thread::sleep(Duration::from_secs(3).saturating_sub(killed.elapsed()));
        std::slice::from_raw_parts(data, bytes).iter().position(|&byte| byte != 7)
    };
    assert_eq!(written, None);
    estimate(&mut client);
}

#[test]
#[ignore = "needs a GPU"]
fn every_stream_takes_its_whole_depth_behind_a_kernel() {
    let (_rig, mut client) = boot(PATIENCE);
    let queues = [(); STREAMS].map(|()| client.runtime.create_queue(QueueFlags::empty()).unwrap());
    let mut launch_on_each = |name, args: &[u64]| {
        std::array::from_fn::<_, STREAMS, _>(|at| {
            client.queues[0] = queues[at];
            let args = [&[client.device.0 + 4 * at as u64], args].concat();
            client.launch(0, name, [1; 3], &args, &[]).unwrap()
        })
    };
    let (mut newest, mut expected) = (launch_on_each("slow_step", &[1, SECOND_NS / 2]), 1u32);
    for by in 0..200 {
        newest = launch_on_each("step", &[by.into()]);
        expected = expected.wrapping_mul(1_664_525).wrapping_add(by);
    }
    let found = client.read(client.device, &newest).unwrap();
    assert_eq!(found[..STREAMS], [expected as i32; STREAMS]);
}
