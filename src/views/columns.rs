//! The figures that a row can be shown with: what each is called, what it means, and its text.

use super::format::{self, UNKNOWN, Unit};
use super::table::Align;
use crate::estimate::{By, Estimate, Row};
use crate::profile::Device;
use crate::units::Address;

/// Marks a line of which one execution covers several source iterations.
pub const WIDENED: &str = "*";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Column {
    Share,
    Time,
    Inclusive,
    InclusiveEach,
    Executions,
    Trips,
    Cycles,
    Latency,
    Nanos,
    Cpi,
    Waited,
    Stall,
    Samples,
    Instructions,
}

/// How a table writes its figures.
#[derive(Clone, Copy, Default)]
pub struct Notation {
    pub unit: Unit,
    /// Shortens large numbers.
    pub brief: bool,
    /// The [`weight`] that shares are taken of.
    pub whole: f64,
}

impl Notation {
    /// For places that have little room.
    pub const BRIEF: Notation = Notation {
        unit: Unit::Auto,
        brief: true,
        whole: 0.0,
    };
}

impl Column {
    /// The costs that apply to a device, in the order of every table. The GPU leads with latency.
    pub fn of(device: Device) -> &'static [Column] {
        use Column::*;
        match device {
            Device::Cpu => &[
                Time,
                Executions,
                Trips,
                Nanos,
                Cycles,
                Cpi,
                Inclusive,
                InclusiveEach,
            ],
            Device::Gpu => &[
                Time, Executions, Trips, Cycles, Latency, Nanos, Cpi, Waited, Stall,
            ],
        }
    }

    pub fn heading(self, device: Device, by: By) -> &'static str {
        match (self, device, by) {
            (Column::Share, ..) => "share",
            (Column::Time, Device::Cpu, _) => "time",
            (Column::Time, Device::Gpu, _) => "duration",
            (Column::Inclusive, ..) => "with callees",
            (Column::InclusiveEach, ..) => "per call",
            (Column::Executions, Device::Gpu, By::Function) => "warps",
            (Column::Executions, Device::Cpu, By::Function) => "calls",
            (Column::Executions, _, By::Loop) => "iterations",
            (Column::Executions, ..) => "executions",
            (Column::Trips, ..) => "trips",
            (Column::Cycles, Device::Gpu, _) => "latency cycles",
            (Column::Cycles, Device::Cpu, _) => "cycles each",
            (Column::Latency, ..) => "latency ns",
            (Column::Nanos, Device::Gpu, _) => "throughput ns",
            (Column::Nanos, Device::Cpu, _) => "ns each",
            (Column::Cpi, ..) => "CPI",
            (Column::Waited, ..) => "waits here",
            (Column::Stall, ..) => "causes",
            (Column::Samples, ..) => "samples",
            (Column::Instructions, ..) => "instructions",
        }
    }

    pub fn align(self) -> Align {
        match self {
            Column::Stall => Align::Left,
            _ => Align::Right,
        }
    }

    pub fn meaning(self, device: Device) -> &'static str {
        match (self, device) {
            (Column::Share, _) => "Its share of the whole",
            (Column::Time, Device::Cpu) => "The time that it causes in one run",
            (Column::Time, Device::Gpu) => "The kernel's duration in one run, or its part of that",
            (Column::Inclusive, _) => "Its time with that of all that it calls",
            (Column::InclusiveEach, _) => "The time of one call, with that of all that it calls",
            (Column::Executions, Device::Cpu) => "How often it ran in one run",
            (Column::Executions, Device::Gpu) => "How many warps ran it in one run",
            (Column::Trips, _) => "Mean iterations for each entry into the loop",
            (Column::Cycles, Device::Cpu) => "Core cycles for which one execution holds things up",
            (Column::Cycles, Device::Gpu) => "Cycles for which one execution holds up its warp",
            (Column::Latency, _) => "The same latency in nanoseconds",
            (Column::Nanos, Device::Cpu) => "Nanoseconds for one execution",
            (Column::Nanos, Device::Gpu) => "What one execution adds to the kernel's time",
            (Column::Cpi, _) => "Cycles for each instruction",
            (Column::Waited, _) => "Cycles that a warp waits here, whatever the cause",
            (Column::Stall, _) => "The stall that it causes most of",
            (Column::Samples, _) => "Samples in all timing runs",
            (Column::Instructions, _) => "Instructions executed in one run",
        }
    }

    /// The number behind the text. An exact one has an interval of no width.
    pub fn figure(self, row: &Row) -> Option<Estimate> {
        let costs = &row.costs;
        let exact = Estimate::exact;
        match self {
            Column::Share => Some(costs.spent_ns().unwrap_or_else(|| exact(weight(row)))),
            Column::Time => costs.spent_ns(),
            Column::Inclusive => costs.inclusive_ns,
            Column::InclusiveEach => costs.cpu.inclusive_ns_per_call,
            Column::Executions => costs.executions.map(|count| exact(count as f64)),
            Column::Trips => row.shape?.trip_count.map(exact),
            Column::Cycles => costs.cycles_per_execution,
            Column::Latency => costs.latency_ns,
            Column::Nanos => costs.ns_per_execution,
            Column::Cpi => costs.cpi,
            Column::Waited => costs.waited_cycles,
            Column::Stall => stalls(row).first().map(|&(_, cycles)| exact(cycles)),
            Column::Samples => (costs.samples > 0).then(|| exact(costs.samples as f64)),
            Column::Instructions => costs.instructions.map(|count| exact(count as f64)),
        }
    }

    pub fn text(self, row: &Row, notation: Notation) -> String {
        let (costs, Notation { unit, brief, whole }) = (&row.costs, notation);
        let count = if brief {
            format::brief_count
        } else {
            format::count
        };
        let Some(figure) = self.figure(row) else {
            return UNKNOWN.to_owned();
        };
        match self {
            Column::Share if whole > 0.0 && format::is_bound(figure) => {
                let percent = (100.0 * figure.high / whole).clamp(0.1, 100.0);
                let digits = if percent < 1.0 { 1 } else { 2 };
                format!("<{}%", format::significant(percent, digits))
            }
            Column::Share => format::share(Some(figure.value), whole),
            Column::Time | Column::Inclusive | Column::InclusiveEach => unit.time(Some(figure)),
            Column::Executions => {
                let mark = if row.widened { WIDENED } else { "" };
                format!("{mark}{}", count(costs.executions, costs.exact))
            }
            Column::Samples => count(Some(costs.samples), true),
            Column::Instructions => count(costs.instructions, costs.exact),
            Column::Trips if figure.value < 100.0 && figure.value.fract() != 0.0 => {
                let mark = if costs.exact { "" } else { "~" };
                format!("{mark}{}", format::significant(figure.value, 3))
            }
            Column::Trips => count(Some(figure.value.round() as u64), costs.exact),
            Column::Stall => stalls(row)[0].0.to_owned(),
            _ if brief => format::brief_estimate(figure),
            _ => format::estimate(Some(figure)),
        }
    }
}

