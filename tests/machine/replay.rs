//! Recordings from an H100, through the real code. `rounds.cu` is among the hardware tests.

use cyclemap::estimate::selftest::compare;
use cyclemap::estimate::{Analysis, Selection};
use cyclemap::profile::watch::{Series, Watch};
use cyclemap::profile::{Profile, store};
use cyclemap::recording::RunFolder;
use cyclemap::recording::truth::{Case, Subject};
use cyclemap::resolve::watch::Decoder;
use cyclemap::views::table::Screen;
use cyclemap::views::watch::{Ticker, summary};

use crate::support::{Sandbox, repository, succeed};

/// As ncu counts them.
const INSTRUCTIONS_IN_A_ROUND: f64 = 110_002_176.0;
const BYTES_IN_A_ROUND: f64 = (256 << 20) as f64;

fn merged(name: &str) -> Profile {
    let (sandbox, path) = (Sandbox::default(), store::DEFAULT_PATH);
    let recordings = repository("tests/machine/fixtures").join(name);
    succeed(sandbox.cyclemap(&["merge", "-o", path]).arg(recordings));
    store::load(&sandbox.path(path)).unwrap()
}

fn watched(name: &str) -> Watch {
    let run = merged(name).runs.into_values().next().unwrap();
    run.watch.unwrap()
}

fn series<'w>(watch: &'w Watch, name: &str) -> &'w Series {
    watch.series.iter().find(|it| it.name == name).unwrap()
}

fn total(series: &Series) -> f64 {
    series.points.iter().map(|point| point.1).sum()
}

#[test]
fn totals_are_exact_across_a_reset() {
    let (watch, rounds) = (watched("reset"), 214.0);
    assert_eq!(watch.launches.len() as f64, 2.0 * rounds);
    let instructions = total(series(&watch, "sm__inst_executed.sum"));
    assert_eq!(instructions, rounds * INSTRUCTIONS_IN_A_ROUND);
    let read = total(series(&watch, "dram__bytes_read.sum"));
    assert!((read / (rounds * BYTES_IN_A_ROUND) - 1.0).abs() < 0.001);
}

#[test]
fn instructions_are_counted_while_a_kernel_runs_and_only_then() {
    let watch = watched("named");
    let instructions = series(&watch, "inst_executed");
    assert_eq!(total(instructions), 13.0 * INSTRUCTIONS_IN_A_ROUND);
    for (start, end, count) in instructions.intervals() {
        let overlaps = watch.launches.iter().map(|kernel| {
            let until = end.0.min(kernel.start.0 + kernel.duration.0);
            until.saturating_sub(start.0.max(kernel.start.0))
        });
        match overlaps.sum() {
            0 => assert_eq!(count, 0.0, "{start:?}"),
            5000.. => assert!(count > 0.0, "{start:?}"),
            _ => {}
        }
    }
}

/// 144 of this recording's samples have none.
#[test]
fn samples_without_timestamps_are_put_in_their_places() {
    let watch = watched("overlap");
    let instructions = series(&watch, "sm__inst_executed.sum");
    assert_eq!(
        (instructions.points.len(), instructions.gaps.len()),
        (533, 1)
    );
    for (start, end, _) in instructions.intervals() {
        assert!(end.since(start).0.abs_diff(1_000_000) < 100, "{start:?}");
    }
}

#[test]
fn the_live_view_and_the_summary_fit_a_terminal() {
    let folders = RunFolder::find(&repository("tests/machine/fixtures/reset")).unwrap();
    let mut decoder = Decoder::new(folders[0].start().unwrap().started_monotonic);
    let mut events = Vec::new();
    let mut keep = |event| events.push(event);
    let decode = |file, frame| decoder.decode(file, frame, &mut keep);
    folders[0].read(&mut Vec::new(), decode).unwrap();

    let (watch, mut text) = (watched("reset"), String::new());
    for width in [80, 120] {
        let (screen, mut end) = (Screen { width: Some(width) }, Vec::new());
        summary(&mut end, screen, &watch).unwrap();
        let shown = crate::series::show(Ticker::new(screen), &events) + &crate::plain(&end);
        assert!(shown.lines().all(|line| line.chars().count() <= width));
        text += &shown;
    }
    insta::assert_snapshot!(text);
}

/// The true cycles are from the kernels' own clocks, without a profiler.
#[test]
fn the_selftests_gpu_loops_have_their_true_costs() {
    let cases = [
        ("ffma", 4.0, 6000),
        ("dfma", 8.0, 3000),
        ("ex2", 17.0, 1500),
        ("shared_load", 23.0, 1200),
        ("l1_load", 34.0, 800),
        ("l2_load", 279.0, 100),
        ("awaited_load", 279.0, 100),
    ];
    let cases = cases.map(|(kernel, cycles, iterations)| Case {
        name: kernel.to_owned(),
        subject: Subject::GpuLine {
            kernel: kernel.to_owned(),
            line: 2,
        },
        links: 64,
        executions: 20 * 132 * iterations,
        cycles,
    });
    let profile = merged("selftest");
    for case in compare(&Analysis::new(&profile, &Selection::default()), "", &cases) {
        assert!(case.exact && case.verdict.passes(), "{case:?}");
        assert!(case.error.unwrap().abs() < 0.05, "{case:?}");
    }
}
