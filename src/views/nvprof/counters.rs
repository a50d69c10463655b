//! `--events` and `--metrics`, over each kernel's launches or launch by launch.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use indexmap::IndexMap;
use itertools::Itertools;

use super::grid::{Cell, Column, Grid};
use super::{Layout, Speaker, device_label, values};
use crate::catalog::{Kind, Metric, Unit};
use crate::profile::gpu::Launch;
use crate::profile::gpu_counters::{GpuCounters, MeasuredProcess};
use crate::views::format::printable;

/// What nvprof printed for a value that it did not get.
const NOT_MEASURED: &str = "<INVALID>";
const NAME_WIDTH: usize = 40;
const VALUE_WIDTH: usize = 10;
/// A warning about more names than this gives only their number.
const MOST_NAMED: usize = 12;
/// A share above this is more than a rounding error.
const MOST_PERCENT: f64 = 100.5;

/// One name that was asked for.
pub(crate) struct Asked {
    pub metric: Metric,
    /// The table that it goes in, which follows the flag and not the catalogue.
    table: Kind,
    scopes: Vec<u32>,
    /// It was named, and did not just come with `all`.
    named: bool,
}

impl Asked {
    fn covers(&self, launch: &Launch) -> bool {
        let mut scopes = launch.counters.iter().flat_map(|it| &it.scopes);
        scopes.any(|scope| self.scopes.contains(scope))
    }

    fn value(&self, launch: &Launch) -> Option<f64> {
        let counter = |name: &str| launch.counter(name);
        self.metric
            .evaluate(counter)
            .filter(|_| self.covers(launch))
    }

    pub(crate) fn values(&self, launches: &[&Launch]) -> Vec<f64> {
        launches.iter().filter_map(|it| self.value(it)).collect()
    }

    /// Its name and unit, if any of the launches measured it. An Nsight name without a rollup is
    /// shown as the counter that stood in for it.
    fn shown<'l>(&self, launches: impl IntoIterator<Item = &'l Launch>) -> Option<(&str, Unit)> {
        let launch = launches.into_iter().find(|it| self.value(it).is_some())?;
        let formula = self.metric.formula(|name| launch.counter(name).is_some());
        Some(
            match formula.filter(|_| self.metric.description.is_empty()) {
                Some(formula) => (formula.text(), Unit::of_counter(formula.text())),
                None => (&self.metric.name, self.metric.unit),
            },
        )
    }
}

/// The launches of each device and symbol.
type Kernels<'a> = IndexMap<(u32, &'a str), Vec<&'a Launch>>;

/// One process's counters, arranged for printing.
pub(crate) struct Readings<'a> {
    process: &'a MeasuredProcess,
    launches: &'a [Launch],
    pub asked: Vec<Asked>,
    /// By device, then in the order of first launch.
    pub kernels: Kernels<'a>,
}

impl<'a> Readings<'a> {
    pub(crate) fn new(counters: &'a GpuCounters, process: usize) -> Self {
        let process = &counters.processes[process];
        Readings {
            process,
            asked: asked(counters),
            kernels: kernels(process),
            launches: &process.launches,
        }
    }

