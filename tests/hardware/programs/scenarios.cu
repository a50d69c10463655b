// The ways in which programs launch kernels and end. Usage: scenarios NAME [NUMBER]
// Each block has one warp, and the loops of `wanted` and `other` run ITERATIONS times in each.
#include <nvtx3/nvToolsExt.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>
#include <vector>

extern "C" cudaError_t cudaProfilerStart();
extern "C" cudaError_t cudaProfilerStop();

#define CHECK(call)                                                      \
  if (cudaError_t error = (call)) {                                      \
    printf("CUDA %s at line %d\n", cudaGetErrorString(error), __LINE__); \
    exit(1);                                                             \
  }

constexpr int BLOCKS = 64;
constexpr int ITERATIONS = 20000;
__device__ float sink;

__device__ __noinline__ float halve(float x) { return x * 0.5f; }

__device__ __forceinline__ float chain(int iterations) {
  float x = threadIdx.x;
#pragma unroll 1
  for (int i = 0; i < iterations; i++) asm volatile("ex2.approx.ftz.f32 %0,%0;" : "+f"(x));
  return x;
}

__global__ void wanted(int iterations) { sink = halve(chain(iterations)); }
__global__ void other(int iterations) { sink = chain(iterations); }
__global__ void empty() {}
__global__ void faulty(int* nowhere) { *nowhere = 1; }

static void launch(int times, cudaStream_t stream = 0) {
  while (times--) wanted<<<BLOCKS, 32, 0, stream>>>(ITERATIONS);
}

static cudaStream_t new_stream() {
  cudaStream_t stream;
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking))
  return stream;
}

// 4 threads with a stream each: 20 launches.
static void threads() {
  std::vector<std::thread> all;
  for (int i = 0; i < 4; i++) all.emplace_back([] { launch(5, new_stream()); });
  for (auto& thread : all) thread.join();
}

// 3 threads that each launch and wait `times`, while this one allocates, copies and frees.
// Every other launch of the first is in the range "step".
static void crowd(long times) {
  std::atomic<int> working{3};
  auto work = [&](bool has_ranges) {
    cudaStream_t stream = new_stream();
    for (long i = 0; i < times; i++) {
      if (has_ranges) nvtxRangePushA(i % 2 ? "step" : "pause");
      wanted<<<1056, 32, 0, stream>>>(ITERATIONS);
      if (has_ranges) nvtxRangePop();
      CHECK(cudaStreamSynchronize(stream))
    }
    working--;
  };
  std::thread all[] = {std::thread(work, true), std::thread(work, false), std::thread(work, false)};
  for (char bytes[4096] = {}, *copy; working;) {
    CHECK(cudaMalloc(&copy, sizeof bytes))
    CHECK(cudaMemcpy(copy, bytes, sizeof bytes, cudaMemcpyHostToDevice))
    CHECK(cudaFree(copy))
  }
  for (auto& thread : all) thread.join();
}

// Launches and waits until SIGTERM comes, in the midst of some call.
static void until_stopped() {
  launch(1);
  std::thread([] { usleep(500000), kill(getpid(), SIGTERM); }).detach();
  while (true) {
    launch(1);
    CHECK(cudaDeviceSynchronize())
  }
}

// A graph with 2 launches of `wanted` and one of `other`.
static cudaGraphExec_t capture(cudaStream_t stream) {
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal))
  launch(2, stream);
  other<<<BLOCKS, 32, 0, stream>>>(ITERATIONS);
  CHECK(cudaStreamEndCapture(stream, &graph))
  CHECK(cudaGraphInstantiate(&executable, graph))
  CHECK(cudaGraphDestroy(graph))
  return executable;
}

// That graph 10 times, after `warm_up` launches of it that come before cudaProfilerStart.
static void graph(long warm_up) {
  cudaStream_t stream = new_stream();
  cudaGraphExec_t executable = capture(stream);
  for (int i = 0; i < warm_up; i++) CHECK(cudaGraphLaunch(executable, stream))
  if (warm_up) CHECK(cudaProfilerStart())
  for (int i = 0; i < 10; i++) CHECK(cudaGraphLaunch(executable, stream))
}

// Next to no work the first time that it runs in a folder, and seconds of it from then on.
static void surge(bool in_graph) {
  if (fopen("ran", "wx")) return wanted<<<1, 32>>>(1);
  cudaStream_t stream = new_stream();
  cudaGraphExec_t executable = capture(stream);
  for (int i = 0; i < 2000; i++) {
    if (in_graph) CHECK(cudaGraphLaunch(executable, stream))
    if (!in_graph) launch(3, stream);
    CHECK(cudaStreamSynchronize(stream))
  }
}

// 10 steps, each with 2 launches of `wanted` inside a range and one of each kernel outside it.
static void ranges() {
  nvtxRangePushA("all");
  for (int i = 0; i < 10; i++) {
    launch(1);
    other<<<BLOCKS, 32>>>(ITERATIONS);
    nvtxRangePushA("step");
    launch(2);
    nvtxRangePop();
  }
  nvtxRangePop();
}

// 20 launches between cudaProfilerStart and cudaProfilerStop, and others around them.
static void warm_up() {
  launch(7);
  other<<<BLOCKS, 32>>>(ITERATIONS);
  CHECK(cudaProfilerStart())
  launch(20);
  CHECK(cudaProfilerStop())
  launch(3);
}

// Prints the time of a launch and the resident memory after each fifth of them.
static void many(long launches) {
  for (int part = 1; part <= 5; part++) {
    auto start = std::chrono::steady_clock::now();
    for (long i = 0; i < launches / 5; i++) empty<<<1, 32>>>();
    CHECK(cudaDeviceSynchronize())
    std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
    long pages = 0;
    FILE* file = fopen("/proc/self/statm", "r");
    if (fscanf(file, "%*d %ld", &pages) != 1) exit(1);
    fclose(file);
    printf("launch_us=%.3f resident_kb=%ld\n", time.count() / (launches / 5), pages * 4);
  }
}

int main(int argc, char** argv) {
  std::string name = argc > 1 ? argv[1] : "";
  long number = argc > 2 ? atol(argv[2]) : 0;
  if (name == "threads") threads();
  else if (name == "crowd") crowd(number);
  else if (name == "stopped") until_stopped();
  else if (name == "fault") launch(20), faulty<<<1, 1>>>(nullptr);
  else if (name == "graph") graph(number);
  else if (name == "surge") surge(number);
  else if (name == "ranges") ranges();
  else if (name == "warm-up") warm_up();
  else if (name == "many") many(number);
  else if (name == "one") wanted<<<1056, 32>>>(number);
  else if (name == "queued") while (number--) wanted<<<1056, 32>>>(ITERATIONS);
  else launch(name == "reset" || name == "child" ? 10 : 20);
  if (name != "unwaited") CHECK(cudaDeviceSynchronize())

  if (name == "reset") {
    CHECK(cudaDeviceReset())
    launch(10);
    CHECK(cudaDeviceReset())
  } else if (name == "child") {
    CHECK(cudaDeviceReset())
    if (fork() == 0) exit(0);
    if (fork() == 0) execl(argv[0], argv[0], "reset", nullptr);
    while (wait(nullptr) > 0) {}
  } else if (name == "_exit") {
    _exit(3);
  } else if (name == "signal") {
    usleep(300000);
    raise(number);
  }
}
