//! What an x86 instruction reads, writes and computes. It is decoded from the stored machine code
//! when it is wanted, which is only where the program is hot.

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, InstructionInfoOptions, Mnemonic,
    OpKind, Register,
};

use super::Function;
use crate::recording::processor::Class;
use crate::recording::registers::{Registers, VECTORS, bit, directions, flags};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Operation {
    /// Of what it computes, apart from any load.
    pub class: Class,
    pub reads: Registers,
    pub writes: Registers,
    /// Those that its last operand reads, such as a divisor.
    pub last_operand: Registers,
    pub access: Option<Access>,
    /// The number and the size of the elements that it computes on, if they are packed.
    pub lanes: Option<(u32, u32)>,
    /// The constant that it adds to the register that it writes.
    pub step: Option<i64>,
}

/// An operand in memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Access {
    pub location: Location,
    pub bytes: u32,
    pub loads: bool,
    pub stores: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Location {
    pub base: Registers,
    pub index: Registers,
    pub scale: u32,
    pub offset: u64,
}

impl Location {
    pub(crate) fn registers(self) -> Registers {
        self.base | self.index
    }

    /// That of a load from it.
    pub(crate) fn class(self) -> Class {
        match self.scale {
            1 => Class::Load,
            _ => Class::IndexedLoad,
        }
    }
}

impl Operation {
    pub(crate) fn load(&self) -> Option<Location> {
        self.access.filter(|it| it.loads).map(|it| it.location)
    }

    /// Whether it runs in the vector and floating-point unit.
    pub(crate) fn uses_vectors(&self) -> bool {
        (self.reads | self.writes) & VECTORS != 0
    }
}

impl Function {
    /// `None` without machine code, and for data.
    pub(crate) fn operation(&self, index: usize) -> Option<Operation> {
        let address = self.instructions.get(index)?.address.0;
        let start = usize::try_from(address.checked_sub(self.entry.0)?).ok()?;
        let code = self.machine_code.get(start..)?;
        let decoded = Decoder::with_ip(64, code, address, DecoderOptions::NONE).decode();
        (!decoded.is_invalid()).then(|| describe(&decoded))
    }
}

fn describe(decoded: &iced_x86::Instruction) -> Operation {
    let mut factory = InstructionInfoFactory::new();
    let info = factory.info_options(decoded, InstructionInfoOptions::NO_MEMORY_USAGE);
    let (mut reads, mut writes) = (
        flags(decoded.rflags_read()),
        flags(decoded.rflags_modified()),
    );
    for used in info.used_registers() {
        let (register, (is_read, is_written)) = (used.register(), directions(used.access()));
        let is_merged = is_written && register.size() < 4;
        reads |= bit(register) * u64::from(is_read || is_merged);
        writes |= bit(register) * u64::from(is_written);
    }
    let location = Location {
        base: bit(decoded.memory_base()),
        index: bit(decoded.memory_index()),
        scale: decoded.memory_index_scale(),
        offset: decoded.memory_displacement64(),
    };
    let operand = (0..decoded.op_count()).find(|&it| decoded.op_kind(it) == OpKind::Memory);
    let access = operand.map(|it| directions(info.op_access(it)));
    let access = access
        .filter(|it| it.0 || it.1)
        .map(|(loads, stores)| Access {
            location,
            bytes: decoded.memory_size().size() as u32,
            loads,
            stores,
        });
    let last = decoded.op_count().saturating_sub(1);
    let (class, size) = (class(decoded, access.is_some()), decoded.memory_size());
    let is_packed = size.is_packed() && !matches!(class, Class::Free | Class::VectorMove);
    Operation {
        class,
        reads,
        writes,
        last_operand: match operand == Some(last) {
            true => location.registers(),
            false => bit(decoded.op_register(last)),
        },
        access,
        lanes: is_packed.then(|| (size.element_count() as u32, size.element_size() as u32)),
        step: step(decoded),
    }
}

fn step(decoded: &iced_x86::Instruction) -> Option<i64> {
    let register = Some(bit(decoded.op0_register())).filter(|&it| it != 0)?;
    let constant = || decoded.try_immediate(1).ok().map(|it| i64::from(it as i32));
    match decoded.mnemonic() {
        Mnemonic::Inc => Some(1),
        Mnemonic::Dec => Some(-1),
        Mnemonic::Add => constant(),
        Mnemonic::Sub => constant().map(|it| -it),
        Mnemonic::Lea if decoded.memory_index() == Register::None => {
            let offset = i64::from(decoded.memory_displacement32() as i32);
            (bit(decoded.memory_base()) == register).then_some(offset)
        }
        _ => None,
    }
}

