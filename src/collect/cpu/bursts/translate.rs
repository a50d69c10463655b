//! Copies a *trace* of the program's code so that it counts: from one address on, through
//! conditional branches that are not taken, up to any other transfer.
//!
//! The copy changes no flag, and the stack holds the program's own return addresses. Each of its
//! instructions has a [`Mark`], from which the program's own registers follow.

use std::ops::Range;

use iced_x86::Register::{ECX, RAX, RBX, RCX, RDI, RSI};
use iced_x86::{
    Code as Opcode, FlowControl, Instruction, InstructionInfoFactory, MemoryOperand, Mnemonic,
    OpKind, Register,
};

use super::assembler::{Assembler, JUMP_BYTES, SHORT_JUMP_BYTES, at, can_encode};
use super::code::Decoded;
use super::log::Log;

/// What an execution adds to a counter of 32 bits. A full counter ends the burst, so a thread
/// leaves the copy by itself when nobody tells it to.
pub const COUNTER_STEP: u32 = 1 << 12;
const MOST_BRANCHES: usize = 6;
const MOST_INSTRUCTIONS: usize = 256;

/// Where things are in the memory that the copy writes.
#[derive(Clone, Copy)]
pub struct Data(pub u64);

impl Data {
    pub const TABLE_BYTES: u64 = 4 << 16;

    /// Where the program's value of a borrowed register is kept.
    pub fn spill(self, register: Register) -> u64 {
        self.0 + 8 * register.number() as u64
    }

    /// Where an indirect branch, or a thread that leaves the copy, is going.
    pub fn target(self) -> u64 {
        self.0 + 128
    }

    /// Not zero for as long as the burst is to go on.
    pub fn go(self) -> u64 {
        self.0 + 192
    }

    /// For each value of a target's low 16 bits, the first entry to try, counted from the exit.
    pub fn table(self) -> u64 {
        self.0 + 4096
    }

    pub fn counter(self, index: usize) -> u64 {
        self.table() + Self::TABLE_BYTES + 4 * index as u64
    }
}

/// The program's state from an address of the copy up to the next mark.
#[derive(Clone, Copy)]
pub struct Mark {
    pub address: u64,
    /// `None` where it is in [`Data::target`].
    pub rip: Option<u64>,
    pub spilled: [Option<Register>; 3],
}

/// Consecutive instructions that share a counter.
#[derive(Clone)]
pub struct Piece {
    pub range: Range<u64>,
    /// The conditional branch that ends it. The next piece counts how often that is not taken.
    pub branch: Option<u64>,
}

/// A direct branch out of a trace.
pub struct Exit {
    /// The end of the branch in the copy.
    pub end: u64,
    pub target: u64,
}

#[derive(Clone, Copy)]
pub struct Entries {
    pub direct: u64,
    pub indirect: u64,
}

pub struct Translator {
    pub out: Assembler,
    pub data: Data,
    pub marks: Vec<Mark>,
    /// By counter.
    pub pieces: Vec<Piece>,
    /// The exits that have been written, and the addresses that calls will return to.
    pub exits: Vec<Exit>,
    pub returns: Vec<u64>,
    /// Takes a thread out of the copy. It comes with rcx spilled, and its target in rcx.
    leave: u64,
    /// Does so for an indirect branch that found no entry, and has spilled rax too.
    pub missed: u64,
    /// Where a tracer finds a thread that is leaving.
    pub left: u64,
    pub log: Option<Log>,
    pub factory: InstructionInfoFactory,
}

impl Translator {
    /// Writes the way out. Its system call stops a traced thread, and does nothing to any other.
    ///
    /// ```text
    /// leave:  mov [target], rcx
    ///         mov [spill], rax
    /// missed: mov [spill], r11
    ///         mov eax, getpid
    ///         syscall
    /// left:   (restore rax, rcx and r11)
    ///         jmp [target]
    /// ```
    pub fn new(address: u64, data: Data) -> Self {
        let mut this = Translator {
            out: Assembler::new(address),
            data,
            marks: Vec::new(),
            pieces: Vec::new(),
            exits: Vec::new(),
            returns: Vec::new(),
            leave: address,
            missed: 0,
            left: 0,
            log: None,
            factory: InstructionInfoFactory::new(),
        };
        this.mark(None, &[RCX]);
        this.spill(RAX);
        this.missed = this.out.here();
        this.mark(None, &[RCX, RAX]);
        this.spill(Register::R11);
        this.mark(None, &[RCX, RAX, Register::R11]);
        this.out.constant(RAX, libc::SYS_getpid as u64);
        this.out.syscall();
        this.left = this.out.here();
        [RAX, RCX, Register::R11]
            .into_iter()
            .for_each(|it| this.unspill(it));
        this.out.jump_through(data.target());
        this
    }

