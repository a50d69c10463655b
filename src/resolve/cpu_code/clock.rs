//! Finds where code reads the clock, and the branches that depend on what it read.
//!
//! A loop that such a branch ends runs until a deadline, so its counts depend on speed. A loop
//! that only times its own passes has no such branch.

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register,
};
use rustc_hash::FxHashMap;

use super::binary::function_name;
use super::extents::Extents;
use super::image::{Segment, code_at};
use super::stubs::Slot;

const READERS: [&str; 8] = [
    "clock_gettime",
    "gettimeofday",
    "timespec_get",
    "time",
    "clock",
    "omp_get_wtime",
    "MPI_Wtime",
    "PMPI_Wtime",
];
const READER_ENDINGS: [&str; 5] = [
    "_clock::now()",
    "time::Instant::now",
    "time::Instant::elapsed",
    "time::SystemTime::now",
    "time::SystemTime::elapsed",
];
/// A function such as `double now(void)` has at most this many bytes, and as many layers.
const LONGEST_WRAPPER: u64 = 256;
const DEEPEST_WRAPPER: u32 = 3;
/// For how many instructions a reading is followed.
const REACH: usize = 48;
/// The size of a `timespec` or a `timeval`.
const READING_BYTES: u64 = 16;

pub(crate) struct Clocks<'a> {
    extents: &'a Extents,
    file: &'a [u8],
    segments: &'a [Segment],
    /// Whether the function at each address does nothing but read the clock.
    readers: FxHashMap<u64, bool>,
}

impl<'a> Clocks<'a> {
    pub(crate) fn new(extents: &'a Extents, file: &'a [u8], segments: &'a [Segment]) -> Self {
        Clocks {
            extents,
            file,
            segments,
            readers: FxHashMap::default(),
        }
    }

    /// Whether an instruction of a function reads the clock, or calls something that only does.
    pub(crate) fn reads(&mut self, code: &[Instruction], index: usize) -> bool {
        self.reads_within(code, index, DEEPEST_WRAPPER)
    }

    fn reads_within(&mut self, code: &[Instruction], index: usize, depth: u32) -> bool {
        let call = &code[index];
        let through = match (call.mnemonic(), call.op0_kind()) {
            (Mnemonic::Rdtsc | Mnemonic::Rdtscp, _) => return true,
            (Mnemonic::Call, OpKind::NearBranch64) => {
                return self.is_reader(call.near_branch_target(), depth);
            }
            (Mnemonic::Call, OpKind::Register) => origin(&code[..index], call.op0_register()),
            (Mnemonic::Call, _) => Some(call),
            _ => None,
        };
        match through.and_then(|it| self.extents.slot(it)) {
            Some(&Slot::Local(entry)) => self.is_reader(entry, depth),
            Some(Slot::Import(symbol)) => is_reader_name(symbol),
            _ => false,
        }
    }

    fn is_reader(&mut self, entry: u64, depth: u32) -> bool {
        if let Some(&known) = self.readers.get(&entry) {
            return known;
        }
        let is_reader = self.extents.symbol(entry).is_some_and(is_reader_name)
            || (depth > 0 && self.wraps_reader(entry, depth - 1));
        if is_reader || depth == DEEPEST_WRAPPER {
            self.readers.insert(entry, is_reader);
        }
        is_reader
    }

    /// Whether a short function without a loop reads the clock, and calls nothing else on its way.
    fn wraps_reader(&mut self, entry: u64, depth: u32) -> bool {
        let is_short = |it: &std::ops::Range<u64>| it.end - it.start <= LONGEST_WRAPPER;
        let Some(extent) = self.extents.containing(entry).filter(is_short) else {
            return false;
        };
        let bytes = code_at(self.file, self.segments, &(entry..extent.end));
        let decoder = Decoder::with_ip(64, bytes, entry, DecoderOptions::NONE);
        let returns = |it: &Instruction| it.flow_control() == FlowControl::Return;
        let code: Vec<_> = decoder.into_iter().take_while(|it| !returns(it)).collect();
        let mut has_read = false;
        for (index, instruction) in code.iter().enumerate() {
            let repeats = (entry..=instruction.ip()).contains(&instruction.near_branch_target());
            let may_fail = index > 0 && code[index - 1].is_jcc_short_or_near();
            if self.reads_within(&code, index, depth) {
                has_read = true;
            } else if repeats || (instruction.mnemonic() == Mnemonic::Call && !may_fail) {
                return false;
            }
        }
        has_read
    }
}

