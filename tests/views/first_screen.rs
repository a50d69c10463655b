//! The first screen fits, whatever the profile, and keeps what matters most.

use std::path::{Path, PathBuf};

use cyclemap::estimate::{Analysis, Selection};
use cyclemap::profile::{Profile, Rank, RunId, store};
use cyclemap::views::report::{Report, text};
use cyclemap::views::table::Screen;
use cyclemap::warning::Warning;

use crate::profiles::{self, CPU, GPU};
use crate::support::{Sandbox, assert_fits, repository, stderr, stdout, succeed};

const SIZES: [(usize, usize); 4] = [(60, 20), (80, 23), (120, 30), (200, 70)];

fn screen(analysis: &Analysis, (width, height): (usize, usize)) -> String {
    let mut report = Report::overview(analysis);
    report.height = Some(height);
    let mut out = anstream::StripStream::new(Vec::new());
    text::write(&report, &mut out, Screen { width: Some(width) }).unwrap();
    String::from_utf8(out.into_inner()).unwrap()
}

fn check(profile: &Profile) {
    let analysis = Analysis::new(profile, &Selection::default());
    let [small, large] = [SIZES[1], SIZES[2]].map(|size| {
        let text = screen(&analysis, size);
        assert_fits(&text, size);
        text
    });
    let mut warnings = analysis.warnings();
    // A CPU's missing lines do not matter where none of its libraries' lines are shown.
    warnings.retain(|it| {
        it.code != "no-line-info" && !(small.contains(&it.code) && large.contains(&it.code))
    });
    assert_eq!(warnings, [], "{small}{large}");
    assert_eq!(
        small.contains("share"),
        small.contains("next: cyclemap "),
        "{small}"
    );
    assert_eq!(
        small.contains("finding: "),
        large.contains("finding: "),
        "{small}"
    );
    let words = |text: &str| text.split_whitespace().count();
    assert!(
        words(&large) > words(&small) || !small.contains("--full"),
        "{small}{large}"
    );
}

fn stored_profiles(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten();
    let paths = entries.map(|it| it.unwrap().path());
    let found = |path: PathBuf| match path.extension().is_some_and(|it| it == "cyclemap") {
        true => vec![path],
        false => stored_profiles(&path),
    };
    paths.flat_map(found).collect()
}

#[test]
fn every_stored_profile_fits() {
    let paths = stored_profiles(&repository("tests"));
    assert!(paths.len() >= 18);
    paths.iter().for_each(|it| check(&store::load(it).unwrap()));
}

#[test]
fn recorded_gpu_jobs_and_counters_fit() {
    let folders = [
        "cuda/fixtures/cupy",
        "gpu_costs/fixtures/causes",
        "gpu_costs/fixtures/triton",
        "machine/fixtures/overlap",
    ];
    for folder in folders {
        let sandbox = Sandbox::default();
        succeed(
            sandbox
                .cyclemap(&["merge"])
                .arg(repository("tests").join(folder)),
        );
        check(&store::load(&sandbox.path("profile.cyclemap")).unwrap());
    }
}

#[test]
fn ranks_many_warnings_and_hostile_names_fit_all_at_once() {
    for fixture in [CPU, GPU] {
        let mut profile = profiles::load(fixture);
        profiles::poison(&mut profile);
        let arguments = "std::pair<std::vector<日本語>, long>, ".repeat(20);
        for name in profile.functions.values_mut().flat_map(|it| &mut it.name) {
            *name = format!("ns::{name}<{arguments}int>({arguments}int)");
        }
        for run in std::mem::take(&mut profile.runs).into_values() {
            for index in 0..3 {
                let mut run = run.clone();
                run.start.id = RunId(run.start.id.0.wrapping_add(index.into()));
                run.start.rank = Some(Rank {
                    index,
                    size: Some(4),
                });
                profile.runs.insert(run.start.id, run);
            }
        }
        let message =
            |index: usize| format!("{} {}", "/folder".repeat(20 + index), "words ".repeat(40));
        let warnings = (0..40).map(|it| Warning::new(&format!("trouble-{}", it % 8), message(it)));
        profile.warnings.extend(warnings);
        check(&profile);
    }
}

#[test]
fn the_hot_line_is_whole_with_the_cost_of_one_execution() {
    let cases = [
        (
            CPU,
            "cycles each",
            "sums[column] += table[row * COLUMNS + column];",
        ),
        (
            GPU,
            "latency cycles",
            "sum += matrix[row * COLUMNS + column];",
        ),
    ];
    for (fixture, cost, line) in cases {
        let profile = profiles::load(fixture);
        for size in SIZES {
            let text = screen(&Analysis::new(&profile, &Selection::default()), size);
            assert!(text.contains(cost) && text.contains(line), "{text}");
        }
    }
}

#[test]
fn a_long_file_name_gives_way_to_its_line() {
    let mut profile = profiles::load(CPU);
    let frames = profile.functions.values_mut().flat_map(|it| &mut it.frames);
    for file in frames.flat_map(|it| &mut it.file) {
        *file = format!("{file}{}.c", "_and_more".repeat(12)).into();
    }
    let text = screen(&Analysis::new(&profile, &Selection::default()), SIZES[1]);
    let is_hot_row = |it: &&str| it.contains('%') && it.contains("  columns.c_and_more");
    let row = text.lines().find(is_hot_row);
    assert!(row.is_some_and(|it| it.ends_with("…:17")), "{text}");
}

