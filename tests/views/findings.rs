//! Findings in a kernel whose unrolled loop makes uncoalesced loads, as if it were a library's.

use cyclemap::profile::gpu::{Origin, Period};
use cyclemap::profile::{Profile, StackFrame};
use serde_json::Value;

use crate::profiles::{GPU_CALIBRATED, altered, path};
use crate::support::{Sandbox, stdout, succeed};

/// Those of `add_rows`, and the report's text.
fn findings(alter: impl FnOnce(&mut Profile)) -> (Vec<Value>, String) {
    let sandbox = Sandbox::default();
    let file = altered(&sandbox, GPU_CALIBRATED, alter);
    let report = sandbox.json(&["report", &file]);
    let mut found = report["findings"].as_array().unwrap().clone();
    found.retain(|it| it["function"].as_str().unwrap().starts_with("add_rows"));
    let text = stdout(&succeed(&mut sandbox.cyclemap(&["report", &file])));
    (found, text)
}

fn remove_lines(profile: &mut Profile) {
    (profile.functions.values_mut()).for_each(|it| it.frames.clear());
}

fn launch_from(operator: &str, profile: &mut Profile) {
    for run in profile.runs.values_mut() {
        let stack = run.stacks.push(None, StackFrame::Operator(operator.into()));
        for kernel in run.gpu_timing.iter_mut().flat_map(|it| &mut it.kernels) {
            kernel.origins = vec![Origin {
                period: Period(0),
                lines: None,
                stack: Some(stack),
                launches: kernel.launches,
                duration: kernel.duration.unwrap(),
            }];
        }
    }
}

#[test]
fn waste_that_fills_the_l1_cache_is_no_repeated_load() {
    let (found, text) = findings(|_| ());
    assert!(text.contains("L1 and shared memory 96%"), "{text}");
    let kinds = Vec::from_iter(found.iter().map(|it| &it["kind"]));
    assert_eq!(kinds, ["uncoalesced"]);
}

#[test]
fn nor_is_it_a_limit_if_it_was_not_counted() {
    let (found, text) = findings(|profile| profile.runs.retain(|_, it| it.gpu_counts.is_none()));
    assert!(text.contains("busiest: L1 and shared memory 96%"), "{text}");
    assert!(found.iter().all(|it| it["kind"] != "repeated_loads"));
}

#[test]
fn unrolled_accesses_without_lines_are_one_finding_with_the_whole_gain() {
    let gain = |found: &[Value]| found[0]["gain_ns"]["value"].as_f64().unwrap();
    let ((with_lines, _), (found, _)) = (findings(|_| ()), findings(remove_lines));
    assert_eq!(found.len(), 1, "{found:?}");
    assert_eq!(found[0]["kind"], "uncoalesced");
    assert_eq!(found[0]["is_spread"], true);
    assert!((gain(&found) / gain(&with_lines) - 1.0).abs() < 0.01);
}

#[test]
fn a_finding_in_a_librarys_kernel_speaks_to_its_caller() {
    let text_under = |operator, name: &str| {
        let alter = |profile: &mut Profile| {
            remove_lines(profile);
            launch_from(operator, profile);
            (profile.functions.values_mut()).for_each(|it| it.name = Some(name.into()));
        };
        findings(alter).1
    };
    for (operator, name, words) in [
        (
            "aten::mm",
            "cutlass_75_gemm",
            "finding: aten::mm launches cutlass_75_gemm: 32 sectors",
        ),
        (
            "jit(step)/dot",
            "cutlass_75_gemm",
            "Pad the tensors' sizes to multiples of 8",
        ),
        (
            "aten::mm",
            "cublasLt::splitKreduce_kernel",
            "Pad the tensors' sizes to multiples of 8",
        ),
        (
            "aten::add",
            "elementwise_kernel",
            "Keep the operator's tensors contiguous",
        ),
        (
            "aten::nll_loss",
            "scatter",
            "Have torch.compile fuse it, or write a kernel and have",
        ),
        (
            "mine::add_rows",
            "capturing_rows",
            "Have neighbouring threads",
        ),
    ] {
        let text = text_under(operator, name);
        assert!(text.contains(words), "{text}");
    }
}

/// `fill` starts 524,288 blocks in 316 µs, whatever its instructions do.
#[test]
fn a_kernel_that_is_bound_by_starting_blocks_gets_no_other_finding() {
    let report = Sandbox::default().json(&["report", &path(GPU_CALIBRATED), "--filter", "fill"]);
    let found = report["findings"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(found.iter().map(|it| &it["kind"])),
        ["brief_blocks"]
    );
}

/// Two of those use a whole sector between them, as in a vectorised copy.
#[test]
fn loads_of_16_bytes_that_take_half_a_sector_are_not_waited_for_twice() {
    for (ideal_sectors, is_found) in [(8, true), (16, false)] {
        let sandbox = Sandbox::default();
        let file = altered(&sandbox, GPU_CALIBRATED, |profile| {
            // The L1 cache's load would be a reason of its own.
            profile.runs.retain(|_, it| it.gpu_counters.is_none());
            let counts = profile.runs.values_mut().flat_map(|it| &mut it.gpu_counts);
            for it in counts.flat_map(|it| it.instructions.values_mut()) {
                if it.sectors > it.ideal_sectors {
                    it.ideal_sectors = ideal_sectors * it.warps;
                }
            }
        });
        let report = sandbox.json(&["report", &file]);
        let mut found = report["findings"].as_array().unwrap().iter();
        assert_eq!(found.any(|it| it["kind"] == "uncoalesced"), is_found);
    }
}