    pub fn mark(&mut self, rip: Option<u64>, spilled: &[Register]) {
        let (address, spilled) = (self.out.here(), std::array::from_fn(|at| spilled.get(at)));
        let spilled = spilled.map(Option::<&Register>::copied);
        self.marks.pop_if(|last| last.address == address);
        self.marks.push(Mark {
            address,
            rip,
            spilled,
        });
    }

    pub fn spill(&mut self, register: Register) {
        self.out.store(at(self.data.spill(register)), register);
    }

    pub fn unspill(&mut self, register: Register) {
        self.out.load(register, at(self.data.spill(register)));
    }

    /// With rcx spilled: `mov rcx, target; mov [target], rcx; jmp leave`
    fn leave_for(&mut self, target: u64) {
        self.mark(Some(target), &[RCX]);
        self.out.constant(RCX, target);
        self.out.store(at(self.data.target()), RCX);
        self.out.jump(self.leave);
    }

    /// Where an exit leads until its target has been translated.
    pub fn stub(&mut self, target: u64) -> u64 {
        let stub = self.out.here();
        self.mark(Some(target), &[]);
        self.spill(RCX);
        self.leave_for(target);
        stub
    }

    /// `other` is the next entry to try for an indirect branch that is going elsewhere. Gives
    /// `None`, and writes nothing, if not even the first instruction can be copied.
    ///
    /// ```text
    /// out:      (leave for start)
    /// indirect: (rcx = target - start)
    ///           jrcxz 1f
    ///           jmp other
    /// 1:        (restore rax and rcx)
    /// direct:   (go to out unless the burst is to go on)
    /// ```
    pub fn trace(
        &mut self,
        start: u64,
        other: u64,
        mut decode: impl FnMut(u64) -> Option<Decoded>,
    ) -> Option<Entries> {
        let mut next = Some(decode(start).filter(|it| self.can_copy(&it.instruction))?);
        let out = self.out.here();
        self.leave_for(start);
        let indirect = self.out.here();
        self.mark(None, &[RCX, RAX]);
        self.out.constant(RCX, start.wrapping_neg());
        self.out.load(RAX, at(self.data.target()));
        self.out.lea(RCX, MemoryOperand::with_base_index(RCX, RAX));
        let hit = self.out.here() + SHORT_JUMP_BYTES + JUMP_BYTES;
        self.out.branch(Opcode::Jrcxz_rel8_64, hit);
        self.out.jump(other);
        [RAX, RCX].into_iter().for_each(|it| self.unspill(it));
        let direct = self.out.here();
        self.count(start, Some(out));

        let (mut rip, mut branches) = (start, 0);
        for _ in 0..MOST_INSTRUCTIONS {
            let Some(decoded) = next.filter(|_| branches < MOST_BRANCHES) else {
                break;
            };
            rip = decoded.instruction.next_ip();
            self.pieces.last_mut()?.range.end = rip;
            if !self.logged(&decoded.instruction, |it| it.instruction(&decoded)) {
                return Some(Entries { direct, indirect });
            }
            if is_branch(&decoded.instruction) {
                self.pieces.last_mut()?.branch = Some(decoded.instruction.ip());
                self.count(rip, None);
                branches += 1;
            }
            next = decode(rip).filter(|it| self.can_copy(&it.instruction));
        }
        self.exit(Opcode::Jmp_rel32_64, rip, rip);
        Some(Entries { direct, indirect })
    }

