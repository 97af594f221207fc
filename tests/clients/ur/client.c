/* A Unified Runtime client that drives the adapter through a real loader. RELEASE is that of
 * the headers, such as 20253.
 *
 *   client run ADAPTERS   ours is among that many adapters or more, and works
 *   client gpu ADAPTERS   the same on the CUDA double, with kernels too
 *   client throw ADAPTERS the same, after a native command has thrown
 *   client busy           the double's first GPU will not open, and its second works. Preload it
 *   client no-platform    ours is there, with no platform
 *   client no-adapter     ours has refused the loader
 *
 * A table or a slot in the wrong place shows as a refusal, a wrong result or a crash. */
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <ur_api.h>

#define CHECK(condition) ((condition) ? (void)0 : fail(__LINE__, #condition))
#define GIVES(code, call) CHECK((call) == UR_RESULT_ERROR_##code)
#define OK(call) CHECK((call) == UR_RESULT_SUCCESS)

/* In library.cpp: a native command that fails as C++ libraries do. */
void throw_from_library(ur_queue_handle_t queue, void *data);
void ignore_exception(void (*call)(void));

/* The double's controls. */
__attribute__((weak)) size_t double_references(size_t device);
__attribute__((weak)) void double_refuse_next_open(void);

static ur_adapter_handle_t adapter;
static ur_device_handle_t device;
static ur_context_handle_t context;
static ur_queue_handle_t queue;
static ur_event_handle_t kept;
static atomic_int calls, unfinished;

static const char *last_error(void) {
    const char *text = "";
    int32_t code;
    if (adapter) urAdapterGetLastError(adapter, &text, &code);
    return text;
}

static void fail(int line, const char *condition) {
    fprintf(stderr, "line %d: %s\nlast error: %s\n", line, condition, last_error());
    _Exit(1);
}

static void count(void *data) { atomic_fetch_add((atomic_int *)data, 1); }
static void count_native(ur_queue_handle_t its, void *data) { CHECK(its == queue), count(data); }

/* Finds ours, and gives the number of all. */
static uint32_t find_adapter(void) {
    ur_adapter_handle_t all[8] = {0};
    uint32_t total = 0;
    OK(urAdapterGet(8, all, &total));
    /* Loaders before 2025.3 also count the adapters that refused them. */
    for (uint32_t i = 0; i < total && all[i]; i++) {
        ur_backend_t backend;
        OK(urAdapterGetInfo(all[i], UR_ADAPTER_INFO_BACKEND, sizeof backend, &backend, NULL));
        if (backend == UR_BACKEND_CUDA) adapter = all[i];
    }
    return total;
}

static void open_queue(ur_device_type_t kind) {
    ur_platform_handle_t platform, its;
    OK(urPlatformGet(adapter, 1, &platform, NULL));
    OK(urDeviceGet(platform, kind, 1, &device, NULL));
    OK(urDeviceGetInfo(device, UR_DEVICE_INFO_PLATFORM, sizeof its, &its, NULL));
    CHECK(its == platform);
    OK(urContextCreate(1, &device, NULL, &context));
    OK(urContextSetExtendedDeleter(context, count, &calls));

    ur_queue_properties_t properties = {UR_STRUCTURE_TYPE_QUEUE_PROPERTIES, NULL, 1u << 20};
    GIVES(INVALID_ENUMERATION, urQueueCreate(context, device, &properties, &queue));
    properties.flags = UR_QUEUE_FLAG_OUT_OF_ORDER_EXEC_MODE_ENABLE | UR_QUEUE_FLAG_ON_DEVICE;
    GIVES(INVALID_QUEUE_PROPERTIES, urQueueCreate(context, device, &properties, &queue));
    CHECK(strstr(last_error(), "ON_DEVICE"));
    properties.flags = UR_QUEUE_FLAG_OUT_OF_ORDER_EXEC_MODE_ENABLE;
    GIVES(INVALID_NULL_POINTER, urQueueCreate(context, device, &properties, NULL));
    OK(urQueueCreate(context, device, &properties, &queue));
}

static void call_library(void) {
    urEnqueueNativeCommandExp(queue, throw_from_library, NULL, 0, NULL, NULL, 0, NULL, NULL);
}

