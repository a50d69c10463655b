//! How much work each function did in the timing runs themselves, as bursts and anchors measured it.

use rustc_hash::FxHashMap;

use super::counts::ranges;
use super::job::TimedRun;
use crate::estimate::allowances::cpu::{ANCHOR_COST, BURST_MISMATCH, UNWATCHED_TIME};
use crate::estimate::interval::{Errors, HalfWidth, Z95, allowance, sampling};
use crate::profile::cpu_counts::{CountError, MeasuredCounts};
use crate::profile::x86::X86;
use crate::profile::{Function, FunctionId, Profile};
use crate::units::Address;

/// A count that may be off by more than a factor of two, on a logarithmic scale, says nothing.
pub(crate) const USELESS_ERROR: f64 = 0.7;
/// Work is unequal if it differs by this much more than so many half-widths. Thousands of functions
/// are asked in every run, and a wide interval is mostly allowance, so it takes more of those.
const LEAST_DIFFERENCE: f64 = 0.015;
const HALF_WIDTHS: f64 = 1.5;
const MORE_PER_WIDTH: f64 = 15.0;
const MOST_MISSED: f64 = 3.0;
/// Equal work has been shown only by a measurement that is this good.
const TELLING_ERROR: f64 = 0.15;
/// An anchor comes once a function is hot, and the calls before that can be far cheaper than the
/// rest, as in a program's start. At this many ns each, they would have made it hot.
const MISSED_CALL_NS: f64 = 250.0;
/// Only with this many samples in a run is a function known to have run in it for long enough.
const FEWEST_SAMPLES: f64 = 12.0;

/// One function in the timing runs of a job.
pub(crate) struct Work<'p> {
    /// By run.
    runs: Vec<InRun<'p>>,
}

#[derive(Clone, Copy, Default)]
struct InRun<'p> {
    samples: f64,
    weight: f64,
    ns: f64,
    /// The samples that landed where no burst came.
    strays: f64,
    /// With its instructions, and their error.
    measured: Option<(&'p MeasuredCounts, f64, HalfWidth)>,
}

/// The number is how far the measurement is from the count, on a logarithmic scale, where that tells.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Comparison {
    Equal(f64),
    Unequal(f64),
    Unknown(f64),
    /// The same with too few calls, which an anchor may have missed.
    FewerCalls(f64),
}

/// A 95% half-width on a logarithmic scale, for the mean of some runs that each have the error.
fn half_width(error: &CountError, runs: usize) -> HalfWidth {
    let [deviation, mismatch, unwatched, distortion] = [
        error.deviation,
        error.mismatch,
        error.unwatched,
        error.distortion,
    ]
    .map(|it| f64::from(it).abs().min(9.0));
    sampling(Z95 * deviation / (runs as f64).sqrt())
        + allowance(BURST_MISMATCH * mismatch)
        + allowance(UNWATCHED_TIME * unwatched * (1.0 + 2.0 * unwatched))
        + allowance(ANCHOR_COST * distortion)
}

/// The mean of some errors, by their weights. They come from the same bursts, so they do not cancel.
#[derive(Default)]
pub(crate) struct MeanError {
    sum: HalfWidth,
    weight: f64,
}

impl MeanError {
    pub(crate) fn add(&mut self, error: HalfWidth, weight: f64) {
        self.sum = self.sum.plus(error * weight, Errors::Shared);
        self.weight += weight;
    }

    pub(crate) fn get(&self) -> Option<HalfWidth> {
        (self.weight > 0.0).then(|| self.sum * (1.0 / self.weight))
    }
}

pub(crate) fn mean_error(errors: impl Iterator<Item = (HalfWidth, f64)>) -> Option<HalfWidth> {
    let mut mean = MeanError::default();
    errors.for_each(|(error, weight)| mean.add(error, weight));
    mean.get()
}

