//! Copies of any shape, in as few driver calls as the driver allows.

use std::ptr::{null, null_mut};

use super::Cuda;
use super::api::Api;
use super::status::is;
use super::sys::*;
use crate::Address;
use crate::backend::{Driver, DriverResult, RawStream, Transfer};

/// The rows in each piece of a copy that the driver refused whole: what one grid axis can count.
const BAND_ROWS: u64 = 65_535;

impl Cuda {
    /// Copies with a kernel, since each of the driver's copies blocks when both sides are pinned.
    pub(super) fn copy_by_kernel(&self, stream: RawStream, transfer: &Transfer) -> DriverResult {
        self.load_fill_kernel()?.copy(transfer, |launch| self.launch(stream, launch))
    }

    pub(super) fn queue_copy(&self, stream: RawStream, transfer: &Transfer) -> DriverResult {
        let cuda = self.context.enter()?;
        let (raw, mut begun) = (cuda.capturable(stream)?, false);
        let queued =
            self.in_bands(transfer, |band| copy_band(&cuda, raw, band).inspect(|()| begun = true));
        if queued.is_err() && begun {
            self.drain(stream);
        }
        queued
    }

    /// As [`Backend::copy_planes`](crate::backend::Backend::copy_planes).
    pub(super) fn queue_planes(
        &self,
        stream: RawStream,
        planes: &[Transfer],
    ) -> DriverResult<bool> {
        let Some(whole) = self.as_box(planes) else { return Ok(false) };
        let cuda = self.context.enter()?;
        // SAFETY: the runtime keeps both sides alive until the copy has ended, and the driver reads
        // `whole` before it returns.
        match unsafe { cuda.cuMemcpy3DAsync_v2(&raw const whole, cuda.capturable(stream)?) } {
            Err(error) if is(error, CUDA_ERROR_INVALID_VALUE) => Ok(false),
            queued => queued.map(|()| true),
        }
    }

    fn as_box(&self, planes: &[Transfer]) -> Option<CUDA_MEMCPY3D> {
        let first = planes.first().filter(|it| !it.is_empty())?;
        let shape = |it: &Transfer| [it.row_bytes, it.rows, it.dst_pitch_bytes, it.src_pitch_bytes];
        planes.iter().all(|it| shape(it) == shape(first)).then_some(())?;
        // The rows from one plane to the next.
        let height = |side: fn(&Transfer) -> Address, pitch_bytes: u64| {
            let step_bytes = side(planes.get(1)?).0.checked_sub(side(first).0)?;
            let is_next = |pair: &[Transfer]| {
                side(&pair[1]).0.checked_sub(side(&pair[0]).0) == Some(step_bytes)
            };
            let is_even = step_bytes <= self.max_pitch_bytes
                && step_bytes.is_multiple_of(pitch_bytes)
                && step_bytes / pitch_bytes >= first.rows
                && planes.windows(2).all(is_next);
            // The driver refuses a box that leaves its allocation, but knows none of ordinary memory.
            let is_ordinary = |it| self.kind_at(side(it)) == Ok(None);
            (is_even && (!is_ordinary(first) || planes.iter().all(is_ordinary)))
                .then(|| (step_bytes / pitch_bytes) as usize)
        };
        Some(CUDA_MEMCPY3D {
            dstHeight: height(|it| it.dst, first.dst_pitch_bytes)?,
            srcHeight: height(|it| it.src, first.src_pitch_bytes)?,
            Depth: planes.len(),
            dstPitch: first.dst_pitch_bytes as usize,
            srcPitch: first.src_pitch_bytes as usize,
            ..one_plane(first, [CU_MEMORYTYPE_UNIFIED; 2])
        })
    }

    /// Gives `take` the copy in as few pieces as it accepts. Rows with no gaps come as one.
    #[inline]
    pub(super) fn in_bands(
        &self,
        transfer: &Transfer,
        mut take: impl FnMut(&Transfer) -> DriverResult,
    ) -> DriverResult {
        let mut band = *transfer;
        let pitch_bytes = transfer.dst_pitch_bytes.max(transfer.src_pitch_bytes);
        if pitch_bytes == transfer.row_bytes {
            (band.row_bytes, band.rows) = (transfer.bytes(), 1);
            return take(&band);
        }
        let mut band_rows = if pitch_bytes > self.max_pitch_bytes { 1 } else { transfer.rows };
        let mut row = 0;
        while row < transfer.rows {
            band.rows = band_rows.min(transfer.rows - row);
            band.dst = transfer.dst.offset(row * transfer.dst_pitch_bytes);
            band.src = transfer.src.offset(row * transfer.src_pitch_bytes);
            match take(&band) {
                Ok(()) => row += band.rows,
                // Within one device the driver may refuse any pitch that it did not choose.
                Err(error) if band.rows > 1 && is(error, CUDA_ERROR_INVALID_VALUE) => {
                    band_rows = if band.rows > BAND_ROWS { BAND_ROWS } else { 1 };
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

#[inline]
fn copy_band(cuda: &Api, stream: CUstream, transfer: &Transfer) -> DriverResult {
    let (dst, src, rows) = (transfer.dst.0, transfer.src.0, transfer.rows);
    if rows == 1 {
        // SAFETY: the runtime keeps both sides alive until the copy has ended.
        return unsafe { cuda.cuMemcpyAsync(dst, src, transfer.row_bytes as usize, stream) };
    }
    let band = CUDA_MEMCPY2D {
        srcXInBytes: 0,
        srcY: 0,
        srcMemoryType: CU_MEMORYTYPE_UNIFIED,
        srcHost: null(),
        srcDevice: src,
        srcArray: null_mut(),
        srcPitch: transfer.src_pitch_bytes as usize,
        dstXInBytes: 0,
        dstY: 0,
        dstMemoryType: CU_MEMORYTYPE_UNIFIED,
        dstHost: null_mut(),
        dstDevice: dst,
        dstArray: null_mut(),
        dstPitch: transfer.dst_pitch_bytes as usize,
        WidthInBytes: transfer.row_bytes as usize,
        Height: rows as usize,
    };
    // SAFETY: as above, and the driver reads `band` before it returns.
    unsafe { cuda.cuMemcpy2DAsync_v2(&raw const band, stream) }
}

/// A copy in the driver's most general form.
pub(super) fn one_plane(it: &Transfer, [dst_type, src_type]: [CUmemorytype; 2]) -> CUDA_MEMCPY3D {
    // One row needs no pitch, and may be longer than any.
    let pitch = |bytes: u64| if it.rows == 1 { 0 } else { bytes as usize };
    CUDA_MEMCPY3D {
        srcXInBytes: 0,
        srcY: 0,
        srcZ: 0,
        srcLOD: 0,
        srcMemoryType: src_type,
        srcHost: null(),
        srcDevice: it.src.0,
        srcArray: null_mut(),
        reserved0: null_mut(),
        srcPitch: pitch(it.src_pitch_bytes),
        srcHeight: 0,
        dstXInBytes: 0,
        dstY: 0,
        dstZ: 0,
        dstLOD: 0,
        dstMemoryType: dst_type,
        dstHost: null_mut(),
        dstDevice: it.dst.0,
        dstArray: null_mut(),
        reserved1: null_mut(),
        dstPitch: pitch(it.dst_pitch_bytes),
        dstHeight: 0,
        WidthInBytes: it.row_bytes as usize,
        Height: it.rows as usize,
        Depth: 1,
    }
}
