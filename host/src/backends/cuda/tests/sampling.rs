//! What a GPU's samplers give, against the same computation on the host.

use super::textures::{PTX, SHAPES, kind};
use super::*;
use crate::texture::*;

/// The other `Kind`s of `textures.cu`.
const FETCH: u32 = 6;
const GATHER: u32 = 7;
const INTEGERS: u32 = 8;

/// A read that names no level.
const NO_LEVEL: f32 = -1.0;

/// Each of up to four weights is rounded to a 256th, and the texels are from 0 to 1.
const BLEND_ERROR: f32 = 4.0 / 256.0;

type Texel = [f32; 4];

/// A texture of random texels, with a copy of each level.
struct Known {
    texture: Texture,
    levels: Vec<Vec<Texel>>,
}

impl Known {
    fn new(queue: &Queue, mut texture: Texture) -> Result<Self> {
        let (layout, mut random) = (texture.layout(), fastrand::Rng::with_seed(1));
        let mut levels = Vec::new();
        for level in 0..layout.levels {
            let texels =
                (0..layout.level_bytes(level) / 16).map(|_| [(); 4].map(|()| random.f32()));
            levels.push(texels.collect::<Vec<_>>());
            queue.write_texels(texture.level_mut(level)?, &levels[level as usize])?;
        }
        Ok(Self { texture, levels })
    }

    fn of(queue: &Queue, layout: Layout) -> Result<Self> {
        Self::new(queue, Texture::zeroed(queue, layout)?)
    }

    fn texel(&self, level: u32, at: [i64; 3], addressing: [Addressing; 3]) -> Texel {
        let (extent, mut index) = (self.texture.layout().extent(level), 0);
        for axis in [2, 1, 0] {
            let (side, at) = (extent[axis] as i64, at[axis]);
            index = index * side
                + match addressing[axis] {
                    Addressing::Border if !(0..side).contains(&at) => return [0.0; 4],
                    Addressing::Clamp | Addressing::Border => at.clamp(0, side - 1),
                    Addressing::Wrap => at.rem_euclid(side),
                    Addressing::Mirror => {
                        at.rem_euclid(2 * side).min((-at - 1).rem_euclid(2 * side))
                    }
                };
        }
        self.levels[level as usize][index as usize]
    }

    /// The read of one level at `place`, which on the axes that are not filtered is an index.
    fn read(&self, sampler: &Sampler, level: u32, place: [f32; 3]) -> Texel {
        let (layout, mut sum) = (self.texture.layout(), [0.0; 4]);
        let taps = [0, 1, 2].map(|axis| {
            let is_filtered = axis < layout.shape.axes();
            let is_scaled = is_filtered && sampler.normalized_coordinates;
            let at = place[axis] * if is_scaled { layout.extent(level)[axis] as f32 } else { 1.0 };
            let (below, past) = ((at - 0.5).floor() as i64, (at - 0.5).rem_euclid(1.0));
            match sampler.filter {
                Filter::Linear if is_filtered => [(below, 1.0 - past), (below + 1, past)],
                _ => [(at.floor() as i64, 1.0), (0, 0.0)],
            }
        });
        for corner in 0..8 {
            let [x, y, z] = [0, 1, 2].map(|axis| taps[axis][corner >> axis & 1]);
            let texel = self.texel(level, [x.0, y.0, z.0], sampler.addressing);
            sum = std::array::from_fn(|channel| sum[channel] + x.1 * y.1 * z.1 * texel[channel]);
        }
        sum
    }

    /// Places up to `margin` widths outside it, none on the edge between two texels.
    fn places(&self, sampler: &Sampler, margin: i64, level: f32) -> Vec<[f32; 4]> {
        let (layout, mut random) = (self.texture.layout(), fastrand::Rng::with_seed(2));
        let mut coordinate = |axis: usize| {
            let side = layout.extent(0)[axis] as i64;
            if axis >= layout.shape.axes() {
                return random.i64(0..side) as f32;
            }
            let at = (random.i64(-8 * side * margin..8 * side * (margin + 1)) as f32 + 0.5) / 8.0;
            if sampler.normalized_coordinates { at / side as f32 } else { at }
        };
        (0..512).map(|_| [coordinate(0), coordinate(1), coordinate(2), level]).collect()
    }