    /// What was asked for and is missing, impossible, or only an even share.
    pub(crate) fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        // The names that were missed, by device and by the number of launches.
        let mut gaps = BTreeMap::<(u32, usize), Vec<String>>::new();
        for asked in &self.asked {
            let name = &asked.metric.name;
            let covered = self.launches.iter().filter(|launch| asked.covers(launch));
            let missed = covered.filter(|launch| asked.value(launch).is_none());
            for (device, count) in missed.counts_by(|it| it.queue.device).into_iter().sorted() {
                if self.device_has(device, &asked.metric) {
                    gaps.entry((device, count))
                        .or_default()
                        .push(format!("{name:?}"));
                } else if asked.named {
                    let noun = asked.table;
                    warnings.push(format!(
                        "{noun} {name:?} cannot be found on device {device}. \
                         Try: cyclemap metrics {name}"
                    ));
                }
            }
        }
        warnings.extend(gaps.into_iter().map(|((device, count), names)| {
            let subject = match names.len() {
                1 => format!("{} was", names[0]),
                ..=MOST_NAMED => format!("{} were", names.join(", ")),
                many => format!("{many} events and metrics were"),
            };
            let ending = if count == 1 { "" } else { "es" };
            format!("{subject} not measured on {count} launch{ending} on device {device}.")
        }));
        warnings.extend(self.impossible_shares());
        if self.asked.iter().any(|asked| asked.metric.share.is_some()) {
            warnings.push(
                "Each subp0, subp1 and s0 to s3 event is an even share of the measured total."
                    .into(),
            );
        }
        warnings
    }

    /// The two sides of a ratio may come from two passes, in which a kernel can behave differently.
    fn impossible_shares(&self) -> Option<String> {
        let is_over = |asked: &&Asked| {
            let mut values = self.launches.iter().filter_map(|it| asked.value(it));
            let is_share = asked.metric.unit == Unit::Percent && !asked.metric.title.is_empty();
            is_share && values.any(|percent| percent > MOST_PERCENT)
        };
        let over = self.asked.iter().filter(is_over);
        let names: Vec<_> = over.map(|asked| asked.metric.name.as_str()).collect();
        (!names.is_empty()).then(|| {
            format!(
                "Over 100% on some launch, because the kernel did not run alike in each pass: {}. \
                 Fewer names need fewer passes.",
                names.join(", ")
            )
        })
    }

    fn device_has(&self, device: u32, metric: &Metric) -> bool {
        let lacking = self.process.lacking.get(&device);
        metric
            .formula(|name| lacking.is_none_or(|names| !names.contains(name)))
            .is_some()
    }

    pub(crate) fn write(
        &self,
        out: &mut dyn Write,
        speaker: Speaker,
        layout: &Layout,
    ) -> io::Result<()> {
        let shown = |asked| Some((asked, Asked::shown(asked, self.launches)?));
        let measured = self.asked.iter().filter_map(shown).collect_vec();
        if measured.is_empty() {
            return writeln!(out, "No events/metrics were profiled.");
        }
        if layout.gpu_trace {
            self.each_launch(out, &measured, layout)?;
        }
        let tables: BTreeSet<_> = measured.iter().map(|(asked, _)| asked.table).collect();
        for (index, &table) in tables.iter().filter(|_| layout.gpu_summary).enumerate() {
            if index > 0 || layout.gpu_trace {
                writeln!(out)?;
            }
            speaker.say(out, &format!("{table} result:"))?;
            self.summary(out, table, layout)?;
        }
        Ok(())
    }

    fn summary(&self, out: &mut dyn Write, table: Kind, layout: &Layout) -> io::Result<()> {
        let grid = summary_grid(table, layout.csv);
        grid.header(out)?;
        let mut last_device = None;
        for (&(index, symbol), launches) in &self.kernels {
            let asked = self.asked.iter().filter(|asked| asked.table == table);
            let rows = Vec::from_iter(asked.filter_map(|it| summary_row(launches, it, layout.csv)));
            let device = device_label(&self.process.devices, index);
            let name = layout.kernel_name(symbol);
            if !layout.csv && !rows.is_empty() {
                if last_device.replace(index) != Some(index) {
                    writeln!(out, "Device \"{}\"", printable(&device))?;
                }
                writeln!(out, "    Kernel: {}", printable(&name))?;
            }
            for row in rows {
                let place = [&device, &name].map(Cell::text).into_iter();
                grid.row(out, place.filter(|_| layout.csv).chain(row))?;
            }
        }
        Ok(())
    }

    fn each_launch(
        &self,
        out: &mut dyn Write,
        measured: &[(&Asked, (&str, Unit))],
        layout: &Layout,
    ) -> io::Result<()> {
        let csv = layout.csv;
        let places = [
            ("Device", 15),
            ("Context", 8),
            ("Stream", 8),
            ("Kernel", 20),
        ];
        let mut columns = Vec::from(places.map(|(title, width)| Column::new(title, width)));
        columns.extend(csv.then(|| Column::new("Correlation_ID", 0)));
        for &(_, (name, unit)) in measured {
            let width = name.len().max(VALUE_WIDTH);
            columns.push(Column::with_unit(name, width, values::column_unit(unit)));
        }
        let grid = Grid { columns, csv };
        grid.header(out)?;
        if csv {
            grid.units(out)?;
        }
        for launch in self.launches {
            let device = device_label(&self.process.devices, launch.queue.device);
            let name = layout.kernel_name(self.process.symbol(launch));
            let mut cells = vec![Cell::fitted(device, 15, csv)];
            cells.extend([launch.queue.context, launch.queue.stream].map(Cell::text));
            cells.push(Cell::fitted(name, 20, csv));
            cells.extend(csv.then(|| Cell::figure(launch.correlation)));
            cells.extend(
                measured
                    .iter()
                    .map(|&(asked, (_, unit))| match asked.value(launch) {
                        Some(value) if csv => values::in_column_unit(value, unit),
                        Some(value) => values::counter(value, unit, false),
                        None if asked.covers(launch) => Cell::text(NOT_MEASURED),
                        None => Cell::Absent,
                    }),
            );
            grid.row(out, cells)?;
        }
        Ok(())
    }
}

