//! The text beside a line is that of the file that was built, or there is none.

use std::fs;
use std::time::{Duration, SystemTime};

use crate::support::{Sandbox, stderr, stdout, succeed};
use crate::warning_codes;

const BUILT: &str = "int main(void) {\n    for (volatile int i = 0; i < 9999; i++); // BUILT\n}\n";

/// Builds `project/out/app` from `project/main.c`. The sandbox itself has another `main.c`.
fn project(compiler: &str, text: &str, named: Option<&str>) -> Sandbox {
    let sandbox = Sandbox::default();
    let folder = sandbox.path("project");
    fs::create_dir_all(folder.join("out")).unwrap();
    fs::write(folder.join("main.c"), text).unwrap();
    fs::write(sandbox.path("main.c"), BUILT.replace("BUILT", "OTHER")).unwrap();
    let map = named.map(|name| format!("-fdebug-prefix-map={}={name}", folder.display()));
    let mut build = sandbox.command(compiler);
    build.current_dir(folder).args(map);
    succeed(build.args(["-gdwarf-5", "main.c", "-o", "out/app"]));
    sandbox
}

/// Profiles a program, and returns its lines with the codes of the warnings about sources.
fn lines(sandbox: &Sandbox, program: &str, flags: &[&str]) -> (String, Vec<String>) {
    let _ = fs::remove_dir_all(sandbox.path("runs"));
    succeed(&mut sandbox.cyclemap(&["record", "--pass", "count", "-o", "runs", "--", program]));
    succeed(sandbox.cyclemap(&["merge", "runs"]).args(flags));
    shown(sandbox)
}

fn shown(sandbox: &Sandbox) -> (String, Vec<String>) {
    let mut report = sandbox.cyclemap(&["report", "--by", "line", "--filter", "^main$"]);
    let mut codes = warning_codes(sandbox);
    codes.retain(|code| code.starts_with("source-"));
    (stdout(&succeed(&mut report)), codes)
}

#[track_caller]
fn assert_built((text, codes): (String, Vec<String>)) {
    assert!(text.contains("// BUILT") && codes.is_empty(), "{text}");
}

#[track_caller]
fn assert_absent((text, codes): (String, Vec<String>), code: &str) {
    assert!(!text.contains("volatile") && codes == [code], "{text}");
}

#[test]
fn a_relative_name_is_of_the_builds_folder_and_not_of_the_current_one() {
    for compiler in ["gcc", "clang"] {
        let sandbox = project(compiler, BUILT, Some("."));
        assert_built(lines(&sandbox, "project/out/app", &[]));

        let elsewhere = Sandbox::default();
        let moved = elsewhere.path("app");
        fs::rename(sandbox.path("project/out/app"), &moved).unwrap();
        let moved = moved.to_str().unwrap();
        assert_absent(lines(&sandbox, moved, &[]), "source-missing");
        let stranger = "void other(void) {\n    volatile int i;\n}\n";
        fs::write(elsewhere.path("main.c"), stranger).unwrap();
        assert_absent(lines(&sandbox, moved, &[]), "source-missing");
        assert_built(lines(&sandbox, moved, &["--source-map", ".=project"]));
    }
}

#[test]
fn a_checksum_outranks_the_time_of_the_last_edit() {
    let sandbox = project("clang", BUILT, None);
    let write = |text: &str, time| {
        let path = sandbox.path("project/main.c");
        fs::write(&path, text).unwrap();
        fs::File::open(path).unwrap().set_modified(time).unwrap();
        lines(&sandbox, "project/out/app", &[])
    };
    let (now, hour) = (SystemTime::now(), Duration::from_secs(3600));
    assert_built(write(BUILT, now + hour));
    assert_absent(
        write(&BUILT.replace('9', "8"), now - hour),
        "source-changed",
    );
}

#[test]
fn a_map_finds_moved_sources_also_for_a_stored_profile() {
    let sandbox = project("clang", BUILT, Some("/absent/app"));
    let merge = |map: &str| {
        succeed(&mut sandbox.cyclemap(&["merge", "profile.cyclemap", "--source-map", map]));
        shown(&sandbox)
    };
    assert_absent(lines(&sandbox, "project/out/app", &[]), "source-missing");
    assert_absent(merge("/absent/app=."), "source-changed");
    assert_built(merge("/absent/app=project"));

    let mut run = sandbox.cyclemap(&["run", "--runs", "1", "--source-map", "/absent=."]);
    succeed(run.args(["--source-map", "/absent/app=project", "project/out/app"]));
    assert_built(shown(&sandbox));

    let mut wrong = sandbox.cyclemap(&["merge", "runs", "--source-map", "/absent=nowhere"]);
    let output = wrong.output().unwrap();
    assert!(output.status.code() == Some(2) && stderr(&output).contains("cannot find"));
}

#[test]
fn a_very_long_line_is_cut_in_every_view() {
    let long = BUILT.replace("BUILT", &format!("BUILT {}", "é".repeat(100_000)));
    let sandbox = project("gcc", &long, None);
    assert_built(lines(&sandbox, "project/out/app", &[]));
    for view in [
        "report",
        "report --by line",
        "annotate",
        "annotate --source",
    ] {
        let mut command = sandbox.cyclemap(&Vec::from_iter(view.split(' ')));
        let text = stdout(&succeed(command.args(["--filter", "^main$"])));
        assert!(text.contains("é…") && text.len() < 10_000, "{view}");
    }
}