/// What makes a row hot: its time, or in a profile without time, its instructions or samples.
pub fn weight(row: &Row) -> f64 {
    let costs = &row.costs;
    let instructions = costs.instructions.map(|count| count as f64);
    let time = costs.spent_ns().map(|time| time.value);
    time.or(instructions).unwrap_or(costs.samples as f64)
}

/// The [`weight`] of a function's lines together. Those of a kernel that has a duration and was not
/// sampled weigh by their instructions.
pub fn weight_of_parts(function: &Row) -> f64 {
    match (function.costs.time_ns, function.costs.instructions) {
        (None, Some(instructions)) => instructions as f64,
        _ => weight(function),
    }
}

/// The cycles for each execution that a row causes, by reason, the largest first.
pub fn stalls<'r>(row: &'r Row) -> Vec<(&'r str, f64)> {
    let all = row.costs.stalls.iter().flatten();
    let mut stalls: Vec<_> = all.map(|(reason, &cycles)| (&**reason, cycles)).collect();
    stalls.retain(|&(_, cycles)| cycles > 0.0);
    stalls.sort_by(|a, b| b.1.total_cmp(&a.1));
    stalls
}

/// What the warps at a row mostly wait for, if they wait there far longer than it makes them.
pub fn awaited(row: &Row) -> Option<Address> {
    let (waited, caused) = (row.costs.waited_cycles?, row.costs.cycles_per_execution?);
    let cause = row.costs.gpu.waits_for.first()?;
    (waited.low > 2.0 * caused.high).then_some(cause.address)
}
