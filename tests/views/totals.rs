//! Totals, files and modules, and the gate on instructions, on recorded profiles.

use cyclemap::profile::Pass;
use serde_json::Value;

use crate::profiles::{
    self, CPU, CPU_FIXED, GPU, GPU_FIXED, altered, assert_close, keep_runs, poison, reported,
};
use crate::support::{Sandbox, stderr, stdout, succeed};

const GATE: [&str; 4] = ["--metric", "instructions", "--fail-above", "0.5"];

fn only(sandbox: &Sandbox, name: &str, pass: Pass) -> String {
    altered(sandbox, name, |profile| {
        keep_runs(profile, |run| run.start.pass == pass)
    })
}

fn rows(sandbox: &Sandbox, arguments: &[&str]) -> Vec<Value> {
    serde_json::from_value(sandbox.json(arguments)["rows"].take()).unwrap()
}

fn sum(rows: &[Value], pointer: &str) -> f64 {
    rows.iter()
        .filter_map(|row| row.pointer(pointer)?.as_f64())
        .sum()
}

#[test]
fn the_whole_program_has_a_cpi_and_a_time_per_instruction() {
    let sandbox = Sandbox::default();
    for (name, device, time) in [
        (CPU, "cpu", "/time_ns/value"),
        (GPU, "gpu", "/duration_ns/value"),
    ] {
        let file = profiles::path(name);
        let total = &sandbox.json(&["report", &file])[device];
        let instructions = reported(&sandbox, &file, device, "/instructions");
        assert_eq!(total["instructions"].as_f64(), Some(instructions));
        assert_eq!(total["exact"], true);
        let each = total["ns_per_instruction"]["value"].as_f64().unwrap();
        assert_close(each * instructions, reported(&sandbox, &file, device, time));
        let cpi = |row: &Value| row["cpi"]["value"].as_f64();
        let hot = rows(&sandbox, &["report", &file, "--top", "2"]);
        let (whole, [a, b]) = (cpi(total).unwrap(), [0, 1].map(|it| cpi(&hot[it]).unwrap()));
        assert!(a.min(b) < whole && whole < a.max(b), "{whole}");
    }
}

#[test]
fn a_total_is_null_without_counts_and_not_exact_from_samples() {
    let sandbox = Sandbox::default();
    let total =
        |name, device| sandbox.json(&["report", &only(&sandbox, name, Pass::Time)])[device].take();
    let (cpu, gpu) = (total(CPU, "cpu"), total(GPU, "gpu"));
    assert!(cpu["instructions"].is_null() && cpu["cpi"].is_null());
    assert_eq!(
        (&gpu["exact"], &gpu["basis"]),
        (&false.into(), &"estimated".into())
    );
}

#[test]
fn files_and_modules_hold_all_of_the_time_and_the_instructions() {
    let sandbox = Sandbox::default();
    for (name, device, file, time) in [
        (CPU, "cpu", "columns.c", "/time_ns/value"),
        (GPU, "gpu", "rows.cu", "/duration_ns/value"),
    ] {
        let path = profiles::path(name);
        for by in ["file", "module"] {
            let rows = rows(&sandbox, &["report", &path, "--by", by]);
            for pointer in [time, "/instructions", "/samples"] {
                assert_close(
                    sum(&rows, pointer),
                    reported(&sandbox, &path, device, pointer),
                );
            }
            assert_eq!(
                rows[0]["file"]
                    .as_str()
                    .is_some_and(|it| it.ends_with(file)),
                by == "file"
            );
        }
    }
}

#[test]
fn files_and_modules_are_compared() {
    let sandbox = Sandbox::default();
    for (old, new) in [(CPU, CPU_FIXED), (GPU, GPU_FIXED)] {
        for by in ["file", "module"] {
            let (old, new) = (profiles::path(old), profiles::path(new));
            let first = &rows(&sandbox, &["diff", &old, &new, "--by", by])[0];
            assert!(
                first["old"].is_object() && first["new"].is_object(),
                "{first}"
            );
            assert!(first["steady_instructions_added"].as_i64().unwrap() != 0);
        }
    }
}

#[test]
fn text_sorts_upper_bounds_by_what_it_shows_after_the_other_figures() {
    let (sandbox, path) = (Sandbox::default(), profiles::path(CPU));
    let flags = ["--by", "instruction", "--sort", "cycles", "--top", "999"];
    let text = stdout(&succeed(sandbox.cyclemap(&["report", &path]).args(flags)));
    fn cells(line: &str) -> Vec<&str> {
        Vec::from_iter(line.split("  ").map(str::trim).filter(|it| !it.is_empty()))
    }
    let mut lines = text.lines().skip_while(|it| !it.contains("cycles each"));
    let headings = cells(lines.next().unwrap());
    let column = headings.iter().position(|&it| it == "cycles each").unwrap();
    let shown = Vec::from_iter(lines.map_while(|it| cells(it).get(column).copied()));
    let first = shown.iter().position(|it| it.starts_with('<')).unwrap();
    let bound = |it: &&str| it.strip_prefix('<')?.replace(',', "").parse::<f64>().ok();
    let bounds = Vec::from_iter(shown[first..].iter().map_while(bound));
    assert!(first > 0 && bounds.len() > 3, "{text}");
    assert!(bounds.is_sorted_by(|a, b| a >= b), "{text}");
    assert!(shown[first + bounds.len()..].iter().all(|&it| it == "–"));
}

