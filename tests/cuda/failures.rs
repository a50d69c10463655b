//! Each loss has a named warning, and what can still be had is kept.

use crate::mock::{DURATION_NS, Mock, SM_CYCLES};
use crate::support::{stderr, stdout, succeed};

const THREE: &str = "init load=1 wanted*3";

#[test]
fn a_missing_cupti_is_named_with_the_way_to_get_one() {
    let Some(mock) = Mock::new() else { return };
    let observed = mock
        .with("CYCLEMAP_CUPTI", "/absent/libcupti.so")
        .time("", THREE);
    assert!(observed.output.status.success());
    let message = observed.message("cupti-missing");
    assert!(
        message.contains("/absent/libcupti.so") && message.contains("pip install"),
        "{message}"
    );
}

#[test]
fn denied_counters_leave_the_durations() {
    let Some(mock) = Mock::new() else { return };
    let mock = mock.with("MOCK_FAIL", "cuptiPCSamplingEnable:35");
    let observed = mock.time("", THREE);
    assert_eq!(observed.warnings(), ["gpu-counters-denied"]);
    assert!(
        observed
            .message("gpu-counters-denied")
            .contains("NVreg_RestrictProfilingToAdminUsers")
    );
    let kernel = &observed.timing().kernels[0];
    assert_eq!(
        (kernel.launches, kernel.duration.unwrap().0),
        (3, 3 * DURATION_NS)
    );
    assert_eq!(Some(kernel.unsampled), kernel.duration);

    let report = stderr(&succeed(&mut mock.command("run --runs 1", THREE)));
    assert!(
        report.contains("wanted") && report.contains("ERR_NVGPUCTRPERM"),
        "{report}"
    );
}

#[test]
fn whatever_call_fails_the_program_runs_on_and_the_call_is_named() {
    let timing = [
        "Subscribe",
        "EnableCallback",
        "GetCubinCrc",
        "ActivityEnable",
        "ActivityFlushAll",
        "PCSamplingGetStallReasons",
        "PCSamplingSetConfigurationAttribute",
        "PCSamplingStart",
        "PCSamplingGetData",
        "PCSamplingStop",
        "PCSamplingDisable",
    ];
    let counting = [
        "ProfilerInitialize",
        "SassMetricsGetProperties",
        "SassMetricsSetConfig",
        "SassMetricsEnable",
        "SassMetricsFlushData",
        "SassMetricsDisable",
    ];
    for function in timing.iter().chain(&counting) {
        let Some(mock) = Mock::new() else { return };
        let mock = mock.with("MOCK_FAIL", &format!("cupti{function}:999"));
        let record = if timing.contains(function) {
            Mock::time
        } else {
            Mock::count
        };
        let observed = record(&mock, "--launch-count 2", THREE);
        assert!(observed.output.status.success(), "{function}");
        assert!(observed.message("cupti-failed").contains(function));
    }
}

#[test]
fn sampling_recovers_from_an_overflow_and_accounts_for_what_it_lost() {
    let Some(mock) = Mock::new() else { return };
    let script = "init load=1 other*3 until-restart=wanted wanted*5";
    let observed = mock.with("MOCK_OVERFLOW", "1").time("", script);
    assert_eq!(
        observed.warnings(),
        ["gpu-sample-overflow", "gpu-partly-sampled"]
    );
    for kernel in &observed.timing().kernels {
        let cycles = observed.sm_cycles(kernel.function.unwrap());
        match kernel.name.as_str() {
            "other" => assert_eq!((cycles, Some(kernel.unsampled)), (0, kernel.duration)),
            _ => {
                let sampled = kernel.launches - kernel.unsampled.0 / DURATION_NS;
                assert!(sampled >= 5);
                assert_eq!(cycles, sampled * SM_CYCLES);
            }
        }
    }
}

#[test]
fn sampling_goes_on_when_the_stop_for_a_longer_period_fails() {
    let Some(mock) = Mock::new() else { return };
    let mock = mock.with("MOCK_FAIL", "cuptiPCSamplingStop:999");
    let script = "init load=1 wanted*100000 until-relaxed=wanted other*5";
    let observed = mock.with("MOCK_ONCE", "1").time("", script);
    assert!(observed.warnings().contains(&"gpu-sample-overflow"));
    let other = observed
        .timing()
        .kernels
        .iter()
        .find(|it| it.name == "other");
    assert_eq!(
        observed.sm_cycles(other.unwrap().function.unwrap()),
        5 * SM_CYCLES
    );
}

#[test]
fn an_overflow_in_the_warm_up_costs_nothing_after_it() {
    let Some(mock) = Mock::new() else { return };
    let script = "init load=1 other start wanted*3";
    let observed = mock.with("MOCK_OVERFLOW", "0").time("", script);
    observed.assert_holds(&[("wanted", 3)]);
}

