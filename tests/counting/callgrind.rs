//! On plain code, callgrind is independent truth for every instruction.

use std::collections::BTreeMap;

use crate::counted::{Recording, build, executions};
use crate::support::{Sandbox, have, succeed};

/// Executions by address in one object, from a file that was written without compression.
fn parse(text: &str, object: &str) -> BTreeMap<u64, u64> {
    let (mut counts, mut in_object, mut is_inclusive) = (BTreeMap::new(), false, false);
    for line in text.lines() {
        if let Some(name) = line.strip_prefix("ob=") {
            in_object = name == object;
        } else if let Some(cost) = line
            .strip_prefix("0x")
            .filter(|_| in_object && !is_inclusive)
        {
            let (address, count) = cost.split_once(' ').unwrap();
            let address = u64::from_str_radix(address, 16).unwrap();
            *counts.entry(address).or_default() += count.parse::<u64>().unwrap();
        }
        is_inclusive = line.starts_with("calls=");
    }
    counts
}

/// Compares the instructions of the command's own file, of which at least `least` must have run.
#[track_caller]
fn assert_equal(sandbox: &Sandbox, within: Option<&str>, command: &[&str], least: usize) {
    if !have(&["valgrind"]) {
        return;
    }
    let options = "--tool=callgrind --callgrind-out-file=truth --skip-plt=no --dump-instr=yes \
                   --dump-line=no --compress-pos=no --compress-strings=no";
    succeed(
        sandbox
            .command("valgrind")
            .args(options.split(' '))
            .args(within.map(|name| format!("--toggle-collect={name}")))
            .args(command),
    );
    let text = std::fs::read_to_string(sandbox.path("truth")).unwrap();
    let mut truth = parse(&text, command[0]);
    // callgrind takes only `.text` to be part of the object.
    let text = *truth.keys().next().unwrap()..=*truth.keys().next_back().unwrap();

    let counted = match within {
        Some(name) => Recording::within(sandbox, Some(&format!("^{name}$")), command),
        None => Recording::like_native(sandbox, command),
    };
    let counted = counted.resolve();
    let own = counted
        .functions()
        .filter(|(function, _)| command[0].ends_with(&*function.module.name));
    let mut ours = BTreeMap::new();
    for (function, counts) in own {
        for instruction in &function.instructions {
            let (address, count) = (instruction.address.0, executions(counts, instruction));
            // callgrind counts each repetition of a string instruction.
            if function
                .text(instruction)
                .is_some_and(|text| text.starts_with("rep"))
            {
                truth.remove(&address);
            } else if count > 0 && text.contains(&address) {
                ours.insert(address, count);
            }
        }
    }
    assert!(truth.len() > least);
    assert_eq!(ours, truth);
}

#[test]
fn every_instruction_of_a_plain_program() {
    let sandbox = Sandbox::default();
    for level in ["-O0", "-O2"] {
        assert_equal(
            &sandbox,
            None,
            &[&build(&sandbox, "plain.c", &[level, "-fno-plt"])],
            150,
        );
    }
}

#[test]
fn within_is_toggle_collect() {
    let sandbox = Sandbox::default();
    let program = build(&sandbox, "plain.c", &["-O0", "-fno-plt"]);
    for function in ["qsort", "collatz"] {
        assert_equal(&sandbox, Some(function), &[&program], 15);
    }
}

#[test]
fn every_instruction_of_gzip() {
    let sandbox = Sandbox::default();
    let gzip = std::fs::canonicalize("/bin/gzip").unwrap();
    assert_equal(
        &sandbox,
        None,
        &[gzip.to_str().unwrap(), "-c", "/bin/bash"],
        1500,
    );
}
