//! Where a binary's functions start and end.
//!
//! Four sources are asked in turn, and each fills only the space that the earlier ones left: PLT
//! stubs, symbols with a size, the unwind table (which `strip` keeps), and bare labels. What none
//! of them covers is cut up by looking at the code, when something first falls on it.

use std::collections::BTreeMap;
use std::ops::Range;

use gimli::{BaseAddresses, CieOrFde, EhFrame, EhFrameOffset, UnwindSection};
use object::elf::{STT_FUNC, STT_GNU_IFUNC, STT_NOTYPE};
use object::{Object, ObjectSection, ObjectSymbol, SectionKind};
use rustc_hash::FxHashMap;

use super::image::{Elf, NameBudget, Segment, code_at};
use super::stubs::Slot;
use super::{gaps, stubs};

/// A longer function is cut into pieces, since each is decoded and stored whole.
const LONGEST_FUNCTION: u64 = 1 << 21;
/// glibc has a few hundred `IFUNC`s.
const MOST_PICKERS: usize = 4096;

#[derive(Default)]
pub(crate) struct Extents {
    /// Disjoint, by their start.
    functions: BTreeMap<u64, Extent>,
    /// Sorted addresses at which a section of code starts or ends. No gap crosses one.
    borders: Vec<u64>,
    slots: FxHashMap<u64, Slot>,
}

struct Extent {
    end: u64,
    symbol: Option<Box<str>>,
}

struct Symbol<'data> {
    address: u64,
    size: u64,
    name: &'data str,
    /// It is an `IFUNC`: its code only picks the implementation that suits the CPU.
    picks: bool,
}

impl Extents {
    pub(crate) fn read(elf: &Elf, debug_file: Option<&Elf>, segments: &[Segment]) -> Self {
        let borders = code_sections(elf)
            .into_iter()
            .flat_map(|section| [section.start, section.end]);
        let mut extents = Extents {
            borders: borders.collect(),
            ..Extents::default()
        };
        extents.borders.sort_unstable();
        let symbols = symbols(elf, debug_file);
        let picker_at = |address: u64| {
            let from = symbols.partition_point(|symbol| symbol.address < address);
            let first = symbols.get(from).filter(|symbol| symbol.address == address);
            first.map(|symbol| symbol.name)
        };
        extents.slots = stubs::slots(elf, picker_at);
        for (range, name) in stubs::plt_entries(elf, &extents.slots) {
            extents.add(range, name.as_deref());
        }
        for symbol in &symbols {
            extents.add(symbol.range(), Some(symbol.name));
        }
        for range in unwind_ranges(elf) {
            extents.add(range, None);
        }
        for label in symbols.iter().rev().filter(|symbol| symbol.size == 0) {
            extents.add_label(label, segments);
        }
        for picker in symbols
            .iter()
            .filter(|symbol| symbol.picks)
            .take(MOST_PICKERS)
        {
            let code = code_at(elf.data(), segments, &picker.range());
            for choice in stubs::choices(code, picker.address) {
                extents.name(choice, picker.name);
            }
        }
        extents
    }

    pub(crate) fn containing(&self, address: u64) -> Option<Range<u64>> {
        let (&start, extent) = self.functions.range(..=address).next_back()?;
        (address < extent.end).then_some(start..extent.end)
    }

    /// The symbol of the function that starts at an address.
    pub(crate) fn symbol(&self, entry: u64) -> Option<&str> {
        self.functions.get(&entry)?.symbol.as_deref()
    }

    /// The functions that have symbols.
    pub(crate) fn named(&self) -> impl Iterator<Item = (Range<u64>, &str)> {
        let functions = self.functions.iter();
        functions.filter_map(|(&start, it)| Some((start..it.end, it.symbol.as_deref()?)))
    }

    /// The slot of the GOT that an instruction reads.
    pub(crate) fn slot(&self, instruction: &iced_x86::Instruction) -> Option<&Slot> {
        let is_relative = instruction.is_ip_rel_memory_operand();
        let slot = is_relative.then(|| instruction.ip_rel_memory_address());
        self.slots.get(&slot?)
    }

    /// Cuts the gap around an address into functions, and gives the one that holds the address.
    pub(crate) fn fill_gap(&mut self, address: u64, segment: &Segment, file: &[u8]) -> Range<u64> {
        let gap = self.gap_around(address, segment);
        let starts = gaps::function_starts(code_at(file, &[*segment], &gap), gap.start);
        let ends = starts.iter().skip(1).chain([&gap.end]);
        for (&start, &end) in starts.iter().zip(ends) {
            self.add(start..end, None);
        }
        self.containing(address).unwrap_or(gap)
    }

    fn gap_around(&self, address: u64, segment: &Segment) -> Range<u64> {
        let border = self.borders.partition_point(|&border| border <= address);
        let before = self.functions.range(..=address).next_back();
        let after = self.functions.range(address..).next();
        let starts = [
            before.map(|(_, extent)| extent.end),
            self.borders[..border].last().copied(),
        ];
        let ends = [
            after.map(|(&start, _)| start),
            self.borders.get(border).copied(),
        ];
        let whole = segment.addresses();
        let start = starts.into_iter().flatten().fold(whole.start, u64::max);
        start..ends.into_iter().flatten().fold(whole.end, u64::min)
    }

