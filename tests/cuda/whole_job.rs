//! The whole job: its span, its copies and gaps, and its timeline.

use cyclemap::profile::gpu::Host;
use cyclemap::profile::store;
use serde_json::Value;

use crate::mock::{DURATION_NS, Mock};
use crate::support::{self, repository, stdout, succeed};

const MS: f64 = 1e6;

/// `gpu` in the report on one run.
fn job(mock: &Mock, flags: &str, script: &str) -> Value {
    let script = format!("init load=1 {script}");
    succeed(&mut mock.command(&format!("run --untouched {flags}"), &script));
    mock.sandbox.json(&["report"])["gpu"].take()
}

fn ns(figure: &Value) -> f64 {
    figure.as_f64().unwrap()
}

fn idle(gaps: &Value) -> f64 {
    let gaps = gaps.as_array().unwrap().iter();
    gaps.map(|it| ns(&it["time_ns"])).sum()
}

#[test]
fn the_span_is_busy_time_and_gaps_and_start_up_is_told_apart() {
    let Some(mock) = Mock::new() else { return };
    let job = job(
        &mock,
        "",
        "copy*2 sleep=50 wanted*30 sleep=20 wanted*30 copy",
    );
    assert_eq!((&job["launches"], &job["copies"]), (&60.into(), &3.into()));
    assert_eq!(job["copied_bytes"], 3 * 4096);
    let times = ["kernel_ns", "copy_ns"].map(|it| ns(&job[it]) / DURATION_NS as f64);
    assert_eq!(times, [60.0, 3.0]);
    let rest = ns(&job["span_ns"]) - ns(&job["busy_ns"]) - idle(&job["gaps"]);
    assert!(rest.abs() < 1.0, "{job}");
    let steady = &job["steady"];
    assert_eq!(steady["launches"], 59);
    assert!(ns(&steady["start_up_ns"]) > 49.0 * MS, "{job}");
    assert!(idle(&steady["gaps"]) > 19.0 * MS, "{job}");

    let report = stdout(&succeed(&mut mock.sandbox.cyclemap(&["report"])));
    let lines = Vec::from_iter(
        report
            .lines()
            .skip_while(|it| !it.starts_with("GPU "))
            .take(4),
    );
    assert_eq!(
        lines[1].trim(),
        "kernels 60.0 µs in 60 launches, 3 copies 3.00 µs"
    );
    assert!(
        lines[2].starts_with("steady ") && lines[3].starts_with("its gaps "),
        "{report}"
    );
    succeed(
        &mut mock
            .sandbox
            .cyclemap(&["export", "--to", "perfetto", "-o", "trace.json"]),
    );
    let trace = std::fs::read(mock.sandbox.path("trace.json")).unwrap();
    let trace: Value = serde_json::from_slice(&trace).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    let named = |name: &str| events.iter().filter(|it| it["name"] == name).count();
    assert_eq!(named("[CUDA memcpy HtoD]"), 3);
    assert!(named("GPU 0 busy") > 200);
}

#[test]
fn what_a_filter_on_moments_leaves_out_is_not_the_jobs() {
    let Some(mock) = Mock::new() else { return };
    for (flags, script) in [
        (
            "--nvtx a",
            "copy push=a wanted pop copy other push=a copy wanted pop copy",
        ),
        (
            "--launch-skip 1 --launch-count 2",
            "copy other copy wanted copy wanted copy other",
        ),
        (
            "",
            "copy other start wanted stop copy other start copy wanted stop copy",
        ),
    ] {
        let observed = mock.time(flags, &format!("init load=1 {script}"));
        let (timing, it) = (observed.timing(), &observed.timing().loads[0].devices[0]);
        let phases = it.phases();
        assert_eq!(
            phases.iter().map(|it| it.launches).sum::<u64>(),
            2,
            "{script}"
        );
        assert_eq!((it.copies, timing.transfers.len()), (1, 1), "{script}");
    }
    let job = job(&mock, "", "start wanted stop sleep=20 start wanted");
    assert_eq!(job["gaps"], Value::Array(Vec::new()));
}

#[test]
fn kernels_of_other_names_keep_the_gpu_busy() {
    let Some(mock) = Mock::new() else { return };
    let job = job(
        &mock,
        "--kernels wanted",
        "wanted sleep=1 other sleep=1 other sleep=1 wanted",
    );
    let times = ["kernel_ns", "other_kernel_ns", "busy_ns"].map(|it| ns(&job[it]).round());
    assert_eq!(times, [2.0, 2.0, 4.0].map(|it| it * DURATION_NS as f64));
}

#[test]
fn a_change_of_period_is_a_pause_and_no_gap() {
    let Some(mock) = Mock::new() else { return };
    let observed = mock.time("", "init load=1 wanted*100000 until-relaxed=wanted");
    let (timing, it) = (observed.timing(), &observed.timing().loads[0].devices[0]);
    // The gate alone takes 30 ms to close.
    let within = timing.pauses.iter().filter(|pause| pause.from > it.first);
    assert!(
        within
            .map(|it| it.to.since(it.from).as_f64())
            .any(|it| it > 30.0 * MS)
    );
    assert!(it.paused.as_f64() > 29.0 * MS);
    assert!(it.steady.gaps.iter().any(|it| it.host == Host::Launching));
    let launches = it.phases().map(|it| it.launches);
    assert_eq!(launches, [1, timing.kernels[0].launches - 1, 0]);
}

