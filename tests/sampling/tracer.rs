//! What only the fallback could get wrong.

use crate::rig::{Method, Rig, Timed};
use crate::support;

#[test]
fn waits_signals_and_job_control_work_as_untraced() {
    let rig = Rig::new(Method::Tracer).unwrap();
    let output = rig
        .recorder(&["--rate", "5000", &rig.build("sensitive", &[])])
        .output()
        .unwrap();
    assert_eq!(
        output.status.code(),
        Some(7),
        "{}",
        support::stderr(&output)
    );
}

#[test]
fn work_that_bursts_could_not_check_is_counted_twice() {
    let rig = Rig::new(Method::Tracer).unwrap();
    let program = rig
        .sandbox
        .compile("gcc", "tests/bursts/programs/uneven_work.c", &["-O1"]);
    support::succeed(&mut rig.cyclemap(&["run", "--no-stacks", &program, "fixed"]));
    let runs = Timed::load(&rig.sandbox).0.runs;
    assert!(runs.values().any(|it| it.cpu_recount.is_some()));
    assert_eq!(rig.sandbox.rows("function")[0]["exact"], true);
}

#[test]
fn without_ptrace_either_the_program_runs_and_both_causes_are_named() {
    let rig = Rig::new(Method::Tracer).unwrap();
    rig.build("deny_perf", &["-DALSO=SYS_ptrace"]);
    let output = support::succeed(&mut rig.recorder(&["echo", "ran"]));
    assert_eq!(support::stdout(&output), "ran\n");
    let message = support::stderr(&output);
    assert!(
        message.contains("seccomp") && message.contains("ptrace"),
        "{message}"
    );
}

#[test]
fn a_program_that_cannot_start_leaves_nothing_waiting() {
    let rig = Rig::new(Method::Tracer).unwrap();
    let program = rig.build("phases", &["-Wl,--dynamic-linker=/no/such/loader"]);
    assert_eq!(
        rig.recorder(&[&program]).output().unwrap().status.code(),
        Some(127)
    );
}
