//! What the runner tells while it works.

use std::path::PathBuf;

use super::Step;
use crate::collect::effects::Harm;
use crate::profile::{Device, Exit, Pass};
use crate::text::shell_path;
use crate::units::Nanos;
use crate::views::format::{Unit, count, plural};
use crate::warning::Warning;

pub(crate) trait Observer {
    fn notice(&self, notice: Notice);

    /// What is going on out of sight from now on, if anything.
    fn progress(&self, progress: Option<Progress>);

    fn warnings(&self, warnings: Vec<Warning>) {
        (warnings.into_iter()).for_each(|it| self.notice(Notice::Warning(it)));
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Progress {
    Repeat {
        step: Step,
        /// With this one.
        timing_runs: usize,
        /// The seconds that it is projected to take, and those of the runs planned after it.
        this_s: f64,
        later_s: f64,
    },
    /// These three tell how far they have come on the `meter`.
    Resolving,
    Describing,
    Exporting,
    Saving,
    Selftest(Device),
}

/// Each displays as one paragraph. A `command` is the program's, quoted for a shell.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Notice {
    #[error("{}", .0.message)]
    Warning(Warning),
    /// The number of timing runs in all, and whether others follow that count.
    #[error(
        "the program will be timed {}{}",
        if *.0 == 1 { "once".into() } else { format!("{} times", .0) },
        if *.1 { ", and run again to count" } else { "" }
    )]
    WillRepeat(u32, bool),
    /// The most runs that may follow the first.
    #[error("if the program is quick, it will run again, up to {0} times")]
    RepeatsIfQuick(u32),
    #[error("a quick, harmless program will run again, up to {0} times; see --once")]
    RepeatsIfHarmless(u32),
    #[error("the program is not run again to count, because {0}")]
    CannotRepeat(&'static str),
    #[error(
        "the program is not run again, because {harm}. To repeat it all the same, give --prepare \
         a command that {}. If it may do that twice more, keep your other flags and run: \
         cyclemap run --runs 1 -- {command}",
        .harm.remedy()
    )]
    Harmful { harm: Harm, command: String },
    #[error(
        "the program is not run again to count, since that may take {}{}. For exact counts, keep \
         your other flags and run: cyclemap run --runs 1 -- {command}",
        Unit::Auto.duration(*.projected_s * 1e9),
        if *.on_gpu { " (--executions-only or --launch-count makes that shorter)" } else { "" }
    )]
    TooLong {
        projected_s: f64,
        on_gpu: bool,
        command: String,
    },
    #[error("--calibrate has nothing to do, since the program launched no kernel")]
    NothingToCalibrate,
    #[error("no further runs: {0:#}")]
    RepeatFailed(anyhow::Error),
    /// The `lines` are to follow. The profile, which may be shared, keeps none of them.
    #[error(
        "a {} run {}. Its standard error ended with:",
        .pass.name(),
        .exit.map_or("hung".into(), |exit| exit.to_string())
    )]
    LastWords {
        pass: Pass,
        exit: Option<Exit>,
        lines: Vec<String>,
    },
    #[error(
        "this is rank {rank} of a parallel job, which cannot be repeated alone, so it ran as \
         `cyclemap record --pass time -o {at}`. For counts, have the launcher start \
         `cyclemap record --pass count -o {at} -- {command}`. Then, once: \
         `cyclemap merge {at} -o {}`",
        shell_path(.file),
        at = shell_path(.folder)
    )]
    RanAsRank {
        rank: u32,
        folder: PathBuf,
        file: PathBuf,
        command: String,
    },
    #[error(
        "this is rank {rank} of a parallel job, so its counts are in {at}. When all have ended, \
         run once: `cyclemap merge {at} -o {}`",
        shell_path(.file),
        at = shell_path(.folder)
    )]
    CountedAsRank {
        rank: u32,
        folder: PathBuf,
        file: PathBuf,
    },
    #[error("{}; --device cpu counts the CPU's instructions", match .0 {
        true => "the program uses CUDA, so its kernels are what is counted",
        false => "the program launched no kernel to count",
    })]
    CountedGpu(bool),
    #[error("the program {0}; what was recorded until then is in {1}")]
    Killed(Exit, PathBuf),
    #[error(
        "timing process {pid} for {}; Ctrl-C ends it sooner",
        Unit::Auto.duration(.duration.as_f64())
    )]
    Attached { pid: u32, duration: Nanos },
    #[error("{} samples of {event}", count(Some(*.samples), true))]
    Imported { event: String, samples: u64 },
    #[error("skipped {} that came twice", plural(*.0, "recording"))]
    Duplicates(usize),
    #[error("another cyclemap is making {wanted}, so this profile will be {taken}")]
    NameInUse { wanted: PathBuf, taken: PathBuf },
    #[error("something else has written {wanted} meanwhile, so this profile is {taken}")]
    NameLost { wanted: PathBuf, taken: PathBuf },
}
