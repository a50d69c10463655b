//! From frames of counters to the values that the user asked for. The live view and the profile
//! share this, so they cannot disagree.

use std::collections::BTreeMap;

use crate::catalog::cpu::CpuQuantity;
use crate::catalog::{Kind, Metric, Unit};
use crate::profile::Device;
use crate::profile::gpu::Launch;
use crate::profile::watch::Series;
use crate::recording::watch::{Counter, Samples, Source, WatchFrame, active_cycles};
use crate::resolve::names::demangle;
use crate::units::Nanos;
use crate::warning::Warning;

/// Series and kernel names are numbered in the order in which they are announced. Instants count
/// from the start of the run.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// It has no points yet.
    Series(Series),
    /// Within a series they come in order, and do not overlap.
    Value(Value),
    KernelName(String),
    Launch(Launch),
    Warning(Warning),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Value {
    pub series: usize,
    pub start: Nanos,
    pub end: Nanos,
    /// Finite. An interval without a value has no event.
    pub value: f64,
}

#[derive(Default)]
pub struct Decoder {
    origin: Nanos,
    /// By file and id.
    sources: BTreeMap<(usize, u32), Decoding>,
    series: usize,
    /// For each file, the run's numbers for its kernel names.
    kernel_names: BTreeMap<usize, Vec<u32>>,
    named_kernels: u32,
}

struct Decoding {
    counters: Vec<Counter>,
    /// For each counter, the column of its [`active_cycles`].
    active_cycles: Vec<Option<usize>>,
    first_series: usize,
    recipes: Vec<Recipe>,
    /// The start and the end of the latest sample.
    latest: Option<(Nanos, Nanos)>,
    /// The time between samples that none covers.
    lost: Nanos,
    finished: bool,
}

/// How a series comes from a sample's counters.
enum Recipe {
    Counter(usize),
    Ratio(usize, usize),
    Formula(Metric),
}

impl Decoder {
    /// `origin` is the start of the run.
    pub fn new(origin: Nanos) -> Self {
        Decoder {
            origin,
            ..Decoder::default()
        }
    }

    /// Frames that refer to nothing are passed over.
    pub fn decode(&mut self, file: usize, frame: WatchFrame, emit: &mut impl FnMut(Event)) {
        match frame {
            WatchFrame::Source(source) => self.announce(file, source, emit),
            WatchFrame::Samples(samples) => {
                if let Some(source) = self.sources.get_mut(&(file, samples.source)) {
                    source.decode(&samples, self.origin, emit);
                }
            }
            WatchFrame::KernelName(name) => {
                let numbers = self.kernel_names.entry(file).or_default();
                numbers.push(self.named_kernels);
                self.named_kernels += 1;
                emit(Event::KernelName(demangle(&name)));
            }
            WatchFrame::Launches(launches) => {
                let launches = launches.into_iter().filter_map(|it| self.launch(file, it));
                launches.map(Event::Launch).for_each(emit);
            }
            WatchFrame::Warning(warning) => emit(Event::Warning(warning)),
            WatchFrame::Finished(id) => {
                if let Some(source) = self.sources.get_mut(&(file, id)) {
                    source.finished = true;
                }
            }
        }
    }

    /// Whether each source has said that it delivered everything.
    pub(crate) fn is_complete(&self) -> bool {
        self.sources.values().all(|source| source.finished)
    }

    /// The most time that a source's samples leave out, between its first and its last.
    pub(crate) fn lost(&self) -> Nanos {
        self.sources
            .values()
            .map(|source| source.lost)
            .max()
            .unwrap_or_default()
    }

    fn announce(&mut self, file: usize, source: Source, emit: &mut impl FnMut(Event)) {
        let first_series = self.series;
        let mut names = source.metrics;
        if names.is_empty() {
            names.extend(source.counters.iter().map(|it| it.name.clone()));
        }
        let mut recipes = Vec::new();
        for name in names {
            let (device, described) = match source.gpu {
                None => (Device::Cpu, cpu_recipe(&name, &source.counters)),
                Some(_) => (Device::Gpu, gpu_recipe(&name, &source.counters)),
            };
            let Some((recipe, unit, additive)) = described else {
                continue;
            };
            recipes.push(recipe);
            self.series += 1;
            emit(Event::Series(Series {
                device,
                index: source.gpu.unwrap_or(0),
                name,
                unit,
                additive,
                points: Vec::new(),
                gaps: Vec::new(),
            }));
        }
        let denominator = |it: &Counter| column(&source.counters, &active_cycles(&it.name)?);
        let decoding = Decoding {
            active_cycles: source.counters.iter().map(denominator).collect(),
            counters: source.counters,
            first_series,
            recipes,
            latest: None,
            lost: Nanos(0),
            finished: false,
        };
        self.sources.insert((file, source.id), decoding);
    }

