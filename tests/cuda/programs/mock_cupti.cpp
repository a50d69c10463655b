// CUPTI's half of the mock.
#include <cupti_profiler_target.h>
#include <cupti_sass_metrics.h>
#include <cupti_target.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "mock.h"

namespace {
const char* REASONS[] = {"smsp__pcsamp_sample_count", "smsp__pcsamp_warps_issue_stalled_selected",
                         "smsp__pcsamp_warps_issue_stalled_wait", "smsp__pcsamp_warps_issue_stalled_wait_not_issued"};

struct State {
  std::recursive_mutex lock;
  CUpti_CallbackFunc subscriber;
  std::set<std::pair<int, uint32_t>> enabled;
  std::set<int> domains;
  long launches;

  CUpti_BuffersCallbackRequestFunc request;
  CUpti_BuffersCallbackCompleteFunc complete;
  CUpti_TimestampCallbackFunc clock;
  bool tracing;
  std::vector<CUpti_ActivityKernel9> records;

  bool sampler_enabled, switchable, sampling, overflowed, stopped_safely;
  uint32_t period, decoder_sleep_ms;
  std::set<uint32_t> reasons;
  CUpti_PCSamplingData* last;
  std::map<CUfunction, uint64_t> samples;

  bool counting;
  std::vector<uint64_t> metrics;
  std::map<CUfunction, uint64_t> warps;
};
// Never destroyed, since the agent calls in from an exit handler.
State& the = *new State{};

// CUPTI's CRC and its index of a function ignore names, so `twined` has those of `wanted`.
std::string without_names(std::string text) {
  for (size_t at = 0; (at = text.find("twined", at)) != text.npos;) text.replace(at, 6, "wanted");
  return text;
}

CUptiResult hand_over(CUpti_PCSamplingData* data) {
  data->totalNumPcs = data->totalSamples = 0;
  if (the.overflowed) return the.samples.clear(), CUPTI_ERROR_OUT_OF_MEMORY;
  for (auto [function, samples] : the.samples) {
    data->totalSamples += samples;
    for (uint32_t waiting : {0, 1}) {
      auto& pc = data->pPcData[data->totalNumPcs++];
      pc.cubinCrc = function->module->crc;
      pc.functionIndex = std::hash<std::string>()(without_names(function->name));
      pc.functionName = function->name.data();
      pc.pcOffset = 16 * waiting;
      pc.stallReasonCount = 0;
      for (uint32_t reason : the.reasons)
        if (reason == 0 || (reason > 1) == waiting)
          pc.stallReason[pc.stallReasonCount++] = {reason, uint32_t(samples / 4 * (waiting ? 3 : 1))};
    }
  }
  the.samples.clear();
  return CUPTI_SUCCESS;
}
}  // namespace

uint64_t crc_of(const void* bytes, size_t size) {
  return std::hash<std::string>()(without_names({(const char*)bytes, size}));
}

void notify(CUpti_CallbackDomain domain, uint32_t id, const void* data) {
  the.lock.lock();
  bool wanted = the.enabled.count({domain, id});
  the.lock.unlock();
  if (wanted) the.subscriber(nullptr, domain, id, data);
  if (domain == CUPTI_CB_DOMAIN_RESOURCE && id == CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING) the.counting = false;
}

void execute(Work& work, uint32_t correlation) {
  std::lock_guard guard(the.lock);
  long launch = the.launches++;
  count_over_time(work);
  if (work.standing == Work::NEW) work.standing = the.sampler_enabled ? Work::KNOWN : Work::HIDDEN;
  bool seen = work.standing != Work::HIDDEN && launch != setting("MOCK_UNSAMPLED");
  if (the.sampling && seen) the.samples[work.function] += work.blocks * SM_CYCLES_PER_BLOCK >> the.period;
  the.overflowed |= the.sampling && launch == setting("MOCK_OVERFLOW");
  bool patched = launch == 0 || the.domains.count(CUPTI_CB_DOMAIN_RESOURCE);
  if (the.counting && patched && !the.tracing) the.warps[work.function] += work.blocks * work.threads / 32;
  if (!the.tracing || launch == setting("MOCK_DROP_RECORD")) return;
  CUpti_ActivityKernel9 record{CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL};
  record.start = the.clock();
  record.end = record.start + std::max(1000L, setting("MOCK_LAUNCH_NS"));
  if (setting("MOCK_FAULT") == 1) record.start = record.end = 0;
  record.gridX = work.blocks, record.blockX = work.threads;
  record.gridY = record.gridZ = record.blockY = record.blockZ = 1;
  record.correlationId = correlation;
  record.name = work.function->name.c_str();
  the.records.push_back(record);
  if (the.records.size() == 1000) cuptiActivityFlushAll(0);
}

