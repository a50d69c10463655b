//! A repeat that nobody asked for loses nothing, and a harmless program is still repeated.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use cyclemap::collect::guard;

use crate::support::{Sandbox, skip, stderr, succeed};
use crate::{names, passes, read};

/// Runs a script with default flags, and gives what cyclemap said.
fn run(sandbox: &Sandbox, script: &str) -> String {
    let mut run = sandbox.cyclemap(&["run", "--", "sh", "-c", script]);
    stderr(&run.output().unwrap())
}

#[track_caller]
fn assert_refused(sandbox: &Sandbox, said: &str, reason: &str) {
    assert!(said.contains(reason), "{said}");
    assert!(said.contains("cyclemap run --runs 1 -- "), "{said}");
    assert_eq!(passes(sandbox), ["time"], "{said}");
}

#[track_caller]
fn assert_repeated(sandbox: &Sandbox, said: &str) {
    assert!(!said.contains("not run again"), "{said}");
    assert!(passes(sandbox).contains(&"count"), "{said}");
}

fn lacks_guard() -> bool {
    let lacks = !guard::is_available();
    if lacks {
        skip("this system has no seccomp notifications");
    }
    lacks
}

fn touch_file(sandbox: &Sandbox, action: &str, file: &Path) -> Command {
    let program = sandbox.compile("cc", "tests/workflow/programs/touch_file.c", &["-static"]);
    let mut run = sandbox.cyclemap(&["run", "--", &program]);
    run.env("ACTION", action).env("FILE", file);
    run
}

#[test]
fn a_program_that_changed_a_file_runs_once() {
    let cases = [
        ("sed -i.bak s/a/b/ f", "changed f", "f.bak", "aaa\n"),
        ("echo row >> f", "changed f", "f", "aaa\nrow\n"),
        ("mv f g", "removed or renamed f", "g", "aaa\n"),
        (
            "cat * > g; rm ?; echo x > h",
            "removed or renamed f",
            "h",
            "x\n",
        ),
    ];
    for (script, reason, file, content) in cases {
        let sandbox = Sandbox::default();
        fs::write(sandbox.path("f"), "aaa\n").unwrap();
        assert_refused(&sandbox, &run(&sandbox, script), reason);
        assert_eq!(read(&sandbox, file), content, "{script}");
    }
}

#[test]
fn a_file_that_the_shell_opened_is_written_once() {
    let sandbox = Sandbox::default();
    let script = "$0 run -- sh -c 'echo row >&3' 3>> log";
    let mut shell = sandbox.command("sh");
    let output = succeed(shell.args(["-c", script, env!("CARGO_BIN_EXE_cyclemap")]));
    assert_refused(&sandbox, &stderr(&output), "changed log");
    assert_eq!(read(&sandbox, "log"), "row\n");
}

#[test]
fn a_static_program_is_kept_from_a_file_that_nothing_names() {
    if lacks_guard() {
        return;
    }
    for (action, content) in [("append", "arow\n"), ("update", "b")] {
        let (sandbox, elsewhere) = (Sandbox::default(), Sandbox::default());
        fs::write(elsewhere.path("f"), "a").unwrap();
        let output = succeed(&mut touch_file(&sandbox, action, &elsewhere.path("f")));
        assert_refused(&sandbox, &stderr(&output), "would change");
        assert_eq!(read(&elsewhere, "f"), content);
    }
}

#[test]
fn a_file_that_is_opened_for_writing_and_only_read_is_no_obstacle() {
    let sandbox = Sandbox::default();
    fs::write(sandbox.path("f"), "a").unwrap();
    let output = succeed(&mut touch_file(&sandbox, "read", &sandbox.path("f")));
    assert_repeated(&sandbox, &stderr(&output));
}

#[test]
fn a_removal_that_must_fail_is_no_obstacle() {
    for script in ["unlink ''", "mkdir ''", "rmdir full", "unlink full"] {
        let sandbox = Sandbox::default();
        if script.ends_with("full") {
            fs::create_dir_all(sandbox.path("full/inside")).unwrap();
        }
        assert_repeated(&sandbox, &run(&sandbox, &format!("{script}; true")));
    }
}

#[test]
fn a_later_run_is_ended_before_it_does_harm_and_leaves_no_trace() {
    if lacks_guard() {
        return;
    }
    let harms = [
        ("rm f", "would remove f"),
        ("mv f g", "would rename f"),
        ("mv out f", "would change f"),
        ("echo > link", "would change f"),
        ("exec 4< f; echo >> /dev/fd/4", "would change f"),
        ("echo >> made", "would change made"),
        ("echo 1<> made", "would change made"),
        ("mv folder other", "would rename folder"),
        ("rmdir folder", "would remove folder"),
    ];
    for (harm, reason) in harms {
        let sandbox = Sandbox::default();
        fs::write(sandbox.path("f"), "precious").unwrap();
        fs::create_dir(sandbox.path("folder")).unwrap();
        std::os::unix::fs::symlink("f", sandbox.path("link")).unwrap();
        let script = format!(
            "if [ -e out ]; then : > out; : > half; {harm}; fi; echo result | tee out > made"
        );
        assert_refused(&sandbox, &run(&sandbox, &script), reason);
        assert_eq!(read(&sandbox, "f"), "precious");
        assert_eq!(read(&sandbox, "out"), "result\n");
        let left = ["f", "folder", "link", "made", "out", "profile.cyclemap"];
        assert_eq!(names(&sandbox), left);
    }
}

