//! The runs of one program, and the profile that grows from them.

use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::plan::{self, Situation};
use super::precautions::Precautions;
use super::run::Options;
use super::workspace::Workspace;
use super::{Notice, Progress, Step};
use crate::collect::effects::Harm;
use crate::collect::interrupt::{self, Shield};
use crate::collect::launch::Streams;
use crate::collect::record::Recorded;
use crate::collect::replay::{Hidden, Replay, is_other_pipe};
use crate::collect::supervisor::{Cut, Outcome, Patience, Supervisor};
use crate::estimate::{Analysis, Selection};
use crate::profile::{Exit, Profile};
use crate::recording::RunFolder;
use crate::resolve::Resolver;
use crate::views::format::Unit;
use crate::warning::{OUTPUT_DIFFERS, Warning};

const TAIL_LINES: usize = 10;

pub struct Series<'a, 'o> {
    options: &'a Options,
    workspace: &'a mut Workspace<'o>,
    /// `None` when every run has cyclemap's own streams.
    replay: Option<Replay>,
    /// `None` when there is only one run, and when the user has asked for the repeats.
    precautions: Option<Precautions>,
    resolver: Resolver,
    first: Option<RunFolder>,
    has_repeated: bool,
    /// The hash of the standard output of the first run that was not shown.
    output: Option<u64>,
    /// The endings of hidden runs whose last words have been told.
    quoted: Vec<Option<Exit>>,
}

impl<'a, 'o> Series<'a, 'o> {
    pub(crate) fn new(
        options: &'a Options,
        workspace: &'a mut Workspace<'o>,
        resolver: Resolver,
        replay: Option<Replay>,
    ) -> Self {
        Series {
            options,
            workspace,
            replay,
            precautions: None,
            resolver,
            first: None,
            has_repeated: false,
            output: None,
            quoted: Vec::new(),
        }
    }

    /// Times the run that the user sees, and tells why no other should follow unasked.
    pub(crate) fn begin(&mut self) -> Result<(Recorded, Option<Harm>)> {
        self.prepare()?;
        self.precautions = (self.options.may_repeat() && !self.options.has_consent()).then(|| {
            let (command, workspace) = (&self.options.subject.command, &self.workspace);
            Precautions::take(command, workspace.folder(), workspace.output())
        });
        let shield = Shield::raise();
        let (recorded, outcome, _) = self.record(Step::Time, None)?;
        let recorded = recorded?;
        self.workspace.recorded();
        drop(shield);
        let harm = self.harm(&recorded, outcome.leftover);
        self.first = Some(recorded.folder.clone());
        self.workspace
            .resolve(&mut self.resolver, &recorded.folder)?;
        Ok((recorded, harm))
    }

    /// Makes the runs that should follow the first, and tells whether there were any.
    pub(crate) fn go_on(&mut self, first: &Recorded, harm: Option<Harm>) -> bool {
        let situation = Situation::after(first, self.resolver.profile(), self.options);
        let steps = self.plan(first, harm, &situation).unwrap_or_else(|reason| {
            self.workspace.observer.notice(reason);
            Vec::new()
        });
        if let Err(reason) = self.repeat_all(&steps, &situation, first.end.exit) {
            self.workspace.observer.notice(reason);
        }
        self.has_repeated
    }

