//! The command line, on programs that do not use CUDA.

use std::fs;
use std::process::Output;

use cyclemap::recording::RunFolder;
use cyclemap::recording::gpu::LaunchFilter;
use cyclemap::recording::gpu::Settings;
use cyclemap::recording::gpu_counters::{Detail, Request};
use proptest::prelude::*;

use crate::support::{Sandbox, seeded, stderr, stdout, succeed};

fn nvprof(sandbox: &Sandbox, words: &[&str]) -> Output {
    sandbox.cyclemap(&["nvprof"]).args(words).output().unwrap()
}

/// What the agent is asked for: the program copies its own run's folder.
fn request(flags: &[&str]) -> Request {
    let sandbox = Sandbox::default();
    let copy = ["sh", "-c", "cp -r \"${CYCLEMAP_AGENT_SETTINGS%/*}\" run"];
    succeed(sandbox.cyclemap(&["nvprof"]).args(flags).args(copy));
    let mut request = None;
    let folder = &RunFolder::find(&sandbox.path("run")).unwrap()[0];
    let read = folder.read(&mut Vec::new(), |_, settings: Settings| {
        request = settings.options()
    });
    read.unwrap();
    request.unwrap()
}

#[test]
fn lists_of_names_are_taken_as_people_type_them() {
    for flags in [
        &["--metrics", "ipc,gld_efficiency"][..],
        &["--metrics=IPC,Gld_Efficiency"],
        &["-m", "ipc", "-m", "gld_efficiency"],
        &["-m", "ipc, gld_efficiency"],
        &["--metrics", "ipc,", "gld_efficiency"],
        &["--METRICS", "ipc", ",", "gld_efficiency,"],
    ] {
        let names: Vec<_> = request(flags)
            .scopes
            .into_iter()
            .flat_map(|it| it.names)
            .collect();
        assert_eq!(names, ["ipc", "gld_efficiency"], "{flags:?}");
    }
}

#[test]
fn kernels_and_devices_scope_what_comes_after_them() {
    let flags = "-m ipc --devices 0,2 --kernels 1:7:ns::sum:2 -e branch --kernels a::b::c -m all";
    let scopes = request(&flags.split(' ').collect::<Vec<_>>()).scopes;
    assert_eq!(scopes[0].launches, LaunchFilter::default());
    let second = LaunchFilter {
        context: Some(1),
        stream: Some(7),
        kernels: Some("ns::sum".into()),
        invocations: Some("^2$".into()),
        devices: Some(vec![0, 2]),
        ..LaunchFilter::default()
    };
    assert_eq!(scopes[1].launches, second);
    assert_eq!(scopes[2].launches.kernels.as_deref(), Some("a::b::c"));
    assert!(scopes[2].all && scopes[2].names.len() > 150);
    let only_number = &request(&["--kernels", ":::3", "-m", "ipc"]).scopes[0].launches;
    assert_eq!(
        (&only_number.kernels, only_number.invocations.as_deref()),
        (&None, Some("^3$"))
    );
}

#[test]
fn only_what_will_be_printed_is_collected() {
    use Detail::{Each, Off, Totals};
    for (flags, expected) in [
        (&[][..], [Totals, Totals, Totals]),
        (&["--print-gpu-summary"], [Totals, Off, Off]),
        (&["--print-gpu-trace"], [Each, Off, Off]),
        (
            &["--print-api-trace", "--profile-api-trace", "runtime"],
            [Off, Each, Off],
        ),
        (&["--trace", "api"], [Off, Totals, Totals]),
        (&["-o", "saved"], [Each, Each, Each]),
    ] {
        let request = request(flags);
        assert_eq!(
            [request.gpu, request.runtime_calls, request.driver_calls],
            expected,
            "{flags:?}"
        );
    }
}

