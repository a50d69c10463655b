//! The flags that several commands share.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{OsStringValueParser, TypedValueParser};
use regex_lite::Regex;

use crate::estimate::{By, Selection};
use crate::profile::{Device, Profile, Span, Within, store};
use crate::recording::gpu::LaunchFilter;
use crate::resolve::sources::Mapping;
use crate::runner::{Output, Sampling, Subject, stored};
use crate::units::Nanos;
use crate::views::format::Unit;

#[derive(clap::Args)]
pub(crate) struct InputFlags {
    /// The profile
    #[arg(default_value = store::DEFAULT_PATH)]
    pub file: PathBuf,
    /// Only this rank of a parallel job
    #[arg(long, value_name = "N")]
    pub rank: Option<u32>,
    /// Only the CPU time in calls of the functions whose names match, with all that they call
    #[arg(long, value_name = "REGEX")]
    pub within: Option<Within>,
}

impl InputFlags {
    pub(crate) fn open(&self) -> anyhow::Result<(Profile, Selection)> {
        let selection = Selection {
            rank: self.rank,
            ..Selection::default()
        };
        let profile = stored::open_within(&self.file, &selection, self.within.as_ref())?;
        Ok((profile, selection))
    }
}

/// What a report shows, for every command that prints one.
#[derive(clap::Args)]
pub(crate) struct ReportFlags {
    /// What a row is [default: an overview in text, else function]
    #[arg(long)]
    pub by: Option<By>,
    /// Only the first N rows [default: a screenful in text, else all]
    #[arg(long, value_name = "N")]
    pub top: Option<usize>,
    /// The unit of times in text and CSV. JSON is always in ns
    #[arg(long, default_value = "auto")]
    pub unit: Unit,
    /// Show all of the overview, however few lines the terminal has
    #[arg(long)]
    pub full: bool,
}

#[derive(clap::Args)]
pub(crate) struct OwnFlags {
    /// Take the sources or binaries at or under PATH for your own code too. May be repeated
    #[arg(long, value_name = "PATH")]
    #[arg(value_parser = OsStringValueParser::new().try_map(|it| std::fs::canonicalize(&it).or_else(|_| std::path::absolute(it))))]
    pub own: Vec<PathBuf>,
}

#[derive(clap::Args)]
pub(crate) struct OutputFlags {
    /// The profile to write. The previous one is kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = store::DEFAULT_PATH)]
    output: PathBuf,
    /// Leave the text of source files out of the profile
    #[arg(long)]
    no_source: bool,
    /// Read the sources that were built under FROM from TO; `.` stands for relative paths.
    /// May be repeated
    #[arg(long, value_name = "FROM=TO")]
    #[arg(value_parser = OsStringValueParser::new().try_map(Mapping::parse))]
    source_map: Vec<Mapping>,
}

impl From<OutputFlags> for Output {
    fn from(flags: OutputFlags) -> Self {
        Output {
            path: flags.output,
            no_source: flags.no_source,
            source_map: flags.source_map,
        }
    }
}

#[derive(clap::Args)]
pub(crate) struct SamplingFlags {
    /// Take no call stacks, of samples or of kernels' launches
    #[arg(long)]
    no_stacks: bool,
    /// CPU samples a second, for each thread [default: up to 4000]
    #[arg(long, value_name = "HZ", value_parser = clap::value_parser!(u32).range(1..=50_000))]
    rate: Option<u32>,
}

impl SamplingFlags {
    pub(crate) fn into_sampling(self, untouched: bool) -> Sampling {
        let SamplingFlags { no_stacks, rate } = self;
        Sampling {
            no_stacks,
            rate,
            untouched,
        }
    }
}

/// For commands that may time the program.
#[derive(clap::Args)]
pub(crate) struct TimedSubjectFlags {
    #[command(flatten)]
    sampling: SamplingFlags,
    /// Only sample: do not count in the timed run, and never repeat the program
    #[arg(long)]
    untouched: bool,
    /// Start timing after this long, such as 30s
    #[arg(long, value_parser = duration, help_heading = "Part of a run")]
    delay: Option<Nanos>,
    /// Stop timing after this long; the program runs on
    #[arg(long, value_parser = duration, help_heading = "Part of a run")]
    duration: Option<Nanos>,
    #[command(flatten)]
    subject: SubjectFlags,
}

impl From<TimedSubjectFlags> for Subject {
    fn from(flags: TimedSubjectFlags) -> Self {
        let (delay, duration) = (flags.delay.unwrap_or_default(), flags.duration);
        Subject {
            span: Some(Span { delay, duration }).filter(|span| *span != Span::default()),
            sampling: flags.sampling.into_sampling(flags.untouched),
            ..flags.subject.into()
        }
    }
}

/// What to run, and which part of it to observe, in any pass.
#[derive(clap::Args)]
pub(crate) struct SubjectFlags {
    /// On the CPU, only calls of the functions whose names match, with all that they call
    #[arg(long, value_name = "REGEX", help_heading = "Part of a run")]
    within: Option<Within>,
    /// Only the kernels whose names match
    #[arg(long, value_name = "REGEX", help_heading = "GPU")]
    kernels: Option<Regex>,
    /// Leave out the first N launches that match
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "GPU")]
    launch_skip: u64,
    /// Stop after N launches
    #[arg(long, value_name = "N", help_heading = "GPU")]
    launch_count: Option<u64>,
    /// Only the launches inside this NVTX range
    #[arg(long, value_name = "RANGE", help_heading = "GPU")]
    nvtx: Option<String>,
    /// With off, wait for cudaProfilerStart
    #[arg(long, default_value = "on", value_parser = ["on", "off"], help_heading = "GPU")]
    profile_from_start: String,
    /// Count faster, without active threads, branch efficiency, sectors and bank conflicts
    #[arg(long, help_heading = "GPU")]
    executions_only: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

impl From<SubjectFlags> for Subject {
    fn from(flags: SubjectFlags) -> Self {
        Subject {
            command: flags.command,
            within: flags.within,
            filter: LaunchFilter {
                kernels: flags.kernels.as_ref().map(Regex::to_string),
                skip: flags.launch_skip,
                count: flags.launch_count,
                nvtx: flags.nvtx,
                wait_for_start: flags.profile_from_start == "off",
                ..LaunchFilter::default()
            },
            executions_only: flags.executions_only,
            ..Subject::default()
        }
    }
}

pub fn device() -> impl TypedValueParser<Value = Device> {
    let names = clap::builder::PossibleValuesParser::new(["cpu", "gpu"]);
    names.map(|name| {
        if name == "gpu" {
            Device::Gpu
        } else {
            Device::Cpu
        }
    })
}

/// `10s`, `100us`, `1m30s`, or a number of seconds.
pub fn duration(text: &str) -> Result<Nanos, String> {
    let seconds = text.parse().ok().map(Duration::try_from_secs_f64);
    let duration = seconds
        .and_then(Result::ok)
        .map_or_else(|| humantime::parse_duration(text), Ok);
    let duration = duration.map_err(|error| format!("{error}; write it like 10s or 100us"))?;
    Ok(duration.into())
}
