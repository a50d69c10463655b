//! One executable or shared library, checked to be the one that ran.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use object::{Architecture, Object, ObjectSymbol, SymbolKind};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::ARCHITECTURE;
use super::clock::Clocks;
use super::debug_files::DebugFiles;
use super::decode::Disassembler;
use super::dwarf::Storage;
use super::extents::Extents;
use super::image::{Elf, Image, Segment, code_at};
use super::lines::DebugInfo;
use super::warning::CodeWarning;
use crate::profile::{CodeKind, Device, Function, FunctionId, Module, Site, Within};
use crate::recording::binary::Binary;
use crate::resolve::names::demangle;
use crate::text::hexadecimal;
use crate::units::{Address, FileOffset};
use crate::warning::Warning;

/// So many are decoded with one disassembler, which remembers their callees.
const FUNCTIONS_PER_TASK: usize = 200;

pub(crate) struct OpenBinary {
    path: PathBuf,
    pub module: Module,
    pub image: Image,
    debug: DebugFiles,
    segments: Vec<Segment>,
    extents: Extents,
    /// Every function that was located, by its entry.
    ids: FxHashMap<u64, FunctionId>,
    /// The entries and ends of those that have not been described yet.
    undescribed: BTreeMap<u64, u64>,
}

impl OpenBinary {
    pub(crate) fn open(binary: &Binary) -> Result<Self, CodeWarning> {
        let path = binary.path();
        let image = if binary.image.is_empty() {
            Image::open(path).map_err(CodeWarning::Missing)?
        } else {
            Image::Copied(binary.image.clone())
        };
        let elf = image.elf()?;
        if elf.architecture() != Architecture::X86_64 {
            let found = format!("it is for {:?}", elf.architecture());
            return Err(CodeWarning::Unreadable(found));
        }
        let build_id = elf.build_id().ok().flatten().unwrap_or_default();
        if !is_the_one_that_ran(binary, build_id, &image) {
            return Err(CodeWarning::Changed);
        }
        let key = match build_id {
            [] => format!("{:032x}", xxhash_rust::xxh3::xxh3_128(image.bytes())),
            _ => hexadecimal(build_id),
        };
        let module = Module {
            name: module_name(&elf, path).into(),
            path: Some(path.to_string_lossy().into()),
            key: key.into(),
            architecture: ARCHITECTURE.into(),
        };
        let debug = DebugFiles::find(&elf, path);
        let segments = Segment::all(&elf);
        let extents = Extents::read(&elf, debug.separate().as_ref(), &segments);
        Ok(OpenBinary {
            path: path.to_owned(),
            module,
            image,
            debug,
            segments,
            extents,
            ids: FxHashMap::default(),
            undescribed: BTreeMap::new(),
        })
    }

    /// The site at an offset and the end of its function, if a segment holds the offset.
    pub(crate) fn locate(&mut self, offset: FileOffset) -> Option<(Site, FileOffset)> {
        let placed = |segment: &Segment| Some((*segment, segment.address_of(offset)?));
        let (segment, address) = self.segments.iter().find_map(placed)?;
        let function = match self.extents.containing(address) {
            Some(function) => function,
            None if self.image.is_intact() => {
                self.extents.fill_gap(address, &segment, self.image.bytes())
            }
            None => return None,
        };
        let id = *self.ids.entry(function.start).or_insert_with(|| {
            self.undescribed.insert(function.start, function.end);
            FunctionId::new(&self.module.key, &function.start.to_le_bytes())
        });
        let site = id.at(Address(address));
        let end = function.end.min(segment.addresses().end);
        Some((site, segment.offset_of(end)))
    }

    pub(crate) fn symbol_at(&self, offset: FileOffset) -> Option<&str> {
        let address = self.segments.iter().find_map(|it| it.address_of(offset))?;
        self.extents.symbol(address)
    }

    pub(crate) fn variable(&self, address: u64) -> Option<String> {
        let elf = self.image.is_intact().then(|| self.image.elf().ok())??;
        let separate = self.debug.separate();
        let tables = [elf.symbols(), elf.dynamic_symbols()].into_iter();
        let mut symbols = tables
            .chain(separate.as_ref().map(|it| it.symbols()))
            .flatten();
        let holder = symbols.find(|it| {
            it.kind() == SymbolKind::Data && address.wrapping_sub(it.address()) < it.size()
        })?;
        Some(demangle(holder.name().ok()?))
    }

    /// The functions that match, sorted.
    pub(crate) fn matches(&self, within: &Within) -> Vec<Range<FileOffset>> {
        let named = self.extents.named();
        let matching = named.filter(|(_, symbol)| within.matches_name(&function_name(symbol)));
        let mut found = Vec::from_iter(matching.filter_map(|(function, _)| {
            let holds = |it: &&Segment| it.addresses().contains(&function.start);
            let segment = self.segments.iter().find(holds)?;
            let end = function.end.min(segment.addresses().end);
            Some(segment.offset_of(function.start)..segment.offset_of(end))
        }));
        found.sort_unstable_by_key(|it| it.start);
        found
    }

