//! `cyclemap html`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use regex_lite::Regex;

use super::flags::{InputFlags, OwnFlags};
use crate::estimate::Analysis;
use crate::runner::stored::ExportFile;
use crate::views::html;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The page to write
    #[arg(short, long, value_name = "PAGE.html")]
    output: PathBuf,
    /// When not all code fits in the page, keep that of the functions whose names match
    #[arg(long, value_name = "REGEX")]
    filter: Option<Regex>,
    #[command(flatten)]
    code: OwnFlags,
    #[command(flatten)]
    input: InputFlags,
}

pub fn run(args: Args) -> Result<u8> {
    super::output::exporting_to(&args.output);
    let (profile, selection) = args.input.open()?;
    let analysis = Analysis::new(&profile, &selection).owning(&args.code.own);
    let mut out = ExportFile::new(args.output, &profile)?;
    let page = html::page(&analysis, args.filter.as_ref())?;
    out.write_all(page.as_bytes())?;
    out.flush()?;
    Ok(0)
}
