//! A cubin's ELF container.
//!
//! Each kernel has a section of its own that starts at address 0. Unless the build links device
//! code, that section also holds the subroutines that the kernel calls.
//!
//! Any number of entries can point at the same bytes, so a small file can describe a huge one.
//! All reading is therefore charged to an allowance in proportion to the file's size.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};

use object::elf::{self, FileHeader64, SectionHeader64};
use object::pod::slice_from_all_bytes;
use object::read::elf::{FileHeader, Rel, Rela, SectionHeader, SectionTable, Sym, SymbolTable};
use object::{LittleEndian as LE, SectionIndex, SymbolIndex};

type Header = FileHeader64<LE>;

/// The allowance is this many times the file's size. Real cubins use less than twice their size.
const MOST_REREADING: usize = 8;

#[derive(Debug, thiserror::Error)]
pub(crate) enum CubinError {
    #[error("{0}")]
    Elf(#[from] object::Error),
    #[error("it is an ELF file for another machine")]
    NotCuda,
    #[error("its tables refer to the same bytes over and over")]
    Repetitive,
    #[error("{0}")]
    Lines(#[from] gimli::Error),
}

/// A function's symbol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Symbol {
    pub section: usize,
    pub start: u64,
}

/// A place in a section that the loader fills with the address of a symbol.
pub(crate) struct Relocation {
    pub offset: u64,
    pub symbol: SymbolIndex,
    pub target_section: Option<usize>,
    /// The symbol's value, plus the addend when the relocation has one.
    pub target_offset: u64,
    /// Whether the addend is what the place holds.
    pub adds_in_place: bool,
}

pub(crate) struct Cubin<'a> {
    image: &'a [u8],
    sections: SectionTable<'a, Header>,
    symbols: SymbolTable<'a, Header>,
    /// By the section that they say something about, and by their type.
    attached: HashMap<(usize, u32), usize>,
    allowance: Cell<usize>,
    /// 90 for `sm_90`.
    pub architecture: u32,
}

impl<'a> Cubin<'a> {
    pub(crate) fn parse(image: &'a [u8]) -> Result<Self, CubinError> {
        let header = Header::parse(image)?;
        if header.e_machine(LE) != elf::EM_CUDA {
            return Err(CubinError::NotCuda);
        }
        let sections = header.sections(LE, image)?;
        // Version 8 of the ABI, which CUDA 13 always writes, moved the field up by one byte.
        let shift = if header.e_ident.abi_version < 8 { 0 } else { 8 };
        let attachment = |(index, it): (SectionIndex, &SectionHeader64<LE>)| {
            ((it.sh_info(LE) as usize, it.sh_type(LE).0), index.0)
        };
        Ok(Cubin {
            image,
            attached: sections.enumerate().map(attachment).collect(),
            allowance: Cell::new(image.len().saturating_mul(MOST_REREADING)),
            sections,
            symbols: sections.symbols(LE, image, elf::SHT_SYMTAB)?,
            architecture: header.e_flags(LE).0 >> shift & 0xff,
        })
    }

    /// Charges for bytes that were scanned or copied.
    pub(crate) fn charge(&self, bytes: usize) -> Result<(), CubinError> {
        let left = self.allowance.get().checked_sub(bytes);
        self.allowance.set(left.unwrap_or(0));
        left.map(drop).ok_or(CubinError::Repetitive)
    }

    pub(crate) fn functions(&self) -> Result<HashMap<String, Symbol>, CubinError> {
        let mut found = HashMap::new();
        for (index, symbol) in self.symbols.enumerate() {
            if symbol.st_type() == elf::STT_FUNC
                && let Ok(Some(SectionIndex(section))) =
                    self.symbols.symbol_section(LE, symbol, index)
            {
                let start = symbol.st_value(LE);
                found.insert(self.name(index)?, Symbol { section, start });
            }
        }
        Ok(found)
    }

