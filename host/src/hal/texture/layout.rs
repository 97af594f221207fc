//! What a texture holds: its shape, its format and its levels.

use super::invalid;
use crate::Result;

/// The type of each channel of a texel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Channel {
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    F16,
    F32,
}

impl Channel {
    /// Its size.
    pub const fn bytes(self) -> usize {
        match self {
            Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 | Self::F16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
        }
    }

    /// Whether it is a floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::F32)
    }
}

/// A texture's axes, and its texels on each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Shape {
    /// A width.
    D1(usize),
    /// A width and a height.
    D2(usize, usize),
    /// A width, a height and a depth.
    D3(usize, usize, usize),
    /// A width, and a number of layers, which are never filtered together.
    Layers1D(usize, usize),
    /// A width, a height, and a number of layers.
    Layers2D(usize, usize, usize),
    /// The side of six square faces, in the order +x, -x, +y, -y, +z, -z.
    Cube(usize),
}

impl Shape {
    /// How many axes it is filtered along, and so shrinks along from level to level.
    pub(crate) const fn axes(self) -> usize {
        match self {
            Self::D1(..) | Self::Layers1D(..) => 1,
            Self::D2(..) | Self::Layers2D(..) | Self::Cube(..) => 2,
            Self::D3(..) => 3,
        }
    }
}

/// A texture's shape and format.
///
/// ```
/// use strandline::texture::{Channel, Layout, Shape};
///
/// let layout = Layout::new(Shape::Layers2D(20, 5, 3), Channel::U8, 4).with_levels(4);
/// assert_eq!((layout.texel_bytes(), layout.extent(1), layout.extent(3)), (4, [10, 2, 3], [2, 1, 3]));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Layout {
    /// The shape of its first level.
    pub shape: Shape,
    /// The type of its channels.
    pub channel: Channel,
    /// The channels of a texel: 1, 2 or 4.
    pub channels: usize,
    /// Its mipmap levels, each half as large as the one before. It has at least one.
    pub levels: u32,
    /// Whether kernels may gather a channel of four texels at once, as `tex2Dgather` does.
    pub gather: bool,
}

impl Layout {
    /// One with a single level.
    pub const fn new(shape: Shape, channel: Channel, channels: usize) -> Self {
        Self { shape, channel, channels, levels: 1, gather: false }
    }

    /// The same, with so many [`levels`](Self::levels).
    #[must_use]
    pub const fn with_levels(self, levels: u32) -> Self {
        Self { levels, ..self }
    }

    /// The same, with [`gather`](Self::gather). It must be [`Shape::D2`], and have one level.
    #[must_use]
    pub const fn with_gather(self) -> Self {
        Self { gather: true, ..self }
    }

    /// The size of a texel.
    pub const fn texel_bytes(&self) -> usize {
        self.channel.bytes().saturating_mul(self.channels)
    }

    /// The texels of a level on each axis. Layers and faces are always on the third.
    pub fn extent(&self, level: u32) -> [usize; 3] {
        let mut extent = match self.shape {
            Shape::D1(width) => [width, 1, 1],
            Shape::D2(width, height) => [width, height, 1],
            Shape::Layers1D(width, layers) => [width, 1, layers],
            Shape::D3(width, height, planes) | Shape::Layers2D(width, height, planes) => {
                [width, height, planes]
            }
            Shape::Cube(side) => [side, side, 6],
        };
        for side in extent[..self.shape.axes()].iter_mut().filter(|side| **side > 0) {
            *side = side.checked_shr(level).unwrap_or(0).max(1);
        }
        extent
    }

    /// The size of a level with no gaps, as a copy has it.
    pub fn level_bytes(&self, level: u32) -> usize {
        self.extent(level).into_iter().fold(self.texel_bytes(), usize::saturating_mul)
    }

    /// Refuses what no device has.
    pub(crate) fn check(&self) -> Result {
        let (Self { shape, channels, levels, .. }, extent) = (*self, self.extent(0));
        let longest = extent[..shape.axes()].iter().fold(1, |longest, &side| side.max(longest));
        let most_levels = longest.ilog2() + 1;
        Err(invalid(if !matches!(channels, 1 | 2 | 4) {
            format!("a texel has {channels} channels, but must have 1, 2 or 4")
        } else if extent.contains(&0) {
            format!("a texture cannot be empty, as {shape:?} is")
        } else if !(1..=most_levels).contains(&levels) {
            format!("{shape:?} can have 1 to {most_levels} levels, and not {levels}")
        } else if self.gather && (levels > 1 || !matches!(shape, Shape::D2(..))) {
            format!("gathering needs one level of D2, and not {levels} of {shape:?}")
        } else {
            return Ok(());
        }))
    }

    pub(crate) fn check_level(&self, level: u32) -> Result {
        if level < self.levels {
            return Ok(());
        }
        Err(invalid(format!("there is no level {level}: the texture has {}", self.levels)))
    }
}
