//! Callgrind's text format, version 1, which KCachegrind and `callgrind_annotate` read.

use std::collections::HashMap;
use std::io::{self, Write};

use super::quantity::{self, EVENTS, Event, Quantity};
use super::stacks;
use crate::estimate::cpu::Call;
use crate::estimate::{Analysis, By, Row};
use crate::profile::{Device, Function, SourceFrame};
use crate::text::shell_line;
use crate::units::Address;
use crate::views::format::printable;

/// What the format calls a file that is not known.
const NO_FILE: &str = "???";

fn cost(&(device, quantity, ..): &Event, row: &Row) -> Option<u64> {
    match quantity {
        _ if row.function.device != device => None,
        Quantity::Time => row.costs.time_ns.map(|time| time.value.round() as u64),
        Quantity::Duration => row.costs.gpu.duration_ns.map(|it| it.value.round() as u64),
        Quantity::System | Quantity::Waiting => None,
        Quantity::Instructions => row.costs.instructions,
        // They are given only where they cannot be turned into time.
        Quantity::Samples if row.costs.time_ns.is_some() => None,
        Quantity::Samples => Some(row.costs.samples).filter(|&samples| samples > 0),
    }
}

pub fn write(analysis: &Analysis, out: &mut dyn Write) -> io::Result<()> {
    let mut functions = analysis.rows(By::Function);
    functions.sort_by_cached_key(|row| row.id);
    let mut unsampled = stacks::unsampled_kernels(analysis);
    // Their instructions have rows already, if they were counted.
    (unsampled.iter_mut()).for_each(|row| row.costs.instructions = None);
    let mut totals = EVENTS.map(|event| (event, None::<u64>));
    let mut add = |_: &[Row], rows: &[Vec<Row>]| {
        for row in rows.iter().flatten() {
            for (event, total) in &mut totals {
                if let Some(cost) = cost(event, row) {
                    *total = Some(cost.saturating_add(total.unwrap_or(0)));
                }
            }
        }
        io::Result::Ok(())
    };
    let _passes = crate::meter::start(2);
    analysis.in_batches(&functions, By::Instruction, &mut add)?;
    add(&[], std::slice::from_ref(&unsampled))?;
    let events = quantity::known(analysis, |event| {
        totals.iter().any(|it| it.0 == *event && it.1.is_some())
    })?;
    let totals = totals.iter().filter(|it| events.contains(&it.0));
    let totals = Vec::from_iter(totals.filter_map(|it| Some(it.1?.to_string())));
    write_header(analysis, &events, &totals, out)?;

    let mut body = Body {
        out,
        events,
        names: HashMap::new(),
        file: "",
    };
    let calls = analysis.cpu.calls();
    analysis.in_batches(&functions, By::Instruction, |batch, rows| {
        for (&Row { id, function, .. }, rows) in batch.iter().zip(rows) {
            let whole = unsampled.iter().filter(|row| row.id == id);
            let mut rows = Vec::from_iter(rows.iter().chain(whole));
            rows.sort_by_key(|row| row.addresses.first());
            let later = &calls[calls.partition_point(|it| it.site.function < id)..];
            let calls = &later[..later.partition_point(|it| it.site.function == id)];
            if !rows.is_empty() || !calls.is_empty() {
                body.start(function)?;
            }
            rows.iter().try_for_each(|row| body.instruction(row))?;
            for call in calls {
                if let Some(callee) = analysis.profile.functions.get(&call.callee) {
                    body.call(function, call, callee)?;
                }
            }
        }
        Ok(())
    })
}

