//! Warnings about the runs as a whole: how they ended, and which ranks and passes are missing.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::{Job, Selection};
use crate::profile::{Exit, Pass, Run};
use crate::recording::run::RunEnd;
use crate::text::first_few;
use crate::warning::Warning;

pub fn warnings(jobs: &[Job], selection: &Selection) -> Vec<Warning> {
    let mut warnings: Vec<_> = jobs.iter().flat_map(endings).collect();
    if selection.rank.is_none() {
        warnings.extend(missing_ranks(jobs));
    }
    warnings.extend(missing(jobs, Pass::Time));
    warnings.extend(missing(jobs, Pass::Count));
    warnings
}

fn endings(job: &Job) -> Vec<Warning> {
    let Some(first) = job.runs.first() else {
        return Vec::new();
    };
    let so_far = "The figures cover what it did until then.";
    let ending = match &first.end {
        None => (!first.start.imported).then(|| {
            let message = format!("The recording stops before the program's end. {so_far}");
            Warning::new("run-unfinished", message)
        }),
        Some(end) if end.interrupted && end.exit != Exit::Detached => {
            let message = format!("The program was interrupted. {so_far}");
            Some(Warning::new("interrupted", message))
        }
        Some(RunEnd { exit, .. }) => matches!(exit, Exit::Signal(_))
            .then(|| Warning::new("program-crashed", format!("The program {exit}. {so_far}"))),
    };
    // Runs that ended alike, in whichever pass, have one cause.
    let set_aside = job.set_aside.iter().unique_by(|run| outcome(run));
    let set_aside = set_aside.map(|run| {
        let pass = run.start.pass.name();
        let message = match &run.end {
            Some(end) if !end.interrupted => format!(
                "A later run, to {pass}, {} where the first {}, so it is left out. {}",
                outcome(run),
                outcome(first),
                likelier_cause(job, run.start.pass, end.exit)
            ),
            _ => format!("A {pass} run was stopped before its end, so it is left out."),
        };
        Warning::new("runs-differ", message)
    });
    ending.into_iter().chain(set_aside).collect()
}

/// Of a run's ending otherwise than the first. Timing runs are all but native, so they show whether the
/// program can be repeated.
fn likelier_cause(job: &Job, pass: Pass, exit: Exit) -> &'static str {
    let is_failed_timing = |run: &&Run| {
        run.start.pass == Pass::Time && run.end.as_ref().is_some_and(|end| !end.interrupted)
    };
    if pass == Pass::Time || job.set_aside.iter().any(is_failed_timing) {
        "If the program changes its own input, restore that with --prepare CMD."
    } else if job.count(Pass::Time) > 1 || exit.is_crash() {
        "Counting is the likely cause, or a memory error that it brought to light. The times are not \
         affected, and --once does without this run."
    } else {
        "Either counting disturbed it, or the program does not do the same twice. --runs 2 tells \
         which."
    }
}

fn outcome(run: &Run) -> String {
    match &run.end {
        None => "was cut short".to_owned(),
        Some(end) if end.interrupted => "was interrupted".to_owned(),
        Some(end) => end.exit.to_string(),
    }
}

fn missing_ranks(jobs: &[Job]) -> Option<Warning> {
    const MAX_RANKS: u32 = 1 << 24;
    let ranks = || jobs.iter().filter_map(Job::rank);
    let size = ranks()
        .map(|rank| rank.size.unwrap_or(rank.index.saturating_add(1)))
        .max()?;
    let present: BTreeSet<_> = ranks().map(|rank| rank.index).collect();
    let missing: Vec<_> = (0..size.min(MAX_RANKS))
        .filter(|it| !present.contains(it))
        .collect();
    let message = format!(
        "Of {size} ranks, there is no recording of {}. Merge the folders of all hosts.",
        list(&missing)
    );
    (!missing.is_empty()).then(|| Warning::new("missing-rank", message))
}

/// A pass that some jobs have and others lack.
fn missing(jobs: &[Job], pass: Pass) -> Option<Warning> {
    let (with, without): (Vec<_>, Vec<_>) = jobs.iter().partition(|job| job.count(pass) > 0);
    if with.is_empty() || without.is_empty() {
        return None;
    }
    let ranks = without.iter().map(|job| Some(job.rank()?.index));
    let message = match ranks.collect::<Option<Vec<_>>>() {
        Some(ranks) => format!(
            "The {0} pass is missing for {1}. Add it with `cyclemap record --pass {0}`.",
            pass.name(),
            list(&ranks)
        ),
        None => "Some commands were timed and not counted, or counted and not timed. Record both \
                 passes with the very same command line."
            .to_owned(),
    };
    Some(Warning::new("missing-pass", message))
}

fn list(ranks: &[u32]) -> String {
    let noun = if ranks.len() == 1 { "rank" } else { "ranks" };
    format!("{noun} {}", first_few(ranks.iter(), 8))
}