#[test]
fn rows_are_selected_by_file_and_sorted_by_any_column() {
    let (sandbox, path) = (Sandbox::default(), profiles::path(CPU));
    let report = |flags: &[&str]| rows(&sandbox, &[&["report", &path], flags].concat());
    let lines = report(&["--file", r"columns\.c$", "--sort", "line"]);
    assert!(
        lines.len() > 3 && lines.is_sorted_by_key(|row| row["line"].as_u64().unwrap_or(u64::MAX))
    );
    let file = &report(&["--by", "file"])[0];
    assert_eq!(
        file["instructions"].as_f64(),
        Some(sum(&lines, "/instructions"))
    );
    assert_eq!(report(&["--file", "absent"]), [Value::Null; 0]);
    assert_eq!(report(&["--top", "1"])[0]["function"], "add_columns");
    assert_eq!(
        report(&["--sort", "instructions", "--top", "1"])[0]["function"],
        "fill"
    );
    let cpis = Vec::from_iter(
        report(&["--sort", "CPI", "--reverse"])
            .iter()
            .map(|it| it["cpi"]["value"].as_f64()),
    );
    assert!(
        cpis.is_sorted_by_key(|it| it.unwrap_or(f64::INFINITY)),
        "{cpis:?}"
    );
    let wrong = sandbox
        .cyclemap(&["report", &path, "--sort", "size"])
        .output()
        .unwrap();
    assert!(wrong.status.code() == Some(2) && stderr(&wrong).contains("ns_per_execution"));
}

#[test]
fn folded_stacks_add_up_to_the_time_or_else_to_the_instructions() {
    let sandbox = Sandbox::default();
    for (file, device, pointer) in [
        (
            altered(&sandbox, CPU_FIXED, poison),
            "cpu",
            "/time_ns/value",
        ),
        (profiles::path(GPU), "gpu", "/duration_ns/value"),
        (only(&sandbox, CPU, Pass::Count), "cpu", "/instructions"),
    ] {
        succeed(&mut sandbox.cyclemap(&["export", &file, "--to", "folded", "-o", "folded"]));
        let folded = std::fs::read_to_string(sandbox.path("folded")).unwrap();
        let weight = |line: &str| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap() as f64;
        assert_close(
            folded.lines().map(weight).sum(),
            reported(&sandbox, &file, device, pointer),
        );
    }
}

#[test]
fn warp_instructions_are_judged_from_counting_runs_alone() {
    let sandbox = Sandbox::default();
    let [fewer, more] = [GPU, GPU_FIXED].map(|name| only(&sandbox, name, Pass::Count));
    let output = sandbox
        .cyclemap(&["diff", &fewer, &more])
        .args(GATE)
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(3));
    assert!(
        stderr(&output).contains("warp instructions grew") && stdout(&output).contains("rows.cu:")
    );
    succeed(
        sandbox
            .cyclemap(&["diff", &more, &profiles::path(GPU)])
            .args(GATE),
    );
    // Timing runs beside them change nothing.
    let [old, new] = [GPU, GPU_FIXED].map(profiles::path);
    let change = |old: &str, new: &str| sandbox.json(&["diff", old, new])["instructions"].take();
    assert_eq!(change(&old, &new), change(&fewer, &more));
}

#[test]
fn the_gate_refuses_counts_that_are_estimated_partial_or_missing() {
    let sandbox = Sandbox::default();
    let partial = altered(&sandbox, CPU_FIXED, |profile| {
        let counts = profile
            .runs
            .values_mut()
            .flat_map(|run| &mut run.cpu_counts);
        counts.for_each(|it| it.complete = false);
    });
    for (old, new, reason) in [
        (
            CPU,
            only(&sandbox, CPU, Pass::Time),
            "has no count of instructions",
        ),
        (GPU, only(&sandbox, GPU, Pass::Time), "has only estimates"),
        (CPU, partial, "lacks some"),
    ] {
        let output = sandbox
            .cyclemap(&["diff", &profiles::path(old), &new])
            .args(GATE)
            .output()
            .unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert!(stderr(&output).contains(reason), "{}", stderr(&output));
    }
}

#[test]
fn hostile_names_stay_inside_their_code_spans_in_markdown() {
    let sandbox = Sandbox::default();
    let [old, new] = [CPU, CPU_FIXED].map(|name| {
        altered(&sandbox, name, |profile| {
            poison(profile);
            for function in profile.functions.values_mut() {
                function.name = function.name.as_ref().map(|it| format!("a|b\\|`@all {it}"));
            }
        })
    });
    let flags = ["--format", "markdown", "--fail-above", "5"];
    let comment = stdout(&succeed(
        sandbox.cyclemap(&["diff", &old, &new]).args(flags),
    ));
    assert!(
        comment.contains("**Passed:**") && comment.lines().count() < 50,
        "{comment}"
    );
    let spans = regex_lite::Regex::new("`` .*? ``|`[^`]*`").unwrap();
    let mut bars = 0;
    for line in comment.lines() {
        assert!(
            !spans.replace_all(line, "").contains(['@', '\x1b', '`']),
            "{line}"
        );
        // Each line of a table has as many cells as its first.
        let before = std::mem::replace(&mut bars, line.replace("\\|", "").matches('|').count());
        assert!(before == 0 || bars == 0 || bars == before, "{line}");
    }
    assert!(comment.contains("@all"));
}
