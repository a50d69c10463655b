//! Decides what to run and how often, has it recorded and resolved, and saves the profile.
//!
//! It takes plain options. What the user should know meanwhile goes to an [`Observer`], and the
//! only thing that it prints is its last word when a signal ends cyclemap.

pub(crate) mod count;
pub(crate) mod existing;
pub mod machine;
mod notice;
pub(crate) mod nvprof;
mod plan;
mod precautions;
pub mod record;
pub mod run;
pub mod selftest;
mod series;
pub mod stored;
mod subject;
pub mod watch;
pub(crate) mod within;
mod workspace;

use std::path::PathBuf;

pub(crate) use crate::collect::launch::LaunchError;
pub(crate) use notice::{Notice, Observer, Progress};
pub use subject::Subject;
pub(crate) use subject::{Sampling, Step};
pub use workspace::Output;

use crate::profile::{Exit, Profile};

/// A profile that has just been made.
pub(crate) struct Made {
    pub profile: Profile,
    /// Where it is. One that could not be saved is still worth showing.
    pub saved: anyhow::Result<PathBuf>,
    /// How the program ended, or the signal that stopped cyclemap after that.
    pub exit: Exit,
}

/// What was asked for makes no sense. The exit status is 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct UsageError(pub String);

/// A signal left no result. The exit status is that of the signal.
#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub(crate) struct Interrupted(pub u8);

/// Sizes rayon's pool, which would otherwise take a thread for each core and obey the
/// `RAYON_NUM_THREADS` that is meant for the program. cyclemap masks no signal, and the processes
/// that it forks never use the pool, so its threads may be there from the start.
pub(crate) fn start_threads() {
    // More would hold more binaries' DWARF in memory, and the largest sets the pace anyway.
    const MOST: usize = 8;
    let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MOST));
    let pool = |threads| rayon::ThreadPoolBuilder::new().num_threads(threads);
    if pool(threads).build_global().is_err() {
        // At the limit of processes, this thread does all the work.
        std::mem::forget(pool(1).use_current_thread().build());
    }
}
