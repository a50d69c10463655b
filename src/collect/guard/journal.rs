//! Judges what a repeat is about to do to a file, and undoes what it has allowed.
//!
//! A file from before the first run must not change. One that was made since may be replaced: it
//! is copied first and put back afterwards, so that the user keeps the output of the run that they
//! saw. It may not be updated, since putting it back would undo other processes' updates too.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, lchown, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};

use super::calls::{Action, Change};
use crate::collect::effects::{Disposable, Harm, Stamp, Verb};

/// The most bytes that the copies may take.
const COPY_LIMIT: u64 = 1 << 30;

pub(crate) struct Journal {
    /// When the first run began.
    began: SystemTime,
    /// Some paths that were there by then, whatever has been put in their place since.
    older: HashSet<PathBuf>,
    disposable: Disposable,
    /// Holds the copies.
    folder: PathBuf,
    copied_bytes: u64,
    /// By the original's path, with its stamp when it last matched. They serve every repeat.
    copies: HashMap<PathBuf, (PathBuf, Stamp)>,
    /// What was at each path that this repeat has touched.
    before: HashMap<PathBuf, Option<Entry>>,
    /// Older files that this repeat has open for writing, though it may only read them.
    opened: HashMap<PathBuf, Stamp>,
}

struct Entry {
    metadata: Metadata,
    link_target: Option<PathBuf>,
}

impl Journal {
    /// To be made just before the first run.
    pub(crate) fn new(older: HashSet<PathBuf>, disposable: Disposable, folder: PathBuf) -> Self {
        Journal {
            began: SystemTime::now(),
            older,
            disposable,
            folder,
            copied_bytes: 0,
            copies: HashMap::new(),
            before: HashMap::new(),
            opened: HashMap::new(),
        }
    }

    pub(super) fn admit(&mut self, Change { action, path }: &Change) -> Result<(), Harm> {
        let (verb, creates) = match *action {
            Action::Create | Action::MoveOnto => (Verb::Change, true),
            Action::Open { creates }
            | Action::Append { creates }
            | Action::Truncate { creates } => (Verb::Change, creates),
            Action::Remove => (Verb::Remove, false),
            Action::MoveAway => (Verb::Rename, false),
        };
        let writes = action.writes();
        let updates = matches!(action, Action::Open { .. } | Action::Append { .. });
        let refusal = || Err(Harm::Prevented(verb, path.clone()));
        let found = fs::symlink_metadata(path);
        let kind = found.as_ref().ok().map(Metadata::file_type);
        if kind.is_some_and(|kind| kind.is_block_device()) {
            return refusal();
        } else if self.disposable.holds(path) || self.is_of_this_repeat(path) {
            return Ok(());
        }
        let Ok(metadata) = found else {
            if creates {
                self.before.entry(path.clone()).or_insert(None);
            }
            return Ok(());
        };
        let has_content = metadata.is_file() || metadata.is_dir() || metadata.is_symlink();
        let is_full =
            || metadata.is_dir() && fs::read_dir(path).is_ok_and(|mut it| it.next().is_some());
        let fails = *action == Action::Create || (*action == Action::Remove && is_full());
        if fails || !has_content || (writes && !metadata.is_file()) {
            return Ok(());
        }
        if *action == Action::MoveAway && metadata.is_dir() {
            return refusal();
        } else if self.before.contains_key(path) {
            return Ok(());
        } else if self.is_new(path, &metadata) && !updates {
            let kept = self.keep(path, metadata);
            return kept.map_err(|_| Harm::NoCopy(path.clone()));
        }
        let was_only_read = matches!(action, Action::Open { .. }) && !self.is_touched(&metadata);
        let is_lock = writes && metadata.len() == 0;
        if !was_only_read && !is_lock {
            return refusal();
        }
        let stamp = Stamp::of(&metadata);
        self.opened.entry(path.clone()).or_insert(stamp);
        Ok(())
    }

    fn is_new(&self, path: &Path, metadata: &Metadata) -> bool {
        !self.older.contains(path) && metadata.created().is_ok_and(|born| born >= self.began)
    }

    fn is_of_this_repeat(&self, path: &Path) -> bool {
        let was_absent = |path| matches!(self.before.get(path), Some(None));
        path.ancestors().any(was_absent)
    }

