//! What instructions did while a burst kept a log: where their data lay, and where branches went.

use serde::{Deserialize, Serialize};

/// Of one instruction, in one log or several. Counts are of its executions there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Behaviour {
    pub logs: u32,
    pub executions: u32,
    /// The size of its operand in memory, or 0.
    pub bytes: u8,
    pub loads: bool,
    pub is_atomic: bool,
    /// Those that a model of the first-level cache did not hold.
    pub misses: u32,
    /// What any instruction used of the lines that these brought in.
    pub used_bytes: u32,
    /// The misses that were not beside a cached line, so that fetching the next would not do.
    pub scattered: u32,
    /// The bytes over which those lay, within their mappings.
    pub span: u64,
    /// The scattered misses whose address came from a chain of others.
    pub chained: u32,
    /// Those whose address moved on by as much as the time before, and by how much.
    pub strided: u32,
    pub stride: i64,
    /// Those that a model of the branch predictor got wrong.
    pub mispredicted: u32,
    /// Those with a denormal number in a register.
    pub denormal: u32,
    /// Those in a scalar loop over contiguous data, whose iterations do not depend on each other.
    pub vectorisable: u32,
}

impl Behaviour {
    pub(crate) fn add(&mut self, other: &Behaviour) {
        if u64::from(other.strided) * u64::from(self.logs) >= u64::from(self.strided) {
            self.stride = other.stride;
        }
        (self.bytes, self.loads, self.is_atomic) = (other.bytes, other.loads, other.is_atomic);
        self.span = self.span.max(other.span);
        // Long before any count is full, more logs tell nothing new.
        if self.executions > 1 << 24 {
            return;
        }
        for (sum, more) in [
            (&mut self.logs, other.logs),
            (&mut self.executions, other.executions),
            (&mut self.misses, other.misses),
            (&mut self.used_bytes, other.used_bytes),
            (&mut self.scattered, other.scattered),
            (&mut self.chained, other.chained),
            (&mut self.strided, other.strided),
            (&mut self.mispredicted, other.mispredicted),
            (&mut self.denormal, other.denormal),
            (&mut self.vectorisable, other.vectorisable),
        ] {
            *sum = sum.saturating_add(more);
        }
    }
}

/// An instruction's accesses to cache lines that another running thread had in its last log, if one
/// of the two wrote to them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Conflict<P> {
    pub place: P,
    /// The other thread's instruction.
    pub other: P,
    /// Whether they met on the same bytes.
    pub overlaps: bool,
    pub accesses: u32,
    /// From the instruction to the data, which finds a variable of the same binary.
    pub distance: i64,
}
