//! Divides the time of an interpreter's lines by their executions in the counting runs.
//!
//! Bursts cannot count such lines, but they measure the interpreter's own work. Where that was the
//! counting run's, the lines' was too. A second counting run tells which lines depend on speed.
//! Where it repeats the first, it outweighs bursts that are somewhat off: those can miss a brief
//! phase, and the functions that hash do other work with each seed.

use std::collections::BTreeSet;

use super::agreement::may_lack_samples;
use super::counts::Origin;
use super::job::JobModel;
use super::{CpuModel, Withheld};
use crate::common::python::EVALUATE;
use crate::estimate::interval::allowance;
use crate::estimate::spread::{disagreement, mean};
use crate::estimate::{By, Costs, Estimate, Group};
use crate::profile::cpu_counts::{CpuCounts, LineCounts};
use crate::profile::{FunctionId, Run, Site};
use crate::units::Address;

/// How far counting runs may disagree on a line, if the interpreter's work was confirmed, and if not.
const STEADY: f64 = 0.05;
const STEADY_UNCONFIRMED: f64 = 0.003;
/// How far bursts may then put the interpreter's work from theirs, on a logarithmic scale.
const MOST_DISCREPANCY: f64 = 0.25;
/// A program that reads the clock this often may be going by it. Then no line may differ at all.
const CLOCK_READINGS: f64 = 200.0;
/// In such a program, a lesser count can come out the same twice by chance.
const TELLING_COUNT: f64 = 1000.0;
/// A sample can be one instruction off, and so on a line that never ran.
const STRAY_SHARE: f64 = 0.02;

/// The counts of one job's interpreted lines.
#[derive(Default)]
pub(crate) struct Interpreted<'p> {
    runs: Vec<&'p CpuCounts>,
    /// Those that were made only to check the others.
    recounts: Vec<&'p CpuCounts>,
}

/// Some lines in one job.
struct Count {
    executions: f64,
    /// The most that the counting runs disagree, or the bursts with them, as a fraction.
    spread: f64,
    withheld: Option<Withheld>,
}

impl<'p> Interpreted<'p> {
    pub(crate) fn of(runs: &[&'p Run]) -> Self {
        let has_lines = |it: &&CpuCounts| it.complete && !it.interpreted.is_empty();
        let all = |of: fn(&Run) -> &Option<CpuCounts>| {
            Vec::from_iter(runs.iter().flat_map(|it| of(it)).filter(has_lines))
        };
        Interpreted {
            runs: all(|it| &it.cpu_counts),
            recounts: all(|it| &it.cpu_recount),
        }
    }

    pub(crate) fn is_counted(&self) -> bool {
        !self.runs.is_empty()
    }

    /// Whether the counting runs are several, and executed as many lines within a fraction.
    pub(crate) fn repeats_within(&self, fraction: f64) -> bool {
        let lines = |it: &LineCounts| it.lines.values().map(|&it| it as f64).sum::<f64>();
        let runs = self.runs.iter().chain(&self.recounts);
        let totals = Vec::from_iter(runs.map(|it| it.interpreted.values().map(lines).sum()));
        totals.len() > 1 && disagreement(&totals) <= fraction
    }

    /// `None` if they are not known.
    fn count(&self, job: &JobModel, group: &Group) -> Option<Count> {
        self.runs.first()?;
        let of_run = |run: &&CpuCounts| {
            let Some(counts) = run.interpreted.get(&group.function) else {
                return Some(0.0);
            };
            let line = group.addresses.first().map(|it| it.0 as u32);
            let executions = match group.by {
                By::Function => Some(&counts.calls),
                _ => counts.lines.get(&line?),
            };
            (!counts.is_partial).then_some(executions.map_or(0.0, |&it| it as f64))
        };
        let each = self.runs.iter().chain(&self.recounts).map(of_run);
        let each: Vec<_> = each.collect::<Option<_>>()?;
        let (spread, interpreters) = (disagreement(&each), &job.agreement.interpreters);
        let steady = match interpreters
            .iter()
            .all(|it| job.counts.confirmed.contains(it))
        {
            _ if job.agreement.reads_clock => 0.0,
            true => STEADY,
            false => STEADY_UNCONFIRMED,
        };
        let discrepancy = interpreters.iter().map(|&id| discrepancy(job, id));
        let discrepancy = discrepancy.fold(0.0, f64::max);
        let differs = spread > steady || discrepancy > MOST_DISCREPANCY;
        // Other lines may poll, as a pool's helpers do, while this one repeats exactly.
        let repeats = spread == 0.0 && (!job.agreement.reads_clock || each[0] >= TELLING_COUNT);
        let is_spared = |id| repeats && job.agreement.varying_interpreters.contains(id);
        let of_interpreter = interpreters
            .iter()
            .filter(|&id| !is_spared(id))
            .filter_map(|&it| job.agreement.withheld(it))
            // A line has far more samples than the interpreter's loop, and is judged by its own.
            .filter(|&it| it != Withheld::Unsampled);
        let withheld = of_interpreter.chain(differs.then_some(Withheld::RunsDiffer));
        Some(Count {
            executions: mean(&each[..self.runs.len()]),
            spread: spread.max(discrepancy.min(MOST_DISCREPANCY)),
            withheld: withheld.min().filter(|_| !job.runs.is_empty()),
        })
    }
}

/// How far the timing runs were measured to be from two counting runs, where their counts replaced
/// the exact ones. It is infinite beyond the measurement's error, and with one counting run.
fn discrepancy(job: &JobModel, interpreter: FunctionId) -> f64 {
    let Some(measured) = job.counts.of(interpreter).filter(|it| it.work.is_some()) else {
        return 0.0;
    };
    let counted = job.recounts.as_ref().and_then(|it| it.of(interpreter));
    let distance = counted.map(|it| (measured.instructions / it.instructions).ln().abs());
    let error = measured
        .work
        .as_ref()
        .and_then(|it| Some(it.error()?.total()));
    distance
        .filter(|&it| Some(it) <= error)
        .unwrap_or(f64::INFINITY)
}

/// The native functions that ran the counted lines, and whether the program kept reading the clock.
pub(super) fn interpreters(job: &JobModel) -> (Vec<FunctionId>, bool) {
    if !job.interpreted.is_counted() || job.counts.origin != Origin::Counted {
        return Default::default();
    }
    let named = |names: &'static [&str]| {
        let name = |id| {
            job.profile.functions[&id]
                .name
                .as_deref()?
                .split('@')
                .next()
        };
        let ids = job.counts.iter().map(|it| it.0);
        ids.filter(move |&id| name(id).is_some_and(|it| names.contains(&it)))
    };
    let clocks = named(&["clock_gettime", "__clock_gettime"]);
    let readings: f64 = clocks.map(|id| job.counts.entries(id)).sum();
    (named(&[EVALUATE]).collect(), readings >= CLOCK_READINGS)
}

