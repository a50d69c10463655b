//! System time and waiting, against programs' own clocks. On a busy machine much of that can be on
//! no line, so a live figure may be low if its upper end is not. A replayed one must be near.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::rig::{Method, Rig, for_each_method};
use crate::support::{self, repository, stdout, succeed};

for_each_method!(
    native_lines_get_their_system_time_and_waiting,
    python_lines_do_too,
    cyclemaps_stops_are_not_the_programs_waits,
    a_wait_for_a_lock_comes_first_in_every_view,
);

/// One run, and the ns that the program gave for each word.
fn profile(rig: &Rig, command: &[&str]) -> BTreeMap<String, f64> {
    let output = succeed(&mut rig.recorder(&[&["--"], command].concat()));
    succeed(&mut rig.cyclemap(&["merge", "runs"]));
    clocks(&stdout(&output))
}

fn clocks(printed: &str) -> BTreeMap<String, f64> {
    let clock = |line: &str| {
        let (word, ns) = line.split_once(' ').unwrap();
        (word.to_owned(), ns.parse().unwrap())
    };
    printed.lines().map(clock).collect()
}

/// Those on the line of a source that ends with a word.
fn marked<'a>(rows: &'a Value, source: &str, word: &str) -> Vec<&'a Value> {
    let path = repository(&format!("tests/sampling/programs/{source}"));
    let text = std::fs::read_to_string(&path).unwrap();
    let line = 1 + text.lines().position(|it| it.ends_with(word)).unwrap();
    let rows = rows.as_array().unwrap().iter();
    Vec::from_iter(rows.filter(|it| it["line"] == line && it["file"] == path.to_str().unwrap()))
}

fn value(estimate: &Value) -> f64 {
    estimate["value"].as_f64().unwrap()
}

/// The sums of some fields' values and upper ends, over the truth.
fn ratios(row: &Value, fields: &[&str], truth: f64) -> [f64; 2] {
    let part = |end| fields.iter().map(move |&it| row[it][end].as_f64().unwrap());
    ["value", "high"].map(|end| part(end).sum::<f64>() / truth)
}

#[track_caller]
fn assert_allows(row: &Value, fields: &[&str], truth: f64) {
    let [value, high] = ratios(row, fields, truth);
    assert!(value > 0.0 && value < 1.5 && high > 0.75, "{truth}: {row}");
}

/// Checks each word's clock, kind and call.
#[track_caller]
fn check(rig: &Rig, source: &str, clocks: &BTreeMap<String, f64>, lines: &[[&str; 3]]) -> Value {
    let report = rig.sandbox.json(&["report", "--by", "own-line"]);
    for &[word, kind, call] in lines {
        let stays = marked(&report["stays"], source, word);
        let is_found = stays
            .iter()
            .any(|it| it["kind"] == kind && it["call"] == call);
        assert!(is_found, "{word}: {}", report["stays"]);
        let row = marked(&report["rows"], source, word)[0];
        let fields = match kind {
            "system" => ["time_ns", "system_ns"],
            _ => ["system_ns", "waiting_ns"],
        };
        assert_allows(row, &fields, clocks[word]);
    }
    report
}

fn native_lines_get_their_system_time_and_waiting(rig: Rig) {
    // Linux does not tell a blocked thread's frame pointer, which the second build needs.
    for level in ["-O2", "-O0"] {
        let _ = std::fs::remove_dir_all(rig.sandbox.path("runs"));
        let flags = [level, "-g", "-pthread"];
        let program = (rig.sandbox).compile("gcc", "tests/sampling/programs/stays.c", &flags);
        // A stop by the tracer may cut a read short.
        let is_strict = if rig.method == Method::Tracer {
            "0"
        } else {
            "1"
        };
        let clocks = profile(&rig, &[&program, "1", is_strict]);
        let lines = [
            ["reads", "system", "read"],
            ["sleeps", "sleep", "clock_nanosleep"],
            ["locks", "lock", "futex"],
        ];
        let report = check(&rig, "stays.c", &clocks, &lines);
        let idle = marked(&report["rows"], "stays.c", "idles")[0];
        assert!(value(&idle["idle_ns"]) > 8.0 * clocks["sleeps"], "{idle}");
        let screen = stdout(&succeed(&mut rig.cyclemap(&["report"])));
        assert!(
            screen.contains("// sleeps") && !screen.contains("// idles"),
            "{screen}"
        );
    }
}

