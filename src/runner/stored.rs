//! Opens a saved profile, and guards the files that are made from it.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use super::UsageError;
use crate::estimate::Selection;
use crate::profile::{Profile, Within, store};

/// Refuses a selection that the profile does not have.
pub fn open(path: &Path, selection: &Selection) -> Result<Profile> {
    let profile = store::load(path)?;
    let jobs = selection.jobs(&profile);
    if let Some(rank) = selection.rank {
        ensure!(
            !jobs.is_empty(),
            "this profile has no rank {rank}; `cyclemap report` lists them"
        );
    }
    let runs = jobs.iter().flat_map(|job| &job.runs);
    let mut threads = runs
        .flat_map(|it| &it.cpu_timing)
        .flat_map(|it| &it.threads);
    let (process, thread) = (selection.process, selection.thread);
    ensure!(
        (process, thread) == (None, None)
            || threads.any(|it| {
                process.is_none_or(|pid| pid == it.pid) && thread.is_none_or(|tid| tid == it.tid)
            }),
        "this profile has no such process or thread; `cyclemap report --threads` lists them"
    );
    Ok(profile)
}

/// The same with only the calls that match a pattern, if there is one.
pub(crate) fn open_within(
    path: &Path,
    selection: &Selection,
    within: Option<&Within>,
) -> Result<Profile> {
    let mut profile = open(path, selection)?;
    if let Some(within) = within {
        ensure!(
            profile.pattern() == Some(within.as_str())
                || profile.runs.values().any(|it| it.cpu_timing.is_some()),
            "--within narrows the CPU's times, and this profile has none; count again with \
             `cyclemap count --within`"
        );
        profile.narrow(within);
        super::within::check_profile(&profile)?;
    }
    Ok(profile)
}

/// A file that is replaced only once there is something to write.
pub(crate) struct ExportFile {
    path: PathBuf,
    file: Option<BufWriter<File>>,
}

impl ExportFile {
    /// Fails if a profile, a program or one of `profile`'s sources is in its place.
    pub(crate) fn new(path: PathBuf, profile: &Profile) -> Result<Self> {
        if let Some(kind) = precious(&path, profile) {
            let message = format!("{} is {kind}; give -o another name", path.display());
            bail!(UsageError(message));
        }
        Ok(ExportFile { path, file: None })
    }

    fn failure(&self, error: io::Error) -> io::Error {
        let message = format!("cannot write {}: {error}", self.path.display());
        io::Error::new(error.kind(), message)
    }
}

impl Write for ExportFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = match &mut self.file {
            Some(file) => file.write(bytes),
            none => {
                File::create(&self.path).and_then(|it| none.insert(BufWriter::new(it)).write(bytes))
            }
        };
        written.map_err(|error| self.failure(error))
    }

    fn flush(&mut self) -> io::Result<()> {
        let flushed = self.file.iter_mut().try_for_each(Write::flush);
        flushed.map_err(|error| self.failure(error))
    }
}

fn precious(path: &Path, profile: &Profile) -> Option<&'static str> {
    let path = fs::canonicalize(path).ok().filter(|path| path.is_file())?;
    let mut magic = [0; 4];
    let _ = File::open(&path).and_then(|mut file| file.read_exact(&mut magic));
    if store::is_profile(&path) {
        Some("a profile")
    } else if magic == object::elf::ELFMAG {
        Some("a program")
    } else {
        let is_source = profile.sources.keys().any(|it| Path::new(it) == path);
        is_source.then_some("a source file of the profiled program")
    }
}
