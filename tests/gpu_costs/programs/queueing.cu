// Kernels whose stalls show far from their cause. That line carries a tag, `// cause: KERNEL`, and
// a line that only suffers from it carries `// victim: KERNEL`.
#include <cstdio>
#include <initializer_list>

#define KERNEL extern "C" __global__ void
constexpr int BLOCKS = 264, THREADS = 512, WORDS = 1 << 24;

// Fifteen warps wait for the sixteenth, and get through the arithmetic after the barrier meanwhile.
KERNEL late_barrier(float* data, cudaTextureObject_t, int n) {
  __shared__ volatile float cells[THREADS];
  cells[threadIdx.x] = 0;
  float x = threadIdx.x;
#pragma unroll 1
  for (int i = 0; i < n / 4; i++) {  // victim: late_barrier
#pragma unroll 1
    for (int k = threadIdx.x < 32 ? 64 : 0; k > 0; k--) x = fmaf(x, x, 0.25f);
    float y = cells[threadIdx.x];
    __syncthreads();  // cause: late_barrier
#pragma unroll
    for (int k = 0; k < 24; k++) x = fmaf(x, y, 0.5f);
  }
  data[threadIdx.x] = x;
}

// Each thread multiplies 8 values by 8. One line reads the same words for many threads, and the
// other has 2-way conflicts. Most of the time is the arithmetic's.
KERNEL outer_product(float* data, cudaTextureObject_t, int n) {
  __shared__ float4 left[8][64], right[8][32];
  left[threadIdx.x / 64][threadIdx.x % 64] = right[threadIdx.x / 64][threadIdx.x % 32] = {};
  float sums[8][8] = {};
#pragma unroll 1
  for (int i = 0; i < n / 8; i++) {
    __syncthreads();
#pragma unroll
    for (int k = 0; k < 8; k++) {
      float4 *l = left[k] + threadIdx.x / 16 * 2, *r = right[k] + threadIdx.x % 16 * 2;
      float4 a[2] = {l[0], l[1]};  // victim: outer_product
      float4 b[2] = {r[0], r[1]};  // cause: outer_product
#pragma unroll
      for (int j = 0; j < 64; j++) sums[j / 8][j % 8] += ((float*)a)[j / 8] * ((float*)b)[j % 8];
    }
  }
#pragma unroll
  for (int j = 0; j < 64; j++) data[j * THREADS + threadIdx.x] = sums[j / 8][j % 8];
}

// In the next two, one access takes many times the work of each of the four after it.
KERNEL shared_queue(float* data, cudaTextureObject_t, int n) {
  __shared__ volatile float tile[4 * THREADS];
#pragma unroll 1
  for (int i = 0; i < n / 2; i++) {
    tile[threadIdx.x % 32 * 32] = i;  // cause: shared_queue
#pragma unroll
    for (int k = 0; k < 4; k++) tile[k * THREADS + threadIdx.x] = i;  // victim: shared_queue
  }
}

KERNEL global_queue(float* data, cudaTextureObject_t, int n) {
  float* own = data + blockIdx.x * 32 * THREADS;
#pragma unroll 1
  for (int i = 0; i < n / 16; i++) {
    __stcg(own + threadIdx.x * 32 + i % 32, i);  // cause: global_queue
#pragma unroll
    for (int k = 0; k < 4; k++) __stcg((char*)own + k * THREADS + threadIdx.x, i);  // victim: global_queue
  }
}

KERNEL texture_queue(float* data, cudaTextureObject_t texture, int n) {
  float x = 0;
#pragma unroll 8
  for (int i = 0; i < n / 8; i++) {
    x += tex1Dfetch<float>(texture, threadIdx.x * 32 + i);
#pragma unroll
    for (int k = 0; k < 4; k++) x += tex1Dfetch<float>(texture, i + k * 64);
  }
  data[threadIdx.x] = x;
}

// Shuffles go through the same queue as shared memory.
KERNEL special_queue(float* data, cudaTextureObject_t, int n) {
  __shared__ volatile float tile[THREADS];
  float x[16];
  for (int k = 0; k < 16; k++) x[k] = data[k * THREADS + threadIdx.x];
#pragma unroll 1
  for (int i = 0; i < n / 4; i++) {
#pragma unroll
    for (int k = 0; k < 16; k++) x[k] = __shfl_xor_sync(~0u, x[k], 1);  // cause: special_queue
    tile[threadIdx.x] = i;  // victim: special_queue
  }
  for (int k = 0; k < 16; k++) data[k * THREADS + threadIdx.x] = x[k];
}

int main() {
  float* data;
  cudaMalloc(&data, WORDS * sizeof *data);
  cudaMemset(data, 0, WORDS * sizeof *data);
  cudaResourceDesc resource{cudaResourceTypeLinear};
  resource.res.linear = {data, cudaCreateChannelDesc<float>(), WORDS * sizeof *data};
  cudaTextureDesc reading{};
  cudaTextureObject_t texture;
  cudaCreateTextureObject(&texture, &resource, &reading, nullptr);
  for (int repeats = 10; repeats > 0; repeats--)
    for (auto kernel : {late_barrier, outer_product, shared_queue, global_queue, texture_queue, special_queue})
      kernel<<<BLOCKS, THREADS>>>(data, texture, 512);
  cudaError_t error = cudaDeviceSynchronize();
  puts(cudaGetErrorString(error));
  return error != cudaSuccess;
}
