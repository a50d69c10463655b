//! Keeps disassembly between invocations, since the same library kernels run again and again.
//! It is only a shortcut, so every failure is a miss.

use std::env;
use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use xxhash_rust::xxh3::xxh3_128;

use super::disassembly::Listing;

const MOST_ENTRIES: usize = 2000;

pub(crate) struct Cache(PathBuf);

impl Cache {
    pub(crate) fn open() -> Option<Cache> {
        let folder = |name| {
            env::var_os(name)
                .map(PathBuf::from)
                .filter(|it| it.is_absolute())
        };
        let base = folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME")?.join(".cache")))?;
        let folder = base.join("cyclemap/sass");
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder)
            .ok()?;
        Some(Cache(folder))
    }

    fn path(&self, listing: &Listing) -> PathBuf {
        let hash = xxh3_128(listing.code);
        self.0
            .join(format!("sm_{}-{hash:032x}", listing.architecture))
    }

    pub(crate) fn get(&self, listing: &Listing) -> Option<Vec<String>> {
        let text = zstd::decode_all(fs::File::open(self.path(listing)).ok()?).ok()?;
        let lines: Vec<_> = str::from_utf8(&text)
            .ok()?
            .lines()
            .map(str::to_owned)
            .collect();
        (lines.len() == listing.instructions()).then_some(lines)
    }

    pub(crate) fn put(&self, listing: &Listing, lines: &[String]) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.0)?;
        file.write_all(&zstd::encode_all(lines.join("\n").as_bytes(), 1)?)?;
        file.persist(self.path(listing))?;
        Ok(())
    }

    /// Removes the oldest entries beyond the limit.
    pub(crate) fn trim(&self) -> io::Result<()> {
        let mut entries: Vec<_> = self.0.read_dir()?.flatten().collect();
        if let Some(excess @ 1..) = entries.len().checked_sub(MOST_ENTRIES) {
            entries.sort_by_cached_key(|entry| entry.metadata().and_then(|it| it.modified()).ok());
            for entry in &entries[..excess] {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }
}
