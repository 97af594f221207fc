//! Textures: their copies, order and lifetime. `sampling` has their pixels.

use super::*;
use crate::backend::Tuning;
use crate::texture::*;
use crate::{Address, Args, MemoryKind, Recorder, TypedKernel, Writes, require};

on_both!(
    every_shape_starts_as_zeros_and_keeps_what_each_level_is_given,
    a_box_moves_between_textures_buffers_and_bare_rows,
    a_surface_of_every_shape_is_loaded_and_stored,
    uses_on_other_queues_follow_each_other,
    a_pitched_texture_is_also_a_buffer,
    a_dropped_texture_outlives_its_work,
    a_recording_keeps_its_textures,
    launches_are_held_until_a_handle_is_given_out,
    a_callback_can_copy_and_launch,
);

pub(super) const PTX: &str = include_str!("textures.ptx");

pub(super) const SHAPES: [Shape; 6] = [
    Shape::D1(13),
    Shape::D2(13, 6),
    Shape::D3(7, 5, 4),
    Shape::Layers1D(13, 3),
    Shape::Layers2D(7, 5, 3),
    Shape::Cube(8),
];

pub(super) const ROW: Layout = Layout::new(Shape::D2(4, 1), Channel::U32, 1);
pub(super) const NEAREST: Sampler = Sampler::new(Filter::Nearest);

/// The `Kind` of `textures.cu` for a shape.
pub(super) fn kind(shape: Shape) -> u32 {
    let is_like = |other: &Shape| std::mem::discriminant(other) == std::mem::discriminant(&shape);
    SHAPES.iter().position(is_like).unwrap() as u32
}

pub(super) fn teach(double: &Double) {
    for name in ["first_row", "load_row"] {
        double.kernel(name, |launch| {
            let row = launch.texels(launch.arg(0))?.address;
            launch.write(launch.arg(1), &launch.read::<u32>(row, launch.threads()[0] as usize)?)
        });
    }
    double.kernel("bump", |launch| {
        let texels = launch.texels(launch.arg(0))?;
        assert_eq!(launch.threads(), texels.extent.map(|side| side as u64));
        let words = launch.read(texels.address, texels.extent.iter().product())?;
        launch.write(texels.address, &bumped(&words))
    });
}

fn bumped(words: &[u32]) -> Vec<u32> {
    words.iter().zip(0..).map(|(word, index)| word.wrapping_mul(3).wrapping_add(index)).collect()
}

fn noise(bytes: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(bytes as u64);
    std::iter::repeat_with(|| random.u8(..)).take(bytes).collect()
}

pub(super) fn level<T: bytemuck::Pod>(
    queue: &Queue,
    texture: &Texture,
    level: u32,
) -> Result<Vec<T>> {
    let mut values = vec![T::zeroed(); texture.layout().level_bytes(level) / size_of::<T>()];
    queue.read_texels(&mut values, texture.level(level)?).map(|()| values)
}

pub(super) struct Kernels {
    first_row: TypedKernel<(Samples, Writes<u32>)>,
    load_row: TypedKernel<(Loads, Writes<u32>)>,
    pub(super) bump: TypedKernel<(Stores, u32)>,
}

impl Kernels {
    pub(super) fn new(device: &Device) -> Result<Self> {
        let module = device.load(&Source::image(PTX))?;
        // SAFETY: these are their parameters, and each work-item has its own word.
        unsafe {
            Ok(Self {
                first_row: module.kernel("first_row")?.typed(
                    |shape, (_, out): (_, Writes<_>)| require!(shape.items() == [out.len(), 1, 1]),
                )?,
                load_row: module.kernel("load_row")?.typed(
                    |shape, (from, out): (Loads, Writes<_>)| {
                        require!(shape.items() == [out.len(), 1, 1], out.len() <= from.extent[0])
                    },
                )?,
                bump: module.kernel("bump")?.typed(|shape, (to, how): (Stores, u32)| {
                    require!(shape.items() == to.extent, how == kind(to.layout.shape))
                })?,
            })
        }
    }

    pub(super) fn bump(&self, queue: &Queue, texture: &mut Texture, level: u32) -> Result {
        let layout = texture.layout();
        let args = (texture.surface_mut(level)?, kind(layout.shape));
        queue.run(&self.bump, Range::exact(layout.extent(level)), args)
    }

    pub(super) fn first_row(&self, queue: &Queue, texture: &Texture) -> Result<Buffer<u32>> {
        let mut row = Buffer::zeroed(queue, 4)?;
        queue.run(&self.first_row, Range::exact(4), (texture.sampled(NEAREST)?, &mut row))?;
        Ok(row)
    }
}

