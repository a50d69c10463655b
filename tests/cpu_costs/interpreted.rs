//! The costs of Python's lines, from invented runs in which `leaf` is the interpreter.

use cyclemap::estimate::cpu::Withheld;
use cyclemap::estimate::{By, Costs};
use cyclemap::profile::cpu_counts::{CountError, LineCounts, MeasuredCounts};
use cyclemap::profile::cpu_timing::Samples;
use cyclemap::profile::{
    CodeKind, FunctionId, Profile, Run, SourceFrame, StackFrame, StackTable, store,
};

use crate::invented::{analyse, counted, profile, samples, site, timed_with, timing, warned};
use crate::support::{Sandbox, stdout, succeed};

const OWN: &str = "/app/main.py";
const LIBRARY: &str = "/venv/lib/python3.12/site-packages/library/core.py";
const TOOL: &str = "/venv/lib/python3.12/site-packages/tool/cli.py";
const UNSEEN: (&str, u32) = ("[unseen Python calls]", 0);

/// Each file has one function, which takes the place of a native one.
fn id(file: &str) -> FunctionId {
    let label = match file {
        OWN => "loads",
        LIBRARY => "system",
        TOOL => "straight",
        _ => "start_call",
    };
    site(label).function
}

/// Each stack has files and lines, outermost first, and its samples.
fn timed(all: &[(&[(&str, u32)], u64)]) -> Run {
    let mut stacks = StackTable::default();
    let frame = |(file, line): (&str, u32)| match line {
        0 => StackFrame::Range(file.into()),
        _ => StackFrame::Interpreted {
            function: "f".into(),
            file: file.into(),
            line,
        },
    };
    let landed = all.iter().map(|&(frames, count)| Samples {
        caller: (frames.iter()).fold(None, |outer, &it| Some(stacks.push(outer, frame(it)))),
        stack_complete: true,
        ..samples(site("leaf_ret"), count)
    });
    let run = timed_with(landed.collect());
    Run { stacks, ..run }
}

fn of_python(files: &[&str], runs: impl IntoIterator<Item = Run>) -> Profile {
    let mut profile = profile(runs);
    let leaf = profile.functions.get_mut(&site("leaf").function).unwrap();
    leaf.name = Some("_PyEval_EvalFrameDefault".into());
    (profile.functions.values_mut()).for_each(|it| it.frames.clear());
    for &file in files {
        let function = profile.functions.get_mut(&id(file)).unwrap();
        (function.kind, function.instructions) = (CodeKind::Interpreted, Default::default());
        function.frames = Vec::from_iter((1..4).map(|line| SourceFrame {
            function: Some("f".into()),
            file: Some(file.into()),
            line: Some(line),
            system: false,
            caller: None,
            checksum: None,
        }));
    }
    profile
}

fn line(profile: &Profile, file: &str, line: u32) -> Option<Costs> {
    let mut rows = analyse(profile).rows_of(id(file), By::OwnLine).into_iter();
    rows.find(|it| it.line() == Some(line)).map(|it| it.costs)
}

/// A timing run whose bursts put the interpreter's work at some factor, with some deviation, and
/// found twice the work in a function that hashes.
fn rehashed(factor: f64, deviation: f32) -> Run {
    let mut run = timed(&[(&[(OWN, 1)], 800)]);
    timing(&mut run)
        .samples
        .push(samples(site("coin_ret"), 200));
    let work = [
        ("leaf", (1e7 * factor) as u64, deviation),
        ("coin", 200_000, 0.001),
    ];
    let measured = work.map(|(label, executions, deviation)| {
        let (id, all) = (site(label).function, counted(&[(label, executions)], &[]));
        let counts = (*all.cpu_counts.unwrap().functions[&id]).clone();
        let error = CountError {
            deviation,
            ..CountError::default()
        };
        let errors = vec![error];
        (id, MeasuredCounts { counts, errors })
    });
    timing(&mut run).measured = Some(measured.into());
    run
}

fn counted_lines(executions: u64) -> Run {
    let mut run = counted(&[("leaf", 10_000_000), ("coin", 100_000)], &[]);
    let lines = LineCounts {
        lines: [(1, executions)].into(),
        ..LineCounts::default()
    };
    run.cpu_counts.as_mut().unwrap().interpreted = [(id(OWN), lines)].into();
    run
}