impl CpuModel<'_> {
    /// Adds the executions of a line or a function, and the cost of one, to its times.
    pub(super) fn per_interpreted(&self, group: &Group, mut costs: Costs) -> Costs {
        let samples = |job: &JobModel| {
            let lines = group.addresses.iter().map(|it| it.0);
            let callees = self.beneath(job).at(group.function, lines);
            callees.map_or(0, |it| it.all.samples)
        };
        let (mut executions, mut spread, mut is_timed) = (0.0, 0.0_f64, true);
        let mut withheld = None::<Withheld>;
        for job in &self.jobs {
            let samples = samples(job) as f64;
            let Some(count) = job.interpreted.count(job, group) else {
                match samples > 0.0 || job.interpreted.is_counted() {
                    true => return costs,
                    false => continue,
                }
            };
            let strays = samples * f64::from(count.executions == 0.0);
            let is_stray = strays > STRAY_SHARE * job.total.samples as f64;
            let reasons = [
                withheld,
                count.withheld,
                is_stray.then_some(Withheld::RunsDiffer),
                may_lack_samples(job, samples).then_some(Withheld::Unsampled),
            ];
            withheld = reasons.into_iter().flatten().min();
            (executions, spread) = (executions + count.executions, spread.max(count.spread));
            is_timed &= count.executions == 0.0 || !job.runs.is_empty();
        }
        let executions = Some(executions).filter(|&it| it > 0.0);
        let per = |amount: Option<Estimate>| {
            let ratio = amount.filter(|_| is_timed && withheld.is_none());
            Some(ratio?.per(executions)?.with_factor(allowance(spread)))
        };
        costs.executions = executions.map(|it| it.round() as u64);
        costs.exact = executions.is_some();
        costs.ns_per_execution = per(costs.time_ns);
        costs.cycles_per_execution = per(self.in_cycles(costs.time_ns));
        costs.cpu.withheld = withheld;
        costs
    }

    /// At the mean speed of the runs.
    fn in_cycles(&self, ns: Option<Estimate>) -> Option<Estimate> {
        let sum =
            |of: &dyn Fn(&JobModel) -> Option<f64>| self.timed_jobs().map(of).sum::<Option<f64>>();
        let cycles = sum(&|job| Some(job.cycles.as_ref()?.value(&job.total)))?;
        ns?.scaled(cycles).per(sum(&|job| job.ns(&job.total)))
    }

    /// The own interpreted lines that have samples, with their costs.
    pub(super) fn sampled_interpreted_lines(&self) -> impl Iterator<Item = (Site, Costs)> {
        self.own().interpreted().flat_map(move |function| {
            let lines = self
                .timed_jobs()
                .flat_map(move |it| self.beneath(it).calls_in(function));
            let lines = BTreeSet::from_iter(lines).into_iter();
            lines.map(move |line| {
                let site = function.at(Address(line));
                let group = Group {
                    by: By::OwnLine,
                    function,
                    addresses: &[site.address],
                    executions: None,
                };
                (site, self.interpreted_costs(&group))
            })
        })
    }
}
