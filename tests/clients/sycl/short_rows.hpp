// The benchmark's rows for work that is too short, or too unlike itself, to gain from batching.

#pragma once

#include "measure.hpp"

#include <cmath>
#include <numeric>
#include <random>

// 2^20 keys, in 210 kernels.
inline void bitonic_sort() {
  constexpr size_t count = 1 << 20;
  auto queue = in_order_queue();
  std::vector<uint32_t> source(count);
  std::generate(source.begin(), source.end(), std::mt19937(1));
  auto *keys = sycl::malloc_device<uint32_t>(count, queue);
  auto sort = [&] {
    for (size_t run = 2; run <= count; run *= 2)
      for (size_t gap = run / 2; gap > 0; gap /= 2)
        queue.parallel_for(count / 2, [=](size_t pair) {
          size_t low = 2 * pair - (pair & (gap - 1));
          uint32_t first = keys[low], second = keys[low + gap];
          if ((first > second) == ((low & run) == 0))
            keys[low] = second, keys[low + gap] = first;
        });
    queue.wait_and_throw();
  };
  measure("bitonic_sort", 1, sort, [&] { queue.copy(source.data(), keys, count).wait(); });
  std::sort(source.begin(), source.end());
  check(download(queue, keys, count) == source, "the keys are sorted");
  sycl::free(keys, queue);
}

// Order 1,024, in one kernel of a new shape for each column. The diagonal is heavy enough to need no
// pivots. A column of L is left unscaled, so that a kernel reads nothing that it writes.
inline void lu() {
  constexpr size_t order = 1024;
  auto queue = in_order_queue();
  std::vector<float> source(order * order);
  for (size_t i = 0; i < source.size(); ++i)
    source[i] = i / order == i % order ? order : i * 7 % 13 / 13.0f;
  float *a = sycl::malloc_device<float>(source.size(), queue);
  auto factorise = [&] {
    for (size_t k = 0, rest = order - 1; rest > 0; ++k, --rest)
      queue.parallel_for(sycl::range(rest, rest), [=](sycl::id<2> at) {
        size_t row = k + 1 + at[0], column = k + 1 + at[1];
        a[row * order + column] -= a[row * order + k] / a[k * order + k] * a[k * order + column];
      });
    queue.wait_and_throw();
  };
  measure("lu", 1, factorise, [&] { queue.copy(source.data(), a, source.size()).wait(); });

  auto factors = download(queue, a, source.size());
  auto at = [&](size_t row, size_t column) { return double(factors[row * order + column]); };
  for (size_t i = 0; i < source.size(); i += 97) {
    size_t row = i / order, column = i % order;
    double product = 0;
    for (size_t k = 0; k <= std::min(row, column); ++k)
      product += at(row, k) / at(k, k) * at(k, column);
    check(std::abs(product - source[i]) < 1e-4 * (1 + source[i]), "L times U is the matrix");
  }
  sycl::free(a, queue);
}

// Replays of a graph of 20 small kernels, and then a wait; for each replay.
inline void graph_replay() {
  constexpr int kernels = 20, replays = 200;
  constexpr size_t count = 32;
  auto queue = in_order_queue();
  int *items = sycl::malloc_device<int>(count, queue);
  queue.fill(items, 0, count).wait_and_throw();
  sycl::ext::oneapi::experimental::command_graph recording(queue);
  recording.begin_recording(queue);
  for (int kernel = 0; kernel < kernels; ++kernel)
    queue.parallel_for(count, [=](size_t i) { ++items[i]; });
  recording.end_recording();
  auto graph = recording.finalize();
  measure("graph_replay", replays, [&] {
    for (int replay = 0; replay < replays; ++replay)
      queue.ext_oneapi_graph(graph);
    queue.wait_and_throw();
  });
  check_each("items", download(queue, items, count), count,
             [](size_t) { return kernels * replays * runs; });
  sycl::free(items, queue);
}

// Uploads of 64 bytes from a vector, with a wait after each or after all; for each upload.
inline void small_uploads(const char *row, bool wait_for_each) {
  constexpr size_t width = 64 / sizeof(uint32_t), uploads = 1000, count = width * uploads;
  auto queue = in_order_queue();
  std::vector<uint32_t> source(count);
  std::iota(source.begin(), source.end(), 0);
  auto *items = sycl::malloc_device<uint32_t>(count, queue);
  measure(row, uploads, [&] {
    for (size_t start = 0; start < count; start += width) {
      auto done = queue.copy(source.data() + start, items + start, width);
      if (wait_for_each)
        done.wait();
    }
    queue.wait_and_throw();
  });
  check(download(queue, items, count) == source, "the copy is its source");
  sycl::free(items, queue);
}

// The middle 128³ items of a buffer of 256³, into a vector.
inline void strided_read() {
  constexpr size_t side = 256, part = 128, margin = (side - part) / 2;
  auto queue = in_order_queue();
  sycl::buffer<uint32_t, 3> cube({side, side, side});
  queue.submit([&](sycl::handler &next) {
    sycl::accessor items(cube, next, sycl::write_only, sycl::no_init);
    next.parallel_for(cube.get_range(), [=](sycl::item<3> at) { items[at] = at.get_linear_id(); });
  });
  std::vector<uint32_t> middle(part * part * part);
  measure("strided_read", 1, [&] {
    queue.submit([&](sycl::handler &next) {
      sycl::accessor items(cube, next, sycl::range(part, part, part),
                           sycl::id(margin, margin, margin), sycl::read_only);
      next.copy(items, middle.data());
    });
    queue.wait_and_throw();
  });
  check_each("the middle", middle, middle.size(), [](size_t i) {
    size_t plane = i / part / part + margin, row = i / part % part + margin;
    return uint32_t((plane * side + row) * side + i % part + margin);
  });
}
