//! Finds the function that a place in a binary belongs to, and describes those functions.
//!
//! Locating needs only a binary's segments and symbols. Decoding and DWARF are the slow part, so
//! they wait for [`CpuCode::describe`] and are done only for functions that something fell on.

mod binary;
mod checksums;
mod clock;
mod debug_files;
mod decode;
mod dwarf;
mod extents;
mod gaps;
mod image;
mod lines;
mod perf_map;
pub(crate) mod search;
mod spin;
mod stubs;
mod warning;

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

pub use perf_map::PerfMap;

use crate::meter;
use crate::profile::{CodeKind, Device, Function, FunctionId, Module, Site, Within};
use crate::recording::binary::Binary;
use crate::text::hexadecimal;
use crate::units::{Address, FileOffset};
use crate::warning::Warning;
use binary::OpenBinary;
use warning::CodeWarning;

/// The module that [`CpuCode::named`] is given for generated code.
pub(crate) const JIT_MODULE: &str = "[jit]";
/// Likewise for the kernel.
pub(crate) const KERNEL_MODULE: &str = "[kernel]";
/// Likewise for an address that no mapping held.
pub(crate) const UNKNOWN_MODULE: &str = "[unknown]";

const ARCHITECTURE: &str = "x86-64";

/// A binary that [`CpuCode`] has been told of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BinaryId(usize);

#[derive(Default)]
pub struct CpuCode {
    binaries: Vec<Slot>,
    ids: FxHashMap<Binary, BinaryId>,
    /// Those that [`CpuCode::open_ahead`] has read, and that nobody has asked for yet.
    opened_ahead: FxHashMap<Binary, Result<OpenBinary, CodeWarning>>,
    named: FxHashSet<FunctionId>,
    undescribed_names: Vec<(FunctionId, Function)>,
}

enum Slot {
    Open(Box<OpenBinary>),
    /// The name of a binary that could not be read.
    Unreadable(String),
}

impl CpuCode {
    /// Reads the symbols of several binaries at once, for [`CpuCode::binary`] to find.
    pub(crate) fn open_ahead<'b>(&mut self, binaries: impl Iterator<Item = &'b Binary>) {
        let is_new = |binary: &&Binary| {
            !self.ids.contains_key(binary)
                && self.with_key(&hexadecimal(&binary.build_id)).is_none()
        };
        let open = |binary: &Binary| (binary.clone(), OpenBinary::open(binary));
        let new: Vec<_> = binaries.filter(is_new).collect();
        self.opened_ahead = new.into_par_iter().with_max_len(1).map(open).collect();
    }

    /// Opens a binary once. One that is missing or has changed gives a warning, and its code is
    /// then unknown.
    pub fn binary(&mut self, binary: &Binary, warnings: &mut Vec<Warning>) -> BinaryId {
        if let Some(&id) = self.ids.get(binary) {
            return id;
        }
        let known = self.with_key(&hexadecimal(&binary.build_id));
        let ahead = self.opened_ahead.remove(binary);
        let open = || ahead.unwrap_or_else(|| OpenBinary::open(binary));
        let id = known.unwrap_or_else(|| match open() {
            Ok(open) => self
                .with_key(&open.module.key)
                .unwrap_or_else(|| self.insert(Slot::Open(Box::new(open)))),
            Err(problem) => {
                warnings.push(problem.about(binary.path()));
                self.insert(Slot::Unreadable(binary::file_name(binary.path())))
            }
        });
        self.ids.insert(binary.clone(), id);
        id
    }

    /// The site at an offset, and the offset at which its function ends.
    pub fn locate(&mut self, binary: BinaryId, offset: FileOffset) -> (Site, FileOffset) {
        let (module, end) = match &mut self.binaries[binary.0] {
            Slot::Open(open) => match open.locate(offset) {
                Some(found) => return found,
                None => (open.module.name.to_string(), open.next_segment(offset)),
            },
            Slot::Unreadable(name) => (name.clone(), FileOffset(u64::MAX)),
        };
        (self.named(CodeKind::Unknown, &module, None), end)
    }

    /// That of the function that starts at an offset.
    pub(crate) fn symbol_at(&self, binary: BinaryId, offset: FileOffset) -> Option<&str> {
        match &self.binaries[binary.0] {
            Slot::Open(open) => open.symbol_at(offset),
            Slot::Unreadable(_) => None,
        }
    }

    /// The name of the variable that holds an address.
    pub(crate) fn variable(&self, binary: BinaryId, address: u64) -> Option<String> {
        match &self.binaries[binary.0] {
            Slot::Open(open) => open.variable(address),
            Slot::Unreadable(_) => None,
        }
    }

    /// Has the functions that match described, though nothing may fall on them: one can pass a
    /// call on by a jump, and its absence would say that the pattern matches nothing.
    pub(crate) fn locate_matches(&mut self, within: &Within) {
        const MOST_IN_A_BINARY: usize = 1000;
        self.binaries.par_iter_mut().for_each(|slot| {
            if let Slot::Open(open) = slot {
                for function in open.matches(within).iter().take(MOST_IN_A_BINARY) {
                    open.locate(function.start);
                }
            }
        });
    }

    /// The one site of code that is known by name only: JIT code, the kernel, or unknown code.
    pub(crate) fn named(&mut self, kind: CodeKind, module: &str, name: Option<&str>) -> Site {
        let function = FunctionId::new(module, name.unwrap_or("").as_bytes());
        if self.named.insert(function) {
            let module = Module::without_file(module, module, ARCHITECTURE);
            let described = Function {
                name: name.map(super::names::demangle),
                symbol: name.map(str::to_owned),
                ..Function::new(Device::Cpu, kind, module)
            };
            self.undescribed_names.push((function, described));
        }
        function.at(Address(0))
    }

    /// Describes the functions that were located since the last call.
    pub fn describe(&mut self, warnings: &mut Vec<Warning>) -> Vec<(FunctionId, Function)> {
        let mut functions = std::mem::take(&mut self.undescribed_names);
        let pending = |slot: &Slot| match slot {
            Slot::Open(open) => open.pending(),
            Slot::Unreadable(_) => 0,
        };
        meter::expect(self.binaries.iter().map(pending).sum());
        let slots = self.binaries.par_iter_mut().with_max_len(1);
        let open = slots.filter_map(|slot| match slot {
            Slot::Open(open) => Some(open),
            Slot::Unreadable(_) => None,
        });
        let describe = |binary: &mut Box<OpenBinary>| {
            let mut problems = Vec::new();
            let described = binary.describe(&mut problems);
            meter::advance(described.len());
            (described, problems)
        };
        for (described, problems) in open.map(describe).collect::<Vec<_>>() {
            functions.extend(described);
            warnings.extend(problems);
        }
        functions
    }

    /// A binary with this content that can still be read.
    fn with_key(&self, key: &str) -> Option<BinaryId> {
        let matches = |slot: &Slot| match slot {
            Slot::Open(open) => *open.module.key == *key && open.image.is_intact(),
            Slot::Unreadable(_) => false,
        };
        self.binaries.iter().position(matches).map(BinaryId)
    }

    fn insert(&mut self, slot: Slot) -> BinaryId {
        self.binaries.push(slot);
        BinaryId(self.binaries.len() - 1)
    }
}
