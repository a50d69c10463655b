//! Symptoms of a whole kernel whose launches do not fill the GPU.

use super::findings::Symptom;
use super::gain::Remedy;
use super::limit::{Loads, SATURATED, Unit};
use super::observed::product;
use super::symptoms::FEWEST_SAMPLES;
use super::{FindingKind, GpuModel, Kernel, Limit, Shape};
use crate::estimate::allowances::gpu::{BLOCK_NS, HIDDEN_STALL};

/// Idle SMs are worth a finding from this share of a duration, beyond what each launch needs to
/// fill and empty them.
const LEAST_IDLE_SHARE: f64 = 0.25;
const IDLE_PER_LAUNCH_NS: f64 = 6000.0;
const ELEMENTS_PER_THREAD: f64 = 4.0;

pub(super) fn symptoms(gpu: &GpuModel, kernel: &Kernel) -> Vec<Symptom> {
    let charges = gpu.models(kernel.function).flat_map(|model| &model.charges);
    let is_sampled = charges.fold(0, |sum, it| it.samples.saturating_add(sum)) >= FEWEST_SAMPLES;
    let idle = small_blocks(kernel).or_else(|| brief_blocks(kernel));
    let idle = idle.or_else(|| idle_sms(kernel).filter(|_| is_sampled));
    small_grid(kernel).into_iter().chain(idle).collect()
}

/// The part of a geometry's duration that its grid has no blocks for.
fn unfilled_ns(shape: &Shape, sm_count: u32) -> Option<f64> {
    Some(shape.duration_ns? * (1.0 - product(shape.grid) / f64::from(sm_count)).max(0.0))
}

fn small_grid(kernel: &Kernel) -> Option<Symptom> {
    let (shape, sm_count) = (kernel.geometries.first()?, kernel.sm_count?);
    let blocks = product(shape.grid) as u64;
    let kind = FindingKind::SmallGrid { blocks, sm_count };
    about_kernel(kernel, unfilled_ns(shape, sm_count)?, 1.0, kind)
}

/// Larger blocks put more threads on an SM, and fill the lanes that a part of a warp leaves empty.
fn small_blocks(kernel: &Kernel) -> Option<Symptom> {
    let (shape, occupancy) = (kernel.geometries.first()?, kernel.occupancy?);
    let threads = product(shape.block);
    let lanes = threads / (32.0 * (threads / 32.0).ceil());
    let filled = lanes * f64::from(occupancy.warps) / f64::from(occupancy.max_warps);
    let ns = shape
        .duration_ns
        .filter(|_| occupancy.limit == Limit::Blocks)?;
    let kind = FindingKind::SmallBlocks {
        threads: threads as u32,
    };
    let mut symptom = about_kernel(kernel, ns * (1.0 - filled), 1.0, kind)?;
    let emptiness = (1.0 - lanes) * ns / kernel.duration_ns?.value;
    let units = [
        Unit::L1,
        Unit::Fp32,
        Unit::Fp64,
        Unit::Integer,
        Unit::Special,
        Unit::Issue,
    ];
    symptom.remedy.relief = Loads::from(units.map(|unit| (unit, emptiness)));
    symptom.remedy.blocks = 1.0 - filled;
    Some(symptom)
}

fn brief_blocks(kernel: &Kernel) -> Option<Symptom> {
    let ns = kernel.duration_ns?.value;
    let ns_per_block = ns / kernel.blocks();
    let mut symptom = about_kernel(
        kernel,
        ns,
        HIDDEN_STALL,
        FindingKind::BriefBlocks { ns_per_block },
    )?;
    symptom.remedy.blocks = 1.0 - 1.0 / ELEMENTS_PER_THREAD;
    (BLOCK_NS / ns_per_block >= SATURATED).then_some(symptom)
}

/// Samples that were lost look like idle SMs, unless the counter says otherwise.
fn idle_sms(kernel: &Kernel) -> Option<Symptom> {
    let (idle, sm_count, ns) = (kernel.idle_ns?, kernel.sm_count?, kernel.duration_ns?.value);
    let shapes = kernel.geometries.iter();
    let unfilled: f64 = shapes.filter_map(|it| unfilled_ns(it, sm_count)).sum();
    let most = ns * (1.0 - kernel.utilisation.active.unwrap_or(0.0));
    let excess = idle.low.min(most) - unfilled - IDLE_PER_LAUNCH_NS * kernel.launches as f64;
    let idle_ns = idle.value.min(most) - unfilled;
    about_kernel(kernel, idle_ns, HIDDEN_STALL, FindingKind::IdleSms)
        .filter(|_| excess >= LEAST_IDLE_SHARE * ns)
}

/// The remedy wins back the share `cut` of the idle time. Other kernels may use the SMs that a
/// concurrent one leaves.
fn about_kernel(kernel: &Kernel, idle_ns: f64, cut: f64, kind: FindingKind) -> Option<Symptom> {
    let share = idle_ns / kernel.duration_ns?.value;
    let symptom = Symptom::new(share, idle_ns, Remedy::of_latency(cut * share), kind);
    (idle_ns > 0.0 && !kernel.concurrent).then_some(symptom)
}
