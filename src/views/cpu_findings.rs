//! Why hot code on the CPU is dear, in words.

use super::findings::place;
use super::format::{count, percent, plural, significant};
use crate::estimate::cpu::{CodeCause, CodeFinding, Misses, Rival};
use crate::estimate::finding::Finding;

const NAME_WIDTH: usize = 40;

pub(super) fn cause(finding: &Finding, found: &CodeFinding) -> String {
    let (what, event) = match &found.cause {
        CodeCause::StridedAccess {
            is_load,
            stride_bytes,
            used_bytes,
        } => {
            let stride = count(Some(stride_bytes.unsigned_abs()), true);
            let what = format!(
                "each {} is {stride} bytes from the last, so it uses {used_bytes:.0} of a cache line's 64 bytes",
                access(*is_load)
            );
            (what, "a line")
        }
        CodeCause::DependentLoads(it) => (
            format!(
                "each address comes from an earlier miss, and {}",
                misses(it)
            ),
            "a miss",
        ),
        CodeCause::CacheMisses(it) => (misses(it), "a miss"),
        CodeCause::FalseSharing(it) => {
            let what = format!(
                "false sharing{}: another thread uses other bytes of the same cache line, at {}",
                variable(" of", it),
                rival(finding, it)
            );
            (what, "an access")
        }
        CodeCause::ContendedAtomic(it) => {
            let what = format!(
                "an atomic operation{} contends with another thread's access at {}",
                variable(" on", it),
                rival(finding, it)
            );
            (what, "each")
        }
        CodeCause::MispredictedBranch { mispredict_rate } => {
            let rate = percent(*mispredict_rate);
            (
                format!("the branch follows no pattern, so about {rate} of predictions fail"),
                "a failure",
            )
        }
        CodeCause::Denormals { denormal_rate } => {
            let rate = percent(*denormal_rate);
            (
                format!("{rate} of operations are on denormal numbers"),
                "each",
            )
        }
        CodeCause::ScalarLoop { element_bytes } => {
            let size = plural((*element_bytes).into(), "byte");
            let what = format!(
                "the loop takes contiguous data {size} at a time, though its iterations are independent"
            );
            (what, "an iteration")
        }
    };
    let cost = (found.cycles_each).map(|it| format!("{} cycles {event}, ", significant(it, 2)));
    let (cost, share) = (cost.unwrap_or_default(), percent(finding.share));
    format!("{what}; {cost}{share} of the run")
}

fn access(is_load: bool) -> &'static str {
    if is_load { "load" } else { "store" }
}

fn misses(it: &Misses) -> String {
    format!(
        "{} of {}s miss the L1 cache, scattered over {} where L{} holds {}",
        percent(it.miss_rate),
        access(it.is_load),
        size(it.span_bytes),
        it.cache_level,
        size(it.cache_bytes)
    )
}

fn size(bytes: u64) -> String {
    let mut units = [(30, "GiB"), (20, "MiB")].into_iter();
    let (shift, unit) = units.find(|it| bytes >> it.0 > 0).unwrap_or((10, "KiB"));
    let number = bytes as f64 / f64::from(1 << shift);
    let digits = if number < 100.0 { 2 } else { 3 };
    format!(
        "{} {unit}",
        significant(number, digits).trim_end_matches(".0")
    )
}

fn variable(preposition: &str, rival: &Rival) -> String {
    (rival.variable.as_ref()).map_or(String::new(), |it| format!("{preposition} `{it}`"))
}

fn rival(finding: &Finding, rival: &Rival) -> String {
    match rival.other.position() {
        it if it.is_some() && it == finding.place.position() => "this line".to_owned(),
        _ => place(&rival.other, &rival.other_function, None, NAME_WIDTH),
    }
}
