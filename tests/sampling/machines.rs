//! Machines unlike this one: with hundreds of cores, few descriptors, or a time namespace.

use std::process::Output;

use crate::rig::{Method, Rig, Timed};
use crate::support;

/// Runs a script in which `$CYCLEMAP` sees a machine of 384 cores.
fn on_many_cores(rig: &Rig, flags: &[&str], script: &str) -> Output {
    let flags = [&["-shared", "-fPIC", "-DCORES=384"], flags].concat();
    let mock = rig.build("many_cores", &flags);
    let cyclemap = format!("env LD_PRELOAD={mock} {}", env!("CARGO_BIN_EXE_cyclemap"));
    let mut shell = rig.sandbox.command("sh");
    support::succeed(shell.env("CYCLEMAP", cyclemap).args(["-c", script]))
}

#[test]
fn many_cores_and_libraries_fit_the_usual_limit_on_descriptors() {
    for limit in ["ulimit -Sn 1024", "ulimit -n 1024"] {
        let Some(rig) = Rig::new(Method::PerfEvents) else {
            return;
        };
        let library = rig.build("plugin", &["-shared", "-fPIC", "-DNAME=unused"]);
        let copies = Vec::from_iter((0..360).map(|number| format!("./{number}.so")));
        for copy in &copies {
            std::fs::copy(&library, rig.sandbox.path(copy)).unwrap();
        }
        let (copies, program) = (copies.join(":"), rig.build("calls", &[]));
        let record = "$CYCLEMAP record --pass time -o runs --";
        let script = format!("{limit}; {record} env LD_PRELOAD={copies} {program}");
        on_many_cores(&rig, &["-DUNBOUND"], &script);
        let timed = Timed::resolve(&rig.sandbox.path("runs"));
        assert!(timed.samples_in("under_qsort")[0].stack_complete);
    }
}

#[test]
fn each_run_and_its_preparation_see_the_users_limit() {
    let Some(rig) = Rig::new(Method::PerfEvents) else {
        return;
    };
    let note = "'ulimit -Sn >> limits'";
    let script =
        format!("ulimit -Sn 1000; $CYCLEMAP run --runs 2 --prepare {note} -- sh -c {note}");
    on_many_cores(&rig, &["-DUNBOUND"], &script);
    let limits = std::fs::read_to_string(rig.sandbox.path("limits")).unwrap();
    assert!(
        limits.lines().count() >= 5 && limits.lines().all(|it| it == "1000"),
        "{limits}"
    );
}

/// The ring of two pages, which comes and goes, is for the thread that measures the processor.
fn rings_for_the_program(maps: &str) -> usize {
    let bytes = |line: &str| {
        let mut ends = line.split(['-', ' ']);
        let mut next = || u64::from_str_radix(ends.next().unwrap(), 16).unwrap();
        next().abs_diff(next())
    };
    let is_ring = |line: &&str| line.contains("absent-core") || line.contains("perf_event");
    let rings = maps.lines().filter(is_ring);
    rings.filter(|it| bytes(it) > 2 * 4096).count()
}

#[test]
fn a_bound_program_has_no_rings_elsewhere_and_is_warned_if_it_leaves() {
    for core in [0, 1] {
        let Some(rig) = Rig::new(Method::PerfEvents) else {
            return;
        };
        let mut trial = rig.sandbox.command("taskset");
        trial.args(["-c", "0", "taskset", "-c", "1", "true"]);
        if !trial.output().is_ok_and(|it| it.status.success()) {
            return support::skip("cores 0 and 1 cannot both be used");
        }
        let program = rig.build("calls", &[]);
        let inner = format!("cat /proc/$PPID/maps; taskset -c {core} {program}");
        // With stacks, the watch for system calls opens rings too.
        let record = "$CYCLEMAP record --pass time --no-stacks -o runs";
        let script = format!("taskset -c 0 {record} -- sh -c '{inner}'");
        let maps = support::stdout(&on_many_cores(&rig, &[], &script));
        assert_eq!(rings_for_the_program(&maps), 3, "{maps}");
        let timed = Timed::resolve(&rig.sandbox.path("runs"));
        assert_eq!(timed.warns("unsampled-cores"), core == 1);
        assert_eq!(timed.timing().missed_samples > Some(20.0), core == 1);
        assert_eq!(timed.samples_in("under_qsort").is_empty(), core == 1);
    }
}

#[test]
fn a_time_namespace_keeps_samples_and_lifetimes() {
    for offset in ["--monotonic=-5", "--monotonic=100000"] {
        let Some(rig) = Rig::new(Method::PerfEvents) else {
            return;
        };
        let unshare = || {
            let mut command = rig.sandbox.command("unshare");
            command.args(["--map-root-user", "--time", "--fork", offset]);
            command
        };
        if !unshare()
            .arg("true")
            .output()
            .is_ok_and(|it| it.status.success())
        {
            return support::skip("a time namespace cannot be made");
        }
        let recorder = rig.recorder(&["--no-stacks", &rig.build("family", &[])]);
        support::succeed(
            unshare()
                .arg(recorder.get_program())
                .args(recorder.get_args()),
        );
        let timed = Timed::resolve(&rig.sandbox.path("runs"));
        assert!(timed.ms_in("in_main") > 200.0 && timed.ms_in("in_exec") > 100.0);
        let threads = &timed.timing().threads;
        assert_eq!(threads.len(), 3);
        assert!(
            threads
                .iter()
                .all(|it| it.lifetime.unwrap().0 > 150_000_000),
            "{threads:?}"
        );
    }
}
