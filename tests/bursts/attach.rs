//! A process that checks itself, while cyclemap comes, goes and is killed.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Seek, Write};
use std::os::unix::fs::FileExt;
use std::process::{Child, ChildStdout, Command, Stdio};

use cyclemap::recording::RunFolder;
use cyclemap::recording::cpu::CpuFrame;
use rustix::process::{Pid, Signal, kill_process};

use crate::rig::{build, sandbox, wait_until};
use crate::support::Sandbox;

/// `self_checking`, or cyclemap running it. It ends when this is dropped.
struct Subject {
    child: Child,
    lines: BufReader<ChildStdout>,
    errors: File,
    /// Of `self_checking` itself.
    pid: u32,
}

fn program(sandbox: &Sandbox) -> String {
    build(sandbox, "bursts/programs/self_checking.c", &["-O2"])
}

fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

impl Subject {
    fn start(command: &mut Command) -> Subject {
        let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let errors = tempfile::tempfile().unwrap();
        let mut child = piped.stderr(errors.try_clone().unwrap()).spawn().unwrap();
        let (lines, pid) = (BufReader::new(child.stdout.take().unwrap()), child.id());
        let mut subject = Subject {
            child,
            lines,
            errors,
            pid,
        };
        subject.await_progress();
        subject
    }

    /// Through a shell that tells its pid.
    fn under(sandbox: &Sandbox, arguments: &[&str]) -> Subject {
        let shell = ["sh", "-c", "echo $$ > pid; exec \"$0\"", &program(sandbox)];
        let mut cyclemap = sandbox.cyclemap(arguments);
        let mut subject = Subject::start(cyclemap.args(shell).env("TMPDIR", sandbox.path("")));
        let pid = fs::read_to_string(sandbox.path("pid")).unwrap();
        subject.pid = pid.trim().parse().unwrap();
        subject
    }

    fn rounds(&mut self) -> Vec<u64> {
        let mut line = String::new();
        let _ = self.child.stdin.as_mut().unwrap().write_all(b"?");
        self.lines.read_line(&mut line).unwrap();
        assert!(!line.is_empty(), "it has ended: {}", self.end().1);
        Vec::from_iter(line.split_whitespace().map(|it| it.parse().unwrap()))
    }

    fn await_progress(&mut self) {
        let before = self.rounds();
        wait_until("every thread went on", || {
            (self.rounds().iter().zip(&before)).all(|(now, before)| *now > before + 1)
        });
    }

    fn maps(&self) -> String {
        fs::read_to_string(format!("/proc/{}/maps", self.pid)).unwrap()
    }

    /// The pid of any thread's.
    fn tracer(&self) -> Option<u32> {
        let mut tasks = fs::read_dir(format!("/proc/{}/task", self.pid)).unwrap();
        tasks.find_map(|task| {
            let status = fs::read_to_string(task.unwrap().path().join("status")).unwrap();
            let field = status.lines().find_map(|it| it.strip_prefix("TracerPid:"));
            field.unwrap().trim().parse().ok().filter(|&it| it != 0)
        })
    }

    /// The bytes of all its executable mappings that have a name.
    fn code(&self) -> Vec<u8> {
        let memory = File::open(format!("/proc/{}/mem", self.pid)).unwrap();
        let (maps, mut code) = (self.maps(), Vec::new());
        for line in maps
            .lines()
            .filter(|it| it.contains(" r-xp ") && it.contains('/'))
        {
            let mut ends = line
                .split(['-', ' '])
                .map(|it| u64::from_str_radix(it, 16).unwrap());
            let (start, end) = (ends.next().unwrap(), ends.next().unwrap());
            let mut bytes = vec![0; (end - start) as usize];
            memory.read_exact_at(&mut bytes, start).unwrap();
            code.extend(bytes);
        }
        code
    }

    fn await_anchors(&mut self, own_code: &[u8]) {
        wait_until("an anchor was armed", || {
            self.rounds();
            self.code() != own_code
        });
    }

    fn attach(&self, sandbox: &Sandbox, flags: &[&str]) -> Attached {
        let pid = self.pid.to_string();
        // A shell's background jobs inherit an ignored SIGINT.
        let mut cyclemap = sandbox.command("env");
        cyclemap.args(["--default-signal=INT", env!("CARGO_BIN_EXE_cyclemap")]);
        cyclemap.args(["attach", &pid, "--duration", "10m", "--no-stacks"]);
        cyclemap.args(flags).env("TMPDIR", sandbox.path(""));
        Attached(
            cyclemap
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        )
    }

    /// Whether it has succeeded, and what it says.
    fn end(&mut self) -> (bool, String) {
        drop(self.child.stdin.take());
        std::io::copy(&mut self.lines, &mut std::io::sink()).unwrap();
        let status = self.child.wait().unwrap();
        self.errors.rewind().unwrap();
        let errors = std::io::read_to_string(&self.errors).unwrap();
        (status.success(), format!("{status}\n{errors}"))
    }

