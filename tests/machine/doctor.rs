//! The probes themselves, in surroundings made for each.

use std::fs;
use std::process::Command;

use cyclemap::collect::doctor::system;
use cyclemap::estimate::diagnosis::diagnose;
use cyclemap::recording::probes::System;
use cyclemap::views::table::Screen;
use serde_json::Value;

use crate::support::{self, Sandbox, succeed};

fn report(command: &mut Command) -> Value {
    let output = succeed(command.args(["doctor", "--format", "json"]));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn capability<'a>(report: &'a Value, name: &str) -> &'a Value {
    let mut all = report["capabilities"].as_array().unwrap().iter();
    all.find(|finding| finding["capability"] == name).unwrap()
}

#[test]
fn what_is_missing_has_a_cause_and_a_fix_and_timers_are_measured() {
    let report = report(&mut Sandbox::default().cyclemap(&[]));
    for finding in report["capabilities"].as_array().unwrap() {
        let explained = finding["cause"].is_string() && finding["fix"].is_string();
        assert_eq!(explained, finding["status"] != "ok", "{finding}");
    }
    assert_eq!(capability(&report, "cpu-exact-counts")["status"], "ok");
    let resolution = |index: usize| report["timers"][index]["resolution_ns"].as_f64().unwrap();
    assert_eq!(report["timers"][0]["name"], "CLOCK_MONOTONIC");
    assert!(resolution(0) > 1.0 && resolution(0) < 100_000.0);
    assert_eq!(report["timers"][2]["name"], "scheduler tick");
    assert!(resolution(2) > 900_000.0);
}

#[test]
fn a_seccomp_filter_is_named() {
    let sandbox = Sandbox::default();
    let confine = sandbox.compile("gcc", "tests/sampling/programs/deny_perf.c", &[]);
    let report = report(sandbox.command(confine).arg(env!("CARGO_BIN_EXE_cyclemap")));
    assert_eq!(capability(&report, "cpu-sampling")["cause"], "seccomp");
}

#[test]
fn a_broken_driver_is_named_and_its_crash_is_survived() {
    let sandbox = Sandbox::default();
    let library = sandbox.compile(
        "gcc",
        "tests/machine/programs/broken_driver.c",
        &["-shared", "-fPIC"],
    );
    fs::rename(library, sandbox.path("libcuda.so.1")).unwrap();
    for (status, cause, words) in [
        (Some("803"), "driver-mismatch", "differ in version"),
        (Some("100"), "gpu-hidden", "CUDA_VISIBLE_DEVICES"),
        (Some("34"), "no-driver", "stub"),
        (None, "driver-failed", "SIGABRT"),
    ] {
        let mut command = sandbox.cyclemap(&[]);
        command
            .env("LD_LIBRARY_PATH", sandbox.path(""))
            .env("CUDA_VISIBLE_DEVICES", "");
        let report = report(command.envs(status.map(|status| ("CU_INIT", status))));
        let driver = capability(&report, "gpu-driver");
        assert_eq!(driver["cause"], cause);
        assert!(
            driver["detail"].as_str().unwrap().contains(words),
            "{driver}"
        );
    }

    let Some(cuda) = support::cuda13() else {
        return;
    };
    let mut command = sandbox.cyclemap(&[]);
    command
        .env("LD_LIBRARY_PATH", sandbox.path(""))
        .env("CU_INIT", "100");
    let report = report(command.env("CYCLEMAP_CUPTI", cuda.join("lib/libcupti.so.13")));
    assert_eq!(
        capability(&report, "cupti")["cause"],
        "cupti-newer-than-driver"
    );
}

