//! Every function's callers and callees, as `report --callers` and `--callees` give them. A
//! kernel's callers are the lines that launch it.

use std::collections::{BTreeMap, HashMap};

use indexmap::IndexSet;
use serde::Serialize;

use super::data::SHORT_NAME;
use super::functions::{FunctionIndex, Target};
use crate::estimate::cpu::{Direction, Family, Relative};
use crate::estimate::{Analysis, Estimate, Row};
use crate::profile::{CodeKind, Device};
use crate::views::columns::Column;
use crate::views::format::{self, UNKNOWN, Unit, short_name};
use crate::views::{callers, launch_sites};

const DIRECTIONS: [Direction; 2] = [Direction::Callers, Direction::Callees];
/// Beyond this many relatives in all, the longest lists lose their ends.
const MAX_RELATIVES: usize = 150_000;
/// So many functions have lists, the most time first.
const MAX_FAMILIES: usize = 30_000;

/// A node is one of the page's functions, under its number, or else one of the `others` after them.
#[derive(Default, Serialize)]
pub(super) struct Calls {
    /// The modules and names of functions that have no row, such as inlined ones.
    others: Vec<(String, String)>,
    headings: &'static [&'static str],
    /// The texts under those headings. Most relatives are tiny, and have the same.
    figures: Vec<[String; 6]>,
    nodes: BTreeMap<usize, Node>,
    legend: String,
    #[serde(skip)]
    numbers: HashMap<(String, String), usize>,
}

#[derive(Clone, Default, Serialize)]
struct Node {
    /// An index into the figures.
    #[serde(skip_serializing_if = "Option::is_none")]
    whole: Option<usize>,
    /// Its callers, and its callees.
    lists: [List; 2],
    #[serde(skip_serializing_if = "Vec::is_empty")]
    launched_by: Vec<Launches>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    launches: Vec<Launches>,
}

