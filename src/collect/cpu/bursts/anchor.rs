//! An *anchor* counts one instruction of the native code, in every thread.
//!
//! It changes a single byte, so that no thread needs to be stopped and a kill at any moment leaves
//! working code. A direct call gets another displacement. Any other instruction gets the opcode of
//! a jump, whose displacement is whatever four bytes follow. The *trampoline* is then mapped where
//! that happens to lead, if nothing is there. It counts, does what the instruction did, and goes on.
//!
//! ```text
//! header | … trampoline … (read and execute) | counters (read and write)
//! ```

use std::ops::Range;

use iced_x86::{
    Code as Opcode, FlowControl, Instruction, InstructionInfoFactory, MemoryOperand, Mnemonic,
    Register,
};

use super::assembler::{Assembler, JUMP_BYTES, at};
use super::code::{Code, Decoded, PAGE};
use super::liveness::Dead;
use crate::collect::cpu::records::Task;

pub const CODE_BYTES: u64 = 2 * PAGE;
/// The header is this, the instruction's address, and the position and own value of the byte.
const MAGIC: u64 = u64::from_le_bytes(*b"cmanchr1");
const HEADER_BYTES: u64 = 64;
const JUMP_OPCODE: u8 = 0xe9;
/// Threads count apart, in the cache line that their stack pointer hashes to.
const LINE_BYTES: u64 = 64;
const LINES_PER_CORE: u64 = 32;
const STACK_GRAIN_BITS: u32 = 13;
const GOLDEN_RATIO: u32 = 0x9e37_79b9;
/// What a hit may cost. With no register to spare, all threads share a counter and lock it.
const HIT_NS: f32 = 1.5;
const LOCKED_HIT_NS: f32 = 8.0;

#[derive(Clone)]
pub struct Anchor {
    own: Decoded,
    /// Which of the instruction's bytes changes, and to what.
    position: usize,
    byte: u8,
    trampoline: u64,
    scratch: Option<Register>,
    lines: u64,
}

impl Anchor {
    /// The ways to anchor the instruction at an address, wherever they lead.
    pub fn at(code: &mut Code, task: Task, address: u64, cores: usize) -> Vec<Anchor> {
        let bytes = code.bytes(task, address);
        let own = Decoded::new(&bytes, address).filter(|_| bytes.len() >= JUMP_BYTES as usize);
        let Some(own) = own.filter(|it| is_call(it) || cannot_fault(&it.instruction)) else {
            return Vec::new();
        };
        let dead = Dead::at(address, &mut |it| Some(code.decode(task, it)?.instruction));
        let changes = match is_call(&own) {
            true => Vec::from_iter([4, 3].map(|at| (0..=u8::MAX).map(move |it| (at, it)))),
            false => Vec::new(),
        };
        let jump = (!is_call(&own)).then_some((0, JUMP_OPCODE));
        let anchor = |(position, byte): (usize, u8)| {
            let mut changed = bytes.clone();
            changed[position] = byte;
            Some(Anchor {
                own,
                position,
                byte,
                trampoline: Decoded::new(&changed, address)?
                    .instruction
                    .near_branch_target(),
                scratch: dead.register(),
                lines: (LINES_PER_CORE * cores as u64)
                    .next_power_of_two()
                    .clamp(64, 2048),
            })
        };
        let changes = changes.into_iter().flatten().step_by(7).chain(jump);
        let anchors = changes.filter(|_| dead.has_flags()).filter_map(anchor);
        anchors
            .filter(|it| it.trampoline > PAGE && it.trampoline < 1 << 47)
            .filter(|it| it.trampoline.abs_diff(it.sequel()) < (1 << 31) - PAGE)
            .collect()
    }

    pub fn address(&self) -> u64 {
        self.own.instruction.ip()
    }

    /// The bytes on which its jump depends.
    pub fn footprint(&self) -> Range<u64> {
        self.address()..self.address() + JUMP_BYTES
    }

    pub fn hit_ns(&self) -> f32 {
        self.scratch.map_or(LOCKED_HIT_NS, |_| HIT_NS)
    }

    pub fn code(&self) -> Range<u64> {
        let start = (self.trampoline - HEADER_BYTES) / PAGE * PAGE;
        start..start + CODE_BYTES
    }

    /// All that it needs mapped.
    pub fn range(&self) -> Range<u64> {
        self.code().start..self.code().end + self.lines * LINE_BYTES
    }