#[test]
fn replayed_lines_are_within_a_tenth_of_their_clocks() {
    let fixture = repository("tests/cpu_costs/fixtures/zen3/stays.cyclemap");
    let printed = std::fs::read_to_string(fixture.with_extension("txt")).unwrap();
    let words = ["report", fixture.to_str().unwrap(), "--by", "own-line"];
    let (report, clocks) = (support::Sandbox::default().json(&words), clocks(&printed));
    let (busy, blocked) = (["time_ns", "system_ns"], ["system_ns", "waiting_ns"]);
    let lines = [
        ("formats", 45, busy),
        ("reads", 48, busy),
        ("touches", 53, busy),
        ("sleeps", 59, blocked),
        ("locks", 33, blocked),
    ];
    for (word, line, fields) in lines {
        let mut rows = report["rows"].as_array().unwrap().iter();
        let row = rows.find(|it| it["line"] == line).unwrap();
        let [value, high] = ratios(row, &fields, clocks[word]);
        assert!(
            (value - 1.0).abs() < 0.1 && high >= 1.0,
            "{word}: {value} {row}"
        );
    }
}

#[test]
fn a_narrow_list_of_waits_keeps_the_time_of_each() {
    let fixture = repository("tests/cpu_costs/fixtures/zen3/stays.cyclemap");
    let sandbox = support::Sandbox::default();
    let mut report = sandbox.cyclemap(&["report", "--waits"]);
    let text = stdout(&succeed(report.arg(fixture).env("COLUMNS", "80")));
    let sleeps = text.lines().find(|it| it.contains("stays.c:59")).unwrap();
    assert_eq!(sleeps.matches('±').count(), 2, "{text}");
}

fn python_lines_do_too(rig: Rig) {
    if !support::have(&["python3"]) {
        return;
    }
    let script = repository("tests/sampling/programs/stays.py");
    let clocks = profile(&rig, &["python3", script.to_str().unwrap()]);
    let report = check(&rig, "stays.py", &clocks, &[["reads", "system", "readv"]]);
    for word in ["sleeps", "waits"] {
        let row = marked(&report["rows"], "stays.py", word)[0];
        assert_allows(row, &["waiting_ns"], clocks[word]);
    }
}

fn cyclemaps_stops_are_not_the_programs_waits(rig: Rig) {
    profile(&rig, &[&rig.build("naps", &["-g"])]);
    let stays = &rig.sandbox.json(&["report"])["stays"];
    let naps = marked(stays, "naps.c", "naps");
    let naps = naps.iter().find(|it| it["kind"] == "sleep").unwrap();
    // A page fault may block too.
    assert!(
        (50..=205).contains(&naps["count"].as_u64().unwrap()),
        "{naps}"
    );
}

#[test]
fn the_gil_and_a_tool_hold_own_lines_up_and_an_empty_queue_does_not() {
    let Some(rig) = Rig::new(Method::PerfEvents).filter(|_| support::have(&["python3"])) else {
        return;
    };
    let script = repository("tests/sampling/programs/company.py");
    let clocks = profile(&rig, &["python3", script.to_str().unwrap()]);
    let report = rig.sandbox.json(&["report", "--by", "own-line"]);
    let stays = report["stays"].as_array().unwrap();
    let locked_ns = |is_work: bool| -> f64 {
        let locks = stays.iter().filter(|it| it["kind"] == "lock");
        let locks = locks.filter(|it| (it["function"] == "work") == is_work);
        locks.map(|it| value(&it["time_ns"])).sum()
    };
    assert!(locked_ns(true) > 0.0, "{stays:?}");
    assert!(locked_ns(false) < clocks["calls"], "{stays:?}");
    let calls = marked(&report["rows"], "company.py", "calls")[0];
    assert_allows(calls, &["waiting_ns"], clocks["calls"]);
}

