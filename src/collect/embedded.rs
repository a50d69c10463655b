//! The code that runs inside the user's process is built with cyclemap, embedded in it, and
//! unpacked on demand into a folder that only the user can write.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use rustix::fs::{StatVfsMountFlags, statvfs};
use rustix::process::geteuid;

pub(crate) struct Embedded {
    pub name: &'static str,
    bytes: &'static [u8],
}

pub(crate) const AGENT: Embedded = Embedded {
    name: "libcyclemap_agent.so",
    bytes: include_bytes!(env!("CYCLEMAP_AGENT_PATH")),
};

pub const COUNTER: Embedded = Embedded {
    name: "cyclemap-counter",
    bytes: include_bytes!(env!("CYCLEMAP_COUNTER_PATH")),
};

impl Embedded {
    /// The path of an executable copy, in the first place that can hold one.
    pub(crate) fn unpack(&self) -> Result<PathBuf> {
        let mut refusals = String::new();
        for folder in private_folders() {
            match self.unpack_in(&folder) {
                Ok(path) => return Ok(path),
                Err(error) => refusals += &format!("\n  {}: {error}", folder.display()),
            }
        }
        bail!(
            "found no place to unpack {}; set XDG_CACHE_HOME to a folder of yours that allows \
             programs to run{refusals}",
            self.name
        )
    }

    fn unpack_in(&self, private: &Path) -> io::Result<PathBuf> {
        make_private(private)?;
        if statvfs(private)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
            return Err(io::Error::other("mounted noexec"));
        }
        let folder = private.join(format!("{:016x}", xxhash_rust::xxh3::xxh3_64(self.bytes)));
        let path = folder.join(self.name);
        if fs::read(&path).is_ok_and(|bytes| bytes == self.bytes) {
            return Ok(path);
        }
        make_private(&folder)?;
        let mut file = tempfile::NamedTempFile::new_in(&folder)?;
        file.write_all(self.bytes)?;
        File::set_permissions(file.as_file(), fs::Permissions::from_mode(0o500))?;
        // Closed before it gets its name: a file that is open for writing cannot be executed.
        file.into_temp_path().persist(&path)?;
        Ok(path)
    }
}

fn private_folders() -> Vec<PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    let own = [
        variable("XDG_CACHE_HOME"),
        variable("HOME").map(|home| home.join(".cache")),
        variable("XDG_RUNTIME_DIR"),
    ];
    let shared = [std::env::temp_dir(), "/var/tmp".into(), "/dev/shm".into()];
    let own = own.into_iter().flatten().map(|base| base.join("cyclemap"));
    let shared = shared.map(|base| base.join(format!("cyclemap-{}", geteuid().as_raw())));
    own.chain(shared)
        .filter(|path| path.is_absolute())
        .collect()
}

fn make_private(folder: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    builder.recursive(true).mode(0o700).create(folder)?;
    let metadata = fs::symlink_metadata(folder)?;
    if !metadata.is_dir() || metadata.uid() != geteuid().as_raw() || metadata.mode() & 0o022 != 0 {
        return Err(io::Error::other("someone else could write there"));
    }
    Ok(())
}
