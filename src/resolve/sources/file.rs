//! Reads source files.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use md5::{Digest, Md5};

use crate::profile::Checksum;

/// Above SQLite's amalgamation, the largest file that people are likely to profile.
const MAX_SOURCE_BYTES: u64 = 32 << 20;

pub struct File {
    pub text: String,
    pub checksum: Option<Checksum>,
    pub modified: SystemTime,
}

/// Each file is read once, so that an edit between two runs changes nothing.
#[derive(Default)]
pub(crate) struct Files(HashMap<String, Option<Arc<File>>>);

impl Files {
    pub(crate) fn read(&mut self, path: &str) -> Option<Arc<File>> {
        let entry = self.0.entry(path.to_owned());
        entry.or_insert_with(|| read(path).map(Arc::new)).clone()
    }
}

fn read(path: &str) -> Option<File> {
    let path = locate(path)?;
    let metadata = fs::metadata(&path).ok()?;
    // Files of /proc have a length of zero, and reading some of them never ends.
    if !metadata.is_file() || !(1..=MAX_SOURCE_BYTES).contains(&metadata.len()) {
        return None;
    }
    let bytes = fs::read(&path).ok()?;
    let (text, _, _) = encoding_rs::UTF_8.decode(&bytes);
    Some(File {
        text: text.replace("\r\n", "\n"),
        checksum: Checksum::of_md5(Md5::digest(&bytes).into()),
        modified: metadata.modified().ok()?,
    })
}

pub(crate) fn modified(path: &str) -> Option<SystemTime> {
    fs::metadata(locate(path)?).ok()?.modified().ok()
}

/// The file that an absolute name stands for. Readers of debug info replace bytes that are not
/// UTF-8, so such a part of the name is looked up in its folder, where just one entry must fit.
fn locate(name: &str) -> Option<PathBuf> {
    let mut path = PathBuf::from("/");
    for part in Path::new(name.strip_prefix('/')?) {
        if !part.to_str()?.contains(char::REPLACEMENT_CHARACTER) {
            path.push(part);
            continue;
        }
        let entries = fs::read_dir(&path).ok()?.flatten().map(|it| it.file_name());
        let mut fitting = entries.filter(|entry| part == &*entry.to_string_lossy());
        path.push(fitting.next().filter(|_| fitting.next().is_none())?);
    }
    Some(path)
}
