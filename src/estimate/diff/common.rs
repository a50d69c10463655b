//! The factor by which the machine's speed scales all rows of a run.
//!
//! It is measured on *steady* rows: those that drew enough samples, executed the same number of
//! instructions on both sides, and moved as most such rows did. Dividing by the run's total would
//! be simpler, but then a line that became slower would make every other line look faster.

use super::series::{Contrast, Series};
use super::significance::Pair;
use crate::estimate::allowances::diff::ROW_VARIANCE;
use crate::estimate::spread::{mean, median, variance};

/// With fewer samples in a run, a row says too little about the run's speed.
const MIN_SAMPLES: f64 = 20.0;
/// A factor that is known this well, as a relative variance, is always worth taking out.
const PRECISE: f64 = 0.06 * 0.06;
/// Standard errors within which a move counts as noise.
const NOISE: f64 = 3.0;

/// A row that may be steady: its log time in each run, old runs first, less its mean old log time.
struct Witness {
    row: usize,
    logs: Vec<f64>,
    weight: f64,
    shift: f64,
}

pub(crate) struct CommonFactor {
    steady: Vec<Witness>,
    /// The steady rows' weighted sum of `logs`, and the sum of their weights.
    sums: Vec<f64>,
    weight: f64,
    old_runs: usize,
    /// The relative variance of the total between runs.
    run_variance: f64,
    /// The factor differs between the two sides by more than it does between runs, so it may be
    /// the program's doing and not the machine's.
    pub beyond_noise: bool,
}

impl CommonFactor {
    pub(crate) fn new(pairs: &[Pair]) -> Self {
        let (old, new) = (
            total(pairs, |pair| &pair.old),
            total(pairs, |pair| &pair.new),
        );
        let whole = Contrast {
            old: old.level(None),
            new: new.level(None),
        };
        let noise = NOISE * whole.log_ratio().map_or(0.0, |(_, error)| error);
        let mut steady: Vec<Witness> = pairs.iter().enumerate().filter_map(witness).collect();
        let shift = common_shift(&steady, noise);
        // A row that answers a busy machine in its own way, as one that lives on a shared cache
        // does, must not pass its noise on to the others.
        for witness in &mut steady {
            witness.weight = witness
                .weight
                .min(1.0 / witness.scatter(old.runs(), &shift));
        }
        let per_run = 1.0 / old.runs() as f64 + 1.0 / new.runs() as f64;
        steady.retain(|witness| {
            (witness.shift - shift.value).abs() <= NOISE * (per_run / witness.weight).sqrt()
        });
        let sum = |run: usize| steady.iter().map(|row| row.weight * row.logs[run]).sum();
        let spreads = [&old, &new].map(|side| side.relative_variance().unwrap_or(0.0));
        CommonFactor {
            sums: (0..old.runs() + new.runs()).map(sum).collect(),
            weight: steady.iter().map(|witness| witness.weight).sum(),
            old_runs: old.runs(),
            run_variance: mean(&spreads),
            beyond_noise: shift.value.abs() > noise,
            steady,
        }
    }

    /// The factor of each old and each new run, as seen on the steady rows other than `row`.
    /// `None` when they would add more noise than they take out.
    pub(crate) fn without(&self, row: Option<usize>) -> Option<(Vec<f64>, Vec<f64>)> {
        let own = row.and_then(|row| self.steady.binary_search_by_key(&row, |own| own.row).ok());
        let own = own.map(|index| &self.steady[index]);
        let weight = self.weight - own.map_or(0.0, |own| own.weight);
        if weight * self.run_variance.max(PRECISE) < 1.0 {
            return None;
        }
        let factor = |(run, sum): (usize, &f64)| {
            ((sum - own.map_or(0.0, |own| own.weight * own.logs[run])) / weight).exp()
        };
        let mut old: Vec<f64> = self.sums.iter().enumerate().map(factor).collect();
        let new = old.split_off(self.old_runs);
        Some((old, new))
    }

    /// How much the steady rows changed together.
    pub(crate) fn change(&self) -> Option<f64> {
        let (old, new) = self.without(None)?;
        Some(mean(&new) / mean(&old) - 1.0)
    }
}

/// Whether a row can tell how much rows vary and move: it is well sampled and did the same work.
pub(crate) fn is_witness(pair: &Pair) -> bool {
    let sampled = |side: &Series| {
        side.samples_per_run() >= MIN_SAMPLES && side.by_run_ns.iter().all(|&time| time > 0.0)
    };
    pair.same_work && sampled(&pair.old) && sampled(&pair.new)
}

fn witness((row, pair): (usize, &Pair)) -> Option<Witness> {
    if !is_witness(pair) {
        return None;
    }
    let times = pair.old.by_run_ns.iter().chain(&pair.new.by_run_ns);
    let logs: Vec<f64> = times.map(|time| time.ln()).collect();
    let (old, new) = logs.split_at(pair.old.runs());
    let (base, samples) = (
        mean(old),
        pair.old.samples_per_run().min(pair.new.samples_per_run()),
    );
    Some(Witness {
        row,
        shift: mean(new) - base,
        weight: 1.0 / (1.0 / samples + ROW_VARIANCE),
        logs: logs.iter().map(|log| log - base).collect(),
    })
}

impl Witness {
    /// The variance of its log time, once the runs' typical factors are taken out.
    fn scatter(&self, old_runs: usize, shift: &Shift) -> f64 {
        let runs = self.logs.iter().zip(&shift.by_run);
        let residuals: Vec<f64> = runs.map(|(log, typical)| log - typical).collect();
        let (old, new) = residuals.split_at(old_runs);
        mean(&[old, new].map(|side| variance(side).unwrap_or(0.0)))
    }
}

struct Shift {
    value: f64,
    /// The median witness's log time in each run.
    by_run: Vec<f64>,
}

/// The median shift of the witnesses, if the machine can have caused it: it is within the noise
/// between runs, or at least three rows and three quarters of all share it. Otherwise zero.
fn common_shift(witnesses: &[Witness], noise: f64) -> Shift {
    let mut shifts: Vec<f64> = witnesses.iter().map(|witness| witness.shift).collect();
    shifts.sort_by(f64::total_cmp);
    let middles = [shifts.len().saturating_sub(1) / 2, shifts.len() / 2];
    let middle = middles.iter().filter_map(|&index| shifts.get(index));
    let middle = middle.min_by(|a, b| a.abs().total_cmp(&b.abs()));
    let middle = middle.copied().unwrap_or(0.0);
    let shares = |shift: &&f64| **shift / middle > 0.5;
    let sharing = shifts.iter().filter(shares).count();
    let common = middle.abs() <= noise || (sharing >= 3 && 4 * sharing >= 3 * shifts.len());
    let runs = witnesses.first().map_or(0, |witness| witness.logs.len());
    let typical = |run: usize| median(witnesses.iter().map(|witness| witness.logs[run]));
    Shift {
        value: if common { middle } else { 0.0 },
        by_run: (0..runs).filter_map(typical).collect(),
    }
}

fn total(pairs: &[Pair], side: impl Fn(&Pair) -> &Series) -> Series {
    let runs = pairs.first().map_or(0, |pair| side(pair).runs());
    let sum = |run: usize| pairs.iter().map(|pair| side(pair).by_run_ns[run]).sum();
    Series::unsampled((0..runs).map(sum).collect())
}
