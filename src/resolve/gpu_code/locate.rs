//! Finds `nvdisasm`, which comes with the CUDA toolkit, with a pip package, and with Triton.

use std::env;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::common::cupti::folders::{entries, list, site_packages};

/// The disassemblers to try, best first. Each CUDA release knows other architectures.
/// `neighbours` are files that may lie in the same toolkit or Python environment.
pub(crate) fn nvdisasm_candidates(neighbours: &[PathBuf]) -> Vec<PathBuf> {
    if let Some(chosen) = env::var_os("CYCLEMAP_NVDISASM").filter(|path| !path.is_empty()) {
        return vec![chosen.into()];
    }
    let search_path = list("PATH");
    let around = || neighbours.iter().flat_map(|file| file.ancestors().skip(1));
    let variables = ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX", "VIRTUAL_ENV"];
    let mut prefixes = variables.map(list).concat();
    prefixes.extend(around().map(Path::to_owned));
    prefixes.extend(
        search_path
            .iter()
            .filter_map(|bin| Some(bin.parent()?.to_owned())),
    );
    prefixes.extend(list("HOME").iter().map(|home| home.join(".local")));
    prefixes.extend(children(Path::new("/usr/local"), "cuda"));
    prefixes.push("/opt/cuda".into());
    let packages = prefixes
        .iter()
        .flat_map(|prefix| site_packages(prefix).rev())
        .chain(list("PYTHONPATH"))
        .chain(around().map(Path::to_owned));
    let in_packages = packages.flat_map(|folder| {
        let mut homes = children(&folder.join("nvidia"), "cu");
        homes.push(folder.join("triton/backends/nvidia"));
        homes
    });
    let homes = prefixes.iter().cloned().chain(in_packages);
    let bins = homes.map(|home| home.join("bin"));
    let folders = search_path.iter().cloned().chain(bins);
    let found = folders.filter_map(|folder| folder.join("nvdisasm").canonicalize().ok());
    found.unique().collect()
}

/// A folder's entries whose names start with `prefix`, the highest version first.
fn children(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    entries(folder, prefix).into_iter().rev().collect()
}
