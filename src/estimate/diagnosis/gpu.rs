//! Why there is no driver, no CUPTI or no disassembler.

use super::{Capability, Cause, Fault, Finding, fault, gpu_counters};
use crate::common::cupti::DRIVERLESS_PACKAGE;
use crate::recording::probes::{CudaVersion, Cupti, Driver, Gpu, System};

const DRIVER: Capability = Capability("gpu-driver", "NVIDIA driver", "all GPU commands");
const CUPTI: Capability = Capability("cupti", "CUPTI", "all GPU commands");
const NVDISASM: Capability = Capability("nvdisasm", "Disassembler", "annotate, report");

const CUDA_ERROR_STUB_LIBRARY: u32 = 34;
const CUDA_ERROR_NO_DEVICE: u32 = 100;
const CUDA_ERROR_SYSTEM_NOT_READY: u32 = 802;
const CUDA_ERROR_SYSTEM_DRIVER_MISMATCH: u32 = 803;
const CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE: u32 = 804;

pub fn diagnose(system: &System, gpu: &Gpu) -> Vec<Finding> {
    let (driver, cupti) = (driver(system, gpu), cupti(gpu));
    let blocker = driver.clone().and(cupti.clone()).err();
    let mut findings = vec![DRIVER.found(driver)];
    // A probe that crashed has said nothing about CUPTI.
    let crashed = matches!(gpu.driver, Driver::Crashed { .. });
    findings.push(CUPTI.found(blocker.clone().filter(|_| crashed).map_or(cupti, Err)));
    findings.push(NVDISASM.found(gpu.nvdisasm.clone().ok_or_else(|| {
        fault(
            Cause::NoNvdisasm,
            "nvdisasm was not found; costs and lines work, but instructions have no text",
            "Run `pip install nvidia-cuda-nvdisasm`, or set CYCLEMAP_NVDISASM to its path.",
        )
    })));
    findings.extend(gpu_counters::diagnose(system, gpu, blocker));
    findings
}

fn driver(system: &System, gpu: &Gpu) -> Result<String, Fault> {
    match &gpu.driver {
        Driver::Absent { error } => Err(absent_driver(system, error)),
        Driver::Failed { code, name, .. } => Err(failed_driver(system, *code, name)),
        Driver::Crashed { how } => Err(fault(
            Cause::DriverFailed,
            format!("the process that tried the driver and CUPTI {how}"),
            "See whether `nvidia-smi` works, and look for Xid errors in `dmesg`.",
        )),
        Driver::Ready { cuda } => {
            let module = (system.nvidia_module.as_deref()).unwrap_or("of unknown version");
            Ok(format!("driver {module}, for CUDA up to {cuda}"))
        }
    }
}

fn absent_driver(system: &System, error: &str) -> Fault {
    let drivers = &system.nvidia_pci_drivers;
    let is_bound = |name: &str| drivers.iter().flatten().any(|driver| driver == name);
    if system.wsl {
        fault(
            Cause::Wsl,
            format!("no NVIDIA driver is visible in WSL ({error})"),
            "Use WSL 2, and install NVIDIA's driver in Windows, not in Linux.",
        )
    } else if system.nvidia_module.is_some() || is_bound("nvidia") {
        if system.container {
            fault(
                Cause::DriverNotInContainer,
                format!("the host has a driver, but this container cannot use it ({error})"),
                "Start the container with --gpus all.",
            )
        } else {
            fault(
                Cause::NoDriver,
                format!("the kernel module is loaded, but CUDA cannot use it ({error})"),
                "Install the driver's compute package (libcuda1, libnvidia-compute or \
                 nvidia-driver-cuda), and check that you can open /dev/nvidiactl.",
            )
        }
    } else if drivers.is_empty() {
        fault(
            Cause::NoGpu,
            "no NVIDIA GPU is on the PCI bus, and no NVIDIA driver is loaded",
            "Profile GPU programs on a machine with one. Saved GPU profiles open here.",
        )
    } else {
        let holder = drivers.iter().flatten().next();
        let holder = holder.map_or("has no driver".to_owned(), |name| {
            format!("is held by {name}")
        });
        fault(
            Cause::NoDriver,
            format!("the NVIDIA GPU {holder}"),
            "Install NVIDIA's driver, and reboot.",
        )
    }
}

