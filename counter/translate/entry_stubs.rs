//! The code that counts an entry into a trace. Each stub ends where the trace's body can follow,
//! or a jump to it. One that watches for hot code leads to the runtime once its counter is high.

use super::assembler::JUMP_BYTES;
use super::assembler::byte::{JMP_SHORT, JRCXZ, LOOP};
use super::hot::HOT_BIT;
use super::marks::{Place, State};
use super::{BORROWED, Cache};
use crate::base::processor;
use crate::layout::NONE;
use crate::thread::register::{R11, RCX};

/// An exit's own way into a trace.
#[derive(Clone, Copy)]
pub struct EntryStub {
    /// In the hot code.
    pub offset: core::num::NonZeroU32,
    pub counter: u32,
}

impl Cache {
    /// Gives an exit an entry stub to `to`: an `inc` where the flags are dead, and else
    ///
    /// ```text
    /// mov gs:[spill], r11
    /// (add 1 to the counter through r11)
    /// mov r11, gs:[spill]
    /// ```
    pub(super) fn write_entry_stub(&mut self, exit: u32, to: u32) {
        let (from, before) = (self.exit(exit), State::new(exit, 0, Place::AtExit));
        let counter = self.ledger.counter(Some(from.departure()), to);
        let offset = self.space.here().try_into().expect("no code has offset 0");
        let (exit_stub, is_watching) = (self.space.exit_stub(exit), self.watches(&from, to));
        let exit = &mut self.exits[exit as usize];
        (exit.to, exit.entry_stub) = (to, Some(EntryStub { offset, counter }));

        let inside = State::new(to, 0, Place::Fixed);
        self.mark(before);
        if self.traces[to as usize].flags_are_dead {
            if is_watching {
                self.space
                    .hot
                    .jump_if_counter_has_bit(counter, HOT_BIT, exit_stub);
            }
            self.space.hot.increment(counter);
        } else {
            self.space.hot.spill(R11);
            self.mark(before.with_spilled(&[R11]));
            self.space.hot.increment_through(R11, counter);
            self.mark(inside.with_spilled(&[R11]));
            self.space.hot.unspill(R11);
        }
        self.mark(inside);
    }

    /// An indirect branch comes with rcx and r11 spilled, and its target in r11.
    ///
    /// ```text
    /// next: jmp (the next entry stub in the chain)
    /// stub: (go to next unless r11 is the trace's start)
    ///       (add 1 to the counter)
    ///       mov rcx, gs:[spill]
    ///       mov r11, gs:[spill]
    /// ```
    pub(super) fn write_indirect_entry(&mut self, to: u32) {
        let counter = self.arrivals(to);
        self.mark(State::new(to, 0, Place::AtIndirectTarget).with_spilled(&BORROWED));
        self.space.hot.align_for_redirect(JUMP_BYTES);
        let next = self.space.hot.here();
        self.space.hot.jump(self.lookup.miss());
        let trace = &mut self.traces[to as usize];
        trace.indirect_entry = self.space.here();
        let (start, flags_are_dead) = (trace.start, trace.flags_are_dead);
        self.leave_unless_r11_is(start, next);
        if self.traces[to as usize].is_watched() {
            self.space
                .hot
                .jump_if_counter_has_bit(counter, HOT_BIT, self.lookup.miss());
        }
        if flags_are_dead {
            self.space.hot.increment(counter);
        } else {
            self.space.hot.increment_through(RCX, counter);
        }
        self.give_back_registers(to);
    }

    /// Restores rcx and r11, where an indirect branch has been counted as entering a trace.
    pub(super) fn give_back_registers(&mut self, trace: u32) {
        let inside = State::new(trace, 0, Place::Fixed);
        self.mark(inside.with_spilled(&BORROWED));
        BORROWED
            .into_iter()
            .for_each(|register| self.space.hot.unspill(register));
        self.mark(inside);
    }

    /// Compares without changing the flags, and goes to a target within 128 bytes.
    ///
    /// ```text
    /// (rcx = r11 - value + 1)  or   (rcx = r11 - value)
    /// loop otherwise                jrcxz 1f
    ///                               jmp otherwise
    ///                           1:
    /// ```
    pub(super) fn leave_unless_r11_is(&mut self, value: u64, otherwise: u64) {
        let use_loop = processor::loop_is_fast();
        let code = &mut self.space.hot;
        code.add_to_r11_in_rcx(u64::from(use_loop).wrapping_sub(value));
        if use_loop {
            code.short(LOOP, otherwise);
        } else {
            code.short(JRCXZ, code.here() + 4);
            code.short(JMP_SHORT, otherwise);
        }
    }

    /// Ends an entry stub that the body does not follow.
    pub(super) fn jump_to_body(&mut self, trace: u32) {
        let body = self.space.address(self.traces[trace as usize].body);
        self.space.hot.jump(body);
    }

    /// Lets indirect branches find a trace.
    pub(super) fn publish(&mut self, trace: u32) {
        if self.traces[trace as usize].indirect_entry == NONE {
            self.write_indirect_entry(trace);
            self.jump_to_body(trace);
        }
        let trace = &self.traces[trace as usize];
        let (start, entry_stub) = (trace.start, self.space.address(trace.indirect_entry));
        self.lookup_of(trace.zone).insert(start, entry_stub);
    }
}
