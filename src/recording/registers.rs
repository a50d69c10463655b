//! Sets of x86 registers, by which both the logs of bursts and the estimators follow the data.

use iced_x86::{OpAccess, Register, RflagsBits};

/// A bit for each general, vector and mask register, for the carry, and for the other flags.
/// The stack pointer has none, since cores keep track of it by themselves.
pub(crate) type Registers = u64;

pub(crate) const VECTORS: Registers = 0xffff_ffff << 16;
const CARRY: Registers = 1 << 56;
const OTHER_FLAGS: Registers = 1 << 57;
pub(crate) const FLAGS: Registers = CARRY | OTHER_FLAGS;

pub(crate) fn bit(register: Register) -> Registers {
    match register.full_register() {
        Register::RSP => 0,
        it if it.is_gpr() => 1 << it.number(),
        it if it.is_vector_register() => 1 << (16 + it.number()),
        it if it.is_k() => 1 << (48 + it.number()),
        _ => 0,
    }
}

pub(crate) fn flags(bits: u32) -> Registers {
    (CARRY * u64::from(bits & RflagsBits::CF != 0))
        | (OTHER_FLAGS * u64::from(bits & !RflagsBits::CF != 0))
}

/// Whether it reads, and whether it writes. What is written only sometimes keeps its value otherwise.
pub(crate) fn directions(access: OpAccess) -> (bool, bool) {
    match access {
        OpAccess::None | OpAccess::NoMemAccess => (false, false),
        OpAccess::Read | OpAccess::CondRead => (true, false),
        OpAccess::Write => (false, true),
        _ => (true, true),
    }
}
