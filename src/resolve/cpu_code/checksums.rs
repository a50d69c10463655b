//! The MD5 sums that DWARF 5 may give for source files. Clang writes them, and GCC does not.

use std::path::PathBuf;

use gimli::{Dwarf, Unit};
use rustc_hash::FxHashMap;

use super::dwarf::Reader;
use crate::profile::{Checksum, Function};
use crate::resolve::names::tidy;

/// Gives frames the sums of their own unit, since two units may mean two files by one name.
/// The functions are sorted by address.
pub fn add(dwarf: &Dwarf<Reader>, functions: &mut [Function]) -> gimli::Result<()> {
    let mut headers = dwarf.units();
    while let Some(header) = headers.next()? {
        if header.version() < 5 {
            continue;
        }
        let unit = dwarf.unit(header)?;
        let program = unit.line_program.as_ref();
        if !program.is_some_and(|program| program.header().file_has_md5()) {
            continue;
        }
        let sums = std::cell::LazyCell::new(|| of_unit(dwarf, &unit));
        let mut ranges = dwarf.unit_ranges(&unit)?;
        while let Some(range) = ranges.next()? {
            // The linker leaves at address 0 the code that it threw away.
            if range.begin == 0 {
                continue;
            }
            let first = functions.partition_point(|it| it.entry.0 < range.begin);
            let inside = functions[first..].iter_mut();
            let inside = inside.take_while(|it| it.entry.0 < range.end);
            for frame in inside.flat_map(|function| &mut function.frames) {
                frame.checksum = frame.file.as_deref().and_then(|it| sums.get(it).copied());
            }
        }
    }
    Ok(())
}

/// By the names that frames have.
fn of_unit(dwarf: &Dwarf<Reader>, unit: &Unit<Reader>) -> FxHashMap<String, Checksum> {
    let headers = unit.line_program.iter().map(|program| program.header());
    let files = headers.flat_map(|header| header.file_names().iter().map(move |it| (header, it)));
    let sums = files.filter_map(|(header, file)| {
        let text = |value| dwarf.attr_string(unit, value).ok();
        let folder = file.directory(header);
        let folder = folder.filter(|_| file.directory_index() != 0);
        let parts = [unit.comp_dir, folder.and_then(text), text(file.path_name())];
        let parts = parts.into_iter().flatten();
        let path: PathBuf = parts.map(|it| it.to_string_lossy().into_owned()).collect();
        let name = tidy(&path).to_string_lossy().into_owned();
        Some((name, Checksum::of_md5(*file.md5())?))
    });
    sums.collect()
}
