// Launches the kernels that the arguments name, in turn, and prints how long one launch of each takes.
//   narrow, wide     the first takes longer, and the second has far more work
//   first, second    are alike, for two processes
#include <cstdio>
#include <cstring>

#define KERNEL extern "C" __global__ void

__device__ __forceinline__ void iterate(float* data, int steps, float factor) {
  float x = data[threadIdx.x];
  for (int i = 0; i < steps; i++) x = x * factor + 1;
  data[threadIdx.x] = x;
}

KERNEL narrow(float* data) { iterate(data, 100000, 0.5f); }
KERNEL wide(float* data) { iterate(data, 5000, 0.5f); }
KERNEL first(float* data) { iterate(data, 40000, 0.25f); }
KERNEL second(float* data) { iterate(data, 40000, 0.75f); }

const struct {
  const char* name;
  void (*kernel)(float*);
  int blocks, launches;
} KERNELS[] = {{"narrow", narrow, 4, 50}, {"wide", wide, 1056, 50},
               {"first", first, 2112, 500}, {"second", second, 2112, 500}};

int main(int argc, char** argv) {
  float* data;
  cudaMalloc(&data, 128 * sizeof *data);
  cudaEvent_t start, end;
  cudaEventCreate(&start), cudaEventCreate(&end);
  for (int word = 1; word < argc; word++)
    for (auto& it : KERNELS) {
      if (strcmp(it.name, argv[word])) continue;
      it.kernel<<<it.blocks, 128>>>(data);
      cudaEventRecord(start);
      for (int i = 1; i < it.launches; i++) it.kernel<<<it.blocks, 128>>>(data);
      cudaEventRecord(end);
      cudaEventSynchronize(end);
      float ms;
      cudaEventElapsedTime(&ms, start, end);
      printf("%s %.0f ns\n", it.name, 1e6 * ms / (it.launches - 1));
    }
  return cudaDeviceSynchronize() != cudaSuccess;
}
