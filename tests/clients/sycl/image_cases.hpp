// Kernels that read and write images, against the same computation on the host.

#pragma once

#include "image_copy_cases.hpp"

#include <array>
#include <cmath>
#include <random>

namespace images {

using Addressing = sycl::addressing_mode;
using Filter = sycl::filtering_mode;
using Sampler = bindless::bindless_image_sampler;
constexpr auto normalized = sycl::coordinate_normalization_mode::normalized;
constexpr auto unnormalized = sycl::coordinate_normalization_mode::unnormalized;

// The hardware rounds each weight of a blend to a 256th.
constexpr float blend_error = 4.f / 256;

// One channel of an image, and the host's way to sample it.
struct Plane {
  Sides size;
  std::vector<float> values;

  // Multiples of 1/255 from 0 to 1.
  explicit Plane(Sides size) : size(size), values(size.size()) {
    std::minstd_rand random(size.size());
    std::generate(values.begin(), values.end(), [&] { return random() % 256 / 255.f; });
  }

  float pixel(std::array<long, 3> at, Addressing mode) const {
    size_t index = 0;
    for (int axis = 2; axis >= 0; --axis) {
      long side = size[axis], turn = (at[axis] % (2 * side) + 2 * side) % (2 * side);
      if (mode == Addressing::clamp && (at[axis] < 0 || at[axis] >= side))
        return 0;
      index = index * side + (mode == Addressing::repeat ? turn % side
                              : mode == Addressing::mirrored_repeat
                                  ? std::min(turn, 2 * side - 1 - turn)
                                  : std::clamp(at[axis], 0L, side - 1));
    }
    return values[index];
  }

  // The first `axes` of `place` are normalised coordinates, and the rest are indices.
  float sample(sycl::float4 place, int axes, Addressing mode, Filter filter) const {
    float sum = 0;
    for (int corner = 0; corner < 8; ++corner) {
      std::array<long, 3> at;
      float weight = 1;
      for (int axis = 0; axis < 3; ++axis) {
        bool is_far = corner >> axis & 1, blends = axis < axes && filter == Filter::linear;
        float x = (axis < axes ? place[axis] * size[axis] : place[axis]) - (blends ? 0.5f : 0);
        float past = blends ? x - std::floor(x) : 0;
        at[axis] = long(std::floor(x)) + is_far;
        weight *= is_far ? past : 1 - past;
      }
      sum += weight * pixel(at, mode);
    }
    return sum;
  }

