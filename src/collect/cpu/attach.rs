//! Samples a process that is already running.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::procfs::{self, Stat};
use super::{Options, Sampler, Target};
use crate::collect::record::Recorded;
use crate::collect::{Collector, host, interrupt};
use crate::recording::RunFolder;
use crate::recording::run::{Exit, Pass, RunEnd, RunFrame, Span};
use crate::units::Nanos;

/// How often to look whether the process has ended or the user has had enough.
const POLL: Duration = Duration::from_millis(20);

/// Samples all threads of a process, and the children that it starts meanwhile, until `duration`
/// is over, the process ends or cyclemap is interrupted. `began` is called once sampling is on.
pub fn attach(
    pid: u32,
    duration: Nanos,
    options: Options,
    parent: &Path,
    began: impl FnOnce(),
) -> Result<Recorded> {
    let Some(pid) = procfs::Status::of(pid)
        .and_then(|it| it.number("Tgid"))
        .filter(|&pid| is_alive(pid))
    else {
        bail!("no process {pid} is running; `ps -e` lists those that are");
    };
    let span = Span {
        delay: Nanos(0),
        duration: Some(duration),
    };
    let mut start = host::run_start(Pass::Time, &command_line(pid), Some(span));
    start.rank = None;
    let (folder, mut frames) = RunFolder::create(parent, &start)?;

    let _shield = interrupt::Shield::raise();
    let mut sampler = Box::new(Sampler::new(Options {
        span: None,
        ..options
    }));
    sampler.choose_method(&folder, false)?;
    let started = sampler
        .start(Target::Running(pid))
        .and_then(|()| sampler.started(pid));
    started.with_context(|| format!("cannot attach to process {pid}"))?;
    began();
    let end = watch(pid, duration);
    let warnings = sampler.finish()?;
    for warning in &warnings {
        frames.push(&RunFrame::Warning(warning.clone()))?;
    }
    frames.write(&RunFrame::End(end.clone()))?;
    Ok(Recorded {
        folder,
        end,
        warnings,
    })
}

/// A process whose first thread has ended shows as a zombie while its others run on.
fn is_alive(pid: u32) -> bool {
    Stat::of(pid).is_some_and(|stat| stat.state != 'Z' || stat.threads > 1)
}

fn command_line(pid: u32) -> Vec<OsString> {
    let read = |name| std::fs::read(format!("/proc/{pid}/{name}")).unwrap_or_default();
    let mut text = read("cmdline");
    if text.is_empty() {
        text = read("comm").trim_ascii_end().to_vec();
    }
    // A server that sets its title pads it with zeros.
    let length = text.iter().rposition(|&byte| byte != 0);
    let words = text[..length.map_or(0, |last| last + 1)].split(|&byte| byte == 0);
    words
        .map(|word| OsString::from_vec(word.to_vec()))
        .collect()
}

/// Waits, and gives what the kernel charged to the process meanwhile.
fn watch(pid: u32, duration: Nanos) -> RunEnd {
    let (began, first) = (host::monotonic_now(), Stat::of(pid).unwrap_or_default());
    let elapsed = || host::monotonic_now().since(began);
    let mut last = first;
    while elapsed() < duration && interrupt::received().is_none() && is_alive(pid) {
        std::thread::sleep(POLL.min(Duration::from_nanos(duration.since(elapsed()).0)));
        last = Stat::of(pid).unwrap_or(last);
    }
    RunEnd {
        exit: Exit::Detached,
        wall: elapsed(),
        user: last.user.since(first.user),
        system: last.system.since(first.system),
        interrupted: false,
    }
}
