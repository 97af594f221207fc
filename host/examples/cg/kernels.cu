// One iteration of conjugate gradients, with the diagonal as preconditioner. kernels.rs has the same
// kernels for the CPU. Sums are taken in a fixed order, so every way of launching gives the same bits.

constexpr unsigned BLOCK = 256;
constexpr double RUNNING = 0, CONVERGED = 1, BROKE_DOWN = 2;

#ifdef __HIP__
// A wavefront of 64 sums as two warps.
#define __shfl_down_sync(mask, value, step) __shfl_down(value, step, 32)
#endif

// Once `state` leaves RUNNING, no kernel changes anything.
struct Scalars { double state, iterations, rz, alpha, beta, rr_limit; };

// Gives the block's first item the sum of all items' values.
__device__ double2 block_sum(double2 value) {
    __shared__ double2 warps[BLOCK / 32];
    for (unsigned step = 16; step > 0; step /= 2) {
        value.x += __shfl_down_sync(~0u, value.x, step);
        value.y += __shfl_down_sync(~0u, value.y, step);
    }
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = value;
    __syncthreads();
    if (threadIdx.x == 0)
        for (unsigned warp = 1; warp < BLOCK / 32; warp++) value.x += warps[warp].x, value.y += warps[warp].y;
    return value;
}

__device__ double2 total(const double2 *sums, unsigned count) {
    double2 sum = {0, 0};
    for (unsigned i = threadIdx.x; i < count; i += BLOCK) sum.x += sums[i].x, sum.y += sums[i].y;
    return block_sum(sum);
}

// q = A p, and each block's part of p.q.
extern "C" __global__ void multiply(double *q, double2 *sums, const unsigned *starts, const unsigned *columns,
                                    const double *values, const double *p, const Scalars *s, unsigned n) {
    if (s->state != RUNNING) return;
    unsigned i = blockIdx.x * BLOCK + threadIdx.x;
    double2 part = {0, 0};
    if (i < n) {
        double row = 0;
        for (unsigned at = starts[i]; at < starts[i + 1]; at++) row += values[at] * p[columns[at]];
        q[i] = row;
        part.x = p[i] * row;
    }
    part = block_sum(part);
    if (threadIdx.x == 0) sums[blockIdx.x] = part;
}

extern "C" __global__ void find_alpha(Scalars *s, const double2 *sums, unsigned count) {
    if (s->state != RUNNING) return;
    double pq = total(sums, count).x;
    if (threadIdx.x != 0) return;
    if (pq > 0) s->alpha = s->rz / pq;
    else s->state = BROKE_DOWN;
}

// Moves x along p, and gives each block's parts of r.z and r.r, where z is r over the diagonal.
extern "C" __global__ void advance(double *x, double *r, double2 *sums, const double *p, const double *q,
                                   const double *diagonal, const Scalars *s, unsigned n) {
    if (s->state != RUNNING) return;
    unsigned i = blockIdx.x * BLOCK + threadIdx.x;
    double2 part = {0, 0};
    if (i < n) {
        x[i] += s->alpha * p[i];
        double residual = r[i] -= s->alpha * q[i];
        part = {residual * residual / diagonal[i], residual * residual};
    }
    part = block_sum(part);
    if (threadIdx.x == 0) sums[blockIdx.x] = part;
}

extern "C" __global__ void find_beta(Scalars *s, const double2 *sums, unsigned count) {
    if (s->state != RUNNING) return;
    double2 sum = total(sums, count);
    if (threadIdx.x != 0) return;
    s->beta = sum.x / s->rz;
    s->rz = sum.x;
    s->iterations += 1;
    if (sum.y <= s->rr_limit) s->state = CONVERGED;
}

// The next direction.
extern "C" __global__ void turn(double *p, const double *r, const double *diagonal, const Scalars *s, unsigned n) {
    unsigned i = blockIdx.x * BLOCK + threadIdx.x;
    if (s->state == RUNNING && i < n) p[i] = r[i] / diagonal[i] + s->beta * p[i];
}
