//! The bytes of an ELF file, and where its segments put them.

use std::fs::{File, OpenOptions};
use std::io;
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use memmap2::Mmap;
use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian, Object, ObjectSegment};

use super::warning::CodeWarning;
use crate::recording::binary::Stamp;
use crate::units::FileOffset;

pub(crate) type Elf<'data> = object::read::elf::ElfFile64<'data, LittleEndian>;

pub(crate) enum Image {
    Mapped { file: File, map: Mmap, stamp: Stamp },
    Copied(Vec<u8>),
}

impl Image {
    /// Maps a regular file. Paths come from binaries and recordings, so a FIFO or a device is
    /// refused rather than waited on.
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("not a regular file"));
        }
        let mut options = OpenOptions::new();
        let file = options
            .read(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(path)?;
        let stamp = Stamp::from(&file.metadata()?);
        // Reading instead would copy gigabytes of which a few pages are needed.
        #[allow(unsafe_code)]
        // SAFETY: the mapping is read-only. Another process could still rewrite the file in
        // place, so whoever keeps an image asks `is_intact` before going back to its bytes.
        let map = unsafe { Mmap::map(&file) }?;
        Ok(Image::Mapped { file, map, stamp })
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        match self {
            Image::Mapped { map, .. } => map,
            Image::Copied(bytes) => bytes,
        }
    }

    /// Sections are searched by name and segments by address, so a file with absurd tables of
    /// them is refused.
    pub(crate) fn elf(&self) -> Result<Elf<'_>, CodeWarning> {
        const MOST_SEGMENTS: usize = 1024;
        const MOST_SEARCHED_BYTES: u64 = 1 << 30;
        let elf = Elf::parse(self.bytes())?;
        let (header, sections) = (elf.elf_header(), elf.elf_section_table());
        let names = header.section_strings_index(LittleEndian, self.bytes());
        let names = names.and_then(|index| sections.section(index));
        let name_bytes = names.map_or(0, |names| names.sh_size(LittleEndian));
        let segments = elf.elf_program_headers().len();
        if segments > MOST_SEGMENTS
            || name_bytes.saturating_mul(sections.len() as u64) > MOST_SEARCHED_BYTES
        {
            let found = format!("it has {segments} segments and {} sections", sections.len());
            return Err(CodeWarning::Unreadable(found));
        }
        Ok(elf)
    }

    /// Gives back the pages that were read, as after decompressing them.
    pub(crate) fn release(&self) {
        if let Image::Mapped { map, .. } = self {
            #[allow(unsafe_code)]
            // SAFETY: the mapping is shared and read-only, so its pages come back unchanged.
            let _ = unsafe { map.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) };
        }
    }

    pub(crate) fn stamp(&self) -> Option<Stamp> {
        match self {
            Image::Mapped { stamp, .. } => Some(*stamp),
            Image::Copied(_) => None,
        }
    }

    /// Whether the bytes are still those that were opened. Deleting or renaming the file does no
    /// harm; writing into it does.
    pub(crate) fn is_intact(&self) -> bool {
        match self {
            Image::Mapped { file, stamp, .. } => {
                file.metadata().is_ok_and(|now| Stamp::from(&now) == *stamp)
            }
            Image::Copied(_) => true,
        }
    }
}

/// Limits the names that are read from a file. Any number of symbols can share one long name.
pub(crate) struct NameBudget {
    bytes: usize,
    file_size: usize,
}

impl NameBudget {
    pub(crate) fn of(elf: &Elf) -> Self {
        let file_size = elf.data().len();
        NameBudget {
            bytes: file_size.saturating_mul(4),
            file_size,
        }
    }

    /// `None` for a damaged name, whose end may have been sought for long, and once all is spent.
    pub(crate) fn spend<'a>(
        &mut self,
        read: impl FnOnce() -> object::Result<&'a [u8]>,
    ) -> Option<&'a str> {
        let name = (self.bytes > 0).then(read)?;
        let searched = name.as_ref().map_or(self.file_size / 16, |name| name.len());
        self.bytes = self.bytes.saturating_sub(searched);
        std::str::from_utf8(name.ok()?).ok()
    }
}

/// A loaded part of the file. Each has its own distance between offsets and addresses: lld and
/// mold, unlike GNU ld, do not keep it the same for code as for the file's start.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Segment {
    pub offset: u64,
    pub address: u64,
    pub size: u64,
}

impl Segment {
    /// The segments that lie inside the file, executable ones first.
    pub(crate) fn all(elf: &Elf) -> Vec<Segment> {
        let mut segments: Vec<_> = elf.segments().collect();
        segments.sort_by_key(|segment| !segment.permissions().executable());
        let file_size = elf.data().len() as u64;
        let checked = segments.iter().filter_map(|segment| {
            let ((offset, size), address) = (segment.file_range(), segment.address());
            let size = size.min(file_size.checked_sub(offset)?);
            address.checked_add(size)?;
            Some(Segment {
                offset,
                address,
                size,
            })
        });
        checked.collect()
    }

    pub(crate) fn addresses(&self) -> Range<u64> {
        self.address..self.address + self.size
    }

    pub(crate) fn address_of(&self, offset: FileOffset) -> Option<u64> {
        let within = offset.0.checked_sub(self.offset)?;
        (within < self.size).then(|| self.address + within)
    }

    /// `address` must lie in the segment or at its end.
    pub(crate) fn offset_of(&self, address: u64) -> FileOffset {
        FileOffset(address - self.address + self.offset)
    }
}

/// The file's bytes at some addresses, up to the end of the segment in which they start.
pub(crate) fn code_at<'a>(
    file: &'a [u8],
    segments: &[Segment],
    addresses: &Range<u64>,
) -> &'a [u8] {
    let holds = |segment: &&Segment| segment.addresses().contains(&addresses.start);
    let bytes = segments.iter().find(holds).and_then(|segment| {
        let end = addresses
            .end
            .clamp(addresses.start, segment.addresses().end);
        let [start, end] = [addresses.start, end].map(|at| segment.offset_of(at).0 as usize);
        file.get(start..end)
    });
    bytes.unwrap_or_default()
}
