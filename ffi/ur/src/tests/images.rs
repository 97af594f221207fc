//! Bindless images on the CUDA double: their copies, handles, samplers and lifetimes.

use std::sync::mpsc::channel;

use super::launches::{launch, set};
use super::*;
use crate::device::urDeviceGetInfo;
use crate::image::{abilities::*, bindless::*, copy::*, object::urMemImageCreate};
use crate::kernel::urKernelRelease;
use crate::memory::pool::urUSMPoolGetDefaultDevicePoolExp;
use crate::memory::usm::{urUSMDeviceAlloc, urUSMFree, urUSMPitchedAllocExp};
use crate::native::urQueueGetNativeHandle;
use crate::queue::urQueueFinish;

pub(super) const fn format(channelOrder: u32, channelType: u32) -> ur_image_format_t {
    ur_image_format_t { channelOrder, channelType }
}

const WORD: ur_image_format_t =
    format(UR_IMAGE_CHANNEL_ORDER_R, UR_IMAGE_CHANNEL_TYPE_UNSIGNED_INT32);
pub(super) const BYTES: ur_image_format_t =
    format(UR_IMAGE_CHANNEL_ORDER_RGBA, UR_IMAGE_CHANNEL_TYPE_UNORM_INT8);
pub(super) const WORDS: ur_image_format_t =
    format(UR_IMAGE_CHANNEL_ORDER_RGBA, UR_IMAGE_CHANNEL_TYPE_UNSIGNED_INT32);

pub(super) fn desc(r#type: ur_mem_type_t, [width, height, depth]: [usize; 3]) -> ur_image_desc_t {
    let stype = UR_STRUCTURE_TYPE_IMAGE_DESC;
    ur_image_desc_t {
        stype,
        r#type,
        width,
        height,
        depth,
        arraySize: depth,
        ..unsafe { std::mem::zeroed() }
    }
}

pub(super) fn flat(width: usize, height: usize) -> ur_image_desc_t {
    desc(UR_MEM_TYPE_IMAGE2D, [width, height, 0])
}

pub(super) fn region(width: u64, height: u64, depth: u64) -> ur_rect_region_t {
    ur_rect_region_t { width, height, depth }
}

fn nearest() -> ur_sampler_desc_t {
    unsafe { std::mem::zeroed() }
}

impl Rig {
    fn image_memory(&self, format: ur_image_format_t, desc: &ur_image_desc_t) -> usize {
        made!(urBindlessImagesImageAllocateExp(self.context, self.device, &format, desc))
    }

    fn sampled(
        &self,
        memory: usize,
        format: ur_image_format_t,
        desc: &ur_image_desc_t,
        how: &ur_sampler_desc_t,
    ) -> Result<usize, u32> {
        let mut handle = 0;
        match call!(urBindlessImagesSampledImageCreateExp(
            self.context,
            self.device,
            memory,
            &format,
            desc,
            how,
            &mut handle
        )) {
            UR_RESULT_SUCCESS => Ok(handle),
            code => Err(code),
        }
    }

    /// Copies words in the way of 2025, or with `kinds` in that of 2026, and waits.
    fn copy_words(
        &self,
        [(dst, dst_desc, to), (src, src_desc, from)]: [(usize, ur_image_desc_t, [u64; 3]); 2],
        [width, height, depth]: [u64; 3],
        (flags, kinds): (u32, Option<u32>),
    ) -> ur_result_t {
        let unit = if kinds.is_some() { 4 } else { 1 };
        let [dstOffset, srcOffset] =
            [to, from].map(|[x, y, z]| ur_rect_offset_t { x: x * unit, y, z });
        let copyExtent = region(width * unit, height, depth);
        let mut all = ur_exp_image_copy_region_t {
            stype: 0,
            pNext: NO_DATA,
            srcOffset,
            dstOffset,
            copyExtent,
        };
        let (queue, src, dst) = (self.queue, src as *const c_void, dst as *mut c_void);
        let code = match kinds {
            None => call!(urBindlessImagesImageCopyExp_2025(
                queue,
                src,
                dst,
                &src_desc,
                &dst_desc,
                &WORD,
                &WORD,
                &mut all,
                flags,
                0u32,
                In::NULL,
                Out::NULL
            )),
            Some(kinds) => call!(urBindlessImagesImageCopyExp_2026(
                queue,
                src,
                dst,
                &src_desc,
                &dst_desc,
                &WORD,
                &WORD,
                &mut all,
                flags,
                kinds,
                0u32,
                In::NULL,
                Out::NULL
            )),
        };
        ok!(urQueueFinish(queue));
        code
    }
}

const UP: u32 = UR_EXP_IMAGE_COPY_FLAG_HOST_TO_DEVICE;
const DOWN: u32 = UR_EXP_IMAGE_COPY_FLAG_DEVICE_TO_HOST;

