//! `-o` loses no file, and a command that is stopped leaves only what it names.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use cyclemap::profile::store;

use crate::support::{Sandbox, stderr, stdout, succeed};
use crate::{names, passes, read, send, start};

#[test]
fn a_file_that_is_no_profile_is_refused_before_anything_runs() {
    let sandbox = Sandbox::default();
    succeed(&mut sandbox.cyclemap(&["run", "--once", "-o", "good", "true"]));
    for file in ["notes.c", "good.old"] {
        fs::write(sandbox.path(file), "precious").unwrap();
    }
    let pid = std::process::id().to_string();
    let commands: [&[&str]; 7] = [
        &["run", "echo", "ran"],
        &["watch", "echo", "ran"],
        &["nvprof", "-f", "echo", "ran"],
        &["attach", &pid],
        &["merge", "good"],
        &["import", "perf.data"],
        &["selftest"],
    ];
    for (command, output) in commands
        .iter()
        .flat_map(|it| [(it, "notes.c"), (it, "good")])
    {
        let mut cyclemap = sandbox.cyclemap(&[command[0], "-o", output]);
        let output = cyclemap.args(&command[1..]).output().unwrap();
        let said = stderr(&output);
        assert!(said.contains("is not a profile"), "{command:?}: {said}");
        assert_eq!((output.status.code(), &*stdout(&output)), (Some(1), ""));
    }
    assert_eq!(names(&sandbox), ["good", "good.old", "notes.c"]);
    assert_eq!(read(&sandbox, "notes.c"), "precious");
    assert_eq!(read(&sandbox, "good.old"), "precious");
}

#[test]
fn a_missing_folder_is_refused_before_anything_runs() {
    let sandbox = Sandbox::default();
    for (output, reason) in [("d/", "names a folder"), ("d/x", "there is no folder")] {
        let mut run = sandbox.cyclemap(&["run", "-o", output, "--", "touch", "ran"]);
        let said = stderr(&run.output().unwrap());
        assert!(
            said.contains(reason) && !sandbox.path("ran").exists(),
            "{said}"
        );
    }
}

#[test]
fn an_empty_file_is_replaced() {
    let sandbox = Sandbox::default();
    fs::write(sandbox.path("empty"), "").unwrap();
    succeed(&mut sandbox.cyclemap(&["run", "--once", "-o", "empty", "true"]));
    assert!(store::is_profile(&sandbox.path("empty")));
    assert_eq!(names(&sandbox), ["empty"]);
}

#[test]
fn a_file_that_the_program_puts_in_the_profiles_place_stays() {
    let sandbox = Sandbox::default();
    let run = ["run", "--once", "-o", "out", "sh", "-c", "echo mine > out"];
    let said = stderr(&succeed(&mut sandbox.cyclemap(&run)));
    assert!(said.contains("saved out.2"), "{said}");
    assert_eq!(read(&sandbox, "out"), "mine\n");
    assert!(store::is_profile(&sandbox.path("out.2")));
}

#[test]
fn runs_at_the_same_time_each_keep_their_profile() {
    let sandbox = Sandbox::default();
    let files = [
        "profile.cyclemap",
        "profile.2.cyclemap",
        "profile.3.cyclemap",
    ];
    let run = |name| sandbox.cyclemap(&["run", "sh", "-c", "echo ready; read line", name]);
    let mut children = files.map(|name| start(&mut run(name)));
    children.iter_mut().for_each(|it| drop(it.stdin.take()));
    for (child, file) in children.into_iter().zip(files) {
        let said = stderr(&child.wait_with_output().unwrap());
        assert!(said.contains(&format!("saved {file}")), "{said}");
        let runs = store::load(&sandbox.path(file)).unwrap().runs;
        assert!(runs.len() > 1, "{said}");
        assert!(runs.values().all(|run| run.start.command[3] == file));
    }
}

#[test]
fn a_page_or_an_export_replaces_no_profile_program_or_source() {
    let sandbox = Sandbox::default();
    fs::write(sandbox.path("a.c"), "int main(void) { return 0; }\n").unwrap();
    succeed(sandbox.command("cc").args(["-g", "a.c"]));
    succeed(&mut sandbox.cyclemap(&["run", "--runs", "1", "./a.out"]));
    for command in [&["html"][..], &["export", "--to", "pprof"]] {
        for file in ["profile.cyclemap", "a.out", "a.c"] {
            let before = fs::read(sandbox.path(file)).unwrap();
            let output = sandbox.cyclemap(command).args(["-o", file]).output();
            assert_eq!(output.unwrap().status.code(), Some(2), "{file}");
            assert_eq!(fs::read(sandbox.path(file)).unwrap(), before);
        }
        succeed(sandbox.cyclemap(command).args(["-o", "again"]));
    }
}

