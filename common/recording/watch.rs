//! The frames of `watch`: counters read at intervals, and the kernels that ran meanwhile.
//!
//! cyclemap writes one file for the CPU, and the CUDA agent one for each process that uses a GPU.
//! Indices count within a file. Every instant is on `CLOCK_MONOTONIC`.

use serde::{Deserialize, Serialize};

use super::bulk;
use super::frames::Stream;
use super::gpu::Launch;
use crate::common::units::Nanos;
use crate::common::warning::Warning;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum WatchFrame {
    /// Comes before its samples.
    Source(Source),
    Samples(Samples),
    /// As the driver gives it. The first is number 0.
    KernelName(String),
    /// Their devices are numbered like [`Source::gpu`].
    Launches(#[serde(with = "bulk")] Vec<Launch>),
    Warning(Warning),
    /// The source with this id has delivered all its samples.
    Finished(u32),
}

impl Stream for WatchFrame {
    const NAME: &'static str = "watch";
}

/// Counters that are read together.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub id: u32,
    /// The GPU's number when all are visible. `None` is the CPU.
    pub gpu: Option<u32>,
    pub counters: Vec<Counter>,
    /// The names that the user asked for, which are computed from the counters. When it is
    /// empty, the counters are shown as they are.
    pub metrics: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Counter {
    pub name: String,
    pub unit: String,
}

/// For a GPU's ratio over a unit's active cycles, the counter of those cycles.
pub fn active_cycles(counter: &str) -> Option<String> {
    let ((unit, _), (_, rollup)) = counter.split_once("__").zip(counter.rsplit_once('.'))?;
    (rollup.ends_with("_active")).then(|| format!("{unit}__cycles_active.sum"))
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Samples {
    pub source: u32,
    /// Each sample's start and end.
    pub spans: Vec<(Nanos, Nanos)>,
    /// For each sample, each counter's value over it. NaN is not known.
    pub values: Vec<f64>,
}

/// What cyclemap asks of the agent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuRequest {
    pub interval: Nanos,
    /// See [`Source::metrics`].
    pub metrics: Vec<String>,
    /// As CUPTI spells them. Without any, the agent picks the defaults that the chip has.
    pub counters: Vec<String>,
    pub without_kernels: bool,
}
