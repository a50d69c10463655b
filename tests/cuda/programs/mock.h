// The state that the mock's two halves share. It is one library that stands for both the driver
// and CUPTI, and that keeps the rules on which real CUPTI fails silently.
//
// Block b of a kernel runs SM_CYCLES_PER_BLOCK cycles: a quarter issuing at offset 0, and the rest
// waiting at offset 16. These variables inject faults:
//   MOCK_FAIL=function:status   that function of CUPTI fails, only the first time with MOCK_ONCE=1
//   MOCK_OVERFLOW=n             the sample buffer overflows in launch n
//   MOCK_DROP_RECORD=n          launch n gives no activity record
//   MOCK_SIGNAL_AT_STOP=n       the thread that stops the sampler gets that signal
//   MOCK_FAULT=1                a kernel has faulted, so no record has times
//   MOCK_LAUNCH_NS=n            each launch takes that long, and not a microsecond
//   MOCK_UNSAMPLED=n            launch n gives no samples
#pragma once
#include <cupti.h>
#include <cupti_pcsampling.h>

#include <cstdint>
#include <cstdlib>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

constexpr uint64_t SM_CYCLES_PER_BLOCK = 1 << 20;

struct CUmod_st {
  std::string cubin;
  uint64_t crc;
};
struct CUfunc_st {
  CUmodule module;
  std::string name;
};
struct Work {
  CUfunction function;
  unsigned blocks, threads;
  // A graph's kernel is sampled only if the sampler was enabled at the graph's first launch.
  enum { DIRECT, NEW, KNOWN, HIDDEN } standing = DIRECT;
};
struct CUgraphNode_st : Work {};
struct CUgraph_st {
  std::vector<CUgraphNode> nodes;
};
struct CUgraphExec_st {
  std::vector<Work> work;
};
struct CUstream_st {
  CUgraph capture = nullptr;
};
struct CUctx_st {};

uint64_t crc_of(const void* bytes, size_t size);
// Calls the subscriber, if it has enabled this callback.
void notify(CUpti_CallbackDomain domain, uint32_t id, const void* data);
// Has the GPU run one kernel.
void execute(Work& work, uint32_t correlation);
// Shows the PM sampler that kernel.
void count_over_time(const Work& work);

inline long setting(const char* name) { return getenv(name) ? atol(getenv(name)) : -1; }

inline CUptiResult injected(const std::string& function) {
  std::string fault = getenv("MOCK_FAIL") ? getenv("MOCK_FAIL") : "";
  bool hit = fault.rfind(function + ":", 0) == 0;
  static bool spent;
  if (hit && setting("MOCK_ONCE") == 1) hit = !spent, spent = true;
  return hit ? CUptiResult(atoi(&fault[function.size() + 1])) : CUPTI_SUCCESS;
}

// Defines a function of CUPTI that succeeds unless its body returns, or a fault is injected.
#define MOCK(name, parameters, ...)                           \
  CUptiResult name parameters {                               \
    std::lock_guard guard(the.lock);                          \
    if (CUptiResult fault = injected(#name)) return fault;    \
    __VA_ARGS__;                                              \
    return CUPTI_SUCCESS;                                     \
  }
#define REQUIRE(condition) \
  if (!(condition)) return CUPTI_ERROR_INVALID_OPERATION
