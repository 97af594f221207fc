//! Textures that are refused, or meet a failed command, a failed call or a full device.

use super::textures::{Kernels, NEAREST, ROW, level};
use super::*;
use crate::Address;
use crate::texture::*;

on_both!(bad_input_is_refused_by_name);

fn bad_input_is_refused_by_name(device: &Device) -> Result {
    #[track_caller]
    fn invalid<T>(result: Result<T>, words: &[&str]) {
        refused(result, ErrorKind::InvalidValue, words);
    }
    let (queue, limits) = (in_order(device)?, device.hardware()?.textures.unwrap());
    let bytes = |shape| Layout::new(shape, Channel::U8, 1);
    let (widest, deepest) = (limits.d2[0], limits.d3[2]);
    for (layout, words) in [
        (
            bytes(Shape::D2(widest + 1, 1)),
            [&*format!("D2({}, 1)", widest + 1), &*format!("D2({widest},")],
        ),
        (bytes(Shape::D3(1, 1, usize::MAX)), ["18446744073709551615", &*format!(", {deepest})")]),
        (bytes(Shape::D2(widest, 1)).with_levels(2), ["a mipmap", "limit"]),
        (bytes(Shape::Layers1D(4, 0)), ["empty", "Layers1D(4, 0)"]),
        (bytes(Shape::Layers2D(7, 4, 100)).with_levels(4), ["1 to 3 levels", "not 4"]),
        (bytes(Shape::D1(4)).with_levels(0), ["1 to 3 levels", "not 0"]),
        (bytes(Shape::Cube(4)).with_gather(), ["gathering", "Cube(4)"]),
        (Layout::new(Shape::D1(4), Channel::F32, 3), ["3 channels", "1, 2 or 4"]),
    ] {
        invalid(Texture::zeroed(&queue, layout), &words);
    }
    invalid(Texture::pitched(&queue, bytes(Shape::Cube(4))), &["pitched", "Cube(4)"]);
    invalid(Texture::pitched(&queue, bytes(Shape::D2(usize::MAX, 2))), &["pitched", "limit"]);
    invalid(Texture::from_slice(&queue, ROW, &[0u8; 15]), &["15 bytes", "of 16"]);
    // SAFETY: it is refused.
    let bare = |at, pitch| unsafe { Texture::from_address(device, ROW, (Address(at), pitch), ()) };
    invalid(bare(512, 40), &["40 bytes", "multiple of 32"]);
    invalid(bare(520, 32), &["0x208", "512"]);
    let wide = Texture::zeroed(&queue, bytes(Shape::D1(limits.d1)))?;
    assert_eq!(wide.surface(0).is_ok(), limits.d1 <= limits.surface_1d);

    let (mut words, mut buffer) =
        (Texture::zeroed(&queue, ROW)?, Buffer::<u32>::zeroed(&queue, 5)?);
    let floats =
        Texture::zeroed(&queue, Layout::new(Shape::D2(4, 2), Channel::F32, 1).with_levels(2))?;
    invalid(floats.level(2), &["no level 2", "has 2"]);
    invalid(floats.surface(2), &["no level 2"]);
    invalid(floats.level(1)?.region([1, 0, 0], [2, 1, 1]), &["[1, 0, 0]", "within [2, 1, 1]"]);
    invalid(floats.level(0)?.region([usize::MAX, 0, 0], [2, 1, 1]), &["within"]);
    invalid(floats.as_slice::<u8>(), &["pitched"]);
    invalid(queue.copy_texels(&mut words, &floats), &["1 × F32", "1 × U32"]);
    invalid(queue.copy_texels(&mut words, &buffer), &["16 bytes", "has 20"]);
    invalid(queue.read_texels(&mut [0u32; 3], &words), &["16 bytes", "has 12"]);
    invalid(queue.write_texels(&mut buffer, &[0u32; 5]), &["neither"]);
    let half = |x| words.level(0).and_then(|all| all.region([x, 0, 0], [2, 1, 1]));
    // SAFETY: this thread alone has the texture, and the bare rows are refused.
    unsafe {
        invalid(queue.copy_texels(half(0)?.assume_mut(), &words), &["[4, 1, 1]", "[2, 1, 1]"]);
        invalid(queue.copy_texels(half(0)?.assume_mut(), half(1)?), &["overlap"]);
        invalid(
            queue.copy_texels(half(0)?.assume_mut(), Texels::at(Address(8), 7, 1)),
            &["7 bytes", "of 8"],
        );
        queue.copy_texels(half(0)?.assume_mut(), half(2)?)?;
    }
    queue.write_texels(words.level_mut(0)?.region([4, 0, 0], [0, 1, 1])?, &[0u32; 0])?;

    let unit = NEAREST.with_normalized_coordinates();
    invalid(words.sampled(Sampler::new(Filter::Linear)), &["linear", "U32"]);
    invalid(words.sampled(NEAREST.with_normalized_values()), &["8 and 16", "U32"]);
    invalid(words.sampled(NEAREST.with_addressing(Addressing::Wrap)), &["Wrap", "coordinates"]);
    invalid(floats.sampled(NEAREST), &["2 levels", "coordinates"]);
    invalid(floats.sampled(Sampler { level_range: (f32::NAN, 1.0), ..unit }), &["NaN"]);
    invalid(floats.sampled(Sampler { anisotropy: 17, ..unit }), &["17", "16"]);
    invalid(floats.sampled(Sampler { seamless: true, ..unit }), &["cube", "D2(4, 2)"]);

    let (kernels, cpu) = (Kernels::new(device)?, in_order(&Device::open(BackendKind::Cpu, 0)?)?);
    let outside = queue.run(&kernels.bump, Range::exact(5), (words.surface_mut(0)?, 1));
    refused(outside, ErrorKind::InvalidArguments, &["extent: [4, 1, 1]"]);
    refused(Texture::zeroed(&cpu, ROW), ErrorKind::Unsupported, &["no textures"]);
    invalid(cpu.read_texels(&mut [0u32; 4], &words), &["a texture of"]);
    assert_eq!(level::<u32>(&queue, &words, 0)?, [0; 4]);
    Ok(())
}

