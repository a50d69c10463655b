//! Profiles of what is there already: a running process, a file of perf's, or recordings.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::workspace::{Workspace, resolve};
use super::{Made, Notice, Observer, Output, Progress, Sampling, UsageError, within};
use crate::collect::scratch::Scratch;
use crate::collect::{cpu, perf_data};
use crate::estimate::{Selection, coverage};
use crate::meter;
use crate::profile::{Profile, store};
use crate::recording::RunFolder;
use crate::resolve::sources::{self, Sources};
use crate::units::Nanos;

/// Times a process that is already running.
pub fn attach(
    pid: u32,
    duration: Nanos,
    sampling: Sampling,
    output: &Output,
    observer: &dyn Observer,
) -> Result<Made> {
    let too_short = UsageError("--duration must be more than 0, such as 10s".into());
    ensure!(duration > Nanos(0), too_short);
    Scratch::clear_abandoned("attach");
    let mut workspace = Workspace::saving_to("attach", &output.path, observer)?;
    let began = || observer.notice(Notice::Attached { pid, duration });
    let recorded = cpu::attach(
        pid,
        duration,
        sampling.options(true),
        workspace.folder(),
        began,
    )?;
    workspace.recorded();
    workspace.conclude(output.resolver(), &recorded)
}

/// Converts a `perf.data` file, and returns the profile's path.
pub fn import(input: &Path, output: &Output, observer: &dyn Observer) -> Result<PathBuf> {
    let mut workspace = Workspace::saving_to("import", &output.path, observer)?;
    observer.progress(Some(Progress::Resolving));
    let imported = perf_data::import(input, workspace.folder())
        .with_context(|| format!("cannot import {}", input.display()))?;
    let profile = resolve(output.resolver(), &imported.folder)?;
    let path = workspace.save(&profile)?;
    for (event, samples) in imported.samples {
        observer.notice(Notice::Imported { event, samples });
    }
    let of_runs = profile.runs.into_values().flat_map(|run| run.warnings);
    observer.warnings(of_runs.chain(profile.warnings).collect());
    Ok(path)
}

/// Joins folders of recordings and profiles. Returns the profile's path and its number of runs.
pub fn merge(
    inputs: &[PathBuf],
    output: &Output,
    observer: &dyn Observer,
) -> Result<(PathBuf, usize)> {
    let mut workspace = Workspace::saving_to("merge", &output.path, observer)?;
    let (mut resolver, mut profile, mut duplicates) = (output.resolver(), Profile::default(), 0);
    observer.progress(Some(Progress::Resolving));
    let of_inputs = meter::start(inputs.len());
    for input in inputs {
        if !input.is_dir() {
            duplicates += profile.merge(store::load(input)?);
            meter::advance(1);
            continue;
        }
        let folders = RunFolder::find(input)?;
        ensure!(
            !folders.is_empty(),
            "{} holds no recording; make one with `cyclemap record`",
            input.display()
        );
        let _folders = meter::start(folders.len());
        for folder in &folders {
            duplicates += usize::from(!resolver.add(folder)?);
        }
    }
    drop(of_inputs);
    observer.progress(Some(Progress::Describing));
    duplicates += profile.merge(resolver.into_profile());
    ensure!(
        !profile.runs.is_empty(),
        "the recordings stop before their program's start; record again"
    );
    within::check_merge(&profile)?;
    if output.no_source {
        profile.sources.clear();
    } else if inputs.iter().any(|input| !input.is_dir()) {
        Sources::new(&output.source_map).embed_mapped(&mut profile);
    }
    let path = workspace.save(&profile)?;
    if duplicates > 0 {
        observer.notice(Notice::Duplicates(duplicates));
    }
    let all = Selection::default();
    observer.warnings(coverage::warnings(&all.jobs(&profile), &all));
    profile
        .warnings
        .retain(|it| sources::WARNINGS.contains(&it.code.as_str()));
    observer.warnings(profile.warnings.iter().cloned().collect());
    within::check_profile(&profile)?;
    Ok((path, profile.runs.len()))
}
