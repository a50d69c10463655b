//! System time, from invented runs in which windows found 1,000 calls.

use cyclemap::profile::cpu_timing::{Stay, Stays};
use cyclemap::profile::{Run, store};
use cyclemap::recording::stays::{Amount, Cause, State};
use cyclemap::units::Nanos;
use serde_json::Value;

use crate::invented::{counted, profile, site, timed, timing};
use crate::support::Sandbox;

fn with_calls(ns: f64) -> Run {
    let mut run = timed(&[("system_after", 100)]);
    let stay = Stay {
        site: site("system_call"),
        caller: None,
        thread: 0,
        cause: Cause::Call(1),
        state: State::Running,
        amount: Amount {
            ns,
            count: 1000.0,
            ..Amount::default()
        },
    };
    timing(&mut run).stays = Some(Stays {
        all: vec![stay],
        ..Stays::default()
    });
    run
}

fn report(runs: impl IntoIterator<Item = Run>) -> Value {
    let sandbox = Sandbox::default();
    store::save(&profile(runs), &sandbox.path("profile.cyclemap")).unwrap();
    sandbox.json(&["report"])
}

#[test]
fn a_counting_run_gives_the_brief_calls_unless_the_windows_missed_most() {
    let cases = [
        (6e5, 4000, 4000.0),
        (6e5, 1_000_000, 1000.0),
        (20e6, 4000, 1000.0),
    ];
    for (ns, executions, calls) in cases {
        let report = report([with_calls(ns), counted(&[("system", executions)], &[])]);
        let row = &report["stays"][0];
        assert_eq!(row["count"].as_f64(), Some(calls), "{row}");
        assert_eq!(row["ns_each"]["value"].as_f64(), Some(ns / calls));
    }
}

#[test]
fn a_call_that_blocks_once_is_made_as_often_as_it_waits() {
    for (call, expected) in [(libc::SYS_nanosleep, 2000.0), (libc::SYS_write, 1000.0)] {
        let mut run = with_calls(10e6);
        let stays = &mut timing(&mut run).stays.as_mut().unwrap().all;
        stays[0].cause = Cause::Call(call as _);
        let mut wait = stays[0];
        (wait.state, wait.amount.ns, wait.amount.count) = (State::Blocked, 500e6, 2000.0);
        stays.push(wait);
        let report = report([run]);
        let mut rows = report["stays"].as_array().unwrap().iter();
        let row = rows.find(|it| it["kind"] == "system").unwrap();
        assert_eq!(row["count"], expected, "{row}");
    }
}

#[test]
fn system_time_on_no_line_gives_way_to_the_kernels_total() {
    let mut run = with_calls(20e6);
    timing(&mut run).threads[0].system = Some(Nanos(90_000_000));
    run.end.as_mut().unwrap().system = Nanos(30_000_000);
    assert_eq!(report([run])["cpu"]["unplaced_system_ns"], 10e6);
}

#[test]
fn a_wait_during_a_gpu_window_is_not_the_programs() {
    for (module, kind) in [("app", "sleep"), ("[cyclemap]", "idle")] {
        let mut run = with_calls(900e6);
        timing(&mut run).stays.as_mut().unwrap().all[0].state = State::Asleep;
        let mut profile = profile([run]);
        let function = profile.functions.get_mut(&site("system").function).unwrap();
        function.module.name = module.into();
        let sandbox = Sandbox::default();
        store::save(&profile, &sandbox.path("profile.cyclemap")).unwrap();
        assert_eq!(sandbox.json(&["report"])["stays"][0]["kind"], kind);
    }
}
