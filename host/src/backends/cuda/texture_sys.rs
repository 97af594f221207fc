//! The types and constants of `cuda.h` for arrays, textures and surfaces, under their C names.
#![allow(non_camel_case_types, non_snake_case)]

use std::ffi::{c_int, c_uint};

use super::declare::c_types;
use super::sys::{CUarray, CUdevice_attribute, CUdeviceptr, CUmemorytype};

/// A struct to which we pass only null.
#[repr(C)]
pub(crate) struct CUDA_RESOURCE_VIEW_DESC([u8; 0]);
#[cfg(test)]
super::abi::spell!(CUDA_RESOURCE_VIEW_DESC => "CUDA_RESOURCE_VIEW_DESC");

/// Declares the union in a `CUDA_RESOURCE_DESC`, and its structs, none of which has a name in C.
macro_rules! resource {
    ($($member:ident: $name:ident { $($field:ident: $type:ty),* })*) => {
        $(
            #[derive(Clone, Copy)]
            #[repr(C)]
            pub(crate) struct $name { $(pub(crate) $field: $type,)* }
            #[cfg(test)]
            super::abi::spell!($name => concat!("decltype(CUDA_RESOURCE_DESC::res.", stringify!($member), ")"));
        )*

        #[repr(C)]
        pub(crate) union Resource { $(pub(crate) $member: $name,)* }
        #[cfg(test)]
        super::abi::spell!(Resource => "decltype(CUDA_RESOURCE_DESC::res)");

        #[cfg(test)]
        pub(crate) fn assert_resources(out: &mut super::abi::Assertions) {
            out.layout::<Resource>();
            $(
                out.layout::<$name>();
                $(out.field::<$name, $type>(stringify!($field), std::mem::offset_of!($name, $field));)*
            )*
        }
    };
}

resource! {
    array: ArrayResource { hArray: CUarray }
    mipmap: MipmapResource { hMipmappedArray: CUmipmappedArray }
    linear: LinearResource {
        devPtr: CUdeviceptr, format: CUarray_format, numChannels: c_uint, sizeInBytes: usize
    }
    pitch2D: PitchedResource {
        devPtr: CUdeviceptr, format: CUarray_format, numChannels: c_uint, width: usize, height: usize,
        pitchInBytes: usize
    }
    reserved: ReservedResource { reserved: [c_int; 32] }
}