#[test]
fn a_signal_after_the_run_ends_cyclemap_and_keeps_what_is_not_saved() {
    let (sandbox, temporary) = (Sandbox::default(), Sandbox::default());
    succeed(sandbox.command("mkfifo").arg("pipe"));
    // cyclemap is held up before the third run, with the second recorded and not yet saved.
    let prepare = "echo >> log; [ $(wc -l < log) -lt 3 ] || cat pipe";
    let mut run = sandbox.cyclemap(&["run", "--runs", "2", "--prepare", prepare, "echo"]);
    let mut child = start(run.env("TMPDIR", temporary.path("")));
    let pipe = fs::File::create(sandbox.path("pipe")).unwrap();
    send("TERM", child.id().to_string());
    assert_eq!(child.wait().unwrap().code(), Some(143));
    drop(pipe);
    let said = stderr(&child.wait_with_output().unwrap());
    assert_eq!(names(&sandbox), ["log", "pipe", "profile.cyclemap"]);
    let advice = said.split('`').find(|it| it.starts_with("cyclemap merge"));
    let words: Vec<_> = advice.expect(&said).split(' ').skip(1).collect();
    succeed(&mut sandbox.cyclemap(&words));
    assert_eq!(passes(&sandbox), ["count", "time"]);
}

#[test]
fn a_signal_while_importing_leaves_nothing() {
    let (sandbox, temporary) = (Sandbox::default(), Sandbox::default());
    succeed(sandbox.command("mkfifo").arg("pipe"));
    let mut import = sandbox.cyclemap(&["import", "pipe"]);
    import.env("TMPDIR", temporary.path(""));
    let mut child = import.stderr(Stdio::null()).spawn().unwrap();
    let _pipe = fs::File::create(sandbox.path("pipe")).unwrap();
    send("TERM", child.id().to_string());
    assert_eq!(child.wait().unwrap().code(), Some(143));
    assert_eq!(names(&sandbox), ["pipe"]);
    assert_eq!(names(&temporary), [""; 0]);
}

#[test]
fn a_signal_during_a_hidden_run_puts_the_files_back() {
    let (sandbox, temporary) = (Sandbox::default(), Sandbox::default());
    succeed(sandbox.command("mkfifo").arg("pipe"));
    let script = "trap '' TERM; if [ -e out ]; then : > out; echo > $PIPE; sleep 999; fi; \
                  echo result | tee out";
    let mut run = sandbox.cyclemap(&["run", "sh", "-c", script]);
    let child = start(run.env("PIPE", "pipe").env("TMPDIR", temporary.path("")));
    read(&sandbox, "pipe");
    send("TERM", child.id().to_string());
    assert_eq!(child.wait_with_output().unwrap().status.code(), Some(143));
    assert_eq!(read(&sandbox, "out"), "result\n");
    assert_eq!(passes(&sandbox), ["time"]);
    assert_eq!(names(&temporary), [""; 0]);
}

#[test]
fn a_later_attach_clears_what_a_killed_one_left() {
    let (sandbox, temporary) = (Sandbox::default(), Sandbox::default());
    let mut target = Command::new("sleep").arg("999").spawn().unwrap();
    let attach = |duration, output| {
        let mut attach = sandbox.cyclemap(&["attach", "--duration", duration, "-o", output]);
        attach.arg(target.id().to_string());
        attach.env("TMPDIR", temporary.path(""));
        attach
    };
    let begin = |output| -> Child {
        let mut child = attach("999s", output)
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut said = BufReader::new(child.stderr.as_mut().unwrap());
        said.read_line(&mut String::new()).unwrap();
        child
    };
    let mut killed = begin("killed");
    let left = names(&temporary);
    // One that still lives keeps its folder.
    let _ = attach("10ms", "beside").output().unwrap();
    let kept = names(&temporary);
    killed.kill().unwrap();
    killed.wait().unwrap();
    let later = attach("10ms", "later").output().unwrap();
    target.kill().unwrap();
    target.wait().unwrap();
    assert!(later.status.success(), "{}", stderr(&later));
    assert_eq!((left.len(), &left), (1, &kept));
    assert_eq!(names(&temporary), [""; 0]);
}
