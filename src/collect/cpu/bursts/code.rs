//! The program's own code, as bursts and anchors have read it.
//!
//! Only read-only, private mappings of files are used. Even those can be unloaded or rewritten,
//! so every page is kept, and compared with the program's before each burst.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use iced_x86::{Decoder, DecoderOptions, Instruction};
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ReadCache};
use rustc_hash::FxHashMap;

use crate::collect::cpu::procfs::{self, Region};
use crate::collect::cpu::records::Task;
use crate::collect::cpu::unwind::Table;
use crate::units::FileOffset;

pub const PAGE: u64 = 4096;
const LONGEST_INSTRUCTION: usize = 15;

pub struct Code {
    /// It belongs to one address space, so nothing can be written to the program after an `exec`.
    pub memory: File,
    /// All of the process's mappings, when they were last read.
    pub regions: Vec<Region>,
    /// As the program made them, without anchors.
    pages: BTreeMap<u64, Box<[u8]>>,
    /// The program's bytes that anchors have replaced for now, and what they have put there.
    replaced: BTreeMap<u64, (u8, u8)>,
    /// Where code has changed once, it is left alone.
    unsteady: Vec<Range<u64>>,
    /// By inode. `None` for a binary that must not be touched.
    binaries: FxHashMap<u64, Option<Binary>>,
}

struct Binary {
    file: File,
    frames: Option<Option<Table>>,
}

#[derive(Clone, Copy)]
pub struct Decoded {
    pub instruction: Instruction,
    bytes: [u8; LONGEST_INSTRUCTION],
}

impl Decoded {
    pub fn new(bytes: &[u8], address: u64) -> Option<Self> {
        let instruction = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode();
        let bytes = std::array::from_fn(|at| *bytes.get(at).unwrap_or(&0));
        (!instruction.is_invalid()).then_some(Decoded { instruction, bytes })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.instruction.len()]
    }
}

pub fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}

