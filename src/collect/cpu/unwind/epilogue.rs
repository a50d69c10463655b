//! Finds the rule for code that has no frame information, such as a JIT compiler's.
//!
//! It follows the instructions to the nearest return, and notes what they do to `rsp` and `rbp` on
//! the way. So it knows whether the code keeps a frame pointer, and needs none.

use std::collections::VecDeque;

use iced_x86::{
    Code, Decoder, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind,
    Register,
};
use rustc_hash::FxHashSet;

use super::{BP, Recipe, Rule, SP};

const MOST_INSTRUCTIONS: usize = 2000;
pub(crate) const LONGEST_INSTRUCTION: usize = 15;

/// A register as it was at the start, plus an offset.
#[derive(Clone, Copy, PartialEq)]
struct Pointer(usize, i64);

impl Pointer {
    fn plus(self, offset: i64) -> Pointer {
        Pointer(self.0, self.1.wrapping_add(offset))
    }
}

#[derive(Clone, Copy)]
enum Value {
    Is(Pointer),
    At(Pointer),
    Unknown,
}

/// The state on one way through the code.
#[derive(Clone, Copy)]
struct Path {
    address: u64,
    sp: Option<Pointer>,
    bp: Value,
    /// Where `rbp` was stored, and its value then.
    stored: Option<(Pointer, Value)>,
    /// Whether `rsp` has been set from `rbp`, so that popping `rbp` ends the frame.
    is_leaving: bool,
}

/// The rule before the instruction at `start`. `code` gives the bytes at an address. With
/// `jumps_leave`, a jump through a register is taken for a tail call if no return is found.
pub(crate) fn rule(
    start: u64,
    jumps_leave: bool,
    mut code: impl FnMut(u64) -> Option<[u8; LONGEST_INSTRUCTION]>,
) -> Option<Rule> {
    if is_goroutine_exit(start, &mut code) {
        return Some(Rule::Outermost);
    }
    let mut paths = VecDeque::from([Path::new(start)]);
    let (mut seen, mut factory) = (FxHashSet::default(), InstructionInfoFactory::new());
    let mut tail_call = None;
    while let Some(mut path) = paths.pop_front().filter(|_| seen.len() < MOST_INSTRUCTIONS) {
        let Some(bytes) = seen
            .insert(path.address)
            .then(|| code(path.address))
            .flatten()
        else {
            continue;
        };
        let (instruction, target) = path.decode(&bytes);
        match instruction.flow_control() {
            FlowControl::Next => match path.execute(&instruction, &mut factory) {
                true => return path.rule(),
                false => paths.push_front(path),
            },
            FlowControl::Return if path.sp.is_some() => return path.rule(),
            FlowControl::UnconditionalBranch => paths.push_front(target),
            FlowControl::ConditionalBranch => {
                paths.push_front(target);
                paths.push_front(path);
            }
            // A call may never return, so the ways without one come first.
            FlowControl::Call | FlowControl::IndirectCall => paths.push_back(path),
            FlowControl::IndirectBranch if jumps_leave => tail_call = tail_call.or(path.rule()),
            _ => {}
        }
    }
    tail_call.or_else(|| (!jumps_leave).then(|| by_hotspots_prologue(start, code))?)
}

/// Whether the code shows that `rbp` is its own frame pointer at `start`, whatever the frame holds.
///
/// It does if it takes the frame down before any call, which might be to a stub that sets it up.
/// V8's loops may have no return, but V8 gives a frame to code with its stack check,
/// `cmp rsp, [r13 + limit]`. A loop that comes round through a call is past any such stub.
pub(crate) fn is_in_frame(
    start: u64,
    mut code: impl FnMut(u64) -> Option<[u8; LONGEST_INSTRUCTION]>,
) -> bool {
    let mut paths = VecDeque::from([(Path::new(start), false)]);
    let (mut seen, mut factory) = (FxHashSet::default(), InstructionInfoFactory::new());
    let mut is_v8 = false;
    while let Some((mut path, has_called)) = paths.pop_front()
        && seen.len() < 2 * MOST_INSTRUCTIONS
    {
        let is_new = path.pointer(Register::RBP) == Some(Pointer(BP, 0))
            && seen.insert((path.address, has_called));
        let Some(bytes) = is_new.then(|| code(path.address)).flatten() else {
            continue;
        };
        is_v8 |= matches!(bytes, [0x49, 0x3b, 0x65 | 0xa5, ..]);
        if is_v8 && seen.contains(&(start, true)) {
            return true;
        }
        let (instruction, target) = path.decode(&bytes);
        match instruction.flow_control() {
            FlowControl::Next => match path.execute(&instruction, &mut factory) {
                true if !has_called => return path.rule() == Some(Rule::by_frame_pointer()),
                _ => paths.push_back((path, has_called)),
            },
            FlowControl::UnconditionalBranch => paths.push_back((target, has_called)),
            FlowControl::ConditionalBranch => {
                paths.extend([path, target].map(|it| (it, has_called)))
            }
            FlowControl::Call | FlowControl::IndirectCall => paths.push_back((path, true)),
            _ => {}
        }
    }
    false
}

