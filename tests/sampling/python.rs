//! Python's frames.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use cyclemap::common::python::Interpreter;
use cyclemap::common::python::lines::{Format, Lines};
use cyclemap::estimate::{Analysis, By, Selection};
use cyclemap::profile::{CodeKind, Profile, StackFrame};
use cyclemap::recording::RunFolder;
use cyclemap::recording::cpu::{CpuFrame, Place};
use cyclemap::resolve::Resolver;
use proptest::collection::vec;
use proptest::prelude::*;

use crate::rig::{Rig, Timed, for_each_method};
use crate::support::{self, Sandbox, pythons, repository};

for_each_method!(lines_lie_among_native_frames_in_threads_and_children);

const WORKERS: &str = "tests/sampling/programs/workers.py";

/// Looks every so often until something has happened.
fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < Duration::from_secs(120), "never {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[test]
fn the_frames_read_are_those_that_the_interpreter_reports() {
    for python in pythons() {
        let (sandbox, script) = (
            Sandbox::default(),
            repository("tests/sampling/programs/frames.py"),
        );
        let mut command = sandbox.command(&python);
        let command = command
            .arg(&script)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let line = BufReader::new(child.stdout.as_mut().unwrap())
            .lines()
            .next();
        let (minor, [runtime, code_type], reported): (u8, [u64; 2], Vec<(String, u32)>) =
            serde_json::from_str(&line.unwrap().unwrap()).unwrap();
        let memory = std::fs::File::open(format!("/proc/{}/mem", child.id())).unwrap();
        let read = &|address, to: &mut [u8]| memory.read_at(to, address).unwrap_or(0);
        let mut interpreter = Interpreter::new(minor, runtime, code_type, read).unwrap();
        let [thread] = interpreter.threads(read)[..] else {
            panic!("{python:?} has one thread");
        };
        let frames = eventually("a whole reading", || interpreter.frames(thread, read));
        let stop = frames.iter().position(|it| &*it.code.function == "stop");
        let frames = &frames[stop.unwrap()..];
        let found = frames[1..]
            .iter()
            .map(|it| (it.code.function.to_string(), it.line));
        assert_eq!(Vec::from_iter(found), reported, "{python:?}");
        assert!(frames[0].is_entry && frames.iter().all(|it| script == *it.code.file));
        if minor >= 11 {
            let end = |index: usize| frames[index].address + frames[index].code.frame_bytes;
            assert_eq!(end(1), frames[0].address, "{python:?}");
            assert!(
                frames
                    .iter()
                    .all(|it| it.is_generator == (it.code.frame_bytes == 0))
            );
        }
        assert!(child.wait().unwrap().success());
    }
}

/// Ends the workers, also when a test fails.
struct Workers<'a>(&'a Sandbox, Child);

impl Drop for Workers<'_> {
    fn drop(&mut self) {
        std::fs::write(self.0.path("enough"), "").unwrap();
        self.1.wait().unwrap();
    }
}

/// Pairs of a function in the recording so far, and another that it was called under.
fn calls_so_far(sandbox: &Sandbox) -> BTreeSet<(String, String)> {
    let (mut lines, mut nodes, mut calls) = (Vec::new(), Vec::new(), BTreeSet::new());
    for folder in RunFolder::find(&sandbox.path("runs")).unwrap_or_default() {
        let add = |_, frame| match frame {
            CpuFrame::Lines(new) => lines.extend(new),
            CpuFrame::Samples(batch) => nodes.extend(batch.nodes),
            _ => {}
        };
        folder.read(&mut Vec::new(), add).unwrap();
    }
    for node in &nodes {
        let outward = std::iter::successors(Some(node), |it| nodes.get(it.caller? as usize));
        let mut names = outward.filter_map(|it| match it.place {
            Place::Interpreted(index) => Some(&lines[index as usize].function),
            _ => None,
        });
        if let Some(callee) = names.next() {
            calls.extend(names.map(|caller| (callee.to_string(), caller.to_string())));
        }
    }
    calls
}

