//! `cyclemap merge`.

use super::flags::OutputFlags;
use super::output::{Terminal, say};
use crate::runner::existing::merge;
use crate::views::format::plural;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Folders that `record` wrote, and profiles
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<std::path::PathBuf>,
    #[command(flatten)]
    output: OutputFlags,
}

pub fn run(args: Args) -> anyhow::Result<u8> {
    let (path, runs) = merge(&args.inputs, &args.output.into(), &Terminal)?;
    let runs = plural(runs, "run");
    say(&format!("wrote {runs} to {}", path.display()));
    Ok(0)
}
