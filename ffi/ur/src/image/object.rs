//! Images that are memory objects, as `sycl::image` makes them. A kernel gets one as a surface.
//!
//! An array belongs to one GPU, and the image to its context. So it has a texture on each GPU that
//! has used it, of which the one that was used last has its pixels.

use std::sync::Arc;

use parking_lot::Mutex;
use strandline::QueueFlags;
use strandline::texture::{Channel, Layout, Texels, Texture};

use super::copy::{Side, submit_copy};
use crate::device::Device;
use crate::memory::buffer::checked_host;
use crate::memory::{Backing, Buffer, address_of};
use crate::prelude::*;

pub(crate) struct Image {
    format: ur_image_format_t,
    layout: Layout,
    places: Mutex<Places>,
}

struct Places {
    /// The first has the pixels.
    textures: Vec<Arc<Texture>>,
    /// Whether a command buffer or other code has the first, and so would miss a move.
    is_fixed: bool,
}

impl Image {
    fn new(format: ur_image_format_t, texture: Texture, is_fixed: bool) -> Self {
        let layout = texture.layout();
        Self {
            format,
            layout,
            places: Mutex::new(Places { textures: vec![texture.into()], is_fixed }),
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.layout.level_bytes(0)
    }

    /// Its texture on `device`, with its pixels. From now on it stays there, if it `is_fixed`.
    fn on(&self, device: &Device, is_fixed: bool) -> Result<Arc<Texture>> {
        let (host, places) = (device.host()?, &mut *self.places.lock());
        let from = Arc::clone(&places.textures[0]);
        if from.device() != host {
            require!(
                !places.is_fixed,
                UR_RESULT_ERROR_INVALID_OPERATION,
                "a command buffer or a native handle keeps the image on {}",
                from.device()
            );
            if places.textures.iter().all(|texture| texture.device() != host) {
                // SAFETY: it is written whole before it becomes the first.
                places.textures.push(unsafe { Texture::uninit(host, self.layout) }?.into());
            }
            let index = places.textures.iter().position(|texture| texture.device() == host);
            let index = index.expect("the device has a texture");
            move_pixels(&places.textures[index], &from)?;
            places.textures.swap(0, index);
        }
        places.is_fixed |= is_fixed;
        Ok(Arc::clone(&places.textures[0]))
    }

    /// Refuses a format that SYCL's kernels for NVIDIA would misread.
    pub(crate) fn check_as_argument(&self) -> Result {
        let Layout { channel, channels, .. } = self.layout;
        require!(
            channels == 4
                && matches!(channel, Channel::U32 | Channel::I32 | Channel::F16 | Channel::F32),
            UR_RESULT_ERROR_ADAPTER_SPECIFIC,
            "a kernel takes an image of four 32-bit integers, floats or halves, and not of \
             {channels} × {channel:?}: use a bindless image"
        );
        Ok(())
    }

    /// What a kernel on `device` takes. A recorded launch keeps the image there.
    pub(crate) fn surface_on(&self, device: &Device, is_recorded: bool) -> Result<u64> {
        Ok(self.on(device, is_recorded)?.surface(0)?.handle())
    }

    /// Its `CUarray` on `device`, or on the one that has it.
    pub(crate) fn native(&self, device: Option<&Device>) -> Result<u64> {
        device.map(|device| self.on(device, true)).transpose()?;
        let places = &mut *self.places.lock();
        places.is_fixed = true;
        Ok(places.textures[0].native().expect("an image is an array"))
    }
}

/// Copies one GPU's texture to another's, once the first has finished its work.
fn move_pixels(to: &Texture, from: &Texture) -> Result {
    let (bytes, mut pixels) = (from.layout().level_bytes(0), Vec::<u8>::new());
    let has_room = pixels.try_reserve_exact(bytes).is_ok();
    require!(
        has_room,
        UR_RESULT_ERROR_OUT_OF_HOST_MEMORY,
        "no room to move an image of {bytes} bytes"
    );
    pixels.resize(bytes, 0);
    from.device().finish()?;
    from.device().queue(QueueFlags::empty())?.read_texels(&mut pixels, from)?;
    // SAFETY: it is not a buffer's, and no command is given a texture that is not the first.
    let to_write = unsafe { Texels::from(to).assume_mut() };
    Ok(to.device().queue(QueueFlags::empty())?.write_texels(to_write, &pixels)?)
}

impl Buffer {
    /// The image, if it is one.
    #[inline]
    pub(crate) fn image(&self) -> Option<&Image> {
        if let Backing::Image(image) = &*self.backing { Some(image) } else { None }
    }
}

fn image_of(memory: &ur_mem_handle_t) -> Result<&Image> {
    let buffer =
        || Error::new(UR_RESULT_ERROR_INVALID_MEM_OBJECT, "a buffer is given for an image");
    memory.get()?.image().ok_or_else(buffer)
}

/// SYCL's kernels for NVIDIA read and write four channels in this order.
fn checked_layout(format: ur_image_format_t, desc: &ur_image_desc_t) -> Result<Layout> {
    let ur_image_desc_t { stype, r#type: kind, numMipLevel: levels, numSamples: samples, .. } =
        *desc;
    require!(
        stype == UR_STRUCTURE_TYPE_IMAGE_DESC
            && kind <= UR_MEM_TYPE_IMAGE1D_ARRAY
            && levels | samples == 0,
        UR_RESULT_ERROR_INVALID_IMAGE_FORMAT_DESCRIPTOR,
        "the struct's type is {stype} and the image's {kind}, with {levels} levels and {samples} samples: \
         they must be 1, at most 4, 0 and 0"
    );
    require!(
        format.channelOrder == UR_IMAGE_CHANNEL_ORDER_RGBA,
        UR_RESULT_ERROR_UNSUPPORTED_IMAGE_FORMAT,
        "the channel order is {}, but only a bindless image can have another than RGBA",
        format.channelOrder
    );
    // A packed pixel is kept and copied as one number.
    let number = match format.channelType {
        UR_IMAGE_CHANNEL_TYPE_UNORM_SHORT_565 | UR_IMAGE_CHANNEL_TYPE_UNORM_SHORT_555 => {
            UR_IMAGE_CHANNEL_TYPE_UNSIGNED_INT16
        }
        UR_IMAGE_CHANNEL_TYPE_INT_101010 => UR_IMAGE_CHANNEL_TYPE_UNSIGNED_INT32,
        _ => return super::layout(format, desc),
    };
    super::layout(
        ur_image_format_t { channelOrder: UR_IMAGE_CHANNEL_ORDER_R, channelType: number },
        desc,
    )
}

/// The side of a command that is `image`.
fn side(enqueue: &Enqueue<'_>, image: &ur_mem_handle_t, origin: ur_rect_offset_t) -> Result<Side> {
    image.get()?.context.index_of(&enqueue.queue.device)?;
    let origin = [origin.x, origin.y, origin.z].map(|at| at as usize);
    Ok(Side::Image(image_of(image)?.on(&enqueue.queue.device, false)?, origin))
}

/// A region's pixels on each axis, and the size of each.
fn extent(image: &ur_mem_handle_t, region: ur_rect_region_t) -> Result<([usize; 3], usize)> {
    let extent = [region.width, region.height, region.depth].map(|side| side as usize);
    require!(!extent.contains(&0), UR_RESULT_ERROR_INVALID_SIZE, "the region {extent:?} is empty");
    Ok((extent, image_of(image)?.layout.texel_bytes()))
}

entry_points! {
    /// Host memory gives the first pixels, and is not used afterwards.
    fn urMemImageCreate(
        context: ur_context_handle_t, flags: ur_mem_flags_t, format: In<ur_image_format_t>,
        desc: In<ur_image_desc_t>, host: *mut c_void, image: Out<ur_mem_handle_t>
    ) {
        let (context, format, desc) = (context.get()?, *format.get()?, desc.get()?);
        image.create(|| {
            let (host, pitches) = (checked_host(flags, address_of(host).ok())?, [desc.rowPitch, desc.slicePitch]);
            require!(
                host.is_some() || pitches == [0, 0],
                UR_RESULT_ERROR_INVALID_IMAGE_FORMAT_DESCRIPTOR,
                "the pitches {pitches:?} are given with no host pointer"
            );
            let (layout, device) = (checked_layout(format, desc)?, context.home());
            device.check_image(&layout)?;
            // SAFETY: UR does not set an image's contents.
            let mut texture = unsafe { Texture::uninit(device.host()?, layout) }?;
            if let Some(host) = host {
                let rows = Side::Rows(host, pitches);
                let rows = rows.texels(layout.extent(0), layout.texel_bytes())?;
                context.run_on(device, |next| next.copy_texels(&mut texture, rows))?;
            }
            Ok(Buffer::of_image(context, Image::new(format, texture, false)))
        })
    }

    /// The handle is a `CUarray` of the GPU that the context uses for calls that name none.
    fn urMemImageCreateWithNativeHandle(
        native: ur_native_handle_t, context: ur_context_handle_t, format: In<ur_image_format_t>,
        desc: In<ur_image_desc_t>, properties: In<ur_mem_native_properties_t>, image: Out<ur_mem_handle_t>
    ) {
        let (context, format, desc) = (context.get()?, *format.get()?, desc.get()?);
        image.create(|| {
            let is_owned = properties.optional().is_some_and(|given| given.isNativeHandleOwned);
            require!(!is_owned, UR_RESULT_ERROR_UNSUPPORTED_FEATURE, "an image cannot own a CUarray");
            let (layout, device) = (checked_layout(format, desc)?, context.home());
            device.check_image(&layout)?;
            // SAFETY: UR's caller vouches for the array, and keeps it.
            let texture = unsafe { Texture::from_native(device.host()?, layout, native as u64, ()) }?;
            Ok(Buffer::of_image(context, Image::new(format, texture, true)))
        })
    }

    fn urMemImageGetInfo(image: ur_mem_handle_t, name: ur_image_info_t; info: Info) {
        image.get()?;
        if name > UR_IMAGE_INFO_NUM_SAMPLES {
            return info.unknown(name);
        }
        info.check()?;
        let image = image_of(&image)?;
        super::describe(image.format, &image.layout, name, info)
    }

    fn urEnqueueMemImageRead(
        queue: ur_queue_handle_t, image: ur_mem_handle_t, blocking: bool, origin: ur_rect_offset_t,
        region: ur_rect_region_t, row_pitch: usize, slice_pitch: usize, dst: *mut c_void; events: Events
    ) {
        let enqueue = Enqueue::new(&queue, events)?.blocking(blocking);
        let sides = [Side::Rows(address_of(dst)?, [row_pitch, slice_pitch]), side(&enqueue, &image, origin)?];
        submit_copy(&enqueue, UR_COMMAND_MEM_IMAGE_READ, sides, extent(&image, region)?)
    }

    fn urEnqueueMemImageWrite(
        queue: ur_queue_handle_t, image: ur_mem_handle_t, blocking: bool, origin: ur_rect_offset_t,
        region: ur_rect_region_t, row_pitch: usize, slice_pitch: usize, src: *mut c_void; events: Events
    ) {
        let enqueue = Enqueue::new(&queue, events)?.blocking(blocking);
        let rows = Side::Rows(address_of(src)?, [row_pitch, slice_pitch]);
        let sides = [side(&enqueue, &image, origin)?, rows];
        submit_copy(&enqueue, UR_COMMAND_MEM_IMAGE_WRITE, sides, extent(&image, region)?)
    }

    fn urEnqueueMemImageCopy(
        queue: ur_queue_handle_t, src: ur_mem_handle_t, dst: ur_mem_handle_t, src_origin: ur_rect_offset_t,
        dst_origin: ur_rect_offset_t, region: ur_rect_region_t; events: Events
    ) {
        let enqueue = Enqueue::new(&queue, events)?;
        src.get()?;
        let sides = [side(&enqueue, &dst, dst_origin)?, side(&enqueue, &src, src_origin)?];
        submit_copy(&enqueue, UR_COMMAND_MEM_IMAGE_COPY, sides, extent(&src, region)?)
    }
}
