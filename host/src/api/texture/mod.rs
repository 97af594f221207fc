//! Textures: arrays of texels that kernels read through the GPU's samplers, and load and store as surfaces.
//!
//! Only CUDA has them. `docs/textures.md` is their manual.

mod args;
mod copy;
mod texels;

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;

pub use crate::hal::texture::{Addressing, Channel, Filter, Layout, Limits, Sampler, Shape};
pub use args::{Loads, Sampled, Samples, Stores, Surface, SurfaceMut};
pub use texels::{Texels, TexelsMut};

use crate::backend::TexelMemory;
use crate::base::shared::Shared;
use crate::engine::buffer::Owner;
use crate::engine::texture::{Keeper, Storage, pitched_memory};
use crate::hal::texture::invalid;
use crate::{Address, Buffer, Device, Queue, Result, Slice, SliceMut};

/// The most zeros that are kept to clear a texture with.
const ZEROS_BYTES: usize = 16 << 20;

/// Texels in one to three dimensions, perhaps with layers, faces or mipmap levels.
///
/// It is ordered and kept alive as a [`Buffer`] is: a command that takes it, or a part or a handle of it,
/// starts after the earlier ones that it conflicts with, and it can be dropped at any time.
pub struct Texture {
    /// This goes first, so that the record has the last of it.
    storage: Arc<Storage>,
    allocation: Owner,
    /// Whether its memory is an array, or is known to be the device's.
    is_on_device: bool,
}

fn limits(device: &Device) -> Result<Limits> {
    device.ask_textures(|textures| textures.texture_limits())
}

fn rows(layout: &Layout, address: Address, pitch_bytes: usize) -> TexelMemory {
    let [width, plane_rows, _] = layout.extent(0);
    let pitch_bytes = pitch_bytes.max(width * layout.texel_bytes());
    TexelMemory::Rows { address, pitch_bytes, plane_rows }
}

impl Texture {
    /// A texture of zeros. `queue` names the device and does the zeroing.
    ///
    /// # Errors
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if the device has no textures, and
    /// [`InvalidValue`](crate::ErrorKind::InvalidValue) if its [`Limits`] refuse the layout.
    pub fn zeroed(queue: &Queue, layout: Layout) -> Result<Self> {
        // SAFETY: it is zeroed before anything reads it, or else dropped.
        let mut texture = unsafe { Self::uninit(queue.device(), layout) }?;
        let zeros = Buffer::<u8>::zeroed(queue, layout.level_bytes(0).min(ZEROS_BYTES))?;
        for level in 0..layout.levels {
            let [width, height, depth] = layout.extent(level);
            let row_bytes = width * layout.texel_bytes();
            let rows = (zeros.len() / row_bytes).clamp(1, height);
            let planes = (zeros.len() / (row_bytes * height)).max(1);
            for z in (0..depth).step_by(planes) {
                for y in (0..height).step_by(rows) {
                    let extent = [width, rows.min(height - y), planes.min(depth - z)];
                    let band = texture.level_mut(level)?.region([0, y, z], extent)?;
                    queue.copy_texels(band, zeros.slice(..row_bytes * extent[1] * extent[2])?)?;
                }
            }
        }
        Ok(texture)
    }

    /// A copy of `values`, which has each level in turn with no gaps. It blocks.
    ///
    /// # Errors
    /// Also: `values` has another size.
    pub fn from_slice<T: Pod>(queue: &Queue, layout: Layout, values: &[T]) -> Result<Self> {
        limits(queue.device())?.check(&layout)?;
        let mut rest = copy::bytes_of(values);
        let bytes: usize = (0..layout.levels).map(|level| layout.level_bytes(level)).sum();
        if rest.len() != bytes {
            return Err(invalid(format!(
                "{} bytes are given for a texture of {bytes}",
                rest.len()
            )));
        }
        // SAFETY: it is written whole before anything reads it, or else dropped.
        let mut texture = unsafe { Self::uninit(queue.device(), layout) }?;
        for level in 0..layout.levels {
            let texels;
            (texels, rest) = rest.split_at(layout.level_bytes(level));
            queue.write_texels(texture.level_mut(level)?, texels)?;
        }
        Ok(texture)
    }

    /// A texture whose texels are not set. It submits nothing.
    ///
    /// # Safety
    /// No texel may be read before it has been written.
    pub unsafe fn uninit(device: &Device, layout: Layout) -> Result<Self> {
        limits(device)?.check(&layout)?;
        let memory = device.with_room(|| device.ask_textures(|it| it.create_array(&layout)))?;
        // SAFETY: the back end has just made it, with this layout.
        unsafe { Self::over(device, layout, memory, None) }
    }

    /// Zeros in plain device memory, which kernels can also use [as a slice](Self::as_slice_mut). It has one
    /// level of [`Shape::D1`] or [`Shape::D2`], and no surface. A kernel reads the first only by index,
    /// with `tex1Dfetch`.
    pub fn pitched(queue: &Queue, layout: Layout) -> Result<Self> {
        let (device, [width, height, _]) = (queue.device(), layout.extent(0));
        let limits = limits(device)?;
        let pitch_bytes = limits.pitch_for(width.saturating_mul(layout.texel_bytes()));
        limits.check_pitched(&layout, pitch_bytes)?;
        let bytes = (pitch_bytes * height) as u64;
        let (owner, earlier) = pitched_memory(queue, bytes, limits.align_bytes as u64)?;
        let (address, memory) = (owner.address, rows(&layout, owner.address, pitch_bytes));
        // SAFETY: the owner keeps that many rows.
        let storage = unsafe { Storage::new(device, layout, memory, Some(Box::new(owner))) }?;
        let (storage, mut record) = storage.share((address, bytes));
        earlier.into_iter().for_each(|point| record.inherit(point));
        let allocation = Owner::new(Shared::new(record));
        let mut texture = Self { storage, allocation, is_on_device: true };
        queue.fill(texture.as_slice_mut::<u8>()?, 0)?;
        Ok(texture)
    }

