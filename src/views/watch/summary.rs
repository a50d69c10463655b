//! Each counter's total, mean and peak, with a strip that shows when it was high.

use std::io::{self, Write};

use super::{Sum, amount, brief_name, device_name, level};
use crate::profile::watch::{Series, Watch};
use crate::units::Nanos;
use crate::views::format::{UNKNOWN, Unit, plural};
use crate::views::table::{Align, Screen, Table};

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const NARROWEST_STRIP: usize = 24;
const WIDEST_STRIP: usize = 60;

pub fn summary(out: &mut dyn Write, screen: Screen, watch: &Watch) -> io::Result<()> {
    let ends = watch
        .series
        .iter()
        .filter_map(|series| series.points.last());
    let end = ends.map(|point| point.0).max().unwrap_or_default();
    let axis = format!("0 to {}", Unit::Auto.duration(end.as_f64()));
    let rows: Vec<_> = watch.series.iter().map(cells).collect();
    let table_with = |name: &dyn Fn(&Series) -> String| {
        let mut table = Table::new(&[
            ("", Align::Left),
            ("counter", Align::Left),
            ("total", Align::Right),
            ("mean", Align::Right),
            ("peak", Align::Right),
            (&axis, Align::Left),
        ]);
        for (series, figures) in watch.series.iter().zip(&rows) {
            let labels = [device_name(series.device, series.index), name(series)];
            table.row([&labels[..], figures, &[String::new()]].concat());
        }
        table
    };
    let mut table = table_with(&|series| series.name.clone());
    if table.room_for_last(screen) < NARROWEST_STRIP {
        table = table_with(&|series| brief_name(series, watch.series.iter()).to_owned());
    }
    let width = table.room_for_last(screen).min(WIDEST_STRIP);
    table.set_last(watch.series.iter().map(|series| strip(series, end, width)));
    table.write(out, screen)?;
    if !watch.launches.is_empty() {
        let ns = watch
            .launches
            .iter()
            .map(|launch| launch.duration.as_f64())
            .sum();
        let kernels = plural(watch.launches.len(), "kernel run");
        writeln!(out, "{kernels} took {}.", Unit::Auto.duration(ns))?;
    }
    Ok(())
}

/// The total, the mean and the peak.
fn cells(series: &Series) -> [String; 3] {
    let mut whole = Sum::default();
    for (start, end, value) in series.intervals() {
        whole.add(series, end.since(start), value);
    }
    // A very short interval has a rate that is mostly the error in its timestamps.
    let shortest = whole.ns / series.points.len() as f64 / 2.0;
    let levels = series.intervals().filter_map(|(start, end, value)| {
        let mut one = Sum::default();
        one.add(series, end.since(start), value);
        one.level().filter(|_| one.ns >= shortest)
    });
    let shown = |figure: Option<f64>| figure.map_or(UNKNOWN.to_owned(), |it| level(series, it));
    let total = match whole.level() {
        _ if !series.additive => String::new(),
        Some(_) => amount(series, whole.total),
        None => UNKNOWN.to_owned(),
    };
    [total, shown(whole.level()), shown(levels.reduce(f64::max))]
}

/// Each character is an equal part of the run, scaled to the highest. Blank is not measured.
fn strip(series: &Series, run_end: Nanos, width: usize) -> String {
    let part_ns = (run_end.as_f64() / width as f64).max(1.0);
    let mut parts = vec![Sum::default(); width];
    for (start, end, value) in series.intervals() {
        let mut one = Sum::default();
        one.add(series, end.since(start), value);
        let (start, end) = (start.as_f64(), end.as_f64());
        let touched = parts
            .iter_mut()
            .enumerate()
            .skip((start / part_ns) as usize);
        for (index, part) in touched.take_while(|part| part.0 as f64 * part_ns < end) {
            let from = index as f64 * part_ns;
            let overlap = end.min(from + part_ns) - start.max(from);
            part.total += one.level().unwrap_or(0.0) * overlap;
            part.ns += overlap;
        }
    }
    let levels = || parts.iter().map(|part| part.level());
    let highest = levels().flatten().fold(f64::MIN_POSITIVE, f64::max);
    let bar = |level: f64| BARS[((level / highest * 7.0).round() as usize).min(7)];
    levels().map(|level| level.map_or(' ', bar)).collect()
}