    fn finish(mut self) {
        self.await_progress();
        let (is_success, errors) = self.end();
        assert!(is_success, "{errors}");
    }
}

/// It is killed when this is dropped.
struct Attached(Child);

impl Attached {
    fn interrupt(mut self) {
        signal(self.0.id(), Signal::INT);
        assert!(self.0.wait().unwrap().success());
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Waits until a recording under way has some frames of a kind, and tells how many bursts it has.
fn await_frames(sandbox: &Sandbox, is_wanted: impl Fn(&CpuFrame) -> bool) -> usize {
    let mut bursts = 0;
    wait_until("frames were written", || {
        let mut wanted = 0;
        bursts = 0;
        for folder in RunFolder::find(&sandbox.path("")).unwrap_or_default() {
            let _ = folder.read(&mut Vec::new(), |_, frame| {
                wanted += usize::from(is_wanted(&frame));
                bursts += usize::from(matches!(frame, CpuFrame::Burst { .. }));
            });
        }
        wanted >= 10
    });
    bursts
}

fn await_bursts(sandbox: &Sandbox) {
    await_frames(sandbox, |it| matches!(it, CpuFrame::Burst { .. }));
}

fn await_samples_without_bursts(sandbox: &Sandbox) {
    assert_eq!(
        await_frames(sandbox, |it| matches!(it, CpuFrame::Samples(_))),
        0
    );
}

#[test]
fn run_once_disturbs_no_thread() {
    let Some(sandbox) = sandbox() else { return };
    let subject = Subject::under(&sandbox, &["run", "--once"]);
    await_bursts(&sandbox);
    subject.finish();
}

#[test]
fn attach_disturbs_no_thread_and_gives_the_code_back() {
    let Some(sandbox) = sandbox() else { return };
    let mut subject = Subject::start(&mut sandbox.command(program(&sandbox)));
    let code = subject.code();
    let cyclemap = subject.attach(&sandbox, &["--count"]);
    await_bursts(&sandbox);
    subject.await_anchors(&code);
    cyclemap.interrupt();
    assert_eq!(subject.tracer(), None);
    assert!(subject.code() == code);
    subject.finish();
}

#[test]
fn the_helper_tidies_up_after_a_killed_cyclemap() {
    let Some(sandbox) = sandbox() else { return };
    let mut subject = Subject::start(&mut sandbox.command(program(&sandbox)));
    let code = subject.code();
    for turn in 0..4 {
        let cyclemap = subject.attach(&sandbox, &["--count"]);
        match turn % 2 {
            0 => wait_until("it was traced", || subject.tracer().is_some()),
            _ => subject.await_anchors(&code),
        }
        drop(cyclemap);
        wait_until("it was let go", || subject.tracer().is_none());
        assert!(subject.code() == code);
        subject.await_progress();
    }
    subject.finish();
}

#[test]
fn a_later_attach_clears_the_anchors_of_a_killed_helper() {
    let Some(sandbox) = sandbox() else { return };
    let mut subject = Subject::start(sandbox.command(program(&sandbox)).arg("--any-address"));
    let (code, mut kills) = (subject.code(), 0);
    // An anchor may go to rest just before the kill.
    wait_until("anchors were left behind", || {
        let cyclemap = subject.attach(&sandbox, &["--count"]);
        wait_until("it was traced", || subject.tracer().is_some());
        subject.await_anchors(&code);
        signal(subject.tracer().unwrap(), Signal::KILL);
        drop(cyclemap);
        wait_until("it was let go", || subject.tracer().is_none());
        subject.await_progress();
        kills += 1;
        kills >= 4 && subject.code() != code
    });
    let cyclemap = subject.attach(&sandbox, &["--count"]);
    wait_until("it was traced", || subject.tracer().is_some());
    drop(cyclemap);
    wait_until("it was let go", || subject.tracer().is_none());
    assert!(subject.code() == code);
    subject.finish();
}

#[test]
fn plain_attach_puts_nothing_into_the_process() {
    let Some(sandbox) = sandbox() else { return };
    let subject = Subject::start(&mut sandbox.command(program(&sandbox)));
    let maps = subject.maps();
    let cyclemap = subject.attach(&sandbox, &[]);
    await_samples_without_bursts(&sandbox);
    assert_eq!((subject.tracer(), subject.maps()), (None, maps));
    drop(cyclemap);
    subject.finish();
}

#[test]
fn an_untouched_run_puts_nothing_into_the_process() {
    let Some(sandbox) = sandbox() else { return };
    let subject = Subject::under(&sandbox, &["run", "--untouched", "--no-stacks"]);
    await_samples_without_bursts(&sandbox);
    assert_eq!(subject.tracer(), None);
    let maps = subject.maps();
    let is_nameless_code = |it: &&str| it.contains(" r-xp ") && !it.contains(['/', '[']);
    assert_eq!(maps.lines().find(is_nameless_code), None);
    subject.finish();
}