    /// Where the first segment after an offset starts.
    pub(crate) fn next_segment(&self, offset: FileOffset) -> FileOffset {
        let starts = self.segments.iter().map(|segment| segment.offset);
        let next = starts.filter(|&start| start > offset.0).min();
        FileOffset(next.unwrap_or(u64::MAX))
    }

    pub(crate) fn describe(&mut self, warnings: &mut Vec<Warning>) -> Vec<(FunctionId, Function)> {
        let pending = std::mem::take(&mut self.undescribed);
        if pending.is_empty() {
            return Vec::new();
        }
        let entries = pending.keys();
        let mut functions: Vec<_> = entries.map(|&entry| self.outline(entry)).collect();
        let problems = match self.image.is_intact().then(|| self.image.elf()) {
            Some(Ok(elf)) => self.fill(&mut functions, &pending, &elf),
            _ => {
                for function in &mut functions {
                    function.kind = CodeKind::Unknown;
                }
                vec![CodeWarning::Changed]
            }
        };
        warnings.extend(problems.iter().map(|problem| problem.about(&self.path)));
        let ids = pending.keys().map(|entry| self.ids[entry]);
        ids.zip(functions).collect()
    }

    /// The functions that are yet to be described.
    pub(crate) fn pending(&self) -> usize {
        self.undescribed.len()
    }

    /// Decodes the functions, which end as `ends` says, while their DWARF is decompressed.
    fn fill(
        &self,
        functions: &mut [Function],
        ends: &BTreeMap<u64, u64>,
        elf: &Elf,
    ) -> Vec<CodeWarning> {
        let (file, storage) = (self.image.bytes(), Storage::default());
        let decode = |functions: &mut [Function]| {
            let clocks = Clocks::new(&self.extents, file, &self.segments);
            let mut disassembler = Disassembler::new(&self.extents, clocks);
            for function in functions {
                let entry = function.entry.0;
                let code = code_at(file, &self.segments, &(entry..ends[&entry]));
                (function.instructions, function.disassembly) = disassembler.function(code, entry);
                function.machine_code = code.to_vec();
            }
        };
        let info = rayon::in_place_scope(|scope| {
            let tasks = functions.par_chunks_mut(FUNCTIONS_PER_TASK);
            scope.spawn(|_| tasks.for_each(decode));
            DebugInfo::load(&storage, elf, &self.debug)
        });
        self.debug.release();
        match info {
            Ok(info) => info.map_or(Vec::new(), |info| info.add_lines(functions)),
            Err(problem) => vec![problem],
        }
    }

    /// A function without its code.
    fn outline(&self, entry: u64) -> Function {
        let symbol = self.extents.symbol(entry);
        Function {
            name: symbol.map(function_name),
            symbol: symbol.map(str::to_owned),
            entry: Address(entry),
            ..Function::new(Device::Cpu, CodeKind::Compiled, self.module.clone())
        }
    }
}

/// The build id decides where the collector learnt it, so that a copy or a `touch` does no harm.
fn is_the_one_that_ran(binary: &Binary, build_id: &[u8], image: &Image) -> bool {
    match (binary.build_id.as_slice(), binary.stamp, image.stamp()) {
        ([], Some(then), Some(now)) => then == now,
        ([], _, _) => true,
        // perf pads a short build id with zeros, and the kernel cuts a long one to 20 bytes.
        (recorded, _, _) => {
            let padded = |id: &[u8]| -> [u8; 20] {
                std::array::from_fn(|index| id.get(index).copied().unwrap_or(0))
            };
            padded(recorded) == padded(build_id)
        }
    }
}

/// The name that programs link against, such as `libz.so.1` for `libz.so.1.2.13`.
fn module_name(elf: &Elf, path: &Path) -> String {
    let name = file_name(path);
    let soname = || {
        let table = elf.elf_dynamic_table().ok()?;
        let entry = table
            .iter()
            .find(|entry| entry.tag == object::elf::DT_SONAME)?;
        std::str::from_utf8(table.string(entry).ok()?).ok()
    };
    let shortened = soname().filter(|soname| soname.contains(".so") && name.starts_with(soname));
    shortened.map_or(name.clone(), str::to_owned)
}

/// Demangles a symbol, or the target of a PLT stub.
pub(crate) fn function_name(symbol: &str) -> String {
    match symbol.strip_suffix("@plt") {
        Some(target) => format!("{}@plt", demangle(target)),
        None => demangle(symbol),
    }
}

pub fn file_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or(path.as_os_str());
    name.to_string_lossy().into_owned()
}
