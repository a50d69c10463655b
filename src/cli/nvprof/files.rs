//! Where nvprof's output goes: `--log-file` and `-o`, with their `%` patterns.

use std::collections::HashSet;
use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::cli::output::buffered;
use crate::runner::UsageError;
use crate::runner::machine::host_name;
use crate::text::{escape_bytes, unescape_bytes};

/// A file name in which only `%p` is left to fill in.
pub(crate) struct Pattern(Vec<String>);

impl Pattern {
    pub(crate) fn new(pattern: &str) -> Result<Self, UsageError> {
        let wrong = |cause: &str| UsageError(format!("in the file name {pattern:?}, {cause}"));
        let (mut pieces, mut piece, mut rest) = (Vec::new(), String::new(), pattern);
        while let Some((before, after)) = rest.split_once('%') {
            piece.push_str(before);
            rest = after.get(1..).unwrap_or_default();
            match after.chars().next() {
                Some('%') => piece.push('%'),
                Some('p') => pieces.push(std::mem::take(&mut piece)),
                Some('h') => piece.push_str(&host_name()),
                Some('q') => {
                    let braced = rest.strip_prefix('{').and_then(|text| text.split_once('}'));
                    let (name, after) =
                        braced.ok_or_else(|| wrong("%q needs {VARIABLE} after it"))?;
                    let value = std::env::var_os(name)
                        .ok_or_else(|| wrong(&format!("{name} is not set")))?;
                    piece.push_str(&escape_bytes(value.as_bytes()));
                    rest = after;
                }
                _ => return Err(wrong("% must start %p, %h, %q{VARIABLE} or %%")),
            }
        }
        pieces.push(piece + rest);
        Ok(Pattern(pieces))
    }

    pub(crate) fn has_pid(&self) -> bool {
        self.0.len() > 1
    }

    pub(crate) fn path(&self, pid: u32) -> PathBuf {
        unescape_bytes(&self.0.join(&pid.to_string())).into()
    }
}

/// The place for everything that nvprof prints.
pub(crate) enum Log {
    Nowhere,
    Stdout,
    Stderr,
    /// With the files that have been begun, and are appended to from then on.
    File(Pattern, HashSet<PathBuf>),
}

impl Log {
    /// Whether each process gets a file of its own.
    pub(crate) fn is_per_process(&self) -> bool {
        matches!(self, Log::File(pattern, _) if pattern.has_pid())
    }

    /// Lets a view write about the process `pid`.
    pub(crate) fn write(
        &mut self,
        pid: u32,
        view: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<()> {
        match self {
            Log::Nowhere => Ok(()),
            Log::Stdout => Ok(buffered(io::stdout(), view)?),
            Log::Stderr => Ok(buffered(io::stderr(), view)?),
            Log::File(pattern, begun) => {
                let path = pattern.path(pid);
                let fresh = begun.insert(path.clone());
                let mut options = OpenOptions::new();
                options.create(true).write(true);
                options.truncate(fresh).append(!fresh);
                let written = options.open(&path).and_then(|file| buffered(file, view));
                written.with_context(|| {
                    format!("cannot write {}; give another --log-file", path.display())
                })
            }
        }
    }
}
