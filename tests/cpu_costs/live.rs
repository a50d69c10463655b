//! Real runs, asked only for what does not depend on the machine's speed.

use cyclemap::profile::x86::{Role, X86};
use serde_json::Value;

use crate::objdump::{binary, describe, label, source};
use crate::support::{Sandbox, succeed};

fn profiled(compiler: &str, file: &str, flags: &[&str]) -> Sandbox {
    let sandbox = Sandbox::default();
    let program = sandbox.compile(compiler, &source(file), flags);
    // Without bursts, whose estimates can replace the exact counts on a busy machine.
    for pass in [&["time", "--untouched"][..], &["count"]] {
        let mut record = sandbox.cyclemap(&["record", "-o", "runs", "--pass"]);
        succeed(record.args(pass).args(["--", &program]));
    }
    succeed(&mut sandbox.cyclemap(&["merge", "runs"]));
    sandbox
}

#[track_caller]
fn named<'a>(rows: &'a [Value], part: &str) -> &'a Value {
    let has_name = |row: &&Value| row["function"].as_str().is_some_and(|it| it.contains(part));
    rows.iter()
        .find(has_name)
        .unwrap_or_else(|| panic!("no {part} in {rows:?}"))
}

#[test]
fn a_loop_that_spins_on_the_clock_is_busy_waiting_and_timed_work_is_not() {
    for flags in [&["-O0"][..], &["-O2", "-fno-plt"], &["-O2", "-static"]] {
        let rows = profiled("gcc", "clocks.c", flags).rows("function");
        let row = |name: &str| rows.iter().find(|it| it["function"] == name).unwrap();
        let spin = row("spins_until_deadline");
        assert!(
            spin["withheld"] == "busy-waiting" && spin["cpi"].is_null(),
            "{flags:?}"
        );
        assert_ne!(row("lap")["withheld"], "busy-waiting", "{flags:?}");
    }
}

#[test]
fn a_reading_of_the_clock_is_seen_in_rust() {
    let program = Sandbox::default();
    let path = program.compile("rustc", &source("clocks.rs"), &["-O"]);
    let (functions, _) = describe(&binary(&path), &[label(&path, "until_deadline").offset]);
    let mut code = functions[0].instructions.iter();
    assert!(code.any(|it| X86::of(it).role == Role::ClockRead));
}

#[test]
fn calls_are_counted_through_the_plt_the_got_pointers_and_jumps() {
    for flag in ["-fplt", "-fno-plt"] {
        let sandbox = profiled("gcc", "library_calls.c", &["-O2", "-g", flag]);
        let report = sandbox.json(&[
            "report",
            "--callees",
            "--filter",
            "^(main|forward|compare|descend)$",
        ]);
        let families = report["functions"].as_array().unwrap();
        let calls = |caller: &str, callee| {
            let family = families.iter().find(|it| it["function"] == caller).unwrap();
            let relative = named(family["relatives"].as_array().unwrap(), callee);
            assert!(
                relative["ns_per_call"]["value"].as_f64() > Some(0.0),
                "{relative}"
            );
            relative["calls"].as_u64()
        };
        let pairs = [
            ("main", "work"),
            ("forward", "work"),
            ("descend", "work"),
            ("compare", "mem"),
        ];
        let expected = [20_000, 20_000, 80_000, 160_000].map(Some);
        assert_eq!(
            pairs.map(|(caller, callee)| calls(caller, callee)),
            expected,
            "{flag}"
        );
    }
}