#[test]
fn the_parent_of_a_pool_of_processes_is_idle() {
    let Some(rig) = Rig::new(Method::PerfEvents).filter(|_| support::have(&["python3"])) else {
        return;
    };
    let script = repository("tests/sampling/programs/pool.py");
    profile(&rig, &["python3", script.to_str().unwrap()]);
    let report = rig.sandbox.json(&["report"]);
    let by_kind = &report["cpu"]["waiting_by_kind_ns"];
    let ns = |kind: &str| by_kind[kind].as_f64().unwrap_or(0.0);
    // Its own wait and those of two helpers last as long as the work.
    assert!(ns("idle") > 2e9, "{by_kind}");
    assert!(ns("thread") + ns("lock") < ns("idle") / 4.0, "{by_kind}");
}

#[test]
fn a_librarys_helper_is_idle_while_a_worker_explains_the_wait() {
    let Some(rig) = Rig::new(Method::PerfEvents) else {
        return;
    };
    profile(&rig, &[&rig.build("helper", &["-g"])]);
    let stays = &rig.sandbox.json(&["report"])["stays"];
    let sleeps = stays.as_array().unwrap().iter();
    let sleeps = sleeps.filter(|it| it["call"] == "clock_nanosleep" && it["kind"] != "system");
    let kinds = sleeps.filter_map(|it| it["kind"].as_str().filter(|&it| it != "core"));
    assert_eq!(Vec::from_iter(kinds), ["sleep", "idle"], "{stays}");
    assert_eq!(marked(stays, "helper.c", "works")[0]["kind"], "sleep");
}

fn a_wait_for_a_lock_comes_first_in_every_view(rig: Rig) {
    profile(&rig, &[&rig.build("held_lock", &["-g"])]);
    let report = rig.sandbox.json(&["report", "--by", "own-line"]);
    for list in ["stays", "rows"] {
        let locks = marked(&report[list], "held_lock.c", "locks")[0];
        assert_eq!(locks, &report[list][0]);
    }
    assert_eq!(report["stays"][0]["kind"], "lock");
    assert_eq!(
        marked(&report["findings"], "held_lock.c", "locks")[0]["kind"],
        "lock_wait"
    );
    let shown = |words: &[&str]| stdout(&succeed(&mut rig.cyclemap(words)));
    let screen = shown(&["report"]);
    rig.sandbox.first_screen();
    let first = screen.lines().find(|it| it.contains("held_lock.c:"));
    assert!(first.unwrap().contains("// locks"), "{screen}");
    assert!(shown(&["annotate"]).starts_with("flush_log"));
    let callers = rig.sandbox.json(&["report", "--callers", "^flush_log$"]);
    let caller = &callers["functions"][0]["relatives"][0];
    assert_eq!(caller["function"], "work");
    assert!(value(&caller["waiting_ns"]) > value(&report["stays"][0]["time_ns"]));
    shown(&["export", "--to", "folded-waits", "-o", "folded"]);
    let folded = std::fs::read_to_string(rig.sandbox.path("folded")).unwrap();
    let is_lock = |it: &str| it.contains(";work;flush_log;") && it.contains(";[lock: futex] ");
    assert!(folded.lines().any(is_lock), "{folded}");
}

#[test]
fn small_writes_are_a_finding_and_large_ones_are_not() {
    for (bytes, is_small) in [(16, true), (65536, false)] {
        let Some(rig) = Rig::new(Method::PerfEvents) else {
            return;
        };
        profile(
            &rig,
            &[&rig.build("small_writes", &["-g"]), &bytes.to_string()],
        );
        let report = rig.sandbox.json(&["report"]);
        let found = marked(&report["findings"], "small_writes.c", "writes");
        assert_eq!(
            report["findings"].as_array().unwrap().len(),
            usize::from(is_small),
            "{}",
            report["stays"]
        );
        for finding in found {
            assert_eq!(finding["kind"], "small_system_calls");
            assert!((finding["bytes_per_call"].as_f64().unwrap() - 16.0).abs() < 0.1);
        }
    }
}
