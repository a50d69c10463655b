//! The settings and surroundings that explain a refusal.

use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::collect::host::field;
use crate::recording::probes::System;

const NVIDIA_PCI_VENDOR: &str = "0x10de";
const DISPLAY_PCI_CLASS: &str = "0x03";
const CAP_SYS_ADMIN: u32 = 21;
const CAP_PERFMON: u32 = 38;
const CONTAINER_MARKS: [&str; 3] = [
    ".dockerenv",
    "run/.containerenv",
    "run/secrets/kubernetes.io",
];
/// Programs that hold a GPU's counters for as long as they run.
const COUNTER_HOLDERS: [&str; 5] = ["nv-hostengine", "dcgm-exporter", "dynolog", "ncu", "nsys"];

pub fn probe() -> System {
    System {
        cuda_visible_devices: std::env::var("CUDA_VISIBLE_DEVICES").ok(),
        ..read(Path::new("/"))
    }
}

/// Reads `proc` and `sys` under `root`.
pub fn read(root: &Path) -> System {
    let text = |path: &str| read_trimmed(root.join(path));
    let field = |path, name| field(&text(path)?, name);
    let kernel = text("proc/sys/kernel/osrelease");
    let flags = field("proc/cpuinfo", "flags").unwrap_or_default();
    let capabilities = field("proc/self/status", "CapEff")
        .and_then(|mask| u64::from_str_radix(&mask, 16).ok())
        .unwrap_or(0);
    // Capabilities inside a user namespace mean nothing to perf events.
    let initial_namespace = text("proc/self/uid_map").is_none_or(|map| map.ends_with("4294967295"));
    System {
        wsl: (kernel.iter()).any(|name| name.to_lowercase().contains("microsoft")),
        kernel,
        processor: field("proc/cpuinfo", "model name"),
        virtual_machine: flags.split(' ').any(|flag| flag == "hypervisor"),
        container: CONTAINER_MARKS.iter().any(|it| root.join(it).exists()),
        seccomp: field("proc/self/status", "Seccomp").is_some_and(|mode| mode != "0"),
        may_monitor: initial_namespace
            && capabilities & (1 << CAP_SYS_ADMIN | 1 << CAP_PERFMON) != 0,
        perf_event_paranoid: text("proc/sys/kernel/perf_event_paranoid")
            .and_then(|level| level.parse().ok()),
        nvidia_pci_drivers: nvidia_pci_drivers(root),
        nvidia_module: text("proc/driver/nvidia/version").and_then(|text| module_version(&text)),
        gpu_counters_admin_only: field("proc/driver/nvidia/params", "RmProfilingAdminOnly")
            .map(|value| value != "0"),
        counter_holders: counter_holders(root),
        cuda_visible_devices: None,
    }
}

fn read_trimmed(path: PathBuf) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

fn module_version(text: &str) -> Option<String> {
    let is_version =
        |word: &&str| word.contains('.') && word.chars().all(|c| c == '.' || c.is_ascii_digit());
    text.split_whitespace().find(is_version).map(str::to_owned)
}

fn children(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}

fn nvidia_pci_drivers(root: &Path) -> Vec<Option<String>> {
    let has = |device: &Path, file, prefix| {
        read_trimmed(device.join(file)).is_some_and(|value| value.starts_with(prefix))
    };
    children(root.join("sys/bus/pci/devices"))
        .filter(|device| {
            has(device, "vendor", NVIDIA_PCI_VENDOR) && has(device, "class", DISPLAY_PCI_CLASS)
        })
        .map(|device| {
            let driver = fs::read_link(device.join("driver")).ok()?;
            Some(driver.file_name()?.to_string_lossy().into_owned())
        })
        .collect()
}

fn counter_holders(root: &Path) -> Vec<String> {
    let names = children(root.join("proc")).filter_map(|it| read_trimmed(it.join("comm")));
    let holders = names.filter(|name| COUNTER_HOLDERS.contains(&name.as_str()));
    holders.sorted().dedup().collect()
}
