//! `cyclemap diff`.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use regex_lite::Regex;

use super::flags::OwnFlags;
use super::output::{Terminal, say, to_stdout};
use crate::estimate::diff::{Comparison, Metric, Status, families};
use crate::estimate::{Analysis, By, Filter, Selection};
use crate::profile::Pass;
use crate::runner::{Observer, UsageError, stored};
use crate::views::diff::{self, Diff};
use crate::views::format::Unit;

/// The exit status for a gate that fails.
const SLOWER: u8 = 3;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Csv,
    /// A short comment for a pull request
    Markdown,
}

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The profile from before the change
    old: PathBuf,
    /// The profile from after it
    new: PathBuf,
    /// What a row is [default: changed functions, loops and lines in text, else function]
    #[arg(long)]
    by: Option<By>,
    /// Only the functions whose names match
    #[arg(long, value_name = "REGEX")]
    filter: Option<Regex>,
    /// Only the rows in source files whose paths match
    #[arg(long, value_name = "REGEX")]
    file: Option<Regex>,
    /// Only the first N rows [default: a screenful in text, else all]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// The unit of times in text. JSON and CSV are always in ns
    #[arg(long, default_value = "auto")]
    unit: Unit,
    #[arg(long, default_value = "text")]
    format: Format,
    /// What --fail-above judges, and what rows are ranked by
    #[arg(long, default_value = "time")]
    metric: Metric,
    /// Exit with status 3 if the whole program's metric grew by more than this
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    fail_above: Option<f64>,
    /// Only this rank of two parallel jobs
    #[arg(long, value_name = "N")]
    rank: Option<u32>,
    #[command(flatten)]
    code: OwnFlags,
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok();
    let number = number.filter(|percent| (0.0..f64::INFINITY).contains(percent));
    number.ok_or("give a percentage that is not negative, such as 5")
}

pub fn run(args: Args) -> Result<u8> {
    let is_too_coarse = match args.by {
        Some(By::Module) => args.filter.is_some() || args.file.is_some(),
        Some(By::File) => args.filter.is_some(),
        _ => false,
    };
    let message =
        "`diff` compares whole files and modules; use --filter or --file with a finer --by";
    ensure!(!is_too_coarse, UsageError(message.into()));
    let selection = Selection {
        rank: args.rank,
        ..Selection::default()
    };
    let [old, new] = [&args.old, &args.new].map(|path| stored::open(path, &selection));
    let (old, new) = (old?, new?);
    crate::runner::within::check_comparison(&old, &new)?;
    let families = families([&old, &new]);
    let compare = |analyse: fn(_, _) -> _| {
        let (old, new) = rayon::join(|| analyse(&old, &selection), || analyse(&new, &selection));
        Comparison::new(
            [old, new].map(|it: Analysis| it.owning(&args.code.own)),
            &families,
        )
    };
    let counts = compare(Analysis::of_counts);
    // The two differ only where a job has other runs beside its counting runs.
    let mut jobs = [&old, &new].into_iter().flat_map(|it| selection.jobs(it));
    let times = jobs
        .any(|job| (1..job.runs.len()).contains(&job.count(Pass::Count)))
        .then(|| compare(Analysis::new));
    let times = times.as_ref().unwrap_or(&counts);
    let judged = if args.metric == Metric::Time {
        times
    } else {
        &counts
    };
    let diff = Diff {
        times,
        counts: &counts,
        metric: args.metric,
        gate: args.fail_above.map(|limit| judged.gate(args.metric, limit)),
        by: args.by,
        filter: Filter {
            function: args.filter,
            file: args.file,
        },
        top: args.top,
        unit: args.unit,
    };
    let written = to_stdout(|out, screen| match args.format {
        Format::Text => diff::text::write(&diff, out, screen),
        Format::Json => diff::json::write(&diff, out),
        Format::Csv => diff::csv::write(&diff, out),
        Format::Markdown => diff::markdown::write(&diff, out),
    });
    if args.format == Format::Csv {
        Terminal.warnings(diff.warnings());
    }
    // The gate comes first: a reader that closed the pipe must not let a slowdown pass.
    match diff.gate {
        Some(gate) if gate.status == Status::Refused => bail!(gate.message),
        Some(gate) if gate.status == Status::Failed => {
            say(&gate.message);
            Ok(SLOWER)
        }
        _ => Ok(written.map(|()| 0)?),
    }
}
