//! Bindless images: their memory, and the handles that kernels take as plain values.
//!
//! Both are the driver's own handles, which a context looks up. What is freed or destroyed stays valid
//! for all work that its GPU has been given.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use parking_lot::Mutex;
use strandline::Address;
use strandline::texture::{Layout, Shape, Texture};

use super::sampling::sampler;
use crate::context::Context;
use crate::device::Device;
use crate::info::Info;
use crate::prelude::*;

const INVALID: ur_result_t = UR_RESULT_ERROR_INVALID_VALUE;

/// A context's bindless images.
#[derive(Default)]
pub(crate) struct Bindless {
    memory: Mutex<HashMap<usize, Memory>>,
    handles: Mutex<HashMap<Key, Handed>>,
}

#[derive(Clone)]
pub(super) struct Memory {
    pub(super) texture: Arc<Texture>,
    format: ur_image_format_t,
    /// The mipmap of which it is a level, and with which it goes.
    mipmap: Option<usize>,
}

/// A GPU's number, whether the handle is a sampled one, and its value.
type Key = (usize, bool, usize);

/// A texture has one handle for each sampler, so the same one can be handed out many times.
#[derive(Default)]
struct Handed {
    count: usize,
    /// The texture, if it is in USM and so has no other owner.
    texture: Option<Texture>,
}

/// A call's context, and one of its devices that has images.
struct Target<'a> {
    context: &'a Context,
    device: &'a Object<Device>,
}

impl Bindless {
    pub(super) fn find(&self, handle: usize) -> Option<Memory> {
        self.memory.lock().get(&handle).cloned()
    }

    pub(super) fn get(&self, handle: usize) -> Result<Memory> {
        let unknown = || format!("{handle:#x} is not live image memory of this context");
        self.find(handle).ok_or_else(|| Error::new(INVALID, unknown()))
    }
}

impl<'a> Target<'a> {
    fn new(context: &'a ur_context_handle_t, device: &'a ur_device_handle_t) -> Result<Self> {
        let (context, device) = (context.get()?, device.get()?);
        context.index_of(device)?;
        device.image_limits().map(|_| Self { context, device })
    }

    /// Image memory of its device.
    fn memory(&self, handle: usize) -> Result<Memory> {
        let memory = self.context.bindless.get(handle)?;
        let (owner, device) = (memory.texture.device(), self.device);
        let is_here = Some(owner) == device.opened();
        require!(
            is_here,
            UR_RESULT_ERROR_INVALID_DEVICE,
            "the image is of {owner}, not of {}",
            **device
        );
        Ok(memory)
    }

    fn keep(&self, texture: Texture, format: ur_image_format_t, mipmap: Option<usize>) -> usize {
        let handle = texture.native().expect("image memory is an array") as usize;
        let memory = Memory { texture: Arc::new(texture), format, mipmap };
        // Two threads may ask for one level at once.
        self.context.bindless.memory.lock().entry(handle).or_insert(memory);
        handle
    }

    fn free(&self, handle: usize) -> Result {
        let is_whole = self.memory(handle)?.mipmap.is_none();
        require!(is_whole, INVALID, "a level is freed only with its mipmap");
        let all = &mut *self.context.bindless.memory.lock();
        let is_mipmap = all.remove(&handle).is_some_and(|it| it.texture.layout().levels > 1);
        if is_mipmap {
            all.retain(|_, memory| memory.mipmap != Some(handle));
        }
        Ok(())
    }

    /// A texture over USM.
    fn in_usm(&self, address: Address, layout: Layout, pitch_bytes: usize) -> Result<Texture> {
        let Some((_, found)) = self.context.find_any(address) else {
            fail!(INVALID, "{address:?} is neither live image memory nor USM")
        };
        let [width, height, _] = layout.extent(0);
        let row_bytes = width.saturating_mul(layout.texel_bytes());
        let bytes = pitch_bytes.saturating_mul(height.saturating_sub(1)).saturating_add(row_bytes);
        let room = found.address.0 + found.bytes - address.0;
        require!(
            bytes as u64 <= room,
            UR_RESULT_ERROR_INVALID_IMAGE_SIZE,
            "the image spans {bytes} bytes, and its allocation has {room}"
        );
        // SAFETY: the rows are in USM, which UR leaves it to the caller to keep and to order.
        Ok(unsafe {
            Texture::from_address(self.device.host()?, layout, (address, pitch_bytes), ())
        }?)
    }

    fn hand_out(&self, is_sampled: bool, handle: u64, texture: Option<Texture>) -> usize {
        let key = (self.device.info.ordinal, is_sampled, handle as usize);
        let all = &mut *self.context.bindless.handles.lock();
        // The driver may reuse the value of a handle whose memory was freed before it was destroyed.
        let handed = all.entry(key).or_default();
        (handed.count, handed.texture) = (handed.count + 1, texture.or(handed.texture.take()));
        handle as usize
    }

    fn destroy(&self, is_sampled: bool, handle: usize) -> Result {
        let all = &mut *self.context.bindless.handles.lock();
        match all.entry((self.device.info.ordinal, is_sampled, handle)) {
            Entry::Occupied(last) if last.get().count == 1 => drop(last.remove()),
            Entry::Occupied(mut handed) => handed.get_mut().count -= 1,
            Entry::Vacant(_) => fail!(INVALID, "{handle:#x} is not a live handle of this kind"),
        }
        Ok(())
    }
}

