//! Kernels' durations by the lines and operators that launched them. The programs mark their lines
//! with names. `CYCLEMAP_TEST_PYTHONS` lists more interpreters than the system's.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde_json::Value;

use crate::mock::Mock;
use crate::support::{self, repository, stdout, succeed};

const CUDA: &str = "tests/hardware/programs/launch_sites.cu";
const SCRIPT: &str = "tests/cuda/programs/launch_sites.py";

/// Times a program, and returns what it printed.
fn profile(mock: &Mock, options: &str, program: &[&dyn AsRef<OsStr>]) -> String {
    let mut command = mock.program(&format!(
        "record --pass time --untouched --rate 10 -o recordings {options}"
    ));
    let printed = stdout(&succeed(command.args(program.iter().map(|it| it.as_ref()))));
    cyclemap(mock, "merge recordings -o profile.cyclemap");
    printed
}

fn cyclemap(mock: &Mock, words: &str) -> String {
    let words = Vec::from_iter(words.split(' '));
    stdout(&succeed(&mut mock.sandbox.cyclemap(&words)))
}

fn compile_cuda(mock: &Mock, flags: &[&str]) -> PathBuf {
    let (toolkit, program) = (support::cuda13().unwrap(), mock.sandbox.path("sites"));
    let mut nvcc = mock.sandbox.command(toolkit.join("bin/nvcc"));
    nvcc.args([
        "-arch=sm_90",
        "-cudart=none",
        "-cudadevrt=none",
        "-l:libcuda.so.1",
        "-L",
    ]);
    nvcc.arg(mock.built).args(flags).arg(repository(CUDA));
    nvcc.arg(repository("tests/cuda/programs/mock_runtime.cpp"));
    succeed(nvcc.arg("-o").arg(&program));
    program
}

fn python(mock: &Mock, python: &Path, options: &str, steps: u32, torch: Option<&str>) -> String {
    let (script, cubin, steps) = (
        repository(SCRIPT),
        mock.built.join("1.cubin"),
        steps.to_string(),
    );
    let library = mock.sandbox.path("libtorch_cpu.so");
    let mut words: Vec<&dyn AsRef<OsStr>> = vec![&python, &script, &cubin, &steps];
    if let Some(version) = torch {
        let mut compiler = mock.sandbox.command("g++");
        compiler.args(["-std=c++17", "-shared", "-fPIC", "-s", version, "-I"]);
        compiler.arg(support::cuda13().unwrap().join("include"));
        compiler.arg(repository("tests/cuda/programs/mock_torch.cpp"));
        succeed(compiler.arg("-o").arg(&library));
        words.push(&library);
    }
    profile(mock, options, &words)
}

fn with_python() -> Option<(Mock, PathBuf)> {
    Mock::new().zip(support::installed("/usr/bin/python3"))
}

/// By the line's mark, the operator and whether it is backward: launches, and microseconds.
fn sites(mock: &Mock) -> BTreeMap<String, (u64, u64)> {
    let site = |row: &Value| {
        let source = row["file"]
            .as_str()
            .map(|it| std::fs::read_to_string(it).unwrap());
        let mark = source.as_ref().map(|text| {
            let line = text.lines().nth(row["line"].as_u64().unwrap() as usize - 1);
            line.unwrap().rsplit(['#', '/']).next().unwrap().trim()
        });
        let backward = (row["backward"] == true).then_some("backward");
        let words = [
            mark.or(row["function"].as_str()),
            row["operator"].as_str(),
            backward,
        ];
        let microseconds = row["time_ns"]["value"].as_f64().unwrap() / 1e3;
        (
            Vec::from_iter(words.into_iter().flatten()).join(", "),
            (
                row["executions"].as_u64().unwrap(),
                microseconds.round() as u64,
            ),
        )
    };
    mock.sandbox.rows("launch-site").iter().map(site).collect()
}

#[track_caller]
fn assert_sites(mock: &Mock, expected: &[(&str, u64, u64)]) {
    let expected = expected.iter().map(|it| (it.0.to_owned(), (it.1, it.2)));
    assert_eq!(sites(mock), expected.collect());
}

