//! Fills, rectangles and copies between devices, each against the same work done on a `Vec`.

use strandline_cuda_double::code;

use super::*;
use crate::{Address, MemoryKind, Rows, Transfer};

on_both!(
    fills_take_any_pattern_at_any_offset,
    rectangles_go_between_all_kinds_of_memory,
    planes_land_in_their_places_however_they_are_spaced
);

const KINDS: [MemoryKind; 3] = [MemoryKind::Device, MemoryKind::Pinned, MemoryKind::Managed];

/// Bytes that are never 0, with a period that divides none of the tests' sizes.
fn bytes(len: usize) -> Vec<u8> {
    (1..=251).cycle().take(len).collect()
}

fn fills_take_any_pattern_at_any_offset(device: &Device) -> Result {
    let queue = in_order(device)?;
    let short = [1, 2, 3, 4, 5, 8, 12, 16, 257, 2016, 2017, 10_000].map(|len| (len, 7));
    // The last two need more than one sweep of the grid.
    for (len, repeats) in short.into_iter().chain([(3, 100_003), (24, 50_021)]) {
        for (offset, kind) in [0, 1, 2, 4].into_iter().zip(KINDS.into_iter().cycle()) {
            let pattern = bytes(len);
            let expected = [vec![0; offset], pattern.repeat(repeats), vec![0; 9]].concat();
            let mut buffer = Buffer::zeroed_in(&queue, kind, expected.len())?;
            queue.fill_pattern(buffer.slice_mut(offset..offset + len * repeats)?, &pattern)?;
            assert_same(&queue.to_vec(&buffer)?, &expected, (len, offset, kind));
        }
    }
    Ok(())
}

fn assert_copies_rows(queue: &Queue, kinds: [MemoryKind; 2], rows: Rows) -> Result {
    let values = bytes(rows.height * rows.src_pitch);
    let src = Buffer::from_slice_in(queue, kinds[0], &values)?;
    let mut expected = vec![0; rows.height * rows.dst_pitch];
    let mut dst = Buffer::zeroed_in(queue, kinds[1], expected.len())?;
    queue.copy_rows(&mut dst, &src, rows)?;
    for (to, from) in expected.chunks_mut(rows.dst_pitch).zip(values.chunks(rows.src_pitch)) {
        to[..rows.width].copy_from_slice(&from[..rows.width]);
    }
    assert_same(&queue.to_vec(&dst)?, &expected, (kinds, rows));
    Ok(())
}

const ODD: Rows = Rows { width: 13, height: 9, dst_pitch: 17, src_pitch: 29 };
const TALL: Rows = Rows { width: 1, height: 70_001, dst_pitch: 2, src_pitch: 3 };

fn rectangles_go_between_all_kinds_of_memory(device: &Device) -> Result {
    let queue = in_order(device)?;
    for kinds in KINDS.into_iter().flat_map(|from| KINDS.map(|to| [from, to])) {
        for rows in [ODD, Rows { dst_pitch: 13, ..ODD }, Rows { height: 1, ..ODD }] {
            assert_copies_rows(&queue, kinds, rows)?;
        }
    }
    assert_copies_rows(&queue, [MemoryKind::Device; 2], TALL)
}

/// Reads planes of 3 rows of 5 bytes, which start at these places, into a vector.
fn assert_reads_planes(device: &Device, starts: [u64; 4]) -> Result {
    let (queue, values) = (in_order(device)?, bytes(400));
    let (src, mut dst) = (Buffer::from_slice(&queue, &values)?, vec![0u8; 60]);
    let (to, from) = (Address(dst.as_mut_ptr() as u64), src.address());
    let plane = |(at, start): (u64, u64)| {
        Transfer::rows((to.offset(15 * at), 5), (from.offset(start), 8), 5, 3).unwrap()
    };
    let planes: Vec<_> = (0u64..).zip(starts).map(plane).collect();
    // SAFETY: they lie in the two, which outlive the wait.
    unsafe { queue.with_event().copy_raw_all(&planes) }?.wait()?;
    let rows = starts.into_iter().flat_map(|start| [0, 8, 16].map(|row| (start + row) as usize));
    assert_eq!(dst, rows.flat_map(|row| values[row..row + 5].to_vec()).collect::<Vec<_>>());
    Ok(())
}

