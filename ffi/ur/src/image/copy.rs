//! The copies of bindless images, either of whose sides may be plain memory.
//!
//! No header says so, but SYCL 2025 counts a region's first axis in pixels, and SYCL 2026 in bytes.

use std::sync::Arc;

use strandline::Address;
use strandline::texture::{Texels, Texture};

use crate::error::check_flags;
use crate::memory::{address_of, copy, pointer_to, rect};
use crate::prelude::*;

const INVALID: ur_result_t = UR_RESULT_ERROR_INVALID_SIZE;

/// One side of a copy.
pub(super) enum Side {
    /// A texture, and the region's first pixel.
    Image(Arc<Texture>, [usize; 3]),
    /// The region's first pixel, and the bytes from row to row and from plane to plane. 0 leaves no gaps.
    Rows(Address, [usize; 2]),
}

impl Side {
    pub(super) fn texels(&self, extent: [usize; 3], pixel_bytes: usize) -> Result<Texels<'_>> {
        let (address, [row, plane]) = match self {
            Self::Image(texture, origin) => {
                let region = Texels::from(&**texture).region(*origin, extent);
                return region.map_err(|error| Error::from(error).with_code(INVALID));
            }
            Self::Rows(address, pitches) => (*address, *pitches),
        };
        let [width, height, depth] = extent;
        let row = if row == 0 { width.saturating_mul(pixel_bytes).max(1) } else { row };
        if plane == 0 || depth == 1 {
            // SAFETY: UR leaves it to the caller to keep the memory valid, and its uses in order.
            return Ok(unsafe { Texels::at(address, row, height) });
        }
        require!(
            plane.is_multiple_of(row),
            INVALID,
            "the slice pitch {plane} is not whole rows of {row}"
        );
        // SAFETY: as above.
        Ok(unsafe { Texels::at(address, row, plane / row) })
    }
}

/// Submits a copy of `extent` pixels, of which a side is an image.
pub(super) fn submit_copy(
    enqueue: &Enqueue<'_>,
    command: ur_command_t,
    [dst, src]: [Side; 2],
    (extent, pixel_bytes): ([usize; 3], usize),
) -> Result {
    let (dst, src) = (dst.texels(extent, pixel_bytes)?, src.texels(extent, pixel_bytes)?);
    // SAFETY: neither is a buffer's, and UR's caller orders the uses of an image.
    submit!(enqueue, command, |next| next.copy_texels(unsafe { dst.assume_mut() }, src))
}

/// A side as the caller gives it.
struct Given<'a> {
    address: Address,
    desc: &'a ur_image_desc_t,
    format: ur_image_format_t,
    offset: ur_rect_offset_t,
    /// Whether it must be an image's memory.
    is_image: bool,
}

impl Given<'_> {
    /// `pixels` converts a count on the first axis.
    fn side(
        &self,
        enqueue: &Enqueue<'_>,
        extent: [usize; 3],
        pixel_bytes: usize,
        pixels: impl Fn(u64) -> Result<usize>,
    ) -> Result<Side> {
        let (images, handle) = (&enqueue.queue.context.bindless, self.address.0 as usize);
        let origin @ [x, y, z] = [pixels(self.offset.x)?, self.offset.y as _, self.offset.z as _];
        if let Some(memory) =
            if self.is_image { Some(images.get(handle)?) } else { images.find(handle) }
        {
            let bytes = memory.texture.layout().texel_bytes();
            require!(
                bytes == pixel_bytes,
                UR_RESULT_ERROR_INVALID_IMAGE_FORMAT_DESCRIPTOR,
                "the format has pixels of {pixel_bytes} bytes, and the image of {bytes}"
            );
            return Ok(Side::Image(memory.texture, origin));
        }
        let ur_image_desc_t { width, height, rowPitch, slicePitch, .. } = *self.desc;
        let or = |pitch: usize, tight: usize| if pitch == 0 { tight } else { pitch };
        let row = or(rowPitch, width.saturating_mul(pixel_bytes));
        let plane = or(slicePitch, row.saturating_mul(height.max(1)));
        let steps = [(x, pixel_bytes), (y, row), (z, plane)];
        let first = steps.iter().try_fold(self.address.0, |address, &(count, bytes)| {
            address.checked_add(count.checked_mul(bytes)? as u64)
        });
        let Some(first) = first else {
            fail!(INVALID, "the offset {origin:?} is past any address")
        };
        // A pitch that no step uses may be anything.
        let (row, plane) = match extent {
            [_, 1, 1] => (0, 0),
            [_, _, 1] => (row, 0),
            _ => (row, plane),
        };
        Ok(Side::Rows(Address(first), [row, plane]))
    }
}

