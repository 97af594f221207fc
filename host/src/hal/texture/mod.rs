//! Textures as a back end sees them. Every rule about their sizes and samplers is in `layout`, `limits`
//! and `sampler`, and has been applied to all that a back end is given.

mod layout;
mod limits;
mod sampler;

pub use layout::{Channel, Layout, Shape};
pub use limits::Limits;
pub use sampler::{Addressing, Filter, Sampler};

use super::backend::{DriverResult, RawStream};
use crate::{Address, Error, ErrorKind};

#[cold]
pub(crate) fn invalid(message: String) -> Error {
    Error::new(ErrorKind::InvalidValue, message)
}

/// Where texels are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TexelMemory {
    /// An array of one level, in the driver's own order.
    Array(u64),
    /// An array of several levels. It is never a side of a copy.
    Mipmap(u64),
    /// Memory of any kind, with the texels of each row side by side.
    Rows {
        /// The first texel.
        address: Address,
        /// From one row to the next.
        pitch_bytes: usize,
        /// The rows from one plane to the next.
        plane_rows: usize,
    },
}

/// How a kernel reaches a texture.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum TextureView {
    /// It reads through a sampler.
    Sampled(Sampler),
    /// It loads and stores the texels of one array.
    Surface,
}

/// A copy of a box of texels, which is not empty. Its sides do not overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TexelCopy {
    /// What it writes, and the box's first texel there.
    pub dst: (TexelMemory, [usize; 3]),
    /// What it reads, and the box's first texel there.
    pub src: (TexelMemory, [usize; 3]),
    /// The box's texels on each axis.
    pub extent: [usize; 3],
    /// The size of a texel.
    pub texel_bytes: usize,
}

impl TexelCopy {
    /// The bytes that it moves.
    pub fn bytes(&self) -> u64 {
        self.extent.iter().fold(self.texel_bytes as u64, |bytes, &side| bytes * side as u64)
    }
}

/// A device whose kernels can sample textures.
pub trait Textures {
    /// What it can make. [`Hardware::textures`](crate::Hardware::textures) says the same.
    fn texture_limits(&self) -> DriverResult<Limits>;

    /// A new array or, if `layout` has several levels, a mipmap. Its texels are not set.
    fn create_array(&self, layout: &Layout) -> DriverResult<TexelMemory>;

    /// The array that is one level of a mipmap, and goes with it.
    ///
    /// # Safety
    /// `mipmap` is live, and has that level.
    unsafe fn level(&self, mipmap: u64, level: u32) -> DriverResult<u64>;

    /// Frees what [`create_array`](Self::create_array) gave. It may wait for the whole device.
    ///
    /// # Safety
    /// No work uses it, and it has no view.
    unsafe fn destroy_array(&self, memory: TexelMemory);

    /// The handle that a kernel takes for this `view` of `memory`.
    ///
    /// # Safety
    /// `memory` is live, and has this `layout`.
    unsafe fn create_view(
        &self,
        memory: TexelMemory,
        layout: &Layout,
        view: &TextureView,
    ) -> DriverResult<u64>;

    /// Gives up a handle that was made for `view`.
    ///
    /// # Safety
    /// No work uses it.
    unsafe fn destroy_view(&self, handle: u64, view: &TextureView);

    /// Queues a copy. It may block only if a side is ordinary host memory or both are the host's,
    /// and otherwise may come with the queue's lock held.
    ///
    /// # Safety
    /// Both sides hold the box, and stay valid until the copy has ended.
    unsafe fn copy_texels(&self, stream: RawStream, copy: &TexelCopy) -> DriverResult;
}
