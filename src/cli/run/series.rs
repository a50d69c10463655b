//! The runs of one `cyclemap run`, and the profile that grows from them.

use std::io;
use std::os::fd::AsFd;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::Args;
use crate::cli::passes::Step;
use crate::collect::launch::Streams;
use crate::collect::record::Recorded;
use crate::collect::replay::{Replay, is_other_pipe};
use crate::profile::{Profile, store};
use crate::recording::RunFolder;
use crate::resolve::Resolver;
use crate::warning::Warning;

pub struct Series<'a> {
    args: &'a Args,
    /// Away from the working folder, which the program may list.
    recordings: tempfile::TempDir,
    /// `None` when there is only one run.
    replay: Option<Replay>,
    resolver: Resolver,
    first: Option<RunFolder>,
    /// The hash of the standard output of the first run that was not shown.
    output: Option<u64>,
    saved: bool,
}

impl<'a> Series<'a> {
    pub fn new(args: &'a Args) -> Result<Self> {
        let recordings = tempfile::Builder::new().prefix("cyclemap-run-").tempdir();
        let replay = args
            .may_repeat()
            .then(Replay::of_standard_input)
            .transpose();
        Ok(Series {
            args,
            recordings: recordings.context("cannot make a folder to record in; set TMPDIR")?,
            replay: replay.context("cannot examine standard input")?,
            resolver: args.sources.resolver(),
            first: None,
            output: None,
            saved: false,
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

    /// Runs the program once more, and adds that run to the profile.
    pub fn run(&mut self, step: Step) -> Result<Recorded> {
        self.prepare()?;
        let (parent, first) = (self.recordings.path(), self.first.as_ref());
        let record = |streams| self.args.subject.record(step, parent, first, streams);
        let (recorded, output) = match &mut self.replay {
            Some(replay) => replay.run(record).context("cannot replay standard input")?,
            None => (record(Streams::default()), None),
        };
        let recorded = recorded?;
        self.first.get_or_insert_with(|| recorded.folder.clone());
        self.resolver.add(&recorded.folder)?;
        self.output = self.output.or(output);
        if output != self.output && !recorded.end.interrupted {
            self.resolver.warn(Warning::new(
                "output-differs",
                "The program's output differed between runs. That is harmless if it prints times \
                 or addresses, and not if it did other work.",
            ));
        }
        Ok(recorded)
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

    /// Freeing a large profile takes a while, and the user need not wait for that.
    pub fn close(self) {
        let resolver = self.resolver;
        let _ = std::thread::Builder::new().spawn(move || drop(resolver));
    }

    /// Writes the profile. If that fails, the recordings stay for `cyclemap merge`.
    pub fn save(&mut self) -> Result<()> {
        let write = if self.saved {
            store::update
        } else {
            store::save
        };
        let written = write(self.resolver.profile(), &self.args.output);
        self.saved |= written.is_ok();
        self.recordings.disable_cleanup(written.is_err());
        written.map_err(|error| {
            let recordings = self.recordings.path().display();
            anyhow::anyhow!("{error:#}. Nothing is lost: run `cyclemap merge {recordings} -o FILE`")
        })
    }
}
