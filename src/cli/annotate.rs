//! `cyclemap annotate`.

use std::path::PathBuf;

use anyhow::{Result, bail};
use regex_lite::Regex;

use super::output::to_stdout;
use crate::estimate::{Analysis, By, Row};
use crate::profile::{Device, store};
use crate::views::annotate::Annotation;
use crate::views::columns::weight;

/// Without a filter, so many functions are shown, unless they have less than the next share of
/// the hottest one's time.
const FEW: usize = 3;
const WORTH_SHOWING: f64 = 0.05;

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
    let mut functions = analysis.rows_matching(By::Function, args.filter.as_ref());
    functions.retain(|row| args.filter.is_some() || !row.function.instructions.is_empty());
    // When a program uses the GPU, its kernels are the subject.
    functions.sort_by_key(|row| row.function.device != Device::Gpu);
    let Some(hottest) = functions.first() else {
        match &args.filter {
            Some(filter) => bail!("no function matches {filter}; `cyclemap report` lists them"),
            None => bail!("this profile has no disassembly; `cyclemap report` shows what it has"),
        }
    };
    let matters = |row: &&Row| {
        row.function.device == hottest.function.device
            && !row.costs.gpu.has_lost()
            && weight(row) >= WORTH_SHOWING * weight(hottest)
    };
    let shown = match (args.top, &args.filter) {
        (Some(top), _) => top,
        (None, Some(_)) => functions.len(),
        (None, None) => functions.iter().take(FEW).take_while(matters).count(),
    };
    functions.truncate(shown);
    let annotation = Annotation {
        analysis: &analysis,
        functions,
        all: args.all,
        source_only: args.source,
    };
    to_stdout(|out, screen| annotation.write(out, screen))?;
    Ok(0)
}