#[test]
fn a_mistake_gets_the_right_command_and_runs_nothing() {
    for (typed, advice) in [
        (
            "metrics --branch_efficiency ./app",
            "nvprof --metrics branch_efficiency ./app",
        ),
        (
            "--divergent_branch ./app 3",
            "nvprof --events divergent_branch ./app 3",
        ),
        ("-metrics ipc ./app", "nvprof --metrics ipc ./app"),
        ("–metrics=ipc ./app", "nvprof --metrics=ipc ./app"),
        (
            "-m ipc gld_efficiency ./app",
            "nvprof -m ipc,gld_efficiency ./app",
        ),
        ("--metrics --ipc ./app", "nvprof --metrics ipc ./app"),
        (
            "-m ipc, gld_efficency echo",
            "nearest names are gld_efficiency",
        ),
        ("--print-gpu-trac echo", "--print-gpu-trace?"),
        ("-m cf_issued echo", "was removed"),
        ("-u hours echo", "s, ms, us, ns, col or auto"),
        ("--kernels ( -m ipc echo", "not a regular expression"),
        ("--analysis-metrics echo", "cyclemap run"),
        ("--aggregate-mode off echo", "not supported"),
        ("-m ipc --print-api-trace echo", "two runs"),
        (
            "--log-file %q{CYCLEMAP_UNSET} echo",
            "CYCLEMAP_UNSET is not set",
        ),
        ("-o %z echo", "%p, %h"),
        ("--csv", "no program"),
    ] {
        let output = nvprof(&Sandbox::default(), &typed.split(' ').collect::<Vec<_>>());
        assert_eq!(
            (output.status.code(), &*output.stdout),
            (Some(2), &b""[..]),
            "{typed}"
        );
        assert!(
            stderr(&output).contains(advice),
            "{typed}: {}",
            stderr(&output)
        );
    }
}

#[test]
fn a_flag_without_effect_says_so() {
    let said = |flags: &[&str]| stderr(&nvprof(&Sandbox::default(), &[flags, &["true"]].concat()));
    assert!(said(&["--cpu-profiling", "on"]).contains("--cpu-profiling on is not supported"));
    assert!(said(&["-m", "ipc", "--kernels", "k"]).contains("--kernels has no effect"));
    assert!(said(&["-m", "ipc,cf_issued"]).contains("cf_issued was removed"));
    assert!(!said(&["--unified-memory-profiling", "off"]).contains("supported"));
    assert_eq!(said(&["--quiet"]), "");
}

#[test]
fn linked_as_nvprof_it_leaves_the_program_its_arguments_output_and_status() {
    let sandbox = Sandbox::default();
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_cyclemap"), sandbox.path("nvprof")).unwrap();
    let script = [
        "sh",
        "-c",
        "echo \"$@\"; exit 7",
        "sh",
        "--help",
        "--",
        "-m",
    ];
    let output = sandbox
        .command(sandbox.path("nvprof"))
        .args(script)
        .output()
        .unwrap();
    assert_eq!(
        (output.status.code(), stdout(&output).as_str()),
        (Some(7), "--help -- -m\n")
    );
    assert!(stderr(&output).contains("NVPROF is profiling process"));
    assert!(stderr(&output).ends_with("Error: Application returned non-zero code 7\n"));
    assert_eq!(
        nvprof(&sandbox, &["no-such-program"]).status.code(),
        Some(127)
    );
    assert!(stdout(&nvprof(&sandbox, &["--help"])).starts_with("Usage: nvprof"));
}

#[test]
fn file_names_are_filled_in_and_checked_before_the_run() {
    let sandbox = Sandbox::default();
    let mut command = sandbox.cyclemap(&[
        "nvprof",
        "--log-file",
        "%q{RANK}.%p.%%",
        "sh",
        "-c",
        "echo $$",
    ]);
    let output = succeed(command.env("RANK", "3"));
    let pid = stdout(&output).trim().to_owned();
    let log = fs::read_to_string(sandbox.path(&format!("3.{pid}.%"))).unwrap();
    assert!(log.starts_with(&format!("=={pid}== NVPROF")) && output.stderr.is_empty());

    fs::write(sandbox.path("taken"), "mine").unwrap();
    for (flags, advice) in [
        (["-o", "taken"], "add -f"),
        (["--log-file", "no/such"], "cannot write"),
    ] {
        let output = nvprof(&sandbox, &[&flags[..], &["echo", "ran"]].concat());
        assert_eq!(
            (output.status.code(), stdout(&output).as_str()),
            (Some(1), "")
        );
        assert!(stderr(&output).contains(advice), "{}", stderr(&output));
    }
}

#[test]
fn queries_list_names_without_a_program() {
    let listed = |flag| stdout(&nvprof(&Sandbox::default(), &[flag]));
    assert!(listed("--query-metrics").contains(" branch_efficiency:  "));
    assert!(listed("--query-events").contains(" divergent_branch:  "));
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn no_command_line_panics(words in prop::collection::vec(
        "(-m|-e|-u|-o|--kernels|--devices|--log-file|--csv|metrics|ipc|all|[-=,:%q{}é–(1 ]{0,6})", 0..5,
    )) {
        let sandbox = Sandbox::default();
        let output = sandbox.cyclemap(&["nvprof"]).args(&words).arg("./absent").output().unwrap();
        prop_assert!(matches!(output.status.code(), Some(2 | 127)), "{}", stderr(&output));
    }
}
