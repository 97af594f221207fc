// Times everyday SYCL work on whichever CUDA adapter the loader finds, and checks what it computed.
// It uses nothing but Intel's SYCL, so one binary measures every adapter.

#include "first_use_rows.hpp"
#include "measure.hpp"
#include "short_rows.hpp"

#include <numeric>

namespace {

// Each kernel adds to its own 32 items, so they are independent, and each has new arguments.
void small_kernels(const char *row, sycl::queue queue, int kernels, bool wait_for_each) {
  constexpr size_t width = 32;
  size_t count = kernels * width;
  int *items = sycl::malloc_device<int>(count, queue);
  queue.fill(items, 0, count).wait_and_throw();
  measure(row, kernels, [&] {
    for (int kernel = 0; kernel < kernels; ++kernel) {
      int *own = items + kernel * width;
      auto done = queue.parallel_for(width, [=](size_t i) { own[i] += kernel; });
      if (wait_for_each)
        done.wait();
    }
    queue.wait_and_throw();
  });
  check_each(row, download(queue, items, count), count,
             [](size_t i) { return int(i / width) * runs; });
  sycl::free(items, queue);
}

void malloc_free() {
  constexpr size_t bytes = 64 << 20;
  constexpr int pairs = 50;
  auto queue = in_order_queue();
  measure("malloc_free", pairs, [&] {
    for (int pair = 0; pair < pairs; ++pair) {
      void *block = sycl::malloc_device(bytes, queue);
      if (!block)
        throw std::bad_alloc();
      sycl::free(block, queue);
    }
  });
  auto *block = sycl::malloc_device<uint8_t>(bytes, queue);
  queue.memset(block, 9, bytes);
  check_each("the block", download(queue, block, bytes), bytes, [](size_t) { return 9; });
  sycl::free(block, queue);
}

void upload() {
  constexpr size_t bytes = 256 << 20, count = bytes / sizeof(uint32_t);
  auto queue = in_order_queue();
  std::vector<uint32_t> source(count);
  std::iota(source.begin(), source.end(), 0);
  auto *items = sycl::malloc_device<uint32_t>(count, queue);
  measure("upload", 1, [&] { queue.memcpy(items, source.data(), bytes).wait_and_throw(); });
  check_each("uploaded", download(queue, items, count), count,
             [](size_t i) { return uint32_t(i); });
  sycl::free(items, queue);
}

// y += 2x over 256 MiB arrays, with the work-group size left to the adapter.
void bandwidth() {
  constexpr size_t count = 64 << 20;
  constexpr int kernels = 20;
  auto queue = in_order_queue();
  float *x = sycl::malloc_device<float>(2 * count, queue), *y = x + count;
  queue.fill(x, 1.0f, 2 * count).wait_and_throw();
  measure("bandwidth", kernels, [&] {
    for (int kernel = 0; kernel < kernels; ++kernel)
      queue.parallel_for(count, [=](size_t i) { y[i] += 2 * x[i]; });
    queue.wait_and_throw();
  });
  check_each("y", download(queue, y, count), count,
             [](size_t) { return 1.0f + 2 * kernels * runs; });
  sycl::free(x, queue);
}

} // namespace

int main(int argc, char **argv) {
  return run_cases(
      argc, argv,
      {
          {"listing", listing},
          {"first_kernel", first_kernel},
          {"first_copy", first_copy},
          {"first_burst", first_burst},
          {"in_order", [] { small_kernels("in_order", in_order_queue(), 10'000, false); }},
          {"out_of_order",
           [] { small_kernels("out_of_order", out_of_order_queue(), 10'000, false); }},
          {"submit_and_wait",
           [] { small_kernels("submit_and_wait", in_order_queue(), 1000, true); }},
          {"malloc_free", malloc_free},
          {"upload", upload},
          {"bandwidth", bandwidth},
          {"bitonic_sort", bitonic_sort},
          {"lu", lu},
          {"graph_replay", graph_replay},
          {"small_upload", [] { small_uploads("small_upload", false); }},
          {"upload_and_wait", [] { small_uploads("upload_and_wait", true); }},
          {"strided_read", strided_read},
      });
}
