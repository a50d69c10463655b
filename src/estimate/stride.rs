//! How far one trip through a loop gets, read from its disassembly.

use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stride {
    /// One iteration of the source: it moves through an array by one element, or counts by one.
    One,
    /// Further, or not known.
    Other,
}

pub fn of(body: &[&str]) -> Stride {
    let code = Vec::from_iter(body.iter().map(|text| parts(text)));
    let mut steps = BTreeMap::<String, i64>::new();
    for (name, operands) in &code {
        if let Some(step) = step(name, operands) {
            let sum = steps.entry(register(operands[0])).or_default();
            *sum = sum.wrapping_add(step);
        }
    }
    // Anything else that sets a register makes it a temporary.
    for (name, operands) in &code {
        let only_reads = ["cmp", "test", "push"].contains(name);
        if !only_reads && step(name, operands).is_none() {
            steps.remove(&register(operands[0]));
        }
    }
    // The bytes that each access takes, and by how many it advances.
    let streams = code.iter().filter_map(|(name, operands)| {
        let (_, address) = operands.iter().find_map(|it| it.split_once('['))?;
        let terms = address.trim_end_matches(']').split(['+', '-']);
        let advances = terms.filter_map(|term| {
            let (index, scale) = term.split_once('*').unwrap_or((term, "1"));
            steps.get(&register(index))?.checked_mul(number(scale)?)
        });
        let advance = advances.fold(0, i64::wrapping_add).unsigned_abs();
        Some((access_bytes(name, operands)?, advance))
    });
    let streams = Vec::from_iter(streams);
    let has_scalars = streams
        .iter()
        .any(|&(bytes, advance)| bytes <= 8 && advance == bytes);
    // A vectorised loop may count its trips besides.
    let has_vectors = streams
        .iter()
        .any(|&(bytes, advance)| bytes > 8 && advance >= bytes);
    match has_scalars || (!has_vectors && steps.values().any(|it| it.unsigned_abs() == 1)) {
        true => Stride::One,
        false => Stride::Other,
    }
}

/// The mnemonic, and at least one operand. SASS's guards and predicates are left out.
fn parts(text: &str) -> (&str, Vec<&str>) {
    let guarded = text.strip_prefix('@').and_then(|it| it.split_once(' '));
    let text = guarded.map_or(text, |(_, rest)| rest);
    let (name, operands) = text.split_once(' ').unwrap_or((text, ""));
    let is_predicate = |it: &str| it.trim_start_matches(['!', 'U']).starts_with('P');
    let operands = operands.split(", ").map(|it| it.trim_end_matches(".reuse"));
    let kept = operands
        .enumerate()
        .filter(|&(at, it)| at == 0 || !is_predicate(it));
    (name, kept.map(|(_, it)| it).collect())
}

/// The constant that an instruction adds to its first operand.
fn step(name: &str, operands: &[&str]) -> Option<i64> {
    match (name, operands) {
        ("inc", [_]) => Some(1),
        ("dec", [_]) => Some(-1),
        ("add", [_, amount]) => number(amount),
        ("sub", [_, amount]) => number(amount)?.checked_neg(),
        ("lea", [to, address]) => {
            let address = address.strip_prefix('[')?.strip_suffix(']')?;
            let (from, amount) = address.split_at(address.find(['+', '-'])?);
            number(amount).filter(|_| register(from) == register(to))
        }
        ("IADD3" | "UIADD3", [to, from, amount, "RZ" | "URZ"])
        | ("IADD" | "VIADD", [to, from, amount]) => number(amount).filter(|_| to == from),
        _ => None,
    }
}

fn number(text: &str) -> Option<i64> {
    if let Some(magnitude) = text.strip_prefix('-') {
        return number(magnitude)?.checked_neg();
    }
    let text = text.trim_start_matches('+');
    match text.strip_prefix("0x") {
        Some(digits) => Some((u64::from_str_radix(digits, 16).ok()? as i32).into()),
        None => text.parse().ok(),
    }
}

/// One name for a register's 32 and 64 bits.
fn register(operand: &str) -> String {
    match operand.strip_prefix('e') {
        Some(rest) => format!("r{rest}"),
        None if operand.starts_with('r') => operand.trim_end_matches('d').to_owned(),
        None => operand.to_owned(),
    }
}

/// The size of an x86 instruction's memory operand. The text names it unless a register tells it.
fn access_bytes(name: &str, operands: &[&str]) -> Option<u64> {
    let is_packed_integer = name.trim_start_matches('v').starts_with('p');
    let memory = operands.iter().find(|it| it.contains('['))?;
    let other = operands.iter().find(|it| !it.contains('['));
    let sizes = [("byte", 1), ("word", 2), ("dword", 4), ("qword", 8)];
    let named = sizes.into_iter().find(|(word, _)| memory.starts_with(word));
    match (name.trim_start_matches('v'), other) {
        ("lea" | "nop", _) => None,
        ("movsxd", _) => Some(4),
        // These take several narrow elements at once.
        (name, _) if name.starts_with("pmov") || name.ends_with("2pd") => Some(16),
        _ if named.is_some() => named.map(|(_, bytes)| bytes),
        (name, _) if name.ends_with("ss") && !is_packed_integer => Some(4),
        (name, _) if name.ends_with("sd") && !is_packed_integer => Some(8),
        // As likely as not, the low lanes of a vector.
        ("movd" | "movq", _) => None,
        (_, Some(it)) if it.contains("mm") => Some(16),
        (_, Some(it)) if it.starts_with('e') || it.ends_with('d') => Some(4),
        (_, Some(it)) if it.ends_with(['l', 'b']) => Some(1),
        (_, Some(it)) if it.starts_with('r') && !it.ends_with('w') => Some(8),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn a_trip_is_one_iteration_if_a_counter_or_a_scalar_access_moves_by_one() {
        for (body, stride) in [
            (
                "addsd xmm0, [rsi+rax*8]; add rax, 1; cmp eax, edx",
                Stride::One,
            ),
            ("mov edx, [rdi]; add rdi, 4; cmp rdi, rsi", Stride::One),
            ("add dword ptr [rbp-4], 1; mov eax, [rbp-4]", Stride::One),
            ("IADD3 R4, P0, R4, -0x1, RZ; @P0 BRA 0x10", Stride::One),
            ("mov edx, [rdi]; add edx, 1; add rdi, 0x10", Stride::Other),
            ("addpd xmm0, [rdi]; add rdi, 0x10; inc ecx", Stride::Other),
            ("VIADD R4, R4, 0x4; @P0 BRA 0x10", Stride::Other),
        ] {
            assert_eq!(of(&Vec::from_iter(body.split("; "))), stride, "{body}");
        }
    }

    proptest! {
        #![proptest_config(Config {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        })]

        #[test]
        fn other_code_does_not_hide_a_counter(
            other in r"(add|sub|lea|@P0 VIADD|é) (rax|\[|\]|, |\*8|\+|-|0x8000000000000000|é){0,9}",
        ) {
            prop_assert_eq!(of(&[&other, "inc r9d"]), Stride::One);
        }
    }
}
