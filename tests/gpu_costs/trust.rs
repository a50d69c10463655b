//! What the estimator does when a pass is missing, or when runs disagree.

use cyclemap::estimate::{Analysis, By, CostModel};
use cyclemap::profile::gpu::{Counters, DeviceFunction, Launch};
use cyclemap::profile::gpu::{GpuCounts, GpuTiming, PcSamples};
use cyclemap::profile::gpu_counters::{GpuCounters, MeasuredProcess, calibration};
use cyclemap::profile::{Pass, Rank, Run, Site};
use cyclemap::resolve::gpu_code::GpuCode;
use cyclemap::units::{Address, Nanos};
use cyclemap::views::{findings, gpu_summary};

use crate::replay::{analyse, assert_near, in_loop, replay, run, timed_loop};

fn codes(analysis: &Analysis) -> Vec<String> {
    analysis
        .gpu
        .warnings()
        .into_iter()
        .map(|warning| warning.code)
        .collect()
}

fn with_counts(mut run: Run, change: impl FnOnce(&mut GpuCounts)) -> Run {
    change(run.gpu_counts.as_mut().unwrap());
    run
}

fn with_timing(mut run: Run, change: impl FnOnce(&mut GpuTiming)) -> Run {
    change(run.gpu_timing.as_mut().unwrap());
    run
}

#[test]
fn one_run_estimates_counts_and_says_so() {
    let Some(replay) = replay() else { return };
    let (once, both) = (
        replay.profile([replay.long_launch(1)]),
        replay.profile([replay.long_launch(1), replay.counts()]),
    );
    let (once, both) = (analyse(&once), analyse(&both));
    assert_eq!(codes(&once), ["gpu-counts-estimated"]);
    assert!(codes(&both).is_empty());
    for kernel in &replay.kernels {
        let (estimated, counted) = (
            timed_loop(&once, kernel).costs,
            timed_loop(&both, kernel).costs,
        );
        assert!(!estimated.exact && counted.exact);
        assert_near(
            estimated.executions.unwrap() as f64,
            counted.executions.unwrap() as f64,
            0.25,
        );
        assert!(
            estimated
                .ns_per_execution
                .unwrap()
                .holds(counted.ns_per_execution.unwrap().value)
        );
    }
}

#[test]
fn a_window_gives_marked_counts_which_follow_the_jobs_time() {
    let Some(replay) = replay() else { return };
    let whole = replay.profile([replay.long_launch(1), replay.counts()]);
    let whole = analyse(&whole);
    // The job's launches took so many times as long as the window's.
    for (longer, is_scaled) in [(1.0, true), (1.25, true), (2.0, false)] {
        let run = with_timing(replay.long_launch(1), |timing| {
            let mut window = replay.counts().gpu_counts.unwrap();
            window.kernels = timing.kernels.clone();
            for it in &mut window.kernels {
                it.duration = it.duration.map(|it| Nanos((it.as_f64() / longer) as u64));
            }
            timing.counted.push(window);
        });
        let profile = replay.profile([run]);
        let (once, kernel) = (analyse(&profile), replay.kernel("ffma", 4));
        let [scaled, counted] = [&once, &whole].map(|it| timed_loop(it, kernel).costs);
        assert!(!scaled.exact && scaled.gpu.active_threads == counted.gpu.active_threads);
        let is_untypical = codes(&once).contains(&"gpu-window-untypical".into());
        assert!(is_untypical != is_scaled || longer == 1.25);
        let ratio = scaled.executions.unwrap() as f64 / counted.executions.unwrap() as f64;
        assert_near(ratio, if is_scaled { longer } else { 1.0 }, 0.05);
        let ns = counted.ns_per_execution.unwrap().value;
        assert!(scaled.ns_per_execution.unwrap().holds(ns));
    }
}

