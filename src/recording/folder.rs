//! One run's folder.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::frames::{EXTENSION, FrameError, FrameReader, FrameWriter, Stream};
use super::run::{RunFrame, RunStart};
use super::v1::Upgrade;
use crate::warning::Warning;

#[derive(Clone, Debug)]
pub struct RunFolder {
    path: PathBuf,
}

impl RunFolder {
    /// Makes the run's folder inside `parent`, and writes its first frame.
    pub(crate) fn create(parent: &Path, start: &RunStart) -> Result<(Self, FrameWriter<RunFrame>)> {
        let name = format!("{}-{:016x}", start.pass.name(), start.id.0);
        let create = || -> std::io::Result<_> {
            std::fs::create_dir_all(parent)?;
            // Absolute, since collectors write from inside programs that change directory.
            let path = std::path::absolute(parent.join(name))?;
            std::fs::create_dir(&path)?;
            let mut writer = FrameWriter::create(&path)?;
            writer.write(&RunFrame::Start(start.clone()))?;
            Ok((RunFolder { path }, writer))
        };
        create().with_context(|| {
            let parent = parent.display();
            format!("cannot record in {parent}; name a writable place with -o")
        })
    }

    /// The runs in `folder`, at any depth up to four, sorted by path.
    pub fn find(folder: &Path) -> Result<Vec<Self>> {
        let mut found = Vec::new();
        Self::search(folder, 4, &mut found)?;
        Ok(found)
    }

    fn search(path: &Path, depth: u32, found: &mut Vec<Self>) -> Result<()> {
        let folder = RunFolder {
            path: path.to_owned(),
        };
        if !folder.files::<RunFrame>()?.is_empty() {
            found.push(folder);
        } else if depth > 0 {
            for entry in folder.entries()?.iter().filter(|entry| entry.is_dir()) {
                Self::search(entry, depth - 1, found)?;
            }
        }
        Ok(())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What was run, unless the recording stops before it says so.
    pub fn start(&self) -> Option<RunStart> {
        let path = self.files::<RunFrame>().ok()?.pop()?;
        match FrameReader::open(&path).ok()?.next()? {
            Ok(RunFrame::Start(start)) => Some(start),
            _ => None,
        }
    }

    /// Everything in the folder, sorted.
    pub(crate) fn entries(&self) -> Result<Vec<PathBuf>> {
        let list = || -> std::io::Result<Vec<_>> {
            let entries = std::fs::read_dir(&self.path)?;
            entries.map(|entry| Ok(entry?.path())).collect()
        };
        let mut paths = list().with_context(|| format!("cannot list {}", self.path.display()))?;
        paths.sort();
        Ok(paths)
    }

    /// The files of one stream, one for each process that wrote it.
    pub(crate) fn files<F: Stream>(&self) -> Result<Vec<PathBuf>> {
        let mut paths = self.entries()?;
        paths.retain(|path| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let mut parts = name.split('.');
            parts.next() == Some(F::NAME) && parts.next_back() == Some(EXTENSION) && path.is_file()
        });
        Ok(paths)
    }

    /// Hands every whole frame of a stream to `visit`, file by file, with the file's index.
    /// A file that is cut short or damaged gives its good frames and a warning.
    pub fn read<F: Upgrade>(
        &self,
        warnings: &mut Vec<Warning>,
        mut visit: impl FnMut(usize, F),
    ) -> Result<()> {
        for (index, path) in self.files::<F>()?.iter().enumerate() {
            let (code, error) = match read_file(path, |frame| visit(index, frame)) {
                Ok(()) => continue,
                Err(
                    error @ (FrameError::Io(_) | FrameError::Newer(_) | FrameError::Payload(_)),
                ) => {
                    bail!("cannot read {}: {error}", path.display())
                }
                Err(error @ FrameError::Truncated) => ("recording-truncated", error),
                Err(error) => ("recording-damaged", error),
            };
            let name = path.file_name().unwrap_or_default().display();
            let message = format!(
                "Only the first part of the recording {name} is used, because {error}. \
                 Record again for complete figures."
            );
            warnings.push(Warning::new(code, message));
        }
        Ok(())
    }
}

struct Metered(File);

impl Read for Metered {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.0
            .read(bytes)
            .inspect(|&length| crate::meter::advance(length))
    }
}

fn read_file<F: Upgrade>(path: &Path, mut visit: impl FnMut(F)) -> Result<(), FrameError> {
    let mut frames = FrameReader::new(BufReader::new(Metered(File::open(path)?)))?;
    if frames.version > 1 {
        return frames.try_for_each(|frame| frame.map(&mut visit));
    }
    let mut upgrade = F::upgrader();
    while let Some(upgraded) = frames.next_with(&mut upgrade) {
        upgraded?.into_iter().for_each(&mut visit);
    }
    Ok(())
}
