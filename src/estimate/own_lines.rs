//! The rows of the user's own lines, each with all the other code that it calls.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::cpu::StayTimes;
use super::grouping::Grouping;
use super::interval::Errors;
use super::loops::Loop;
use super::spread::add_to;
use super::widening::Widening;
use super::{By, Costs, Estimate, OwnCode, Row};
use crate::profile::{CodeKind, SourceFrame};
use crate::units::Address;

/// A loop is inside a line if this share of it was inlined there. Compilers move a few others in.
const INSIDE: f64 = 0.8;
/// What compilers and interpreters call a function that is written inside another's line.
const NESTED: [&str; 6] = [
    "{closure",
    "operator()",
    "<lambda>",
    "comp>",
    "<genexpr>",
    ".func",
];

impl<'p> Grouping<'_, 'p> {
    /// The function's parts of own lines, which are yet to be [`joined`].
    pub(super) fn own_line_rows(
        &self,
        own: &OwnCode,
        addresses: impl Iterator<Item = Address>,
    ) -> Vec<Row<'p>> {
        let mut lines = BTreeMap::<_, Vec<_>>::new();
        for address in addresses {
            if let Some(frame) = own.line_at(self.function, address) {
                lines
                    .entry(frame.position())
                    .or_default()
                    .push((address, frame));
            }
        }
        let widening = Widening::of(self.function);
        let row = |members: Vec<(Address, &'p SourceFrame)>| {
            let (frame, executions) = (members[0].1, self.own_line_executions(&members, &widening));
            let addresses = members.iter().map(|it| it.0).collect();
            let row = self.row(By::OwnLine, Some(frame), addresses, executions);
            // The vectors of a library's loop say nothing of how often the line ran.
            let has_vectors = row.costs.cpu.vector_bits.is_some()
                && members.iter().all(|it| self.is_directly_on(it.0, it.1));
            let copies = members.iter().map(|it| (it.0, it.1.caller));
            Row {
                inlined: frame.function.as_deref().filter(|_| frame.caller.is_some()),
                ..self.qualified(row, executions, copies, &widening, has_vectors)
            }
        };
        lines.into_values().map(row).collect()
    }

    /// An interpreted function has nothing but own lines, and its own row is their sum.
    pub(super) fn interpreted_rows(&self, by: By) -> Vec<Row<'p>> {
        let frames = &self.function.frames;
        let address = |frame: &SourceFrame| frame.line.map(|line| Address(line.into()));
        let line = |it| self.row(By::OwnLine, Some(it), Vec::from_iter(address(it)), None);
        let mut rows = match by {
            By::Function => {
                let lines = frames.iter().filter_map(address).sorted().collect();
                vec![self.row(by, frames.iter().min_by_key(|it| it.line), lines, None)]
            }
            By::Line | By::OwnLine => frames.iter().map(line).collect(),
            _ => Vec::new(),
        };
        rows.retain(|row| {
            row.costs.samples > 0 || row.costs.cpu.has_stays() || row.costs.executions.is_some()
        });
        rows
    }

    fn is_directly_on(&self, address: Address, line: &SourceFrame) -> bool {
        let instruction = self.function.instruction(address);
        instruction.and_then(|it| self.function.chain(it).next()) == Some(line)
    }

    /// As for any line, but a loop that was inlined into it is part of one execution.
    fn own_line_executions(
        &self,
        members: &[(Address, &SourceFrame)],
        widening: &Widening,
    ) -> Option<f64> {
        let mut copies = BTreeMap::<_, (_, Vec<_>)>::new();
        for &(address, frame) in members {
            copies
                .entry(frame.caller)
                .or_insert((frame, Vec::new()))
                .1
                .push(address);
        }
        let of_copy = |(frame, addresses): (&SourceFrame, Vec<Address>)| {
            let is_plain = addresses.iter().all(|&it| self.is_directly_on(it, frame));
            let loops = if is_plain { &[] } else { widening.loops() };
            let inside = Vec::from_iter(loops.iter().filter(|it| self.is_inside(it, frame)));
            let outside = addresses.iter().filter(|&&address| {
                let index = self.function.index_of(address);
                index.is_some_and(|index| !inside.iter().any(|it| it.contains(index)))
            });
            let counts: Option<Vec<_>> = outside.map(|&it| self.executions(it)).collect();
            counts?.into_iter().reduce(f64::max)
        };
        copies.into_values().map(of_copy).sum()
    }

    fn is_inside(&self, shape: &Loop, line: &SourceFrame) -> bool {
        let code = &self.function.instructions;
        let is_under = |index: usize| {
            self.function
                .chain(&code[index])
                .skip(1)
                .any(|it| it == line)
        };
        let located = |&index: &usize| {
            self.function
                .chain(&code[index])
                .any(|it| it.line.is_some())
        };
        let body = || shape.body.iter().cloned().flatten().filter(located);
        shape.latches.iter().any(|&it| is_under(it))
            && body().filter(|&it| is_under(it)).count() as f64 >= INSIDE * body().count() as f64
    }
}

