// Graphs and kernels that patching can break. The first argument names the scenario. It exits with
// 1 if anything fails or runs the wrong number of times.
#include <cooperative_groups.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>

#define CHECK(call) \
  if (cudaError_t error = (call)) exit((printf("line %d: %s\n", __LINE__, cudaGetErrorString(error)), 1))

__managed__ int runs, rounds;
__device__ volatile int flags[2];
__device__ float sink;
static cudaStream_t stream, second;

__device__ void spend() {
  float value = threadIdx.x;
  for (int i = 0; i < 20000; i++) value = value * 1.0001f + 1;
  if (value == 0) sink = value;
  if (threadIdx.x + blockIdx.x == 0) atomicAdd(&runs, 1);
}
__global__ void work() { spend(); }
__global__ void other() { spend(), sink = 1; }
__global__ void again(cudaGraphConditionalHandle handle) { cudaGraphSetConditional(handle, ++rounds % 10); }
__global__ void scheduler(cudaGraphExec_t graph) { cudaGraphLaunch(graph, cudaStreamGraphFireAndForget); }
__global__ void clustered(unsigned size) {
  if (cooperative_groups::this_cluster().num_blocks() == size) spend();
}
// Waits 10 s at most for the other side.
template <int SIDE>
__global__ void meet() {
  flags[SIDE] = 1;
  for (long long start = clock64(); clock64() - start < 20'000'000'000;)
    if (flags[1 - SIDE]) return (void)atomicAdd(&runs, 1);
}

template <class Launches>
static cudaGraph_t capture(Launches launches) {
  cudaGraph_t graph;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  launches();
  CHECK(cudaStreamEndCapture(stream, &graph));
  return graph;
}

static cudaGraph_t graph_of(void (*kernel)()) {
  return capture([=] { kernel<<<64, 64, 0, stream>>>(); });
}

static cudaGraphExec_t instantiate(cudaGraph_t graph, unsigned flags = 0) {
  cudaGraphExec_t executable;
  CHECK(cudaGraphInstantiate(&executable, graph, flags));
  return executable;
}

static void launch(cudaGraphExec_t executable, int times) {
  while (times--) CHECK(cudaGraphLaunch(executable, stream));
  CHECK(cudaStreamSynchronize(stream));
}

// Each launch runs `work` 10 times.
static cudaGraphExec_t loop() {
  cudaGraph_t graph, body;
  cudaGraphNode_t node;
  cudaGraphNodeParams params = {cudaGraphNodeTypeConditional};
  CHECK(cudaGraphCreate(&graph, 0));
  CHECK(cudaGraphConditionalHandleCreate(&params.conditional.handle, graph, 1, cudaGraphCondAssignDefault));
  params.conditional.type = cudaGraphCondTypeWhile, params.conditional.size = 1;
  CHECK(cudaGraphAddNode(&node, graph, nullptr, nullptr, 0, &params));
  CHECK(cudaStreamBeginCaptureToGraph(stream, params.conditional.phGraph_out[0], 0, 0, 0, cudaStreamCaptureModeGlobal));
  work<<<64, 64, 0, stream>>>();
  again<<<1, 1, 0, stream>>>(params.conditional.handle);
  CHECK(cudaStreamEndCapture(stream, &body));
  return instantiate(graph);
}

static void launch_cluster(unsigned size) {
  cudaLaunchAttribute shape = {cudaLaunchAttributeClusterDimension};
  shape.val.clusterDim = {size, 1, 1};
  cudaLaunchConfig_t config = {64, 64, 0, stream, &shape, 1};
  CHECK(cudaLaunchKernelEx(&config, clustered, size));
}

// Returns how many runs to expect.
static int play(const std::string& scenario) {
  if (scenario == "loop") return launch(loop(), 20), 200;
  if (scenario == "warm-loop") return work<<<64, 64, 0, stream>>>(), launch(loop(), 20), 201;
  if (scenario == "late-loop") {
    auto executable = loop();
    other<<<64, 64, 0, stream>>>(), launch(executable, 1), work<<<64, 64, 0, stream>>>(), launch(executable, 1);
    return 22;
  }
  if (scenario == "changes") {
    cudaGraph_t graph = graph_of(work);
    cudaGraphNode_t kernel, child;
    size_t one = 1;
    CHECK(cudaGraphGetNodes(graph, &kernel, &one));
    CHECK(cudaGraphAddChildGraphNode(&child, graph, &kernel, 1, graph_of(work)));
    auto executable = instantiate(graph);
    launch(executable, 2);
    cudaGraphNodeParams params = {cudaGraphNodeTypeKernel};
    params.kernel.func = (void*)other, params.kernel.gridDim = params.kernel.blockDim = dim3(64);
    CHECK(cudaGraphExecNodeSetParams(executable, kernel, &params));
    launch(executable, 3);
    CHECK(cudaGraphExecChildGraphNodeSetParams(executable, child, graph_of(other)));
    return launch(executable, 5), 20;
  }
  if (scenario == "device") {
    auto inner = instantiate(graph_of(work), cudaGraphInstantiateFlagDeviceLaunch);
    CHECK(cudaGraphUpload(inner, stream));
    auto outer = instantiate(capture([=] { scheduler<<<1, 1, 0, stream>>>(inner); }), cudaGraphInstantiateFlagDeviceLaunch);
    return launch(outer, 5), work<<<64, 64, 0, stream>>>(), launch(outer, 5), 11;
  }
  if (scenario == "clusters" || scenario == "two-clusters") {
    launch(instantiate(capture([&] { launch_cluster(2), launch_cluster(scenario == "clusters" ? 2 : 4); })), 5);
    return launch_cluster(8), 11;
  }
  // With a graph before and after, and the second side on this thread or another.
  auto executable = instantiate(capture([] { work<<<64, 64, 0, stream>>>(), launch_cluster(2); }));
  cudaFuncAttributes loaded;
  CHECK(cudaFuncGetAttributes(&loaded, meet<1>));
  launch(executable, 2);
  meet<0><<<1, 1, 0, stream>>>();
  auto answer = [] { meet<1><<<1, 1, 0, second>>>(); };
  scenario == "handshake" ? answer() : std::thread(answer).join();
  return launch(executable, 3), 12;
}

int main(int, char** argv) {
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  CHECK(cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking));
  int expected = play(argv[1]);
  CHECK(cudaDeviceSynchronize());
  printf("%d runs of %d\n", runs, expected);
  return runs != expected;
}