bool mock_has_overflowed() {
  std::lock_guard guard(the.lock);
  return the.overflowed;
}

bool mock_reports_every_call() {
  std::lock_guard guard(the.lock);
  return the.enabled.count({CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuMemAlloc_v2});
}

bool mock_stopped_safely() {
  std::lock_guard guard(the.lock);
  return the.stopped_safely;
}

unsigned mock_decoder_sleep_ms() {
  std::lock_guard guard(the.lock);
  return the.decoder_sleep_ms;
}

unsigned mock_period() {
  std::lock_guard guard(the.lock);
  return the.period;
}

MOCK(cuptiGetVersion, (uint32_t* version), *version = CUPTI_API_VERSION)
MOCK(cuptiSubscribe, (CUpti_SubscriberHandle*, CUpti_CallbackFunc callback, void*), the.subscriber = callback)
MOCK(cuptiEnableCallback, (uint32_t on, CUpti_SubscriberHandle, CUpti_CallbackDomain domain, uint32_t id),
     if (on) the.enabled.insert({domain, id}); else the.enabled.erase({domain, id}))
MOCK(cuptiEnableDomain, (uint32_t, CUpti_SubscriberHandle, CUpti_CallbackDomain domain), the.domains.insert(domain);
     for (uint32_t id = 0; id < CUPTI_DRIVER_TRACE_CBID_SIZE; id++) the.enabled.insert({domain, id}))
