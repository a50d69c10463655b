//! CUPTI's SASS metrics: it patches each kernel to count for every instruction.

use std::ffi::{CStr, CString, c_char};

use super::driver::{Context, Handle};
use super::host::{self, call};
use crate::common::cupti::{self, Error, bindings};
use crate::common::recording::gpu::InstructionCounts;

bindings! {
    library CUPTI, headers ["cupti_sass_metrics.h"];
    constants { CUPTI_SASS_METRICS_OUTPUT_GRANULARITY_GPU: u8 = 0; }
    structs {
        CUpti_SassMetrics_MetricDetails {
            metricId: u64, pMetricName: *const c_char, pMetricDescription: *const c_char,
        }
        CUpti_SassMetrics_Config { metricId: u64, outputGranularity: u8 }
        CUpti_SassMetrics_InstanceValue { metricId: u64, value: u64 }
    }
    params {
        CUpti_SassMetrics_GetProperties_Params {
            pChipName: *const c_char,
            pMetricName: *const c_char,
            metric: CUpti_SassMetrics_MetricDetails,
        } => cuptiSassMetricsGetProperties
        CUpti_SassMetricsSetConfig_Params {
            numOfMetricConfig: usize, pConfigs: *mut CUpti_SassMetrics_Config, deviceIndex: u32,
        } => cuptiSassMetricsSetConfig
        CUpti_SassMetricsEnable_Params { ctx: Handle, enableLazyPatching: u8 } => cuptiSassMetricsEnable
        CUpti_SassMetricsDisable_Params { ctx: Handle, numOfDroppedRecords: usize } => cuptiSassMetricsDisable
        CUpti_SassMetricsGetDataProperties_Params {
            ctx: Handle, numOfPatchedInstructionRecords: usize, numOfInstances: usize,
        } => cuptiSassMetricsGetDataProperties
        CUpti_SassMetrics_Data {
            cubinCrc: u32,
            functionIndex: u32,
            functionName: *const c_char,
            pcOffset: u32,
            pInstanceValues: *mut CUpti_SassMetrics_InstanceValue,
        }
        CUpti_SassMetricsFlushData_Params {
            ctx: Handle,
            numOfPatchedInstructionRecords: usize,
            numOfInstances: usize,
            pMetricsData: *mut CUpti_SassMetrics_Data,
        }: numOfInstances => cuptiSassMetricsFlushData
    }
}

type Field = fn(&mut InstructionCounts) -> &mut u64;

/// Each metric, and where its value goes. Only the first is indispensable.
const METRICS: [(&CStr, Field); 8] = [
    (c"smsp__sass_inst_executed", |counts| &mut counts.warps),
    (c"smsp__sass_thread_inst_executed", |counts| {
        &mut counts.threads
    }),
    (c"smsp__sass_branch_targets_threads_uniform", |counts| {
        &mut counts.uniform_branches
    }),
    (c"smsp__sass_branch_targets_threads_divergent", |counts| {
        &mut counts.divergent_branches
    }),
    (c"smsp__sass_sectors_mem_global", |counts| {
        &mut counts.sectors
    }),
    (c"smsp__sass_sectors_mem_global_ideal", |counts| {
        &mut counts.ideal_sectors
    }),
    (
        c"smsp__sass_l1tex_pipe_lsu_wavefronts_mem_shared",
        |counts| &mut counts.shared_wavefronts,
    ),
    (
        c"smsp__sass_l1tex_pipe_lsu_wavefronts_mem_shared_ideal",
        |counts| &mut counts.ideal_shared_wavefronts,
    ),
];

/// The counts of one instruction.
pub struct Record<'a> {
    pub cubin_crc: u32,
    /// Only this tells a cubin's functions apart: CUPTI gives them all the same index.
    pub symbol: &'a CStr,
    pub offset: u32,
    pub counts: InstructionCounts,
}

/// The metrics that are set on a device.
#[derive(Clone)]
pub struct Metrics(Vec<(u64, Field)>);

