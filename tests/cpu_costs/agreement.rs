//! Time is divided by counts only where both describe the same work.

use std::sync::Arc;

use cyclemap::estimate::cpu::{Activity, Withheld};
use cyclemap::estimate::{Analysis, By, Selection};
use cyclemap::profile::cpu_counts::{CountError, MeasuredCounts};
use cyclemap::profile::cpu_timing::{Retired, SampleSource};
use cyclemap::profile::{CodeKind, FunctionId, Run, Span};
use cyclemap::units::Nanos;

use crate::invented::{PERIOD, analyse, costs, counted, profile, site, timed, timing, warned};

/// `leaf`'s `imul` takes 3 ns in these.
fn leaf_time() -> Run {
    timed(&[("leaf_ret", 300)])
}

fn leaf_counts() -> Run {
    counted(&[("leaf", 10_000_000)], &[])
}

fn leaf_ns(analysis: &Analysis) -> Option<f64> {
    let ns = costs(analysis, By::Instruction, "leaf").ns_per_execution;
    ns.map(|ns| (ns.value * 1e6).round() / 1e6)
}

fn on_rank(index: u32, mut run: Run) -> Run {
    run.start.command.push(index.to_string());
    run
}

#[test]
fn repeats_are_averaged_and_jobs_add_up() {
    let repeats = || {
        [
            timed(&[("leaf_ret", 200)]),
            timed(&[("leaf_ret", 400)]),
            leaf_counts(),
            leaf_counts(),
        ]
    };
    let profile = profile(
        repeats()
            .into_iter()
            .chain(repeats().map(|run| on_rank(1, run))),
    );
    let analysis = analyse(&profile);
    let leaf = costs(&analysis, By::Function, "leaf");
    assert_eq!(
        (leaf.samples, leaf.executions, leaf.exact),
        (1200, Some(20_000_000), true)
    );
    assert_eq!(
        leaf.time_by_run_ns,
        [400, 800].map(|it| (it * PERIOD) as f64)
    );
    assert_eq!(leaf_ns(&analysis), Some(3.0));
}

#[test]
fn one_pass_alone_reports_what_it_has() {
    let leaf = |runs: Vec<Run>| costs(&analyse(&profile(runs)), By::Function, "leaf");
    let time = leaf(vec![leaf_time()]);
    assert!(time.time_ns.is_some() && !time.exact);
    assert_eq!(
        (time.executions, time.instructions, time.cpi),
        (None, None, None)
    );
    let counts = leaf(vec![leaf_counts()]);
    assert_eq!(
        (counts.instructions, counts.time_ns, counts.cpi),
        (Some(20_000_000), None, None)
    );
    let unpaired = leaf(vec![leaf_time(), on_rank(1, leaf_counts())]);
    assert_eq!((unpaired.executions, unpaired.cpi), (None, None));
}

#[test]
fn code_that_drew_no_sample_has_an_upper_bound() {
    let counts = counted(&[("leaf", 10_000_000), ("system", 1000)], &[]);
    for time in [leaf_time(), timed(&[])] {
        let profile = profile([time, counts.clone()]);
        let each = costs(&analyse(&profile), By::Instruction, "system_call").ns_per_execution;
        let each = each.unwrap();
        assert!(each.value == 0.0 && each.low == 0.0 && (100.0..400.0).contains(&each.high));
    }
}

#[test]
fn ratios_are_withheld_only_in_the_function_that_differs() {
    let time = timed(&[
        ("leaf_ret", 300),
        ("loads_ret", 50),
        ("loads_end", 50),
        ("coin_ret", 50),
    ]);
    let counts = [("leaf", 10_000_000), ("loads", 1000), ("loads_other", 0)];
    let profile = profile([time, counted(&counts, &[])]);
    let analysis = analyse(&profile);
    assert_eq!(leaf_ns(&analysis), Some(3.0));
    for (label, executions) in [("loads_miss", Some(1000)), ("coin_ret", None)] {
        let row = costs(&analysis, By::Function, label);
        assert_eq!((row.executions, row.cpi), (executions, None));
        assert_eq!(row.cpu.withheld, Some(Withheld::RunsDiffer));
    }
    assert!(warned(&analysis, "runs-differ"));
}

