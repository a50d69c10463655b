//! The second pass over the frames: gives each sample its site, stack, thread and window.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use rustc_hash::FxHashMap;

use super::behaviour::Logs;
use super::bursts::Scaler;
use super::stacks::{Key, Stacks};
use super::stays::Sums;
use super::survey::Survey;
use crate::profile::cpu_timing::OWN_MODULE;
use crate::profile::cpu_timing::Retired;
use crate::profile::{CodeKind, Site, StackFrame, StackId};
use crate::recording::cpu::{Batch, CpuFrame, Node, Place, Tally};
use crate::recording::stays::Stay;
use crate::resolve::cpu_code::{BinaryId, CpuCode, JIT_MODULE, KERNEL_MODULE, UNKNOWN_MODULE};
use crate::resolve::names::tidy;
use crate::units::Nanos;
use crate::warning::Warning;

/// The range that stands in a stack for [`Place::Omitted`].
const OMITTED: &str = "[unseen Python calls]";
const MAX_WINDOWS: u64 = 16;
/// Shorter windows would hold too few samples to tell anything.
const SHORTEST_WINDOW: Nanos = Nanos(2_000_000);

#[derive(Clone, Copy)]
pub(crate) struct Windows {
    start: Nanos,
    pub count: u8,
    pub length: Nanos,
}

impl Windows {
    pub(crate) fn over((first, last): (Nanos, Nanos)) -> Self {
        let extent = last.since(first).0.saturating_add(1);
        let count = (extent / SHORTEST_WINDOW.0).clamp(1, MAX_WINDOWS);
        Windows {
            start: first,
            count: count as u8,
            length: Nanos(extent.div_ceil(count)),
        }
    }

    fn at(&self, time: Nanos) -> u8 {
        (time.since(self.start).0 / self.length.0).min(u64::from(self.count) - 1) as u8
    }
}

/// Finds the sites of places.
pub(crate) struct Sites<'a> {
    survey: &'a Survey,
    code: &'a mut CpuCode,
    opened: FxHashMap<u32, BinaryId>,
    warnings: &'a mut Vec<Warning>,
}

impl<'a> Sites<'a> {
    pub(crate) fn new(
        survey: &'a Survey,
        code: &'a mut CpuCode,
        warnings: &'a mut Vec<Warning>,
    ) -> Self {
        let sampled = survey.sampled_binaries.iter();
        code.open_ahead(sampled.filter_map(|index| survey.binaries.get(index)));
        Sites {
            survey,
            code,
            opened: FxHashMap::default(),
            warnings,
        }
    }

    pub(super) fn of(&mut self, place: Place) -> Site {
        self.with_rest(place).0
    }

    /// The name of the variable at a distance from an instruction of the same binary.
    pub(super) fn variable(&mut self, place: Place, distance: i64) -> Option<String> {
        let address = self.of(place).address.0.checked_add_signed(distance)?;
        let Place::File { binary, .. } = place else {
            return None;
        };
        self.code.variable(*self.opened.get(&binary)?, address)
    }

    /// With the bytes from there to the function's end.
    pub(crate) fn with_rest(&mut self, place: Place) -> (Site, u64) {
        let site = match place {
            Place::File { binary, offset } if self.survey.binaries.contains_key(&binary) => {
                let open = || {
                    self.code
                        .binary(&self.survey.binaries[&binary], self.warnings)
                };
                let binary = *self.opened.entry(binary).or_insert_with(open);
                let (site, end) = self.code.locate(binary, offset);
                return (site, end.0.saturating_sub(offset.0));
            }
            Place::Generated { pid, address } => {
                let name = self
                    .survey
                    .perf_maps
                    .get(&pid)
                    .and_then(|map| map.name(address));
                self.code.named(CodeKind::Jit, JIT_MODULE, name)
            }
            Place::Kernel => self.code.named(CodeKind::System, KERNEL_MODULE, None),
            _ => self.code.named(CodeKind::Unknown, UNKNOWN_MODULE, None),
        };
        (site, 0)
    }
}

/// What to take from the frames.
pub struct Wanted {
    pub main_events: Vec<u16>,
    pub retired_events: Vec<u16>,
    pub windows: Windows,
    pub gpu_windows: Vec<Range<Nanos>>,
    /// The profile's index for each recorded thread that has its own, and for the others.
    pub threads: FxHashMap<u32, u32>,
    pub other_threads: u32,
}

pub(crate) struct Placer<'a> {
    pub sites: Sites<'a>,
    pub scaler: Scaler,
    pub logs: Logs,
    wanted: &'a Wanted,
    nodes: Vec<Node>,
    lines: Vec<StackFrame>,
    /// For the nodes that have been seen as callers, their stack.
    callers: FxHashMap<u32, StackId>,
    pub stacks: Stacks,
    pub(super) stays: Sums,
    pub retired: BTreeMap<Site, Retired>,
}

impl<'a> Placer<'a> {
    pub(crate) fn new(sites: Sites<'a>, scaler: Scaler, wanted: &'a Wanted) -> Self {
        Placer {
            sites,
            scaler,
            logs: Logs::default(),
            wanted,
            nodes: Vec::new(),
            lines: Vec::new(),
            callers: FxHashMap::default(),
            stacks: Stacks::default(),
            stays: Sums::default(),
            retired: BTreeMap::new(),
        }
    }

