//! Durations and shares, mostly from an H100's and an H200's recordings of `two_kernels.cu`.

use cyclemap::estimate::{By, Row};
use cyclemap::profile::Detail;
use cyclemap::profile::sass::Op;
use serde_json::Value;

use crate::causes::{holds, merged_from, number, of};
use crate::replay::{analyse, assert_near, replay};
use crate::support::{stdout, succeed};

fn duration(row: &Value) -> f64 {
    number(&row["duration_ns"]["value"])
}

/// `narrow` is 50 launches of a chain of 100,000 FFMAs, which take 4 cycles each at 1.98 GHz.
#[test]
fn a_long_kernel_on_four_sms_comes_first_in_every_grouping() {
    let sandbox = merged_from("narrow-and-wide", &["time", "count"]);
    for by in ["function", "loop", "line", "calling-line"] {
        let rows = sandbox.rows(by);
        let wide = of(&rows, "wide").next().unwrap();
        assert_eq!(rows[0]["function"], "narrow", "{by}");
        assert_near(duration(&rows[0]), 50.0 * 100_000.0 * 4.0 / 1.98, 0.05);
        assert!(number(&rows[0]["time_ns"]["value"]) < number(&wide["time_ns"]["value"]));
    }
    let kernel = duration(&sandbox.rows("function")[0]);
    let instructions = sandbox.rows("instruction");
    assert_near(
        of(&instructions, "narrow").map(duration).sum(),
        kernel,
        1e-9,
    );
    let findings = sandbox.json(&["report"])["findings"].take();
    let kernels = findings.as_array().unwrap().iter().map(|it| &it["kernel"]);
    assert_eq!(Vec::from_iter(kernels.take(2)), ["narrow", "narrow"]);
}

#[test]
fn two_processes_have_half_each_though_each_run_samples_one() {
    const RUNS: [&str; 3] = ["time-1", "time-2", "time-3"];
    let sandbox = merged_from("two-processes", &[&RUNS[..], &["count"]].concat());
    let text = stdout(&succeed(
        &mut sandbox.cyclemap(&["report", "--by=function"]),
    ));
    assert_eq!(text.matches("\n  50%  ").count(), 2, "{text}");
    assert!(!text.contains("runs-differ"), "{text}");
    let together = sandbox.rows("function");
    let mut sampled = Vec::new();
    for run in RUNS {
        let alone = merged_from("two-processes", &[run, "count"]).rows("function");
        assert_near(duration(&alone[0]), duration(&alone[1]), 0.02);
        let seen = Vec::from_iter(alone.iter().filter(|it| !it["time_ns"].is_null()));
        let [seen] = seen[..] else { panic!("{seen:?}") };
        let name = seen["function"].as_str().unwrap();
        let row = of(&together, name).next().unwrap();
        assert!(
            holds(&row["time_ns"], number(&seen["time_ns"]["value"])),
            "{row}"
        );
        assert!(
            number(&row["time_ns"]["low"]) > 0.8 * duration(row),
            "{row}"
        );
        assert_eq!(row["exact"], true);
        sampled.push(name.to_owned());
    }
    assert!(sampled.iter().any(|it| *it != sampled[0]));
}

#[test]
fn a_launch_without_a_cubin_is_matched_with_its_samples_by_name() {
    let Some(replay) = replay() else { return };
    let whole = replay.profile([replay.long_launch(1)]);
    let mut nameless = whole.clone();
    for timing in nameless.runs.values_mut().flat_map(|it| &mut it.gpu_timing) {
        timing.kernels[3].function = None;
    }
    nameless.identify_kernels();
    assert!(nameless == whole);
}

#[test]
fn a_kernel_shares_its_duration_with_the_linked_function_that_it_calls() {
    let Some(replay) = replay() else { return };
    let (caller, callee) = (replay.kernel("ffma", 1), replay.kernel("dfma", 1));
    let mut run = replay.long_launch(1);
    let timing = run.gpu_timing.as_mut().unwrap();
    timing.timeline.clear();
    timing.kernels.retain(|it| it.function != Some(callee.id));
    let both = caller.duration.0 + callee.duration.0;
    let mut launches = timing.kernels.iter_mut();
    let launches = launches.find(|it| it.function == Some(caller.id)).unwrap();
    launches.duration.as_mut().unwrap().0 = 2 * both;
    let mut profile = replay.profile([run]);
    let entry = &mut profile.functions.get_mut(&caller.id).unwrap().instructions[0];
    if let Detail::Sass(sass) = &mut entry.detail {
        sass.op = Op::CallOut;
    }
    let analysis = analyse(&profile);
    let sum = |id, by| {
        analysis
            .rows_of(id, by)
            .iter()
            .map(Row::spent_ns)
            .sum::<f64>()
    };
    assert_eq!(sum(caller.id, By::Function), 2.0 * both as f64);
    for kernel in [caller, callee] {
        assert_near(
            sum(kernel.id, By::Line),
            2.0 * kernel.duration.as_f64(),
            0.02,
        );
    }
    let kernels = analysis.gpu.kernels();
    let traced = kernels.iter().map(|it| it.duration_ns.unwrap().value);
    assert_near(
        Row::total_ns(&analysis.rows(By::Function)),
        traced.sum(),
        1e-9,
    );
}