/// The layout of one level of a mipmap, as an image of its own.
fn level_layout(layout: Layout, level: u32) -> Layout {
    let [x, y, z] = layout.extent(level);
    let shape = match layout.shape {
        Shape::D1(..) => Shape::D1(x),
        Shape::D2(..) => Shape::D2(x, y),
        Shape::Layers1D(..) => Shape::Layers1D(x, z),
        Shape::Layers2D(..) => Shape::Layers2D(x, y, z),
        Shape::Cube(..) => Shape::Cube(x),
        _ => Shape::D3(x, y, z),
    };
    Layout::new(shape, layout.channel, layout.channels)
}

entry_points! {
    fn urBindlessImagesImageAllocateExp(
        context: ur_context_handle_t, device: ur_device_handle_t, format: In<ur_image_format_t>,
        desc: In<ur_image_desc_t>, memory: Out<ur_exp_image_mem_native_handle_t>
    ) {
        let (target, format, desc) = (Target::new(&context, &device)?, *format.get()?, desc.get()?);
        memory.check()?;
        let layout = super::layout(format, desc)?;
        target.device.check_image(&layout)?;
        // SAFETY: UR does not set an image's contents.
        let texture = unsafe { Texture::uninit(target.device.host()?, layout) }?;
        memory.set(target.keep(texture, format, None))
    }

    fn urBindlessImagesImageFreeExp(
        context: ur_context_handle_t, device: ur_device_handle_t, memory: ur_exp_image_mem_native_handle_t
    ) {
        Target::new(&context, &device)?.free(memory)
    }

    fn urBindlessImagesMipmapFreeExp(
        context: ur_context_handle_t, device: ur_device_handle_t, memory: ur_exp_image_mem_native_handle_t
    ) {
        Target::new(&context, &device)?.free(memory)
    }

    fn urBindlessImagesMipmapGetLevelExp(
        context: ur_context_handle_t, device: ur_device_handle_t,
        mipmap: ur_exp_image_mem_native_handle_t, level: u32, memory: Out<ur_exp_image_mem_native_handle_t>
    ) {
        let target = Target::new(&context, &device)?;
        memory.check()?;
        let Memory { texture: whole, format, .. } = target.memory(mipmap)?;
        whole.level(level)?;
        let array = whole.native_level(level).expect("each level is an array");
        if target.context.bindless.find(array as usize).is_none() {
            let layout = level_layout(whole.layout(), level);
            // SAFETY: the array is that level, which the mipmap keeps.
            let texture = unsafe { Texture::from_native(target.device.host()?, layout, array, whole) }?;
            target.keep(texture, format, Some(mipmap));
        }
        memory.set(array as usize)
    }

    fn urBindlessImagesUnsampledImageCreateExp(
        context: ur_context_handle_t, device: ur_device_handle_t, memory: ur_exp_image_mem_native_handle_t,
        format: In<ur_image_format_t>, desc: In<ur_image_desc_t>, image: Out<ur_exp_image_native_handle_t>
    ) {
        let (target, format, desc) = (Target::new(&context, &device)?, *format.get()?, desc.get()?);
        image.check()?;
        super::layout(format, desc)?;
        image.set(target.hand_out(false, target.memory(memory)?.texture.surface(0)?.handle(), None))
    }

    /// The memory is an image's, or a USM pointer. An image's has its own layout, so the format then
    /// says only whether its values are normalised.
    fn urBindlessImagesSampledImageCreateExp(
        context: ur_context_handle_t, device: ur_device_handle_t, memory: ur_exp_image_mem_native_handle_t,
        format: In<ur_image_format_t>, desc: In<ur_image_desc_t>, settings: In<ur_sampler_desc_t>,
        image: Out<ur_exp_image_native_handle_t>
    ) {
        let (target, format, desc) = (Target::new(&context, &device)?, *format.get()?, desc.get()?);
        let settings = settings.get()?;
        image.check()?;
        let layout = super::layout(format, desc)?;
        let sampled = |texture: &Texture| {
            Ok::<_, Error>(texture.sampled(sampler(settings, format, &texture.layout())?)?.handle())
        };
        if target.context.bindless.find(memory).is_some() {
            return image.set(target.hand_out(true, sampled(&target.memory(memory)?.texture)?, None));
        }
        let texture = target.in_usm(Address(memory as u64), layout, desc.rowPitch)?;
        image.set(target.hand_out(true, sampled(&texture)?, Some(texture)))
    }

    fn urBindlessImagesUnsampledImageHandleDestroyExp(
        context: ur_context_handle_t, device: ur_device_handle_t, image: ur_exp_image_native_handle_t
    ) {
        Target::new(&context, &device)?.destroy(false, image)
    }

    fn urBindlessImagesSampledImageHandleDestroyExp(
        context: ur_context_handle_t, device: ur_device_handle_t, image: ur_exp_image_native_handle_t
    ) {
        Target::new(&context, &device)?.destroy(true, image)
    }

    fn urBindlessImagesImageGetInfoExp(
        context: ur_context_handle_t, memory: ur_exp_image_mem_native_handle_t, name: ur_image_info_t,
        value: *mut c_void, size: Out<usize>
    ) {
        let context = context.get()?;
        // SAFETY: this query has no size, so UR's contract is that there is room for the answer.
        let info = unsafe { Info::new(if value.is_null() { 0 } else { usize::MAX }, value, size) };
        if name > UR_IMAGE_INFO_NUM_SAMPLES {
            return info.unknown(name);
        }
        info.check()?;
        let Memory { texture, format, .. } = context.bindless.get(memory)?;
        super::describe(format, &texture.layout(), name, info)
    }
}
