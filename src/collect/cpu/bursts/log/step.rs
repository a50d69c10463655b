//! What a replay needs to know of an instruction.

use iced_x86::{
    Code as Opcode, EncodingKind, FlowControl, Instruction, InstructionInfoFactory, MemoryOperand,
    MemorySize, Mnemonic, OpAccess, OpKind, Register,
};

use crate::collect::cpu::bursts::assembler::can_encode;
use crate::recording::registers::{FLAGS, Registers, bit, directions, flags};

#[derive(Clone, Debug, Default)]
pub struct Step {
    pub rip: u64,
    /// Those that it reads as data, and for an address.
    pub reads: Registers,
    pub addresses: Registers,
    pub writes: Registers,
    /// Its address is in the log.
    pub access: Option<Access>,
    /// So is the first word of each of these, after it has run.
    pub floats: Vec<Register>,
    pub is_double: bool,
    pub is_vex: bool,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Access {
    pub bytes: u8,
    pub loads: bool,
    pub stores: bool,
    pub is_atomic: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Role {
    #[default]
    Plain,
    /// It is associative, and exact.
    Sum,
    /// No vector instruction does the same.
    ScalarOnly,
    Branch(u64),
    IndirectBranch,
}

impl Step {
    pub fn of(instruction: &Instruction, factory: &mut InstructionInfoFactory) -> Step {
        let info = factory.info(instruction);
        let operands = 0..instruction.op_count();
        let of_kind = |kind| (operands.clone()).filter(move |&it| instruction.op_kind(it) == kind);
        let registers = of_kind(OpKind::Register).map(|it| instruction.op_register(it));
        let memory = of_kind(OpKind::Memory).map(|it| info.op_access(it)).next();
        let access = memory.filter(|_| has_plain_address(instruction));
        let access = access.map(|it| Access {
            bytes: instruction.memory_size().size().min(64) as u8,
            loads: is_read(it),
            stores: is_written(it),
            is_atomic: instruction.has_lock_prefix() || instruction.mnemonic() == Mnemonic::Xchg,
        });
        let access = access.filter(|it| it.bytes > 0 && (it.loads || it.stores));
        let used = |is_wanted: fn(OpAccess) -> bool| {
            let used = info.used_registers().iter();
            set(used
                .filter(|it| is_wanted(it.access()))
                .map(|it| it.register()))
        };
        let address = [instruction.memory_base(), instruction.memory_index()];
        let addresses = access.map_or(0, |_| set(address));
        let element = instruction.memory_size().element_type();
        let is_arithmetic = matches!(element, MemorySize::Float32 | MemorySize::Float64) && {
            let name = format!("{:?}", instruction.mnemonic()).to_lowercase();
            (["add", "sub", "mul", "div", "sqrt"].iter()).any(|it| name.contains(it))
        };
        let floats = (registers.clone())
            .filter(|it| is_arithmetic && it.is_vector_register() && it.number() < 16);
        Step {
            rip: instruction.ip(),
            reads: used(is_read) & (!addresses | set(registers)) | flags(instruction.rflags_read()),
            addresses,
            writes: used(is_written) | flags(instruction.rflags_modified()),
            access,
            floats: Vec::from_iter(floats.map(|it| Register::XMM0 + it.number() as u32)),
            is_double: element == MemorySize::Float64,
            is_vex: instruction.encoding() != EncodingKind::Legacy,
            role: role(instruction),
        }
    }

    pub fn loads(&self) -> bool {
        self.access.is_some_and(|it| it.loads)
    }

    pub fn written_data(&self) -> Registers {
        self.writes & !FLAGS
    }

    pub fn is_denormal(&self, word: u64) -> bool {
        match self.is_double {
            true => f64::from_bits(word).is_subnormal(),
            false => f32::from_bits(word as u32).is_subnormal(),
        }
    }
}

/// The indices of the bits that are set.
pub fn members(mut registers: Registers) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let index = (registers != 0).then(|| registers.trailing_zeros() as usize)?;
        registers &= registers - 1;
        Some(index)
    })
}

/// Puts the address of an instruction's operand into rax, unless it is relative to RIP.
pub fn address_into_rax(instruction: &Instruction) -> Option<Instruction> {
    let operand = MemoryOperand::with_base_index_scale_displ_size(
        instruction.memory_base(),
        instruction.memory_index(),
        instruction.memory_index_scale(),
        instruction.memory_displacement64() as i64,
        instruction.memory_displ_size(),
    );
    let lea = Instruction::with2(Opcode::Lea_r64_m, Register::RAX, operand);
    lea.ok().filter(can_encode)
}

fn has_plain_address(instruction: &Instruction) -> bool {
    !matches!(instruction.segment_prefix(), Register::FS | Register::GS)
        && !instruction.is_vsib()
        && (instruction.is_ip_rel_memory_operand() || address_into_rax(instruction).is_some())
}

fn role(instruction: &Instruction) -> Role {
    use Mnemonic::{Add, And, Crc32, Dec, Div, Idiv, Inc, Mul, Mulx, Or, Sub, Xor};
    match (instruction.flow_control(), instruction.mnemonic()) {
        (FlowControl::ConditionalBranch, _) => Role::Branch(instruction.near_branch_target()),
        (FlowControl::IndirectBranch | FlowControl::IndirectCall, _) => Role::IndirectBranch,
        _ if instruction.has_lock_prefix() || instruction.is_string_instruction() => {
            Role::ScalarOnly
        }
        (_, Add | Sub | Inc | Dec | And | Or | Xor) => Role::Sum,
        (_, Div | Idiv | Mul | Mulx | Crc32) => Role::ScalarOnly,
        _ => Role::Plain,
    }
}

fn set(registers: impl IntoIterator<Item = Register>) -> Registers {
    registers.into_iter().fold(0, |set, it| set | bit(it))
}

fn is_read(access: OpAccess) -> bool {
    directions(access).0
}

fn is_written(access: OpAccess) -> bool {
    directions(access).1
}
