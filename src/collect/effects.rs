//! What a run does that a repeat must not do again, and what can be seen of that from outside.
//!
//! The first run is unguarded, so its changes are found by comparing files before and after. That
//! covers only some files, and cannot tell who changed them. The `guard` of later runs can.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use rustix::time::{ClockId, clock_gettime};

use crate::recording::run::Exit;

/// The walk of folders, nearest first, ends at either of these.
const MOST_ENTRIES: usize = 5000;
const LONGEST_WALK: Duration = Duration::from_millis(100);
const SEPARATORS: &[u8] = b" \t\n<>|;&=,:'\"()";

const CACHE_NAMES: [&str; 11] = [
    "__pycache__",
    ".cache",
    ".ccache",
    ".global-cache",
    ".mypy_cache",
    ".nv",
    ".package-cache",
    ".pytest_cache",
    ".ruff_cache",
    ".triton",
    "node-compile-cache",
];
const CACHE_PREFIXES: [&str; 3] = ["torchinductor_", "hsperfdata_", ".cyclemap-"];
const CACHE_VARIABLES: [&str; 4] = [
    "XDG_CACHE_HOME",
    "CUDA_CACHE_PATH",
    "TRITON_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
];

/// A reason not to repeat a program unasked. It completes "the program is not run again, because".
#[derive(Debug, thiserror::Error)]
pub(crate) enum Harm {
    #[error("it changed {}", near(.0))]
    Changed(PathBuf),
    #[error("it removed or renamed {}", near(.0))]
    Gone(PathBuf),
    /// Only where there is no guard.
    #[error("it made {}, which this system gives no way to protect from a repeat", near(.0))]
    Made(PathBuf),
    #[error("a repeat would {} {}, and was ended just before that", .0, near(.1))]
    Prevented(Verb, PathBuf),
    #[error("a repeat would write over {}, which could not be put back as it is", near(.0))]
    NoCopy(PathBuf),
    #[error("it does not let cyclemap see which files it changes")]
    Unreadable,
    /// With the process's name.
    #[error("it left a process running ({0})")]
    LeftRunning(String),
    #[error("it crashed: it {0}")]
    Crashed(Exit),
}

#[derive(Clone, Copy, Debug, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Verb {
    Change,
    Remove,
    Rename,
}

impl Harm {
    /// Completes "a command that …".
    pub(crate) fn remedy(&self) -> &'static str {
        match self {
            Harm::LeftRunning(_) => "ends that process",
            Harm::Crashed(_) => "clears up after it",
            _ => "restores the files",
        }
    }
}

fn near(path: &Path) -> std::path::Display<'_> {
    let here = std::env::current_dir().unwrap_or_default();
    let inside = path.strip_prefix(&here).ok().filter(|_| path != here);
    inside.unwrap_or(path).display()
}

/// Differs when a file has been written or replaced.
#[derive(Clone, Copy, PartialEq)]
pub struct Stamp {
    inode: (u64, u64),
    pub length: u64,
    modified: Option<SystemTime>,
}

impl Stamp {
    pub(crate) fn of(metadata: &Metadata) -> Self {
        Stamp {
            inode: (metadata.dev(), metadata.ino()),
            length: metadata.len(),
            modified: metadata.modified().ok(),
        }
    }

    pub(crate) fn at(path: &Path) -> Option<Self> {
        fs::metadata(path).ok().as_ref().map(Stamp::of)
    }
}

/// Whether the path leads to the kernel or a device, and not to stored data.
pub(crate) fn is_virtual(path: &Path) -> bool {
    let is_under = |folder| path.starts_with(folder);
    ["/dev", "/proc", "/sys"].into_iter().any(is_under) && !is_under("/dev/shm")
}

/// The places where a change loses nothing: caches, and cyclemap's own files.
#[derive(Clone)]
pub(crate) struct Disposable {
    here: PathBuf,
    places: Vec<PathBuf>,
}

impl Disposable {
    pub(crate) fn new(own: impl IntoIterator<Item = PathBuf>) -> Self {
        let here = std::env::current_dir().unwrap_or_default();
        let caches = CACHE_VARIABLES.into_iter().filter_map(std::env::var_os);
        let places = caches.map(PathBuf::from).chain(own);
        let places = places.map(|place| fs::canonicalize(&place).unwrap_or(here.join(place)));
        // Someone who works inside a cache has more there than what can be made again.
        let places = places.filter(|place| !here.starts_with(place)).collect();
        Disposable { here, places }
    }

    pub(crate) fn holds(&self, path: &Path) -> bool {
        let shared = path.iter().zip(&self.here).take_while(|(a, b)| a == b);
        let is_cache = |name: &OsStr| {
            let name = name.to_string_lossy();
            CACHE_NAMES.contains(&&*name) || CACHE_PREFIXES.iter().any(|it| name.starts_with(it))
        };
        is_virtual(path)
            || self.places.iter().any(|place| path.starts_with(place))
            || path.iter().skip(shared.count()).any(is_cache)
    }
}

/// Some files as they were before the first run.
pub(crate) struct Snapshot {
    disposable: Disposable,
    /// Those that the command names or inherits, which are the program's if anything is.
    named: BTreeMap<PathBuf, Option<Stamp>>,
    /// Those in the working folder and in named folders, where others may be at work too.
    nearby: BTreeMap<PathBuf, Stamp>,
    /// The folders whose every entry is in `nearby`.
    listed: Vec<PathBuf>,
    /// cyclemap's standard output and error.
    streams: Vec<(u64, u64)>,
}