fn failed_driver(system: &System, code: u32, name: &str) -> Fault {
    let seen = format!("cuInit gives {name}");
    match (code, &system.cuda_visible_devices) {
        (CUDA_ERROR_NO_DEVICE, Some(visible)) => fault(
            Cause::GpuHidden,
            format!("{seen}, and CUDA_VISIBLE_DEVICES is {visible:?}"),
            "Unset CUDA_VISIBLE_DEVICES, or name a GPU that `nvidia-smi -L` lists.",
        ),
        (CUDA_ERROR_NO_DEVICE, None) => absent_driver(system, &seen),
        (CUDA_ERROR_STUB_LIBRARY, _) => fault(
            Cause::NoDriver,
            format!("{seen}: libcuda.so.1 is the toolkit's stub"),
            "Take the `stubs` folder out of LD_LIBRARY_PATH, and install NVIDIA's driver.",
        ),
        (CUDA_ERROR_SYSTEM_DRIVER_MISMATCH | CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE, _) => {
            fault(
                Cause::DriverMismatch,
                format!("{seen}: libcuda.so.1 and the kernel module differ in version"),
                "Reboot if the driver was just upgraded. Otherwise take any `compat` folder out \
                 of LD_LIBRARY_PATH.",
            )
        }
        (CUDA_ERROR_SYSTEM_NOT_READY, _) => fault(
            Cause::DriverFailed,
            seen,
            "Run `sudo systemctl start nvidia-fabricmanager`.",
        ),
        _ => fault(
            Cause::DriverFailed,
            seen,
            "See whether `nvidia-smi` works, and look for NVRM errors in `dmesg`.",
        ),
    }
}

fn cupti(gpu: &Gpu) -> Result<String, Fault> {
    let driver = gpu.driver.cuda();
    let install = install_cupti(driver);
    match (&gpu.cupti, driver) {
        (Cupti::Absent { refused, too_new }, _) => {
            let cause = match too_new {
                true => Cause::CuptiNewerThanDriver,
                false => Cause::NoCupti,
            };
            let reasons = refused
                .iter()
                .map(|(path, why)| format!("; {path} is of no use ({why})"));
            let detail = format!(
                "no usable libcupti.so was found{}",
                reasons.collect::<String>()
            );
            Err(fault(cause, detail, install))
        }
        (Cupti::Loaded { path, cuda }, Some(driver)) if *cuda > driver && !starts(gpu) => {
            Err(fault(
                Cause::CuptiNewerThanDriver,
                format!("{path} is for CUDA {cuda}, but the driver goes up to {driver}"),
                format!("{install} Or upgrade the driver."),
            ))
        }
        (Cupti::Loaded { path, cuda }, Some(driver)) if cuda.major < driver.major => Ok(format!(
            "{path}, for CUDA {cuda}. Under this driver for CUDA {driver}, it may give no samples \
             or hardware counters. {install}"
        )),
        (Cupti::Loaded { path, cuda }, _) => Ok(format!("{path}, for CUDA {cuda}")),
    }
}

/// A CUPTI of a later minor version often works, so its version alone proves nothing.
fn starts(gpu: &Gpu) -> bool {
    gpu.devices.iter().any(|device| device.trace.is_ok())
}

/// The step that gives a CUPTI which this driver can run.
pub(crate) fn install_cupti(driver: Option<CudaVersion>) -> String {
    let package = match driver {
        Some(cuda) if cuda.major < 13 => format!("nvidia-cuda-cupti-cu{}=={cuda}.*", cuda.major),
        Some(cuda) => format!("nvidia-cuda-cupti=={cuda}.*"),
        None => DRIVERLESS_PACKAGE.to_owned(),
    };
    format!("Run `pip install '{package}'`, or set CYCLEMAP_CUPTI to a libcupti.so.")
}