static void order_commands(void) {
    ur_event_handle_t native, stamp;
    OK(urEnqueueNativeCommandExp(queue, count_native, &calls, 0, NULL, NULL, 0, NULL, &native));
    CHECK(atomic_exchange(&calls, 0) == 1);
    OK(urEnqueueEventsWaitWithBarrierExt(queue, NULL, 1, &native, NULL));
    OK(urEnqueueTimestampRecordingExp(queue, true, 0, NULL, &stamp));

    uint64_t end_ns = 0, now_ns = 0;
    OK(urEventGetProfilingInfo(stamp, UR_PROFILING_INFO_COMMAND_END, 8, &end_ns, NULL));
    OK(urDeviceGetGlobalTimestamps(device, &now_ns, NULL));
    CHECK(0 < end_ns && end_ns <= now_ns);
    ur_command_t command;
    OK(urEventGetInfo(native, UR_EVENT_INFO_COMMAND_TYPE, sizeof command, &command, NULL));
    CHECK(command == UR_COMMAND_ENQUEUE_NATIVE_EXP);
    OK(urEventRelease(native));
    OK(urEventRelease(stamp));
#if RELEASE >= 20260
    OK(urEnqueueHostTaskExp(queue, count, &calls, NULL, 0, NULL, NULL));
    OK(urDeviceWaitExp(device));
    CHECK(atomic_exchange(&calls, 0) == 1);
#endif
}

static void move_memory(void) {
    uint32_t *shared, seven = 7, back[4] = {0};
    ur_mem_handle_t buffer;
    ur_event_handle_t filled, written;
    OK(urUSMSharedAlloc(context, device, NULL, NULL, sizeof back, (void **)&shared));
    OK(urMemBufferCreate(context, UR_MEM_FLAG_READ_WRITE, sizeof back, NULL, &buffer));
    OK(urEnqueueUSMFill(queue, shared, sizeof seven, &seven, sizeof back, 0, NULL, &filled));
    OK(urEnqueueMemBufferWrite(queue, buffer, false, 0, sizeof back, shared, 1, &filled, &written));
    OK(urUSMFree(context, shared));
    OK(urEnqueueMemBufferRead(queue, buffer, true, 0, sizeof back, back, 1, &written, NULL));
    CHECK(back[0] == 7 && back[3] == 7);
    OK(urEventRelease(filled));
    OK(urEventRelease(written));
    OK(urMemRelease(buffer));
}

/* Each way in which the release can launch: the double's `store` writes a value to an address. */
static void launch_kernels(void) {
    const char ptx[] = ".version 7.0\n.entry store(.param .u64 to, .param .u32 value) { ret; }";
    size_t bytes = sizeof ptx, one = 1;
    ur_program_handle_t program;
    ur_kernel_handle_t kernel;
    uint32_t *place, value = 0;
    OK(urProgramCreateWithBinary(context, 1, &device, &bytes, &(const uint8_t *){(void *)ptx}, NULL,
                                 &program));
#if RELEASE >= 20260
    ur_kernel_launch_ext_properties_t plain = {UR_STRUCTURE_TYPE_KERNEL_LAUNCH_EXT_PROPERTIES};
    ur_kernel_launch_ext_properties_t unknown = {plain.stype, NULL, 1u << 20};
    OK(urProgramBuildExp(program, 1, &device, 0, ""));
#else
    OK(urProgramBuildExp(program, 1, &device, ""));
#endif
    OK(urKernelCreate(program, "store", &kernel));
    OK(urUSMHostAlloc(context, NULL, NULL, sizeof value, (void **)&place));
#if RELEASE < 20262
    value = 41;
    OK(urKernelSetArgPointer(kernel, 0, NULL, place));
    OK(urKernelSetArgValue(kernel, 1, sizeof value, NULL, &value));
#if RELEASE >= 20260
    GIVES(INVALID_ENUMERATION,
          urEnqueueKernelLaunch(queue, kernel, 1, NULL, &one, NULL, &unknown, 0, NULL, NULL));
    OK(urEnqueueKernelLaunch(queue, kernel, 1, NULL, &one, NULL, &plain, 0, NULL, NULL));
#else
    OK(urEnqueueKernelLaunch(queue, kernel, 1, NULL, &one, NULL, 0, NULL, 0, NULL, NULL));
#endif
    OK(urQueueFinish(queue));
    CHECK(*place == 41);
#endif
#if RELEASE >= 20260
    value = 42;
    const ur_structure_type_t stype = UR_STRUCTURE_TYPE_EXP_KERNEL_ARG_PROPERTIES;
    ur_exp_kernel_arg_properties_t args[] = {
        {stype, NULL, UR_EXP_KERNEL_ARG_TYPE_POINTER, 0, sizeof place, {.pointer = place}},
        {stype, NULL, UR_EXP_KERNEL_ARG_TYPE_VALUE, 1, sizeof value, {.value = &value}},
    };
    GIVES(INVALID_ENUMERATION, urEnqueueKernelLaunchWithArgsExp(queue, kernel, 1, NULL, &one, NULL,
                                                                2, args, &unknown, 0, NULL, NULL));
    OK(urEnqueueKernelLaunchWithArgsExp(queue, kernel, 1, NULL, &one, NULL, 2, args, &plain, 0, NULL,
                                        NULL));
    OK(urQueueFinish(queue));
    CHECK(*place == 42);
#endif
    OK(urUSMFree(context, place));
    OK(urKernelRelease(kernel));
    OK(urProgramRelease(program));
}