c_types! {
    handles {
        CUmipmappedArray = CUmipmappedArray_st;
    }
    integers {
        CUaddress_mode(c_uint);
        CUarray_format(c_uint);
        CUfilter_mode(c_uint);
        CUresourcetype(c_uint);
    }
    constants {
        CU_AD_FORMAT_UNSIGNED_INT8: CUarray_format = CUarray_format(0x01);
        CU_AD_FORMAT_UNSIGNED_INT16: CUarray_format = CUarray_format(0x02);
        CU_AD_FORMAT_UNSIGNED_INT32: CUarray_format = CUarray_format(0x03);
        CU_AD_FORMAT_SIGNED_INT8: CUarray_format = CUarray_format(0x08);
        CU_AD_FORMAT_SIGNED_INT16: CUarray_format = CUarray_format(0x09);
        CU_AD_FORMAT_SIGNED_INT32: CUarray_format = CUarray_format(0x0a);
        CU_AD_FORMAT_HALF: CUarray_format = CUarray_format(0x10);
        CU_AD_FORMAT_FLOAT: CUarray_format = CUarray_format(0x20);
        CUDA_ARRAY3D_LAYERED: c_uint = 1;
        CUDA_ARRAY3D_SURFACE_LDST: c_uint = 2;
        CUDA_ARRAY3D_CUBEMAP: c_uint = 4;
        CUDA_ARRAY3D_TEXTURE_GATHER: c_uint = 8;
        CU_MEMORYTYPE_ARRAY: CUmemorytype = CUmemorytype(3);

        CU_RESOURCE_TYPE_ARRAY: CUresourcetype = CUresourcetype(0);
        CU_RESOURCE_TYPE_MIPMAPPED_ARRAY: CUresourcetype = CUresourcetype(1);
        CU_RESOURCE_TYPE_LINEAR: CUresourcetype = CUresourcetype(2);
        CU_RESOURCE_TYPE_PITCH2D: CUresourcetype = CUresourcetype(3);
        CU_TR_ADDRESS_MODE_WRAP: CUaddress_mode = CUaddress_mode(0);
        CU_TR_ADDRESS_MODE_CLAMP: CUaddress_mode = CUaddress_mode(1);
        CU_TR_ADDRESS_MODE_MIRROR: CUaddress_mode = CUaddress_mode(2);
        CU_TR_ADDRESS_MODE_BORDER: CUaddress_mode = CUaddress_mode(3);
        CU_TR_FILTER_MODE_POINT: CUfilter_mode = CUfilter_mode(0);
        CU_TR_FILTER_MODE_LINEAR: CUfilter_mode = CUfilter_mode(1);
        CU_TRSF_READ_AS_INTEGER: c_uint = 1;
        CU_TRSF_NORMALIZED_COORDINATES: c_uint = 2;
        CU_TRSF_SEAMLESS_CUBEMAP: c_uint = 0x40;

        CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT: CUdevice_attribute = CUdevice_attribute(14);
        CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_WIDTH: CUdevice_attribute = CUdevice_attribute(21);
        CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_WIDTH: CUdevice_attribute = CUdevice_attribute(22);
        CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_HEIGHT: CUdevice_attribute = CUdevice_attribute(23);
        CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_WIDTH: CUdevice_attribute = CUdevice_attribute(24);
        CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_HEIGHT: CUdevice_attribute = CUdevice_attribute(25);
        CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_DEPTH: CUdevice_attribute = CUdevice_attribute(26);
        CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LAYERED_WIDTH: CUdevice_attribute = CUdevice_attribute(27);
        CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LAYERED_HEIGHT: CUdevice_attribute = CUdevice_attribute(28);
        CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LAYERED_LAYERS: CUdevice_attribute = CUdevice_attribute(29);
        CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LAYERED_WIDTH: CUdevice_attribute = CUdevice_attribute(42);
        CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LAYERED_LAYERS: CUdevice_attribute = CUdevice_attribute(43);
        CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_GATHER_WIDTH: CUdevice_attribute = CUdevice_attribute(45);
        CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_GATHER_HEIGHT: CUdevice_attribute = CUdevice_attribute(46);
        CU_DEVICE_ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT: CUdevice_attribute = CUdevice_attribute(51);
        CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURECUBEMAP_WIDTH: CUdevice_attribute = CUdevice_attribute(52);
        CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE1D_WIDTH: CUdevice_attribute = CUdevice_attribute(55);
        CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LINEAR_WIDTH: CUdevice_attribute = CUdevice_attribute(69);
        CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_WIDTH: CUdevice_attribute = CUdevice_attribute(70);
        CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_HEIGHT: CUdevice_attribute = CUdevice_attribute(71);
        CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_PITCH: CUdevice_attribute = CUdevice_attribute(72);
        CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_MIPMAPPED_WIDTH: CUdevice_attribute = CUdevice_attribute(73);
        CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_MIPMAPPED_HEIGHT: CUdevice_attribute = CUdevice_attribute(74);
        CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_MIPMAPPED_WIDTH: CUdevice_attribute = CUdevice_attribute(77);
    }
    structs {
        CUDA_ARRAY3D_DESCRIPTOR {
            Width: usize,
            Height: usize,
            Depth: usize,
            Format: CUarray_format,
            NumChannels: c_uint,
            Flags: c_uint,
        }
        CUDA_RESOURCE_DESC {
            resType: CUresourcetype,
            res: Resource,
            flags: c_uint,
        }
        CUDA_TEXTURE_DESC {
            addressMode: [CUaddress_mode; 3],
            filterMode: CUfilter_mode,
            flags: c_uint,
            maxAnisotropy: c_uint,
            mipmapFilterMode: CUfilter_mode,
            mipmapLevelBias: f32,
            minMipmapLevelClamp: f32,
            maxMipmapLevelClamp: f32,
            borderColor: [f32; 4],
            reserved: [c_int; 12],
        }
    }
}
