//! The fields that tables for people show, and their text.

use super::fields::{COSTS, Field, Read};
use super::format::{self, UNKNOWN, Unit, brief_count, count};
use super::stays::is_notable;
use super::table::Align;
use crate::estimate::{By, Estimate, Row};
use crate::profile::{CodeKind, Device};
use crate::units::Address;

/// Marks a line of which one execution covers several source iterations.
pub(crate) const WIDENED: &str = "*";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Column {
    Share,
    Time,
    Inclusive,
    InclusiveEach,
    Callees,
    Kernels,
    System,
    Waiting,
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
    SpeedDependent,
}

/// How a table writes its figures.
#[derive(Clone, Copy, Default)]
pub(crate) struct Notation {
    pub unit: Unit,
    /// Shortens large numbers.
    pub brief: bool,
    /// The [`weight`] that shares are taken of.
    pub whole: f64,
}

impl Notation {
    /// For places that have little room.
    pub(crate) const BRIEF: Notation = Notation {
        unit: Unit::Auto,
        brief: true,
        whole: 0.0,
    };
}

impl Column {
    /// The costs that apply to a device, in the order of every table. The GPU leads with latency.
    pub(crate) fn of(device: Device) -> &'static [Column] {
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
                Callees,
                Kernels,
                System,
                Waiting,
            ],
            Device::Gpu => &[
                Time, Executions, Trips, Cycles, Latency, Nanos, Cpi, Waited, Stall,
            ],
        }
    }

    fn field(self) -> &'static Field {
        let field = COSTS.iter().find(|field| field.column == Some(self));
        field.expect("every column is in the table")
    }

    pub(crate) fn heading(self, device: Device, by: By) -> &'static str {
        match (self, device, by) {
            (Column::Executions, Device::Gpu, By::Function) => "warps",
            (Column::Executions, Device::Cpu, By::Function) => "calls",
            (Column::Executions, _, By::LaunchSite | By::Operator) => "launches",
            (Column::Nanos, _, By::LaunchSite | By::Operator) => "ns each",
            (Column::Executions, _, By::Loop) => "iterations",
            _ => self.field().labels[device as usize].0,
        }
    }

    pub(crate) fn align(self) -> Align {
        match self {
            Column::Stall => Align::Left,
            _ => Align::Right,
        }
    }

    pub(crate) fn meaning(self, device: Device) -> &'static str {
        self.field().labels[device as usize].1
    }

    /// The number behind the text. An exact one has an interval of no width.
    pub(crate) fn figure(self, row: &Row) -> Option<Estimate> {
        match self.field().read {
            _ if self == Column::Samples && row.costs.samples == 0 => None,
            Read::Figure(read) | Read::Time(read) => read(row),
            Read::Integer(read) => read(row).map(|count| Estimate::exact(count as f64)),
            Read::Real(read) => read(row).map(Estimate::exact),
            Read::Text(_) | Read::Flag(_) => None,
        }
    }

    /// Whether a table of some rows has it. Nearly every line leads to a little system time or waiting.
    pub(crate) fn is_worth_showing<'r, 'p: 'r>(
        self,
        rows: impl Iterator<Item = &'r Row<'p>> + Clone,
    ) -> bool {
        let stays = rows.clone().filter_map(|row| row.costs.cpu.stays.as_ref());
        let hottest_ns = || rows.clone().map(Row::spent_ns).fold(0.0, f64::max);
        let most_ns = match self {
            Column::System => stays.map(|it| it.system_ns.value).reduce(f64::max),
            // On a busy machine, every line waits for a core.
            Column::Waiting => stays.map(|it| it.blocked_ns).reduce(f64::max),
            _ => return rows.clone().any(|row| self.figure(row).is_some()),
        };
        most_ns.is_some_and(|ns| is_notable(ns, hottest_ns()))
    }

    /// Its text for places that have little room, if the row has the figure.
    pub(crate) fn brief(self, row: &Row) -> Option<String> {
        self.known(row, Notation::BRIEF)
    }

    pub(crate) fn known(self, row: &Row, notation: Notation) -> Option<String> {
        self.figure(row).map(|_| self.text(row, notation))
    }

    pub(crate) fn text(self, row: &Row, notation: Notation) -> String {
        let (costs, Notation { unit, brief, whole }) = (&row.costs, notation);
        let count = if brief { brief_count } else { count };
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
            Column::Time
            | Column::Inclusive
            | Column::InclusiveEach
            | Column::Callees
            | Column::Kernels
            | Column::System
            | Column::Waiting => unit.time(Some(figure)),
            Column::Executions => {
                let mark = if row.widened { WIDENED } else { "" };
                format!("{mark}{}", count(costs.executions, costs.exact))
            }
            Column::Samples => count(Some(costs.samples), true),
            Column::Instructions => count(costs.instructions, costs.exact),
            Column::SpeedDependent => count(costs.cpu.speed_dependent_instructions, costs.exact),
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

/// The same with its system time and waiting, and with the libraries that it calls, which own lines
/// and interpreted code have anyway.
pub(crate) fn weight_with_callees(row: &Row) -> f64 {
    let callees = row
        .costs
        .cpu
        .callees_ns
        .filter(|_| row.by != By::OwnLine && row.function.kind != CodeKind::Interpreted);
    weight(row) + callees.map_or(0.0, |it| it.value) + row.costs.cpu.stay_weight_ns()
}

/// The [`weight`] of a function's lines together. Those of a kernel that has a duration and was not
/// sampled weigh by their instructions.
pub(crate) fn weight_of_parts(function: &Row) -> f64 {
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
pub(crate) fn awaited(row: &Row) -> Option<Address> {
    let (waited, caused) = (row.costs.waited_cycles?, row.costs.cycles_per_execution?);
    let cause = row.costs.gpu.waits_for.first()?;
    (waited.low > 2.0 * caused.high).then_some(cause.address)
}
