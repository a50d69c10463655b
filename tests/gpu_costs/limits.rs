//! An H100's recordings of `limits.cu` and of `triton_matmul.py pointers`. The fixtures hold their
//! line numbers, so a change that moves lines in those files needs new recordings.

use serde_json::Value;

use crate::causes::{merged_from, number, of};
use crate::replay::assert_near;
use crate::support::{Sandbox, stdout, succeed};

const ALL: [&str; 3] = ["time", "count", "calibrate"];

fn is_named(name: &Value, kernel: &str) -> bool {
    name.as_str().unwrap().split('(').next() == Some(kernel)
}

fn kernel<'r>(report: &'r Value, name: &str) -> &'r Value {
    let mut kernels = report["kernels"].as_array().unwrap().iter();
    kernels.find(|it| is_named(&it["name"], name)).unwrap()
}

fn findings<'r>(report: &'r Value, kernel: &str) -> Vec<&'r Value> {
    let all = report["findings"].as_array().unwrap().iter();
    all.filter(|it| is_named(&it["function"], kernel)).collect()
}

fn duration(kernel: &Value) -> f64 {
    number(&kernel["duration_ns"]["value"])
}

fn per_second(kernel: &Value, each_launch: f64) -> f64 {
    each_launch * number(&kernel["launches"]) / duration(kernel) * 1e9
}

fn text(sandbox: &Sandbox, arguments: &[&str]) -> String {
    stdout(&succeed(&mut sandbox.cyclemap(arguments)))
}

/// The peaks are those of NVIDIA's data sheet, and the work is the program's.
#[test]
fn a_kernel_at_its_limit_is_told_so_and_gets_no_advice() {
    for passes in [&ALL[..], &["time", "calibrate"]] {
        let sandbox = merged_from("limits", passes);
        let report = sandbox.json(&["report"]);
        let flops = |blocks: f64| blocks * 256.0 * 512.0 * 8.0 * 2.0;
        for (name, unit, rate, each_launch, peak) in [
            (
                "saturating_copy",
                "dram",
                "bytes",
                f64::from(1 << 28),
                3.35e12,
            ),
            ("fp32_peak", "fp32", "flops", flops(4224.0), 67e12),
            ("fp64_peak", "fp64", "flops", flops(2112.0), 33.5e12),
        ] {
            let it = kernel(&report, name);
            assert_eq!(
                (&it["limit"]["unit"], &it["at_limit"]),
                (&unit.into(), &true.into()),
                "{it}"
            );
            let achieved = per_second(it, each_launch);
            assert_near(number(&it[rate]["per_second"]), achieved, 0.05);
            assert_near(number(&it[rate]["peak_per_second"]), peak, 0.02);
            assert_near(
                number(&it["limit"]["percent"]),
                100.0 * achieved / peak,
                0.05,
            );
            assert_eq!(findings(&report, name), Vec::<&Value>::new());
        }
        let text = text(&sandbox, &["report", "--filter", "saturating|chase"]);
        for words in [
            "at its limit: DRAM 88% of peak",
            "2.95 TB/s",
            "bound by latency",
        ] {
            assert!(text.contains(words), "{text}");
        }
    }
}

/// A third of its samples reach it. The hardware's counter has its SMs 96% active.
#[test]
fn warps_that_wait_for_their_first_instruction_are_no_idle_sms() {
    for (passes, is_measured) in [(&ALL[..], true), (&["time"], false)] {
        let report = merged_from("limits", passes).json(&["report"]);
        let it = kernel(&report, "fp32_peak");
        let idle = |end: &str| number(&it["idle_ns"][end]) / duration(it);
        assert!(idle("low") <= 0.04, "{it}");
        assert_eq!(idle("value") < 0.06, is_measured, "{it}");
        let all = [
            findings(&report, "fp32_peak"),
            findings(&report, "division"),
        ];
        assert!(all.concat().iter().all(|it| it["kind"] != "idle_sms"));
        let small = kernel(&report, "few_blocks");
        assert!(number(&small["idle_ns"]["low"]) > 0.8 * duration(small));
    }
}

