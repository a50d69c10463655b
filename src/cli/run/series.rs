//! The runs of one `cyclemap run`, and the profile that grows from them.

use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::Args;
use super::precautions::Precautions;
use crate::cli::passes::Step;
use crate::cli::workspace::Workspace;
use crate::collect::effects::Harm;
use crate::collect::interrupt::Shield;
use crate::collect::launch::Streams;
use crate::collect::record::Recorded;
use crate::collect::replay::{Hidden, Replay, is_other_pipe};
use crate::collect::supervisor::{Cut, Outcome, Patience, Supervisor};
use crate::profile::{Exit, Profile};
use crate::recording::RunFolder;
use crate::resolve::Resolver;
use crate::views::format::Unit;
use crate::warning::{OUTPUT_DIFFERS, Warning};

const TAIL_LINES: usize = 10;

pub struct Series<'a> {
    args: &'a Args,
    workspace: Workspace,
    /// `None` when there is only one run.
    replay: Option<Replay>,
    /// `None` then too, and when the user has asked for the repeats.
    precautions: Option<Precautions>,
    resolver: Resolver,
    first: Option<RunFolder>,
    /// The hash of the standard output of the first run that was not shown.
    output: Option<u64>,
}

/// How a hidden run went.
pub struct Repeat {
    /// `None` if cyclemap ended it, and so left it out of the profile.
    pub exit: Option<Exit>,
    pub harm: Option<Harm>,
    /// The end of its standard error, if it did not end as the first run did.
    pub last_words: Vec<String>,
}

impl<'a> Series<'a> {
    pub fn new(args: &'a Args) -> Result<Self> {
        let workspace = Workspace::saving_to("run", &args.output)?;
        let replay = args.may_repeat().then(Replay::of_standard_input);
        let replay = replay.transpose();
        Ok(Series {
            args,
            workspace,
            replay: replay.context("cannot examine standard input")?,
            precautions: None,
            resolver: args.sources.resolver(),
            first: None,
            output: None,
        })
    }

    /// Why the program cannot be given its input again, if it cannot.
    pub fn obstacle(&self) -> Option<&'static str> {
        let names_pipe = self
            .args
            .subject
            .command
            .iter()
            .any(|it| is_other_pipe(it.as_ref()));
        if names_pipe && self.args.prepare.is_none() {
            return Some("an argument names a pipe, which can be read only once; give it a file");
        }
        self.replay.as_ref()?.obstacle()
    }

    /// Times the run that the user sees, and tells why no other should follow unasked.
    pub fn begin(&mut self) -> Result<(Recorded, Option<Harm>)> {
        self.prepare()?;
        self.precautions = (self.args.may_repeat() && !self.args.has_consent()).then(|| {
            let (command, workspace) = (&self.args.subject.command, &self.workspace);
            Precautions::take(command, workspace.folder(), workspace.output())
        });
        let shield = Shield::raise();
        let (recorded, outcome, _) = self.record(Step::Time, None)?;
        let recorded = recorded?;
        self.workspace.recorded();
        drop(shield);
        let harm = self.harm(&recorded, outcome.leftover);
        self.first = Some(recorded.folder.clone());
        self.resolver.add(&recorded.folder)?;
        Ok((recorded, harm))
    }

    /// Runs the program again out of sight, and adds that run to the profile.
    pub fn repeat(&mut self, step: Step, patience: Patience, expected: Exit) -> Result<Repeat> {
        self.prepare()?;
        let shield = Shield::raise();
        let (recorded, outcome, hidden) = self.record(step, Some(patience))?;
        if let Some(cut) = outcome.cut {
            if let Ok(recorded) = recorded {
                let _ = std::fs::remove_dir_all(recorded.folder.path());
            }
            self.roll_back(true)?;
            return Ok(self.cut_short(step, cut, &hidden));
        }
        self.workspace.recorded();
        drop(shield);
        // Before the files are put back, since the run may have built the code that it ran.
        let added = recorded.and_then(|it| self.resolver.add(&it.folder).map(|_| it));
        let is_whole = |it: &Recorded| it.end.exit == expected;
        self.roll_back(!added.as_ref().is_ok_and(is_whole) || outcome.leftover.is_some())?;
        let recorded = added?;
        let mut last_words = Vec::new();
        if is_whole(&recorded) {
            self.compare_output(hidden.output.hash());
        } else {
            last_words = hidden.error().last_lines(TAIL_LINES);
        }
        Ok(Repeat {
            exit: Some(recorded.end.exit),
            harm: self.harm(&recorded, outcome.leftover),
            last_words,
        })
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
        let subject = &self.args.subject;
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

    fn cut_short(&mut self, step: Step, cut: Cut, hidden: &Hidden) -> Repeat {
        let (mut harm, mut last_words) = (None, Vec::new());
        match cut {
            Cut::Hung { after } => {
                self.resolver.warn(hung(step, after));
                last_words = hidden.error().last_lines(TAIL_LINES);
            }
            Cut::Guarded(prevented) => harm = Some(prevented),
            Cut::Interrupted => {}
        }
        Repeat {
            exit: None,
            harm,
            last_words,
        }
    }

    fn compare_output(&mut self, hash: u64) {
        if *self.output.get_or_insert(hash) != hash {
            self.resolver.warn(Warning::new(
                OUTPUT_DIFFERS,
                "The program's output differed between runs. That is harmless if it prints times \
                 or addresses, and not if it did other work.",
            ));
        }
    }

    fn prepare(&self) -> Result<()> {
        let Some(script) = &self.args.prepare else {
            return Ok(());
        };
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

    pub fn profile(&mut self) -> &Profile {
        self.resolver.profile()
    }

    /// Gives the profile's path. Freeing a large one takes a while, and the user need not wait.
    pub fn close(self) -> PathBuf {
        let resolver = self.resolver;
        let _ = std::thread::Builder::new().spawn(move || drop(resolver));
        self.workspace.output()
    }

    pub fn save(&mut self) -> Result<()> {
        self.workspace.save(self.resolver.profile())
    }
}

fn hung(step: Step, after: Duration) -> Warning {
    let advice = match step {
        Step::Time => {
            "If the program waits for something that the first run used up, restore that with \
             --prepare CMD."
        }
        Step::Count(_) | Step::Calibrate => {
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
