//! Each cause, made by changing what the probes saw on a real H100 machine.

use cyclemap::estimate::diagnosis::{Cause, Finding, Status, diagnose};
use cyclemap::recording::probes::{CudaVersion, Cupti, Driver, Obstacle, Probes, Refusal};
use libc::{EACCES, EFAULT, ENOENT, ENOSYS, EPERM};

const COUNTER_USERS: [&str; 4] = [
    "gpu-sampling",
    "gpu-exact-counts",
    "gpu-hardware-counters",
    "gpu-counters-over-time",
];

pub fn h100() -> Probes {
    serde_json::from_str(include_str!("fixtures/h100-probes.json")).unwrap()
}

/// The H100's machine, on bare metal and with nothing in the way.
fn healthy() -> Probes {
    let mut probes = h100();
    probes.system = Default::default();
    probes.system.perf_event_paranoid = Some(1);
    let cpu = &mut probes.cpu;
    (cpu.clock, cpu.kernel_events, cpu.empty_call) = (None, None, Some(EFAULT));
    (cpu.instructions, cpu.pmu_listed) = (Ok(300_000), Some(true));
    (cpu.sampling_error, cpu.counting_error) = (None, None);
    probes
}

fn finding(capability: &str, change: impl FnOnce(&mut Probes)) -> Finding {
    let mut probes = healthy();
    change(&mut probes);
    let mut findings = diagnose(&probes).into_iter();
    findings
        .find(|finding| finding.capability == capability)
        .unwrap()
}

#[track_caller]
fn blames(capability: &str, cause: Cause, advice: &str, change: impl FnOnce(&mut Probes)) {
    let finding = finding(capability, change);
    assert_eq!(finding.cause, Some(cause), "{finding:?}");
    let text = format!("{} {}", finding.detail, finding.fix.unwrap());
    assert!(text.contains(advice), "{text}");
}

fn deny_perf(probes: &mut Probes, errno: i32, empty_call: i32) {
    let cpu = &mut probes.cpu;
    (cpu.clock, cpu.kernel_events, cpu.instructions) = (Some(errno), Some(errno), Err(errno));
    cpu.empty_call = Some(empty_call);
}

fn refusal(code: u32, obstacles: &[Obstacle]) -> Result<(), Refusal> {
    Err(Refusal {
        error: format!("a call returned error {code}"),
        code: Some(code),
        obstacles: obstacles.to_vec(),
    })
}

fn deny_counters(probes: &mut Probes, code: u32, obstacles: &[Obstacle]) {
    let device = &mut probes.gpu.devices[0];
    device.pc_sampling = refusal(code, obstacles);
    device.sass_metrics = refusal(code, obstacles);
    device.range_profiler = refusal(code, obstacles);
    device.pm_sampling = refusal(code, obstacles);
}

fn set_driver(probes: &mut Probes, driver: Driver) {
    probes.gpu.driver = driver;
    probes.gpu.devices.clear();
}

fn set_cupti(probes: &mut Probes, major: u32, minor: u32) {
    let (path, cuda) = (
        "/lib/libcupti.so".to_owned(),
        CudaVersion::new(major, minor),
    );
    probes.gpu.cupti = Cupti::Loaded { path, cuda };
}

#[test]
fn strict_settings_are_no_finding_where_everything_works() {
    let mut probes = healthy();
    let system = &mut probes.system;
    (system.seccomp, system.wsl, system.perf_event_paranoid) = (true, true, Some(4));
    system.gpu_counters_admin_only = Some(true);
    system.counter_holders = vec!["nv-hostengine".to_owned()];
    // A later minor version of CUPTI, which starts all the same.
    set_cupti(&mut probes, 13, 9);
    let findings = diagnose(&probes);
    assert_eq!(findings.len(), 12);
    assert!(
        findings
            .iter()
            .all(|it| it.status == Status::Ok && it.fix.is_none()),
        "{findings:#?}"
    );
}