MOCK(cuptiGetDeviceId, (CUcontext, uint32_t* device), *device = 0)
MOCK(cuptiGetCubinCrc, (CUpti_GetCubinCrcParams* p), p->cubinCrc = crc_of(p->cubin, p->cubinSize))

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain, uint32_t id, const char** name) {
#define NAMED(function) \
  if (id == CUPTI_DRIVER_TRACE_CBID_##function) return *name = #function, CUPTI_SUCCESS;
  NAMED(cuCtxSynchronize) NAMED(cuProfilerStart) NAMED(cuProfilerStop) NAMED(cuModuleLoad) NAMED(cuModuleUnload)
  NAMED(cuLaunchKernel) NAMED(cuStreamBeginCapture_v2) NAMED(cuStreamEndCapture)
  NAMED(cuGraphInstantiateWithFlags) NAMED(cuGraphLaunch) NAMED(cuMemAlloc_v2)
  return CUPTI_ERROR_INVALID_PARAMETER;
}

MOCK(cuptiActivityRegisterCallbacks, (CUpti_BuffersCallbackRequestFunc request, CUpti_BuffersCallbackCompleteFunc complete),
     the.request = request, the.complete = complete)
MOCK(cuptiActivityRegisterTimestampCallback, (CUpti_TimestampCallbackFunc clock), the.clock = clock)
MOCK(cuptiActivityEnable, (CUpti_ActivityKind), the.tracing = true)
MOCK(cuptiActivityDisable, (CUpti_ActivityKind), the.tracing = false)
MOCK(cuptiActivityGetNumDroppedRecords, (CUcontext, uint32_t, size_t* dropped), *dropped = 0)
MOCK(cuptiActivityFlushAll, (uint32_t), {
  uint8_t* buffer;
  size_t size, most, valid = the.records.size() * sizeof the.records[0];
  the.request(&buffer, &size, &most);
  memcpy(buffer, the.records.data(), valid);
  the.records.clear();
  the.complete(nullptr, 0, buffer, size, valid);
})
CUptiResult cuptiActivityGetNextRecord(uint8_t* buffer, size_t valid, CUpti_Activity** record) {
  uint8_t* next = *record ? (uint8_t*)*record + sizeof the.records[0] : buffer;
  *record = (CUpti_Activity*)next;
  return next < buffer + valid ? CUPTI_SUCCESS : CUPTI_ERROR_MAX_LIMIT_REACHED;
}

MOCK(cuptiPCSamplingEnable, (CUpti_PCSamplingEnableParams*), REQUIRE(!the.sampler_enabled);
     the.sampler_enabled = true, the.overflowed = false)
MOCK(cuptiPCSamplingGetNumStallReasons, (CUpti_PCSamplingGetNumStallReasonsParams* p), *p->numStallReasons = 4)
MOCK(cuptiPCSamplingGetStallReasons, (CUpti_PCSamplingGetStallReasonsParams* p),
     for (int i = 0; i < 4; i++) p->stallReasonIndex[i] = i, strcpy(p->stallReasons[i], REASONS[i]))
MOCK(cuptiPCSamplingSetConfigurationAttribute, (CUpti_PCSamplingConfigurationInfoParams* p), {
  REQUIRE(the.sampler_enabled && !the.sampling);
  for (size_t i = 0; i < p->numAttributes; i++) {
    auto& data = p->pPCSamplingConfigurationInfo[i].attributeData;
    switch (p->pPCSamplingConfigurationInfo[i].attributeType) {
      case CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_PERIOD:
        the.period = data.samplingPeriodData.samplingPeriod;
        break;
      case CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_WORKER_THREAD_PERIODIC_SLEEP_SPAN:
        the.decoder_sleep_ms = data.workerThreadPeriodicSleepSpanData.workerThreadPeriodicSleepSpan;
        break;
      case CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_STALL_REASON:
        the.reasons = {data.stallReasonData.pStallReasonIndex,
                       data.stallReasonData.pStallReasonIndex + data.stallReasonData.stallReasonCount};
        break;
      case CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_DATA_BUFFER:
        the.last = (CUpti_PCSamplingData*)data.samplingDataBufferData.samplingDataBuffer;
        break;
      case CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_ENABLE_START_STOP_CONTROL:
        the.switchable = data.enableStartStopControlData.enableStartStopControl;
        the.sampling = !the.switchable;
        break;
      default:;
    }
  }
})
MOCK(cuptiPCSamplingStart, (CUpti_PCSamplingStartParams*), REQUIRE(the.sampler_enabled && !the.sampling); the.sampling = true)
MOCK(cuptiPCSamplingStop, (CUpti_PCSamplingStopParams*), REQUIRE(the.switchable && the.sampling);
     if (setting("MOCK_SIGNAL_AT_STOP") > 0) raise(setting("MOCK_SIGNAL_AT_STOP"));
     the.sampling = false, the.stopped_safely = mock_reports_every_call())
MOCK(cuptiPCSamplingGetData, (CUpti_PCSamplingGetDataParams* p), REQUIRE(the.sampler_enabled);
     return hand_over((CUpti_PCSamplingData*)p->pcSamplingData))
MOCK(cuptiPCSamplingDisable, (CUpti_PCSamplingDisableParams*), REQUIRE(the.sampler_enabled);
     the.sampler_enabled = the.sampling = false; if (the.last) return hand_over(the.last))

MOCK(cuptiProfilerInitialize, (CUpti_Profiler_Initialize_Params*), )
MOCK(cuptiDeviceGetChipName, (CUpti_Device_GetChipName_Params* p), p->pChipName = "GH100")
// Metric 1 counts warps and metric 32 threads, so a value is the metric's id times the warps.
MOCK(cuptiSassMetricsGetProperties, (CUpti_SassMetrics_GetProperties_Params* p), {
  std::string name = p->pMetricName;
  p->metric.metricId = name == "smsp__sass_inst_executed" ? 1 : name == "smsp__sass_thread_inst_executed" ? 32 : 0;
})
MOCK(cuptiSassMetricsSetConfig, (CUpti_SassMetricsSetConfig_Params* p), {
  REQUIRE(the.metrics.empty());
  for (size_t i = 0; i < p->numOfMetricConfig; i++) {
    REQUIRE(p->pConfigs[i].outputGranularity == CUPTI_SASS_METRICS_OUTPUT_GRANULARITY_GPU);
    the.metrics.push_back(p->pConfigs[i].metricId);
  }
})
MOCK(cuptiSassMetricsEnable, (CUpti_SassMetricsEnable_Params*), REQUIRE(!the.counting); the.counting = true)
MOCK(cuptiSassMetricsDisable, (CUpti_SassMetricsDisable_Params*), the.counting = false, the.warps.clear())
MOCK(cuptiSassMetricsGetDataProperties, (CUpti_SassMetricsGetDataProperties_Params* p),
     p->numOfPatchedInstructionRecords = 2 * the.warps.size(), p->numOfInstances = the.metrics.size())
MOCK(cuptiSassMetricsFlushData, (CUpti_SassMetricsFlushData_Params* p), {
  auto record = p->pMetricsData;
  for (auto [function, warps] : the.warps) {
    for (uint32_t offset : {0, 16}) {
      record->cubinCrc = function->module->crc;
      record->functionIndex = 0;
      record->functionName = function->name.c_str();
      record->pcOffset = offset;
      for (size_t i = 0; i < the.metrics.size(); i++) record->pInstanceValues[i] = {the.metrics[i], the.metrics[i] * warps};
      record++;
    }
  }
  the.warps.clear();
})
