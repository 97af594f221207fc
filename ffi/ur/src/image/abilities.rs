//! What images a device can have. No answer opens it.

use strandline::texture::{Layout, Limits, Sampler, Shape};

use crate::device::Device;
use crate::info::Info;
use crate::prelude::*;

/// The answer to a device query about images.
pub(crate) enum Answer {
    Flag(bool),
    Count(u32),
    Size(usize),
    Ratio(f32),
}

impl Answer {
    /// `None` for a query about anything else.
    pub(crate) fn to(device: &Device, name: ur_device_info_t) -> Option<Self> {
        let has_images = device.hardware.textures.is_some();
        let limits = device.hardware.textures.unwrap_or_default();
        Some(match name {
            // CUDA neither fetches from an array of one axis, nor filters a row of plain memory.
            UR_DEVICE_INFO_BINDLESS_SAMPLED_IMAGE_FETCH_1D_SUPPORT_EXP
            | UR_DEVICE_INFO_BINDLESS_SAMPLE_1D_USM_SUPPORT_EXP
            | UR_DEVICE_INFO_IMAGE_SRGB => Self::Flag(false),
            UR_DEVICE_INFO_IMAGE_SUPPORT
            | UR_DEVICE_INFO_BINDLESS_IMAGES_SUPPORT_EXP
                ..=UR_DEVICE_INFO_BINDLESS_IMAGES_2D_USM_SUPPORT_EXP
            | UR_DEVICE_INFO_MIPMAP_SUPPORT_EXP
            | UR_DEVICE_INFO_MIPMAP_ANISOTROPY_SUPPORT_EXP
            | UR_DEVICE_INFO_MIPMAP_LEVEL_REFERENCE_SUPPORT_EXP
            | UR_DEVICE_INFO_CUBEMAP_SUPPORT_EXP
                ..=UR_DEVICE_INFO_BINDLESS_SAMPLED_IMAGE_FETCH_2D_SUPPORT_EXP
            | UR_DEVICE_INFO_BINDLESS_SAMPLED_IMAGE_FETCH_3D_SUPPORT_EXP
            | UR_DEVICE_INFO_IMAGE_ARRAY_SUPPORT_EXP
                ..=UR_DEVICE_INFO_BINDLESS_IMAGES_GATHER_SUPPORT_EXP => Self::Flag(has_images),
            // Each is an argument like any other, of 8 bytes at most.
            UR_DEVICE_INFO_MAX_READ_IMAGE_ARGS..=UR_DEVICE_INFO_MAX_READ_WRITE_IMAGE_ARGS
            | UR_DEVICE_INFO_MAX_SAMPLERS => {
                Self::Count(u32::from(has_images) * device.info.limits.arg_bytes / 8)
            }
            UR_DEVICE_INFO_IMAGE_PITCH_ALIGN_EXP => Self::Count(limits.pitch_align_bytes as u32),
            UR_DEVICE_INFO_MIPMAP_MAX_ANISOTROPY_EXP => {
                Self::Ratio((u32::from(has_images) * Sampler::MAX_ANISOTROPY) as f32)
            }
            UR_DEVICE_INFO_IMAGE2D_MAX_WIDTH => Self::Size(limits.d2[0]),
            UR_DEVICE_INFO_IMAGE2D_MAX_HEIGHT => Self::Size(limits.d2[1]),
            UR_DEVICE_INFO_IMAGE3D_MAX_WIDTH => Self::Size(limits.d3[0]),
            UR_DEVICE_INFO_IMAGE3D_MAX_HEIGHT => Self::Size(limits.d3[1]),
            UR_DEVICE_INFO_IMAGE3D_MAX_DEPTH => Self::Size(limits.d3[2]),
            UR_DEVICE_INFO_IMAGE_MAX_BUFFER_SIZE => Self::Size(limits.d1.min(limits.surface_1d)),
            UR_DEVICE_INFO_IMAGE_MAX_ARRAY_SIZE => {
                Self::Size(limits.layers_1d[1].min(limits.layers_2d[2]))
            }
            UR_DEVICE_INFO_MAX_IMAGE_LINEAR_WIDTH_EXP => Self::Size(limits.pitched_2d[0]),
            UR_DEVICE_INFO_MAX_IMAGE_LINEAR_HEIGHT_EXP => Self::Size(limits.pitched_2d[1]),
            UR_DEVICE_INFO_MAX_IMAGE_LINEAR_PITCH_EXP => Self::Size(limits.pitch_bytes),
            _ => return None,
        })
    }

