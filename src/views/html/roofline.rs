//! The roofline: each kernel's FLOP/s against its FLOPs for each byte of DRAM traffic.

use serde::Serialize;

use super::data::SHORT_NAME;
use super::functions::{FunctionIndex, Target};
use crate::estimate::gpu::Kernel;
use crate::views::{gpu_limits, gpu_summary};

const MAX_POINTS: usize = 20;
/// The tensor cores have a peak for each type, at least twice the next. Those within this factor
/// are readings of one.
const SAME_PEAK: f64 = 1.4;

#[derive(Serialize)]
pub(crate) struct Roofline {
    /// DRAM's peak, in bytes a second.
    slope: Roof,
    /// Peaks in FLOP/s.
    roofs: Vec<Roof>,
    /// The longest kernel first.
    points: Vec<Point>,
}

#[derive(Serialize)]
struct Roof {
    #[serde(skip)]
    unit: &'static str,
    label: String,
    peak: f64,
}

#[derive(Serialize)]
struct Point {
    name: String,
    note: String,
    intensity: f64,
    flops: f64,
    /// Of all kernels' duration.
    share: f64,
    target: Option<Target>,
}

impl Roofline {
    /// `kernels` has the longest first.
    pub(super) fn new(kernels: &[Kernel], index: &FunctionIndex) -> Option<Self> {
        let duration = |kernel: &Kernel| kernel.duration_ns.map_or(0.0, |it| it.value);
        let total = kernels.iter().map(duration).sum::<f64>().max(1.0);
        let dram = kernels.iter().filter_map(|it| it.utilisation.bytes);
        let dram = dram.max_by(|a, b| a.per_second.total_cmp(&b.per_second))?;
        let peak = dram.peak_per_second?;
        let (mut roofs, mut points) = (Vec::<Roof>::new(), Vec::new());
        for kernel in kernels {
            let rates = kernel.utilisation.flops.zip(kernel.utilisation.bytes);
            let is_placed = |_: &_| points.len() < MAX_POINTS;
            let Some((flops, bytes)) = rates.filter(|it| it.1.per_second > 0.0).filter(is_placed)
            else {
                continue;
            };
            points.push(Point {
                name: gpu_summary::name(&kernel.name, kernel.variant.as_deref(), SHORT_NAME),
                note: gpu_limits::heading(kernel).join("\n"),
                intensity: flops.per_second / bytes.per_second,
                flops: flops.per_second,
                share: duration(kernel) / total,
                target: index.get(kernel.function).map(|at| Target::new(at, None)),
            });
            let unit = gpu_limits::name(flops.unit);
            let is_new = |peak: &f64| {
                let mut same = roofs.iter().filter(|it| it.unit == unit);
                same.all(|it| (it.peak / peak).max(peak / it.peak) > SAME_PEAK)
            };
            if let Some(peak) = flops.peak_per_second.filter(is_new) {
                let label = format!("{unit} {}", gpu_limits::rate(peak, "FLOP/s"));
                roofs.push(Roof { unit, label, peak });
            }
        }
        let unit = gpu_limits::name(dram.unit);
        let label = format!("{unit} {}", gpu_limits::rate(peak, "B/s"));
        let slope = Roof { unit, label, peak };
        (!roofs.is_empty()).then_some(Roofline {
            slope,
            roofs,
            points,
        })
    }
}
