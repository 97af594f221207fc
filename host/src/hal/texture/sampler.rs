//! How a kernel's read of a texture becomes a value.

use super::{Layout, Shape, invalid};
use crate::Result;

/// What a read between texels gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Filter {
    /// The nearest one.
    Nearest,
    /// A blend of its neighbours, whose weights NVIDIA's hardware rounds to 256ths.
    Linear,
}

/// What a read outside the texture gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Addressing {
    /// The texel at the edge.
    Clamp,
    /// Zero.
    Border,
    /// The texture repeats. This needs normalised coordinates.
    Wrap,
    /// It repeats, and every second copy is mirrored. This needs them too.
    Mirror,
}

/// The settings of a sampled read. Start from [`Sampler::new`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Sampler {
    /// The filter within a level. Only floats and normalised values can be blended.
    pub filter: Filter,
    /// For each axis.
    pub addressing: [Addressing; 3],
    /// Whether each axis runs from 0 to 1, and not to its number of texels. A mipmap needs this.
    pub normalized_coordinates: bool,
    /// Whether integers of 8 and 16 bits are read as floats from 0 to 1, or from -1 if signed.
    pub normalized_values: bool,
    /// The filter between the levels of a mipmap.
    pub level_filter: Filter,
    /// The first and the last level that are read.
    pub level_range: (f32, f32),
    /// The greatest ratio of anisotropic filtering, from 1 to 16.
    pub anisotropy: u32,
    /// Whether a cube map is blended across its edges.
    pub seamless: bool,
}

impl Sampler {
    /// The most that [`anisotropy`](Self::anisotropy) can be.
    pub const MAX_ANISOTROPY: u32 = 16;

    /// One with this filter, within levels and between them. It clamps, normalises nothing, and
    /// reads every level.
    pub const fn new(filter: Filter) -> Self {
        Self {
            filter,
            addressing: [Addressing::Clamp; 3],
            normalized_coordinates: false,
            normalized_values: false,
            level_filter: filter,
            level_range: (0.0, f32::INFINITY),
            anisotropy: 1,
            seamless: false,
        }
    }

    /// The same, with this [`addressing`](Self::addressing) on every axis.
    #[must_use]
    pub const fn with_addressing(self, addressing: Addressing) -> Self {
        Self { addressing: [addressing; 3], ..self }
    }

    /// The same, with [`normalized_coordinates`](Self::normalized_coordinates).
    #[must_use]
    pub const fn with_normalized_coordinates(self) -> Self {
        Self { normalized_coordinates: true, ..self }
    }

    /// The same, with [`normalized_values`](Self::normalized_values).
    #[must_use]
    pub const fn with_normalized_values(self) -> Self {
        Self { normalized_values: true, ..self }
    }

    /// Refuses a setting that the hardware would ignore for this texture.
    pub(crate) fn check(&self, layout: &Layout) -> Result {
        let (Layout { shape, channel, levels, .. }, (first, last)) = (*layout, self.level_range);
        let blends =
            self.filter == Filter::Linear || levels > 1 && self.level_filter == Filter::Linear;
        let repeats = |it: &&Addressing| matches!(it, Addressing::Wrap | Addressing::Mirror);
        let repeating = self.addressing[..shape.axes()].iter().find(repeats);
        let most = Self::MAX_ANISOTROPY;
        Err(invalid(if self.normalized_values && (channel.is_float() || channel.bytes() > 2) {
            format!("only integers of 8 and 16 bits can be normalised, and not {channel:?}")
        } else if blends && !channel.is_float() && !self.normalized_values {
            format!("a linear filter needs floats or normalised values, and not plain {channel:?}")
        } else if let (Some(addressing), false) = (repeating, self.normalized_coordinates) {
            format!("{addressing:?} needs normalised coordinates")
        } else if levels > 1 && !self.normalized_coordinates {
            format!("a texture of {levels} levels needs normalised coordinates")
        } else if !(0.0..=last).contains(&first) {
            format!("the level range {first} to {last} must rise from 0 or more")
        } else if !(1..=most).contains(&self.anisotropy) {
            format!("the anisotropy is {}, but must be 1 to {most}", self.anisotropy)
        } else if self.seamless && !matches!(shape, Shape::Cube(..)) {
            format!("only a cube map can be seamless, and not {shape:?}")
        } else {
            return Ok(());
        }))
    }
}
