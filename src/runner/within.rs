//! Makes sure that `--within` keeps something, and that runs with different patterns stay apart.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Result, bail, ensure};

use super::{Subject, UsageError};
use crate::collect::Program;
use crate::estimate::within::Miss;
use crate::profile::{Device, Profile};
use crate::resolve::cpu_code::search;

/// Fails if it is plain before the run that nothing can match. Tells whether something does.
pub(super) fn check_program(subject: &Subject) -> Result<bool> {
    let Some(within) = &subject.within else {
        return Ok(true);
    };
    let program = Program::find(&subject.command)?.executable;
    let has_match = |file: &PathBuf| !search::functions(file, within).is_empty();
    if has_match(&program) {
        return Ok(true);
    }
    let Some(libraries) = libraries(&program) else {
        return Ok(false);
    };
    let is_found = libraries.iter().any(has_match);
    let mut files = libraries.iter().chain([&program]);
    if is_found || files.any(|it| search::may_run_other_files(it)) {
        return Ok(is_found);
    }
    let miss = search::inlined(&program, within).map_or(Miss::NoFunction, Miss::Inlined);
    bail!(miss.warning(within.as_str()).message)
}

/// Asks the system's loader, as `ldd` does, which runs none of the program.
fn libraries(program: &Path) -> Option<Vec<PathBuf>> {
    let loader = search::loader(program).filter(|it| it.ends_with("ld-linux-x86-64.so.2"))?;
    let mut command = Command::new(loader);
    command.arg("--list").arg(program.canonicalize().ok()?);
    let output = command.stdin(Stdio::null()).output().ok()?;
    let listing = String::from_utf8(output.stdout).ok()?;
    let names = listing.lines().filter_map(|line| line.rsplit_once(" (0x"));
    let paths = names.filter_map(|(names, _)| names.trim().rsplit(" => ").next());
    let paths = paths.filter(|it| it.contains('/')).map(PathBuf::from);
    output.status.success().then(|| paths.collect())
}

/// What to count: a pattern is about the CPU.
pub(super) fn device(subject: &Subject, asked: Option<Device>) -> Result<Option<Device>> {
    let message = "--within keeps calls on the CPU; choose the GPU's work with --nvtx or --kernels";
    ensure!(
        subject.within.is_none() || asked != Some(Device::Gpu),
        UsageError(message.into())
    );
    Ok(asked.or(subject.within.as_ref().map(|_| Device::Cpu)))
}

/// Fails if the profile shows that its pattern keeps nothing.
pub(crate) fn check_profile(profile: &Profile) -> Result<()> {
    Miss::in_profile(profile).map_or(Ok(()), |warning| bail!(warning.message))
}

/// Times and counts of different parts of a program can be neither divided nor averaged.
pub(super) fn check_merge(profile: &Profile) -> Result<()> {
    if let [one, other, ..] = Vec::from_iter(profile.patterns())[..] {
        let [one, other] = [one, other].map(how_made);
        bail!("some runs were made {one} and some {other}; record all with the same pattern");
    }
    Ok(())
}

/// A part of a program cannot be compared with the whole. Two patterns can, as after a renaming.
pub(crate) fn check_comparison(old: &Profile, new: &Profile) -> Result<()> {
    let [old, new] = [old, new].map(Profile::pattern);
    ensure!(
        old.is_some() == new.is_some(),
        "the old profile was made {} and the new one {}; make both in the same way",
        how_made(old),
        how_made(new)
    );
    Ok(())
}

fn how_made(pattern: Option<&str>) -> String {
    pattern.map_or("without --within".into(), |it| {
        format!("with --within `{it}`")
    })
}
