//! Notices samples that should be there and are not. CUPTI gives no error for them, and a kernel
//! without samples would read as one that kept its SMs idle.

use std::collections::{BTreeMap, BTreeSet};

use crate::profile::FunctionId;
use crate::profile::gpu::{GpuTiming, KernelLaunches};

/// Longer than the longest first period.
const SURELY_SAMPLED_NS: f64 = 200e3;
/// No warp need be resident for this long in each launch.
const LAUNCH_NS: f64 = 5e3;
/// Even a warp among 63 of other kernels is seen in so many periods.
const SURELY_SAMPLED_PERIODS: f64 = 1000.0;
/// A kernel is taken to keep at least this share of its SMs' time busy.
const LEAST_BUSY: f64 = 0.1;

/// Whether kernels ran for long enough, and there is no sample at all.
pub(crate) fn is_total(timing: &GpuTiming) -> bool {
    let durations = timing.kernels.iter().flat_map(|kernel| kernel.duration);
    timing.windows.iter().all(|it| it.samples.is_empty())
        && durations.map(|duration| duration.as_f64()).sum::<f64>() > SURELY_SAMPLED_NS
}

/// Marks as unsampled the kernels that ran for long and have no sample, while others have some.
/// Returns their names.
pub(crate) fn mark_kernels(timing: &mut GpuTiming) -> BTreeSet<String> {
    let mut expected = BTreeMap::<FunctionId, f64>::new();
    for kernel in &timing.kernels {
        if let Some(function) = kernel.function {
            *expected.entry(function).or_default() += sm_periods(kernel, timing).unwrap_or(0.0);
        }
    }
    let samples = || timing.windows.iter().flat_map(|window| &window.samples);
    let in_callees = samples().filter(|it| !expected.contains_key(&it.site.function));
    let in_callees: f64 = in_callees.map(|it| it.count as f64).sum();
    let sampled: BTreeSet<_> = samples().map(|it| it.site.function).collect();
    // A kernel may have spent all its time in a function that it called.
    let least = SURELY_SAMPLED_PERIODS.max(in_callees / LEAST_BUSY);
    expected.retain(|it, periods| *periods > least && !sampled.contains(it));
    let mut names = BTreeSet::new();
    for kernel in &mut timing.kernels {
        if kernel.function.is_some_and(|it| expected.contains_key(&it)) {
            kernel.unsampled = kernel.duration.unwrap_or_default();
            names.insert(kernel.name.clone());
        }
    }
    names
}

/// The samples to expect of these launches, if they keep busy the SMs that their grid reaches.
fn sm_periods(kernel: &KernelLaunches, timing: &GpuTiming) -> Option<f64> {
    let device = timing.devices.get(kernel.device as usize)?;
    let windows = timing
        .windows
        .iter()
        .filter(|it| it.device == kernel.device);
    let period = windows.map(|it| it.period_cycles).max()?;
    let blocks: f64 = kernel.geometry.grid.into_iter().map(f64::from).product();
    let ns = kernel.duration?.since(kernel.unsampled).as_f64() - kernel.launches as f64 * LAUNCH_NS;
    Some(ns.max(0.0) * device.clock_ghz * blocks.min(device.sm_count.into()) / period as f64)
}