/// One row for each line, out of its parts in all the functions that it was compiled into.
pub(super) fn joined(parts: Vec<Row>) -> Vec<Row> {
    let (mut rows, mut lines) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for part in parts {
        match part.position().filter(|_| part.by == By::OwnLine) {
            Some(position) => lines.entry(position).or_default().push(part),
            None => rows.push(part),
        }
    }
    rows.extend(lines.into_values().map(|mut parts| {
        parts.sort_by(|a, b| {
            (is_nested(a).cmp(&is_nested(b))).then(b.spent_ns().total_cmp(&a.spent_ns()))
        });
        match parts.len() {
            1 => parts.remove(0),
            _ => Row {
                costs: sum(&parts),
                widened: parts.iter().any(|it| it.widened && !is_nested(it)),
                ..parts.swap_remove(0)
            },
        }
    }));
    rows
}

fn is_nested(row: &Row) -> bool {
    row.name()
        .is_some_and(|name| NESTED.iter().any(|it| name.contains(it)))
}

/// The first part is not nested, unless all are. Only those like it count as executions of the line.
fn sum(parts: &[Row]) -> Costs {
    let counting = parts
        .iter()
        .filter(|it| is_nested(it) == is_nested(&parts[0]));
    let counts = counting.map(|it| it.costs.executions);
    // The line of a `def` is run once to define the function, and by that for each call.
    let is_interpreted = parts[0].function.kind == CodeKind::Interpreted;
    let executions: Option<u64> = match is_interpreted {
        true => counts.max().flatten(),
        false => counts.sum(),
    };
    // Many parts have nothing but the same upper bound.
    let telling = parts
        .iter()
        .enumerate()
        .filter(|it| it.0 == 0 || it.1.costs.samples > 0);
    let telling = Vec::from_iter(telling.map(|it| &it.1.costs));
    let add = |of: &dyn Fn(&Costs) -> Option<Estimate>| {
        let terms: Option<Vec<_>> = telling.iter().map(|it| of(it)).collect();
        Estimate::sum(terms?, Errors::Shared)
    };
    let each = |of: fn(&Costs) -> Option<Estimate>| {
        add(&|it| Some(of(it)?.scaled(it.executions? as f64)))?.per(executions.map(|it| it as f64))
    };
    let mut costs = Costs {
        executions,
        exact: executions.is_some() && parts.iter().all(|it| it.costs.exact),
        samples: telling.iter().map(|it| it.samples).sum(),
        time_ns: add(&|it| it.time_ns),
        ns_per_execution: each(|it| it.ns_per_execution),
        cycles_per_execution: each(|it| it.cycles_per_execution),
        cpi: None,
        ..parts[0].costs.clone()
    };
    costs.cpu.callees_ns = Estimate::sum(
        telling.iter().filter_map(|it| it.cpu.callees_ns),
        Errors::Shared,
    );
    let stays = parts.iter().filter_map(|it| it.costs.cpu.stays.as_deref());
    costs.cpu.stays = StayTimes::sum(stays).map(Box::new);
    (costs.cpu.rare_part, costs.cpu.source_iterations) = (None, None);
    costs.cpu.withheld = telling.iter().filter_map(|it| it.cpu.withheld).min();
    for part in &parts[1..] {
        add_to(
            &mut costs.time_by_run_ns,
            part.costs.time_by_run_ns.iter().copied(),
        );
    }
    costs
}
