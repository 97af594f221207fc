// The test kernels. cpu.rs and double.rs have the same ones. Each ends in bounded time.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

struct Gate { u32 open, reached, gave_up, patience_ms; };
struct Triple { u32 x, y, z; };

__device__ u64 item() { return (u64)blockIdx.x * blockDim.x + threadIdx.x; }

#ifdef __HIP__
// The counter runs at 100 MHz on most of AMD's GPUs, and at 25 on some.
__device__ u64 now_ns() { return 10 * (u64)wall_clock64(); }
__device__ void double_half(u16 &bits) { bits = __builtin_bit_cast(u16, (_Float16)(2 * __builtin_bit_cast(_Float16, bits))); }
#define __trap __builtin_trap
#else
__device__ u64 now_ns() {
    u64 ns;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
    return ns;
}
__device__ void double_half(u16 &bits) { asm("add.f16 %0, %0, %0;" : "+h"(bits)); }
#endif

// With a null `src`, adds in place.
extern "C" __global__ void add(u32 *dst, const u32 *src, u32 value, u32 n) {
    if (item() < n) dst[item()] = (src ? src : dst)[item()] + value;
}

// One work-item waits for the host, and then does all of `add`.
extern "C" __global__ void gated_add(volatile Gate *gate, u32 *dst, const u32 *src, u32 value, u32 n) {
    u64 end_ns = now_ns() + gate->patience_ms * 1000000ull;
    gate->reached = 1;
    __threadfence_system();
    while (!gate->open) {
        if (now_ns() > end_ns) {
            gate->gave_up = 1;
            break;
        }
    }
    __threadfence_system();
    for (u32 i = 0; i < n; i++) dst[i] = (src ? src : dst)[i] + value;
}

// Steps taken in another order give another result.
extern "C" __global__ void step(u32 *state, u32 k) { *state = *state * 31 + k; }

extern "C" __global__ void saxpy(float a, const float *x, float *y, u32 n) {
    if (item() < n) y[item()] += a * x[item()];
}

extern "C" __global__ void double_f16(u16 *values, u32 n) {
    if (item() < n) double_half(values[item()]);
}

// Counts the visits to each cell of a box, and reports the grid and the block.
__device__ void visit_from(u32 *visits, Triple *shape, Triple box, Triple offset) {
    u64 x = item(), y = blockIdx.y * blockDim.y + threadIdx.y, z = blockIdx.z * blockDim.z + threadIdx.z;
    if (x + y + z == 0) {
        shape[0] = {gridDim.x, gridDim.y, gridDim.z};
        shape[1] = {blockDim.x, blockDim.y, blockDim.z};
    }
    x += offset.x, y += offset.y, z += offset.z;
    if (x < box.x && y < box.y && z < box.z) atomicAdd(&visits[(z * box.y + y) * box.x + x], 1);
}

extern "C" __global__ void visit(u32 *visits, Triple *shape, Triple box) {
    visit_from(visits, shape, box, {0, 0, 0});
}

extern "C" __global__ void visit_with_offset(u32 *visits, Triple *shape, Triple box, Triple offset) {
    visit_from(visits, shape, box, offset);
}

// Reverses each group's values through the last elements of `scratch`, which has `len`, while it
// fills the `pad_len` bytes of `pad`.
extern "C" __global__ void reverse(u64 *values, u32 pad, u32 pad_len, u32 scratch, u32 len) {
    extern __shared__ __align__(16) u8 local[];
    u64 *last = (u64 *)(local + scratch) + len - 1;
    *(last - threadIdx.x) = values[item()];
    __syncthreads();
    for (u32 i = threadIdx.x; i < pad_len; i += blockDim.x) local[pad + i] = 0xff;
    __syncthreads();
    values[item()] = *(last - (blockDim.x - 1 - threadIdx.x));
}

// Parameters whose alignments force padding between them.
extern "C" __global__ void echo(u8 a, double b, u16 c, Triple d, u64 *out, u8 e) {
    u64 all[] = {a, (u64)__double_as_longlong(b), c, d.x, d.y, d.z, e};
    for (int i = 0; i < 7; i++) out[i] = all[i];
}

// Adds the sum of 80 values to each item's own. It wants more than the 64 registers that it may have.
extern "C" __global__ void __launch_bounds__(1024, 1) hungry(u32 *sums, const volatile u32 *values) {
    u32 held[80];
#pragma unroll
    for (int i = 0; i < 80; i++) held[i] = values[i];
#pragma unroll
    for (int i = 79; i >= 0; i--) ((volatile u32 *)sums)[item()] += held[i];
}

extern "C" __global__ void fault() { __trap(); }
