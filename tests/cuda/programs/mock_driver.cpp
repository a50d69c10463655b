// The driver's half of the mock: one GPU, whose kernels end before their launch returns.
#include <dlfcn.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>

#include "mock.h"

static CUctx_st context;

// Runs `body` between the two callbacks of a call.
template <class Params, class Body>
static CUresult traced(uint32_t id, Params params, const char* symbol, Body body) {
  static std::atomic<uint32_t> correlation;
  CUresult result = CUDA_SUCCESS;
  CUpti_CallbackData data{CUPTI_API_ENTER, "", &params, &result, symbol, &context, 1, nullptr, ++correlation};
  notify(CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
  body(data.correlationId);
  data.callbackSite = CUPTI_API_EXIT;
  notify(CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
  return result;
}
#define TRACED(name, body, ...) \
  return traced(CUPTI_DRIVER_TRACE_CBID_##name, name##_params{__VA_ARGS__}, symbol, [&](uint32_t correlation) { body; })
#define TRACED_BARE(name) return traced(CUPTI_DRIVER_TRACE_CBID_##name, 0, nullptr, [](uint32_t) {})
#define GIVE(place, value) return *place = value, CUDA_SUCCESS
static const char* const symbol = nullptr;

static CUresult resource(uint32_t id, void* descriptor = nullptr) {
  CUpti_ResourceData data{&context, {}, descriptor};
  notify(CUPTI_CB_DOMAIN_RESOURCE, id, &data);
  return CUDA_SUCCESS;
}

static CUmodule load(const char* path) {
  auto module = new CUmod_st;
  FILE* file = fopen(path, "rb");
  for (int byte; (byte = getc(file)) != EOF;) module->cubin += char(byte);
  fclose(file);
  module->crc = crc_of(module->cubin.data(), module->cubin.size());
  CUpti_ModuleResourceData data{0, module->cubin.size(), module->cubin.data()};
  resource(CUPTI_CBID_RESOURCE_MODULE_LOADED, &data);
  return module;
}

CUresult cuInit(unsigned) {
  if (const char* path = getenv("CUDA_INJECTION64_PATH"))
    ((int (*)())dlsym(dlopen(path, RTLD_NOW), "InitializeInjection"))();
  return CUDA_SUCCESS;
}
CUresult cuDriverGetVersion(int* version) { GIVE(version, 13000); }
CUresult cuDevicePrimaryCtxRetain(CUcontext*, CUdevice) { return resource(CUPTI_CBID_RESOURCE_CONTEXT_CREATED); }
CUresult cuDevicePrimaryCtxReset(CUdevice) { return resource(CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING); }
CUresult cuCtxPushCurrent(CUcontext) { return CUDA_SUCCESS; }
CUresult cuCtxPopCurrent(CUcontext*) { return CUDA_SUCCESS; }
CUresult cuCtxSynchronize() { TRACED_BARE(cuCtxSynchronize); }
extern "C" CUresult cuProfilerStart() { TRACED_BARE(cuProfilerStart); }
extern "C" CUresult cuProfilerStop() { TRACED_BARE(cuProfilerStop); }

CUresult cuDeviceGetName(char* name, int size, CUdevice) { return snprintf(name, size, "Mock GPU"), CUDA_SUCCESS; }
CUresult cuDeviceGetPCIBusId(char* name, int size, CUdevice) { return snprintf(name, size, "mock"), CUDA_SUCCESS; }
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE: GIVE(value, 2000000);
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: GIVE(value, 132);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: GIVE(value, 9);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: GIVE(value, 0);
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR: GIVE(value, 32);
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: GIVE(value, 2048);
    default: GIVE(value, 65536);
  }
}
extern "C" int nvmlInit_v2() { return 0; }
extern "C" int nvmlDeviceGetHandleByPciBusId_v2(const char*, void**) { return 0; }
extern "C" int nvmlDeviceGetClockInfo(void*, int, unsigned* megahertz) { GIVE(megahertz, 1500); }

CUresult cuModuleLoad(CUmodule* module, const char* path) { TRACED(cuModuleLoad, *module = load(path), module, path); }
CUresult cuModuleUnload(CUmodule module) { TRACED(cuModuleUnload, , module); }
CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  GIVE(function, (new CUfunc_st{module, name}));
}
CUresult cuFuncGetModule(CUmodule* module, CUfunction function) { GIVE(module, function->module); }
CUresult cuFuncGetName(const char** name, CUfunction function) { GIVE(name, function->name.c_str()); }
CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction) {
  GIVE(value, attribute == CU_FUNC_ATTRIBUTE_NUM_REGS ? 24 : 0);
}

CUresult cuLaunchKernel(CUfunction f, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                        unsigned shared, CUstream stream, void** params, void** extra) {
  const char* symbol = f->name.c_str();
  Work work{f, gx, bx};
  auto run = [&](uint32_t correlation) {
    if (stream && stream->capture) stream->capture->nodes.push_back(new CUgraphNode_st{{f, gx, bx, Work::NEW}});
    else execute(work, correlation);
  };
  TRACED(cuLaunchKernel, run(correlation), f, gx, gy, gz, bx, by, bz, shared, stream, params, extra);
}

CUresult cuStreamCreate(CUstream* stream, unsigned) { GIVE(stream, new CUstream_st); }
CUresult cuStreamQuery(CUstream) { return CUDA_SUCCESS; }
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  GIVE(status, stream && stream->capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE);
}
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  TRACED(cuStreamBeginCapture_v2, stream->capture = new CUgraph_st, stream, mode);
}
CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  TRACED(cuStreamEndCapture, (*graph = stream->capture, stream->capture = nullptr), stream, graph);
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) {
  if (nodes) std::copy(graph->nodes.begin(), graph->nodes.end(), nodes);
  GIVE(count, graph->nodes.size());
}
CUresult cuGraphNodeGetType(CUgraphNode, CUgraphNodeType* type) { GIVE(type, CU_GRAPH_NODE_TYPE_KERNEL); }
CUresult cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS* params) {
  GIVE(params, (CUDA_KERNEL_NODE_PARAMS{node->function, node->blocks, 1, 1, node->threads, 1, 1}));
}
CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long flags) {
  *executable = new CUgraphExec_st;
  TRACED(cuGraphInstantiateWithFlags, for (auto node : graph->nodes)(*executable)->work.push_back(*node),
         executable, graph, flags);
}
CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  TRACED(cuGraphLaunch, for (auto& work : executable->work) execute(work, correlation), executable, stream);
}