/// Events, then metrics, each in the order in which they were typed.
fn asked(counters: &GpuCounters) -> Vec<Asked> {
    let mut list = IndexMap::new();
    for (index, scope) in (0..).zip(&counters.scopes) {
        let table = if scope.events {
            Kind::Event
        } else {
            Kind::Metric
        };
        let found = scope.names.iter().flat_map(|it| Metric::find(it, table));
        for metric in found {
            let asked = list.entry((table, metric.name.clone())).or_insert(Asked {
                metric,
                table,
                scopes: Vec::new(),
                named: false,
            });
            asked.scopes.push(index);
            asked.named |= !scope.all;
        }
    }
    list.into_values().sorted_by_key(|it| it.table).collect()
}

fn kernels(process: &MeasuredProcess) -> Kernels<'_> {
    let mut kernels = IndexMap::<_, Vec<_>>::new();
    for launch in &process.launches {
        let key = (launch.queue.device, process.symbol(launch));
        kernels.entry(key).or_default().push(launch);
    }
    kernels.sort_by_key(|&(device, _), _| device);
    kernels
}

fn summary_grid(table: Kind, csv: bool) -> Grid {
    let (names, figures): (&[_], &[_]) = match table {
        Kind::Event => (&["Event Name"], &["Min", "Max", "Avg", "Total"]),
        Kind::Metric => (
            &["Metric Name", "Metric Description"],
            &["Min", "Max", "Avg"],
        ),
    };
    let places = ["Device", "Kernel"].into_iter().filter(|_| csv);
    let mut columns: Vec<_> = places
        .chain(["Invocations"])
        .map(|title| Column::new(title, 11))
        .collect();
    columns.extend(names.iter().map(|title| Column::new(title, NAME_WIDTH)));
    columns.extend(figures.iter().map(|title| Column::new(title, VALUE_WIDTH)));
    Grid { columns, csv }
}

/// Over the launches on which it was measured; `None` if there is none.
fn summary_row(launches: &[&Launch], asked: &Asked, csv: bool) -> Option<Vec<Cell>> {
    let (name, unit) = asked.shown(launches.iter().copied())?;
    let measured = asked.values(launches);
    let total: f64 = measured.iter().sum();
    let min = measured.iter().copied().reduce(f64::min)?;
    let max = measured.iter().copied().reduce(f64::max)?;
    let cell = |value| values::counter(value, unit, csv);
    let mut cells = vec![Cell::figure(measured.len()), Cell::text(name)];
    if asked.table == Kind::Metric {
        let title = Some(asked.metric.title).filter(|title| !title.is_empty());
        cells.push(Cell::text(title.unwrap_or(name)));
    }
    cells.extend([min, max, total / measured.len() as f64].map(cell));
    if asked.table == Kind::Event {
        let adds_up = matches!(unit, Unit::Count | Unit::Bytes);
        cells.push(if adds_up { cell(total) } else { Cell::Absent });
    }
    Some(cells)
}
