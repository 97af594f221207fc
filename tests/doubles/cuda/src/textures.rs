//! Arrays, their texture and surface objects, and copies in three dimensions.
//!
//! An array is device memory with no gaps. Nothing is filtered: a kernel can only find an object's texels.

use std::collections::HashMap;

use crate::code::*;
use crate::memory::{Kind, Side};
use crate::state::{Call, Outcome, require};
use crate::table::entry_points;
use crate::{Double, Fault, Launch};

const LAYERED: u32 = 1;
const SURFACE: u32 = 2;
const CUBE: u32 = 4;
const GATHER: u32 = 8;

/// The answer to a device attribute about textures.
pub(crate) fn attribute(name: u32) -> Option<u32> {
    Some(match name {
        14 => 512,                                  // TEXTURE_ALIGNMENT
        51 => 32,                                   // TEXTURE_PITCH_ALIGNMENT
        21 | 22 | 70 => 131_072,                    // The widths of 1D, 2D and pitched ones.
        23 => 65_536,                               // The height of a 2D one.
        24..=26 => 16_384,                          // 3D.
        29 | 43 => 2048,                            // Layers.
        27 | 28 | 42 | 45 | 46 | 52 | 55 => 32_768, // Layered, gathered, cubes, and 1D surfaces.
        73 | 74 | 77 => 32_768,                     // Mipmaps.
        69 => 1 << 28,                              // TEXTURE1D_LINEAR_WIDTH
        71 => 65_000,                               // TEXTURE2D_LINEAR_HEIGHT
        72 => 2_097_120,                            // TEXTURE2D_LINEAR_PITCH
        _ => return None,
    })
}

/// Where the texels of a texture or surface object are: those of its first level, if it has several.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Texels {
    /// The first one.
    pub address: u64,
    /// How many there are on each axis.
    pub extent: [usize; 3],
    /// The size of one.
    pub texel_bytes: usize,
    /// From one row to the next.
    pub pitch_bytes: usize,
}

/// A `CUDA_TEXTURE_DESC`, up to its border's colour.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
#[allow(missing_docs)]
pub struct Sampling {
    pub address_modes: [u32; 3],
    pub filter: u32,
    pub flags: u32,
    pub anisotropy: u32,
    pub level_filter: u32,
    pub level_bias: f32,
    pub level_range: [f32; 2],
}

#[derive(Clone, Copy)]
struct Array {
    device: usize,
    texels: Texels,
    flags: u32,
    is_level: bool,
}

struct Object {
    device: usize,
    texels: Texels,
    /// The array or mipmap that it shows, or 0.
    of: u64,
    /// `None` for a surface.
    sampling: Option<Sampling>,
}

#[derive(Default)]
pub(crate) struct Textures {
    arrays: HashMap<u64, Array>,
    mipmaps: HashMap<u64, Vec<u64>>,
    objects: HashMap<u64, Object>,
}

impl Textures {
    /// Arrays count as allocations.
    pub(crate) fn live_objects(&self) -> usize {
        self.objects.len()
    }
}

/// A `CUDA_ARRAY3D_DESCRIPTOR`.
#[repr(C)]
struct Descriptor {
    sides: [usize; 3],
    format: u32,
    channels: u32,
    flags: u32,
}

/// A `CUDA_RESOURCE_DESC`, as its largest member has it.
#[repr(C)]
struct Resource {
    kind: u32,
    handle: u64,
    format: u32,
    channels: u32,
    sizes: [usize; 3],
}

/// Half of a `CUDA_MEMCPY3D`.
#[repr(C)]
struct Half {
    origin: [usize; 3],
    level: usize,
    memory_type: u32,
    host: usize,
    address: u64,
    array: u64,
    reserved: usize,
    pitch_bytes: usize,
    plane_rows: usize,
}

#[repr(C)]
struct Box3D {
    src: Half,
    dst: Half,
    /// Bytes, rows and planes.
    extent: [usize; 3],
}

fn texel_bytes(format: u32, channels: u32) -> Outcome<usize> {
    require(matches!(channels, 1 | 2 | 4))?;
    match format {
        0x01 | 0x08 => Ok(channels as usize),
        0x02 | 0x09 | 0x10 => Ok(2 * channels as usize),
        0x03 | 0x0a | 0x20 => Ok(4 * channels as usize),
        _ => Err(INVALID_VALUE),
    }
}