#[test]
fn the_first_finding_names_the_fault_and_its_gain_holds_that_of_the_fix() {
    let report = merged_from("limits", &ALL).json(&["report"]);
    for (name, kind, line) in [
        ("double_literal", "double_precision", Some(35)),
        ("division", "slow_arithmetic", Some(44)),
        ("one_counter", "contended_atomic", Some(54)),
        ("tiny_blocks", "small_blocks", None),
        ("few_blocks", "small_grid", None),
        ("strided", "uncoalesced", Some(76)),
    ] {
        let (first, fixed) = (findings(&report, name)[0], format!("{name}_fixed"));
        assert_eq!(
            (first["kind"].as_str(), first["line"].as_u64()),
            (Some(kind), line)
        );
        assert_eq!(first["device"], "gpu");
        assert!(first["advice"].as_str().unwrap().ends_with('.'));
        let saved = duration(kernel(&report, name)) - duration(kernel(&report, &fixed));
        assert_near(number(&first["gain_ns"]["value"]), saved, 0.25);
        assert!(
            findings(&report, &fixed)
                .iter()
                .all(|it| it["kind"] != kind),
            "{fixed}"
        );
    }
}

#[test]
fn a_stall_that_another_finding_accounts_for_is_none() {
    let report = merged_from("causes", &ALL).json(&["report"]);
    for (name, kind) in [("spills", "local_memory"), ("divergent", "divergence")] {
        let kinds = Vec::from_iter(findings(&report, name).into_iter().map(|it| &it["kind"]));
        assert!(
            kinds.contains(&&kind.into()) && !kinds.contains(&&"stall".into()),
            "{kinds:?}"
        );
    }
}

#[test]
fn findings_rank_by_a_gain_that_cannot_pass_the_next_limit() {
    let report = merged_from("limits", &ALL).json(&["report"]);
    let all = report["findings"].as_array().unwrap().iter();
    let gains = Vec::from_iter(all.map(|it| number(&it["gain_ns"]["value"])));
    assert!(
        gains.len() > 6 && gains.is_sorted_by(|a, b| a >= b),
        "{gains:?}"
    );
    for name in ["strided", "strided_fixed", "tiny_blocks", "double_literal"] {
        let it = kernel(&report, name);
        let most = duration(it) * (1.0 - number(&it["dram_percent"]) / 100.0);
        assert!(
            number(&findings(&report, name)[0]["gain_ns"]["high"]) <= most * 1.001,
            "{name}"
        );
    }
}

#[test]
fn a_limit_needs_the_memories_counters_and_no_samples() {
    let older = merged_from("causes", &ALL).json(&["report"]);
    let it = kernel(&older, "strided");
    assert!(it["limit"].is_null() && it["latency_bound"].is_null());
    assert!(number(&it["dram_percent"]) > 0.0 && number(&it["compute_percent"]) > 0.0);
    let unsampled = merged_from("limits", &ALL[1..]).json(&["report"]);
    let it = kernel(&unsampled, "fp64_peak");
    assert_eq!(it["limit"]["unit"], "fp64");
    assert_eq!(it["compute_percent"], it["limit"]["percent"]);
}

#[test]
fn annotate_gives_a_kernels_own_findings() {
    let text = text(
        &merged_from("limits", &ALL),
        &["annotate", "--filter", "^strided\\("],
    );
    assert!(
        text.contains("finding: limits.cu:76 in strided: 32 sectors"),
        "{text}"
    );
    assert!(
        text.contains("That would save about") && !text.contains("few_blocks"),
        "{text}"
    );
}

#[test]
fn a_triton_pipelines_waits_belong_to_its_loads_and_its_product() {
    let sandbox = merged_from("triton", &["time", "calibrate"]);
    let (report, rows) = (sandbox.json(&["report"]), sandbox.rows("instruction"));
    for (name, the_loop, the_product, most) in
        [("matmul", 22, 25, 0.07), ("pointers", 49, 52, 0.035)]
    {
        let share = |is_meant: &dyn Fn(&Value) -> bool| {
            let meant = of(&rows, name).filter(|it| is_meant(it));
            let ns: f64 = meant.map(|it| number(&it["duration_ns"]["value"])).sum();
            ns / duration(kernel(&report, name))
        };
        assert!(share(&|it| it["line"] == the_loop) < most, "{name}");
        assert_eq!(kernel(&report, name)["limit"]["unit"], "tensor");
        let advice = findings(&report, name)[0]["advice"].as_str().unwrap();
        assert!(advice.contains("more stages"), "{advice}");
        // A loaded machine may run out of the time for disassembly.
        if of(&rows, name).all(|it| it["text"].is_string()) {
            let is = |it: &Value, op| it["text"].as_str().unwrap().contains(op);
            assert_eq!(
                share(&|it| is(it, "HGMMA") && it["line"] != the_product),
                0.0
            );
            assert!(name == "matmul" || share(&|it| is(it, "BAR.SYNC")) < 0.04);
            let achieved = per_second(kernel(&report, name), 2.0 * 2048f64.powi(3));
            assert_near(
                number(&kernel(&report, name)["flops"]["per_second"]),
                achieved,
                0.1,
            );
        }
    }
}