    /// Adds a function unless its start is taken, and cuts it short where the next one starts.
    fn add(&mut self, range: Range<u64>, symbol: Option<&str>) {
        if range.is_empty() || self.containing(range.start).is_some() {
            return;
        }
        let range = range.start..range.end.min(range.start.saturating_add(LONGEST_FUNCTION));
        let next = self.functions.range(range.clone()).next();
        let extent = Extent {
            end: next.map_or(range.end, |(&start, _)| start),
            symbol: symbol.map(Box::from),
        };
        self.functions.insert(range.start, extent);
    }

    /// A label of hand-written assembly reaches to whatever comes next.
    fn add_label(&mut self, label: &Symbol, segments: &[Segment]) {
        let holds = |segment: &&Segment| segment.addresses().contains(&label.address);
        if self.containing(label.address).is_some() {
            self.name(label.address, label.name);
        } else if let Some(segment) = segments.iter().find(holds) {
            let end = self.gap_around(label.address, segment).end;
            self.add(label.address..end, Some(label.name));
        }
    }

    fn name(&mut self, entry: u64, symbol: &str) {
        if let Some(extent) = self.functions.get_mut(&entry) {
            extent.symbol.get_or_insert_with(|| symbol.into());
        }
    }
}

impl Symbol<'_> {
    fn range(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.size)
    }
}

fn code_sections(elf: &Elf) -> Vec<Range<u64>> {
    let code = elf.sections().filter(|it| it.kind() == SectionKind::Text);
    let ranges = code.map(|it| it.address()..it.address().saturating_add(it.size()));
    ranges.collect()
}

/// The symbols of code, by address. Among aliases, the one that a programmer would write comes
/// first: `malloc` before `__libc_malloc` and `__GI___libc_malloc`.
fn symbols<'data>(elf: &Elf<'data>, debug_file: Option<&Elf<'data>>) -> Vec<Symbol<'data>> {
    let mut code = code_sections(elf);
    code.sort_unstable_by_key(|section| section.start);
    let in_code = |address: u64| {
        let before = &code[..code.partition_point(|section| section.start <= address)];
        before
            .last()
            .is_some_and(|section| section.contains(&address))
    };
    let mut budget = NameBudget::of(
        debug_file
            .filter(|it| it.data().len() > elf.data().len())
            .unwrap_or(elf),
    );
    let tables = [elf.dynamic_symbols(), elf.symbols()];
    let tables = tables
        .into_iter()
        .chain(debug_file.map(|file| file.symbols()));
    let ranked = tables.flatten().filter_map(|symbol| {
        let (kind, address) = (symbol.elf_symbol().st_type(), symbol.address());
        let is_code = [STT_FUNC, STT_GNU_IFUNC].contains(&kind)
            || (kind == STT_NOTYPE && symbol.is_global() && in_code(address));
        symbol.section_index().filter(|_| is_code)?;
        // A version follows the name as `@GLIBC_2.2.5` or `@@GLIBC_2.34`.
        let versioned = budget.spend(|| symbol.name_bytes())?;
        let name = versioned
            .split_once("@GLIBC")
            .map_or(versioned, |(name, _)| name);
        let name = name.split_once("@@").map_or(name, |(name, _)| name);
        let name = Some(name.trim_end_matches('@')).filter(|name| !name.is_empty())?;
        let underscores = name.len() - name.trim_start_matches('_').len();
        let rank = (address, symbol.is_local(), underscores, name.len(), name);
        let symbol = Symbol {
            address,
            size: symbol.size(),
            name,
            picks: kind == STT_GNU_IFUNC,
        };
        Some((rank, symbol))
    });
    let mut ranked: Vec<_> = ranked.collect();
    ranked.sort_unstable_by_key(|&(rank, _)| rank);
    ranked.into_iter().map(|(_, symbol)| symbol).collect()
}

/// The code that each entry of `.eh_frame` covers, up to the first damaged one.
fn unwind_ranges(elf: &Elf) -> Vec<Range<u64>> {
    let Some(section) = elf.section_by_name(".eh_frame") else {
        return Vec::new();
    };
    let table = EhFrame::new(section.data().unwrap_or_default(), gimli::LittleEndian);
    let bases = BaseAddresses::default().set_eh_frame(section.address());
    let mut entries = table.entries(&bases);
    // Each entry refers to a common one, which could be made as long as the file.
    let mut common = FxHashMap::default();
    let ranges = std::iter::from_fn(|| entries.next().ok()?).filter_map(|entry| match entry {
        CieOrFde::Cie(entry) => {
            common.insert(entry.offset(), entry);
            None
        }
        CieOrFde::Fde(partial) => {
            let known = |offset: EhFrameOffset| common.get(&offset.0).cloned();
            let entry = partial.parse(|_, _, offset| known(offset).ok_or(gimli::Error::Io));
            let entry = entry.ok()?;
            // A signal trampoline's entry starts one byte early, for the unwinder's sake.
            let early = u64::from(entry.is_signal_trampoline());
            let start = entry.initial_address();
            Some(start.checked_add(early)?..start.checked_add(entry.len())?)
        }
    });
    ranges.collect()
}
