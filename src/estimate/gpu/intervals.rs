//! The time and warp time of some instructions of one function in one job, with 95% intervals.
//!
//! The doubts are taken as independent, and are added in quadrature on a logarithmic scale:
//!
//! - the Poisson error of the row's samples, and of the `selected` samples that scale them;
//! - aliasing: a loop whose length shares a factor with the period is seen at only some of its
//!   phases, which shows as unequal `selected` samples on instructions that run equally often;
//! - whatever spread between runs, or between the windows of one run, those do not explain;
//! - the bias of weighting by SM time, which grows as SMs hold fewer warps than they could and as
//!   launches get shorter. Calibration removes it from the kernel's total.
//!
//! Where a scoreboard shows that a result was awaited, the latency's upper end also takes in the
//! other rows that issued meanwhile. They keep those cycles, but without them the wait would be longer.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use super::concurrency::Concurrency;
use super::counts::Trust;
use super::function::{Charge, Clock, FunctionModel};
use crate::estimate::Estimate;
use crate::estimate::interval::{Z95, student95};

/// The half-width allowed for the SM clock.
const CLOCK_HALF_WIDTH: f64 = 0.01;
/// The half-width of the uncalibrated ratio on long kernels that fill their SMs evenly.
const EVEN_BIAS: f64 = 0.03;
/// The half-width for each unit of `ln(most resident warps ÷ measured resident warps)`.
const BIAS_PER_UNEVENNESS: f64 = 0.7;
/// The unevenness allowed for on a crowded SM, when no counts show the resident warps.
const UNSEEN_UNEVENNESS: f64 = 0.15;
/// Counts give each pool its own resident warps, which leaves this much of the ramps' bias.
const COUNTED_RAMPS: f64 = 0.3;
/// Otherwise the largest ratio to the hardware's figure that was seen is 1.52.
const WORST_BIAS: f64 = 0.45;
/// Launches of a microsecond, and kernels whose samples showed half of their warps, have read 0.54
/// times the hardware's figure.
const EXTREME_BIAS: f64 = 0.65;
/// The phases of a loop are hit in runs, so aliasing never averages out below this share.
const LEAST_ALIASING: f64 = 0.35;

/// Student's quantiles by the number of slices. They have two more degrees of freedom than the
/// slices give, since sampling error, which is known, is part of the same spread.
static STUDENT: LazyLock<Vec<f64>> = LazyLock::new(|| {
    (0..32)
        .map(|slices| student95(f64::from(slices) + 1.0))
        .collect()
});

/// Some instructions of one function in one job.
pub struct Portion<'a> {
    model: &'a FunctionModel<'a>,
    clock: &'a Clock,
    members: &'a [usize],
    by_pool: BTreeMap<usize, f64>,
    by_slice: Vec<f64>,
    cycles: f64,
}

impl<'a> Portion<'a> {
    /// `None` when the function was not sampled.
    pub fn new(model: &'a FunctionModel<'a>, members: &'a [usize]) -> Option<Self> {
        let clock = model.clock.as_ref()?;
        let mut by_pool = BTreeMap::new();
        let mut by_slice = vec![0.0; clock.ns_per_cycle.len()];
        for &index in members {
            let charge = &model.charges[index];
            *by_pool.entry(model.pool_of[index]).or_default() += charge.cycles;
            by_slice
                .iter_mut()
                .zip(&charge.by_slice)
                .for_each(|(sum, cycles)| *sum += cycles);
        }
        let cycles = by_slice.iter().sum();
        Some(Portion {
            model,
            clock,
            members,
            by_pool,
            by_slice,
            cycles,
        })
    }

    pub fn ghz(&self) -> f64 {
        self.clock.ghz
    }

    fn ns_by_slice(&self) -> impl Iterator<Item = f64> {
        self.by_slice
            .iter()
            .zip(&self.clock.ns_per_cycle)
            .map(|(cycles, ns)| cycles * ns)
    }

    /// The runs' worth of the function that was sampled.
    fn covered(&self) -> f64 {
        self.clock.runs.iter().map(|run| run.sampled).sum()
    }

    /// What the sampler missed of a run is taken to be like the rest.
    pub fn ns_by_run(&self) -> Vec<f64> {
        let (mean, covered) = (self.ns_by_slice().sum::<f64>(), self.covered());
        if self.clock.runs.is_empty() {
            return vec![mean];
        }
        let runs = self.ns_by_slice().zip(&self.clock.runs);
        Vec::from_iter(runs.map(|(ns, run)| ns * covered + mean * run.missed))
    }

    /// The time that one sample stands for in one run.
    pub fn sample_ns(&self) -> f64 {
        self.clock.quantum * self.ns_per_cycle() * self.covered().max(1.0)
    }

    fn ns_per_cycle(&self) -> f64 {
        match self.cycles > 0.0 {
            true => self.ns_by_slice().sum::<f64>() / self.cycles,
            false => self.clock.ns_per_cycle[0],
        }
    }

