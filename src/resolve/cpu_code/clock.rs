//! Finds where code reads the clock, so that the time there can go to a loop that spins on it.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};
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
