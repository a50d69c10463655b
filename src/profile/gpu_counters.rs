//! The GPU's hardware counters for each launch, and its activities.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::gpu::{DeviceFunction, Launch};
use crate::recording::bulk;
pub use crate::recording::gpu_counters::{
    ApiCall, CudaProcess, Detail, Memory, Scope, Total, Transfer, calibration,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuCounters {
    pub processes: Vec<MeasuredProcess>,
    /// What `nvprof` was asked for. Empty in a calibration run.
    pub scopes: Vec<Scope>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MeasuredProcess {
    pub process: CudaProcess,
    /// Product names, by CUDA's ordinal.
    pub devices: BTreeMap<u32, String>,
    /// The counters that were asked for and that a device does not have, by ordinal.
    pub lacking: BTreeMap<u32, BTreeSet<String>>,
    pub kernels: Vec<DeviceFunction>,
    /// In their order, each with its counters.
    pub launches: Vec<Launch>,
}

impl MeasuredProcess {
    /// The mangled name of a launch's kernel.
    pub(crate) fn symbol(&self, launch: &Launch) -> &str {
        let kernel = self.kernels.get(launch.kernel as usize);
        kernel.map_or("?", |kernel| &kernel.symbol)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuTrace {
    pub processes: Vec<ProcessTrace>,
    /// How much was kept of the GPU's work.
    pub gpu: Detail,
    /// How much was kept of the API calls.
    pub api: Detail,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProcessTrace {
    pub process: CudaProcess,
    /// Product names, by CUDA's ordinal.
    pub devices: BTreeMap<u32, String>,
    /// Kernels' names are mangled.
    pub names: Vec<String>,
    pub totals: Vec<Total>,
    /// Sorted by start. Empty unless [`GpuTrace::gpu`] is [`Detail::Each`].
    #[serde(with = "bulk")]
    pub launches: Vec<Launch>,
    /// Likewise.
    #[serde(with = "bulk")]
    pub transfers: Vec<Transfer>,
    /// Sorted by start. Empty unless [`GpuTrace::api`] is [`Detail::Each`].
    #[serde(with = "bulk")]
    pub calls: Vec<ApiCall>,
}

impl ProcessTrace {
    /// The name of a launch's kernel, a transfer, a call or a total.
    pub(crate) fn name(&self, index: u32) -> &str {
        self.names.get(index as usize).map_or("?", String::as_str)
    }
}