#[test]
fn a_failed_write_fails_its_readers_until_all_is_overwritten() -> Result {
    over_double(|_, device| {
        let (queue, other) = (in_order(device)?, device.queue(QueueFlags::OUT_OF_ORDER)?);
        let (mut texture, kernels) = (Texture::zeroed(&queue, ROW)?, Kernels::new(device)?);
        queue.callback(|| panic!("no pixels"))?;
        kernels.bump(&queue, &mut texture, 0)?;
        refused(queue.finish(), ErrorKind::CallbackPanicked, &["no pixels"]);
        refused(level::<u32>(&other, &texture, 0), ErrorKind::CallbackPanicked, &["no pixels"]);
        let row = kernels.first_row(&other, &texture).and_then(|row| other.to_vec(&row));
        refused(row, ErrorKind::CallbackPanicked, &["no pixels"]);
        other.write_texels(&mut texture, &[1, 2, 3, 4])?;
        assert_eq!(level::<u32>(&other, &texture, 0)?, [1, 2, 3, 4]);
        Ok(())
    })
}

#[test]
fn a_failure_goes_with_a_write_of_all_rows_unless_a_slice_has_more() -> Result {
    over_double(|_, device| {
        let (queue, other) = (in_order(device)?, device.queue(QueueFlags::OUT_OF_ORDER)?);
        let (wide, lender) =
            (Layout { shape: Shape::D2(128, 1), ..ROW }, Texture::pitched(&queue, ROW)?);
        let rows = (lender.as_slice::<u8>()?.address(), 512);
        queue.finish()?;
        // SAFETY: the owner has those rows, and nothing else uses them.
        let foreign = unsafe { Texture::from_address(device, ROW, rows, lender) }?;
        let (tight, gapped) = (Texture::pitched(&queue, wide)?, Texture::pitched(&queue, ROW)?);
        for (mut texture, recovers) in [(foreign, true), (tight, true), (gapped, false)] {
            let ones = vec![1u32; texture.layout().extent(0)[0]];
            let source = Buffer::from_slice(&queue, &ones)?;
            queue.callback(|| panic!("no pixels"))?;
            queue.copy_texels(&mut texture, &source)?;
            refused(queue.finish(), ErrorKind::CallbackPanicked, &["no pixels"]);
            let read = other.write_texels(&mut texture, &ones).and(level(&other, &texture, 0));
            assert_eq!(read.ok(), recovers.then_some(ones), "{texture:?}");
        }
        Ok(())
    })
}

