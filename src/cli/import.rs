//! `cyclemap import`.

use super::flags::OutputFlags;
use super::output::{Terminal, say};
use crate::runner::existing::import;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// What `perf record` wrote, or - for the output of `perf record -o -`
    #[arg(value_name = "PERF.DATA")]
    input: std::path::PathBuf,
    #[command(flatten)]
    output: OutputFlags,
}

pub fn run(args: Args) -> anyhow::Result<u8> {
    let path = import(&args.input, &args.output.into(), &Terminal)?;
    let path = path.display();
    say(&format!("saved {path}; see it with `cyclemap report`"));
    Ok(0)
}
