//! Whether the flags that an entry stub changes are overwritten before anything reads them.

use iced_x86::{Code, FlowControl, Instruction, Register, RflagsBits};

use super::decode::{Step, decoder};
use crate::base::guest;
use crate::layout::NONE;
use crate::regions::Regions;

const ARITHMETIC: u32 = RflagsBits::OF
    | RflagsBits::SF
    | RflagsBits::ZF
    | RflagsBits::AF
    | RflagsBits::PF
    | RflagsBits::CF;
/// How many direct jumps and calls to look beyond, and how far beyond each.
const HOPS: usize = 2;
const LOOKAHEAD_BYTES: usize = 64;

enum Verdict {
    Dead,
    Live,
    /// It depends on the code at this address.
    Beyond(u64),
}

/// When in doubt they are live.
pub fn flags_are_dead(steps: &[Step], regions: &Regions) -> bool {
    let mut undecided = ARITHMETIC;
    let mut verdict = steps
        .iter()
        .find_map(|step| judge(&step.instruction, &mut undecided));
    for _ in 0..HOPS {
        let Some(Verdict::Beyond(target)) = verdict else {
            break;
        };
        let stable = regions.at(target).filter(|region| !region.is_volatile());
        let Some(region) = stable.filter(|region| region.origin.module != NONE) else {
            break;
        };
        let mut bytes = [0; LOOKAHEAD_BYTES];
        let wanted = (region.end - target).min(LOOKAHEAD_BYTES as u64) as usize;
        let available = guest::read_code(target, &mut bytes[..wanted]);
        let mut instructions = decoder(&bytes[..available], target).into_iter();
        verdict = instructions.find_map(|instruction| judge(&instruction, &mut undecided));
    }
    matches!(verdict, Some(Verdict::Dead))
}

fn judge(instruction: &Instruction, undecided: &mut u32) -> Option<Verdict> {
    if matches!(
        instruction.code(),
        Code::Jmp_rel8_64 | Code::Jmp_rel32_64 | Code::Call_rel32_64
    ) {
        return Some(Verdict::Beyond(instruction.near_branch_target()));
    }
    if instruction.flow_control() != FlowControl::Next
        || instruction.rflags_read() & *undecided != 0
    {
        return Some(Verdict::Live);
    }
    if !may_leave_flags(instruction) {
        // A flag that is left undefined may in fact keep its value. Nothing relies on that for AF.
        *undecided &=
            !instruction.rflags_modified() | instruction.rflags_undefined() & !RflagsBits::AF;
    }
    (*undecided == 0).then_some(Verdict::Dead)
}

/// Shifts by `cl` and repeated string instructions do nothing when their count is zero.
fn may_leave_flags(instruction: &Instruction) -> bool {
    use iced_x86::Mnemonic::{Rcl, Rcr, Rol, Ror, Sal, Sar, Shl, Shld, Shr, Shrd};
    match instruction.mnemonic() {
        Rcl | Rcr | Rol | Ror | Sal | Sar | Shl | Shr => instruction.op1_register() == Register::CL,
        Shld | Shrd => instruction.op2_register() == Register::CL,
        _ => instruction.is_string_instruction(),
    }
}
