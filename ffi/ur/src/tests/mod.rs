//! The entry points, called as a loader would, over the CPU back end and the CUDA double.
//!
//! Every call here passes live handles and valid pointers or null, which is all that UR asks.
#![allow(clippy::undocumented_unsafe_blocks)]

mod buffers;
mod command_buffers;
mod devices;
mod events;
mod faults;
mod image_objects;
mod images;
mod launches;
mod lifetimes;
mod loader;
mod logging;
mod native;
mod programs;
mod queues;
mod specified;
mod usm;

use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use strandline::BackendKind;
use strandline_cuda_double::Double;

use crate::context::{urContextCreate, urContextRelease};
use crate::device::Device;
use crate::prelude::*;
use crate::queue::{urQueueCreate, urQueueRelease};

/// Calls an entry point, converting references to `In` and `Out`, and gives its result code.
macro_rules! call {
    ($function:ident($($arg:expr),* $(,)?)) => {{
        #[allow(clippy::useless_conversion)]
        let code = unsafe { $function($($arg.into()),*) };
        code
    }};
}

/// [`call!`], which must succeed.
macro_rules! ok {
    ($($call:tt)*) => {{
        let code = $crate::tests::call!($($call)*);
        assert_eq!(code, UR_RESULT_SUCCESS, "{}", $crate::tests::last_error());
    }};
}

/// [`ok!`] with one more argument, an output, which it gives.
macro_rules! made {
    ($function:ident($($arg:expr),* $(,)?)) => {{
        let mut made = Default::default();
        $crate::tests::ok!($function($($arg,)* Out::to(&mut made)));
        made
    }};
}

/// The answer of a `ur*GetInfo`, which must have the size of the type.
macro_rules! query {
    ($type:ty, $function:ident($($arg:expr),*)) => {{
        let mut value = <$type>::default();
        let place = (&raw mut value).cast::<c_void>();
        let bytes: usize = $crate::tests::made!($function($($arg,)* size_of::<$type>(), place));
        assert_eq!(bytes, size_of::<$type>());
        value
    }};
}
pub(crate) use {call, made, ok, query, specified::with_words};

pub(crate) fn last_error() -> String {
    unsafe { std::ffi::CStr::from_ptr(crate::error::last().text) }.to_string_lossy().into()
}

/// A private device, a context of it and an in-order queue.
pub(crate) struct Rig {
    pub(crate) device: ur_device_handle_t,
    pub(crate) context: ur_context_handle_t,
    pub(crate) queue: ur_queue_handle_t,
    /// The driver, unless the device is the CPU.
    pub(crate) double: Option<Double>,
}

// SAFETY: UR's handles may be used on any thread.
unsafe impl Sync for Rig {}

impl Rig {
    pub(crate) fn cpu() -> Self {
        Self::on(strandline::Device::open_private(BackendKind::Cpu, 0).unwrap(), None)
    }

    pub(crate) fn cuda() -> Self {
        let double = Double::new();
        let device = unsafe { strandline::doubles::open_cuda(&|name| double.resolve(name), 0) };
        Self::on(device.unwrap(), Some(double))
    }

    fn on(host: strandline::Device, double: Option<Double>) -> Self {
        let device = Device::new(host).unwrap().into_handle();
        let context = made!(urContextCreate(1u32, &device, In::NULL));
        Self { device, context, queue: made!(urQueueCreate(context, device, In::NULL)), double }
    }

    pub(crate) fn host(&self) -> &strandline::Device {
        self.device.get().unwrap().opened().unwrap()
    }

    /// Another queue, for the test to release.
    pub(crate) fn queue_with(&self, flags: ur_queue_flags_t) -> ur_queue_handle_t {
        made!(urQueueCreate(self.context, self.device, &queue_properties(flags)))
    }
}

/// On the double, this also fails a test that leaked a driver object or misused the driver.
impl Drop for Rig {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            ok!(urQueueRelease(self.queue));
            ok!(urContextRelease(self.context));
            self.device.release().unwrap();
            self.double.iter().for_each(Double::assert_clean);
        }
    }
}

pub(crate) fn each_back_end(test: impl Fn(&Rig)) {
    test(&Rig::cpu());
    test(&Rig::cuda());
}

fn queue_properties(flags: ur_queue_flags_t) -> ur_queue_properties_t {
    ur_queue_properties_t { stype: 0, pNext: null_mut(), flags }
}

/// The user data of a callback.
fn data<T>(value: &T) -> *mut c_void {
    std::ptr::from_ref(value).cast_mut().cast()
}

const NO_DATA: *mut c_void = null_mut();
const COUNT: ur_context_extended_deleter_t = Some(count);

/// A callback that counts its calls in an `AtomicU32`.
unsafe extern "C" fn count(calls: *mut c_void) {
    unsafe { &*calls.cast::<AtomicU32>() }.fetch_add(1, SeqCst);
}

/// Bytes for a call to read.
fn source(bytes: &[u8]) -> *const c_void {
    bytes.as_ptr().cast()
}

/// Bytes for a call to write.
fn target(bytes: &mut [u8]) -> *mut c_void {
    bytes.as_mut_ptr().cast()
}
