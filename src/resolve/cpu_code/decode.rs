//! Decodes a function's x86-64 code into the profile's instructions, in Intel syntax.

use std::collections::BTreeSet;

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Formatter, IntelFormatter, Mnemonic, OpKind, Register,
};
use rustc_hash::FxHashMap;

use super::clock::Clocks;
use super::extents::Extents;
use super::spin;
use super::stubs::Slot;
use crate::profile::x86::{Pace, Role, X86};
use crate::profile::{Detail, Disassembly, Flow, Instruction};
use crate::units::Address;

/// A callee's name is cut to this many characters. Templates make names of thousands.
const LONGEST_NAME: usize = 60;

pub(crate) struct Disassembler<'a> {
    extents: &'a Extents,
    clocks: Clocks<'a>,
    formatter: IntelFormatter,
    /// What follows a call or a jump to each address: the name of the function there, if any.
    notes: FxHashMap<u64, String>,
}

impl<'a> Disassembler<'a> {
    pub(crate) fn new(extents: &'a Extents, clocks: Clocks<'a>) -> Self {
        let mut formatter = IntelFormatter::new();
        let options = formatter.options_mut();
        options.set_hex_prefix("0x");
        options.set_hex_suffix("");
        options.set_uppercase_hex(false);
        options.set_space_after_operand_separator(true);
        options.set_branch_leading_zeros(false);
        options.set_show_branch_size(false);
        options.set_rip_relative_addresses(true);
        Disassembler {
            extents,
            clocks,
            formatter,
            notes: FxHashMap::default(),
        }
    }

    /// Decodes from the entry to the end. Hand-written assembly may keep data between its blocks,
    /// so the decoder falls back into step at the target of every forward branch.
    pub(crate) fn function(&mut self, code: &[u8], entry: u64) -> (Vec<Instruction>, Disassembly) {
        let mut decoder = Decoder::with_ip(64, code, entry, DecoderOptions::NONE);
        let mut instructions = Vec::<Instruction>::new();
        let (mut lines, mut decodings) = (Vec::new(), Vec::new());
        let mut targets = BTreeSet::new();
        let mut position = 0;
        while position < code.len() && decoder.set_position(position).is_ok() {
            let address = entry + position as u64;
            decoder.set_ip(address);
            let decoded = decoder.decode();
            let end = address.saturating_add(decoded.len() as u64);
            let straddled = targets.range(address + 1..end.max(address + 1)).next();
            // Old glibc jumps over a `lock` prefix, into the instruction.
            let is_code =
                !decoded.is_invalid() && (straddled.is_none() || decoded.has_lock_prefix());
            let (instruction, text) = match is_code {
                true => self.instruction(&decoded),
                false => (data_byte(address), format!(".byte {:#04x}", code[position])),
            };
            if let Flow::Branch(target) | Flow::Jump(target) = instruction.flow {
                targets.insert(target.0);
            }
            position += usize::from(instruction.length);
            instructions.push(instruction);
            lines.push(text);
            let mut decoding = if is_code { decoded } else { Default::default() };
            decoding.set_ip(address);
            decodings.push(decoding);
        }
        spin::mark(&mut instructions, code, entry);
        self.mark_clock(&mut instructions, &decodings);
        instructions.shrink_to_fit();
        (instructions, lines.into_iter().collect())
    }

    fn mark_clock(&mut self, instructions: &mut [Instruction], code: &[iced_x86::Instruction]) {
        for read in (0..code.len()).filter(|&index| self.clocks.reads(code, index)) {
            if let Detail::X86(x86) = &mut instructions[read].detail {
                x86.role = Role::ClockRead;
            }
        }
    }

    fn instruction(&mut self, decoded: &iced_x86::Instruction) -> (Instruction, String) {
        let mut text = String::new();
        self.formatter.format(decoded, &mut text);
        let detail = Detail::X86(X86 {
            role: role(decoded),
            vector_bits: vector_bits(decoded, &text),
            pace: pace(decoded, &text),
            spins: false,
            memory: touches_memory(decoded),
        });
        let (flow, import) = match (flow(decoded), self.extents.slot(decoded)) {
            (Flow::Call(_), Some(&Slot::Local(entry))) => (Flow::Call(Some(Address(entry))), None),
            (Flow::Call(_), Some(Slot::Import(symbol))) => {
                let slot = Address(decoded.ip_rel_memory_address());
                (Flow::Call(Some(slot)), Some(&**symbol))
            }
            (flow, _) => (flow, None),
        };
        if let Flow::Call(Some(target)) | Flow::Jump(target) | Flow::Branch(target) = flow
            && let Some(symbol) = import.or_else(|| self.extents.symbol(target.0))
        {
            text.push_str(self.notes.entry(target.0).or_insert_with(|| note(symbol)));
        }
        let length = decoded.len() as u8;
        (Instruction::new(decoded.ip(), length, flow, detail), text)
    }
}

fn note(symbol: &str) -> String {
    let name = super::binary::function_name(symbol);
    match name.char_indices().nth(LONGEST_NAME) {
        Some((cut, _)) => format!(" <{}…>", &name[..cut]),
        None => format!(" <{name}>"),
    }
}

