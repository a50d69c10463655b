//! `cyclemap nvprof`, which is also what runs when the binary is linked as `nvprof`.

mod files;
mod flags;
mod mistakes;
mod query;
mod scope;
mod show;
mod unsupported;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::UsageError;
use super::workspace::Workspace;
use crate::collect::cuda::{Injection, LaunchFilter, Settings};
use crate::collect::launch::Streams;
use crate::collect::record::{Request, record};
use crate::collect::{Collector, Program};
use crate::profile::gpu_counters::CudaProcess;
use crate::profile::{Pass, store};
use crate::recording::RunFolder;
use crate::resolve::Resolver;
use crate::text::unescape_bytes;
use crate::views::nvprof::{self, Speaker};
use crate::warning::Warning;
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
    query::answer(&options.queries, &mut log)?;
    Ok(0)
}

fn profile(options: &Options, log: &mut Log) -> Result<u8> {
    let export = options.export.as_deref().map(Pattern::new).transpose()?;
    let pass = if options.request.scopes.is_empty() {
        Pass::Trace
    } else {
        Pass::Metrics
    };
    let filter = LaunchFilter {
        wait_for_start: options.start_paused,
        ..LaunchFilter::default()
    };
    let injection = Injection::new(Settings::new(pass, filter).with_options(&options.request));
    let mut workspace = Workspace::new("nvprof")?;
    let parent = workspace.folder().to_owned();
    let request = Request {
        command: &options.command,
        pass,
        span: None,
        parent: &parent,
    };
    let mut pid = 0;
    let opening = Opening {
        options,
        export: export.as_ref(),
        log,
        pid: &mut pid,
        workspace: &mut workspace,
    };
    let recorded = record(
        &request,
        Streams::default(),
        vec![Box::new(injection), Box::new(opening)],
    )?;
    workspace.recorded();

    let mut resolver = Resolver::new(true);
    resolver.add(&recorded.folder)?;
    let profile = resolver.into_profile();
    let run = profile
        .runs
        .values()
        .next()
        .context("the run's recording is gone; run again")?;
    let export = export.filter(|_| !nvprof::processes(run).is_empty());
    // Saved first, so that a reader who closes the pipe loses nothing.
    let saved = export.map(|_| workspace.save(&profile));
    let shown = show::live(run, pid, options, log);
    if saved.transpose()?.is_some() {
        let text = format!(
            "Generated result file: {}",
            std::path::absolute(workspace.output())?.display()
        );
        let _ = log.write(pid, |out| Speaker(Some(pid)).say(out, &text));
    }
    match shown {
        Err(error) if !is_closed_pipe(&error) => Err(error),
        _ => Ok(recorded.end.exit.status()),
    }
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let cause = error.root_cause().downcast_ref::<io::Error>();
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}

/// Does what needs the process's id before the program runs, so that no run is wasted on a file
/// that cannot be written.
struct Opening<'a> {
    options: &'a Options,
    export: Option<&'a Pattern>,
    log: &'a mut Log,
    pid: &'a mut u32,
    workspace: &'a mut Workspace,
}

impl Collector for Opening<'_> {
    fn prepare(&mut self, _: &RunFolder, _: &mut Program) -> Result<()> {
        Ok(())
    }

    fn attach(&mut self, pid: u32) -> Result<()> {
        *self.pid = pid;
        if let Some(path) = self.export.map(|pattern| pattern.path(pid)) {
            let is_free = self.options.force || !path.exists();
            ensure!(
                is_free,
                "{} exists; add -f to write over it",
                path.display()
            );
            self.workspace.claim(&path)?;
        }
        let words = self
            .options
            .command
            .iter()
            .map(|word| word.to_string_lossy());
        let command = words.collect::<Vec<_>>().join(" ");
        self.log.write(pid, |out| {
            nvprof::announce(out, &CudaProcess { pid, command })
        })
    }

    fn finish(self: Box<Self>) -> Result<Vec<Warning>> {
        Ok(Vec::new())
    }
}
