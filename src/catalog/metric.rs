//! GPU metrics and events, by nvprof's names and by Nsight's.

use std::sync::LazyLock;

use strum::{Display, EnumString};

use super::{Formula, rows, search};

/// nvprof called a raw count an event, and anything computed from events a metric.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, EnumString)]
#[strum(ascii_case_insensitive)]
pub enum Kind {
    Event,
    Metric,
}

impl Kind {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Kind::Event => "event",
            Kind::Metric => "metric",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Unit {
    Count,
    Bytes,
    #[strum(serialize = "throughput", to_string = "bytes per second")]
    BytesPerSecond,
    Percent,
    Ratio,
    /// A percentage of the peak, which nvprof shows as a level from `Idle (0)` to `Max (10)`.
    #[strum(serialize = "level", to_string = "level from 0 to 10")]
    Level,
}

impl Unit {
    /// What the suffixes of an Nsight name say.
    pub(crate) fn of_counter(name: &str) -> Self {
        let (base, suffix) = name.split_once('.').unwrap_or((name, ""));
        let bytes = base.contains("_bytes") && !base.contains("_per_");
        match suffix.rsplit('.').next().unwrap_or_default() {
            last if last.starts_with("pct") => Unit::Percent,
            "per_second" if bytes => Unit::BytesPerSecond,
            "sum" | "min" | "max" if bytes => Unit::Bytes,
            "sum" | "min" | "max" => Unit::Count,
            _ => Unit::Ratio,
        }
    }
}

/// Something that can be computed from today's counters.
#[derive(Clone, Debug, PartialEq)]
pub struct Metric {
    pub name: String,
    pub kind: Kind,
    pub unit: Unit,
    /// nvprof's "Metric Description" column. Empty for events and Nsight names.
    pub title: &'static str,
    /// Empty for Nsight names, which CUPTI describes.
    pub description: &'static str,
    /// Chips name some counters differently: the first formula that a chip can measure holds.
    pub formulas: Vec<Formula>,
    /// `(i, n)` for an event of the `i`th of `n` sub-partitions. CUPTI gives only their total, so
    /// each gets an even share, and the shares add up to the total exactly.
    pub share: Option<(u32, u32)>,
    /// The Nsight name in NVIDIA's comparison table, if the formulas do not read it. Its unit or
    /// its scope may differ from nvprof's.
    pub counterpart: Option<&'static str>,
}

/// A name that nvprof had and today's hardware cannot give.
#[derive(Clone, Debug, PartialEq)]
pub struct Removed {
    pub name: String,
    pub kind: Kind,
    pub description: &'static str,
    pub closest: Option<&'static str>,
}

#[derive(Debug, thiserror::Error)]
pub enum NameError {
    #[error("{} was removed: today's GPUs have no counter for it{}", .0.name, closest(.0))]
    Removed(&'static Removed),
    #[error("{name:?} is not a known metric or event; {}", advice(.nearest))]
    Unknown { name: String, nearest: Vec<String> },
}

fn closest(removed: &Removed) -> String {
    let sentence = removed.closest.map(|name| format!("; {name} is closest"));
    sentence.unwrap_or_default()
}

fn advice(nearest: &[String]) -> String {
    match nearest {
        [] => "`cyclemap metrics` lists them".to_owned(),
        names => format!("the nearest names are {}", names.join(", ")),
    }
}

/// Whether a name has the form of Nsight's: `unit__counter.rollup`.
pub(crate) fn is_modern(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '.';
    name.contains("__") && name.chars().all(allowed)
}

/// An Nsight name as it is, or if it has no rollup, with the usual one of a counter, of a ratio
/// and of a throughput.
pub(super) fn with_rollup(name: &str) -> Vec<String> {
    let rollups: &[&str] = match search::base_name(name) == name {
        true => &[".sum", ".ratio", ".avg.pct_of_peak_sustained_elapsed"],
        false => &[""],
    };
    rollups
        .iter()
        .map(|rollup| format!("{name}{rollup}"))
        .collect()
}

static TABLE: LazyLock<(Vec<Metric>, Vec<Removed>)> = LazyLock::new(|| {
    let (mut metrics, mut removed) = (Vec::new(), Vec::new());
    let table: Vec<[_; 7]> = rows(include_str!("legacy.tsv")).collect();
    for &row in &table {
        let [pattern, kind, unit, title, description, formula, other] = row;
        let twin = formula.strip_prefix("= ");
        let twin = table.iter().find(|[name, ..]| Some(*name) == twin);
        let formula = twin.map_or(formula, |[.., formula, _]| formula);
        let kind = kind.parse().expect("a built-in kind is unknown");
        for (name, share) in expand(pattern) {
            match formula.strip_prefix("removed") {
                Some(closest) => removed.push(Removed {
                    name,
                    kind,
                    description,
                    closest: closest.strip_prefix(' '),
                }),
                None => metrics.push(Metric {
                    name,
                    kind,
                    unit: unit.parse().expect("a built-in unit is unknown"),
                    title: title.trim_start_matches('-'),
                    description,
                    formulas: (formula.split(" | ").map(Formula::parse))
                        .collect::<Option<_>>()
                        .expect("a built-in formula is malformed"),
                    share,
                    counterpart: Some(other).filter(|name| *name != "-"),
                }),
            }
        }
    }
    (metrics, removed)
});

/// `a{2}b` stands for `a0b` and `a1b`.
fn expand(pattern: &str) -> Vec<(String, Option<(u32, u32)>)> {
    let [before, count, after] = pattern.split(['{', '}']).collect::<Vec<_>>()[..] else {
        return vec![(pattern.to_owned(), None)];
    };
    let count = count.parse().expect("a built-in name is malformed");
    let name = |index| (format!("{before}{index}{after}"), Some((index, count)));
    (0..count).map(name).collect()
}

impl Removed {
    pub(crate) fn all() -> &'static [Removed] {
        &TABLE.1
    }
}

impl Metric {
    /// nvprof's metrics, then its events.
    pub fn legacy() -> &'static [Metric] {
        &TABLE.0
    }

