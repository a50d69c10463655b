//! Finds functions in cubins, and describes them.
//!
//! A function here is a whole section of code: a kernel with the subroutines that were compiled
//! into it, or a device function that was linked. Only those that ran are described.

mod cache;
mod cubin;
mod disassembly;
mod encoding;
mod function;
mod lines;
mod locate;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;

pub use encoding::CHECKED_ARCHITECTURES;
pub(crate) use locate::nvdisasm_candidates;

use crate::profile::sass::{INSTRUCTION_BYTES, Op};
use crate::profile::{CodeKind, Device, Flow, Function, FunctionId, Instruction, Module, Site};
use crate::resolve::names::demangle;
use crate::units::Address;
use crate::warning::Warning;
use cubin::{Cubin, CubinError, Symbol};
use disassembly::Listing;
use function::Section;
use lines::Lines;

/// Older architectures have instructions of another size, and CUPTI does not sample them.
const OLDEST_ARCHITECTURE: u32 = 70;

/// The functions that are not yet described, with their symbols, by CRC and image.
type Pending = BTreeMap<(u64, usize), Vec<(FunctionId, String)>>;

#[derive(Default)]
pub struct GpuCode {
    /// By CRC, which cubins share if they differ only in their functions' names.
    images: HashMap<u64, Vec<Image>>,
    /// The samples of each function that was ever asked for.
    weights: HashMap<FunctionId, u64>,
    pending: Pending,
    neighbours: Vec<PathBuf>,
}

struct Image {
    bytes: Vec<u8>,
    symbols: HashMap<String, Symbol>,
    /// For each section of code, its symbols by their first address.
    routines: HashMap<usize, BTreeMap<u64, String>>,
}

/// A function, with the code that its text is still to be made from.
struct Described<'a> {
    id: FunctionId,
    function: Function,
    listing: Option<Listing<'a>>,
    /// The functions that the loader puts into calls, by address.
    linked: HashMap<u64, String>,
}

impl GpuCode {
    /// Keeps a cubin under the CRC that CUPTI gives it.
    pub fn add_cubin(&mut self, crc: u64, image: Vec<u8>) {
        let alike = self.images.entry(crc).or_default();
        // Every run and every rank brings the same cubins again.
        if alike.iter().any(|known| known.bytes == image) {
            return;
        }
        let image = Image::new(image);
        if !alike.iter().any(|known| known.routines == image.routines) {
            alike.push(image);
        }
    }

    /// Looks for `nvdisasm` also in the toolkit or Python environment that holds this file.
    pub fn look_beside(&mut self, file: PathBuf) {
        if file.is_absolute() && !self.neighbours.contains(&file) {
            self.neighbours.push(file);
        }
    }

    /// The function with this mangled name, or the one that holds it as a subroutine.
    pub fn function(&mut self, crc: u64, symbol: &str) -> FunctionId {
        self.site(crc, symbol, 0).function
    }

    /// The instruction that CUPTI names by a symbol and an offset from it.
    pub fn site(&mut self, crc: u64, symbol: &str, offset: u64) -> Site {
        let mut alike = self.images.get(&crc).into_iter().flatten().enumerate();
        let holder = alike.find_map(|(index, image)| Some((index, image.holder(symbol)?)));
        let (image, (symbol, start)) = holder.unwrap_or((0, (symbol, 0)));
        let function = FunctionId::in_cubin(crc, symbol);
        self.weights.entry(function).or_insert_with(|| {
            self.pending
                .entry((crc, image))
                .or_default()
                .push((function, symbol.to_owned()));
            0
        });
        function.at(Address(start.wrapping_add(offset)))
    }

    /// Notes samples on a function. Those with most are disassembled first.
    pub(crate) fn weigh(&mut self, function: FunctionId, samples: u64) {
        if let Some(weight) = self.weights.get_mut(&function) {
            *weight = weight.saturating_add(samples);
        }
    }

    /// Describes the functions that were asked for since the last call.
    pub fn describe(&mut self, warnings: &mut Vec<Warning>) -> Vec<(FunctionId, Function)> {
        let pending = std::mem::take(&mut self.pending);
        let mut all = self.decode(pending, warnings);
        all.sort_by_key(|it| {
            (
                Reverse(self.weights[&it.id]),
                it.function.instructions.len(),
            )
        });
        let (listings, listed): (Vec<_>, Vec<_>) = all
            .iter_mut()
            .filter_map(|it| Some((it.listing.take()?, it)))
            .unzip();
        let find_tools = || nvdisasm_candidates(&self.neighbours);
        if !listings.is_empty() {
            let texts = disassembly::disassemble(&listings, find_tools, warnings);
            for (described, text) in listed.into_iter().zip(texts) {
                described.set_text(text.unwrap_or_default());
            }
        }
        all.into_iter().map(|it| (it.id, it.function)).collect()
    }

    /// The same, without running `nvdisasm`.
    pub fn describe_without_text(
        &mut self,
        warnings: &mut Vec<Warning>,
    ) -> Vec<(FunctionId, Function)> {
        let pending = std::mem::take(&mut self.pending);
        let all = self.decode(pending, warnings);
        all.into_iter().map(|it| (it.id, it.function)).collect()
    }

