//! Turns each of CUPTI's interfaces on and off again, on one GPU.

use crate::collect::cupti_host::{self, call};
use crate::common::cupti::driver::{self, Context};
use crate::common::cupti::pm_sampling::*;
use crate::common::cupti::sass_metrics::{self, Metrics};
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
    params {
        CUpti_Profiler_DeviceSupported_Params {
            cuDevice: u32, isSupported: u32, architecture: u32, sli: u32, vGpu: u32,
            confidentialCompute: u32, cmp: u32, wsl: u32, api: u32,
        } => cuptiProfilerDeviceSupported
        CUpti_PCSamplingEnableParams { ctx: usize } => cuptiPCSamplingEnable
        CUpti_PCSamplingDisableParams { ctx: usize } => cuptiPCSamplingDisable
        CUpti_SassMetricsUnsetConfig_Params { deviceIndex: u32 } => cuptiSassMetricsUnsetConfig
        CUpti_RangeProfiler_Enable_Params { ctx: usize, pRangeProfilerObject: usize }
            => cuptiRangeProfilerEnable
        CUpti_RangeProfiler_Disable_Params { pRangeProfilerObject: usize } => cuptiRangeProfilerDisable
    }
    functions {
        cuptiGetVersion(version: *mut u32);
        cuptiActivityEnable(kind: u32);
        cuptiActivityDisable(kind: u32);
    }
}

/// The loader has made the same call, so it succeeds.
pub(crate) fn cupti_version() -> u32 {
    let mut version = 0;
    // SAFETY: the pointer is valid for the call.
    let _ = unsafe { cuptiGetVersion(&mut version) };
    version
}

pub(crate) fn try_all(device: u32) -> Device {
    let context = Context::primary(device);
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
        name: driver::name(device).unwrap_or_else(|_| "This GPU".to_owned()),
        compute_capability: driver::compute_capability(device).unwrap_or_default(),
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

fn obstacles(device: u32, api: u32) -> Result<Vec<Obstacle>, Error> {
    // SAFETY: the parameters hold no pointers.
    let support = unsafe { call!(cuptiProfilerDeviceSupported, cuDevice: device, api: api) }?;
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
    Metrics::configure(context.device, true)?;
    let enabled = sass_metrics::enable(*context);
    let _ = sass_metrics::disable(*context);
    // SAFETY: the parameters hold no pointers.
    let _ = unsafe { call!(cuptiSassMetricsUnsetConfig, deviceIndex: context.device) };
    enabled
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
    availability(context.device)?;
    // SAFETY: the object is the one that was just made.
    unsafe {
        let enabled = call!(cuptiPmSamplingEnable, deviceIndex: context.device as usize)?;
        let _ = call!(cuptiPmSamplingDisable, pPmSamplingObject: enabled.pPmSamplingObject);
    }
    Ok(())
}
