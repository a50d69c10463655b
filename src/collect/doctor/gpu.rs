//! Tries the driver, CUPTI and the disassembler.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{driver, interfaces, trial};
use crate::common::cupti::{self, DRIVER};

/// The hidden option of `doctor` that prints [`probe_here`] as JSON.
pub const PROBE_OPTION: &str = "probe-gpu";
/// Eight GPUs that have been idle can take tens of seconds to start.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gpu {
    pub driver: Driver,
    pub cupti: Cupti,
    /// Empty unless the driver is ready.
    pub devices: Vec<Device>,
    /// Its path and release.
    pub nvdisasm: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Driver {
    Absent {
        error: String,
    },
    /// `cuInit` failed.
    Failed {
        code: u32,
        name: String,
        cuda: Option<CudaVersion>,
    },
    /// The probe crashed or hung.
    Crashed {
        how: String,
    },
    Ready {
        cuda: CudaVersion,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cupti {
    /// With the libraries that were found, and the reason against each.
    Absent {
        refused: Vec<(String, String)>,
    },
    Loaded {
        path: String,
        cuda: CudaVersion,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Device {
    pub name: String,
    pub compute_capability: (u32, u32),
    pub timer_step_ns: Option<u64>,
    pub trace: Attempt,
    pub pc_sampling: Attempt,
    pub sass_metrics: Attempt,
    pub range_profiler: Attempt,
    pub pm_sampling: Attempt,
}

pub type Attempt = Result<(), Refusal>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Refusal {
    /// The call and its result, in words.
    pub error: String,
    /// The `CUptiResult`. `None` if the function is absent, or it was the driver that failed.
    pub code: Option<u32>,
    /// What `cuptiProfilerDeviceSupported` holds against the interface.
    pub obstacles: Vec<Obstacle>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Obstacle {
    Architecture,
    Sli,
    VirtualGpu,
    ConfidentialCompute,
    MiningCard,
    Wsl,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CudaVersion {
    pub major: u32,
    pub minor: u32,
}

impl CudaVersion {
    pub const fn new(major: u32, minor: u32) -> Self {
        CudaVersion { major, minor }
    }

    fn of_driver(version: u32) -> Self {
        CudaVersion::new(version / 1000, version % 1000 / 10)
    }

    /// CUPTI numbered its releases one by one up to CUDA 12.9, whose update is 28.
    fn of_cupti(version: u32) -> Self {
        match version {
            ..1000 => CudaVersion::new(12, version.saturating_sub(18).min(9)),
            _ => CudaVersion::new(version / 10_000, version % 10_000 / 100),
        }
    }
}

impl std::fmt::Display for CudaVersion {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}.{}", self.major, self.minor)
    }
}

impl Driver {
    pub fn cuda(&self) -> Option<CudaVersion> {
        match *self {
            Driver::Ready { cuda } => Some(cuda),
            Driver::Failed { cuda, .. } => cuda,
            _ => None,
        }
    }
}

pub(super) fn probe(cyclemap: &Path, nvdisasm_candidates: &[PathBuf]) -> Gpu {
    let mut command = Command::new(cyclemap);
    command.args(["doctor", &format!("--{PROBE_OPTION}")]);
    let answer = trial::run(&mut command, PATIENCE).and_then(|printed| {
        let last = printed.stdout.lines().last().unwrap_or_default();
        serde_json::from_str(last).map_err(|error| format!("gave no answer ({error})"))
    });
    let gpu = answer.unwrap_or_else(|how| Gpu {
        driver: Driver::Crashed { how },
        cupti: Cupti::Absent {
            refused: Vec::new(),
        },
        devices: Vec::new(),
        nvdisasm: None,
    });
    let nvdisasm = nvdisasm_candidates.iter().find_map(|path| nvdisasm(path));
    Gpu { nvdisasm, ..gpu }
}

fn nvdisasm(path: &Path) -> Option<String> {
    let printed = trial::run(Command::new(path).arg("--version"), Duration::from_secs(10)).ok()?;
    let (_, release) = printed.stdout.split_once("release ")?;
    Some(format!(
        "{}, of CUDA {}",
        path.display(),
        release.split(',').next()?
    ))
}

/// Loads the driver and CUPTI into this process, and leaves them in no state for further use.
pub fn probe_here() -> Gpu {
    let cuda = driver::version().ok().map(CudaVersion::of_driver);
    let cupti = load_cupti();
    let (driver, devices) = match (driver::Device::all(), cuda) {
        (Ok(devices), Some(cuda)) => (Driver::Ready { cuda }, devices),
        (
            Err(cupti::Error {
                status: Some(code), ..
            }),
            _,
        ) => {
            let name = driver::error_name(code);
            (Driver::Failed { code, name, cuda }, Vec::new())
        }
        _ => {
            let error = match DRIVER.symbol("cuInit") {
                None => "libcuda.so.1 cannot be loaded",
                Some(_) => "libcuda.so.1 lacks basic functions",
            };
            (
                Driver::Absent {
                    error: error.to_owned(),
                },
                Vec::new(),
            )
        }
    };
    Gpu {
        driver,
        cupti,
        devices: devices.into_iter().map(interfaces::try_all).collect(),
        nvdisasm: None,
    }
}

fn load_cupti() -> Cupti {
    match cupti::load_cupti() {
        Ok(path) => Cupti::Loaded {
            path: path.display().to_string(),
            cuda: CudaVersion::of_cupti(interfaces::cupti_version()),
        },
        Err(error) => {
            let words = |(path, why): &(PathBuf, String)| (path.display().to_string(), why.clone());
            Cupti::Absent {
                refused: error.refusals.iter().map(words).collect(),
            }
        }
    }
}
