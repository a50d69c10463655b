//! Time in libraries goes to the line of the user's that led there.

use serde_json::Value;

use crate::objdump::source;
use crate::support::{Sandbox, repository, stdout, succeed};

const PROGRAM: &str = "own_lines.cpp";

fn profiled(flags: &[&str]) -> Sandbox {
    let sandbox = Sandbox::default();
    let program = sandbox.compile("g++", &source(PROGRAM), flags);
    succeed(&mut sandbox.cyclemap(&["run", "--runs", "1", "--", &program]));
    sandbox
}

#[track_caller]
fn marked<'a>(rows: &'a [Value], word: &str) -> &'a Value {
    let text = std::fs::read_to_string(repository(&source(PROGRAM))).unwrap();
    let line = 1 + text.lines().position(|it| it.ends_with(word)).unwrap();
    let found = Vec::from_iter(rows.iter().filter(|it| it["line"] == line));
    assert_eq!(found.len(), 1, "{word}: {rows:?}");
    found[0]
}

fn samples(rows: &[Value]) -> u64 {
    rows.iter().map(|it| it["samples"].as_u64().unwrap()).sum()
}

#[test]
fn own_lines_divide_all_the_time_and_count_their_own_executions() {
    for level in ["-O0", "-O2"] {
        let sandbox = profiled(&[level, "-g"]);
        let rows = sandbox.rows("own-line");
        assert_eq!(samples(&rows), samples(&sandbox.rows("function")));
        let mut files = rows.iter().filter_map(|it| it["file"].as_str());
        assert!(files.all(|it| it.ends_with(PROGRAM)));
        // These are the counting run's, unless bursts on a busy machine seemed to differ.
        for (word, truth) in [
            ("formats", 200_000),
            ("pushes", 5000),
            ("sorts", 40),
            ("adds", 40),
        ] {
            let row = marked(&rows, word);
            assert!(
                row["executions"] == truth || row["exact"] == false,
                "{level} {word}: {row}"
            );
        }
        let formats = marked(&rows, "formats");
        let [all, callees] =
            ["time_ns", "callees_ns"].map(|it| formats[it]["value"].as_f64().unwrap());
        assert!(all / 2.0 < callees && callees <= all * 1.001, "{formats}");

        let shown = |words: &[&str]| stdout(&succeed(&mut sandbox.cyclemap(words)));
        let screen = shown(&["report"]);
        assert!(
            screen.find("snprintf(text").unwrap() < screen.find("(libc.so").unwrap_or(usize::MAX)
        );
        assert!(shown(&["annotate"]).contains("// formats"));
        // Each instance of the template has about half of the line.
        assert!(shown(&["annotate", "--source"]).contains("s in all functions]"));
        let same = [
            "diff",
            "profile.cyclemap",
            "profile.cyclemap",
            "--by",
            "own-line",
        ];
        assert_eq!(
            sandbox.json(&same)["rows"].as_array().unwrap().len(),
            rows.len()
        );

        let with_headers = ["report", "--by", "own-line", "--own", "/usr/include"];
        let more = sandbox.json(&with_headers)["rows"]
            .as_array()
            .unwrap()
            .clone();
        assert!(more.iter().any(|it| {
            it["file"]
                .as_str()
                .is_some_and(|it| it.starts_with("/usr/include"))
        }));
        assert_eq!(samples(&more), samples(&rows));
    }
}

#[test]
fn without_own_code_they_are_plain_lines() {
    let sandbox = profiled(&["-O2", "-g0"]);
    assert_eq!(sandbox.rows("own-line"), sandbox.rows("line"));
}
