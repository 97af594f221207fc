//! Copies to, from and between textures.

use bytemuck::Pod;
use smallvec::SmallVec;
use strandline_core::Access;

use super::texels::{Region, Side};
use super::{Texels, TexelsMut};
use crate::backend::{TexelCopy, TexelMemory};
use crate::base::role::may_block;
use crate::engine::buffer::BufferUse;
use crate::engine::queue::{Loose, Order};
use crate::engine::staging::host_address;
use crate::hal::texture::invalid;
use crate::{Address, Outcome, Queue, Result, Submit};

/// Unlike a cast, it also takes elements that have no size.
pub(super) fn bytes_of<T: Pod>(values: &[T]) -> &[u8] {
    if size_of::<T>() == 0 { &[] } else { bytemuck::cast_slice(values) }
}

impl<'a> Side<'a> {
    /// Where it has the texels of `shape`, which is the box of one of the two sides.
    fn place(self, shape: &Region<'_>) -> Result<(TexelMemory, [usize; 3])> {
        let (layout, extent @ [width, height, depth]) = (shape.texture.layout(), shape.extent);
        let row_bytes = width * layout.texel_bytes();
        let tight = |address: Address, bytes: usize| match row_bytes * height * depth {
            needed if needed == bytes => Ok((
                TexelMemory::Rows { address, pitch_bytes: row_bytes, plane_rows: height },
                [0; 3],
            )),
            needed => Err(invalid(format!(
                "{extent:?} texels take {needed} bytes, and the other side of the copy has {bytes}"
            ))),
        };
        match self {
            Self::Texture(own) => {
                let formats = [own.texture.layout(), layout].map(|it| (it.channels, it.channel));
                let [(to, to_type), (from, from_type)] = formats;
                if formats[0] != formats[1] {
                    Err(invalid(format!(
                        "a copy of {from} × {from_type:?} texels into {to} × {to_type:?}"
                    )))
                } else if own.extent != extent {
                    Err(invalid(format!("a copy of {extent:?} texels into {:?}", own.extent)))
                } else {
                    Ok((own.texture.storage.level(own.level), own.origin))
                }
            }
            Self::Buffer(it) => tight(it.address, it.bytes as usize),
            Self::Borrowed(address, bytes) => tight(address, bytes),
            Self::Bare(TexelMemory::Rows { pitch_bytes, plane_rows, .. })
                if pitch_bytes < row_bytes || plane_rows < height =>
            {
                Err(invalid(format!(
                    "{plane_rows} rows of {pitch_bytes} bytes cannot hold {height} of {row_bytes}"
                )))
            }
            Self::Bare(rows) => Ok((rows, [0; 3])),
        }
    }

    fn buffer_use(self, access: Access) -> Option<BufferUse<'a>> {
        match self {
            Self::Texture(region) => Some(region.buffer_use(access)),
            Self::Buffer(buffer_use) => Some(buffer_use),
            Self::Borrowed(..) | Self::Bare(_) => None,
        }
    }

    fn loose(self) -> Loose {
        match self {
            Self::Texture(region) if region.texture.is_on_device => Loose::Nothing,
            Self::Buffer(_) => Loose::Nothing,
            Self::Texture(_) | Self::Bare(_) => Loose::Addresses,
            Self::Borrowed(..) => Loose::Borrowed,
        }
    }
}

/// The copy between two sides, if they agree.
fn plan(dst: Side<'_>, src: Side<'_>) -> Result<TexelCopy> {
    let ((_, Side::Texture(shape)) | (Side::Texture(shape), _)) = (dst, src) else {
        return Err(invalid("neither side of the copy is a texture".into()));
    };
    let (extent, texel_bytes) = (shape.extent, shape.texture.layout().texel_bytes());
    let copy = TexelCopy { dst: dst.place(&shape)?, src: src.place(&shape)?, extent, texel_bytes };
    let (to, from) = (copy.dst.1, copy.src.1);
    if copy.dst.0 == copy.src.0 && (0..3).all(|axis| to[axis].abs_diff(from[axis]) < extent[axis]) {
        return Err(invalid(format!("{extent:?} texels at {from:?} overlap those at {to:?}")));
    }
    Ok(copy)
}

impl<R: Outcome> Submit<'_, R> {
    /// Copies between two textures, or between a texture and a buffer of any kind of memory, without
    /// blocking. A command buffer cannot record it.
    ///
    /// # Errors
    /// The sides differ in size, format or device, or neither is a texture.
    pub fn copy_texels<'b>(
        self,
        dst: impl Into<TexelsMut<'b>>,
        src: impl Into<Texels<'b>>,
    ) -> Result<R> {
        self.copy_sides(dst.into().0.0, src.into().0)
    }

    /// Copies `src`, which has exactly the texels of `dst`, into a texture, and blocks until it is done.
    pub fn write_texels<'b, T: Pod>(self, dst: impl Into<TexelsMut<'b>>, src: &[T]) -> Result<R> {
        let src = Side::Borrowed(host_address(src.as_ptr()), size_of_val(src));
        self.copy_sides(dst.into().0.0, src)
    }

    /// Copies texels into `dst`, of the same size, and blocks until it is done.
    pub fn read_texels<'b, T: Pod>(self, dst: &mut [T], src: impl Into<Texels<'b>>) -> Result<R> {
        let dst = Side::Borrowed(host_address(dst.as_mut_ptr()), size_of_val(dst));
        self.copy_sides(dst, src.into().0)
    }

    fn copy_sides(self, dst: Side<'_>, src: Side<'_>) -> Result<R> {
        let (copy, loose) = (plan(dst, src)?, dst.loose().max(src.loose()));
        for side in [dst, src] {
            if let Side::Texture(Region { texture, .. }) = side
                && texture.device() != self.queue.device()
            {
                let (owner, device) = (texture.device(), self.queue.device());
                return Err(invalid(format!(
                    "a texture of {owner} is used on a queue of {device}"
                )));
            }
        }
        let uses = [src.buffer_use(Access::Read), dst.buffer_use(Access::Write)];
        let uses: SmallVec<[_; 2]> = uses.into_iter().flatten().collect();
        // SAFETY: `plan` has checked the sides. The uses keep textures and buffers, a slice is borrowed
        // until the copy is over, and whoever gave a bare address answers for it.
        let place = move |order: Order<'_>, uses: &[BufferUse<'_>]| unsafe {
            order.copy_texels(&copy, uses, loose)
        };
        match loose {
            Loose::Nothing => return self.send(&uses, place),
            Loose::Addresses => {}
            Loose::Borrowed => may_block()?,
        }
        self.run_here(|order| place(order, &uses))
    }
}

impl Queue {
    /// Copies to or from a texture: see [`Submit::copy_texels`].
    pub fn copy_texels<'b>(
        &self,
        dst: impl Into<TexelsMut<'b>>,
        src: impl Into<Texels<'b>>,
    ) -> Result {
        self.submit().copy_texels(dst, src)
    }

    /// Copies a slice into a texture, and blocks: see [`Submit::write_texels`].
    pub fn write_texels<'b, T: Pod>(&self, dst: impl Into<TexelsMut<'b>>, src: &[T]) -> Result {
        self.submit().write_texels(dst, src)
    }

    /// Copies texels into a slice, and blocks: see [`Submit::read_texels`].
    pub fn read_texels<'b, T: Pod>(&self, dst: &mut [T], src: impl Into<Texels<'b>>) -> Result {
        self.submit().read_texels(dst, src)
    }
}
