//! Runtimes that generate code and edit signal contexts print the same timed as native.

use crate::rig::{Timed, sandbox, wait_until};
use crate::support::{Sandbox, have, repository, stdout, succeed};

/// `run --once` would spend most of its time on resolving their binaries.
#[track_caller]
fn check(sandbox: &Sandbox, command: &[&str]) {
    let native = stdout(&succeed(sandbox.command(command[0]).args(&command[1..])));
    assert!(!native.is_empty());
    wait_until("there were bursts", || {
        let timed = Timed::run(sandbox, command);
        assert_eq!(stdout(&timed.output), native);
        timed.bursts > 0
    });
}

#[test]
fn node() {
    if let Some(sandbox) = sandbox().filter(|_| have(&["node"])) {
        let script = "const f = n => n < 2 ? n : f(n - 1) + f(n - 2); let text = '';
                      for (let i = 0; i < 20000; i++) text = JSON.stringify([i, f(i % 16), text.length]);
                      console.log(text)";
        check(&sandbox, &["node", "-e", script]);
    }
}

#[test]
fn java() {
    if let Some(sandbox) = sandbox().filter(|_| have(&["javac"])) {
        let source = repository("tests/counting/programs/Nulls.java");
        succeed(sandbox.command("javac").args(["-d", "."]).arg(source));
        check(&sandbox, &["java", "Nulls"]);
    }
}

#[test]
fn go() {
    if let Some(sandbox) = sandbox().filter(|_| have(&["go"])) {
        let source = repository("tests/counting/programs/preempted.go");
        succeed(
            sandbox
                .command("go")
                .args(["build", "-o", "preempted"])
                .arg(source),
        );
        check(&sandbox, &["./preempted"]);
    }
}