#[test]
fn no_pmu() {
    let capability = "cpu-hardware-counters";
    blames(capability, Cause::NoPmu, "newer Linux", |it| {
        it.cpu.instructions = Err(ENOENT)
    });
    blames(capability, Cause::NoPmu, "hypervisor", |it| {
        (it.cpu.instructions, it.system.virtual_machine) = (Err(ENOENT), true);
    });
    blames(capability, Cause::Wsl, ".wslconfig", |it| {
        (it.cpu.instructions, it.system.wsl) = (Err(ENOENT), true);
    });
    blames(capability, Cause::PmuCountsNothing, "zero", |it| {
        it.cpu.instructions = Ok(0)
    });
    // Lowering the level would not bring a PMU.
    blames(capability, Cause::NoPmu, "no PMU", |it| {
        deny_perf(it, EACCES, EACCES);
        (it.cpu.pmu_listed, it.system.perf_event_paranoid) = (Some(false), Some(3));
    });
}

#[test]
fn the_paranoid_level_and_seccomp_are_told_apart() {
    let setting = |seccomp, level, errno, empty_call| {
        move |it: &mut Probes| {
            (it.system.seccomp, it.system.perf_event_paranoid) = (seccomp, level);
            deny_perf(it, errno, empty_call);
        }
    };
    let sampling = "cpu-sampling";
    blames(
        sampling,
        Cause::ParanoidLevel,
        "paranoid=2",
        setting(false, Some(4), EACCES, EACCES),
    );
    // A filter is in force, but lets this call through.
    blames(
        sampling,
        Cause::ParanoidLevel,
        "is 3",
        setting(true, Some(3), EACCES, EACCES),
    );
    blames(
        "cpu-kernel-events",
        Cause::ParanoidLevel,
        "paranoid=1",
        setting(true, Some(2), EACCES, EFAULT),
    );
    blames(
        sampling,
        Cause::Seccomp,
        "PERFMON",
        setting(true, Some(2), EPERM, EPERM),
    );
    blames(
        sampling,
        Cause::Seccomp,
        "PERFMON",
        setting(true, Some(4), EPERM, EPERM),
    );
    blames(
        sampling,
        Cause::SecurityModule,
        "SELinux",
        setting(true, Some(2), EACCES, EFAULT),
    );
    blames(
        sampling,
        Cause::NoPerfEvents,
        "gVisor",
        setting(false, None, ENOSYS, ENOSYS),
    );
}

#[test]
fn sampling_is_limited_only_if_the_fallback_works() {
    let status = |error: Option<&str>| {
        let denied = finding("cpu-sampling", |it| {
            deny_perf(it, EPERM, EPERM);
            it.cpu.sampling_error = error.map(str::to_owned);
        });
        denied.status
    };
    assert_eq!(
        (status(None), status(Some("no ptrace"))),
        (Status::Limited, Status::Missing)
    );
}

#[test]
fn no_driver() {
    let absent = |pci: Vec<Option<&'static str>>, container, wsl| {
        move |it: &mut Probes| {
            set_driver(
                it,
                Driver::Absent {
                    error: "no library".to_owned(),
                },
            );
            it.system.nvidia_pci_drivers = pci.iter().map(|name| name.map(str::to_owned)).collect();
            (it.system.container, it.system.wsl) = (container, wsl);
        }
    };
    for capability in ["gpu-driver", "gpu-trace", "gpu-sampling"] {
        blames(
            capability,
            Cause::NoGpu,
            "no NVIDIA GPU",
            absent(vec![], false, false),
        );
    }
    let driver = "gpu-driver";
    blames(
        driver,
        Cause::NoDriver,
        "has no driver",
        absent(vec![None], false, false),
    );
    blames(
        driver,
        Cause::NoDriver,
        "nouveau",
        absent(vec![Some("nouveau")], false, false),
    );
    blames(
        driver,
        Cause::NoDriver,
        "libcuda1",
        absent(vec![Some("nvidia")], false, false),
    );
    blames(
        driver,
        Cause::DriverNotInContainer,
        "--gpus",
        absent(vec![Some("nvidia")], true, false),
    );
    blames(
        driver,
        Cause::Wsl,
        "in Windows",
        absent(vec![], false, true),
    );
}

