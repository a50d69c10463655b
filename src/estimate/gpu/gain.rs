//! What a remedy would save of a kernel's duration.
//!
//! A kernel takes at least as long as its busiest unit needs, and at least as long as its warps
//! would with every unit to themselves. The second is not seen, so it is taken to be what explains
//! the rest of the duration. With the duration as 1:
//!
//! ```text
//! 1 = floorⁿ + latencyⁿ        floor = the busiest unit's load ÷ the load that can be reached
//! ```
//!
//! A remedy takes away a share of the latency, and of the work of some units. The same sum then
//! gives the new duration, which is never under the next limit.

use super::Kernel;
use super::limit::{Loads, Mix, Unit};
use crate::estimate::Estimate;
use crate::estimate::allowances::gpu::{BLOCK_NS, GAIN_KEPT, LAUNCH_NS, REACHABLE_LOAD, SHARPNESS};

#[derive(Clone, Default)]
pub(super) struct Remedy {
    /// The share of the warps' time that goes.
    pub latency: f64,
    /// The share of each unit's work that goes.
    pub relief: Loads,
    /// The share of the blocks that goes.
    pub blocks: f64,
}

impl Remedy {
    pub(super) fn of_latency(latency: f64) -> Self {
        Remedy {
            latency,
            ..Remedy::default()
        }
    }

    /// Does without a share of each instruction's executions.
    pub(super) fn cutting(mix: &Mix, cut: impl Fn(usize) -> f64) -> Self {
        let relief = |unit| {
            let all = mix.mean(|it| mix.demand(unit, it));
            mix.mean(|it| cut(it) * mix.demand(unit, it)) / all.max(f64::MIN_POSITIVE)
        };
        let units = [Unit::L1, Unit::Fp32, Unit::Fp64, Unit::Special, Unit::Issue];
        let mut relief = Loads::from(units.map(|unit| (unit, relief(unit))));
        // Most integer instructions have no class of their own.
        relief.insert(Unit::Integer, relief[&Unit::Issue]);
        let charges = mix.model.charges.iter().enumerate();
        let cycles: f64 = charges.map(|(it, charge)| cut(it) * charge.cycles).sum();
        let latency = cycles / mix.model.sm_cycles();
        Remedy {
            latency,
            relief,
            blocks: 0.0,
        }
    }

    /// The share of the duration that it saves. A function that kernels call has no `kernel`.
    pub(super) fn gain(&self, kernel: Option<&Kernel>) -> Estimate {
        let loads = || kernel.iter().flat_map(|it| &it.utilisation.loads);
        let busiest = loads().fold(0.0, |most, it| it.1.max(most));
        let relieved =
            |(unit, load): (_, &f64)| load * (1.0 - self.relief.get(unit).unwrap_or(&0.0));
        let next = loads().map(relieved).fold(0.0, f64::max);
        // The share of the duration that it takes to start the launches, or some of their blocks.
        let starting = |blocks: f64| {
            let least_ns =
                |it: &Kernel| (LAUNCH_NS * it.launches as f64).max(BLOCK_NS * blocks * it.blocks());
            let share = kernel.and_then(|it| Some(least_ns(it) / it.duration_ns?.value));
            share.unwrap_or(0.0).min(1.0)
        };
        let floor = |load: f64, blocks| {
            (load / busiest.max(REACHABLE_LOAD))
                .max(starting(blocks))
                .powi(SHARPNESS)
        };
        let kept = 1.0 - self.latency.clamp(0.0, 1.0);
        let latency = (1.0 - floor(busiest, 1.0)) * kept.powi(SHARPNESS);
        let left = (floor(next, 1.0 - self.blocks) + latency).powf(1.0 / f64::from(SHARPNESS));
        let gain = (1.0 - left).max(0.0);
        // Where the memories were not measured, one of them may be the next limit.
        let is_bounded = kernel.is_some_and(|it| it.utilisation.limit.is_some());
        let low = f64::from(is_bounded) * GAIN_KEPT * gain;
        let high = (1.0 - left * left).min(1.0 - next).max(gain);
        Estimate::exact(gain).extended(gain - low, high - gain)
    }
}