    fn decode(&self, pending: Pending, warnings: &mut Vec<Warning>) -> Vec<Described<'_>> {
        let mut all = Vec::new();
        for ((crc, index), wanted) in pending {
            let first = all.len();
            all.extend(
                wanted
                    .into_iter()
                    .map(|(id, symbol)| Described::named(crc, id, symbol)),
            );
            if let Some(image) = self.images.get(&crc).and_then(|alike| alike.get(index))
                && let Err(error) = image.describe(&mut all[first..])
            {
                warnings.push(Warning::new(
                    "unreadable-cubin",
                    format!(
                        "GPU module {} could not be read in full ({error}), so its functions may \
                         lack lines or instructions. Their times hold. Rebuild it, or record again.",
                        all[first].function.module.name
                    ),
                ));
            }
        }
        warnings.extend(assumed_encodings(&all));
        all
    }
}

/// One warning for each architecture that was decoded without having been checked.
fn assumed_encodings(all: &[Described]) -> impl Iterator<Item = Warning> + use<> {
    let unchecked = all.iter().filter_map(|described| {
        let architecture = described.listing.as_ref()?.architecture;
        let is_decoded = !described.function.instructions.first()?.is(Op::Undecoded);
        (is_decoded && !CHECKED_ARCHITECTURES.contains(&architecture)).then_some(architecture)
    });
    BTreeSet::from_iter(unchecked)
        .into_iter()
        .map(|architecture| {
            let message = format!(
                "cyclemap has not been checked on sm_{architecture}. Its code reads like that of \
             earlier GPUs, and is blamed in the same way, but the stalls of a new kind of \
             instruction may go to another one. A later release may know it."
            );
            Warning::new("unchecked-architecture", message)
        })
}

impl Image {
    /// One that cannot be parsed has no symbols. It gets its warning only if it ran.
    fn new(bytes: Vec<u8>) -> Self {
        let symbols = Cubin::parse(&bytes)
            .and_then(|cubin| cubin.functions())
            .unwrap_or_default();
        let mut routines = HashMap::<usize, BTreeMap<u64, String>>::new();
        for (name, symbol) in &symbols {
            let section = routines.entry(symbol.section).or_default();
            let kept = section.entry(symbol.start).or_insert_with(|| name.clone());
            // Of two names for one address, the same one must win in every run.
            if name < kept {
                kept.clone_from(name);
            }
        }
        Image {
            bytes,
            symbols,
            routines,
        }
    }

    /// The first symbol of the section that `symbol` is in, and where `symbol` starts.
    fn holder(&self, symbol: &str) -> Option<(&str, u64)> {
        let symbol = self.symbols.get(symbol)?;
        let (_, first) = self.routines.get(&symbol.section)?.first_key_value()?;
        Some((first, symbol.start))
    }

    fn describe<'a>(&'a self, wanted: &mut [Described<'a>]) -> Result<(), CubinError> {
        let cubin = Cubin::parse(&self.bytes)?;
        if self.symbols.is_empty() {
            cubin.functions()?;
        }
        let architecture = cubin.architecture;
        let section_of =
            |it: &Described| Some(self.symbols.get(it.function.symbol.as_ref()?)?.section);
        let sections = wanted.iter().filter_map(section_of);
        let mut lines: HashMap<_, _> = sections
            .map(|section| (section, Lines::default()))
            .collect();
        let lines_read = lines::read(&cubin, &mut lines);
        for described in wanted {
            described.function.module.architecture = format!("sm_{architecture}").into();
            let Some(section) =
                section_of(described).filter(|_| architecture >= OLDEST_ARCHITECTURE)
            else {
                continue;
            };
            let code = cubin.data(section)?;
            let code = &code[..code.len() - code.len() % usize::from(INSTRUCTION_BYTES)];
            (described.function.instructions, described.function.frames) = Section {
                code,
                architecture,
                routines: &self.routines[&section],
                jump_tables: cubin.jump_tables(section)?,
                lines: lines.remove(&section).unwrap_or_default(),
            }
            .describe();
            described.function.kind = CodeKind::Compiled;
            described.listing = (!code.is_empty()).then_some(Listing { code, architecture });
            for relocation in cubin.relocations(section)? {
                let patched = described.function.instruction(Address(relocation.offset));
                if patched.is_some_and(|it| it.flow == Flow::Call(None)) {
                    let callee = cubin.name(relocation.symbol)?;
                    described.linked.insert(relocation.offset, callee);
                }
            }
        }
        lines_read
    }
}

impl Described<'_> {
    /// A function of which only the name is known so far.
    fn named(crc: u64, id: FunctionId, symbol: String) -> Self {
        let name = format!("{:08x}.cubin", crc as u32);
        let module = Module::without_file(&name, &format!("{crc:016x}"), "unknown");
        let function = Function {
            name: (!symbol.is_empty()).then(|| demangle(&symbol)),
            symbol: (!symbol.is_empty()).then_some(symbol),
            ..Function::new(Device::Gpu, CodeKind::Unknown, module)
        };
        Described {
            id,
            function,
            listing: None,
            linked: HashMap::new(),
        }
    }

    fn set_text(&mut self, lines: Vec<String>) {
        let with_callee = |(instruction, text): (&Instruction, String)| {
            let callee = self.linked.get(&instruction.address.0);
            match callee.zip(text.rsplit_once(" 0x")) {
                Some((callee, (head, _))) => format!("{head} `({callee})"),
                None => text,
            }
        };
        let lines = self.function.instructions.iter().zip(lines);
        self.function.disassembly = lines.map(with_callee).collect();
    }
}
