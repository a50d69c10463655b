// The mock's PM sampler. In real time it makes a sample at each interval, in which every counter
// is the number of warps launched. It keeps the habits of an H100:
//   - the first sample starts at 0, and is garbage
//   - the image also holds a part of the running sample, which is garbage if that is cleared
//   - the samples that wait when the image gets full lose their timestamps
// MOCK_OVERFLOW_SAMPLE=n makes the hardware's buffer overflow at sample n, which ends sampling.
#include <cupti_pmsampling.h>
#include <time.h>

#include "mock.h"

namespace {
constexpr double GARBAGE = 1e15;

struct Sample {
  uint64_t start, end;
  double value;
};

struct State {
  std::recursive_mutex lock;
  uint64_t origin, interval, next, first_stamped;
  std::map<uint64_t, double> warps;
  std::vector<Sample> image;
  size_t capacity;
  bool holds_part, lost_part;
};
State& the = *new State{};

uint64_t now() {
  timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1'000'000'000ull + time.tv_nsec;
}

uint64_t running_sample() { return (now() - the.origin) / the.interval; }

CUptiResult decode(CUpti_PmSampling_DecodeData_Params* p) {
  uint64_t running = running_sample();
  for (; the.next < running && the.image.size() < the.capacity; the.next++) {
    if (long(the.next) == setting("MOCK_OVERFLOW_SAMPLE")) return CUPTI_ERROR_OUT_OF_MEMORY;
    uint64_t start = the.origin + the.next * the.interval;
    Sample sample{start, start + the.interval, the.warps[the.next]};
    if (the.next == 0 || the.lost_part) sample.value = GARBAGE;
    if (the.next == 0) sample.start = 0;
    if (the.next < the.first_stamped) sample.start = sample.end = 0;
    the.image.push_back(sample);
    the.lost_part = false;
  }
  bool full = the.image.size() == the.capacity;
  the.holds_part = !full;
  if (full) the.first_stamped = running;
  p->decodeStopReason = full ? CUPTI_PM_SAMPLING_DECODE_STOP_REASON_COUNTER_DATA_FULL
                             : CUPTI_PM_SAMPLING_DECODE_STOP_REASON_END_OF_RECORDS;
  return CUPTI_SUCCESS;
}
}  // namespace

void count_over_time(const Work& work) {
  std::lock_guard guard(the.lock);
  if (the.origin) the.warps[running_sample()] += work.blocks * work.threads / 32;
}

MOCK(cuptiPmSamplingGetCounterAvailability, (CUpti_PmSampling_GetCounterAvailability_Params*), )
MOCK(cuptiPmSamplingEnable, (CUpti_PmSampling_Enable_Params*), {
  if (the.origin) unsetenv("MOCK_OVERFLOW_SAMPLE");
  the.warps.clear();
  the.next = the.first_stamped = the.holds_part = 0;
})
MOCK(cuptiPmSamplingSetConfig, (CUpti_PmSampling_SetConfig_Params* p), the.interval = p->samplingInterval)
MOCK(cuptiPmSamplingStart, (CUpti_PmSampling_Start_Params*), the.origin = now())
MOCK(cuptiPmSamplingDecodeData, (CUpti_PmSampling_DecodeData_Params* p), return decode(p))
MOCK(cuptiPmSamplingGetCounterDataSize, (CUpti_PmSampling_GetCounterDataSize_Params* p), the.capacity = p->maxSamples)
MOCK(cuptiPmSamplingCounterDataImageInitialize, (CUpti_PmSampling_CounterDataImage_Initialize_Params*), {
  the.image.clear();
  the.lost_part |= the.holds_part;
})
MOCK(cuptiPmSamplingGetCounterDataInfo, (CUpti_PmSampling_GetCounterDataInfo_Params* p), {
  p->numCompletedSamples = the.image.size();
  p->numPopulatedSamples = the.image.size() + the.holds_part;
})
MOCK(cuptiPmSamplingCounterDataGetSampleInfo, (CUpti_PmSampling_CounterData_GetSampleInfo_Params* p), {
  p->startTimestamp = the.image.at(p->sampleIndex).start;
  p->endTimestamp = the.image.at(p->sampleIndex).end;
})

MOCK(cuptiProfilerHostInitialize, (CUpti_Profiler_Host_Initialize_Params*), )
MOCK(cuptiProfilerHostConfigAddMetrics, (CUpti_Profiler_Host_ConfigAddMetrics_Params*), )
MOCK(cuptiProfilerHostGetConfigImageSize, (CUpti_Profiler_Host_GetConfigImageSize_Params*), )
MOCK(cuptiProfilerHostGetConfigImage, (CUpti_Profiler_Host_GetConfigImage_Params*), )
MOCK(cuptiProfilerHostGetNumOfPasses, (CUpti_Profiler_Host_GetNumOfPasses_Params* p), p->numOfPasses = 1)
MOCK(cuptiProfilerHostGetMetricProperties, (CUpti_Profiler_Host_GetMetricProperties_Params* p), p->pDimUnit = "warp")
MOCK(cuptiProfilerHostEvaluateToGpuValues, (CUpti_Profiler_Host_EvaluateToGpuValues_Params* p),
     if (!evaluate_range(p)) std::fill_n(p->pMetricValues, p->numMetrics, the.image.at(p->rangeIndex).value))
