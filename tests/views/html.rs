//! The page: its data against the report's, and the scenarios of `browser/` in headless browsers.

use cyclemap::profile::gpu::{Launch, Queue};
use cyclemap::profile::watch::{Series, Watch};
use cyclemap::profile::{Device, Pass, Profile, Run, RunId};
use cyclemap::units::Nanos;
use itertools::Itertools;
use serde_json::Value;

use crate::profiles::{self, CPU, GPU, altered, poison};
use crate::support::{Sandbox, have, installed, repository, stdout, succeed};

/// Plays each scenario on a page of its profile.
fn play(sandbox: &Sandbox, browser: &str, scenarios: &[(&str, &str)]) {
    for (scenario, file) in scenarios {
        succeed(&mut sandbox.cyclemap(&["html", file, "-o", &format!("{scenario}.html")]));
    }
    if !have(&[browser, "node"]) || installed("node_modules/puppeteer-core").is_none() {
        return;
    }
    let script = repository("tests/views/browser/scenarios.js");
    let names = scenarios.iter().map(|it| it.0);
    succeed(sandbox.command("node").arg(script).arg(browser).args(names));
}

fn explore(browser: &str) {
    let sandbox = Sandbox::default();
    let gpu = altered(&sandbox, GPU, |profile| {
        add_watch(profile, 1);
        let watches = profile.runs.values_mut().flat_map(|run| &mut run.watch);
        watches.for_each(|watch| watch.launches.extend_from_within(..));
    });
    play(
        &sandbox,
        browser,
        &[("cpu", &profiles::path(CPU)), ("gpu", &gpu)],
    );
}

#[test]
fn views_lead_to_each_other_in_chromium() {
    explore("chromium");
}

#[test]
fn views_lead_to_each_other_in_firefox() {
    explore("firefox-esr");
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn strip(profile: &mut Profile) {
    for function in profile.functions.values_mut() {
        function.frames.clear();
        (function.instructions.iter_mut()).for_each(|it| it.frame = None);
    }
}

#[test]
fn where_to_look_has_the_reports_hottest_places_and_each_finding_once() {
    let sandbox = Sandbox::default();
    for (name, by) in [CPU, GPU]
        .into_iter()
        .cartesian_product(["line", "instruction"])
    {
        let file = match by {
            "line" => profiles::path(name),
            _ => altered(&sandbox, name, strip),
        };
        let overview = sandbox.page(&file)("profile");
        let spots = list(&overview["devices"][0]["spots"]);
        assert!(spots.iter().map(|it| it["place"].to_string()).all_unique());

        let report = stdout(&succeed(
            &mut sandbox.cyclemap(&["report", &file, "--by", by]),
        ));
        let hottest = sandbox.json(&["report", &file, "--by", by, "--top", "3"]);
        let ns = |row: &Value| row["time_ns"]["value"].as_f64().unwrap();
        let rows = list(&hottest["rows"]);
        for row in rows.iter().filter(|row| ns(row) > ns(&rows[0]) / 30.0) {
            let place = match row["address"].as_u64() {
                Some(address) => format!("{address:#x}"),
                None => format!(":{}", row["line"]),
            };
            let is_there = |it: &&Value| text(&it["place"][0]).ends_with(&place);
            let spot = spots.iter().find(is_there).expect(&place);
            let line = report.lines().find(|it| it.contains(&format!("{place} ")));
            assert_eq!(
                line.unwrap().split_whitespace().next(),
                spot["share"][0].as_str()
            );
        }

        let shown = Vec::from_iter(spots.iter().flat_map(|it| list(&it["findings"])));
        assert!(name == CPU || !shown.is_empty());
        assert!(shown.len() <= hottest["findings"].as_array().map_or(0, Vec::len));
        for finding in hottest["findings"]
            .as_array()
            .iter()
            .flat_map(|it| it.first())
        {
            let advice = text(&finding["advice"]);
            assert!(
                shown
                    .iter()
                    .any(|it| text(&it["remedy"]).starts_with(advice))
            );
        }
    }
}

#[test]
fn every_function_has_the_callers_and_callees_of_the_report() {
    let (sandbox, file) = (Sandbox::default(), profiles::path(CPU));
    let block = sandbox.page(&file);
    let (overview, calls) = (block("profile"), block("calls"));
    let functions = list(&overview["functions"]).iter().map(|it| &it["name"]);
    let names = Vec::from_iter(functions.chain(list(&calls["others"]).iter().map(|it| &it[1])));
    for (side, flag) in ["--callers", "--callees"].into_iter().enumerate() {
        let report = sandbox.json(&["report", &file, flag]);
        assert!(list(&report["functions"]).len() > 20);
        for family in list(&report["functions"]) {
            let expected =
                Vec::from_iter(list(&family["relatives"]).iter().map(|it| &it["function"]));
            let mut namesakes = names.iter().positions(|&it| *it == family["function"]);
            let has_them = |node: usize| {
                let relatives = list(&calls["nodes"][node.to_string()]["lists"][side][0]).iter();
                relatives
                    .map(|it| names[it[0].as_u64().unwrap() as usize])
                    .eq(expected.iter().copied())
            };
            assert!(namesakes.any(has_them), "{family}");
        }
    }
}

/// Adds a `watch` run with so many launches, and as many points of a counter.
fn add_watch(profile: &mut Profile, length: u64) {
    let mut run = Run::new(profile.runs.values().next().unwrap().start.clone());
    (run.start.id, run.start.pass) = (RunId(1), Pass::Watch);
    let scatter = |index: u64| xxhash_rust::xxh3::xxh3_64(&index.to_le_bytes());
    let launch = |index| Launch {
        queue: Queue {
            stream: (index % 8) as u32,
            ..Queue::default()
        },
        start: Nanos(100_000 * index + scatter(index) % 10_000),
        duration: Nanos(60_000 + scatter(index) % 9973),
        ..Launch::default()
    };
    let point = |index| (Nanos(100_000 * (index + 1)), 42.0);
    run.watch = Some(Watch {
        series: vec![Series {
            device: Device::Gpu,
            name: "dram_utilization".to_owned(),
            unit: "%".to_owned(),
            points: (0..length).map(point).collect(),
            index: 0,
            additive: false,
            gaps: Vec::new(),
        }],
        kernel_names: vec!["watched".to_owned()],
        launches: (0..length).map(launch).collect(),
    });
    profile.runs.insert(run.start.id, run);
}

#[test]
fn names_and_source_never_become_markup() {
    let sandbox = Sandbox::default();
    let file = altered(&sandbox, GPU, poison);
    play(&sandbox, "chromium", &[("hostile", &file)]);
    let page = std::fs::read_to_string(sandbox.path("hostile.html")).unwrap();
    assert!(!page.contains("onerror"));
}

#[test]
fn a_long_timeline_is_cut_to_keep_the_page_small() {
    let sandbox = Sandbox::default();
    let file = altered(&sandbox, GPU, |profile| add_watch(profile, 110_000));
    succeed(&mut sandbox.cyclemap(&["html", &file, "-o", "page.html"]));
    let size = std::fs::metadata(sandbox.path("page.html")).unwrap().len();
    assert!((500_000..2_700_000).contains(&size), "{size}");
}
