//! The back end, run over a test double of the driver.
//!
//! Of the ignored tests, those named `toolkit_*` need NVIDIA's tools in `CUDA_PATH`, and the rest
//! need a GPU too: `cargo test -p strandline --lib -- --ignored cuda::tests --skip toolkit_`.

mod as_nvcc;
mod batching;
mod blocking;
mod captures;
mod compilers;
mod context_limits;
mod copies;
#[cfg(feature = "cudarc")]
mod cudarc;
#[cfg(feature = "dlpack")]
mod dlpack;
mod early;
mod failures;
mod gpu;
mod held;
mod images;
mod kernels;
mod labels;
mod libraries;
mod limits;
mod linking;
mod loops;
mod names;
mod printing;
mod reclaiming;
mod relocatable;
mod sampling;
mod shapes;
mod sharing;
mod silence;
mod small_devices;
mod sources;
mod starting;
mod streams;
mod texture_failures;
mod textures;
mod timing;
mod uploads;

use std::fmt::Debug;
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use parking_lot::Mutex;
use strandline_cuda_double::{Config, Double};

use crate::{
    BackendKind, Buffer, Device, Error, ErrorKind, Event, Kernel, Module, Queue, QueueFlags, Range,
    Result, Source,
};

pub(super) use gpu::assert_declarations;

const PTX: &str = include_str!("kernels.ptx");

/// Makes two tests of each function that takes a device: over the double, and on a GPU.
macro_rules! on_both {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn over_the_double() -> crate::Result {
                crate::backends::cuda::tests::over_double(|_, device| super::$test(device))
            }

            #[test]
            #[ignore = "needs a GPU"]
            fn on_a_gpu() -> crate::Result {
                crate::backends::cuda::tests::on_gpu(super::$test)
            }
        }
    )*};
}
use on_both;

/// A double that knows what the kernels of [`PTX`] do.
fn double(config: Config) -> Double {
    let double = Double::with(config);
    double.kernel("store", |launch| launch.write(launch.arg(1), &[launch.arg::<u32>(2)]));
    double.kernel("mix", |launch| {
        let [a, b] = [launch.read(launch.arg(1), 1)?[0], launch.read(launch.arg(2), 1)?[0]];
        launch.write(launch.arg(0), &[loops::mix(a, b, launch.arg(3))])
    });
    double.kernel("tiled", |_| Ok(()));
    double.kernel("local_size", |launch| launch.write(launch.arg(0), &[launch.shared_bytes]));
    double.kernel("pause", |launch| {
        std::thread::sleep(Duration::from_nanos(launch.arg(0)));
        Ok(())
    });
    textures::teach(&double);
    double
}

fn open(double: &Double, ordinal: usize) -> Result<Device> {
    // SAFETY: the double acts as the driver.
    unsafe { crate::doubles::open_cuda(&|name| double.resolve(name), ordinal) }
}

/// Runs `test`, and fails if it misused the driver or left anything in it.
fn over(config: Config, test: impl FnOnce(&Double, &Device) -> Result) -> Result {
    let double = double(config);
    test(&double, &open(&double, 0)?)?;
    double.assert_clean();
    Ok(())
}

fn over_double(test: impl FnOnce(&Double, &Device) -> Result) -> Result {
    over(Config::default(), test)
}

/// One test's capture would forbid the others' calls, and some tests take all of the card's memory.
static GPU_TURN: Mutex<()> = Mutex::new(());

/// [`on_gpu`], in a process and so a context of its own.
fn alone_on_gpu(test: impl FnOnce(&Device) -> Result) -> Result {
    if is_child(|_| ()) { on_gpu(test) } else { Ok(()) }
}

fn on_gpu(test: impl FnOnce(&Device) -> Result) -> Result {
    let _turn = GPU_TURN.lock();
    // This one stays open, which spares each test the making of a context.
    Device::open(BackendKind::Cuda, 0)?;
    let device = Device::open_private(BackendKind::Cuda, 0)?;
    test(&device)?;
    device.finish()
}

