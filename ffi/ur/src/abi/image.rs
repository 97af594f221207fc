//! Images, bindless or not.

use crate::prelude::*;

declare! {
    integers {
        ur_exp_image_native_handle_t: usize {}
        ur_exp_image_mem_native_handle_t: usize {}
        ur_mem_type_t: u32 {
            UR_MEM_TYPE_IMAGE2D = 0,
            UR_MEM_TYPE_IMAGE3D = 1,
            UR_MEM_TYPE_IMAGE2D_ARRAY = 2,
            UR_MEM_TYPE_IMAGE1D = 3,
            UR_MEM_TYPE_IMAGE1D_ARRAY = 4,
            UR_MEM_TYPE_IMAGE_CUBEMAP_EXP = 0x2000,
            UR_MEM_TYPE_IMAGE_GATHER_EXP = 0x2001,
        }
        ur_image_channel_order_t: u32 {
            UR_IMAGE_CHANNEL_ORDER_A = 0,
            UR_IMAGE_CHANNEL_ORDER_R = 1,
            UR_IMAGE_CHANNEL_ORDER_RG = 2,
            UR_IMAGE_CHANNEL_ORDER_RA = 3,
            UR_IMAGE_CHANNEL_ORDER_RGB = 4,
            UR_IMAGE_CHANNEL_ORDER_RGBA = 5,
            UR_IMAGE_CHANNEL_ORDER_BGRA = 6,
            UR_IMAGE_CHANNEL_ORDER_ARGB = 7,
            UR_IMAGE_CHANNEL_ORDER_ABGR = 8,
        }
        ur_image_channel_type_t: u32 {
            UR_IMAGE_CHANNEL_TYPE_SNORM_INT8 = 0,
            UR_IMAGE_CHANNEL_TYPE_SNORM_INT16 = 1,
            UR_IMAGE_CHANNEL_TYPE_UNORM_INT8 = 2,
            UR_IMAGE_CHANNEL_TYPE_UNORM_INT16 = 3,
            UR_IMAGE_CHANNEL_TYPE_UNORM_SHORT_565 = 4,
            UR_IMAGE_CHANNEL_TYPE_UNORM_SHORT_555 = 5,
            UR_IMAGE_CHANNEL_TYPE_INT_101010 = 6,
            UR_IMAGE_CHANNEL_TYPE_SIGNED_INT8 = 7,
            UR_IMAGE_CHANNEL_TYPE_SIGNED_INT16 = 8,
            UR_IMAGE_CHANNEL_TYPE_SIGNED_INT32 = 9,
            UR_IMAGE_CHANNEL_TYPE_UNSIGNED_INT8 = 10,
            UR_IMAGE_CHANNEL_TYPE_UNSIGNED_INT16 = 11,
            UR_IMAGE_CHANNEL_TYPE_UNSIGNED_INT32 = 12,
            UR_IMAGE_CHANNEL_TYPE_HALF_FLOAT = 13,
            UR_IMAGE_CHANNEL_TYPE_FLOAT = 14,
        }
        ur_image_info_t: u32 {
            UR_IMAGE_INFO_FORMAT = 0,
            UR_IMAGE_INFO_ELEMENT_SIZE = 1,
            UR_IMAGE_INFO_ROW_PITCH = 2,
            UR_IMAGE_INFO_SLICE_PITCH = 3,
            UR_IMAGE_INFO_WIDTH = 4,
            UR_IMAGE_INFO_HEIGHT = 5,
            UR_IMAGE_INFO_DEPTH = 6,
            UR_IMAGE_INFO_ARRAY_SIZE = 7,
            UR_IMAGE_INFO_NUM_MIP_LEVELS = 8,
            UR_IMAGE_INFO_NUM_SAMPLES = 9,
        }
        ur_exp_image_copy_flags_t: u32 {
            UR_EXP_IMAGE_COPY_FLAG_HOST_TO_DEVICE = 1 << 0,
            UR_EXP_IMAGE_COPY_FLAG_DEVICE_TO_HOST = 1 << 1,
            UR_EXP_IMAGE_COPY_FLAG_DEVICE_TO_DEVICE = 1 << 2,
            UR_EXP_IMAGE_COPY_FLAG_HOST_TO_HOST = 1 << 3,
        }
        ur_exp_image_copy_input_types_t: u32 {
            UR_EXP_IMAGE_COPY_INPUT_TYPES_MEM_TO_IMAGE = 0,
            UR_EXP_IMAGE_COPY_INPUT_TYPES_IMAGE_TO_MEM = 1,
            UR_EXP_IMAGE_COPY_INPUT_TYPES_MEM_TO_MEM = 2,
            UR_EXP_IMAGE_COPY_INPUT_TYPES_IMAGE_TO_IMAGE = 3,
        }
        ur_exp_image_mem_type_t: u32 {
            UR_EXP_IMAGE_MEM_TYPE_USM_POINTER = 0,
            UR_EXP_IMAGE_MEM_TYPE_OPAQUE_HANDLE = 1,
        }
        ur_exp_external_mem_type_t: u32 {
            UR_EXP_EXTERNAL_MEM_TYPE_WIN32_NT_DX11_RESOURCE = 4,
        }
        ur_exp_sampler_cubemap_filter_mode_t: u32 {
            UR_EXP_SAMPLER_CUBEMAP_FILTER_MODE_DISJOINTED = 0,
            UR_EXP_SAMPLER_CUBEMAP_FILTER_MODE_SEAMLESS = 1,
        }
    }
    structs {
        ur_image_format_t {
            channelOrder: ur_image_channel_order_t,
            channelType: ur_image_channel_type_t,
        }
        ur_image_desc_t {
            stype: ur_structure_type_t,
            pNext: *const c_void,
            r#type: ur_mem_type_t,
            width: usize,
            height: usize,
            depth: usize,
            arraySize: usize,
            rowPitch: usize,
            slicePitch: usize,
            numMipLevel: u32,
            numSamples: u32,
        }
        ur_exp_image_copy_region_t {
            stype: ur_structure_type_t,
            pNext: *const c_void,
            srcOffset: ur_rect_offset_t,
            dstOffset: ur_rect_offset_t,
            copyExtent: ur_rect_region_t,
        }
        ur_exp_sampler_mip_properties_t {
            stype: ur_structure_type_t,
            pNext: *mut c_void,
            minMipmapLevelClamp: f32,
            maxMipmapLevelClamp: f32,
            maxAnisotropy: f32,
            mipFilterMode: ur_sampler_filter_mode_t,
        }
        ur_exp_sampler_addr_modes_t {
            stype: ur_structure_type_t,
            pNext: *mut c_void,
            addrModes: [ur_sampler_addressing_mode_t; 3],
        }
        ur_exp_sampler_cubemap_properties_t {
            stype: ur_structure_type_t,
            pNext: *mut c_void,
            cubemapFilterMode: ur_exp_sampler_cubemap_filter_mode_t,
        }
    }
}
