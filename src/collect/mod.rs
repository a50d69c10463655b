//! Runs a program under collectors, which write its recording. All `unsafe` code is here.

mod capture;
pub mod counter;
pub mod cpu;
pub(crate) mod cuda;
pub mod cupti_host;
mod descendants;
pub mod doctor;
pub(crate) mod effects;
pub(crate) mod embedded;
pub mod guard;
pub mod host;
pub(crate) mod interrupt;
pub(crate) mod launch;
pub mod perf_data;
pub mod record;
pub mod replay;
pub(crate) mod scratch;
pub mod selftest;
pub(crate) mod supervisor;
pub mod watch;

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;

use crate::recording::RunFolder;
use crate::warning::Warning;

/// What is about to be executed.
#[derive(Clone, Debug)]
pub struct Program {
    /// The file, as found through `PATH`.
    pub executable: PathBuf,
    /// From `argv[0]` on.
    pub arguments: Vec<OsString>,
    /// Set on top of cyclemap's own environment.
    pub environment: Vec<(OsString, OsString)>,
}

/// Observes one run. The methods are called in the order in which they stand, on one thread.
pub trait Collector {
    /// Before there is a process. It may change what is executed.
    fn prepare(&mut self, _folder: &RunFolder, _program: &mut Program) -> Result<()> {
        Ok(())
    }

    /// Whether `before_exec` installs a seccomp filter.
    fn filters_system_calls(&self) -> bool {
        false
    }

    /// In the new process, just before `exec`. Only async-signal-safe calls are allowed.
    fn before_exec(&self) {}

    /// The process exists, and waits before its `exec`.
    fn attach(&mut self, _pid: u32) -> Result<()> {
        Ok(())
    }

    /// The `exec` has succeeded.
    fn started(&mut self, _pid: u32) -> Result<()> {
        Ok(())
    }

    /// The process has ended and has been waited for.
    fn finish(self: Box<Self>) -> Result<Vec<Warning>> {
        Ok(Vec::new())
    }
}
