//! The code that fills a log. Like the rest of the copy it changes no flag, and it never touches the
//! program's memory. A full log sends the thread out, whether or not the helper lives.

use iced_x86::Register::{ECX, RAX, RCX};
use iced_x86::{Code as Opcode, Instruction, MemoryOperand};

use super::step::{Step, address_into_rax};
use crate::collect::cpu::bursts::assembler::{Assembler, at};
use crate::collect::cpu::bursts::code::Code;
use crate::collect::cpu::bursts::translate::Translator;

/// The end is found by the cursor's third byte. A trace writes far less than a block past it.
const BLOCK: u64 = 1 << 16;
const BLOCKS: u64 = 2;

pub struct Log {
    /// The word that holds the address of the next entry.
    cursor: u64,
    start: u64,
    /// The instructions of each piece.
    pub pieces: Vec<Vec<Step>>,
}

impl Log {
    /// With room to align it, and to overrun it.
    pub const BYTES: u64 = (BLOCKS + 2) * BLOCK;

    pub fn new(address: u64) -> Log {
        Log {
            cursor: address,
            start: (address + 8).next_multiple_of(BLOCK),
            pieces: Vec::new(),
        }
    }

    pub fn rewind(&self, code: &Code) -> Option<()> {
        code.write(self.cursor, &self.start.to_le_bytes())
    }

    pub(super) fn entries(&self, code: &Code) -> Option<Vec<u64>> {
        let length = code.word(self.cursor)?.checked_sub(self.start)?;
        let bytes = code.read(self.start, length.min(BLOCKS * BLOCK) as usize)?;
        let words = bytes.as_chunks().0.iter();
        Some(words.map(|&it| u64::from_le_bytes(it)).collect())
    }

    /// With rcx spilled: `movzx ecx, byte [cursor + 2]; lea ecx, [rcx - end]; jrcxz full`
    pub fn check(&self, out: &mut Assembler, full: u64) {
        let end = (self.start / BLOCK + BLOCKS) as u8;
        let byte = at(self.cursor + 2);
        out.put(Instruction::with2(Opcode::Movzx_r32_rm8, ECX, byte));
        out.lea(ECX, MemoryOperand::with_base_displ(RCX, -i64::from(end)));
        out.branch(Opcode::Jrcxz_rel8_64, full);
    }
}

impl Translator {
    /// Begins a piece's entries with its index.
    pub fn log_piece(&mut self, rip: u64) {
        let Some(log) = &mut self.log else { return };
        let index = log.pieces.len() as u64;
        log.pieces.push(Vec::new());
        self.log_entry(
            rip,
            Instruction::with2(Opcode::Mov_r64_imm64, RAX, index).ok(),
        );
    }

    /// Has `copy` write an instruction, between the entries of its address and of its numbers.
    pub fn logged<T>(&mut self, instruction: &Instruction, copy: impl Fn(&mut Self) -> T) -> T {
        let Some(steps) = self.log.as_mut().and_then(|it| it.pieces.last_mut()) else {
            return copy(self);
        };
        let step = Step::of(instruction, &mut self.factory);
        steps.push(step.clone());
        let address = step.access.and_then(|_| {
            let constant = instruction.ip_rel_memory_address();
            match instruction.is_ip_rel_memory_operand() {
                true => Instruction::with2(Opcode::Mov_r64_imm64, RAX, constant).ok(),
                false => address_into_rax(instruction),
            }
        });
        self.log_entry(step.rip, address);
        let outcome = copy(self);
        let movq = match step.is_vex {
            true => Opcode::VEX_Vmovq_rm64_xmm,
            false => Opcode::Movq_rm64_xmm,
        };
        for register in step.floats {
            self.log_entry(
                instruction.next_ip(),
                Instruction::with2(movq, RAX, register).ok(),
            );
        }
        outcome
    }

    /// ```text
    /// (spill rax and rcx)
    /// (rax = the value)
    /// mov rcx, [cursor]
    /// mov [rcx], rax
    /// lea rcx, [rcx + 8]
    /// mov [cursor], rcx
    /// (restore them)
    /// ```
    fn log_entry(&mut self, rip: u64, value: Option<Instruction>) {
        let Some((cursor, value)) = self.log.as_ref().map(|it| at(it.cursor)).zip(value) else {
            return;
        };
        self.mark(Some(rip), &[]);
        [RAX, RCX].into_iter().for_each(|it| self.spill(it));
        self.mark(Some(rip), &[RAX, RCX]);
        self.out.put(Ok(value));
        self.out.load(RCX, cursor);
        self.out.store(MemoryOperand::with_base(RCX), RAX);
        self.out.lea(RCX, MemoryOperand::with_base_displ(RCX, 8));
        self.out.store(cursor, RCX);
        [RAX, RCX].into_iter().for_each(|it| self.unspill(it));
    }
}