/// The body of a bindless copy, whose `kinds` of sides only the 2026 API gives.
fn copy_bindless(
    enqueue: &Enqueue<'_>,
    pointers: [*const c_void; 2],
    descs: [In<ur_image_desc_t>; 2],
    formats: [In<ur_image_format_t>; 2],
    region: In<ur_exp_image_copy_region_t>,
    flags: ur_exp_image_copy_flags_t,
    kinds: Option<ur_exp_image_copy_input_types_t>,
) -> Result {
    let region = region.get()?;
    check_flags(flags, 2 * UR_EXP_IMAGE_COPY_FLAG_HOST_TO_HOST - 1)?;
    let offsets = [region.dstOffset, region.srcOffset];
    let are_images = match kinds {
        None | Some(UR_EXP_IMAGE_COPY_INPUT_TYPES_MEM_TO_MEM) => [false, false],
        Some(UR_EXP_IMAGE_COPY_INPUT_TYPES_MEM_TO_IMAGE) => [true, false],
        Some(UR_EXP_IMAGE_COPY_INPUT_TYPES_IMAGE_TO_MEM) => [false, true],
        Some(UR_EXP_IMAGE_COPY_INPUT_TYPES_IMAGE_TO_IMAGE) => [true, true],
        Some(other) => {
            fail!(UR_RESULT_ERROR_INVALID_ENUMERATION, "there is no kind of copy {other}")
        }
    };
    let into_device =
        [UR_EXP_IMAGE_COPY_FLAG_HOST_TO_DEVICE, UR_EXP_IMAGE_COPY_FLAG_DEVICE_TO_HOST];
    let given = |index: usize| {
        let (address, desc) = (address_of(pointers[index])?, descs[index].get()?);
        // A side on the device that has no pitch and is not USM can only be meant as an image.
        let is_on_device =
            flags & (into_device[index] | UR_EXP_IMAGE_COPY_FLAG_DEVICE_TO_DEVICE) != 0;
        let is_image = are_images[index]
            || kinds.is_none()
                && is_on_device
                && desc.rowPitch == 0
                && enqueue.queue.context.find_any(address).is_none();
        let format = *formats[index].get()?;
        Ok::<_, Error>(Given { address, desc, format, offset: offsets[index], is_image })
    };
    let (dst, src) = (given(0)?, given(1)?);
    let (to, from @ (channel, count)) =
        (super::channels(dst.format)?, super::channels(src.format)?);
    require!(to == from, UR_RESULT_ERROR_INVALID_ARGUMENT, "a copy of {from:?} pixels into {to:?}");
    let pixel_bytes = channel.bytes() * count;
    let unit = if kinds.is_some() { pixel_bytes as u64 } else { 1 };
    let pixels = |count: u64| {
        require!(
            count.is_multiple_of(unit),
            INVALID,
            "{count} bytes are not whole pixels of {unit}"
        );
        Ok((count / unit) as usize)
    };
    // SYCL gives 0 for the axes that an image lacks.
    let ur_rect_region_t { width, height, depth } = region.copyExtent;
    let extent = [pixels(width)?, height.max(1) as usize, depth.max(1) as usize];
    let side = |given: Given<'_>| given.side(enqueue, extent, pixel_bytes, pixels);
    match [side(dst)?, side(src)?] {
        [Side::Rows(dst, to), Side::Rows(src, from)] => {
            let [width, height, depth] = extent.map(|side| side as u64);
            let region =
                ur_rect_region_t { width: width.saturating_mul(pixel_bytes as u64), height, depth };
            let start = ur_rect_offset_t { x: 0, y: 0, z: 0 };
            let side = |address, pitches| rect::Side::host(pointer_to(address), start, pitches);
            let transfers = rect::transfers(side(dst, to)?, side(src, from)?, region)?;
            copy::copy(enqueue, UR_COMMAND_MEM_IMAGE_COPY, &transfers)
        }
        sides => submit_copy(enqueue, UR_COMMAND_MEM_IMAGE_COPY, sides, (extent, pixel_bytes)),
    }
}

entry_points! {
    fn urBindlessImagesImageCopyExp_2025(
        queue: ur_queue_handle_t, src: *const c_void, dst: *mut c_void, src_desc: In<ur_image_desc_t>,
        dst_desc: In<ur_image_desc_t>, src_format: In<ur_image_format_t>, dst_format: In<ur_image_format_t>,
        region: Out<ur_exp_image_copy_region_t>, flags: ur_exp_image_copy_flags_t; events: Events
    ) {
        let (enqueue, region) = (Enqueue::new(&queue, events)?, region.as_input());
        let (descs, formats) = ([dst_desc, src_desc], [dst_format, src_format]);
        copy_bindless(&enqueue, [dst, src], descs, formats, region, flags, None)
    }

    fn urBindlessImagesImageCopyExp_2026(
        queue: ur_queue_handle_t, src: *const c_void, dst: *mut c_void, src_desc: In<ur_image_desc_t>,
        dst_desc: In<ur_image_desc_t>, src_format: In<ur_image_format_t>, dst_format: In<ur_image_format_t>,
        region: Out<ur_exp_image_copy_region_t>, flags: ur_exp_image_copy_flags_t,
        kinds: ur_exp_image_copy_input_types_t; events: Events
    ) {
        let (enqueue, region) = (Enqueue::new(&queue, events)?, region.as_input());
        let (descs, formats) = ([dst_desc, src_desc], [dst_format, src_format]);
        copy_bindless(&enqueue, [dst, src], descs, formats, region, flags, Some(kinds))
    }
}
