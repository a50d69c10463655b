//! `cyclemap watch`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::flags;
use super::output::{Terminal, say};
use crate::profile::{Run, store};
use crate::resolve::watch::Event;
use crate::runner::watch::{self, Options, Viewer};
use crate::units::Nanos;
use crate::views::table::Screen;
use crate::views::watch::{Live, Records, Syntax, Ticker, summary};
use crate::warning::Warning;

const SHORTEST_INTERVAL: Nanos = Nanos(10_000);
const LONGEST_INTERVAL: Nanos = Nanos(60_000_000_000);
/// A write to a pipe of up to this many bytes is never mixed with the program's.
const PIPE_BUF: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// A line of rates twice a second, and a summary
    Text,
    Csv,
    /// JSON Lines
    #[value(alias = "json")]
    Jsonl,
}

#[derive(clap::Args)]
pub(crate) struct Args {
    /// perf's, nvprof's or Nsight's names [default: CPU time, instructions and faults; GPU
    /// instructions, occupancy and DRAM traffic]
    #[arg(short, long, value_name = "NAME,...", value_delimiter = ',')]
    metrics: Vec<String>,
    /// The time between two samples, from 10us to 1m. A GPU's is at most 100ms
    #[arg(long, default_value = "10ms", value_parser = interval)]
    interval: Nanos,
    /// [default: text on a terminal, csv otherwise]
    #[arg(long)]
    format: Option<Format>,
    /// Write the counters here, and not to standard error
    #[arg(long, value_name = "PATH")]
    log_file: Option<PathBuf>,
    /// Do not record when each kernel ran
    #[arg(long)]
    no_kernels: bool,
    /// The profile to write
    #[arg(short, long, value_name = "FILE", default_value = store::DEFAULT_PATH)]
    output: PathBuf,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

fn interval(text: &str) -> Result<Nanos, String> {
    let interval = flags::duration(text)?;
    let allowed = (SHORTEST_INTERVAL..=LONGEST_INTERVAL).contains(&interval);
    allowed
        .then_some(interval)
        .ok_or("it must be from 10us to 1m".to_owned())
}

pub fn run(args: Args) -> Result<u8> {
    let options = Options {
        command: args.command,
        metrics: args.metrics,
        interval: args.interval,
        no_kernels: args.no_kernels,
        output: args.output,
    };
    let open = || Display::open(args.format, args.log_file);
    let (made, mut display) = watch::run(&options, open, &Terminal)?;
    for run in made.profile.runs.values() {
        display.conclude(run);
    }
    let path = made.saved?;
    if display.format == Format::Text || display.log_file.is_some() {
        say(&format!("saved {}", path.display()));
    }
    Ok(made.exit.status())
}

/// Where the counters go. If they cannot be written, the run goes on and is still saved.
struct Display {
    format: Format,
    screen: Screen,
    view: Box<dyn Live + Send>,
    out: Option<BufWriter<Box<dyn Write + Send>>>,
    /// The file that the user named, whose troubles are told on standard error.
    log_file: Option<PathBuf>,
    shown: Vec<Warning>,
}

impl Display {
    fn open(format: Option<Format>, log_file: Option<PathBuf>) -> Result<Display> {
        let (stream, screen): (Box<dyn Write + Send>, _) = match &log_file {
            Some(path) => {
                let file = File::create(path);
                let file = file.with_context(|| format!("cannot write {}", path.display()))?;
                let screen = Screen::of(&file);
                (Box::new(anstream::AutoStream::auto(file)), screen)
            }
            None => (Box::new(anstream::stderr()), Screen::of(&io::stderr())),
        };
        let extension = log_file.as_ref().and_then(|path| path.extension());
        let format = format.unwrap_or(match screen.width {
            Some(_) => Format::Text,
            None if extension.is_some_and(|it| it == "jsonl" || it == "json") => Format::Jsonl,
            None => Format::Csv,
        });
        Ok(Display {
            format,
            screen,
            view: match format {
                Format::Text => Box::new(Ticker::new(screen)),
                Format::Csv => Box::new(Records::new(Syntax::Csv)),
                Format::Jsonl => Box::new(Records::new(Syntax::JsonLines)),
            },
            out: Some(BufWriter::with_capacity(PIPE_BUF, stream)),
            log_file,
            shown: Vec::new(),
        })
    }

    fn conclude(&mut self, run: &Run) {
        if let (Format::Text, Some(watch), screen) = (self.format, &run.watch, self.screen) {
            self.write(|_, out| writeln!(out).and_then(|()| summary(out, screen, watch)));
        }
        for warning in &run.warnings {
            self.event(Event::Warning(warning.clone()));
        }
        if run.watch.is_none() && run.warnings.is_empty() {
            let message = "No counter was read, because the program launched no kernel.";
            self.event(Event::Warning(Warning::new("watch-nothing", message)));
        }
        self.write(|_, out| out.flush());
    }

    fn write(&mut self, write: impl FnOnce(&mut dyn Live, &mut dyn Write) -> io::Result<()>) {
        let Some(out) = &mut self.out else { return };
        if let Err(error) = write(&mut *self.view, out) {
            self.out = None;
            if let Some(path) = &self.log_file {
                say(&format!(
                    "{} is incomplete: {error}. The profile is not.",
                    path.display()
                ));
            }
        }
    }
}

impl Viewer for Display {
    fn event(&mut self, event: Event) {
        if let Event::Warning(warning) = &event {
            if self.shown.contains(warning) {
                return;
            }
            self.shown.push(warning.clone());
            if self.log_file.is_some() {
                return say(&warning.message);
            }
        }
        self.write(|view, out| view.event(out, event));
    }

    fn caught_up(&mut self, now: Nanos) -> bool {
        self.write(|view, out| view.caught_up(out, now).and_then(|()| out.flush()));
        self.out.is_some()
    }
}