#[test]
fn a_box_is_counted_in_pixels_by_2025_and_in_bytes_by_2026() {
    let (rig, solid) = (Rig::cuda(), desc(UR_MEM_TYPE_IMAGE3D, [3, 2, 2]));
    let kinds =
        [UR_EXP_IMAGE_COPY_INPUT_TYPES_MEM_TO_IMAGE, UR_EXP_IMAGE_COPY_INPUT_TYPES_IMAGE_TO_MEM];
    for [up, down] in [[None; 2], kinds.map(Some)] {
        let (memory, mut words) = (rig.image_memory(WORD, &solid), Vec::from_iter(1..=12u32));
        let (image, host) = (|at| (memory, solid, at), words.as_mut_ptr() as usize);
        assert_eq!(rig.copy_words([image([0; 3]), (host, solid, [0; 3])], [3, 2, 2], (UP, up)), 0);
        let part = [(host, solid, [0, 1, 0]), image([1, 0, 0])];
        assert_eq!(rig.copy_words(part, [2, 0, 2], (DOWN, down)), 0);
        assert_eq!(words, [1, 2, 3, 2, 3, 6, 7, 8, 9, 8, 9, 12]);

        assert_eq!(rig.copy_words(part, [3, 1, 1], (DOWN, down)), UR_RESULT_ERROR_INVALID_SIZE);
        assert!(last_error().contains("[3, 1, 1] texels at [1, 0, 0] are not within [3, 2, 2]"));
        ok!(urBindlessImagesImageFreeExp(rig.context, rig.device, memory));
        assert_eq!(rig.copy_words(part, [1, 1, 1], (DOWN, down)), UR_RESULT_ERROR_INVALID_VALUE);
        assert!(last_error().contains("not live image memory"));
    }
}

#[test]
fn a_level_is_an_image_that_goes_with_its_mipmap() {
    let (rig, mipmap) = (Rig::cuda(), ur_image_desc_t { numMipLevel: 3, ..flat(8, 2) });
    let (context, device, memory) = (rig.context, rig.device, rig.image_memory(BYTES, &mipmap));
    let get = |level: u32| -> usize {
        made!(urBindlessImagesMipmapGetLevelExp(context, device, memory, level))
    };
    let side = |memory: usize, name: u32| {
        let mut side = 99usize;
        let code = call!(urBindlessImagesImageGetInfoExp(
            context,
            memory,
            name,
            (&raw mut side).cast::<c_void>(),
            Out::NULL
        ));
        (code, side)
    };
    let (level, sides) = (get(2), [UR_IMAGE_INFO_WIDTH, UR_IMAGE_INFO_HEIGHT, UR_IMAGE_INFO_DEPTH]);
    assert_eq!((get(2), sides.map(|name| side(level, name))), (level, [(0, 2), (0, 1), (0, 0)]));
    let refusals = [
        call!(urBindlessImagesMipmapGetLevelExp(context, device, memory, 3u32, &mut 0)),
        call!(urBindlessImagesImageFreeExp(context, device, level)),
    ];
    assert_eq!(refusals, [UR_RESULT_ERROR_INVALID_VALUE; 2]);
    let surface: usize =
        made!(urBindlessImagesUnsampledImageCreateExp(context, device, level, &BYTES, &flat(2, 1)));
    ok!(urBindlessImagesMipmapFreeExp(context, device, memory));
    assert_eq!(side(level, UR_IMAGE_INFO_WIDTH), (UR_RESULT_ERROR_INVALID_VALUE, 99));
    let destroy =
        || call!(urBindlessImagesUnsampledImageHandleDestroyExp(context, device, surface));
    assert_eq!([destroy(), destroy()], [UR_RESULT_SUCCESS, UR_RESULT_ERROR_INVALID_VALUE]);
}