impl Snapshot {
    pub(crate) fn take(command: &[OsString], disposable: Disposable) -> Self {
        let stream = |fd| Some(Stamp::at(&descriptor_path(fd))?.inode);
        let mut folders = VecDeque::from([disposable.here.clone()]);
        let mut named = BTreeMap::new();
        let words = words(command).into_iter();
        let paths = words.map(|word| disposable.here.join(word));
        let inherited = inherited_descriptors().into_iter().map(descriptor_path);
        for path in paths.filter(|it| !is_virtual(it)).chain(inherited) {
            match fs::metadata(&path) {
                Ok(found) if found.is_dir() => folders.extend(fs::canonicalize(path)),
                Ok(found) if found.is_file() => drop(named.insert(path, Some(Stamp::of(&found)))),
                Ok(_) => {}
                Err(_) => drop(named.insert(path, None)),
            }
        }
        let mut snapshot = Snapshot {
            disposable,
            named,
            nearby: BTreeMap::new(),
            listed: Vec::new(),
            streams: [1, 2].into_iter().filter_map(stream).collect(),
        };
        snapshot.walk(folders);
        snapshot
    }

    fn walk(&mut self, mut folders: VecDeque<PathBuf>) {
        let (began, mut seen) = (Instant::now(), HashSet::new());
        while let Some(folder) = folders.pop_front() {
            // Files come and go in the likes of `/tmp`, and `/` is more often a division.
            let is_shared = fs::metadata(&folder).is_ok_and(|it| it.mode() & libc::S_ISVTX != 0);
            let is_apart = folder.parent().is_none() || self.disposable.holds(&folder);
            if is_shared || is_apart || !seen.insert(folder.clone()) {
                continue;
            }
            for (path, metadata) in self.entries(&folder) {
                if self.nearby.len() >= MOST_ENTRIES || began.elapsed() > LONGEST_WALK {
                    return;
                }
                folders.extend(metadata.is_dir().then(|| path.clone()));
                self.nearby.insert(path, Stamp::of(&metadata));
            }
            self.listed.push(folder);
        }
    }

    fn entries(&self, folder: &Path) -> impl Iterator<Item = (PathBuf, Metadata)> + use<> {
        let disposable = self.disposable.clone();
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let entries = entries.filter_map(|it| Some((it.path(), it.metadata().ok()?)));
        entries.filter(move |(path, _)| {
            // Another cyclemap may be saving here.
            let name = path.as_os_str().as_bytes();
            let is_profile = name.ends_with(b".cyclemap") || name.ends_with(b".cyclemap.old");
            !is_profile && !disposable.holds(path)
        })
    }

    pub(crate) fn paths(&self) -> HashSet<PathBuf> {
        self.nearby.keys().cloned().collect()
    }

    /// What has been done to the files since. If a repeat will be guarded, whatever may well be
    /// the work of another process is left for the guard to settle.
    pub(crate) fn harm(&self, is_guarded: bool) -> Option<Harm> {
        let changed = |path: &PathBuf, then: &Stamp, now: Stamp| {
            let is_same = now == *then || now.length + then.length == 0;
            (!is_same && !self.streams.contains(&then.inode)).then(|| {
                let shown = fs::canonicalize(path).unwrap_or(path.clone());
                Harm::Changed(shown)
            })
        };
        let of_named = |(path, then): (&PathBuf, &Option<Stamp>)| match (then, Stamp::at(path)) {
            (Some(then), Some(now)) => changed(path, then, now),
            (Some(_), None) => Some(Harm::Gone(path.clone())),
            (None, Some(_)) if !is_guarded => Some(Harm::Made(path.clone())),
            (None, _) => None,
        };
        let of_nearby = |(path, then): (&PathBuf, &Stamp)| match fs::symlink_metadata(path) {
            Ok(now) if is_guarded || !now.is_file() => None,
            Ok(now) => changed(path, then, Stamp::of(&now)),
            Err(_) => Some(Harm::Gone(path.clone())),
        };
        let made = || {
            let mut entries = self.listed.iter().flat_map(|folder| self.entries(folder));
            let new = entries.find(|(path, _)| !self.nearby.contains_key(path));
            new.map(|(path, _)| Harm::Made(path))
        };
        let harm = self.named.iter().find_map(of_named);
        harm.or_else(|| self.nearby.iter().find_map(of_nearby))
            .or_else(|| (!is_guarded).then(made)?)
    }
}

/// The arguments, and the words of those that are scripts or `--flag=value`.
fn words(command: &[OsString]) -> BTreeSet<&OsStr> {
    let arguments = command.iter().map(|argument| argument.as_bytes());
    let words = arguments.flat_map(|it| it.split(|byte| SEPARATORS.contains(byte)).chain([it]));
    let words = words.filter(|word| !word.is_empty());
    words.map(OsStr::from_bytes).collect()
}

fn descriptor_path(fd: i32) -> PathBuf {
    format!("/proc/self/fd/{fd}").into()
}

/// What the shell opened for the program beyond the standard streams, as with `3>>log`.
pub(crate) fn inherited_descriptors() -> Vec<i32> {
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten();
    let open = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    // SAFETY: the call takes no pointer.
    let is_inherited = |&fd: &i32| fd > 2 && unsafe { libc::fcntl(fd, libc::F_GETFD) } == 0;
    open.filter(is_inherited).collect()
}

/// Files get their times from a clock that lags by up to a tick. After this, they get none that is
/// from before the call.
pub(crate) fn await_file_clock() {
    let called = clock_gettime(ClockId::Monotonic);
    while clock_gettime(ClockId::MonotonicCoarse) <= called {
        std::thread::sleep(Duration::from_micros(500));
    }
}
