//! Where there can be no bursts, the program runs as ever, and there are times and a reason.

use cyclemap::recording::bursts::Obstacle;

use crate::rig::{Timed, build, sandbox};
use crate::support::stderr;

#[track_caller]
fn check(mode: &str, flags: &[&str], obstacle: Obstacle) {
    let Some(sandbox) = sandbox() else { return };
    let program = build(&sandbox, "bursts/programs/hazards.c", flags);
    let timed = Timed::until(&sandbox, &[&program, mode], |it| {
        it.obstacles.contains(&obstacle)
    });
    assert!(!stderr(&timed.output).contains("Sanitizer"));
    let profile = timed.resolve();
    let run = profile.runs.values().next().unwrap();
    assert!(run.warnings.iter().any(|it| it.code == "no-bursts"));
    assert!(!run.cpu_timing.as_ref().unwrap().samples.is_empty());
}

#[test]
fn a_debugger() {
    check("debugged", &[], Obstacle::Debugger);
}

#[test]
fn a_seccomp_filter() {
    check("filtered", &[], Obstacle::Seccomp);
}

#[test]
fn address_sanitizer() {
    let flags = ["-no-pie", "-fsanitize=address", "-static-libasan"];
    check("patching", &flags[..2], Obstacle::LeakSanitizer);
    check("patching", &flags, Obstacle::LeakSanitizer);
}
