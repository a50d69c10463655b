//! Finds where the evaluation function keeps its pointer into the bytecode, at one of its
//! instructions.
//!
//! That is the compiler's choice, and differs from one handler to the next. But every handler ends
//! by loading the next opcode through that pointer and jumping by it. So the machine code is followed
//! up to such a jump, while noting of each value which register or stack slot it came from.

use std::collections::VecDeque;

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register,
};
use rustc_hash::FxHashSet;

const MOST_STEPS: usize = 600;
const MOST_SOURCES: usize = 4;
/// Of an opcode with its argument.
pub(super) const UNIT: i64 = 2;
/// DWARF's numbers, in the order of the processor's.
const DWARF_NUMBERS: [u8; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
/// Stands for what a frame that was there at the start has noted as its instruction.
const NOTED: u8 = u8::MAX;

/// A register by its DWARF number, or the word at an offset from where it points.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Location {
    pub register: u8,
    pub slot: Option<i64>,
}

/// What a location held at the start, and a constant more.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Value {
    pub origin: Location,
    pub plus: i64,
    /// False once something unknown was added too, as by a jump in the bytecode.
    pub is_exact: bool,
}

impl Value {
    fn of(origin: Location) -> Value {
        Value {
            origin,
            plus: 0,
            is_exact: true,
        }
    }

    fn in_register(register: u8) -> Value {
        let slot = None;
        Value::of(Location { register, slot })
    }

    fn is_noted(&self) -> bool {
        self.origin.register == NOTED
    }

    fn add(self, constant: i64) -> Value {
        let plus = self.plus.wrapping_add(constant);
        Value { plus, ..self }
    }

    fn blurred(self) -> Value {
        let is_exact = false;
        Value { is_exact, ..self }
    }

    /// The memory that it points at.
    fn target(self) -> Option<Location> {
        let slot = Some(self.plus);
        (self.is_exact && self.origin.slot.is_none()).then_some(Location {
            slot,
            ..self.origin
        })
    }
}

#[derive(Clone)]
struct Path {
    next: u64,
    field: u64,
    registers: [Option<Value>; 16],
    written: Vec<(Location, Option<Value>)>,
    /// The address of the last load that may be of an opcode.
    fetch: Option<Value>,
    /// Whether anything was done besides going to the next handler.
    has_worked: bool,
    has_called: bool,
    /// Whether an address was computed from something unknown.
    has_blurred: bool,
    /// Whether an opcode was loaded from where a frame left off.
    has_resumed: bool,
}

#[derive(Default)]
pub(super) struct Sources {
    /// Values that may point into the bytecode instruction that is running, the likeliest first.
    pub running: Vec<Value>,
    /// The registers that hold the pointer at the jump, by the processor's numbers.
    pub holders: Vec<usize>,
    /// Whether it goes on where another frame left off. In a call, that means the running frame has
    /// ended and is being cleared.
    pub resumes: bool,
    /// The registers at the jump, where the next opcode has been loaded already.
    at_jump: Option<Box<[Option<Value>; 16]>>,
}

impl Sources {
    pub(super) fn is_dispatching(&self) -> bool {
        self.at_jump.is_some()
    }

    /// For where no load of an opcode lies ahead. `usual` is the commonest of the holders, and
    /// `past` how far beyond an instruction it points when that one's handler starts. A handler
    /// that leaves its frame has no more use for the pointer, but seldom overwrites it.
    pub(super) fn without_fetch(&self, usual: usize, past: i64) -> Value {
        let at_jump = self.at_jump.as_ref().and_then(|all| all[usual]);
        let now = Value::in_register(DWARF_NUMBERS[usual]);
        at_jump.map_or(now.add(-UNIT), |it| it.add(-past))
    }
}

