//! Programs that cyclemap starts. The bounds are wide enough for a loaded machine; accuracy is
//! the benchmark's business.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use cyclemap::units::Nanos;

use crate::rig::{Method, Rig, Timed, await_samples, for_each_method};
use crate::support;

for_each_method!(
    time_follows_threads_forks_and_execs,
    code_is_found_when_it_is_unmapped_deleted_or_generated,
    stacks_are_complete_or_marked,
    a_span_leaves_out_the_rest,
    a_span_after_the_end_says_so,
    killing_cyclemap_keeps_the_samples_and_the_program,
);

#[track_caller]
fn assert_near(measured: f64, truth: f64) {
    assert!(
        (0.5 * truth..2.0 * truth).contains(&measured),
        "{measured} for {truth}"
    );
}

fn time_follows_threads_forks_and_execs(rig: Rig) {
    let (timed, output) = rig.time(&["--no-stacks", &rig.build("family", &[])]);
    assert_eq!(support::stdout(&output), "done\n");
    let mut sum = 0.0;
    for (function, ms) in [
        ("in_main", 400.0),
        ("in_thread", 200.0),
        ("in_fork", 200.0),
        ("in_exec", 200.0),
    ] {
        // What a thread does while a tracer waits for a core goes to a later sample, if there is one.
        let found = timed.ms_in(function);
        assert!((0.1 * ms..3.0 * ms).contains(&found), "{function}: {found}");
        sum += found;
    }
    assert_near(sum, 1000.0);
    let timing = timed.timing();
    assert!(timing.samples.iter().all(|it| it.caller.is_none()));
    assert!((0.5..7.0).contains(&timing.clock.unwrap().ghz));
    assert_eq!(timing.windows, 16);

    let thread_of = |function| &timing.threads[timed.samples_in(function)[0].thread as usize];
    let (main, worker, child) = (
        thread_of("in_main"),
        thread_of("in_thread"),
        thread_of("in_exec"),
    );
    assert_eq!(timing.threads.len(), 3);
    assert_eq!((worker.name.as_str(), worker.pid), ("worker", main.pid));
    assert_eq!(child, thread_of("in_fork"));
    assert_ne!(child.pid, main.pid);
    let ms = |time: Option<Nanos>| time.unwrap().as_f64() / 1e6;
    for (thread, cpu) in [(main, 400.0), (worker, 200.0), (child, 400.0)] {
        assert!(ms(thread.cpu) > 0.97 * cpu, "{thread:?}");
        assert_near(ms(thread.cpu), cpu);
        assert!((0.1 * cpu..=ms(thread.cpu)).contains(&ms(thread.user)));
    }
    assert!(ms(worker.lifetime) > ms(worker.cpu) + 190.0);
}

fn code_is_found_when_it_is_unmapped_deleted_or_generated(rig: Rig) {
    for name in ["first", "second"] {
        let library = rig.build(
            "plugin",
            &["-shared", "-fPIC", &format!("-DNAME=in_{name}")],
        );
        std::fs::rename(library, rig.sandbox.path(&format!("{name}.so"))).unwrap();
    }
    let program = rig.build("changing_code", &["-ldl", "-Wl,--build-id=none"]);
    let (timed, output) = rig.time(&["--no-stacks", &program]);
    std::fs::remove_file(support::stdout(&output)).unwrap();
    assert!(!support::stderr(&output).contains("not reused"));
    for function in [
        "in_first",
        "in_second",
        "generated_loop",
        "in_deleted_program",
    ] {
        assert_near(timed.ms_in(function), 150.0);
    }
    let mut in_vdso = timed
        .0
        .functions
        .values()
        .filter(|it| &*it.module.name == "[vdso]");
    assert!(in_vdso.any(|function| !function.instructions.is_empty()));
}

