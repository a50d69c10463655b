//! Kernel headings and notes on rows, in words. The text is plain: callers escape it for their medium.

use itertools::Itertools;
use unicode_width::UnicodeWidthStr;

use super::format::{self, Unit, percent, plural, short_name};
use super::gpu_limits;
use crate::estimate::gpu::{Autotuning, Kernel, Limit, Occupancy, Shape, Spills, Variant};
use crate::estimate::{Costs, Row};

/// What tells namesakes apart leaves this much of their name, however little room there is.
const SHORTEST_NAME: usize = 20;
const RANGES_SHOWN: usize = 3;
pub(super) const SUMMED: &str = "summed over the warps that await it";

/// The [`name`] of a row's function.
pub fn label(row: &Row, width: usize) -> String {
    name(
        &row.function.label(),
        row.costs.gpu.variant.as_deref(),
        width,
    )
}

/// A function's name, in `width` columns if it can be, with what tells it from its namesakes.
pub fn name(name: &str, namesake: Option<&Variant>, width: usize) -> String {
    let Some(variant) = namesake.map(variant) else {
        return short_name(name, width).into_owned();
    };
    let room = width.saturating_sub(variant.width() + 3).max(SHORTEST_NAME);
    format!("{} [{variant}]", short_name(name, room))
}

/// Such as `won autotuning: block 256, 144 KiB shared, 168 registers`.
pub fn variant(variant: &Variant) -> String {
    let parts = [
        variant.block.map(|it| format!("block {}", dimensions(it))),
        variant.shared_bytes_per_block.map(shared_memory),
        variant.registers_per_thread.map(registers),
        variant.grid.map(|it| format!("grid {}", dimensions(it))),
        variant.module.as_ref().map(|it| format!("from {it}")),
    ];
    let outcome = match variant.autotuning {
        Some(Autotuning::Won) => "won autotuning: ",
        Some(Autotuning::Lost) => "lost autotuning: ",
        None => "",
    };
    outcome.to_owned() + &listed(parts).unwrap_or_default()
}

/// The parts that there are, between commas.
fn listed(parts: impl IntoIterator<Item = Option<String>>) -> Option<String> {
    Some(parts.into_iter().flatten().join(", ")).filter(|text| !text.is_empty())
}

/// The lines that go under a kernel's name.
pub fn heading(kernel: &Kernel) -> Vec<String> {
    let above = [launches(kernel), resources(kernel)].into_iter().flatten();
    let below = [
        super::launch_sites::of_kernel(kernel),
        ranges(kernel),
        mixed_geometries(kernel),
    ]
    .into_iter()
    .flatten();
    above
        .chain(gpu_limits::heading(kernel))
        .chain(below)
        .collect()
}

/// The most telling of those, in one line.
pub(crate) fn gist(kernel: &Kernel) -> String {
    let limit = Some(gpu_limits::limit(kernel)).filter(|it| !it.is_empty());
    let occupancy = kernel.occupancy.map(|it| {
        format!(
            "occupancy {}",
            format::share(Some(it.warps.into()), it.max_warps.into())
        )
    });
    let launches = match kernel.duration_ns.filter(|_| kernel.launches > 1) {
        Some(all) => {
            let each = Unit::Auto.duration(all.value / kernel.launches as f64);
            format!("{} × {each}", format::count(Some(kernel.launches), true))
        }
        None => plural(kernel.launches as usize, "launch"),
    };
    [launches].into_iter().chain(limit.or(occupancy)).join("; ")
}

fn launches(kernel: &Kernel) -> Option<String> {
    let mut launches = plural(kernel.launches as usize, "launch");
    if let [only] = &kernel.geometries[..] {
        launches += &format!(" of {}", geometry(only));
    }
    let duration = kernel.duration_ns.map(|duration| duration.value);
    let each = duration
        .filter(|_| kernel.launches > 1)
        .map(|ns| ns / kernel.launches as f64);
    // An upper bound that is most of the duration says nothing.
    let idle = kernel
        .idle_ns
        .zip(duration)
        .filter(|(idle, ns)| idle.half_width() < 0.2 * ns);
    listed([
        Some(launches),
        kernel
            .duration_ns
            .map(|duration| Unit::Auto.time(Some(duration))),
        each.map(|ns| format!("{} each", Unit::Auto.duration(ns))),
        idle.map(|(idle, ns)| {
            let others = if kernel.concurrent {
                "concurrent kernels, "
            } else {
                ""
            };
            let share = format::share(Some(idle.value), ns);
            format!("{others}idle SMs and launch {share}")
        }),
    ])
}

fn dimensions(size: [u32; 3]) -> String {
    let used = size.iter().rposition(|&length| length != 1).unwrap_or(0);
    size[..=used].iter().join("×")
}

fn geometry(shape: &Shape) -> String {
    format!(
        "grid {}, block {}",
        dimensions(shape.grid),
        dimensions(shape.block)
    )
}

fn mixed_geometries(kernel: &Kernel) -> Option<String> {
    let [longest, _, ..] = &kernel.geometries[..] else {
        return None;
    };
    let (part, whole, of) = match kernel.duration_ns {
        Some(all) => (longest.duration_ns, all.value, "time"),
        None => (
            Some(longest.launches as f64),
            kernel.launches as f64,
            "launches",
        ),
    };
    let (count, share) = (kernel.geometries.len(), format::share(part, whole));
    let longest = geometry(longest);
    Some(format!(
        "its rows mix {count} geometries; {longest} has {share} of the {of}"
    ))
}