#[test]
fn a_kernel_in_cuda_belongs_to_its_launch_and_a_node_to_its_capture() {
    for optimisation in ["-O0", "-O2"] {
        let Some(mock) = Mock::new() else { return };
        profile(&mock, "", &[&compile_cuda(&mock, &["-g", optimisation])]);
        // The mock gives a graph's kernels the duration of the last launch.
        let expected = [
            ("plain", 6000, 6000),
            ("long", 60, 18_000),
            ("short", 120, 12_000),
            ("first node", 10, 4000),
            ("second node", 10, 4000),
        ];
        assert_sites(&mock, &expected);
        let report = cyclemap(&mock, "report");
        assert!(
            report.contains("launched from launch_sites.cu:18 47"),
            "{report}"
        );
        let listing = cyclemap(&mock, "annotate --filter ^main$");
        let line = listing.lines().find(|it| it.contains("// short")).unwrap();
        assert!(line.contains("12.00 ms"), "{listing}");
        let folded = cyclemap(&mock, "export --to folded -o /dev/stdout");
        let line = ";main (launch_sites.cu:25);plain(int) 6000000\n";
        assert!(folded.contains(line), "{folded}");
    }
}

#[test]
fn without_debug_info_a_launch_belongs_to_its_function() {
    let Some(mock) = Mock::new() else { return };
    profile(&mock, "", &[&compile_cuda(&mock, &["-O2"])]);
    assert_sites(&mock, &[("main", 6200, 44_000)]);
    assert!(cyclemap(&mock, "report --by launch-site").contains("-g"));
}

#[test]
fn pythons_lines_are_exact_however_many_launches_there_are() {
    for interpreter in support::pythons() {
        let Some(mock) = Mock::new() else { return };
        python(&mock, &interpreter, "", 20_000, None);
        assert_sites(&mock, &[("short", 15_000, 15_000), ("long", 5001, 45_009)]);
        let listing = cyclemap(&mock, "annotate --filter <module>");
        let line = listing.lines().find(|it| it.contains("# step")).unwrap();
        assert!(line.contains("60.00 ms"), "{listing}");
    }
}

#[test]
fn xlas_operations_keep_their_names_in_a_graph() {
    let Some(mock) = Mock::new() else { return };
    let script = "init load=1 push=XlaModule:#hlo_module=jit_f,program_id=1# \
                  capture push=Thunk:#name=jit(f)/sin,hlo_op=sine# wanted pop other instantiate \
                  push=Thunk:#hlo_op=command_buffer_1# graph*3 other";
    succeed(&mut mock.command("record --pass time --untouched -o recordings", script));
    cyclemap(&mock, "merge recordings -o profile.cyclemap");
    let row = |it: &Value| (it["operator"].to_string(), it["executions"].to_string());
    let found = BTreeMap::from_iter(mock.sandbox.rows("operator").iter().map(row));
    let expected = [("jit(f)/sin", 3), ("jit_f", 3), ("jit_f/other", 1)];
    let expected = expected.map(|it| (format!("{:?}", it.0), it.1.to_string()));
    assert_eq!(found, expected.into());
}