    pub(crate) fn give(self, info: Info) -> Result {
        match self {
            Self::Flag(flag) => info.value(flag),
            Self::Count(count) => info.value(count),
            Self::Size(size) => info.value(size),
            Self::Ratio(ratio) => info.value(ratio),
        }
    }
}

/// Answers whether an image can be in this `kind` of memory, and have a surface if that is needed.
fn support(
    (context, device): (ur_context_handle_t, ur_device_handle_t),
    (desc, format): (In<ur_image_desc_t>, In<ur_image_format_t>),
    kind: ur_exp_image_mem_type_t,
    needs_surface: bool,
    supported: Out<ur_bool_t>,
) -> Result {
    let (context, device, desc, format) =
        (context.get()?, device.get()?, desc.get()?, format.get()?);
    supported.check()?;
    let known = kind <= UR_EXP_IMAGE_MEM_TYPE_OPAQUE_HANDLE;
    require!(known, UR_RESULT_ERROR_INVALID_ENUMERATION, "there is no kind of image memory {kind}");
    context.index_of(device)?;
    let fits = |(limits, layout): (Limits, Layout)| match (kind, needs_surface) {
        (UR_EXP_IMAGE_MEM_TYPE_USM_POINTER, true) => false,
        (UR_EXP_IMAGE_MEM_TYPE_USM_POINTER, false) => {
            let pitch_bytes = match (desc.rowPitch, layout.shape) {
                (0, Shape::D2(width, _)) => {
                    limits.pitch_for(width.saturating_mul(layout.texel_bytes()))
                }
                (given, _) => given,
            };
            limits.check_pitched(&layout, pitch_bytes).is_ok()
        }
        // Only each level of a mipmap has one.
        (_, true) => layout.levels == 1 && limits.check_surface(&layout).is_ok(),
        (_, false) => limits.check(&layout).is_ok(),
    };
    let asked = device.hardware.textures.zip(super::layout(*format, desc).ok());
    supported.set(asked.is_some_and(fits).into())
}

entry_points! {
    fn urBindlessImagesGetImageMemoryHandleTypeSupportExp(
        context: ur_context_handle_t, device: ur_device_handle_t, desc: In<ur_image_desc_t>,
        format: In<ur_image_format_t>, kind: ur_exp_image_mem_type_t, supported: Out<ur_bool_t>
    ) {
        support((context, device), (desc, format), kind, false, supported)
    }

    fn urBindlessImagesGetImageUnsampledHandleSupportExp(
        context: ur_context_handle_t, device: ur_device_handle_t, desc: In<ur_image_desc_t>,
        format: In<ur_image_format_t>, kind: ur_exp_image_mem_type_t, supported: Out<ur_bool_t>
    ) {
        support((context, device), (desc, format), kind, true, supported)
    }

    fn urBindlessImagesGetImageSampledHandleSupportExp(
        context: ur_context_handle_t, device: ur_device_handle_t, desc: In<ur_image_desc_t>,
        format: In<ur_image_format_t>, kind: ur_exp_image_mem_type_t, supported: Out<ur_bool_t>
    ) {
        support((context, device), (desc, format), kind, false, supported)
    }

    fn urBindlessImagesSupportsImportingHandleTypeExp(
        device: ur_device_handle_t, kind: ur_exp_external_mem_type_t, supported: Out<ur_bool_t>
    ) {
        device.get()?;
        let known = kind <= UR_EXP_EXTERNAL_MEM_TYPE_WIN32_NT_DX11_RESOURCE;
        require!(known, UR_RESULT_ERROR_INVALID_ENUMERATION, "there is no kind of handle {kind}");
        supported.set(0)
    }
}
