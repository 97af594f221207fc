//! Images, each a texture of `strandline`: bindless ones, and the memory objects of `sycl::image`.
//!
//! This file turns UR's descriptions into layouts, and answers the queries about one.

pub(crate) mod abilities;
pub(crate) mod bindless;
pub(crate) mod copy;
pub(crate) mod object;
mod sampling;

use strandline::texture::{Channel, Layout, Limits, Shape};

pub(crate) use bindless::Bindless;
pub(crate) use object::Image;

use crate::device::Device;
use crate::info::Info;
use crate::prelude::*;

impl Device {
    /// Its limits on images, or `UNSUPPORTED_FEATURE`.
    fn image_limits(&self) -> Result<&Limits> {
        match &self.hardware.textures {
            Some(limits) => Ok(limits),
            None => fail!(UR_RESULT_ERROR_UNSUPPORTED_FEATURE, "{self} has no images"),
        }
    }

    /// Refuses a layout that it cannot have, without being opened.
    fn check_image(&self, layout: &Layout) -> Result {
        let checked = self.image_limits()?.check(layout);
        checked.map_err(|error| Error::from(error).with_code(UR_RESULT_ERROR_INVALID_IMAGE_SIZE))
    }
}

/// The type and the number of a format's channels. Their order is only a name: a kernel gets them
/// as they are stored.
fn channels(format: ur_image_format_t) -> Result<(Channel, usize)> {
    const UNSUPPORTED: ur_result_t = UR_RESULT_ERROR_UNSUPPORTED_IMAGE_FORMAT;
    let count = match format.channelOrder {
        UR_IMAGE_CHANNEL_ORDER_A | UR_IMAGE_CHANNEL_ORDER_R => 1,
        UR_IMAGE_CHANNEL_ORDER_RG | UR_IMAGE_CHANNEL_ORDER_RA => 2,
        UR_IMAGE_CHANNEL_ORDER_RGBA..=UR_IMAGE_CHANNEL_ORDER_ABGR => 4,
        order => fail!(UNSUPPORTED, "channel order {order} is not one of 1, 2 or 4 plain channels"),
    };
    let channel = match format.channelType {
        UR_IMAGE_CHANNEL_TYPE_UNORM_INT8 | UR_IMAGE_CHANNEL_TYPE_UNSIGNED_INT8 => Channel::U8,
        UR_IMAGE_CHANNEL_TYPE_SNORM_INT8 | UR_IMAGE_CHANNEL_TYPE_SIGNED_INT8 => Channel::I8,
        UR_IMAGE_CHANNEL_TYPE_UNORM_INT16 | UR_IMAGE_CHANNEL_TYPE_UNSIGNED_INT16 => Channel::U16,
        UR_IMAGE_CHANNEL_TYPE_SNORM_INT16 | UR_IMAGE_CHANNEL_TYPE_SIGNED_INT16 => Channel::I16,
        UR_IMAGE_CHANNEL_TYPE_UNSIGNED_INT32 => Channel::U32,
        UR_IMAGE_CHANNEL_TYPE_SIGNED_INT32 => Channel::I32,
        UR_IMAGE_CHANNEL_TYPE_HALF_FLOAT => Channel::F16,
        UR_IMAGE_CHANNEL_TYPE_FLOAT => Channel::F32,
        other => fail!(UNSUPPORTED, "channel type {other} is not one of 8, 16 or 32 bits"),
    };
    Ok((channel, count))
}

/// What a description asks for. The sides that its type lacks are ignored.
fn layout(format: ur_image_format_t, desc: &ur_image_desc_t) -> Result<Layout> {
    const INVALID: ur_result_t = UR_RESULT_ERROR_INVALID_IMAGE_FORMAT_DESCRIPTOR;
    let ur_image_desc_t { width, height, depth, arraySize: layers, .. } = *desc;
    let shape = match desc.r#type {
        UR_MEM_TYPE_IMAGE1D => Shape::D1(width),
        UR_MEM_TYPE_IMAGE2D | UR_MEM_TYPE_IMAGE_GATHER_EXP => Shape::D2(width, height),
        UR_MEM_TYPE_IMAGE3D => Shape::D3(width, height, depth),
        UR_MEM_TYPE_IMAGE1D_ARRAY => Shape::Layers1D(width, layers),
        UR_MEM_TYPE_IMAGE2D_ARRAY => Shape::Layers2D(width, height, layers),
        UR_MEM_TYPE_IMAGE_CUBEMAP_EXP if width == height && layers == 6 => Shape::Cube(width),
        UR_MEM_TYPE_IMAGE_CUBEMAP_EXP => {
            fail!(INVALID, "a cube map has 6 square faces, and not {layers} of {width} by {height}")
        }
        other => fail!(INVALID, "there is no image type {other}"),
    };
    let (channel, count) = channels(format)?;
    let mut layout = Layout::new(shape, channel, count).with_levels(desc.numMipLevel.max(1));
    layout.gather = desc.r#type == UR_MEM_TYPE_IMAGE_GATHER_EXP;
    Ok(layout)
}

/// Answers a query about an image. A side that it lacks is 0, and its layers or faces are its depth too.
fn describe(
    format: ur_image_format_t,
    layout: &Layout,
    name: ur_image_info_t,
    info: Info,
) -> Result {
    let ([width, height, depth], shape) = (layout.extent(0), layout.shape);
    let when = |condition: bool, value: usize| if condition { value } else { 0 };
    let is_flat = matches!(shape, Shape::D1(..) | Shape::D2(..));
    let row_bytes = width * layout.texel_bytes();
    let size = match name {
        UR_IMAGE_INFO_FORMAT => return info.value(format),
        UR_IMAGE_INFO_NUM_MIP_LEVELS => {
            return info.value(Some(layout.levels).filter(|&it| it > 1).unwrap_or(0));
        }
        UR_IMAGE_INFO_NUM_SAMPLES => return info.value(0u32),
        UR_IMAGE_INFO_ELEMENT_SIZE => layout.texel_bytes(),
        UR_IMAGE_INFO_ROW_PITCH => row_bytes,
        UR_IMAGE_INFO_SLICE_PITCH => when(!is_flat, row_bytes * height),
        UR_IMAGE_INFO_WIDTH => width,
        UR_IMAGE_INFO_HEIGHT => when(!matches!(shape, Shape::D1(..) | Shape::Layers1D(..)), height),
        UR_IMAGE_INFO_DEPTH => when(!is_flat, depth),
        UR_IMAGE_INFO_ARRAY_SIZE => when(!is_flat && !matches!(shape, Shape::D3(..)), depth),
        _ => return info.unknown(name),
    };
    info.value(size)
}
