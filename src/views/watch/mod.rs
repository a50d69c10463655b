//! Counters over time: live while the program runs, and summed up afterwards.

mod records;
mod summary;
mod ticker;

use std::io::{self, Write};

pub use records::{Records, Syntax};
pub use summary::summary;
pub use ticker::Ticker;

use super::format::{Unit, significant};
use crate::catalog::search::base_name;
use crate::profile::Device;
use crate::profile::watch::Series;
use crate::resolve::watch::Event;
use crate::units::Nanos;

/// A view of a run that is still going.
pub trait Live {
    fn event(&mut self, out: &mut dyn Write, event: Event) -> io::Result<()>;

    /// Every event so far has been given. `now` counts from the start of the run.
    fn caught_up(&mut self, _out: &mut dyn Write, _now: Nanos) -> io::Result<()> {
        Ok(())
    }
}

fn device_name(device: Device, index: u32) -> String {
    match device {
        Device::Cpu => "cpu".to_owned(),
        Device::Gpu => format!("gpu{index}"),
    }
}

/// `sm__inst_executed.sum` becomes `inst_executed`, unless another of `all` would too.
fn brief_name<'s>(series: &'s Series, mut all: impl Iterator<Item = &'s Series>) -> &'s str {
    let brief = |it: &'s Series| base_name(&it.name).rsplit("__").next().unwrap_or(&it.name);
    let clashes = |other: &'s Series| other.name != series.name && brief(other) == brief(series);
    match all.any(clashes) {
        true => &series.name,
        false => brief(series),
    }
}

/// Some of a series' intervals, taken together.
#[derive(Clone, Copy, Default)]
struct Sum {
    /// Of counts, or of other values times their intervals' lengths.
    total: f64,
    ns: f64,
}

impl Sum {
    fn add(&mut self, series: &Series, length: Nanos, value: f64) {
        let ns = length.as_f64();
        self.total += if series.additive { value } else { value * ns };
        self.ns += ns;
    }

    /// Counts for each ns, or the mean of other values over time.
    fn level(self) -> Option<f64> {
        (self.ns > 0.0).then(|| self.total / self.ns)
    }
}

/// A [`Sum::level`] as people read it.
fn level(series: &Series, level: f64) -> String {
    match (series.additive, series.unit.as_str()) {
        (true, "ns") => format!("{level:.2} CPUs"),
        (true, _) => amount(series, level * 1e9) + "/s",
        (false, "percent") => format!("{level:.1}%"),
        (false, unit) if unit.ends_with("second") && unit.contains(['/', ' ']) => {
            amount(series, level) + "/s"
        }
        (false, _) => amount(series, level),
    }
}

/// `1.23 G`, `456 MB` or `7.89 ms`.
fn amount(series: &Series, value: f64) -> String {
    if series.unit == "ns" {
        return Unit::Auto.duration(value);
    }
    let prefixes = [(1e15, "P"), (1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    let fitting = prefixes
        .into_iter()
        .find(|prefix| value >= 0.9995 * prefix.0);
    let (scale, prefix) = fitting.unwrap_or((1.0, ""));
    let number = match value / scale {
        whole if prefix.is_empty() && whole.fract() == 0.0 => whole.to_string(),
        scaled => significant(scaled, 3),
    };
    let symbol = if series.unit.starts_with("byte") {
        "B"
    } else {
        ""
    };
    format!("{number} {prefix}{symbol}").trim_end().to_owned()
}