#[test]
fn a_kernel_that_starts_early_and_waits_for_another_has_done_no_more_work() {
    let Some(replay) = replay() else { return };
    let run = with_timing(replay.long_launch(1), |timing| {
        let mut window = replay.counts().gpu_counts.unwrap();
        window.kernels = timing.kernels.clone();
        timing.counted.push(window);
        for it in &mut timing.kernels {
            it.duration = it.duration.map(|it| Nanos(it.0 * 3 / 2));
        }
        let first = timing.timeline[0].start;
        timing.timeline.iter_mut().for_each(|it| it.start = first);
    });
    let profiles = [vec![run], vec![replay.long_launch(1), replay.counts()]];
    let [scaled, counted] = profiles.map(|runs| {
        let profile = replay.profile(runs);
        let row = timed_loop(&analyse(&profile), replay.kernel("ffma", 4));
        row.costs.executions.unwrap() as f64
    });
    assert_near(scaled, counted, 1e-6);
}

#[test]
fn code_outside_loops_is_not_estimated_to_run_more_often_than_warps_were_launched() {
    let Some(replay) = replay() else { return };
    let kernel = replay.kernel("ffma", 32);
    // The last instruction before the loop, which a branch could skip, seems to issue very often.
    let run = with_timing(replay.long_launch(1), |timing| {
        let selected = timing.reasons.iter().position(|it| it == "selected");
        timing.windows[0].samples.push(PcSamples {
            site: Site {
                function: kernel.id,
                address: Address(0x90),
            },
            reason: selected.unwrap() as u16,
            count: 100,
        });
    });
    let profile = replay.profile([run]);
    let analysis = analyse(&profile);
    let rows = analysis.rows_of(kernel.id, By::Instruction);
    let row = rows.iter().find(|row| row.addresses == [Address(0x80)]);
    let costs = &row.unwrap().costs;
    assert_eq!((costs.executions, costs.exact), (Some(132 * 32), false));
    let whole = timed_loop(&analysis, kernel).costs;
    assert!(whole.executions > Some(1_000_000));
    // Small parts of crowded kernels have been estimated at twice their count. The whole has not.
    let [part, whole] = [costs, &whole].map(|it| it.ns_per_execution.unwrap());
    assert!(part.holds(1.9 * part.value) && !whole.holds(1.4 * whole.value));
}

#[test]
fn samples_that_exceed_the_duration_are_doubted() {
    let Some(replay) = replay() else { return };
    let id = replay.kernel("ffma", 32).id;
    let run = with_timing(replay.long_launch(1), |timing| {
        let kernel = timing.kernels.iter_mut().find(|it| it.function == Some(id));
        kernel.unwrap().duration.as_mut().unwrap().0 /= 2;
    });
    let profile = replay.profile([run, replay.counts()]);
    assert_eq!(codes(&analyse(&profile)), ["gpu-samples-exceed"]);
}

#[test]
fn a_heading_tells_of_launches_outside_ranges_and_of_a_namesake() {
    let Some(replay) = replay() else { return };
    let id = replay.kernel("mufu", 32).id;
    let mut run = replay.long_launch(1);
    let forward = run.stacks.of_ranges(&["forward"]);
    let run = with_timing(run, |timing| {
        let own = timing.kernels.iter().find(|it| it.function == Some(id));
        let mut in_range = own.unwrap().clone();
        in_range.stack = forward;
        timing.kernels[0].name.clone_from(&in_range.name);
        timing.kernels.push(in_range);
    });
    let profile = replay.profile([run]);
    let kernels = analyse(&profile).gpu.kernels();
    let heading = gpu_summary::heading(&kernels[0]);
    let cubin = &profile.functions[&id].module.name;
    assert!(
        heading[1].starts_with(&format!("from {cubin}, 16 registers")),
        "{heading:?}"
    );
    assert_eq!(heading[2], "in NVTX forward, but for 1 of the launches");
    assert_eq!(kernels.iter().filter(|it| it.module.is_some()).count(), 2);
}

