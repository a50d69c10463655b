//! Counters over time, from the agent's PM sampler to the profile.

use cyclemap::profile::watch::Watch;
use cyclemap::profile::{Device, store};

use crate::mock::{Mock, Observed, WARPS};

fn watch(mock: &Mock, options: &str, script: &str) -> Observed {
    let mut command = mock.command(&format!("watch --interval 1ms {options}"), script);
    Observed {
        output: command.output().unwrap(),
        profile: store::load(&mock.sandbox.path(store::DEFAULT_PATH)).unwrap(),
    }
}

fn watched(observed: &Observed) -> &Watch {
    observed.run().watch.as_ref().unwrap()
}

/// The total of the GPU's first counter.
fn warps(observed: &Observed) -> Option<u64> {
    let mut series = watched(observed).series.iter();
    let series = series.find(|series| series.device == Device::Gpu)?;
    Some(series.points.iter().map(|point| point.1).sum::<f64>() as u64)
}

fn warnings(observed: &Observed) -> Vec<&str> {
    let codes = observed.run().warnings.iter().map(|it| it.code.as_str());
    let mut codes: Vec<_> = codes.filter(|&it| it != "watch-no-perf-events").collect();
    codes.sort();
    codes
}

#[test]
fn every_launch_is_in_exactly_one_sample_however_the_program_ends() {
    let Some(mock) = Mock::new() else { return };
    let work = "wanted*5 sleep=25 ".repeat(20);
    for ending in ["", "_exit", "raise=15"] {
        let script =
            format!("init default-stream load=1 {work} reset load=1 use=1 wanted {ending}");
        let observed = watch(&mock, "", &script);
        assert_eq!(warnings(&observed), [""; 0], "{ending}");
        assert_eq!(warps(&observed), Some(101 * WARPS));
        assert_eq!(watched(&observed).launches.len(), 101);
    }
}

#[test]
fn processes_that_use_a_gpu_in_turn_share_its_series() {
    let Some(mock) = Mock::new() else { return };
    let mock = mock.with("CUDA_VISIBLE_DEVICES", "3,1");
    std::fs::write(
        mock.sandbox.path("twice"),
        r#"shift; "$@"; sleep 0.1; "$@""#,
    )
    .unwrap();
    let observed = watch(&mock, "sh twice", "init default-stream load=1 wanted");
    assert_eq!(warps(&observed), Some(2 * WARPS));
    let Watch {
        series, launches, ..
    } = watched(&observed);
    let gpus = series.iter().filter(|series| series.device == Device::Gpu);
    assert_eq!(Vec::from_iter(gpus.map(|series| series.index)), [3; 4]);
    assert_eq!(
        Vec::from_iter(launches.iter().map(|it| it.queue.device)),
        [3; 2]
    );
}

#[test]
fn sampling_goes_on_after_an_overflow() {
    let Some(mock) = Mock::new() else { return };
    let mock = mock.with("MOCK_OVERFLOW_SAMPLE", "1000");
    let observed = watch(&mock, "", "init default-stream load=1 wanted sleep=2500");
    assert!(warnings(&observed).contains(&"watch-overflow"));
    assert!(!warnings(&observed).contains(&"watch-cut-short"));
    let series = watched(&observed).series.last().unwrap();
    assert!(series.points.len() > 1000 && series.gaps.len() == 2);
}

#[test]
fn denied_counters_leave_the_kernels() {
    let Some(mock) = Mock::new() else { return };
    let mock = mock.with("MOCK_FAIL", "cuptiPmSamplingEnable:35");
    let observed = watch(&mock, "", "init default-stream load=1 wanted*3");
    assert_eq!(warnings(&observed), ["gpu-counters-denied"]);
    assert_eq!(warps(&observed), None);
    assert_eq!(watched(&observed).launches.len(), 3);
}

#[test]
fn streams_need_the_trace_that_adds_instructions_unless_kernels_are_left_out() {
    let Some(mock) = Mock::new() else { return };
    let script = "init load=1 wanted capture wanted*2 instantiate graph";
    let observed = watch(&mock, "", script);
    assert_eq!(warnings(&observed), ["watch-kernels-instrumented"]);
    assert_eq!(watched(&observed).launches.len(), 3);

    let observed = watch(&mock, "--no-kernels", script);
    assert_eq!(warnings(&observed), [""; 0]);
    assert_eq!(warps(&observed), Some(3 * WARPS));
    assert_eq!(watched(&observed).launches, []);
}