    /// By an nvprof or Nsight name in any letter case. Only CUPTI can tell whether an Nsight name
    /// exists. `kind` decides where nvprof had both a metric and an event of the name.
    pub fn find(name: &str, kind: Kind) -> Result<Metric, NameError> {
        let name = name.trim().to_ascii_lowercase();
        if is_modern(&name) {
            return Ok(Metric::modern(name, kind));
        }
        let named = Metric::legacy().iter().filter(|metric| metric.name == name);
        if let Some(metric) = named.min_by_key(|metric| metric.kind != kind) {
            return Ok(metric.clone());
        }
        match Removed::all().iter().find(|removed| removed.name == name) {
            Some(removed) => Err(NameError::Removed(removed)),
            None => Err(NameError::Unknown {
                nearest: search::nearest(&name, search::legacy_names(), 3),
                name,
            }),
        }
    }

    fn modern(name: String, kind: Kind) -> Metric {
        Metric {
            formulas: with_rollup(&name)
                .into_iter()
                .map(Formula::counter)
                .collect(),
            unit: Unit::of_counter(&name),
            name,
            kind,
            title: "",
            description: "",
            share: None,
            counterpart: None,
        }
    }

    /// Every Nsight name that it is connected with, on any chip.
    pub(crate) fn related_counters(&self) -> impl Iterator<Item = &str> {
        let counters = self.formulas.iter().flat_map(Formula::counters);
        counters.chain(self.counterpart)
    }

    /// The formula for a chip that has the counters for which `has` is true.
    pub fn formula(&self, mut has: impl FnMut(&str) -> bool) -> Option<&Formula> {
        let mut formulas = self.formulas.iter();
        formulas.find(|formula| formula.counters().into_iter().all(&mut has))
    }

    /// The value in [`Metric::unit`], from counters by Nsight name. `None` if one is missing.
    pub fn evaluate(&self, value: impl Fn(&str) -> Option<f64>) -> Option<f64> {
        let total = self
            .formula(|name| value(name).is_some())?
            .evaluate(&value)?;
        Some(match self.share {
            Some((index, count)) => ((total - f64::from(index)) / f64::from(count)).ceil().abs(),
            None => total,
        })
    }
}