#[test]
fn counts_that_do_not_belong_are_not_used() {
    let Some(replay) = replay() else { return };
    let (kernel, other) = (replay.kernel("dfma", 4), replay.kernel("ffma", 4));
    let scale = |counts: &mut GpuCounts, factor: u64, above: u64| {
        let own = counts
            .instructions
            .iter_mut()
            .filter(|(site, it)| site.function == kernel.id && it.warps > above);
        own.for_each(|(_, it)| it.warps *= factor);
    };
    let left_out = with_counts(replay.counts(), |it| {
        it.instructions.retain(|site, _| site.function != kernel.id)
    });
    let more_launches = with_counts(replay.counts(), |counts| {
        scale(counts, 3, 0);
        counts
            .kernels
            .iter_mut()
            .filter(|it| it.function == Some(kernel.id))
            .for_each(|it| it.launches = 3);
    });
    let more_work = with_counts(replay.counts(), |counts| scale(counts, 2, 10_000));
    for (counts, code) in [
        (left_out, "kernel-uncounted"),
        (more_launches, "runs-differ"),
        (more_work, "runs-differ"),
    ] {
        let profile = replay.profile([replay.long_launch(1), counts]);
        let analysis = analyse(&profile);
        assert_eq!(codes(&analysis), [code]);
        assert!(analysis.gpu.warnings()[0].message.contains(" dfma<4>"));
        let costs = timed_loop(&analysis, kernel).costs;
        assert!(!costs.exact && timed_loop(&analysis, other).costs.exact);
        assert_near(
            costs.executions.unwrap() as f64,
            40_000.0 * 4.0 * 132.0,
            0.1,
        );
        assert!(
            costs
                .cycles_per_execution
                .unwrap()
                .holds(16.0 * kernel.cycles_per_operation)
        );
    }
}

#[test]
fn timing_runs_that_did_different_work_have_no_exact_counts() {
    let Some(replay) = replay() else { return };
    let kernel = replay.kernel("lds", 32);
    let longer = with_timing(replay.long_launch(2), |timing| {
        let samples = timing.windows[0].samples.iter_mut();
        let own = samples.filter(|it| it.site.function == kernel.id);
        own.for_each(|it| it.count += it.count / 2);
        let mut launches = timing.kernels.iter_mut();
        let own = launches.find(|it| it.function == Some(kernel.id)).unwrap();
        own.duration = own.duration.map(|it| Nanos(it.0 + it.0 / 2));
    });
    let profile = replay.profile([replay.long_launch(1), longer, replay.counts()]);
    let analysis = analyse(&profile);
    assert_eq!(codes(&analysis), ["runs-differ"]);
    assert!(!timed_loop(&analysis, kernel).costs.exact);
}

#[test]
fn concurrent_kernels_are_not_blamed_for_idle_sms() {
    let Some(replay) = replay() else { return };
    let longest = replay
        .kernels
        .iter()
        .position(|it| it.symbol.contains("mufuILi32"))
        .unwrap();
    let shrink = |timing: &mut GpuTiming| timing.kernels[longest].geometry.grid[0] = 8;
    let alone = with_timing(replay.long_launch(1), shrink);
    let together = with_timing(alone.clone(), |timing| {
        timing.timeline[longest + 1].start = timing.timeline[longest].start;
    });
    for (run, overlapping) in [(alone, 0), (together, 2)] {
        let profile = replay.profile([run]);
        let analysis = analyse(&profile);
        let headings = analysis
            .gpu
            .kernels()
            .into_iter()
            .map(|it| gpu_summary::heading(&it));
        let concurrent = headings.filter(|it| it[0].contains("concurrent kernels, idle SMs"));
        assert_eq!(concurrent.count(), overlapping);
        let mut findings = analysis
            .findings()
            .into_iter()
            .map(|it| findings::cause(&it));
        let small = findings.any(|it| it.contains("a grid of 8 blocks"));
        assert_eq!(small, overlapping == 0);
    }
}

