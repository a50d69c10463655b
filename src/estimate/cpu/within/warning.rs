//! What the user should know about narrowed figures.

use itertools::Itertools;

use super::Narrowing;
use crate::estimate::cpu::counts::{Origin, ranges};
use crate::estimate::cpu::job::JobModel;
use crate::estimate::within::{AGAINST_INLINING, inlined_in, is_inlined_match};
use crate::profile::cpu_counts::CpuCounts;
use crate::profile::{Function, FunctionId};
use crate::recording::counts::{NOTABLE_ELSEWHERE, work_elsewhere};
use crate::text::first_few;
use crate::warning::Warning;

/// Of the samples that were kept.
const WORTH_A_WARNING: f64 = 0.01;
/// Fewer are within what intervals allow for.
const FEWEST_SAMPLES: f64 = 4.0;

pub(crate) fn warnings(job: &JobModel) -> Vec<Warning> {
    let Some(narrowing) = &job.narrowing else {
        return Vec::new();
    };
    let kept = job.total.samples as f64;
    let idle = narrowing.workers.values().filter(|it| !it.1);
    let elsewhere: f64 = idle.map(|it| it.0).sum();
    let has_counts = !narrowing.counted.is_empty();
    let is_busy = !has_counts && elsewhere > FEWEST_SAMPLES.max(NOTABLE_ELSEWHERE * kept);
    let is_timed = !job.runs.is_empty();
    let mut timed = job.runs.iter();
    let warnings = [
        unplaced(narrowing, kept),
        inlined(narrowing),
        is_busy.then(work_elsewhere),
        (is_timed && (!has_counts || job.counts.origin == Origin::Measured)).then(|| {
            let left_out = match job.counts.origin {
                Origin::Measured => "Bursts count the whole program, so only the matching functions themselves have counts",
                _ => "The matching calls were not counted, and the whole program's counts would not fit their times",
            };
            let message = format!(
                "{left_out}. `cyclemap run --within` gives all costs per execution, if it can run the program twice."
            );
            Warning::new("within-uncounted", message)
        }),
        (is_timed && kept + narrowing.unplaced() == 0.0).then(|| {
            let message = "No sample fell in a matching call. Give the calls more work.";
            Warning::new("within-unsampled", message)
        }),
        timed.any(|it| it.run.gpu_timing.is_some()).then(|| {
            let message = "--within narrows only the CPU's figures, and the GPU's are the whole \
                 program's. Choose kernels with --nvtx or --kernels.";
            Warning::new("within-gpu", message)
        }),
    ];
    warnings.into_iter().flatten().collect()
}

fn unplaced(narrowing: &Narrowing, kept: f64) -> Option<Warning> {
    let unplaced =
        Some(narrowing.unplaced()).filter(|&it| it > FEWEST_SAMPLES.max(WORTH_A_WARNING * kept))?;
    let samples = |&id: &FunctionId| (narrowing.unplaced_in(id, |_| true) as u64, id);
    let hottest = narrowing.unplaced.keys().map(samples).sorted().rev();
    let functions = hottest.filter_map(|it| narrowing.profile.functions.get(&it.1));
    let message = format!(
        "Beside the {kept} samples in matching calls, {unplaced} may or may not be in one: those in \
         {}. They are left out of the times, and raise the upper ends of the intervals. Their stacks \
         are absent or stop short, or a matching function may have left them by a tail call, which \
         -fno-optimize-sibling-calls prevents.",
        first_few(functions.map(Function::label).collect_vec().into_iter(), 3)
    );
    Some(Warning::new("within-unplaced", message))
}

/// A matching function that ran outside the calls, since it was inlined.
fn inlined(narrowing: &Narrowing) -> Option<Warning> {
    let Narrowing {
        profile, within, ..
    } = narrowing;
    let others = profile.functions.iter();
    let others = others.filter(|it| !narrowing.matching.contains(it.0));
    let mut hosts = others.filter(|it| inlined_in(it.1, within).is_some());
    let (name, host) = hosts.find_map(|(&id, host)| {
        let sampled = narrowing.outside.keys().filter(|it| it.function == id);
        let sampled = sampled.filter_map(|it| host.instruction(it.address));
        let executions = |run: &CpuCounts, address| run.functions.get(&id)?.executions(address);
        let counted = narrowing.counted.iter().flat_map(|run| {
            let all = run.whole().functions.get(&id).into_iter();
            let ran = all.flat_map(|it| ranges(host, it)).flat_map(|it| it.0);
            let ran = ran.map(|index| &host.instructions[index]);
            ran.filter(|it| executions(run, it.address) < executions(run.whole(), it.address))
        });
        let frames = counted
            .chain(sampled)
            .filter_map(|it| Some((it.frame?, it)));
        let mut frames = frames.unique_by(|it| it.0).flat_map(|it| host.chain(it.1));
        let frame = frames.find(|it| is_inlined_match(it, within))?;
        Some((frame.function.clone()?, host.label()))
    })?;
    let message = format!(
        "{name} matches --within, and also ran inlined in {host}. That is no call, so it is left \
         out. {AGAINST_INLINING}"
    );
    Some(Warning::new("within-inlined", message))
}