fn every_shape_starts_as_zeros_and_keeps_what_each_level_is_given(device: &Device) -> Result {
    let queue = device.queue(QueueFlags::OUT_OF_ORDER)?;
    for (shape, levels) in SHAPES.into_iter().flat_map(|shape| [(shape, 1), (shape, 3)]) {
        for (channel, channels) in [(Channel::U8, 1), (Channel::F16, 2), (Channel::I32, 4)] {
            let layout = Layout::new(shape, channel, channels).with_levels(levels);
            let all = |texture: &Texture| {
                let each = (0..levels).map(|index| level::<u8>(&queue, texture, index));
                each.collect::<Result<Vec<_>>>().map(|each| each.concat())
            };
            let given = noise((0..levels).map(|level| layout.level_bytes(level)).sum());
            assert_same(&all(&Texture::from_slice(&queue, layout, &given)?)?, &given, layout);
            assert_same(&all(&Texture::zeroed(&queue, layout)?)?, &vec![0; given.len()], layout);
        }
    }
    // These are cleared in several bands of rows, and of planes.
    for shape in [Shape::D2(2047, 600), Shape::D3(127, 128, 70)] {
        let zeros = Texture::zeroed(&queue, Layout::new(shape, Channel::U32, 4))?;
        assert!(level::<u128>(&queue, &zeros, 0)?.iter().all(|&texel| texel == 0), "{shape:?}");
    }
    Ok(())
}

fn a_box_moves_between_textures_buffers_and_bare_rows(device: &Device) -> Result {
    let queue = device.queue(QueueFlags::OUT_OF_ORDER)?;
    for shape in SHAPES {
        let layout = Layout::new(shape, Channel::U16, 1);
        let sides @ [width, height, _] = layout.extent(0);
        let values: Vec<u16> = (1..).take(sides.iter().product()).collect();
        let (from, extent) = (sides.map(|side| side / 3), sides.map(|side| side.div_ceil(2)));
        let to = sides.map(|side| side / 2);
        let places = |[x, y, z]: [usize; 3]| {
            let rows = (z..z + extent[2])
                .flat_map(move |z| (y..y + extent[1]).map(move |y| y + height * z));
            rows.flat_map(move |row| (x..x + extent[0]).map(move |x| x + width * row))
        };
        let taken: Vec<u16> = places(from).map(|at| values[at]).collect();
        let mut expected = vec![0; values.len()];
        places(to).zip(&taken).for_each(|(at, &value)| expected[at] = value);

        let src = Texture::from_slice(&queue, layout, &values)?;
        let part = src.level(0)?.region(from, extent)?;
        for kind in
            [None, Some(MemoryKind::Device), Some(MemoryKind::Pinned), Some(MemoryKind::Managed)]
        {
            let mut dst = Texture::zeroed(&queue, layout)?;
            let target = dst.level_mut(0)?.region(to, extent)?;
            if let Some(kind) = kind {
                let mut between = Buffer::<u16>::zeroed_in(&queue, kind, taken.len() + 1)?;
                queue.copy_texels(between.slice_mut(1..)?, part)?;
                queue.copy_texels(target, between.slice(1..)?)?;
                assert_same(&queue.to_vec(&between)?[1..], &taken, (shape, kind));
            } else {
                queue.copy_texels(target, part)?;
            }
            assert_same(&level::<u16>(&queue, &dst, 0)?, &expected, (shape, kind));
        }

        let mut host = vec![0u16; values.len()];
        let first = Address(host[places(to).next().unwrap()..].as_mut_ptr() as u64);
        // SAFETY: the box is within `host`, which nothing else uses until the wait is over.
        let rows = unsafe { Texels::at(first, 2 * width, height).assume_mut() };
        queue.with_event().copy_texels(rows, part)?.wait()?;
        assert_same(&host, &expected, shape);
    }
    Ok(())
}

fn a_surface_of_every_shape_is_loaded_and_stored(device: &Device) -> Result {
    let (queue, kernels) = (device.queue(QueueFlags::OUT_OF_ORDER)?, Kernels::new(device)?);
    for (shape, index) in SHAPES.into_iter().flat_map(|shape| [(shape, 0), (shape, 1)]) {
        let layout = Layout::new(shape, Channel::U32, 1).with_levels(index + 1);
        let given = noise((0..=index).map(|level| layout.level_bytes(level)).sum());
        let mut texture = Texture::from_slice(&queue, layout, &given)?;
        let before = level(&queue, &texture, index)?;
        kernels.bump(&queue, &mut texture, index)?;
        kernels.bump(&queue, &mut texture, index)?;
        assert_same(&level(&queue, &texture, index)?, &bumped(&bumped(&before)), layout);
    }
    Ok(())
}

