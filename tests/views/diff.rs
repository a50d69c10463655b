//! `diff` on recorded profiles.

use cyclemap::estimate::diff::LineMap;
use cyclemap::profile::{Function, FunctionId, Pass, Profile};
use serde_json::Value;

use crate::profiles::{self, CPU, CPU_FIXED, GPU, GPU_FIXED, altered, keep_runs, poison};
use crate::support::{Sandbox, assert_fits, stderr, stdout, succeed};

fn rows(sandbox: &Sandbox, old: &str, new: &str, by: &str) -> Vec<Value> {
    serde_json::from_value(sandbox.json(&["diff", old, new, "--by", by])["rows"].take()).unwrap()
}

fn status(sandbox: &Sandbox, old: &str, new: &str, limit: &str) -> Option<i32> {
    let mut command = sandbox.cyclemap(&["diff", old, new, "--fail-above", limit]);
    command.output().unwrap().status.code()
}

#[test]
fn lines_are_followed_when_they_shift_move_or_are_edited() {
    let old = "a();\nmoved();\nb();\nc();\nd();\ntotal += price * count;\ndeleted;\nend\n";
    let new =
        "// new\na();\n  b();\nc();\nd();\nint x;\ntotal += price * (count + 1);\nend\nmoved();";
    let map = LineMap::new(old, new);
    let expected = [
        Some(2),
        Some(9),
        Some(3),
        Some(4),
        Some(5),
        Some(7),
        None,
        Some(8),
    ];
    assert_eq!(Vec::from_iter((1..=8).map(|line| map.get(line))), expected);
}

#[test]
fn long_files_are_matched_in_pieces() {
    let line = |number| {
        if number % 3 == 0 {
            "}\n".to_owned()
        } else {
            format!("call({number});\n")
        }
    };
    let old: String = (1..=30_000).map(line).collect();
    // 9,000 lines come before them, a passage moves to the end, and a line is edited.
    let order = (50_001..=59_000).chain(1..=14_400).chain(15_601..=30_000);
    let new: String = order.chain(14_401..=15_600).map(line).collect();
    let map = LineMap::new(&old, &new.replace("call(20000)", "call(20000, 1)"));
    assert!((1..14_400).all(|line| map.get(line) == Some(line + 9000)));
    assert!((15_601..30_000).all(|line| map.get(line) == Some(line + 7800)));
    assert_eq!(map.get(15_001), Some(38_401));
    // No line is unique, so nothing tells where to cut.
    let same = "a\nb\n".repeat(20_000);
    assert_eq!(LineMap::new(&same, &same).get(39_999), Some(39_999));
}

#[test]
fn the_fixed_line_is_ranked_first_although_it_moved() {
    let sandbox = Sandbox::default();
    for (old, new, measure, lines) in [
        (CPU, CPU_FIXED, "cpu-time", [17, 18]),
        (GPU, GPU_FIXED, "kernel-time", [15, 16]),
    ] {
        let (old, new) = (profiles::path(old), profiles::path(new));
        let diff = sandbox.json(&["diff", &old, &new, "--by", "line"]);
        let (total, first) = (&diff["totals"][0], &diff["rows"][0]);
        assert_eq!([&total["measure"], &total["verdict"]], [measure, "faster"]);
        assert_eq!([&first["old"]["line"], &first["new"]["line"]], lines);
        assert_eq!(first["verdict"], "faster");
        assert!(first["ns_per_execution_change"]["high"].as_f64().unwrap() < -0.2);
        let fill = rows(&sandbox, &old, &new, "function").into_iter();
        let mut fill = fill.filter(|row| {
            row["function"]
                .as_str()
                .is_some_and(|it| it.starts_with("fill"))
        });
        let fill = fill.next().unwrap();
        assert_eq!(fill["verdict"], "not-significant");
        assert_eq!(fill["executions_change"], 0.0);
    }
}

#[test]
fn interchanged_loops_are_matched_by_depth() {
    let (old, new) = (profiles::path(CPU), profiles::path(CPU_FIXED));
    let loops = rows(&Sandbox::default(), &old, &new, "loop");
    let outer = loops
        .iter()
        .find(|row| row["old"]["executions"] == 12 * 2048)
        .unwrap();
    assert_eq!(outer["new"]["executions"], 12 * 4096);
    assert_eq!(outer["verdict"], "faster");
}

#[test]
fn the_gate_fails_only_a_significant_slowdown_above_its_limit() {
    let sandbox = Sandbox::default();
    for (slow, fast) in [(CPU, CPU_FIXED), (GPU, GPU_FIXED)] {
        let (slow, fast) = (profiles::path(slow), profiles::path(fast));
        assert_eq!(status(&sandbox, &fast, &slow, "5%"), Some(3));
        assert_eq!(status(&sandbox, &fast, &slow, "5000"), Some(0));
        assert_eq!(status(&sandbox, &slow, &fast, "0"), Some(0));
        assert_eq!(status(&sandbox, &slow, &slow, "0"), Some(0));
        assert_eq!(status(&sandbox, &slow, &slow, "nan"), Some(2));
    }
}