/// A method that HotSpot compiled in the middle of a loop may have no return at all. Its frame has
/// one size throughout, which the nearest prologue before it gives:
///
/// ```text
/// mov [rsp - (a few pages)], eax
/// push rbp
/// mov rbp, rsp    ; only with -XX:+PreserveFramePointer
/// sub rsp, size
/// ```
fn by_hotspots_prologue(
    address: u64,
    mut code: impl FnMut(u64) -> Option<[u8; LONGEST_INSTRUCTION]>,
) -> Option<Rule> {
    const LONGEST_METHOD: u64 = 32 << 10;
    let is_start = |bytes: &[u8]| matches!(bytes, [0x89, 0x84, 0x24, 0, _, _, 0xff, 0x55, ..]);
    let earlier = (address.saturating_sub(LONGEST_METHOD)..address).rev();
    let mut earlier = earlier.map_while(|at| Some((at, code(at)?)));
    let (start, _) = earlier.find(|it| is_start(&it.1))?;
    let bytes = code(start + 8)?;
    let mut next = Decoder::new(64, &bytes, 0).into_iter().take(2);
    let sub =
        next.find(|it| (it.mnemonic(), it.op0_register()) == (Mnemonic::Sub, Register::RSP))?;
    let frame = Recipe::RegisterPlus(SP as u16, i64::from(sub.try_immediate(1).ok()? as u16) + 16);
    Some(Rule::inferred(frame, Recipe::AtFramePlus(-16)))
}

/// Go starts each goroutine with a return address after the first instruction of `runtime.goexit`,
/// where no call could leave one. The function is `nop; call; nop`, and is aligned.
fn is_goroutine_exit(
    address: u64,
    mut code: impl FnMut(u64) -> Option<[u8; LONGEST_INSTRUCTION]>,
) -> bool {
    const NOP: u8 = 0x90;
    const CALL: u8 = 0xe8;
    const PADDING: u8 = 0xcc;
    address % 16 == 1
        && matches!(
            code(address - 1),
            Some([NOP, CALL, _, _, _, _, NOP, PADDING, ..])
        )
}

impl Path {
    fn new(address: u64) -> Path {
        Path {
            address,
            sp: Some(Pointer(SP, 0)),
            bp: Value::Is(Pointer(BP, 0)),
            stored: None,
            is_leaving: false,
        }
    }

    /// Moves past an instruction, and returns it with the path that takes its branch.
    fn decode(&mut self, bytes: &[u8]) -> (Instruction, Path) {
        let instruction = Decoder::with_ip(64, bytes, self.address, 0).decode();
        self.address = instruction.next_ip();
        let address = instruction.near_branch_target();
        (instruction, Path { address, ..*self })
    }

    fn pointer(&self, register: Register) -> Option<Pointer> {
        match (register, self.bp) {
            (Register::RSP, _) => self.sp,
            (Register::RBP, Value::Is(pointer)) => Some(pointer),
            _ => None,
        }
    }

    fn load(&self, place: Option<Pointer>) -> Value {
        match (place, self.stored) {
            (Some(place), Some((slot, value))) if place == slot => value,
            (place, _) => place.map_or(Value::Unknown, Value::At),
        }
    }

    fn move_sp(&mut self, bytes: i64) {
        self.sp = self.sp.map(|sp| sp.plus(bytes));
    }

    /// Tells whether the instruction has taken a frame down, which leaves the return address on top.
    fn execute(&mut self, instruction: &Instruction, factory: &mut InstructionInfoFactory) -> bool {
        let (first, second) = (instruction.op0_register(), instruction.op1_register());
        let memory = self
            .pointer(instruction.memory_base())
            .filter(|_| instruction.memory_index() == Register::None)
            .map(|base| base.plus(instruction.memory_displacement64() as i64));
        let source = match instruction.mnemonic() {
            Mnemonic::Lea => memory,
            _ => self.pointer(second),
        };
        let constant = instruction.try_immediate(1).ok().map(|it| it as i64);
        match (instruction.mnemonic(), first, constant) {
            (Mnemonic::Push, Register::RBP, _) => {
                self.move_sp(-8);
                self.stored = self.sp.map(|slot| (slot, self.bp));
            }
            (Mnemonic::Pop, Register::RBP, _) | (Mnemonic::Leave, ..) => {
                if instruction.code() == Code::Leaveq {
                    (self.sp, self.is_leaving) = (self.pointer(Register::RBP), true);
                }
                self.bp = self.load(self.sp);
                self.move_sp(8);
                return self.is_leaving;
            }
            (Mnemonic::Add, Register::RSP, Some(bytes)) => self.move_sp(bytes),
            (Mnemonic::Sub, Register::RSP, Some(bytes)) => self.move_sp(bytes.wrapping_neg()),
            (Mnemonic::Mov | Mnemonic::Lea, Register::RSP, _) => {
                (self.sp, self.is_leaving) = (source, second == Register::RBP);
            }
            (Mnemonic::Mov, Register::RBP, _) if instruction.op1_kind() == OpKind::Memory => {
                self.bp = self.load(memory);
            }
            (Mnemonic::Mov | Mnemonic::Lea, Register::RBP, _) => {
                self.bp = source.map_or(Value::Unknown, Value::Is);
            }
            (Mnemonic::Mov, ..)
                if second == Register::RBP && instruction.op0_kind() == OpKind::Memory =>
            {
                self.stored = self.stored.or(memory.map(|slot| (slot, self.bp)));
            }
            _ if instruction.is_stack_instruction() && first != Register::RSP => {
                self.move_sp(instruction.stack_pointer_increment().into());
            }
            _ => self.forget_written(instruction, factory),
        }
        false
    }