#[test]
fn new_files_are_left_as_the_first_run_made_them() {
    if lacks_guard() {
        return;
    }
    let scripts = [
        ": > log; echo $$ >> log",
        "echo $$ > log",
        "echo $$ > new; mv new log",
        "rm -rf d log; mkdir -p d/e; echo $$ > d/e/$$; ln -s d/e/$$ log",
    ];
    for script in scripts {
        let sandbox = Sandbox::default();
        let script = format!("{script}; echo $$");
        let output = succeed(&mut sandbox.cyclemap(&["run", "--", "sh", "-c", &script]));
        assert_repeated(&sandbox, &stderr(&output));
        assert_eq!(read(&sandbox, "log").as_bytes(), output.stdout, "{script}");
    }
}

#[test]
fn a_file_that_the_first_run_replaced_is_still_the_users() {
    let sandbox = Sandbox::default();
    fs::write(sandbox.path("f"), "a\n").unwrap();
    fs::write(sandbox.path("s"), "cp f backup; sed -i s/a/b/ f").unwrap();
    assert_refused(&sandbox, &run(&sandbox, ". ./s"), "change");
    assert_eq!(read(&sandbox, "backup"), "a\n");
}

#[test]
fn a_new_file_that_a_copy_cannot_stand_for_is_not_written_over() {
    if lacks_guard() {
        return;
    }
    for finish in ["chmod u+s out", "ln -f out twin"] {
        let sandbox = Sandbox::default();
        let said = run(&sandbox, &format!("echo $$ > out; {finish}"));
        assert_refused(&sandbox, &said, "out, which could not be put back");
    }
}

#[test]
fn streams_temporary_files_and_caches_are_no_obstacle() {
    if lacks_guard() {
        return;
    }
    let sandbox = Sandbox::default();
    for cache in ["__pycache__", ".nv", "torchinductor_me"] {
        fs::create_dir(sandbox.path(cache)).unwrap();
        fs::write(sandbox.path(cache).join("entry"), "old").unwrap();
    }
    fs::write(sandbox.path("lock"), "").unwrap();
    let script = "for f in */entry .n?/entry; do echo $$ >> $f; done; : > lock; \
                  t=$(mktemp); echo x > $t; rm $t; echo x > /dev/null; echo out > /dev/stdout";
    let mut run = sandbox.cyclemap(&["run", "--", "sh", "-c", script]);
    let output = succeed(run.stdout(File::create(sandbox.path("out")).unwrap()));
    assert_repeated(&sandbox, &stderr(&output));
    assert_eq!(read(&sandbox, "out"), "out\n");
}

#[test]
fn what_another_process_changes_meanwhile_is_no_obstacle() {
    if lacks_guard() {
        return;
    }
    let sandbox = Sandbox::default();
    fs::write(sandbox.path("diary"), "old").unwrap();
    let script = "echo ready; read line";
    let mut child = crate::start(&mut sandbox.cyclemap(&["run", "--", "sh", "-c", script]));
    fs::write(sandbox.path("diary"), "written meanwhile").unwrap();
    drop(child.stdin.take());
    assert_repeated(&sandbox, &stderr(&child.wait_with_output().unwrap()));
}

#[test]
fn without_a_guard_any_change_nearby_is_an_obstacle() {
    let cases = [
        ("echo row >> log", Some("made log")),
        ("for f in o*; do echo row >> $f; done", Some("changed old")),
        ("cat old", None),
    ];
    for (script, reason) in cases {
        let sandbox = Sandbox::default();
        fs::write(sandbox.path("old"), "a").unwrap();
        let deny = sandbox.compile("cc", "tests/workflow/programs/deny_seccomp.c", &[]);
        let mut run = sandbox.command(deny);
        run.args([env!("CARGO_BIN_EXE_cyclemap"), "run", "sh", "-c", script]);
        let said = stderr(&succeed(&mut run));
        match reason {
            Some(reason) => assert_refused(&sandbox, &said, reason),
            None => assert_repeated(&sandbox, &said),
        }
    }
}

#[test]
fn a_program_that_leaves_a_process_runs_once_and_the_process_lives() {
    let sandbox = Sandbox::default();
    let said = run(
        &sandbox,
        "setsid sleep 60 > /dev/null 2>&1 & echo $! >> pids",
    );
    let pids = read(&sandbox, "pids");
    succeed(Command::new("sh").args(["-c", "kill $0", pids.trim()]));
    assert_eq!(pids.lines().count(), 1);
    assert_refused(&sandbox, &said, "left a process running");
}

#[test]
fn an_orphan_that_ends_in_time_is_reaped_and_is_no_obstacle() {
    let sandbox = Sandbox::default();
    let script = "p=$(true & echo $!); while kill -0 $p; do sleep 0.05; done";
    assert_repeated(&sandbox, &run(&sandbox, script));
}

#[test]
fn a_program_that_crashed_runs_once() {
    for script in ["kill -s SEGV $$", "sh -c 'kill -s ABRT $$'; exit $?"] {
        let sandbox = Sandbox::default();
        assert_refused(&sandbox, &run(&sandbox, script), "it crashed");
    }
}

#[test]
fn runs_and_prepare_are_consent() {
    for flags in [["--runs", "1"], ["--prepare", "true"]] {
        let sandbox = Sandbox::default();
        fs::write(sandbox.path("log"), "head\n").unwrap();
        let mut run = sandbox.cyclemap(&["run"]);
        let output = succeed(run.args(flags).args(["sh", "-c", "echo row >> log"]));
        assert_repeated(&sandbox, &stderr(&output));
        let rows = read(&sandbox, "log").matches("row").count();
        assert_eq!(rows, passes(&sandbox).len());
    }
}