    /// The error says why there are no further runs.
    fn plan(
        &self,
        first: &Recorded,
        harm: Option<Harm>,
        situation: &Situation,
    ) -> Result<Vec<Step>, Notice> {
        let (options, exit) = (self.options, first.end.exit);
        let stops = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGKILL];
        let was_stopped = stops.iter().any(|&it| exit == Exit::Signal(it as u8));
        if first.end.interrupted || (was_stopped && options.runs.is_none()) {
            return Ok(Vec::new());
        }
        if let Some(obstacle) = self.obstacle(exit) {
            return Err(Notice::CannotRepeat(obstacle));
        }
        self.refuse(harm)?;
        let on_gpu = situation.kernels_s.is_some();
        if options.calibrate && !on_gpu {
            self.workspace.observer.notice(Notice::NothingToCalibrate);
        }
        let plan = situation.plan();
        if let Some(projected_s) = plan.too_long_s {
            self.workspace.observer.notice(Notice::TooLong {
                projected_s,
                on_gpu,
                command: options.subject.command_line(),
            });
        }
        Ok(plan.steps)
    }

    /// Why the program cannot be given the same streams again, if it cannot.
    fn obstacle(&self, exit: Exit) -> Option<&'static str> {
        let mut words = self.options.subject.command.iter();
        // Later runs have a reader that stays, so they would not stop where this one did.
        if exit.status() == Exit::Signal(libc::SIGPIPE as u8).status() {
            Some("the reader of its output stopped early")
        } else if self.options.prepare.is_none() && words.any(|it| is_other_pipe(it.as_ref())) {
            Some("an argument names a pipe, which can be read only once; give it a file")
        } else {
            self.replay.as_ref()?.obstacle()
        }
    }

    fn refuse(&self, harm: Option<Harm>) -> Result<(), Notice> {
        let command = self.options.subject.command_line();
        harm.map_or(Ok(()), |harm| Err(Notice::Harmful { harm, command }))
    }

    /// A failure here costs only the further runs.
    fn repeat_all(
        &mut self,
        steps: &[Step],
        situation: &Situation,
        expected: Exit,
    ) -> Result<(), Notice> {
        let mut timing_runs = 1;
        let recount = situation.recount(steps).map(|step| (step, true));
        let all = steps.iter().map(|&it| (it, false)).chain(recount);
        for (index, (step, is_recount)) in all.enumerate() {
            if interrupt::received().is_some() || (is_recount && !self.wants_recount()) {
                break;
            }
            if step == Step::Time
                && situation.is_optional(timing_runs)
                && !plan::gains_from_timing(self.resolver.profile())
            {
                break;
            }
            (timing_runs, self.has_repeated) =
                (timing_runs + usize::from(step == Step::Time), true);
            self.prepare().map_err(Notice::RepeatFailed)?;
            let later = steps.iter().skip(index + 1);
            self.workspace.observer.progress(Some(Progress::Repeat {
                step,
                timing_runs,
                this_s: situation.projected_s(step),
                later_s: later.map(|&it| situation.projected_s(it)).sum(),
            }));
            let repeat = self.repeat(step, situation.patience(step), expected);
            let (is_whole, harm) = repeat.map_err(Notice::RepeatFailed)?;
            if is_recount && is_whole {
                self.resolver.keep_as_recount();
            }
            self.refuse(harm)?;
            // The report says so. If a timing run ends differently, the rest would too.
            if step == Step::Time && !is_whole {
                break;
            }
        }
        Ok(())
    }

    fn wants_recount(&mut self) -> bool {
        Analysis::new(self.resolver.profile(), &Selection::default())
            .cpu
            .wants_recount()
    }

    /// Runs the program again out of sight, and adds that run to the profile unless cyclemap ended
    /// it. Tells whether it ended as `expected`, and why no other should follow.
    fn repeat(
        &mut self,
        step: Step,
        patience: Patience,
        expected: Exit,
    ) -> Result<(bool, Option<Harm>)> {
        let shield = Shield::raise();
        let (recorded, outcome, hidden) = self.record(step, Some(patience))?;
        if let Some(cut) = outcome.cut {
            let _ = recorded.map(|it| std::fs::remove_dir_all(it.folder.path()));
            self.roll_back(true)?;
            match cut {
                Cut::Guarded(harm) => return Ok((false, Some(harm))),
                Cut::Hung { after } => {
                    self.resolver.warn(hung(step, after));
                    self.quote(step, None, &hidden);
                }
                Cut::Interrupted => {}
            }
            return Ok((false, None));
        }
        self.workspace.recorded();
        drop(shield);
        // Before the files are put back, since the run may have built the code that it ran.
        let added = recorded.and_then(|it| self.resolver.add(&it.folder).map(|_| it));
        let is_whole = added.as_ref().is_ok_and(|it| it.end.exit == expected);
        self.roll_back(!is_whole || outcome.leftover.is_some())?;
        let (recorded, hash) = (added?, hidden.output.hash());
        if !is_whole {
            self.quote(step, Some(recorded.end.exit), &hidden);
        } else if *self.output.get_or_insert(hash) != hash {
            let message = "The program's output differed between runs. That is harmless if it \
                           prints times or addresses, and not if it did other work.";
            self.resolver.warn(Warning::new(OUTPUT_DIFFERS, message));
        }
        Ok((is_whole, self.harm(&recorded, outcome.leftover)))
    }

    fn record(
        &mut self,
        step: Step,
        patience: Option<Patience>,
    ) -> Result<(Result<Recorded>, Outcome, Hidden)> {
        let precautions = self.precautions.as_ref();
        let supervisor = Supervisor {
            patience,
            journal: patience.and(precautions).and_then(Precautions::journal),
            minds_leftovers: precautions.is_some(),
        };
        let (parent, first) = (self.workspace.folder(), self.first.as_ref());
        let subject = &self.options.subject;
        let record = |streams| match patience.is_some() || precautions.is_some() {
            true => supervisor.run(|hook| subject.record(step, parent, first, streams, Some(hook))),
            false => {
                let recorded = subject.record(step, parent, first, streams, None);
                Ok((recorded, Outcome::default()))
            }
        };
        let (supervised, hidden) = match &mut self.replay {
            Some(replay) => replay
                .run(record)
                .context("cannot set up the program's standard streams")?,
            None => (record(Streams::default()), Hidden::default()),
        };
        let (recorded, outcome) = supervised.context("cannot supervise the program")?;
        Ok((recorded, outcome, hidden))
    }

    fn harm(&self, recorded: &Recorded, leftover: Option<String>) -> Option<Harm> {
        self.precautions.as_ref()?.harm(recorded.end.exit, leftover)
    }

    fn roll_back(&self, was_cut_short: bool) -> Result<()> {
        let precautions = self.precautions.as_ref();
        let rolled_back = precautions.map_or(Ok(()), |it| it.roll_back(was_cut_short));
        // The folder has the copies.
        rolled_back.inspect_err(|_| self.workspace.keep())
    }

    /// Runs that ended alike are quoted once.
    fn quote(&mut self, step: Step, exit: Option<Exit>, hidden: &Hidden) {
        let (pass, lines) = (step.pass(), hidden.error().last_lines(TAIL_LINES));
        if !lines.is_empty() && !self.quoted.contains(&exit) {
            self.quoted.push(exit);
            (self.workspace.observer).notice(Notice::LastWords { pass, exit, lines });
        }
    }

    fn prepare(&self) -> Result<()> {
        let Some(script) = &self.options.prepare else {
            return Ok(());
        };
        self.workspace.observer.progress(None);
        let mut shell = Command::new("/bin/sh");
        shell.arg("-c").arg(script).stdin(Stdio::null());
        // Standard output is the program's.
        shell.stdout(io::stderr().as_fd().try_clone_to_owned()?);
        let status = shell.status().context("cannot run /bin/sh for --prepare")?;
        ensure!(
            status.success(),
            "the --prepare command failed ({status}); try it by itself"
        );
        Ok(())
    }

    pub(crate) fn into_profile(self) -> Profile {
        self.workspace.observer.progress(Some(Progress::Describing));
        self.resolver.into_profile()
    }

    pub(crate) fn save(&mut self) -> Result<PathBuf> {
        self.workspace.save(self.resolver.profile())
    }
}

fn hung(step: Step, after: Duration) -> Warning {
    let advice = match step {
        Step::Time => {
            "If the program waits for something that the first run used up, restore that with \
             --prepare CMD."
        }
        Step::Count(_) | Step::CountEither | Step::Calibrate => {
            "Counting changes the program's pace, which may be the cause. --once does without it, \
             and `cyclemap record --pass count` waits for as long as it takes."
        }
    };
    let (pass, after) = (step.pass().name(), after.as_nanos() as f64);
    let after = Unit::Auto.duration(after);
    let message = format!(
        "A {pass} run seemed to hang, so it was ended after {after} and is left out. {advice}"
    );
    Warning::new("run-hung", message)
}
