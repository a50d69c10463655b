//! Answers "what is this name?", from the built-in tables and from what the hardware can tell.

use std::collections::BTreeSet;

use itertools::{Itertools, chain};
use serde::Serialize;

use super::cpu::{CpuQuantity, Source};
use super::search::{self, base_name, mentions, words};
use super::{Kind, Metric, Removed, Unit, is_modern};

/// So many entries are explained in full. More make a list.
pub(crate) const MOST_EXPLAINED: usize = 3;
const MOST_NEAREST: usize = 5;

/// What CUPTI knows of one chip.
pub trait Counters {
    /// Every Nsight name, without rollups.
    fn bases(&self) -> &[String];
    /// What a counter measures, and its unit.
    fn describe(&self, counter: &str) -> Option<(String, String)>;
    /// The passes that it takes to collect them together; `None` if that cannot be done.
    fn passes(&self, counters: &[&str]) -> Option<usize>;
    /// Whether PM sampling collects them together.
    fn can_sample(&self, counters: &[&str]) -> bool;
}

pub enum Gpu<'a> {
    /// Only the built-in table can answer.
    Unknown,
    /// Older than today's counters.
    TooOld,
    Known(&'a dyn Counters),
}

pub struct Hardware<'a> {
    pub gpu: Gpu<'a>,
    /// Whether this machine counts one of perf's events.
    pub cpu_counts: &'a dyn Fn(&'static str) -> bool,
}

/// Whose name it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Vocabulary {
    #[default]
    Nvprof,
    Nsight,
    Perf,
}

/// `None` is not known, or does not apply.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Entry {
    pub name: String,
    pub vocabulary: Vocabulary,
    /// `event` or `metric`.
    pub kind: &'static str,
    pub description: Option<String>,
    pub unit: Option<String>,
    /// Over Nsight names.
    pub formula: Option<String>,
    /// The formula gives the total of so many sub-partitions, and each gets an even share.
    pub shared_among: Option<u32>,
    /// For an Nsight name, nvprof's that use it. For nvprof's, its counterpart in NVIDIA's table.
    /// For perf's, its other names and VTune's.
    pub related: Vec<String>,
    pub removed: bool,
    /// What comes closest to a removed name, or where reports show a CPU quantity.
    pub see: Option<&'static str>,
    pub available: Option<bool>,
    pub passes: Option<usize>,
    pub can_be_sampled: Option<bool>,
}

/// How the entries were found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Match {
    All,
    Exact,
    Words,
    Nearest,
}

