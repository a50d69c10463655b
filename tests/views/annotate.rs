//! `annotate` on recorded profiles.

use cyclemap::estimate::{Analysis, By, Selection};
use cyclemap::profile::{Pass, Profile};
use cyclemap::resolve::sources::Sources;
use cyclemap::views::annotate::Annotation;
use cyclemap::views::table::Screen;
use unicode_width::UnicodeWidthStr;

use crate::profiles::{self, CPU, GPU, altered, keep_runs, poison};
use crate::support::{Sandbox, stderr, stdout, succeed};

fn annotate(sandbox: &Sandbox, file: &str, flags: &[&str]) -> String {
    stdout(&succeed(sandbox.cyclemap(&["annotate", file]).args(flags)))
}

#[track_caller]
fn line_with<'t>(text: &'t str, needles: &[&str]) -> &'t str {
    let found = text
        .lines()
        .find(|line| needles.iter().all(|it| line.contains(it)));
    found.unwrap_or_else(|| panic!("no line with {needles:?} in\n{text}"))
}

#[test]
fn source_stands_over_its_instructions_inside_marked_loops() {
    let text = annotate(
        &Sandbox::default(),
        &profiles::path(CPU),
        &["--filter", "add_columns"],
    );
    line_with(&text, &["24,576", "╭ loop of 2,048 trips"]);
    line_with(&text, &["101M", "│ ╭ loop of 4,096 trips"]);
    line_with(
        &text,
        &["101M", "±", "│ │ columns.c:17  sums[column] += table["],
    );
    line_with(&text, &["101M", "±", "│ │", "add edx, [rax]"]);
}

#[test]
fn a_kernel_shows_its_stalls_and_their_causes() {
    let text = annotate(&Sandbox::default(), &profiles::path(GPU), &[]);
    line_with(&text, &["latency cycles", "throughput ns"]);
    line_with(
        &text,
        &[
            "long_scoreboard",
            "LDG",
            "32 sectors per request where 4 would do",
        ],
    );
    line_with(&text, &["FADD", "waits for"]);
}

#[test]
fn cold_code_is_folded_unless_all_is_asked_for() {
    let (sandbox, file) = (Sandbox::default(), profiles::path(GPU));
    let folded = annotate(&sandbox, &file, &["--filter", "add_rows"]);
    let all = annotate(&sandbox, &file, &["--filter", "add_rows", "--all"]);
    assert!(folded.contains('⋯') && !all.contains('⋯'));
    assert!(all.contains("EXIT") && all.lines().count() > folded.lines().count());
}

#[test]
fn the_source_view_keeps_the_order_of_the_file() {
    let text = annotate(
        &Sandbox::default(),
        &profiles::path(CPU),
        &["--source", "--top", "1"],
    );
    let at = |needle| text.find(needle).unwrap();
    assert!(
        at("for (int column") < at("for (int row") && at("for (int row") < at("sums[column] +=")
    );
    assert!(!text.contains("add edx"));
}

fn on_terminal(profile: &Profile, width: usize, source_only: bool) -> String {
    let analysis = Analysis::new(profile, &Selection::default());
    let annotation = Annotation {
        unit: Default::default(),
        analysis: &analysis,
        functions: analysis.rows(By::Function).into_iter().take(2).collect(),
        all: true,
        source_only,
    };
    let mut out = anstream::StripStream::new(Vec::new());
    annotation
        .write(&mut out, Screen { width: Some(width) })
        .unwrap();
    String::from_utf8(out.into_inner()).unwrap()
}

#[test]
fn it_fits_the_terminal_even_with_a_huge_template_name() {
    for fixture in [CPU, GPU] {
        let mut profile = profiles::load(fixture);
        let arguments = "std::pair<std::vector<日本語>, long>, ".repeat(60);
        for function in profile.functions.values_mut() {
            function.name = Some(format!("at::cuda::reduce<{arguments}int>({arguments}int)"));
        }
        for width in [60, 80, 132] {
            let text = on_terminal(&profile, width, false);
            assert!(text.starts_with("at::cuda::reduce<"), "{text}");
            assert_eq!(text.lines().find(|line| line.width() > width), None);
        }
    }
}

#[test]
fn the_hot_line_is_whole_on_a_narrow_terminal() {
    let cases = [
        (CPU, "sums[column] += table[row * COLUMNS + column];"),
        (GPU, "sum += matrix[row * COLUMNS + column];"),
    ];
    for (fixture, line) in cases {
        let profile = profiles::load(fixture);
        for (width, source_only) in [(60, true), (80, true), (80, false)] {
            let text = on_terminal(&profile, width, source_only);
            assert!(text.contains(line), "{text}");
            assert_eq!(text.lines().find(|line| line.width() > width), None);
        }
    }
}

