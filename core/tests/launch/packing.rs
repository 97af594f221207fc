//! Arguments whose right layout or error is known.

use strandline_core::launch::{
    DeviceLimits, KernelLimits, LaunchError, LaunchErrorKind, MAX_ARG_BYTES, Packer, Param,
    Planner, Range, untyped_local_align_bytes,
};

/// An `f32` and a pointer.
const PARAMS: &[Param] =
    &[Param { offset_bytes: 0, size_bytes: 4 }, Param { offset_bytes: 8, size_bytes: 8 }];

fn packer<'a>(local_bytes: usize, buffer: &'a mut [u8], params: Option<&'a [Param]>) -> Packer<'a> {
    let mut device = DeviceLimits::default();
    device.arg_bytes = MAX_ARG_BYTES as u32;
    let range = Range::exact(1).local_bytes(local_bytes);
    Planner::new(&device, &KernelLimits::default()).packer(&range, buffer, params)
}

#[test]
fn arguments_are_aligned_naturally_and_the_offset_comes_last() {
    let mut buffer = [0; 64];
    let mut packer = packer(0, &mut buffer, None);
    packer.value(&[1], 1).unwrap();
    packer.value(&[2; 8], 8).unwrap();
    packer.value(&[3; 2], 2).unwrap();
    packer.global_offset([0x0404_0404, 0, u32::MAX]).unwrap();
    let expected: [&[u8]; 8] =
        [&[1], &[0; 7], &[2; 8], &[3; 2], &[0; 2], &[4; 4], &[0; 4], &[255; 4]];
    assert_eq!(packer.finish().unwrap().args, expected.concat());
}

#[test]
fn an_f64_for_an_f32_names_the_position_and_both_sizes() {
    let error = packer(0, &mut [0; 64], Some(PARAMS)).value(&1f64.to_ne_bytes(), 8).unwrap_err();
    assert_eq!(error.kind(), LaunchErrorKind::Arguments);
    assert_eq!(error.to_string(), "the argument at index 0 has 8 bytes, but the kernel takes 4");
}

#[test]
fn a_wrong_count_names_both_counts() {
    for sizes in [&[4][..], &[4, 8, 4, 4]] {
        let mut buffer = [0; 64];
        let mut packer = packer(0, &mut buffer, Some(PARAMS));
        for &size in sizes {
            packer.value(&vec![0; size], size).unwrap();
        }
        assert_eq!(
            packer.finish().unwrap_err().to_string(),
            format!("the number of arguments is {}, but the kernel takes 2", sizes.len())
        );
    }
}

#[test]
fn arguments_may_fill_what_the_driver_allows() {
    let mut buffer = vec![0; 40_000];
    let mut packer = packer(0, &mut buffer, None);
    packer.value(&[7; MAX_ARG_BYTES], 4).unwrap();
    let error = LaunchError::ArgumentsTooLarge { bytes: 32_765, limit_bytes: 32_764 };
    assert_eq!(packer.value(&[1], 1), Err(error));
    assert_eq!(packer.finish().unwrap().args, [7; MAX_ARG_BYTES]);
}

#[test]
fn local_arguments_follow_the_ranges_own_local_memory() {
    let mut packer = packer(10, &mut [], None);
    assert_eq!(packer.reserve_local(3, 4), Ok(12));
    assert_eq!(packer.reserve_local(0, 1), Ok(15));
    assert_eq!(packer.reserve_local(256, 128), Ok(128));
    let error = LaunchError::LocalMemory { bytes: 49_536, limit_bytes: 49_152 };
    assert_eq!(packer.reserve_local(48 * 1024, 4), Err(error));
    assert_eq!(packer.finish().unwrap().local_bytes, 384);
}

#[test]
fn untyped_local_memory_is_aligned_for_any_type_that_fits() {
    let sizes = [0, 1, 3, 4, 12, 127, 128, 4000, usize::MAX];
    assert_eq!(sizes.map(untyped_local_align_bytes), [1, 1, 2, 4, 8, 64, 128, 128, 128]);
}

#[test]
fn errors_name_the_value_and_the_limit() {
    let message = |bytes: &[u8], align_bytes| {
        packer(0, &mut [0; 4], None).value(bytes, align_bytes).unwrap_err().to_string()
    };
    assert_eq!(message(&[0; 5], 1), "the arguments reach 5 bytes, over the limit of 4");
    assert!(message(&[0], 3).contains("index 0 is aligned to 3"));
}
