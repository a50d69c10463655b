//! What was observed of a run's kernels: samples in a timing run, counts in a counting run.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{FunctionId, Site};
pub use crate::recording::gpu::{Geometry, GpuDevice, InstructionCounts, Resources, Starts};
use crate::units::Nanos;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuTiming {
    pub devices: Vec<GpuDevice>,
    pub kernels: Vec<KernelLaunches>,
    /// The names that [`PcSamples::reason`] indexes, such as `selected` and `long_scoreboard`.
    pub reasons: Vec<String>,
    /// Parts of the run, each with one period. There are at most a few dozen, however long it is.
    pub windows: Vec<SampleWindow>,
    /// The first launches, for a timeline.
    pub timeline: Vec<TimelineEntry>,
}

/// The launches of one kernel with one geometry, on one device, inside the same NVTX ranges.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KernelLaunches {
    /// `None` when its cubin was not seen.
    pub function: Option<FunctionId>,
    /// Demangled.
    pub name: String,
    /// An index into the run's devices.
    pub device: u32,
    pub geometry: Geometry,
    pub resources: Option<Resources>,
    /// Outermost first.
    pub nvtx_ranges: Vec<String>,
    pub launches: u64,
    /// The sum over the launches. Only a timing run knows it.
    pub duration: Option<Nanos>,
    /// The part of `duration` for which samples are missing, as after an overflow. Sampled time
    /// must be scaled by `duration ÷ (duration − unsampled)` to stand for all the launches.
    #[serde(default)]
    pub unsampled: Nanos,
    /// From the start of the run. Unlike the timeline, they cover all of it.
    #[serde(default)]
    pub starts: Option<Starts>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SampleWindow {
    /// An index into the run's devices.
    pub device: u32,
    /// SM cycles between two samples of one SM.
    pub period_cycles: u64,
    /// Sorted by site. The `_not_issued` subsets are left out.
    pub samples: Vec<PcSamples>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PcSamples {
    pub site: Site,
    pub reason: u16,
    pub count: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimelineEntry {
    /// An index into [`GpuTiming::kernels`].
    pub kernel: u32,
    pub stream: u32,
    /// From the start of the run.
    pub start: Nanos,
    pub duration: Nanos,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuCounts {
    pub devices: Vec<GpuDevice>,
    pub kernels: Vec<KernelLaunches>,
    pub instructions: BTreeMap<Site, InstructionCounts>,
}
