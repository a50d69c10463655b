//! `cyclemap import`.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::output::say;
use super::workspace::Workspace;
use crate::collect::perf_data;
use crate::profile::store;
use crate::views::format::{count, printable};

#[derive(clap::Args)]
pub struct Args {
    /// What `perf record` wrote, or - for the output of `perf record -o -`
    #[arg(value_name = "PERF.DATA")]
    input: PathBuf,
    /// The profile to write. The previous one is kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = store::DEFAULT_PATH)]
    output: PathBuf,
    #[command(flatten)]
    sources: super::sources::SourceFlags,
}

pub fn run(args: Args) -> Result<u8> {
    let mut workspace = Workspace::saving_to("import", &args.output)?;
    let imported = perf_data::import(&args.input, workspace.folder())
        .with_context(|| format!("cannot import {}", args.input.display()))?;
    let mut resolver = args.sources.resolver();
    resolver.add(&imported.folder)?;
    let profile = resolver.into_profile();
    workspace.save(&profile)?;

    for (event, samples) in &imported.samples {
        say(&format!(
            "{} samples of {}",
            count(Some(*samples), true),
            printable(event)
        ));
    }
    let of_runs = profile.runs.values().flat_map(|run| &run.warnings);
    for warning in of_runs.chain(&profile.warnings) {
        say(&printable(&warning.message));
    }
    say(&format!(
        "saved {}; see it with `cyclemap report`",
        workspace.output().display()
    ));
    Ok(0)
}
