//! How many iterations of the source one trip through an x86 loop covers.
//!
//! That is how many elements its arrays advance by, or else its counter. A loop over pairs advances
//! by two as well, so the caller must have seen the compiler's vectors or copies.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::profile::Function;
use crate::profile::operation::Operation;
use crate::recording::registers::{FLAGS, Registers};

/// Parts of the mnemonics that move elements between lanes, as is done for arrays of structures.
const SHUFFLES: [&str; 10] = [
    "shuf", "unpck", "perm", "pack", "insr", "insert", "extr", "align", "movh", "dup",
];

/// `None` unless all that can tell agree.
pub(super) fn elements(function: &Function, body: &[usize]) -> Option<u32> {
    let operations: Vec<_> = body
        .iter()
        .map(|&it| function.operation(it))
        .collect::<Option<_>>()?;
    let steps = steps(&operations);
    let step = |register| steps.get(&register).copied().unwrap_or(0);
    let streams = operations
        .iter()
        .filter_map(|it| it.access)
        .filter_map(|it| {
            let location = it.location;
            let advance = step(location.base) + step(location.index) * i64::from(location.scale);
            (advance != 0).then_some((advance.unsigned_abs(), it.bytes))
        });
    let sizes = Vec::from_iter(
        operations
            .iter()
            .filter_map(|it| Some(it.lanes?.1))
            .unique(),
    );
    let mut names = body
        .iter()
        .filter_map(|&it| function.mnemonic(&function.instructions[it]));
    let is_shuffled = names.any(|name| SHUFFLES.iter().any(|it| name.contains(it)));
    let elements = |(advance, bytes): (u64, u32)| {
        let size = match sizes[..] {
            [] if bytes <= 8 => bytes,
            [size] if bytes > 8 && !is_shuffled => size,
            _ => return None,
        };
        (advance.checked_rem(size.into())? == 0).then(|| advance / u64::from(size))
    };
    let mut counts = Vec::from_iter(streams.map(elements));
    if counts.is_empty() && sizes.is_empty() {
        counts.extend(steps.values().map(|it| Some(it.unsigned_abs())));
    }
    let count = u32::try_from(counts.into_iter().all_equal_value().ok()??).ok()?;
    // An author's copies of a statement come from other columns, and the compiler's from the same.
    let origin = |&index: &usize| {
        let it = &function.instructions[index];
        (function.mnemonic(it), it.frame, it.column)
    };
    let packed = body
        .iter()
        .zip(&operations)
        .filter_map(|(at, it)| Some((origin(at), it.lanes?.0)));
    let lanes = packed.into_grouping_map().sum().into_values().max();
    let is_plausible = lanes.is_none_or(|it| it >= count && count.is_power_of_two());
    (count > 1 && is_plausible).then_some(count)
}

/// What a trip adds to each register that changes only by constants.
fn steps(operations: &[Operation]) -> BTreeMap<Registers, i64> {
    let (mut steps, mut others) = (BTreeMap::new(), 0);
    for operation in operations {
        match operation.step {
            Some(step) => *steps.entry(operation.writes & !FLAGS).or_default() += step,
            None => others |= operation.writes,
        }
    }
    steps.retain(|register, _| register & others == 0);
    steps
}