fn lines_lie_among_native_frames_in_threads_and_children(rig: Rig) {
    let source = std::fs::read_to_string(repository(WORKERS)).unwrap();
    let compresses = 1 + source
        .lines()
        .position(|it| it.ends_with("# compresses"))
        .unwrap() as u32;
    std::fs::write(rig.sandbox.path("workers.py"), &source).unwrap();
    let script = rig.sandbox.path("workers.py").canonicalize().unwrap();
    for python in pythons() {
        let _ = std::fs::remove_file(rig.sandbox.path("enough"));
        let _ = std::fs::remove_dir_all(rig.sandbox.path("runs"));
        let mut command = rig.recorder(&["--untouched", python.to_str().unwrap(), "./workers.py"]);
        let workers = Workers(&rig.sandbox, command.stderr(Stdio::null()).spawn().unwrap());
        eventually("a sample of each kind of work in each worker", || {
            let calls = calls_so_far(&rig.sandbox);
            let works_in = |worker: &str| {
                let is_seen = |work: &str| calls.contains(&(work.into(), worker.into()));
                is_seen("compress") && is_seen("squares")
            };
            ["in_thread", "in_fork", "in_exec"]
                .into_iter()
                .all(works_in)
                .then_some(())
        });
        drop(workers);

        let mut resolver = Resolver::new(false);
        resolver
            .add(&RunFolder::find(&rig.sandbox.path("runs")).unwrap()[0])
            .unwrap();
        let timed = Timed(resolver.into_profile());
        assert_eq!(timed.0.sources[script.to_str().unwrap()].text, source);
        // By the time that a sample in zlib is read, its thread is as a rule asleep on the next line.
        let mut in_zlib = 0;
        for samples in &timed.timing().samples {
            let frames = timed.run().stacks.frames(samples.caller);
            let mut from_zlib = frames.skip_while(
                |it| !matches!(it, StackFrame::Native(site) if timed.label(*site) == "deflate"),
            );
            let is_boundary = |it: &&StackFrame| match it {
                StackFrame::Native(site) => {
                    timed.label(*site).starts_with("_PyEval_EvalFrameDefault")
                }
                _ => true,
            };
            if let Some(StackFrame::Interpreted {
                function,
                file,
                line,
            }) = from_zlib.find(is_boundary)
            {
                assert_eq!((&**function, *line), ("compress", compresses), "{python:?}");
                assert_eq!(script, **file);
                in_zlib += 1;
            }
        }
        assert!(in_zlib > 0, "{python:?}");
        let analysis = Analysis::new(&timed.0, &Selection::default());
        let rows = analysis.rows(By::OwnLine);
        assert_eq!(
            rows.iter().map(|it| it.costs.samples).sum::<u64>(),
            timed.count()
        );
        let own = rows
            .iter()
            .find(|it| it.line() == Some(compresses))
            .unwrap();
        assert!(own.costs.samples >= in_zlib, "{python:?}");
        merging_unites_lines(timed.0);
    }
}

/// Before 3.11, functions that differ only in their names share their bytecode.
#[test]
fn attach_tells_functions_of_the_same_bytecode_apart() {
    const SCRIPT: &str = "import ctypes, os
def first():
    for _ in range(100_000): pass
def second():
    for _ in range(100_000): pass
ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1))  # Yama is to let any process read this one.
print(flush=True)
while not os.path.exists('enough'):
    first()
    second()
";
    let Some(rig) = Rig::new(crate::rig::Method::PerfEvents) else {
        return;
    };
    std::fs::write(rig.sandbox.path("twins.py"), SCRIPT).unwrap();
    for python in pythons() {
        let _ = std::fs::remove_file(rig.sandbox.path("enough"));
        let mut command = rig.sandbox.command(&python);
        let child = command.arg("twins.py").stdout(Stdio::piped()).spawn();
        let mut twins = Workers(&rig.sandbox, child.unwrap());
        let output = twins.1.stdout.as_mut().unwrap();
        BufReader::new(output).lines().next().unwrap().unwrap();
        let pid = twins.1.id().to_string();
        eventually("a like share in each function", || {
            let _ = std::fs::remove_file(rig.sandbox.path("profile.cyclemap"));
            support::succeed(&mut rig.cyclemap(&["attach", &pid, "--duration", "1s"]));
            let rows = rig.sandbox.rows("own-line");
            let samples = |(function, line): (&str, u32)| {
                let row = rows
                    .iter()
                    .find(|it| it["function"] == function && it["line"] == line);
                row.map_or(0, |it| it["samples"].as_u64().unwrap())
            };
            let [first, second] = [("first", 3), ("second", 5)].map(samples);
            (first.min(second) > 20 && first.abs_diff(second) < first.min(second)).then_some(())
        });
    }
}

