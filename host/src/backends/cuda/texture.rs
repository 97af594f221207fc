//! CUDA arrays, their texture and surface objects, and their copies.

use std::ffi::c_uint;
use std::ptr::{null, null_mut};

use super::Cuda;
use super::api::{Api, output};
use super::listed::attribute;
use super::sys::*;
use super::texture_sys::*;
use crate::Address;
use crate::backend::{
    DriverResult, RawStream, TexelCopy, TexelMemory, TextureView, Textures, Transfer,
};
use crate::hal::texture::{Addressing, Channel, Filter, Layout, Limits, Sampler, Shape};

/// Every GPU that CUDA 12 runs on has surfaces as large as its textures, but for those of one axis.
pub(super) fn limits(api: &Api, device: CUdevice) -> DriverResult<Limits> {
    let get = |name| attribute(api, device, name).map(|value| value as usize);
    let two = |x, y| DriverResult::Ok([get(x)?, get(y)?]);
    let three = |x, y, z| DriverResult::Ok([get(x)?, get(y)?, get(z)?]);
    Ok(Limits {
        d1: get(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_WIDTH)?,
        d2: two(
            CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_WIDTH,
            CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_HEIGHT,
        )?,
        d3: three(
            CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_WIDTH,
            CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_HEIGHT,
            CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_DEPTH,
        )?,
        layers_1d: two(
            CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LAYERED_WIDTH,
            CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LAYERED_LAYERS,
        )?,
        layers_2d: three(
            CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LAYERED_WIDTH,
            CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LAYERED_HEIGHT,
            CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LAYERED_LAYERS,
        )?,
        cube: get(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURECUBEMAP_WIDTH)?,
        mipmap_1d: get(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_MIPMAPPED_WIDTH)?,
        mipmap_2d: two(
            CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_MIPMAPPED_WIDTH,
            CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_MIPMAPPED_HEIGHT,
        )?,
        gather: two(
            CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_GATHER_WIDTH,
            CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_GATHER_HEIGHT,
        )?,
        surface_1d: get(CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE1D_WIDTH)?,
        pitched_1d: get(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LINEAR_WIDTH)?,
        pitched_2d: two(
            CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_WIDTH,
            CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_HEIGHT,
        )?,
        pitch_bytes: get(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_PITCH)?,
        pitch_align_bytes: get(CU_DEVICE_ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT)?,
        align_bytes: get(CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT)?,
    })
}

fn format(channel: Channel) -> CUarray_format {
    match channel {
        Channel::U8 => CU_AD_FORMAT_UNSIGNED_INT8,
        Channel::I8 => CU_AD_FORMAT_SIGNED_INT8,
        Channel::U16 => CU_AD_FORMAT_UNSIGNED_INT16,
        Channel::I16 => CU_AD_FORMAT_SIGNED_INT16,
        Channel::U32 => CU_AD_FORMAT_UNSIGNED_INT32,
        Channel::I32 => CU_AD_FORMAT_SIGNED_INT32,
        Channel::F16 => CU_AD_FORMAT_HALF,
        Channel::F32 => CU_AD_FORMAT_FLOAT,
    }
}

fn when(condition: bool, flag: c_uint) -> c_uint {
    if condition { flag } else { 0 }
}

/// The driver tells an array's shape by which of its sides are 0.
fn array(layout: &Layout, has_surface: bool) -> CUDA_ARRAY3D_DESCRIPTOR {
    let (width, height, depth, kind) = match layout.shape {
        Shape::D1(x) => (x, 0, 0, 0),
        Shape::D2(x, y) => (x, y, 0, when(layout.gather, CUDA_ARRAY3D_TEXTURE_GATHER)),
        Shape::D3(x, y, z) => (x, y, z, 0),
        Shape::Layers1D(x, layers) => (x, 0, layers, CUDA_ARRAY3D_LAYERED),
        Shape::Layers2D(x, y, layers) => (x, y, layers, CUDA_ARRAY3D_LAYERED),
        Shape::Cube(side) => (side, side, 6, CUDA_ARRAY3D_CUBEMAP),
    };
    CUDA_ARRAY3D_DESCRIPTOR {
        Width: width,
        Height: height,
        Depth: depth,
        Format: format(layout.channel),
        NumChannels: layout.channels as c_uint,
        Flags: kind | when(has_surface, CUDA_ARRAY3D_SURFACE_LDST),
    }
}

