//! What makes it safe to repeat a program when nobody has asked for that.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;

use crate::collect::effects::{self, Disposable, Harm, Snapshot};
use crate::collect::guard::{self, Journal};
use crate::collect::interrupt;
use crate::profile::{Exit, store};

pub(crate) struct Precautions {
    snapshot: Snapshot,
    /// `None` where repeats cannot be guarded.
    journal: Option<Arc<Mutex<Journal>>>,
}

impl Precautions {
    /// To be taken just before the first run.
    pub(crate) fn take(command: &[OsString], scratch: &Path, output: PathBuf) -> Self {
        let disposable = Disposable::new([scratch.to_owned(), store::old_path(&output), output]);
        let snapshot = Snapshot::take(command, disposable.clone());
        let journal = guard::is_available().then(|| {
            let journal = Journal::new(snapshot.paths(), disposable, scratch.to_owned());
            let journal = Arc::new(Mutex::new(journal));
            let shared = journal.clone();
            interrupt::before_quitting(move || drop(lock(&shared).roll_back(false)));
            journal
        });
        effects::await_file_clock();
        Precautions { snapshot, journal }
    }

    pub(crate) fn journal(&self) -> Option<&Mutex<Journal>> {
        self.journal.as_deref()
    }

    /// Why the run that has just ended should be the last.
    pub(crate) fn harm(&self, exit: Exit, leftover: Option<String>) -> Option<Harm> {
        let crashed = exit.is_crash().then_some(Harm::Crashed(exit));
        let guarded = self.journal().and_then(|journal| lock(journal).harm());
        guarded
            .or_else(|| self.snapshot.harm(self.journal.is_some()))
            .or(leftover.map(Harm::LeftRunning))
            .or(crashed)
    }

    /// Puts back what a repeat did to the first run's files.
    pub(crate) fn roll_back(&self, was_cut_short: bool) -> Result<()> {
        let journal = self.journal();
        journal.map_or(Ok(()), |journal| lock(journal).roll_back(was_cut_short))
    }
}

fn lock(journal: &Mutex<Journal>) -> MutexGuard<'_, Journal> {
    journal.lock().unwrap_or_else(PoisonError::into_inner)
}