#[test]
fn a_sampler_reaches_the_driver_as_the_hardware_can_have_it() {
    let rig = Rig::cuda();
    let mut cube = ur_exp_sampler_cubemap_properties_t {
        stype: UR_STRUCTURE_TYPE_EXP_SAMPLER_CUBEMAP_PROPERTIES,
        pNext: NO_DATA,
        cubemapFilterMode: UR_EXP_SAMPLER_CUBEMAP_FILTER_MODE_SEAMLESS,
    };
    let mut modes = ur_exp_sampler_addr_modes_t {
        stype: UR_STRUCTURE_TYPE_EXP_SAMPLER_ADDR_MODES,
        pNext: (&raw mut cube).cast(),
        addrModes: [UR_SAMPLER_ADDRESSING_MODE_REPEAT, UR_SAMPLER_ADDRESSING_MODE_CLAMP, 4],
    };
    let mip = ur_exp_sampler_mip_properties_t {
        stype: UR_STRUCTURE_TYPE_EXP_SAMPLER_MIP_PROPERTIES,
        pNext: (&raw mut modes).cast(),
        minMipmapLevelClamp: 0.5,
        maxMipmapLevelClamp: 9.0,
        maxAnisotropy: 99.0,
        mipFilterMode: UR_SAMPLER_FILTER_MODE_LINEAR,
    };
    let mipmap = ur_image_desc_t { numMipLevel: 3, ..desc(UR_MEM_TYPE_IMAGE3D, [4; 3]) };
    // In the driver's numbers: wrap 0, clamp 1, mirror 2, border 3; integers 1, normalised 2, seamless 64.
    for (format, desc, normalizedCoords, expected) in [
        (BYTES, mipmap, true, ([0, 3, 2], [1, 2, 16, 1], [0.5, 2.0])),
        (WORD, flat(4, 4), false, ([1, 3, 1], [0, 1, 1, 0], [0.0; 2])),
        (
            BYTES,
            desc(UR_MEM_TYPE_IMAGE_CUBEMAP_EXP, [4, 4, 6]),
            true,
            ([0, 3, 1], [1, 66, 1, 0], [0.0; 2]),
        ),
    ] {
        let filterMode = UR_SAMPLER_FILTER_MODE_LINEAR;
        let how =
            ur_sampler_desc_t { pNext: data(&mip), normalizedCoords, filterMode, ..nearest() };
        let handle = rig.sampled(rig.image_memory(format, &desc), format, &desc, &how).unwrap();
        let it = rig.double.as_ref().unwrap().sampling(handle as u64);
        let words = [it.filter, it.flags, it.anisotropy, it.level_filter];
        assert_eq!((it.address_modes, words, it.level_range), expected);
    }
}

#[test]
fn what_is_freed_and_destroyed_lasts_for_the_launches_before() {
    let (rig, (open, gate), (tell, seen)) = (Rig::cuda(), channel::<()>(), channel());
    let gate = parking_lot::Mutex::new(gate);
    rig.double.as_ref().unwrap().kernel("store", move |launch| {
        _ = gate.lock().recv();
        _ = tell.send(launch.read::<u32>(launch.texels(launch.arg(1))?.address, 1)?[0]);
        Ok(())
    });
    let (context, device, kernel, mut pitch) =
        (rig.context, rig.device, rig.kernel(c"store", &[]), 0);
    let mut rows = NO_DATA;
    ok!(urUSMPitchedAllocExp(
        context,
        device,
        In::NULL,
        Handle::NULL,
        4usize,
        2usize,
        4usize,
        &mut rows,
        &mut pitch
    ));
    let (pitched, array) =
        (ur_image_desc_t { rowPitch: pitch, ..flat(1, 2) }, rig.image_memory(WORD, &flat(1, 2)));
    let images = [(array, flat(1, 2), [5u32, 0]), (rows as usize, pitched, [6, 0])];
    let handles = images.map(|(memory, desc, words)| {
        let sides = [(memory, desc, [0; 3]), (words.as_ptr() as usize, flat(1, 2), [0; 3])];
        assert_eq!(rig.copy_words(sides, [1, 2, 0], (UP, None)), UR_RESULT_SUCCESS);
        rig.sampled(memory, WORD, &desc, &nearest()).unwrap()
    });
    for handle in handles {
        assert_eq!([set(kernel, 0, 0u32), set(kernel, 1, handle)], [0; 2]);
        assert_eq!(launch(rig.queue, kernel, [&[1], &[], &[]], &[]), UR_RESULT_SUCCESS);
        ok!(urBindlessImagesSampledImageHandleDestroyExp(context, device, handle));
    }
    ok!(urBindlessImagesImageFreeExp(context, device, array));
    ok!(urUSMFree(context, rows));
    std::thread::sleep(std::time::Duration::from_millis(20));
    drop(open);
    ok!(urQueueFinish(rig.queue));
    assert_eq!(seen.try_iter().collect::<Vec<_>>(), [5, 6]);
    ok!(urKernelRelease(kernel));
}