/// The relatives' nodes and figures, how many are left out, and the time that none of them has.
type List = (Vec<(usize, usize)>, usize, Option<(&'static str, usize)>);

/// One kernel's launches from one site.
#[derive(Clone, Serialize)]
struct Launches {
    place: String,
    operation: Option<String>,
    target: Option<Target>,
    /// Their share of all kernels' duration, their duration, their number, and the time of each.
    figures: [String; 4],
    #[serde(skip)]
    ns: f64,
}

impl Calls {
    /// `functions` are those of the `index`.
    pub(super) fn new(analysis: &Analysis, functions: &[Row], index: &FunctionIndex) -> Self {
        let mut calls = Calls {
            legend: callers::legend(analysis, &DIRECTIONS),
            ..Calls::default()
        };
        let missing = callers::no_stacks(analysis);
        (calls.legend).extend(missing.map(|it| format!(" {}", it.message)));
        let of_cpu = functions.iter().enumerate();
        let of_cpu = of_cpu.filter(|it| it.1.function.device == Device::Cpu);
        let keys = Vec::from_iter(of_cpu.map(|(number, row)| (key(row), number)));
        calls.numbers = keys.iter().rev().cloned().collect();
        calls.add_families(analysis, functions.len());
        // Calls go by name, so namesakes in one module have the same.
        for (key, number) in keys {
            if let Some(node) = calls.nodes.get(&calls.numbers[&key]).cloned() {
                calls.nodes.insert(number, node);
            }
        }
        calls.add_launches(analysis, functions, index);
        calls
    }

    /// The node of a function on a stack.
    pub(super) fn node(&self, module: &str, name: &str) -> Option<usize> {
        let key = (module.to_owned(), name.to_owned());
        self.numbers.get(&key).copied()
    }

    fn add_families(&mut self, analysis: &Analysis, functions: usize) {
        let of = |side: usize| analysis.cpu.relatives(DIRECTIONS[side], |_| true);
        let mut sides: [Vec<Family>; 2] = rayon::join(|| of(0), || of(1)).into();
        sides.iter_mut().for_each(|it| it.truncate(MAX_FAMILIES));
        let families = || sides.iter().flatten();
        let size = |most: usize| families().map(move |it| it.relatives.len().min(most));
        let mut limits = (1..12).rev().map(|power| 1 << power);
        let most = limits.find(|&most| size(most).sum::<usize>() <= MAX_RELATIVES);

        let total_ns = callers::total_ns(analysis);
        self.headings = callers::headings(families().map(|it| &it.subject), total_ns);
        let mut figures = IndexSet::new();
        let mut intern = |time: Option<Estimate>, relative: Option<&Relative>| {
            let mut cells = callers::cells(time, relative, total_ns, Unit::Auto);
            cells[self.headings.len()..].fill(String::new());
            figures.insert_full(cells).0
        };
        let mut number = |it: &Relative| {
            let key = (it.module.clone(), it.function.clone());
            *self.numbers.entry(key).or_insert_with(|| {
                let name = short_name(&it.function, SHORT_NAME).into_owned();
                let inlined = if it.inlined { ", inlined" } else { "" };
                let module = format::file_name(&it.module);
                self.others.push((format!("{module}{inlined}"), name));
                functions + self.others.len() - 1
            })
        };
        for (side, families) in sides.iter().enumerate() {
            for family in families {
                let node = self.nodes.entry(number(&family.subject)).or_default();
                node.whole = Some(intern(family.subject.inclusive_ns, Some(&family.subject)));
                let kept = family.relatives.iter().take(most.unwrap_or(1));
                let kept =
                    Vec::from_iter(kept.map(|it| (number(it), intern(it.inclusive_ns, Some(it)))));
                let omitted = family.relatives.len() - kept.len();
                let rest = callers::remainder(family, DIRECTIONS[side]);
                let rest = rest.map(|(name, time)| (name, intern(Some(time), None)));
                node.lists[side] = (kept, omitted, rest);
            }
        }
        self.figures = figures.into_iter().collect();
    }

    fn add_launches(&mut self, analysis: &Analysis, functions: &[Row], index: &FunctionIndex) {
        let is_kernel = |row: &&Row| row.function.device == Device::Gpu;
        let kernels = Vec::from_iter(functions.iter().filter(is_kernel).cloned());
        let total_ns = Row::total_ns(&kernels);
        for row in (kernels.iter()).flat_map(|it| analysis.gpu.launch_rows_of(it.id)) {
            let text = |column| super::tables::cell(column, &row, total_ns).map(|it| it.0);
            let [share, time, count] = [Column::Share, Column::Time, Column::Executions]
                .map(|column| text(column).unwrap_or_else(|| UNKNOWN.into()));
            let launcher = row.costs.gpu.launcher.as_ref();
            let host = launcher.and_then(|it| index.get(it.host?));
            let launches = Launches {
                place: launch_sites::place(&row),
                operation: (launcher.and_then(|it| it.operator.as_ref()))
                    .map(|_| launch_sites::work(&row, SHORT_NAME)),
                target: host.map(|_| index.target(&row)),
                figures: [
                    share,
                    time,
                    count,
                    Unit::Auto.time(row.costs.ns_per_execution),
                ],
                ns: row.spent_ns(),
            };
            let kernel = index.of(row.id);
            if let Some(host) = host {
                self.nodes.entry(host).or_default().launches.push(Launches {
                    target: Some(Target::new(kernel, None)),
                    ..launches.clone()
                });
            }
            (self.nodes.entry(kernel).or_default().launched_by).push(launches);
        }
        for node in self.nodes.values_mut() {
            node.launches.sort_by(|a, b| b.ns.total_cmp(&a.ns));
        }
    }
}

/// A function's module and name on a stack.
fn key(row: &Row) -> (String, String) {
    let module = &row.function.module;
    let file = (module.path.as_ref()).filter(|_| row.function.kind == CodeKind::Interpreted);
    (
        file.unwrap_or(&module.name).to_string(),
        row.function.label(),
    )
}
