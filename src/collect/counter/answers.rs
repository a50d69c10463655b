//! Tells counted processes which code `--within` matches, as `layout::within` describes.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, anyhow};
use rustix::fs::{CWD, Mode, mkfifoat};

use crate::recording::RunFolder;
use crate::recording::counts::layout::within::{FOLDER, QUESTIONS};
use crate::units::FileOffset;

/// Gives the matching functions of a file, sorted.
pub(crate) type Finder = Box<dyn Fn(&Path) -> Vec<Range<FileOffset>> + Send>;

pub(super) struct Answers {
    folder: PathBuf,
    /// The only end that reads, so that those who wait notice when nobody will answer.
    questions: Option<(File, Finder)>,
    worker: Option<JoinHandle<Result<()>>>,
}

impl Answers {
    pub(super) fn prepare(run: &RunFolder, finder: Finder) -> Result<Self> {
        let folder = run.path().join(FOLDER);
        let open = || -> std::io::Result<_> {
            fs::create_dir(&folder)?;
            mkfifoat(CWD, folder.join(QUESTIONS), Mode::from(0o666))?;
            (File::options().read(true).write(true)).open(folder.join(QUESTIONS))
        };
        let pipe = open().with_context(|| {
            let folder = folder.display();
            format!("--within cannot make a named pipe in {folder}; record on another file system")
        })?;
        Ok(Answers {
            folder,
            questions: Some((pipe, finder)),
            worker: None,
        })
    }

    pub(super) fn start(&mut self) -> Result<()> {
        let (pipe, finder) = self.questions.take().context("it has started before")?;
        let folder = self.folder.clone();
        let worker = thread::Builder::new().spawn(move || answer_all(pipe, &folder, &finder));
        self.worker = Some(worker.context("cannot start a thread")?);
        Ok(())
    }

    /// The folder stays, so that a process that outlives the program still knows of the pattern.
    pub(super) fn finish(self) -> Result<()> {
        let Some(worker) = self.worker else {
            return Ok(());
        };
        let mut options = File::options();
        let pipe = (options.read(true).write(true)).open(self.folder.join(QUESTIONS));
        pipe?.write_all(&[0])?;
        let answered = worker.join().map_err(|_| anyhow!("reading symbols failed"));
        for entry in fs::read_dir(&self.folder)? {
            fs::remove_file(entry?.path())?;
        }
        answered?.context("cannot tell the counter what --within matches")
    }
}

/// An empty question ends it.
fn answer_all(pipe: File, folder: &Path, finder: &Finder) -> Result<()> {
    for question in BufReader::new(pipe).split(0) {
        let question = question?;
        let Some(slash) = question.iter().position(|&byte| byte == b'/') else {
            break;
        };
        let (name, path) = question.split_at(slash);
        let answer = folder.join(OsStr::from_bytes(name));
        if !answer.exists() {
            let functions = finder(OsStr::from_bytes(path).as_ref()).into_iter();
            let offsets = functions.flat_map(|it| [it.start.0, it.end.0]);
            let draft = answer.with_extension("draft");
            fs::write(&draft, Vec::from_iter(offsets.flat_map(u64::to_le_bytes)))?;
            fs::rename(draft, answer)?;
        }
    }
    Ok(())
}
