//! `cyclemap nvprof`, which is also what runs when the binary is linked as `nvprof`.

mod files;
mod flags;
mod mistakes;
mod scope;
mod show;
mod unsupported;

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::is_closed_pipe;
use super::output::Terminal;
use crate::profile::gpu_counters::CudaProcess;
use crate::profile::store;
use crate::recording::gpu::LaunchFilter;
use crate::runner::nvprof::Claim;
use crate::runner::{self, UsageError, machine};
use crate::text::unescape_bytes;
use crate::views::nvprof::{self, Speaker, query};
use files::{Log, Pattern};
use flags::Options;

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub(crate) struct Args {
    /// nvprof's flags, which `cyclemap nvprof --help` lists, then the program and its arguments
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

pub fn run(args: Args) -> Result<u8> {
    let options = flags::parse(&args.arguments).map_err(UsageError)?;
    if options.help || options.version {
        let text = match options.help {
            true => include_str!("help.txt"),
            false => concat!("nvprof: cyclemap ", env!("CARGO_PKG_VERSION"), "\n"),
        };
        io::stdout().write_all(text.as_bytes())?;
        return Ok(0);
    }
    for warning in &options.warnings {
        let _ = Speaker(None).warn(&mut io::stderr(), warning);
    }
    let mut log = match options.log_file.as_deref() {
        _ if options.quiet => Log::Nowhere,
        Some("%1") => Log::Stdout,
        Some("%2") => Log::Stderr,
        Some(name) => Log::File(Pattern::new(name)?, Default::default()),
        None if options.queries.is_empty() => Log::Stderr,
        None => Log::Stdout,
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
    let (command, mut pid) = (&options.command, 0);
    let starting = |started, claim: Claim| {
        pid = started;
        if let Some(path) = export.as_ref().map(|pattern| pattern.path(pid)) {
            let (is_free, shown) = (options.force || !path.exists(), path.display());
            ensure!(is_free, "{shown} exists; add -f to write over it");
            claim(&path)?;
        }
        let command = command.join(OsStr::new(" ")).to_string_lossy().into();
        let process = CudaProcess { pid, command };
        log.write(pid, |out| nvprof::announce(out, &process))
    };
    let traced = runner::nvprof::run(command, &options.request, filter, starting, &Terminal)?;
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
