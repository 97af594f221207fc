//! Modules and their kernels.

mod args;
mod find;
mod list;
mod prepare;
mod queries;
mod signature;
mod typed;

use std::cell::Cell;
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use strandline_core::launch::Planner;
use thread_local::ThreadLocal;

pub use args::{Arg, Args, AsArg, LocalMemory, Null, Pointer};
pub(crate) use args::{ArgKind, borrows_mutably, sealed as arg_sealed};
pub(crate) use list::OwnedArgs;
pub use list::{ArgList, Using};
pub(crate) use signature::sealed as typed_sealed;
pub use signature::{MayAlias, Reads, Signature, TypedArg, TypedArgs, Writes};
pub(crate) use typed::Check;
pub use typed::{LaunchShape, TypedKernel};

use crate::backend::{KernelLimits, LoadedKernel, LoadedModule, Param, ParamForm, RawKernel};
use crate::base::locks::{Mutex, rank};
use crate::base::role::{in_gpu_callback, may_call_driver};
use crate::base::shared::Shared;
use crate::engine::batch::{Batchable, Exposure};
use crate::{Address, Deadline, Device, Error, ErrorKind, KernelAttribute, Result};

/// Kernels that are loaded on one device. Made by [`Device::load`].
///
/// It is unloaded once it, its kernels and their queued launches are all gone.
#[derive(Clone)]
pub struct Module(Shared<ModuleInner>);

struct ModuleInner {
    device: Device,
    /// `None` only while it is dropped.
    loaded: Option<Box<dyn LoadedModule>>,
    /// What the source said of its kernels.
    limits: HashMap<String, KernelLimits>,
    /// The driver keeps one set of attributes for each kernel, so all its names lead to one entry.
    entries: Mutex<HashMap<String, Arc<Entry>>, { rank::KERNEL }>,
    exposure: Exposure,
}

/// A function to launch. Made by [`Module::kernel`].
#[derive(Clone)]
pub struct Kernel {
    entry: Arc<Entry>,
    module: Module,
}

/// A variable in a module's memory. Found by [`Module::global`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Global {
    /// Its first byte, which is valid while the module lives.
    pub address: Address,
    /// Its size.
    pub bytes: u64,
}

struct Entry {
    plain: Variant,
    /// `<name>_with_offset`, which a launch with a global offset runs.
    with_offset: Option<Variant>,
}

struct Variant {
    name: String,
    loaded: LoadedKernel,
    batchable: Batchable,
    /// What each thread remembers of its launches.
    benches: ThreadLocal<Cell<Option<Box<prepare::Bench>>>>,
    /// How many times a setting has changed, which may change the occupancy that they remember.
    changes: AtomicU32,
    /// The dynamic local memory that the driver allows it at present.
    allowed_local_bytes: AtomicU32,
    /// The carveout that was last set here. Settings are changed under this lock.
    carveout: Mutex<Option<KernelAttribute>, { rank::KERNEL }>,
}

impl Module {
    pub(crate) fn new(
        device: &Device,
        loaded: Box<dyn LoadedModule>,
        limits: HashMap<String, KernelLimits>,
    ) -> Self {
        let entries = Mutex::default();
        Self(Shared::new(ModuleInner {
            device: device.clone(),
            loaded: Some(loaded),
            limits,
            entries,
            exposure: Exposure::default(),
        }))
    }

    pub(crate) fn loaded(&self) -> &dyn LoadedModule {
        self.0.loaded.as_deref().expect("it is taken only by the destructor")
    }

    #[inline]
    pub(crate) fn exposure(&self) -> &Exposure {
        &self.0.exposure
    }

    /// Says that other code can name its variables from now on.
    pub(crate) fn expose(&self) {
        if self.exposure().is_due()
            && self.device().batching().0 == strandline_core::batch::Scope::Buffers
        {
            let module = self.clone();
            self.device().soon(move |device| {
                let _ = module.exposure().set(|| device.send_all_observable());
            });
        }
    }

    /// Its device.
    #[inline]
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// What the compiler said, such as warnings.
    pub fn build_log(&self) -> &str {
        self.loaded().build_log()
    }

    /// Its GPU code, which [`Source::image`](crate::Source::image) loads again with no compiler. For
    /// C++ that is what was built for this device, without the templates that [`kernel`](Self::kernel)
    /// has compiled since. `None` on the CPU and for an imported module.
    pub fn image(&self) -> Option<&[u8]> {
        self.loaded().image()
    }

    /// The symbols of its kernels, sorted. Those that are not `extern "C"` are mangled.
    ///
    /// # Errors
    /// [`ErrorKind::Unsupported`] with a CUDA driver before 12.4.
    pub fn kernel_names(&self) -> Result<Vec<String>> {
        may_call_driver("list a module's kernels")?;
        let listed = self.loaded().kernel_names();
        let mut names = listed.map_err(|error| self.device().driver_failed(error))?;
        names.sort_unstable();
        Ok(names)
    }

