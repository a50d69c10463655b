//! What the estimator needs to know about an x86 instruction.

use serde::{Deserialize, Serialize};

use super::{Detail, Instruction};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct X86 {
    pub role: Role,
    /// The width of the vectors that it computes on, or 0 if it is scalar. Moves and bit masks in
    /// 128-bit registers count as scalar, since scalar floating-point code is full of them.
    pub vector_bits: u16,
    pub pace: Pace,
    /// Whether it is in a loop that only waits for another thread.
    pub spins: bool,
    /// Whether it reads or writes memory through an operand, and so can fault.
    #[serde(default)]
    pub memory: bool,
}

impl X86 {
    /// The default for an instruction of another device.
    pub fn of(instruction: &Instruction) -> X86 {
        match instruction.detail {
            Detail::X86(x86) => x86,
            Detail::Sass(_) => X86::default(),
        }
    }
}

/// How long an instruction can hold up retirement by itself, on any core of the last decade.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Pace {
    /// A cycle: a jump, or simple work on general registers.
    #[default]
    Quick,
    /// A few cycles, or hundreds if it misses the cache: memory, multiplication, floating point.
    Moderate,
    /// Tens of cycles: division, square roots, atomics, and whatever drains the pipeline.
    Slow,
}

/// The instructions that samples or counts must be read differently for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Role {
    #[default]
    Plain,
    /// Enters the kernel.
    SystemCall,
    /// Tells the core that the thread is waiting in a loop.
    Pause,
    /// A string instruction with a `rep` prefix, which an interrupt can stop part of the way.
    Repeated,
    /// A `nop`, which compilers also use to fill the space between blocks.
    Padding,
    /// A return, as opposed to a trap.
    Return,
    /// A `cmp` or `test`, which the core may fuse with the branch after it.
    Comparison,
    /// Reads the clock, or calls a function that does nothing else.
    ClockRead,
    /// A conditional branch that depends on such a reading. Only older profiles have it, and it means nothing.
    ClockTest,
}
