//! The summary of GPU activities and API calls.

use std::collections::BTreeMap;
use std::io::{self, Write};

use itertools::Itertools;

use super::grid::{Cell, Column, Grid};
use super::values::Times;
use super::{Layout, Names, device_label};
use crate::profile::gpu_counters::{ProcessTrace, Total};
use crate::units::Nanos;

/// A `Type`, with its rows from the longest to the shortest.
struct Group {
    label: &'static str,
    totals: Vec<Total>,
}

impl Group {
    /// Adds up the totals of the places for which `keep` is true, by name.
    fn new(label: &'static str, trace: &ProcessTrace, keep: impl Fn(Option<u32>) -> bool) -> Self {
        let mut sums = BTreeMap::<u32, Total>::new();
        for total in trace.totals.iter().filter(|total| keep(total.device)) {
            sums.entry(total.name)
                .and_modify(|sum| sum.add(total))
                .or_insert(*total);
        }
        let mut totals: Vec<_> = sums.into_values().collect();
        totals.sort_by_key(|total| std::cmp::Reverse(total.time));
        Group { label, totals }
    }
}

pub fn write(
    out: &mut dyn Write,
    trace: &ProcessTrace,
    names: &Names,
    layout: &Layout,
) -> io::Result<()> {
    let gpu = Group::new("GPU activities", trace, |on| {
        layout.gpu_summary && on.is_some()
    });
    let api = Group::new("API calls", trace, |on| layout.api_summary && on.is_none());
    let no_calls = layout.api_summary && api.totals.is_empty();
    if layout.gpu_summary && gpu.totals.is_empty() {
        writeln!(out, "No kernels were profiled.")?;
    }
    if layout.per_gpu {
        let devices = trace.totals.iter().filter_map(|total| total.device);
        for device in devices.sorted().dedup() {
            let label = device_label(&trace.devices, device);
            let speaker = super::Speaker(Some(trace.process.pid));
            speaker.say(out, &format!("Device \"{label}\""))?;
            let group = Group::new(gpu.label, trace, |on| on == Some(device));
            table(out, &[group], names, layout)?;
        }
        table(out, &[api], names, layout)?;
    } else {
        table(out, &[gpu, api], names, layout)?;
    }
    if no_calls {
        writeln!(out, "No API activities were profiled.")?;
    }
    Ok(())
}

/// The columns Time, Avg, Min and Max.
fn durations(total: &Total) -> [Nanos; 4] {
    let average = Nanos(total.time.0 / total.calls.max(1));
    [total.time, average, total.min, total.max]
}

fn table(out: &mut dyn Write, groups: &[Group], names: &Names, layout: &Layout) -> io::Result<()> {
    let totals = || groups.iter().flat_map(|group| &group.totals);
    if totals().next().is_none() {
        return Ok(());
    }
    let times = [0, 1, 2, 3].map(|at| Times::new(layout, totals().map(|it| durations(it)[at])));
    let grid = Grid {
        columns: vec![
            Column::new("Type", 16),
            Column::with_unit("Time(%)", 7, "%"),
            times[0].column("Time"),
            Column::new("Calls", 8),
            times[1].column("Avg"),
            times[2].column("Min"),
            times[3].column("Max"),
            Column::new("Name", 0),
        ],
        csv: layout.csv,
    };
    grid.header(out)?;
    if times[0].is_normalized() {
        grid.units(out)?;
    }
    groups
        .iter()
        .try_for_each(|group| rows(out, &grid, group, times, names))
}

fn rows(
    out: &mut dyn Write,
    grid: &Grid,
    group: &Group,
    times: [Times; 4],
    names: &Names,
) -> io::Result<()> {
    let whole: f64 = group.totals.iter().map(|total| total.time.as_f64()).sum();
    for (index, total) in group.totals.iter().enumerate() {
        let percent = 100.0 * total.time.as_f64() / whole.max(1.0);
        let sign = if times[0].is_normalized() { "" } else { "%" };
        let (label, percent) = match (grid.csv, index) {
            (true, _) => (group.label.to_owned(), format!("{percent:.6}")),
            (false, 0) => (format!("{}:", group.label), format!("{percent:.2}{sign}")),
            (false, _) => (String::new(), format!("{percent:.2}{sign}")),
        };
        let mut cells = vec![Cell::Text(label), Cell::Figure(percent)];
        cells.extend([0, 1, 2, 3].map(|at| times[at].cell(durations(total)[at])));
        cells.insert(3, Cell::figure(total.calls));
        cells.push(Cell::text(names.get(total.name)));
        grid.row(out, cells)?;
    }
    Ok(())
}
