//! A row's figures, as the sum of each job's part.

use super::noise::{JobSum, Tally};
use super::part::Part;
use super::work::{USELESS_ERROR, mean_error};
use super::{Activity, CpuDetail, CpuModel, Withheld};
use crate::estimate::allowances::cpu::UNWATCHED_TIME;
use crate::estimate::interval::{HalfWidth, allowance, sampling};
use crate::estimate::spread::add_to;
use crate::estimate::{By, CostModel, Costs, Estimate, Group};
use crate::profile::x86::{Role, X86};
use crate::profile::{Flow, Function, Site};

/// The share of a row from which it is marked as mispredicted, or as a system call.
const NOTABLE: f64 = 0.25;

pub fn of(model: &CpuModel, function: &Function, group: &Group) -> Costs {
    let index = |&address| function.index_of(address);
    let indices = Vec::from_iter(group.addresses.iter().filter_map(index));
    let part = |job| match Part::new(job, function, group, &indices) {
        part if group.by == By::OwnLine => part.with_callees(model.beneath(job)),
        part => part,
    };
    let callees_ns = model.callees_ns(group.function, group.addresses.iter().map(|it| it.0));
    // Callees' instructions are not counted by caller.
    let has_cpi = group.by != By::OwnLine;
    let parts: Vec<_> = model.jobs_of(group.function).map(part).collect();
    let timed: Vec<_> = parts.iter().filter(|it| !it.job.runs.is_empty()).collect();
    let samples = Tally::sum(parts.iter().map(|part| &part.tally)).samples;
    let exact = parts.iter().all(Part::is_exact);
    // A count of zero beside samples only says that the counting run went another way.
    let is_credible = |&count: &f64| count > 0.0 || (exact && samples == 0);
    let instructions = model.sum_of_jobs(group.function, parts.iter().map(|it| it.instructions));
    let instructions = instructions.filter(|count| !parts.is_empty() && is_credible(count));
    let executions = group.executions.filter(|_| instructions.is_some());
    let executions = executions.filter(|&count| count > 0.0 || exact);
    let time = JobSum::of(timed.iter().map(|it| it.measure(&it.job.nanoseconds)));
    let for_counts =
        |in_cycles| JobSum::of(timed.iter().map(|it| it.measure_for_counts(in_cycles)));
    let is_levelled = parts.iter().any(|it| it.job.levelled.is_some());
    let (ns, cycles) = (
        if is_levelled { for_counts(false) } else { time },
        for_counts(true),
    );
    let missed = model.missed_shares.get(&group.function);
    let missed = missed.map(|share| allowance(UNWATCHED_TIME * share));
    let error = |of: &dyn Fn(&Part) -> Option<HalfWidth>| {
        let each = |it: &Part| Some((of(it).or(it.discrepancy())?, it.instructions?));
        let errors = mean_error(parts.iter().filter_map(each)).into_iter();
        errors.chain(missed).reduce(|sum, more| sum + more)
    };
    let useful = |count: Option<f64>, error: Option<HalfWidth>| {
        (
            count.filter(|_| error.is_none_or(|it| it.total() <= USELESS_ERROR)),
            error,
        )
    };
    let of_executions = useful(executions, error(&|it| it.executions_error()));
    let of_instructions = useful(instructions, error(&|it| it.instructions_error()));
    let is_vague = instructions.is_some() && of_executions.0.or(of_instructions.0).is_none();
    let (executions, instructions) = (of_executions.0, of_instructions.0);
    let withheld = parts.iter().filter_map(Part::withheld).min();
    let withheld = withheld.or(is_vague.then_some(Withheld::FewCounts));
    let divisible = withheld.is_none() && timed.len() == parts.len();
    let per = |amount: Option<Estimate>, (count, error): (_, Option<HalfWidth>)| {
        let ratio = amount.filter(|_| divisible)?.per(count)?;
        Some(error.map_or_else(
            || allow_for_estimated_counts(ratio, &parts),
            |it| ratio.with_factor(it),
        ))
    };
    let inclusive = JobSum::of(timed.iter().map(|it| it.inclusive()));
    let has_steady_callees = |part: &Part| part.job.inclusive().is_steady(group.function);
    Costs {
        executions: executions.map(|count| count.round() as u64),
        instructions: instructions
            .filter(|_| has_cpi)
            .map(|count| count.round() as u64),
        exact: exact && instructions.is_some(),
        samples,
        time_ns: time,
        inclusive_ns: inclusive,
        ns_per_execution: per(ns, of_executions),
        cycles_per_execution: per(cycles, of_executions),
        cpi: per(cycles, of_instructions).filter(|_| has_cpi || callees_ns.is_none()),
        time_by_run_ns: time_by_run(model, &timed).unwrap_or_default(),
        cpu: CpuDetail {
            inclusive_ns_per_call: per(inclusive, of_executions)
                .filter(|_| parts.iter().all(has_steady_callees)),
            taken_ratio: taken_ratio(model, function, group),
            callees_ns,
            speed_dependent_instructions: (instructions
                .filter(|_| has_cpi)
                .zip(parts.iter().map(Part::speed_dependent).sum::<Option<f64>>()))
            .map(|(all, paced)| paced.min(all).round() as u64),
            from_bursts: model.is_from_bursts(group.function),
            ..detail(&parts, samples, time, withheld)
        },
        ..Costs::default()
    }
}