static void meet_what_is_unsupported(bool gpu) {
    ur_bool_t images = !gpu;
    OK(urDeviceGetInfo(device, UR_DEVICE_INFO_IMAGE_SUPPORT, sizeof images, &images, NULL));
    CHECK(images == gpu);
#if RELEASE >= 20261
    /* Another release has this number for a query that we answer. */
    GIVES(UNSUPPORTED_ENUMERATION,
          urDeviceGetInfo(device, UR_DEVICE_INFO_XE_STACK_COUNT, 0, NULL, &(size_t){0}));
#endif
    GIVES(UNSUPPORTED_FEATURE, urBindlessImagesFreeMappedLinearMemoryExp(context, device, &images));
    CHECK(strstr(last_error(), "urBindlessImagesFreeMappedLinearMemoryExp"));
    GIVES(UNSUPPORTED_FEATURE, urMemoryExportFreeExportableMemoryExp(context, device, &images));
    CHECK(strstr(last_error(), "urMemoryExportFreeExportableMemoryExp"));
}

/* A failure names the function of ours that the call reached. */
#define REACHES(function, ...) \
    CHECK(function(__VA_ARGS__) != UR_RESULT_SUCCESS && \
          strstr(last_error(), #function) == last_error())

/* These lie behind slots that differ between the layouts. */
static void reach_the_right_functions(void) {
    if (getenv("UR_ENABLE_LAYERS")) return; /* The validation layer would answer first. */
    REACHES(urProgramCreateWithBinary, context, 0, NULL, NULL, NULL, NULL, NULL);
    REACHES(urKernelCreateWithNativeHandle, 0, context, NULL, NULL, NULL);
    REACHES(urSamplerCreate, context, NULL, NULL);
    REACHES(urEnqueueUSMFreeExp, queue, NULL, NULL, 1, NULL, NULL);
    REACHES(urEnqueueCommandBufferExp, queue, NULL, 0, NULL, NULL);
    REACHES(urUSMContextMemcpyExp, context, NULL, NULL, 1);
    REACHES(urUSMReleaseExp, context, NULL);
    REACHES(urCommandBufferCreateExp, context, device, NULL, NULL);
    REACHES(urUsmP2PPeerAccessGetInfoExp, device, NULL, 0, 0, NULL, NULL);
    REACHES(urVirtualMemGetInfo, context, NULL, 0, 0, 0, NULL, NULL);
#if RELEASE >= 20260
    REACHES(urProgramLinkExp, context, 0, NULL, 0, 0, NULL, NULL, NULL);
    REACHES(urEnqueueKernelLaunchWithArgsExp, queue, NULL, 1, NULL, NULL, NULL, 0, NULL, NULL, 0,
            NULL, NULL);
#else
    REACHES(urProgramLinkExp, context, 0, NULL, 0, NULL, NULL, NULL);
    REACHES(urEnqueueKernelLaunch, queue, NULL, 1, NULL, NULL, NULL, 0, NULL, 0, NULL, NULL);
#endif
}

/* The calls that name no device, in a context of both GPUs. */
static void pass_over_a_busy_gpu(void) {
    ur_platform_handle_t platform;
    ur_device_handle_t gpus[2];
    void *memory;
    OK(urPlatformGet(adapter, 1, &platform, NULL));
    OK(urDeviceGet(platform, UR_DEVICE_TYPE_GPU, 2, gpus, NULL));
    OK(urContextCreate(2, gpus, NULL, &context));
    double_refuse_next_open();
    OK(urUSMHostAlloc(context, NULL, NULL, 64, &memory));
    OK(urUSMFree(context, memory));

    size_t bytes = 0;
    double_refuse_next_open();
    OK(urVirtualMemGranularityGetInfo(context, NULL, 1, UR_VIRTUAL_MEM_GRANULARITY_INFO_MINIMUM,
                                      sizeof bytes, &bytes, NULL));
    CHECK(bytes > 0);

    ur_native_handle_t native;
    ur_queue_handle_t imported;
    ur_context_handle_t second, again;
    OK(urQueueCreate(context, gpus[1], NULL, &queue));
    OK(urQueueGetNativeHandle(queue, NULL, &native));
    OK(urQueueCreateWithNativeHandle(native, context, NULL, NULL, &imported));
    OK(urQueueRelease(imported));
    OK(urContextCreate(1, &gpus[1], NULL, &second));
    OK(urContextGetNativeHandle(second, &native));
    OK(urContextCreateWithNativeHandle(native, adapter, 0, NULL, NULL, &again));
    OK(urContextCreateWithNativeHandle(native, adapter, 2, gpus, NULL, &again));
    CHECK(double_references(0) == 0 && double_references(1) > 0);
}

#if RELEASE >= 20260
static void finish_slowly(void *flag) { usleep(100000), *(atomic_int *)flag = 0; }
#endif

/* As a static destructor does: after main, and after the thread's own storage has gone. It is set
 * before the GPU is opened, and so runs after the handlers of what the driver loads for that. */
static void release_at_exit(void) {
    CHECK(!unfinished);
    OK(urEnqueueEventsWait(queue, 1, &kept, NULL));
    GIVES(INVALID_EVENT_WAIT_LIST, urEnqueueEventsWait(queue, 1, NULL, NULL));
    OK(urQueueRelease(queue));
    OK(urContextRelease(context));
    OK(urEventWait(1, &kept));
    CHECK(calls == 0);
    OK(urEventRelease(kept));
    CHECK(calls == 1);
    OK(urAdapterRelease(adapter));
    OK(urLoaderTearDown());
    puts("passed");
}

int main(int argc, char **argv) {
    CHECK(argc > 1);
    ur_result_t started = urLoaderInit(0, NULL);
    if (!strcmp(argv[1], "no-adapter")) {
        if (started == UR_RESULT_SUCCESS && !urAdapterGet(0, NULL, &(uint32_t){0})) find_adapter();
        CHECK(!adapter);
        return puts("passed") < 0;
    }
    OK(started);
    uint32_t adapters = find_adapter(), platforms = 9;
    CHECK(adapter);
    OK(urPlatformGet(adapter, 0, NULL, &platforms));
    if (!strcmp(argv[1], "no-platform")) {
        CHECK(platforms == 0);
        return puts("passed") < 0;
    }
    if (!strcmp(argv[1], "busy")) {
        pass_over_a_busy_gpu();
        return puts("passed") < 0;
    }
    CHECK(argc == 3 && adapters >= (uint32_t)atoi(argv[2]) && platforms == 1);
    atexit(release_at_exit);
    bool gpu = !strcmp(argv[1], "gpu");
    open_queue(gpu ? UR_DEVICE_TYPE_GPU : UR_DEVICE_TYPE_CPU);
    if (gpu) launch_kernels();
    if (!strcmp(argv[1], "throw")) ignore_exception(call_library);
    order_commands();
    move_memory();
    meet_what_is_unsupported(gpu);
    reach_the_right_functions();
#if RELEASE >= 20260
    unfinished = gpu;
    if (gpu) OK(urEnqueueHostTaskExp(queue, finish_slowly, &unfinished, NULL, 0, NULL, NULL));
#endif
    OK(urEnqueueEventsWait(queue, 0, NULL, &kept));
    return 0;
}