#[test]
fn a_closed_pipe_does_not_open_the_gate() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let (fast, slow) = (profiles::path(CPU_FIXED), profiles::path(CPU));
    let sandbox = Sandbox::default();
    let mut command = sandbox.cyclemap(&["diff", &fast, &slow, "--fail-above", "5"]);
    assert_eq!(
        command.stdout(writer).output().unwrap().status.code(),
        Some(3)
    );
}

#[test]
fn two_runs_give_counts_and_no_verdict() {
    let (sandbox, mut timing_runs) = (Sandbox::default(), 0);
    let short = altered(&sandbox, CPU, |profile| {
        keep_runs(profile, |run| {
            timing_runs += usize::from(run.start.pass == Pass::Time);
            run.start.pass != Pass::Time || timing_runs <= 2
        });
    });
    let fixed = profiles::path(CPU_FIXED);
    let diff = sandbox.json(&["diff", &fixed, &short]);
    assert_eq!(diff["warnings"][0]["code"], "too-few-runs");
    let judged = [&diff["totals"], &diff["rows"]].map(|list| list.as_array().unwrap());
    assert!(
        judged
            .into_iter()
            .flatten()
            .all(|item| item["verdict"].is_null())
    );
    assert!(diff["rows"][0]["instructions_change"].as_f64().unwrap() != 0.0);
    let mut gate = sandbox.cyclemap(&["diff", &fixed, &short, "--fail-above", "5"]);
    let output = gate.output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(stderr(&output).contains("--runs"));
}

/// The same code from another checkout, with other ids, clone numbers and line numbers.
fn rebuild(profile: &mut Profile) {
    let moved = |path: &str| format!("/other{path}");
    for Function {
        name,
        module,
        frames,
        ..
    } in profile.functions.values_mut()
    {
        module.name = format!("new-{}", module.name).into();
        *name = name.as_ref().map(|name| format!("{name}.isra.7"));
        for frame in frames {
            frame.file = frame.file.as_deref().map(|path| moved(path).into());
            frame.line = frame.line.map(|line| line + 3);
        }
    }
    for (path, mut source) in std::mem::take(&mut profile.sources) {
        source.text.insert_str(0, "// one\n// two\n// three\n");
        profile.sources.insert(moved(&path), source);
    }
}

#[test]
fn a_rebuild_matches_row_for_row_with_or_without_sources() {
    let sandbox = Sandbox::default();
    for with_sources in [true, false] {
        let new = altered(&sandbox, CPU, |profile| {
            rebuild(profile);
            profile.sources.retain(|_, _| with_sources);
        });
        for by in ["function", "loop", "line", "calling-line", "instruction"] {
            let flags = ["--by", by, "--filter", "^(fill|add_columns|main)"];
            let diff = sandbox.json(&[&["diff", &profiles::path(CPU), &new][..], &flags].concat());
            let rows = diff["rows"].as_array().unwrap();
            assert!(rows.len() >= 3);
            for row in rows {
                assert_eq!(row["instructions_change"], 0.0, "{row}");
                assert_eq!(row["verdict"], "not-significant", "{row}");
            }
        }
    }
}

#[test]
fn one_line_that_became_slower_fails_the_gate() {
    let sandbox = Sandbox::default();
    let new = altered(&sandbox, CPU, |profile| {
        let is_fill = |function: &Function| function.label() == "fill";
        let mut functions = profile.functions.iter();
        let fill: FunctionId = *functions.find(|(_, it)| is_fill(it)).unwrap().0;
        let timings = profile
            .runs
            .values_mut()
            .flat_map(|run| &mut run.cpu_timing);
        for samples in timings.flat_map(|timing| &mut timing.samples) {
            if samples.site.function == fill {
                (samples.count, samples.weight) = (2 * samples.count, 2 * samples.weight);
            }
        }
    });
    let old = profiles::path(CPU);
    let first = &rows(&sandbox, &old, &new, "function")[0];
    assert_eq!([&first["function"], &first["verdict"]], ["fill", "slower"]);
    let change = first["ns_per_execution_change"]["value"].as_f64().unwrap();
    assert!((change - 1.0).abs() < 0.02, "{change}");
    assert_eq!(status(&sandbox, &old, &new, "5"), Some(3));
}

/// The CPU's fixture, with all its code `time` times as slow, and its core clock `clock` times.
fn slowed(sandbox: &Sandbox, time: f64, clock: f64, processor: Option<&str>) -> String {
    altered(sandbox, CPU, |profile| {
        for run in profile.runs.values_mut() {
            run.start.processor = processor.unwrap_or(&run.start.processor).to_owned();
            let Some(timing) = &mut run.cpu_timing else {
                continue;
            };
            timing.clock.as_mut().unwrap().ghz /= clock;
            for samples in &mut timing.samples {
                samples.weight = (samples.weight as f64 * time) as u64;
            }
        }
    })
}

