//! A kernel's use of the GPU's units, in words.

use itertools::Itertools;

use super::format::{percent, significant};
use crate::estimate::gpu::{Counts, Kernel, Load, Rate, Unit};

/// The next busiest unit is named if it has this share of the busiest's load.
const CLOSE_BEHIND: f64 = 0.5;
/// FLOP/s under this share of their peak are no part of what a kernel does.
const LEAST_FLOPS: f64 = 1e-4;

/// Such as `at its limit: DRAM 88% of peak`, and what it achieves.
pub(super) fn heading(kernel: &Kernel) -> Vec<String> {
    let usage = &kernel.utilisation;
    let is_notable = |it: &Rate| it.peak_per_second < Some(it.per_second / LEAST_FLOPS);
    let achieved = [
        usage
            .bytes
            .map(|it| format!("{} of DRAM traffic", rate(it.per_second, "B/s"))),
        usage
            .flops
            .filter(is_notable)
            .map(|it| format!("{} on {}", rate(it.per_second, "FLOP/s"), name(it.unit))),
        kernel.calibrated.then(|| "latencies calibrated".to_owned()),
        (kernel.counts == Some(Counts::Scaled)).then(|| "counts scaled from windows".to_owned()),
    ];
    let achieved = achieved.into_iter().flatten().join(", ");
    let lines = [limit(kernel), achieved];
    lines.into_iter().filter(|it| !it.is_empty()).collect()
}

pub(super) fn limit(kernel: &Kernel) -> String {
    let usage = &kernel.utilisation;
    let load = |it: &Load| format!("{} {}", name(it.unit), percent(it.percent / 100.0));
    let saturated = usage.units.first().filter(|_| usage.at_limit);
    let Some(limit) = usage.limit.as_ref().or(saturated) else {
        let known = [
            ("DRAM", kernel.dram_percent),
            ("compute", kernel.compute_percent),
        ];
        let of_peak = |(what, load): (_, Option<f64>)| {
            Some(format!("{what} {} of peak", percent(load? / 100.0)))
        };
        return known.into_iter().filter_map(of_peak).join(", ");
    };
    let verdict = match usage.latency_bound {
        _ if usage.at_limit => "at its limit",
        Some(true) => "bound by latency; busiest",
        _ => "busiest",
    };
    let next = usage
        .units
        .iter()
        .find(|it| it.unit != limit.unit && it.percent <= limit.percent);
    let next = next.filter(|it| {
        it.percent >= CLOSE_BEHIND * limit.percent && usage.latency_bound != Some(true)
    });
    let next = next.map(|it| format!(", then {}", load(it)));
    format!(
        "{verdict}: {} of peak{}",
        load(limit),
        next.unwrap_or_default()
    )
}

pub(super) fn name(unit: Unit) -> &'static str {
    match unit {
        Unit::Dram => "DRAM",
        Unit::L2 => "L2",
        Unit::L1 => "L1 and shared memory",
        Unit::Tensor => "tensor cores",
        Unit::Fp32 => "FP32",
        Unit::Fp64 => "FP64",
        Unit::Integer => "integer pipe",
        Unit::Special => "special functions",
        Unit::Issue => "instruction issue",
    }
}

/// `2.95 TB/s`.
pub(super) fn rate(per_second: f64, unit: &str) -> String {
    let scales = [(1e15, "P"), (1e12, "T"), (1e9, "G")];
    let scale = scales.into_iter().find(|it| per_second >= it.0);
    let (scale, prefix) = scale.unwrap_or((1e6, "M"));
    format!("{} {prefix}{unit}", significant(per_second / scale, 3))
}
