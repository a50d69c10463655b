//! Where CUPTI may be.

use std::cmp::Reverse;
use std::env;
use std::path::{Path, PathBuf};

use super::folders::{entries, list, site_packages};

/// Names the library to load, in place of a search.
pub const VARIABLE: &str = "CYCLEMAP_CUPTI";
/// Tells the agent where cyclemap is installed, since a wheel's extras lie there, in a Python
/// environment that need not be active.
pub const PREFIX_VARIABLE: &str = "CYCLEMAP_PREFIX";

const TOOLKIT_FOLDERS: [&str; 5] = [
    "extras/CUPTI/lib64",
    "lib64",
    "targets/x86_64-linux/lib",
    "lib",
    "lib/x86_64-linux-gnu",
];
const PIP_FOLDERS: [&str; 2] = ["nvidia/cu13/lib", "nvidia/cuda_cupti/lib"];

/// The libraries to try, best first.
///
/// [`VARIABLE`] decides, if it is set. Otherwise one that the process has loaded comes first, and
/// then those of the toolkits and pip's folders. A second CUPTI is safe beside the program's own:
/// it binds to its own symbols, and the agent keeps the program from starting the other.
pub fn candidates() -> Vec<PathBuf> {
    if let Some(named) = env::var_os(VARIABLE).filter(|name| !name.is_empty()) {
        return vec![named.into()];
    }
    let mapped = mapped_files();
    let prefixes = prefixes(&mapped);
    let toolkits = prefixes
        .iter()
        .flat_map(|root| TOOLKIT_FOLDERS.map(|lib| root.join(lib)));
    let packages = prefixes
        .iter()
        .flat_map(|root| site_packages(root))
        .chain(list("PYTHONPATH"));
    let pip = packages.flat_map(|site| PIP_FOLDERS.map(|lib| site.join(lib)));
    let mut found = Vec::from_iter(mapped.iter().find(|path| is_cupti(path)).cloned());
    for folder in list("LD_LIBRARY_PATH")
        .into_iter()
        .chain(toolkits)
        .chain(pip)
    {
        let mut libraries = entries(&folder, "libcupti.so");
        libraries.sort_by_key(|path| Reverse(major_version(path)));
        for path in libraries.iter().filter_map(|path| path.canonicalize().ok()) {
            if !found.contains(&path) {
                found.push(path);
            }
        }
    }
    found
}

/// The CUDA release that a name such as `libcupti.so.13` or `libcupti.so.2024.3.2` stands for.
/// For a year that is not listed, it is the oldest that it can be.
pub fn major_version(path: &Path) -> Option<u32> {
    let version = path.file_name()?.to_str()?.strip_prefix("libcupti.so.")?;
    let mut numbers = version.split('.').map(|number| number.parse::<u32>().ok());
    match (numbers.next()??, numbers.next().flatten()) {
        (major @ ..100, _) => Some(major),
        (2023 | 2024, _) | (2025, Some(..=2)) => Some(12),
        (2025.., _) => Some(13),
        _ => None,
    }
}

fn is_cupti(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with("libcupti.so") || (name.starts_with("libcupti-") && name.contains(".so"))
}

fn mapped_files() -> Vec<PathBuf> {
    let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
    let maps = String::from_utf8_lossy(&maps);
    let paths = maps
        .lines()
        .filter_map(|line| Some(PathBuf::from(&line[line.find('/')?..])));
    let mut paths: Vec<_> = paths.collect();
    paths.dedup();
    paths
}

/// Folders that may hold a toolkit or a Python environment.
fn prefixes(mapped: &[PathBuf]) -> Vec<PathBuf> {
    let mut prefixes = Vec::new();
    for runtime in mapped
        .iter()
        .filter(|path| path.to_string_lossy().contains("/libcudart.so"))
    {
        prefixes.extend(runtime.ancestors().nth(2).map(Path::to_owned));
    }
    for name in ["CUDA_HOME", "CUDA_PATH", "VIRTUAL_ENV", "CONDA_PREFIX"] {
        prefixes.extend(list(name));
    }
    for bin in list("PATH") {
        if ["nvcc", "python3"]
            .iter()
            .any(|tool| bin.join(tool).exists())
        {
            prefixes.extend(bin.parent().map(Path::to_owned));
        }
    }
    prefixes.extend(entries(Path::new("/usr/local"), "cuda"));
    prefixes.extend(list("HOME").iter().map(|home| home.join(".local")));
    prefixes.extend(["/opt/cuda", "/usr/local", "/usr"].map(PathBuf::from));
    prefixes.extend(own_prefix());
    prefixes.extend(list(PREFIX_VARIABLE));
    prefixes
}

/// Where the running program is installed: the folder above its `bin`.
pub fn own_prefix() -> Option<PathBuf> {
    Some(env::current_exe().ok()?.ancestors().nth(2)?.to_owned())
}