    /// A [pitched](Self::pitched) texture in memory that other code allocated. `owner` is dropped once the
    /// texture has been, and the device's work until then has finished.
    ///
    /// # Errors
    /// Also: the address or the pitch is not aligned as the device's [`Limits`] ask.
    ///
    /// # Safety
    /// While work uses the texture, `address` has its rows in memory that the device's kernels can reach.
    /// Other code's use of them is ordered as for [`Buffer::from_native`].
    pub unsafe fn from_address(
        device: &Device,
        layout: Layout,
        (address, pitch_bytes): (Address, usize),
        owner: impl Any + Send + Sync,
    ) -> Result<Self> {
        let limits = limits(device)?;
        limits.check_pitched(&layout, pitch_bytes)?;
        let unit = limits.align_bytes;
        if address == Address::NULL || !address.0.is_multiple_of(unit as u64) {
            return Err(invalid(format!("{address:?} is null or not aligned to {unit}")));
        }
        let memory = rows(&layout, address, pitch_bytes);
        // SAFETY: the caller's promise.
        unsafe { Self::over(device, layout, memory, Some(Box::new(owner))) }
    }

    /// A texture over an array that other code made: a `CUarray` or, with several levels, a
    /// `CUmipmappedArray`. `owner` is as for [`from_address`](Self::from_address).
    ///
    /// # Safety
    /// While `owner` lives, `array` is of `device`, and has this layout. Other code's use of it is
    /// ordered as for [`Buffer::from_native`].
    pub unsafe fn from_native(
        device: &Device,
        layout: Layout,
        array: u64,
        owner: impl Any + Send + Sync,
    ) -> Result<Self> {
        limits(device)?.check(&layout)?;
        if array == 0 {
            return Err(invalid("the array is null".into()));
        }
        let kind = if layout.levels > 1 { TexelMemory::Mipmap } else { TexelMemory::Array };
        // SAFETY: the caller's promise.
        unsafe { Self::over(device, layout, kind(array), Some(Box::new(owner))) }
    }

    /// # Safety
    /// As for [`Storage::new`].
    unsafe fn over(
        device: &Device,
        layout: Layout,
        memory: TexelMemory,
        keeper: Option<Keeper>,
    ) -> Result<Self> {
        let is_foreign = keeper.is_some();
        // SAFETY: the caller's promise.
        let storage = unsafe { Storage::new(device, layout, memory, keeper) }?;
        let (storage, record) = storage.share((Address::NULL, 0));
        let allocation = Owner::new(Shared::new(record));
        if is_foreign {
            allocation.expose();
        }
        Ok(Self { storage, allocation, is_on_device: !matches!(memory, TexelMemory::Rows { .. }) })
    }

    /// Its shape and format.
    pub fn layout(&self) -> Layout {
        self.storage.layout
    }

    /// Its device.
    pub fn device(&self) -> &Device {
        &self.storage.device
    }

    /// From one row to the next, if it is pitched.
    pub fn pitch_bytes(&self) -> Option<usize> {
        match self.storage.memory {
            TexelMemory::Rows { pitch_bytes, .. } => Some(pitch_bytes),
            _ => None,
        }
    }

    /// The rows of a texture from [`pitched`](Self::pitched), each [`pitch_bytes`](Self::pitch_bytes) long,
    /// to read as a buffer.
    ///
    /// # Errors
    /// It is any other texture, or its size is no multiple of that of `T`.
    pub fn as_slice<T: Pod>(&self) -> Result<Slice<'_, T>> {
        match self.allocation.bytes {
            0 => Err(invalid("only a texture from `Texture::pitched` has a slice".into())),
            bytes => Slice::<u8>::new(&self.allocation, bytes as usize).cast(),
        }
    }

    /// The same, to write.
    pub fn as_slice_mut<T: Pod>(&mut self) -> Result<SliceMut<'_, T>> {
        self.as_slice().map(SliceMut::new)
    }

    /// Its `CUarray` or `CUmipmappedArray`, unless it is pitched. Other code can then see it, as after
    /// [`Buffer::address`].
    pub fn native(&self) -> Option<u64> {
        self.exposed(self.storage.memory)
    }

    /// The `CUarray` of a level, if it has that. Otherwise as [`native`](Self::native).
    pub fn native_level(&self, level: u32) -> Option<u64> {
        self.exposed(self.storage.level(level)).filter(|_| level < self.layout().levels)
    }

    fn exposed(&self, memory: TexelMemory) -> Option<u64> {
        let (TexelMemory::Array(array) | TexelMemory::Mipmap(array)) = memory else { return None };
        self.allocation.expose();
        Some(array)
    }
}

impl fmt::Debug for Texture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Texture").field(&self.layout()).field(&self.storage.memory).finish()
    }
}