    pub fn time_ns(&self) -> Estimate {
        let (ns, covered) = (self.ns_by_slice().sum::<f64>(), self.covered());
        let (rate, aliasing) = (self.ns_per_cycle(), self.aliasing());
        let runs = self.ns_by_slice().zip(&self.clock.runs);
        let pairs = runs.map(|(seen, run)| (seen, ns * run.sampled / covered.max(f64::EPSILON)));
        let between = unexplained(pairs, self.poisson_variance() + aliasing);
        let doubt = (Z95 * aliasing.sqrt())
            .hypot(between)
            .hypot(CLOCK_HALF_WIDTH);
        let mut time = stretched(self.sampled(self.cycles).scaled(rate), doubt);
        if let Some(most) = self.clock.most_ns {
            time.high = time
                .high
                .min(most * (1.0 + CLOCK_HALF_WIDTH + between))
                .max(time.value);
        }
        time
    }

    /// The warp cycles that these instructions cause. The interval is that of their ratio to a
    /// count, whose own variance, if it is an estimate, is `count_variance`.
    pub fn warp_cycles(&self, count_variance: f64) -> Estimate {
        let total = self.in_warp_cycles(|charge| charge.cycles);
        let share = (total / self.model.warp_cycles()).min(1.0);
        let calibration = self.model.calibration.filter(|_| total > 0.0);
        let scale = self
            .scale_variance(calibration.is_some())
            .max(count_variance);
        let mut chance = self
            .sampled(self.cycles)
            .scaled(self.mean_scale(total, self.cycles));
        let (bias, between) = match calibration {
            // Only the row's share of the kernel is left to the samples.
            Some(calibration) => {
                let free = (1.0 - share).sqrt();
                chance.low = chance.value - (chance.value - chance.low) * free;
                chance.high = chance.value + (chance.high - chance.value) * free;
                let within = self.model.bias() * free / 2.0;
                (
                    calibration.half_width.hypot(within),
                    self.between_slices() * free,
                )
            }
            None => (self.model.bias(), self.between_slices()),
        };
        let noise = Z95 * (scale + self.aliasing()).sqrt();
        let mut cycles = stretched(chance, noise.hypot(between).hypot(bias));
        if let Some(most) = self.most_warp_cycles() {
            let doubt = calibration.map_or(0.0, |it| it.half_width.hypot(bias));
            let most = most * self.model.calibrated_by.max(1.0) * doubt.exp();
            cycles.high = cycles.high.min(most).max(cycles.value);
        }
        cycles.high += self.overlapped();
        cycles
    }

    /// The warp cycles of other rows that issue in the shadow of these instructions.
    fn overlapped(&self) -> f64 {
        let model = self.model;
        let mut shares = BTreeMap::<usize, f64>::new();
        for &index in self.members {
            for (&other, share) in &model.charges[index].shadow {
                let together = model.pool(index).executions / model.pool(other).executions;
                *shares.entry(other).or_default() += share * together.min(1.0);
            }
        }
        shares.retain(|other, _| self.members.binary_search(other).is_err());
        let cycles = |(other, share): (usize, f64)| {
            share.min(1.0) * model.charges[other].own_cycles() * model.pool(other).scale.value
        };
        shares.into_iter().map(cycles).sum()
    }

    /// No more warps can wait than fit on the SMs. That bounds a latency only if its count is exact.
    fn most_warp_cycles(&self) -> Option<f64> {
        let model = self.model;
        let residency = model
            .residency
            .filter(|it| it.concurrency == Concurrency::Exclusive)?;
        let time = self.time_ns();
        let is_exact = self.by_pool.keys().all(|&pool| model.pools[pool].exact);
        let warps = residency.most * (1.0 + EVEN_BIAS + residency.edges());
        (is_exact && time.value > 0.0).then(|| warps * self.cycles * time.high / time.value)
    }

    /// The warp cycles spent waiting at these instructions, likewise.
    pub fn waited_cycles(&self, count_variance: f64) -> Estimate {
        let waited: f64 = self
            .members
            .iter()
            .map(|&it| self.model.charges[it].waited)
            .sum();
        let total = self.in_warp_cycles(|charge| charge.waited);
        let aliasing = self
            .by_pool
            .keys()
            .map(|&it| self.pool_aliasing(it, waited))
            .fold(0.0, f64::max);
        let variance = self.scale_variance(false).max(count_variance) + aliasing;
        let chance = self.sampled(waited).scaled(self.mean_scale(total, waited));
        stretched(chance, (Z95 * variance.sqrt()).hypot(self.model.bias()))
    }

    fn in_warp_cycles(&self, cycles: impl Fn(&Charge) -> f64) -> f64 {
        let model = self.model;
        let of = |&index: &usize| cycles(&model.charges[index]) * model.pool(index).scale.value;
        self.members.iter().map(of).sum()
    }

    fn mean_scale(&self, warp_cycles: f64, sm_cycles: f64) -> f64 {
        if sm_cycles > 0.0 {
            warp_cycles / sm_cycles
        } else {
            self.model.resident.value
        }
    }

    fn sampled(&self, cycles: f64) -> Estimate {
        Estimate::poisson(cycles / self.clock.quantum).scaled(self.clock.quantum)
    }

    fn poisson_variance(&self) -> f64 {
        self.clock.quantum / self.cycles
    }

