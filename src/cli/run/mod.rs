//! `cyclemap run`: times a program, saves that at once, runs it again to count, and reports.

mod plan;
mod precautions;
mod series;

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;

use super::output::{say, to_stderr};
use super::passes::{Step, Subject};
use super::record;
use crate::collect::effects::Harm;
use crate::collect::interrupt;
use crate::collect::record::Recorded;
use crate::collect::{Program, cuda, host};
use crate::estimate::{Analysis, Selection};
use crate::profile::{Device, Exit, Profile, Rank, store};
use crate::text::shell_line;
use crate::views::format::{Unit, plural, printable};
use crate::views::report::{self, Report};
use plan::{Plan, Situation};
use series::{Repeat, Series};

#[derive(clap::Args)]
pub struct Args {
    /// The profile to write. The previous one is kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = store::DEFAULT_PATH)]
    output: PathBuf,
    /// Run the program only once. Counts are then estimates, where they can be had at all
    #[arg(long, conflicts_with_all = ["runs", "calibrate", "cpu"])]
    once: bool,
    /// Time the program N times and count it, however long that takes
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    runs: Option<u32>,
    /// A shell command to run before each run
    #[arg(long, value_name = "CMD")]
    prepare: Option<OsString>,
    #[command(flatten)]
    sources: crate::cli::sources::SourceFlags,
    /// Count the CPU's instructions too when the program uses CUDA
    #[arg(long, help_heading = "GPU")]
    cpu: bool,
    /// Scale latencies to the hardware's warp-cycle counter, in one more run
    #[arg(long, help_heading = "GPU")]
    calibrate: bool,
    #[command(flatten)]
    subject: Subject,
}

impl Args {
    fn may_repeat(&self) -> bool {
        !self.once && (self.subject.span().is_none() || self.runs.is_some_and(|runs| runs > 1))
    }

    /// Whether the user has asked for repeats, and so answers for what they do.
    fn has_consent(&self) -> bool {
        self.runs.is_some() || self.prepare.is_some()
    }

    fn command_line(&self) -> String {
        let words: Vec<_> = self
            .subject
            .command
            .iter()
            .map(|it| it.to_string_lossy())
            .collect();
        shell_line(&words)
    }
}

pub fn run(mut args: Args) -> Result<u8> {
    args.subject.only_run = args.once || args.subject.span().is_some();
    args.subject.cpu_too = args.cpu;
    Program::find(&args.subject.command)?;
    if let Some(rank) = host::rank().filter(|rank| rank.size != Some(1)) {
        return run_as_rank(&args, rank);
    }
    let mut series = Series::new(&args)?;
    announce(&args);
    let (first, harm) = series.begin()?;
    let mut saved = series.save();
    if saved.is_ok() && args.may_repeat() {
        let situation = situation(&args, &first, series.profile());
        let steps = further_steps(&args, &first, harm, &situation, &series);
        if !steps.is_empty() {
            repeat(&args, &steps, &situation, first.end.exit, &mut series);
            saved = series.save();
        }
    }
    show(series.profile());
    let output = series.close();
    saved?;
    let file = shell_line(&[output.to_string_lossy()]);
    let named = if file == store::DEFAULT_PATH {
        String::new()
    } else {
        format!(" {file}")
    };
    say(&format!(
        "saved {file}; see more with `cyclemap report{named} --by line`, `annotate` or `html`"
    ));
    // Stopped between runs or during a hidden one, there is no status of the program's to give.
    let stopped = interrupt::received().filter(|_| !first.end.interrupted);
    Ok(stopped.map_or(first.end.exit, Exit::Signal).status())
}

fn announce(args: &Args) {
    match args.runs {
        _ if !args.may_repeat() => {}
        Some(runs) => say(&format!(
            "the program will run again after this: {} in all, and then one to count",
            plural(runs as usize, "timing run")
        )),
        None if args.has_consent() => say(
            "if the program is quick, it will run again, up to 5 times to time it and once to count",
        ),
        None => say(
            "if the program is quick and harmless, it will run again, up to 5 times to time it and once to \
             count; --once prevents that",
        ),
    }
}

fn situation(args: &Args, first: &Recorded, profile: &Profile) -> Situation {
    let timings = profile.runs.values().flat_map(|run| &run.gpu_timing);
    let durations = timings
        .flat_map(|it| &it.kernels)
        .flat_map(|kernel| kernel.duration);
    let kernels_s = durations.map(|duration| duration.as_f64() / 1e9).sum();
    Situation {
        wall_s: first.end.wall.as_f64() / 1e9,
        kernels_s: cuda::used_cuda(&first.folder).then_some(kernels_s),
        can_count_gpu: cuda::can_count(&first.folder),
        partial: args.subject.span().is_some(),
        runs: args.runs,
        cpu: args.cpu,
        calibrate: args.calibrate,
    }
}

