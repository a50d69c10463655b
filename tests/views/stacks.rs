//! Frames that are not machine code reach every view of stacks.

use cyclemap::profile::{Profile, StackFrame, StackId, StackTable};
use serde_json::Value;

use crate::exports::{export, number};
use crate::profiles::{CPU, altered, assert_close, reported};
use crate::support::{Sandbox, have, stdout, succeed};

/// Puts every stack inside a line of Python, and that inside a range.
fn interpret(profile: &mut Profile) {
    for run in profile.runs.values_mut() {
        let mut stacks = StackTable::default();
        let line = StackFrame::Interpreted {
            function: "train".into(),
            file: "model.py".into(),
            line: 7,
        };
        let range = stacks.of_ranges(&["epoch"]);
        let root = stacks.push(range, line);
        let samples = run.cpu_timing.iter_mut().flat_map(|it| &mut it.samples);
        for samples in samples {
            let frames = Vec::from_iter(run.stacks.frames(samples.caller).cloned());
            let push = |caller: StackId, frame| stacks.push(Some(caller), frame);
            samples.caller = Some(frames.into_iter().rfold(root, push));
        }
        run.stacks = stacks;
    }
}

#[test]
fn interpreted_frames_and_ranges_hold_the_time_beneath_them() {
    let sandbox = Sandbox::default();
    let file = altered(&sandbox, CPU, interpret);
    let plain = crate::profiles::path(CPU);
    let rows = |file| sandbox.json(&["report", file, "--by", "line"])["rows"].take();
    assert_eq!(rows(&file), rows(&plain));
    let total = reported(&sandbox, &file, "cpu", "/time_ns/value");

    let callers = sandbox.json(&["report", &file, "--callers", "^train$"]);
    let train = &callers["functions"][0];
    assert_eq!(train["module"], "model.py");
    assert_eq!(train["relatives"][0]["function"], "epoch");
    assert_close(train["inclusive_ns"]["value"].as_f64().unwrap(), total);

    export(&sandbox, &file, "perfetto", "trace");
    let trace = std::fs::read(sandbox.path("trace")).unwrap();
    let trace: Value = serde_json::from_slice(&trace).unwrap();
    let events = trace["traceEvents"].as_array().unwrap().iter();
    let opened = events.filter(|it| it["ph"] == "B").map(|it| &it["name"]);
    assert_eq!(Vec::from_iter(opened.take(3)), ["all", "epoch", "train"]);

    if have(&["go"]) {
        export(&sandbox, &file, "pprof", "out");
        let flags = ["tool", "pprof", "-top", "-lines", "-unit=ns", "out"];
        let top = stdout(&succeed(sandbox.command("go").args(flags)));
        assert_close(number(&top, "train model.py:7", 1), total);
    }
}
