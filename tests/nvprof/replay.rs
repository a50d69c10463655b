//! Recordings from an H100, through the real code. `tests/hardware/test_nvprof.py` makes them.

use std::collections::BTreeMap;

use cyclemap::profile::gpu_counters::calibration::{DRAM_PERCENT, WARP_CYCLES, WARP_INSTRUCTIONS};
use cyclemap::profile::store;

use crate::support::{Sandbox, repository, stderr, succeed};

type Row = BTreeMap<String, String>;

fn merged(recording: &str) -> Sandbox {
    let sandbox = Sandbox::default();
    let recording = repository("tests/nvprof/recordings").join(recording);
    succeed(sandbox.cyclemap(&["merge", "-o", "saved"]).arg(recording));
    sandbox
}

fn shown(recording: &str, flags: &[&str]) -> String {
    let sandbox = merged(recording);
    stderr(&succeed(
        sandbox.cyclemap(&["nvprof", "-i", "saved"]).args(flags),
    ))
}

/// The rows of a CSV table, without its row of units.
fn table(recording: &str, flag: &str) -> Vec<Row> {
    let text = shown(recording, &["--csv", flag]);
    let mut reader = csv::ReaderBuilder::new()
        .comment(Some(b'='))
        .from_reader(text.as_bytes());
    reader.deserialize().skip(1).map(Result::unwrap).collect()
}

fn launch<'a>(launches: &'a [Row], kernel: &str) -> &'a Row {
    let is_it = |row: &&Row| row["Kernel"].contains(&format!("{kernel}("));
    launches.iter().find(is_it).unwrap()
}

fn number(row: &Row, column: &str) -> f64 {
    row[column].parse().unwrap()
}

#[track_caller]
fn assert_near(what: &str, value: f64, truth: f64, percent: f64) {
    let is_near = (value - truth).abs() <= truth * percent / 100.0;
    assert!(is_near, "{what} is {value}, not {truth}");
}

#[test]
fn kernels_of_known_value_get_those_values() {
    let launches = table("counters", "--print-gpu-trace");
    for line in include_str!("programs/known_counts.tsv").lines().skip(1) {
        let [kernel, name, truth, percent] = line.split('\t').collect::<Vec<_>>()[..] else {
            panic!("{line}");
        };
        let value = number(launch(&launches, kernel), name);
        assert_near(
            line,
            value,
            truth.parse().unwrap(),
            percent.parse().unwrap(),
        );
    }
}

#[test]
fn throughputs_are_in_bytes_for_each_second() {
    let launches = table("counters", "--print-gpu-trace");
    let (warps, large) = (2112.0, f64::from(256 << 20));
    for (kernel, name, bytes) in [
        ("spills", "local_store_throughput", 16.0 * 128.0 * warps),
        ("strided", "gld_throughput", 1024.0 * warps),
        ("strided", "gld_requested_throughput", 128.0 * warps),
        ("conflicts", "shared_store_throughput", 32.0 * 128.0 * warps),
        ("reads<false>", "l2_tex_read_throughput", large),
        ("reads<false>", "dram_read_throughput", large),
    ] {
        let row = launch(&launches, kernel);
        let seconds = number(row, "gpu__time_duration.sum") / 1e9;
        assert_near(
            name,
            number(row, name) * f64::from(1 << 30) * seconds,
            bytes,
            1.0,
        );
    }
}

#[test]
fn stalls_add_up_and_a_busy_unit_is_at_the_top_level() {
    let launches = table("counters", "--print-gpu-trace");
    for kernel in ["saturated<float>", "saturated<double>", "reads<false>"] {
        let row = launch(&launches, kernel);
        let names = row
            .keys()
            .filter(|it| it.starts_with("stall_") && *it != "stall_data_request");
        assert_near(
            kernel,
            names.map(|name| number(row, name)).sum(),
            100.0,
            1.0,
        );
    }
    let level = |kernel| launch(&launches, kernel)["double_precision_fu_utilization"].as_str();
    let levels = ["saturated<float>", "arithmetic", "saturated<double>"].map(level);
    assert_eq!(levels, ["Idle (0)", "Low (1)", "Max (10)"]);
}

#[test]
fn all_names_say_what_they_leave_out_and_where_to_look() {
    let text = shown("counters", &[]);
    assert!(
        text.contains("NVLink and PCIe counters are left out"),
        "{text}"
    );
    assert!(!text.contains(" pcie_total_data_received "));
    assert!(
        text.trim_end()
            .ends_with("cyclemap run -- ./keep ./known_counts")
    );
}

#[test]
fn the_summary_agrees_with_the_trace() {
    let activities = table("trace", "--print-gpu-trace");
    let summary = table("trace", "--print-gpu-summary");
    for row in &summary {
        let own = activities.iter().filter(|it| it["Name"] == row["Name"]);
        let durations: Vec<_> = own.map(|it| number(it, "Duration")).collect();
        assert_eq!(durations.len() as f64, number(row, "Calls"));
        assert_near(
            &row["Name"],
            number(row, "Time"),
            durations.iter().sum(),
            1e-6,
        );
    }
    assert_eq!((summary.len(), activities.len()), (23, 26));
    let named = |name: &str| activities.iter().find(|it| it["Name"] == name).unwrap();
    let columns = ["Grid X", "Block X", "Static SMem"];
    assert_eq!(
        columns.map(|it| number(named("conflicts(float*)"), it)),
        [264.0, 256.0, 32.0]
    );
    assert_eq!(number(named("[CUDA memcpy HtoD]"), "Size"), 264.0);
    let calls = table("trace", "--print-api-summary");
    let launches = calls.iter().find(|it| it["Name"] == "cudaLaunchKernel");
    assert_eq!(launches.unwrap()["Calls"], "22");
}

/// The kernel has 300 launches, and the correlation id of its first is 2.
#[test]
fn calibration_takes_launches_from_the_whole_run_and_replays_only_the_first() {
    let profile = store::load(&merged("calibration").path("saved")).unwrap();
    let counters = profile
        .runs
        .values()
        .find_map(|run| run.gpu_counters.as_ref());
    let process = &counters.unwrap().processes[0];
    let growing = process.launches.iter().filter(|it| {
        process.kernels[it.kernel as usize]
            .symbol
            .contains("growing")
    });
    let (first, later): (Vec<_>, Vec<_>) = growing.partition(|it| it.correlation == 2);
    assert!(first[0].counter(DRAM_PERCENT).is_some());
    let eighths: Vec<_> = later
        .iter()
        .map(|it| (it.correlation - 2) * 8 / 300)
        .collect();
    assert_eq!(eighths, [0, 1, 2, 3, 4, 5, 6, 7]);
    for launch in later {
        assert!(
            launch
                .counters
                .as_ref()
                .unwrap()
                .values
                .keys()
                .eq([WARP_INSTRUCTIONS, WARP_CYCLES])
        );
    }
}