fn write_header(
    analysis: &Analysis,
    events: &[Event],
    totals: &[String],
    out: &mut dyn Write,
) -> io::Result<()> {
    writeln!(out, "# callgrind format\nversion: 1\ncreator: cyclemap")?;
    if let Some(job) = analysis.jobs.first() {
        let command = shell_line(&job.runs[0].start.command);
        writeln!(out, "cmd: {}", printable(&command))?;
    }
    for warning in analysis.warnings() {
        writeln!(out, "desc: Warning: {}", printable(&warning.message))?;
    }
    writeln!(out, "positions: instr line")?;
    for (.., [_, name, description]) in events {
        writeln!(out, "# {name}: {description}")?;
    }
    let names = Vec::from_iter(events.iter().map(|(.., [_, name, _])| *name)).join(" ");
    writeln!(out, "events: {names}\nsummary: {}", totals.join(" "))
}

struct Body<'o, 'p> {
    out: &'o mut dyn Write,
    events: Vec<Event>,
    /// The number of each name that has been written, by its kind: object, file or function.
    names: HashMap<(&'static str, String), usize>,
    /// The file that cost lines now belong to.
    file: &'p str,
}

impl<'p> Body<'_, 'p> {
    /// A name is spelt out once, and is a number after that.
    fn name(&mut self, key: &str, kind: &'static str, name: &str) -> io::Result<()> {
        let next = self.names.len() + 1;
        match *self.names.entry((kind, name.to_owned())).or_insert(next) {
            number if number == next => writeln!(self.out, "{key}=({number}) {}", printable(name)),
            number => writeln!(self.out, "{key}=({number})"),
        }
    }

    fn start(&mut self, function: &'p Function) -> io::Result<()> {
        self.file = definition(function).0;
        writeln!(self.out)?;
        self.name("ob", "object", &function.module.name)?;
        self.name("fl", "file", self.file)?;
        self.name("fn", "function", &function.label())
    }

    /// Moves to an instruction's file, and returns its position as a cost line starts.
    fn position(&mut self, function: &'p Function, address: Address) -> io::Result<String> {
        let (file, line) = place(function.shown_at(address), definition(function).0);
        if std::mem::replace(&mut self.file, file) != file {
            self.name("fi", "file", file)?;
        }
        Ok(format!("{:#x} {line}", address.0))
    }

    fn costs(&mut self, position: &str, cost: impl Fn(&Event) -> Option<u64>) -> io::Result<()> {
        write!(self.out, "{position}")?;
        for event in &self.events {
            write!(self.out, " {}", cost(event).unwrap_or(0))?;
        }
        writeln!(self.out)
    }

    fn instruction(&mut self, row: &Row<'p>) -> io::Result<()> {
        let address = row.addresses.first().copied().unwrap_or(row.function.entry);
        let position = self.position(row.function, address)?;
        self.costs(&position, |event| cost(event, row))
    }

    fn call(&mut self, caller: &'p Function, call: &Call, callee: &Function) -> io::Result<()> {
        let position = self.position(caller, call.site.address)?;
        let (file, line) = definition(callee);
        self.name("cob", "object", &callee.module.name)?;
        // Under the current folder, `callgrind_annotate` splits a function that has a `cfi` in two.
        if file != self.file {
            self.name("cfi", "file", file)?;
        }
        self.name("cfn", "function", &callee.label())?;
        // The format has no unknown count, and readers take the cost of 0 calls for the caller's.
        let count = call.count.unwrap_or(1).max(1);
        writeln!(self.out, "calls={count} {:#x} {line}", callee.entry.0)?;
        self.costs(&position, |&(device, quantity, ..)| {
            let time = call
                .time_ns
                .filter(|_| (device, quantity) == (Device::Cpu, Quantity::Time));
            time.map(|time| time.value.round() as u64)
        })
    }
}

/// The file and line at which a function begins.
fn definition(function: &Function) -> (&str, u32) {
    place(function.first_frame(), NO_FILE)
}

/// A frame's file, or else `fallback`, and its line, or else 0.
fn place<'p>(frame: Option<&'p SourceFrame>, fallback: &'p str) -> (&'p str, u32) {
    frame.map_or((fallback, 0), |it| {
        (it.file.as_deref().unwrap_or(fallback), it.line.unwrap_or(0))
    })
}
