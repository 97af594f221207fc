//! The sides of a copy: a box within a texture, or memory that has the box's texels.

use std::fmt;

use bytemuck::Pod;
use strandline_core::Access;

use super::Texture;
use crate::backend::TexelMemory;
use crate::engine::buffer::BufferUse;
use crate::hal::texture::invalid;
use crate::{Address, Buffer, Result, Slice, SliceMut};

/// What a [copy](crate::Submit::copy_texels) reads: a box within a texture, or a buffer that has exactly the
/// other side's texels, with no gaps. `&texture` is its first level.
#[derive(Clone, Copy)]
pub struct Texels<'a>(pub(super) Side<'a>);

/// What a copy writes: see [`Texels`].
#[derive(Debug)]
pub struct TexelsMut<'a>(pub(super) Texels<'a>);

#[derive(Clone, Copy)]
pub(super) enum Side<'a> {
    Texture(Region<'a>),
    Buffer(BufferUse<'a>),
    /// The host's memory, and its size, for the length of a blocking call.
    Borrowed(Address, usize),
    /// Rows at a bare address.
    Bare(TexelMemory),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Region<'a> {
    pub(super) texture: &'a Texture,
    pub(super) level: u32,
    pub(super) origin: [usize; 3],
    pub(super) extent: [usize; 3],
}

impl<'a> Region<'a> {
    fn whole(texture: &'a Texture, level: u32) -> Self {
        Self { texture, level, origin: [0; 3], extent: texture.layout().extent(level) }
    }

    pub(super) fn buffer_use(&self, access: Access) -> BufferUse<'a> {
        let layout = self.texture.layout();
        let is_all = layout.levels == 1 && self.extent == layout.extent(0);
        // The slice of a pitched texture also has any bytes between its rows.
        let has_gaps = self.texture.allocation.bytes > layout.level_bytes(0) as u64;
        let overwrites = access == Access::Write && is_all && !has_gaps;
        BufferUse { overwrites, ..self.texture.allocation.whole(access) }
    }
}

impl Texture {
    /// One level, for a copy to read.
    ///
    /// # Errors
    /// It has no such level.
    pub fn level(&self, level: u32) -> Result<Texels<'_>> {
        self.layout().check_level(level)?;
        Ok(Texels(Side::Texture(Region::whole(self, level))))
    }

    /// One level, for a copy to write.
    pub fn level_mut(&mut self, level: u32) -> Result<TexelsMut<'_>> {
        self.level(level).map(TexelsMut)
    }
}

impl<'a> Texels<'a> {
    /// The box of `extent` texels from `origin` on. Layers and faces are on the third axis. Commands are
    /// ordered by the whole texture, whatever their boxes.
    ///
    /// # Errors
    /// The box is not within these texels, or they are not a texture's.
    pub fn region(self, origin: [usize; 3], extent: [usize; 3]) -> Result<Self> {
        let Side::Texture(outer) = self.0 else {
            return Err(invalid("only a texture has regions".into()));
        };
        let room = outer.extent;
        if (0..3)
            .any(|axis| origin[axis].checked_add(extent[axis]).is_none_or(|end| end > room[axis]))
        {
            return Err(invalid(format!(
                "{extent:?} texels at {origin:?} are not within {room:?}"
            )));
        }
        let origin = std::array::from_fn(|axis| outer.origin[axis] + origin[axis]);
        Ok(Self(Side::Texture(Region { origin, extent, ..outer })))
    }

    /// Rows at a bare address, `pitch_bytes` apart, with `plane_rows` from one plane to the next. The
    /// copy's other side says how many. With ordinary host memory the copy may block, as
    /// [`copy_raw`](crate::Submit::copy_raw) does, and a GPU's callback cannot make it.
    ///
    /// # Safety
    /// Each copy that is given them keeps to the terms of `copy_raw` for this side.
    pub unsafe fn at(address: Address, pitch_bytes: usize, plane_rows: usize) -> Self {
        Self(Side::Bare(TexelMemory::Rows { address, pitch_bytes, plane_rows }))
    }

    /// The same texels, to write, for one who only shares them.
    ///
    /// # Safety
    /// They are not a buffer's, and no command that is being submitted meanwhile uses them.
    pub unsafe fn assume_mut(self) -> TexelsMut<'a> {
        TexelsMut(self)
    }
}

impl TexelsMut<'_> {
    /// A box of them: see [`Texels::region`].
    pub fn region(self, origin: [usize; 3], extent: [usize; 3]) -> Result<Self> {
        self.0.region(origin, extent).map(Self)
    }
}

impl<'a> From<&'a Texture> for Texels<'a> {
    fn from(texture: &'a Texture) -> Self {
        Self(Side::Texture(Region::whole(texture, 0)))
    }
}

impl<'a> From<&'a mut Texture> for TexelsMut<'a> {
    fn from(texture: &'a mut Texture) -> Self {
        Self(Texels::from(&*texture))
    }
}

impl<'a, T: Pod> From<Slice<'a, T>> for Texels<'a> {
    fn from(slice: Slice<'a, T>) -> Self {
        Self(Side::Buffer(slice.buffer_use()))
    }
}

impl<'a, T: Pod> From<SliceMut<'a, T>> for TexelsMut<'a> {
    fn from(slice: SliceMut<'a, T>) -> Self {
        let written = slice.buffer_use();
        Self(Texels(Side::Buffer(written.setting(written.bytes))))
    }
}

impl<'a, T: Pod> From<&'a Buffer<T>> for Texels<'a> {
    fn from(buffer: &'a Buffer<T>) -> Self {
        buffer.as_slice().into()
    }
}

impl<'a, T: Pod> From<&'a mut Buffer<T>> for TexelsMut<'a> {
    fn from(buffer: &'a mut Buffer<T>) -> Self {
        buffer.as_slice_mut().into()
    }
}

impl fmt::Debug for Texels<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Side::Texture(region) => region.fmt(f),
            Side::Buffer(it) => write!(f, "a buffer of {} bytes", it.bytes),
            Side::Borrowed(_, bytes) => write!(f, "a slice of {bytes} bytes"),
            Side::Bare(rows) => rows.fmt(f),
        }
    }
}
