//! The warnings about a profile's CPU figures, with what to do about each.

use std::collections::BTreeMap;

use super::activity::is_profiler;
use super::agreement::Agreement;
use super::counts::Origin;
use super::job::JobModel;
use super::{Activity, CpuModel, Withheld};
use crate::profile::{CodeKind, Function, FunctionId};
use crate::text::first_few;
use crate::warning::Warning;

/// A warning that concerns less than this share of the samples is shown only on its rows.
const WORTH_A_WARNING: f64 = 0.01;
/// The share of the samples from which missing lines or short stacks get in the user's way.
const HINDERING: f64 = 0.1;

pub(crate) enum CpuWarning {
    RunsDiffer(Affected),
    BusyWaiting(Affected),
    Jit(Affected),
    BinaryChanged(String),
    CountsIncomplete,
    CountsEstimated,
    NoCounts,
    /// With the share of the samples that is in native code without counts.
    CountsMeasured {
        uncounted: f64,
    },
    WorkDiffers(Affected),
    WorkUnmeasured(Affected),
    PythonUncounted,
    OtherSpan,
    ShortStacks {
        share: f64,
    },
    NoLines {
        modules: Affected,
        installed: bool,
    },
}

/// Some functions or modules, the hottest first, and their share of the samples.
pub(crate) struct Affected {
    names: Vec<String>,
    share: f64,
    /// Whether they ran beneath interpreted lines, whose own counts were found to hold.
    spares_lines: bool,
}

/// The samples of each name.
type Census = BTreeMap<String, f64>;

pub fn all(model: &CpuModel) -> Vec<CpuWarning> {
    let mut warnings: Vec<_> = model.jobs.iter().flat_map(of_job).collect();
    let total: f64 = model.jobs.iter().map(|job| job.total.samples as f64).sum();
    warnings.extend(of_bursts(model, total));
    let affected = |census, least| Affected::of(census, total).filter(|it| it.share >= least);
    let of_reason = |reason| affected(withheld(model, reason), WORTH_A_WARNING);
    let (differing, uncounted) = interpreted_lines(model);
    let differing = affected(differing, WORTH_A_WARNING);
    let has_sound_lines = |job: &JobModel| {
        let Agreement {
            interpreters,
            unproved,
            ..
        } = &job.agreement;
        !interpreters.is_empty() && !interpreters.iter().any(|it| unproved.contains(it))
    };
    let spares_lines = differing.is_none() && model.jobs.iter().all(has_sound_lines);
    let native = |it| Affected { spares_lines, ..it };
    let least = if spares_lines {
        HINDERING
    } else {
        WORTH_A_WARNING
    };
    let of_native = || affected(withheld(model, Withheld::RunsDiffer), least).map(native);
    let differing = differing.or_else(of_native);
    warnings.extend(differing.map(CpuWarning::RunsDiffer));
    warnings.extend((uncounted > total / 2.0).then_some(CpuWarning::PythonUncounted));
    warnings.extend(of_reason(Withheld::BusyWaiting).map(CpuWarning::BusyWaiting));
    warnings.extend(of_reason(Withheld::Jit).map(CpuWarning::Jit));
    warnings.extend(affected(remeasured(model), WORTH_A_WARNING).map(CpuWarning::WorkDiffers));
    warnings.extend(unproved(model).map(native).map(CpuWarning::WorkUnmeasured));
    if model.has_stacks() {
        let short = model
            .timed_jobs()
            .map(|job| job.inclusive().incomplete.samples as f64);
        let share = short.sum::<f64>() / total;
        warnings.extend((share >= HINDERING).then_some(CpuWarning::ShortStacks { share }));
    }
    let sizes = sizes(model, total > 0.0);
    let whole = sizes.iter().map(|it| it.1).sum();
    for installed in [false, true] {
        let modules = Affected::of(without_lines(model, &sizes, installed), whole);
        let modules = modules.filter(|it| it.share >= HINDERING);
        warnings.extend(modules.map(|modules| CpuWarning::NoLines { modules, installed }));
    }
    warnings
}