fn training(steps: u64) -> [(&'static str, u64, u64); 7] {
    let rows = [
        ("first layer, aten::addmm", steps),
        ("first layer, aten::mm, backward", steps),
        ("late layer, aten::addmm", steps / 2),
        ("late layer, aten::mm, backward", steps / 2),
        ("other layers, aten::gelu", 3 * steps),
        ("other layers, aten::mm, backward", 3 * steps),
        ("backward, aten::add_, backward", steps),
    ];
    rows.map(|(site, launches)| (site, launches, launches))
}

#[test]
fn a_backward_kernel_belongs_to_its_forward_line() {
    let Some((mock, interpreter)) = with_python() else {
        return;
    };
    assert_eq!(python(&mock, &interpreter, "", 100, Some("-O1")), "0\n");
    assert_sites(&mock, &training(100));
    let operators = mock.sandbox.rows("operator");
    let top = ["operator", "executions", "exact"].map(|it| operators[0][it].to_string());
    assert_eq!(top, ["\"aten::mm\"", "450", "true"]);
    let report = cyclemap(&mock, "report");
    assert!(
        report.contains("# other layers  (aten::mm, backward)"),
        "{report}"
    );
    // A warning may take the room of the second table.
    let screen = mock.sandbox.first_screen();
    let kernels = screen.find("  kernel\n").unwrap_or(usize::MAX);
    assert!(screen.find("launch site").unwrap() < kernels, "{screen}");

    // On the page, the hottest site leads to its line, from there to its kernel, and back.
    let block = mock.sandbox.page("profile.cyclemap");
    let (overview, calls) = (block("profile"), block("calls"));
    // A host's line that the GPU waits for may come first, and has no share.
    let mut spots = overview["devices"][0]["spots"].as_array().unwrap().iter();
    let site = spots.find(|it| !it["share"].is_null()).unwrap();
    let hottest = &mock.sandbox.rows("launch-site")[0];
    assert_eq!(site["target"]["line"], hottest["line"]);
    let launches = |from: &Value, list: &str| {
        let all = calls["nodes"][from["function"].to_string()][list].as_array();
        Vec::from_iter(all.unwrap().iter().map(|it| &it["target"]))
    };
    let kernels = launches(&site["target"], "launches");
    let leads_back = |kernel| launches(kernel, "launched_by").contains(&&site["target"]);
    assert!(kernels.into_iter().any(leads_back));
}

#[test]
fn diff_compares_launch_sites_and_operators() {
    let Some((mock, interpreter)) = with_python() else {
        return;
    };
    python(&mock, &interpreter, "", 40, Some("-O1"));
    let library = mock.sandbox.path("libtorch_cpu.so");
    let (script, cubin) = (repository(SCRIPT), mock.built.join("1.cubin"));
    for (name, steps) in [("old", "40"), ("new", "80")] {
        std::fs::remove_dir_all(mock.sandbox.path("recordings")).unwrap();
        for _ in 0..3 {
            let mut command =
                mock.program("record --pass time --untouched --rate 10 -o recordings");
            succeed(
                command
                    .args([&interpreter, &script, &cubin])
                    .arg(steps)
                    .arg(&library),
            );
        }
        cyclemap(&mock, &format!("merge recordings -o {name}"));
    }
    let rows = |by| mock.sandbox.json(&["diff", "old", "new", "--by", by])["rows"].clone();
    let launches = |row: &Value| ["old", "new"].map(|it| row[it]["executions"].as_u64().unwrap());
    let sites = rows("launch-site");
    let found = sites.as_array().unwrap().iter().map(launches).sorted();
    let expected = training(40).map(|it| [it.1, 2 * it.1]).into_iter().sorted();
    assert_eq!(Vec::from_iter(found), Vec::from_iter(expected));
    let top = &rows("operator")[0];
    assert!(
        top["operator"] == "aten::mm" && top["verdict"] == "slower",
        "{top}"
    );
    assert_eq!(launches(top), [180, 360]);
    assert!(
        (top["duration_change"]["value"].as_f64().unwrap() - 1.0).abs() < 0.01,
        "{top}"
    );
    let text = cyclemap(&mock, "diff old new --by launch-site --filter gelu");
    assert!(
        text.contains("# other layers  (aten::gelu)") && !text.contains("aten::mm"),
        "{text}"
    );
}

/// How many stacks are taken depends on the machine's speed, and the truth is in the intervals at any.
#[test]
fn a_long_training_is_sampled() {
    let Some((mock, interpreter)) = with_python() else {
        return;
    };
    python(&mock, &interpreter, "", 2000, Some("-O1"));
    let found = sites(&mock);
    assert!(found.values().map(|it| it.1).sum::<u64>().abs_diff(20_000) < 5);
    for (site, launches, _) in training(2000) {
        let tolerance = if site.ends_with("backward") { 500 } else { 0 };
        assert!(found[site].0.abs_diff(launches) <= tolerance, "{found:?}");
    }
}

#[test]
fn an_unknown_pytorch_is_left_alone_with_a_warning() {
    let Some((mock, interpreter)) = with_python() else {
        return;
    };
    assert_eq!(
        python(&mock, &interpreter, "", 10, Some("-DOTHER_LAYOUT")),
        "10\n"
    );
    let expected = [
        ("first layer", 10, 10),
        ("late layer", 5, 5),
        ("other layers", 30, 30),
        ("", 55, 55),
    ];
    assert_sites(&mock, &expected);
    assert!(cyclemap(&mock, "report --format json").contains("gpu-operators-unknown"));
}

#[test]
fn no_stacks_leaves_pytorch_alone() {
    let Some((mock, interpreter)) = with_python() else {
        return;
    };
    assert_eq!(
        python(&mock, &interpreter, "--no-stacks", 10, Some("-O1")),
        "10\n"
    );
    assert!(
        cyclemap(&mock, "report --by operator").contains("No launch in this profile has a stack")
    );
}
