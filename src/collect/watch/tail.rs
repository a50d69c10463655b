//! Reads a recording while it is being written.
//!
//! The live view reads the same files as the profile does. So a slow terminal or pipe holds up
//! neither the program nor the counters, and nothing piles up in memory.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::path::{Path, PathBuf};

use crate::recording::RunFolder;
use crate::recording::frames::{FrameError, FrameReader};
use crate::recording::watch::WatchFrame;
use crate::units::Nanos;

pub(crate) struct Tail {
    folder: RunFolder,
    /// The start of the run.
    pub origin: Nanos,
    /// Each file's number, and where its next frame starts once that is known.
    files: BTreeMap<PathBuf, (usize, Option<u64>)>,
}

impl Tail {
    /// The tail of the run inside `parent`, once it has begun.
    pub(crate) fn find(parent: &Path) -> Option<Tail> {
        let folder = RunFolder::find(parent).ok()?.pop()?;
        let start = folder.start()?;
        Some(Tail {
            folder,
            origin: start.started_monotonic,
            files: BTreeMap::new(),
        })
    }

    /// Hands over the frames written since the last call, each with its file's number. A frame
    /// that is only partly there waits for the next call.
    pub(crate) fn poll(&mut self, mut visit: impl FnMut(usize, WatchFrame)) {
        for path in self.folder.files::<WatchFrame>().unwrap_or_default() {
            let next = self.files.len();
            let (number, offset) = self.files.entry(path.clone()).or_insert((next, None));
            let _ = read_on(&path, offset, |frame| visit(*number, frame));
        }
    }
}

fn read_on(
    path: &Path,
    offset: &mut Option<u64>,
    mut visit: impl FnMut(WatchFrame),
) -> Result<(), FrameError> {
    let mut file = &File::open(path)?;
    // A writer that is faster than the view must not keep the other files waiting.
    let length = file.metadata()?.len();
    let frames = FrameReader::new(file)?;
    if let Some(offset) = *offset {
        file.seek(SeekFrom::Start(offset))?;
    }
    for frame in frames {
        visit(frame?);
        if *offset.insert(file.stream_position()?) >= length {
            break;
        }
    }
    Ok(())
}
