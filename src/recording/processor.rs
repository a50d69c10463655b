//! What a brief measurement showed of the processor that ran the program.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Processor {
    /// The cycles of each link in a chain of one class. A class that the processor lacks is left out.
    pub latencies: Vec<(Class, f32)>,
    /// The `nop`s that it runs in a cycle.
    pub width: f32,
    /// A loop that is one mixed chain, with the samples that landed just behind each instruction.
    /// Those that are not its links are `Free`. Empty unless the kernel's timer sampled the program.
    pub chain: Vec<(Class, u32)>,
}

/// Instructions that have the same latency as each other on every core of the last decade.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Class {
    /// Computes nothing: a jump, a `nop`, or a plain load or store. It is not measured.
    Free,
    /// Takes a cycle on every core. It is not measured.
    Simple,
    /// Takes a cycle or more. It is not measured.
    Other,
    Move,
    ZeroExtend,
    /// To all 64 bits, which some cores do while they rename registers.
    AddConstant,
    ShiftByCount,
    ByteSwap,
    /// A `lea` with a scale, with three terms, and with both.
    ScaledSum,
    TripleSum,
    ScaledTripleSum,
    Multiply,
    Crc,
    PopulationCount,
    LeadingZeros,
    TrailingZeros,
    BitScan,
    /// Divisions and roots are measured on their quickest operands.
    Divide32,
    Divide64,
    /// From an address to the value in the first-level cache.
    Load,
    /// With a scale.
    IndexedLoad,
    /// From a store to a load of the same place.
    Reload,
    VectorReload,
    VectorMove,
    VectorSimple,
    VectorMultiply,
    FloatAdd,
    FloatMultiply,
    FloatMultiplyAdd,
    FloatMaximum,
    DivideSingle,
    DivideDouble,
    RootSingle,
    RootDouble,
    /// On a cache line that no other core wants.
    Atomic,
}