fn resources(kernel: &Kernel) -> Option<String> {
    listed([
        kernel
            .module
            .as_ref()
            .map(|module| format!("from {module}")),
        kernel.registers_per_thread.map(registers),
        kernel.spills.map(spills),
        kernel.shared_bytes_per_block.map(shared_memory),
        kernel.occupancy.map(occupancy),
    ])
}

fn registers(count: u32) -> String {
    plural(count as usize, "register")
}

fn shared_memory(bytes: u32) -> String {
    match bytes {
        0 => "no shared memory".to_owned(),
        1..1024 => format!("{bytes} B shared"),
        _ => format!("{} KiB shared", trimmed(f64::from(bytes) / 1024.0)),
    }
}

fn spills(spills: Spills) -> String {
    match (spills.instructions, spills.local_bytes_per_thread) {
        (0, _) => "no spills".to_owned(),
        (count, Some(bytes @ 1..)) => format!("{count} spill or local accesses to {bytes} B"),
        (count, _) => format!("{count} spill or local accesses"),
    }
}

fn occupancy(occupancy: Occupancy) -> String {
    let (warps, max_warps) = (occupancy.warps, occupancy.max_warps);
    let cause = match occupancy.limit {
        _ if warps >= max_warps => "",
        Limit::Warps | Limit::Blocks => ", limited by block size",
        Limit::Registers => ", limited by registers",
        Limit::SharedMemory => ", limited by shared memory",
        Limit::Grid => ", limited by the grid",
    };
    let share = format::share(Some(warps.into()), max_warps.into());
    format!("occupancy {share} ({warps} of {max_warps} warps{cause})")
}

fn ranges(kernel: &Kernel) -> Option<String> {
    let shown = &kernel.nvtx_ranges[..kernel.nvtx_ranges.len().min(RANGES_SHOWN)];
    let more = kernel.nvtx_ranges.len() - shown.len();
    listed([
        (!shown.is_empty()).then(|| format!("in NVTX {}", shown.join(", "))),
        (more > 0).then(|| format!("and {more} more")),
        (!shown.is_empty() && kernel.launches_outside_ranges > 0).then(|| {
            let outside = format::count(Some(kernel.launches_outside_ranges), true);
            format!("but for {outside} of the launches")
        }),
    ])
}

/// [`why`], and what a loop leaves out.
pub(crate) fn remark(row: &Row) -> Option<String> {
    let partial = row.shape.filter(|shape| shape.without_calls);
    listed([why(&row.costs), partial.map(|_| "without its calls".into())])
}

/// A short note on what is wasteful in a row, and on how to read its latency.
pub(crate) fn why(costs: &Costs) -> Option<String> {
    let detail = &costs.gpu;
    let sectors = detail
        .sectors_per_request
        .zip(detail.ideal_sectors_per_request);
    listed([
        sectors
            .filter(|(seen, ideal)| *seen >= 1.2 * ideal)
            .map(|(seen, ideal)| uncoalesced(seen, ideal)),
        detail
            .bank_conflict_ways
            .filter(|&ways| ways >= 1.2)
            .map(bank_conflicts),
        detail
            .branch_efficiency
            .filter(|&share| share < 0.95)
            .map(divergence),
        detail
            .active_threads
            .filter(|&threads| threads < 28.0)
            .map(|it| format!("{it:.0} of 32 threads")),
        detail
            .summed_over_warps
            .then(|| format!("latency {SUMMED}")),
    ])
}

/// What a stall reason means, as the end of "N cycles per execution, mostly …".
pub(crate) fn stall(reason: &str) -> String {
    let words = match reason {
        "long_scoreboard" => "waiting for memory",
        "short_scoreboard" => "waiting for shared memory, a constant or a special function",
        "wait" => "fixed latency that nothing hides",
        "barrier" => "waiting for other warps at a barrier",
        "membar" => "waiting for a memory fence",
        "gmma" | "warpgroup_arrive" => "waiting for the tensor cores",
        "math_pipe_throttle" => "queueing for a busy arithmetic pipe",
        "mio_throttle" => "queueing for shared memory or special functions",
        "lg_throttle" => "queueing for global or local memory",
        "tex_throttle" => "queueing for the texture unit",
        "branch_resolving" => "resolving a branch or reconverging",
        "no_instructions" => "fetching instructions",
        "imc_miss" => "missing the constant cache",
        "drain" => "finishing stores before the exit",
        "sleeping" => "asleep",
        "dispatch_stall" => "held back by the dispatcher, as for a conflict between registers",
        "selected" => "issuing",
        "not_selected" => "ready while another warp issues",
        other => return format!("stalled on {other}"),
    };
    words.to_owned()
}

pub(super) fn uncoalesced(sectors: f64, ideal: f64) -> String {
    format!(
        "{} sectors per request where {} would do",
        trimmed(sectors),
        trimmed(ideal)
    )
}

pub(super) fn bank_conflicts(ways: f64) -> String {
    format!("{}-way bank conflicts", trimmed(ways))
}

pub(super) fn divergence(efficiency: f64) -> String {
    format!("{} of branches diverge", percent(1.0 - efficiency))
}

/// To one decimal, unless that is zero.
fn trimmed(value: f64) -> String {
    format!("{value:.1}").trim_end_matches(".0").to_owned()
}
