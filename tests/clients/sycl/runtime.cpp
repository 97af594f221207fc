// What Intel's SYCL runtime makes of the adapter, on the CUDA double. It has no kernels, so a plain
// C++ compiler builds it. RELEASE is that of the headers, such as 20253.
//
// Each case needs a process of its own.

#include "check.hpp"
#include "image_copy_cases.hpp"

// The double's controls.
extern "C" size_t double_references(size_t device);
extern "C" size_t double_violations();
extern "C" void double_refuse_next_open();
extern "C" void *double_allocate(size_t device, size_t bytes);
extern "C" void double_fault(size_t device, int code);

namespace {

namespace experimental = sycl::ext::oneapi::experimental;

template <class Work> std::string message_of(Work work) {
  try {
    work();
  } catch (const std::exception &error) {
    return error.what();
  }
  return "nothing was thrown";
}

void only_a_used_gpu_is_opened() {
  auto gpus = cuda_device().get_platform().get_devices();
  check(gpus.size() == 2, "the double has two GPUs");
  for (const auto &gpu : gpus) {
    check(gpu.get_info<sycl::info::device::name>().find("Test double") == 0, "the name");
    check(gpu.get_info<sycl::info::device::global_mem_size>() == 1 << 30, "the memory");
    // As `sycl-ls --verbose` does.
#define __SYCL_ASPECT(name, number) gpu.has(sycl::aspect::name);
#include <sycl/info/aspects.def>
    check(gpu.has(sycl::aspect::queue_profiling), "profiling is claimed");
  }
  check(double_references(0) + double_references(1) == 0, "listing opened a GPU");

  sycl::queue queue(gpus[1]);
  check(queue.get_context().get_devices().size() == 2, "the default context has both");
  int *host = sycl::malloc_host<int>(1, queue), *device = sycl::malloc_device<int>(1, queue);
  int seven = 7, back = 0;
  queue.copy(device, host, 1, queue.copy(&seven, device, 1)).wait_and_throw();
  {
    sycl::buffer<int> buffer(1);
    queue.submit([&](sycl::handler &next) { next.copy(host, sycl::accessor(buffer, next)); });
    back = sycl::host_accessor(buffer)[0];
  }
  check(back == 7, "the value came back");
  check(sycl::get_pointer_type(&seven, queue.get_context()) == sycl::usm::alloc::unknown,
        "ordinary memory is unknown");
  sycl::free(host, queue);
  sycl::free(device, queue);
  check(double_references(0) == 0 && double_references(1) > 0, "only the second GPU is open");
}

void a_gpu_that_would_not_open_is_tried_again() {
  double_refuse_next_open();
  auto message = message_of([] { in_order_queue().ext_oneapi_submit_barrier().wait(); });
  check(message.find("OUT_OF_DEVICE_MEMORY") != message.npos, message);
  in_order_queue().ext_oneapi_submit_barrier().wait();
  check(double_references(0) > 0, "it is open");
}

void memory_of_a_gpu_that_is_not_open_is_known() {
  auto gpus = cuda_device().get_platform().get_devices();
  sycl::queue queue(gpus[0]);
  void *memory = double_allocate(1, 64);
  check(sycl::get_pointer_type(memory, queue.get_context()) == sycl::usm::alloc::device, "its kind");
  check(sycl::get_pointer_device(memory, queue.get_context()) == gpus[1], "its GPU");
}

void host_task_exceptions() {
  auto queue = in_order_queue();
  auto task = [] { throw std::runtime_error("from the task"); };
  queue.submit([&](sycl::handler &next) { next.host_task(task); });
  auto message = message_of([&] { queue.wait_and_throw(); });
  check(message == "from the task", message);
#if RELEASE >= 20261
  experimental::host_task(queue, task);
  message = message_of([&] { queue.wait_and_throw(); });
  check(message == "from the task", message);
#endif
}

void nothing_starts_before_its_submit() {
  namespace times = sycl::info::event_profiling;
  auto queue = out_of_order_queue(
      {sycl::property::queue::in_order(), sycl::property::queue::enable_profiling()});
  void *memory = sycl::malloc_device(64, queue);
  uint64_t last_end_ns = 0;
  for (int round = 0; round < 300; ++round) {
    auto event = queue.memset(memory, 0, 64);
    event.wait();
    auto start_ns = event.get_profiling_info<times::command_start>();
    auto early_ns = int64_t(event.get_profiling_info<times::command_submit>() - start_ns);
    check(early_ns <= 0, "a start is " + std::to_string(early_ns) + " ns before its submit");
    check(last_end_ns <= start_ns, "a start is before the previous end");
    last_end_ns = event.get_profiling_info<times::command_end>();
  }
  sycl::free(memory, queue);
}

void commands_of_no_bytes() {
  auto queue = in_order_queue();
  int *shared = sycl::malloc_shared<int>(2, queue);
  shared[0] = 1, shared[1] = 2;
  auto submit_each = [&] {
    queue.mem_advise(shared, 0, 0);
    queue.prefetch(shared, 0);
    queue.memset(shared, 0, 0);
    queue.memcpy(shared, shared + 1, 0);
  };
  submit_each();
  experimental::command_graph graph(queue);
  graph.begin_recording(queue);
  submit_each();
  graph.end_recording();
  queue.ext_oneapi_graph(graph.finalize());
  queue.wait_and_throw();
  check(shared[0] == 1 && shared[1] == 2, "nothing was written");
  sycl::free(shared, queue);
}

void a_fault_names_its_cause() {
  constexpr int illegal_address = 700;
  auto queue = in_order_queue();
  void *memory = sycl::malloc_device(64, queue);
  double_fault(0, illegal_address);
  auto message = message_of([&] { queue.memset(memory, 0, 64).wait_and_throw(); });
  check(message.find("CUDA_ERROR_ILLEGAL_ADDRESS") != message.npos, message);
  check(message.find("SUCCESS") == message.npos, message);
}

} // namespace

int main(int argc, char **argv) {
  int status = run_cases(argc, argv,
                         {
                             {"listing", only_a_used_gpu_is_opened},
                             {"reopening", a_gpu_that_would_not_open_is_tried_again},
                             {"foreign", memory_of_a_gpu_that_is_not_open_is_known},
                             {"host_tasks", host_task_exceptions},
                             {"times", nothing_starts_before_its_submit},
                             {"no_bytes", commands_of_no_bytes},
                             {"images", image_round_trips},
                             {"image_boxes", image_boxes},
                             {"pitched", image_pitched_copies},
                             {"fault", a_fault_names_its_cause},
                         });
  return status || double_violations() || std::puts("passed") < 0;
}
