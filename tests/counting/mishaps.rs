//! Counts survive a process's death, and what cannot be counted still runs, with a warning.

use std::os::unix::fs::{PermissionsExt, chown};
use std::process::Command;

use crate::counted::{Counted, Recording, build};
use crate::support::{Sandbox, skip, stderr, stdout, succeed};

fn dying(how: &str) -> Counted {
    let sandbox = Sandbox::default();
    let counted =
        Recording::like_native(&sandbox, &[&build(&sandbox, "dying.c", &[]), how]).resolve();
    counted.assert_ticks();
    counted
}

#[track_caller]
fn assert_incomplete(counted: &Counted, code: &str) {
    assert!(counted.has_warning(code), "{}", stderr(&counted.output));
    assert!(!counted.counts().complete);
}

#[test]
fn counts_survive_a_crash_and_sigkill() {
    for (how, status) in [("crash", 139), ("kill", 137)] {
        let counted = dying(how);
        assert_eq!(counted.output.status.code(), Some(status));
        assert!(counted.counts().complete);
    }
}

#[test]
fn counts_survive_the_death_of_cyclemap() {
    let sandbox = Sandbox::default();
    let counted =
        Recording::of(&sandbox, &[&build(&sandbox, "dying.c", &[]), "kill-parent"]).resolve();
    assert_eq!(counted.output.status.code(), None);
    counted.assert_ticks();
}

#[test]
fn a_program_that_uses_gs_runs_on_natively() {
    assert_incomplete(&dying("gs"), "uncounted-gs");
}

#[test]
fn an_instruction_that_cannot_be_translated_is_named() {
    let counted = dying("far");
    assert_incomplete(&counted, "uncounted-instruction");
    assert!(stderr(&counted.output).contains("dying at offset 0x"));
}

#[test]
fn a_process_with_no_room_for_its_counts_runs_on() {
    assert_incomplete(&dying("no-room"), "counts-not-stored");
}

#[test]
fn a_program_with_too_little_address_space_runs_natively() {
    let command = ["sh", "-c", "ulimit -v 500000; /bin/echo native"];
    let counted = Recording::like_native(&Sandbox::default(), &command).resolve();
    assert_incomplete(&counted, "counts-not-stored");
}

#[test]
fn a_program_that_executes_its_data_runs_on_natively() {
    let sandbox = Sandbox::default();
    let program = build(&sandbox, "executable_data.c", &[]);
    let counted = Recording::like_native(&sandbox, &[&program]).resolve();
    if stdout(&counted.output) == "refused\n" {
        return skip("READ_IMPLIES_EXEC is not allowed");
    }
    assert!(counted.counts().complete);
    let counted = Recording::like_native(&sandbox, &[&program, "jump"]).resolve();
    assert_incomplete(&counted, "uncounted-executable-data");
}

/// Whether they are all counted depends on `vm.max_map_count`.
#[test]
fn twenty_thousand_threads_live_at_once() {
    let sandbox = Sandbox::default();
    let program = build(&sandbox, "threads.c", &[]);
    let arguments = ["20000", "100", "20000"];
    let native = sandbox.command(&program).args(arguments).output().unwrap();
    if !native.status.success() {
        return skip("this machine does not allow 20,000 threads");
    }
    let counted = Recording::of(&sandbox, &[&[&*program], &arguments[..]].concat()).resolve();
    assert_eq!(stdout(&counted.output), "ticks 20000\n");
    match counted.counts().complete {
        true => counted.assert_ticks(),
        false => assert_incomplete(&counted, "uncounted-too-many-threads"),
    }
}

#[test]
fn threads_that_there_is_no_room_to_count_run_natively() {
    let sandbox = Sandbox::default();
    let program = build(&sandbox, "threads.c", &[]);
    let script = format!("ulimit -v 4000000; exec {program} 200 100 200");
    let counted = Recording::of(&sandbox, &["sh", "-c", &script]).resolve();
    assert_eq!(stdout(&counted.output), "ticks 200\n");
    assert_incomplete(&counted, "uncounted-too-many-threads");
}

#[test]
fn a_debugger_finds_the_program_that_it_starts() {
    assert_incomplete(&dying("debug"), "uncounted-traced");
}

