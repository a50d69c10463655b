//! The report for spreadsheets. An estimate takes three columns, and an unknown is an empty cell.

use std::io::{self, Write};

use super::Report;
use crate::estimate::{By, Costs, Estimate, Row};
use crate::profile::Device;
use crate::views::format::{Unit, spreadsheet_safe};
use crate::views::gpu_summary;

const NAMING: [&str; 11] = [
    "device",
    "module",
    "function",
    "file",
    "line",
    "address",
    "text",
    "executions",
    "instructions",
    "exact",
    "samples",
];

pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let (symbol, length_ns) = match report.unit {
        Unit::Us => ("us", 1e3),
        unit => unit.for_ns(0.0),
    };
    let mut headings = NAMING.map(str::to_owned).to_vec();
    let three = |name: &str| ["", "_low", "_high"].map(|end| name.replace("{}", symbol) + end);
    for (name, _) in estimates(&Costs::default(), length_ns) {
        headings.extend(three(name));
    }
    headings.extend(["stalls", "trip_count"].map(str::to_owned));
    headings.extend(three("duration_{}"));
    headings.push("variant".to_owned());

    let mut writer = csv::Writer::from_writer(out);
    writer.write_record(&headings).map_err(io_error)?;
    for row in report.top_rows() {
        writer
            .write_record(cells(&row, report.grouping(), length_ns))
            .map_err(io_error)?;
    }
    writer.flush()
}

/// The conversion that `csv` offers would hide a closed pipe.
pub fn io_error(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}

/// `{}` in a name stands for the unit of time.
fn estimates(costs: &Costs, length_ns: f64) -> [(&'static str, Option<Estimate>); 7] {
    let in_unit = |ns: Option<Estimate>| ns?.per(Some(length_ns));
    [
        ("time_{}", in_unit(costs.time_ns)),
        ("inclusive_{}", in_unit(costs.inclusive_ns)),
        ("ns_per_execution", costs.ns_per_execution),
        ("cycles_per_execution", costs.cycles_per_execution),
        ("cpi", costs.cpi),
        ("latency_ns", costs.latency_ns),
        ("waited_cycles", costs.waited_cycles),
    ]
}

fn cells(row: &Row, by: By, length_ns: f64) -> Vec<String> {
    fn number(value: Option<impl ToString>) -> String {
        value.map(|value| value.to_string()).unwrap_or_default()
    }
    let text = |text: Option<&str>| spreadsheet_safe(text.unwrap_or_default()).into_owned();
    let costs = &row.costs;
    let mut cells = vec![
        match row.function.device {
            Device::Cpu => "cpu".to_owned(),
            Device::Gpu => "gpu".to_owned(),
        },
        text(Some(&row.function.module.name)),
        text(row.name()),
        text(row.file()),
        number(row.line()),
        number(row.address(by).map(|address| address.0)),
        text(row.text()),
        number(costs.executions),
        number(costs.instructions),
        costs.exact.to_string(),
        costs.samples.to_string(),
    ];
    let three = |estimate: Option<Estimate>| {
        let parts = estimate.map(|it| [it.value, it.low, it.high]);
        [0, 1, 2].map(|part| number(parts.map(|parts| parts[part])))
    };
    for (_, estimate) in estimates(costs, length_ns) {
        cells.extend(three(estimate));
    }
    let stalls = costs.stalls.iter().flatten();
    let stalls: Vec<_> = stalls
        .map(|(reason, cycles)| format!("{reason}={cycles}"))
        .collect();
    cells.push(text(Some(&stalls.join(" "))));
    cells.push(number(row.shape.and_then(|shape| shape.trip_count)));
    cells.extend(three(
        costs.gpu.duration_ns.and_then(|it| it.per(Some(length_ns))),
    ));
    let variant = costs.gpu.variant.as_deref().map(gpu_summary::variant);
    cells.push(text(variant.as_deref()));
    cells
}