#[test]
fn tools_are_run_to_learn_their_versions() {
    let Some((new, old)) = support::cuda13().zip(support::cuda12()) else {
        return;
    };
    let sandbox = Sandbox::default();
    let with = |cupti: std::path::PathBuf, nvdisasm: std::path::PathBuf| {
        let mut command = sandbox.cyclemap(&[]);
        let report = report(
            command
                .env("CYCLEMAP_CUPTI", cupti)
                .env("CYCLEMAP_NVDISASM", nvdisasm),
        );
        ["cupti", "nvdisasm"].map(|name| {
            capability(&report, name)["detail"]
                .as_str()
                .unwrap()
                .to_owned()
        })
    };
    let [cupti, nvdisasm] = with(
        old.join("cuda_cupti/lib/libcupti.so.12"),
        new.join("bin/nvdisasm"),
    );
    assert!(
        cupti.ends_with("for CUDA 12.6") && nvdisasm.contains("of CUDA 13."),
        "{cupti} {nvdisasm}"
    );
    let [cupti, nvdisasm] = with(new.join("lib/libcudart.so.13"), "/bin/true".into());
    assert!(
        cupti.contains("it is not CUPTI") && nvdisasm.contains("not found"),
        "{cupti} {nvdisasm}"
    );
}

#[test]
fn settings_are_read_from_proc_and_sys() {
    let root = Sandbox::default();
    assert_eq!(system::read(&root.path("")), System::default());
    for (path, text) in [
        (".dockerenv", ""),
        (
            "proc/sys/kernel/osrelease",
            "5.15.167.4-microsoft-standard-WSL2\n",
        ),
        ("proc/sys/kernel/perf_event_paranoid", "-1\n"),
        (
            "proc/cpuinfo",
            "model name\t: A CPU\nflags\t\t: fpu hypervisor sse2\n",
        ),
        (
            "proc/self/status",
            "CapEff:\t0000004000000000\nSeccomp:\t2\nSeccomp_filters:\t1\n",
        ),
        ("proc/self/uid_map", "         0          0 4294967295\n"),
        (
            "proc/driver/nvidia/version",
            "NVRM version: NVIDIA UNIX x86_64 Kernel Module  535.54.03  Tue\nGCC version: 11.4.0",
        ),
        (
            "proc/driver/nvidia/params",
            "ModifyDeviceFiles: 1\nRmProfilingAdminOnly: 1\n",
        ),
        ("proc/17/comm", "nv-hostengine\n"),
        ("proc/18/comm", "bash\n"),
        ("sys/bus/pci/devices/gpu/vendor", "0x10de\n"),
        ("sys/bus/pci/devices/gpu/class", "0x030200\n"),
        ("sys/bus/pci/devices/audio/vendor", "0x10de\n"),
        ("sys/bus/pci/devices/audio/class", "0x040300\n"),
    ] {
        fs::create_dir_all(root.path(path).parent().unwrap()).unwrap();
        fs::write(root.path(path), text).unwrap();
    }
    std::os::unix::fs::symlink(
        "../../drivers/nouveau",
        root.path("sys/bus/pci/devices/gpu/driver"),
    )
    .unwrap();
    let expected = System {
        kernel: Some("5.15.167.4-microsoft-standard-WSL2".to_owned()),
        processor: Some("A CPU".to_owned()),
        virtual_machine: true,
        container: true,
        wsl: true,
        seccomp: true,
        may_monitor: true,
        perf_event_paranoid: Some(-1),
        nvidia_pci_drivers: vec![Some("nouveau".to_owned())],
        nvidia_module: Some("535.54.03".to_owned()),
        gpu_counters_admin_only: Some(true),
        counter_holders: vec!["nv-hostengine".to_owned()],
        cuda_visible_devices: None,
    };
    assert_eq!(system::read(&root.path("")), expected);
    // Root in a user namespace has no rights over perf events.
    fs::write(root.path("proc/self/uid_map"), "0 1000 1\n").unwrap();
    assert!(!system::read(&root.path("")).may_monitor);
}

#[test]
fn the_text_for_an_h100_fits_a_terminal() {
    let (probes, mut text) = (crate::diagnosis::h100(), Vec::new());
    let screen = Screen { width: Some(100) };
    cyclemap::views::doctor::text(&mut text, screen, &probes, &diagnose(&probes)).unwrap();
    insta::assert_snapshot!(crate::plain(&text));
}
