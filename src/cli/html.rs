//! `cyclemap html`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use regex_lite::Regex;

use super::export::Output;
use super::selection::rank;
use crate::estimate::Analysis;
use crate::profile::store;
use crate::views::html;

#[derive(clap::Args)]
pub struct Args {
    /// The profile
    #[arg(default_value = store::DEFAULT_PATH)]
    file: PathBuf,
    /// The page to write
    #[arg(short, long, value_name = "PAGE.html")]
    output: PathBuf,
    /// When not all code fits in the page, keep that of the functions whose names match
    #[arg(long, value_name = "REGEX")]
    filter: Option<Regex>,
    /// Only this rank of a parallel job
    #[arg(long, value_name = "N")]
    rank: Option<u32>,
}

pub fn run(args: Args) -> Result<u8> {
    let profile = store::load(&args.file)?;
    let analysis = Analysis::new(&profile, &rank(&profile, args.rank)?);
    let mut out = Output::new(args.output, &profile)?;
    let page = html::page(&analysis, args.filter.as_ref())?;
    out.write_all(page.as_bytes())?;
    out.flush()?;
    Ok(0)
}
