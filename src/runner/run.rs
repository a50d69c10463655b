//! Times a program, saves that at once, and runs it again to count.

use std::ffi::OsString;

use anyhow::{Context, Result};

use super::series::Series;
use super::workspace::Workspace;
use super::{Made, Notice, Observer, Output, Step, Subject, plan, record, within};
use crate::collect::replay::Replay;
use crate::collect::{Program, host, interrupt};
use crate::profile::Exit;

#[derive(Default)]
pub(crate) struct Options {
    pub subject: Subject,
    /// Never repeat the program.
    pub once: bool,
    /// The timing runs to make, however long they and the counting run take.
    pub runs: Option<u32>,
    /// A shell command to run before each run.
    pub prepare: Option<OsString>,
    pub calibrate: bool,
}

impl Options {
    pub(super) fn may_repeat(&self) -> bool {
        !self.once && (self.subject.span.is_none() || self.runs.is_some_and(|runs| runs > 1))
    }

    /// Whether the user has asked for repeats, and so answers for what they do.
    pub(super) fn has_consent(&self) -> bool {
        self.runs.is_some() || self.prepare.is_some()
    }
}

pub enum Outcome {
    Made(Box<Made>),
    /// A rank cannot be repeated without the others, so it is only timed, into a shared folder.
    Recorded(Exit),
}

pub fn run(mut options: Options, output: &Output, observer: &dyn Observer) -> Result<Outcome> {
    options.once |= options.subject.sampling.untouched;
    options.subject.only_run = options.once || options.subject.span.is_some();
    options.subject.will_count = !options.subject.only_run && options.runs.is_some();
    options.subject.calibrates_briefly = !options.calibrate;
    options.subject.cpu_too |= options.subject.within.is_some();
    let subject = &options.subject;
    Program::find(&subject.command)?;
    within::check_program(subject)?;
    if let Some(rank) = host::rank().filter(|rank| rank.size != Some(1)) {
        let folder = output.path.with_extension("recordings");
        let exit = record::once(subject, Step::Time, &folder, None, observer)?
            .end
            .exit;
        let (rank, file, command) = (rank.index, output.path.clone(), subject.command_line());
        observer.notice(Notice::RanAsRank {
            rank,
            folder,
            file,
            command,
        });
        return Ok(Outcome::Recorded(exit));
    }
    let mut workspace = Workspace::saving_to("run", &output.path, observer)?;
    let replay = options
        .may_repeat()
        .then(Replay::of_standard_input)
        .transpose();
    let replay = replay.context("cannot examine standard input")?;
    let most = plan::most_repeats(&options);
    match options.runs {
        _ if !options.may_repeat() => {}
        Some(runs) => observer.notice(Notice::WillRepeat(runs, options.subject.span.is_none())),
        None if options.has_consent() => observer.notice(Notice::RepeatsIfQuick(most)),
        None => observer.notice(Notice::RepeatsIfHarmless(most)),
    }
    let mut series = Series::new(&options, &mut workspace, output.resolver(), replay);
    let (first, harm) = series.begin()?;
    let mut saved = series.save();
    let has_grown = saved.is_ok() && options.may_repeat() && series.go_on(&first, harm);
    let profile = series.into_profile();
    if has_grown {
        saved = workspace.save(&profile);
    }
    // Stopped between runs or during a hidden one, there is no status of the program's to give.
    let stopped = interrupt::received().filter(|_| !first.end.interrupted);
    let exit = stopped.map_or(first.end.exit, Exit::Signal);
    Ok(Outcome::Made(Box::new(Made {
        profile,
        saved,
        exit,
    })))
}
