//! The code that a profile covers, in one shape for both devices.

use std::num::NonZeroU64;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use super::sass::{Op, Sass};
use super::x86::X86;
use super::{Disassembly, columns, is_installed};
use crate::recording::bulk;
use crate::units::Address;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Device {
    Cpu,
    Gpu,
}

/// Derived from the code's content, so that it is the same in every run and on every host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FunctionId(pub u64);

impl FunctionId {
    /// `module_key` is a [`Module::key`], and `within` tells the module's functions apart.
    pub(crate) fn new(module_key: &str, within: &[u8]) -> Self {
        use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};
        FunctionId(xxh3_64_with_seed(within, xxh3_64(module_key.as_bytes())))
    }

    pub(crate) fn at(self, address: Address) -> Site {
        let function = self;
        Site { function, address }
    }
}

/// One instruction of one function: what every observation is keyed by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Site {
    pub function: FunctionId,
    pub address: Address,
}

/// An executable, a shared library or a cubin.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Module {
    /// What reports call it, such as `libz.so.1`.
    pub name: Arc<str>,
    pub path: Option<Arc<str>>,
    /// Its build id, or else a hash of its content, in hexadecimal.
    pub key: Arc<str>,
    /// `x86-64`, or an SM version such as `sm_90`.
    pub architecture: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum CodeKind {
    /// Code from a file, which is at the same address in every run.
    Compiled,
    /// Code that the program generated. It is known by name only.
    Jit,
    /// The operating system's code.
    System,
    /// Code that could not be identified.
    Unknown,
    /// Code that an interpreter ran. It has no instructions, and a frame for each line on a stack.
    Interpreted,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Function {
    pub device: Device,
    pub kind: CodeKind,
    pub module: Module,
    /// Demangled.
    pub name: Option<String>,
    /// As the linker knows it.
    pub symbol: Option<String>,
    pub entry: Address,
    /// The whole function, sorted by address. Empty when its code is not known.
    #[serde(with = "columns")]
    pub instructions: Vec<Instruction>,
    pub disassembly: Disassembly,
    /// The tree of inlined calls that [`Instruction::frame`] points into.
    #[serde(with = "bulk")]
    pub frames: Vec<SourceFrame>,
    /// The bytes of an x86 function's instructions. Older profiles lack them.
    #[serde(default, with = "serde_bytes")]
    pub machine_code: Vec<u8>,
    #[serde(skip)]
    pub(crate) landmarks: Landmarks,
}

/// What [`Function::landmarks`] found. It follows from the code, so it makes no difference.
#[derive(Clone, Debug, Default)]
pub(crate) struct Landmarks(OnceLock<Box<[u32]>>);

impl PartialEq for Landmarks {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Instruction {
    pub address: Address,
    pub length: u8,
    /// The index of its innermost frame in [`Function::frames`].
    pub frame: Option<u32>,
    pub flow: Flow,
    pub detail: Detail,
    /// On the line that it is shown on, or 0 if that is not known.
    pub column: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Detail {
    X86(X86),
    Sass(Sass),
}

/// Where control goes after an instruction. A target may lie outside the function.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Flow {
    Next,
    Jump(Address),
    /// To the target or to the next instruction.
    Branch(Address),
    /// To one of these targets, or to anywhere when none is known.
    /// They are behind a pointer to keep instructions small.
    IndirectJump(Arc<Vec<Address>>),
    /// To a callee, if it is known, and then back to the next instruction. For a call into
    /// another module through the GOT, it is the address of the slot.
    Call(Option<Address>),
    /// Out of the function: a return, an exit or a trap.
    Leave,
    /// Out of the function or to the next instruction: a predicated exit or return.
    MaybeLeave,
}

/// A source position, in a function that may have been inlined.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SourceFrame {
    pub function: Option<Arc<str>>,
    pub file: Option<Arc<str>>,
    pub line: Option<u32>,
    /// Whether the file is one of the compiler's, the standard library's or CUDA's headers.
    pub system: bool,
    /// The call that was inlined to give this frame. It has a lower index.
    pub caller: Option<u32>,
    /// Of the file as the compiler read it, where the debug info has one.
    #[serde(default)]
    pub checksum: Option<Checksum>,
}

/// The first half of a file's MD5.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Checksum(NonZeroU64);

impl Checksum {
    /// Assemblers write zeros for a sum that they do not know.
    pub(crate) fn of_md5(md5: [u8; 16]) -> Option<Self> {
        NonZeroU64::new(u128::from_le_bytes(md5) as u64).map(Checksum)
    }
}

impl Module {
    pub(crate) fn is_installed(&self) -> bool {
        self.path.as_deref().is_some_and(is_installed)
    }

    pub(crate) fn without_file(name: &str, key: &str, architecture: &str) -> Self {
        Module {
            name: name.into(),
            path: None,
            key: key.into(),
            architecture: architecture.into(),
        }
    }
}

impl SourceFrame {
    /// Its file and its line, if both are known.
    pub(crate) fn position(&self) -> Option<(&str, u32)> {
        self.file.as_deref().zip(self.line)
    }
}

impl Instruction {
    /// One without a source position.
    pub(crate) fn new(address: u64, length: u8, flow: Flow, detail: Detail) -> Self {
        Instruction {
            address: Address(address),
            length,
            frame: None,
            flow,
            detail,
            column: 0,
        }
    }

    /// Whether it is a GPU's instruction of this class.
    pub(crate) fn is(&self, op: Op) -> bool {
        matches!(self.detail, Detail::Sass(sass) if sass.op == op)
    }

    pub fn end(&self) -> Address {
        Address(self.address.0.saturating_add(self.length.into()))
    }
}

impl Function {
    /// A function without a name or code.
    pub(crate) fn new(device: Device, kind: CodeKind, module: Module) -> Self {
        Function {
            device,
            kind,
            module,
            name: None,
            symbol: None,
            entry: Address(0),
            instructions: Vec::new(),
            disassembly: Disassembly::default(),
            frames: Vec::new(),
            machine_code: Vec::new(),
            landmarks: Landmarks::default(),
        }
    }

    /// For interpreted code, whose frames are in order of line.
    pub(crate) fn add_lines(&mut self, frames: impl IntoIterator<Item = SourceFrame>) {
        self.frames.extend(frames);
        self.frames.sort_by_key(|frame| frame.line);
        self.frames.dedup_by_key(|frame| frame.line);
    }

    pub fn index_of(&self, address: Address) -> Option<usize> {
        self.instructions
            .binary_search_by_key(&address, |instruction| instruction.address)
            .ok()
    }

    pub fn instruction(&self, address: Address) -> Option<&Instruction> {
        self.index_of(address)
            .map(|index| &self.instructions[index])
    }

    /// The few instructions that every job must look at, with their indices: those that lead to the
    /// entry, spin, or compute on vectors. The code is searched once.
    pub(crate) fn landmarks(&self) -> impl Iterator<Item = (usize, &Instruction)> + Clone {
        let is_landmark = |&index: &u32| {
            let instruction = &self.instructions[index as usize];
            let x86 = X86::of(instruction);
            let enters = matches!(instruction.flow,
                Flow::Jump(to) | Flow::Branch(to) | Flow::Call(Some(to)) if to == self.entry);
            enters || x86.spins || x86.vector_bits > 0
        };
        let find = || {
            (0..self.instructions.len() as u32)
                .filter(is_landmark)
                .collect()
        };
        let indices = self.landmarks.0.get_or_init(find).iter();
        indices.filter_map(|&it| Some((it as usize, self.instructions.get(it as usize)?)))
    }

    /// An instruction's disassembly, if a disassembler was at hand.
    pub fn text(&self, instruction: &Instruction) -> Option<&str> {
        let index = self.index_of(instruction.address)?;
        self.disassembly.line(index, self.instructions.len())
    }

    /// An instruction's first word after any predicate.
    pub(crate) fn mnemonic(&self, instruction: &Instruction) -> Option<&str> {
        let mut words = self.text(instruction)?.split_whitespace();
        words.find(|word| !word.starts_with('@'))
    }

    /// An instruction's frames, innermost first.
    pub fn chain(&self, instruction: &Instruction) -> impl Iterator<Item = &SourceFrame> + use<'_> {
        let mut next = instruction.frame;
        std::iter::from_fn(move || {
            let index = next?;
            let frame = self.frames.get(index as usize)?;
            next = frame.caller.filter(|&caller| caller < index);
            Some(frame)
        })
    }

    /// The frame that an instruction is shown on: the innermost outside system headers, or the
    /// outermost when all are inside them.
    pub fn shown_frame(&self, instruction: &Instruction) -> Option<&SourceFrame> {
        let located = || self.chain(instruction).filter(|frame| frame.file.is_some());
        located()
            .find(|frame| !frame.system)
            .or_else(|| located().last())
    }

    /// The same for the instruction at an address.
    pub(crate) fn shown_at(&self, address: Address) -> Option<&SourceFrame> {
        self.shown_frame(self.instruction(address)?)
    }

    /// Where the function itself begins, whatever was inlined at its entry.
    pub(crate) fn first_frame(&self) -> Option<&SourceFrame> {
        self.chain(self.instruction(self.entry)?).last()
    }

    /// Whether the linker wrote it, so that no flag would give it lines. The stub of an `IFUNC`
    /// may have no name, and is known by its jump through the GOT.
    pub(crate) fn is_stub(&self) -> bool {
        let mut first = self.instructions.iter().take(3);
        match &self.symbol {
            Some(symbol) => symbol.ends_with("@plt"),
            None => {
                self.instructions.len() <= 8
                    && first.any(|it| matches!(it.flow, Flow::IndirectJump(_)))
            }
        }
    }

    /// Its name, or where it is when it has none.
    pub fn label(&self) -> String {
        match (&self.name, self.kind) {
            (Some(name), _) => name.clone(),
            (None, CodeKind::Compiled) => format!("{}+{:#x}", self.module.name, self.entry.0),
            (None, _) => self.module.name.to_string(),
        }
    }
}
