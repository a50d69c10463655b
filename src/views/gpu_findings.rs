//! What a finding on the GPU rests on, in words.

use super::format::{self, percent, plural};
use super::gpu_summary::{SUMMED, bank_conflicts, divergence, stall, uncoalesced};
use crate::estimate::finding::Finding;
use crate::estimate::gpu::{FindingKind, GpuFinding};

/// From this share of idle time on, a share of the kernel's rows is far from one of its duration.
const NOTABLY_IDLE: f64 = 0.2;

/// Such as `32 sectors per request where 4 would do; 63% of the kernel`.
pub(super) fn cause(finding: &Finding, cause: &GpuFinding) -> String {
    let what = match &cause.kind {
        FindingKind::Uncoalesced {
            sectors,
            ideal_sectors,
        } => uncoalesced(*sectors, *ideal_sectors),
        FindingKind::BankConflicts { ways } => bank_conflicts(*ways),
        FindingKind::Divergence {
            branch_efficiency,
            active_threads,
        } => format!(
            "{}, and code runs with {active_threads:.0} of 32 threads",
            divergence(*branch_efficiency)
        ),
        FindingKind::Stall {
            reason,
            cycles_per_execution,
            summed_over_warps,
        } => {
            let summed = summed_over_warps.then(|| format!(", {SUMMED}"));
            format!(
                "{} cycles per execution{}, mostly {}",
                format::estimate(Some(*cycles_per_execution)),
                summed.unwrap_or_default(),
                stall(reason)
            )
        }
        FindingKind::LocalMemory => "spills or indexed arrays go through local memory".to_owned(),
        FindingKind::SmallGrid { blocks, sm_count } => {
            format!(
                "a grid of {} leaves some of {sm_count} SMs idle",
                plural(*blocks as usize, "block")
            )
        }
        FindingKind::SmallBlocks { threads } => {
            format!(
                "blocks of {} cannot fill an SM",
                plural(*threads as usize, "thread")
            )
        }
        FindingKind::BriefBlocks { ns_per_block } => {
            format!("a block starts every {ns_per_block:.2} ns, which is as fast as the GPU can")
        }
        FindingKind::RepeatedLoads { from_shared_memory } => {
            let memory = if *from_shared_memory {
                "shared memory"
            } else {
                "the L1 cache"
            };
            format!("the same data is loaded from {memory} again and again")
        }
        FindingKind::DoublePrecision => "values are converted to double and back".to_owned(),
        FindingKind::SlowArithmetic {
            instructions_per_execution,
        } => format!(
            "a division or a function makes this {instructions_per_execution:.0} instructions"
        ),
        FindingKind::ContendedAtomic => "atomics queue at a few addresses".to_owned(),
        FindingKind::IdleSms => {
            "SMs stand idle, as when blocks are too brief, end unevenly, or leave stores queued"
                .to_owned()
        }
    };
    let is_often_idle = cause.idle_share.is_some_and(|it| it >= NOTABLY_IDLE);
    let whole = match finding.place.address {
        Some(_) if is_often_idle => "the kernel's busy time",
        _ => "the kernel",
    };
    let some = cause.waste.filter(|it| it.wasteful_accesses < it.accesses);
    let some = some.map(|it| {
        let whose = if it.is_spread { "the kernel's" } else { "its" };
        format!(
            ", in {} of {whose} {} accesses",
            it.wasteful_accesses, it.accesses
        )
    });
    let traffic = cause.waste.and_then(|it| it.traffic_share);
    let traffic = traffic.map(|it| format!(", but {} of its traffic to that memory", percent(it)));
    format!(
        "{what}{}; {} of {whole}{}",
        some.unwrap_or_default(),
        percent(finding.share),
        traffic.unwrap_or_default()
    )
}
