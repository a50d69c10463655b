//! `--within` on each command, and its errors.

use crate::support::{Sandbox, stderr, stdout, succeed};
use crate::{names, nested_loops, passes, row_with, warning_codes};

/// What the program printed, and the error.
#[track_caller]
fn failure(sandbox: &Sandbox, arguments: &[&str]) -> (String, String) {
    let output = sandbox.cyclemap(arguments).output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{}", stderr(&output));
    (stdout(&output), stderr(&output))
}

#[test]
fn a_profile_keeps_its_pattern_and_can_be_given_another() {
    let sandbox = Sandbox::default();
    let program = nested_loops(&sandbox);
    let run = ["run", "--runs=1", "--within=^inner$", &program, "70"];
    let report = stderr(&succeed(&mut sandbox.cyclemap(&run)));
    assert!(
        report.contains("`^inner$`: only calls of inner"),
        "{report}"
    );
    let rows = sandbox.rows("function");
    assert_eq!(row_with(&rows, "function", "inner")["executions"], 70);
    assert!(rows.iter().all(|row| row["function"] != "main"));

    let other = sandbox.json(&["report", "--within=^main$"]);
    assert_eq!(other["runs"][0]["within"], "^main$");
    let rows = other["rows"].as_array().unwrap();
    assert!(rows.iter().all(|row| row["executions"].is_null()));
    assert!(other["warnings"].to_string().contains("within-uncounted"));
    assert!(
        failure(&sandbox, &["report", "--within=absent"])
            .1
            .contains("no function")
    );
}

#[test]
fn a_pattern_that_keeps_nothing_is_an_error() {
    let sandbox = Sandbox::default();
    let program = sandbox.compile("cc", "tests/workflow/programs/inlined.c", &["-O2", "-g"]);
    for (pattern, cause) in [("absent", "no function"), ("vanished", "noinline")] {
        let (printed, error) = failure(&sandbox, &["count", "--within", pattern, &program]);
        assert!(printed.is_empty() && error.contains(cause), "{error}");
        assert_eq!(names(&sandbox), ["inlined"]);
    }
    // Only the run tells, and its result is kept.
    let causes = [
        ("^absent$", "no function"),
        ("^vanished$", "noinline"),
        ("^copied$", "noinline"),
        ("^unused$", "was called"),
    ];
    for (pattern, cause) in causes {
        let (printed, error) = failure(&sandbox, &["count", "--within", pattern, "env", &program]);
        assert!(printed == "ran\n" && error.contains(cause), "{error}");
        assert_eq!(passes(&sandbox), ["count"]);
    }
    let record = [
        "record",
        "--pass=count",
        "-oruns",
        "--within=^absent$",
        "env",
        &program,
    ];
    assert!(failure(&sandbox, &record).1.contains("no function"));

    succeed(&mut sandbox.cyclemap(&["count", "--within=^(called|copied)$", &program]));
    assert_eq!(warning_codes(&sandbox), ["within-inlined"]);
}

#[test]
fn profiles_of_different_parts_are_not_mixed() {
    let sandbox = Sandbox::default();
    let program = nested_loops(&sandbox);
    for flags in [
        &["-oa", "--within=^inner$"][..],
        &["-ob", "--within=^main$"],
        &["-oc"],
    ] {
        succeed(
            sandbox
                .cyclemap(&["count"])
                .args(flags)
                .args([&program, "7"]),
        );
    }
    for command in [["merge", "a", "b"], ["merge", "a", "c"], ["diff", "a", "c"]] {
        assert!(
            failure(&sandbox, &command)
                .1
                .contains("with --within `^inner$`")
        );
    }
    assert!(!sandbox.path("profile.cyclemap").exists());
    let warnings = sandbox.json(&["diff", "a", "b"])["warnings"].to_string();
    assert!(warnings.contains("within-differs"));
    assert!(
        failure(&sandbox, &["report", "c", "--within=inner"])
            .1
            .contains("count --within")
    );
}