fn is_reader_name(symbol: &str) -> bool {
    let name = symbol.trim_end_matches("@plt");
    let is_candidate = ["3now", "7elapsed"].iter().any(|it| name.contains(it));
    let demangled = || function_name(name).replace(['<', '>'], "");
    READERS.contains(&name.trim_start_matches('_'))
        || (is_candidate && READER_ENDINGS.iter().any(|it| demangled().ends_with(it)))
}

/// The latest instruction to give a register its value, looking through copies.
fn origin(before: &[Instruction], mut register: Register) -> Option<&Instruction> {
    const FURTHEST: usize = 256;
    for instruction in before.iter().rev().take(FURTHEST) {
        let is_load = matches!(instruction.mnemonic(), Mnemonic::Mov | Mnemonic::Lea);
        if is_load && instruction.op0_register().full_register() == register {
            match instruction.op1_register() {
                Register::None | Register::RSP => return Some(instruction),
                source => register = source.full_register(),
            }
        }
    }
    None
}

/// A register, or memory as a base register and a displacement.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Register(Register),
    Memory(Register, u64),
}

/// Where a call leaves its reading: in the result's registers, or where an argument points.
fn results(code: &[Instruction], read: usize) -> Vec<Place> {
    let registers = [Register::RAX, Register::RDX, Register::XMM0];
    let mut places = Vec::from(registers.map(|it| Place::Register(it.full_register())));
    let since_call = code[..read].iter().rev();
    let arguments = since_call.take_while(|it| it.mnemonic() != Mnemonic::Call);
    for argument in arguments.take(4) {
        let register = argument.op0_register();
        let is_pointer = [Register::RDI, Register::RSI].contains(&register);
        let (base, start) = match origin(&code[..read], register).filter(|_| is_pointer) {
            Some(it) if it.op1_register() == Register::RSP => (Register::RSP, 0),
            Some(it) if it.mnemonic() == Mnemonic::Lea => {
                (it.memory_base(), it.memory_displacement64())
            }
            _ => continue,
        };
        places.extend((0..READING_BYTES).map(|at| Place::Memory(base, start.wrapping_add(at))));
    }
    places
}

/// The conditional branches that depend on a reading, up to the next call. It is followed past
/// each branch as if that were not taken, and along jumps.
pub(crate) fn dependent_branches(code: &[Instruction], read: usize) -> Vec<usize> {
    let reads = |access| !matches!(access, OpAccess::Write | OpAccess::NoMemAccess);
    let writes = |access| matches!(access, OpAccess::Write | OpAccess::ReadWrite);
    let mut factory = InstructionInfoFactory::new();
    let (mut timed, mut flags_are_timed) = (results(code, read), false);
    let (mut branches, mut index) = (Vec::new(), read + 1);
    for _ in 0..REACH {
        let Some(instruction) = code.get(index) else {
            break;
        };
        match instruction.flow_control() {
            FlowControl::Next => {}
            FlowControl::ConditionalBranch => branches.extend(flags_are_timed.then_some(index)),
            FlowControl::UnconditionalBranch => {
                let target = instruction.near_branch_target();
                index = code.partition_point(|it| it.ip() < target);
                continue;
            }
            _ => break,
        }
        let info = factory.info(instruction);
        let registers = info.used_registers().iter();
        let registers =
            registers.map(|it| (Place::Register(it.register().full_register()), it.access()));
        let memory = info.used_memory().iter();
        let used = registers
            .chain(memory.map(|it| (Place::Memory(it.base(), it.displacement()), it.access())));
        let is_timed = (flags_are_timed && instruction.rflags_read() != 0)
            || used
                .clone()
                .any(|(place, access)| reads(access) && timed.contains(&place));
        for (place, _) in used.filter(|&(_, access)| writes(access)) {
            timed.retain(|&it| it != place);
            timed.extend(is_timed.then_some(place));
        }
        if instruction.rflags_modified() != 0 {
            flags_are_timed = is_timed;
        }
        index += 1;
    }
    branches
}
