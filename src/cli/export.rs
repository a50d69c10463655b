//! `cyclemap export`.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::UsageError;
use super::selection::rank;
use crate::estimate::{Analysis, Selection};
use crate::profile::{Profile, store};
use crate::views::export::{callgrind, parquet, perfetto, pprof};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Target {
    /// For `pprof`
    Pprof,
    /// For KCachegrind and `callgrind_annotate`
    Callgrind,
    /// For ui.perfetto.dev and chrome://tracing
    Perfetto,
    /// A folder of tables, for DuckDB, Spark and pandas
    Parquet,
}

#[derive(clap::Args)]
pub struct Args {
    /// The profile
    #[arg(default_value = store::DEFAULT_PATH)]
    file: PathBuf,
    /// The format to write
    #[arg(long, value_name = "FORMAT")]
    to: Target,
    /// The file to write, or for Parquet the folder
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    /// Only this rank of a parallel job
    #[arg(long, value_name = "N")]
    rank: Option<u32>,
}

pub fn run(args: Args) -> Result<u8> {
    let profile = store::load(&args.file)?;
    let selection = rank(&profile, args.rank)?;
    let write = match args.to {
        Target::Pprof => pprof::write,
        Target::Callgrind => callgrind::write,
        Target::Perfetto => perfetto::write,
        Target::Parquet => return write_tables(&args, &profile, &selection),
    };
    let mut out = Output::new(args.output, &profile)?;
    write(&Analysis::new(&profile, &selection), &mut out)?;
    out.flush()?;
    Ok(0)
}

fn write_tables(args: &Args, profile: &Profile, selection: &Selection) -> Result<u8> {
    let folder = &args.output;
    fs::create_dir_all(folder).with_context(|| {
        format!(
            "Parquet tables go in a folder, and {} cannot be made one",
            folder.display()
        )
    })?;
    let output = |name| Output::new(folder.join(format!("{name}.parquet")), profile);
    let mut files: Vec<_> = parquet::tables().map(output).collect::<Result<_>>()?;
    parquet::write(profile, selection, files.iter_mut().map(|it| it as _))?;
    files.iter_mut().try_for_each(Write::flush)?;
    Ok(0)
}

/// A file that is replaced only once there is something to write.
pub(super) struct Output {
    path: PathBuf,
    file: Option<BufWriter<File>>,
}

impl Output {
    /// Fails if a profile, a program or one of `profile`'s sources is in its place.
    pub(super) fn new(path: PathBuf, profile: &Profile) -> Result<Self> {
        if let Some(kind) = precious(&path, profile) {
            let shown = path.display();
            bail!(UsageError(format!(
                "{shown} is {kind}; give -o another name"
            )));
        }
        Ok(Output { path, file: None })
    }

    fn failure(&self, error: io::Error) -> io::Error {
        io::Error::other(format!("cannot write {}: {error}", self.path.display()))
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = match &mut self.file {
            Some(file) => file.write(bytes),
            none => {
                File::create(&self.path).and_then(|it| none.insert(BufWriter::new(it)).write(bytes))
            }
        };
        written.map_err(|error| self.failure(error))
    }

    fn flush(&mut self) -> io::Result<()> {
        let flushed = self.file.iter_mut().try_for_each(Write::flush);
        flushed.map_err(|error| self.failure(error))
    }
}

fn precious(path: &Path, profile: &Profile) -> Option<&'static str> {
    let path = fs::canonicalize(path).ok().filter(|path| path.is_file())?;
    let mut magic = [0; 4];
    let _ = fs::File::open(&path).and_then(|mut file| file.read_exact(&mut magic));
    if store::is_profile(&path) {
        Some("a profile")
    } else if magic == object::elf::ELFMAG {
        Some("a program")
    } else {
        let is_source = profile.sources.keys().any(|it| Path::new(it) == path);
        is_source.then_some("a source file of the profiled program")
    }
}
