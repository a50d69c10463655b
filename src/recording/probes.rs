//! What `doctor` saw when it tried each facility of a machine.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Probes {
    pub system: System,
    pub cpu: Cpu,
    pub gpu: Gpu,
    pub timers: Vec<Timer>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct System {
    pub kernel: Option<String>,
    pub processor: Option<String>,
    pub virtual_machine: bool,
    pub container: bool,
    pub wsl: bool,
    /// A filter on system calls is in force.
    pub seccomp: bool,
    /// The process has `CAP_PERFMON` or `CAP_SYS_ADMIN`.
    pub may_monitor: bool,
    pub perf_event_paranoid: Option<i32>,
    /// The kernel drivers of the NVIDIA GPUs on the PCI bus. `None` is a GPU without a driver.
    pub nvidia_pci_drivers: Vec<Option<String>>,
    /// The version of NVIDIA's kernel module.
    pub nvidia_module: Option<String>,
    /// The module's `RmProfilingAdminOnly`.
    pub gpu_counters_admin_only: Option<bool>,
    /// The running programs that are known to hold a GPU's counters.
    pub counter_holders: Vec<String>,
    pub cuda_visible_devices: Option<String>,
}

pub(crate) type Errno = i32;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cpu {
    /// Why the software clock cannot be opened in user mode.
    pub clock: Option<Errno>,
    /// Why context switches, which happen in the kernel, cannot be counted.
    pub kernel_events: Option<Errno>,
    /// What `perf_event_open` says to a call without attributes.
    pub empty_call: Option<Errno>,
    /// What the PMU counted during a short loop.
    pub instructions: Result<u64, Errno>,
    /// Whether sysfs lists a PMU of the cores. `None` if it lists nothing.
    pub pmu_listed: Option<bool>,
    pub interrupt_cost_ns: Option<f64>,
    /// What went wrong in a trial of each pass.
    pub sampling_error: Option<String>,
    pub counting_error: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timer {
    pub name: String,
    /// The smallest step that was seen. `None` if the timer never moved.
    pub resolution_ns: Option<f64>,
    /// What one read takes.
    pub read_ns: Option<f64>,
    /// The figures that depend on it.
    pub used_for: String,
}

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
        /// One of them is for a later CUDA than the driver's.
        #[serde(default)]
        too_new: bool,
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

pub(crate) type Attempt = Result<(), Refusal>;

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

    pub(crate) fn of_driver(version: u32) -> Self {
        CudaVersion::new(version / 1000, version % 1000 / 10)
    }

    /// CUPTI numbered its releases one by one up to CUDA 12.9, whose update is 28.
    pub(crate) fn of_cupti(version: u32) -> Self {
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
    pub(crate) fn cuda(&self) -> Option<CudaVersion> {
        match *self {
            Driver::Ready { cuda } => Some(cuda),
            Driver::Failed { cuda, .. } => cuda,
            _ => None,
        }
    }
}