impl<'p> Work<'p> {
    /// Of each function that was measured in some run.
    pub(crate) fn of_all(
        profile: &'p Profile,
        runs: &[TimedRun<'p>],
    ) -> FxHashMap<FunctionId, Work<'p>> {
        let mut all = FxHashMap::<FunctionId, Work>::default();
        for (index, run) in runs.iter().enumerate() {
            for (id, measured) in run.timing.measured.iter().flatten() {
                let none = || Work {
                    runs: vec![InRun::default(); runs.len()],
                };
                if let Some(function) = profile.functions.get(id) {
                    all.entry(*id).or_insert_with(none).runs[index].measured =
                        total(function, measured);
                }
            }
        }
        for (index, run) in runs.iter().enumerate() {
            for samples in run.samples() {
                if let Some(work) = all.get_mut(&samples.site.function) {
                    let work = &mut work.runs[index];
                    work.samples += samples.count as f64;
                    work.weight += samples.weight as f64;
                    work.ns += samples.weight as f64 * run.timing.ns_per_weight.unwrap_or(0.0);
                    let seen = work
                        .measured
                        .and_then(|it| it.0.counts.executions(samples.site.address));
                    work.strays += if seen.is_none() {
                        samples.count as f64
                    } else {
                        0.0
                    };
                }
            }
        }
        all.values_mut().for_each(Work::drop_minor_runs);
        all.retain(|_, work| work.measured().next().is_some());
        all
    }

    /// A run that did little of the work, or measured it far worse, would only add noise.
    fn drop_minor_runs(&mut self) {
        let error = |run: &InRun| Some(run.measured?.2.total());
        let least_error = self.runs.iter().filter_map(error).fold(f64::MAX, f64::min);
        let is_good =
            |run: &InRun| error(run).is_some_and(|it| it < TELLING_ERROR.max(3.0 * least_error));
        let most = self
            .runs
            .iter()
            .filter(|it| is_good(it))
            .map(|it| it.samples)
            .fold(0.0, f64::max);
        for run in &mut self.runs {
            let is_minor = most > FEWEST_SAMPLES && run.samples < most / 4.0;
            run.measured = run.measured.filter(|_| is_good(run) && !is_minor);
        }
    }

