//! The built-in loops, and how they are judged.

use cyclemap::collect::selftest::gpu_loops;
use cyclemap::estimate::Estimate;
use cyclemap::estimate::selftest::Verdict;
use serde_json::Value;

use crate::support::{self, Sandbox, stdout, succeed};

#[test]
fn a_figure_is_judged_by_its_interval_and_its_count() {
    let judge = |low, high, miscounted| {
        let value = f64::midpoint(low, high);
        Verdict::of(
            Some(Estimate {
                low,
                high,
                ..Estimate::exact(value)
            }),
            100.0,
            miscounted,
        )
    };
    assert_eq!(judge(99.0, 104.0, false), Verdict::Holds);
    assert_eq!(judge(105.0, 107.0, false), Verdict::Near);
    assert_eq!(judge(111.0, 113.0, false), Verdict::Wrong);
    assert_eq!(judge(80.0, 89.0, false), Verdict::Wrong);
    assert_eq!(judge(99.0, 104.0, true), Verdict::Wrong);
    assert_eq!(Verdict::of(None, 100.0, false), Verdict::NotMeasured);
}

/// How close the cycles come depends on the machine's load, and is not tested.
#[test]
fn every_cpu_loop_is_found_and_counted_exactly_without_a_compiler() {
    if !crate::watch::has_perf_events() {
        return;
    }
    let sandbox = Sandbox::default();
    let mut command = sandbox.cyclemap(&["selftest", "--runs", "1", "--format", "json"]);
    command.env("PATH", "").env("CUDA_VISIBLE_DEVICES", "");
    let output = command.output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["passed"], output.status.success());
    let cases = report["devices"][0]["cases"].as_array().unwrap();
    assert_eq!(cases.len(), 16);
    for case in cases {
        assert_eq!(case["exact"], true, "{case}");
        assert_eq!(case["measured_executions"], case["true_executions"]);
        assert!(case["measured_cycles"]["high"].is_number(), "{case}");
    }
    assert!(report["devices"][1]["skipped"].is_string());
}

#[test]
fn testing_nothing_is_no_pass() {
    let sandbox = Sandbox::default();
    let mut command = sandbox.cyclemap(&["selftest", "--device", "gpu"]);
    let output = command.env("CUDA_VISIBLE_DEVICES", "").output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(stdout(&output).starts_with("GPU: skipped: "));
}

/// The truth is per link, so the compiler must neither drop links nor add to their line.
#[test]
fn each_gpu_chain_compiles_to_its_64_instructions() {
    let Some(cuda) = support::cuda13() else {
        return;
    };
    let sandbox = Sandbox::default();
    std::fs::write(sandbox.path("loops.ptx"), gpu_loops::ptx()).unwrap();
    let run = |tool: &str, arguments: &[&str]| {
        let mut command = sandbox.command(cuda.join("bin").join(tool));
        stdout(&succeed(command.args(arguments)))
    };
    for chip in ["sm_75", "sm_90", "sm_120"] {
        run(
            "ptxas",
            &["-lineinfo", "-arch", chip, "loops.ptx", "-o", "loops"],
        );
        let listing = run("nvdisasm", &["-c", "-g", "loops"]);
        for (kernel, opcode) in [
            ("ffma", "FFMA"),
            ("dfma", "DFMA"),
            ("ex2", "MUFU.EX2"),
            ("shared_load", "LDS"),
            ("l1_load", "LDG"),
            ("l2_load", "LDG"),
            ("awaited_load", "LDG"),
        ] {
            let chain = on_the_chains_line(&listing, kernel);
            assert_eq!(chain.len(), 64, "{chip} {kernel}: {chain:#?}");
            assert!(chain.iter().all(|text| text.contains(opcode)), "{chain:#?}");
        }
    }
}

fn on_the_chains_line<'a>(listing: &'a str, kernel: &str) -> Vec<&'a str> {
    let (_, code) = listing.split_once(&format!("\n.text.{kernel}:")).unwrap();
    let code = code.split("\n.text.").next().unwrap();
    let stretches = code.split("//## File \"selftest\", line ");
    let own = stretches.filter_map(|stretch| stretch.strip_prefix("2\n"));
    let lines = own.flat_map(str::lines);
    // Where a chip has few double-precision units, padding is part of a link.
    let is_work = |line: &&str| line.ends_with(';') && !line.contains("NOP");
    lines.filter(is_work).collect()
}
