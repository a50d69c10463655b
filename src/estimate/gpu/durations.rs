//! What a row stands for of its kernel's duration, by which kernels and their rows rank.
//!
//! Samples measure SM time, so a long kernel on few SMs draws few. The trace has its duration,
//! which is spread over its rows in proportion to their samples:
//!
//! ```text
//! a row's duration = its time × the kernel's duration ÷ the kernel's time
//! ```
//!
//! Samples do not say which kernel called a linked device function. So the kernels that call out
//! and those functions share one factor, and a kernel's own row takes in its callees.

use std::collections::BTreeMap;

use super::function::FunctionModel;
use super::intervals::Portion;
use super::observed::{JobData, Launches};
use super::{GpuModel, JobModel};
use crate::estimate::allowances::gpu::LEAST_DURATION;
use crate::estimate::diff::Series;
use crate::estimate::interval::{Errors, allowance, between_runs, sampling};
use crate::estimate::spread::{Spread, mean};
use crate::estimate::{By, Costs, Estimate, Group};
use crate::profile::FunctionId;

/// The step of the GPU's timer. It is to a traced duration what a sample is to a sampled time.
pub(super) const TICK_NS: f64 = 32.0;

/// A duration, and the sampled time that it is spread over, each by run.
#[derive(Clone)]
pub(crate) struct Division {
    durations: Vec<f64>,
    times: Vec<f64>,
}

/// The sum of some launches' durations in each run, if they were timed.
pub(crate) fn by_run(launches: &[Launches], runs: usize) -> Option<Vec<f64>> {
    let mut durations = vec![0.0; runs];
    for launches in launches {
        durations[launches.run] += launches.of.duration?.as_f64();
    }
    (!launches.is_empty()).then_some(durations)
}

/// The mean duration. With one run the interval is empty, and covers that run only.
pub fn estimate(by_run: &[f64]) -> Estimate {
    let (mean, runs) = (mean(by_run), by_run.len() as f64);
    let seen = Spread::of(by_run).map(|it| between_runs(it.half_width(runs)));
    let error = seen.map(|it| it.at_least(LEAST_DURATION * mean, allowance));
    Estimate::around(mean, error.unwrap_or_default())
}

/// For each function that has a duration and was sampled, the division and the duration's estimate.
pub(crate) fn divisions(
    data: &JobData,
    models: &BTreeMap<FunctionId, FunctionModel>,
    callers: &[FunctionId],
    callees: &[FunctionId],
) -> BTreeMap<FunctionId, (Division, Estimate)> {
    let runs = data.timings.len();
    let own = |(id, model): (&FunctionId, &FunctionModel)| {
        let all = Vec::from_iter(0..model.charges.len());
        let times = Portion::new(model, &all)?.ns_by_run();
        let durations = by_run(&data.functions[id].launches, runs);
        let durations = durations.unwrap_or_else(|| vec![0.0; runs]);
        Some((*id, Division { durations, times }))
    };
    let mut divisions: BTreeMap<_, _> = models.iter().filter_map(own).collect();
    let linked = || callers.iter().chain(callees);
    let members = linked().filter_map(|id| divisions.get(id).cloned());
    let pooled = members.reduce(|a, b| Division {
        durations: sums(&a.durations, &b.durations),
        times: sums(&a.times, &b.times),
    });
    let has_samples = |id| divisions.get(id).is_some_and(|it| mean(&it.times) > 0.0);
    if let Some(pooled) = pooled.filter(|_| callees.iter().any(has_samples)) {
        for id in linked() {
            divisions.entry(*id).and_modify(|it| it.clone_from(&pooled));
        }
    }
    divisions.retain(|_, it| mean(&it.durations) > 0.0);
    let with_estimate = |(id, division): (_, Division)| {
        let whole = estimate(&division.durations);
        (id, (division, whole))
    };
    divisions.into_iter().map(with_estimate).collect()
}

/// Adds up the runs that both have.
fn sums(a: &[f64], b: &[f64]) -> Vec<f64> {
    a.iter().zip(b).map(|(a, b)| a + b).collect()
}

impl Division {
    fn part(&self, portion: &Portion, whole: Estimate) -> (Estimate, Series) {
        let all = mean(&self.times);
        let (share, sample_ns) = match all > 0.0 {
            true => (
                portion.time_ns().scaled(1.0 / all),
                portion.sample_ns() * whole.value / all,
            ),
            // Without a sample, any row may have all of it.
            false => (Estimate::around(0.0, sampling(1.0)), whole.value),
        };
        let error = whole.parts.scaled_to(share.value * whole.half_width());
        let part = share.scaled(whole.value).with_offset(error, error);
        let runs = portion.ns_by_run().into_iter().zip(&self.times);
        let shares = runs.map(|(ns, &all)| if all > 0.0 { ns / all } else { share.value });
        let by_run_ns = shares.zip(&self.durations).map(|(it, ns)| it * ns);
        let series = Series {
            by_run_ns: by_run_ns.collect(),
            sample_ns,
        };
        (part.at_most(whole.high), series)
    }
}

impl JobModel<'_> {
    fn duration(&self, group: &Group) -> Option<(Estimate, Series)> {
        let id = group.function;
        let launches = &self.data.functions.get(&id)?.launches;
        if group.by == By::Function && !launches.is_empty() {
            let series = Series {
                by_run_ns: by_run(launches, self.data.timings.len())?,
                sample_ns: TICK_NS,
            };
            return Some((estimate(&series.by_run_ns), series));
        }
        let ((division, whole), model) = (self.divisions.get(&id)?, &self.models[&id]);
        let portion = model.members(group.addresses);
        Some(division.part(&Portion::new(model, &portion)?, *whole))
    }
}

impl GpuModel<'_> {
    /// Jobs add up. One in which the kernel was not sampled adds to the kernel's own row alone.
    pub(super) fn add_duration(&self, group: &Group, costs: &mut Costs) {
        let add = |(a, one): (Estimate, Series), (b, other): (Estimate, Series)| {
            let series = Series {
                by_run_ns: sums(&one.by_run_ns, &other.by_run_ns),
                sample_ns: one.sample_ns.max(other.sample_ns),
            };
            (a.plus(b, Errors::Independent), series)
        };
        let parts = self.jobs.iter().filter_map(|job| job.duration(group));
        let Some((duration, mut series)) = parts.reduce(add) else {
            return;
        };
        let runs = self.jobs.iter().map(|job| job.data.timings.len());
        let runs = runs.filter(|&runs| runs > 0).min();
        series.by_run_ns.truncate(runs.unwrap_or(0));
        costs.gpu.duration_ns = Some(duration);
        costs.gpu.durations = series;
        let is_called = |job: &JobModel| job.callees.contains(&group.function);
        costs.gpu.within_callers = group.by == By::Function && self.jobs.iter().any(is_called);
    }
}