impl Code {
    pub fn open(task: Task) -> std::io::Result<Self> {
        let path = procfs::task_file(task, "mem");
        Ok(Code {
            memory: File::options().read(true).write(true).open(path)?,
            regions: procfs::regions(task),
            pages: BTreeMap::new(),
            replaced: BTreeMap::new(),
            unsteady: Vec::new(),
            binaries: FxHashMap::default(),
        })
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Option<()> {
        self.memory.write_all_at(bytes, address).ok()
    }

    pub fn read(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.memory.read_exact_at(&mut bytes, address).ok()?;
        Some(bytes)
    }

    /// The same without the anchors.
    pub fn read_own(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = self.read(address, length)?;
        for (at, &(own, _)) in self.replaced.range(address..address + length as u64) {
            bytes[(at - address) as usize] = own;
        }
        Some(bytes)
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        Some(u64::from_le_bytes(self.read(address, 8)?.try_into().ok()?))
    }

    /// Changes one byte of code. A thread that runs it meanwhile sees the old one or the new.
    pub fn replace(&mut self, address: u64, own: u8, byte: u8) -> Option<()> {
        self.write(address, &[byte])?;
        match own == byte {
            true => self.replaced.remove(&address),
            false => self.replaced.insert(address, (own, byte)),
        };
        Some(())
    }

    pub fn region(&self, address: u64) -> Option<&Region> {
        let index = self.regions.partition_point(|it| it.range.end <= address);
        (self.regions.get(index)).filter(|it| it.range.contains(&address))
    }

    /// Whether some of a range is taken for code that does not change, be it read yet or not.
    pub fn relies_on(&self, range: &Range<u64>) -> bool {
        (self.regions.iter()).any(|it| it.is_fixed_code() && overlap(&it.range, range))
    }

    /// Whether the pages around a range are still what they were when they were read.
    pub fn is_as_read(&self, range: &Range<u64>) -> bool {
        let is_same = |start| (self.pages.get(&start)).is_some_and(|it| self.is_intact(start, it));
        (range.start / PAGE..range.end.div_ceil(PAGE)).all(|page| is_same(page * PAGE))
    }

    fn steady_region(&self, address: u64) -> Option<&Region> {
        let region = self.region(address).filter(|it| it.is_fixed_code())?;
        let is_named = region.inode != 0 || region.path == b"[vdso]";
        let has_changed = self.unsteady.iter().any(|it| it.contains(&address));
        (is_named && !has_changed).then_some(region)
    }

    fn binary(&mut self, task: Task, region: &Region) -> Option<&mut Binary> {
        let open = || Binary::open(task, region);
        self.binaries
            .entry(region.inode)
            .or_insert_with(open)
            .as_mut()
    }

    fn page(&mut self, task: Task, start: u64) -> Option<&[u8]> {
        if !self.pages.contains_key(&start) {
            let region = self.steady_region(start)?.clone();
            if region.inode != 0 {
                self.binary(task, &region)?;
            }
            let page = self.read(start, PAGE as usize)?;
            self.pages.insert(start, page.into());
        }
        self.pages.get(&start).map(|page| &**page)
    }

    /// The program's own bytes from an address on, for as far as they may be used.
    pub fn bytes(&mut self, task: Task, address: u64) -> Vec<u8> {
        let mut bytes = Vec::new();
        while bytes.len() < LONGEST_INSTRUCTION
            && let next = address.saturating_add(bytes.len() as u64)
            && let Some(page) = self.page(task, next - next % PAGE)
        {
            let rest = page[(next % PAGE) as usize..].iter();
            bytes.extend(rest.take(LONGEST_INSTRUCTION - bytes.len()));
        }
        bytes
    }

    pub fn decode(&mut self, task: Task, address: u64) -> Option<Decoded> {
        Decoded::new(&self.bytes(task, address), address)
    }

    /// The function that holds an address, if a compiler described its frame. Other code may be data
    /// to the program as well: V8 copies its built-in functions, and a copy of an anchor would lead nowhere.
    pub fn function(&mut self, task: Task, address: u64) -> Option<Range<u64>> {
        let region = self.steady_region(address)?.clone();
        let offset = FileOffset(address - region.range.start + region.offset);
        let Binary { file, frames } = self.binary(task, &region)?;
        let frames = frames.get_or_insert_with(|| Table::read(&ReadCache::new(&*file)));
        let (before, after) = frames.as_ref()?.distances_in_function(offset)?;
        Some(address.checked_sub(before)?..address.checked_add(after)?)
    }

    /// Reads the mappings again, and forgets the code that has changed. Tells where that was.
    pub fn refresh(&mut self, task: Task) -> Vec<Range<u64>> {
        let former = std::mem::replace(&mut self.regions, procfs::regions(task));
        let mut changed = Vec::new();
        let mut buffer = vec![0; 64 * PAGE as usize];
        for some in Vec::from_iter(&self.pages).chunks(64) {
            let ranges = some.iter().map(|it| *it.0..it.0 + PAGE);
            let length = procfs::gather(task, ranges, &mut buffer).len();
            let mut found = buffer[..length].chunks_exact_mut(PAGE as usize);
            for &(&start, page) in some {
                let is_same = found.next().is_some_and(|found| {
                    for (address, &(own, ours)) in self.replaced.range(start..start + PAGE) {
                        let byte = &mut found[(address - start) as usize];
                        *byte = if *byte == ours { own } else { !own };
                    }
                    *found == **page
                });
                // One page that is gone ends the read, so those behind it are read again.
                let is_same = is_same || self.is_intact(start, page);
                if !is_same || self.steady_region(start).is_none() {
                    let region = former.iter().find(|it| it.range.contains(&start));
                    changed.push(region.map_or(start..start + PAGE, |it| it.range.clone()));
                }
            }
        }
        changed.dedup();
        let is_kept = |address: &u64| !changed.iter().any(|it| it.contains(address));
        self.pages.retain(|start, _| is_kept(start));
        self.unsteady.extend(changed.iter().cloned());
        changed
    }

    fn is_intact(&self, start: u64, page: &[u8]) -> bool {
        let mut expected = page.to_vec();
        for (address, &(_, ours)) in self.replaced.range(start..start + PAGE) {
            expected[(address - start) as usize] = ours;
        }
        self.read(start, PAGE as usize) == Some(expected)
    }
}

impl Binary {
    /// The kernel restarts a restartable sequence by its address, which a copy would not have.
    fn open(task: Task, region: &Region) -> Option<Binary> {
        let file = procfs::mapped_file(task, region)?;
        let cache = ReadCache::new(&file);
        let elf = ElfFile64::<LittleEndian, _>::parse(&cache).ok()?;
        let is_safe = elf.section_by_name("__rseq_cs").is_none();
        drop(elf);
        is_safe.then_some(Binary { file, frames: None })
    }
}
