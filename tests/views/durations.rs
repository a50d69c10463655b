//! Every view ranks kernels by their durations, whatever was sampled of them.
//!
//! In the fixture, `fill` has a tenth of the duration and of the samples. Here it is made to take
//! four times as long as `add_rows`, as if it had the same work and fewer SMs.

use cyclemap::profile::Profile;
use serde_json::Value;

use crate::exports::{duckdb, export, number};
use crate::profiles::{self, GPU, altered, assert_close};
use crate::support::{Sandbox, have, stdout, succeed};

const FILL: &str = "fill(float*)";
const SHARE: f64 = 0.8;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Seen {
    Sampled,
    Unsampled,
    NoCubin,
}

fn lengthen(profile: &mut Profile, seen: Seen) {
    let mut functions = profile.functions.iter();
    let id = *functions.find(|it| it.1.label() == FILL).unwrap().0;
    for run in profile.runs.values_mut() {
        if let Some(timing) = &mut run.gpu_timing {
            let (mut fill, other): (Vec<_>, Vec<_>) =
                timing.kernels.iter_mut().partition(|it| it.name == FILL);
            let mut duration = other[0].duration.unwrap();
            duration.0 *= 4;
            fill[0].duration = Some(duration);
            match seen {
                Seen::Sampled => continue,
                Seen::Unsampled => fill[0].unsampled = duration,
                Seen::NoCubin => fill[0].function = None,
            }
            for window in &mut timing.windows {
                window.samples.retain(|it| it.site.function != id);
            }
        }
        if let (Some(counts), Seen::NoCubin) = (&mut run.gpu_counts, seen) {
            counts.kernels.retain(|it| it.name != FILL);
            counts.instructions.retain(|site, _| site.function != id);
        }
    }
    if seen == Seen::NoCubin {
        profile.functions.remove(&id);
    }
}

/// Calls `check` with each kind of profile, and the duration of `fill` in it.
fn for_each_kind(check: impl Fn(&Sandbox, &str, Seen, f64)) {
    for seen in [Seen::Sampled, Seen::Unsampled, Seen::NoCubin] {
        let (sandbox, original) = (Sandbox::default(), profiles::load(GPU));
        let file = altered(&sandbox, GPU, |profile| lengthen(profile, seen));
        let kernels = original.runs.values().flat_map(|it| &it.gpu_timing);
        let other = kernels
            .flat_map(|it| &it.kernels)
            .filter(|it| it.name != FILL);
        let ns = Vec::from_iter(other.map(|it| it.duration.unwrap().as_f64()));
        check(
            &sandbox,
            &file,
            seen,
            4.0 * ns.iter().sum::<f64>() / ns.len() as f64,
        );
    }
}

fn text(sandbox: &Sandbox, words: &[&str]) -> String {
    stdout(&succeed(&mut sandbox.cyclemap(words)))
}

fn value(estimate: &Value) -> f64 {
    estimate["value"].as_f64().unwrap_or(0.0)
}

#[test]
fn reports_put_the_longest_kernel_first_and_take_shares_of_all_durations() {
    for_each_kind(|sandbox, file, seen, ns| {
        let row = sandbox.json(&["report", file])["rows"][0].take();
        assert_eq!(row["function"], FILL, "{seen:?}");
        assert_close(value(&row["duration_ns"]), ns);
        assert_eq!(row["time_ns"].is_null(), seen != Seen::Sampled);
        assert!(value(&row["time_ns"]) < ns / 10.0);

        for flags in [&[][..], &["--by", "function"]] {
            let report = text(sandbox, &[&["report", file], flags].concat());
            let shares = report.lines().filter_map(|it| it.trim().split_once("%  "));
            let shares =
                Vec::from_iter(shares.filter(|it| it.1.contains("float*)")).map(|it| it.0));
            assert_eq!(shares, ["80", "20"], "{report}");
        }
        let csv = text(sandbox, &["report", file, "--format=csv"]);
        let mut cells = csv.lines().map(|line| line.split(','));
        let mut first = cells.next().unwrap().zip(cells.next().unwrap());
        let duration = first.find(|it| it.0 == "duration_ns").unwrap().1;
        assert_close(duration.parse().unwrap(), ns);
    });
}

