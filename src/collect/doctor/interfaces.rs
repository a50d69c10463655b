//! Turns each of CUPTI's interfaces on and off again, on one GPU.

use std::ffi::{CString, c_char};

use super::driver::{self, Context};
use crate::collect::cupti_host::{self, call};
use crate::common::cupti::pm_sampling::*;
use crate::common::cupti::{self, Error, bindings};
use crate::recording::probes::{Attempt, Device, Obstacle, Refusal};

bindings! {
    library CUPTI,
    headers [
        "cupti.h", "cupti_profiler_target.h", "cupti_pcsampling.h", "cupti_sass_metrics.h",
        "cupti_range_profiler.h"
    ];
    constants {
        CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL: u32 = 10;
        CUPTI_PROFILER_RANGE_PROFILING: u32 = 0;
        CUPTI_PROFILER_PC_SAMPLING: u32 = 1;
        CUPTI_PROFILER_SASS_METRICS: u32 = 2;
        CUPTI_PROFILER_PM_SAMPLING: u32 = 3;
        CUPTI_PROFILER_CONFIGURATION_UNSUPPORTED: u32 = 1;
        CUPTI_PROFILER_CONFIGURATION_DISABLED: u32 = 2;
    }
    structs {
        CUpti_SassMetrics_MetricDetails {
            metricId: u64, pMetricName: *const c_char, pMetricDescription: *const c_char,
        }
        CUpti_SassMetrics_Config { metricId: u64, outputGranularity: u8 }
    }
    params {
        CUpti_Profiler_DeviceSupported_Params {
            cuDevice: u32, isSupported: u32, architecture: u32, sli: u32, vGpu: u32,
            confidentialCompute: u32, cmp: u32, wsl: u32, api: u32,
        }
        CUpti_PCSamplingEnableParams { ctx: usize }
        CUpti_PCSamplingDisableParams { ctx: usize }
        CUpti_SassMetrics_GetProperties_Params {
            pChipName: *const c_char, pMetricName: *const c_char,
            metric: CUpti_SassMetrics_MetricDetails,
        }
        CUpti_SassMetricsSetConfig_Params {
            numOfMetricConfig: usize, pConfigs: *mut CUpti_SassMetrics_Config, deviceIndex: u32,
        }
        CUpti_SassMetricsUnsetConfig_Params { deviceIndex: u32 }
        CUpti_SassMetricsEnable_Params { ctx: usize, enableLazyPatching: u8 }
        CUpti_SassMetricsDisable_Params { ctx: usize, numOfDroppedRecords: usize }
        CUpti_RangeProfiler_Enable_Params { ctx: usize, pRangeProfilerObject: usize }
        CUpti_RangeProfiler_Disable_Params { pRangeProfilerObject: usize }
    }
    functions {
        cuptiGetVersion(version: *mut u32);
        cuptiActivityEnable(kind: u32);
        cuptiActivityDisable(kind: u32);
        cuptiProfilerDeviceSupported(params: *mut CUpti_Profiler_DeviceSupported_Params);
        cuptiPCSamplingEnable(params: *mut CUpti_PCSamplingEnableParams);
        cuptiPCSamplingDisable(params: *mut CUpti_PCSamplingDisableParams);
        cuptiSassMetricsGetProperties(params: *mut CUpti_SassMetrics_GetProperties_Params);
        cuptiSassMetricsSetConfig(params: *mut CUpti_SassMetricsSetConfig_Params);
        cuptiSassMetricsUnsetConfig(params: *mut CUpti_SassMetricsUnsetConfig_Params);
        cuptiSassMetricsEnable(params: *mut CUpti_SassMetricsEnable_Params);
        cuptiSassMetricsDisable(params: *mut CUpti_SassMetricsDisable_Params);
        cuptiRangeProfilerEnable(params: *mut CUpti_RangeProfiler_Enable_Params);
        cuptiRangeProfilerDisable(params: *mut CUpti_RangeProfiler_Disable_Params);
    }
}

/// The loader has made the same call, so it succeeds.
pub(crate) fn cupti_version() -> u32 {
    let mut version = 0;
    // SAFETY: the pointer is valid for the call.
    let _ = unsafe { cuptiGetVersion(&mut version) };
    version
}

