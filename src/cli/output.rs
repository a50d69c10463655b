//! What commands share about where their output goes.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use terminal_size::terminal_size_of;

use super::progress;
use crate::runner::{Notice, Observer, Progress};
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

/// A terminal's own size goes first. `COLUMNS` and `LINES` stand in for that of any other stream.
fn screen_of(stream: &(impl IsTerminal + AsFd)) -> Screen {
    let width = terminal_size_of(stream).map(|size| size.0.0.into());
    let width = width
        .or_else(|| asked("COLUMNS"))
        .or(Screen::of(stream).width);
    Screen { width }
}

pub(crate) fn height_of(stream: &(impl IsTerminal + AsFd)) -> Option<usize> {
    let height = terminal_size_of(stream).map(|size| size.1.0.into());
    height
        .or_else(|| asked("LINES"))
        .or(stream.is_terminal().then_some(24))
}

fn asked(variable: &str) -> Option<usize> {
    std::env::var(variable)
        .ok()?
        .parse()
        .ok()
        .filter(|&it| it > 0)
}

/// Lets a view write to standard output, with colour only where it is wanted.
pub(crate) fn to_stdout(
    view: impl FnOnce(&mut dyn Write, Screen) -> io::Result<()>,
) -> io::Result<()> {
    progress::hide();
    let screen = screen_of(&io::stdout());
    buffered(anstream::stdout().lock(), |out| view(out, screen))
}

/// The same for standard error, which commands use while the program owns standard output.
pub(crate) fn to_stderr(
    view: impl FnOnce(&mut dyn Write, Screen) -> io::Result<()>,
) -> io::Result<()> {
    progress::hide();
    let screen = screen_of(&io::stderr());
    buffered(anstream::stderr().lock(), |out| view(out, screen))
}

/// Shows progress until the command ends, unless it writes to something that may be the terminal.
pub(crate) fn exporting_to(path: &Path) {
    if !std::fs::metadata(path).is_ok_and(|it| !it.is_file() && !it.is_dir()) {
        progress::show(Progress::Exporting);
    }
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
    let _ = to_stderr(|out, screen| {
        let mut text = Vec::new();
        screen.paragraph(&mut text, "cyclemap: ", message)?;
        LINES_SAID.fetch_add(memchr::memchr_iter(b'\n', &text).count(), Relaxed);
        out.write_all(&text)
    });
}

static LINES_SAID: AtomicUsize = AtomicUsize::new(0);

pub(crate) fn lines_said() -> usize {
    LINES_SAID.load(Relaxed)
}

/// Tells on standard error what the runner does.
pub(crate) struct Terminal;

impl Observer for Terminal {
    fn notice(&self, notice: Notice) {
        say(&notice.to_string());
        if let Notice::LastWords { lines, .. } = notice {
            for line in lines {
                LINES_SAID.fetch_add(1, Relaxed);
                let _ = to_stderr(|out, _| writeln!(out, "  | {}", printable(&line)));
            }
        }
    }

    fn progress(&self, progress: Option<Progress>) {
        progress.map_or_else(progress::hide, progress::show);
    }
}
