//! `cyclemap nvprof`, which is also what runs when the binary is linked as `nvprof`.

mod files;
mod flags;
mod mistakes;
mod scope;
mod show;
mod unsupported;

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::is_closed_pipe;
use super::output::Terminal;
use crate::profile::gpu_counters::CudaProcess;
use crate::profile::store;
use crate::recording::gpu::LaunchFilter;
use crate::runner::nvprof::Start;
use crate::runner::{self, UsageError, machine};
use crate::text::unescape_bytes;
use crate::views::nvprof::{self, Speaker, query};
use files::{Log, Pattern};
use flags::Options;

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Args {
    /// nvprof's flags, then the program and its arguments
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

pub fn run(args: Args) -> Result<u8> {
    let options = flags::parse(&args.arguments).map_err(UsageError)?;
    if options.help || options.version {
        let version = concat!("nvprof: cyclemap ", env!("CARGO_PKG_VERSION"), "\n");
        let text = if options.help {
            include_str!("help.txt")
        } else {
            version
        };
        io::stdout().write_all(text.as_bytes())?;
        return Ok(0);
    }
    for warning in &options.warnings {
        let _ = Speaker(None).warn(&mut io::stderr(), warning);
    }
    let default = if options.queries.is_empty() {
        Log::Stderr
    } else {
        Log::Stdout
    };
    let mut log = match options.quiet {
        true => Log::Nowhere,
        false => Log::new(options.log_file.as_deref(), default)?,
    };
    if let Some(name) = &options.import {
        let path = unescape_bytes(name);
        show::imported(&store::load(Path::new(&path))?, &options, &mut log)
            .with_context(|| format!("cannot show {}", path.display()))?;
    } else if options.queries.is_empty() {
        return profile(&options, &mut log);
    }
    for (kind, devices) in &options.queries {
        let offers = machine::offers(*kind, devices.as_deref())?;
        log.write(std::process::id(), |out| query::write(out, *kind, &offers))?;
    }
    Ok(0)
}

fn profile(options: &Options, log: &mut Log) -> Result<u8> {
    let export = options.export.as_deref().map(Pattern::new).transpose()?;
    let filter = LaunchFilter {
        wait_for_start: options.start_paused,
        ..LaunchFilter::default()
    };
    let mut start = Opening {
        options,
        export,
        log,
        pid: 0,
    };
    let (command, request) = (&options.command, &options.request);
    let traced = runner::nvprof::run(command, request, filter, &mut start, &Terminal)?;
    let pid = start.pid;
    let shown = show::live(&traced.run, pid, options, log);
    if let Some(path) = traced.saved.transpose()? {
        let path = std::path::absolute(path)?;
        let text = format!("Generated result file: {}", path.display());
        let _ = log.write(pid, |out| Speaker(Some(pid)).say(out, &text));
    }
    match shown {
        Err(error) if !is_closed_pipe(&error) => Err(error),
        _ => Ok(traced.exit.status()),
    }
}

struct Opening<'a> {
    options: &'a Options,
    export: Option<Pattern>,
    log: &'a mut Log,
    pid: u32,
}

impl Start for Opening<'_> {
    fn export(&self, pid: u32) -> Result<Option<PathBuf>> {
        match self.export.as_ref().map(|pattern| pattern.path(pid)) {
            Some(path) if path.exists() && !self.options.force => {
                bail!("{} exists; add -f to write over it", path.display())
            }
            path => Ok(path),
        }
    }

    fn announce(&mut self, pid: u32) -> Result<()> {
        self.pid = pid;
        let command = self.options.command.join(OsStr::new(" "));
        let command = command.to_string_lossy().into_owned();
        let process = CudaProcess { pid, command };
        self.log.write(pid, |out| nvprof::announce(out, &process))
    }
}
