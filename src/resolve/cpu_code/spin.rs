//! Finds the loops that only wait for another thread. How often they run depends on speed, so
//! counts from one run say nothing of another.
//!
//! There are two kinds: the shortest way round from a `pause` back to itself, and a short loop
//! that reads memory and changes nothing, so that only another thread can end it.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use iced_x86::{Decoder, DecoderOptions, InstructionInfoFactory, Mnemonic, OpAccess, OpKind};
use rustc_hash::FxHashMap;

use crate::profile::flow::FlowGraph;
use crate::profile::x86::{Role, X86};
use crate::profile::{Detail, Flow, Instruction};

/// In instructions. A longer way round is a loop that works and waits now and then.
const LONGEST_PAUSE_LOOP: usize = 64;
/// The instructions that are searched for that way.
const MOST_SEARCHED: usize = 1024;
const LONGEST_POLLING_LOOP: usize = 24;

/// Sets [`X86::spins`] in a function that was decoded from `code` at `entry`.
pub(crate) fn mark(instructions: &mut [Instruction], code: &[u8], entry: u64) {
    let (mut waiting, mut flow) = (Vec::new(), None);
    for (index, instruction) in instructions.iter().enumerate() {
        if X86::of(instruction).role == Role::Pause {
            waiting.push(index);
            let flow = flow.get_or_insert_with(|| FlowGraph::new(&*instructions));
            waiting.extend(shortest_cycle(flow, index).unwrap_or_default());
        } else if let Some(body) = short_loop(instructions, index) {
            let [start, end] = [instructions[*body.start()].address, instruction.end()];
            let bytes = code.get((start.0 - entry) as usize..(end.0 - entry) as usize);
            waiting.extend(body.filter(|_| bytes.is_some_and(only_polls)));
        }
    }
    for index in waiting {
        if let Detail::X86(x86) = &mut instructions[index].detail {
            x86.spins = true;
        }
    }
}

fn shortest_cycle(flow: &FlowGraph, pause: usize) -> Option<Vec<usize>> {
    let mut reached_from = FxHashMap::default();
    let mut pending = VecDeque::from([(pause, 0)]);
    while !reached_from.contains_key(&pause) {
        let (index, steps) = pending
            .pop_front()
            .filter(|_| reached_from.len() < MOST_SEARCHED)?;
        for successor in flow.steps(index) {
            if steps < LONGEST_PAUSE_LOOP && !reached_from.contains_key(&successor) {
                reached_from.insert(successor, index);
                pending.push_back((successor, steps + 1));
            }
        }
    }
    let back = std::iter::successors(Some(reached_from[&pause]), |at| Some(reached_from[at]));
    Some(back.take_while(|&index| index != pause).collect())
}

/// The few instructions that a backward branch repeats, if nothing in between calls or jumps.
fn short_loop(instructions: &[Instruction], last: usize) -> Option<RangeInclusive<usize>> {
    let (Flow::Branch(target) | Flow::Jump(target)) = instructions[last].flow else {
        return None;
    };
    let earliest = last.saturating_sub(LONGEST_POLLING_LOOP - 1);
    let first = (earliest..last).find(|&it| instructions[it].address == target)?;
    let goes_on = |it: &Instruction| {
        matches!(it.flow, Flow::Next | Flow::Branch(_)) && X86::of(it).role != Role::SystemCall
    };
    let is_straight = instructions[first..last].iter().all(goes_on);
    is_straight.then_some(first..=last)
}

/// Whether every pass over a loop's body does the same: no register carries a value from one pass
/// to the next, and memory is read but not written, except to try a lock.
fn only_polls(body: &[u8]) -> bool {
    let reads = |access| !matches!(access, OpAccess::Write | OpAccess::CondWrite);
    let writes = |access| !matches!(access, OpAccess::Read | OpAccess::CondRead);
    let mut factory = InstructionInfoFactory::new();
    let (mut inputs, mut outputs, mut polls) = (Vec::new(), Vec::new(), false);
    for instruction in Decoder::new(64, body, DecoderOptions::NONE) {
        let info = factory.info(&instruction);
        let tries_lock = match instruction.mnemonic() {
            Mnemonic::Xchg => instruction.op0_kind() == OpKind::Memory,
            mnemonic => matches!(mnemonic, Mnemonic::Cmpxchg | Mnemonic::Bts),
        };
        if !tries_lock && info.used_memory().iter().any(|used| writes(used.access())) {
            return false;
        }
        polls |= !info.used_memory().is_empty();
        let registers = |wanted: fn(OpAccess) -> bool| {
            let used = info.used_registers().iter();
            let used = used.filter(move |used| wanted(used.access()));
            used.map(|used| used.register().full_register())
        };
        inputs.extend(registers(reads).filter(|register| !outputs.contains(register)));
        outputs.extend(registers(writes));
    }
    polls && !inputs.iter().any(|register| outputs.contains(register))
}
