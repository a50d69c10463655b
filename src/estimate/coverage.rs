//! Warnings about the runs as a whole: how they ended, and which ranks and passes are missing.

use std::collections::BTreeSet;

use super::{Job, Selection};
use crate::profile::{Exit, Pass, Run};
use crate::warning::Warning;

enum RunsWarning {
    Crashed(Exit),
    Interrupted,
    Unfinished,
    EndedDifferently {
        pass: Pass,
        outcome: String,
        expected: String,
        suspect: Suspect,
    },
    Stopped(Pass),
    MissingRanks {
        missing: Vec<u32>,
        size: u32,
    },
    MissingPass {
        pass: Pass,
        ranks: Vec<u32>,
    },
    Unpaired,
}

/// The likelier cause of a run's ending otherwise than the first.
enum Suspect {
    Program,
    Counting,
    Either,
}

pub fn warnings(jobs: &[Job], selection: &Selection) -> Vec<Warning> {
    let mut warnings: Vec<_> = jobs.iter().flat_map(endings).collect();
    if selection.rank.is_none() {
        warnings.extend(missing_ranks(jobs));
    }
    warnings.extend(missing(jobs, Pass::Time));
    warnings.extend(missing(jobs, Pass::Count));
    warnings.into_iter().map(Warning::from).collect()
}

fn endings(job: &Job) -> Vec<RunsWarning> {
    let Some(first) = job.runs.first() else {
        return Vec::new();
    };
    let ending = match &first.end {
        None => (!first.start.imported).then_some(RunsWarning::Unfinished),
        Some(end) if end.interrupted && end.exit != Exit::Detached => {
            Some(RunsWarning::Interrupted)
        }
        Some(end) => matches!(end.exit, Exit::Signal(_)).then_some(RunsWarning::Crashed(end.exit)),
    };
    // Runs that ended alike, in whichever pass, have one cause.
    let mut outcomes = BTreeSet::new();
    let is_new = |run: &&&Run| outcomes.insert(outcome(run));
    let set_aside = job.set_aside.iter().filter(is_new);
    let set_aside = set_aside.map(|run| match &run.end {
        Some(end) if !end.interrupted => RunsWarning::EndedDifferently {
            pass: run.start.pass,
            outcome: outcome(run),
            expected: outcome(first),
            suspect: suspect(job, run.start.pass, end.exit),
        },
        _ => RunsWarning::Stopped(run.start.pass),
    });
    ending.into_iter().chain(set_aside).collect()
}

/// Timing runs are untouched, so they show whether the program can be repeated.
fn suspect(job: &Job, pass: Pass, exit: Exit) -> Suspect {
    let is_failed_timing = |run: &&Run| {
        run.start.pass == Pass::Time && run.end.as_ref().is_some_and(|end| !end.interrupted)
    };
    if pass == Pass::Time || job.set_aside.iter().any(is_failed_timing) {
        Suspect::Program
    } else if job.count(Pass::Time) > 1 || exit.is_crash() {
        Suspect::Counting
    } else {
        Suspect::Either
    }
}

impl Suspect {
    fn advice(&self) -> &'static str {
        match self {
            Suspect::Program => {
                "If the program changes its own input, restore that with --prepare CMD."
            }
            Suspect::Counting => {
                "Counting is the likely cause, and not a fault of the program. The times are not \
                 affected, and --once does without this run."
            }
            Suspect::Either => {
                "Either counting disturbed it, or the program does not do the same twice. --runs 2 \
                 tells which."
            }
        }
    }
}

fn outcome(run: &Run) -> String {
    match &run.end {
        None => "was cut short".to_owned(),
        Some(end) if end.interrupted => "was interrupted".to_owned(),
        Some(end) => end.exit.to_string(),
    }
}

fn missing_ranks(jobs: &[Job]) -> Option<RunsWarning> {
    const MAX_RANKS: u32 = 1 << 24;
    let ranks = || jobs.iter().filter_map(Job::rank);
    let size = ranks()
        .map(|rank| rank.size.unwrap_or(rank.index.saturating_add(1)))
        .max()?;
    let present: BTreeSet<_> = ranks().map(|rank| rank.index).collect();
    let missing: Vec<_> = (0..size.min(MAX_RANKS))
        .filter(|it| !present.contains(it))
        .collect();
    (!missing.is_empty()).then_some(RunsWarning::MissingRanks { missing, size })
}

/// A pass that some jobs have and others lack.
fn missing(jobs: &[Job], pass: Pass) -> Option<RunsWarning> {
    let (with, without): (Vec<_>, Vec<_>) = jobs.iter().partition(|job| job.count(pass) > 0);
    if with.is_empty() || without.is_empty() {
        return None;
    }
    let ranks = without.iter().map(|job| Some(job.rank()?.index));
    Some(match ranks.collect() {
        Some(ranks) => RunsWarning::MissingPass { pass, ranks },
        None => RunsWarning::Unpaired,
    })
}

/// The first few of some names, and how many more there are.
pub(crate) fn first_few(names: impl ExactSizeIterator<Item = String>, shown: usize) -> String {
    let more = names.len().saturating_sub(shown);
    let list = Vec::from_iter(names.take(shown)).join(", ");
    match more {
        0 => list,
        _ => format!("{list} and {more} more"),
    }
}

fn list(ranks: &[u32]) -> String {
    let noun = if ranks.len() == 1 { "rank" } else { "ranks" };
    format!("{noun} {}", first_few(ranks.iter().map(u32::to_string), 8))
}

impl From<RunsWarning> for Warning {
    fn from(warning: RunsWarning) -> Self {
        let so_far = "The figures cover what it did until then.";
        match warning {
            RunsWarning::Crashed(exit) => {
                Warning::new("program-crashed", format!("The program {exit}. {so_far}"))
            }
            RunsWarning::Interrupted => Warning::new(
                "interrupted",
                format!("The program was interrupted. {so_far}"),
            ),
            RunsWarning::Unfinished => Warning::new(
                "run-unfinished",
                format!("The recording stops before the program's end. {so_far}"),
            ),
            RunsWarning::EndedDifferently {
                pass,
                outcome,
                expected,
                suspect,
            } => Warning::new(
                "runs-differ",
                format!(
                    "A later run, to {}, {outcome} where the first {expected}, so it is left \
                     out. {}",
                    pass.name(),
                    suspect.advice()
                ),
            ),
            RunsWarning::Stopped(pass) => Warning::new(
                "runs-differ",
                format!(
                    "A {} run was stopped before its end, so it is left out.",
                    pass.name()
                ),
            ),
            RunsWarning::MissingRanks { missing, size } => Warning::new(
                "missing-rank",
                format!(
                    "Of {size} ranks, there is no recording of {}. Merge the folders of all hosts.",
                    list(&missing)
                ),
            ),
            RunsWarning::MissingPass { pass, ranks } => Warning::new(
                "missing-pass",
                format!(
                    "The {0} pass is missing for {1}. Add it with `cyclemap record --pass {0}`.",
                    pass.name(),
                    list(&ranks)
                ),
            ),
            RunsWarning::Unpaired => Warning::new(
                "missing-pass",
                "Some commands were timed and not counted, or counted and not timed. Record both \
                 passes with the very same command line.",
            ),
        }
    }
}
