//! Tries the driver, CUPTI and the disassembler.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use super::{driver, interfaces, trial};
use crate::common::cupti::{self, DRIVER, Unusable};
use crate::recording::probes::{CudaVersion, Cupti, Driver, Gpu};

/// The hidden option of `doctor` that prints [`probe_here`] as JSON.
pub(crate) const PROBE_OPTION: &str = "probe-gpu";
/// Eight GPUs that have been idle can take tens of seconds to start.
const PATIENCE: Duration = Duration::from_secs(120);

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
            too_new: false,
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
    let release = release.split(',').next()?;
    Some(format!("{}, of CUDA {release}", path.display()))
}

/// Loads the driver and CUPTI into this process, and leaves them in no state for further use.
pub(crate) fn probe_here() -> Gpu {
    let cuda = driver::version().ok().map(CudaVersion::of_driver);
    let cupti = load_cupti();
    let devices = driver::devices();
    let driver = match (devices.as_ref().map_err(|error| error.status), cuda) {
        (Ok(_), Some(cuda)) => Driver::Ready { cuda },
        (Err(Some(code)), _) => {
            let name = driver::error_name(code);
            Driver::Failed { code, name, cuda }
        }
        _ => Driver::Absent {
            error: match DRIVER.symbol("cuInit") {
                None => "libcuda.so.1 cannot be loaded".to_owned(),
                Some(_) => "libcuda.so.1 lacks basic functions".to_owned(),
            },
        },
    };
    let devices = cuda.and(devices.ok()).unwrap_or_default();
    Gpu {
        driver,
        cupti,
        devices: devices.map(interfaces::try_all).collect(),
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
            let words =
                |(path, why): &(PathBuf, Unusable)| (path.display().to_string(), why.to_string());
            Cupti::Absent {
                refused: error.refusals.iter().map(words).collect(),
                too_new: error
                    .refusals
                    .iter()
                    .any(|it| matches!(it.1, Unusable::TooNew { .. })),
            }
        }
    }
}