/// The first two are boxes.
const PLANES: [[u64; 4]; 6] = [
    [1, 41, 81, 121],
    [0, 24, 48, 72],
    [1, 41, 81, 129],
    [1, 42, 83, 124],
    [0, 16, 32, 48],
    [120, 80, 40, 0],
];

fn planes_land_in_their_places_however_they_are_spaced(device: &Device) -> Result {
    PLANES.into_iter().try_for_each(|starts| assert_reads_planes(device, starts))
}

#[test]
fn a_box_is_one_call_unless_the_driver_refuses_it() -> Result {
    over_double(|double, device| {
        let calls = || ["cuMemcpy3DAsync_v2", "cuMemcpy2DAsync_v2"].map(|it| double.calls(it));
        planes_land_in_their_places_however_they_are_spaced(device)?;
        assert_eq!(calls(), [2, 16]);
        double.fail_nth_call_of("cuMemcpy3DAsync_v2", 0, code::INVALID_VALUE);
        assert_reads_planes(device, PLANES[0])?;
        assert_eq!(calls(), [3, 20]);
        Ok(())
    })
}

#[test]
fn a_rectangle_past_the_drivers_limits_goes_in_pieces() -> Result {
    let cases = [
        (Config::default(), ODD, 1),
        (Config { max_pitch_bytes: 16, ..Config::default() }, ODD, 0),
        (Config { max_rows: 4, ..Config::default() }, ODD, 1),
        (Config { max_rows: 65_535, ..Config::default() }, TALL, 3),
    ];
    cases.into_iter().try_for_each(|(config, rows, calls)| {
        over(config, |double, device| {
            assert_copies_rows(&in_order(device)?, [MemoryKind::Device; 2], rows)?;
            assert_eq!(double.calls("cuMemcpy2DAsync_v2"), calls);
            Ok(())
        })
    })
}

#[test]
fn a_fill_that_fails_midway_has_ended_when_it_returns() -> Result {
    over_double(|double, device| {
        let queue = in_order(device)?;
        let mut buffer = Buffer::zeroed(&queue, 10_000)?;
        double.fail_nth_call_of("cuLaunchKernel", 1, code::OUT_OF_MEMORY);
        let waits = double.calls("cuStreamSynchronize");
        refused(queue.fill_pattern(&mut buffer, &bytes(10_000)), ErrorKind::OutOfMemory, &[]);
        assert_eq!(double.calls("cuStreamSynchronize"), waits + 1);
        Ok(())
    })
}

/// Copies from `other`, whose queue is held until the copy has been submitted.
fn assert_copies_directly(device: &Device, other: &Device) -> Result {
    let (here, there, (opener, wait)) = (in_order(device)?, in_order(other)?, gate());
    let mut src = Buffer::<u32>::zeroed(&there, 1000)?;
    let mut dst = Buffer::<u32>::zeroed(&here, 1000)?;
    there.callback(wait)?;
    there.fill(&mut src, 7)?;
    let copied = here.with_event().by(Duration::from_secs(10)).copy(&mut dst, &src)?;
    there.fill(&mut src, 8)?;
    assert!(!copied.is_done()?);
    drop(opener);
    assert_eq!((here.to_vec(&dst)?, there.to_vec(&src)?), (vec![7; 1000], vec![8; 1000]));
    Ok(())
}

#[test]
fn a_peer_copy_is_ordered_on_both_devices_and_does_not_block() -> Result {
    over_double(|double, device| assert_copies_directly(device, &open(double, 1)?))
}

#[test]
#[ignore = "needs a GPU"]
fn a_copy_between_two_openings_of_a_gpu_does_not_block() -> Result {
    on_gpu(|device| assert_copies_directly(device, &Device::open(BackendKind::Cuda, 0)?))
}

#[test]
fn a_copy_from_another_driver_goes_through_the_host() -> Result {
    over_double(|_, device| {
        over_double(|_, other| {
            let (queue, values) = (in_order(device)?, bytes(1000));
            let mut dst = Buffer::zeroed(&queue, values.len())?;
            queue.copy(&mut dst, &Buffer::from_slice(&in_order(other)?, &values)?)?;
            assert_eq!(queue.to_vec(&dst)?, values);
            Ok(())
        })
    })
}
