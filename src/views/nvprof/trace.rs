//! `--print-gpu-trace` and `--print-api-trace`. Together they make one table in order of time.

use std::io::{self, Write};

use super::grid::{Cell, Column, Grid};
use super::values::{self, GB, KB, Times};
use super::{Layout, Names, device_label};
use crate::profile::gpu::{Geometry, Launch};
use crate::profile::gpu_counters::{Memory, ProcessTrace, Subject, Transfer};

const DEVICE_WIDTH: usize = 15;
const FOOTNOTES: &str = "
Regs: Registers that each thread uses.
SSMem: Static shared memory of each block.
DSMem: Dynamic shared memory of each block.
SrcMemType: The kind of memory that is read or set.
DstMemType: The kind of memory that a copy writes.";

pub fn write(
    out: &mut dyn Write,
    trace: &ProcessTrace,
    names: &Names,
    layout: &Layout,
) -> io::Result<()> {
    let entries = trace.activities(layout.gpu_trace, layout.api_trace);
    if entries.is_empty() {
        let subject = if layout.gpu_trace {
            "kernels"
        } else {
            "API activities"
        };
        return writeln!(out, "No {subject} were profiled.");
    }
    let starts = Times::new(layout, entries.iter().map(|entry| entry.start));
    let durations = Times::new(layout, entries.iter().map(|entry| entry.duration));
    let (csv, middle) = (layout.csv, gpu_columns(layout));
    let blanks = vec![Cell::Absent; middle.len()];
    let mut columns = vec![starts.column("Start"), durations.column("Duration")];
    columns.extend(middle.into_iter().chain([Column::new("Name", 0)]));
    columns.extend(csv.then(|| Column::new("Correlation_ID", 0)));
    let grid = Grid { columns, csv };
    grid.header(out)?;
    if starts.is_normalized() {
        grid.units(out)?;
    }
    for entry in &entries {
        let mut cells = vec![starts.cell(entry.start), durations.cell(entry.duration)];
        cells.extend(gpu_cells(entry.subject, trace, csv).unwrap_or_else(|| blanks.clone()));
        let (name, id) = (names.get(entry.name), entry.correlation);
        cells.extend(match entry.subject {
            Subject::Launch(_) if !csv => vec![Cell::Text(format!("{name} [{id}]"))],
            _ => vec![Cell::text(name), Cell::figure(id)],
        });
        grid.row(out, cells)?;
    }
    if layout.gpu_trace && !csv {
        writeln!(out, "{FOOTNOTES}")?;
    }
    Ok(())
}

/// The columns between Duration and Name.
fn gpu_columns(layout: &Layout) -> Vec<Column> {
    let with_unit = |(title, unit)| Column::with_unit(title, 0, unit);
    let with_width = |(title, width)| Column::new(title, width);
    let mut columns = Vec::new();
    if !layout.gpu_trace {
        return columns;
    } else if layout.csv {
        for part in ["Grid", "Block"] {
            columns.extend(["X", "Y", "Z"].map(|axis| Column::new(&format!("{part} {axis}"), 0)));
        }
        columns.push(Column::new("Registers Per Thread", 0));
        columns.extend([("Static SMem", "KB"), ("Dynamic SMem", "KB")].map(with_unit));
        columns.extend([("Size", "KB"), ("Throughput", "GB/s")].map(with_unit));
    } else {
        columns.extend([("Grid Size", 19), ("Block Size", 14), ("Regs*", 8)].map(with_width));
        columns.extend([("SSMem*", 8), ("DSMem*", 8)].map(with_width));
        columns.extend([("Size", 8), ("Throughput", 10)].map(with_width));
    }
    columns.extend([("SrcMemType", 10), ("DstMemType", 10)].map(with_width));
    columns.extend([("Device", DEVICE_WIDTH), ("Context", 8), ("Stream", 8)].map(with_width));
    columns
}

fn gpu_cells(subject: Subject, trace: &ProcessTrace, csv: bool) -> Option<Vec<Cell>> {
    let (mut cells, transfer, queue) = match subject {
        Subject::Call(_) => return None,
        Subject::Launch(it) => (kernel_cells(it, csv), [const { Cell::Absent }; 4], it.queue),
        Subject::Transfer(it) => {
            let blanks = vec![Cell::Absent; if csv { 9 } else { 5 }];
            (blanks, transfer_cells(it, csv), it.queue)
        }
    };
    cells.extend(transfer);
    let device = device_label(&trace.devices, queue.device);
    cells.push(Cell::fitted(device, DEVICE_WIDTH, csv));
    cells.extend([queue.context, queue.stream].map(Cell::text));
    Some(cells)
}

fn kernel_cells(launch: &Launch, csv: bool) -> Vec<Cell> {
    let Geometry { grid, block } = launch.geometry;
    let mut cells: Vec<_> = match csv {
        true => grid.into_iter().chain(block).map(Cell::figure).collect(),
        false => [grid, block]
            .map(|[x, y, z]| Cell::Figure(format!("({x} {y} {z})")))
            .into(),
    };
    let (resources, dynamic) = (
        launch.resources.unwrap_or_default(),
        launch.dynamic_shared_bytes,
    );
    cells.push(Cell::figure(resources.registers_per_thread));
    let fixed = resources.shared_bytes_per_block.saturating_sub(dynamic);
    cells.extend([fixed, dynamic].map(|bytes| size(bytes.into(), csv)));
    cells
}

fn transfer_cells(transfer: &Transfer, csv: bool) -> [Cell; 4] {
    let bytes = transfer.bytes;
    let throughput = match 1e9 * bytes as f64 / transfer.duration.as_f64() {
        rate if !rate.is_finite() => Cell::Absent,
        rate if csv => Cell::Figure(format!("{:.6}", rate / GB)),
        rate => Cell::Figure(values::throughput(rate)),
    };
    [
        size(bytes as f64, csv),
        throughput,
        memory(transfer.source),
        transfer.destination.map_or(Cell::Absent, memory),
    ]
}

fn size(bytes: f64, csv: bool) -> Cell {
    Cell::Figure(if csv {
        format!("{:.6}", bytes / KB)
    } else {
        values::size(bytes)
    })
}

/// nvprof's words are the variants' names, which the file format fixes too.
fn memory(memory: Memory) -> Cell {
    Cell::Text(format!("{memory:?}"))
}
