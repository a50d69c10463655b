//! Warnings about a comparison.

use std::collections::{BTreeMap, BTreeSet};

use super::significance::MIN_RUNS;
use super::totals::{ClockShift, Total};
use super::{Comparison, Metric};
use crate::profile::{Profile, Run};
use crate::text::first_few;
use crate::warning::Warning;

pub(crate) fn about(comparison: &Comparison, metric: Metric) -> Vec<Warning> {
    let profiles = comparison.profiles;
    let warnings = [
        other_pattern(profiles),
        too_few_runs(&comparison.totals).filter(|_| metric == Metric::Time),
        other_hardware(profiles, metric),
        other_arguments(profiles, metric),
        other_libraries(profiles).filter(|_| metric == Metric::Instructions),
        mostly_set_apart(comparison).filter(|_| metric == Metric::Instructions),
    ];
    warnings.into_iter().flatten().collect()
}

fn mostly_set_apart(comparison: &Comparison) -> Option<Warning> {
    let mut sides = comparison
        .instructions
        .iter()
        .flat_map(|it| [it.old, it.new]);
    sides.find(|it| {
        it.steady()
            .is_some_and(|steady| it.speed_dependent_instructions > Some(steady))
    })?;
    let message = "most instructions depend on speed, and a gate judges only the rest. If the \
                   program polls the clock as it works, give it a fixed number of iterations";
    Some(Warning::new("mostly-speed-dependent", message))
}

/// The system's libraries that have no build in common on the two sides.
fn other_libraries(profiles: [&Profile; 2]) -> Option<Warning> {
    let [old, new] = profiles.map(|profile| {
        let mut builds = BTreeMap::<&str, BTreeSet<&str>>::new();
        for module in profile.functions.values().map(|it| &it.module) {
            if module.is_installed() && module.name.contains(".so") {
                builds.entry(&module.name).or_default().insert(&module.key);
            }
        }
        builds
    });
    let changed = old
        .iter()
        .filter(|(name, keys)| new.get(*name).is_some_and(|it| it.is_disjoint(keys)));
    let changed = Vec::from_iter(changed.map(|it| it.0));
    let message = format!(
        "the profiles have other builds of {}, which moves counts. Make both in the same image",
        first_few(changed.iter(), 3)
    );
    (!changed.is_empty()).then(|| Warning::new("libraries-differ", message))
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

fn other_hardware(profiles: [&Profile; 2], metric: Metric) -> Option<Warning> {
    let (old, new) = differing(profiles, |run| {
        let timed = run.gpu_timing.iter().flat_map(|timing| &timing.devices);
        let gpus = timed.chain(run.gpu_counts.iter().flat_map(|counts| &counts.devices));
        let names = gpus.map(|gpu| gpu.name.clone());
        names.chain([run.start.processor.clone()]).collect()
    })?;
    let consequence = match metric {
        Metric::Time => "times differ even where the code does not. Counts can still be compared",
        Metric::Instructions => {
            "libraries may choose other code, as for memcpy. Make both on one machine"
        }
    };
    let message =
        format!("the old profile is from {old} and the new one from {new}, so {consequence}");
    Some(Warning::new("hardware-differs", message))
}

pub(super) fn other_clock(shift: ClockShift) -> Warning {
    let message = format!(
        "the core clock was {:.2} GHz and is now {:.2}, which alone moves the time of computing by \
         {:+.0}%. The CPU's verdicts and its rows' changes leave that out. If the program waits \
         for memory, or moves the clock itself as wide vectors can, that may hide a real change: \
         measure both again",
        shift.old_ghz,
        shift.new_ghz,
        100.0 * (shift.stretch() - 1.0),
    );
    Warning::new("clock-differs", message)
}

fn other_arguments(profiles: [&Profile; 2], metric: Metric) -> Option<Warning> {
    let (old, new) = differing(profiles, |run| {
        let arguments = run.start.command.get(1..).unwrap_or_default();
        vec![format!("`{}`", arguments.join(" "))]
    })?;
    let advice = match metric {
        Metric::Time => "compare the costs of one execution and not the times",
        Metric::Instructions => "so do the counts; give both the same input",
    };
    let message =
        format!("the arguments were {old} and are now {new}. If the work differs, {advice}");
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
