//! Windows of the timing run: what they give, and what they keep clear of.

use cyclemap::profile::gpu_counters::calibration::WARP_INSTRUCTIONS;

use crate::mock::{DURATION_NS, Mock, Observed, SM_CYCLES, WARPS};
use crate::support;

/// A loop that lasts long enough to be steady, however slow the machine is.
fn steady(step: &str) -> String {
    format!("{step} sleep=10 ").repeat(40)
}

fn time(options: &str, script: &str) -> Option<Observed> {
    let observed = Mock::new()?.record("time", options, &format!("init load=1 {script}"));
    let output = &observed.output;
    assert!(output.status.success(), "{}", support::stderr(output));
    Some(observed)
}

fn counted(observed: &Observed) -> Vec<Vec<&str>> {
    let windows = observed.timing().counted.iter();
    let names = windows.map(|window| {
        let mut names = Vec::from_iter(window.kernels.iter().map(|it| it.name.as_str()));
        names.sort();
        names
    });
    names.collect()
}

#[test]
fn a_window_takes_whole_steps_and_loses_no_launch() {
    let Some(observed) = time("", &steady("wanted wanted other")) else {
        return;
    };
    assert_eq!(observed.warnings(), [""; 0]);
    assert_eq!(counted(&observed), [["other", "wanted"]]);
    let timing = observed.timing();
    for (name, in_step) in [("wanted", 2), ("other", 1)] {
        let kernel = timing.kernels.iter().find(|it| it.name == name).unwrap();
        assert_eq!(kernel.launches, 40 * in_step);
        assert_eq!(kernel.duration.unwrap().0, kernel.launches * DURATION_NS);
        // One step for the counters, and one for the counts.
        assert_eq!(kernel.unsampled.0, 2 * in_step * DURATION_NS);
        assert_eq!(observed.sm_cycles(kernel.id()), 38 * in_step * SM_CYCLES);
    }
}

#[test]
fn a_long_step_is_sampled_less_often_after_its_window() {
    for (length, is_long) in [(3, false), (70, true)] {
        let Some(observed) = time("", &steady(&("wanted ".repeat(length) + "other"))) else {
            return;
        };
        let mut periods = observed.timing().windows.iter().map(|it| it.period_cycles);
        assert!(periods.next().unwrap() < 1 << 17);
        assert_eq!(periods.any(|it| it == 1 << 17), is_long);
    }
}

#[test]
fn a_kernel_that_comes_later_gets_a_window_too() {
    let script = steady("wanted") + &steady("wanted other");
    let Some(observed) = time("", &script) else {
        return;
    };
    assert_eq!(counted(&observed), [&["wanted"][..], &["other", "wanted"]]);
    for window in &observed.timing().counted {
        assert!(window.instructions.values().all(|it| it.warps == WARPS));
    }
    let measured = &observed.run().gpu_counters.as_ref().unwrap().processes[0].launches;
    let instructions = measured.iter().map(|it| it.counter(WARP_INSTRUCTIONS));
    assert_eq!(Vec::from_iter(instructions), [Some(2.0 * WARPS as f64); 3]);
}

#[test]
fn graphs_stay_out_of_windows() {
    let graph = "capture wanted instantiate";
    let script = format!("{graph} {} {}", steady("graph other"), steady("wanted"));
    let Some(observed) = time("", &script) else {
        return;
    };
    assert_eq!(counted(&observed), [["wanted"]]);
    assert!(observed.message("gpu-no-window").contains("CUDA graphs"));
    let body = format!("capture wanted loop {}", steady("wanted"));
    let observed = time("", &body).unwrap();
    assert!(counted(&observed).is_empty());
}

#[test]
fn trials_and_untouched_runs_get_none() {
    let trials = "wanted*5 sleep=50 other*5 sleep=50 use=1 wanted*5 sleep=50 other*5";
    for (options, script) in [
        ("", format!("load=2 {trials}")),
        ("--untouched", steady("wanted")),
    ] {
        let Some(observed) = time(options, &script) else {
            return;
        };
        assert!(counted(&observed).is_empty() && observed.run().gpu_counters.is_none());
    }
}

#[test]
fn a_kernel_that_waits_for_a_later_one_is_kept_out() {
    let step = "new-stream spin=wanted new-stream other";
    let Some(observed) = time("", &steady(step)) else {
        return;
    };
    assert!(counted(&observed).is_empty() && observed.run().gpu_counters.is_none());
    assert_eq!(observed.warnings(), ["gpu-no-window"]);
}

#[test]
fn a_signal_as_a_window_opens_loses_nothing() {
    let Some(mock) = Mock::new() else { return };
    let script = format!("init load=1 {}", steady("wanted"));
    let observed = (mock.with("MOCK_SIGNAL_AT_STOP", "15")).record("time", "", &script);
    assert_eq!(observed.warnings(), [""; 0]);
    assert!((6..40).contains(&observed.timing().kernels[0].launches));
}

#[test]
fn the_agents_sleep_is_not_the_programs() {
    let Some(mock) = Mock::new() else { return };
    let script = format!("init load=1 {}", steady("wanted"));
    support::succeed(&mut mock.command("run --once", &script));
    let waits = support::succeed(&mut mock.sandbox.cyclemap(&["report", "--waits"]));
    let waits = support::stdout(&waits);
    let ours = |line: &&str| line.contains(" sleep ") && line.contains("libcyclemap_agent");
    assert_eq!(waits.lines().find(ours), None);
}

#[test]
fn a_filter_keeps_its_launches_only() {
    let script = format!("{} start {}", steady("wanted"), steady("wanted other"));
    let Some(observed) = time("--kernels wanted", &script) else {
        return;
    };
    assert_eq!(counted(&observed), [["wanted"]]);
    assert_eq!(observed.timing().kernels[0].launches, 40);
}