#[derive(Clone)]
enum Subject {
    Legacy(&'static Metric),
    Removed(&'static Removed),
    Cpu(CpuQuantity),
    Counter(String),
}

/// The entries for a name or some words, the best first. No words list the built-in names.
pub fn explain(query: &str, hardware: &Hardware) -> (Match, Vec<Entry>) {
    let (found_by, subjects) = find(query.trim(), &hardware.gpu);
    let in_full = subjects.len() <= MOST_EXPLAINED;
    let entry = |subject| match subject {
        Subject::Legacy(metric) => legacy(metric, &hardware.gpu, in_full),
        Subject::Removed(name) => removed(name),
        Subject::Cpu(quantity) => cpu(&quantity, hardware.cpu_counts),
        Subject::Counter(name) => counter(name, &hardware.gpu, in_full),
    };
    (found_by, subjects.into_iter().map(entry).collect())
}

impl Subject {
    fn built_in() -> Vec<Subject> {
        let legacy = Metric::legacy().iter().map(Subject::Legacy);
        let removed = Removed::all().iter().map(Subject::Removed);
        chain!(legacy, removed, CpuQuantity::all().map(Subject::Cpu)).collect()
    }

    /// The chip's Nsight names, and those that the table uses on any chip.
    fn counters(gpu: &Gpu) -> Vec<Subject> {
        let used = Metric::legacy().iter().flat_map(Metric::related_counters);
        let mut names = BTreeSet::from_iter(used.map(|it| base_name(it).to_owned()));
        if let Gpu::Known(chip) = gpu {
            names.extend(chip.bases().iter().cloned());
        }
        names.into_iter().map(Subject::Counter).collect()
    }

    fn names(&self) -> Vec<&str> {
        match self {
            Subject::Legacy(metric) => vec![&metric.name],
            Subject::Removed(removed) => vec![&removed.name],
            Subject::Cpu(quantity) => quantity.names().map(|name| name as &str).collect(),
            Subject::Counter(name) => vec![name],
        }
    }

    fn prose(&self) -> String {
        match self {
            Subject::Legacy(it) => format!("{} {} {}", it.name, it.title, it.description),
            Subject::Removed(it) => format!("{} {}", it.name, it.description),
            Subject::Cpu(it) => format!("{} {}", it.name, it.description),
            Subject::Counter(_) => String::new(),
        }
    }

    /// `branch-misses` is `branch_misses`, and a title such as "Global Load Throughput" is a name.
    fn is_called(&self, query: &[String]) -> bool {
        let title = match self {
            Subject::Legacy(metric) => Some(metric.title),
            _ => None,
        };
        self.names()
            .into_iter()
            .chain(title)
            .any(|name| words(name) == query)
    }
}

fn find(query: &str, gpu: &Gpu) -> (Match, Vec<Subject>) {
    let (mut all, counters) = (Subject::built_in(), Subject::counters(gpu));
    if query.is_empty() {
        return (Match::All, all);
    }
    if let Some(counter) = exact_counter(query, &counters, gpu) {
        return (Match::Exact, vec![counter]);
    }
    let those = |all: &[Subject], keep: &dyn Fn(&Subject) -> bool| -> Vec<_> {
        all.iter().filter(|it| keep(it)).cloned().collect()
    };
    let spelt = words(query);
    let query = if is_modern(query) {
        base_name(query)
    } else {
        query
    };
    let exact = those(&all, &|subject| {
        !spelt.is_empty() && subject.is_called(&spelt)
    });
    if !exact.is_empty() {
        return (Match::Exact, exact);
    }
    all.extend(counters);
    let by_name = |subject: &Subject| subject.names().iter().any(|name| mentions(name, query));
    let mut found = those(&all, &by_name);
    if found.is_empty() || query.contains(' ') {
        found.extend(those(&all, &|subject| {
            !by_name(subject) && mentions(&subject.prose(), query)
        }));
    }
    if !found.is_empty() {
        return (Match::Words, found);
    }
    let nearest = search::nearest(query, all.iter().flat_map(Subject::names), MOST_NEAREST);
    let named = |name: &String| all.iter().find(|it| it.names().contains(&name.as_str()));
    (
        Match::Nearest,
        nearest.iter().filter_map(named).cloned().collect(),
    )
}

/// An Nsight name as CUPTI spells it, with the rollup that was typed. Without CUPTI, any name of
/// the right form may exist.
fn exact_counter(query: &str, counters: &[Subject], gpu: &Gpu) -> Option<Subject> {
    let (base, rollup) = query.split_at(base_name(query).len());
    let mut bases = counters.iter().flat_map(Subject::names);
    let known = bases.find(|name| name.eq_ignore_ascii_case(base));
    let unverified = matches!(gpu, Gpu::Unknown) && !rollup.is_empty();
    let base = known
        .or(unverified.then_some(base))
        .filter(|_| is_modern(query))?;
    Some(Subject::Counter(format!(
        "{base}{}",
        rollup.to_ascii_lowercase()
    )))
}

fn has_base(chip: &dyn Counters, counter: &str) -> bool {
    chip.bases().iter().any(|base| base == base_name(counter))
}

/// Fills in what depends on the GPU, given the counters to collect. Scheduling takes
/// milliseconds for each entry, so a list goes without.
fn on_gpu(mut entry: Entry, counters: &[&str], gpu: &Gpu, in_full: bool) -> Entry {
    let patches_code = counters.iter().any(|counter| counter.contains("__sass_"));
    entry.can_be_sampled = patches_code.then_some(false);
    match gpu {
        Gpu::Unknown => {}
        Gpu::TooOld => (entry.available, entry.can_be_sampled) = (Some(false), Some(false)),
        Gpu::Known(chip) if in_full => {
            entry.passes = chip.passes(counters);
            entry.available = Some(entry.passes.is_some());
            entry.can_be_sampled = Some(chip.can_sample(counters));
        }
        Gpu::Known(chip) => entry.available = Some(counters.iter().all(|it| has_base(*chip, it))),
    }
    entry
}

fn legacy(metric: &Metric, gpu: &Gpu, in_full: bool) -> Entry {
    let formula = match gpu {
        Gpu::Known(chip) => metric.formula(|counter| has_base(*chip, counter)),
        _ => None,
    };
    let formula = formula.unwrap_or(&metric.formulas[0]);
    let entry = Entry {
        name: metric.name.clone(),
        kind: metric.kind.name(),
        description: Some(metric.description.to_owned()),
        unit: Some(metric.unit.to_string()),
        formula: Some(formula.text().to_owned()),
        related: metric.counterpart.map(str::to_owned).into_iter().collect(),
        shared_among: metric.share.map(|(_, count)| count),
        ..Entry::default()
    };
    on_gpu(entry, &formula.counters(), gpu, in_full)
}

fn removed(removed: &Removed) -> Entry {
    Entry {
        name: removed.name.clone(),
        kind: removed.kind.name(),
        description: Some(removed.description.to_owned()),
        removed: true,
        see: removed.closest,
        available: Some(false),
        ..Entry::default()
    }
}

fn counter(name: String, gpu: &Gpu, in_full: bool) -> Entry {
    let mut related: Vec<_> = search::users_of(&name).collect();
    // Those that are this very counter come first.
    related.sort_by_key(|metric| !metric.formulas.iter().any(|it| it.text() == name));
    let related = related.iter().map(|it| it.name.clone()).unique().collect();

    let rolled_up = super::metric::with_rollup(&name);
    let (described, whole) = match gpu {
        Gpu::Known(chip) if in_full => {
            let whole = rolled_up.iter().find(|name| chip.passes(&[name]).is_some());
            (chip.describe(&name), whole.unwrap_or(&rolled_up[0]))
        }
        Gpu::Known(chip) => (chip.describe(&name), &rolled_up[0]),
        _ => (None, &rolled_up[0]),
    };
    let (description, unit) = described.unzip();
    let by_rollup = (*whole == name).then(|| Unit::of_counter(&name).to_string());
    let entry = Entry {
        vocabulary: Vocabulary::Nsight,
        kind: Kind::Metric.name(),
        description: description.filter(|text| !text.is_empty()),
        unit: unit.filter(|unit| !unit.is_empty()).or(by_rollup),
        related,
        name,
        ..Entry::default()
    };
    on_gpu(entry, &[whole], gpu, in_full)
}

fn cpu(quantity: &CpuQuantity, counts: &dyn Fn(&'static str) -> bool) -> Entry {
    let (kind, available) = match quantity.source {
        Source::Derived => (Kind::Metric, counts("cycles") && counts("instructions")),
        Source::Pmu | Source::Kernel => (Kind::Event, counts(quantity.name)),
    };
    Entry {
        name: quantity.name.to_owned(),
        vocabulary: Vocabulary::Perf,
        kind: kind.name(),
        description: Some(quantity.description.to_owned()),
        unit: Some(quantity.unit.to_owned()),
        related: quantity
            .aliases
            .iter()
            .map(|&alias| alias.to_owned())
            .collect(),
        see: quantity.in_cyclemap,
        available: Some(available),
        passes: Some(1),
        can_be_sampled: Some(available),
        ..Entry::default()
    }
}