#[test]
fn a_program_that_cannot_start_is_named() {
    let sandbox = Sandbox::default();
    succeed(
        sandbox
            .command("sh")
            .args(["-c", "echo '#!/absent' > orphan; chmod +x orphan"]),
    );
    let output = Recording::of(&sandbox, &["./orphan"]).output;
    assert_eq!(output.status.code(), Some(127));
    assert!(stderr(&output).contains("./orphan could not be started"));
}

#[test]
fn a_32_bit_program_runs_natively() {
    let sandbox = Sandbox::default();
    let flags = ["-m32", "-nostdlib", "-static"];
    let program = sandbox.compile("gcc", "tests/counting/programs/exit32.s", &flags);
    if !sandbox
        .command(&program)
        .status()
        .is_ok_and(|status| status.code() == Some(7))
    {
        return skip("this kernel does not run 32-bit programs");
    }
    let counted = Recording::like_native(&sandbox, &["sh", "-c", &program]).resolve();
    assert_incomplete(&counted, "uncounted-format");
}

#[test]
fn a_setuid_program_keeps_its_rights() {
    const NOBODY: u32 = 65534;
    let sandbox = Sandbox::default();
    let own = sandbox.path("id");
    std::fs::copy("/usr/bin/id", &own).unwrap();
    let script = if chown(&own, Some(NOBODY), None).is_ok() {
        std::fs::set_permissions(&own, PermissionsExt::from_mode(0o4755)).unwrap();
        "./id -u"
    } else if std::fs::metadata("/usr/bin/mount")
        .is_ok_and(|file| file.permissions().mode() & 0o4000 != 0)
    {
        "/usr/bin/mount --version"
    } else {
        return skip("there is no setuid program to run");
    };
    let counted = Recording::like_native(&sandbox, &["sh", "-c", script]).resolve();
    assert_incomplete(&counted, "uncounted-setuid");
}

/// A command that sees a file system of its own at `./mount`, or `None` where that is not allowed.
fn with_tmpfs(sandbox: &Sandbox, options: &str) -> Option<Command> {
    std::fs::create_dir(sandbox.path("mount")).unwrap();
    let command = || {
        let script = format!("mount -t tmpfs -o {options} none mount && exec \"$@\"");
        let mut unshare = sandbox.command("unshare");
        unshare.args(["--map-root-user", "--mount", "sh", "-c", &script, "sh"]);
        unshare
    };
    let trial = command().arg("true").output();
    if !trial.is_ok_and(|output| output.status.success()) {
        skip("a private file system cannot be mounted");
        return None;
    }
    Some(command())
}

#[test]
fn a_full_disk_leaves_the_program_running() {
    // They fill up before the ledger, in its log, in the first slots and in later ones.
    for size in ["8k", "40k", "120k", "300k"] {
        let sandbox = Sandbox::default();
        let program = build(&sandbox, "threads.c", &[]);
        let Some(mut command) = with_tmpfs(&sandbox, &format!("size={size}")) else {
            return;
        };
        command.args([env!("CARGO_BIN_EXE_cyclemap"), "record", "--pass", "count"]);
        command.args(["-o", "mount", "--", &program, "256", "1000", "256"]);
        let output = command.output().unwrap();
        assert_eq!(stdout(&output), "ticks 2560\n", "{size}");
        let message = stderr(&output);
        assert!(
            message.contains("full disk") || message.contains("No space left"),
            "{size}: {message}"
        );
    }
}

#[test]
fn a_noexec_or_read_only_home_is_passed_over() {
    for options in ["noexec", "ro"] {
        let sandbox = Sandbox::default();
        let program = build(&sandbox, "threads.c", &[]);
        let Some(mut command) = with_tmpfs(&sandbox, options) else {
            return;
        };
        command.env("HOME", sandbox.path("mount"));
        command.env("TMPDIR", sandbox.path(""));
        command.env_remove("XDG_CACHE_HOME");
        command.env_remove("XDG_RUNTIME_DIR");
        command.args([env!("CARGO_BIN_EXE_cyclemap"), "record", "--pass", "count"]);
        command.args(["-o", "counts", "--", &program, "8", "1000", "8"]);
        Recording::made_by(&sandbox, &mut command)
            .resolve()
            .assert_ticks();
        assert!(sandbox.path("cyclemap-0").is_dir());
    }
}
