//! An H100's recordings of `queueing.cu`. Like those of `causes.cu`, they hold its line numbers.
//! They are older than its `special_queue`, which only the hardware tests check.

use std::fs;

use serde_json::Value;

use crate::causes::{merged_from, number, of};
use crate::replay::assert_near;
use crate::support::repository;

fn tagged(tag: &str, kernel: &str) -> u64 {
    let source = fs::read_to_string(repository("tests/gpu_costs/programs/queueing.cu")).unwrap();
    let mut lines = source.lines().zip(1..);
    let ending = format!("// {tag}: {kernel}");
    lines.find(|it| it.0.ends_with(&ending)).unwrap().1
}

fn line<'r>(rows: &'r [Value], tag: &str, kernel: &'r str) -> &'r Value {
    let line = tagged(tag, kernel);
    of(rows, kernel).find(|row| row["line"] == line).unwrap()
}

fn share(rows: &[Value], tag: &str, kernel: &str) -> f64 {
    let all: f64 = of(rows, kernel).map(|it| number(&it["samples"])).sum();
    number(&line(rows, tag, kernel)["samples"]) / all
}

#[test]
fn a_barriers_wait_is_its_own_however_far_the_warp_gets() {
    for passes in [&["time", "count"][..], &["time"]] {
        let rows = merged_from("queueing", passes).rows("line");
        assert!(share(&rows, "cause", "late_barrier") > 0.8);
        assert!(share(&rows, "victim", "late_barrier") < 0.03);
        let branch = line(&rows, "victim", "late_barrier");
        assert!(branch["stalls"]["barrier"].is_null(), "{branch}");
        assert!(
            number(&branch["waited_cycles"]["value"]) > 500.0,
            "{branch}"
        );
    }
}

/// The causes make 32 of 36 wavefronts, and 32 of 36 sectors.
#[test]
fn queueing_goes_to_the_accesses_that_fill_the_queue() {
    let rows = merged_from("queueing", &["time", "count"]).rows("line");
    for (kernel, traffic) in [("shared_queue", 32.0 / 36.0), ("global_queue", 32.0 / 36.0)] {
        let [cause, victim] = ["cause", "victim"].map(|tag| share(&rows, tag, kernel));
        assert_near(cause / (cause + victim), traffic, 0.04);
    }
}

#[test]
fn texture_fetches_that_run_equally_often_share_their_queue_evenly() {
    let rows = merged_from("queueing", &["time", "count"]).rows("instruction");
    let stalls = of(&rows, "texture_queue").map(|it| &it["stalls"]["tex_throttle"]);
    let mut cycles = Vec::from_iter(stalls.filter_map(Value::as_f64));
    cycles.sort_by(f64::total_cmp);
    assert!(cycles.len() >= 30, "{cycles:?}");
    assert!(cycles[cycles.len() - 1] < 1.5 * cycles[0], "{cycles:?}");
}

#[test]
fn the_finding_is_on_the_wasteful_line_and_not_on_those_behind_it() {
    let sandbox = merged_from("queueing", &["time", "count"]);
    let (report, rows) = (sandbox.json(&["report"]), sandbox.rows("line"));
    for (kernel, kind) in [
        ("outer_product", "bank_conflicts"),
        ("shared_queue", "bank_conflicts"),
        ("global_queue", "uncoalesced"),
    ] {
        let on = |tag| {
            let (all, line) = (report["findings"].as_array().unwrap(), tagged(tag, kernel));
            let own = all
                .iter()
                .filter(|it| it["kernel"] == kernel && it["line"] == line);
            Vec::from_iter(own.map(|it| it["kind"].as_str().unwrap()))
        };
        assert_eq!(
            (on("cause"), on("victim")),
            (vec![kind], vec![]),
            "{kernel}"
        );
        assert!(share(&rows, "cause", kernel) > 1.3 * share(&rows, "victim", kernel));
    }
}
