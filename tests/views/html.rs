//! The page, in headless Chromium. The scenarios are in `browser/scenarios.js`.

use cyclemap::profile::gpu::{Launch, Queue};
use cyclemap::profile::watch::{Series, Watch};
use cyclemap::profile::{Device, Pass, Profile, Run, RunId};
use cyclemap::units::Nanos;

use crate::profiles::{self, CPU, GPU, altered, poison};
use crate::support::{Sandbox, have, installed, repository, succeed};

fn play(sandbox: &Sandbox, file: &str, scenario: &str) {
    succeed(&mut sandbox.cyclemap(&["html", file, "-o", "page.html"]));
    if !have(&["chromium", "node"]) || installed("node_modules/puppeteer-core").is_none() {
        return;
    }
    let script = repository("tests/views/browser/scenarios.js");
    succeed(
        sandbox
            .command("node")
            .arg(script)
            .args([scenario, "page.html"]),
    );
}

#[test]
fn a_cpu_profile_can_be_explored_by_keyboard() {
    play(&Sandbox::default(), &profiles::path(CPU), "cpu");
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
fn a_gpu_profile_leads_from_a_wait_to_its_cause_and_has_timelines() {
    let sandbox = Sandbox::default();
    play(
        &sandbox,
        &altered(&sandbox, GPU, |profile| add_watch(profile, 1)),
        "gpu",
    );
}

#[test]
fn names_and_source_never_become_markup() {
    let sandbox = Sandbox::default();
    play(&sandbox, &altered(&sandbox, GPU, poison), "hostile");
    let page = std::fs::read_to_string(sandbox.path("page.html")).unwrap();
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
