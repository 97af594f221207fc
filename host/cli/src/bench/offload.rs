//! The rows of the Offload back end, and liboffload with nothing in between for their baselines.
//!
//! What the baselines make is kept until the process ends.

use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::null_mut;

use anyhow::{Result, anyhow};
use libloading::Library;
use strandline::{Device, Kernel, Module, QueueFlags, Source};

use super::raw::Handle;
use super::steps::{Contest, Steps};
use super::{PTX, Row, Run, launch, streams};

/// These take the place of the rows of the same names.
pub const ROWS: &[Row] = &[
    Row {
        baseline: "olLaunchKernel",
        run: Run::Offload(|gpu| launch::sustained(gpu, QueueFlags::SUBMISSION_IMMEDIATE)),
        ..launch::LAUNCH
    },
    Row {
        baseline: "one liboffload queue",
        run: Run::Offload(|gpu| streams::overlap(gpu, QueueFlags::SUBMISSION_IMMEDIATE)),
        ..streams::OVERLAP
    },
];

const DEVICE_INFO_TYPE: u32 = 0;
const DEVICE_TYPE_GPU: u32 = 2;
const DEVICE_TYPE_HOST: u32 = 4;
const ALLOC_TYPE_DEVICE: u32 = 1;
const SYMBOL_KIND_KERNEL: u32 = 0;

/// An `ol_error_struct_t`.
#[repr(C)]
struct Failure {
    code: i32,
    details: *const c_char,
}

/// An `ol_result_t`.
type Status = Option<&'static Failure>;

/// An `ol_kernel_launch_size_args_t`.
#[repr(C)]
struct Shape {
    dimensions: usize,
    groups: [u32; 3],
    items: [u32; 3],
    local_bytes: usize,
}

type Launch = unsafe extern "C" fn(Handle, Handle, Handle, *const c_void, usize, &Shape) -> Status;
type Wait = unsafe extern "C" fn(Handle) -> Status;

#[inline]
fn checked(status: Status) -> Result<()> {
    status.map_or(Ok(()), |Failure { code, details }| {
        // SAFETY: the library keeps the text of each error for good.
        Err(anyhow!("liboffload failed with {code}: {:?}", unsafe { CStr::from_ptr(*details) }))
    })
}

/// Looks a function up and calls it, with arguments that have the types of `OffloadAPI.h`.
macro_rules! call {
    ($library:expr, $name:ident($($arg:expr => $type:ty),*)) => {
        checked($library.get::<unsafe extern "C" fn($($type),*) -> Status>(stringify!($name))?($($arg),*))
    };
}

/// The first GPU, with `kernels.cu` loaded for both sides.
pub struct Gpu {
    device: Device,
    module: Module,
    library: Library,
    raw_device: Handle,
    raw_host: Handle,
    program: Handle,
}

impl Gpu {
    pub fn open(device: &Device) -> Result<Self> {
        type Visit = extern "C" fn(Handle, &mut Vec<Handle>) -> bool;
        extern "C" fn note(device: Handle, all: &mut Vec<Handle>) -> bool {
            all.push(device);
            true
        }
        let module = device.load(&Source::image(PTX))?;
        let (mut all, mut program) = (Vec::new(), null_mut());
        // SAFETY: Strandline has loaded and started the same library, and each call is as declared.
        unsafe {
            let library = Library::new("libLLVMOffload.so.22.1")?;
            call!(library, olIterateDevices(note => Visit, &mut all => &mut Vec<Handle>))?;
            let first = |wanted| -> Result<Handle> {
                for &device in &all {
                    let mut kind = 0;
                    call!(library, olGetDeviceInfo(
                        device => Handle, DEVICE_INFO_TYPE => u32, 4 => usize, &mut kind => &mut u32
                    ))?;
                    if kind == wanted {
                        return Ok(device);
                    }
                }
                Err(anyhow!("liboffload has no device of type {wanted}"))
            };
            let (raw_device, raw_host) = (first(DEVICE_TYPE_GPU)?, first(DEVICE_TYPE_HOST)?);
            call!(library, olCreateProgram(
                raw_device => Handle, PTX.as_ptr() => *const u8, PTX.len() => usize,
                &mut program => &mut Handle
            ))?;
            Ok(Self { device: device.clone(), module, library, raw_device, raw_host, program })
        }
    }

    /// A copy that has ended on return, as it has no queue. Each side is an address and its device.
    ///
    /// # Safety
    /// Both sides have `bytes`.
    unsafe fn copy(&self, dst: [Handle; 2], src: [Handle; 2], bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            call!(self.library, olMemcpy(
                null_mut() => Handle, dst[0] => Handle, dst[1] => Handle,
                src[0] => Handle, src[1] => Handle, bytes => usize
            ))
        }
    }
}

struct OnOffload<'a> {
    gpu: &'a Gpu,
    launch: Launch,
    wait: Wait,
    kernel: Handle,
    queue: Handle,
    states: Handle,
    count: usize,
}

impl Contest for Gpu {
    fn device(&self) -> &Device {
        &self.device
    }

    fn sides(&self, name: &str, states: u32) -> Result<(Kernel, impl Steps)> {
        let (library, c_name, count) = (&self.library, CString::new(name)?, states as usize);
        let [mut kernel, mut queue, mut states] = [null_mut(); 3];
        let mut zeros = vec![0u32; count];
        // SAFETY: each call is as declared, and both sides of the copy have `count` values.
        let raw = unsafe {
            call!(library, olCreateQueue(self.raw_device => Handle, &mut queue => &mut Handle))?;
            call!(library, olGetSymbol(
                self.program => Handle, c_name.as_ptr() => *const c_char,
                SYMBOL_KIND_KERNEL => u32, &mut kernel => &mut Handle
            ))?;
            call!(library, olMemAlloc(
                self.raw_device => Handle, ALLOC_TYPE_DEVICE => u32, 4 * count => usize,
                &mut states => &mut Handle
            ))?;
            let zeros = [zeros.as_mut_ptr().cast(), self.raw_host];
            self.copy([states, self.raw_device], zeros, 4 * count)?;
            let (launch, wait) = (*library.get("olLaunchKernel")?, *library.get("olSyncQueue")?);
            OnOffload { gpu: self, launch, wait, kernel, queue, states, count }
        };
        Ok((self.module.kernel(name)?, raw))
    }
}

impl Steps for OnOffload<'_> {
    #[inline]
    unsafe fn launch(&self, index: u32, values: [u32; 2]) -> Result<()> {
        #[repr(C)]
        struct Args(u64, [u32; 2]);
        const ONE: Shape = Shape { dimensions: 1, groups: [1; 3], items: [1; 3], local_bytes: 0 };
        let args = Args(self.states as u64 + 4 * u64::from(index), values);
        let (device, args) = (self.gpu.raw_device, (&raw const args).cast());
        // SAFETY: the caller's promise. The library passes on as many bytes as the kernel takes.
        checked(unsafe {
            (self.launch)(self.queue, device, self.kernel, args, size_of::<Args>(), &ONE)
        })
    }

    fn sync(&self) -> Result<()> {
        // SAFETY: the queue is never destroyed.
        checked(unsafe { (self.wait)(self.queue) })
    }

    fn states(&self) -> Result<Vec<u32>> {
        let mut values = vec![0u32; self.count];
        let dst = [values.as_mut_ptr().cast(), self.gpu.raw_host];
        // SAFETY: both sides have `count` values.
        unsafe { self.gpu.copy(dst, [self.states, self.gpu.raw_device], 4 * self.count) }?;
        Ok(values)
    }
}