fn stacks_are_complete_or_marked(rig: Rig) {
    // A static binary has no index of its frame information.
    let flags: &[&str] = if rig.method == Method::Tracer {
        &["-static"]
    } else {
        &[]
    };
    let (timed, _) = rig.time(&["--rate", "300", &rig.build("calls", flags)]);
    let own = [
        "compare",
        "sorter",
        "handler",
        "signaller",
        "opaque_code",
        "bare_code",
        "main",
        "_start",
    ];
    let check = |function, complete, expected: &[&str]| {
        assert!(!timed.samples_in(function).is_empty(), "{function}");
        for samples in timed.samples_in(function) {
            let mut callers = timed.callers(samples);
            callers.retain(|caller| own.contains(&caller.as_str()));
            callers.dedup();
            assert_eq!(callers, expected);
            assert_eq!(samples.stack_complete, complete, "{function}");
        }
    };
    check(
        "under_qsort",
        true,
        &["compare", "sorter", "main", "_start"],
    );
    check(
        "under_signal",
        true,
        &["handler", "signaller", "main", "_start"],
    );
    check("under_bare_code", true, &["bare_code", "main", "_start"]);
    check("under_opaque_code", false, &["opaque_code"]);
}

fn a_span_leaves_out_the_rest(rig: Rig) {
    let (timed, _) = rig.time(&[
        "--delay",
        "900ms",
        "--duration",
        "400ms",
        &rig.build("phases", &[]),
    ]);
    assert!(timed.ms_in("middle") > 0.0);
    assert_eq!((timed.ms_in("early"), timed.ms_in("late")), (0.0, 0.0));
    let thread = &timed.timing().threads[0];
    assert!(thread.cpu.unwrap() < thread.lifetime.unwrap());
    assert!(thread.lifetime.unwrap() < Nanos(1_100_000_000));
}

fn a_span_after_the_end_says_so(rig: Rig) {
    let (timed, _) = rig.time(&["--delay", "1h", "true"]);
    assert!(timed.count() == 0 && timed.warns("empty-span"));
}

fn killing_cyclemap_keeps_the_samples_and_the_program(rig: Rig) {
    let mut recorder = rig.recorder(&[&rig.build("server", &[])]);
    let mut cyclemap = recorder
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    await_samples(&rig.sandbox.path("runs"));
    cyclemap.kill().unwrap();
    assert_eq!(
        support::stdout(&cyclemap.wait_with_output().unwrap()),
        "ready\nunharmed\n"
    );
    let timed = Timed::resolve(&rig.sandbox.path("runs"));
    assert!(timed.ms_in("in_first") + timed.ms_in("in_second") > 0.0);
}

#[test]
fn brief_threads_are_summed_up_and_warned_of() {
    let Some(rig) = Rig::new(Method::PerfEvents) else {
        return;
    };
    let (timed, _) = rig.time(&["--rate", "500", &rig.build("brief_threads", &[])]);
    assert!(timed.warns("short-threads"), "{:?}", timed.run().warnings);
    let threads = &timed.timing().threads;
    assert_eq!(threads.len(), 65);
    let total: u32 = threads.iter().map(|thread| thread.threads).sum();
    assert!(total == 1001 || timed.warns("lost-mappings"), "{total}");
}

#[test]
fn threads_too_short_to_sample_get_no_cost_per_execution() {
    let Some(rig) = Rig::new(Method::PerfEvents) else {
        return;
    };
    let program = rig.build("brief_threads", &[]);
    let arguments = ["run", "--runs", "1", "--rate", "200", &program];
    support::succeed(&mut rig.cyclemap(&arguments));
    let arguments = ["report", "--by", "function", "--filter", "^work$"];
    let row = &rig.sandbox.json(&arguments)["rows"][0];
    assert_eq!(row["executions"], 1000, "{row}");
    assert_eq!(row["withheld"], "unsampled", "{row}");
    assert!(row["cycles_per_execution"].is_null(), "{row}");
    // Each of 300 million laps takes half a cycle or more, of a clock under 6 GHz.
    assert!(row["time_ns"]["high"].as_f64() > Some(25e6), "{row}");
    let all = &rig.sandbox.json(&["report"])["cpu"]["effective_ns"];
    assert!(all["high"].as_f64() > Some(25e6), "{all}");
}

#[test]
fn lost_samples_are_counted_and_made_up_for() {
    let Some(rig) = Rig::new(Method::PerfEvents) else {
        return;
    };
    // The program stops its parent, so that nothing empties the rings.
    let family = rig.build("family", &[]);
    let script = format!("kill -STOP $PPID; {family}; kill -CONT $PPID; sleep 0.5; {family}");
    let (timed, _) = rig.time(&["--rate", "2000", "--", "sh", "-c", &script]);
    assert!(timed.warns("lost-samples") && timed.timing().lost_samples > 500);
    let all = ["in_main", "in_thread", "in_fork", "in_exec"].map(|function| timed.ms_in(function));
    assert_near(all.iter().sum(), 2000.0);
}

