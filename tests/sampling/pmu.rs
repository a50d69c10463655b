//! Live sampling of cycles and instructions, on a PMU that timers stand in for.

use cyclemap::profile::cpu_timing::SampleSource;

use crate::attach::{assert_unharmed, start_server};
use crate::rig::{Method, Rig, Timed};
use crate::support;

/// Runs cyclemap on the mock PMU, built with `flags`, and returns where its samples came from.
fn on_mock_pmu(rig: &Rig, flags: &[&str], arguments: &[&str]) -> SampleSource {
    let mock = rig.build("mock_pmu", &[&["-shared", "-fPIC"], flags].concat());
    support::succeed(rig.cyclemap(arguments).env("LD_PRELOAD", mock));
    Timed::load(&rig.sandbox).timing().source.clone()
}

#[track_caller]
fn assert_cpi_is_estimated(rig: &Rig, function: &str) {
    let rows = rig.sandbox.rows("function");
    let row = rows.iter().find(|row| row["function"] == function).unwrap();
    let cpi = row["cpi"]["value"].as_f64();
    assert!(cpi.is_some_and(|cpi| (1.4..2.8).contains(&cpi)), "{row}");
    assert_eq!(row["exact"], false);
}

#[test]
fn one_run_gives_cpi() {
    let Some(rig) = Rig::new(Method::PerfEvents) else {
        return;
    };
    let program = rig.build("family", &[]);
    let source = on_mock_pmu(&rig, &[], &["run", "--once", "--no-stacks", &program]);
    assert_eq!(source, SampleSource::Cycles { precise: true });
    for function in ["in_main", "in_thread", "in_exec"] {
        assert_cpi_is_estimated(&rig, function);
    }
}

#[test]
fn samples_with_stacks_are_not_precise() {
    let Some(rig) = Rig::new(Method::PerfEvents) else {
        return;
    };
    let source = on_mock_pmu(&rig, &[], &["run", "--once", "true"]);
    assert_eq!(source, SampleSource::Cycles { precise: false });
}

#[test]
fn attach_gives_cpi() {
    let Some(rig) = Rig::new(Method::PerfEvents) else {
        return;
    };
    let server = start_server(&rig).unwrap();
    let pid = server.id().to_string();
    let arguments = ["attach", &pid, "--duration", "1s", "--no-stacks"];
    on_mock_pmu(&rig, &[], &arguments);
    assert_unharmed(server);
    assert_cpi_is_estimated(&rig, "in_second");
}

#[test]
fn a_pmu_that_never_interrupts_gives_way_to_the_timer() {
    let Some(rig) = Rig::new(Method::PerfEvents) else {
        return;
    };
    let source = on_mock_pmu(&rig, &["-DSILENT"], &["run", "--once", "true"]);
    assert_eq!(source, SampleSource::Timer);
}