/// `code` gives the bytes from an address, and `field` is where a frame notes its instruction.
pub(super) fn sources<'c>(
    start: u64,
    field: u64,
    code: impl Fn(u64) -> Option<&'c [u8]>,
) -> Sources {
    let mut paths = VecDeque::from([Path {
        next: start,
        field,
        registers: DWARF_NUMBERS.map(|it| Some(Value::in_register(it))),
        written: Vec::new(),
        fetch: None,
        has_worked: false,
        has_called: false,
        has_blurred: false,
        has_resumed: false,
    }]);
    let (mut found, mut visited) = (Vec::new(), FxHashSet::default());
    let (mut ends, mut sources) = (Vec::new(), Sources::default());
    let mut factory = InstructionInfoFactory::new();
    while let Some(mut path) = paths.pop_front() {
        while visited.len() < MOST_STEPS
            && visited.insert((path.next, path.has_blurred))
            && let Some(bytes) = code(path.next)
        {
            let it = Decoder::with_ip(64, bytes, path.next, DecoderOptions::NONE).decode();
            path.next = it.next_ip();
            match it.flow_control() {
                FlowControl::Next => found.extend(path.execute(&it, &mut factory)),
                FlowControl::Call | FlowControl::IndirectCall => {
                    (path.registers[0], path.fetch, path.has_called) = (None, None, true);
                }
                FlowControl::UnconditionalBranch => path.next = it.near_branch_target(),
                FlowControl::ConditionalBranch => paths.push_back(Path {
                    next: it.near_branch_target(),
                    ..path.clone()
                }),
                FlowControl::IndirectBranch => {
                    ends.push(path);
                    break;
                }
                _ => break,
            }
        }
    }
    let mut direct = ends.iter().filter(|it| !it.has_called);
    let may_jump = direct
        .clone()
        .any(|it| it.fetch.is_some_and(|it| !it.is_exact));
    sources.resumes = ends.first().is_some_and(|it| it.has_resumed);
    sources.at_jump =
        (direct.find(|it| it.fetch.is_none() && !it.has_worked)).map(|it| Box::new(it.registers));
    sources.holders = ends.iter().find_map(Path::holders).unwrap_or_default();
    found.splice(..0, ends.iter().filter_map(|it| it.running(may_jump)));
    found.sort_by_key(|it| !it.is_exact);
    let mut origins = FxHashSet::default();
    found.retain(|it| !it.is_noted() && origins.insert(it.origin));
    found.truncate(MOST_SOURCES);
    sources.running = found;
    sources
}

impl Path {
    /// At the jump to the next handler. The running instruction ends where the next is fetched,
    /// unless nothing is left of it: after a jump, what lies before that place did not run.
    fn running(&self, may_jump: bool) -> Option<Value> {
        let fetch = self.fetch?;
        let is_over = !(may_jump || self.has_worked || self.has_called);
        Some(match fetch.is_exact {
            true if fetch.plus < UNIT && is_over => fetch,
            true => fetch.add(-UNIT),
            false => Value {
                plus: -UNIT,
                ..fetch
            },
        })
    }

    fn holders(&self) -> Option<Vec<usize>> {
        let fetch = self.fetch.filter(|it| it.is_exact)?;
        let holds = |it: Value| it == fetch || it == fetch.add(UNIT);
        Some(Vec::from_iter(
            (0..16).filter(|&it| self.registers[it].is_some_and(holds)),
        ))
    }

    /// Gives the value that the instruction stores as a frame's current one, if it does.
    fn execute(&mut self, it: &Instruction, factory: &mut InstructionInfoFactory) -> Option<Value> {
        let address = self.address(it);
        let (first, second) = (self.operand(it, 0), self.operand(it, 1));
        let constant = it.try_immediate(1).ok().map(|it| it as i64);
        let result = match (it.mnemonic(), constant) {
            (Mnemonic::Mov, _) => second,
            (Mnemonic::Lea, _) => address,
            (Mnemonic::Add, Some(constant)) => first.map(|it| it.add(constant)),
            (Mnemonic::Sub, Some(constant)) => first.map(|it| it.add(constant.wrapping_neg())),
            (Mnemonic::Add, None) if second.is_some_and(|it| it.is_noted()) => {
                second.map(Value::blurred)
            }
            (Mnemonic::Add | Mnemonic::Sub, None) => first.map(Value::blurred),
            _ => None,
        };
        self.has_blurred |= it.mnemonic() == Mnemonic::Lea && result.is_some_and(|it| !it.is_exact);
        let is_load = it.op_count() == 2 && it.op1_kind() == OpKind::Memory;
        if is_load && it.mnemonic() == Mnemonic::Movzx && !it.is_ip_rel_memory_operand() {
            self.has_resumed |= address.is_some_and(|it| it.is_noted());
            let is_on_stack = it.memory_base() == Register::RSP;
            // A byte may be a flag that decides on tracing, and is loaded after the opcode.
            let is_likelier = it.memory_size().size() == 2 || self.fetch.is_none();
            if !is_on_stack && is_likelier {
                self.fetch = address;
            }
        }
        let info = factory.info(it);
        let writes = |access| {
            use OpAccess::{CondWrite, ReadCondWrite, ReadWrite, Write};
            matches!(access, Write | CondWrite | ReadWrite | ReadCondWrite)
        };
        for used in info
            .used_registers()
            .iter()
            .filter(|it| writes(it.access()))
        {
            if used.register().is_gpr() {
                let is_result = it.op0_register() == used.register() && used.register().is_gpr64();
                let number = used.register().full_register().number();
                self.registers[number] = result.filter(|_| is_result);
            }
        }
        if it.op_count() == 0 || it.op0_kind() != OpKind::Memory || !writes(info.op0_access()) {
            return None;
        }
        let result = result.filter(|_| it.memory_size().size() == 8);
        let target = address.and_then(Value::target);
        self.written.extend(target.map(|it| (it, result)));
        let is_spill = it.memory_base() == Register::RSP;
        let is_note = !is_spill && it.memory_displacement64() == self.field;
        self.has_worked |= !is_spill && !is_note;
        result.filter(|_| is_note)
    }

