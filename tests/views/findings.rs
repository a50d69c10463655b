//! Findings in a kernel whose unrolled loop makes uncoalesced loads, as if it were a library's.

use cyclemap::profile::gpu::{Origin, Period};
use cyclemap::profile::{Profile, StackFrame};
use serde_json::Value;

use crate::profiles::{GPU_CALIBRATED, altered};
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
fn unrolled_accesses_without_lines_are_one_finding_with_the_whole_gain() {
    let gain = |found: &[Value]| found[0]["gain_ns"]["value"].as_f64().unwrap();
    let ((with_lines, _), (found, _)) = (findings(|_| ()), findings(remove_lines));
    assert_eq!(found.len(), 1, "{found:?}");
    assert_eq!(found[0]["kind"], "uncoalesced");
    assert_eq!(found[0]["is_spread"], true);
    assert!((gain(&found) / gain(&with_lines) - 1.0).abs() < 0.01);
}

#[test]
fn a_finding_in_pytorchs_kernel_speaks_to_its_caller() {
    let text_under = |operator| {
        let alter = |it: &mut Profile| {
            remove_lines(it);
            launch_from(operator, it);
        };
        findings(alter).1
    };
    let text = text_under("aten::mm");
    for words in [
        "finding: aten::mm launches add_rows: 32 sectors",
        "pad their sizes to multiples of 8",
        "Try torch.compile, or a kernel of your own: make fewer",
    ] {
        assert!(text.contains(words), "{text}");
    }
    let text = text_under("mine::add_rows");
    assert!(text.contains("Have neighbouring threads"), "{text}");
}
