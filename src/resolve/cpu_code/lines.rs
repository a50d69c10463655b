//! Gives each instruction its source line, and the chain of calls that were inlined to reach it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use addr2line::{Context, LookupContinuation, LookupResult};
use gimli::{Dwarf, DwarfPackage, Section, UnitOffset};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::checksums;
use super::debug_files::{DebugFiles, has_dwarf};
use super::dwarf::{Reader, Storage, check_nesting};
use super::image::Elf;
use super::warning::CodeWarning;
use crate::profile::{Function, SourceFrame};
use crate::resolve::names::{demangle, is_system_header, tidy};

/// Each thread has its own index of the units, so it takes this many bytes of them to be worth one.
const BYTES_PER_THREAD: usize = 4 << 20;
const MOST_THREADS: usize = 4;

/// A binary's DWARF, ready for look-ups.
pub(crate) struct DebugInfo<'a> {
    dwarf: Arc<Dwarf<Reader<'a>>>,
    package: Option<DwarfPackage<Reader<'a>>>,
    folder: &'a Path,
}

impl<'a> DebugInfo<'a> {
    /// `None` when the binary was built without it.
    pub(crate) fn load(
        storage: &'a Storage,
        elf: &Elf<'a>,
        files: &'a DebugFiles,
    ) -> Result<Option<Self>, CodeWarning> {
        let separate = files.separate();
        let elf = separate.as_ref().unwrap_or(elf);
        if !has_dwarf(elf) {
            return files
                .stale
                .clone()
                .map_or(Ok(None), |path| Err(CodeWarning::StaleDebugFile(path)));
        }
        Ok(Some(DebugInfo {
            dwarf: Arc::new(storage.dwarf(elf, files).map_err(damage)?),
            package: storage.package(files),
            folder: &files.folder,
        }))
    }

    /// Fills in the frames of functions that are sorted by address, as far as the DWARF goes.
    /// Neighbours come from the same unit, so each thread takes a stretch of them.
    pub(crate) fn add_lines(&self, functions: &mut [Function]) -> Vec<CodeWarning> {
        let worthwhile = self.dwarf.debug_info.reader().len() / BYTES_PER_THREAD;
        let threads = worthwhile.clamp(1, rayon::current_num_threads().min(MOST_THREADS));
        let check = |first| check_nesting(&self.dwarf, first, threads).err();
        if let Some(error) = (0..threads).into_par_iter().find_map_first(check) {
            return vec![damage(error)];
        }
        let stretches = functions.par_chunks_mut(functions.len().div_ceil(threads).max(1));
        let (damaged, missing): (Vec<_>, Vec<_>) =
            stretches.map(|it| self.add_to_stretch(it)).unzip();
        // Damage is for the look-ups to report, and a file without a sum is checked in other ways.
        let _ = checksums::add(&self.dwarf, functions);
        let first = |problems: Vec<Option<CodeWarning>>| problems.into_iter().flatten().next();
        [damaged, missing].into_iter().filter_map(first).collect()
    }

    /// Returns the first damage, and the first split unit that is missing.
    fn add_to_stretch(
        &self,
        functions: &mut [Function],
    ) -> (Option<CodeWarning>, Option<CodeWarning>) {
        let storage = Storage::default();
        let mut lines = match Lines::new(self, &storage) {
            Ok(lines) => lines,
            Err(error) => return (Some(damage(error)), None),
        };
        let errors = functions
            .iter_mut()
            .filter_map(|it| lines.describe(it).err());
        let damaged = errors.reduce(|first, _| first).map(damage);
        (
            damaged,
            lines.missing_split_unit.map(CodeWarning::MissingSplitDwarf),
        )
    }
}

fn damage(error: impl ToString) -> CodeWarning {
    CodeWarning::DamagedDebugInfo(error.to_string())
}

/// A frame as DWARF has it: the function's symbol, the file's index and the line.
type Position<'a> = (Option<&'a [u8]>, Option<usize>, Option<u32>);

struct SourceFile {
    path: Arc<str>,
    system: bool,
}

#[derive(Default)]
struct SourceFiles {
    all: Vec<SourceFile>,
    /// By each file's path as DWARF has it, and by its tidy one.
    indices: FxHashMap<String, usize>,
}

struct Lines<'a> {
    context: Context<Reader<'a>>,
    package: Option<&'a DwarfPackage<Reader<'a>>>,
    storage: &'a Storage,
    folder: &'a Path,
    names: FxHashMap<&'a [u8], Arc<str>>,
    files: SourceFiles,
    missing_split_unit: Option<PathBuf>,
}

