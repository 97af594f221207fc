//! The images that are memory objects, on the CUDA double.

use super::images::{BYTES, WORDS, desc, flat, format, region};
use super::launches::{launch, set};
use super::programs::PTX;
use super::*;
use crate::image::object::*;
use crate::kernel::{args::urKernelSetArgMemObj, urKernelCreate, urKernelRelease};
use crate::memory::buffer::*;
use crate::program::{build::urProgramBuild, urProgramCreateWithBinary, urProgramRelease};

const START: ur_rect_offset_t = ur_rect_offset_t { x: 0, y: 0, z: 0 };

fn read(
    queue: ur_queue_handle_t,
    image: ur_mem_handle_t,
    all: ur_rect_region_t,
    to: &mut [u8],
) -> ur_result_t {
    call!(urEnqueueMemImageRead(
        queue,
        image,
        true,
        START,
        all,
        0usize,
        0usize,
        target(to),
        0u32,
        In::NULL,
        Out::NULL
    ))
}

#[test]
fn a_memory_object_takes_its_hosts_pitches_and_is_no_buffer() {
    let (rig, mut host) = (Rig::cuda(), Vec::from_iter(0..48u8));
    let (context, queue, flags) = (rig.context, rig.queue, UR_MEM_FLAG_ALLOC_COPY_HOST_POINTER);
    let solid = desc(UR_MEM_TYPE_IMAGE3D, [1, 2, 2]);
    let spaced = ur_image_desc_t { rowPitch: 8, slicePitch: 24, ..solid };
    let first = made!(urMemImageCreate(context, flags, &BYTES, &spaced, target(&mut host)));
    let second = made!(urMemImageCreate(context, 0u32, &BYTES, &solid, NO_DATA));
    let (all, last) = (region(1, 2, 2), ur_rect_offset_t { x: 0, y: 1, z: 1 });
    ok!(urEnqueueMemImageCopy(queue, first, second, START, START, all, 0u32, In::NULL, Out::NULL));
    let (pixel, nines) = (region(1, 1, 1), &mut [9; 4]);
    ok!(urEnqueueMemImageWrite(
        queue,
        second,
        true,
        last,
        pixel,
        0usize,
        0usize,
        target(nines),
        0u32,
        In::NULL,
        Out::NULL
    ));
    let mut found = [0; 16];
    assert_eq!(read(queue, second, all, &mut found), UR_RESULT_SUCCESS);
    assert_eq!(found, [0, 1, 2, 3, 8, 9, 10, 11, 24, 25, 26, 27, 9, 9, 9, 9]);
    assert_eq!(query!(usize, urMemGetInfo(first, UR_MEM_INFO_SIZE)), 16);
    assert_eq!(query!(usize, urMemImageGetInfo(first, UR_IMAGE_INFO_SLICE_PITCH)), 8);

    let (buffer, kernel) =
        (made!(urMemBufferCreate(context, 0u32, 16usize, In::NULL)), rig.kernel(c"store", &[]));
    assert_eq!(read(queue, buffer, all, &mut found), UR_RESULT_ERROR_INVALID_MEM_OBJECT);
    let as_buffer = call!(urMemBufferPartition(
        first,
        0u32,
        0u32,
        &ur_buffer_region_t { stype: 0, pNext: NO_DATA, origin: 0, size: 4 },
        &mut Handle::default()
    ));
    assert_eq!(as_buffer, UR_RESULT_ERROR_INVALID_BUFFER_SIZE);
    assert_eq!(
        call!(urKernelSetArgMemObj(kernel, 1u32, In::NULL, first)),
        UR_RESULT_ERROR_ADAPTER_SPECIFIC
    );
    assert!(last_error().contains("4 × U8"), "{}", last_error());
    [first, second, buffer].into_iter().for_each(|memory| ok!(urMemRelease(memory)));
    ok!(urKernelRelease(kernel));
}