#[test]
fn counts_that_could_not_have_run_in_the_time_or_that_vary_are_not_divided() {
    let too_many = vec![
        leaf_time(),
        counted(&[("straight", 1 << 40), ("leaf", 10)], &[]),
    ];
    let varying = vec![
        leaf_time(),
        leaf_counts(),
        counted(&[("leaf", 5_000_000)], &[]),
    ];
    for (runs, label) in [(too_many, "straight"), (varying, "leaf")] {
        let profile = profile(runs);
        let analysis = analyse(&profile);
        assert_eq!(costs(&analysis, By::Function, label).cpi, None);
        assert!(warned(&analysis, "runs-differ"));
    }
}

#[test]
fn unmeasured_work_is_proved_or_disproved_by_a_second_counting_run() {
    let counts = |leaf, coin| counted(&[("leaf", leaf), ("coin", coin)], &[]);
    let cases = [
        (None, Some("work-unmeasured")),
        (Some((10_000_000, 990)), None),
        (Some((10_010_000, 990)), Some("work-unmeasured")),
        (Some((10_100_000, 990)), Some("runs-differ")),
    ];
    for (second, expected) in cases {
        let first = [timed(&[("leaf_ret", 300)]), counts(10_000_000, 1000)];
        let second = second.map(|(leaf, coin)| counts(leaf, coin));
        let profile = profile(first.into_iter().chain(second));
        let analysis = analyse(&profile);
        let codes = ["work-unmeasured", "runs-differ"];
        assert_eq!(codes.into_iter().find(|it| warned(&analysis, it)), expected);
        let withheld = |label| costs(&analysis, By::Function, label).cpi.is_none();
        assert_eq!(
            ["leaf", "coin"].map(withheld),
            [expected == Some("runs-differ"); 2]
        );
    }
}

/// A timing run of a second in `leaf`, whose calls were measured. No anchor watched the first 20 ms.
fn leaf_measured(calls: u64) -> Run {
    let mut run = timed(&[("leaf_ret", 10_000)]);
    let function = site("leaf").function;
    let mut counts = counted(&[("leaf", calls)], &[]).cpu_counts.unwrap();
    let mut counts = Arc::unwrap_or_clone(counts.functions.remove(&function).unwrap());
    counts.ranges[0].end = site("leaf_ret").address;
    let errors = vec![CountError {
        deviation: 0.01,
        unwatched: 0.02,
        ..CountError::default()
    }];
    timing(&mut run).measured = Some([(function, MeasuredCounts { counts, errors })].into());
    run
}

/// As under a benchmark's harness, when counting happens to be about as fast as timing.
#[test]
fn a_vague_measurement_stands_in_for_counting_runs_that_disagree() {
    for (again, expected) in [(10_000_000, 10_000_000), (10_100_000, 9_500_000)] {
        let mut timed = leaf_measured(9_500_000);
        let measured = timing(&mut timed)
            .measured
            .iter_mut()
            .flat_map(|it| it.values_mut());
        measured.for_each(|it| it.errors[0].deviation = 0.2);
        let counts = |calls| counted(&[("leaf", calls)], &[]);
        let profile = profile([timed, counts(10_000_000), counts(again)]);
        let leaf = costs(&analyse(&profile), By::Function, "leaf");
        assert_eq!(leaf.executions, Some(expected));
        assert!(leaf.ns_per_execution.is_some(), "{leaf:?}");
    }
}

#[test]
fn calls_that_an_anchor_may_have_missed_do_not_make_the_work_unequal() {
    // The calls that were measured, those that were counted, and which of them stand.
    let cases = [
        (18, 3442, 3442),
        (3442, 18, 3442),
        (1_000_000, 1_300_000, 1_000_000),
    ];
    for (measured, exact, expected) in cases {
        let counts = || counted(&[("leaf", exact)], &[]);
        let profile = profile([leaf_measured(measured), counts(), counts()]);
        let analysis = analyse(&profile);
        let leaf = costs(&analysis, By::Function, "leaf");
        assert_eq!(leaf.executions, Some(expected));
        assert_eq!(warned(&analysis, "work-differs"), expected != exact);
    }
}

#[test]
fn calls_that_may_have_been_missed_prove_no_equal_work_either() {
    let profile = profile([leaf_measured(18), counted(&[("leaf", 3442)], &[])]);
    assert!(warned(&analyse(&profile), "work-unmeasured"));
}