    /// Begins a piece. A trace's first can go `out`; the others cannot fill their counters sooner.
    ///
    /// ```text
    /// mov [spill], rcx
    /// mov ecx, [go]
    /// jrcxz out
    /// mov ecx, [counter]
    /// lea ecx, [rcx + COUNTER_STEP]
    /// jrcxz out
    /// mov [counter], ecx
    /// mov rcx, [spill]
    /// ```
    fn count(&mut self, rip: u64, out: Option<u64>) {
        let counter = at(self.data.counter(self.pieces.len()));
        self.pieces.push(Piece {
            range: rip..rip,
            branch: None,
        });
        self.mark(Some(rip), &[]);
        self.spill(RCX);
        self.mark(Some(rip), &[RCX]);
        if let Some(out) = out {
            self.out.load(ECX, at(self.data.go()));
            self.out.branch(Opcode::Jrcxz_rel8_64, out);
            (self.log.iter()).for_each(|it| it.check(&mut self.out, out));
        }
        self.out.load(ECX, counter);
        let stepped = MemoryOperand::with_base_displ(RCX, COUNTER_STEP.into());
        self.out.lea(ECX, stepped);
        out.inspect(|&out| self.out.branch(Opcode::Jrcxz_rel8_64, out));
        self.out.store(counter, ECX);
        self.unspill(RCX);
        self.log_piece(rip);
    }

    /// A branch at `rip`, which is left to be linked.
    fn exit(&mut self, code: Opcode, rip: u64, target: u64) {
        self.mark(Some(rip), &[]);
        self.out.branch(code, self.out.here());
        let end = self.out.here();
        self.exits.push(Exit { end, target });
    }

    fn can_copy(&mut self, instruction: &Instruction) -> bool {
        let is_relocatable =
            !instruction.is_ip_rel_memory_operand() || self.through_register(instruction).is_some();
        let is_known = match instruction.flow_control() {
            // A trap flag would take effect in the copy.
            FlowControl::Next => {
                !matches!(instruction.mnemonic(), Mnemonic::Popfq | Mnemonic::Popf)
            }
            FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch => {
                instruction.op0_kind() == OpKind::NearBranch64
            }
            _ => matches!(
                instruction.code(),
                Opcode::Call_rel32_64
                    | Opcode::Call_rm64
                    | Opcode::Jmp_rm64
                    | Opcode::Retnq
                    | Opcode::Syscall
            ),
        };
        is_known && is_relocatable
    }

    /// An instruction with a register, which it does not use, in place of its RIP-relative operand.
    fn through_register(&mut self, instruction: &Instruction) -> Option<(Instruction, Register)> {
        let used = self.factory.info(instruction).used_registers();
        let is_free = |&it: &Register| {
            used.iter()
                .all(|used| used.register().full_register() != it)
        };
        let register = [RSI, RDI, RBX].into_iter().find(is_free)?;
        let mut moved = *instruction;
        moved.set_memory_base(register);
        moved.set_memory_displacement64(0);
        moved.set_memory_displ_size(0);
        can_encode(&moved).then_some((moved, register))
    }

    /// Tells whether the trace goes on.
    fn instruction(&mut self, decoded: &Decoded) -> bool {
        let instruction = &decoded.instruction;
        let (rip, next) = (instruction.ip(), instruction.next_ip());
        let target = instruction.near_branch_target();
        self.mark(Some(rip), &[]);
        match instruction.flow_control() {
            FlowControl::Next if instruction.is_ip_rel_memory_operand() => {
                if let Some((moved, register)) = self.through_register(instruction) {
                    self.spill(register);
                    self.mark(Some(rip), &[register]);
                    (self.out).constant(register, instruction.ip_rel_memory_address());
                    self.out.put(Ok(moved));
                    self.mark(Some(next), &[register]);
                    self.unspill(register);
                }
            }
            FlowControl::Next => self.out.copy(decoded.bytes()),
            FlowControl::ConditionalBranch if instruction.is_jcc_short_or_near() => {
                self.exit(instruction.code().as_near_branch(), rip, target)
            }
            // loop 1f; jmp 2f; 1: jmp exit; 2:
            FlowControl::ConditionalBranch => {
                let (_, opcode) = decoded.bytes().split_last().unwrap_or((&0, &[]));
                self.out.copy(opcode);
                self.out.copy(&[SHORT_JUMP_BYTES as u8]);
                self.mark(Some(next), &[]);
                let behind = self.out.here() + SHORT_JUMP_BYTES + JUMP_BYTES;
                self.out.branch(Opcode::Jmp_rel8_64, behind);
                self.exit(Opcode::Jmp_rel32_64, target, target);
            }
            FlowControl::UnconditionalBranch => self.exit(Opcode::Jmp_rel32_64, rip, target),
            _ => self.transfer(instruction),
        }
        instruction.flow_control() == FlowControl::Next || is_branch(instruction)
    }

