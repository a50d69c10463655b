//! Injects the CUDA agent.
//!
//! Only the environment changes. The driver loads the agent when it initialises, so a program
//! that does not use CUDA pays nothing, and child processes are observed too.

pub mod calibration;

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};
use object::{Object, ReadCache};

use super::embedded::AGENT;
use super::{Collector, Program};
use crate::common::cupti;
use crate::recording::RunFolder;
use crate::recording::frames::FrameWriter;
use crate::recording::gpu::{AgentWarning, GpuFrame, SETTINGS_VARIABLE};
pub use crate::recording::gpu::{LaunchFilter, Settings};
use crate::recording::run::{Pass, RunFrame};
use crate::units::Nanos;
use crate::warning::Warning;

const KERNEL_MODULE: &str = "/proc/driver/nvidia";
const DRIVER_HOOK: &str = "CUDA_INJECTION64_PATH";
const NVTX_HOOK: &str = "NVTX_INJECTION64_PATH";

pub(crate) struct Injection {
    settings: Settings,
    warnings: Vec<Warning>,
}

impl Injection {
    pub(crate) fn new(settings: Settings) -> Self {
        let warnings = Vec::new();
        Injection { settings, warnings }
    }
}

impl Collector for Injection {
    fn prepare(&mut self, folder: &RunFolder, program: &mut Program) -> Result<()> {
        if let Some(pattern) = &self.settings.filter.kernels {
            regex_lite::Regex::new(pattern)
                .with_context(|| format!("--kernels {pattern:?} is not a regular expression"))?;
        }
        let agent = match AGENT.unpack() {
            Ok(agent) => agent,
            // The CPU can be timed without it.
            Err(error) if self.settings.pass == Pass::Time => {
                if Path::new(KERNEL_MODULE).exists() {
                    let message = format!("Kernels were not observed: cyclemap {error}");
                    self.warnings
                        .push(Warning::new("gpu-agent-failed", message));
                }
                return Ok(());
            }
            Err(error) => return Err(error),
        };
        folder.read(&mut Vec::new(), |_, frame| {
            if let RunFrame::Start(start) = frame {
                self.settings.started = start.started_monotonic;
                self.settings.filter.span = self.settings.filter.span.or(start.span);
            }
        })?;
        FrameWriter::create(folder.path())
            .and_then(|mut file| file.write(&self.settings))
            .with_context(|| format!("cannot write to {}", folder.path().display()))?;
        let settings = folder
            .files::<Settings>()?
            .pop()
            .context("the run's folder was emptied")?;
        let prefix = cupti::search::own_prefix().unwrap_or_default();
        let variables = [
            (cupti::search::PREFIX_VARIABLE, &prefix),
            (DRIVER_HOOK, &agent),
            (NVTX_HOOK, &agent),
            (SETTINGS_VARIABLE, &settings),
        ];
        program
            .environment
            .extend(variables.map(|(name, path)| (name.into(), path.into())));
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<Vec<Warning>> {
        Ok(self.warnings)
    }
}

/// Whether a program could use CUDA on this machine.
pub(crate) fn has_driver() -> bool {
    Path::new(KERNEL_MODULE).exists() || cupti::DRIVER.symbol("cuInit").is_some()
}

/// Whether kernels were compiled into an executable.
pub(crate) fn holds_kernels(executable: &Path) -> bool {
    File::open(executable).is_ok_and(|file| {
        let cache = ReadCache::new(file);
        object::File::parse(&cache).is_ok_and(|it| it.section_by_name(".nv_fatbin").is_some())
    })
}

/// Whether the run's program launched a kernel, or used CUDA where that could not be observed.
pub(crate) fn used_cuda(folder: &RunFolder) -> bool {
    let any = |files: Result<Vec<_>>| files.is_ok_and(|files| !files.is_empty());
    any(folder.files::<GpuFrame>()) || any(folder.files::<AgentWarning>())
}

/// Whether a timing run that used CUDA gives hope for a counting run, which needs the same
/// library and the same permission.
pub(crate) fn can_count(timing: &RunFolder) -> bool {
    const FINAL: [&str; 5] = [
        "cupti-missing",
        "cupti-mismatch",
        "cupti-in-use",
        "gpu-counters-denied",
        "gpu-unsupported",
    ];
    let mut hope = true;
    let _ = timing.read(&mut Vec::new(), |_, AgentWarning(warning)| {
        hope &= !FINAL.contains(&warning.code.as_str());
    });
    hope
}

impl Settings {
    /// Takes from an earlier timing run of the same program how much work there is, so that
    /// sampling starts at the right period, and whether `cudaProfilerStart` will end a warm-up.
    pub(crate) fn learn_from(&mut self, timing: &RunFolder) {
        // For each process: its kernels' time, and whether it had a warm-up.
        let mut processes = std::collections::BTreeMap::<usize, (u64, bool)>::new();
        let _ = timing.read(&mut Vec::new(), |file, frame| {
            let process = processes.entry(file).or_default();
            match frame {
                GpuFrame::WarmedUp => *process = (0, true),
                GpuFrame::Launches(all) => {
                    let durations = all.iter().flat_map(|launches| &launches.durations);
                    process.0 = durations.fold(process.0, |sum, part| sum.saturating_add(part.1.0));
                }
                _ => {}
            }
        });
        let longest = processes.values().map(|process| process.0).max();
        self.expected_kernel_time = longest.filter(|&time| time > 0).map(Nanos);
        self.filter.wait_for_start |=
            !processes.is_empty() && processes.values().all(|process| process.1);
    }
}
