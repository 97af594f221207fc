//! The sampler of a bindless image.
//!
//! SYCL leaves some settings undefined and its programs pass them all the same, so each becomes what
//! the hardware can do: integers are not blended, and only normalised coordinates repeat.

use strandline::texture::{Addressing, Filter, Layout, Sampler, Shape};

use crate::pointer::chained;
use crate::prelude::*;

fn filter(mode: ur_sampler_filter_mode_t) -> Result<Filter> {
    match mode {
        UR_SAMPLER_FILTER_MODE_NEAREST => Ok(Filter::Nearest),
        UR_SAMPLER_FILTER_MODE_LINEAR => Ok(Filter::Linear),
        _ => fail!(UR_RESULT_ERROR_INVALID_ENUMERATION, "there is no filter {mode}"),
    }
}

fn addressing(mode: ur_sampler_addressing_mode_t, normalized: bool) -> Result<Addressing> {
    Ok(match mode {
        UR_SAMPLER_ADDRESSING_MODE_CLAMP => Addressing::Border,
        UR_SAMPLER_ADDRESSING_MODE_REPEAT if normalized => Addressing::Wrap,
        UR_SAMPLER_ADDRESSING_MODE_MIRRORED_REPEAT if normalized => Addressing::Mirror,
        ..=UR_SAMPLER_ADDRESSING_MODE_MIRRORED_REPEAT => Addressing::Clamp,
        _ => fail!(UR_RESULT_ERROR_INVALID_ENUMERATION, "there is no addressing mode {mode}"),
    })
}

/// The sampler that `desc` and its chain ask for, on an image of this format and layout.
pub(super) fn sampler(
    desc: &ur_sampler_desc_t,
    format: ur_image_format_t,
    layout: &Layout,
) -> Result<Sampler> {
    // SAFETY: each type names that struct.
    let (mip, modes, cube): (
        In<ur_exp_sampler_mip_properties_t>,
        In<ur_exp_sampler_addr_modes_t>,
        In<ur_exp_sampler_cubemap_properties_t>,
    ) = unsafe {
        (
            chained(desc.pNext, UR_STRUCTURE_TYPE_EXP_SAMPLER_MIP_PROPERTIES),
            chained(desc.pNext, UR_STRUCTURE_TYPE_EXP_SAMPLER_ADDR_MODES),
            chained(desc.pNext, UR_STRUCTURE_TYPE_EXP_SAMPLER_CUBEMAP_PROPERTIES),
        )
    };
    let normalized_values = format.channelType <= UR_IMAGE_CHANNEL_TYPE_UNORM_INT16;
    let can_blend = normalized_values || layout.channel.is_float();
    let filter = |mode| filter(mode).map(|it| if can_blend { it } else { Filter::Nearest });
    let mut sampler = Sampler::new(filter(desc.filterMode)?);
    sampler.normalized_values = normalized_values;
    sampler.normalized_coordinates = desc.normalizedCoords;
    let modes = modes.optional().map_or([desc.addressingMode; 3], |given| given.addrModes);
    for (axis, mode) in sampler.addressing.iter_mut().zip(modes) {
        *axis = addressing(mode, desc.normalizedCoords)?;
    }
    if let Some(mip) = mip.optional().filter(|_| layout.levels > 1) {
        sampler.level_filter = filter(mip.mipFilterMode)?;
        sampler.level_range = (mip.minMipmapLevelClamp, mip.maxMipmapLevelClamp);
        sampler.anisotropy = (mip.maxAnisotropy as u32).clamp(1, Sampler::MAX_ANISOTROPY);
    }
    let cube = cube.optional().filter(|_| matches!(layout.shape, Shape::Cube(..)));
    sampler.seamless =
        cube.is_some_and(|it| it.cubemapFilterMode == UR_EXP_SAMPLER_CUBEMAP_FILTER_MODE_SEAMLESS);
    Ok(sampler)
}
