//! Why one GPU refuses one of CUPTI's interfaces.

use super::gpu::install_cupti;
use super::{Capability, Cause, Fault, Finding, fault};
use crate::recording::probes::{
    Attempt, CudaVersion, Cupti, Device, Gpu, Obstacle, Refusal, System,
};

// Of `CUptiResult`, without their `CUPTI_ERROR_`.
const HARDWARE_BUSY: u32 = 26;
const VIRTUALIZED_DEVICE_NOT_SUPPORTED: u32 = 33;
const INSUFFICIENT_PRIVILEGES: u32 = 35;
const VIRTUALIZED_DEVICE_INSUFFICIENT_PRIVILEGES: u32 = 40;
const CONFIDENTIAL_COMPUTING_NOT_SUPPORTED: u32 = 41;
const CMP_DEVICE_NOT_SUPPORTED: u32 = 42;
const MIG_DEVICE_NOT_SUPPORTED: u32 = 43;
const SLI_DEVICE_NOT_SUPPORTED: u32 = 44;
const WSL_DEVICE_NOT_SUPPORTED: u32 = 45;

/// CUDA 13 dropped the GPUs before Turing.
const OLDEST_GPU_OF_CUDA_13: (u32, u32) = (7, 5);

struct Interface {
    capability: Capability,
    attempt: fn(&Device) -> &Attempt,
    oldest_gpu: (u32, u32),
    oldest_cupti: CudaVersion,
}

const INTERFACES: [Interface; 5] = [
    Interface {
        capability: Capability("gpu-trace", "Kernel trace", "nvprof, run"),
        attempt: |device| &device.trace,
        oldest_gpu: (5, 0),
        oldest_cupti: CudaVersion::new(12, 4),
    },
    Interface {
        capability: Capability("gpu-sampling", "Time samples", "run"),
        attempt: |device| &device.pc_sampling,
        oldest_gpu: (7, 0),
        oldest_cupti: CudaVersion::new(12, 4),
    },
    Interface {
        capability: Capability("gpu-exact-counts", "Exact counts", "run"),
        attempt: |device| &device.sass_metrics,
        oldest_gpu: (7, 0),
        oldest_cupti: CudaVersion::new(12, 4),
    },
    Interface {
        capability: Capability(
            "gpu-hardware-counters",
            "Hardware counters",
            "nvprof --metrics, run --calibrate",
        ),
        attempt: |device| &device.range_profiler,
        oldest_gpu: (7, 0),
        oldest_cupti: CudaVersion::new(12, 6),
    },
    Interface {
        capability: Capability("gpu-counters-over-time", "Counters over time", "watch"),
        attempt: |device| &device.pm_sampling,
        oldest_gpu: (7, 5),
        oldest_cupti: CudaVersion::new(12, 6),
    },
];

/// `blocker` is what is wrong with the driver or CUPTI, and so with every interface.
pub fn diagnose(system: &System, gpu: &Gpu, blocker: Option<Fault>) -> Vec<Finding> {
    if let Some(blocker) = blocker {
        let missing = |interface: &Interface| interface.capability.found(Err(blocker.clone()));
        return INTERFACES.iter().map(missing).collect();
    }
    let mut findings = Vec::new();
    for (index, device) in (0..).zip(&gpu.devices) {
        for interface in &INTERFACES {
            let outcome = match (interface.attempt)(device) {
                Ok(()) => Ok("CUPTI enables it".to_owned()),
                Err(refusal) => Err(too_old(gpu, device, interface, refusal)
                    .or_else(|| unsupported(system, device, refusal))
                    .unwrap_or_else(|| denied(system, device, refusal))),
            };
            findings.push(Finding {
                gpu: Some(index),
                ..interface.capability.found(outcome)
            });
        }
    }
    findings
}

fn too_old(gpu: &Gpu, device: &Device, interface: &Interface, refusal: &Refusal) -> Option<Fault> {
    let Cupti::Loaded { cuda, .. } = gpu.cupti else {
        return None;
    };
    let (major, minor) = device.compute_capability;
    let has = format!("{} has compute capability {major}.{minor}", device.name);
    if device.compute_capability < interface.oldest_gpu {
        let (major, minor) = interface.oldest_gpu;
        Some(fault(
            Cause::GpuTooOld,
            format!("{has}, and this needs {major}.{minor} or later"),
            "Use a newer GPU. NVIDIA's own nvprof, in CUDA 12 or earlier, profiles this one.",
        ))
    } else if cuda.major >= 13 && device.compute_capability < OLDEST_GPU_OF_CUDA_13 {
        Some(fault(
            Cause::GpuTooOld,
            format!("{has}, which CUPTI {cuda} no longer supports"),
            install_cupti(Some(CudaVersion::new(12, 9))),
        ))
    } else if cuda < interface.oldest_cupti {
        let needed = interface.oldest_cupti;
        let driver = gpu.driver.cuda().filter(|&driver| driver >= needed);
        let upgrade = driver.map_or("Upgrade the driver. ", |_| "");
        Some(fault(
            Cause::CuptiTooOld,
            format!("CUPTI is for CUDA {cuda}, and this needs {needed} or later"),
            upgrade.to_owned() + &install_cupti(driver.or(Some(needed))),
        ))
    } else {
        let unknown_gpu = refusal.obstacles.contains(&Obstacle::Architecture);
        unknown_gpu.then(|| {
            fault(
                Cause::CuptiTooOld,
                format!("{has}, which CUPTI {cuda} does not know"),
                install_cupti(gpu.driver.cuda()),
            )
        })
    }
}

