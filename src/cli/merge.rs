//! `cyclemap merge`.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::output::say;
use super::workspace::Workspace;
use crate::estimate::{Selection, coverage};
use crate::profile::{Profile, store};
use crate::recording::RunFolder;
use crate::resolve::sources::Sources;
use crate::views::format::{plural, printable};

#[derive(clap::Args)]
pub struct Args {
    /// Folders that `record` wrote, and profiles
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// The profile to write
    #[arg(short, long, value_name = "FILE", default_value = store::DEFAULT_PATH)]
    output: PathBuf,
    #[command(flatten)]
    sources: super::sources::SourceFlags,
}

pub fn run(args: Args) -> Result<u8> {
    let mut workspace = Workspace::saving_to("merge", &args.output)?;
    let mut resolver = args.sources.resolver();
    let mut profile = Profile::default();
    let mut repeated = 0;
    for input in &args.inputs {
        if input.is_dir() {
            let folders = RunFolder::find(input)?;
            ensure!(
                !folders.is_empty(),
                "{} holds no recording; make one with `cyclemap record`",
                input.display()
            );
            for folder in &folders {
                repeated += usize::from(!resolver.add(folder)?);
            }
        } else {
            repeated += profile.merge(store::load(input)?);
        }
    }
    repeated += profile.merge(resolver.into_profile());
    ensure!(
        !profile.runs.is_empty(),
        "the recordings stop before their program's start; record again"
    );
    if args.sources.no_source {
        profile.sources.clear();
    } else if args.inputs.iter().any(|input| !input.is_dir()) {
        Sources::new(&args.sources.source_map).embed_mapped(&mut profile);
    }
    workspace.save(&profile)?;

    if repeated > 0 {
        say(&format!(
            "skipped {} that came twice",
            plural(repeated, "recording")
        ));
    }
    let all = Selection::default();
    for warning in coverage::doubts(&all.jobs(&profile), &all) {
        say(&warning.message);
    }
    let of_sources = profile.warnings.iter();
    for warning in of_sources.filter(|it| it.code.starts_with("source-")) {
        say(&printable(&warning.message));
    }
    say(&format!(
        "wrote {} to {}",
        plural(profile.runs.len(), "run"),
        workspace.output().display()
    ));
    Ok(0)
}