  // Places up to `margin` widths outside it, none on the edge between two pixels.
  std::vector<sycl::float4> places(int axes, long margin) const {
    std::minstd_rand random(1);
    std::vector<sycl::float4> all(256, sycl::float4(0));
    for (auto &place : all)
      for (int axis = 0; axis < 3; ++axis) {
        long eighths = 8 * size[axis];
        place[axis] = axis < axes
                          ? (random() % (eighths * (1 + 2 * margin)) + 0.5f) / eighths - margin
                          : random() % size[axis];
      }
    return all;
  }
};

// Checks that a kernel's `read` gives what is `expected` at each of `places`.
template <class Read, class Expected>
void check_reads(const std::string &what, sycl::queue &queue,
                 const std::vector<sycl::float4> &places, float error, Read read,
                 Expected expected) {
  auto *at = sycl::malloc_device<sycl::float4>(places.size(), queue);
  auto *out = sycl::malloc_device<float>(places.size(), queue);
  queue.copy(places.data(), at, places.size());
  queue.parallel_for(places.size(), [=](sycl::id<1> i) { out[i] = read(at[i]); });
  auto found = download(queue, out, places.size());
  sycl::free(at, queue);
  sycl::free(out, queue);
  for (size_t i = 0; i < places.size(); ++i)
    check(std::abs(found[i] - expected(places[i])) <= error,
          what + ": read " + std::to_string(i) + " is " + std::to_string(found[i]) + ", not " +
              std::to_string(expected(places[i])));
}

// Checks every filter and addressing mode on the image that `create` makes for a sampler.
template <class Create, class Read>
void check_sampling(const std::string &what, sycl::queue &queue, const Plane &plane, int axes,
                    Create create, Read read) {
  for (auto filter : {Filter::nearest, Filter::linear})
    for (auto mode : {Addressing::repeat, Addressing::clamp_to_edge, Addressing::clamp,
                      Addressing::mirrored_repeat}) {
      bindless::sampled_image_handle image = create(Sampler(mode, normalized, filter));
      check_reads(
          what, queue, plane.places(axes, 1), filter == Filter::linear ? blend_error : 1e-3f,
          [=](sycl::float4 at) { return read(image, at); },
          [&](sycl::float4 at) { return plane.sample(at, axes, mode, filter); });
      bindless::destroy_image_handle(image, queue);
    }
}

// A renderer's texture of `Channels` of `Stored`, of which `one` is white: a picture in pitched
// USM, and a volume in image memory. The last channel has the plane.
template <class Stored, int Channels> void check_texture_of(Type type, float one) {
  auto queue = in_order_queue();
  auto pixels_of = [&](const Plane &plane) {
    std::vector<Stored> pixels(Channels * plane.values.size(), Stored(one / 2));
    for (size_t i = 0; i < plane.values.size(); ++i)
      pixels[Channels * (i + 1) - 1] = Stored(plane.values[i] * one + (one > 1 ? 0.5f : 0));
    return pixels;
  };
  auto last_channel = [](bindless::sampled_image_handle image, auto at) {
    if constexpr (Channels == 1)
      return bindless::sample_image<float>(image, at);
    else
      return bindless::sample_image<sycl::vec<float, Channels>>(image, at)[Channels - 1];
  };
  auto name = std::to_string(Channels) + " channels of type " + std::to_string(int(type));

  Plane picture({37, 6, 1}), volume({7, 5, 4});
  Descriptor flat({37, 6}, Channels, type), solid({7, 5, 4}, Channels, type);
  size_t pitch = 0, row_bytes = 37 * Channels * sizeof(Stored);
  void *rows =
      bindless::pitched_alloc_device(&pitch, row_bytes, 6, Channels * sizeof(Stored), queue);
  queue.ext_oneapi_memcpy2d(rows, pitch, pixels_of(picture).data(), row_bytes, row_bytes, 6).wait();
  check_sampling(
      "pitched, " + name, queue, picture, 2,
      [&](Sampler sampler) { return bindless::create_image(rows, pitch, sampler, flat, queue); },
      [=](auto image, sycl::float4 at) { return last_channel(image, sycl::float2(at[0], at[1])); });
  sycl::free(rows, queue);

  auto memory = bindless::alloc_image_mem(solid, queue);
  queue.ext_oneapi_copy(pixels_of(volume).data(), memory, solid).wait();
  check_sampling(
      "a volume, " + name, queue, volume, 3,
      [&](Sampler sampler) { return bindless::create_image(memory, sampler, solid, queue); },
      [=](auto image, sycl::float4 at) {
        return last_channel(image, sycl::float3(at[0], at[1], at[2]));
      });
  bindless::free_image_mem(memory, bindless::image_type::standard, queue);
}

inline bindless::image_mem memory_of(const Plane &plane, const Descriptor &desc,
                                     sycl::queue &queue) {
  bindless::image_mem memory(desc, queue);
  queue.ext_oneapi_copy(plane.values.data(), memory.get_handle(), desc).wait();
  return memory;
}

} // namespace images

inline void image_renderer_textures() {
  using namespace images;
  check_texture_of<float, 1>(Type::fp32, 1);
  check_texture_of<float, 4>(Type::fp32, 1);
  check_texture_of<sycl::half, 1>(Type::fp16, 1);
  check_texture_of<sycl::half, 4>(Type::fp16, 1);
  check_texture_of<uint8_t, 1>(Type::unorm_int8, 255);
  check_texture_of<uint8_t, 4>(Type::unorm_int8, 255);
  check_texture_of<uint16_t, 1>(Type::unorm_int16, 65535);
  check_texture_of<uint16_t, 4>(Type::unorm_int16, 65535);
}