    fn register(&self, register: Register) -> Option<Value> {
        register
            .is_gpr64()
            .then(|| self.registers[register.number()])?
    }

    fn address(&self, it: &Instruction) -> Option<Value> {
        let base = self.register(it.memory_base())?;
        let sum = base.add(it.memory_displacement64() as i64);
        Some(match it.memory_index() {
            Register::None => sum,
            _ => sum.blurred(),
        })
    }

    fn operand(&self, it: &Instruction, index: u32) -> Option<Value> {
        match (index < it.op_count()).then(|| it.op_kind(index))? {
            OpKind::Register => self.register(it.op_register(index)),
            OpKind::Memory if it.memory_size().size() == 8 => {
                let address = self.address(it)?;
                // The frame that a call returns is a new one.
                let is_old = address.origin != Value::in_register(0).origin;
                if is_old
                    && it.memory_base() != Register::RSP
                    && it.memory_displacement64() == self.field
                {
                    return Some(Value::in_register(NOTED));
                }
                let place = address.target()?;
                let written = self.written.iter().rfind(|it| it.0 == place);
                written.map_or(Some(Value::of(place)), |it| it.1)
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The likeliest source at each instruction: its register, slot and constant.
    fn followed(code: &[u8], starts: &[u64]) -> Vec<Option<(u8, Option<i64>, i64)>> {
        let first = |&start| {
            let found = sources(start, 56, |at| code.get(at as usize..)).running;
            found
                .first()
                .map(|it| (it.origin.register, it.origin.slot, it.plus))
        };
        starts.iter().map(first).collect()
    }

    #[test]
    fn the_pointer_is_followed_through_a_spill_and_a_call() {
        #[rustfmt::skip]
        let handler = [
            0x4d, 0x8d, 0x57, 0x04,       //  0: lea   r10, [r15+4]
            0x4c, 0x89, 0x54, 0x24, 0x28, //  4: mov   [rsp+40], r10
            0xff, 0xd3,                   //  9: call  rbx
            0x4c, 0x8b, 0x7c, 0x24, 0x28, // 11: mov   r15, [rsp+40]
            0x41, 0x0f, 0xb7, 0x07,       // 16: movzx eax, word [r15]
            0xff, 0xe0,                   // 20: jmp   rax
        ];
        let expected = [
            Some((15, None, 2)),
            Some((7, Some(40), -2)),
            Some((15, None, 0)),
            None,
        ];
        assert_eq!(followed(&handler, &[0, 9, 16, 20]), expected);
        let at = |start| sources(start, 56, |at| handler.get(at as usize..));
        assert!(at(20).is_dispatching() && at(11).holders == [15]);
    }

    #[test]
    fn a_return_resumes_an_old_frame_and_a_call_starts_a_new_one() {
        #[rustfmt::skip]
        let handler = [
            0x48, 0x89, 0xc3,       //  0: mov   rbx, rax
            0x4c, 0x8b, 0x7b, 0x38, //  3: mov   r15, [rbx+56]
            0x41, 0x0f, 0xb7, 0x07, //  7: movzx eax, word [r15]
            0xff, 0xe0,             // 11: jmp   rax
        ];
        let resumes = |start| sources(start, 56, |at| handler.get(at as usize..)).resumes;
        assert_eq!([0, 3, 7].map(resumes), [false, true, false]);
    }

    #[test]
    fn a_branch_that_is_not_decided_is_not_the_instruction_after_it() {
        #[rustfmt::skip]
        let handler = [
            0x74, 0x04,             //  0: je    6
            0x4d, 0x8d, 0x3c, 0x47, //  2: lea   r15, [r15+2*rax]
            0x41, 0x0f, 0xb7, 0x07, //  6: movzx eax, word [r15]
            0xff, 0xe0,             // 10: jmp   rax
        ];
        let expected = [-2, -2, 0].map(|plus| Some((15, None, plus)));
        assert_eq!(followed(&handler, &[0, 2, 6]), expected);
    }
}
