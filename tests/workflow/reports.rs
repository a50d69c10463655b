//! The report's formats, from a stored profile of format 1, which must open in every release.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Stdio;

use crate::support::{Sandbox, repository, stdout, succeed};
use crate::{passes, row_with, warning_codes};

/// A copy of the stored profile of `nested_loops 100000`, with five timing runs.
pub fn stored() -> Sandbox {
    let sandbox = Sandbox::default();
    let sample = repository("tests/workflow/fixtures/format-1.cyclemap");
    std::fs::copy(sample, sandbox.path("profile.cyclemap")).unwrap();
    sandbox
}

fn text(sandbox: &Sandbox, flags: &[&str]) -> String {
    stdout(&succeed(sandbox.cyclemap(&["report"]).args(flags)))
}

#[test]
fn the_first_screen_reads_as_it_should() {
    insta::assert_snapshot!(text(&stored(), &[]));
}

#[test]
fn stored_recordings_open_whole() {
    let sandbox = Sandbox::default();
    let recordings = repository("tests/workflow/fixtures/format-1-recordings");
    succeed(sandbox.cyclemap(&["merge"]).arg(recordings));
    assert_eq!(passes(&sandbox), ["count", "time"]);
    let rows = sandbox.rows("function");
    let samples: u64 = rows.iter().flat_map(|row| row["samples"].as_u64()).sum();
    assert_eq!(samples, 44);
    let codes = warning_codes(&sandbox);
    assert!(codes.contains(&"binary-missing".to_owned()));
    assert!(!codes.iter().any(|code| code.starts_with("recording-")));
}

#[test]
fn json_rows_have_every_field_and_partition_the_samples() {
    const FIELDS: &str = "device module function file line inlined address text executions \
        instructions exact samples time_ns inclusive_ns ns_per_execution cycles_per_execution cpi \
        latency_ns waited_cycles stalls";
    let sandbox = stored();
    let totals = ["function", "line", "instruction"].map(|by| {
        let rows = sandbox.rows(by);
        for row in &rows {
            assert!(
                FIELDS
                    .split_whitespace()
                    .all(|field| row.get(field).is_some()),
                "{row}"
            );
            assert!(by == "instruction" || row["address"].is_null());
        }
        let times: Vec<_> = rows
            .iter()
            .map(|it| it["time_ns"]["value"].as_f64().unwrap())
            .collect();
        assert!(times.is_sorted_by(|a, b| a >= b));
        let samples: u64 = rows
            .iter()
            .map(|row| row["samples"].as_u64().unwrap())
            .sum();
        (samples, (times.iter().sum::<f64>() / 1e3).round())
    });
    assert_eq!(totals, [totals[0]; 3]);
    assert_eq!(
        row_with(&sandbox.rows("function"), "function", "inner")["executions"],
        100_000
    );
}

#[test]
fn csv_agrees_with_json_in_the_unit_asked_for() {
    let sandbox = stored();
    let csv = text(
        &sandbox,
        &["--format", "csv", "--by", "line", "--unit", "ms"],
    );
    let mut reader = csv::Reader::from_reader(csv.as_bytes());
    let column = reader
        .headers()
        .unwrap()
        .iter()
        .position(|name| name == "time_ms")
        .unwrap();
    let times: Vec<f64> = reader
        .records()
        .map(|it| it.unwrap()[column].parse().unwrap())
        .collect();
    let rows = sandbox.rows("line");
    assert_eq!(times.len(), rows.len());
    assert!((times[0] * 1e6 - rows[0]["time_ns"]["value"].as_f64().unwrap()).abs() < 1.0);
}

#[test]
fn filter_and_top_narrow_the_rows() {
    let sandbox = stored();
    let report = sandbox.json(&["report", "--by", "line", "--filter", "^inn", "--top", "2"]);
    let functions: Vec<_> = report["rows"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| &it["function"])
        .collect();
    assert_eq!(functions, ["inner"; 2]);
    assert!(text(&sandbox, &["--filter", "no_such_name"]).contains("Nothing matches"));
}

#[test]
fn a_page_is_never_written_over_a_profile() {
    let sandbox = stored();
    std::fs::copy(sandbox.path("profile.cyclemap"), sandbox.path("other")).unwrap();
    let output = sandbox.cyclemap(&["html", "-o", "other"]).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    succeed(&mut sandbox.cyclemap(&["report", "other"]));
}

#[test]
fn a_closed_pipe_ends_the_report_quietly() {
    let sandbox = stored();
    for format in ["text", "json", "csv"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut report = sandbox.cyclemap(&["report", "--by", "instruction", "--format", format]);
        assert!(
            succeed(report.stdout(Stdio::from(writer)))
                .stderr
                .is_empty()
        );
    }
}

#[test]
fn odd_paths_and_encodings_work_and_an_edited_source_is_flagged() {
    let sandbox = Sandbox::default();
    let folder = sandbox
        .path("")
        .join(OsStr::from_bytes(b"a b \xe6\x97\xa5 \xff"));
    std::fs::create_dir(&folder).unwrap();
    let (source, program) = (folder.join("main.c"), folder.join("main"));
    let code = b"\xef\xbb\xbfint main(void) {\r\nfor (volatile int i = 0; i < 9999; i++); // caf\xe9\r\n}\r\n";
    std::fs::write(&source, code).unwrap();
    succeed(
        sandbox
            .command("cc")
            .args(["-g", "-o"])
            .args([&program, &source]),
    );
    let profile = |flags: &[&str]| {
        let output = folder.join("profile");
        let mut run = sandbox.cyclemap(&["run", "--runs", "1", "-o"]);
        succeed(run.arg(&output).args(flags).arg(&program));
        std::fs::rename(output, sandbox.path("profile.cyclemap")).unwrap();
        text(&sandbox, &["--by", "line", "--filter", "^main$"])
    };
    assert!(
        profile(&[])
            .contains("main.c:2  for (volatile int i = 0; i < 9999; i++); // caf\u{fffd}  (")
    );
    assert!(!warning_codes(&sandbox).contains(&"source-changed".to_owned()));
    assert!(!profile(&["--no-source"]).contains("volatile"));

    let later = std::time::SystemTime::now() + std::time::Duration::from_secs(60);
    std::fs::File::open(&source)
        .unwrap()
        .set_modified(later)
        .unwrap();
    profile(&[]);
    assert!(warning_codes(&sandbox).contains(&"source-changed".to_owned()));
}