#[test]
fn cyclemaps_own_libraries_take_no_rows() {
    let mut profile = profiles::load(CPU);
    let is_fill = |it: &&mut cyclemap::profile::Function| it.name.as_deref() == Some("fill");
    profile
        .functions
        .values_mut()
        .find(is_fill)
        .unwrap()
        .module
        .name = "libcupti.so.13".into();
    let text = screen(&Analysis::new(&profile, &Selection::default()), SIZES[3]);
    assert!(
        text.contains("add_columns  (")
            && !text.contains("libcupti")
            && !text.contains("columns.c:9"),
        "{text}"
    );
}

#[test]
fn a_pipe_gets_all_unless_a_size_is_given_and_the_next_command_runs() {
    let sandbox = Sandbox::default();
    std::fs::copy(profiles::path(GPU), sandbox.path("my kernel's")).unwrap();
    let report = |flags: &[&str], size: &[(&str, &str)]| {
        let mut command = sandbox.cyclemap(&["report", "my kernel's"]);
        stdout(&succeed(command.args(flags).envs(size.iter().copied())))
    };
    let (whole, small) = (
        report(&[], &[]),
        report(&[], &[("COLUMNS", "80"), ("LINES", "24")]),
    );
    assert_fits(&small, (80, 23));
    assert!(
        small.contains("--full") && !small.contains("registers"),
        "{small}"
    );
    assert!(
        !whole.contains("--full") && whole.contains("registers"),
        "{whole}"
    );
    assert_eq!(report(&["--full"], &[("LINES", "24")]), whole);

    let next = small.split("next: cyclemap").nth(1).unwrap();
    let script = [
        "-c",
        &format!("\"$0\"{next}"),
        env!("CARGO_BIN_EXE_cyclemap"),
    ];
    assert!(stdout(&succeed(sandbox.command("sh").args(script))).contains("LDG"));
}

/// Runs a command on a terminal of 80 by 24, and makes the file `seen` when progress is drawn.
const TERMINAL: &str = r#"
import os, pty, sys, termios, fcntl, struct
pid, master = pty.fork()
if pid == 0:
    fcntl.ioctl(0, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    os.execve(sys.argv[1], sys.argv[1:], {**os.environ, "TERM": "xterm", "NO_COLOR": "1"})
text = b""
try:
    while more := os.read(master, 4096):
        text += more
        if b"cyclemap: counting" in text:
            open("seen", "w").close()
except OSError:
    pass
sys.stdout.buffer.write(text)
"#;

#[test]
fn all_that_run_leaves_on_a_terminal_fits_and_its_progress_is_gone() {
    let sandbox = Sandbox::default();
    let script =
        "[ -e ran ] && until [ -e seen ]; do sleep 0.1; done; : > ran; seq 300000 > /dev/null";
    let mut python = sandbox.command("python3");
    python.args(["-c", TERMINAL, env!("CARGO_BIN_EXE_cyclemap")]);
    let drawn = stdout(&succeed(
        python.args(["run", "--runs", "1", "sh", "-c", script]),
    ));
    assert!(
        drawn.contains("cyclemap: counting on the CPU") && drawn.contains("s spent"),
        "{drawn}"
    );
    let lines = drawn.lines().flat_map(|it| it.rsplit("\r\x1b[2K").next());
    let left = Vec::from_iter(lines).join("\n");
    assert_fits(&left, (80, 23));
    assert!(left.starts_with("cyclemap: the program will be timed once, and run again to count"));
    assert!(
        !left.contains("spent") && left.contains("next: cyclemap "),
        "{left}"
    );
}

#[test]
fn run_takes_the_reports_flags_and_repeats_no_more_than_it_said() {
    let sandbox = Sandbox::default();
    let program = sandbox.compile(
        "cc",
        "tests/workflow/programs/nested_loops.c",
        &["-O1", "-g"],
    );
    let run = [
        "run",
        "--by",
        "line",
        "--unit",
        "ns",
        "--top",
        "1",
        "--prepare",
        "echo >> runs",
    ];
    let said = stderr(&succeed(sandbox.cyclemap(&run).args([&program, "10000"])));
    let rows = Vec::from_iter(
        said.lines()
            .filter(|it| it.contains(" ns  ") && it.contains("nested_loops.c:")),
    );
    assert!(
        rows.len() == 1 && said.contains("more rows; see --top"),
        "{said}"
    );
    assert!(!said.contains(['\r', '\x1b']), "{said}");
    let repeats = std::fs::read(sandbox.path("runs")).unwrap().len() - 1;
    assert!(
        said.contains("run again, up to 6 times") && repeats <= 6,
        "{repeats}: {said}"
    );
}

#[test]
fn callers_and_threads_fit_80_columns_with_their_names() {
    for (flag, name) in [("--callers", " add_columns"), ("--threads", " columns\n")] {
        let sandbox = Sandbox::default();
        let mut command = sandbox.cyclemap(&["report", &profiles::path(CPU), flag]);
        let text = stdout(&succeed(command.env("COLUMNS", "80")));
        assert_fits(&text, (80, usize::MAX));
        assert!(text.contains(name), "{text}");
    }
}

#[test]
fn nobody_is_told_to_rebuild_the_driver_or_the_agent() {
    for (name, is_told) in [
        ("libmine.so", true),
        ("libcuda.so.1", false),
        ("libcyclemap_agent.so", false),
    ] {
        let mut profile = profiles::load(CPU);
        for function in profile.functions.values_mut() {
            function.module.name = name.into();
            function.frames.clear();
        }
        let warnings = Analysis::new(&profile, &Selection::default()).warnings();
        assert_eq!(warnings.iter().any(|it| it.code == "no-line-info"), is_told);
    }
}
