//! The whole program's instructions, in words.

use itertools::Itertools;

use super::format::{brief_count, count, estimate, share};
use crate::estimate::{Basis, InstructionTotal};
use crate::profile::Device;

/// `1,234`, `~1,230` for an estimate or a mean, or `≥1,234` for a lower bound.
pub(crate) fn figure(total: &InstructionTotal) -> String {
    match total.basis {
        Some(Basis::Incomplete) => format!("≥{}", count(total.instructions, true)),
        _ => count(total.instructions, total.exact),
    }
}

pub(crate) fn basis(total: &InstructionTotal) -> Option<&'static str> {
    Some(match total.basis? {
        Basis::Counted => "counted exactly",
        Basis::Averaged => "the mean of counting runs that differ",
        Basis::Estimated => "estimated",
        Basis::Incomplete => "not all were counted",
    })
}

/// The line at the head of a report, if there is a total.
pub(crate) fn line(device: Device, total: &InstructionTotal) -> Option<String> {
    const NOTABLE_SHARE: f64 = 0.001;
    let all = total.instructions? as f64;
    let noun = match device {
        Device::Cpu => "instructions",
        Device::Gpu => "warp instructions",
    };
    let doubt = basis(total).filter(|_| !total.exact);
    let range = total.instructions_interval.map_or(String::new(), |it| {
        let [low, high] = [it.low, it.high].map(|end| brief_count(Some(end as u64), true));
        format!(", from {low} to {high}")
    });
    let doubt = doubt.map_or(String::new(), |it| format!(" ({it}{range})"));
    let paced = total.speed_dependent_instructions.map(|it| it as f64);
    let facts = [
        Some(format!("{} {noun}{doubt}", figure(total))),
        (paced.filter(|&it| it >= NOTABLE_SHARE * all))
            .map(|it| format!("of which {} depend on speed", share(Some(it), all))),
        total.cpi.map(|it| format!("CPI {}", estimate(Some(it)))),
        (total.ns_per_instruction).map(|it| format!("{} ns per instruction", estimate(Some(it)))),
    ];
    Some(facts.into_iter().flatten().join(", "))
}
