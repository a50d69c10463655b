//! Where a command saves its profile: never over another kind of file, nor over the result of
//! another command that runs at the same time.

use std::ffi::OsString;
use std::fs;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::{Path, PathBuf};

use anyhow::Result;
use xxhash_rust::xxh3::xxh3_64;

use super::{Profile, store};

pub(crate) struct Destination {
    path: PathBuf,
    /// An abstract socket's name is a lock that needs no file, and goes with its process.
    _claim: Option<UnixDatagram>,
    /// What was there when this command last looked. Other hosts do not see the claim.
    seen: Option<Version>,
    saved: bool,
}

/// An inode, and when it was written.
type Version = (u64, i64, i64);

impl Destination {
    /// Fails now if saving would. If another command has `wanted`, a name like it is taken.
    pub(crate) fn claim(wanted: &Path) -> Result<Self> {
        store::check_writable(wanted)?;
        Ok(Self::take(wanted.to_owned()).unwrap_or_else(|| Self::beside(wanted)))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// The first call keeps the previous profile as `.old`.
    pub(crate) fn save(&mut self, profile: &Profile) -> Result<()> {
        let now = version(&self.path);
        if now.is_some() && now != self.seen {
            *self = Self::beside(&self.path);
        }
        match self.saved {
            true => store::update(profile, &self.path)?,
            false => store::save(profile, &self.path)?,
        }
        (self.seen, self.saved) = (version(&self.path), true);
        Ok(())
    }

    fn take(path: PathBuf) -> Option<Self> {
        let claim = match bind(&path) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => return None,
            claim => claim.ok(),
        };
        Some(Destination {
            seen: version(&path),
            path,
            _claim: claim,
            saved: false,
        })
    }

    /// The first that is free of `NAME.2.EXTENSION`, `NAME.3.EXTENSION` and so on.
    fn beside(wanted: &Path) -> Self {
        let mut number = 1;
        loop {
            number += 1;
            let mut extension = OsString::from(number.to_string());
            if let Some(own) = wanted.extension() {
                extension.extend([".".as_ref(), own]);
            }
            match Self::take(wanted.with_extension(extension)) {
                Some(taken) if taken.seen.is_none() => return taken,
                _ => {}
            }
        }
    }
}

fn version(path: &Path) -> Option<Version> {
    let metadata = fs::symlink_metadata(path).ok()?;
    Some((metadata.ino(), metadata.mtime(), metadata.mtime_nsec()))
}

fn bind(path: &Path) -> io::Result<UnixDatagram> {
    let path = std::path::absolute(path)?;
    let folder = fs::metadata(path.parent().unwrap_or(&path))?;
    let file = xxh3_64(path.file_name().unwrap_or_default().as_bytes());
    let name = format!("cyclemap/{:x}/{:x}/{file:x}", folder.dev(), folder.ino());
    UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(name)?)
}
