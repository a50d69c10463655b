//! `cyclemap annotate`.

use std::path::PathBuf;

use anyhow::Result;
use regex_lite::Regex;

use super::output::to_stdout;
use crate::estimate::Analysis;
use crate::profile::store;
use crate::views::annotate::{Annotation, choose};

#[derive(clap::Args)]
pub struct Args {
    /// The profile
    #[arg(default_value = store::DEFAULT_PATH)]
    file: PathBuf,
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
    /// Only this rank of a parallel job
    #[arg(long, value_name = "N")]
    rank: Option<u32>,
}

pub fn run(args: Args) -> Result<u8> {
    let profile = store::load(&args.file)?;
    let analysis = Analysis::new(&profile, &super::selection::rank(&profile, args.rank)?);
    let annotation = Annotation {
        analysis: &analysis,
        functions: choose(&analysis, args.filter.as_ref(), args.top)?,
        all: args.all,
        source_only: args.source,
    };
    to_stdout(|out, screen| annotation.write(out, screen))?;
    Ok(0)
}