#[test]
fn a_dropped_texture_waits_for_no_later_work() -> Result {
    over_double(|_, device| {
        let (queue, later) = (in_order(device)?, in_order(device)?);
        let (lender, (owner, is_owned)) = (Texture::pitched(&queue, ROW)?, channel::<()>());
        let (rows, kernels) = ((lender.as_slice::<u8>()?.address(), 512), Kernels::new(device)?);
        // SAFETY: `lender` has those rows, and is only read after its zeroing.
        let texture = unsafe { Texture::from_address(device, ROW, rows, owner) }?;
        let (slow, _loaded) = (kernel(device, "pause")?, kernels.first_row(&queue, &texture)?);
        pause(&queue, &slow, Duration::from_millis(100))?;
        let _row = kernels.first_row(&queue, &texture)?;
        drop(texture);
        let (_opener, wait) = gate();
        later.callback(wait)?;
        let gone = is_owned.recv_timeout(Duration::from_secs(10));
        assert_eq!(gone, Err(std::sync::mpsc::RecvTimeoutError::Disconnected));
        Ok(())
    })
}

#[test]
fn no_allocation_waits_for_a_texture_that_a_recording_keeps() -> Result {
    over(Config { memory_bytes: 64 << 20, ..Config::default() }, |_, device| {
        let (queue, kernels) = (in_order(device)?, Kernels::new(device)?);
        let mut recorder = crate::Recorder::out_of_order(device);
        let mut texture = Texture::from_slice(&queue, ROW, &[0; 4])?;
        recorder.record().run(&kernels.bump, Range::exact(4), (texture.surface_mut(0)?, 1))?;
        drop(texture);
        let (opener, opened) = channel::<()>();
        let (tell, outcome) = channel();
        queue.callback(move || _ = tell.send(opened.recv_timeout(Duration::from_secs(10))))?;
        let huge = Layout::new(Shape::D2(8192, 8192), Channel::U32, 1);
        // SAFETY: it is refused.
        refused(unsafe { Texture::uninit(device, huge) }, ErrorKind::OutOfMemory, &[]);
        let _ = opener.send(());
        assert_eq!(outcome.recv(), Ok(Ok(())), "the refusal waited for the device");
        Ok(())
    })
}

#[test]
fn dropped_textures_make_room() -> Result {
    over(Config { memory_bytes: 64 << 20, ..Config::default() }, |_, device| {
        let (queue, wait) = (in_order(device)?, kernel(device, "pause")?);
        let large = Layout::new(Shape::D2(4096, 2560), Channel::U32, 1);
        // SAFETY: only a texel that has been written is read.
        let make = || unsafe { Texture::uninit(device, large) };
        for round in 0..4 {
            let (mut texture, word) = (make()?, Buffer::from_slice(&queue, &[round])?);
            refused(make(), ErrorKind::OutOfMemory, &["cuArray3DCreate"]);
            pause(&queue, &wait, Duration::from_millis(20))?;
            queue.copy_texels(texture.level_mut(0)?.region([0; 3], [1; 3])?, &word)?;
            drop(texture);
            if round % 2 == 0 {
                Buffer::<u8>::zeroed(&queue, 40 << 20)?;
            }
        }
        Ok(())
    })
}

#[test]
fn whichever_call_fails_no_texture_leaks() {
    fn tour(double: &Double) -> Result {
        let device = open(double, 0)?;
        let (queue, kernels) = (in_order(&device)?, Kernels::new(&device)?);
        let mut levels =
            Texture::zeroed(&queue, Layout { shape: Shape::D2(8, 1), ..ROW }.with_levels(2))?;
        let mut pitched = Texture::pitched(&queue, ROW)?;
        kernels.bump(&queue, &mut levels, 1)?;
        queue.copy_texels(&mut pitched, levels.level(1)?)?;
        assert_eq!(queue.to_vec(&kernels.first_row(&queue, &pitched)?)?, [0, 1, 2, 3]);
        assert_eq!(level::<u32>(&queue, &Texture::from_slice(&queue, ROW, &[5; 4])?, 0)?, [5; 4]);
        Ok(())
    }
    super::failures::fail_each_call_of(tour);
}