#[test]
fn a_slower_core_clock_is_no_slower_program() {
    let (sandbox, old) = (Sandbox::default(), profiles::path(CPU));
    for (time, clock, processor, verdict, is_warned) in [
        (1.5, 1.0, None, "slower", false),
        (1.5, 1.5, None, "not-significant", true),
        (0.6, 0.6, None, "not-significant", true),
        (2.25, 1.5, None, "slower", true),
        // A program that waits for memory does not follow the clock.
        (1.0, 0.6, None, "not-significant", false),
        (1.5, 1.5, Some("another processor"), "slower", false),
    ] {
        let new = slowed(&sandbox, time, clock, processor);
        let diff = sandbox.json(&["diff", &old, &new]);
        let mut warnings = diff["warnings"].as_array().unwrap().iter();
        let has_warning = warnings.any(|it| it["code"] == "clock-differs");
        assert_eq!(diff["totals"][0]["verdict"], verdict, "{time} {clock}");
        assert_eq!(diff["rows"][0]["verdict"], verdict, "{time} {clock}");
        assert_eq!(has_warning, is_warned, "{time} {clock}");
        if is_warned {
            let left_out = diff["common_change"]["cpu"].as_f64().unwrap();
            assert!((1.0 + left_out - clock).abs() < 1e-3, "{left_out}");
        }
        let expected = if verdict == "slower" { 3 } else { 0 };
        assert_eq!(status(&sandbox, &old, &new, "30"), Some(expected));
        assert_eq!(status(&sandbox, &old, &new, "70"), Some(0));
    }
}

#[test]
fn a_gate_says_what_the_core_clock_added() {
    let sandbox = Sandbox::default();
    let (old, new) = (profiles::path(CPU), slowed(&sandbox, 1.5, 1.5, None));
    let gate = |metric| sandbox.json(&["diff", &old, &new, "--metric", metric, "--fail-above=5"]);
    let message = gate("time")["gate"]["message"].to_string();
    assert!(message.contains("the core clock's +50%"), "{message}");
    assert_eq!(gate("instructions")["warnings"][0]["code"], "clock-differs");
}

#[test]
fn hostile_names_stay_text_in_a_terminal_and_a_spreadsheet() {
    let sandbox = Sandbox::default();
    let (old, new) = (
        altered(&sandbox, CPU, poison),
        altered(&sandbox, CPU_FIXED, poison),
    );
    let text = stdout(&succeed(&mut sandbox.cyclemap(&["diff", &old, &new])));
    assert!(text.contains("faster") && !text.contains(['\x1b', '\u{7}']));
    let output = succeed(&mut sandbox.cyclemap(&["diff", &old, &new, "--format", "csv"]));
    let mut reader = csv::Reader::from_reader(&output.stdout[..]);
    let first = reader.records().next().unwrap().unwrap();
    assert!(first[2].starts_with("'=1+1") && first[2].contains("add_columns"));
    assert_eq!(&first[7], "faster");
}

#[test]
fn a_diff_by_function_leaves_out_those_without_samples_unless_they_are_asked_for() {
    let sandbox = Sandbox::default();
    let file = altered(&sandbox, CPU, |profile| {
        let fill = profile
            .functions
            .iter()
            .find(|it| it.1.name.as_deref() == Some("fill"));
        let fill = *fill.unwrap().0;
        for timing in profile.runs.values_mut().flat_map(|it| &mut it.cpu_timing) {
            timing.samples.retain(|it| it.site.function != fill);
        }
    });
    for (flags, is_shown) in [(&[][..], false), (&["--top", "1000"], true)] {
        let mut command = sandbox.cyclemap(&["diff", &file, &file, "--by", "function"]);
        let text = stdout(&succeed(command.args(flags)));
        assert_eq!(text.contains(" fill  ("), is_shown, "{text}");
    }
}

#[test]
fn unchanged_code_without_lines_is_left_out_of_a_diff_by_line() {
    let sandbox = Sandbox::default();
    let file = altered(&sandbox, CPU, |profile| {
        (profile.functions.values_mut()).for_each(|it| it.frames.clear())
    });
    for (flags, words) in [
        (&[][..], "--top lists the others"),
        (&["--top", "3"], "no line"),
    ] {
        let mut command = sandbox.cyclemap(&["diff", &file, &file, "--by", "line"]);
        let text = stdout(&succeed(command.args(flags)));
        assert!(text.contains(words), "{text}");
    }
}

#[test]
fn at_80_columns_the_verdict_and_the_changed_line_are_whole() {
    let (sandbox, [old, new]) = (Sandbox::default(), [GPU, GPU_FIXED].map(profiles::path));
    let mut command = sandbox.cyclemap(&["diff", &old, &new, "--by", "line"]);
    let text = stdout(&succeed(command.env("COLUMNS", "80")));
    assert_fits(&text, (80, usize::MAX));
    assert!(
        text.contains("sum += matrix[row * COLUMNS + column];"),
        "{text}"
    );
}