    /// Each pool's share of the row's time. A row without time has equal shares.
    fn shares(&self) -> impl Iterator<Item = (usize, f64)> {
        self.by_pool
            .iter()
            .map(|(&pool, cycles)| match self.cycles > 0.0 {
                true => (pool, cycles / self.cycles),
                false => (pool, 1.0 / self.by_pool.len() as f64),
            })
    }

    /// Calibration fixes the function's total, so an error in a pool's scale then counts only as
    /// far as the row holds more of that pool than the function does.
    fn scale_variance(&self, calibrated: bool) -> f64 {
        let model = self.model;
        let all: f64 = if calibrated {
            model.pool_cycles.iter().sum()
        } else {
            f64::INFINITY
        };
        let term = |(pool, share): (usize, f64)| {
            (share - model.pool_cycles[pool] / all).powi(2) * model.pools[pool].scale.variance
        };
        self.shares().map(term).sum()
    }

    fn aliasing(&self) -> f64 {
        let term = |(pool, share): (usize, f64)| {
            share * share * self.pool_aliasing(pool, self.by_pool[&pool])
        };
        self.shares().map(term).sum()
    }

    /// The relative variance of a part of a pool's time. The pool's `aliasing` is that of one
    /// cycle of its loop. Over more cycles it averages out, and over the whole loop it is nil.
    fn pool_aliasing(&self, index: usize, cycles: f64) -> f64 {
        let pool = &self.model.pools[index];
        if pool.aliasing == 0.0 {
            return 0.0;
        }
        let one_cycle = pool.issues * self.clock.quantum / pool.members.len() as f64;
        let averaged = (one_cycle / cycles).clamp(LEAST_ALIASING.powi(2), 1.0);
        pool.aliasing * averaged * (1.0 - cycles / self.model.pool_cycles[index]).max(0.0)
    }

    /// Compares each slice's time with what the row's `selected` samples there lead one to expect.
    fn between_slices(&self) -> f64 {
        let mut expected = vec![0.0; self.by_slice.len()];
        let mut variance = self.poisson_variance() + self.aliasing();
        for (pool, share) in self.shares() {
            let issues = &self.model.pool_issues[pool];
            let basis = if self.model.pools[pool].issues > 0.0 {
                issues
            } else {
                &self.by_slice
            };
            let total: f64 = basis.iter().sum();
            expected
                .iter_mut()
                .zip(basis)
                .for_each(|(sum, it)| *sum += self.cycles * share * it / total);
            variance += share * share / self.model.pools[pool].issues.max(1.0);
        }
        unexplained(self.by_slice.iter().copied().zip(expected), variance)
    }
}

impl FunctionModel<'_> {
    /// The half-width of the ratio of sampled to true warp time.
    fn bias(&self) -> f64 {
        let Some(residency) = self.residency else {
            return WORST_BIAS;
        };
        let gap = (residency.most / self.resident.value).ln().abs();
        let unseen = self
            .resident
            .variance
            .sqrt()
            .min(UNSEEN_UNEVENNESS * residency.crowding());
        // Warps that drain issue nothing, so the samples cannot tell how many they are.
        let unevenness = gap
            .hypot(unseen)
            .hypot(self.draining * residency.crowding());
        let ramps = match self.trust {
            Trust::Exact => COUNTED_RAMPS * residency.ramps(),
            _ => residency.ramps(),
        };
        EVEN_BIAS
            .hypot(BIAS_PER_UNEVENNESS * unevenness)
            .hypot(residency.edges() + ramps)
            .min(WORST_BIAS.max(EXTREME_BIAS * residency.edges().min(1.0)))
            // The warps that fit may have been there after all, as in a separable convolution.
            .max(gap.min(EXTREME_BIAS))
    }
}

/// The relative half-width that the slices' spread adds to a known relative variance. Each pair
/// is what a slice saw and what it should have seen.
fn unexplained(pairs: impl Iterator<Item = (f64, f64)>, known: f64) -> f64 {
    let (mut slices, mut total, mut squares) = (0, 0.0, 0.0);
    for (seen, expected) in pairs.filter(|pair| pair.0 > 0.0 || pair.1 > 0.0) {
        slices += 1;
        total += seen;
        squares += (seen - expected).powi(2);
    }
    if slices < 2 || total == 0.0 {
        return 0.0;
    }
    let variance = squares / (total * total) * slices as f64 / (slices - 1) as f64;
    STUDENT[slices.min(STUDENT.len() - 1)] * (variance - known).max(0.0).sqrt()
}

/// Adds an independent doubt, given as a half-width on a logarithmic scale.
pub fn stretched(estimate: Estimate, doubt: f64) -> Estimate {
    let Estimate { value, low, high } = estimate;
    // Beyond a factor of a hundred, nothing is known anyway.
    let doubt = doubt.min(4.6);
    if value <= 0.0 {
        return Estimate {
            high: high * doubt.exp(),
            ..estimate
        };
    }
    Estimate {
        value,
        low: value / (value / low).ln().hypot(doubt).exp(),
        high: value * (high / value).ln().hypot(doubt).exp(),
    }
}