#[test]
fn a_signal_in_the_midst_of_a_change_of_period_loses_nothing() {
    let Some(mock) = Mock::new() else { return };
    let mock = mock.with("MOCK_SIGNAL_AT_STOP", "15");
    let observed = mock.time("", "init load=1 wanted*100000 until-relaxed=wanted");
    assert_eq!(observed.output.status.code(), Some(143));
    assert_eq!(observed.warnings(), [""; 0]);
    observed.assert_holds(&[("wanted", observed.timing().kernels[0].launches)]);
}

#[test]
fn a_dropped_record_is_reported() {
    let Some(mock) = Mock::new() else { return };
    let observed = mock.with("MOCK_DROP_RECORD", "1").time("", THREE);
    assert!(
        observed
            .message("gpu-records-dropped")
            .contains("for 1 launch")
    );
}

#[test]
fn a_fault_takes_the_durations_and_leaves_the_samples() {
    let Some(mock) = Mock::new() else { return };
    let mock = mock.with("MOCK_FAULT", "1");
    let observed = mock.time("", THREE);
    assert_eq!(observed.warnings(), ["gpu-records-dropped"]);
    let sampled = observed.timing().windows[0].samples[0].site.function;
    assert_eq!(observed.sm_cycles(sampled), 3 * SM_CYCLES);
    let report = stderr(&succeed(&mut mock.command("run --once", THREE)));
    assert!(report.contains("wanted"), "{report}");
}

#[test]
fn a_long_kernel_without_samples_is_not_taken_for_idle() {
    for (launch_ns, is_noticed) in [("10000000", true), ("100000", false)] {
        let Some(mock) = Mock::new() else { return };
        let mock = mock.with("MOCK_UNSAMPLED", "0");
        let script = "init load=1 other wanted sleep=30";
        let observed = mock.with("MOCK_LAUNCH_NS", launch_ns).time("", script);
        assert_eq!(observed.warnings() == ["gpu-no-samples"], is_noticed);
        for kernel in &observed.timing().kernels {
            let is_marked = Some(kernel.unsampled) == kernel.duration;
            assert_eq!(is_marked, is_noticed && kernel.name == "other");
        }
    }
}

#[test]
fn a_killed_process_is_reported() {
    let Some(mock) = Mock::new() else { return };
    let script = "init load=1 wanted*3 raise=9";
    for observed in [mock.time("", script), mock.count("", script)] {
        assert_eq!(observed.warnings(), ["gpu-tail-lost"]);
    }
}

#[test]
fn a_full_disk_is_reported_and_the_program_runs_on() {
    let Some(mock) = Mock::new() else { return };
    let script = "init load=1 room=1000 wanted*3 sleep=50 wanted _exit";
    for observed in [mock.time("", script), mock.count("", script)] {
        assert_eq!(observed.output.status.code(), Some(3));
        let message = observed.message("gpu-recording-failed");
        assert!(message.contains("Make room"), "{message}");
    }
}

#[test]
fn processes_that_share_a_gpu_take_its_sampler_in_turn() {
    let Some(mock) = Mock::new() else { return };
    let in_turn = mock.time("", "init load=1 twin=other wanted reset twin=other");
    assert_eq!(in_turn.warnings(), [""; 0]);
    in_turn.assert_holds(&[("other", 2), ("wanted", 1)]);

    let at_once = mock.time("", "init load=1 wanted close twin=other");
    assert_eq!(at_once.warnings()[0], "gpu-sampler-taken");
    let kernels = at_once.timing().kernels.iter();
    let mut unsampled: Vec<_> = kernels.map(|it| (&*it.name, it.unsampled.0)).collect();
    unsampled.sort();
    assert_eq!(unsampled, [("other", DURATION_NS), ("wanted", 0)]);
}

#[test]
fn a_second_profiler_is_refused_and_reported() {
    let Some(mock) = Mock::new() else { return };
    let observed = mock.time("", "init load=1 wanted rival wanted");
    assert_eq!(stdout(&observed.output), "39\n");
    assert_eq!(observed.warnings(), ["profiler-displaced"]);
    observed.assert_holds(&[("wanted", 2)]);
}

#[test]
fn a_bad_pattern_is_refused_before_the_program_runs() {
    let Some(mock) = Mock::new() else { return };
    let output = mock
        .command("record --pass time -o out --kernels (", "memory")
        .output()
        .unwrap();
    assert!(!output.status.success() && stdout(&output).is_empty());
    assert!(stderr(&output).contains("--kernels"), "{}", stderr(&output));
}
