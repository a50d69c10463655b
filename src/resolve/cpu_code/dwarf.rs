//! Loads DWARF sections: compressed, shared by `dwz`, or split into `.dwo` and `.dwp` files.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use addr2line::SplitDwarfLoad;
use anyhow::{Result, bail, ensure};
use gimli::{Dwarf, DwarfPackage, SectionId, UnitHeader};
use object::{CompressionFormat, Object, ObjectSection};
use typed_arena::Arena;

use super::debug_files::DebugFiles;
use super::image::{Elf, Image};

pub type Reader<'a> = gimli::EndianSlice<'a, gimli::LittleEndian>;

/// The sections that lines and inlined calls need. Location lists, macros and name indexes are
/// often half of the DWARF, and are never decompressed.
const NEEDED: [SectionId; 10] = [
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugAranges,
    SectionId::DebugInfo,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
];

/// DWARF shrinks about fivefold. A section that claims to outgrow its whole file by far more is
/// refused before it can fill the memory.
const MOST_GROWTH: u64 = 64;

/// Real code nests a few dozen entries deep. addr2line goes through inlined calls by recursion.
const DEEPEST_NESTING: isize = 500;

/// Checks every `step`th unit from the `first`. Other damage is left for the look-ups to find.
pub(crate) fn check_nesting(dwarf: &Dwarf<Reader>, first: usize, step: usize) -> Result<()> {
    let is_too_deep = |header: UnitHeader<Reader>| -> gimli::Result<bool> {
        let abbreviations = dwarf.abbreviations(&header)?;
        let mut entries = header.entries_raw(&abbreviations, None)?;
        while !entries.is_empty() && entries.next_depth() <= DEEPEST_NESTING {
            if let Some(abbreviation) = entries.read_abbreviation()? {
                entries.skip_attributes(abbreviation.attributes())?;
            }
        }
        Ok(entries.next_depth() > DEEPEST_NESTING)
    };
    let mut units = dwarf.units();
    let mut headers = std::iter::from_fn(|| units.next().ok()?)
        .skip(first)
        .step_by(step);
    let too_deep = headers.any(|header| is_too_deep(header) == Ok(true));
    ensure!(!too_deep, "its entries nest over {DEEPEST_NESTING} deep");
    Ok(())
}

/// Keeps alive what the readers borrow.
#[derive(Default)]
pub(crate) struct Storage {
    sections: Arena<Vec<u8>>,
    files: Arena<Image>,
}

impl Storage {
    pub(crate) fn dwarf<'a>(
        &'a self,
        elf: &Elf<'a>,
        files: &'a DebugFiles,
    ) -> Result<Dwarf<Reader<'a>>> {
        let mut dwarf = Dwarf::load(|id| self.needed(elf, id, Some(id.name())))?;
        if let Some(supplement) = files.supplement() {
            dwarf.load_sup(|id| self.needed(&supplement, id, Some(id.name())))?;
        }
        dwarf.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::All);
        Ok(dwarf)
    }

    /// All of its sections are loaded, since its index is checked against each.
    pub(crate) fn package<'a>(&'a self, files: &'a DebugFiles) -> Option<DwarfPackage<Reader<'a>>> {
        let elf = files.package()?;
        let empty = Reader::new(&[], gimli::LittleEndian);
        DwarfPackage::load(|id| self.section(&elf, id.dwo_name()), empty).ok()
    }

    /// A split unit from its `.dwo` file: where the compiler wrote it, or else in `folder`.
    /// The error is the path that the compiler gave.
    pub(crate) fn split_unit<'a>(
        &'a self,
        load: &SplitDwarfLoad<Reader<'a>>,
        folder: &Path,
    ) -> Result<Arc<Dwarf<Reader<'a>>>, PathBuf> {
        let [directory, name] = [load.comp_dir, load.path]
            .map(|part| Path::new(OsStr::from_bytes(part.map_or(&[], |part| part.slice()))));
        let written = directory.join(name);
        let moved = folder.join(name.file_name().unwrap_or_default());
        let read = |path: &PathBuf| {
            let elf = self.files.alloc(Image::open(path).ok()?).elf().ok()?;
            let mut dwarf = Dwarf::load(|id| self.needed(&elf, id, id.dwo_name())).ok()?;
            let mut headers = dwarf.units();
            let headers = std::iter::from_fn(|| headers.next().ok()?);
            let mut units = headers.filter_map(|header| dwarf.unit(header).ok());
            units.find(|unit| unit.dwo_id == Some(load.dwo_id))?;
            check_nesting(&dwarf, 0, 1).ok()?;
            dwarf.make_dwo(&load.parent);
            Some(Arc::new(dwarf))
        };
        let found = [&written, &folder.join(name), &moved]
            .into_iter()
            .find_map(read);
        found.ok_or(written)
    }

    fn needed<'a>(
        &'a self,
        elf: &Elf<'a>,
        id: SectionId,
        name: Option<&str>,
    ) -> Result<Reader<'a>> {
        self.section(elf, name.filter(|_| NEEDED.contains(&id)))
    }

    fn section<'a>(&'a self, elf: &Elf<'a>, name: Option<&str>) -> Result<Reader<'a>> {
        let Some(section) = name.and_then(|name| elf.section_by_name(name)) else {
            return Ok(Reader::new(&[], gimli::LittleEndian));
        };
        let stored = section.compressed_data()?;
        let decoder: Box<dyn Read> = match stored.format {
            CompressionFormat::None => return Ok(Reader::new(stored.data, gimli::LittleEndian)),
            CompressionFormat::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(stored.data)),
            CompressionFormat::Zstandard => Box::new(zstd::Decoder::with_buffer(stored.data)?),
            _ => bail!("{} is compressed in an unknown way", section.name()?),
        };
        let size = stored.uncompressed_size;
        let plausible = size / MOST_GROWTH <= elf.data().len() as u64;
        ensure!(plausible, "{} claims to hold {size} bytes", section.name()?);
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(size as usize)?;
        decoder.take(size).read_to_end(&mut bytes)?;
        Ok(Reader::new(self.sections.alloc(bytes), gimli::LittleEndian))
    }
}
