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
    registers: [Option<Value>; 16],
    written: Vec<(Location, Option<Value>)>,
    /// The address of the last load that may be of an opcode.
    fetch: Option<Value>,
    /// Whether anything was done besides going to the next handler.
    has_worked: bool,
    has_called: bool,
    /// Whether an address was computed from something unknown.
    has_blurred: bool,
}

#[derive(Default)]
pub(super) struct Sources {
    /// Values that may point into the bytecode instruction that is running, the likeliest first.
    pub running: Vec<Value>,
    /// The registers at the jump, where the next opcode has been loaded already.
    at_jump: Option<Box<[Option<Value>; 16]>>,
}

impl Sources {
    pub(super) fn is_dispatching(&self) -> bool {
        self.at_jump.is_some()
    }

    /// For where no load of an opcode lies ahead. `usual` is where the pointer is as a rule, and
    /// `past` how far beyond an instruction it points when that one's handler starts. A handler
    /// that leaves its frame has no more use for the pointer, but seldom overwrites it.
    pub(super) fn without_fetch(&self, usual: Location, past: i64) -> Value {
        let number = DWARF_NUMBERS.iter().position(|&it| it == usual.register);
        let number = number.filter(|_| usual.slot.is_none());
        let at_jump = self
            .at_jump
            .as_ref()
            .zip(number)
            .and_then(|(all, it)| all[it]);
        at_jump.map_or(Value::of(usual).add(-UNIT), |it| it.add(-past))
    }
}

/// `code` gives the bytes from an address, and `field` is where a frame notes its instruction.
pub(super) fn sources<'c>(
    start: u64,
    field: u64,
    code: impl Fn(u64) -> Option<&'c [u8]>,
) -> Sources {
    let slot = None;
    let mut paths = VecDeque::from([Path {
        next: start,
        registers: DWARF_NUMBERS.map(|register| Some(Value::of(Location { register, slot }))),
        written: Vec::new(),
        fetch: None,
        has_worked: false,
        has_called: false,
        has_blurred: false,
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
                FlowControl::Next => found.extend(path.execute(&it, field, &mut factory)),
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
    sources.at_jump =
        (direct.find(|it| it.fetch.is_none() && !it.has_worked)).map(|it| Box::new(it.registers));
    found.splice(..0, ends.iter().filter_map(|it| it.running(may_jump)));
    found.sort_by_key(|it| !it.is_exact);
    let mut origins = FxHashSet::default();
    found.retain(|it| origins.insert(it.origin));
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

    /// Gives the value that the instruction stores as a frame's current one, if it does.
    fn execute(
        &mut self,
        it: &Instruction,
        field: u64,
        factory: &mut InstructionInfoFactory,
    ) -> Option<Value> {
        let address = self.address(it);
        let (first, second) = (self.operand(it, 0), self.operand(it, 1));
        let constant = it.try_immediate(1).ok().map(|it| it as i64);
        let result = match (it.mnemonic(), constant) {
            (Mnemonic::Mov, _) => second,
            (Mnemonic::Lea, _) => address,
            (Mnemonic::Add, Some(constant)) => first.map(|it| it.add(constant)),
            (Mnemonic::Sub, Some(constant)) => first.map(|it| it.add(constant.wrapping_neg())),
            (Mnemonic::Add | Mnemonic::Sub, None) => first.map(Value::blurred),
            _ => None,
        };
        self.has_blurred |= it.mnemonic() == Mnemonic::Lea && result.is_some_and(|it| !it.is_exact);
        let is_load = it.op_count() == 2 && it.op1_kind() == OpKind::Memory;
        if is_load && it.mnemonic() == Mnemonic::Movzx && !it.is_ip_rel_memory_operand() {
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
        let is_note = !is_spill && it.memory_displacement64() == field;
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
                let place = self.address(it)?.target()?;
                let written = self.written.iter().rfind(|it| it.0 == place);
                written.map_or(Some(Value::of(place)), |it| it.1)
            }
            _ => None,
        }
    }
}
