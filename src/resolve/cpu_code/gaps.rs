//! Cuts code that has neither symbols nor unwind entries into functions.
//!
//! The cuts depend on the code alone, never on what was observed, so they are the same in every
//! run. They are only a grouping: a wrong one changes no instruction's cost.

use iced_x86::{Code, Decoder, DecoderOptions, FlowControl};
use rustc_hash::FxHashSet;

/// Functions are stored whole, so without a limit one sample could store megabytes.
const LONGEST: u64 = 1 << 16;

/// The sorted addresses at which functions seem to start: the first, the targets of calls, and
/// code after `int3` padding.
pub(crate) fn function_starts(code: &[u8], address: u64) -> Vec<u64> {
    let instructions = || Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter();
    let called: FxHashSet<u64> = instructions()
        .filter(|instruction| instruction.flow_control() == FlowControl::Call)
        .map(|call| call.near_branch_target())
        .collect();
    let mut starts = vec![address];
    let (mut current, mut after_padding) = (address, false);
    for instruction in instructions().skip(1) {
        let (here, is_padding) = (instruction.ip(), instruction.code() == Code::Int3);
        let aligned_after_padding = after_padding && !is_padding && here % 16 == 0;
        if called.contains(&here) || aligned_after_padding || here - current >= LONGEST {
            starts.push(here);
            current = here;
        }
        after_padding = is_padding;
    }
    starts
}
