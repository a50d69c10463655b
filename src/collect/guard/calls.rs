//! The system calls that change files, and which files a held one names.

use std::ffi::{CStr, OsStr};
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use libc::{c_int, c_long};

use crate::collect::effects::is_virtual;

/// These are always held.
pub(crate) const HELD: [c_long; 17] = [
    libc::SYS_creat,
    libc::SYS_openat2,
    libc::SYS_truncate,
    libc::SYS_unlink,
    libc::SYS_unlinkat,
    libc::SYS_rmdir,
    libc::SYS_rename,
    libc::SYS_renameat,
    libc::SYS_renameat2,
    libc::SYS_mkdir,
    libc::SYS_mkdirat,
    libc::SYS_link,
    libc::SYS_linkat,
    libc::SYS_symlink,
    libc::SYS_symlinkat,
    libc::SYS_mknod,
    libc::SYS_mknodat,
];
/// These are held if the argument with this index has one of the flags [`WRITING`].
pub(crate) const OPENS: [(c_long, usize); 2] = [(libc::SYS_open, 1), (libc::SYS_openat, 2)];
pub(crate) const WRITING: c_int = libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC;

/// What a call is about to do to a path.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Action {
    /// Makes it, unless it exists.
    Create,
    /// Opens it in a way that readers use too, such as those of databases and lock files.
    Open {
        creates: bool,
    },
    /// Adds to it, as other processes may be doing too.
    Append {
        creates: bool,
    },
    Truncate {
        creates: bool,
    },
    Remove,
    MoveAway,
    MoveOnto,
}

impl Action {
    /// Whether it reaches the content of a file, and so follows a link.
    pub(crate) fn writes(self) -> bool {
        use Action::{Append, Open, Truncate};
        matches!(self, Open { .. } | Append { .. } | Truncate { .. })
    }
}

pub(crate) struct Change {
    pub action: Action,
    /// Absolute, and without links among its folders.
    pub path: PathBuf,
}

/// Fails if the caller cannot be examined.
pub(crate) fn changes(call: &libc::seccomp_notif) -> io::Result<Vec<Change>> {
    use Action::{Create, MoveAway, MoveOnto, Remove, Truncate};
    let caller = Caller {
        tid: call.pid,
        memory: File::open(format!("/proc/{}/mem", call.pid))?,
    };
    let [a, b, c, d, e, _] = call.data.args;
    let here = libc::AT_FDCWD as u64;
    // Each is an action, a folder's descriptor, and the address of a name.
    let open = |flags, folder, name| Vec::from_iter(opening(flags).map(|it| (it, folder, name)));
    let named = match c_long::from(call.data.nr) {
        libc::SYS_open => open(b, here, a),
        libc::SYS_openat => open(c, a, b),
        libc::SYS_openat2 => open(caller.word(c), a, b),
        libc::SYS_creat => vec![(Truncate { creates: true }, here, a)],
        libc::SYS_truncate => vec![(Truncate { creates: false }, here, a)],
        libc::SYS_unlink | libc::SYS_rmdir => vec![(Remove, here, a)],
        libc::SYS_unlinkat => vec![(Remove, a, b)],
        libc::SYS_rename => vec![(MoveAway, here, a), (MoveOnto, here, b)],
        libc::SYS_renameat2 if e as u32 & libc::RENAME_NOREPLACE != 0 => {
            vec![(MoveAway, a, b), (Create, c, d)]
        }
        libc::SYS_renameat | libc::SYS_renameat2 => vec![(MoveAway, a, b), (MoveOnto, c, d)],
        libc::SYS_mkdir | libc::SYS_mknod => vec![(Create, here, a)],
        libc::SYS_mkdirat | libc::SYS_mknodat => vec![(Create, a, b)],
        libc::SYS_link | libc::SYS_symlink => vec![(Create, here, b)],
        libc::SYS_linkat => vec![(Create, c, d)],
        libc::SYS_symlinkat => vec![(Create, b, c)],
        _ => Vec::new(),
    };
    let change = |(action, folder, name): (Action, u64, u64)| {
        let path = without_links(&caller.path(folder as c_int, name)?, action.writes())?;
        Some(Change { action, path })
    };
    // A call whose path leads nowhere fails by itself.
    Ok(named.into_iter().filter_map(change).collect())
}

fn opening(flags: u64) -> Option<Action> {
    let has = |wanted: c_int| flags as c_int & wanted != 0;
    let creates = has(libc::O_CREAT);
    let writes = has(libc::O_WRONLY | libc::O_RDWR);
    if has(libc::O_DIRECTORY | libc::O_PATH) {
        None
    } else if creates && has(libc::O_EXCL) {
        Some(Action::Create)
    } else if has(libc::O_TRUNC) {
        Some(Action::Truncate { creates })
    } else if writes && has(libc::O_APPEND) {
        Some(Action::Append { creates })
    } else if writes {
        Some(Action::Open { creates })
    } else {
        creates.then_some(Action::Create)
    }
}

fn without_links(path: &Path, follows_last: bool) -> Option<PathBuf> {
    // These would lead to cyclemap's own descriptors, as `/dev/stdout` does.
    if is_virtual(path) {
        return Some(path.to_owned());
    }
    let whole = follows_last.then(|| fs::canonicalize(path).ok()).flatten();
    whole.or_else(|| {
        Some(
            fs::canonicalize(path.parent()?)
                .ok()?
                .join(path.file_name()?),
        )
    })
}

struct Caller {
    tid: u32,
    memory: File,
}

impl Caller {
    fn word(&self, address: u64) -> u64 {
        let mut bytes = [0; 8];
        let _ = self.memory.read_exact_at(&mut bytes, address);
        u64::from_ne_bytes(bytes)
    }

    fn path(&self, folder: c_int, address: u64) -> Option<PathBuf> {
        let mut bytes = [0; libc::PATH_MAX as usize];
        let length = self.memory.read_at(&mut bytes, address).ok()?;
        let name = CStr::from_bytes_until_nul(&bytes[..length]).ok()?;
        let name = Path::new(OsStr::from_bytes(name.to_bytes()));
        let number = |folder| name.strip_prefix(folder).ok()?.to_str()?.parse().ok();
        if let Some(fd @ 3..=c_int::MAX) = ["/dev/fd", "/proc/self/fd"].into_iter().find_map(number)
        {
            return fs::canonicalize(format!("/proc/{}/fd/{fd}", self.tid)).ok();
        }
        let base = match folder {
            // An empty name is no file, and not the folder itself.
            _ if name.as_os_str().is_empty() => return None,
            _ if name.is_absolute() => return Some(name.to_owned()),
            libc::AT_FDCWD => format!("/proc/{}/cwd", self.tid),
            _ => format!("/proc/{}/fd/{folder}", self.tid),
        };
        Some(fs::read_link(base).ok()?.join(name))
    }
}