impl<'a> Lines<'a> {
    fn new(info: &'a DebugInfo<'a>, storage: &'a Storage) -> gimli::Result<Self> {
        Ok(Lines {
            context: Context::from_arc_dwarf(info.dwarf.clone())?,
            package: info.package.as_ref(),
            storage,
            folder: info.folder,
            names: FxHashMap::default(),
            files: SourceFiles::default(),
            missing_split_unit: None,
        })
    }

    fn describe(&mut self, function: &mut Function) -> gimli::Result<()> {
        let mut indices = FxHashMap::<(Position, Option<u32>), u32>::default();
        // The previous instruction's chain, outermost first. Neighbours share most of theirs.
        let mut chain = Vec::<(Position, u32)>::new();
        let mut trusted = None;
        for instruction in &mut function.instructions {
            let address = instruction.address.0;
            let (positions, column, entry) = self.positions(address)?;
            if entry != trusted && entry.is_some_and(|it| self.is_discarded(address, it)) {
                continue;
            }
            trusted = entry;
            instruction.column = column;
            let pairs = positions.iter().rev().zip(&chain);
            let shared = pairs.take_while(|(new, (old, _))| *new == old).count();
            chain.truncate(shared);
            for position in positions.into_iter().rev().skip(shared) {
                let key = (position, chain.last().map(|&(_, index)| index));
                let index = *indices.entry(key).or_insert_with(|| {
                    function.frames.push(self.frame(key.0, key.1));
                    function.frames.len() as u32 - 1
                });
                chain.push((position, index));
            }
            instruction.frame = chain.last().map(|&(_, index)| index);
        }
        Ok(())
    }

    /// The frames at an address, innermost first; the column of the first outside system headers;
    /// and the outermost one's entry in its unit.
    fn positions(
        &mut self,
        address: u64,
    ) -> gimli::Result<(Vec<Position<'a>>, u16, Option<UnitOffset>)> {
        let mut lookup = self.context.find_frames(address);
        let mut frames = loop {
            let (load, continuation) = match lookup {
                LookupResult::Output(frames) => break frames?,
                LookupResult::Load { load, continuation } => (load, continuation),
            };
            let packed = self
                .package
                .and_then(|all| all.find_cu(load.dwo_id, &load.parent).ok()?);
            let unit = match packed.filter(|unit| check_nesting(unit, 0, 1).is_ok()) {
                Some(unit) => Ok(Arc::new(unit)),
                None => self.storage.split_unit(&load, self.folder),
            };
            if let Err(path) = &unit {
                self.missing_split_unit.get_or_insert_with(|| path.clone());
            }
            lookup = continuation.resume(unit.ok());
        };
        let (mut positions, mut column, mut outermost) = (Vec::new(), None, None);
        while let Some(frame) = frames.next()? {
            outermost = frame.dw_die_offset;
            let location = frame.location.as_ref();
            let path = location.and_then(|location| location.file);
            let file = path.map(|path| self.files.index(path));
            if file.is_some_and(|it| !self.files.all[it].system) {
                column.get_or_insert(location.and_then(|it| it.column).unwrap_or(0) as u16);
            }
            positions.push((
                frame.function.map(|function| function.name.slice()),
                file,
                location.and_then(|location| location.line),
            ));
        }
        Ok((positions, column.unwrap_or(0), outermost))
    }

    /// Whether the function that DWARF has at an address is one that the linker threw away. Those
    /// are left at address 0, and a long one reaches into real code.
    fn is_discarded(&self, address: u64, function: UnitOffset) -> bool {
        let start = || {
            let unit = self.context.find_dwarf_and_unit(address).skip_all_loads()?;
            let mut ranges = unit.die_ranges(&unit.entry(function).ok()?).ok()?;
            Some(ranges.next().ok()??.begin)
        };
        start() == Some(0)
    }

    fn frame(&mut self, (symbol, file, line): Position<'a>, caller: Option<u32>) -> SourceFrame {
        let function = symbol.map(|symbol| {
            let demangled = || demangle(&String::from_utf8_lossy(symbol)).into();
            self.names.entry(symbol).or_insert_with(demangled).clone()
        });
        let file = file.map(|index| &self.files.all[index]);
        SourceFrame {
            function,
            file: file.map(|file| file.path.clone()),
            line,
            system: file.is_some_and(|file| file.system),
            caller,
            checksum: None,
        }
    }
}

impl SourceFiles {
    fn index(&mut self, path: &str) -> usize {
        if let Some(&index) = self.indices.get(path) {
            return index;
        }
        let tidy = tidy(Path::new(path)).to_string_lossy().into_owned();
        let index = *self.indices.entry(tidy).or_insert_with_key(|tidy| {
            self.all.push(SourceFile {
                path: tidy.as_str().into(),
                system: is_system_header(tidy),
            });
            self.all.len() - 1
        });
        self.indices.insert(path.to_owned(), index);
        index
    }
}
