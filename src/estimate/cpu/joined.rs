//! The figures of code that spans functions: a file, a module, or the whole program.
//!
//! Samples are added up before they get an interval, since the rows' own intervals share errors,
//! and thousands of rows have nothing but an upper bound.

use itertools::Itertools;

use super::activity::is_profiler;
use super::costs::time_by_run;
use super::counts::Origin;
use super::job::JobModel;
use super::noise::{Gauge, Grain, JobSum, Tally};
use super::part::Part;
use super::work::mean_error;
use super::{CpuDetail, CpuModel};
use crate::estimate::allowances::cpu::UNDIVIDED_CODE;
use crate::estimate::interval::{HalfWidth, Z95, allowance, sampling};
use crate::estimate::total::{Basis, MOST_UNDIVIDED};
use crate::estimate::{Costs, Group, Joined, Row};
use crate::profile::CodeKind;

impl CpuModel<'_> {
    /// What the sum of all counts is. `None` without counts.
    pub(crate) fn basis(&self) -> Option<Basis> {
        let mut jobs = self.jobs.iter();
        jobs.find(|job| job.counts.iter().next().is_some())?;
        // Counts in a binary that could not be read are dropped. Only one run warns of each.
        let mut warnings = self.profile.runs.values().flat_map(|run| &run.warnings);
        let lacks_binary = warnings.any(|it| it.code.starts_with("binary-"));
        let of_job = |job: &JobModel| match job.counts.origin {
            _ if lacks_binary => Basis::Incomplete,
            Origin::Absent | Origin::Incomplete => Basis::Incomplete,
            Origin::Sampled | Origin::Measured => Basis::Estimated,
            _ if job.counts.iter().any(|it| it.1.work.is_some()) => Basis::Estimated,
            _ if job.counts.iter().any(|it| it.1.spread > 0.0) => Basis::Averaged,
            Origin::Counted => Basis::Counted,
        };
        self.jobs.iter().map(of_job).max()
    }

    /// The rows must not overlap.
    pub(super) fn join(&self, rows: &[&Row]) -> Joined {
        let groups = Vec::from_iter(rows.iter().map(|row| {
            let indices = row
                .addresses
                .iter()
                .filter_map(|&it| row.function.index_of(it));
            let group = Group {
                by: row.by,
                function: row.id,
                addresses: &row.addresses,
                executions: None,
            };
            (*row, group, Vec::from_iter(indices))
        }));
        let mut parts = Vec::new();
        for (row, group, indices) in &groups {
            let part = |job| (*row, Part::new(job, row.function, group, indices));
            parts.extend(self.jobs_of(row.id).map(part));
        }
        let all = Vec::from_iter(parts.iter().map(|it| &it.1));
        // The kernel's instructions are never counted, nor is cyclemap's code in a counting run.
        let is_own =
            |row: &Row| row.function.kind != CodeKind::System && !is_profiler(row.function);
        let own = Vec::from_iter(parts.iter().filter(|it| is_own(it.0)).map(|it| &it.1));
        let share = |wanted: &dyn Fn(&Row, &Part) -> bool, size: fn(&Part) -> f64| {
            let chosen = parts
                .iter()
                .filter(|(row, part)| is_own(row) && wanted(row, part));
            let whole: f64 = own.iter().map(|it| size(it)).sum();
            chosen.map(|it| size(&it.1)).sum::<f64>() / whole.max(1.0)
        };
        let samples: fn(&Part) -> f64 = |part| part.tally.samples as f64;
        let uncounted = share(&|row, _| row.costs.instructions.is_none(), samples);
        let is_undivided =
            |row: &Row, part: &Part| row.costs.instructions.is_none() || part.withheld().is_some();
        let undivided = share(&is_undivided, samples).max(share(&is_undivided, |part| {
            part.instructions.unwrap_or(0.0)
        }));

        let exact = all.iter().all(|part| {
            let counts = &part.job.counts;
            part.is_exact() || (part.counted.is_none() && counts.origin == Origin::Counted)
        });
        let sum = |of: fn(&Costs) -> Option<u64>| {
            (rows.iter().filter_map(|row| of(&row.costs))).reduce(u64::saturating_add)
        };
        let instructions =
            sum(|it| it.instructions).filter(|_| exact || uncounted <= MOST_UNDIVIDED);
        let error = count_error(&own);
        let measure = |parts: &[&Part], gauge: for<'j> fn(&'j JobModel) -> &'j Option<Gauge>| {
            let by_job = (parts.iter()).into_group_map_by(|part| std::ptr::from_ref(part.job));
            JobSum::of(self.timed_jobs().filter_map(|job| {
                let of_job = by_job.get(&std::ptr::from_ref(job))?.iter();
                let tally = Tally::sum(of_job.clone().map(|part| &part.tally));
                // Samples that slip between two of the rows stay in the sum.
                let slips = of_job.map(|part| part.slipping()).fold(0.0, f64::hypot);
                let others = job.total.samples.saturating_sub(tally.samples);
                let slips = slips.min(others as f64);
                Some(gauge(job).as_ref().map(|gauge| {
                    let [loss, gain] =
                        [slips, slips + job.missed_samples() + job.unplaced_samples()];
                    let measured = gauge.measure(&tally, Grain::Coarse);
                    (
                        gauge,
                        measured.allowing(loss * gauge.quantum(), gain * gauge.quantum()),
                    )
                }))
            }))
        };
        let timed = Vec::from_iter(all.iter().copied().filter(|it| !it.job.runs.is_empty()));
        let per_instruction = |gauge| {
            let is_divisible = undivided <= MOST_UNDIVIDED && timed.len() == all.len();
            let amount = measure(&own, gauge).filter(|_| is_divisible)?;
            let ratio = amount.per(instructions.map(|count| count as f64))?;
            Some(ratio.with_factor(error + allowance(UNDIVIDED_CODE * undivided)))
        };
        Joined {
            ns_per_instruction: per_instruction(|job| &job.nanoseconds),
            count_error: Some(error + allowance(UNDIVIDED_CODE * uncounted)),
            costs: Costs {
                instructions,
                exact: exact && instructions.is_some(),
                samples: Tally::sum(all.iter().map(|part| &part.tally)).samples,
                time_ns: measure(&all, |job| &job.nanoseconds),
                cpi: per_instruction(|job| &job.cycles),
                time_by_run_ns: time_by_run(self, &timed).unwrap_or_default(),
                cpu: CpuDetail {
                    speed_dependent_instructions: instructions
                        .and(sum(|it| it.cpu.speed_dependent_instructions)),
                    ..CpuDetail::default()
                },
                ..Costs::default()
            },
        }
    }
}

/// Of the sum of some parts' instructions, on a logarithmic scale.
fn count_error(parts: &[&Part]) -> HalfWidth {
    let errors = parts.iter().filter_map(|part| {
        let error = part.instructions_error().or(part.discrepancy());
        Some((error.unwrap_or_default(), part.instructions?))
    });
    let behind = parts
        .iter()
        .filter_map(|it| it.counted?.samples_behind(it.indices));
    let of_samples = behind
        .reduce(|a, b| a + b)
        .map(|it| sampling(Z95 / it.max(1.0).sqrt()));
    mean_error(errors).unwrap_or_default() + of_samples.unwrap_or_default()
}
