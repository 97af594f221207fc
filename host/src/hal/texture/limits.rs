//! The textures that a device can make.

use super::{Layout, Shape, invalid};
use crate::Result;

/// A device's largest textures, in texels on each axis of their [`Shape`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// Of [`Shape::D1`].
    pub d1: usize,
    /// Of [`Shape::D2`].
    pub d2: [usize; 2],
    /// Of [`Shape::D3`].
    pub d3: [usize; 3],
    /// Of [`Shape::Layers1D`].
    pub layers_1d: [usize; 2],
    /// Of [`Shape::Layers2D`].
    pub layers_2d: [usize; 3],
    /// Of [`Shape::Cube`].
    pub cube: usize,
    /// Of `D1` with several levels.
    pub mipmap_1d: usize,
    /// Of `D2` with several levels.
    pub mipmap_2d: [usize; 2],
    /// Of `D2` with [`Layout::gather`].
    pub gather: [usize; 2],
    /// Of `D1` that has a surface.
    pub surface_1d: usize,
    /// Of `D1` in pitched memory.
    pub pitched_1d: usize,
    /// Of `D2` in pitched memory.
    pub pitched_2d: [usize; 2],
    /// The largest pitch.
    pub pitch_bytes: usize,
    /// What a pitch is a multiple of.
    pub pitch_align_bytes: usize,
    /// What the address of pitched memory is a multiple of.
    pub align_bytes: usize,
}

fn fits(what: &str, layout: &Layout, most: Shape) -> Result {
    let (extent, room) = (layout.extent(0), Layout { shape: most, ..*layout }.extent(0));
    if extent.iter().zip(room).all(|(&side, room)| side <= room) {
        return Ok(());
    }
    Err(invalid(format!("{what} of {:?} is over the device's limit of {most:?}", layout.shape)))
}

impl Limits {
    /// Whether the device can have a texture of this layout, and if not, why.
    pub fn check(&self, layout: &Layout) -> Result {
        layout.check()?;
        let d2 = |[width, height]: [usize; 2]| Shape::D2(width, height);
        let (what, most) = match (layout.shape, self.d3, self.layers_1d, self.layers_2d) {
            (Shape::D1(..), ..) if layout.levels > 1 => ("a mipmap", Shape::D1(self.mipmap_1d)),
            (Shape::D2(..), ..) if layout.levels > 1 => ("a mipmap", d2(self.mipmap_2d)),
            (Shape::D2(..), ..) if layout.gather => ("a texture to gather from", d2(self.gather)),
            (Shape::D1(..), ..) => ("a texture", Shape::D1(self.d1)),
            (Shape::D2(..), ..) => ("a texture", d2(self.d2)),
            (Shape::D3(..), [x, y, z], ..) => ("a texture", Shape::D3(x, y, z)),
            (Shape::Layers1D(..), _, [x, z], _) => ("a texture", Shape::Layers1D(x, z)),
            (Shape::Layers2D(..), .., [x, y, z]) => ("a texture", Shape::Layers2D(x, y, z)),
            (Shape::Cube(..), ..) => ("a texture", Shape::Cube(self.cube)),
        };
        fits(what, layout, most)
    }

    /// [`check`](Self::check), for one that is to have a surface.
    pub fn check_surface(&self, layout: &Layout) -> Result {
        self.check(layout)?;
        match layout.shape {
            Shape::D1(..) => fits("a surface", layout, Shape::D1(self.surface_1d)),
            _ => Ok(()),
        }
    }

    /// [`check`](Self::check), for one in memory with this pitch. A single row needs none.
    pub fn check_pitched(&self, layout: &Layout, pitch_bytes: usize) -> Result {
        layout.check()?;
        let (Layout { shape, levels, gather, .. }, [x, y]) = (*layout, self.pitched_2d);
        if levels > 1 || gather || !matches!(shape, Shape::D1(..) | Shape::D2(..)) {
            return Err(invalid(format!(
                "pitched memory holds one level of D1 or D2 with no gathering, and not {layout:?}"
            )));
        }
        let Shape::D2(width, _) = shape else {
            return fits("a pitched texture", layout, Shape::D1(self.pitched_1d));
        };
        fits("a pitched texture", layout, Shape::D2(x, y))?;
        let (least, most) = (width * layout.texel_bytes(), self.pitch_bytes);
        let unit = self.pitch_align_bytes;
        if (least..=most).contains(&pitch_bytes) && pitch_bytes.is_multiple_of(unit) {
            return Ok(());
        }
        Err(invalid(format!(
            "the pitch is {pitch_bytes} bytes, but must be a multiple of {unit} from {least} to {most}"
        )))
    }

    /// A pitch for rows of so many bytes, at which each could start a texture.
    pub fn pitch_for(&self, row_bytes: usize) -> usize {
        let unit = self.align_bytes.max(self.pitch_align_bytes).max(1);
        row_bytes.checked_next_multiple_of(unit).unwrap_or(usize::MAX)
    }
}
