//! `--within` keeps the matching calls, by the tally that the program keeps of them.

use crate::counted::{Counted, Recording, build};
use crate::support::{Sandbox, stderr};

fn count(sandbox: &Sandbox, command: &[&str]) -> Counted {
    let recording = Recording::within(sandbox, Some("^kept_"), command);
    let output = &recording.output;
    assert!(output.status.success(), "{command:?}: {}", stderr(output));
    recording.resolve()
}

fn program(sandbox: &Sandbox) -> String {
    build(sandbox, "within.cpp", &["-O2", "-rdynamic"])
}

#[test]
fn calls_end_however_control_leaves_them() {
    let sandbox = Sandbox::default();
    let program = program(&sandbox);
    for case in "recursion exceptions jumps tails threads handlers storm forks".split(' ') {
        println!("{case}");
        let counted = count(&sandbox, &[&program, case]);
        counted.assert_ticks();
        assert!(counted.counts().complete);
        assert_eq!(counted.named("outside").count(), 0);
        assert!(!counted.has_warning("within-elsewhere"));
    }
}

#[test]
fn a_library_that_a_child_loads_is_searched_too() {
    let sandbox = Sandbox::default();
    let library = build(&sandbox, "calling_back.c", &["-shared", "-fPIC"]);
    let script = format!("{} {library} kept_in_library; true", program(&sandbox));
    let counted = count(&sandbox, &["sh", "-c", &script]);
    counted.assert_ticks();
    assert_eq!(counted.functions().count(), 2);
}

#[test]
fn what_cannot_be_followed_is_told() {
    let sandbox = Sandbox::default();
    let program = program(&sandbox);
    let counted = count(&sandbox, &[&program, "handover"]);
    counted.assert_ticks();
    assert!(counted.has_warning("within-elsewhere"));

    let counted = count(&sandbox, &[&program, "coroutines"]);
    assert!(counted.has_warning("within-switched-stacks"));
    assert!(!counted.counts().complete && counted.counts().whole().complete);
}
