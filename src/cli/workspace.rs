//! The files of a command that makes a profile, and what becomes of them however it ends.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use super::output::say;
use crate::collect::interrupt;
use crate::collect::scratch::Scratch;
use crate::profile::destination::Destination;
use crate::profile::{Profile, store};
use crate::text::shell_line;
use crate::views::format::printable;

/// Standard error may be a pipe that nobody reads.
const TIME_TO_TELL: Duration = Duration::from_millis(100);

pub struct Workspace {
    scratch: Arc<Scratch>,
    progress: Arc<Mutex<Progress>>,
    destination: Option<Destination>,
}

#[derive(Default)]
struct Progress {
    output: PathBuf,
    /// The folder holds runs that the profile lacks.
    has_unsaved: bool,
    has_saved: bool,
}

impl Workspace {
    pub fn new(command: &str) -> Result<Self> {
        let scratch = Scratch::new(command);
        let scratch = Arc::new(scratch.context("cannot make a folder to record in; set TMPDIR")?);
        // Then the temporary files of every stage go when the folder does.
        let _ = tempfile::env::override_temp_dir(scratch.path());
        let progress = Arc::<Mutex<Progress>>::default();
        let shared = (scratch.clone(), progress.clone());
        interrupt::before_quitting(move || abandon(&shared.0, &shared.1));
        Ok(Workspace {
            scratch,
            progress,
            destination: None,
        })
    }

    /// Makes sure of a place for the profile, so that no run is wasted.
    pub fn saving_to(command: &str, output: &Path) -> Result<Self> {
        let mut workspace = Workspace::new(command)?;
        workspace.claim(output)?;
        Ok(workspace)
    }

    pub fn claim(&mut self, wanted: &Path) -> Result<()> {
        let destination = self.destination.insert(Destination::claim(wanted)?);
        let (wanted, taken) = (wanted.display(), destination.path());
        lock(&self.progress).output = taken.to_owned();
        if taken.display().to_string() != wanted.to_string() {
            let taken = taken.display();
            say(&format!(
                "another cyclemap is making {wanted}, so this profile will be {taken}"
            ));
        }
        Ok(())
    }

    /// Where to record.
    pub fn folder(&self) -> &Path {
        self.scratch.path()
    }

    /// Where the profile is, or will be.
    pub fn output(&self) -> PathBuf {
        lock(&self.progress).output.clone()
    }

    /// Notes that the folder has gained a run, which must not be lost before it is saved.
    pub fn recorded(&self) {
        lock(&self.progress).has_unsaved = self.destination.is_some();
    }

    /// Leaves the folder for the user.
    pub fn keep(&self) {
        self.scratch.keep();
    }

    /// Writes the profile. If that fails, the recordings stay for `cyclemap merge`.
    pub fn save(&mut self, profile: &Profile) -> Result<()> {
        let destination = self.destination.as_mut().context("no file was named")?;
        let written = destination.save(profile);
        let mut progress = lock(&self.progress);
        let wanted = std::mem::replace(&mut progress.output, destination.path().to_owned());
        match written {
            Ok(()) => (progress.has_unsaved, progress.has_saved) = (false, true),
            Err(error) if progress.has_unsaved => {
                self.scratch.keep();
                let folder = quoted(self.scratch.path());
                let advice = format!("Nothing is lost: run `cyclemap merge {folder} -o FILE`");
                return Err(anyhow!("{error:#}. {advice}"));
            }
            Err(error) => return Err(error),
        }
        drop(progress);
        if wanted != destination.path() {
            let (wanted, taken) = (wanted.display(), destination.path().display());
            say(&format!(
                "something else has written {wanted} meanwhile, so this profile is {taken}"
            ));
        }
        Ok(())
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        let mut progress = lock(&self.progress);
        progress.has_unsaved = false;
        self.scratch.remove();
    }
}

fn lock(progress: &Mutex<Progress>) -> MutexGuard<'_, Progress> {
    progress.lock().unwrap_or_else(PoisonError::into_inner)
}

fn quoted(path: &Path) -> String {
    shell_line(&[path.to_string_lossy()])
}

/// Tidies up just before a signal ends cyclemap, while the command is still at work.
fn abandon(scratch: &Scratch, progress: &Mutex<Progress>) {
    let progress = lock(progress);
    store::abandon_writing();
    let (folder, output) = (quoted(scratch.path()), quoted(&progress.output));
    let message = if progress.has_unsaved {
        scratch.keep();
        format!("interrupted. Nothing is lost: run `cyclemap merge {folder} -o {output}`")
    } else if progress.has_saved {
        format!("interrupted; the profile is saved as {output}")
    } else {
        "interrupted".to_owned()
    };
    scratch.remove();
    // The command must not go on to change what has just been settled.
    std::mem::forget(progress);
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
