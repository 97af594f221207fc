// mix.ptx, for AMD's GPUs. The pause is 30 microseconds where the counter runs at 100 MHz.
extern "C" __global__ void mix(volatile unsigned char *dst, const volatile unsigned char *src, unsigned char salt) {
    unsigned char mixed = (3 * dst[threadIdx.x] + src[threadIdx.x]) ^ salt;
    if (salt >= 224)
        for (long long end = wall_clock64() + 3000; wall_clock64() < end;) {}
    dst[threadIdx.x] = mixed;
}
