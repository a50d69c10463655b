//! The runs that the user does not see: their streams, their failures and their warnings.

use std::fs;
use std::path::Path;

use cyclemap::profile::store;
use cyclemap::warning::Warning;

use crate::support::{Sandbox, stderr, stdout, succeed};
use crate::{passes, read, warning_codes};

/// Is true in a counting run.
const COUNTED: &str = "grep -q count- /proc/$$/maps";

#[test]
fn every_run_has_the_same_kind_of_streams() {
    let probe = "exec 3>&1 4>&2; echo $(for n in 3 4; do \
                     stat -L -c %F /dev/fd/$n | sed 's/ empty//'; stty size <&$n 2> /dev/null; \
                     [ /dev/fd/$n -ef /dev/null ] && echo null; \
                 done; [ /dev/fd/3 -ef /dev/fd/4 ] && echo joined) >> log";
    let terminal = "character special file 31 97";
    let cases = [
        ("", format!("{terminal} {terminal} joined")),
        ("> out", format!("regular file {terminal}")),
        ("> out 2>&1", "regular file regular file joined".into()),
        (
            "2> /dev/null | cat",
            "fifo character special file null".into(),
        ),
    ];
    for (redirection, expected) in cases {
        let sandbox = Sandbox::default();
        let script = format!("stty rows 31 cols 97; $0 run --runs 2 sh -c \"$1\" {redirection}");
        let mut python = sandbox.command("python3");
        python.args(["-c", "import pty, sys; pty.spawn(sys.argv[1:])"]);
        succeed(python.args(["sh", "-c", &script, env!("CARGO_BIN_EXE_cyclemap"), probe]));
        assert_eq!(read(&sandbox, "log"), format!("{expected}\n").repeat(3));
    }
}

#[test]
fn a_failed_run_is_quoted_and_the_likelier_cause_is_blamed() {
    let cases = [
        (COUNTED, "2", "Counting is the likely cause"),
        (COUNTED, "1", "--runs 2 tells which"),
        ("[ -e ran ]", "2", "--prepare"),
    ];
    for (condition, runs, advice) in cases {
        let sandbox = Sandbox::default();
        let script = format!("if {condition}; then seq 9000 >&2; exit 3; fi; : > ran");
        let run = ["run", "--runs", runs, "--", "sh", "-c", &script];
        let said = stderr(&succeed(&mut sandbox.cyclemap(&run)));
        for once in ["  | 8999\n  | 9000\n", "so it is left out"] {
            assert_eq!(said.matches(once).count(), 1, "{said}");
        }
        assert!(!said.contains("| 8000") && said.contains(advice), "{said}");
        assert_eq!(said.contains("--prepare"), advice == "--prepare", "{said}");
    }
}

#[test]
fn a_run_that_hangs_is_ended_with_its_children_and_left_out() {
    let sandbox = Sandbox::default();
    let script = format!("if {COUNTED}; then (setsid sleep 999 & echo $! > pid); sleep 999; fi");
    succeed(&mut sandbox.cyclemap(&["run", "--runs", "2", "--", "sh", "-c", &script]));
    assert_eq!(passes(&sandbox), ["time", "time"]);
    assert!(warning_codes(&sandbox).contains(&"run-hung".to_owned()));
    let stat = fs::read_to_string(
        Path::new("/proc")
            .join(read(&sandbox, "pid").trim())
            .join("stat"),
    );
    assert!(stat.is_err() || stat.is_ok_and(|stat| stat.contains(") Z")));
}

#[test]
fn output_that_differs_is_told_only_in_json() {
    let sandbox = Sandbox::default();
    let run = ["run", "--runs", "2", "--", "sh", "-c", "echo $$"];
    let said = stderr(&succeed(&mut sandbox.cyclemap(&run)));
    assert!(warning_codes(&sandbox).contains(&"output-differs".to_owned()));
    succeed(&mut sandbox.cyclemap(&["html", "-o", "page"]));
    let annotated = stdout(&sandbox.cyclemap(&["annotate"]).output().unwrap());
    for text in [said, annotated, read(&sandbox, "page")] {
        assert!(!text.contains("output differed"));
    }
}

#[test]
fn a_warning_is_given_once_whatever_its_figures() {
    let sandbox = Sandbox::default();
    succeed(&mut sandbox.cyclemap(&["run", "--runs", "3", "--", "true"]));
    let path = sandbox.path("profile.cyclemap");
    let mut profile = store::load(&path).unwrap();
    for (run, figure) in profile.runs.values_mut().zip(["9", "1,200", "3.5", "70"]) {
        let about = |name| Warning::new("invented", format!("{name} lost {figure}% of it."));
        run.warnings.extend(["libz.so.1", "libm.so.6"].map(about));
        let missing = if figure == "70" {
            "No libz."
        } else {
            "No libm."
        };
        run.warnings.push(Warning::new("binary-missing", missing));
    }
    store::update(&profile, &path).unwrap();
    let codes = warning_codes(&sandbox);
    for code in ["invented", "binary-missing"] {
        assert_eq!(codes.iter().filter(|it| *it == code).count(), 2);
    }
}