    pub(crate) fn name(&self, symbol: SymbolIndex) -> Result<String, CubinError> {
        let name = self.symbols.symbol_name(LE, self.symbols.symbol(symbol)?)?;
        self.charge(name.len())?;
        Ok(String::from_utf8_lossy(name).into_owned())
    }

    pub(crate) fn data(&self, section: usize) -> Result<&'a [u8], CubinError> {
        let header = self.sections.section(SectionIndex(section))?;
        let data = header.data(LE, self.image)?;
        self.charge(data.len())?;
        Ok(data)
    }

    pub(crate) fn section_named(&self, name: &str) -> Result<Option<usize>, CubinError> {
        for (index, header) in self.sections.enumerate() {
            let found = self.sections.section_name(LE, header)?;
            self.charge(found.len())?;
            if found == name.as_bytes() {
                return Ok(Some(index.0));
            }
        }
        Ok(None)
    }

    /// The contents of the section of this type that says something about `section`.
    fn attachment(&self, section: usize, kind: u32) -> Result<&'a [u8], CubinError> {
        let found = self.attached.get(&(section, kind));
        found.map_or(Ok(&[]), |&index| self.data(index))
    }

    pub(crate) fn relocations(&self, section: usize) -> Result<Vec<Relocation>, CubinError> {
        let plain =
            slice_from_all_bytes::<elf::Rel64<LE>>(self.attachment(section, elf::SHT_REL.0)?);
        let plain = plain.unwrap_or_default().iter();
        let plain = plain.map(|it| self.relocation(it.r_offset(LE), it.symbol(LE), None));
        let full =
            slice_from_all_bytes::<elf::Rela64<LE>>(self.attachment(section, elf::SHT_RELA.0)?);
        let full = full.unwrap_or_default().iter().map(|it| {
            self.relocation(it.r_offset(LE), it.symbol(LE, false), Some(it.r_addend(LE)))
        });
        Ok(plain.chain(full).flatten().collect())
    }

    fn relocation(
        &self,
        offset: u64,
        index: Option<SymbolIndex>,
        addend: Option<i64>,
    ) -> Option<Relocation> {
        let symbol = self.symbols.symbol(index?).ok()?;
        let section = self.symbols.symbol_section(LE, symbol, index?).ok()?;
        Some(Relocation {
            offset,
            symbol: index?,
            target_section: section.map(|section| section.0),
            target_offset: symbol.st_value(LE).wrapping_add_signed(addend.unwrap_or(0)),
            adds_in_place: addend.is_none(),
        })
    }

    /// The targets of each indirect branch in a section of code, from its `.nv.info`.
    pub(crate) fn jump_tables(
        &self,
        section: usize,
    ) -> Result<BTreeMap<u64, Vec<u64>>, CubinError> {
        const SHT_CUDA_INFO: u32 = 0x7000_0000;
        const EIATTR_INDIRECT_BRANCH_TARGETS: u8 = 0x34;
        let mut tables = BTreeMap::new();
        for (attribute, value) in attributes(self.attachment(section, SHT_CUDA_INFO)?) {
            if attribute == EIATTR_INDIRECT_BRANCH_TARGETS {
                let (words, _) = value.as_chunks::<4>();
                let mut words = words.iter().map(|&it| u64::from(u32::from_le_bytes(it)));
                while let (Some(branch), Some(count)) = (words.next(), words.nth(1)) {
                    tables.insert(branch, words.by_ref().take(count as usize).collect());
                }
            }
        }
        Ok(tables)
    }
}

/// The records of an `.nv.info` section: a format, an attribute, and a value or the value's size.
fn attributes(mut info: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    const EIFMT_SVAL: u8 = 4;
    std::iter::from_fn(move || {
        let (&[format, attribute, low, high], rest) = info.split_first_chunk()?;
        let size = match format {
            EIFMT_SVAL => u16::from_le_bytes([low, high]).into(),
            _ => 0,
        };
        let (value, rest) = rest.split_at_checked(size)?;
        info = rest;
        Some((attribute, value))
    })
}