    #[track_caller]
    fn assert_samples(&self, reader: &Reader, sampler: Sampler) -> Result {
        let (layout, places) = (self.texture.layout(), self.places(&sampler, 1, NO_LEVEL));
        let found = reader.sample(&self.texture, sampler, kind(layout.shape), &places)?;
        let expected = places.iter().map(|&[x, y, z, _]| self.read(&sampler, 0, [x, y, z]));
        let error = if sampler.filter == Filter::Linear { BLEND_ERROR } else { 0.0 };
        assert_close(&found, expected, error, (layout, sampler));
        Ok(())
    }
}

struct Reader {
    queue: Queue,
    kernel: Kernel,
}

impl Reader {
    fn new(device: &Device) -> Result<Self> {
        Ok(Self {
            queue: in_order(device)?,
            kernel: device.load(&Source::image(PTX))?.kernel("sample")?,
        })
    }

    fn sample(
        &self,
        texture: &Texture,
        sampler: Sampler,
        kind: u32,
        places: &[[f32; 4]],
    ) -> Result<Vec<Texel>> {
        let (queue, range) = (&self.queue, Range::exact(places.len()));
        let (places, mut out) =
            (Buffer::from_slice(queue, places)?, Buffer::zeroed(queue, places.len())?);
        // SAFETY: these are its parameters, and each work-item has a place and a texel.
        unsafe {
            queue.launch(&self.kernel, range, (texture.sampled(sampler)?, kind, &places, &mut out))
        }?;
        queue.to_vec(&out)
    }
}

#[track_caller]
fn assert_close(
    found: &[Texel],
    expected: impl Iterator<Item = Texel>,
    error: f32,
    case: impl Debug,
) {
    let expected: Vec<_> = expected.collect();
    assert!(!found.is_empty() && found.len() == expected.len());
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        let is_close =
            found.iter().zip(expected).all(|(found, expected)| (found - expected).abs() <= error);
        assert!(is_close, "read {index} is {found:?}, not {expected:?}: {case:?}");
    }
}

fn floats(shape: Shape) -> Layout {
    Layout::new(shape, Channel::F32, 4)
}

/// Both filters, with every way to address that each kind of coordinates allows.
fn samplers() -> impl Iterator<Item = Sampler> {
    use Addressing::*;
    [Filter::Nearest, Filter::Linear].into_iter().flat_map(|filter| {
        let (plain, unit) =
            (Sampler::new(filter), Sampler::new(filter).with_normalized_coordinates());
        let mixed = Sampler { addressing: [Wrap, Border, Mirror], ..unit };
        let each = [Clamp, Border, Wrap, Mirror].map(|it| unit.with_addressing(it));
        each.into_iter().chain([mixed, plain, plain.with_addressing(Border)])
    })
}

