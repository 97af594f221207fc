//! What the rows `launch` and `overlap` ask of a baseline, so that each back end has its own.

use anyhow::Result;
use strandline::{Device, Kernel};

use super::Gpu;
use super::raw::{Cuda, Function, Handle, Owned, arg};

/// A GPU, as Strandline and as the library beneath it see it.
pub trait Contest {
    fn device(&self) -> &Device;

    /// The kernel `name` of `kernels.cu` for us, and for the baseline with `states` zeros to advance.
    fn sides(&self, name: &str, states: u32) -> Result<(Kernel, impl Steps)>;
}

/// One kernel on one raw stream.
pub trait Steps {
    /// Launches one item.
    ///
    /// # Safety
    /// There is a state at `index`. The kernel takes its address, and one or both of `values`.
    unsafe fn launch(&self, index: u32, values: [u32; 2]) -> Result<()>;

    fn sync(&self) -> Result<()>;

    fn states(&self) -> Result<Vec<u32>>;
}

struct OnCuda<'a> {
    cuda: &'a Cuda,
    function: Function,
    stream: Owned<Handle>,
    states: Owned<u64>,
    count: usize,
}

impl Contest for Gpu {
    fn device(&self) -> &Device {
        &self.device
    }

    fn sides(&self, name: &str, states: u32) -> Result<(Kernel, impl Steps)> {
        let (cuda, (kernel, function), count) = (&self.cuda, self.kernel(name)?, states as usize);
        let (stream, states) = (cuda.stream()?, cuda.upload(&vec![0u32; count])?);
        Ok((kernel, OnCuda { cuda, function, stream, states, count }))
    }
}

impl Steps for OnCuda<'_> {
    #[inline]
    unsafe fn launch(&self, index: u32, [first, second]: [u32; 2]) -> Result<()> {
        let state = self.states.raw + 4 * u64::from(index);
        let args = [arg(&state), arg(&first), arg(&second)];
        // SAFETY: the caller's promise. The driver reads as many arguments as the kernel takes.
        unsafe { self.cuda.launch(self.function, [1, 1], &self.stream, args) }
    }

    #[inline]
    fn sync(&self) -> Result<()> {
        self.cuda.sync(&self.stream)
    }

    fn states(&self) -> Result<Vec<u32>> {
        self.cuda.download(self.states.raw, self.count)
    }
}
