//! Which CUPTI is taken, among real releases.

use std::fs;
use std::process::Command;

use crate::support::{self, Sandbox, stdout, succeed};

const LIBRARY: &str = "nvidia/cu13/lib/libcupti.so.13";

fn said(command: &mut Command) -> String {
    stdout(&succeed(command.args(["--format", "json"])))
}

/// Makes `libcuda.so.1` a driver for CUDA 12.4, or else a file that cannot be loaded.
fn with_driver(sandbox: &Sandbox, is_present: bool, arguments: &[&str]) -> Command {
    let driver = sandbox.path("libcuda.so.1");
    if is_present {
        let source = "tests/machine/programs/broken_driver.c";
        let built = sandbox.compile("gcc", source, &["-shared", "-fPIC"]);
        fs::rename(built, driver).unwrap();
    } else {
        fs::write(driver, "").unwrap();
    }
    let mut command = sandbox.cyclemap(arguments);
    command.env("LD_LIBRARY_PATH", sandbox.path(""));
    command.env("CU_INIT", "100");
    command
}

#[test]
fn releases_that_need_a_driver_are_passed_over_without_one() {
    let sandbox = Sandbox::default();
    for release in ["cupti13.2", "cuda13.5"] {
        let Some((new, old)) = support::test_tool(release).zip(support::cuda13()) else {
            return;
        };
        for command in [&["doctor"][..], &["metrics", "ipc", "--chip", "GH100"]] {
            let mut command = with_driver(&sandbox, false, command);
            let text = said(command.env("CYCLEMAP_CUPTI", new.join(LIBRARY)));
            assert!(text.contains("only with NVIDIA's driver"), "{text}");
            assert!(
                text.contains("pip install 'nvidia-cuda-cupti<13.2'"),
                "{text}"
            );
        }
        let folders = [
            sandbox.path(""),
            new.join("nvidia/cu13/lib"),
            old.join("lib"),
        ];
        let mut metrics = with_driver(&sandbox, false, &["metrics", "ipc", "--chip", "GH100"]);
        let text = said(metrics.env("LD_LIBRARY_PATH", std::env::join_paths(folders).unwrap()));
        assert!(text.contains("\"without_cupti\": null"), "{text}");
    }
}

#[test]
fn a_release_newer_than_the_driver_is_refused_under_any_name() {
    let Some((new, old)) = support::test_tool("cupti13.2").zip(support::cuda13()) else {
        return;
    };
    let sandbox = Sandbox::default();
    for (name, library) in [
        ("libcupti.so.2026.1.0", new.join(LIBRARY)),
        ("libcupti-1a2b3c.so", new.join(LIBRARY)),
        ("libcupti.so", old.join("lib/libcupti.so.13")),
    ] {
        std::os::unix::fs::symlink(library, sandbox.path(name)).unwrap();
        let mut doctor = with_driver(&sandbox, true, &["doctor"]);
        let text = said(doctor.env("CYCLEMAP_CUPTI", sandbox.path(name)));
        assert!(
            text.contains("it is for CUDA 13, and the driver for CUDA 12"),
            "{text}"
        );
        assert!(text.contains("cupti-newer-than-driver"), "{text}");
    }
}

#[test]
fn the_variable_outranks_a_cupti_that_the_program_loaded() {
    let Some((new, old)) = support::cuda13().zip(support::cuda12()) else {
        return;
    };
    let sandbox = Sandbox::default();
    let source = "tests/machine/programs/two_cuptis.c";
    let framework = sandbox.compile("gcc", source, &["-shared", "-fPIC"]);
    for (named, release) in [
        (None, "12.6"),
        (Some(new.join("lib/libcupti.so.13")), "13.0"),
    ] {
        let mut doctor = with_driver(&sandbox, false, &["doctor"]);
        doctor.env("LD_PRELOAD", &framework);
        doctor.env("OWN_CUPTI", old.join("cuda_cupti/lib/libcupti.so.12"));
        let text = said(doctor.env("CYCLEMAP_CUPTI", named.unwrap_or_default()));
        assert!(text.contains(&format!(", for CUDA {release}")), "{text}");
    }
}