#[test]
fn usm_that_could_hold_an_image_is_aligned_for_one() {
    let rig = Rig::cuda();
    let allocate = |(pool, bytes): (ur_usm_pool_handle_t, usize)| {
        let mut address = NO_DATA;
        ok!(urUSMDeviceAlloc(rig.context, rig.device, In::NULL, pool, bytes, &mut address));
        address
    };
    let named = made!(urUSMPoolGetDefaultDevicePoolExp(rig.context, rig.device));
    let sizes = [1, 512, 700, 700, 2 << 20];
    let requests = [Handle::NULL, named].into_iter().flat_map(|pool| sizes.map(|it| (pool, it)));
    // No allocation waits for work, even where its first place will not do and no memory may be idle.
    rig.host().pool(strandline::MemoryKind::Device).set_max_idle_bytes(0);
    let (gate, opened) = channel::<()>();
    let stream: usize = made!(urQueueGetNativeHandle(rig.queue, Out::NULL));
    let (ended, has_ended) = channel();
    let wait = move || _ = ended.send(opened.recv_timeout(std::time::Duration::from_secs(10)));
    rig.double.as_ref().unwrap().foreign_work(stream as u64, wait);
    let all: Vec<_> = requests.clone().map(allocate).collect();
    gate.send(()).unwrap();
    has_ended.recv().unwrap().unwrap();
    for (&address, (_, bytes)) in all.iter().zip(requests).filter(|it| it.1.1 >= 512) {
        let line = |width| {
            rig.sampled(
                address as usize,
                WORD,
                &desc(UR_MEM_TYPE_IMAGE1D, [width, 0, 0]),
                &nearest(),
            )
        };
        assert_eq!(line(bytes / 4 + 1), Err(UR_RESULT_ERROR_INVALID_IMAGE_SIZE));
        ok!(urBindlessImagesSampledImageHandleDestroyExp(
            rig.context,
            rig.device,
            line(bytes / 4).unwrap()
        ));
    }
    let ordinary = rig.sampled(sizes.as_ptr() as usize, WORD, &flat(1, 1), &nearest());
    assert_eq!(ordinary, Err(UR_RESULT_ERROR_INVALID_VALUE));
    all.into_iter().for_each(|address| ok!(urUSMFree(rig.context, address)));
}

#[test]
fn what_is_claimed_can_be_allocated_and_the_rest_has_its_code() {
    let rig = Rig::cuda();
    let widest = query!(usize, urDeviceGetInfo(rig.device, UR_DEVICE_INFO_IMAGE2D_MAX_WIDTH));
    let rgb = format(UR_IMAGE_CHANNEL_ORDER_RGB, UR_IMAGE_CHANNEL_TYPE_FLOAT);
    for (format, desc, code) in [
        (WORD, flat(widest, 1), UR_RESULT_SUCCESS),
        (WORD, desc(UR_MEM_TYPE_IMAGE_GATHER_EXP, [4, 4, 0]), UR_RESULT_SUCCESS),
        (WORD, desc(UR_MEM_TYPE_IMAGE1D_ARRAY, [4, 0, 2]), UR_RESULT_SUCCESS),
        (WORD, flat(widest + 1, 1), UR_RESULT_ERROR_INVALID_IMAGE_SIZE),
        (WORD, flat(4, 0), UR_RESULT_ERROR_INVALID_IMAGE_SIZE),
        (rgb, flat(4, 4), UR_RESULT_ERROR_UNSUPPORTED_IMAGE_FORMAT),
        (
            WORD,
            desc(UR_MEM_TYPE_IMAGE_CUBEMAP_EXP, [4, 5, 6]),
            UR_RESULT_ERROR_INVALID_IMAGE_FORMAT_DESCRIPTOR,
        ),
    ] {
        let kind = UR_EXP_IMAGE_MEM_TYPE_OPAQUE_HANDLE;
        let claimed: u8 = made!(urBindlessImagesGetImageMemoryHandleTypeSupportExp(
            rig.context,
            rig.device,
            &desc,
            &format,
            kind
        ));
        let found = call!(urBindlessImagesImageAllocateExp(
            rig.context,
            rig.device,
            &format,
            &desc,
            &mut 0
        ));
        assert_eq!((found, claimed == 1), (code, code == UR_RESULT_SUCCESS));
    }
    let (usm, picture, solid) =
        (UR_EXP_IMAGE_MEM_TYPE_USM_POINTER, flat(4, 4), desc(UR_MEM_TYPE_IMAGE3D, [4; 3]));
    let in_usm: [u8; 3] = [
        made!(urBindlessImagesGetImageSampledHandleSupportExp(
            rig.context,
            rig.device,
            &picture,
            &WORD,
            usm
        )),
        made!(urBindlessImagesGetImageSampledHandleSupportExp(
            rig.context,
            rig.device,
            &solid,
            &WORD,
            usm
        )),
        made!(urBindlessImagesGetImageUnsampledHandleSupportExp(
            rig.context,
            rig.device,
            &picture,
            &WORD,
            usm
        )),
    ];
    assert_eq!(in_usm, [1, 0, 0]);

    let cpu = Rig::cpu();
    let refusals = [
        call!(urBindlessImagesImageAllocateExp(cpu.context, cpu.device, &WORD, &picture, &mut 0)),
        call!(urMemImageCreate(
            cpu.context,
            0u32,
            &WORDS,
            &picture,
            NO_DATA,
            &mut Handle::default()
        )),
    ];
    assert_eq!(refusals, [UR_RESULT_ERROR_UNSUPPORTED_FEATURE; 2]);
}