impl Call<'_> {
    fn new_array(&mut self, shape: &Descriptor, level: Option<u32>) -> Outcome<u64> {
        let (&Descriptor { sides: [x, y, z], flags, .. }, shift) = (shape, level.unwrap_or(0));
        require(match flags & !SURFACE {
            0 => x > 0 && (y > 0 || z == 0),
            LAYERED => x > 0 && z > 0,
            CUBE => x > 0 && x == y && z == 6,
            GATHER => x > 0 && y > 0 && z == 0 && level.is_none(),
            _ => false,
        })?;
        let depth = if flags & (LAYERED | CUBE) == 0 { z >> shift } else { z };
        let extent = [x >> shift, y >> shift, depth].map(|side| side.max(1));
        let texel_bytes = texel_bytes(shape.format, shape.channels)?;
        let bytes = extent.iter().product::<usize>() * texel_bytes;
        let address = self.allocate(Kind::Device(self.device), bytes)?;
        let texels = Texels { address, extent, texel_bytes, pitch_bytes: extent[0] * texel_bytes };
        let array = Array { device: self.device, texels, flags, is_level: level.is_some() };
        let handle = self.state.new_handle();
        self.state.textures.arrays.insert(handle, array);
        Ok(handle)
    }

    fn array(&mut self, handle: u64) -> Outcome<Array> {
        let found = self.state.textures.arrays.get(&handle).copied();
        self.check_owner("array", found.map(|array| array.device))?;
        found.ok_or(INVALID_HANDLE)
    }

    fn levels(&mut self, mipmap: u64) -> Outcome<Vec<u64>> {
        let levels = self.state.textures.mipmaps.get(&mipmap).cloned();
        let levels = levels.ok_or_else(|| self.misuse(INVALID_HANDLE, "the mipmap is not live"))?;
        self.array(levels[0]).map(|_| levels)
    }

    /// Frees `arrays`, which are all that `whole` has.
    fn free_arrays(&mut self, whole: u64, arrays: &[u64]) {
        let shows = |it: &Object| it.of == whole || arrays.contains(&it.of);
        if self.state.textures.objects.values().any(shows) {
            self.misuse(INVALID_VALUE, "an object still shows the array");
        }
        for handle in arrays {
            let gone = self.state.textures.arrays.remove(handle);
            gone.into_iter().for_each(|array| self.state.memory.quarantine(array.texels.address));
        }
    }

    fn new_object(&mut self, resource: &Resource, sampling: Option<Sampling>) -> Outcome<u64> {
        let Resource { kind, handle, format, channels, sizes: [width, height, pitch] } = *resource;
        let (texels, of) = match (kind, sampling) {
            (0, _) => {
                let array = self.array(handle)?;
                require(sampling.is_some() || array.flags & SURFACE != 0)?;
                (array.texels, handle)
            }
            (1, Some(_)) => {
                let first = self.levels(handle)?[0];
                (self.array(first)?.texels, handle)
            }
            (2 | 3, Some(_)) => {
                let texel_bytes = texel_bytes(format, channels)?;
                let (extent, pitch_bytes) = match kind {
                    2 => ([width / texel_bytes, 1, 1], width),
                    _ => ([width, height, 1], pitch),
                };
                let bytes = pitch_bytes * (extent[1] - 1) + extent[0] * texel_bytes;
                require(handle.is_multiple_of(512) && self.kind(handle, bytes)?.is_some())?;
                require(kind == 2 || pitch.is_multiple_of(32) && pitch >= width * texel_bytes)?;
                (Texels { address: handle, extent, texel_bytes, pitch_bytes }, 0)
            }
            _ => return Err(INVALID_VALUE),
        };
        let made = self.state.new_handle();
        let object = Object { device: self.device, texels, of, sampling };
        self.state.textures.objects.insert(made, object);
        Ok(made)
    }

    fn destroy_object(&mut self, handle: u64, is_surface: bool) -> Outcome {
        let found = self.state.textures.objects.get(&handle);
        let device = found.filter(|it| it.sampling.is_none() == is_surface).map(|it| it.device);
        self.check_owner("texture or surface object", device)?;
        self.state.textures.objects.remove(&handle);
        Ok(())
    }

    /// The first plane of a box, and the bytes from one plane to the next.
    fn first_plane(&mut self, half: &Half, extent: [usize; 3]) -> Outcome<(Side, usize)> {
        let end = [0, 1, 2].map(|axis| half.origin[axis] + extent[axis]);
        let (start, pitch_bytes, plane_rows) = match half.memory_type {
            3 => {
                let texels = self.array(half.array)?.texels;
                require(end[2] <= texels.extent[2])?;
                require((half.origin[0] | extent[0]).is_multiple_of(texels.texel_bytes))?;
                (texels.address, texels.pitch_bytes, texels.extent[1])
            }
            4 => (half.address, half.pitch_bytes, half.plane_rows),
            _ => return Err(INVALID_VALUE),
        };
        require(half.level == 0 && end[0] <= pitch_bytes && end[1] <= plane_rows)?;
        let [x, y, z] = half.origin;
        let address = start + (x + pitch_bytes * (y + plane_rows * z)) as u64;
        Ok((Side { address, pitch_bytes }, pitch_bytes * plane_rows))
    }
}

