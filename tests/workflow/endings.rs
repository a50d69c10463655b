//! Programs that cannot start, crash or are stopped, and a cyclemap that is killed.

use std::fs;
use std::io::Read;

use crate::support::{Sandbox, stderr, stdout, succeed};
use crate::{passes, send, start, warning_codes};

#[test]
fn a_program_that_cannot_start_gets_the_shells_status_and_leaves_nothing() {
    let sandbox = Sandbox::default();
    fs::write(sandbox.path("data"), "").unwrap();
    fs::write(sandbox.path("stray"), "#!/no/such/shell\n").unwrap();
    succeed(sandbox.command("chmod").args(["+x", "stray"]));
    let cases = [
        ("no-such-program", 127, "cannot find `no-such-program`"),
        ("stray", 127, "write ./stray"),
        ("./stray", 127, "interpreter"),
        ("./data", 126, "permission denied"),
    ];
    for (program, status, message) in cases {
        let output = sandbox.cyclemap(&["run", "--", program]).output().unwrap();
        assert_eq!(output.status.code(), Some(status), "{program}");
        assert!(stderr(&output).contains(message), "{}", stderr(&output));
        assert!(!sandbox.path("profile.cyclemap").exists());
    }
}

#[test]
fn an_unwritable_output_is_noticed_before_the_program_runs() {
    let sandbox = Sandbox::default();
    let output = sandbox
        .cyclemap(&["run", "-o", "no/folder", "--", "echo", "ran"])
        .output()
        .unwrap();
    assert_eq!(
        (output.status.code(), stdout(&output).as_str()),
        (Some(1), "")
    );
    assert!(stderr(&output).contains("cannot write no/folder"));
}

#[test]
fn wrong_usage_exits_with_2() {
    let cases: [&[&str]; 5] = [
        &["run"],
        &["run", "--once", "--runs", "2", "--", "true"],
        &["run", "--runs", "0", "--", "true"],
        &["report", "--filter", "("],
        &[
            "record", "--pass", "count", "--delay", "1s", "-o", "runs", "--", "true",
        ],
    ];
    for arguments in cases {
        let output = Sandbox::default().cyclemap(arguments).output().unwrap();
        assert_eq!(output.status.code(), Some(2), "{arguments:?}");
    }
}

#[test]
fn a_crash_is_named_and_its_profile_kept() {
    let sandbox = Sandbox::default();
    let run = ["run", "--runs", "1", "--", "sh", "-c", "kill -s SEGV $$"];
    let output = sandbox.cyclemap(&run).output().unwrap();
    assert_eq!(output.status.code(), Some(128 + 11));
    assert!(stderr(&output).contains("SIGSEGV"));
    assert_eq!(passes(&sandbox), ["count", "time"]);
}

#[test]
fn stopping_cyclemap_stops_the_program_and_keeps_the_profile() {
    // To the group, as a terminal sends it, and to cyclemap alone.
    for (signal, number, sign) in [("INT", 2, "-"), ("TERM", 15, "")] {
        let sandbox = Sandbox::default();
        let mut run = sandbox.command("env");
        run.args([
            "--default-signal=INT",
            env!("CARGO_BIN_EXE_cyclemap"),
            "run",
            "--",
        ]);
        let child = start(run.args(["sh", "-c", "echo ready; while :; do :; done"]));
        send(signal, format!("{sign}{}", child.id()));
        let output = child.wait_with_output().unwrap();
        assert_eq!(
            output.status.code(),
            Some(128 + number),
            "{}",
            stderr(&output)
        );
        assert_eq!(passes(&sandbox), ["time"]);
        assert!(warning_codes(&sandbox).contains(&"interrupted".to_owned()));
    }
}

#[test]
fn killing_cyclemap_leaves_the_program_running_and_the_recording_usable() {
    for pass in ["time", "count"] {
        let sandbox = Sandbox::default();
        let mut record = sandbox.cyclemap(&["record", "--pass", pass, "-o", "runs", "--"]);
        let mut child = start(record.args(["sh", "-c", "echo ready; read line; echo unharmed"]));
        let input = child.stdin.take();
        child.kill().unwrap();
        child.wait().unwrap();
        drop(input);
        let mut rest = String::new();
        child
            .stdout
            .take()
            .unwrap()
            .read_to_string(&mut rest)
            .unwrap();
        assert_eq!(rest, "unharmed\n");
        succeed(&mut sandbox.cyclemap(&["merge", "runs"]));
        assert!(warning_codes(&sandbox).contains(&"run-unfinished".to_owned()));
    }
}
