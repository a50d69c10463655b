//! The report for spreadsheets. An estimate takes three columns, and an unknown is an empty cell.

use std::io::{self, Write};

use super::Report;
use crate::estimate::{Estimate, Row};
use crate::views::fields::{self, COSTS, CSV, Field, NAMING, Read};
use crate::views::format::{Unit, spreadsheet_safe};

pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let (symbol, length_ns) = match report.unit {
        Unit::Us => ("us", 1e3),
        unit => unit.for_ns(0.0),
    };
    let fields = fields::of(CSV, &[NAMING, COSTS]);
    let three = |name: &str| {
        ["", "_low", "_high"]
            .map(|end| format!("{name}{end}"))
            .into()
    };
    let headings = fields.clone().flat_map(|field| match field.read {
        Read::Time(_) => three(&field.name.replace("_ns", &format!("_{symbol}"))),
        Read::Figure(_) => three(field.name),
        _ => vec![field.name.to_owned()],
    });
    let mut writer = csv::Writer::from_writer(out);
    writer.write_record(headings).map_err(io_error)?;
    for row in report.top_rows() {
        let cells = fields.clone().flat_map(|it| cells(it, &row, length_ns));
        writer.write_record(cells).map_err(io_error)?;
    }
    writer.flush()
}

/// The conversion that `csv` offers would hide a closed pipe.
pub(crate) fn io_error(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}

pub(crate) fn cell(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

pub(crate) fn three_cells(estimate: Option<Estimate>) -> Vec<String> {
    let cells = estimate.map(|it| [it.value, it.low, it.high].map(|part| part.to_string()));
    cells.unwrap_or_default().into()
}

fn cells(field: &Field, row: &Row, length_ns: f64) -> Vec<String> {
    match field.read {
        Read::Text(read) => vec![cell(read(row).as_deref().map(spreadsheet_safe))],
        Read::Integer(read) => vec![cell(read(row))],
        Read::Real(read) => vec![cell(read(row))],
        Read::Flag(read) => vec![read(row).to_string()],
        Read::Figure(read) => three_cells(read(row)),
        Read::Time(read) => three_cells(read(row).and_then(|it| it.per(Some(length_ns)))),
    }
}
