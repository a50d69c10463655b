//! Tells the calls that `--within` keeps from the rest of the run.
//!
//! Code is translated once for each side, so every counter belongs to one. Outside, a trace in a
//! matching function is an *opening*: it notes the stack pointer as the thread's `call_top`, and
//! leads inside. There nothing is noted, so recursion and tail calls change nothing. The call is
//! over once a return or an indirect jump finds the stack pointer above its top, which is also how
//! exceptions and `longjmp` end it.
//!
//! Without `--within` there is no opening, and all code is outside.

use core::mem::offset_of;

use super::assembler::{Assembler, Memory};
use super::decode::{Kind, Plan};
use super::lookup::Lookup;
use super::marks::{Place, State};
use super::{BORROWED, Cache, LOOKUP_MISS};
use crate::base::sys::Outcome;
use crate::layout::reason;
use crate::thread::Thread;
use crate::thread::register::{RCX, RSP};

const CALL_TOP: usize = offset_of!(Thread, call_top);
const ALTERNATE_STACK_END: usize = offset_of!(Thread, signals.alternate_stack.end);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Zone {
    Outside,
    /// It is reached from outside, and runs inside.
    Opening,
    Inside,
}

impl Zone {
    pub fn runs_inside(self) -> bool {
        self != Zone::Outside
    }
}

/// What only a run with `--within` has.
pub struct Inside {
    lookup: Lookup,
    /// Where an indirect branch goes if it may have left the call.
    way_out: u64,
}

impl Thread {
    pub fn is_inside(&self) -> bool {
        self.call_top != 0
    }

    /// Ends the thread's call if the program has left it. A signal's handler belongs to the call
    /// that it interrupts, wherever its stack is, and a stack over 4 GB below is another.
    pub fn settle_call(&mut self, rsp: u64) {
        let alternate = &self.signals.alternate_stack;
        let goes_on = match [self.call_top, rsp].map(|it| alternate.contains(&it)) {
            [false, true] => true,
            [true, false] => false,
            _ => self.call_top.wrapping_sub(rsp) >> 32 == 0,
        };
        if !goes_on {
            self.call_top = 0;
        }
    }
}

impl Cache {
    /// Makes the inside. Its way out leaves all but a plain return to the runtime.
    ///
    /// ```text
    /// (rcx = rsp - call_top - 8)
    /// (go to the runtime unless rcx is zero)
    /// mov gs:[call_top], rcx
    /// (jump to the outside's entry stub for r11)
    /// ```
    pub(super) fn make_inside(&mut self) -> Outcome<()> {
        let miss = self.space.exit_stub(LOOKUP_MISS);
        let (lookup, way_out) = (Lookup::second(miss)?, self.space.hot.here());
        self.mark(State::new(0, 0, Place::AtIndirectTarget).with_spilled(&BORROWED));
        let code = &mut self.space.hot;
        height_to_rcx(code, -8);
        code.jump_unless_rcx_is_zero(miss);
        code.store_in_thread(RCX, CALL_TOP);
        self.lookup.jump_to_entry_stub(code);
        self.inside = Some(Inside { lookup, way_out });
        Ok(())
    }

    /// The table by which indirect branches find a zone's traces.
    pub(super) fn lookup_of(&mut self, zone: Zone) -> &mut Lookup {
        match &mut self.inside {
            Some(inside) if zone == Zone::Inside => &mut inside.lookup,
            _ => &mut self.lookup,
        }
    }

    /// A return from outside into the middle of a matching function shows that its call was not
    /// over: the program had only moved to another stack.
    pub(super) fn check_opening(&mut self, plan: &Plan) {
        if self.regions.next_match(plan.origin, plan.start) != Some(plan.start) {
            self.ledger.notice(reason::SWITCHED_STACKS, b"");
        }
    }

    /// `mov gs:[call_top], rsp`
    pub(super) fn write_opening(&mut self) {
        self.space.hot.store_in_thread(RSP, CALL_TOP);
    }

    /// Ends an indirect branch, whose target is in r11. Inside, all but a call first check that
    ///
    /// ```text
    /// (rcx = rsp - call_top - 1)
    /// not rcx
    /// bswap rcx
    /// mov ecx, ecx
    /// (go to the way out unless rcx is zero)
    /// ```
    ///
    /// A jump goes to the runtime while the thread is on its alternate signal stack, since the
    /// call may have begun there, and `siglongjmp` may lead down from it.
    pub(super) fn jump_to_target(&mut self, zone: Zone, kind: Kind) {
        let code = &mut self.space.hot;
        let Some(inside) = self.inside.as_ref().filter(|_| zone.runs_inside()) else {
            return self.lookup.jump_to_entry_stub(code);
        };
        if kind != Kind::IndirectCall {
            height_to_rcx(code, -1);
            code.not(RCX);
            code.swapped_high_half(RCX);
            code.jump_unless_rcx_is_zero(inside.way_out);
        }
        if kind == Kind::IndirectJump {
            code.load_from_thread(RCX, ALTERNATE_STACK_END);
            code.jump_unless_rcx_is_zero(inside.lookup.miss());
        }
        inside.lookup.jump_to_entry_stub(code);
    }
}

/// ```text
/// mov rcx, gs:[call_top]
/// not rcx
/// lea rcx, [rsp + rcx + 1 + addend]
/// ```
fn height_to_rcx(code: &mut Assembler, addend: i32) {
    code.load_from_thread(RCX, CALL_TOP);
    code.not(RCX);
    let (index, base) = (Some(RCX), Memory::based(RSP, 1 + addend));
    code.lea(RCX, Memory { index, ..base });
}