#[test]
fn nor_are_they_made_up_for_if_the_counting_runs_differ_in_their_calls() {
    let counts = |calls: u64| counted(&[("leaf", calls), ("leaf_ret", 10_000_000 - calls)], &[]);
    let profile = profile([leaf_measured(100), counts(3000), counts(2500)]);
    let withheld = costs(&analyse(&profile), By::Function, "leaf").cpu.withheld;
    assert_eq!(withheld, Some(Withheld::RunsDiffer));
}

#[test]
fn nor_if_a_counting_run_does_not_know_its_calls() {
    let counts = || counted(&[("leaf", 3000), ("leaf_ret", 10_000_000)], &[]);
    let without_entry = counted(&[("leaf_ret", 10_003_000)], &[]);
    let withheld = [counts(), without_entry].map(|again| {
        let profile = profile([leaf_measured(100), counts(), again]);
        costs(&analyse(&profile), By::Function, "leaf").cpu.withheld
    });
    assert_eq!(withheld, [None, Some(Withheld::RunsDiffer)]);
}

#[test]
fn busy_waiting_is_spin_time_without_ratios() {
    let time = timed(&[("waits_check", 500), ("leaf_ret", 300), ("lock_ret", 100)]);
    let counts = [
        ("waits", 1),
        ("waits_pause", 777),
        ("waits_poll", 1),
        ("leaf", 10_000_000),
    ];
    let profile = profile([time, counted(&counts, &[("waits_again", 776)])]);
    let analysis = analyse(&profile);
    let pause = costs(&analysis, By::Instruction, "waits_pause");
    assert_eq!((pause.samples, pause.ns_per_execution), (500, None));
    assert_eq!(pause.cpu.activity, Some(Activity::Spin));
    assert_eq!(
        costs(&analysis, By::Function, "waits").cpu.withheld,
        Some(Withheld::BusyWaiting)
    );
    assert_eq!(leaf_ns(&analysis), Some(3.0));
    assert!(warned(&analysis, "busy-waiting"));
    let user = analysis.cpu.summary().unwrap().user;
    let split = [user.effective_ns, user.spin_ns, user.threading_overhead_ns];
    assert_eq!(
        split.map(|ns| ns.unwrap().value as u64 / PERIOD),
        [300, 500, 100]
    );
}

#[test]
fn time_in_and_beneath_cupti_is_the_profilers_own() {
    let mut run = timed(&[
        ("caller_branch start_call", 50),
        ("leaf_ret caller_call start_call", 100),
        ("leaf_ret start_call", 300),
    ]);
    timing(&mut run).interrupt_cost_ns = Some(0.0);
    let mut profile = profile([run]);
    profile
        .functions
        .get_mut(&site("caller").function)
        .unwrap()
        .module
        .name = "libcupti.so.13".into();
    let analysis = analyse(&profile);
    let summary = analysis.cpu.summary().unwrap();
    let times = [
        summary.profiler_ns.unwrap(),
        summary.user.effective_ns.unwrap().value,
    ];
    assert_eq!(times.map(|ns| ns as u64 / PERIOD), [150, 300]);
    assert_eq!(
        costs(&analysis, By::Function, "caller").cpu.note().unwrap(),
        "added by cyclemap"
    );
}

#[test]
fn a_lock_that_was_always_free_is_overhead_with_ratios() {
    let counts = counted(&[("pthread_mutex_lock", 1_000_000), ("lock_pause", 0)], &[]);
    let profile = profile([timed(&[("lock_check", 200)]), counts]);
    let lock = costs(&analyse(&profile), By::Function, "pthread_mutex_lock");
    assert_eq!(
        (lock.cpu.activity, lock.cpu.withheld),
        (Some(Activity::Overhead), None)
    );
    assert!(lock.ns_per_execution.unwrap().holds(20.0));
}

#[test]
fn work_that_far_outlasts_the_counting_run_is_not_divided() {
    let lasting = |samples, mut run: Run| {
        run.end.as_mut().unwrap().user = Nanos(samples * PERIOD);
        run
    };
    let time = |samples| timed(&[("leaf_ret", samples), ("coin_ret", 20)]);
    let counts = || counted(&[("leaf", 10_000_000), ("coin", 1000)], &[]);
    let cases = [
        (vec![lasting(320, time(300)), lasting(30, counts())], true),
        (vec![lasting(320, time(300)), lasting(80, counts())], false),
    ];
    for (runs, differ) in cases {
        let profile = profile(runs);
        let withheld = |label| costs(&analyse(&profile), By::Function, label).cpi.is_none();
        assert_eq!(["leaf", "coin"].map(withheld), [differ, false]);
    }
}