fn of_job(job: &JobModel) -> Vec<CpuWarning> {
    let changed = job.agreement.changed_binaries.iter().cloned();
    let of_counts = match job.counts.origin {
        // With `--within` there are other causes, and each has its own warning.
        Origin::Incomplete => (job.narrowing.is_none()).then_some(CpuWarning::CountsIncomplete),
        Origin::Sampled => Some(CpuWarning::CountsEstimated),
        Origin::Absent | Origin::Counted | Origin::Measured => None,
    };
    let other_span = (!job.other_spans.is_empty()).then_some(CpuWarning::OtherSpan);
    let changed = changed.map(CpuWarning::BinaryChanged);
    changed.chain(of_counts).chain(other_span).collect()
}

/// One for all the jobs that count by bursts. `total` is the samples of every job.
fn of_bursts(model: &CpuModel, total: f64) -> Option<CpuWarning> {
    let uncounted = |job: &JobModel| {
        let has_counts = |id| job.counts.of(id).is_some() || model.missed_shares.contains_key(&id);
        let is_uncounted = |id| !has_counts(id) && job.agreement.withheld(id).is_none();
        let cells = job.tallies.cells().filter(|it| is_uncounted(it.0.function));
        cells.map(|it| it.1.samples as f64).sum::<f64>() / total
    };
    let uncounted = model.measured_jobs().map(uncounted).reduce(|a, b| a + b)?;
    let mut counts = model.jobs.iter().flat_map(|job| job.counts.iter());
    Some(match counts.next() {
        Some(_) => CpuWarning::CountsMeasured { uncounted },
        None => CpuWarning::NoCounts,
    })
}

/// The functions whose ratios are withheld for a reason. One that was far busier in the counting
/// run than in the timing runs weighs what its instructions would have drawn.
fn withheld(model: &CpuModel, reason: Withheld) -> Census {
    let mut census = Census::new();
    let may_withhold = |job: &&JobModel| job.counts.are_counted() || reason == Withheld::Jit;
    for job in model.jobs.iter().filter(may_withhold) {
        let mut samples = BTreeMap::<FunctionId, f64>::new();
        for (site, tally) in job.tallies.cells() {
            let spins = job.activity(site) == Some(Activity::Spin);
            let found = spins.then_some(Withheld::BusyWaiting);
            if found.or(job.agreement.withheld(site.function)) == Some(reason) {
                *samples.entry(site.function).or_default() += tally.samples as f64;
            }
        }
        let instructions: f64 = job.counts.iter().map(|(_, it)| it.instructions).sum();
        for (id, counted) in job.counts.iter() {
            if job.agreement.withheld(id) == Some(reason) && !job.spins_in(id) {
                let due = job.total.samples as f64 * counted.instructions / instructions;
                let sum = samples.entry(id).or_default();
                *sum = if *sum > 0.0 { *sum } else { due };
            }
        }
        for (id, samples) in samples {
            if let Some(function) = model.profile.functions.get(&id) {
                *census.entry(function.label()).or_default() += samples;
            }
        }
    }
    census
}

/// The interpreted lines that did other work, and the samples of those without executions.
fn interpreted_lines(model: &CpuModel) -> (Census, f64) {
    let (mut differing, mut uncounted) = (Census::new(), 0.0);
    // The CPU is not what a program with kernels is run again for.
    let has_kernels = model.profile.has_kernels();
    for (site, costs) in model.sampled_interpreted_lines() {
        if costs.cpu.withheld == Some(Withheld::RunsDiffer) {
            let label = model.profile.functions[&site.function].label();
            *differing.entry(label).or_default() += costs.samples as f64;
        } else if costs.executions.is_none() && !has_kernels {
            uncounted += costs.samples as f64;
        }
    }
    (differing, uncounted)
}