#[test]
fn no_cupti_or_the_wrong_one() {
    let old_driver = Driver::Ready {
        cuda: CudaVersion::new(12, 4),
    };
    let absent = |refused: Vec<(String, String)>| {
        |it: &mut Probes| {
            let too_new = !refused.is_empty();
            (it.gpu.driver, it.gpu.cupti) = (old_driver.clone(), Cupti::Absent { refused, too_new })
        }
    };
    blames(
        "cupti",
        Cause::NoCupti,
        "nvidia-cuda-cupti-cu12==12.4.*",
        absent(vec![]),
    );
    let newer = vec![(
        "/lib/libcupti.so.13".to_owned(),
        "it is for CUDA 13".to_owned(),
    )];
    blames(
        "gpu-trace",
        Cause::CuptiNewerThanDriver,
        "==12.4.*",
        absent(newer),
    );
    blames(
        "cupti",
        Cause::CuptiNewerThanDriver,
        "nvidia-cuda-cupti==13.0.*",
        |it| {
            set_cupti(it, 13, 2);
            it.gpu.devices[0].trace = refusal(15, &[]);
        },
    );
    blames(
        "gpu-counters-over-time",
        Cause::CuptiTooOld,
        "Upgrade the driver",
        |it| {
            set_cupti(it, 12, 4);
            it.gpu.driver = old_driver.clone();
            it.gpu.devices[0].pm_sampling = refusal(11, &[]);
        },
    );
    blames("gpu-sampling", Cause::CuptiTooOld, "does not know", |it| {
        it.gpu.devices[0].compute_capability = (14, 0);
        deny_counters(it, 27, &[Obstacle::Architecture]);
    });
}

#[test]
fn counters_that_are_denied_leave_the_trace() {
    for capability in COUNTER_USERS {
        let permission = Cause::CounterPermission;
        blames(capability, permission, "ERR_NVGPUCTRPERM", |it| {
            deny_counters(it, 35, &[])
        });
        blames(capability, permission, "SYS_ADMIN", |it| {
            (it.system.gpu_counters_admin_only, it.system.container) = (Some(true), true);
            deny_counters(it, 999, &[]);
        });
    }
    assert_eq!(
        finding("gpu-trace", |it| deny_counters(it, 35, &[])).status,
        Status::Ok
    );
}

#[test]
fn counters_that_are_taken() {
    let with_dcgm = |code| {
        move |it: &mut Probes| {
            it.system.counter_holders = vec!["dcgm-exporter".to_owned()];
            deny_counters(it, code, &[]);
        }
    };
    let capability = "gpu-hardware-counters";
    blames(
        capability,
        Cause::Dcgm,
        "dcgmi profile --pause",
        with_dcgm(26),
    );
    blames(capability, Cause::Dcgm, "dcgm-exporter", with_dcgm(999));
    blames(capability, Cause::CounterPermission, "NVreg", with_dcgm(35));
    blames(capability, Cause::CountersBusy, "on the host", |it| {
        deny_counters(it, 26, &[])
    });
    blames(capability, Cause::Unknown, "error 999", |it| {
        deny_counters(it, 999, &[])
    });
}

#[test]
fn ways_of_sharing_a_gpu() {
    let capability = "gpu-sampling";
    blames(capability, Cause::Mig, "-mig 0", |it| {
        deny_counters(it, 43, &[])
    });
    blames(capability, Cause::Mig, "MIG instance", |it| {
        it.gpu.devices[0].name += " MIG 1g.10gb";
        deny_counters(it, 27, &[]);
    });
    blames(capability, Cause::Wsl, "Windows 11", |it| {
        deny_counters(it, 27, &[Obstacle::Wsl])
    });
    blames(capability, Cause::Wsl, "Control Panel", |it| {
        it.system.wsl = true;
        deny_counters(it, 35, &[]);
    });
    blames(capability, Cause::VirtualGpu, "enable_profiling", |it| {
        deny_counters(it, 40, &[])
    });
    blames(
        capability,
        Cause::UnsupportedGpuMode,
        "confidential",
        |it| deny_counters(it, 41, &[]),
    );
}

#[test]
fn a_gpu_that_is_too_old() {
    let old = |capability| {
        move |it: &mut Probes| {
            it.gpu.devices[0].compute_capability = capability;
            deny_counters(it, 27, &[Obstacle::Architecture]);
        }
    };
    blames(
        "gpu-sampling",
        Cause::GpuTooOld,
        "6.1, and this needs 7.0",
        old((6, 1)),
    );
    blames("gpu-sampling", Cause::GpuTooOld, "cupti-cu12", old((7, 0)));
    blames(
        "gpu-counters-over-time",
        Cause::GpuTooOld,
        "needs 7.5",
        old((7, 0)),
    );
}

#[test]
fn no_nvdisasm() {
    blames("nvdisasm", Cause::NoNvdisasm, "pip install", |it| {
        it.gpu.nvdisasm = None
    });
}