fn resource(memory: TexelMemory, layout: &Layout) -> CUDA_RESOURCE_DESC {
    let mut res = Resource { reserved: ReservedResource { reserved: [0; 32] } };
    let (format, channels) = (format(layout.channel), layout.channels as c_uint);
    let kind = match (memory, layout.shape) {
        (TexelMemory::Array(array), _) => {
            res.array = ArrayResource { hArray: array as CUarray };
            CU_RESOURCE_TYPE_ARRAY
        }
        (TexelMemory::Mipmap(mipmap), _) => {
            res.mipmap = MipmapResource { hMipmappedArray: mipmap as CUmipmappedArray };
            CU_RESOURCE_TYPE_MIPMAPPED_ARRAY
        }
        (TexelMemory::Rows { address, pitch_bytes, .. }, Shape::D2(width, height)) => {
            res.pitch2D = PitchedResource {
                devPtr: address.0,
                format,
                numChannels: channels,
                width,
                height,
                pitchInBytes: pitch_bytes,
            };
            CU_RESOURCE_TYPE_PITCH2D
        }
        (TexelMemory::Rows { address, .. }, _) => {
            let bytes = layout.level_bytes(0);
            res.linear = LinearResource {
                devPtr: address.0,
                format,
                numChannels: channels,
                sizeInBytes: bytes,
            };
            CU_RESOURCE_TYPE_LINEAR
        }
    };
    CUDA_RESOURCE_DESC { resType: kind, res, flags: 0 }
}

fn settings(sampler: &Sampler, layout: &Layout) -> CUDA_TEXTURE_DESC {
    let filter = |filter| match filter {
        Filter::Nearest => CU_TR_FILTER_MODE_POINT,
        Filter::Linear => CU_TR_FILTER_MODE_LINEAR,
    };
    // A border on an axis that the texture lacks would be blended into every read.
    let addressing = |axis: usize| match sampler.addressing[axis] {
        _ if axis >= layout.shape.axes() => CU_TR_ADDRESS_MODE_CLAMP,
        Addressing::Clamp => CU_TR_ADDRESS_MODE_CLAMP,
        Addressing::Border => CU_TR_ADDRESS_MODE_BORDER,
        Addressing::Wrap => CU_TR_ADDRESS_MODE_WRAP,
        Addressing::Mirror => CU_TR_ADDRESS_MODE_MIRROR,
    };
    let last_level = (layout.levels - 1) as f32;
    CUDA_TEXTURE_DESC {
        addressMode: std::array::from_fn(addressing),
        filterMode: filter(sampler.filter),
        flags: when(!sampler.normalized_values, CU_TRSF_READ_AS_INTEGER)
            | when(sampler.normalized_coordinates, CU_TRSF_NORMALIZED_COORDINATES)
            | when(sampler.seamless, CU_TRSF_SEAMLESS_CUBEMAP),
        maxAnisotropy: sampler.anisotropy,
        mipmapFilterMode: filter(if layout.levels > 1 {
            sampler.level_filter
        } else {
            Filter::Nearest
        }),
        mipmapLevelBias: 0.0,
        minMipmapLevelClamp: sampler.level_range.0.min(last_level),
        maxMipmapLevelClamp: sampler.level_range.1.min(last_level),
        borderColor: [0.0; 4],
        reserved: [0; 12],
    }
}

/// One side of a `CUDA_MEMCPY3D`: its type, address, array, pitch and height.
fn side(memory: TexelMemory) -> (CUmemorytype, CUdeviceptr, CUarray, usize, usize) {
    match memory {
        TexelMemory::Array(array) | TexelMemory::Mipmap(array) => {
            (CU_MEMORYTYPE_ARRAY, 0, array as CUarray, 0, 0)
        }
        TexelMemory::Rows { address, pitch_bytes, plane_rows } => {
            (CU_MEMORYTYPE_UNIFIED, address.0, null_mut(), pitch_bytes, plane_rows)
        }
    }
}

/// The address of a texel, unless it is in an array.
fn first_byte(memory: TexelMemory, [x, y, z]: [usize; 3], texel_bytes: usize) -> Option<Address> {
    let TexelMemory::Rows { address, pitch_bytes, plane_rows } = memory else { return None };
    Some(address.offset((x * texel_bytes + (y + z * plane_rows) * pitch_bytes) as u64))
}

impl Textures for Cuda {
    fn texture_limits(&self) -> DriverResult<Limits> {
        if let Some(known) = self.texture_limits.get() {
            return Ok(*known);
        }
        let read = limits(&self.context.api, self.context.device)?;
        Ok(*self.texture_limits.get_or_init(|| read))
    }

