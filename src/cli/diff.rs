//! `cyclemap diff`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use regex_lite::Regex;

use super::output::{Format, Terminal, say, to_stdout};
use crate::estimate::diff::{Comparison, MIN_RUNS};
use crate::estimate::{By, Selection};
use crate::runner::{Observer, stored};
use crate::views::diff::{self, Diff};
use crate::views::format::Unit;

/// The exit status for a significant slowdown.
const SLOWER: u8 = 3;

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
    /// Only the first N rows [default: a screenful in text, else all]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// The unit of times in text. JSON and CSV are always in ns
    #[arg(long, default_value = "auto")]
    unit: Unit,
    #[arg(long, default_value = "text")]
    format: Format,
    /// Exit with status 3 if a significant slowdown exceeds this share of the total time
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    fail_above: Option<f64>,
    /// Only this rank of two parallel jobs
    #[arg(long, value_name = "N")]
    rank: Option<u32>,
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok();
    let number = number.filter(|percent| (0.0..f64::INFINITY).contains(percent));
    number.ok_or("give a percentage that is not negative, such as 5")
}

pub fn run(args: Args) -> Result<u8> {
    let selection = Selection {
        rank: args.rank,
        ..Selection::default()
    };
    let [old, new] = [&args.old, &args.new].map(|path| stored::open(path, &selection));
    let (old, new) = (old?, new?);
    crate::runner::within::check_comparison(&old, &new)?;
    let comparison = Comparison::new(&old, &new, &selection);
    let diff = Diff {
        comparison: &comparison,
        by: args.by,
        filter: args.filter,
        top: args.top,
        unit: args.unit,
    };
    let written = to_stdout(|out, screen| match args.format {
        Format::Text => diff::text::write(&diff, out, screen),
        Format::Json => diff::json::write(&diff, out),
        Format::Csv => diff::csv::write(&diff, out),
    });
    if args.format == Format::Csv {
        Terminal.warnings(comparison.warnings());
    }
    // The gate comes first: a reader that closed the pipe must not let a slowdown pass.
    if let Some(percent) = args.fail_above
        && fails_gate(&comparison, percent)?
    {
        return Ok(SLOWER);
    }
    written?;
    Ok(0)
}

fn fails_gate(comparison: &Comparison, percent: f64) -> Result<bool> {
    ensure!(
        comparison.can_judge(),
        "--fail-above cannot judge profiles with fewer than {MIN_RUNS} timing runs; make both \
         with `cyclemap run --runs 5`"
    );
    let regression = comparison.regression(percent / 100.0);
    if let Some(regression) = regression {
        say(&format!(
            "{} grew by {:.0}%, which is significant and above the limit of {percent}%",
            regression.measure,
            100.0 * regression.slowdown
        ));
    }
    Ok(regression.is_some())
}
