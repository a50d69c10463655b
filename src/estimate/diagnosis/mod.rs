//! From what the probes saw to what works, why the rest does not, and what to do about it.
//!
//! A capability's status always comes from trying it. Settings only explain a failure: a strict
//! setting on a machine where the attempt succeeded is no finding. This is a pure function, so
//! every cause can be tested on any machine.

mod cpu;
mod gpu;
mod gpu_counters;

use serde::Serialize;

use crate::recording::probes::Probes;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    /// A stable kebab-case name.
    pub capability: &'static str,
    /// Which GPU, for a capability that each has of its own.
    pub gpu: Option<u32>,
    pub title: &'static str,
    /// The commands that need it.
    pub used_by: &'static str,
    pub status: Status,
    /// What was seen.
    pub detail: String,
    pub cause: Option<Cause>,
    pub fix: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// It works, by a fallback that costs something.
    Limited,
    Missing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    NoPmu,
    PmuCountsNothing,
    ParanoidLevel,
    Seccomp,
    SecurityModule,
    NoPerfEvents,
    CounterFailed,
    NoGpu,
    NoDriver,
    DriverNotInContainer,
    DriverMismatch,
    DriverFailed,
    GpuHidden,
    NoCupti,
    CuptiNewerThanDriver,
    CuptiTooOld,
    CounterPermission,
    Dcgm,
    CountersBusy,
    Wsl,
    Mig,
    VirtualGpu,
    UnsupportedGpuMode,
    GpuTooOld,
    NoNvdisasm,
    Unknown,
}

/// Why a capability is missing.
#[derive(Clone, Debug)]
struct Fault {
    cause: Cause,
    detail: String,
    fix: String,
}

fn fault(cause: Cause, detail: impl Into<String>, fix: impl Into<String>) -> Fault {
    Fault {
        cause,
        detail: detail.into(),
        fix: fix.into(),
    }
}

/// A [`Finding`]'s `capability`, `title` and `used_by`.
#[derive(Clone, Copy)]
struct Capability(&'static str, &'static str, &'static str);

impl Capability {
    fn found(self, outcome: Result<String, Fault>) -> Finding {
        let Capability(capability, title, used_by) = self;
        let (status, detail, cause, fix) = match outcome {
            Ok(detail) => (Status::Ok, detail, None, None),
            Err(Fault { cause, detail, fix }) => (Status::Missing, detail, Some(cause), Some(fix)),
        };
        Finding {
            capability,
            gpu: None,
            title,
            used_by,
            status,
            detail,
            cause,
            fix,
        }
    }
}

pub fn diagnose(probes: &Probes) -> Vec<Finding> {
    let mut findings = cpu::diagnose(&probes.system, &probes.cpu);
    findings.extend(gpu::diagnose(&probes.system, &probes.gpu));
    findings
}