/// The functions whose counts are from the timing runs, although there was a counting run.
fn remeasured(model: &CpuModel) -> Census {
    let mut census = Census::new();
    for job in model.jobs.iter().filter(|job| job.counts.are_counted()) {
        for (id, counted) in job.counts.iter().filter(|it| it.1.work.is_some()) {
            let samples = job.tallies.of_function(id).samples as f64;
            *census.entry(counted.function.label()).or_default() += samples;
        }
    }
    census
}

/// The hot functions that keep exact counts without proof, if they hold a notable part of the time.
pub(super) fn unproved(model: &CpuModel) -> Option<Affected> {
    let mut census = Census::new();
    for job in &model.jobs {
        for &id in &job.agreement.unproved {
            let samples = job.tallies.of_function(id).samples as f64;
            *census
                .entry(model.profile.functions[&id].label())
                .or_default() += samples;
        }
    }
    let total = model.jobs.iter().map(|job| job.total.samples as f64).sum();
    Affected::of(census, total).filter(|it| it.share >= HINDERING)
}

/// Pieces of functions with their samples, or in a profile without any, their instructions.
fn sizes(model: &CpuModel, is_sampled: bool) -> Vec<(FunctionId, f64)> {
    let jobs = model.jobs.iter();
    match is_sampled {
        true => (jobs.flat_map(|job| job.tallies.cells()))
            .map(|(site, tally)| (site.function, tally.samples as f64))
            .collect(),
        // A run that was too short for a sample has too little to say of lines.
        false => (jobs
            .filter(|job| job.runs.is_empty())
            .flat_map(|job| job.counts.iter()))
        .map(|(id, counted)| (id, counted.instructions))
        .collect(),
    }
}

/// The modules with code that has no source lines: the system's, or else the user's own.
fn without_lines(model: &CpuModel, sizes: &[(FunctionId, f64)], installed: bool) -> Census {
    let lacks_lines = |function: &&Function| {
        let path = function.module.path.as_deref().unwrap_or("[");
        let is_installed = function.module.is_installed();
        let is_file = function.kind == CodeKind::Compiled && !path.starts_with('[');
        // Nobody can have the lines of CUDA's driver, or wants those of the profiler.
        let is_wanted = !is_profiler(function) && !function.module.name.starts_with("libcuda.so");
        is_file
            && is_wanted
            && function.frames.is_empty()
            && !function.is_stub()
            && is_installed == installed
    };
    let mut census = Census::new();
    for (id, size) in sizes {
        let function = model.profile.functions.get(id);
        if let Some(function) = function.filter(lacks_lines) {
            *census.entry(function.module.name.to_string()).or_default() += size;
        }
    }
    census
}

impl Affected {
    fn of(census: Census, total: f64) -> Option<Self> {
        let share = (census.values().sum::<f64>() / total).min(1.0);
        let mut hottest: Vec<_> = census.into_iter().collect();
        hottest.sort_by(|a, b| b.1.total_cmp(&a.1));
        let names: Vec<_> = hottest.into_iter().map(|(name, _)| name).collect();
        (total > 0.0 && !names.is_empty()).then_some(Affected {
            names,
            share,
            spares_lines: false,
        })
    }
}

impl std::fmt::Display for Affected {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        const SHOWN: usize = 3;
        const LONGEST_NAME: usize = 60;
        let names = self.names.iter().map(|name| match name.chars().count() {
            ..=LONGEST_NAME => name.clone(),
            _ => format!("{name:.LONGEST_NAME$}…"),
        });
        let names = first_few(names, SHOWN);
        let apart = match self.spares_lines {
            true => "; Python's lines are not affected",
            false => "",
        };
        write!(
            f,
            "{names} ({:.0}% of the profile{apart})",
            100.0 * self.share
        )
    }
}

