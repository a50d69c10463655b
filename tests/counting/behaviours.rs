//! One small program for each behaviour. Each checks itself, and keeps its own tally.

use crate::counted::{Counted, Recording, build, executions};
use crate::support::{Sandbox, have, repository, skip, stderr, stdout, succeed};

#[track_caller]
fn check_command(sandbox: &Sandbox, command: &[&str]) -> Counted {
    let counted = Recording::like_native(sandbox, command).resolve();
    counted.assert_ticks();
    assert!(counted.counts().complete, "{}", stderr(&counted.output));
    counted
}

#[track_caller]
fn check(source: &str, flags: &[&str]) -> Counted {
    let sandbox = Sandbox::default();
    check_command(&sandbox, &[&build(&sandbox, source, flags)])
}

#[test]
fn the_dynamic_loader_and_the_vdso_are_counted() {
    let counted = check("plain.c", &[]);
    for module in ["ld-linux", "vdso"] {
        assert!(
            counted
                .functions()
                .any(|(function, _)| function.module.name.contains(module)),
            "{module}"
        );
    }
}

#[test]
fn static_and_non_pie_binaries() {
    for flag in ["-static", "-static-pie", "-no-pie"] {
        check("plain.c", &[flag]);
    }
}

#[test]
fn musl_binaries() {
    let sandbox = Sandbox::default();
    if !have(&["musl-gcc"]) {
        return;
    }
    for flags in [&["-O1"][..], &["-O1", "-static"]] {
        let program = sandbox.compile("musl-gcc", "tests/counting/programs/threads.c", flags);
        check_command(&sandbox, &[&program, "16", "1000", "8"]);
    }
}

#[test]
fn thousands_of_short_threads() {
    let sandbox = Sandbox::default();
    let program = build(&sandbox, "threads.c", &[]);
    for at_once in ["8", "500"] {
        check_command(&sandbox, &[&program, "3000", "5000", at_once]);
    }
}

#[test]
fn bad_pointers_while_faults_are_blocked_or_ignored() {
    check("bad_pointers.c", &[]);
}

#[test]
fn exceptions_and_cancellation() {
    check("exceptions.cpp", &[]);
}

#[test]
fn signals_at_any_moment() {
    check("signal_storm.c", &[]);
}

#[test]
fn real_time_signals_keep_their_order() {
    check("signal_order.c", &[]);
}

#[test]
fn signal_masks_flags_and_restarts() {
    check("signal_semantics.c", &[]);
}

#[test]
fn a_faulting_instruction_counts_only_when_it_completes() {
    let counted = check("faults.c", &[]);
    let (function, counts) = counted.named("faulting").next().unwrap();
    let seen: Vec<u64> = function
        .instructions
        .iter()
        .map(|each| executions(counts, each))
        .collect();
    let choices = [51, 51, 51, 51, 40, 30, 30, 20];
    let (call, load, ret, xor, div, ud2, int3, nop, last_ret) = (0, 1, 1, 10, 0, 0, 10, 0, 50);
    assert_eq!(
        seen,
        [
            &choices[..],
            &[call, load, ret, xor, div, ud2, int3, nop, last_ret]
        ]
        .concat()
    );
}

#[test]
fn swapcontext() {
    check("contexts.c", &[]);
}

#[test]
fn fork_vfork_spawn_and_exec() {
    check("processes.c", &[]);
}

#[test]
fn scripts_and_parallel_make() {
    let sandbox = Sandbox::default();
    let program = build(&sandbox, "threads.c", &[]);
    let rules = format!("all: a b c d e f\na b c d e f:\n\t@{program} 8 1000 8 | cat\n");
    std::fs::write(sandbox.path("Makefile"), rules).unwrap();
    let counted = check_command(&sandbox, &["sh", "-c", "true && make -j4"]);
    assert_eq!(stdout(&counted.output), "ticks 80\n".repeat(6));
}

#[test]
fn libraries_that_are_unloaded() {
    let sandbox = Sandbox::default();
    for value in [1, 2] {
        let mut gcc = sandbox.command("gcc");
        gcc.args([
            "-shared",
            "-fPIC",
            &format!("-DVALUE={value}"),
            "-o",
            &format!("{value}.so"),
        ]);
        succeed(gcc.arg(repository("tests/counting/programs/plugin.c")));
    }
    let counted = check_command(
        &sandbox,
        &[&build(&sandbox, "unloading.c", &[]), "./1.so", "./2.so"],
    );
    let calls = counted
        .named("answer")
        .map(|(function, counts)| executions(counts, &function.instructions[0]));
    assert_eq!(calls.collect::<Vec<_>>(), [100, 100]);
}

#[test]
fn generated_code_is_followed_and_named() {
    let sandbox = Sandbox::default();
    let counted = Recording::of(&sandbox, &[&build(&sandbox, "generated.c", &[])]).resolve();
    assert!(
        counted.output.status.success(),
        "{}",
        stderr(&counted.output)
    );
    std::fs::remove_file(stderr(&counted.output)).unwrap();
    counted.assert_ticks();
    let generated = counted
        .functions()
        .filter(|(_, counts)| counts.unplaced_instructions > 0);
    let mut generated: Vec<_> = generated
        .map(|(function, counts)| (function.name.as_deref(), counts.unplaced_instructions))
        .collect();
    generated.sort_unstable();
    assert_eq!(
        generated,
        [
            (None, 300 * (4 + 2 + 2 + 2) + 2),
            (Some("rewritten"), 300 * 2)
        ]
    );
}

#[test]
fn pointers_in_read_only_memory_that_change() {
    check("hooked.c", &[]);
}

#[test]
fn code_on_the_stack() {
    check("trampoline.c", &["-Wl,-z,execstack"]);
}

#[test]
fn avx512_state() {
    if !is_x86_feature_detected!("avx512f") {
        return skip("this processor has no AVX-512");
    }
    check("avx512.c", &[]);
    check("avx512.c", &["-no-pie"]);
}

#[test]
fn own_identity_and_closed_descriptors() {
    check("identity.c", &[]);
}

#[test]
fn a_non_pie_program_has_the_low_addresses_for_its_arrays_and_heap() {
    check("low_memory.c", &["-no-pie", "-mcmodel=medium"]);
}

#[test]
fn alignment_checking() {
    check("alignment.c", &[]);
}

#[test]
fn sanitizers() {
    for flag in ["-fsanitize=address", "-fsanitize=undefined"] {
        let sandbox = Sandbox::default();
        let program = build(&sandbox, "threads.c", &["-no-pie", flag]);
        let output = Recording::like_native(&sandbox, &[&program, "8", "1000", "4"]).output;
        assert_eq!(stdout(&output), "ticks 80\n");
        assert_eq!(stderr(&output), "");
    }
}
