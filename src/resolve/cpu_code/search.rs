//! Looks in a file that has yet to run for what `--within` matches.

use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gimli::{AttributeValue, Dwarf};
use object::{Object, ObjectSection, ObjectSymbol};

use super::binary::OpenBinary;
use super::debug_files::DebugFiles;
use super::dwarf::{Reader, Storage};
use super::image::Image;
use crate::profile::Within;
use crate::recording::binary::Binary;
use crate::resolve::names::demangle;
use crate::units::FileOffset;

/// Sorted. A file that cannot be read has none, and whoever resolves its code says so.
pub(crate) fn functions(path: &Path, within: &Within) -> Vec<Range<FileOffset>> {
    let binary = Binary {
        path: path.as_os_str().as_bytes().to_vec(),
        ..Binary::default()
    };
    OpenBinary::open(&binary).map_or(Vec::new(), |open| open.matches(within))
}

/// The dynamic loader that a program names.
pub(crate) fn loader(path: &Path) -> Option<PathBuf> {
    let image = Image::open(path).ok()?;
    let name = image.elf().ok()?.section_by_name(".interp")?.data().ok()?;
    Some(std::ffi::OsStr::from_bytes(name.strip_suffix(&[0])?).into())
}

/// Whether it imports a function that loads a library or starts a program, or cannot be read.
pub(crate) fn may_run_other_files(path: &Path) -> bool {
    const STARTS: &str = "dlopen dlmopen dlsym exec fexecve posix_spawn system popen syscall";
    let imports = || {
        let image = Image::open(path).ok()?;
        let elf = image.elf().ok()?;
        let imports = elf.dynamic_symbols().filter(|it| it.is_undefined());
        let mut names = imports.filter_map(|it| it.name().ok());
        Some(names.any(|name| STARTS.split(' ').any(|it| name.starts_with(it))))
    };
    imports().unwrap_or(true)
}

/// The name of a matching function that the debug info has as inlined.
pub(crate) fn inlined(path: &Path, within: &Within) -> Option<String> {
    let (image, storage) = (Image::open(path).ok()?, Storage::default());
    let elf = image.elf().ok()?;
    let files = DebugFiles::find(&elf, path);
    let dwarf = storage.dwarf(&files.separate().unwrap_or(elf), &files);
    first_inlined(&dwarf.ok()?, within).ok()?
}

fn first_inlined(dwarf: &Dwarf<Reader>, within: &Within) -> gimli::Result<Option<String>> {
    let mut headers = dwarf.units();
    while let Some(header) = headers.next()? {
        let unit = dwarf.unit(header)?;
        let mut entries = unit.entries();
        while let Some(entry) = entries.next_dfs()? {
            if entry.attr_value(gimli::DW_AT_inline).is_none() {
                continue;
            }
            let declaration = match entry.attr_value(gimli::DW_AT_specification) {
                Some(AttributeValue::UnitRef(offset)) => Some(unit.entry(offset)?),
                _ => None,
            };
            let own = |it| (entry.attr_value(it)).or_else(|| declaration.as_ref()?.attr_value(it));
            if let Some(name) = own(gimli::DW_AT_linkage_name).or(own(gimli::DW_AT_name)) {
                let name = demangle(&dwarf.attr_string(&unit, name)?.to_string_lossy());
                if within.matches_name(&name) {
                    return Ok(Some(name));
                }
            }
        }
    }
    Ok(None)
}
