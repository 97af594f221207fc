// Bindless images with no kernel: what they are given comes back. So these also run on the CUDA
// double, under each release's runtime.

#pragma once

#include "check.hpp"

#include <numeric>

namespace images {

namespace bindless = sycl::ext::oneapi::experimental;
using Type = sycl::image_channel_type;
using Descriptor = bindless::image_descriptor;
using Sides = sycl::range<3>;

// Layers and faces are on the third axis.
inline Sides sides(const Descriptor &desc) {
  return {desc.width, std::max<size_t>(desc.height, 1),
          std::max<size_t>(desc.depth, desc.array_size)};
}

// A different number for each channel of so many pixels, which have two.
inline std::vector<uint16_t> numbered(Sides sides, uint16_t first) {
  std::vector<uint16_t> channels(2 * sides.size());
  std::iota(channels.begin(), channels.end(), first);
  return channels;
}

// What a copy of a box does, on the host.
inline void copy_box(const std::vector<uint16_t> &src, Sides src_sides, Sides from,
                     std::vector<uint16_t> &dst, Sides dst_sides, Sides to, Sides extent) {
  for (size_t z = 0; z < extent[2]; ++z)
    for (size_t y = 0; y < extent[1]; ++y) {
      auto row = [&](Sides all, Sides at) {
        return 2 * (at[0] + all[0] * (at[1] + y + all[1] * (at[2] + z)));
      };
      std::copy_n(&src[row(src_sides, from)], 2 * extent[0], &dst[row(dst_sides, to)]);
    }
}

inline void check_image(const std::string &what, sycl::queue &queue,
                        bindless::image_mem_handle memory, const Descriptor &desc,
                        const std::vector<uint16_t> &expected) {
  std::vector<uint16_t> found(expected.size());
  queue.ext_oneapi_copy(memory, found.data(), desc).wait_and_throw();
  check_each(what, found, found.size(), [&](size_t i) { return expected[i]; });
}

} // namespace images

inline void image_round_trips() {
  using namespace images;
  using bindless::image_type;
  constexpr auto type = Type::unsigned_int16;
  auto queue = in_order_queue();
  for (const Descriptor &desc : {Descriptor(sycl::range<1>{13}, 2, type),
                                 Descriptor({13, 6}, 2, type), Descriptor({7, 5, 4}, 2, type),
                                 Descriptor(sycl::range<1>{13}, 2, type, image_type::array, 1, 3),
                                 Descriptor({7, 5}, 2, type, image_type::array, 1, 3),
                                 Descriptor({8, 8}, 2, type, image_type::cubemap, 1, 6)}) {
    bindless::image_mem first(desc, queue), second(desc, queue);
    auto given = numbered(sides(desc), 1);
    queue.ext_oneapi_copy(given.data(), first.get_handle(), desc);
    queue.ext_oneapi_copy(first.get_handle(), desc, second.get_handle(), desc);
    check_image("a whole image", queue, second.get_handle(), desc, given);
    check(bindless::get_image_range(first.get_handle(), queue)[0] == desc.width, "the width");
    check(bindless::get_image_num_channels(first.get_handle(), queue) == 2, "the channels");
  }

  Descriptor mipmap({20, 6}, 2, type, image_type::mipmap, 3);
  bindless::image_mem levels(mipmap, queue);
  for (bool is_filled : {false, true})
    for (unsigned level = 0; level < 3; ++level) {
      auto desc = mipmap.get_mip_level_desc(level);
      auto given = numbered(sides(desc), 1000 * level);
      if (is_filled)
        check_image("a level", queue, levels.get_mip_level_mem_handle(level), desc, given);
      else
        queue.ext_oneapi_copy(given.data(), levels.get_mip_level_mem_handle(level), desc).wait();
    }
}

inline void image_boxes() {
  using namespace images;
  auto queue = in_order_queue();
  for (bool is_solid : {false, true}) {
    size_t z = is_solid;
    Descriptor desc({11, 7, 5 * z}, 2, Type::unsigned_int16);
    Sides all = sides(desc), host{16, 9, 1 + 5 * z}, extent{5, 3, 1 + z};
    Sides a{1, 2, z}, b{4, 1, 3 * z}, c{6, 4, 2 * z};
    bindless::image_mem first(desc, queue), second(desc, queue);
    auto in_first = numbered(all, 1), in_second = numbered(all, 10000);
    auto source = numbered(host, 20000), target = numbered(host, 30000), expected = target;
    queue.ext_oneapi_copy(in_first.data(), first.get_handle(), desc);
    queue.ext_oneapi_copy(in_second.data(), second.get_handle(), desc);
    queue.ext_oneapi_copy(source.data(), a, host, first.get_handle(), b, desc, extent);
    queue.ext_oneapi_copy(first.get_handle(), b, desc, second.get_handle(), c, desc, extent);
    queue.ext_oneapi_copy(second.get_handle(), c, desc, target.data(), b, host, extent).wait();

    copy_box(source, host, a, in_first, all, b, extent);
    copy_box(source, host, a, in_second, all, c, extent);
    copy_box(source, host, a, expected, host, b, extent);
    check_image("a box from the host", queue, first.get_handle(), desc, in_first);
    check_image("a box from an image", queue, second.get_handle(), desc, in_second);
    check_each("a box on the host", target, target.size(), [&](size_t i) { return expected[i]; });
  }
}

inline void image_pitched_copies() {
  using namespace images;
  auto queue = in_order_queue();
  Descriptor desc({11, 7}, 2, Type::unsigned_int16);
  Sides all = sides(desc), extent{5, 3, 1}, a{1, 2, 0}, b{4, 1, 0};
  size_t pitch = 0;
  void *first = bindless::pitched_alloc_device(&pitch, desc, queue);
  void *second = bindless::pitched_alloc_device(&pitch, desc, queue);
  auto unit = queue.get_device().get_info<bindless::info::device::image_row_pitch_align>();
  check(pitch >= 44 && pitch % unit == 0, "the pitch");

  // A static destructor frees this one.
  static bindless::image_mem image(desc, queue);
  auto given = numbered(all, 1), expected = numbered(all, 1000), found = numbered(all, 0);
  queue.ext_oneapi_copy(given.data(), first, desc, pitch);
  queue.ext_oneapi_copy(expected.data(), image.get_handle(), desc);
  queue.ext_oneapi_copy(image.get_handle(), desc, second, desc, pitch);
  queue.ext_oneapi_copy(first, a, desc, pitch, second, b, desc, pitch, extent);
  queue.ext_oneapi_copy(second, desc, pitch, image.get_handle(), desc);
  queue.ext_oneapi_copy(second, found.data(), desc, pitch).wait_and_throw();
  copy_box(given, all, a, expected, all, b, extent);
  check_each("pitched memory", found, found.size(), [&](size_t i) { return expected[i]; });
  check_image("an image from pitched memory", queue, image.get_handle(), desc, expected);

  bindless::bindless_image_sampler sampler(sycl::addressing_mode::clamp,
                                           sycl::coordinate_normalization_mode::unnormalized,
                                           sycl::filtering_mode::nearest);
  for (auto handle : {bindless::create_image(first, pitch, sampler, desc, queue),
                      bindless::create_image(image, sampler, desc, queue)})
    bindless::destroy_image_handle(handle, queue);
  auto unsampled = bindless::create_image(image, desc, queue);
  bindless::destroy_image_handle(unsampled, queue);
  sycl::free(first, queue);
  sycl::free(second, queue);
}
