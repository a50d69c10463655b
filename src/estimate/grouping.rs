//! Gathers one function's instructions into rows, and says how often each row ran.

use std::collections::BTreeMap;

use super::loops::{self, Loop};
use super::subroutines::Subroutines;
use super::{By, CostModel, Group, LoopShape, Row};
use crate::profile::sass::Op;
use crate::profile::{Device, Flow, Function, FunctionId, Instruction, Site, SourceFrame};
use crate::units::Address;

pub struct Grouping<'a, 'p> {
    pub model: &'a dyn CostModel,
    pub id: FunctionId,
    pub function: &'p Function,
}

impl<'p> Grouping<'_, 'p> {
    pub fn rows(&self, by: By) -> Vec<Row<'p>> {
        let addresses = self.model.addresses(self.id);
        match by {
            By::Function => vec![self.row(by, self.first_frame(), addresses, self.calls())],
            By::Loop => {
                let loops = loops::find(self.function);
                let subroutines = (self.function.device == Device::Gpu)
                    .then(|| Subroutines::of(self.function, &addresses));
                loops
                    .iter()
                    .filter_map(|it| self.loop_row(it, &addresses, subroutines.as_ref()))
                    .collect()
            }
            By::Line | By::CallingLine => self.line_rows(by, addresses),
            By::Instruction => addresses
                .iter()
                .map(|&it| self.instruction_row(it))
                .collect(),
        }
    }

    fn row(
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
            id: self.id,
            function: self.function,
            frame,
            instruction: None,
            shape: None,
            widened: false,
            costs: self.model.costs(&group),
            addresses,
        }
    }

    fn instruction_row(&self, address: Address) -> Row<'p> {
        let instruction = self.function.instruction(address);
        let frame = instruction.and_then(|it| self.function.shown_frame(it));
        let row = self.row(
            By::Instruction,
            frame,
            vec![address],
            self.executions(address),
        );
        Row { instruction, ..row }
    }

    fn site(&self, address: Address) -> Site {
        Site {
            function: self.id,
            address,
        }
    }

    fn executions(&self, address: Address) -> Option<f64> {
        self.model.executions(self.site(address))
    }

    /// Where the function itself begins, whatever was inlined at its entry.
    fn first_frame(&self) -> Option<&'p SourceFrame> {
        self.function
            .chain(self.function.instruction(self.function.entry)?)
            .last()
    }

    /// How often the entry ran, less the times that a loop led back to it.
    fn calls(&self) -> Option<f64> {
        let entry = self.function.entry;
        let jumps_back = self.function.instructions.iter().filter(
            |it| matches!(it.flow, Flow::Jump(target) | Flow::Branch(target) if target == entry),
        );
        let repeats: Option<f64> = jumps_back.map(|from| self.traversals(from, entry)).sum();
        Some((self.executions(entry)? - repeats?).max(0.0))
    }

    /// How often control went from an instruction to one of its successors.
    fn traversals(&self, from: &Instruction, to: Address) -> Option<f64> {
        let executions = self.executions(from.address)?;
        let taken = || self.model.taken(self.site(from.address));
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
        let along = |edges: &[usize]| -> Option<f64> {
            edges
                .iter()
                .map(|&from| self.traversals(&code[from], header))
                .sum()
        };
        let entries = shape.entrances.as_deref().and_then(along);
        let entries = entries.or_else(|| Some(iterations? - along(&shape.latches)?));
        let trip_count = iterations.zip(entries.filter(|&entries| entries > 0.0));
        // Compilers give the branch that closes a loop the line of its `for` or `while`.
        let mut naming = shape.latches.iter().rev().chain([&shape.header]);
        let frame = naming.find_map(|&index| self.function.shown_frame(&code[index]));
        let row = self.row(By::Loop, frame, addresses, iterations);
        Some(Row {
            widened: row.costs.cpu.vector_bits.is_some(),
            shape: Some(LoopShape {
                header,
                depth: shape.depth,
                trip_count: trip_count.map(|(iterations, entries)| iterations / entries),
                without_calls,
            }),
            ..row
        })
    }

    fn line_rows(&self, by: By, addresses: Vec<Address>) -> Vec<Row<'p>> {
        let mut lines = BTreeMap::<_, Vec<_>>::new();
        for address in addresses {
            let frame = self
                .function
                .instruction(address)
                .and_then(|instruction| match by {
                    By::CallingLine => self.function.chain(instruction).last(),
                    _ => self.function.shown_frame(instruction),
                });
            let place = frame.map(|frame| (frame.file.as_deref(), frame.line));
            lines
                .entry(place.unwrap_or_default())
                .or_default()
                .push((address, frame));
        }
        let loops = std::cell::LazyCell::new(|| loops::find(self.function));
        let row = |members: Vec<(Address, Option<&'p SourceFrame>)>| {
            let frame = members[0].1;
            let has_line = frame.is_some_and(|frame| frame.line.is_some());
            let executions = has_line
                .then(|| self.line_executions(by, &members))
                .flatten();
            let addresses: Vec<_> = members.iter().map(|member| member.0).collect();
            let repeated = executions.and_then(|most| self.repeated_code(&addresses, most));
            let is_in_loop = |index| loops.iter().any(|it| it.contains(index));
            let row = self.row(by, frame, addresses, executions);
            let hottest = || {
                row.addresses
                    .iter()
                    .find(|&&it| self.executions(it) == executions)
            };
            let vectorised = row
                .costs
                .cpu
                .vector_bits
                .and_then(|_| self.function.index_of(*hottest()?));
            Row {
                widened: repeated.or(vectorised).is_some_and(is_in_loop),
                ..row
            }
        };
        lines.into_values().map(row).collect()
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
            counted.extend(members.first());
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

    /// One of a line's hottest instructions, if they are several copies of the same operations:
    /// four of a single operation, or two of a longer sequence. In a loop, that is unrolling.
    fn repeated_code(&self, addresses: &[Address], most: f64) -> Option<usize> {
        let mut operations = BTreeMap::<&str, u32>::new();
        let mut example = None;
        for &address in addresses
            .iter()
            .filter(|&&it| self.executions(it) == Some(most))
        {
            let index = self.function.index_of(address)?;
            let mut words = self.function.instructions[index]
                .text
                .as_deref()?
                .split(' ');
            *operations
                .entry(words.find(|word| !word.starts_with('@'))?)
                .or_default() += 1;
            example = Some(index);
        }
        let copies = operations
            .values()
            .copied()
            .reduce(greatest_common_divisor)?;
        example.filter(|_| copies >= 4 || (copies >= 2 && operations.len() >= 3))
    }
}

fn greatest_common_divisor(a: u32, b: u32) -> u32 {
    if b == 0 {
        a
    } else {
        greatest_common_divisor(b, a % b)
    }
}
