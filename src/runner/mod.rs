//! Decides what to run and how often, has it recorded and resolved, and saves the profile.
//!
//! It takes plain options, and prints nothing: what the user should know meanwhile goes to an
//! [`Observer`].

pub mod existing;
pub mod machine;
mod notice;
pub mod nvprof;
mod plan;
mod precautions;
pub mod record;
pub mod run;
pub mod selftest;
mod series;
mod subject;
pub mod watch;
mod workspace;

use std::path::PathBuf;

pub use crate::collect::launch::LaunchError;
pub use notice::{Notice, Observer, Progress};
pub use subject::{Sampling, Step, Subject};
pub use workspace::Output;

use crate::profile::{Exit, Profile};

/// A profile that has just been made.
pub struct Made {
    pub profile: Profile,
    /// Where it is. One that could not be saved is still worth showing.
    pub saved: anyhow::Result<PathBuf>,
    /// How the program ended, or the signal that stopped cyclemap after that.
    pub exit: Exit,
}

/// What was asked for makes no sense. The exit status is 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(pub String);

/// A signal left no result. The exit status is that of the signal.
#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted(pub u8);