#[test]
fn colour_is_for_terminals_and_yields_to_no_color() {
    let sandbox = Sandbox::default();
    let file = altered(&sandbox, CPU, poison);
    let has_escapes = |variables: &[(&str, &str)]| {
        let mut command = sandbox.cyclemap(&["annotate", &file]);
        let output = succeed(command.env_clear().envs(variables.iter().copied()));
        assert!(!stdout(&output).contains("\x1b[2J") && !output.stdout.contains(&7));
        output.stdout.contains(&0x1b)
    };
    assert!(!has_escapes(&[]));
    assert!(has_escapes(&[("CLICOLOR_FORCE", "1")]));
    assert!(!has_escapes(&[("CLICOLOR_FORCE", "1"), ("NO_COLOR", "1")]));
}

#[test]
fn a_closed_pipe_is_no_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let sandbox = Sandbox::default();
    let output = succeed(
        sandbox
            .cyclemap(&["annotate", &profiles::path(CPU)])
            .stdout(writer),
    );
    assert_eq!(stderr(&output), "");
}

#[test]
fn a_local_file_is_never_read_in_place_of_an_absent_source() {
    let sandbox = Sandbox::default();
    let local = sandbox.path("secret.c");
    std::fs::write(&local, "SECRET\n".repeat(50)).unwrap();
    let file = altered(&sandbox, CPU, |profile| {
        for frame in profile.functions.values_mut().flat_map(|it| &mut it.frames) {
            frame.file = local.to_str().map(Into::into);
        }
    });
    let text = annotate(&sandbox, &file, &[]);
    assert!(text.contains("secret.c: source not in the profile") && !text.contains("SECRET"));
}

#[test]
fn every_view_works_with_one_pass_alone() {
    let sandbox = Sandbox::default();
    for (fixture, hottest) in [(CPU, "add_columns"), (GPU, "add_rows")] {
        for pass in [Pass::Time, Pass::Count] {
            let file = altered(&sandbox, fixture, |it| {
                keep_runs(it, |run| run.start.pass == pass)
            });
            assert!(annotate(&sandbox, &file, &[]).contains(hottest));
            succeed(&mut sandbox.cyclemap(&["html", &file, "-o", "page.html"]));
            succeed(&mut sandbox.cyclemap(&["diff", &file, &profiles::path(fixture)]));
            for format in ["pprof", "callgrind", "perfetto", "parquet"] {
                succeed(&mut sandbox.cyclemap(&["export", &file, "--to", format, "-o", format]));
            }
        }
    }
}

#[test]
fn a_filter_that_matches_nothing_says_what_to_do() {
    let sandbox = Sandbox::default();
    let mut command = sandbox.cyclemap(&["annotate", &profiles::path(CPU), "--filter", "absent"]);
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(stderr(&output).contains("cyclemap report"));
}

#[test]
fn a_kernels_relative_source_is_looked_for_by_the_program_and_not_in_the_current_folder() {
    // Tests run in the repository, which has this file.
    const NAME: &str = "examples/rows.cu";
    let sandbox = Sandbox::default();
    let mut profile = profiles::load(GPU);
    let (old, source) = profile
        .sources
        .iter()
        .find(|it| it.0.ends_with("rows.cu"))
        .unwrap();
    let (old, source) = (old.clone(), source.clone());
    profile.sources.clear();
    for run in profile.runs.values_mut() {
        run.start.command[0] = sandbox.path("build/app").display().to_string();
    }
    for function in profile.functions.values_mut() {
        for file in function.frames.iter_mut().flat_map(|it| &mut it.file) {
            *file = file.replace(&old, NAME).into();
        }
    }
    let is_missed = |it: &Profile| {
        it.warnings
            .iter()
            .any(|it| it.code == "source-missing" && it.message.contains(NAME))
    };
    Sources::default().embed(&mut profile);
    assert!(is_missed(&profile) && profile.sources.values().all(|it| *it != source));

    std::fs::create_dir(sandbox.path("examples")).unwrap();
    std::fs::write(sandbox.path(NAME), &source.text).unwrap();
    Sources::default().embed(&mut profile);
    assert!(!is_missed(&profile));
    assert_eq!(
        profile.sources[sandbox.path(NAME).to_str().unwrap()],
        source
    );
}

#[test]
fn the_source_has_cpi_and_times_in_the_unit_asked_for() {
    let sandbox = Sandbox::default();
    let file = profiles::path(CPU);
    let line = sandbox.json(&["report", &file, "--by", "line"])["rows"][0].take();
    let flags = ["annotate", &file, "--source", "--unit", "us"];
    let text = stdout(&succeed(&mut sandbox.cyclemap(&flags)));
    let row = text
        .lines()
        .find(|it| it.contains("sums[column] +="))
        .unwrap();
    let cells = Vec::from_iter(row.split("  ").map(str::trim).filter(|it| !it.is_empty()));
    let is_near = |cell: &str, figure: &serde_json::Value, scale: f64| {
        let shown: f64 = cell
            .split(' ')
            .next()
            .unwrap()
            .replace(',', "")
            .parse()
            .unwrap();
        (shown * scale / figure["value"].as_f64().unwrap() - 1.0).abs() < 0.1
    };
    assert!(
        text.contains(" CPI  code") && cells[1].ends_with("µs"),
        "{text}"
    );
    assert!(
        is_near(cells[1], &line["time_ns"], 1e3) && is_near(cells[5], &line["cpi"], 1.0),
        "{row}"
    );
}