    pub(crate) fn measured(&self) -> impl Iterator<Item = &'p MeasuredCounts> {
        self.runs.iter().filter_map(|it| Some(it.measured?.0))
    }

    /// Whether a burst came upon a loop that waits on the CPU.
    pub(crate) fn spins(&self, function: &Function) -> bool {
        let mut waits = function
            .landmarks()
            .map(|it| it.1)
            .filter(|it| X86::of(it).spins);
        waits.any(|it| {
            self.measured()
                .any(|run| run.counts.executions(it.address).is_some())
        })
    }

    pub(crate) fn samples(&self) -> f64 {
        self.runs.iter().map(|it| it.samples).sum()
    }

    /// What takes the mean of the measured runs to that of all. The others go by their samples.
    pub(crate) fn scale(&self) -> f64 {
        let measured = self.runs.iter().filter(|it| it.measured.is_some());
        let (known, all): (f64, f64) = (
            measured.map(|it| it.weight).sum(),
            self.runs.iter().map(|it| it.weight).sum(),
        );
        let share_of_runs = self.measured().count() as f64 / self.runs.len() as f64;
        // Where a function drew no sample, a run in which no burst saw it is a measurement too.
        share_of_runs
            * if known > 0.0 && self.samples() > FEWEST_SAMPLES {
                all / known
            } else {
                1.0
            }
    }

    /// For each run that was measured, what takes its time to that of the mean run's work.
    pub(crate) fn levels(&self) -> Vec<Option<f64>> {
        let instructions = self.runs.iter().map(|it| Some(it.measured?.1));
        let mean = instructions.clone().flatten().sum::<f64>() / self.measured().count() as f64;
        let is_steady = self.samples() <= FEWEST_SAMPLES;
        (instructions.map(|it| {
            if is_steady {
                Some(1.0)
            } else {
                Some(mean * self.scale() / it?)
            }
        }))
        .collect()
    }

    /// That of its instructions in one run.
    pub(crate) fn error(&self) -> Option<HalfWidth> {
        mean_error(
            self.runs
                .iter()
                .filter_map(|it| Some((it.measured?.2, 1.0))),
        )
    }

    pub(crate) fn error_at(&self, address: Address) -> Option<HalfWidth> {
        let runs = self.measured().count();
        mean_error(self.measured().filter_map(|it| {
            let index = it.counts.range_index(address)?;
            Some((
                half_width(it.errors.get(index)?, runs),
                it.counts.ranges[index].executions as f64,
            ))
        }))
    }

    /// Whether the timing runs did what a counting run did, which was so many instructions, and so
    /// many executions of the one at `entry`.
    pub(crate) fn compare(&self, counted: f64, (entry, entries): (Address, f64)) -> Comparison {
        let telling = self.runs.iter().filter(|run| run.samples >= FEWEST_SAMPLES);
        let each = Vec::from_iter(telling.clone().filter_map(|run| {
            let (_, instructions, error) = run.measured?;
            // What no burst came to is missing from the measurement.
            let missing =
                -(-run.strays / (run.samples + 1.0)).ln_1p() * f64::from(instructions < counted);
            Some((
                (instructions / counted).ln(),
                error + allowance(2.0 * missing),
            ))
        }));
        let runs = each.len() as f64;
        let pooled = mean_error(each.iter().map(|it| (it.1, 1.0))).map(|error| {
            let sampling = error.sampling / runs.sqrt();
            (
                each.iter().map(|it| it.0).sum::<f64>() / runs,
                HalfWidth { sampling, ..error },
            )
        });
        let Some((difference, error)) = pooled.map(|it| (it.0.abs(), it.1.total())) else {
            return Comparison::Unknown(0.0);
        };
        let differs = |&(difference, error): &(f64, HalfWidth)| {
            let half_widths = HALF_WIDTHS + MORE_PER_WIDTH * error.total();
            // A brief phase of cheap executions can be missed, and none can be made up.
            let may_be_missed =
                (-MOST_MISSED..0.0).contains(&difference) && error.total() > TELLING_ERROR;
            difference.abs() > LEAST_DIFFERENCE + half_widths * error.total() && !may_be_missed
        };
        // A run that was not measured is like the others if it has about as many samples.
        let samples = self.runs.iter().map(|it| it.samples);
        let is_alike = 2.0 * samples.clone().fold(f64::MAX, f64::min) > samples.fold(0.0, f64::max);
        let discrepancy = if difference > error && error < TELLING_ERROR {
            difference
        } else {
            0.0
        };
        // How far calls that differ are off, and whether no anchor need have seen those that lack.
        let of_entry = Vec::from_iter(telling.filter_map(|run| {
            let MeasuredCounts { counts, errors } = run.measured?.0;
            let index = counts.range_index(entry)?;
            let (calls, error) = (counts.ranges[index].executions as f64, errors.get(index)?);
            let unseen = run.ns * f64::from(error.unwatched) / MISSED_CALL_NS;
            let difference = (calls / entries).ln();
            differs(&(difference, half_width(error, 1)))
                .then(|| (-difference, (calls..calls + unseen).contains(&entries)))
        }));
        if each.iter().chain(&pooled).any(differs) || of_entry.iter().any(|it| !it.1) {
            Comparison::Unequal(difference)
        } else if let Some(shortfall) = of_entry.iter().map(|it| it.0).reduce(f64::max) {
            // If the calls that lack were like the rest, the work is as low as its interval goes.
            let reach = shortfall.min(difference + error);
            Comparison::FewerCalls(reach * f64::from(error < TELLING_ERROR))
        } else if error < TELLING_ERROR && (is_alike || each.len() == self.runs.len()) {
            Comparison::Equal(discrepancy)
        } else {
            Comparison::Unknown(discrepancy)
        }
    }
}

fn total<'p>(
    function: &Function,
    measured: &'p MeasuredCounts,
) -> Option<(&'p MeasuredCounts, f64, HalfWidth)> {
    let each = ranges(function, &measured.counts)
        .map(|(range, executions)| range.len() as f64 * executions as f64);
    let each = Vec::from_iter(measured.errors.iter().map(|it| half_width(it, 1)).zip(each));
    Some((
        measured,
        each.iter().map(|it| it.1).sum(),
        mean_error(each.into_iter())?,
    ))
}