#[test]
#[ignore = "needs a GPU"]
fn every_filter_and_addressing_of_every_flat_shape() -> Result {
    on_gpu(|device| {
        let reader = Reader::new(device)?;
        let pitched = Texture::pitched(&reader.queue, floats(Shape::D2(37, 6)))?;
        let arrays = SHAPES[..5].iter().map(|&shape| Known::of(&reader.queue, floats(shape)));
        for known in arrays.chain([Known::new(&reader.queue, pitched)]) {
            let known = known?;
            samplers().try_for_each(|sampler| known.assert_samples(&reader, sampler))?;
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs a GPU"]
fn levels_are_chosen_blended_and_clamped() -> Result {
    on_gpu(|device| {
        let reader = Reader::new(device)?;
        let unit = Sampler::new(Filter::Linear).with_normalized_coordinates();
        let nearest = Sampler { level_filter: Filter::Nearest, ..unit };
        let shapes = [Shape::D1(32), Shape::D2(16, 8), Shape::D3(8, 4, 16), Shape::Layers1D(16, 3)];
        for shape in shapes.into_iter().chain([Shape::Layers2D(8, 16, 3)]) {
            let known = Known::of(&reader.queue, floats(shape).with_levels(3))?;
            // The level that is asked for, and the weight of each that is then read.
            for (sampler, level, weights) in [
                (unit, 0.0, [1.0, 0.0, 0.0]),
                (unit, 1.5, [0.0, 0.5, 0.5]),
                (unit, 9.0, [0.0, 0.0, 1.0]),
                (nearest, 0.75, [0.0, 1.0, 0.0]),
                (Sampler { level_range: (1.0, 1.0), ..unit }, 0.0, [0.0, 1.0, 0.0]),
                (Sampler { level_range: (0.0, 1.0), ..unit }, 2.0, [0.0, 1.0, 0.0]),
            ] {
                let places = known.places(&sampler, 0, level);
                let found = reader.sample(&known.texture, sampler, kind(shape), &places)?;
                let expected = places.iter().map(|&[x, y, z, _]| {
                    let reads = [0, 1, 2].map(|level| known.read(&sampler, level, [x, y, z]));
                    std::array::from_fn(|channel| {
                        (0..3).map(|at| weights[at] * reads[at][channel]).sum()
                    })
                });
                assert_close(&found, expected, BLEND_ERROR, (shape, sampler, level));
            }
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs a GPU"]
fn a_direction_finds_its_face_and_a_seam_is_blended_on_request() -> Result {
    on_gpu(|device| {
        let reader = Reader::new(device)?;
        let (shape, unit) =
            (Shape::Cube(8), Sampler::new(Filter::Linear).with_normalized_coordinates());
        for (levels, level) in [(1, NO_LEVEL), (2, 1.0)] {
            let known = Known::of(&reader.queue, floats(shape).with_levels(levels))?;
            let on_faces = known.places(&unit, 0, level);
            let direction = |&[s, t, face, level]: &[f32; 4]| {
                let (s, t) = (2.0 * s - 1.0, 2.0 * t - 1.0);
                let all = [
                    [1.0, -t, -s],
                    [-1.0, -t, s],
                    [s, 1.0, t],
                    [s, -1.0, -t],
                    [s, -t, 1.0],
                    [-s, -t, -1.0],
                ];
                let [x, y, z] = all[face as usize];
                [x, y, z, level]
            };
            let directions: Vec<_> = on_faces.iter().map(direction).collect();
            let found = reader.sample(&known.texture, unit, kind(shape), &directions)?;
            let expected =
                on_faces.iter().map(|&[s, t, face, _]| known.read(&unit, levels - 1, [s, t, face]));
            assert_close(&found, expected, BLEND_ERROR, levels);
        }

        let faces: Vec<Texel> = (0..6 * 64).map(|index| [(index / 64) as f32 / 4.0; 4]).collect();
        let cube = Texture::from_slice(&reader.queue, floats(shape), &faces)?;
        // Just on the side of +x, whose texels are 0, at its edge with +z, whose texels are 1.
        let edge = [[1.0, 0.0, 0.9999, NO_LEVEL]];
        for (seamless, expected) in [(false, 0.0), (true, 0.5)] {
            let found = reader.sample(&cube, Sampler { seamless, ..unit }, kind(shape), &edge)?;
            assert_close(&found, [[expected; 4]].into_iter(), BLEND_ERROR, seamless);
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs a GPU"]
fn a_row_is_fetched_by_index_and_four_texels_are_gathered() -> Result {
    on_gpu(|device| {
        let (reader, nearest) = (Reader::new(device)?, Sampler::new(Filter::Nearest));
        let row = Texture::pitched(&reader.queue, floats(Shape::D1(200_000)))?;
        let row = Known::new(&reader.queue, row)?;
        let places = row.places(&nearest, 0, NO_LEVEL);
        let found = reader.sample(&row.texture, nearest, FETCH, &places)?;
        assert_close(&found, places.iter().map(|at| row.levels[0][at[0] as usize]), 0.0, "fetch");

        let known = Known::of(&reader.queue, floats(Shape::D2(13, 6)).with_gather())?;
        let places = known.places(&nearest, 0, NO_LEVEL);
        let expected = places.iter().map(|at| {
            let [x, y] = [at[0], at[1]].map(|at| (at - 0.5).floor() as i64);
            let corners = [[x, y + 1, 0], [x + 1, y + 1, 0], [x + 1, y, 0], [x, y, 0]];
            corners.map(|at| known.texel(0, at, nearest.addressing)[1])
        });
        assert_close(
            &reader.sample(&known.texture, nearest, GATHER, &places)?,
            expected,
            0.0,
            "gather",
        );
        Ok(())
    })
}

#[test]
#[ignore = "needs a GPU"]
fn every_channel_type_is_read_as_itself_and_normalised() -> Result {
    fn check<T: bytemuck::Pod>(
        reader: &Reader,
        channel: Channel,
        values: [T; 8],
        plain: [f32; 8],
        one: f32,
    ) -> Result {
        let nearest = Sampler::new(Filter::Nearest);
        for channels in [1, 2, 4] {
            let layout = Layout::new(Shape::D2(8 / channels, 1), channel, channels);
            let texture = Texture::from_slice(&reader.queue, layout, &values)?;
            let places: Vec<_> =
                (0..8 / channels).map(|x| [x as f32, 0.0, 0.0, NO_LEVEL]).collect();
            let read = |sampler, kind| {
                let texels = reader.sample(&texture, sampler, kind, &places)?;
                Result::<_>::Ok(
                    texels.iter().flat_map(|texel| texel[..channels].to_vec()).collect::<Vec<_>>(),
                )
            };
            let as_itself = if channel.is_float() { kind(layout.shape) } else { INTEGERS };
            assert_same(&read(nearest, as_itself)?, &plain, layout);
            if one > 1.0 {
                let found = read(nearest.with_normalized_values(), kind(layout.shape))?;
                let is_close = found
                    .iter()
                    .zip(plain)
                    .all(|(found, plain)| (found - plain / one).abs() < 1e-4);
                assert!(is_close, "{found:?} of {layout:?}");
            }
        }
        Ok(())
    }
    on_gpu(|device| {
        let reader = Reader::new(device)?;
        let (unsigned, signed) =
            ([0u8, 1, 2, 100, 127, 128, 200, 255], [0i8, 1, -1, 100, 127, -127, -50, 3]);
        let (above, around) = (unsigned.map(f32::from), signed.map(f32::from));
        let [more_above, more_around] = [above, around].map(|all| all.map(|it| it * 256.0));
        check(&reader, Channel::U8, unsigned, above, 255.0)?;
        check(&reader, Channel::I8, signed, around, 127.0)?;
        check(&reader, Channel::U16, more_above.map(|it| it as u16), more_above, 65_535.0)?;
        check(&reader, Channel::I16, more_around.map(|it| it as i16), more_around, 32_767.0)?;
        check(&reader, Channel::U32, more_above.map(|it| it as u32), more_above, 1.0)?;
        check(&reader, Channel::I32, more_around.map(|it| it as i32), more_around, 1.0)?;
        check(&reader, Channel::F16, around.map(half::f16::from_f32), around, 1.0)?;
        check(&reader, Channel::F32, around, around, 1.0)
    })
}

#[test]
#[ignore = "needs a GPU"]
fn the_largest_sides_that_are_claimed_can_be_had() -> Result {
    on_gpu(|device| {
        let (queue, most) = (in_order(device)?, device.hardware()?.textures.unwrap());
        println!("{most:?}");
        let bytes = |shape| Layout::new(shape, Channel::U8, 1);
        for layout in [
            bytes(Shape::D1(most.d1)),
            floats(Shape::D1(most.surface_1d)),
            floats(Shape::D2(most.d2[0], 1)),
            bytes(Shape::D2(1, most.d2[1])),
            floats(Shape::D3(most.d3[0], 1, 1)),
            bytes(Shape::D3(1, 1, most.d3[2])),
            bytes(Shape::Layers1D(most.layers_1d[0], most.layers_1d[1])),
            bytes(Shape::Layers2D(most.layers_2d[0], 1, most.layers_2d[2])),
            bytes(Shape::D1(most.mipmap_1d)).with_levels(most.mipmap_1d.ilog2() + 1),
            bytes(Shape::D2(most.mipmap_2d[0], 2)).with_levels(most.mipmap_2d[0].ilog2() + 1),
            bytes(Shape::D2(most.gather[0], 2)).with_gather(),
        ] {
            let texture = Texture::zeroed(&queue, layout)
                .map_err(|error| error.context(format!("{layout:?}")))?;
            assert_eq!(
                texture.surface(0).is_ok(),
                most.check_surface(&layout).is_ok(),
                "{layout:?}"
            );
            texture.sampled(Sampler::new(Filter::Nearest).with_normalized_coordinates())?;
        }
        for shape in [
            Shape::D1(most.pitched_1d),
            Shape::D2(most.pitched_2d[0], 2),
            Shape::D2(1, most.pitched_2d[1]),
        ] {
            Texture::pitched(&queue, bytes(shape))?.sampled(Sampler::new(Filter::Nearest))?;
        }
        Ok(())
    })
}