fn further_steps(
    args: &Args,
    first: &Recorded,
    harm: Option<Harm>,
    situation: &Situation,
    series: &Series,
) -> Vec<Step> {
    let was_stopped = match first.end.exit {
        Exit::Signal(signal) => {
            [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGKILL].contains(&signal.into())
        }
        _ => false,
    };
    if first.end.interrupted || (was_stopped && args.runs.is_none()) {
        return Vec::new();
    }
    // Later runs have a reader that stays, so they would not stop where this one did.
    let lost_reader = first.end.exit.status() == Exit::Signal(libc::SIGPIPE as u8).status();
    let lost_reader = lost_reader.then_some("the reader of its output stopped early");
    if let Some(obstacle) = lost_reader.or_else(|| series.obstacle()) {
        say(&format!(
            "the program is not run again to count, because {obstacle}"
        ));
        return Vec::new();
    }
    if let Some(harm) = harm {
        refuse(args, &harm);
        return Vec::new();
    }
    if args.calibrate && situation.kernels_s.is_none() {
        say("--calibrate has nothing to do, since the program launched no kernel");
    }
    match situation.plan() {
        Plan::Go(steps) => steps,
        Plan::TooLong { projected_s } => {
            let shortcut = match situation.kernels_s {
                Some(_) => " (--executions-only or --launch-count makes that shorter)",
                None => "",
            };
            say(&format!(
                "the program is not run again to count, since that may take {}{shortcut}. For exact \
                 counts, keep your other flags and run: cyclemap run --runs 1 -- {}",
                Unit::Auto.duration(projected_s * 1e9),
                args.command_line()
            ));
            Vec::new()
        }
    }
}

fn refuse(args: &Args, harm: &Harm) {
    let remedy = match harm {
        Harm::LeftRunning(_) => "ends that process",
        Harm::Crashed(_) => "clears up after it",
        _ => "restores the files",
    };
    say(&format!(
        "the program is not run again, because {harm}. To repeat it all the same, give --prepare a \
         command that {remedy}, or keep your other flags and run: cyclemap run --runs 1 -- {}",
        args.command_line()
    ));
}

/// A failure here costs only the further runs, since the first is saved.
fn repeat(args: &Args, steps: &[Step], situation: &Situation, expected: Exit, series: &mut Series) {
    let mut timing_runs = 1;
    let mut quoted = Vec::new();
    for &step in steps.iter().take_while(|_| interrupt::received().is_none()) {
        timing_runs += usize::from(step == Step::Time);
        let progress = super::output::Progress::default();
        progress.show(&match step {
            Step::Time => format!("timing run {timing_runs}"),
            Step::Count(Device::Cpu) => "counting the CPU's instructions".to_owned(),
            Step::Count(Device::Gpu) => "counting the GPU's instructions".to_owned(),
            Step::Calibrate => "calibrating".to_owned(),
        });
        let repeat = series.repeat(step, situation.patience(step), expected);
        drop(progress);
        let repeat = match repeat {
            Ok(repeat) => repeat,
            Err(error) => return say(&format!("no further runs: {error:#}")),
        };
        if !repeat.last_words.is_empty() && !quoted.contains(&repeat.exit) {
            quoted.push(repeat.exit);
            quote(step, &repeat);
        }
        if let Some(harm) = &repeat.harm {
            return refuse(args, harm);
        }
        // The report says so. If a timing run ends differently, the rest would too.
        if step == Step::Time && repeat.exit != Some(expected) {
            return;
        }
    }
}

/// Shows what a hidden run said before it failed. The profile, which may be shared, keeps none of it.
fn quote(step: Step, repeat: &Repeat) {
    let ending = repeat.exit.map_or("hung".into(), |exit| exit.to_string());
    let pass = step.pass().name();
    say(&format!(
        "a {pass} run {ending}. Its standard error ended with:"
    ));
    let mut lines = repeat.last_words.iter();
    let _ = to_stderr(|out, _| lines.try_for_each(|it| writeln!(out, "  | {}", printable(it))));
}

fn show(profile: &Profile) {
    let analysis = Analysis::new(profile, &Selection::default());
    // A closed standard error must not change the exit status.
    let _ = to_stderr(|out, screen| {
        writeln!(out)?;
        report::text::write(&Report::overview(&analysis), out, screen)
    });
}

/// A rank cannot be repeated without the others, so it is only timed, into a shared folder.
fn run_as_rank(args: &Args, rank: Rank) -> Result<u8> {
    let folder = args.output.with_extension("recordings");
    let status = record::once(&args.subject, Step::Time, &folder, None)?;
    let [folder, file] = [&folder, &args.output].map(|it| shell_line(&[it.to_string_lossy()]));
    say(&format!(
        "this is rank {} of a parallel job, which cannot be repeated alone, so it ran as \
         `cyclemap record --pass time -o {folder}`. For counts, have the launcher start \
         `cyclemap record --pass count -o {folder} -- {}`. Then, once: \
         `cyclemap merge {folder} -o {file}`",
        rank.index,
        args.command_line()
    ));
    Ok(status)
}