fn in_order(device: &Device) -> Result<Queue> {
    device.queue(QueueFlags::empty())
}

fn kernel(device: &Device, name: &str) -> Result<Kernel> {
    device.load(&Source::image(PTX))?.kernel(name)
}

fn store(queue: &Queue, kernel: &Kernel, to: &mut Buffer<u32>, value: u32) -> Result {
    // SAFETY: these are the parameters of `store`, which writes one word.
    unsafe { queue.launch(kernel, Range::exact(1), (0u8, to, value)) }
}

fn pause(queue: &Queue, kernel: &Kernel, time: Duration) -> Result<Event> {
    // SAFETY: this is the parameter of `pause`, which touches no memory.
    unsafe { queue.with_event().launch(kernel, Range::exact(1), (time.as_nanos() as u64,)) }
}

/// Runs the `store` of `module`, and checks its result.
fn assert_stores(module: &Module) -> Result {
    let queue = in_order(module.device())?;
    let mut words = Buffer::zeroed(&queue, 2)?;
    store(&queue, &module.kernel("store")?, &mut words, 0xfeed)?;
    assert_eq!(queue.to_vec(&words)?, [0xfeed, 0]);
    Ok(())
}

/// Work that ends when the sender is dropped.
fn gate() -> (Sender<()>, impl FnOnce() + Send + 'static) {
    let (opener, opened) = channel();
    (opener, move || while opened.recv().is_ok() {})
}

/// The output of `future`, which must wake its task if it is not ready.
fn block_on<F: IntoFuture>(future: F) -> F::Output {
    struct Wake(Sender<()>);
    impl std::task::Wake for Wake {
        fn wake(self: std::sync::Arc<Self>) {
            let _ = self.0.send(());
        }
    }
    let (wake, woken) = channel();
    let waker = std::sync::Arc::new(Wake(wake)).into();
    let mut future = std::pin::pin!(future.into_future());
    loop {
        match future.as_mut().poll(&mut std::task::Context::from_waker(&waker)) {
            std::task::Poll::Ready(output) => return output,
            std::task::Poll::Pending => woken.recv_timeout(Duration::from_secs(20)).unwrap(),
        }
    }
}

/// Runs the calling test again in a process that `prepare` sets up, and tells whether this is that.
fn is_child(prepare: impl FnOnce(&mut std::process::Command)) -> bool {
    const IN_CHILD: &str = "STRANDLINE_TEST_CHILD";
    if std::env::var_os(IN_CHILD).is_some() {
        return true;
    }
    let mut child = std::process::Command::new(std::env::current_exe().unwrap());
    let test = std::thread::current().name().unwrap().to_owned();
    prepare(child.args(["--include-ignored", "--exact", "--nocapture", &test]).env(IN_CHILD, "1"));
    let _turn = GPU_TURN.lock();
    let output = child.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    false
}

/// Waits until another thread has made `holds` true.
#[track_caller]
fn eventually(holds: impl Fn() -> bool) {
    let start = std::time::Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(20), "it never happened");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// The error of `result`, which must be of this kind and hold each of `words`.
#[track_caller]
fn refused<T>(result: Result<T>, kind: ErrorKind, words: &[&str]) -> Error {
    let Err(error) = result else { panic!("expected {kind:?}, and got no error") };
    assert_eq!(error.kind(), kind, "{error}");
    assert!(words.iter().all(|word| error.to_string().contains(word)), "{words:?} in {error}");
    error
}

/// As `assert_eq`, naming only the first difference.
#[track_caller]
fn assert_same<T: PartialEq + Debug>(found: &[T], expected: &[T], case: impl Debug) {
    assert_eq!(found.len(), expected.len(), "{case:?}");
    if let Some(at) = found.iter().zip(expected).position(|(a, b)| a != b) {
        panic!("{case:?}: element {at} is {:?}, not {:?}", found[at], expected[at]);
    }
}
