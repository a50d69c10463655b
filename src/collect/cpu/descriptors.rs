//! The limit on open descriptors. Each core takes a few, and the usual soft limit is 1,024.

use std::fs::File;
use std::os::fd::AsRawFd;

use rustix::process::{Resource::Nofile, Rlimit, getrlimit, setrlimit};

/// How many are left free, for the recording and for files that are open for a moment.
const SPARE: u64 = 32;

/// Holds the soft limit at the hard one. A child would inherit that, so the program is forked
/// before this is made, and whatever comes next after it is dropped.
pub(crate) struct RaisedLimit(Rlimit);

impl RaisedLimit {
    pub(crate) fn new() -> Self {
        let original = getrlimit(Nofile);
        let mut raised = original;
        raised.current = raised.maximum;
        let _ = setrlimit(Nofile, raised);
        RaisedLimit(original)
    }
}

impl Drop for RaisedLimit {
    fn drop(&mut self) {
        let _ = setrlimit(Nofile, self.0);
    }
}

/// Whether a file that was just opened can stay open. It got the lowest free number.
pub(crate) fn can_keep(file: &File) -> bool {
    file.as_raw_fd() as u64 + SPARE < getrlimit(Nofile).current.unwrap_or(u64::MAX)
}

/// Keeps the spare descriptors from being taken, until the result is dropped.
pub(crate) fn reserve() -> Vec<File> {
    (0..SPARE).map_while(|_| File::open("/").ok()).collect()
}
