//! The part of a profile that `--rank`, `--process` and `--thread` name.

use anyhow::{Result, ensure};

use crate::estimate::Selection;
use crate::profile::Profile;

/// Selects a rank, which the profile must have.
pub fn rank(profile: &Profile, rank: Option<u32>) -> Result<Selection> {
    let selection = Selection {
        rank,
        ..Selection::default()
    };
    check(&selection, profile).map(|()| selection)
}

/// Refuses a selection that the profile does not have.
pub fn check(selection: &Selection, profile: &Profile) -> Result<()> {
    let jobs = selection.jobs(profile);
    if let Some(rank) = selection.rank {
        ensure!(
            !jobs.is_empty(),
            "this profile has no rank {rank}; `cyclemap report` lists them"
        );
    }
    let runs = jobs.iter().flat_map(|job| &job.runs);
    let mut threads = runs
        .flat_map(|run| &run.cpu_timing)
        .flat_map(|timing| &timing.threads);
    let (process, thread) = (selection.process, selection.thread);
    ensure!(
        (process, thread) == (None, None)
            || threads.any(|it| {
                process.is_none_or(|pid| pid == it.pid) && thread.is_none_or(|tid| tid == it.tid)
            }),
        "this profile has no such process or thread; `cyclemap report --threads` lists them"
    );
    Ok(())
}
