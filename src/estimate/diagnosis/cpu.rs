//! Why `perf_event_open` refuses.

use std::io;

use super::{Capability, Cause, Fault, Finding, Status, fault};
use crate::recording::probes::{Cpu, Errno, System};

const SAMPLING: Capability = Capability("cpu-sampling", "Time samples", "run, attach");
const COUNTS: Capability = Capability("cpu-exact-counts", "Exact counts", "run");
const HARDWARE: Capability = Capability("cpu-hardware-counters", "Hardware counters", "watch");
const SCHEDULER: Capability = Capability(
    "cpu-kernel-events",
    "Kernel events",
    "watch -m context-switches",
);

/// The highest `perf_event_paranoid` that lets a user observe their own code, and the kernel's.
const USER_LEVEL: i32 = 2;
const KERNEL_LEVEL: i32 = 1;

pub fn diagnose(system: &System, cpu: &Cpu) -> Vec<Finding> {
    let kernel_events = match cpu.kernel_events {
        None => Ok("context switches and migrations can be counted".to_owned()),
        Some(errno) => Err(refusal(system, cpu, errno, KERNEL_LEVEL)),
    };
    vec![
        sampling(system, cpu),
        COUNTS.found(exact_counts(cpu)),
        HARDWARE.found(hardware(system, cpu)),
        SCHEDULER.found(kernel_events),
    ]
}

fn sampling(system: &System, cpu: &Cpu) -> Finding {
    let Some(errno) = cpu.clock else {
        let cost = cpu
            .interrupt_cost_ns
            .map(|ns| format!("; each takes {:.1} µs", ns / 1e3));
        return SAMPLING.found(match &cpu.sampling_error {
            None => Ok(format!("by perf events{}", cost.unwrap_or_default())),
            Some(error) => Err(fault(
                Cause::Unknown,
                format!("perf events open, but a trial run failed: {error}"),
                "Check `ulimit -l`, `ulimit -n` and the room in TMPDIR.",
            )),
        });
    };
    let mut finding = SAMPLING.found(Err(refusal(system, cpu, errno, USER_LEVEL)));
    if cpu.sampling_error.is_none() {
        finding.status = Status::Limited;
        finding.detail += "; samples are taken by ptrace, which disturbs the program more";
    }
    finding
}

fn exact_counts(cpu: &Cpu) -> Result<String, Fault> {
    match &cpu.counting_error {
        None => Ok("a trial program ran under the counter".to_owned()),
        Some(error) => Err(fault(
            Cause::CounterFailed,
            format!("a trial program did not run under the counter: {error}"),
            "`cyclemap run --once` gives times, and estimated counts.",
        )),
    }
}

fn hardware(system: &System, cpu: &Cpu) -> Result<String, Fault> {
    let without = "Time samples and exact counts do not need one.";
    let absent = |errno| [libc::ENOENT, libc::ENODEV, libc::EOPNOTSUPP].contains(&errno);
    match cpu.instructions {
        Ok(0) => Err(fault(
            Cause::PmuCountsNothing,
            "the instruction counter opens but stays at zero",
            format!(
                "Stop other users of the PMU, or have the hypervisor pass it through. {without}"
            ),
        )),
        Ok(_) => Ok("the PMU counts instructions".to_owned()),
        // Permission would not help where the kernel lists no PMU.
        Err(errno) if absent(errno) || cpu.pmu_listed == Some(false) => {
            let (cause, detail, fix) = if system.wsl {
                let fix =
                    "Run `wsl --update`, and set hardwarePerformanceCounters=true in .wslconfig.";
                (Cause::Wsl, "WSL shows no PMU to Linux", fix)
            } else if system.virtual_machine {
                let seen = "no PMU: the hypervisor does not pass it to this virtual machine";
                let fix =
                    "Use an instance with a virtual PMU (QEMU: -cpu host,pmu=on), or bare metal.";
                (Cause::NoPmu, seen, fix)
            } else {
                let seen = "no PMU: Linux has no driver for this CPU's counters";
                let fix =
                    "Try a newer Linux; `dmesg | grep 'Performance Events'` says what it found.";
                (Cause::NoPmu, seen, fix)
            };
            Err(fault(cause, detail, format!("{fix} {without}")))
        }
        Err(errno) => Err(refusal(system, cpu, errno, USER_LEVEL)),
    }
}

/// The kernel checks a call's arguments before its permission, and seccomp acts before both. So
/// a filter is at fault just when a call with no arguments is refused in the same way.
fn refusal(system: &System, cpu: &Cpu, errno: Errno, needed_level: i32) -> Fault {
    let error = io::Error::from_raw_os_error(errno);
    let level = (system.perf_event_paranoid).filter(|&level| level > needed_level);
    let level = level.filter(|_| !system.may_monitor);
    let lower = format!("sudo sysctl kernel.perf_event_paranoid={needed_level}");
    let denied = errno == libc::EACCES || errno == libc::EPERM;
    // Debian's levels above 2 also refuse before looking at the arguments, but with EACCES.
    let early_by_level = errno == libc::EACCES && level.is_some_and(|level| level > USER_LEVEL);
    if system.seccomp && cpu.empty_call == Some(errno) && !early_by_level {
        return fault(
            Cause::Seccomp,
            format!("a seccomp filter refuses perf_event_open ({error})"),
            "Start the container with --cap-add PERFMON, or with a seccomp profile that allows \
             perf_event_open. In a systemd unit, add it to SystemCallFilter.",
        );
    }
    match level {
        Some(level) if denied => fault(
            Cause::ParanoidLevel,
            format!("kernel.perf_event_paranoid is {level}, and this needs {needed_level} or less"),
            if system.container {
                format!("On the host, run `{lower}`.")
            } else {
                format!("Run `{lower}`.")
            },
        ),
        _ if denied => fault(
            Cause::SecurityModule,
            format!("perf_event_open is denied ({error}), though the paranoid level allows it"),
            "Look for a denial by SELinux, AppArmor or kernel lockdown in `dmesg` or the audit log.",
        ),
        _ if [libc::ENOSYS, libc::ENODEV].contains(&errno) => fault(
            if system.wsl {
                Cause::Wsl
            } else {
                Cause::NoPerfEvents
            },
            format!("this Linux kernel has no perf events ({error})"),
            "Use a Linux kernel built with CONFIG_PERF_EVENTS. gVisor and WSL 1 have none.",
        ),
        _ => fault(
            Cause::Unknown,
            format!("perf_event_open failed: {error}"),
            "See whether `perf stat true` fails in the same way.",
        ),
    }
}