    /// The contents of [`Anchor::code`], and the address at which the instruction has been done.
    ///
    /// ```text
    /// mov r, rsp                     or   lock inc qword [counters]
    /// shr r, STACK_GRAIN_BITS
    /// imul r32, r32, GOLDEN_RATIO
    /// (keep the top bits, as a multiple of LINE_BYTES)
    /// add r, [counters' address]
    /// inc qword [r]
    /// (the instruction, unless it is a call)
    /// jmp (the next instruction, or the callee)
    /// ```
    fn assemble(&self) -> (Vec<u8>, u64) {
        let (mut out, counters) = (Assembler::new(self.code().start), self.code().end);
        let own_byte = self.own.bytes()[self.position];
        for word in [MAGIC, self.address(), self.position as u64, own_byte.into()] {
            out.literal(word);
        }
        let pointer = out.literal(counters);
        out.copy(&vec![0; (self.trampoline - out.here()) as usize]);
        if let Some(whole) = self.scratch {
            let low = whole.full_register32();
            let mask = (self.lines - 1) * LINE_BYTES;
            let unused_bits = 32 - (self.lines * LINE_BYTES).ilog2();
            out.put(Instruction::with2(
                Opcode::Mov_r64_rm64,
                whole,
                Register::RSP,
            ));
            out.put(Instruction::with2(
                Opcode::Shr_rm64_imm8,
                whole,
                STACK_GRAIN_BITS,
            ));
            out.put(Instruction::with3(
                Opcode::Imul_r32_rm32_imm32,
                low,
                low,
                GOLDEN_RATIO,
            ));
            out.put(Instruction::with2(Opcode::Shr_rm32_imm8, low, unused_bits));
            out.put(Instruction::with2(Opcode::And_rm32_imm32, low, mask as u32));
            out.put(Instruction::with2(Opcode::Add_r64_rm64, whole, at(pointer)));
            out.put(Instruction::with1(
                Opcode::Inc_rm64,
                MemoryOperand::with_base(whole),
            ));
        } else {
            out.put(
                Instruction::with1(Opcode::Inc_rm64, at(counters)).map(|mut it| {
                    it.set_has_lock_prefix(true);
                    it
                }),
            );
        }
        if !is_call(&self.own) {
            out.copy(self.own.bytes());
        }
        let done = out.here();
        out.jump(self.sequel());
        (out.take(), done)
    }

    fn sequel(&self) -> u64 {
        match is_call(&self.own) {
            true => self.own.instruction.near_branch_target(),
            false => self.own.instruction.next_ip(),
        }
    }

    /// Where the program is, for a thread at an address of the trampoline.
    pub fn own_address(&self, rip: u64) -> u64 {
        match is_call(&self.own) || rip >= self.assemble().1 {
            true => self.sequel(),
            false => self.address(),
        }
    }

    /// Whether an earlier cyclemap, or the process's parent, has left this very trampoline.
    pub fn is_there(&self, code: &Code) -> bool {
        let region = code.region(self.code().start);
        let (bytes, start) = (self.assemble().0, self.code().start);
        region.is_some_and(|it| it.is_anonymous_code(CODE_BYTES))
            && code.read(start, bytes.len()) == Some(bytes)
    }

    /// Fills the newly mapped memory.
    pub fn write(&self, code: &Code) -> Option<()> {
        code.write(self.code().start, &self.assemble().0)
    }

    /// Does nothing, and says so, if the program's code is no longer what it was.
    pub fn set_armed(&self, code: &mut Code, is_armed: bool) -> Option<()> {
        let (address, own) = (self.address(), self.own.bytes()[self.position]);
        // Another build of a library may have the same jump, and other uses for the registers.
        if is_armed && !code.is_as_read(&(address..self.own.instruction.next_ip())) {
            return None;
        }
        let mut bytes = code.read(address, self.own.bytes().len().max(JUMP_BYTES as usize))?;
        let found = std::mem::replace(&mut bytes[self.position], self.byte);
        let is_intact = found == if is_armed { own } else { self.byte }
            && Decoded::new(&bytes, address)?
                .instruction
                .near_branch_target()
                == self.trampoline;
        let byte = if is_armed { self.byte } else { own };
        is_intact.then(|| code.replace(address + self.position as u64, own, byte))?
    }

    pub fn hits(&self, code: &Code) -> Option<u64> {
        let counters = code.read(self.code().end, (self.lines * LINE_BYTES) as usize)?;
        let words = counters
            .as_chunks()
            .0
            .iter()
            .step_by(LINE_BYTES as usize / 8);
        Some(words.fold(0, |sum, &it| u64::from_le_bytes(it).wrapping_add(sum)))
    }
}

/// Takes out the anchors that a process has from its parent, or from a cyclemap that was killed.
pub fn disarm_inherited(code: &Code) {
    let disarm = |range: &Range<u64>| {
        let header = |index: u64| code.word(range.start + 8 * index);
        let address = header(0).filter(|&it| it == MAGIC).and(header(1))?;
        let found = Decoded::new(&code.read(address, JUMP_BYTES as usize)?, address)?;
        let leads_here = range.contains(&found.instruction.near_branch_target());
        leads_here.then(|| code.write(address.wrapping_add(header(2)?), &[header(3)? as u8]))?
    };
    let ours = code
        .regions
        .iter()
        .filter(|it| it.is_anonymous_code(CODE_BYTES));
    ours.for_each(|region| _ = disarm(&region.range));
}

fn is_call(decoded: &Decoded) -> bool {
    decoded.instruction.code() == Opcode::Call_rel32_64
        && decoded.instruction.len() == JUMP_BYTES as usize
}

/// So that no handler is shown the trampoline, even once nobody is there to hide it.
fn cannot_fault(instruction: &Instruction) -> bool {
    let mut factory = InstructionInfoFactory::new();
    let info = factory.info(instruction);
    instruction.flow_control() == FlowControl::Next
        && !instruction.is_ip_rel_memory_operand()
        && !instruction.is_privileged()
        && !matches!(instruction.mnemonic(), Mnemonic::Div | Mnemonic::Idiv)
        && info.used_memory().is_empty()
        && !info.used_registers().is_empty()
}
