//! Software that was not written for these tests gives the same output counted as native.

use cyclemap::recording::counts::Tally;

use crate::counted::Recording;
use crate::support::{Sandbox, have, repository, stdout, succeed};

/// The binaries are not resolved: that would take most of the time.
#[track_caller]
fn check(sandbox: &Sandbox, command: &[&str]) -> Tally {
    let recording = Recording::like_native(sandbox, command);
    assert!(recording.output.status.success() && !stdout(&recording.output).is_empty());
    let mut tallies = Vec::<Tally>::new();
    recording
        .folder
        .read(&mut Vec::new(), |_, tally| tallies.push(tally))
        .unwrap();
    let [tally] = tallies.try_into().expect("only the last sum is kept");
    assert_eq!(tally.omissions, Default::default());
    tally
}

fn program(name: &str) -> String {
    repository("tests/counting/programs")
        .join(name)
        .to_str()
        .unwrap()
        .to_owned()
}

#[test]
fn node() {
    let sandbox = Sandbox::default();
    if have(&["node"]) {
        let script = "const f = n => n < 2 ? n : f(n - 1) + f(n - 2); console.log(f(32))";
        assert!(check(&sandbox, &["node", "-e", script]).unnamed_instructions > 10_000_000);
    }
}

#[test]
fn java() {
    let sandbox = Sandbox::default();
    if have(&["javac"]) {
        succeed(
            sandbox
                .command("javac")
                .args(["-d", ".", &program("Nulls.java")]),
        );
        assert!(check(&sandbox, &["java", "Nulls"]).unnamed_instructions > 10_000_000);
    }
}

#[test]
fn go() {
    let sandbox = Sandbox::default();
    if have(&["go"]) {
        succeed(
            sandbox
                .command("go")
                .args(["build", "-o", "preempted", &program("preempted.go")]),
        );
        check(&sandbox, &["./preempted"]);
    }
}

#[test]
fn gcc() {
    let script = "gcc -O2 \"$0\" -o plain && cksum plain && ./plain";
    assert!(
        check(
            &Sandbox::default(),
            &["sh", "-c", script, &program("plain.c")]
        )
        .ledgers
            > 5
    );
}

#[test]
fn git() {
    let sandbox = Sandbox::default();
    if have(&["git"]) {
        let script = "rm -rf r; unset $(git rev-parse --local-env-vars); git init -q r && cd r && \
                      cp \"$0\"/* . && git add . && git -c user.name=a -c user.email=a@b commit -qm a && \
                      git gc -q && git fsck && git ls-tree HEAD";
        check(&sandbox, &["sh", "-c", script, &program("")]);
    }
}

#[test]
fn piped_input_passes_through() {
    check(
        &Sandbox::default(),
        &["sh", "-c", "seq 100000 | gzip | gzip -d | cksum"],
    );
}
