//! Parallel jobs, under real Open MPI.

use std::process::Command;

use crate::support::{Sandbox, have, stderr, stdout, succeed};
use crate::{nested_loops, row_with, warning_codes};

const CYCLEMAP: &str = env!("CARGO_BIN_EXE_cyclemap");
/// On this machine alone, through shared memory, with waiting ranks giving up their core.
const MPIRUN: &str = "mpirun --allow-run-as-root --oversubscribe --mca btl self,vader \
                      --mca pml ob1 --mca mpi_yield_when_idle 1 -n 4";

fn mpi_program(sandbox: &Sandbox) -> Option<String> {
    if !have(&["mpicc", "mpirun"]) {
        return None;
    }
    Some(sandbox.compile(
        "mpicc",
        "tests/workflow/programs/uneven_ranks.c",
        &["-O1", "-g"],
    ))
}

fn mpirun(sandbox: &Sandbox) -> Command {
    let mut command = sandbox.command("env");
    command.args(MPIRUN.split_whitespace());
    command
}

#[test]
fn each_rank_records_and_one_merge_adds_them_up() {
    let sandbox = Sandbox::default();
    let Some(program) = mpi_program(&sandbox) else {
        return;
    };
    let timed = succeed(mpirun(&sandbox).args([CYCLEMAP, "run", "--", &program]));
    assert_eq!(stdout(&timed), "10000 steps\n");
    assert!(stderr(&timed).contains("cyclemap record --pass count -o profile.recordings"));
    let count = [
        CYCLEMAP,
        "record",
        "--pass",
        "count",
        "-o",
        "profile.recordings",
        "--",
        &program,
    ];
    succeed(mpirun(&sandbox).args(count));
    succeed(&mut sandbox.cyclemap(&["merge", "profile.recordings"]));

    assert_eq!(
        row_with(&sandbox.rows("function"), "function", "step")["executions"],
        10_000
    );
    let third = sandbox.json(&["report", "--rank", "2", "--filter", "^step$"]);
    assert_eq!(third["rows"][0]["executions"], 3000);
    assert_eq!(
        sandbox.json(&["report"])["ranks"].as_array().unwrap().len(),
        4
    );
    assert!(stdout(&succeed(&mut sandbox.cyclemap(&["report"]))).contains("across 4 ranks"));
    assert!(sandbox.first_screen().contains("\nranks "));
}

#[test]
fn the_launcher_itself_can_be_profiled() {
    let sandbox = Sandbox::default();
    let Some(program) = mpi_program(&sandbox) else {
        return;
    };
    let mut run = sandbox.cyclemap(&["run", "--runs", "1", "--"]);
    assert_eq!(
        stdout(&succeed(run.args(MPIRUN.split_whitespace()).arg(program))),
        "10000 steps\n"
    );
    assert_eq!(
        row_with(&sandbox.rows("function"), "function", "step")["executions"],
        10_000
    );
}

#[test]
fn a_missing_rank_and_a_missing_pass_are_reported() {
    let sandbox = Sandbox::default();
    let program = nested_loops(&sandbox);
    for (pass, rank) in [("time", "0"), ("count", "0"), ("time", "2")] {
        let mut record =
            sandbox.cyclemap(&["record", "--pass", pass, "-o", "runs", "--", &program]);
        succeed(record.env("PMI_RANK", rank).env("PMI_SIZE", "3"));
    }
    let said = stderr(&succeed(&mut sandbox.cyclemap(&["merge", "runs"])));
    assert!(said.contains("no recording of rank 1"), "{said}");
    assert!(said.contains("count pass is missing for rank 2"), "{said}");
    assert!(warning_codes(&sandbox).starts_with(&["missing-rank".into(), "missing-pass".into()]));
    let output = sandbox
        .cyclemap(&["report", "--rank", "1"])
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(1));
}