    fn forget_written(&mut self, instruction: &Instruction, factory: &mut InstructionInfoFactory) {
        for used in factory.info(instruction).used_registers() {
            match (used.register().full_register(), used.access()) {
                (_, OpAccess::Read | OpAccess::CondRead) => {}
                (Register::RSP, _) => self.sp = None,
                (Register::RBP, _) => self.bp = Value::Unknown,
                _ => {}
            }
        }
    }

    /// The rule, if the return address is on top of the stack now.
    fn rule(&self) -> Option<Rule> {
        let Pointer(base, frame) = self.sp?.plus(8);
        let frame_pointer = match self.bp {
            Value::Is(Pointer(register, offset)) => Recipe::RegisterPlus(register as u16, offset),
            Value::At(Pointer(register, offset)) if register == base => {
                Recipe::AtFramePlus(offset.wrapping_sub(frame))
            }
            _ => Recipe::Unknown,
        };
        let is_above = base == BP || frame >= 8;
        is_above.then(|| Rule::inferred(Recipe::RegisterPlus(base as u16, frame), frame_pointer))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reader(code: &[u8]) -> impl FnMut(u64) -> Option<[u8; LONGEST_INSTRUCTION]> {
        |address| {
            let rest = code
                .get(usize::try_from(address).ok()?..)
                .filter(|it| !it.is_empty())?;
            Some(std::array::from_fn(|at| *rest.get(at).unwrap_or(&0xcc)))
        }
    }

    fn rule_at(code: &[u8], start: usize) -> Option<Rule> {
        rule(start as u64, false, reader(code))
    }

    #[test]
    fn only_code_that_must_have_a_frame_is_in_one() {
        let (call, check): (&[u8], &[u8]) = (&[0xff, 0xd0], &[0x49, 0x3b, 0x65, 0xa0]);
        let (enter, leave): (&[u8], &[u8]) = (&[0x55, 0x48, 0x89, 0xe5], &[0xc9]);
        let once = |pieces: &[&[u8]]| is_in_frame(0, reader(&pieces.concat()));
        let looped = |pieces: &[&[u8]]| {
            let body = pieces.concat();
            once(&[&body, &[0xeb, (-2 - body.len() as i8) as u8]])
        };
        assert!(once(&[leave]));
        assert!(once(&[&[0x74, 2], call, leave]), "a call that is skipped");
        assert!(!once(&[enter, leave]));
        assert!(!once(&[call, check, call, leave]), "a stub may set it up");
        assert!(looped(&[check, call]) && looped(&[call, check]));
        assert!(!looped(&[call]) && !looped(&[check]));
        assert!(
            !looped(&[check, enter, call, leave]),
            "a frame for the call"
        );
    }

    #[test]
    fn a_frame_pointer_counts_only_between_prologue_and_epilogue() {
        let pieces: [&[u8]; 6] = [
            &[0x55],                   // push rbp
            &[0x48, 0x89, 0xe5],       // mov rbp, rsp
            &[0x48, 0x83, 0xe4, 0xe0], // and rsp, -32
            &[0xff, 0xd0],             // call rax
            &[0xc9],                   // leave
            &[0xc3],                   // ret
        ];
        let code = pieces.concat();
        let above = |bytes| Recipe::RegisterPlus(SP as u16, bytes);
        let bare = || Some(Rule::inferred(above(8), Recipe::RegisterPlus(BP as u16, 0)));
        assert_eq!(rule_at(&code, 0), bare());
        assert_eq!(
            rule_at(&code, 1),
            Some(Rule::inferred(above(16), Recipe::AtFramePlus(-16)))
        );
        for start in [4, 8, 10] {
            assert_eq!(rule_at(&code, start), Some(Rule::by_frame_pointer()));
        }
        assert_eq!(rule_at(&code, 11), bare());
    }

    #[test]
    fn any_bytes_give_an_answer() {
        for seed in 0..2000u64 {
            let word = |at| xxhash_rust::xxh3::xxh3_64_with_seed(&[at], seed).to_le_bytes();
            let code: Vec<_> = (0..16).flat_map(word).collect();
            is_in_frame(0, reader(&code));
            if let Some(Rule::Called { frame, .. }) = rule_at(&code, 0) {
                assert!(matches!(
                    frame,
                    Recipe::RegisterPlus(6, _) | Recipe::RegisterPlus(7, 8..)
                ));
            }
        }
    }
}
