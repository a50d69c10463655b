//! The files of a command that makes a profile, and what becomes of them however it ends.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use super::{Made, Notice, Observer, Progress};
use crate::collect::interrupt;
use crate::collect::record::Recorded;
use crate::collect::scratch::Scratch;
use crate::profile::destination::Destination;
use crate::profile::{Profile, store};
use crate::recording::RunFolder;
use crate::resolve::Resolver;
use crate::resolve::sources::Mapping;
use crate::text::shell_path;
use crate::views::format::printable;

/// Standard error may be a pipe that nobody reads.
const TIME_TO_TELL: Duration = Duration::from_millis(100);

/// Where a profile goes, and which source files go into it.
pub struct Output {
    pub path: PathBuf,
    pub no_source: bool,
    pub source_map: Vec<Mapping>,
}

impl Output {
    pub(super) fn resolver(&self) -> Resolver {
        Resolver::new(self.no_source).with_source_map(&self.source_map)
    }
}

/// The profile of one run.
pub fn resolve(mut resolver: Resolver, run: &RunFolder) -> Result<Profile> {
    resolver.add(run)?;
    Ok(resolver.into_profile())
}

pub(crate) struct Workspace<'o> {
    pub observer: &'o dyn Observer,
    scratch: Arc<Scratch>,
    state: Arc<Mutex<State>>,
    destination: Option<Destination>,
}

#[derive(Default)]
struct State {
    output: PathBuf,
    /// The folder holds runs that the profile lacks.
    has_unsaved: bool,
    has_saved: bool,
}

impl<'o> Workspace<'o> {
    pub(crate) fn new(command: &str, observer: &'o dyn Observer) -> Result<Self> {
        let scratch = Scratch::new(command);
        let scratch = Arc::new(scratch.context("cannot make a folder to record in; set TMPDIR")?);
        // Then the temporary files of every stage go when the folder does.
        let _ = tempfile::env::override_temp_dir(scratch.path());
        let state = Arc::<Mutex<State>>::default();
        let shared = (scratch.clone(), state.clone());
        interrupt::before_quitting(move || abandon(&shared.0, &shared.1));
        Ok(Workspace {
            observer,
            scratch,
            state,
            destination: None,
        })
    }

    /// Makes sure of a place for the profile, so that no run is wasted.
    pub(crate) fn saving_to(
        command: &str,
        output: &Path,
        observer: &'o dyn Observer,
    ) -> Result<Self> {
        let mut workspace = Workspace::new(command, observer)?;
        workspace.claim(output)?;
        Ok(workspace)
    }

    pub(crate) fn claim(&mut self, wanted: &Path) -> Result<()> {
        let taken = self.destination.insert(Destination::claim(wanted)?).path();
        lock(&self.state).output = taken.to_owned();
        if taken != wanted {
            let (wanted, taken) = (wanted.into(), taken.into());
            self.observer.notice(Notice::NameInUse { wanted, taken });
        }
        Ok(())
    }

    pub(crate) fn has_destination(&self) -> bool {
        self.destination.is_some()
    }

    /// Where to record.
    pub(crate) fn folder(&self) -> &Path {
        self.scratch.path()
    }

    /// Where the profile is, or will be.
    pub(crate) fn output(&self) -> PathBuf {
        lock(&self.state).output.clone()
    }

    /// Notes that the folder has gained a run, which must not be lost before it is saved.
    pub(crate) fn recorded(&self) {
        lock(&self.state).has_unsaved = self.has_destination();
    }

    /// Leaves the folder for the user.
    pub(crate) fn keep(&self) {
        self.scratch.keep();
    }

    /// Adds a run while the user waits. Its code is described next, when the profile is asked for.
    pub(crate) fn resolve(&self, resolver: &mut Resolver, run: &RunFolder) -> Result<()> {
        self.observer.progress(Some(Progress::Resolving));
        resolver.add(run)?;
        self.observer.progress(Some(Progress::Describing));
        Ok(())
    }

    /// Resolves and saves a command's only run.
    pub(crate) fn conclude(&mut self, mut resolver: Resolver, run: &Recorded) -> Result<Made> {
        self.resolve(&mut resolver, &run.folder)?;
        let profile = resolver.into_profile();
        let (saved, exit) = (self.save(&profile), run.end.exit);
        Ok(Made {
            profile,
            saved,
            exit,
        })
    }

    /// Writes the profile, and returns its path. If that fails, the recordings stay for `merge`.
    pub(crate) fn save(&mut self, profile: &Profile) -> Result<PathBuf> {
        let destination = self.destination.as_mut().context("no file was named")?;
        self.observer.progress(Some(Progress::Saving));
        let written = destination.save(profile);
        let mut state = lock(&self.state);
        let wanted = std::mem::replace(&mut state.output, destination.path().to_owned());
        match written {
            Ok(()) => (state.has_unsaved, state.has_saved) = (false, true),
            Err(error) if state.has_unsaved => {
                self.scratch.keep();
                let folder = shell_path(self.scratch.path());
                let advice = format!("Nothing is lost: run `cyclemap merge {folder} -o FILE`");
                return Err(anyhow!("{error:#}. {advice}"));
            }
            Err(error) => return Err(error),
        }
        drop(state);
        let taken = destination.path().to_owned();
        if wanted != taken {
            self.observer.notice(Notice::NameLost { wanted, taken });
        }
        Ok(self.output())
    }
}

impl Drop for Workspace<'_> {
    fn drop(&mut self) {
        self.observer.progress(None);
        let mut state = lock(&self.state);
        state.has_unsaved = false;
        self.scratch.remove();
    }
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Tidies up just before a signal ends cyclemap, while the command is still at work.
fn abandon(scratch: &Scratch, state: &Mutex<State>) {
    let state = lock(state);
    store::abandon_writing();
    let (folder, output) = (shell_path(scratch.path()), shell_path(&state.output));
    let message = if state.has_unsaved {
        scratch.keep();
        format!("interrupted. Nothing is lost: run `cyclemap merge {folder} -o {output}`")
    } else if state.has_saved {
        format!("interrupted; the profile is saved as {output}")
    } else {
        "interrupted".to_owned()
    };
    scratch.remove();
    // The command must not go on to change what has just been settled.
    std::mem::forget(state);
    let (done, told) = mpsc::channel::<()>();
    let _ = std::thread::Builder::new().spawn(move || {
        // Not through the standard library's handle, which a report may have locked.
        let stream = io::stderr().as_fd().try_clone_to_owned().map(File::from);
        let line = format!("\ncyclemap: {}\n", printable(&message));
        let _ = stream.and_then(|mut stream| stream.write_all(line.as_bytes()));
        drop(done);
    });
    let _ = told.recv_timeout(TIME_TO_TELL);
}