fn class(decoded: &iced_x86::Instruction, has_access: bool) -> Class {
    use Mnemonic::*;
    let (first, second) = (decoded.op0_register(), decoded.op1_register());
    let is_copy = first.size() >= 4 && second != Register::None && bit(first) != bit(second);
    let size = match decoded.op0_kind() {
        OpKind::Memory => decoded.memory_size().size(),
        _ => first.size(),
    };
    match decoded.mnemonic() {
        _ if decoded.has_lock_prefix() || decoded.is_string_instruction() => Class::Other,
        Prefetcht0 | Prefetcht1 | Prefetcht2 | Prefetchnta | Prefetchw => Class::Free,
        Nop | Endbr64 | Push | Pop | Vzeroupper => Class::Free,
        _ if decoded.flow_control() != FlowControl::Next => Class::Free,
        Mov | Movzx | Movsx | Movsxd if has_access => Class::Free,
        Mov if is_copy => Class::Move,
        Movzx if is_copy && second.size() == 1 => Class::ZeroExtend,
        Add | Sub | Inc | Dec if size == 8 && step(decoded).is_some() => Class::AddConstant,
        Shl | Shr | Sar | Rol | Ror if second == Register::CL => Class::ShiftByCount,
        Bswap if size == 8 => Class::ByteSwap,
        Lea => {
            let [base, index] = [decoded.memory_base(), decoded.memory_index()];
            let has_both = base != Register::None && index != Register::None;
            let is_triple = has_both && decoded.memory_displ_size() > 0;
            match (decoded.memory_index_scale() > 1, is_triple) {
                (true, true) => Class::ScaledTripleSum,
                (true, false) => Class::ScaledSum,
                (false, true) => Class::TripleSum,
                _ if size == 8 && index == Register::None => Class::AddConstant,
                _ => Class::Simple,
            }
        }
        Mov | Movzx | Movsx | Movsxd | Cdqe | Cwde | Cdq | Cqo | Add | Sub | Adc | Sbb | Inc
        | Dec | Neg | Not | And | Andn | Or | Xor | Cmp | Test | Shl | Shr | Sar | Rol | Ror
        | Rorx | Shlx | Shrx | Sarx | Bswap | Bt | Bzhi => Class::Simple,
        Imul | Mul | Mulx => Class::Multiply,
        Crc32 => Class::Crc,
        Popcnt => Class::PopulationCount,
        Lzcnt => Class::LeadingZeros,
        Tzcnt => Class::TrailingZeros,
        Bsf | Bsr => Class::BitScan,
        Div | Idiv if size == 8 => Class::Divide64,
        Div | Idiv => Class::Divide32,
        _ if decoded.condition_code() != iced_x86::ConditionCode::None => Class::Simple,
        other => vector_class(&format!("{other:?}").to_lowercase(), has_access),
    }
}

/// By the mnemonic, since each operation has a dozen forms.
fn vector_class(mnemonic: &str, has_access: bool) -> Class {
    let name = mnemonic.strip_prefix('v').unwrap_or(mnemonic);
    let is_one_of = |starts: &str| starts.split(' ').any(|it| name.starts_with(it));
    let is_single = name.ends_with('s');
    match name {
        _ if has_access && is_one_of("mov lddqu") => Class::Free,
        _ if is_one_of("movap movup movdq") => Class::VectorMove,
        _ if is_one_of("padd psub pand por pxor pcmpeq pmin pmax andp andnp orp xorp") => {
            Class::VectorSimple
        }
        _ if is_one_of("pmuludq pmuldq pmullw pmulh pmadd") => Class::VectorMultiply,
        _ if is_one_of("adds addp subs subp") => Class::FloatAdd,
        _ if is_one_of("muls mulp") => Class::FloatMultiply,
        _ if is_one_of("fmadd fmsub fnmadd fnmsub") => Class::FloatMultiplyAdd,
        _ if is_one_of("min max") => Class::FloatMaximum,
        _ if is_one_of("div") && is_single => Class::DivideSingle,
        _ if is_one_of("div") => Class::DivideDouble,
        _ if is_one_of("sqrt") && is_single => Class::RootSingle,
        _ if is_one_of("sqrt") => Class::RootDouble,
        _ => Class::Other,
    }
}
