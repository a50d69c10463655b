//! Programs that check themselves, each run until it has had bursts.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use crate::rig::{Timed, build, sandbox, wait_until};
use crate::support::{Sandbox, repository, skip, stdout, succeed};

#[track_caller]
fn check_hazard(mode: &str, bursts: usize) {
    if let Some(sandbox) = sandbox() {
        let program = build(&sandbox, "bursts/programs/hazards.c", &[]);
        Timed::until(&sandbox, &[&program, mode], |it| it.bursts >= bursts);
    }
}

/// Repeats one of the counter's programs. `reset` is C that puts back its state.
#[track_caller]
fn check_in(sandbox: &Sandbox, source: &str, reset: &str, arguments: &[&str]) {
    let compiler = if source.ends_with(".cpp") {
        "g++"
    } else {
        "gcc"
    };
    let source = format!("-DSOURCE=\"../../counting/programs/{source}\"");
    let flags = ["-O1", "-pthread", &source, &format!("-DRESET={reset}")];
    let program = sandbox.compile(compiler, "tests/bursts/programs/repeated.c", &flags);
    Timed::until(sandbox, &[&[&*program], arguments].concat(), |it| {
        it.bursts >= 3
    });
}

#[track_caller]
fn check(source: &str, reset: &str) {
    if let Some(sandbox) = sandbox() {
        check_in(&sandbox, source, reset, &[]);
    }
}

#[test]
fn faults_show_the_programs_own_addresses() {
    check("faults.c", "");
}

#[test]
fn real_time_signals_keep_their_order() {
    check("signal_order.c", "received = 0");
}

#[test]
fn signal_masks_flags_and_restarts() {
    check(
        "signal_semantics.c",
        "alarm_every(0), alarms = 0, close(channel[0]), close(channel[1]), spin(clock() + 2000)",
    );
}

#[test]
fn pointers_in_read_only_memory_that_change() {
    check("hooked.c", "");
}

#[test]
fn exceptions_and_cancellation() {
    check("exceptions.cpp", "");
}

#[test]
fn swapcontext() {
    check("contexts.c", "running = switches = 0");
}

#[test]
fn alignment_checking() {
    check("alignment.c", "");
}

#[test]
fn libraries_that_are_unloaded() {
    let Some(sandbox) = sandbox() else { return };
    for value in [1, 2] {
        let (define, library) = (format!("-DVALUE={value}"), format!("{value}.so"));
        let mut gcc = sandbox.command("gcc");
        gcc.args(["-shared", "-fPIC", &define, "-o", &library]);
        succeed(gcc.arg(repository("tests/counting/programs/plugin.c")));
    }
    check_in(&sandbox, "unloading.c", "", &["./1.so", "./2.so"]);
}

#[test]
fn every_way_to_make_a_process() {
    let Some(sandbox) = sandbox() else { return };
    std::fs::write(sandbox.path("busy.c"), BUSY_FIRST).unwrap();
    let program = build(&sandbox, "counting/programs/processes.c", &["busy.c"]);
    let script = "BUSY_MS=$1 exec \"$0\"";
    Timed::until(&sandbox, &["sh", "-c", script, &program], |it| {
        it.bursts >= 3
    });
}

const BUSY_FIRST: &str = r#"
#include <stdlib.h>
#include <time.h>
__attribute__((constructor)) static void busy(void) {
    while (getenv("BUSY_MS") && clock() < atol(getenv("BUSY_MS")) * 1000)
        for (volatile int turn = 0; turn < 10000; turn++) {}
}"#;

#[test]
fn processes_that_share_their_memory() {
    check_hazard("shared_memory", 10);
}

#[test]
fn page_faults_in_the_copy_are_not_generated_code() {
    let Some(sandbox) = sandbox() else { return };
    let program = build(&sandbox, "bursts/programs/hazards.c", &[]);
    let mut runs_with_faults = 0;
    wait_until("page faults were timed in three runs", || {
        succeed(&mut sandbox.cyclemap(&["run", "--once", "--", &program, "fresh_pages", "500"]));
        let waits = stdout(&succeed(&mut sandbox.cyclemap(&["report", "--waits"])));
        assert!(!waits.contains("[jit]"), "{waits}");
        let is_fault = |row: &str| row.contains("page fault") && row.contains("fresh_pages");
        runs_with_faults += usize::from(waits.lines().any(is_fault));
        runs_with_faults == 3
    });
}

#[test]
fn code_that_becomes_writable() {
    check_hazard("patching", 8);
}

#[test]
fn ignored_signals_interrupt_no_wait() {
    check_hazard("ignored_signals", 1);
}

#[test]
fn ignored_signals_let_a_timeout_expire() {
    check_hazard("timeout_under_ignored_signals", 1);
}

#[test]
fn ignored_signals_cut_no_transfer_short() {
    check_hazard("long_read", 2);
    check_hazard("long_write", 5);
}

#[test]
fn a_setuid_program_gains_its_rights() {
    let Some(sandbox) = sandbox() else { return };
    let program = build(&sandbox, "bursts/programs/hazards.c", &[]);
    for (from, name, mode) in [
        (&*program, "setuid", 0o4755),
        (env!("CARGO_BIN_EXE_cyclemap"), "cyclemap", 0o755),
    ] {
        std::fs::copy(from, sandbox.path(name)).unwrap();
        std::fs::set_permissions(sandbox.path(name), PermissionsExt::from_mode(mode)).unwrap();
    }
    std::fs::set_permissions(sandbox.path(""), PermissionsExt::from_mode(0o777)).unwrap();
    let as_nobody = |script: &str| {
        let mut shell = sandbox.command("sh");
        shell
            .uid(65534)
            .gid(65534)
            .env("XDG_CACHE_HOME", sandbox.path(""));
        shell
            .args(["-c", script, &program])
            .status()
            .is_ok_and(|it| it.success())
    };
    match as_nobody("\"$0\" setuid_exec 0") {
        true => assert!(as_nobody(
            "./cyclemap record --pass time -o runs \"$0\" setuid_exec 300"
        )),
        false => skip("only root can make a setuid program, and only on some file systems"),
    }
}

#[test]
fn a_program_may_trace_its_child() {
    check_hazard("tracing", 3);
}

#[test]
fn a_restartable_sequence_stays_protected() {
    if let Some(sandbox) = sandbox() {
        let program = build(&sandbox, "bursts/programs/restartable.c", &[]);
        Timed::run(&sandbox, &[&program]);
    }
}

#[test]
fn job_control() {
    check_hazard("job_control", 5);
}

#[test]
fn exec_by_any_thread() {
    check_hazard("execs", 5);
}

#[test]
fn odd_instructions() {
    check_hazard("odd_instructions", 8);
}

#[test]
fn a_second_thread_and_the_child_of_a_fork_get_counts() {
    let Some(sandbox) = sandbox() else { return };
    let program = build(&sandbox, "bursts/programs/hazards.c", &[]);
    Timed::until(&sandbox, &[&program, "family"], |timed| {
        let profile = timed.resolve();
        let timing = profile.runs.values().next().unwrap().cpu_timing.as_ref();
        let counted = timing.unwrap().measured.iter().flatten().map(|it| it.0);
        let names = Vec::from_iter(counted.map(|it| profile.functions[it].label()));
        ["in_main_step", "in_thread_step", "in_child_step"]
            .iter()
            .all(|&name| names.iter().any(|it| it == name))
    });
}