    /// The `__device__` or `__constant__` variable of this name, if there is one. Once one has been
    /// found, the module's launches count as [using a bare address](crate::Queue::set_batch_addresses).
    pub fn global(&self, name: &str) -> Result<Option<Global>> {
        if in_gpu_callback() {
            let (module, name) = (self.clone(), name.to_owned());
            return self.device().ask_courier(move |_| module.global(&name));
        }
        let find =
            || self.loaded().global(name).map_err(|error| self.device().driver_failed(error));
        let found = self.device().call_driver("find a variable", find)?;
        Ok(found.inspect(|_| self.expose()).map(|(address, bytes)| Global { address, bytes }))
    }
}

impl Drop for ModuleInner {
    fn drop(&mut self) {
        self.device.retire(Unloading { _loaded: self.loaded.take(), device: self.device.clone() });
    }
}

/// A module that no work uses, but which chains may still name.
struct Unloading {
    _loaded: Option<Box<dyn LoadedModule>>,
    device: Device,
}

impl Drop for Unloading {
    fn drop(&mut self) {
        // Whatever fails here fails again in the call that next needs that work.
        let _ = self.device.forget_kernels();
    }
}

impl Kernel {
    /// The name by which it was first found in its module.
    pub fn name(&self) -> &str {
        &self.entry.plain.name
    }

    /// Its module.
    #[inline]
    pub fn module(&self) -> &Module {
        &self.module
    }

    /// Its limits and needs.
    pub fn limits(&self) -> &KernelLimits {
        &self.entry.plain.loaded.limits
    }

    /// The most work-items in a group that the device, the kernel and its registers all allow.
    pub fn max_block_items(&self) -> u32 {
        Planner::new(&self.module.device().info().limits, self.limits()).max_block_items()
    }

    /// The memory that each work-item has to itself beside its registers, spills included.
    pub fn private_bytes(&self) -> u32 {
        self.entry.plain.loaded.private_bytes
    }

    /// Its parameters, where the driver can tell: on the CPU, and on CUDA from driver 12.4 on
    /// or from an uncompressed cubin. Launches are checked against them.
    pub fn params(&self) -> Option<&[Param]> {
        self.entry.plain.loaded.params.as_deref()
    }

    /// How the parameter at `index` takes memory. On a GPU every one is plain.
    pub fn param_form(&self, index: usize) -> ParamForm {
        self.entry.plain.loaded.forms.get(index).copied().unwrap_or_default()
    }

    pub(crate) fn raw(&self) -> RawKernel {
        self.entry.plain.loaded.raw
    }

    /// Whether launches of `raw`, which is this kernel or its offset variant, may be held.
    #[inline]
    pub(crate) fn batchable(&self, raw: RawKernel) -> &Batchable {
        let offset = self.entry.with_offset.as_ref().filter(|variant| variant.loaded.raw == raw);
        &offset.unwrap_or(&self.entry.plain).batchable
    }

    /// Changes a setting, for later launches through any handle to this kernel.
    pub fn set_attribute(&self, attribute: KernelAttribute) -> Result {
        let device = self.module.device();
        let (value, limit) = match attribute {
            KernelAttribute::LocalMemoryCarveoutPercent(percent) => (percent.into(), 100),
            KernelAttribute::DefaultLocalMemoryCarveout => (0, 0),
            KernelAttribute::MaxDynamicLocalBytes(bytes) => {
                let all_bytes = device.info().limits.local_bytes;
                (bytes, all_bytes.saturating_sub(self.limits().static_local_bytes))
            }
        };
        if value > limit {
            let message =
                format!("{attribute:?} passes the limit of {limit} for {:?}", self.name());
            return Err(Error::new(ErrorKind::InvalidValue, message));
        }
        device.check()?;
        may_call_driver("change a kernel's setting")?;
        let mut variants = std::iter::once(&self.entry.plain).chain(&self.entry.with_offset);
        // SYCL repeats a carveout before every launch, and a change ends a batch.
        if variants.clone().all(|variant| *variant.carveout.lock() == Some(attribute)) {
            return Ok(());
        }
        device.courier().catch_up(Deadline::NEVER)?;
        device.forget_kernels()?;
        variants.try_for_each(|variant| {
            let changed = self.change(variant, &mut variant.carveout.lock(), attribute);
            changed.map_err(|error| {
                error.context(format_args!("{attribute:?} for kernel {:?}", variant.name))
            })
        })
    }

    /// `carveout` is that of `variant`, and stands for its lock.
    fn change(
        &self,
        variant: &Variant,
        carveout: &mut Option<KernelAttribute>,
        attribute: KernelAttribute,
    ) -> Result {
        let changed = self.module.loaded().set_attribute(variant.loaded.raw, attribute);
        changed.map_err(|error| self.module.device().driver_failed(error))?;
        match attribute {
            KernelAttribute::MaxDynamicLocalBytes(bytes) => {
                variant.allowed_local_bytes.store(bytes, Ordering::Release)
            }
            KernelAttribute::LocalMemoryCarveoutPercent(_)
            | KernelAttribute::DefaultLocalMemoryCarveout => *carveout = Some(attribute),
        }
        variant.changes.fetch_add(1, Ordering::Release);
        Ok(())
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Module(on {})", self.device())
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel({:?} on {})", self.name(), self.module.device())
    }
}