    /// A call, an indirect branch or a system call. Each needs a word, which is jumped over.
    fn transfer(&mut self, instruction: &Instruction) {
        let (rip, next) = (instruction.ip(), instruction.next_ip());
        let is_call = matches!(
            instruction.code(),
            Opcode::Call_rel32_64 | Opcode::Call_rm64
        );
        let is_system_call = instruction.code() == Opcode::Syscall;
        let mut literal = 0;
        if is_call || is_system_call {
            let behind = (self.out.here() + SHORT_JUMP_BYTES).next_multiple_of(8) + 8;
            self.out.branch(Opcode::Jmp_rel8_64, behind);
            literal = self.out.literal(if is_call { next } else { rip });
            self.returns.push(next);
        }
        let push = Instruction::with1(Opcode::Push_rm64, at(literal));
        // The program's own instruction makes the call, so a thread that blocks is never in the copy.
        if is_system_call {
            return self.out.jump_through(literal);
        } else if instruction.code() == Opcode::Call_rel32_64 {
            let target = instruction.near_branch_target();
            self.out.put(push);
            return self.exit(Opcode::Jmp_rel32_64, target, target);
        }
        [RCX, RAX].into_iter().for_each(|it| self.spill(it));
        self.mark(Some(rip), &[RCX, RAX]);
        self.load_target(instruction);
        self.out.store(at(self.data.target()), RAX);
        if is_call {
            self.out.put(push);
        } else if instruction.code() == Opcode::Retnq {
            (self.out).lea(
                Register::RSP,
                MemoryOperand::with_base_displ(Register::RSP, 8),
            );
        }
        self.mark(None, &[RCX, RAX]);
        self.look_up();
    }

    /// Into rax.
    fn load_target(&mut self, branch: &Instruction) {
        let memory = match branch.op0_kind() {
            _ if branch.code() == Opcode::Retnq => MemoryOperand::with_base(Register::RSP),
            OpKind::Register => {
                let source = branch.op0_register();
                return (self.out).put(Instruction::with2(Opcode::Mov_r64_rm64, RAX, source));
            }
            _ if branch.is_ip_rel_memory_operand() => {
                self.out.constant(RAX, branch.ip_rel_memory_address());
                MemoryOperand::with_base_displ_size_bcst_seg(
                    RAX,
                    0,
                    0,
                    false,
                    branch.segment_prefix(),
                )
            }
            _ => MemoryOperand::new(
                branch.memory_base(),
                branch.memory_index(),
                branch.memory_index_scale(),
                branch.memory_displacement64() as i64,
                branch.memory_displ_size(),
                false,
                branch.segment_prefix(),
            ),
        };
        self.out.load(RAX, memory);
    }

    /// ```text
    /// movzx ecx, ax
    /// mov ecx, [table + 4 * rcx]
    /// jmp missed + rcx
    /// ```
    fn look_up(&mut self) {
        let out = &mut self.out;
        out.put(Instruction::with2(
            Opcode::Movzx_r32_rm16,
            ECX,
            Register::AX,
        ));
        out.lea(RAX, at(self.data.table()));
        out.load(ECX, MemoryOperand::with_base_index_scale(RAX, RCX, 4));
        out.lea(RAX, at(self.missed));
        out.lea(RCX, MemoryOperand::with_base_index(RAX, RCX));
        out.put(Instruction::with1(Opcode::Jmp_rm64, RCX));
    }
}

fn is_branch(instruction: &Instruction) -> bool {
    instruction.flow_control() == FlowControl::ConditionalBranch
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_operand_of_an_indirect_branch_can_be_encoded() {
        let prefixes: [&[u8]; 7] = [
            &[],
            &[0x67],
            &[0x66],
            &[0x64],
            &[0x3e],
            &[0x43],
            &[0x67, 0x4f],
        ];
        let modes = (0..=u8::MAX).filter(|it| matches!(it >> 3 & 7, 2 | 4));
        for (prefix, mode) in modes.flat_map(|mode| prefixes.map(|it| (it, mode))) {
            let mut translator = Translator::new(1 << 40, Data((1 << 40) + (1 << 26)));
            for index in [0x00, 0x24, 0x25, 0x65, 0xc5, 0xed, 0xff] {
                for rest in [0x00, 0x7f, 0x80, 0xff] {
                    let bytes = [prefix, &[0xff, mode, index], &[rest; 4]].concat();
                    let entries = translator.trace(4096, 1 << 40, |it| Decoded::new(&bytes, it));
                    assert!(entries.is_some(), "{bytes:x?}");
                }
            }
        }
    }
}
