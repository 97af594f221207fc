// The kernels of the tests of textures.

enum Kind { D1, D2, D3, LAYERS_1D, LAYERS_2D, CUBE, FETCH, GATHER, INTEGERS };

// A layer is in z. A level is in w, or a negative number for a read that names none.
extern "C" __global__ void sample(cudaTextureObject_t t, unsigned kind, const float4 *places, float4 *out) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    float x = places[i].x, y = places[i].y, z = places[i].z, w = places[i].w;
    switch (kind) {
    case D1: out[i] = w < 0 ? tex1D<float4>(t, x) : tex1DLod<float4>(t, x, w); break;
    case D2: out[i] = w < 0 ? tex2D<float4>(t, x, y) : tex2DLod<float4>(t, x, y, w); break;
    case D3: out[i] = w < 0 ? tex3D<float4>(t, x, y, z) : tex3DLod<float4>(t, x, y, z, w); break;
    case LAYERS_1D: out[i] = w < 0 ? tex1DLayered<float4>(t, x, z) : tex1DLayeredLod<float4>(t, x, z, w); break;
    case LAYERS_2D: out[i] = w < 0 ? tex2DLayered<float4>(t, x, y, z) : tex2DLayeredLod<float4>(t, x, y, z, w); break;
    case CUBE: out[i] = w < 0 ? texCubemap<float4>(t, x, y, z) : texCubemapLod<float4>(t, x, y, z, w); break;
    case FETCH: out[i] = tex1Dfetch<float4>(t, x); break;
    case GATHER: out[i] = tex2Dgather<float4>(t, x, y, 1); break;
    case INTEGERS: {
        int4 v = tex2D<int4>(t, x, y);
        out[i] = make_float4(v.x, v.y, v.z, v.w);
    }
    }
}

// The first row of a 2D texture of words.
extern "C" __global__ void first_row(cudaTextureObject_t t, unsigned *out) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    out[i] = tex2D<unsigned>(t, i, 0);
}

// The same through a surface.
extern "C" __global__ void load_row(cudaSurfaceObject_t s, unsigned *out) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    out[i] = surf2Dread<unsigned>(s, 4 * i, 0);
}

// Triples each word and adds its index. The launch has a work-item for each.
extern "C" __global__ void bump(cudaSurfaceObject_t s, unsigned kind) {
    unsigned x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    unsigned z = blockIdx.z * blockDim.z + threadIdx.z;
    unsigned i = x + gridDim.x * blockDim.x * (y + gridDim.y * blockDim.y * z);
    x *= 4;
    switch (kind) {
    case D1: surf1Dwrite(3 * surf1Dread<unsigned>(s, x) + i, s, x); break;
    case D2: surf2Dwrite(3 * surf2Dread<unsigned>(s, x, y) + i, s, x, y); break;
    case D3: surf3Dwrite(3 * surf3Dread<unsigned>(s, x, y, z) + i, s, x, y, z); break;
    case LAYERS_1D: surf1DLayeredwrite(3 * surf1DLayeredread<unsigned>(s, x, z) + i, s, x, z); break;
    case LAYERS_2D: surf2DLayeredwrite(3 * surf2DLayeredread<unsigned>(s, x, y, z) + i, s, x, y, z); break;
    case CUBE: surfCubemapwrite(3 * surfCubemapread<unsigned>(s, x, y, z) + i, s, x, y, z); break;
    }
}