#[test]
fn a_trace_alone_gives_kernels_and_counts_alone_give_no_times() {
    let Some(replay) = replay() else { return };
    let trace = with_timing(replay.long_launch(1), |timing| timing.windows.clear());
    let profile = replay.profile([trace.clone()]);
    let analysis = analyse(&profile);
    let kernel = &analysis.gpu.kernels()[0];
    assert_eq!(
        (kernel.duration_ns.unwrap().value, kernel.idle_ns),
        (10_458_969.0, None)
    );
    let row = analysis.rows(By::Function).remove(0);
    assert_eq!(
        (row.costs.gpu.duration_ns, row.costs.time_ns),
        (kernel.duration_ns, None)
    );
    assert!(analysis.rows(By::Line).is_empty());
    for runs in [vec![replay.counts()], vec![trace, replay.counts()]] {
        let profile = replay.profile(runs);
        let costs = timed_loop(&analyse(&profile), replay.kernel("mixed", 1)).costs;
        assert_eq!((costs.executions, costs.exact), (Some(20_000 * 132), true));
        assert_eq!((costs.time_ns, costs.cpi, costs.stalls), (None, None, None));
    }
}

#[test]
fn repeats_are_averaged_and_ranks_add_up() {
    let Some(replay) = replay() else { return };
    let on_rank = |mut run: Run| {
        run.start.rank = Some(Rank {
            index: 1,
            size: None,
        });
        run
    };
    let costs = |runs: &[Run]| {
        timed_loop(
            &analyse(&replay.profile(runs.to_vec())),
            replay.kernel("ffma", 1),
        )
        .costs
    };
    let runs = [
        replay.long_launch(1),
        replay.counts(),
        replay.long_launch(2),
        replay.counts(),
    ];
    let (one, repeated) = (costs(&runs[..2]), costs(&runs));
    let [a, b, c, d] = runs;
    let ranks = costs(&[a, b, on_rank(c), on_rank(d)]);
    assert_eq!(
        (repeated.executions, repeated.time_by_run_ns.len()),
        (one.executions, 2)
    );
    assert_eq!(ranks.executions, one.executions.map(|it| 2 * it));
    assert_near(
        repeated.time_ns.unwrap().value,
        one.time_ns.unwrap().value,
        0.01,
    );
    assert_near(
        ranks.time_ns.unwrap().value,
        2.0 * one.time_ns.unwrap().value,
        0.01,
    );
    assert_near(ranks.cycles_per_execution.unwrap().value, 71.0, 0.01);
}

#[test]
fn lost_samples_are_made_up_for() {
    let Some(replay) = replay() else { return };
    let halved = with_timing(replay.long_launch(1), |timing| {
        timing.windows[0]
            .samples
            .iter_mut()
            .for_each(|it| it.count /= 2);
        timing
            .kernels
            .iter_mut()
            .for_each(|it| it.unsampled = Nanos(it.duration.unwrap().0 / 2));
    });
    let (profile, kernel) = (
        replay.profile([halved, replay.counts()]),
        replay.kernel("ffma", 1),
    );
    let costs = timed_loop(&analyse(&profile), kernel).costs;
    assert_near(costs.time_ns.unwrap().value, kernel.duration.as_f64(), 0.01);
    assert_near(costs.cycles_per_execution.unwrap().value, 71.0, 0.01);
}

