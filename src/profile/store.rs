//! Saves and loads profiles, without ever losing a file that was there.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tempfile::NamedTempFile;

use super::Profile;
use super::database::{self, Newer, VERSION};
use crate::common::lock;

/// Where commands look when no file is named.
pub const DEFAULT_PATH: &str = "profile.cyclemap";

/// The temporary files being filled. It is locked while one is made or renamed.
static UNFINISHED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Writes a profile under a temporary name and renames it, keeping the previous one as `.old`.
pub fn save(profile: &Profile, path: &Path) -> Result<()> {
    write(profile, path, true)
}

/// Like [`save`], for a file that this command has just written: the `.old` one stays.
pub fn update(profile: &Profile, path: &Path) -> Result<()> {
    write(profile, path, false)
}

/// Fails now if [`save`] would, for want of a place or with another file in it.
pub(crate) fn check_writable(path: &Path) -> Result<()> {
    let _unfinished = lock(&UNFINISHED);
    let check = || check_replaceable(path, true).and_then(|_| temporary_beside(path));
    check().map(drop).with_context(|| cannot_write(path))
}

/// For a process that is about to exit: removes what is half written, and lets nothing more be.
pub(crate) fn abandon_writing() {
    let unfinished = lock(&UNFINISHED);
    unfinished.iter().for_each(|it| _ = fs::remove_file(it));
    std::mem::forget(unfinished);
}

/// Whether the file is a profile, of any format.
pub fn is_profile(path: &Path) -> bool {
    path.is_file() && header(path).is_ok_and(|header| database::version_in(&header).is_some())
}

pub fn load(path: &Path) -> Result<Profile> {
    let shown = path.display();
    let metadata = match fs::metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            bail!("there is no profile at {shown}; make one with `cyclemap run -- PROGRAM`")
        }
        metadata => metadata.with_context(|| format!("cannot read {shown}"))?,
    };
    ensure!(
        !metadata.is_dir(),
        "{shown} is a folder; make a profile of its recordings with `cyclemap merge`"
    );
    ensure!(
        metadata.is_file(),
        "{shown} is not a regular file; name a profile"
    );
    let read = database::read(path, version(path)?, metadata.len());
    let mut profile = read.map_err(|error| match error.is::<Newer>() {
        true => anyhow!("{shown} was made by a newer cyclemap ({error}); upgrade cyclemap"),
        false => anyhow!(
            "{shown} is damaged ({error:#}); use the previous profile, {}, or make it again",
            old_path(path).display()
        ),
    })?;
    profile.identify_kernels();
    Ok(profile)
}

fn cannot_write(path: &Path) -> String {
    format!(
        "cannot write {} (name another place with -o)",
        path.display()
    )
}

/// Where the previous profile is kept.
pub(crate) fn old_path(path: &Path) -> PathBuf {
    let mut name = OsString::from(path);
    name.push(".old");
    name.into()
}

/// Fails if saving would lose a file that is no profile. Tells whether one must move to `.old`.
fn check_replaceable(path: &Path, keep_old: bool) -> Result<bool> {
    let is_vacant = |path: &Path| {
        let is_empty = fs::metadata(path).is_ok_and(|it| it.is_file() && it.len() == 0);
        is_empty || fs::symlink_metadata(path).is_err()
    };
    ensure!(
        !path.as_os_str().as_encoded_bytes().ends_with(b"/"),
        "it names a folder"
    );
    if is_vacant(path) {
        return Ok(false);
    }
    ensure!(path.is_file(), "it is there, and is not a regular file");
    ensure!(is_profile(path), "it is there, and is not a profile");
    let old = old_path(path);
    ensure!(
        !keep_old || is_vacant(&old) || is_profile(&old),
        "the previous profile would replace {}, which is not a profile",
        old.display()
    );
    Ok(keep_old)
}

fn temporary_beside(path: &Path) -> Result<NamedTempFile> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    ensure!(folder.is_dir(), "there is no folder {}", folder.display());
    let file = tempfile::Builder::new()
        .prefix(".cyclemap-")
        .permissions(fs::Permissions::from_mode(0o666))
        .tempfile_in(folder);
    // The temporary name, which the error would give, means nothing to the user.
    Ok(file.map_err(|error| io::Error::from(error.kind()))?)
}

fn write(profile: &Profile, path: &Path, keep_old: bool) -> Result<()> {
    let attempt = || -> Result<()> {
        let file = {
            let mut unfinished = lock(&UNFINISHED);
            let file = temporary_beside(path)?;
            unfinished.push(file.path().to_owned());
            file
        };
        database::write(profile, file.path())?;
        file.as_file().sync_all()?;
        let mut unfinished = lock(&UNFINISHED);
        unfinished.retain(|it| it != file.path());
        if check_replaceable(path, keep_old)? {
            fs::rename(path, old_path(path))?;
        }
        file.persist(path).map_err(|error| error.error)?;
        Ok(())
    };
    attempt().with_context(|| cannot_write(path))
}

fn header(path: &Path) -> io::Result<Vec<u8>> {
    let mut header = Vec::new();
    fs::File::open(path)?.take(100).read_to_end(&mut header)?;
    Ok(header)
}

/// Tells a profile of a known version from other files, before SQLite sees it.
fn version(path: &Path) -> Result<i32> {
    let shown = path.display();
    let header = header(path).with_context(|| format!("cannot read {shown}"))?;
    ensure!(
        !header.starts_with(b"PERFILE2"),
        "{shown} is a file of perf; convert it with `cyclemap import`"
    );
    let Some(version) = database::version_in(&header) else {
        bail!("{shown} is not a cyclemap profile; make one with `cyclemap run -- PROGRAM`")
    };
    ensure!(
        version <= VERSION,
        "{shown} has the newer format {version}, and this cyclemap reads up to {VERSION}; \
         upgrade cyclemap"
    );
    Ok(version)
}