inline void image_lines_and_layers() {
  using namespace images;
  auto queue = in_order_queue();
  auto check_shape = [&](const char *what, Descriptor desc, int axes, auto read) {
    Plane plane(sides(desc));
    auto memory = memory_of(plane, desc, queue);
    auto create = [&](Sampler sampler) {
      return bindless::create_image(memory, sampler, desc, queue);
    };
    check_sampling(what, queue, plane, axes, create, read);
  };
  constexpr auto layered = bindless::image_type::array;
  check_shape("a line", {sycl::range<1>{13}, 1, Type::fp32}, 1, [](auto image, sycl::float4 at) {
    return bindless::sample_image<float>(image, at[0]);
  });
  check_shape("a picture", {{13, 6}, 1, Type::fp32}, 2, [](auto image, sycl::float4 at) {
    return bindless::sample_image<float>(image, sycl::float2(at[0], at[1]));
  });
  check_shape("layers of lines", {sycl::range<1>{13}, 1, Type::fp32, layered, 1, 3}, 1,
              [](auto image, sycl::float4 at) {
                return bindless::sample_image_array<float>(image, at[0], unsigned(at[2]));
              });
  check_shape("layers of pictures", {{7, 5}, 1, Type::fp32, layered, 1, 3}, 2,
              [](auto image, sycl::float4 at) {
                return bindless::sample_image_array<float>(image, sycl::float2(at[0], at[1]),
                                                           unsigned(at[2]));
              });
}

inline void image_mipmaps() {
  using namespace images;
  auto queue = in_order_queue();
  Descriptor desc({16, 8}, 1, Type::fp32, bindless::image_type::mipmap, 3);
  bindless::image_mem memory(desc, queue);
  std::vector<Plane> levels;
  for (unsigned level = 0; level < 3; ++level) {
    auto part = desc.get_mip_level_desc(level);
    auto &values = levels.emplace_back(sides(part)).values;
    queue.ext_oneapi_copy(values.data(), memory.get_mip_level_mem_handle(level), part).wait();
  }
  auto read = [&](int level, sycl::float4 at) {
    return levels[level].sample(at, 2, Addressing::repeat, Filter::linear);
  };
  Sampler sampler(Addressing::repeat, normalized, Filter::linear, Filter::linear, 0, 2, 1);
  auto all = bindless::create_image(memory, sampler, desc, queue);
  check_reads(
      "between two levels", queue, levels[0].places(2, 1), blend_error,
      [=](sycl::float4 at) {
        return bindless::sample_mipmap<float>(all, sycl::float2(at[0], at[1]), 1.5f);
      },
      [&](sycl::float4 at) { return (read(1, at) + read(2, at)) / 2; });
  bindless::destroy_image_handle(all, queue);
  check_sampling(
      "one level", queue, levels[1], 2,
      [&](Sampler sampler) {
        return bindless::create_image(memory.get_mip_level_mem_handle(1), sampler,
                                      desc.get_mip_level_desc(1), queue);
      },
      [](auto image, sycl::float4 at) {
        return bindless::sample_image<float>(image, sycl::float2(at[0], at[1]));
      });
}

inline void image_anisotropy() {
  using namespace images;
  auto queue = in_order_queue();
  Descriptor desc({32, 32}, 1, Type::fp32, bindless::image_type::mipmap, 4);
  bindless::image_mem memory(desc, queue);
  for (unsigned level = 0; level < 4; ++level) {
    std::vector<float> flat(32 * 32, level);
    auto part = desc.get_mip_level_desc(level);
    queue.ext_oneapi_copy(flat.data(), memory.get_mip_level_mem_handle(level), part).wait();
  }
  // A footprint of 4 pixels by 1 is read from level 2, or as several samples of level 0.
  for (auto [ratio, level] : {std::pair{1.f, 2.f}, {16.f, 0.f}}) {
    Sampler sampler(Addressing::repeat, normalized, Filter::linear, Filter::nearest, 0, 3, ratio);
    auto image = bindless::create_image(memory, sampler, desc, queue);
    check_reads(
        "anisotropy " + std::to_string(ratio), queue, Plane(sides(desc)).places(2, 0), blend_error,
        [=](sycl::float4 at) {
          sycl::float2 across(4.f / 32, 0), down(0, 1.f / 32);
          return bindless::sample_mipmap<float>(image, sycl::float2(at[0], at[1]), across, down);
        },
        [level = level](sycl::float4) { return level; });
    bindless::destroy_image_handle(image, queue);
  }
}