#[test]
fn lines_and_instructions_divide_a_duration_or_the_report_says_what_is_left_out() {
    for_each_kind(|sandbox, file, seen, ns| {
        for by in ["line", "instruction"] {
            let report = sandbox.json(&["report", file, "--by", by]);
            let rows = report["rows"].as_array().unwrap();
            let duration = |row: &Value| value(&row["duration_ns"]);
            assert!(rows.is_sorted_by(|a, b| duration(a) >= duration(b)));
            let all = ns / SHARE - if seen == Seen::Sampled { 0.0 } else { ns };
            assert_close(rows.iter().map(duration).sum(), all);
        }
        let lines = text(sandbox, &["report", file, "--by=line"]);
        let sum = lines
            .lines()
            .find(|it| it.contains("rows.cu:15  "))
            .unwrap();
        assert!(sum.trim().starts_with("20%"), "{lines}");
        let note = "80% of the duration is in 1 kernel without samples, such as fill";
        assert_eq!(lines.contains(note), seen != Seen::Sampled, "{lines}");
        let findings = sandbox.json(&["report", file])["findings"].take();
        assert_eq!(findings[0]["kernel"] == FILL, seen == Seen::Sampled);
    });
}

#[test]
fn annotate_starts_with_the_longest_kernel_and_its_shares_add_up() {
    for_each_kind(|sandbox, file, seen, _| {
        if seen != Seen::NoCubin {
            let listing = text(sandbox, &["annotate", file, "--source", "--top=1"]);
            assert!(listing.starts_with(FILL), "{listing}");
            let shares = listing.lines().filter_map(|it| it.trim().split_once("%  "));
            let sum: f64 = shares.filter_map(|it| it.0.parse::<f64>().ok()).sum();
            assert!((98.0..102.0).contains(&sum), "{listing}");
        }
    });
}

#[test]
fn the_page_ranks_and_draws_durations() {
    for_each_kind(|sandbox, file, _, ns| {
        let block = sandbox.page(file);
        let (overview, flame) = (block("profile"), block("flame0"));
        let gpu = &overview["devices"][0];
        assert_eq!(overview["functions"][0]["name"], FILL);
        assert_eq!(gpu["hottest"][0]["target"]["function"], 0);
        let share = format!("{:.0}%", 100.0 * SHARE);
        assert_eq!(gpu["hottest"][0]["cells"][0][0], *share);
        assert_eq!(flame["names"][1][0], FILL);
        assert_close(flame["nodes"][1][2].as_f64().unwrap(), ns);
    });
}

#[test]
fn exports_carry_the_durations() {
    for_each_kind(|sandbox, file, _, ns| {
        if have(&["go"]) {
            export(sandbox, file, "pprof", "out");
            let flags = ["tool", "pprof", "-top", "-noinlines", "-unit=ns", "out"];
            let top = stdout(&succeed(sandbox.command("go").args(flags)));
            assert_close(number(&top, "  fill", 0), ns);
            assert_close(number(&top, " total", 1), ns / SHARE);
        }
        if have(&["callgrind_annotate"]) {
            export(sandbox, file, "callgrind", "out");
            let flags = [
                "--auto=no",
                "--show=GpuDurationNs",
                "--sort=GpuDurationNs",
                "out",
            ];
            let listing = stdout(&succeed(sandbox.command("callgrind_annotate").args(flags)));
            assert_close(number(&listing, ":fill", 0), ns);
        }
        export(sandbox, file, "perfetto", "out");
        let trace: Value =
            serde_json::from_slice(&std::fs::read(sandbox.path("out")).unwrap()).unwrap();
        let events = trace["traceEvents"].as_array().unwrap().iter();
        let own = events.filter(|it| it["cat"] == "gpu_duration" && it["name"] == FILL);
        let instants = Vec::from_iter(own.map(|it| 1e3 * it["ts"].as_f64().unwrap()));
        assert_close(instants[1] - instants[0], ns);
        export(sandbox, file, "parquet", "tables");
        let sql = "select max(duration_ns) from 'tables/functions.parquet'";
        if let Some(found) = duckdb(sandbox, sql) {
            assert_close(found[0][0].as_f64().unwrap(), ns);
        }
    });
}

#[test]
fn diff_calls_a_kernel_slower_that_takes_longer_for_the_same_work() {
    for_each_kind(|sandbox, file, seen, ns| {
        let rows = sandbox.json(&["diff", &profiles::path(GPU), file])["rows"].take();
        assert_eq!(
            (&rows[0]["function"], &rows[0]["verdict"]),
            (&FILL.into(), &"slower".into())
        );
        let before = value(&rows[0]["old"]["duration_ns"]);
        assert!((value(&rows[0]["duration_change_ns"]) / (ns - before) - 1.0).abs() < 0.01);
        assert_eq!(rows[1]["verdict"], "not-significant");
        let time = &rows[0]["time_change"];
        match seen {
            Seen::Sampled => assert!(time["value"].as_f64().unwrap().abs() < 0.01, "{time}"),
            _ => assert!(rows[0]["time_change_ns"].is_null(), "{}", rows[0]),
        }
    });
}
