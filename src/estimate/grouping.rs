//! Gathers one function's instructions into rows, and says how often each row ran.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use rayon::prelude::*;

use super::cpu::RarePart;
use super::loops::Loop;
use super::subroutines::Subroutines;
use super::widening::Widening;
use super::{By, CostModel, Group, Inlined, LoopShape, OwnCode, Row};
use crate::profile::sass::Op;
use crate::profile::{CodeKind, Device, Flow, Function, FunctionId, Instruction, SourceFrame};
use crate::units::Address;

const ROWS_PER_TASK: usize = 200;

pub(crate) struct Grouping<'a, 'p> {
    pub model: &'a dyn CostModel,
    pub id: FunctionId,
    pub function: &'p Function,
    /// Set where own lines are wanted, and there are some.
    pub own: Option<&'a OwnCode>,
}

impl<'p> Grouping<'_, 'p> {
    /// With `part`, the rows of that inlined code alone. Of files and modules, it gives the
    /// function's parts, which are yet to be joined.
    pub(crate) fn rows(&self, by: By, part: Option<&Inlined<'p>>) -> Vec<Row<'p>> {
        if self.function.kind == CodeKind::Interpreted {
            return self.interpreted_rows(by);
        }
        let ran = self.model.addresses(self.id);
        let is_inside = |address| part.is_none_or(|it| it.frame_at(address).is_some());
        let inside = || ran.iter().copied().filter(|&it| is_inside(it));
        match (by, part) {
            (By::Function | By::Module, None) => {
                vec![self.row(By::Function, self.function.first_frame(), ran, self.calls())]
            }
            (By::Function, Some(part)) => self.inlined_rows(part, &ran),
            (By::Loop, _) => {
                let widening = Widening::of(self.function);
                let subroutines = (self.function.device == Device::Gpu)
                    .then(|| Subroutines::of(self.function, &ran));
                let code = &self.function.instructions;
                let closes_inside = |it: &&Loop| {
                    let closing = it.latches.last().unwrap_or(&it.header);
                    is_inside(code[*closing].address)
                };
                widening
                    .loops()
                    .iter()
                    .filter(closes_inside)
                    .filter_map(|it| self.loop_row(it, &widening, &ran, subroutines.as_ref()))
                    .collect()
            }
            (By::Line | By::CallingLine, _) => self.line_rows(by, inside(), part),
            (By::OwnLine, _) => match self.own {
                Some(own) => self.own_line_rows(own, inside()),
                None => self.line_rows(By::Line, inside(), part),
            },
            (By::LaunchSite | By::Operator, _) => Vec::new(),
            (By::File | By::Module, _) => self.file_parts(inside()),
            (By::Instruction, _) => Vec::from_iter(inside())
                .into_par_iter()
                .with_min_len(ROWS_PER_TASK)
                .map(|it| self.instruction_row(it))
                .collect(),
        }
    }

    /// A row for each inlined function, with all its copies. Compilers hoist, merge and unroll
    /// such code, so no count tells its calls. Samples slip across its edges as across a line's.
    fn inlined_rows(&self, part: &Inlined<'p>, ran: &[Address]) -> Vec<Row<'p>> {
        let frames = ran.iter().filter_map(|&it| part.frame_at(it));
        let names = BTreeSet::from_iter(frames.filter_map(|it| it.function.as_deref()));
        let row = |name: &'p str| {
            let own = Inlined::find(self.function, |it| it == name)?;
            let members = ran.iter().filter_map(|&it| Some((it, own.frame_at(it)?)));
            let (addresses, frames): (Vec<_>, Vec<_>) = members.unzip();
            let first = frames
                .into_iter()
                .min_by_key(|it| it.line.unwrap_or(u32::MAX));
            Some(Row {
                by: By::Function,
                inlined: Some(name),
                ..self.row(By::Line, first, addresses, None)
            })
        };
        names.into_iter().filter_map(row).collect()
    }

    fn file_parts(&self, addresses: impl Iterator<Item = Address>) -> Vec<Row<'p>> {
        let mut files = BTreeMap::<_, (_, Vec<_>)>::new();
        for address in addresses {
            let frame = self.function.shown_at(address);
            let file = frame.and_then(|it| it.file.as_deref());
            files
                .entry(file)
                .or_insert((frame, Vec::new()))
                .1
                .push(address);
        }
        let row = |(frame, addresses)| self.row(By::Line, frame, addresses, None);
        files.into_values().map(row).collect()
    }

    pub(super) fn row(
        &self,
        by: By,
        frame: Option<&'p SourceFrame>,
        addresses: Vec<Address>,
        executions: Option<f64>,
    ) -> Row<'p> {
        let group = Group {
            by,
            function: self.id,
            addresses: &addresses,
            executions,
        };
        Row {
            by,
            id: self.id,
            function: self.function,
            inlined: None,
            frame,
            instruction: None,
            shape: None,
            widened: false,
            costs: self.model.costs(&group),
            addresses,
        }
    }

    pub(super) fn instruction_row(&self, address: Address) -> Row<'p> {
        let instruction = self.function.instruction(address);
        let frame = instruction.and_then(|it| self.function.shown_frame(it));
        let executions = self.executions(address);
        let row = self.row(By::Instruction, frame, vec![address], executions);
        Row { instruction, ..row }
    }

    pub(super) fn executions(&self, address: Address) -> Option<f64> {
        self.model.executions(self.id.at(address))
    }

    /// How often the entry ran, less the times that a loop led back to it.
    fn calls(&self) -> Option<f64> {
        let entry = self.function.entry;
        let jumps_back = self.function.landmarks().map(|it| it.1).filter(
            |it| matches!(it.flow, Flow::Jump(target) | Flow::Branch(target) if target == entry),
        );
        let repeats: Option<f64> = jumps_back.map(|from| self.traversals(from, entry)).sum();
        Some((self.executions(entry)? - repeats?).max(0.0))
    }

    /// How often control went from an instruction to one of its successors.
    fn traversals(&self, from: &Instruction, to: Address) -> Option<f64> {
        let executions = self.executions(from.address)?;
        let taken = || self.model.taken(self.id.at(from.address));
        match from.flow {
            _ if executions == 0.0 => Some(0.0),
            Flow::Next | Flow::Jump(_) | Flow::Call(_) => Some(executions),
            Flow::Branch(target) if target == to => taken(),
            Flow::Branch(_) => Some(executions - taken()?),
            Flow::IndirectJump(_) | Flow::Leave | Flow::MaybeLeave => None,
        }
    }

    fn loop_row(
        &self,
        shape: &Loop,
        widening: &Widening,
        ran: &[Address],
        subroutines: Option<&Subroutines>,
    ) -> Option<Row<'p>> {
        let code = &self.function.instructions;
        let body = shape.body.iter().flat_map(|block| &code[block.clone()]);
        let body = body.map(|instruction| instruction.address);
        let mut addresses: Vec<_> = body.filter(|it| ran.binary_search(it).is_ok()).collect();
        let header = code[shape.header].address;
        let iterations = self.executions(header);
        if addresses.is_empty() || iterations == Some(0.0) {
            return None;
        }
        let without_calls = subroutines.is_some_and(|it| it.complete(&mut addresses));
        let to_header = |&from: &usize| self.traversals(&code[from], header);
        let along = |edges: &[usize]| edges.iter().map(to_header).sum::<Option<f64>>();
        let entries = shape.entrances.as_deref().and_then(along);
        let entries = entries.or_else(|| Some(iterations? - along(&shape.latches)?));
        // A burst seldom sees a loop both begin and end.
        let entries = entries.filter(|_| !self.model.is_from_bursts(self.id));
        let trip_count = iterations.zip(entries.filter(|&entries| entries > 0.0));
        // Compilers give the branch that closes a loop the line of its `for` or `while`.
        let mut naming = shape.latches.iter().rev().chain([&shape.header]);
        let frame = naming.find_map(|&index| self.function.shown_frame(&code[index]));
        let mut row = self.row(By::Loop, frame, addresses, iterations);
        let cycles = row.costs.cycles_per_execution;
        let has_vectors = row.costs.cpu.vector_bits.is_some() && widening.of_loop(shape);
        let is_sampled = row.costs.samples > 0;
        row.costs.cpu.source_iterations = is_sampled.then(|| widening.iterations(shape)).flatten();
        Some(Row {
            widened: has_vectors || row.costs.cpu.source_iterations.is_some(),
            shape: Some(LoopShape {
                header,
                depth: shape.depth,
                trip_count: trip_count.map(|(iterations, entries)| iterations / entries),
                without_calls,
                least_cycles: cycles.and_then(|it| self.model.least_cycles(self.id.at(header), it)),
            }),
            ..row
        })
    }

    fn line_rows(
        &self,
        by: By,
        addresses: impl Iterator<Item = Address>,
        part: Option<&Inlined<'p>>,
    ) -> Vec<Row<'p>> {
        let mut lines = BTreeMap::<_, Vec<_>>::new();
        for address in addresses {
            let instruction = self.function.instruction(address);
            let frame = instruction.and_then(|instruction| match (by, part) {
                (By::CallingLine, Some(part)) => part.frame(instruction),
                (By::CallingLine, None) => self.function.chain(instruction).last(),
                _ => self.function.shown_frame(instruction),
            });
            let place = frame.map(|frame| (frame.file.as_deref(), frame.line));
            let members = lines.entry(place.unwrap_or_default()).or_default();
            members.push((address, frame));
        }
        let widening = Widening::of(self.function);
        let row = |members: Vec<(Address, Option<&'p SourceFrame>)>| {
            let frame = members[0].1;

            let executions = frame
                .and_then(|it| it.line)
                .and_then(|_| self.line_executions(by, &members));
            let addresses: Vec<_> = members.iter().map(|member| member.0).collect();
            let row = self.row(by, frame, addresses, executions);
            let has_vectors = row.costs.cpu.vector_bits.is_some();
            let copies = members
                .iter()
                .map(|it| (it.0, it.1.and_then(|frame| frame.caller)));
            self.qualified(row, executions, copies, &widening, has_vectors)
        };
        lines.into_values().map(row).collect()
    }

    /// Adds what a line's executions do not say: that each covers several iterations, or that its
    /// time is in fewer. `copies` has the inlined call that each of its instructions belongs to.
    pub(super) fn qualified(
        &self,
        mut row: Row<'p>,
        executions: Option<f64>,
        copies: impl Iterator<Item = (Address, Option<u32>)>,
        widening: &Widening,
        has_vectors: bool,
    ) -> Row<'p> {
        let index = |&address: &Address| self.function.index_of(address);
        let is_hottest =
            |&&it: &&Address| executions.is_some() && self.executions(it) == executions;
        let all = Vec::from_iter(row.addresses.iter().filter_map(index));
        let hottest = Vec::from_iter(row.addresses.iter().filter(is_hottest).filter_map(index));
        row.widened = widening.of_line(&hottest, &all, has_vectors);
        row.costs.cpu.rare_part = self.rare_part(&row, copies).map(Box::new);
        let is_told = row.widened && row.costs.samples > 0 && row.costs.cpu.rare_part.is_none();
        let around = hottest
            .last()
            .filter(|_| is_told)
            .and_then(|&it| widening.around(it));
        row.costs.cpu.source_iterations = around.and_then(|it| widening.iterations(it.0));
        row
    }

    fn rare_part(
        &self,
        line: &Row,
        copies: impl Iterator<Item = (Address, Option<u32>)>,
    ) -> Option<RarePart> {
        const FEWEST_SAMPLES: u64 = 30;
        const LEAST_SHARE: f64 = 1.0 / 3.0;
        let is_hot = self.function.device == Device::Cpu && line.costs.samples >= FEWEST_SAMPLES;
        let executions = line.costs.executions.filter(|_| is_hot)?;
        let counted =
            copies.filter_map(|(at, copy)| Some((copy, (self.executions(at)? as u64, at))));
        let rare = counted.into_group_map().into_values().flat_map(|mut copy| {
            let most = copy
                .iter()
                .map(|it| it.0)
                .max()
                .unwrap_or(0)
                .min(executions);
            copy.retain(|it| it.0 <= most / 2);
            copy
        });
        let by = if line.by == By::OwnLine {
            line.by
        } else {
            By::Line
        };
        let part = |(count, mut addresses): (u64, Vec<_>)| {
            addresses.sort();
            self.row(by, None, addresses, Some(count as f64)).costs
        };
        let parts = rare.into_group_map().into_iter().map(part);
        let costliest = parts.max_by_key(|it| (it.samples, it.executions))?;
        let part = RarePart {
            share: costliest.time_ns?.value / line.costs.time_ns?.value,
            executions: costliest.executions?,
            cycles_per_execution: costliest.cycles_per_execution?,
        };
        (part.share >= LEAST_SHARE).then_some(part)
    }

    /// The largest count among a line's instructions, summed over its inlined copies. Compilers
    /// interleave lines, so counting the entries into a line would give too many. A calling line
    /// is counted where it is entered, so that a loop inlined into it does not multiply it.
    fn line_executions(&self, by: By, members: &[(Address, Option<&SourceFrame>)]) -> Option<f64> {
        let is_own = |&&(address, frame): &&(Address, Option<&SourceFrame>)| {
            let instruction = self.function.instruction(address);
            instruction.and_then(|it| self.function.chain(it).next()) == frame
        };
        let mut counted: Vec<_> = members.iter().collect();
        if by == By::CallingLine {
            counted.retain(is_own);
            let mut copies = BTreeSet::new();
            let firsts = members
                .iter()
                .filter(|it| copies.insert(it.1.map(|frame| frame.caller)));
            counted.extend(firsts);
        }
        // Each part of a diverged warp runs a point of reconvergence, so that counts too many.
        let converges = |member: &&(Address, _)| {
            let instruction = self.function.instruction(member.0);
            instruction.is_some_and(|it| it.is(Op::Converge))
        };
        if !counted.iter().all(converges) {
            counted.retain(|member| !converges(member));
        }
        let mut copies = BTreeMap::<_, f64>::new();
        for &(address, frame) in counted {
            let most = copies.entry(frame?.caller).or_default();
            *most = most.max(self.executions(address)?);
        }
        Some(copies.values().sum())
    }
}