fn data_byte(address: u64) -> Instruction {
    Instruction::new(address, 1, Flow::Leave, Detail::X86(X86::default()))
}

fn flow(decoded: &iced_x86::Instruction) -> Flow {
    let is_direct = decoded.op0_kind() == OpKind::NearBranch64;
    let target = is_direct.then(|| Address(decoded.near_branch_target()));
    match (decoded.flow_control(), target) {
        (FlowControl::UnconditionalBranch, Some(target)) => Flow::Jump(target),
        (FlowControl::ConditionalBranch | FlowControl::XbeginXabortXend, Some(target)) => {
            Flow::Branch(target)
        }
        (FlowControl::IndirectBranch, _) => Flow::IndirectJump(Default::default()),
        (FlowControl::Call, Some(_)) | (FlowControl::IndirectCall, _) => Flow::Call(target),
        (FlowControl::Return | FlowControl::Exception, _) => Flow::Leave,
        _ if matches!(decoded.mnemonic(), Mnemonic::Int3 | Mnemonic::Hlt) => Flow::Leave,
        _ => Flow::Next,
    }
}

fn role(decoded: &iced_x86::Instruction) -> Role {
    let repeats = decoded.has_rep_prefix() || decoded.has_repne_prefix();
    match decoded.mnemonic() {
        Mnemonic::Syscall | Mnemonic::Sysenter | Mnemonic::Int => Role::SystemCall,
        Mnemonic::Pause | Mnemonic::Tpause | Mnemonic::Umwait | Mnemonic::Mwaitx => Role::Pause,
        Mnemonic::Nop => Role::Padding,
        Mnemonic::Ret => Role::Return,
        Mnemonic::Cmp | Mnemonic::Test => Role::Comparison,
        _ if repeats && decoded.is_string_instruction() => Role::Repeated,
        _ => Role::Plain,
    }
}

fn touches_memory(decoded: &iced_x86::Instruction) -> bool {
    let has_operand = decoded.op_kinds().any(|kind| kind == OpKind::Memory);
    has_operand && !matches!(decoded.mnemonic(), Mnemonic::Lea | Mnemonic::Nop)
}

fn pace(decoded: &iced_x86::Instruction, text: &str) -> Pace {
    const SLOW: [&str; 12] = [
        "div", "sqrt", "gather", "scatter", "fence", "cpuid", "rdtsc", "rdrand", "xsave", "xrstor",
        "syscall", "pause",
    ];
    const QUICK: [&str; 23] = [
        "mov", "movzx", "movsx", "movsxd", "cdqe", "add", "adc", "sub", "sbb", "inc", "dec", "neg",
        "and", "or", "xor", "not", "shl", "shr", "sar", "rol", "ror", "cmp", "test",
    ];
    let name = mnemonic(text);
    let is_simple = |operand| match decoded.op_kind(operand) {
        OpKind::Memory => false,
        OpKind::Register => decoded.op_register(operand).is_gpr(),
        _ => true,
    };
    let is_quick =
        QUICK.contains(&name) || ["j", "set", "cmov"].iter().any(|it| name.starts_with(it));
    let is_atomic = decoded.has_lock_prefix() || (name == "xchg" && !is_simple(0));
    match name {
        "lea" | "nop" | "endbr64" => Pace::Quick,
        _ if is_atomic || name.starts_with("rep") => Pace::Slow,
        _ if is_quick && (0..decoded.op_count()).all(is_simple) => Pace::Quick,
        _ if !is_quick && SLOW.iter().any(|part| has_part(name, part)) => Pace::Slow,
        _ => Pace::Moderate,
    }
}

/// The first word of an instruction's text, which may be a prefix such as `lock`.
fn mnemonic(text: &str) -> &str {
    text.split(' ').next().unwrap_or_default()
}

/// Like `contains`, whose search takes longer to set up than a mnemonic takes to read.
fn has_part(mnemonic: &str, part: &str) -> bool {
    let mut windows = mnemonic.as_bytes().windows(part.len());
    windows.any(|window| window == part.as_bytes())
}

fn vector_bits(decoded: &iced_x86::Instruction, text: &str) -> u16 {
    /// Parts of the mnemonics that scalar code uses to copy, clear, negate and select.
    const ALSO_SCALAR: [&str; 9] = [
        "mov", "or", "and", "unpck", "shuf", "blend", "insr", "extr", "ternlog",
    ];
    let registers = (0..decoded.op_count()).map(|operand| decoded.op_register(operand));
    let vectors = registers.filter(|register| register.is_vector_register());
    let bits = vectors.map(Register::size).max().unwrap_or(0) as u16 * 8;
    let mnemonic = mnemonic(text);
    let computes_on_lanes = || {
        decoded.memory_size().is_packed()
            && !ALSO_SCALAR.iter().any(|part| has_part(mnemonic, part))
    };
    match bits {
        128 if !computes_on_lanes() => 0,
        _ => bits,
    }
}
