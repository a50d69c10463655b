//! The limit on open descriptors. Each core takes a few, and the usual soft limit is 1,024.

use std::fs::File;
use std::os::fd::AsRawFd;

/// How many are left free, for the recording and for files that are open for a moment.
const SPARE: u64 = 32;

fn limit() -> libc::rlimit {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: the pointer is valid for the call.
    unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) };
    limit
}

fn set_limit(limit: &libc::rlimit) {
    // SAFETY: the pointer is valid for the call.
    unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, limit) };
}

/// Holds the soft limit at the hard one. A child would inherit that, so the program is forked
/// before this is made, and whatever comes next after it is dropped.
pub struct RaisedLimit(libc::rlimit);

impl RaisedLimit {
    pub fn new() -> Self {
        let original = limit();
        set_limit(&libc::rlimit {
            rlim_cur: original.rlim_max,
            ..original
        });
        RaisedLimit(original)
    }
}

impl Drop for RaisedLimit {
    fn drop(&mut self) {
        set_limit(&self.0);
    }
}

/// Whether a file that was just opened can stay open. It got the lowest free number.
pub fn can_keep(file: &File) -> bool {
    file.as_raw_fd() as u64 + SPARE < limit().rlim_cur
}

/// Keeps the spare descriptors from being taken, until the result is dropped.
pub fn reserve() -> Vec<File> {
    (0..SPARE).map_while(|_| File::open("/").ok()).collect()
}