#[test]
fn packed_pixels_are_kept_as_they_are() {
    let (rig, flags) = (Rig::cuda(), UR_MEM_FLAG_USE_HOST_POINTER);
    for (packed, width) in
        [(UR_IMAGE_CHANNEL_TYPE_UNORM_SHORT_565, 2), (UR_IMAGE_CHANNEL_TYPE_INT_101010, 1)]
    {
        let (packed, mut found) = (format(UR_IMAGE_CHANNEL_ORDER_RGBA, packed), [0; 5]);
        let image = made!(urMemImageCreate(
            rig.context,
            flags,
            &packed,
            &flat(width, 1),
            target(&mut [1, 2, 3, 4])
        ));
        assert_eq!(
            read(rig.queue, image, region(width as u64, 1, 1), &mut found),
            UR_RESULT_SUCCESS
        );
        assert_eq!(found, [1, 2, 3, 4, 0]);
        ok!(urMemRelease(image));
    }
}

#[test]
fn a_memory_object_moves_to_the_gpu_that_uses_it_until_its_array_is_given_out() {
    let rig = Rig::cuda();
    let double = rig.double.as_ref().unwrap();
    double.kernel("store", |launch| {
        let first = launch.texels(launch.arg(1))?.address;
        launch.write(first, &[launch.read::<u32>(first, 1)?[0] * 10 + launch.arg::<u32>(0)])
    });
    let second = unsafe { strandline::doubles::open_cuda(&|name| double.resolve(name), 1) };
    let devices = [rig.device, Device::new(second.unwrap()).unwrap().into_handle()];
    let context: ur_context_handle_t = made!(urContextCreate(2u32, devices.as_ptr(), In::NULL));
    let queues: [ur_queue_handle_t; 2] =
        devices.map(|device| made!(urQueueCreate(context, device, In::NULL)));
    let (mut on, mut sizes, mut binaries) = (devices, [PTX.len(); 2], [In::from(PTX.as_ptr()); 2]);
    let (on, sizes, binaries) = (on.as_mut_ptr(), sizes.as_mut_ptr(), binaries.as_mut_ptr());
    let program = made!(urProgramCreateWithBinary(context, 2u32, on, sizes, binaries, In::NULL));
    ok!(urProgramBuild(context, program, In::NULL));
    let kernel = made!(urKernelCreate(program, c"store".as_ptr()));
    ok!(urProgramRelease(program));
    let apart = made!(urMemImageCreate(rig.context, 0u32, &WORDS, &flat(1, 1), NO_DATA));
    let outside = call!(urMemGetNativeHandle(apart, devices[1], &mut 0));
    assert_eq!(outside, UR_RESULT_ERROR_INVALID_DEVICE, "that GPU is not of its context");
    assert_eq!(read(rig.queue, apart, region(1, 1, 1), &mut [0; 16]), UR_RESULT_SUCCESS);
    ok!(urMemRelease(apart));

    let flags = UR_MEM_FLAG_USE_HOST_POINTER;
    let image = made!(urMemImageCreate(context, flags, &WORDS, &flat(1, 1), target(&mut [0; 16])));
    ok!(urKernelSetArgMemObj(kernel, 1u32, In::NULL, image));
    for (digit, queue) in [(1u32, queues[1]), (2, queues[0]), (3, queues[1])] {
        assert_eq!([set(kernel, 0, digit), launch(queue, kernel, [&[1], &[], &[]], &[])], [0; 2]);
    }
    let mut found = [0; 16];
    assert_eq!((read(queues[0], image, region(1, 1, 1), &mut found), found[0]), (0, 123));
    let array: usize = made!(urMemGetNativeHandle(image, devices[0]));
    assert_eq!(launch(queues[1], kernel, [&[1], &[], &[]], &[]), UR_RESULT_ERROR_INVALID_OPERATION);
    let twin =
        made!(urMemImageCreateWithNativeHandle(array, context, &WORDS, &flat(1, 1), In::NULL));
    found = [0; 16];
    assert_eq!((read(queues[0], twin, region(1, 1, 1), &mut found), found[0]), (0, 123));

    [twin, image].into_iter().for_each(|memory| ok!(urMemRelease(memory)));
    ok!(urKernelRelease(kernel));
    queues.into_iter().for_each(|queue| ok!(urQueueRelease(queue)));
    ok!(urContextRelease(context));
    devices[1].release().unwrap();
}
