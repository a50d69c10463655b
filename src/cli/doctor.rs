//! `cyclemap doctor`.

use super::output::{TextOrJson, to_stdout};
use crate::estimate::diagnosis::diagnose;
use crate::runner::machine;
use crate::views;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// JSON also holds everything that the probes saw
    #[arg(long, value_enum, default_value_t)]
    format: TextOrJson,
    #[arg(long = machine::PROBE_OPTION, hide = true)]
    probe_gpu: bool,
}

/// What is missing is a finding, not a failure: the status is 0.
pub fn run(args: Args) -> anyhow::Result<u8> {
    if args.probe_gpu {
        let answer = serde_json::to_string(&machine::probe_gpu())?;
        to_stdout(|out, _| writeln!(out, "\n{answer}"))?;
        return Ok(0);
    }
    let probes = machine::probe()?;
    let findings = diagnose(&probes);
    to_stdout(|out, screen| match args.format {
        TextOrJson::Text => views::doctor::text(out, screen, &probes, &findings),
        TextOrJson::Json => views::doctor::json(out, &probes, &findings),
    })?;
    Ok(0)
}