inline void image_cube_maps() {
  using namespace images;
  auto queue = in_order_queue();
  Descriptor desc({8, 8}, 1, Type::fp32, bindless::image_type::cubemap, 1, 6);
  Plane faces(sides(desc));
  auto memory = memory_of(faces, desc, queue);
  Sampler sampler(Addressing::clamp_to_edge, normalized, Filter::linear);
  auto cube = bindless::create_image(memory, sampler, desc, queue);
  check_reads(
      "a direction", queue, faces.places(2, 0), blend_error,
      [=](sycl::float4 at) {
        float s = 2 * at[0] - 1, t = 2 * at[1] - 1;
        sycl::float3 toward[] = {{1, -t, -s}, {-1, -t, s}, {s, 1, t},
                                 {s, -1, -t}, {s, -t, 1},  {-s, -t, -1}};
        return bindless::sample_cubemap<float>(cube, toward[int(at[2])]);
      },
      [&](sycl::float4 at) {
        return faces.sample(at, 2, Addressing::clamp_to_edge, Filter::linear);
      });
  bindless::destroy_image_handle(cube, queue);
}

inline void image_gathers() {
  using namespace images;
  auto queue = in_order_queue();
  Descriptor desc({13, 6}, 1, Type::fp32, bindless::image_type::gather);
  Plane plane(sides(desc));
  auto memory = memory_of(plane, desc, queue);
  Sampler sampler(Addressing::clamp_to_edge, normalized, Filter::nearest);
  auto image = bindless::create_image(memory, sampler, desc, queue);
  check_reads(
      "the last of four pixels", queue, plane.places(2, 0), 0,
      [=](sycl::float4 at) {
        return bindless::gather_image<sycl::float4>(image, sycl::float2(at[0], at[1]), 0)[3];
      },
      [&](sycl::float4 at) {
        long x = std::floor(at[0] * 13 - 0.5f), y = std::floor(at[1] * 6 - 0.5f);
        return plane.pixel({x, y, 0}, Addressing::clamp_to_edge);
      });
  bindless::destroy_image_handle(image, queue);
}

// Each allocation follows a small one, and so is aligned only as well as any must be.
inline void image_in_plain_usm() {
  using namespace images;
  auto queue = in_order_queue();
  Plane plane({64, 8, 1});
  Sampler sampler(Addressing::clamp_to_edge, unnormalized, Filter::nearest);
  for (auto kind : {sycl::usm::alloc::device, sycl::usm::alloc::shared, sycl::usm::alloc::host}) {
    void *small = sycl::malloc(1, queue, kind);
    float *pixels = sycl::malloc<float>(512, queue, kind);
    queue.copy(plane.values.data(), pixels, 512);
    auto row =
        bindless::create_image(pixels, 0, sampler, {sycl::range<1>{512}, 1, Type::fp32}, queue);
    auto rows = bindless::create_image(pixels, 256, sampler, {{64, 8}, 1, Type::fp32}, queue);
    check_reads(
        "a fetch", queue, plane.places(0, 0), 0,
        [=](sycl::float4 at) {
          return bindless::fetch_image<float>(row, int(at[0] + 64 * at[1])) +
                 bindless::fetch_image<float>(rows, sycl::int2(at[0], at[1]));
        },
        [&](sycl::float4 at) { return 2 * plane.values[at[0] + 64 * at[1]]; });
    bindless::destroy_image_handle(row, queue);
    bindless::destroy_image_handle(rows, queue);
    sycl::free(pixels, queue);
    sycl::free(small, queue);
  }
}