/// A count that rests on `n` samples is itself a Poisson estimate.
fn allow_for_estimated_counts(ratio: Estimate, parts: &[Part]) -> Estimate {
    let behind = parts
        .iter()
        .filter_map(|it| it.counted?.samples_behind(it.indices));
    let Some(samples) = behind.reduce(f64::min).map(|samples| samples.max(1.0)) else {
        return ratio;
    };
    let count = Estimate::poisson(samples).scaled(1.0 / samples);
    let size = Some(ratio.value)
        .filter(|&it| it > 0.0)
        .unwrap_or(ratio.high);
    let below = sampling(ratio.value * (1.0 - 1.0 / count.high));
    ratio.with_offset(below, sampling(size * (1.0 / count.low - 1.0)))
}

/// As many runs as every timed job has.
pub(super) fn time_by_run(model: &CpuModel, timed: &[&Part]) -> Option<Vec<f64>> {
    let mut sums = vec![0.0; model.timed_jobs().map(|job| job.runs.len()).min()?];
    for part in timed {
        let gauge = part.job.nanoseconds.as_ref()?;
        if part.tally.samples > 0 {
            add_to(&mut sums, gauge.by_run(&part.tally));
        }
    }
    Some(sums)
}

fn taken_ratio(model: &CpuModel, function: &Function, group: &Group) -> Option<f64> {
    let (By::Instruction, &[address]) = (group.by, group.addresses) else {
        return None;
    };
    let is_branch = matches!(function.instruction(address)?.flow, Flow::Branch(_));
    let executions = group.executions.filter(|&count| is_branch && count > 0.0)?;
    Some(model.taken(group.function.at(address))? / executions)
}

fn detail(
    parts: &[Part],
    samples: u64,
    time: Option<Estimate>,
    withheld: Option<Withheld>,
) -> CpuDetail {
    let share = |wanted: &dyn Fn(&Part, Site) -> bool| {
        let chosen = parts
            .iter()
            .map(|part| part.samples_where(|site| wanted(part, site)));
        chosen.sum::<f64>() / samples.max(1) as f64
    };
    let mostly = |&it: &Activity| share(&|part, site| part.job.activity(site) == Some(it)) > 0.5;
    let enters_kernel = |part: &Part, site| {
        let instruction = part.job.profile.instruction(site);
        instruction.is_some_and(|it| X86::of(it).role == Role::SystemCall)
    };
    let activities = [Activity::Spin, Activity::Overhead, Activity::Profiler];
    let mispredicts = parts.iter().filter_map(Part::mispredict_ns);
    let mispredict_ns = mispredicts.reduce(|sum, more| sum + more);
    CpuDetail {
        mispredict_ns,
        inferred: mispredict_ns
            .zip(time)
            .is_some_and(|(ns, all)| ns >= NOTABLE * all.value.max(all.high / 2.0)),
        system_call: share(&enters_kernel) >= NOTABLE,
        vector_bits: parts.iter().filter_map(Part::vector_bits).max(),
        activity: match activities.into_iter().find(mostly) {
            Some(Activity::Overhead) if withheld == Some(Withheld::BusyWaiting) => None,
            activity => activity,
        },
        withheld,
        ..CpuDetail::default()
    }
}