fn uses_on_other_queues_follow_each_other(device: &Device) -> Result {
    let (slow, fast, kernels) = (in_order(device)?, in_order(device)?, Kernels::new(device)?);
    let (wait, mut texture) =
        (kernel(device, "pause")?, Texture::from_slice(&slow, ROW, &[1u32; 4])?);
    let (mut row, nines) = (Buffer::zeroed(&fast, 4)?, Buffer::from_slice(&fast, &[9u32; 4])?);
    device.finish()?;

    pause(&slow, &wait, Duration::from_millis(30))?;
    kernels.bump(&slow, &mut texture, 0)?;
    assert_eq!(fast.to_vec(&kernels.first_row(&fast, &texture)?)?, [3, 4, 5, 6]);

    pause(&slow, &wait, Duration::from_millis(30))?;
    slow.run(&kernels.load_row, Range::exact(4), (texture.surface(0)?, &mut row))?;
    fast.copy_texels(&mut texture, &nines)?;
    assert_eq!(level::<u32>(&fast, &texture, 0)?, [9; 4]);
    assert_eq!(fast.to_vec(&row)?, [3, 4, 5, 6]);
    Ok(())
}

fn a_pitched_texture_is_also_a_buffer(device: &Device) -> Result {
    let (queue, kernels) = (device.queue(QueueFlags::OUT_OF_ORDER)?, Kernels::new(device)?);
    // The pool's next block is then not aligned for a texture.
    let _small = Buffer::<u8>::zeroed(&queue, 1)?;
    let mut texture = Texture::pitched(&queue, Layout::new(Shape::D2(4, 3), Channel::U32, 1))?;
    assert_eq!(texture.pitch_bytes(), Some(512));
    queue.write_texels(texture.level_mut(0)?.region([1, 1, 0], [2, 2, 1])?, &[1, 2, 3, 4])?;
    queue.fill(texture.as_slice_mut::<u32>()?.slice_mut(..3)?, 7)?;
    assert_eq!(queue.to_vec(&kernels.first_row(&queue, &texture)?)?, [7, 7, 7, 0]);
    assert_eq!(level::<u32>(&queue, &texture, 0)?, [7, 7, 7, 0, 0, 1, 2, 0, 0, 3, 4, 0]);
    assert_eq!(queue.to_vec(texture.as_slice::<u32>()?.slice(256..260)?)?, [0, 3, 4, 0]);
    refused(texture.surface(0), ErrorKind::InvalidValue, &["pitched"]);
    Ok(())
}

fn a_dropped_texture_outlives_its_work(device: &Device) -> Result {
    let (queue, kernels) = (in_order(device)?, Kernels::new(device)?);
    let (mut textures, mut bare) = (Vec::new(), Buffer::<u32>::zeroed(&queue, 4)?);
    for mut texture in [Texture::zeroed(&queue, ROW)?, Texture::pitched(&queue, ROW)?] {
        queue.write_texels(&mut texture, &[5, 6, 7, 8])?;
        textures.push(texture);
    }
    let untracked = Texture::from_slice(&queue, ROW, &[1, 2, 3, 4])?;
    let (handle, (opener, wait)) = (untracked.sampled(NEAREST)?.handle(), gate());
    queue.callback(wait)?;
    let rows: Vec<_> = textures.iter().map(|it| kernels.first_row(&queue, it)).collect();
    // SAFETY: these are its parameters, and the texture is dropped only after the submit.
    unsafe { queue.launch(kernels.first_row.kernel(), Range::exact(4), (handle, &mut bare)) }?;
    // The gate is shut, so a drop that waited would never return.
    drop((textures, untracked));
    drop(Texture::zeroed(&in_order(device)?, ROW)?);
    std::thread::sleep(Duration::from_millis(20));
    drop(opener);
    for row in rows {
        assert_eq!(queue.to_vec(&row?)?, [5, 6, 7, 8]);
    }
    assert_eq!(queue.to_vec(&bare)?, [1, 2, 3, 4]);
    Ok(())
}

fn a_recording_keeps_its_textures(device: &Device) -> Result {
    let (queue, kernels) = (in_order(device)?, Kernels::new(device)?);
    let (mut texture, mut row) = (Texture::zeroed(&queue, ROW)?, Buffer::zeroed(&queue, 4)?);
    let mut recorder = Recorder::out_of_order(device);
    recorder.record().run(&kernels.bump, Range::exact(4), (texture.surface_mut(0)?, 1))?;
    recorder.record().run(
        &kernels.first_row,
        Range::exact(4),
        (texture.sampled(NEAREST)?, &mut row),
    )?;
    let commands = recorder.finish()?;
    queue.replay(&commands)?;
    assert_eq!(level::<u32>(&in_order(device)?, &texture, 0)?, [0, 1, 2, 3]);
    drop(texture);
    device.finish()?;
    queue.replay(&commands)?;
    assert_eq!(queue.to_vec(&row)?, [0, 4, 8, 12]);
    Ok(())
}