#[test]
fn processes_that_share_a_gpu_are_united() {
    let Some(mock) = Mock::new() else { return };
    let job = job(&mock, "", "wanted twin=other wanted");
    assert_eq!((&job["shared"], &job["devices"]), (&true.into(), &1.into()));
    assert_eq!(ns(&job["busy_ns"]).round(), 3.0 * DURATION_NS as f64);
    assert!(job["gaps"].is_null());
    let long = self::job(&mock, "", "wanted*11000 twin=other wanted");
    assert!(
        long["busy_ns"].is_null() && long["launches"] == 11_002,
        "{long}"
    );
    let in_turn = self::job(&mock, "", "twin=other wanted");
    assert_eq!(in_turn["shared"], false);
}

#[test]
fn frequent_gaps_without_a_line_are_a_finding_on_the_host() {
    let Some(mock) = Mock::new() else { return };
    job(&mock, "--no-stacks", &"wanted sleep=1 ".repeat(200));
    let path = mock.sandbox.path("profile.cyclemap");
    let mut profile = store::load(&path).unwrap();
    for (host, is_found) in [(Host::Neither, false), (Host::Synchronising, true)] {
        let timings = profile.runs.values_mut().flat_map(|it| &mut it.gpu_timing);
        let loads = timings.flat_map(|it| &mut it.loads);
        let devices = loads.flat_map(|it| &mut it.devices);
        (devices.flat_map(|it| &mut it.steady.gaps)).for_each(|it| it.host = host);
        store::save(&profile, &path).unwrap();
        let report = stdout(&succeed(&mut mock.sandbox.cyclemap(&["report"])));
        let words = "finding: the host: the GPU idles";
        assert_eq!(report.contains(words), is_found, "{report}");
    }
    let page = mock.sandbox.page("profile.cyclemap")("profile");
    assert_eq!(page["devices"][0]["spots"][0]["code"], "Gaps");
}

#[test]
fn a_gap_names_the_python_line_that_ran_meanwhile() {
    let Some((mock, python)) = Mock::new().zip(support::installed("/usr/bin/python3")) else {
        return;
    };
    let script = repository("tests/cuda/programs/gaps.py");
    let mut command = mock.program("run --untouched --rate 10");
    succeed(
        command
            .arg(python)
            .arg(&script)
            .arg(mock.built.join("1.cubin")),
    );
    let source = std::fs::read_to_string(script).unwrap();
    let report = mock.sandbox.json(&["report"]);
    let job = &report["gpu"];
    let (longest, findings) = (
        &job["steady"]["gaps"][0],
        report["findings"].as_array().unwrap(),
    );
    let found = findings.iter().find(|it| it["kind"] == "idle_gpu").unwrap();
    assert_eq!(
        [&found["host"], &found["line"], &found["time_ns"]],
        [
            &longest["host"],
            &longest["lines"][0]["line"],
            &longest["time_ns"]
        ]
    );
    assert!(ns(&found["gain_ns"]["high"]) <= ns(&longest["time_ns"]) + 1.0);
    let page = mock.sandbox.page("profile.cyclemap")("profile");
    let remedy = &page["devices"][0]["spots"][0]["findings"][0]["remedy"];
    assert!(
        remedy
            .as_str()
            .unwrap()
            .starts_with(found["advice"].as_str().unwrap())
    );
    for (host, mark) in [
        ("neither", "# load"),
        ("synchronising", "# wait"),
        ("launching", "# launch"),
    ] {
        let mut gaps = job["steady"]["gaps"].as_array().unwrap().iter();
        let first = &gaps.find(|it| it["host"] == host).unwrap()["lines"][0];
        let line = 1 + source.lines().position(|it| it.ends_with(mark)).unwrap();
        assert!(first["line"] == line && first["meanwhile"] == true, "{job}");
    }
}

#[test]
fn repeats_are_averaged_and_an_older_profile_has_only_its_kernels() {
    let Some(mock) = Mock::new() else { return };
    for _ in 0..2 {
        succeed(&mut mock.command("record --pass time -o runs", "init load=1 copy wanted*2"));
    }
    succeed(
        &mut mock
            .sandbox
            .cyclemap(&["merge", "runs", "-o", "profile.cyclemap"]),
    );
    let job = mock.sandbox.json(&["report"])["gpu"].take();
    let counts = ["launches", "copies", "devices"].map(|it| job[it].as_u64());
    assert_eq!(counts, [2, 1, 1].map(Some));

    let older = repository("tests/views/fixtures/rows-before.cyclemap");
    let job = mock.sandbox.json(&["report", older.to_str().unwrap()])["gpu"].take();
    assert!(ns(&job["kernel_ns"]) > 0.0 && job["launches"] == 6, "{job}");
    let unknown = ["span_ns", "busy_ns", "copy_ns", "gaps", "steady"];
    assert!(unknown.iter().all(|it| job[it].is_null()), "{job}");
}