/// Python has left a function by the time that it frees its variables, as its own clocks show.
#[test]
fn freeing_a_callees_variables_is_the_calling_lines() {
    const SCRIPT: &str = "def take(big):
    sum(range(200_000))
    return 1
for _ in range(60):
    take(list(range(300_000)))
";
    let Some(rig) = Rig::new(crate::rig::Method::PerfEvents) else {
        return;
    };
    std::fs::write(rig.sandbox.path("frees.py"), SCRIPT).unwrap();
    for python in pythons() {
        eventually("a run with next to nothing on the `return`", || {
            let words = ["run", "--untouched", python.to_str().unwrap(), "frees.py"];
            support::succeed(&mut rig.cyclemap(&words));
            let rows = rig.sandbox.rows("own-line");
            let samples = |line: u32| {
                let row = rows.iter().find(|it| it["line"] == line);
                row.map_or(0, |it| it["samples"].as_u64().unwrap())
            };
            (samples(5) > 100 && 20 * samples(3) < samples(5)).then_some(())
        });
    }
}

fn merging_unites_lines(whole: Profile) {
    let part = |remainder| {
        let mut part = whole.clone();
        let functions = part.functions.values_mut();
        for function in functions.filter(|it| it.kind == CodeKind::Interpreted) {
            function
                .frames
                .retain(|it| it.line.unwrap() % 2 == remainder);
        }
        part
    };
    let mut merged = part(0);
    assert!(merged != whole);
    merged.merge(part(1));
    assert!(merged == whole);
}

#[test]
fn an_unsupported_interpreter_is_named() {
    let Some(rig) = Rig::new(crate::rig::Method::PerfEvents) else {
        return;
    };
    let (timed, _) = rig.time(&[&rig.build("python_of_tomorrow", &["-rdynamic"])]);
    let warning = timed
        .run()
        .warnings
        .iter()
        .find(|it| it.code == "python-unsupported");
    assert!(warning.unwrap().message.contains("is Python 3.99"));
}

fn varint(mut value: u32, table: &mut Vec<u8>) {
    while value >= 64 {
        table.push(64 | value as u8 & 63);
        value >>= 6;
    }
    table.push(value as u8);
}

/// The table for runs of instructions, each with its length in units and its line.
fn encoded(format: Format, runs: &[(u8, u32)], mut line: u32) -> Vec<u8> {
    let (mut table, mut before) = (Vec::new(), 0);
    for &(units, next) in runs {
        let mut step = next as i32 - std::mem::replace(&mut line, next) as i32;
        if format == Format::Locations {
            let kind = match step {
                0..=2 => 10 + step as u8,
                _ => 13 + units % 2,
            };
            table.push(0x80 | kind << 3 | (units - 1));
            if kind >= 13 {
                varint(step.unsigned_abs() << 1 | u32::from(step < 0), &mut table);
            }
            let more = if kind < 13 { 2 } else { 3 * (kind - 13) };
            (0..more).for_each(|_| varint(if kind < 13 { 7 } else { next }, &mut table));
            continue;
        }
        let mut skipped = std::mem::replace(&mut before, 2 * units);
        loop {
            let part = step.clamp(-127, 127);
            step -= part;
            let length = match format {
                Format::Steps => std::mem::take(&mut skipped),
                _ => u8::from(step == 0) * 2 * units,
            };
            table.extend([length, part as u8]);
            if step == 0 {
                break;
            }
        }
    }
    table
}

#[test]
fn a_jump_without_a_line_takes_that_of_its_target() {
    // Lines 5 and 6, two instructions without a line, and line 6 again.
    let table = [2, 0, 2, 1, 2, 128, 2, 128, 2, 0];
    let lines = Lines::parse(Format::Ranges, &table, 5, |it| (it == (6..8)).then_some(0)).unwrap();
    assert_eq!([0, 2, 4, 6, 8].map(|it| lines.at(it)), [5, 6, 6, 5, 6]);
}

fn formats() -> impl Strategy<Value = Format> {
    prop::sample::select(&[Format::Steps, Format::Ranges, Format::Locations])
}

proptest! {
    #![proptest_config(support::seeded(300))]

    #[test]
    fn line_tables_give_back_their_lines(
        format in formats(),
        first in 1..900u32,
        runs in vec((1..=8u8, prop_oneof![1..4u32, 1..900u32]), 1..40),
    ) {
        let lines = Lines::parse(format, &encoded(format, &runs, first), first, |_| None).unwrap();
        let by_unit = runs.iter().flat_map(|&(units, line)| vec![line; units.into()]);
        for (unit, line) in (0..).zip(by_unit) {
            prop_assert_eq!(lines.at(2 * unit), line);
        }
    }

    #[test]
    fn no_bytes_make_a_line_zero(format in formats(), first: u32, table in vec(any::<u8>(), 0..12), offset: u8) {
        let lines = Lines::parse(format, &table, first, |it| Some(it.start / 2));
        prop_assert!(lines.is_none_or(|it| it.at(offset.into()) > 0));
    }
}