#[test]
fn a_program_that_leaves_its_cores_is_still_sampled() {
    let Some(rig) = Rig::new(Method::PerfEvents) else {
        return;
    };
    let mut command = rig.sandbox.command("taskset");
    command.args(["-c", "0", "taskset", "-c", "1", "true"]);
    if !command.output().is_ok_and(|it| it.status.success()) {
        return support::skip("cores 0 and 1 cannot both be used");
    }
    let recorder = rig.recorder(&["--", "taskset", "-c", "1", &rig.build("calls", &[])]);
    let mut command = rig.sandbox.command("taskset");
    command.args(["-c", "0"]).arg(recorder.get_program());
    support::succeed(command.args(recorder.get_args()));
    let timed = Timed::resolve(&rig.sandbox.path("runs"));
    let callers = timed.callers(timed.samples_in("under_qsort")[0]);
    assert!(callers.contains(&"sorter".to_owned()), "{callers:?}");
}

#[test]
fn the_rate_falls_once_the_cuda_agent_is_loaded() {
    let Some(rig) = Rig::new(Method::PerfEvents) else {
        return;
    };
    let agent = rig.build("plugin", &["-shared", "-fPIC", "-DNAME=unused"]);
    std::fs::rename(agent, rig.sandbox.path("libcyclemap_agent.so")).unwrap();
    let (before, after) = (rig.build("calls", &[]), rig.build("family", &[]));
    let script = format!("{before}; LD_PRELOAD=./libcyclemap_agent.so {after}");
    let (timed, _) = rig.time(&["--no-stacks", "--", "sh", "-c", &script]);
    let periods = |function| {
        let samples = timed.samples_in(function).into_iter();
        samples.map(|it| it.weight / it.count).max().unwrap()
    };
    assert!(periods("in_exec") > 5 * periods("under_qsort"));
    assert_near(timed.ms_in("under_qsort"), 150.0);
    assert_near(timed.ms_in("in_exec"), 200.0);
}

#[test]
fn periods_differ_between_runs_and_exclude_the_interrupt() {
    let periods = [(); 3].map(|()| {
        let rig = Rig::new(Method::PerfEvents)?;
        let (timed, _) = rig.time(&[
            "--untouched",
            "--no-stacks",
            "--rate",
            "1000",
            &rig.build("calls", &[]),
        ]);
        let (timing, samples) = (timed.timing(), timed.timing().samples[0]);
        let period = samples.weight / samples.count;
        if timing.source == cyclemap::profile::cpu_timing::SampleSource::Timer {
            assert!((1_010_000..1_090_002).contains(&period));
            let kept = timed.count() as f64 / (timed.count() + timing.lost_samples) as f64;
            let per_sample = period as f64 * timing.ns_per_weight.unwrap() * kept;
            assert!((per_sample + timing.interrupt_cost_ns.unwrap() - period as f64).abs() < 1.0);
        }
        Some(period)
    });
    assert!(periods[0].is_none() || periods[0] != periods[1] || periods[1] != periods[2]);
}

#[test]
fn sampling_needs_no_root_and_little_locked_memory() {
    let Some(rig) = Rig::new(Method::PerfEvents) else {
        return;
    };
    let (program, folder) = (rig.build("calls", &[]), rig.sandbox.path(""));
    let mut command = rig.sandbox.command("sh");
    std::fs::copy(env!("CARGO_BIN_EXE_cyclemap"), rig.sandbox.path("cyclemap")).unwrap();
    if folder.metadata().unwrap().uid() == 0 {
        std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o777)).unwrap();
        command.uid(65534).gid(65534);
    }
    let script = format!("ulimit -l 64; ./cyclemap record --pass time -o runs {program}");
    support::succeed(command.env("XDG_CACHE_HOME", &folder).args(["-c", &script]));
    assert!(Timed::resolve(&folder.join("runs")).ms_in("under_qsort") > 0.0);
}