fn launches_are_held_until_a_handle_is_given_out(device: &Device) -> Result {
    let mut tuning = Tuning::default();
    (tuning.burst_gap_ns, tuning.hold_ns) = (u64::MAX, 3_600_000_000_000);
    (tuning.warm_up_launches, tuning.unserved_launches) = (0, u16::MAX);
    crate::engine::batch::TUNING.set(Some(tuning));
    let (queue, kernels) = (in_order(device)?, Kernels::new(device)?);
    let (mut texture, mut expected) = (Texture::zeroed(&queue, ROW)?, vec![0; 4]);
    let is_holding = || queue.raw().shard.layer.next_send() > queue.raw().shard.layer.sends();
    let mut holds_some = |texture: &mut Texture| {
        let mut held = false;
        for launch in 0..40 {
            kernels.bump(&queue, texture, 0)?;
            (expected, held) = (bumped(&expected), held || is_holding());
            if launch > 20 && is_holding() {
                break;
            }
        }
        Result::<_>::Ok((held, expected.clone()))
    };
    let (held, expected) = holds_some(&mut texture)?;
    let mut copy = Buffer::<u32>::zeroed(&in_order(device)?, 4)?;
    queue.copy_texels(&mut copy, &texture)?;
    assert_eq!((held, queue.to_vec(&copy)?), (true, expected));

    assert!(holds_some(&mut texture)?.0 && is_holding());
    texture.surface(0)?.handle();
    assert!(!is_holding());
    let (held, expected) = holds_some(&mut texture)?;
    assert_eq!((held, level(&queue, &texture, 0)?), (false, expected));
    Ok(())
}

fn a_callback_can_copy_and_launch(device: &Device) -> Result {
    let (queue, kernels) = (in_order(device)?, Kernels::new(device)?);
    let (mut texture, ones) =
        (Texture::zeroed(&queue, ROW)?, Buffer::from_slice(&queue, &[1u32; 4])?);
    kernels.bump(&queue, &mut texture, 0)?;
    let (inner, (done, outcome)) = (queue.clone(), channel());
    queue.callback(move || {
        let submitted = inner
            .copy_texels(&mut texture, &ones)
            .and_then(|()| kernels.bump(&inner, &mut texture, 0));
        let refusals =
            [texture.sampled(NEAREST).map(drop), inner.write_texels(&mut texture, &[0; 4])];
        done.send((submitted, refusals, texture)).unwrap();
    })?;
    let (submitted, refusals, texture) = outcome.recv_timeout(Duration::from_secs(20)).unwrap();
    submitted?;
    refusals
        .into_iter()
        .for_each(|it| _ = refused(it, ErrorKind::StreamUnavailable, &["callback"]));
    assert_eq!(level::<u32>(&queue, &texture, 0)?, [3, 4, 5, 6]);
    Ok(())
}

#[test]
fn a_handle_in_a_table_is_ordered_where_it_is_declared() -> Result {
    over_double(|double, device| {
        let (slow, fast, kernels) = (in_order(device)?, in_order(device)?, Kernels::new(device)?);
        let (mut texture, mut row) =
            (Texture::zeroed(&slow, ROW)?, Buffer::<u32>::zeroed(&fast, 4)?);
        let handle = texture.sampled(NEAREST)?.handle();
        pause(&slow, &kernel(device, "pause")?, Duration::from_millis(30))?;
        kernels.bump(&slow, &mut texture, 0)?;
        let args = (handle, &mut row).uses((texture.sampled(NEAREST)?,));
        // SAFETY: these are its parameters.
        unsafe { fast.launch(kernels.first_row.kernel(), Range::exact(4), args) }?;
        assert_eq!(fast.to_vec(&row)?, [0, 1, 2, 3]);
        assert_eq!(double.calls("cuTexObjectCreate"), 1);
        Ok(())
    })
}

#[test]
#[ignore = "needs a GPU"]
fn a_row_that_is_longer_than_any_pitch_can_be_copied() -> Result {
    on_gpu(|device| {
        let (queue, width) = (in_order(device)?, (1 << 27) + 8);
        let mut texture = Texture::pitched(&queue, Layout::new(Shape::D1(width), Channel::U32, 4))?;
        queue.write_texels(texture.level_mut(0)?.region([width - 1, 0, 0], [1; 3])?, &[5u32; 4])?;
        let mut last = [9u32; 8];
        queue.read_texels(&mut last, texture.level(0)?.region([width - 2, 0, 0], [2, 1, 1])?)?;
        assert_eq!(last, [0, 0, 0, 0, 5, 5, 5, 5]);
        Ok(())
    })
}
