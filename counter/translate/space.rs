//! The memory that holds translated code:
//!
//! ```text
//! hot code | literals | exit stubs
//! ```
//!
//! It is reserved just before the program is loaded, so that the program and its libraries land
//! within reach of a 32-bit displacement. Nothing in it is ever moved or freed.

use super::assembler::byte::{GROUP_5, JMP_INDIRECT, REX};
use super::assembler::{Assembler, EXIT_STUB_BYTES};
use super::{LOOKUP_MISS, MAX_EXITS};
use crate::base::pages::{self, Advice, READ_WRITE};
use crate::base::sys::{Outcome, PROT_EXEC};
use crate::switch;

const HOT_BYTES: u64 = 256 << 20;
const LITERAL_BYTES: u64 = 32 << 20;
/// The first two places hold the way to the runtime and the exit stub for lookup misses.
const EXIT_STUBS_BYTES: u64 = (MAX_EXITS as u64 + 2) * EXIT_STUB_BYTES;
/// More than one trace and its entry stubs can need.
const HEADROOM: u64 = 64 << 10;
/// Small programs would only pay for clearing a huge page.
const SMALL_PAGE_BYTES: u64 = 512 << 10;
const HUGE_PAGE: u64 = 2 << 20;

pub struct Space {
    start: u64,
    pub hot: Assembler,
    next_literal: u64,
}

impl Space {
    pub fn new() -> Outcome<Space> {
        let length = HUGE_PAGE + HOT_BYTES + LITERAL_BYTES + EXIT_STUBS_BYTES;
        let reserved = pages::reserve(0, length, READ_WRITE | PROT_EXEC, 0)?;
        let huge = (reserved + SMALL_PAGE_BYTES).next_multiple_of(HUGE_PAGE);
        let start = huge - SMALL_PAGE_BYTES;
        let _ = pages::advise(huge, HOT_BYTES - HUGE_PAGE, Advice::HugePages);
        let mut space = Space {
            start,
            // SAFETY: the range is new, and `is_nearly_full` keeps writes within it. No code has
            // offset 0, so that an offset can be missing.
            hot: unsafe { Assembler::at(start + 1) },
            next_literal: start + HOT_BYTES,
        };
        let runtime = space.literal(switch::runtime_entry());
        // SAFETY: the first place among the exit stubs is kept for this `jmp [runtime]`.
        unsafe { Assembler::at(space.exit_stubs()) }.with_nearby(
            REX,
            &[GROUP_5],
            JMP_INDIRECT,
            runtime,
        );
        space.write_exit_stub(LOOKUP_MISS);
        Ok(space)
    }

    pub fn address(&self, offset: u32) -> u64 {
        self.start + u64::from(offset)
    }

    /// The offset of an address in the hot code.
    pub fn offset(&self, address: u64) -> Option<u32> {
        (self.start..self.hot.here())
            .contains(&address)
            .then(|| (address - self.start) as u32)
    }

    /// The offset at which the next hot code goes.
    pub fn here(&self) -> u32 {
        (self.hot.here() - self.start) as u32
    }

    pub fn holds_exit_stub(&self, address: u64) -> bool {
        (self.exit_stubs()..self.exit_stubs() + EXIT_STUBS_BYTES).contains(&address)
    }

    pub fn is_nearly_full(&self) -> bool {
        self.hot.here() + HEADROOM > self.start + HOT_BYTES
            || self.next_literal + HEADROOM > self.exit_stubs()
    }

    /// Stores a constant, and returns its address.
    pub fn literal(&mut self, value: u64) -> u64 {
        // SAFETY: `is_nearly_full` keeps this within the literals.
        unsafe { (self.next_literal as *mut u64).write(value) };
        self.next_literal += 8;
        self.next_literal - 8
    }

    /// Where an exit leads while it is not linked.
    pub fn exit_stub(&self, exit: u32) -> u64 {
        self.exit_stubs() + u64::from(exit.wrapping_add(2)) * EXIT_STUB_BYTES
    }

    pub fn write_exit_stub(&self, exit: u32) {
        // SAFETY: there is a place for each of the most exits that the cache allows.
        unsafe { Assembler::at(self.exit_stub(exit)) }.exit_stub(exit, self.exit_stubs());
    }

    fn exit_stubs(&self) -> u64 {
        self.start + HOT_BYTES + LITERAL_BYTES
    }
}
