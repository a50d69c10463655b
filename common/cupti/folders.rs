//! Walks the folders in which toolkits and pip put NVIDIA's libraries and tools.

use std::env;
use std::path::{Path, PathBuf};

/// The folders of packages of each Python under `prefix`.
pub fn site_packages(prefix: &Path) -> impl DoubleEndedIterator<Item = PathBuf> + use<> {
    let pythons = entries(&prefix.join("lib"), "python3").into_iter();
    pythons.flat_map(|python| ["site-packages", "dist-packages"].map(|name| python.join(name)))
}

/// The absolute paths in an environment variable.
pub fn list(variable: &str) -> Vec<PathBuf> {
    let value = env::var_os(variable).unwrap_or_default();
    env::split_paths(&value)
        .filter(|path| path.is_absolute())
        .collect()
}

/// The entries of a folder whose names start with `start`, sorted.
pub fn entries(folder: &Path, start: &str) -> Vec<PathBuf> {
    let all = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let matching = all.filter(|entry| entry.file_name().to_string_lossy().starts_with(start));
    let mut paths: Vec<_> = matching.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}