    fn launch(&self, file: usize, launch: Launch) -> Option<Launch> {
        Some(Launch {
            kernel: *self.kernel_names.get(&file)?.get(launch.kernel as usize)?,
            start: launch.start.since(self.origin),
            ..launch
        })
    }
}

impl Decoding {
    fn decode(&mut self, samples: &Samples, origin: Nanos, emit: &mut impl FnMut(Event)) {
        let rows = samples.values.chunks_exact(self.counters.len().max(1));
        for (&(start, end), row) in samples.spans.iter().zip(rows) {
            let Some((start, end)) = self.place(start.since(origin), end.since(origin)) else {
                continue;
            };
            let row = &self.without_idle_ratios(row);
            for (series, recipe) in (self.first_series..).zip(&self.recipes) {
                let value = recipe.apply(&self.counters, row);
                if let Some(value) = value.filter(|value| value.is_finite()) {
                    emit(Event::Value(Value {
                        series,
                        start,
                        end,
                        value,
                    }));
                }
            }
        }
    }

    /// Puts a sample after the latest one.
    fn place(&mut self, start: Nanos, end: Nanos) -> Option<(Nanos, Nanos)> {
        let span = match self.latest {
            None => (start, end),
            // CUPTI has lost its timestamps. The samples are in order, and evenly spaced.
            Some((before, reached)) if end <= reached => (
                reached,
                Nanos(reached.0.saturating_add(reached.since(before).0)),
            ),
            Some((_, reached)) if start.since(reached) > Nanos(end.since(start).0 / 2) => {
                self.lost.0 = self.lost.0.saturating_add(start.since(reached).0);
                (start, end)
            }
            // CUPTI corrects its GPU-to-CPU clock as it goes, so neighbours need not quite meet.
            Some((_, reached)) => (reached, end),
        };
        (span.0 < span.1).then(|| *self.latest.insert(span))
    }

    /// CUPTI gives 0 for a ratio over a unit's active cycles when there were none.
    fn without_idle_ratios(&self, row: &[f64]) -> Vec<f64> {
        let is_idle = |at: &Option<usize>| at.is_some_and(|at| row[at] == 0.0);
        let cells = row.iter().zip(&self.active_cycles);
        cells
            .map(|(&value, at)| if is_idle(at) { f64::NAN } else { value })
            .collect()
    }
}

impl Recipe {
    fn apply(&self, counters: &[Counter], row: &[f64]) -> Option<f64> {
        match self {
            Recipe::Counter(column) => Some(row[*column]),
            Recipe::Ratio(above, below) => Some(row[*above] / row[*below]),
            Recipe::Formula(metric) => metric.evaluate(|name| {
                Some(row[column(counters, name)?]).filter(|value| value.is_finite())
            }),
        }
    }
}

fn column(counters: &[Counter], name: &str) -> Option<usize> {
    let mut names = counters.iter().map(|counter| &counter.name);
    names.position(|own| own.eq_ignore_ascii_case(name))
}

/// The recipe, the unit, and whether the values add up.
type Described = (Recipe, String, bool);

fn cpu_recipe(name: &str, counters: &[Counter]) -> Option<Described> {
    let column = |name| column(counters, name);
    let (above, below) = match name {
        "ipc" => ("instructions", "cycles"),
        "cpi" => ("cycles", "instructions"),
        _ => return column(name).map(|at| (Recipe::Counter(at), counters[at].unit.clone(), true)),
    };
    let unit = CpuQuantity::all()
        .find(|quantity| quantity.name == name)?
        .unit;
    Some((
        Recipe::Ratio(column(above)?, column(below)?),
        unit.to_owned(),
        false,
    ))
}

fn gpu_recipe(name: &str, counters: &[Counter]) -> Option<Described> {
    let metric = Metric::find(name, Kind::Metric).ok()?;
    let formula = metric.formula(|name| column(counters, name).is_some())?;
    if crate::catalog::is_modern(name) {
        let at = column(counters, formula.text())?;
        let Counter { name, unit } = &counters[at];
        return Some((Recipe::Counter(at), unit.clone(), name.ends_with(".sum")));
    }
    let unit = match metric.unit {
        Unit::Level => Unit::Percent,
        unit => unit,
    };
    let additive = matches!(unit, Unit::Count | Unit::Bytes);
    Some((Recipe::Formula(metric), unit.to_string(), additive))
}