    fn is_touched(&self, metadata: &Metadata) -> bool {
        let since_epoch = Duration::new(metadata.ctime() as u64, metadata.ctime_nsec() as u32);
        let changed = SystemTime::UNIX_EPOCH.checked_add(since_epoch);
        changed.is_some_and(|changed| changed >= self.began)
    }

    fn keep(&mut self, path: &Path, metadata: Metadata) -> io::Result<()> {
        // A copy would part it from its other names, or lend it cyclemap's own rights.
        let has_rights = metadata.mode() & (libc::S_ISUID | libc::S_ISGID) != 0;
        if metadata.is_file() && (metadata.nlink() > 1 || has_rights) {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let stamp = Stamp::of(&metadata);
        let known = self.copies.get(path);
        if metadata.is_file() && known.is_none_or(|known| known.1 != stamp) {
            self.copied_bytes += metadata.len();
            if self.copied_bytes > COPY_LIMIT {
                return Err(io::ErrorKind::FileTooLarge.into());
            }
            let copy = tempfile::NamedTempFile::with_prefix_in("copy-", &self.folder)?;
            let copy = copy.keep()?.1;
            fs::copy(path, &copy)?;
            self.copies.insert(path.to_owned(), (copy, stamp));
        }
        let entry = Entry {
            link_target: fs::read_link(path).ok(),
            metadata,
        };
        self.before.insert(path.to_owned(), Some(entry));
        Ok(())
    }

    /// An older file that the repeat opened and, unlike the first run, did change.
    pub(crate) fn harm(&mut self) -> Option<Harm> {
        let mut opened = self.opened.drain();
        let changed = opened.find(|(path, stamp)| {
            !Stamp::at(path).is_some_and(|now| now == *stamp || now.length + stamp.length == 0)
        });
        changed.map(|(path, _)| Harm::Changed(path))
    }

    /// Leaves the files as the repeat found them. A whole repeat that only made new ones keeps them.
    pub(crate) fn roll_back(&mut self, was_cut_short: bool) -> Result<()> {
        let mut entries = Vec::from_iter(self.before.drain());
        entries.retain(|(path, entry)| {
            let now = fs::symlink_metadata(path).ok();
            now.as_ref().map(Stamp::of) != entry.as_ref().map(|it| Stamp::of(&it.metadata))
        });
        if !was_cut_short && entries.iter().all(|(_, entry)| entry.is_none()) {
            return Ok(());
        }
        // Folders come before what they hold.
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        let mut outcome = Ok(());
        for (path, entry) in entries {
            let restored = self.restore(&path, entry).with_context(|| {
                let copy = self.copies.get(&path).map(|copy| copy.0.display());
                let copy = copy.map(|copy| format!(" from its copy {copy}"));
                let (path, copy) = (path.display(), copy.unwrap_or_default());
                format!("a repeat changed {path}, and it cannot be put back{copy}")
            });
            outcome = outcome.and(restored);
        }
        outcome
    }

    fn restore(&mut self, path: &Path, entry: Option<Entry>) -> io::Result<()> {
        let was_folder = entry.as_ref().is_some_and(|it| it.metadata.is_dir());
        match fs::symlink_metadata(path) {
            Ok(now) if now.is_dir() && was_folder => return Ok(()),
            Ok(now) if now.is_dir() => fs::remove_dir_all(path)?,
            // Not written over, since it may by now be a link to another file.
            Ok(_) => fs::remove_file(path)?,
            Err(_) => {}
        }
        let Some(entry) = entry else { return Ok(()) };
        if let Some(target) = entry.link_target {
            symlink(target, path)?;
        } else if was_folder {
            fs::create_dir(path)?;
            fs::set_permissions(path, entry.metadata.permissions())?;
        } else if let Some((copy, stamp)) = self.copies.get_mut(path) {
            fs::copy(copy, path)?;
            let file = File::open(path)?;
            file.set_modified(entry.metadata.modified()?)?;
            *stamp = Stamp::of(&file.metadata()?);
        }
        // Whoever may not give a file away could not have done so in the first run either.
        let _ = lchown(path, Some(entry.metadata.uid()), Some(entry.metadata.gid()));
        Ok(())
    }
}