inline void image_unsampled() {
  using namespace images;
  auto queue = in_order_queue();
  auto check_shape = [&](const char *what, Descriptor desc, auto scale) {
    Sides size = sides(desc);
    Plane plane(size);
    auto memory = memory_of(plane, desc, queue);
    auto image = bindless::create_image(memory, desc, queue);
    queue.parallel_for(size,
                       [=](sycl::id<3> at) { scale(image, int(at[0]), int(at[1]), int(at[2])); });
    std::vector<float> found(size.size());
    queue.ext_oneapi_copy(memory.get_handle(), found.data(), desc).wait_and_throw();
    bindless::destroy_image_handle(image, queue);
    check_each(what, found, found.size(), [&](size_t i) { return 2 * plane.values[i]; });
  };
  auto twice = [](auto image, auto at) {
    bindless::write_image(image, at, 2 * bindless::fetch_image<float>(image, at));
  };
  check_shape("a line", {sycl::range<1>{13}, 1, Type::fp32},
              [=](auto image, int x, int, int) { twice(image, x); });
  check_shape("a picture", {{13, 6}, 1, Type::fp32},
              [=](auto image, int x, int y, int) { twice(image, sycl::int2(x, y)); });
  check_shape("a volume", {{7, 5, 4}, 1, Type::fp32},
              [=](auto image, int x, int y, int z) { twice(image, sycl::int3(x, y, z)); });
  check_shape("layers", {{7, 5}, 1, Type::fp32, bindless::image_type::array, 1, 3},
              [](auto image, int x, int y, int z) {
                float value = bindless::fetch_image_array<float>(image, sycl::int2(x, y), z);
                bindless::write_image_array(image, sycl::int2(x, y), z, 2 * value);
              });
  check_shape("a cube map", {{8, 8}, 1, Type::fp32, bindless::image_type::cubemap, 1, 6},
              [](auto image, int x, int y, int z) {
                float value = bindless::fetch_cubemap<float>(image, sycl::int2(x, y), z);
                bindless::write_cubemap(image, sycl::int2(x, y), z, 2 * value);
              });
}

// The older `sycl::image`: one kernel mirrors a picture, and another reads that through a sampler.
inline void image_accessors() {
  using namespace images;
  constexpr int width = 12, height = 5;
  auto queue = out_of_order_queue();
  check(queue.get_device().has(sycl::aspect::ext_intel_legacy_image), "the aspect is not claimed");
  Plane plane({4 * width, height, 1});
  std::vector<float> given = plane.values, found(given.size());
  {
    constexpr auto order = sycl::image_channel_order::rgba;
    sycl::range<2> size(width, height);
    sycl::image<2> first(given.data(), order, Type::fp32, size), second(order, Type::fp32, size);
    sycl::image<2> third(found.data(), order, Type::fp32, size);
    sycl::sampler sampler(unnormalized, Addressing::clamp_to_edge, Filter::nearest);
    queue.submit([&](sycl::handler &handler) {
      auto in = first.get_access<sycl::float4, sycl::access::mode::read>(handler);
      auto out = second.get_access<sycl::float4, sycl::access::mode::write>(handler);
      handler.parallel_for(size, [=](sycl::id<2> at) {
        out.write(sycl::int2(width - 1 - at[0], at[1]), in.read(sycl::int2(at[0], at[1])));
      });
    });
    queue.submit([&](sycl::handler &handler) {
      auto in = second.get_access<sycl::float4, sycl::access::mode::read>(handler);
      auto out = third.get_access<sycl::float4, sycl::access::mode::write>(handler);
      handler.parallel_for(size, [=](sycl::id<2> at) {
        out.write(sycl::int2(at[0], at[1]), in.read(sycl::int2(at[0], at[1] + 1), sampler));
      });
    });
    queue.wait_and_throw();
  }
  check_each("the picture", found, found.size(), [&](size_t i) {
    size_t x = i / 4 % width, y = std::min<size_t>(i / 4 / width + 1, height - 1);
    return plane.values[4 * (y * width + width - 1 - x) + i % 4];
  });
}
