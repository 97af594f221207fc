//! Fills with any pattern at any alignment.
//!
//! What the driver's memsets cannot do is a launch of `fill.ptx`. The pattern travels in its
//! arguments, so no host memory is borrowed once the call returns.

use std::ffi::CStr;

use super::Cuda;
use super::module::Handle;
use super::sys::*;
use crate::backend::{Backend, Driver, DriverResult, Fill, Launch, RawKernel, RawStream};
pub(super) use crate::vendor::Memset;

const PTX: &str = concat!(include_str!("fill.ptx"), include_str!("copy.ptx"), "\0");
const ENTRY: &CStr = c"strandline_fill";
const COPY_ENTRY: &CStr = c"strandline_copy";

/// The size of the kernel's scalar parameters, and of its `pattern`. A longer pattern takes a launch
/// for each piece. With 4 KiB of parameters, the driver blocks before a stream has its full depth.
const HEAD_BYTES: usize = 32;
const PIECE_BYTES: usize = 2016;

pub(super) const BLOCK_ITEMS: u64 = 256;

/// Enough blocks to fill a multiprocessor.
const BLOCKS_PER_UNIT: u64 = 8;

/// The loaded `fill.ptx` and `copy.ptx`.
pub(super) struct FillKernel {
    raw: RawKernel,
    pub(super) copy: RawKernel,
    _module: Handle,
}

impl Cuda {
    pub(super) fn load_fill_kernel(&self) -> DriverResult<&FillKernel> {
        if let Some(kernel) = self.fill_kernel.get() {
            return Ok(kernel);
        }
        // SAFETY: it is PTX, and ends in a NUL.
        let module = unsafe { Handle::load(&self.context, PTX.as_ptr().cast(), None) }.0?;
        let kernel = FillKernel {
            raw: module.function(ENTRY)?,
            copy: module.function(COPY_ENTRY)?,
            _module: module,
        };
        Ok(self.fill_kernel.get_or_init(|| kernel))
    }

    pub(super) fn queue_fill(&self, stream: RawStream, fill: &Fill<'_>) -> DriverResult {
        let Some(Memset { dst, value, element_bytes, count }) = Memset::of(fill) else {
            return self.fill_by_kernel(stream, fill);
        };
        let (cuda, raw) = (self.context.enter()?, stream.0 as CUstream);
        // SAFETY: the runtime keeps the range alive until the fill has ended.
        unsafe {
            match element_bytes {
                1 => cuda.cuMemsetD8Async(dst, value as u8, count, raw),
                2 => cuda.cuMemsetD16Async(dst, value as u16, count, raw),
                _ => cuda.cuMemsetD32Async(dst, value, count, raw),
            }
        }
    }

    fn fill_by_kernel(&self, stream: RawStream, fill: &Fill<'_>) -> DriverResult {
        let mut begun = false;
        let queued = self
            .fill_launches(fill, |launch| self.launch(stream, launch).inspect(|()| begun = true));
        if queued.is_err() && begun {
            self.drain(stream);
        }
        queued
    }

    /// Gives `take` the launches that do a fill.
    pub(super) fn fill_launches(
        &self,
        fill: &Fill<'_>,
        mut take: impl FnMut(&Launch<'_>) -> DriverResult,
    ) -> DriverResult {
        let kernel = self.load_fill_kernel()?.raw;
        let pitch_bytes = fill.pattern.len() as u64;
        let rows = fill.bytes / pitch_bytes;
        let unit_bytes: u32 = if (fill.dst.0 | pitch_bytes).is_multiple_of(4) { 4 } else { 1 };
        let full_device =
            u64::from(self.info().limits.compute_units) * BLOCKS_PER_UNIT * BLOCK_ITEMS;

        for (index, piece) in fill.pattern.chunks(PIECE_BYTES).enumerate() {
            let width = piece.len() as u32 / unit_bytes;
            let mut args = [0; HEAD_BYTES + PIECE_BYTES];
            let dst = fill.dst.offset((index * PIECE_BYTES) as u64);
            args[..8].copy_from_slice(&dst.0.to_le_bytes());
            args[8..16].copy_from_slice(&rows.to_le_bytes());
            args[16..24].copy_from_slice(&pitch_bytes.to_le_bytes());
            args[24..28].copy_from_slice(&width.to_le_bytes());
            args[28..HEAD_BYTES].copy_from_slice(&unit_bytes.to_le_bytes());
            args[HEAD_BYTES..][..piece.len()].copy_from_slice(piece);

            let items = (rows * u64::from(width)).min(full_device).max(width.into());
            let grid = [items.div_ceil(BLOCK_ITEMS) as u32, 1, 1];
            take(&Launch::new(kernel, grid, [BLOCK_ITEMS as u32, 1, 1], &args))?;
        }
        Ok(())
    }
}
