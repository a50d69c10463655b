// Kernels that launch a kernel or a graph from the device, and one that does neither.
extern "C" __global__ void child(int* out) { ++*out; }
__device__ __noinline__ void helper(int* out) { child<<<1, 1>>>(out); }
extern "C" __global__ void parent(int* out) { helper(out); }
extern "C" __global__ void scheduler(cudaGraphExec_t graph) { cudaGraphLaunch(graph, cudaStreamGraphTailLaunch); }
extern "C" __global__ void wanted(int* out) { --*out; }
