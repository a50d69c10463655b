//! Which registers and flags the code at an address overwrites before it reads them.

use iced_x86::Register::{CL, R8, R9, R10, R11, RAX, RCX, RDI, RDX, RSI};
use iced_x86::{
    Code as Opcode, FlowControl, Instruction, InstructionInfoFactory, OpAccess, Register,
    RflagsBits,
};

/// The others can be live in a landing pad that a fault leads to.
const SCRATCH: [Register; 9] = [RAX, RCX, RDX, RSI, RDI, R8, R9, R10, R11];
const FLAGS: u32 = RflagsBits::OF
    | RflagsBits::SF
    | RflagsBits::ZF
    | RflagsBits::AF
    | RflagsBits::CF
    | RflagsBits::PF;
const FIRST_REGISTER_BIT: u32 = 16;
const ALL: u32 = FLAGS | ((1 << SCRATCH.len()) - 1) << FIRST_REGISTER_BIT;
/// How many instructions are followed along each way, and how many branches.
const REACH: u32 = 16;
const FORKS: u32 = 3;

/// A bit for each flag and each of [`SCRATCH`].
#[derive(Clone, Copy)]
pub struct Dead(u32);

impl Dead {
    pub fn at(address: u64, decode: &mut impl FnMut(u64) -> Option<Instruction>) -> Dead {
        let mut factory = InstructionInfoFactory::new();
        Dead(dead(address, REACH, FORKS, &mut factory, decode))
    }

    pub fn has_flags(self) -> bool {
        self.0 & FLAGS == FLAGS
    }

    pub fn register(self) -> Option<Register> {
        SCRATCH.into_iter().find(|&it| self.0 & bit(it) != 0)
    }
}

fn bit(register: Register) -> u32 {
    let index = SCRATCH
        .iter()
        .position(|&it| it == register.full_register());
    index.map_or(0, |index| 1 << (FIRST_REGISTER_BIT + index as u32))
}

fn dead(
    address: u64,
    reach: u32,
    forks: u32,
    factory: &mut InstructionInfoFactory,
    decode: &mut impl FnMut(u64) -> Option<Instruction>,
) -> u32 {
    let Some(instruction) = decode(address).filter(|_| reach > 0) else {
        return 0;
    };
    let (mut read, mut written) = (instruction.rflags_read() & FLAGS, 0);
    let mut may_keep_flags = instruction.has_rep_prefix() || instruction.has_repne_prefix();
    // Without a shadow stack it does nothing, which is how an unwinder tells that there is none.
    let may_keep_register = matches!(instruction.code(), Opcode::Rdsspd_r32 | Opcode::Rdsspq_r64);
    for used in factory.info(&instruction).used_registers() {
        let register = used.register();
        // A shift by zero leaves the flags as they are.
        may_keep_flags |= register == CL;
        match used.access() {
            OpAccess::Write if register.size() >= 4 && !may_keep_register => {
                written |= bit(register)
            }
            _ => read |= bit(register),
        }
    }
    if !may_keep_flags {
        written |= instruction.rflags_modified() & FLAGS;
    }
    let (next, target) = (instruction.next_ip(), instruction.near_branch_target());
    let mut from = |address, forks| dead(address, reach - 1, forks, factory, decode);
    let later = match instruction.flow_control() {
        FlowControl::Next => from(next, forks),
        FlowControl::ConditionalBranch if forks > 0 => {
            from(next, forks - 1) & from(target, forks - 1)
        }
        FlowControl::UnconditionalBranch => from(target, forks),
        _ if instruction.code() == Opcode::Call_rel32_64 => from(target, forks),
        // No calling convention passes flags through a pointer or to another library.
        FlowControl::IndirectCall => FLAGS,
        FlowControl::IndirectBranch if instruction.is_ip_rel_memory_operand() => FLAGS,
        _ => return 0,
    };
    (later | written) & !read & ALL
}

#[cfg(test)]
mod tests {
    use iced_x86::Code::*;
    use iced_x86::Register::{AL, EAX, ECX};

    use super::*;

    fn dead_in(code: &[Instruction]) -> (bool, Option<Register>) {
        let mut decode = |address: u64| {
            let mut instruction = *code.get(address as usize)?;
            instruction.set_next_ip(address + 1);
            Some(instruction)
        };
        let dead = Dead::at(0, &mut decode);
        (dead.has_flags(), dead.register())
    }

    #[test]
    fn only_what_every_way_overwrites_is_dead() {
        let two = |code, a: Register, b: Register| Instruction::with2(code, a, b).unwrap();
        let (copy, add) = (two(Mov_r32_rm32, EAX, ECX), two(Add_r64_rm64, RDX, RDX));
        let ret = Instruction::with(Retnq);
        assert_eq!(dead_in(&[copy, add]), (true, Some(RAX)));
        assert_eq!(dead_in(&[copy, ret, add]), (false, Some(RAX)));
        assert_eq!(dead_in(&[two(Mov_r8_rm8, AL, CL), add]), (true, None));
        assert_eq!(dead_in(&[two(Adc_r64_rm64, RDX, RAX), copy]), (false, None));
        assert_eq!(dead_in(&[two(Shl_rm64_CL, RDX, CL), ret]), (false, None));
        assert_eq!(
            dead_in(&[two(Cmove_r32_rm32, EAX, ECX), ret]),
            (false, None)
        );
        let shadow = Instruction::with1(Rdsspq_r64, RAX).unwrap();
        assert_eq!(dead_in(&[shadow, add]), (true, None));
        assert_eq!(dead_in(&[two(Bsf_r32_rm32, EAX, ECX), ret]), (true, None));
        let branch = Instruction::with_branch(Jne_rel8_64, 3).unwrap();
        assert_eq!(dead_in(&[add, branch, copy, ret]), (true, None));
        assert_eq!(dead_in(&[add, branch, copy, copy]), (true, Some(RAX)));
    }
}