/// A way of running the GPU in which the counters are out of reach.
fn unsupported(system: &System, device: &Device, refusal: &Refusal) -> Option<Fault> {
    let is = |obstacle, code| refusal.obstacles.contains(&obstacle) || refusal.code == Some(code);
    let seen = &refusal.error;
    let no_permission = refusal.code == Some(INSUFFICIENT_PRIVILEGES);
    let mode = |name: &str, fix| fault(Cause::UnsupportedGpuMode, format!("{name} ({seen})"), fix);
    let mig = refusal.code == Some(MIG_DEVICE_NOT_SUPPORTED)
        || device.name.contains("MIG") && !no_permission;
    Some(if mig {
        fault(
            Cause::Mig,
            format!("this is a MIG instance, which shares counters with others ({seen})"),
            "Use a whole GPU, or an instance that has its GPU instance to itself. An \
             administrator turns MIG off with `nvidia-smi -mig 0`.",
        )
    } else if is(Obstacle::Wsl, WSL_DEVICE_NOT_SUPPORTED) || system.wsl {
        fault(
            Cause::Wsl,
            format!("Windows does not give WSL the GPU's counters ({seen})"),
            "Use Windows 11 with driver 525 or later. In the NVIDIA Control Panel, under \
             Developer, allow all users access to the GPU performance counters.",
        )
    } else if is(Obstacle::VirtualGpu, VIRTUALIZED_DEVICE_NOT_SUPPORTED)
        || refusal.code == Some(VIRTUALIZED_DEVICE_INSUFFICIENT_PRIVILEGES)
    {
        fault(
            Cause::VirtualGpu,
            format!("profiling is off for this virtual GPU ({seen})"),
            "Ask the hypervisor's administrator to set the vGPU's enable_profiling parameter.",
        )
    } else if is(
        Obstacle::ConfidentialCompute,
        CONFIDENTIAL_COMPUTING_NOT_SUPPORTED,
    ) {
        mode(
            "confidential computing is on",
            "Use its devtools mode, or turn it off.",
        )
    } else if is(Obstacle::Sli, SLI_DEVICE_NOT_SUPPORTED) {
        mode("SLI is on", "Turn SLI off.")
    } else if is(Obstacle::MiningCard, CMP_DEVICE_NOT_SUPPORTED) {
        mode("mining cards cannot be profiled", "Use another GPU.")
    } else {
        return None;
    })
}

fn denied(system: &System, device: &Device, refusal: &Refusal) -> Fault {
    let seen = &refusal.error;
    let holders = system.counter_holders.join(", ");
    let dcgm = holders.contains("nv-hostengine") || holders.contains("dcgm");
    let pause = "`dcgmi profile --pause` before profiling, and `dcgmi profile --resume` after";
    let admin_only = system.gpu_counters_admin_only == Some(true) && !system.may_monitor;
    let busy = refusal.code == Some(HARDWARE_BUSY);
    // CUPTI often says only "unknown error". Then the surroundings decide, if tracing works.
    let vague = !busy && device.trace.is_ok();
    if refusal.code == Some(INSUFFICIENT_PRIVILEGES) || vague && admin_only {
        let setting = match system.gpu_counters_admin_only {
            Some(true) => "RmProfilingAdminOnly is 1",
            _ => "the driver keeps the counters for administrators",
        };
        let at_once = match system.container {
            true => "Start the container with --cap-add SYS_ADMIN. Or, on the host,",
            false => "Run as root. Or",
        };
        fault(
            Cause::CounterPermission,
            format!("ERR_NVGPUCTRPERM: {setting} ({seen})"),
            format!(
                "{at_once} put `options nvidia NVreg_RestrictProfilingToAdminUsers=0` in \
                 /etc/modprobe.d/nvidia-profiling.conf, rebuild the initramfs, and reboot."
            ),
        )
    } else if (busy || vague) && dcgm {
        fault(
            Cause::Dcgm,
            format!("DCGM holds the counters: {holders} is running ({seen})"),
            format!("Run {pause}."),
        )
    } else if busy || vague && !holders.is_empty() {
        let suspects = if holders.is_empty() {
            "DCGM on the host"
        } else {
            &holders
        };
        fault(
            Cause::CountersBusy,
            format!("another program holds the counters, perhaps {suspects} ({seen})"),
            format!("Let other profilers finish. For DCGM, run {pause}."),
        )
    } else {
        fault(
            Cause::Unknown,
            seen,
            format!(
                "Another profiler or DCGM on the host may hold the counters. Otherwise try the \
                 CUPTI that matches the driver. For DCGM, run {pause}."
            ),
        )
    }
}