impl Double {
    /// The settings with which a live texture object was made.
    pub fn sampling(&self, texture: u64) -> Sampling {
        self.0.state.lock().textures.objects[&texture].sampling.expect("it is not a surface")
    }
}

impl Launch {
    /// What a texture or surface object shows.
    ///
    /// # Errors
    /// It is not live, or is another device's.
    pub fn texels(&self, object: u64) -> Result<Texels, Fault> {
        let mut state = self.instance.state.lock();
        let is_here = |it: &&Object| crate::state::RUNNING_ON.get() == Some(it.device);
        let found = state.textures.objects.get(&object).filter(is_here).map(|it| it.texels);
        let what = "a kernel used a texture or surface that its device does not have";
        found.ok_or_else(|| Fault(state.violation(ILLEGAL_ADDRESS, what.into())))
    }
}

entry_points!(
    #[needs(NoCapture)]
    fn cuArray3DCreate_v2(call: &mut Call, array: &mut u64, shape: &Descriptor) -> Outcome {
        *array = call.new_array(shape, None)?;
        Ok(())
    }

    #[needs(CleanUp)]
    fn cuArrayDestroy(call: &mut Call, array: u64) -> Outcome {
        if call.array(array)?.is_level {
            return Err(call.misuse(INVALID_VALUE, "the array is a mipmap's"));
        }
        call.stall_before_free();
        call.free_arrays(array, &[array]);
        Ok(())
    }

    #[needs(NoCapture)]
    fn cuMipmappedArrayCreate(
        call: &mut Call,
        mipmap: &mut u64,
        shape: &Descriptor,
        count: u32,
    ) -> Outcome {
        require(count > 0)?;
        let (made, mut levels) = (call.state.new_handle(), Vec::new());
        for level in 0..count {
            let array = call.new_array(shape, Some(level));
            levels.push(array.inspect_err(|_| call.free_arrays(made, &levels))?);
        }
        call.state.textures.mipmaps.insert(made, levels);
        *mipmap = made;
        Ok(())
    }

    #[needs(Context)]
    fn cuMipmappedArrayGetLevel(
        call: &mut Call,
        array: &mut u64,
        mipmap: u64,
        level: u32,
    ) -> Outcome {
        *array = *call.levels(mipmap)?.get(level as usize).ok_or(INVALID_VALUE)?;
        Ok(())
    }

    #[needs(CleanUp)]
    fn cuMipmappedArrayDestroy(call: &mut Call, mipmap: u64) -> Outcome {
        let levels = call.levels(mipmap)?;
        call.stall_before_free();
        call.free_arrays(mipmap, &levels);
        call.state.textures.mipmaps.remove(&mipmap);
        Ok(())
    }

    #[needs(Context)]
    fn cuTexObjectCreate(
        call: &mut Call,
        texture: &mut u64,
        resource: &Resource,
        sampling: &Sampling,
        view: usize,
    ) -> Outcome {
        require(view == 0)?;
        *texture = call.new_object(resource, Some(*sampling))?;
        Ok(())
    }

    #[needs(CleanUp)]
    fn cuTexObjectDestroy(call: &mut Call, texture: u64) -> Outcome {
        call.destroy_object(texture, false)
    }

    #[needs(Context)]
    fn cuSurfObjectCreate(call: &mut Call, surface: &mut u64, resource: &Resource) -> Outcome {
        *surface = call.new_object(resource, None)?;
        Ok(())
    }

    #[needs(CleanUp)]
    fn cuSurfObjectDestroy(call: &mut Call, surface: u64) -> Outcome {
        call.destroy_object(surface, true)
    }

    #[needs(Context)]
    fn cuMemcpy3DAsync_v2(call: &mut Call, copy: &Box3D, stream: u64) -> Outcome {
        let [row_bytes, rows, planes] = copy.extent;
        let dst = call.first_plane(&copy.dst, copy.extent)?;
        let src = call.first_plane(&copy.src, copy.extent)?;
        (0..planes).try_for_each(|plane| {
            let [dst, src] = [dst, src].map(|(first, plane_bytes)| Side {
                address: first.address + (plane * plane_bytes) as u64,
                ..first
            });
            call.copy(stream, dst, src, row_bytes, rows)
        })
    }
);
