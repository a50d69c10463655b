//! `cyclemap metrics`.

use super::output::{TextOrJson, to_stdout};
use crate::runner::machine;
use crate::views::metrics;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A name of nvprof, Nsight, perf or VTune, or words to search for [default: list them]
    name: Vec<String>,
    /// A chip (GH100), an architecture (sm_35) or a product ("RTX 2070 SUPER") [default: this GPU]
    #[arg(long)]
    chip: Option<String>,
    #[arg(long, value_enum, default_value_t)]
    format: TextOrJson,
}

pub fn run(args: Args) -> anyhow::Result<u8> {
    let answer = machine::explain(args.name.join(" "), args.chip.as_deref())?;
    to_stdout(|out, screen| match args.format {
        TextOrJson::Text => metrics::text(out, screen, &answer),
        TextOrJson::Json => writeln!(out, "{:#}", metrics::json(&answer)),
    })?;
    Ok(0)
}
