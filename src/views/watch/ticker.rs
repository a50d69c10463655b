//! A line of rates twice a second.
//!
//! The program writes to the same terminal, so lines are only ever added, as `vmstat` does, and
//! nothing is redrawn.

use std::collections::BTreeMap;
use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use super::{Live, Sum, brief_name, device_name, level};
use crate::profile::Device;
use crate::profile::watch::Series;
use crate::resolve::watch::Event;
use crate::units::Nanos;
use crate::views::format::{UNKNOWN, printable, short_name};
use crate::views::table::{DIM, Screen};

const PERIOD: Nanos = Nanos(500_000_000);
const LINES_PER_HEADING: usize = 20;
/// Holds `1.23 GB/s`.
const CELL_WIDTH: usize = 9;
const KERNEL_WIDTH: usize = 20;

#[derive(Default)]
pub struct Ticker {
    screen: Screen,
    /// Each with what has arrived since the last line.
    columns: Vec<(Series, Sum)>,
    /// For each series. Processes that use one GPU in turn share its columns.
    column_of: Vec<usize>,
    kernel_names: Vec<String>,
    kernel_ns: BTreeMap<u32, f64>,
    printed_at: Nanos,
    lines_to_heading: usize,
}

impl Ticker {
    pub fn new(screen: Screen) -> Self {
        Ticker {
            screen,
            ..Ticker::default()
        }
    }

    /// As short as it can be without being ambiguous.
    fn heading(&self, series: &Series) -> String {
        let others = || self.columns.iter().map(|column| &column.0);
        let name = brief_name(series, others());
        let place = |series: &Series| (series.device, series.index);
        match others().any(|other| other.name == series.name && place(other) != place(series)) {
            true => format!(
                "{}:{}",
                device_name(series.device, series.index),
                printable(name)
            ),
            false => printable(name).into_owned(),
        }
    }

    /// The columns to print, with their headings. Beside a GPU's, the CPU's last ones give way
    /// on a narrow screen; the summary has them all.
    fn layout(&self) -> Vec<(usize, String)> {
        let headings = self.columns.iter().map(|column| self.heading(&column.0));
        let mut layout: Vec<_> = headings.enumerate().collect();
        let is_cpu = |it: &(usize, String)| self.columns[it.0].0.device == Device::Cpu;
        while self.has_gpu()
            && self.room_after(&line("", &layout, |_, _| String::new())) < KERNEL_WIDTH
            && let Some(last @ 1..) = layout.iter().rposition(is_cpu)
        {
            layout.remove(last);
        }
        layout
    }

    fn has_gpu(&self) -> bool {
        self.columns.iter().any(|it| it.0.device == Device::Gpu)
    }

    fn room_after(&self, line: &str) -> usize {
        (self.screen.width).map_or(usize::MAX, |width| width.saturating_sub(line.width() + 2))
    }

    /// The kernel's name takes the room that is left.
    fn with_kernel(&self, line: String, kernel: &str) -> String {
        match self.room_after(&line) {
            room if room <= CELL_WIDTH || kernel.is_empty() => line,
            room => format!(
                "{line}  {}",
                short_name(&printable(kernel), room.min(3 * KERNEL_WIDTH))
            ),
        }
    }
}

fn line(time: &str, layout: &[(usize, String)], cell: impl Fn(usize, &str) -> String) -> String {
    let mut line = format!("{time:>7}");
    for (column, heading) in layout {
        let width = heading.width().max(CELL_WIDTH);
        line += &format!("  {:>width$}", cell(*column, heading));
    }
    line
}

impl Live for Ticker {
    fn event(&mut self, out: &mut dyn Write, event: Event) -> io::Result<()> {
        match event {
            Event::Series(series) => {
                let known = self.columns.iter().position(|it| it.0.is_like(&series));
                self.column_of.push(known.unwrap_or(self.columns.len()));
                if known.is_none() {
                    self.columns.push((series, Sum::default()));
                    self.lines_to_heading = 0;
                }
            }
            Event::Value(it) => {
                let (series, sum) = &mut self.columns[self.column_of[it.series]];
                sum.add(series, it.end.since(it.start), it.value);
            }
            Event::KernelName(name) => self.kernel_names.push(name),
            Event::Launch(it) => {
                *self.kernel_ns.entry(it.kernel).or_default() += it.duration.as_f64()
            }
            Event::Warning(warning) => self.screen.warnings(out, &[warning])?,
        }
        Ok(())
    }

    fn caught_up(&mut self, out: &mut dyn Write, now: Nanos) -> io::Result<()> {
        let fresh = self.columns.iter().any(|column| column.1.level().is_some());
        if now.0 / PERIOD.0 <= self.printed_at.0 / PERIOD.0 || !fresh {
            return Ok(());
        }
        let layout = self.layout();
        if self.lines_to_heading == 0 {
            let headings = line("time", &layout, |_, heading| heading.to_owned());
            let kernel = if self.has_gpu() { "top kernel" } else { "" };
            writeln!(out, "{DIM}{}{DIM:#}", self.with_kernel(headings, kernel))?;
            self.lines_to_heading = LINES_PER_HEADING;
        }
        let cell = |(series, sum): &mut (Series, Sum)| {
            let mean = std::mem::take(sum).level();
            mean.map_or(UNKNOWN.to_owned(), |mean| level(series, mean))
        };
        let cells: Vec<_> = self.columns.iter_mut().map(cell).collect();
        let kernels = std::mem::take(&mut self.kernel_ns).into_iter();
        let busiest = kernels.max_by(|a, b| a.1.total_cmp(&b.1));
        let kernel = busiest.map_or("", |(name, _)| &self.kernel_names[name as usize]);
        let time = format!("{:.1} s", now.as_f64() / 1e9);
        let cells = line(&time, &layout, |column, _| cells[column].clone());
        writeln!(out, "{}", self.with_kernel(cells, kernel))?;
        (self.printed_at, self.lines_to_heading) = (now, self.lines_to_heading - 1);
        Ok(())
    }
}