#[test]
fn a_second_count_of_the_same_lines_outweighs_vague_bursts_and_not_clear_ones() {
    let cases = [
        (0.89, 0.1, Some(1000), true),
        (0.89, 0.1, Some(1010), false),
        (0.89, 0.1, None, false),
        (0.89, 0.005, Some(1000), false),
        (1.5, 0.3, Some(1000), false),
    ];
    for (factor, deviation, again, has_cost) in cases {
        let runs = [rehashed(factor, deviation), counted_lines(1000)];
        let profile = of_python(&[OWN], runs.into_iter().chain(again.map(counted_lines)));
        let (costs, case) = (line(&profile, OWN, 1).unwrap(), (factor, deviation, again));
        assert_eq!(costs.ns_per_execution.is_some(), has_cost, "{case:?}");
        assert_eq!(costs.cpu.withheld == Some(Withheld::RunsDiffer), !has_cost);
        // That is what makes `run` count again.
        assert_eq!(
            warned(&analyse(&profile), "work-unmeasured"),
            again.is_none()
        );
    }
}

#[test]
fn a_line_that_repeats_exactly_keeps_its_cost_beside_one_that_polls() {
    let counts = |polls: u64| {
        let mut run = counted(&[("leaf", 10_000_000 + 1000 * polls)], &[]);
        let lines = LineCounts {
            lines: [(1, 1000), (2, polls)].into(),
            ..LineCounts::default()
        };
        run.cpu_counts.as_mut().unwrap().interpreted = [(id(OWN), lines)].into();
        run
    };
    let time = timed(&[(&[(OWN, 1)], 800), (&[(OWN, 2)], 200)]);
    let profile = of_python(&[OWN], [time, counts(100), counts(900)]);
    let each = [1, 2].map(|it| line(&profile, OWN, it).unwrap().ns_per_execution);
    assert_eq!(each.map(|it| Some(it?.value.round())), [Some(80e3), None]);
}

#[test]
fn a_comparison_leads_with_the_line_that_changed() {
    let sandbox = Sandbox::default();
    for (name, samples) in [("old", 8000), ("new", 2000)] {
        let run = |more: u64| timed(&[(&[(OWN, 1)], samples + more), (&[(OWN, 2)], 4000 + more)]);
        let profile = of_python(&[OWN], [0, 30, 10, 40, 20].map(run));
        store::save(&profile, &sandbox.path(name)).unwrap();
    }
    let text = stdout(&succeed(&mut sandbox.cyclemap(&["diff", "old", "new"])));
    let first = text.lines().find(|it| it.starts_with("faster"));
    assert!(first.is_some_and(|it| it.contains("main.py:1")), "{text}");
}

#[test]
fn unseen_calls_hide_about_as_much_of_a_callback_as_was_seen() {
    for (callback, lows) in [(1, 0.9..1.0), (2000, 0.4..0.5)] {
        let run = timed(&[
            (&[(OWN, 1), (LIBRARY, 1)], 5000),
            (&[(OWN, 1), UNSEEN, (LIBRARY, 2)], 5000),
            (&[(OWN, 1), (LIBRARY, 1), (OWN, 3)], callback),
        ]);
        let costs = line(&of_python(&[OWN, LIBRARY], [run]), OWN, 1);
        let time = costs.unwrap().time_ns.unwrap();
        assert!(lows.contains(&(time.low / time.value)), "{time:?}");
    }
}

#[test]
fn without_own_code_the_package_that_was_started_stands_in() {
    for (first, is_own) in [("<frozen runpy>", true), (OWN, false), ("<string>", false)] {
        let run = timed(&[(&[(first, 1), (TOOL, 2), (LIBRARY, 1)], 100)]);
        let profile = of_python(&[first, TOOL, LIBRARY], [run]);
        let rows = analyse(&profile).rows(By::OwnLine);
        assert_eq!(
            rows[0].id == id(TOOL) && rows[0].costs.samples == 100,
            is_own,
            "{first}"
        );
    }
}

/// As when a shell script starts Python, and the time is in what the interpreter's loop calls.
#[test]
fn samples_that_short_processes_missed_are_weighed_against_the_lines_own() {
    for (missed, has_cost) in [(30.0, true), (300.0, false)] {
        let mut run = timed(&[(&[(OWN, 1)], 2000), (&[(OWN, 1)], 20)]);
        timing(&mut run).samples[0].site = site("coin_ret");
        timing(&mut run).missed_samples = Some(missed);
        let costs = line(&of_python(&[OWN], [run, counted_lines(1000)]), OWN, 1).unwrap();
        assert_eq!(costs.ns_per_execution.is_some(), has_cost, "{costs:?}");
    }
}
