//! A command's temporary folder. It is locked while the command lives, so that a later one can tell
//! what a killed one has left.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, flock};

/// In a folder that the user has been told of, and that so must stay.
const KEPT: &str = "kept";

pub(crate) struct Scratch {
    path: PathBuf,
    _lock: File,
}

fn prefix(command: &str) -> String {
    format!("cyclemap-{command}-")
}

impl Scratch {
    /// Makes `$TMPDIR/cyclemap-COMMAND-*`, away from the working folder, which a program may list.
    pub(crate) fn new(command: &str) -> io::Result<Self> {
        loop {
            let folder = tempfile::Builder::new()
                .prefix(&prefix(command))
                .permissions(fs::Permissions::from_mode(0o700))
                .tempdir_in(std::env::temp_dir())?;
            let path = folder.keep();
            // Until it is locked, another command may clear it.
            match File::open(&path) {
                Ok(file) => {
                    let _ = flock(&file, FlockOperation::LockShared);
                    if path.exists() {
                        return Ok(Scratch { path, _lock: file });
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// From now on, only the user removes it.
    pub(crate) fn keep(&self) {
        let _ = File::create(self.path.join(KEPT));
    }

    /// Removes it, unless it is kept.
    pub(crate) fn remove(&self) {
        // Another thread may still be adding a file.
        (0..3).any(|_| remove(&self.path).is_ok());
    }

    /// Removes the folders of this user's commands of that name that were killed.
    pub(crate) fn clear_abandoned(command: &str) {
        let (user, prefix) = (rustix::process::geteuid().as_raw(), prefix(command));
        let entries = fs::read_dir(std::env::temp_dir()).into_iter().flatten();
        for entry in entries.flatten() {
            let name = entry.file_name();
            let random = name.to_str().and_then(|it| it.strip_prefix(&prefix));
            let is_ours = |it: fs::Metadata| it.uid() == user && it.mode() == libc::S_IFDIR | 0o700;
            if random.is_some_and(|it| it.len() == 6)
                && entry.metadata().is_ok_and(is_ours)
                && let Ok(folder) = File::open(entry.path())
                && flock(&folder, FlockOperation::NonBlockingLockExclusive).is_ok()
            {
                let _ = remove(&entry.path());
            }
        }
    }
}

fn remove(folder: &Path) -> io::Result<()> {
    match folder.join(KEPT).exists() {
        true => Ok(()),
        false => fs::remove_dir_all(folder),
    }
}