    pub(crate) fn add(&mut self, frame: CpuFrame) {
        match frame {
            CpuFrame::Samples(batch) => self.add_batch(batch),
            CpuFrame::Thread(thread) => match thread.retired {
                true => _ = self.scaler.threads.remove(&thread.index),
                false => {
                    _ = self
                        .scaler
                        .threads
                        .insert(thread.index, (thread.pid, thread.tid))
                }
            },
            CpuFrame::Lines(lines) => {
                self.lines
                    .extend(lines.into_iter().map(|it| StackFrame::Interpreted {
                        function: it.function,
                        file: tidy(Path::new(&*it.file)).to_string_lossy().into(),
                        line: it.line,
                    }))
            }
            CpuFrame::Log {
                instructions,
                conflicts,
            } => self.logs.add(&instructions, &conflicts, &mut self.sites),
            CpuFrame::Caches(bytes) => self.logs.cache_bytes = bytes,
            CpuFrame::ForgetNodes => {
                self.nodes.clear();
                self.stays.known.clear();
                self.callers.clear();
            }
            _ => {}
        }
    }

    fn add_batch(&mut self, batch: Batch) {
        for mut node in batch.nodes {
            node.caller = node
                .caller
                .filter(|&caller| (caller as usize) < self.nodes.len());
            self.nodes.push(node);
        }
        let mut windows = self.wanted.gpu_windows.iter();
        let ours = windows
            .any(|it| it.contains(&batch.time))
            .then(|| (self.sites.code).named(CodeKind::System, OWN_MODULE, Some("[GPU windows]")));
        for tally in batch.tallies {
            self.add_tally(tally, batch.time, ours);
        }
        (batch.stays.into_iter()).for_each(|it| self.add_stay(it, ours));
        if self.stacks.keep_to_budget() {
            self.callers.clear();
        }
    }

    fn add_stay(&mut self, stay: Stay, ours: Option<Site>) {
        let Some(&node) = self.nodes.get(stay.node as usize) else {
            return;
        };
        let has_room = !self.stays.is_full();
        let caller = (node.caller).filter(|it| has_room || self.stays.known.contains_key(it));
        let site = ours.unwrap_or_else(|| self.sites.of(node.place));
        let caller = self.caller(caller.filter(|_| ours.is_none()), true);
        let thread = self.wanted.threads.get(&stay.thread);
        let thread = *thread.unwrap_or(&self.wanted.other_threads);
        let key = (site, caller, thread, stay.cause, stay.state);
        self.stays.add(key, stay.amount);
    }

    /// With `ours`, that site gets the samples in place of the program's code.
    fn add_tally(&mut self, tally: Tally, time: Nanos, ours: Option<Site>) {
        let unknown = Node {
            place: Place::Unknown,
            caller: None,
        };
        let node = *self.nodes.get(tally.node as usize).unwrap_or(&unknown);
        if self.wanted.main_events.contains(&tally.event) {
            let thread = self.wanted.threads.get(&tally.thread);
            let has_room = !self.stacks.is_full();
            let key = Key {
                site: ours.unwrap_or_else(|| self.sites.of(node.place)),
                thread: *thread.unwrap_or(&self.wanted.other_threads),
                window: self.wanted.windows.at(time),
                complete: (tally.complete && has_room) || ours.is_some(),
                caller: self.caller(node.caller.filter(|_| has_room && ours.is_none()), false),
            };
            self.scaler.add_samples(time, node.place, &tally);
            self.stacks.add(key, tally.count.into(), tally.weight);
        } else if self.wanted.retired_events.contains(&tally.event) {
            let site = self.sites.of(node.place);
            let none = Retired {
                site,
                count: 0,
                instructions: 0,
            };
            let retired = self.retired.entry(site).or_insert(none);
            retired.count += u64::from(tally.count);
            retired.instructions = retired.instructions.saturating_add(tally.weight);
        }
    }

    /// The stack of a node and its callers, which are added if they are new.
    fn caller(&mut self, mut next: Option<u32>, of_stay: bool) -> Option<StackId> {
        let (table, known) = match of_stay {
            true => (&mut self.stays.callers, &mut self.stays.known),
            false => (&mut self.stacks.callers, &mut self.callers),
        };
        let mut new = Vec::new();
        while let Some(node) = next.filter(|node| !known.contains_key(node)) {
            new.push(node);
            next = self.nodes[node as usize].caller;
        }
        let mut caller = next.map(|node| known[&node]);
        for node in new.into_iter().rev() {
            let frame = match self.nodes[node as usize].place {
                Place::Interpreted(index) => self.lines.get(index as usize).cloned(),
                Place::Omitted => None,
                place => Some(StackFrame::Native(self.sites.of(place))),
            };
            let frame = frame.unwrap_or_else(|| StackFrame::Range(OMITTED.into()));
            let stack = table.push(caller, frame);
            known.insert(node, stack);
            caller = Some(stack);
        }
        caller
    }
}
