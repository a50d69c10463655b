//! `cyclemap annotate`.

use anyhow::Result;
use regex_lite::Regex;

use super::flags::{InputFlags, OwnFlags};
use super::output::to_stdout;
use crate::estimate::Analysis;
use crate::views::annotate::{Annotation, choose};
use crate::views::format::Unit;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only the functions whose names match, also where they were inlined
    #[arg(long, value_name = "REGEX")]
    filter: Option<Regex>,
    /// Only the N hottest functions [default: up to 3, or all that match the filter]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// Show cold code too, and the upper bounds of code that drew no sample
    #[arg(long)]
    all: bool,
    /// Show the source alone, in its own order
    #[arg(long)]
    source: bool,
    /// The unit of times. Any but auto adds a column with each row's time
    #[arg(long, default_value = "auto")]
    unit: Unit,
    #[command(flatten)]
    code: OwnFlags,
    #[command(flatten)]
    input: InputFlags,
}

pub fn run(args: Args) -> Result<u8> {
    let (profile, selection) = args.input.open()?;
    let analysis = Analysis::new(&profile, &selection).owning(&args.code.own);
    let annotation = Annotation {
        analysis: &analysis,
        functions: choose(&analysis, args.filter.as_ref(), args.top)?,
        all: args.all,
        source_only: args.source,
        unit: args.unit,
    };
    to_stdout(|out, screen| annotation.write(out, screen))?;
    Ok(0)
}