#[test]
fn counts_of_another_span_or_incomplete_ones_are_not_divided() {
    let part = |mut run: Run| {
        run.start.span = Some(Span {
            delay: Nanos(1),
            duration: None,
        });
        run
    };
    let mut incomplete = leaf_counts();
    incomplete.cpu_counts.as_mut().unwrap().complete = false;
    let cases = [
        ([part(leaf_time()), leaf_counts()], "span-differs"),
        ([part(leaf_time()), part(leaf_counts())], "span-differs"),
        ([leaf_time(), part(leaf_counts())], "span-differs"),
        ([leaf_time(), incomplete], "counts-incomplete"),
    ];
    for (runs, code) in cases {
        let profile = profile(runs);
        let analysis = analyse(&profile);
        let leaf = costs(&analysis, By::Function, "leaf");
        assert!(leaf.time_ns.is_some() && leaf.cpi.is_none() && !leaf.exact);
        assert!(warned(&analysis, code));
    }
}

#[test]
fn a_binary_that_changed_between_runs_is_noticed() {
    let (old, new) = (site("leaf").function, FunctionId(1));
    let mut time = leaf_time();
    timing(&mut time).samples[0].site.function = new;
    let mut profile = profile([time, leaf_counts()]);
    let mut rebuilt = profile.functions[&old].clone();
    rebuilt.module.key = "another build".into();
    profile.functions.insert(new, rebuilt);
    let analysis = analyse(&profile);
    assert!(
        analysis
            .rows(By::Instruction)
            .iter()
            .all(|row| row.costs.cpi.is_none())
    );
    assert!(warned(&analysis, "binary-changed"));
}

#[test]
fn generated_code_has_instructions_and_time_but_no_ratios() {
    let mut counts = leaf_counts();
    let leaf = site("leaf").function;
    let functions = &mut counts.cpu_counts.as_mut().unwrap().functions;
    std::sync::Arc::make_mut(functions.get_mut(&leaf).unwrap()).unplaced_instructions = 1234;
    let mut profile = profile([leaf_time(), counts]);
    let function = profile.functions.get_mut(&leaf).unwrap();
    (function.kind, function.instructions) = (CodeKind::Jit, Vec::new());
    let analysis = analyse(&profile);
    let row = costs(&analysis, By::Function, "leaf");
    assert_eq!(
        (row.samples, row.instructions, row.executions, row.cpi),
        (300, Some(1234), None, None)
    );
    assert!(warned(&analysis, "jit-code"));
}

#[test]
fn a_pmu_gives_estimated_counts_from_one_run() {
    let mut run = leaf_time();
    timing(&mut run).source = SampleSource::Cycles { precise: false };
    timing(&mut run).retired = vec![Retired {
        site: site("leaf_ret"),
        count: 100,
        instructions: 20_000_000,
    }];
    let profile = profile([run]);
    let analysis = analyse(&profile);
    let leaf = costs(&analysis, By::Function, "leaf");
    assert_eq!((leaf.executions, leaf.exact), (Some(10_000_000), false));
    let cpi = leaf.cpi.unwrap();
    assert!(
        (cpi.value - 1.5).abs() < 1e-9 && cpi.low < 1.3 && cpi.high > 1.8,
        "{cpi:?}"
    );
    assert!(warned(&analysis, "counts-estimated"));
}

#[test]
fn a_selected_thread_has_its_own_time_and_no_counts() {
    let mut run = timed(&[("leaf_ret", 300), ("leaf_ret", 100)]);
    timing(&mut run).samples[1].thread = 1;
    let mut other = leaf_time();
    timing(&mut other).threads.truncate(1);
    let profile = profile([run, other, leaf_counts()]);
    let thread = Selection {
        thread: Some(2),
        ..Selection::default()
    };
    let leaf = costs(&Analysis::new(&profile, &thread), By::Function, "leaf");
    assert_eq!(leaf.time_ns.unwrap().value, (100 * PERIOD) as f64);
    assert_eq!((leaf.executions, leaf.cpi), (None, None));
}

#[test]
fn code_without_lines_gets_the_hint_to_rebuild() {
    let profile = profile([leaf_time()]);
    let warnings = analyse(&profile).warnings();
    let hint = warnings
        .iter()
        .find(|it| it.code == "no-line-info")
        .unwrap();
    assert!(hint.message.contains("shapes") && hint.message.contains("-g"));
}