impl Metrics {
    /// Chooses the device's metrics. It can be done only once.
    pub fn configure(device: u32, executions_only: bool) -> Result<Self, Error> {
        let chip = CString::new(host::chip_name(device)?).unwrap_or_default();
        let mut found = METRICS.iter().map(|&(name, field)| {
            let (chip, name) = (chip.as_ptr(), name.as_ptr());
            // SAFETY: both names end with a NUL.
            let params = unsafe {
                call!(cuptiSassMetricsGetProperties, pChipName: chip, pMetricName: name)
            }?;
            Ok((params.metric.metricId, field))
        });
        let mut metrics = Vec::from_iter(found.next().transpose()?);
        if !executions_only {
            metrics.extend(found.flatten());
        }
        // The finer granularities are faster, but their sums are wrong.
        let config = |&(id, _): &(u64, Field)| CUpti_SassMetrics_Config {
            metricId: id,
            outputGranularity: CUPTI_SASS_METRICS_OUTPUT_GRANULARITY_GPU,
        };
        let mut configs: Vec<_> = metrics.iter().map(config).collect();
        // SAFETY: the parameters describe the vector.
        unsafe {
            call!(
                cuptiSassMetricsSetConfig, numOfMetricConfig: configs.len(),
                pConfigs: configs.as_mut_ptr(), deviceIndex: device,
            )
        }?;
        Ok(Metrics(metrics))
    }

    /// Hands over the counts since the last time. The context must be idle.
    pub fn flush(&self, context: Context, mut visit: impl FnMut(Record)) -> Result<(), Error> {
        let ctx = context.handle;
        // SAFETY: the parameters are valid for the call.
        let sizes = unsafe { call!(cuptiSassMetricsGetDataProperties, ctx: ctx) }?;
        let (count, instances) = (sizes.numOfPatchedInstructionRecords, sizes.numOfInstances);
        if count == 0 || instances == 0 {
            return Ok(());
        }
        let mut values = vec![CUpti_SassMetrics_InstanceValue::default(); count * instances];
        let record = |own: &mut [_]| CUpti_SassMetrics_Data {
            pInstanceValues: own.as_mut_ptr(),
            ..Default::default()
        };
        let mut records: Vec<_> = values.chunks_mut(instances).map(record).collect();
        // SAFETY: there is room for that many records, each with that many values.
        unsafe {
            call!(
                cuptiSassMetricsFlushData, ctx: ctx, numOfPatchedInstructionRecords: count,
                numOfInstances: instances, pMetricsData: records.as_mut_ptr(),
            )
        }?;
        let filled = records.iter().zip(values.chunks(instances));
        for (record, values) in filled.filter(|it| !it.0.functionName.is_null()) {
            visit(Record {
                cubin_crc: record.cubinCrc,
                // SAFETY: the name is there, and lives until the metrics are disabled.
                symbol: unsafe { CStr::from_ptr(record.functionName) },
                offset: record.pcOffset,
                counts: self.counts(values),
            });
        }
        Ok(())
    }

    fn counts(&self, values: &[CUpti_SassMetrics_InstanceValue]) -> InstructionCounts {
        let mut counts = InstructionCounts::default();
        for value in values {
            if let Some((_, field)) = self.0.iter().find(|metric| metric.0 == value.metricId) {
                *field(&mut counts) += value.value;
            }
        }
        counts
    }
}

/// From here on, each kernel is patched as it is first launched.
pub fn enable(context: Context) -> Result<(), Error> {
    // SAFETY: the parameters are valid for the call.
    unsafe { call!(cuptiSassMetricsEnable, ctx: context.handle, enableLazyPatching: 1) }.map(drop)
}

pub fn disable(context: Context) -> Result<(), Error> {
    // SAFETY: the parameters are valid for the call.
    unsafe { call!(cuptiSassMetricsDisable, ctx: context.handle) }.map(drop)
}