/// The clock's total stands in for the counter, which agrees with it.
#[test]
fn calibration_scales_latency_and_leaves_time() {
    let Some(replay) = replay() else { return };
    let kernel = replay.kernel("lds", 32);
    let plain = replay.profile([replay.long_launch(2), replay.counts()]);
    let before = analyse(&plain)
        .rows_of(kernel.id, By::Function)
        .remove(0)
        .costs;
    let instructions = before.instructions.unwrap() as f64;
    let values = [
        (calibration::WARP_CYCLES, kernel.warp_cycles),
        (calibration::WARP_INSTRUCTIONS, instructions),
        (calibration::DRAM_PERCENT, 1.5),
    ];
    let launch = Launch {
        geometry: analyse(&plain)
            .gpu
            .kernels()
            .iter()
            .find(|it| it.function == kernel.id)
            .map(|it| cyclemap::profile::gpu::Geometry {
                grid: it.geometries[0].grid,
                block: it.geometries[0].block,
            })
            .unwrap(),
        counters: Some(Box::new(Counters {
            values: values.map(|(name, value)| (name.to_owned(), value)).into(),
            scopes: Vec::new(),
        })),
        ..Launch::default()
    };
    let counters = GpuCounters {
        processes: vec![MeasuredProcess {
            kernels: vec![DeviceFunction {
                cubin: None,
                symbol: kernel.symbol.clone(),
            }],
            launches: vec![launch],
            ..MeasuredProcess::default()
        }],
        ..GpuCounters::default()
    };
    let measured = Run {
        gpu_counters: Some(counters),
        ..run(Pass::Calibrate)
    };
    let profile = replay.profile([replay.long_launch(2), replay.counts(), measured]);
    let analysis = analyse(&profile);
    let after = analysis.rows_of(kernel.id, By::Function).remove(0).costs;
    assert_near(
        after.cpi.unwrap().value,
        kernel.warp_cycles / instructions,
        1e-6,
    );
    assert!(after.cpi.unwrap().half_width() < before.cpi.unwrap().half_width() / 2.0);
    assert_eq!(after.time_ns, before.time_ns);
    assert_eq!(codes(&analysis), ["not-calibrated"]);
    let calibrated: Vec<_> = analysis
        .gpu
        .kernels()
        .into_iter()
        .filter(|it| it.calibrated)
        .collect();
    assert_eq!(
        (
            calibrated.len(),
            calibrated[0].dram_percent,
            calibrated[0].compute_percent
        ),
        (1, Some(1.5), None)
    );
}

#[test]
fn an_unlisted_architecture_is_decoded_like_the_others_with_a_warning() {
    let Some(replay) = replay() else { return };
    let mut image = replay.image.clone();
    // The architecture, in the ELF header's flags.
    image[49] = 130;
    let mut code = GpuCode::default();
    code.add_cubin(1, image);
    replay
        .kernels
        .iter()
        .for_each(|it| _ = code.function(1, &it.symbol));
    let mut warnings = Vec::new();
    let known = replay.profile([replay.counts()]).functions;
    for (id, function) in code.describe_without_text(&mut warnings) {
        for (ours, known) in function.instructions.iter().zip(&known[&id].instructions) {
            assert_eq!((&ours.flow, &ours.detail), (&known.flow, &known.detail));
        }
    }
    let codes = Vec::from_iter(warnings.iter().map(|it| &it.code));
    assert_eq!(codes, ["unchecked-architecture"]);
}

#[test]
fn an_encoding_that_makes_no_sense_keeps_stalls_in_place() {
    let Some(replay) = replay() else { return };
    let kernel = replay.kernel("mixed", 1);
    let mut profile = replay.profile([replay.long_launch(1), replay.counts()]);
    let conversion = in_loop(&analyse(&profile), kernel, "I2FP")
        .remove(0)
        .addresses;
    let mut image = replay.image.clone();
    // An unlisted architecture from before Hopper, whose branches would be laid out otherwise.
    image[49] = 85;
    let mut code = GpuCode::default();
    code.add_cubin(1, image);
    code.function(1, &kernel.symbol);
    profile
        .functions
        .extend(code.describe_without_text(&mut Vec::new()));
    let analysis = analyse(&profile);
    assert_eq!(codes(&analysis), ["unchecked-architecture"]);
    let hottest = analysis.rows_of(kernel.id, By::Instruction).remove(0);
    assert_eq!(
        (&hottest.addresses, hottest.line()),
        (&conversion, Some(105))
    );
    assert_near(
        hottest.costs.cycles_per_execution.unwrap().value,
        270.0,
        0.03,
    );
}

#[test]
fn code_without_lines_gets_the_hint() {
    let Some(replay) = replay() else { return };
    let mut profile = replay.profile([replay.long_launch(1), replay.counts()]);
    profile
        .functions
        .values_mut()
        .for_each(|function| function.frames.clear());
    let warnings = analyse(&profile).gpu.warnings();
    assert_eq!(warnings[0].code, "no-line-info");
    assert!(warnings[0].message.contains("-lineinfo"));
}
