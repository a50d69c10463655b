//! What commands share about where their output goes.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::profile::Device;
use crate::runner::{Notice, Observer, Progress, Step};
use crate::views::format::printable;
use crate::views::table::Screen;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    #[default]
    Text,
    Json,
    Csv,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub(crate) enum TextOrJson {
    #[default]
    Text,
    Json,
}

/// Lets a view write to standard output, with colour only where it is wanted.
pub(crate) fn to_stdout(
    view: impl FnOnce(&mut dyn Write, Screen) -> io::Result<()>,
) -> io::Result<()> {
    let screen = Screen::of(&io::stdout());
    buffered(anstream::stdout().lock(), |out| view(out, screen))
}

/// The same for standard error, which commands use while the program owns standard output.
pub(crate) fn to_stderr(
    view: impl FnOnce(&mut dyn Write, Screen) -> io::Result<()>,
) -> io::Result<()> {
    let screen = Screen::of(&io::stderr());
    buffered(anstream::stderr().lock(), |out| view(out, screen))
}

pub(crate) fn buffered(
    stream: impl Write,
    view: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, stream);
    view(&mut out)?;
    out.flush()
}

/// Tells the user something on standard error. That it cannot be told is no reason to stop.
pub(crate) fn say(message: &str) {
    let _ = to_stderr(|out, screen| screen.paragraph(out, "cyclemap: ", message));
}

/// Tells on standard error what the runner does. Progress is one line, which is gone afterwards.
pub(crate) struct Terminal;

impl Observer for Terminal {
    fn notice(&self, notice: Notice) {
        self.progress(None);
        say(&notice.to_string());
        if let Notice::LastWords { lines, .. } = notice {
            for line in lines {
                let _ = to_stderr(|out, _| writeln!(out, "  | {}", printable(&line)));
            }
        }
    }

    fn progress(&self, progress: Option<Progress>) {
        static IS_SHOWN: AtomicBool = AtomicBool::new(false);
        let was_shown = IS_SHOWN.swap(progress.is_some(), Relaxed);
        let line = progress.map(|it| format!("cyclemap: {}…", activity(it)));
        if io::stderr().is_terminal() && (was_shown || line.is_some()) {
            let _ = write!(io::stderr(), "\r\x1b[K{}", line.unwrap_or_default());
        }
    }
}

fn activity(progress: Progress) -> String {
    let name = |device| if device == Device::Cpu { "CPU" } else { "GPU" };
    match progress {
        Progress::Selftest(device) => format!("profiling the {}'s loops", name(device)),
        Progress::Repeat { step, timing_runs } => match step {
            Step::Time => format!("timing run {timing_runs}"),
            Step::Count(device) => format!("counting the {}'s instructions", name(device)),
            Step::CountEither => "counting".to_owned(),
            Step::Calibrate => "calibrating".to_owned(),
        },
    }
}