pub(crate) fn try_all(device: driver::Device) -> Device {
    let context = device.context();
    let attempt = |api: Option<u32>, interface: fn(&Context) -> Result<(), Error>| -> Attempt {
        let outcome = context.as_ref().map_err(|error| *error).and_then(interface);
        outcome.map_err(|error| Refusal {
            error: error.to_string(),
            code: error.status.filter(|_| context.is_ok()),
            obstacles: api
                .and_then(|api| obstacles(device, api).ok())
                .unwrap_or_default(),
        })
    };
    Device {
        name: device.name().unwrap_or_else(|_| "This GPU".to_owned()),
        compute_capability: device.compute_capability().unwrap_or_default(),
        // Before any profiler, since they make the timer finer.
        timer_step_ns: context
            .as_ref()
            .ok()
            .and_then(|context| timer_step_ns(context).ok()),
        pc_sampling: attempt(Some(CUPTI_PROFILER_PC_SAMPLING), pc_sampling),
        sass_metrics: attempt(Some(CUPTI_PROFILER_SASS_METRICS), sass_metrics),
        range_profiler: attempt(Some(CUPTI_PROFILER_RANGE_PROFILING), range_profiler),
        pm_sampling: attempt(Some(CUPTI_PROFILER_PM_SAMPLING), pm_sampling),
        trace: attempt(None, trace),
    }
}

fn timer_step_ns(context: &Context) -> anyhow::Result<u64> {
    let module = context.load(include_str!("global_timer.ptx"))?;
    let result = context.allocate(1)?;
    context.launch(module, "timer_step", 1, &[result.0])?;
    Ok(context.read(result)?)
}

fn obstacles(device: driver::Device, api: u32) -> Result<Vec<Obstacle>, Error> {
    // SAFETY: the parameters hold no pointers.
    let support = unsafe { call!(cuptiProfilerDeviceSupported, cuDevice: device.0, api: api) }?;
    let levels = [
        (support.architecture, Obstacle::Architecture),
        (support.sli, Obstacle::Sli),
        (support.vGpu, Obstacle::VirtualGpu),
        (support.confidentialCompute, Obstacle::ConfidentialCompute),
        (support.cmp, Obstacle::MiningCard),
        (support.wsl, Obstacle::Wsl),
    ];
    let bad = [
        CUPTI_PROFILER_CONFIGURATION_UNSUPPORTED,
        CUPTI_PROFILER_CONFIGURATION_DISABLED,
    ];
    let found = levels.into_iter().filter(|(level, _)| bad.contains(level));
    Ok(found.map(|(_, obstacle)| obstacle).collect())
}

fn trace(_context: &Context) -> Result<(), Error> {
    // SAFETY: the calls take no pointers, and no kernel runs between them.
    unsafe {
        cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)?;
        cuptiActivityDisable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)
    }
}

fn pc_sampling(context: &Context) -> Result<(), Error> {
    // SAFETY: the context is alive.
    unsafe {
        call!(cuptiPCSamplingEnable, ctx: context.handle)?;
        let _ = call!(cuptiPCSamplingDisable, ctx: context.handle);
    }
    Ok(())
}

fn sass_metrics(context: &Context) -> Result<(), Error> {
    let (device, handle) = (context.device.0, context.handle);
    let chip = CString::new(cupti_host::chip_name(device)?).unwrap_or_default();
    // SAFETY: the names, the one configuration and the context are alive.
    unsafe {
        let (chip, metric) = (chip.as_ptr(), c"smsp__sass_inst_executed".as_ptr());
        let found = call!(cuptiSassMetricsGetProperties, pChipName: chip, pMetricName: metric)?;
        let mut config = CUpti_SassMetrics_Config {
            metricId: found.metric.metricId,
            ..Default::default()
        };
        let at = &raw mut config;
        call!(cuptiSassMetricsSetConfig, numOfMetricConfig: 1, pConfigs: at, deviceIndex: device)?;
        let enabled = call!(cuptiSassMetricsEnable, ctx: handle, enableLazyPatching: 1);
        let _ = call!(cuptiSassMetricsDisable, ctx: handle);
        let _ = call!(cuptiSassMetricsUnsetConfig, deviceIndex: device);
        enabled.map(drop)
    }
}

fn range_profiler(context: &Context) -> Result<(), Error> {
    cupti_host::counter_availability(context.handle)?;
    // SAFETY: the context is alive, and the object is the one that was just made.
    unsafe {
        let enabled = call!(cuptiRangeProfilerEnable, ctx: context.handle)?;
        let object = enabled.pRangeProfilerObject;
        let _ = call!(cuptiRangeProfilerDisable, pRangeProfilerObject: object);
    }
    Ok(())
}

fn pm_sampling(context: &Context) -> Result<(), Error> {
    cupti_host::initialize()?;
    availability(context.device.0)?;
    // SAFETY: the object is the one that was just made.
    unsafe {
        let enabled = call!(cuptiPmSamplingEnable, deviceIndex: context.device.0 as usize)?;
        let _ = call!(cuptiPmSamplingDisable, pPmSamplingObject: enabled.pPmSamplingObject);
    }
    Ok(())
}