    fn create_array(&self, layout: &Layout) -> DriverResult<TexelMemory> {
        let array = array(layout, self.texture_limits()?.check_surface(layout).is_ok());
        let cuda = self.context.enter()?;
        // SAFETY: each call only reads the descriptor and writes its output.
        unsafe {
            match layout.levels {
                1 => output(|out| cuda.cuArray3DCreate_v2(out, &raw const array))
                    .map(|made| TexelMemory::Array(made as u64)),
                levels => output(|out| cuda.cuMipmappedArrayCreate(out, &raw const array, levels))
                    .map(|made| TexelMemory::Mipmap(made as u64)),
            }
        }
    }

    unsafe fn level(&self, mipmap: u64, level: u32) -> DriverResult<u64> {
        let (cuda, mipmap) = (self.context.enter()?, mipmap as CUmipmappedArray);
        // SAFETY: the caller vouches for the mipmap.
        output(|out| unsafe { cuda.cuMipmappedArrayGetLevel(out, mipmap, level) })
            .map(|array| array as u64)
    }

    unsafe fn destroy_array(&self, memory: TexelMemory) {
        // SAFETY: the caller gives it up.
        self.context.dispose(move |cuda| unsafe {
            match memory {
                TexelMemory::Array(array) => cuda.cuArrayDestroy(array as CUarray),
                TexelMemory::Mipmap(all) => cuda.cuMipmappedArrayDestroy(all as CUmipmappedArray),
                TexelMemory::Rows { .. } => Ok(()),
            }
        });
    }

    unsafe fn create_view(
        &self,
        memory: TexelMemory,
        layout: &Layout,
        view: &TextureView,
    ) -> DriverResult<u64> {
        let (cuda, resource) = (self.context.enter()?, resource(memory, layout));
        // SAFETY: the caller vouches for the memory, and each call only reads its descriptors.
        output(|out| unsafe {
            match view {
                TextureView::Sampled(sampler) => {
                    let settings = settings(sampler, layout);
                    cuda.cuTexObjectCreate(out, &raw const resource, &raw const settings, null())
                }
                TextureView::Surface => cuda.cuSurfObjectCreate(out, &raw const resource),
            }
        })
    }

    unsafe fn destroy_view(&self, handle: u64, &view: &TextureView) {
        // SAFETY: the caller gives it up.
        self.context.dispose(move |cuda| unsafe {
            match view {
                TextureView::Sampled(_) => cuda.cuTexObjectDestroy(handle),
                TextureView::Surface => cuda.cuSurfObjectDestroy(handle),
            }
        });
    }

    unsafe fn copy_texels(&self, stream: RawStream, copy: &TexelCopy) -> DriverResult {
        let TexelCopy { dst: (dst, to), src: (src, from), extent, texel_bytes } = *copy;
        if let (Some(dst), Some(src), [width, 1, 1]) =
            (first_byte(dst, to, texel_bytes), first_byte(src, from, texel_bytes), extent)
            && let Ok(row) = Transfer::new(dst, src, (width * texel_bytes) as u64)
        {
            // One row needs no pitch, and may be longer than any.
            return self.queue_copy(stream, &row);
        }
        let (dst, src) = (side(dst), side(src));
        let copy = CUDA_MEMCPY3D {
            srcXInBytes: from[0] * texel_bytes,
            srcY: from[1],
            srcZ: from[2],
            srcLOD: 0,
            srcMemoryType: src.0,
            srcHost: null(),
            srcDevice: src.1,
            srcArray: src.2,
            reserved0: null_mut(),
            srcPitch: src.3,
            srcHeight: src.4,
            dstXInBytes: to[0] * texel_bytes,
            dstY: to[1],
            dstZ: to[2],
            dstLOD: 0,
            dstMemoryType: dst.0,
            dstHost: null_mut(),
            dstDevice: dst.1,
            dstArray: dst.2,
            reserved1: null_mut(),
            dstPitch: dst.3,
            dstHeight: dst.4,
            WidthInBytes: extent[0] * texel_bytes,
            Height: extent[1],
            Depth: extent[2],
        };
        let cuda = self.context.enter()?;
        // SAFETY: the caller vouches for both sides, and the driver reads `copy` before it returns.
        unsafe { cuda.cuMemcpy3DAsync_v2(&raw const copy, cuda.capturable(stream)?) }
    }
}
