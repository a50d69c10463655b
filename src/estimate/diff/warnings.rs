//! Warnings about a comparison.

use std::collections::BTreeSet;

use super::significance::MIN_RUNS;
use super::totals::Total;
use crate::profile::{Profile, Run};
use crate::warning::Warning;

pub(crate) fn about(profiles: [&Profile; 2], totals: &[Total]) -> Vec<Warning> {
    let warnings = [
        too_few_runs(totals),
        other_hardware(profiles),
        other_arguments(profiles),
        other_pattern(profiles),
    ];
    warnings.into_iter().flatten().collect()
}

fn too_few_runs(totals: &[Total]) -> Option<Warning> {
    let (old, new) = totals
        .first()
        .map_or((0, 0), |total| (total.old_runs, total.new_runs));
    let found = match totals {
        [] => "the profiles have no time in common".to_owned(),
        _ => format!("the old profile has {old} and the new one has {new}"),
    };
    (old.min(new) < MIN_RUNS).then(|| {
        let message = format!(
            "a verdict on time takes {MIN_RUNS} timing runs a side, and {found}. \
             Make both with `cyclemap run --runs 5`"
        );
        Warning::new("too-few-runs", message)
    })
}

fn other_hardware(profiles: [&Profile; 2]) -> Option<Warning> {
    let (old, new) = differing(profiles, |run| {
        let gpus = run.gpu_timing.iter().flat_map(|timing| &timing.devices);
        let names = gpus.map(|gpu| gpu.name.clone());
        names.chain([run.start.processor.clone()]).collect()
    })?;
    let message = format!(
        "the old profile is from {old} and the new one from {new}, so times differ even where \
         the code does not. Counts can still be compared"
    );
    Some(Warning::new("hardware-differs", message))
}

fn other_arguments(profiles: [&Profile; 2]) -> Option<Warning> {
    let (old, new) = differing(profiles, |run| {
        let arguments = run.start.command.get(1..).unwrap_or_default();
        vec![format!("`{}`", arguments.join(" "))]
    })?;
    let message = format!(
        "the arguments were {old} and are now {new}. If the work differs, compare the costs of \
         one execution and not the times"
    );
    Some(Warning::new("arguments-differ", message))
}

fn other_pattern(profiles: [&Profile; 2]) -> Option<Warning> {
    let (old, new) = differing(profiles, |run| Vec::from_iter(run.start.within.clone()))?;
    let message = format!(
        "--within was `{old}` and is now `{new}`. Unless a function was renamed, the profiles \
         cover other calls; make both with the same pattern"
    );
    Some(Warning::new("within-differs", message))
}

fn differing(
    profiles: [&Profile; 2],
    describe: impl Fn(&Run) -> Vec<String>,
) -> Option<(String, String)> {
    let [old, new] = profiles.map(|profile| {
        let all: BTreeSet<String> = profile.runs.values().flat_map(&describe).collect();
        Vec::from_iter(all).join(" and ")
    });
    (old != new).then_some((old, new))
}
