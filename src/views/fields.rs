//! The one table of a row's fields: how each is read, what it is called, and which formats have it.
//!
//! Names, and the order of CSV's and Parquet's columns, are a released interface: add at the end.

use std::borrow::Cow;

use serde::ser::{Serialize, SerializeMap, Serializer};

use super::columns::{Column, stalls, weight};
use super::gpu_summary;
use crate::estimate::{Estimate, Row};
use crate::profile::{CodeKind, Device};

/// Sets of formats.
pub(crate) const JSON: u8 = 1;
pub(crate) const CSV: u8 = 2;
pub(crate) const PARQUET: u8 = 4;
const ALL: u8 = JSON | CSV | PARQUET;
const SHOWN_ONLY: u8 = 0;

#[derive(Clone, Copy)]
pub enum Read {
    Text(for<'r> fn(&'r Row) -> Option<Cow<'r, str>>),
    Integer(fn(&Row) -> Option<u64>),
    Real(fn(&Row) -> Option<f64>),
    Flag(fn(&Row) -> bool),
    Figure(fn(&Row) -> Option<Estimate>),
    /// An estimate in ns, to which `--unit` applies.
    Time(fn(&Row) -> Option<Estimate>),
}

pub(crate) struct Field {
    pub name: &'static str,
    formats: u8,
    pub read: Read,
    /// Set if tables for people can show it, in text and on the page.
    pub column: Option<Column>,
    /// Its heading and meaning there, on the CPU and on the GPU.
    pub labels: [(&'static str, &'static str); 2],
}

use Read::*;

/// Where a row's code is.
#[rustfmt::skip]
pub(crate) const NAMING: &[Field] = &[
    field("device", ALL, Text(|row| Some(device(row).into()))),
    field("module", ALL, Text(|row| Some((*row.function.module.name).into()))),
    field("function", ALL, Text(|row| row.name().map(Cow::from))),
    field("file", ALL, Text(|row| row.file().map(Cow::from))),
    field("line", ALL, Integer(|row| row.line().map(u64::from))),
    field("address", JSON | CSV, Integer(|row| Some(row.address()?.0))),
    field("address", PARQUET, Integer(|row| Some(row.address_or_header()?.0))),
    field("text", ALL, Text(|row| row.text().map(Cow::from))),
];

/// What it costs. JSON has `stalls`, a loop's shape and `variant` too, as the structures they are.
#[rustfmt::skip]
pub(crate) const COSTS: &[Field] = &[
    field("executions", ALL, Integer(|row| row.costs.executions))
        .shown(Column::Executions, "executions", "How often it ran in one run")
        .on_gpu("executions", "How many warps ran it in one run"),
    field("instructions", ALL, Integer(|row| row.costs.instructions))
        .shown(Column::Instructions, "instructions", "Instructions executed in one run"),
    field("exact", ALL, Flag(|row| row.costs.exact)),
    field("samples", ALL, Integer(|row| Some(row.costs.samples)))
        .shown(Column::Samples, "samples", "Samples in all timing runs"),
    field("time_ns", ALL, Time(|row| row.costs.time_ns)),
    field("inclusive_ns", ALL, Time(|row| row.costs.inclusive_ns))
        .shown(Column::Inclusive, "with callees", "Its time with that of all that it calls"),
    field("ns_per_execution", ALL, Figure(|row| row.costs.ns_per_execution))
        .shown(Column::Nanos, "ns each", "Nanoseconds for one execution")
        .on_gpu("throughput ns", "What one execution adds to the kernel's time"),
    field("cycles_per_execution", ALL, Figure(|row| row.costs.cycles_per_execution))
        .shown(Column::Cycles, "cycles each", "Core cycles for which one execution holds things up")
        .on_gpu("latency cycles", "Cycles for which one execution holds up its warp"),
    field("cpi", ALL, Figure(|row| row.costs.cpi))
        .shown(Column::Cpi, "CPI", "Cycles for each instruction"),
    field("latency_ns", ALL, Figure(|row| row.costs.latency_ns))
        .shown(Column::Latency, "latency ns", "The same latency in nanoseconds"),
    field("waited_cycles", ALL, Figure(|row| row.costs.waited_cycles))
        .shown(Column::Waited, "waits here", "Cycles that a warp waits here, whatever the cause"),
    field("stalls", CSV, Text(|row| Some(stall_list(row).into()))),
    field("depth", PARQUET, Integer(|row| Some(row.shape?.depth.into()))),
    field("trip_count", CSV | PARQUET, Real(|row| row.shape?.trip_count))
        .shown(Column::Trips, "trips", "Mean iterations for each entry into the loop"),
    field("duration_ns", ALL, Time(|row| row.costs.gpu.duration_ns)),
    field("variant", CSV | PARQUET, Text(variant)),
    field("inclusive_ns_per_call", JSON, Time(|row| row.costs.cpu.inclusive_ns_per_call))
        .shown(Column::InclusiveEach, "per call", "The time of one call, with that of all that it calls"),
    field("speed_dependent_instructions", JSON | CSV, Integer(|row| row.costs.cpu.speed_dependent_instructions))
        .shown(Column::SpeedDependent, "set apart", "Its instructions whose number depends on speed"),
    field("callees_ns", JSON | CSV, Time(|row| row.costs.cpu.callees_ns))
        .shown(Column::Callees, "in libraries", "The time in other people's native code that it calls"),
    field("operator", CSV, Text(|row| row.costs.gpu.launcher.as_ref()?.operator.as_deref().map(Cow::from))),
    field("backward", CSV, Text(|row| Some(row.costs.gpu.launcher.as_ref()?.backward.to_string().into()))),
    field("kernel_ns", CSV, Time(|row| row.costs.gpu.kernel_ns))
        .shown(Column::Kernels, "in kernels", "The duration of the kernels that it and its callees launch"),
    field("system_ns", JSON | CSV, Time(|row| Some(row.costs.cpu.stays.as_ref()?.system_ns)))
        .shown(Column::System, "system", "The time in the kernel that it leads to"),
    field("waiting_ns", JSON | CSV, Time(|row| row.costs.cpu.stays.as_ref()?.waiting_ns))
        .shown(Column::Waiting, "waiting", "The time for which it sleeps, is blocked or waits for a core"),
    field("idle_ns", JSON | CSV, Time(|row| row.costs.cpu.stays.as_ref()?.idle_ns)),
    field("widened", JSON, Flag(|row| row.widened)),
    field("source_iterations", JSON, Integer(|row| row.costs.cpu.source_iterations.map(u64::from))),
    field("cycles_per_source_iteration", JSON, Figure(|row| row.cycles_per_source_iteration())),
    field("share", SHOWN_ONLY, Figure(share))
        .shown(Column::Share, "share", "Its share of the whole"),
    field("spent_ns", SHOWN_ONLY, Time(|row| row.costs.spent_ns()))
        .shown(Column::Time, "time", "The time that it causes in one run")
        .on_gpu("duration", "The kernel's duration in one run, or its part of that"),
    field("stall", SHOWN_ONLY, Real(|row| Some(stalls(row).first()?.1)))
        .shown(Column::Stall, "causes", "The stall that it causes most of"),
];

