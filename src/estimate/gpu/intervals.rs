//! The time and warp time of some instructions of one function in one job, with 95% intervals.
//!
//! The errors are taken as independent, and are added in quadrature on a logarithmic scale:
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

use super::clock::Clock;
use super::concurrency::Concurrency;
use super::function::{Charge, FunctionModel};
use crate::estimate::Estimate;
use crate::estimate::allowances::gpu::*;
use crate::estimate::interval::{HalfWidth, Z95, allowance, between_runs, sampling};
use crate::estimate::spread::{Spread, add_to};

/// Some instructions of one function in one job.
pub(crate) struct Portion<'a> {
    model: &'a FunctionModel<'a>,
    clock: &'a Clock,
    members: &'a [usize],
    by_pool: BTreeMap<usize, f64>,
    by_slice: Vec<f64>,
    cycles: f64,
}

impl<'a> Portion<'a> {
    /// `None` when the function was not sampled.
    pub(crate) fn new(model: &'a FunctionModel<'a>, members: &'a [usize]) -> Option<Self> {
        let clock = model.clock.as_ref()?;
        let mut by_pool = BTreeMap::new();
        let mut by_slice = vec![0.0; clock.ns_per_cycle.len()];
        for &index in members {
            let charge = &model.charges[index];
            *by_pool.entry(model.pool_of[index]).or_default() += charge.cycles;
            add_to(&mut by_slice, charge.by_slice.iter().copied());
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

    pub(crate) fn ghz(&self) -> f64 {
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
    pub(crate) fn ns_by_run(&self) -> Vec<f64> {
        let (mean, covered) = (self.ns_by_slice().sum::<f64>(), self.covered());
        if self.clock.runs.is_empty() {
            return vec![mean];
        }
        let runs = self.ns_by_slice().zip(&self.clock.runs);
        Vec::from_iter(runs.map(|(ns, run)| ns * covered + mean * run.missed))
    }

    /// The time that one sample stands for in one run.
    pub(crate) fn sample_ns(&self) -> f64 {
        self.clock.quantum * self.ns_per_cycle() * self.covered().max(1.0)
    }

    fn ns_per_cycle(&self) -> f64 {
        match self.cycles > 0.0 {
            true => self.ns_by_slice().sum::<f64>() / self.cycles,
            false => self.clock.ns_per_cycle[0],
        }
    }

    pub(crate) fn time_ns(&self) -> Estimate {
        let (ns, covered) = (self.ns_by_slice().sum::<f64>(), self.covered());
        let (rate, aliasing) = (self.ns_per_cycle(), self.aliasing());
        let runs = self.ns_by_slice().zip(&self.clock.runs);
        let pairs = runs.map(|(seen, run)| (seen, ns * run.sampled / covered.max(f64::EPSILON)));
        let between = unexplained(pairs, self.poisson_variance() + aliasing);
        let error = sampling(Z95 * aliasing.sqrt()) + between_runs(between) + allowance(CLOCK);
        let time = self.sampled(self.cycles).scaled(rate).with_factor(error);
        let time = time.extended(0.0, time.high * self.clock.unstarted);
        let most = self.clock.most_ns.unwrap_or(f64::INFINITY);
        time.at_most(most * (1.0 + CLOCK + between))
    }

    /// The warp cycles that these instructions cause. The interval is that of their ratio to a
    /// count, whose own error, if it is an estimate, is `count`.
    pub(crate) fn warp_cycles(&self, count: HalfWidth) -> Estimate {
        let total = self.in_warp_cycles(|charge| charge.cycles);
        let calibration = self.model.calibration.filter(|_| total > 0.0);
        let (free, bias) = match calibration {
            // Only the row's share of the kernel is left to the samples.
            Some(calibration) => {
                let free = 1.0 - (total / self.model.warp_cycles()).min(1.0);
                let within = self.model.bias() * free.sqrt() * CALIBRATED_BIAS;
                (free, calibration.half_width.hypot(within))
            }
            None => (1.0, self.model.bias()),
        };
        let error = self.scale_error(calibration.is_some(), count)
            + sampling(Z95 * self.aliasing().sqrt())
            + between_runs(self.between_slices() * free.sqrt())
            + allowance(bias);
        let chance = self.sampled_warp_cycles(total, self.cycles);
        let leeway = calibration
            .map_or(0.0, |it| it.half_width.hypot(bias))
            .exp();
        let most = self.most_warp_cycles().unwrap_or(f64::INFINITY);
        (chance.within_whole(free).with_factor(error))
            .at_most(most * self.model.calibrated_by.max(1.0) * leeway)
            .extended(0.0, self.overlapped())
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
        let warps = residency.most * (1.0 + EVEN_BIAS + residency.edges() + model.scaling);
        (is_exact && time.value > 0.0).then(|| warps * self.cycles * time.high / time.value)
    }

    /// The warp cycles spent waiting at these instructions, likewise.
    pub(crate) fn waited_cycles(&self, count: HalfWidth) -> Estimate {
        let charges = self.members.iter().map(|&it| &self.model.charges[it]);
        let waited: f64 = charges.map(|charge| charge.waited).sum();
        let total = self.in_warp_cycles(|charge| charge.waited);
        let aliasing = self
            .by_pool
            .keys()
            .map(|&it| self.pool_aliasing(it, waited));
        let aliasing = sampling(Z95 * aliasing.fold(0.0, f64::max).sqrt());
        let error = self.scale_error(false, count) + aliasing + allowance(self.model.bias());
        self.sampled_warp_cycles(total, waited).with_factor(error)
    }

    fn in_warp_cycles(&self, cycles: impl Fn(&Charge) -> f64) -> f64 {
        let model = self.model;
        let of = |&index: &usize| cycles(&model.charges[index]) * model.pool(index).scale.value;
        self.members.iter().map(of).sum()
    }

    fn sampled_warp_cycles(&self, warp_cycles: f64, sm_cycles: f64) -> Estimate {
        self.sampled(sm_cycles).scaled(match sm_cycles > 0.0 {
            true => warp_cycles / sm_cycles,
            false => self.model.resident.value,
        })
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
    /// far as the row holds more of that pool than the function does. The count's error comes from the
    /// same samples, so only the larger of the two is taken.
    fn scale_error(&self, calibrated: bool, count: HalfWidth) -> HalfWidth {
        let model = self.model;
        let all = match calibrated {
            true => model.sm_cycles(),
            false => f64::INFINITY,
        };
        let term = |(pool, share): (usize, f64)| {
            (share - model.pool_cycles[pool] / all).powi(2) * model.pools[pool].scale.variance
        };
        let own = Z95 * self.shares().map(term).sum::<f64>().sqrt();
        if own >= count.total() {
            sampling(own)
        } else {
            count
        }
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
            let has_issues = self.model.pools[pool].issues > 0.0;
            let basis = if has_issues { issues } else { &self.by_slice };
            let total: f64 = basis.iter().sum();
            add_to(
                &mut expected,
                basis.iter().map(|it| self.cycles * share * it / total),
            );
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
        let crowding = residency.crowding();
        let unseen = f64::min(self.resident.variance.sqrt(), UNSEEN_UNEVENNESS * crowding);
        // Warps that drain issue nothing, so the samples cannot tell how many they are.
        let unevenness = gap.hypot(unseen).hypot(self.draining * crowding);
        let ramps = match self.trust.has_counts() {
            true => COUNTED_RAMPS * residency.ramps(),
            false => residency.ramps(),
        };
        EVEN_BIAS
            .hypot(BIAS_PER_UNEVENNESS * unevenness)
            .hypot(residency.edges() + ramps)
            .min(WORST_BIAS.max(EXTREME_BIAS * residency.edges().min(1.0)))
            // The warps that fit may have been there after all, as in a separable convolution.
            .max(gap.min(EXTREME_BIAS))
            .hypot(self.clock.as_ref().map_or(0.0, |it| it.unstarted.ln_1p()))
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

    let spread = Spread::new(variance, slices.min(31) - 1 + SAMPLING_FREEDOM);
    spread.beyond(known).half_width(1.0)
}
