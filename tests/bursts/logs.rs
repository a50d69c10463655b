//! The logs show what each function of `habits.c` is known to do, and the findings follow from that.

use std::collections::BTreeSet;

use cyclemap::profile::{Profile, Site};
use cyclemap::recording::behaviour::Behaviour;
use serde_json::Value;

use crate::rig::{Timed, build, sandbox};
use crate::support::{Sandbox, repository, stdout, succeed};

struct Logged(Profile);

impl Logged {
    fn until(mode: &str, is_enough: impl Fn(&Logged) -> bool) -> Option<Logged> {
        let sandbox = sandbox()?;
        let program = build(&sandbox, "bursts/programs/habits.c", &[]);
        let timed = Timed::until(&sandbox, &[&program, mode], |it| {
            is_enough(&Logged(it.resolve()))
        });
        Some(Logged(timed.resolve()))
    }

    fn all(&self) -> &cyclemap::profile::cpu_timing::Logged {
        let run = self.0.runs.values().next().unwrap();
        &run.cpu_timing.as_ref().unwrap().logged
    }

    fn name(&self, site: Site) -> String {
        self.0.functions[&site.function].label()
    }

    /// A function's instructions that ran often enough to judge.
    fn of(&self, function: &str) -> Vec<Behaviour> {
        let all = self.all().instructions.iter();
        let own = all.filter(|it| self.name(it.0) == function && it.1.executions >= 1000);
        own.map(|it| it.1).collect()
    }

    fn has(&self, functions: &[&str]) -> bool {
        functions.iter().all(|it| !self.of(it).is_empty())
    }

    /// The highest of its instructions' rates of something.
    fn rate(&self, function: &str, count: fn(&Behaviour) -> u32) -> f64 {
        let rate = |it: &Behaviour| f64::from(count(it)) / f64::from(it.executions);
        self.of(function).iter().map(rate).fold(0.0, f64::max)
    }

    fn load(&self, function: &str) -> Behaviour {
        *self.of(function).iter().find(|it| it.loads).unwrap()
    }
}

#[test]
fn dear_habits_show() {
    let functions = ["by_columns", "chase", "look_up", "toss", "scale"];
    let Some(logged) = Logged::until("dear", |it| it.has(&functions)) else {
        return;
    };
    let columns = logged.load("by_columns");
    assert_eq!((columns.stride, columns.misses), (8192, columns.executions));
    assert_eq!(columns.used_bytes, 4 * columns.misses);
    assert!(logged.rate("chase", |it| it.chained) > 0.8);
    assert!(logged.rate("look_up", |it| it.scattered) > 0.8);
    assert_eq!(logged.load("look_up").chained, 0);
    assert!((15 << 20..16 << 20).contains(&logged.load("look_up").span));
    assert!((0.4..0.6).contains(&logged.rate("toss", |it| it.mispredicted)));
    assert!(logged.rate("scale", |it| it.vectorisable) > 0.5);
}

#[test]
fn healthy_code_shows_none_of_them() {
    let functions = ["take_turns", "look_up_near", "add_up"];
    let Some(logged) = Logged::until("healthy", |it| it.has(&functions)) else {
        return;
    };
    for function in functions {
        assert!(
            logged.rate(function, |it| it.mispredicted) < 0.1,
            "{function}"
        );
        assert_eq!(
            logged.rate(function, |it| it.vectorisable + it.chained),
            0.0
        );
        assert_eq!(logged.rate(function, |it| it.denormal), 0.0);
    }
    assert!(logged.load("look_up_near").span < 8192);
}

#[test]
fn denormals_show() {
    if let Some(logged) = Logged::until("denormal", |it| it.has(&["fade"])) {
        assert!(logged.rate("fade", |it| it.denormal) > 0.99);
    }
}

#[test]
fn threads_that_share_a_line_are_told_from_those_that_do_not() {
    let shared = |logged: &Logged| {
        let all = logged.all().shared.iter().filter(|it| it.accesses >= 100);
        let named = all.map(|it| (logged.name(it.site), it.variable.clone(), it.overlaps));
        Vec::from_iter(BTreeSet::from_iter(named))
    };
    let is_enough = |it: &Logged| shared(it).len() >= 2 && it.has(&["alone"]);
    let Some(logged) = Logged::until("threads", is_enough) else {
        return;
    };
    let known = |function: &str, variable: &str, overlaps| {
        (function.into(), Some(variable.into()), overlaps)
    };
    assert_eq!(
        shared(&logged),
        [
            known("beside", "pair", false),
            known("together", "total", true)
        ]
    );
}

fn fixture(mode: &str) -> String {
    let path = repository(&format!("tests/bursts/fixtures/habits-{mode}.cyclemap"));
    path.to_str().unwrap().to_owned()
}

/// Those that rest on logs, by function.
fn findings(mode: &str) -> Vec<Value> {
    let report = Sandbox::default().json(&["report", &fixture(mode)]);
    let mut found = report["findings"].as_array().unwrap().clone();
    found.retain(|it| {
        !["dependency_chain", "slow_instruction"].contains(&it["kind"].as_str().unwrap())
    });
    found.sort_by_key(|it| it["function"].to_string());
    found
}

fn kinds(found: &[Value]) -> Vec<[&str; 2]> {
    Vec::from_iter(
        found
            .iter()
            .map(|it| ["function", "kind"].map(|key| it[key].as_str().unwrap())),
    )
}

#[test]
fn each_dear_function_gets_its_finding() {
    let found = findings("dear");
    let expected = [
        ["by_columns", "strided_access"],
        ["chase", "dependent_loads"],
        ["look_up", "cache_misses"],
        ["scale", "scalar_loop"],
        ["toss", "mispredicted_branch"],
    ];
    assert_eq!(kinds(&found), expected);
    for finding in &found {
        let [low, value] = ["low", "value"].map(|it| finding["gain_ns"][it].as_f64().unwrap());
        assert!(
            0.0 < low && low < value && value < finding["time_ns"].as_f64().unwrap(),
            "{finding}"
        );
    }
    let annotate = ["annotate", &fixture("dear"), "--filter", "by_columns"];
    let text = stdout(&succeed(&mut Sandbox::default().cyclemap(&annotate)));
    let text = Vec::from_iter(text.split_whitespace()).join(" ");
    let said = "habits.c:22 in by_columns: each load is 8,192 bytes from the last, so it uses 4 of";
    assert!(text.contains(said), "{text}");
}

#[test]
fn healthy_code_gets_no_finding() {
    assert_eq!(findings("healthy"), [Value::Null; 0]);
}

#[test]
fn sharing_is_found_with_its_variable_and_the_other_line() {
    let found = findings("threads");
    assert_eq!(
        kinds(&found),
        [
            ["beside", "false_sharing"],
            ["together", "contended_atomic"]
        ]
    );
    for (finding, variable) in found.iter().zip(["pair", "total"]) {
        assert_eq!(finding["variable"], variable);
        assert_eq!(finding["other"]["line"], finding["line"]);
    }
}
