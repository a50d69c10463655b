//! `cyclemap export`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::flags::InputFlags;
use crate::estimate::{Analysis, Selection};
use crate::meter;
use crate::profile::Profile;
use crate::runner::stored::ExportFile;
use crate::views::export::{callgrind, folded, parquet, perfetto, pprof};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Target {
    /// For `pprof`
    Pprof,
    /// For KCachegrind and `callgrind_annotate`
    Callgrind,
    /// For ui.perfetto.dev and chrome://tracing
    Perfetto,
    /// Folded stacks, for flamegraph.pl, inferno and speedscope
    Folded,
    /// The same, of system time and waiting
    FoldedWaits,
    /// A folder of tables, for DuckDB, Spark and pandas
    Parquet,
}

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The format to write
    #[arg(long, value_name = "FORMAT")]
    to: Target,
    /// The file to write, or for Parquet the folder
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    #[command(flatten)]
    input: InputFlags,
}

pub fn run(args: Args) -> Result<u8> {
    super::output::exporting_to(&args.output);
    let (profile, selection) = args.input.open()?;
    let write = match args.to {
        Target::Pprof => pprof::write,
        Target::Callgrind => callgrind::write,
        Target::Perfetto => perfetto::write,
        Target::Folded => folded::write,
        Target::FoldedWaits => folded::write_stays,
        Target::Parquet => return write_tables(&args.output, &profile, &selection),
    };
    let mut out = ExportFile::new(args.output, &profile)?;
    write(&Analysis::new(&profile, &selection), &mut out)?;
    out.flush()?;
    Ok(0)
}

fn write_tables(folder: &Path, profile: &Profile, selection: &Selection) -> Result<u8> {
    let shown = folder.display();
    let refusal = || format!("Parquet tables go in a folder, and {shown} cannot be made one");
    std::fs::create_dir_all(folder).with_context(refusal)?;
    let output = |name| ExportFile::new(folder.join(format!("{name}.parquet")), profile);
    let mut files: Vec<_> = parquet::tables().map(output).collect::<Result<_>>()?;
    let _jobs = meter::start(selection.jobs(profile).len());
    let analyses = Analysis::by_job(profile, selection);
    parquet::write(analyses, files.iter_mut().map(|it| it as _))?;
    files.iter_mut().try_for_each(Write::flush)?;
    Ok(0)
}