/// Those of some lists that a format has, in order.
pub fn of(format: u8, lists: &[&'static [Field]]) -> impl Iterator<Item = &'static Field> + Clone {
    let all = lists.iter().copied().flatten();
    all.filter(move |field| field.formats & format != 0)
}

const fn field(name: &'static str, formats: u8, read: Read) -> Field {
    Field {
        name,
        formats,
        read,
        column: None,
        labels: [("", ""); 2],
    }
}

impl Field {
    const fn shown(mut self, column: Column, heading: &'static str, meaning: &'static str) -> Self {
        (self.column, self.labels) = (Some(column), [(heading, meaning); 2]);
        self
    }

    const fn on_gpu(mut self, heading: &'static str, meaning: &'static str) -> Self {
        self.labels[Device::Gpu as usize] = (heading, meaning);
        self
    }
}

/// Some of a row's fields, as a JSON object to be flattened into another.
pub(crate) struct Json<'r>(pub &'r Row<'r>, pub &'static [Field]);

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (row, mut map) = (self.0, serializer.serialize_map(None)?);
        for &Field { name, read, .. } in of(JSON, &[self.1]) {
            match read {
                Text(read) => map.serialize_entry(name, &read(row)),
                Integer(read) => map.serialize_entry(name, &read(row)),
                Real(read) => map.serialize_entry(name, &read(row)),
                Flag(read) => map.serialize_entry(name, &read(row)),
                Figure(read) | Time(read) => map.serialize_entry(name, &read(row)),
            }?;
        }
        map.end()
    }
}

fn share(row: &Row) -> Option<Estimate> {
    // An interpreted line has no part in the count of instructions.
    let counted =
        (row.function.kind != CodeKind::Interpreted).then(|| Estimate::exact(weight(row)));
    let own = row.costs.spent_ns().or(counted)?;
    Some(own.shifted(row.stays_ns()))
}

fn device(row: &Row) -> &'static str {
    match row.function.device {
        Device::Cpu => "cpu",
        Device::Gpu => "gpu",
    }
}

fn stall_list(row: &Row) -> String {
    let all = row.costs.stalls.iter().flatten();
    Vec::from_iter(all.map(|(reason, cycles)| format!("{reason}={cycles}"))).join(" ")
}

fn variant<'r>(row: &'r Row) -> Option<Cow<'r, str>> {
    Some(gpu_summary::variant(row.costs.gpu.variant.as_deref()?).into())
}