impl From<CpuWarning> for Warning {
    fn from(warning: CpuWarning) -> Self {
        let (code, message) = match warning {
            CpuWarning::RunsDiffer(functions) => (
                "runs-differ",
                format!(
                    "The timing and counting runs did different work in {functions}, so costs \
                     per execution are withheld there. Fix the program's seeds, inputs and \
                     number of iterations, or restore its files with --prepare CMD."
                ),
            ),
            CpuWarning::BusyWaiting(functions) => (
                "busy-waiting",
                format!(
                    "Threads wait on the CPU in {functions}. How often such a loop runs depends \
                     on speed, so its time is shown and its costs per execution are withheld."
                ),
            ),
            CpuWarning::Jit(functions) => (
                "jit-code",
                format!(
                    "Generated code differs from run to run, and bursts do not enter it, so costs \
                     per execution are withheld for {functions}. \
                     It is named if the runtime writes /tmp/perf-PID.map."
                ),
            ),
            CpuWarning::BinaryChanged(path) => (
                "binary-changed",
                format!(
                    "{path} was not the same in every run, so its costs per execution are \
                     withheld, and its times are spread over its builds. Profile again."
                ),
            ),
            CpuWarning::CountsIncomplete => (
                "counts-incomplete",
                "Not every process was counted from its start. The counts are lower bounds, and \
                 costs per execution are withheld."
                    .to_owned(),
            ),
            CpuWarning::CountsEstimated => (
                "counts-estimated",
                "CPU counts are estimated from samples of retired instructions. A counting run \
                 gives exact ones."
                    .to_owned(),
            ),
            CpuWarning::NoCounts => (
                "no-counts",
                "There are no costs per execution. From one run, they need a process that stays \
                 busy in native code for a tenth of a second or more, and hot code in which \
                 something runs less often than every 20 ns. A counting run needs neither."
                    .to_owned(),
            ),
            CpuWarning::CountsMeasured { uncounted } => (
                "counts-estimated",
                format!(
                    "CPU counts are estimated from short bursts of the timed run, and the \
                     intervals allow for that.{}",
                    match uncounted >= HINDERING {
                        true => format!(
                            " {:.0}% of the time is in code that they missed.",
                            100.0 * uncounted
                        ),
                        false => String::new(),
                    }
                ),
            ),
            CpuWarning::WorkDiffers(functions) => (
                "work-differs",
                format!(
                    "The timing runs did other work than the counting run, so the counts of \
                     {functions} are estimated from the timing runs themselves."
                ),
            ),
            CpuWarning::WorkUnmeasured(functions) => (
                "work-unmeasured",
                format!(
                    "The timing runs' work could not be measured in {functions}. Costs per \
                     execution there hold only if the program does the same in every run, and \
                     not if a clock or a seed decides that. Without --runs, a quick program is counted \
                     twice to tell."
                ),
            ),
            CpuWarning::PythonUncounted => (
                "python-uncounted",
                "Python's lines have times and no executions. Those take a counting run of the \
                 whole program, without --within or Python's JIT, as `cyclemap run --runs 1` makes."
                    .to_owned(),
            ),
            CpuWarning::OtherSpan => (
                "span-differs",
                "Some runs cover another part of the program's life than the timed one, and are \
                 left out. Counts are divided into time only for whole runs, without --delay or \
                 --duration."
                    .to_owned(),
            ),
            CpuWarning::ShortStacks { share } => (
                "stacks-incomplete",
                format!(
                    "{:.0}% of the call stacks stop short, so inclusive times may read low. The \
                     usual causes are very deep stacks, and code without unwind tables.",
                    100.0 * share
                ),
            ),
            CpuWarning::NoLines { modules, installed } => (
                "no-line-info",
                format!(
                    "There are no source lines for {modules}. {}",
                    match installed {
                        true => "Install the debug symbols, or rebuild with -g.",
                        false => "Rebuild with -g (Cargo: debug = true), and keep optimising.",
                    }
                ),
            ),
        };
        Warning::new(code, message)
    }
}
