// The kernels that the studies time. PAIRS and BARRIER_FIRST are given when they are compiled.

extern "C" __global__ void add(const float* a, const float* b, float* sum) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  sum[i] = a[i] + b[i];
}

// Reads four floats, applies PAIRS multiply-adds to each, and writes them.
extern "C" __global__ void stream(const float4* in, float4* out, float factor, float term) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  float4 x = in[i];
  if (BARRIER_FIRST) __syncthreads();
#pragma unroll 64
  for (int pair = 0; pair < PAIRS; pair++) {
    x.x = x.x * factor + term, x.y = x.y * factor + term;
    x.z = x.z * factor + term, x.w = x.w * factor + term;
  }
  asm volatile("" : "+f"(x.x), "+f"(x.y), "+f"(x.z), "+f"(x.w));  // keeps the arithmetic here
  if (!BARRIER_FIRST) __syncthreads();
  out[i] = x;
}

// One chain of multiply-adds. It waits on itself, so a block takes as long alone as in company.
extern "C" __global__ void chain(float* out, float factor, float term) {
  float x = 0;
#pragma unroll 64
  for (int pair = 0; pair < PAIRS; pair++) x = x * factor + term;
  out[blockIdx.x * blockDim.x + threadIdx.x] = x;
}
