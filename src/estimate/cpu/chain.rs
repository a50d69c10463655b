//! Finds the longest dependency chain that runs from each iteration of a loop into the next.
//!
//! It runs the loop's usual path on a core without limits, where an instruction starts as soon as
//! its operands are ready. The chain is the path behind the result that falls back fastest.
//! Whatever is not known breaks a chain or counts as quick, so its cycles are a lower bound.

use std::collections::BTreeMap;

use super::counts::Counted;
use super::processor::Core;
use crate::estimate::loops::Loop;
use crate::profile::Flow;
use crate::profile::operation::{Location, Operation};
use crate::recording::processor::Class;
use crate::recording::registers::Registers;

/// An instruction is on the usual path if it runs in this share of the iterations, is ignored
/// below the second, and is in an inner loop above the third.
const USUAL: f64 = 0.9;
const RARE: f64 = 0.02;
const REPEATED: f64 = 1.5;
const MOST_INSTRUCTIONS: usize = 1000;
/// The links are taken from the middle half of so many iterations. A chain may take several to
/// come round, and twelve is a multiple of the likely numbers.
const ITERATIONS: usize = 24;
/// Another chain that is this nearly as long may be the one that sets the pace.
const RIVAL: f64 = 0.85;

pub(crate) struct Chain {
    /// Each link's cycles in an iteration, by its position in the function.
    pub links: BTreeMap<usize, f64>,
    /// The part of them that is from an address to its value.
    pub load_cycles: f64,
    pub has_rival: bool,
}

/// Values are the bits of [`Registers`], and after them the fixed places that the loop stores to.
struct Step {
    index: usize,
    /// Each value with the cycles from it to the result, and the part of those that is a load.
    inputs: Vec<(usize, f64, f64)>,
    outputs: Vec<usize>,
}

/// One execution of a step.
#[derive(Clone, Copy, Default)]
struct Node {
    ready: f64,
    /// The node that it waited for, and the cycles as in [`Step::inputs`].
    after: Option<(usize, f64, f64)>,
}

impl Chain {
    /// `None` for a loop with calls or loops on its usual path, and where there is no chain.
    pub(crate) fn longest(shape: &Loop, counted: &Counted, core: &Core) -> Option<Chain> {
        let mut steps = steps(shape, counted, core)?;
        let mut chain = Chain::among(&steps)?;
        let links = steps
            .iter_mut()
            .filter(|it| chain.links.contains_key(&it.index));
        links.for_each(|it| it.inputs.clear());
        let rival = Chain::among(&steps).map_or(0.0, |it| it.cycles());
        chain.has_rival = rival >= RIVAL * chain.cycles();
        Some(chain)
    }

    pub(crate) fn cycles(&self) -> f64 {
        self.links.values().sum()
    }

    fn among(steps: &[Step]) -> Option<Chain> {
        let (mut nodes, mut producers) = (Vec::<Node>::new(), BTreeMap::new());
        for step in steps.iter().cycle().take(ITERATIONS * steps.len()) {
            let inputs = step.inputs.iter().filter_map(|&(value, cycles, load)| {
                let producer: usize = *producers.get(&value)?;
                let after = Some((producer, cycles, load));
                let ready = nodes[producer].ready + cycles;
                Some((Node { ready, after }, producer))
            });
            // Of two that are ready together, the earlier one held up retirement.
            let last = inputs.max_by(|a, b| a.0.ready.total_cmp(&b.0.ready).then(b.1.cmp(&a.1)));
            producers.extend(step.outputs.iter().map(|&it| (it, nodes.len())));
            nodes.push(last.map(|it| it.0).unwrap_or_default());
        }
        let half = nodes.len() / 2;
        let lag = |at: usize| nodes[at].ready - nodes[at - half].ready;
        let latest = (nodes.len() - steps.len()..nodes.len()).rev();
        let mut at = latest.max_by(|&a, &b| lag(a).total_cmp(&lag(b)))?;
        let (mut links, mut load_cycles) = (BTreeMap::new(), 0.0);
        while let Some((producer, cycles, load)) = nodes[at].after {
            if (half / 2..half + half / 2).contains(&at) {
                *links.entry(steps[at % steps.len()].index).or_default() += cycles;
                load_cycles += load;
            }
            at = producer;
        }
        let iterations = (ITERATIONS / 2) as f64;
        links.values_mut().for_each(|it| *it /= iterations);
        let chain = Chain {
            links,
            load_cycles: load_cycles / iterations,
            has_rival: false,
        };
        (chain.cycles() > 0.0).then_some(chain)
    }
}

fn steps(shape: &Loop, counted: &Counted, core: &Core) -> Option<Vec<Step>> {
    let (function, iterations) = (counted.function, counted.executions(shape.header));
    let mut path = Vec::<(usize, Operation, bool)>::new();
    for index in shape.in_order() {
        let share = counted.executions(index) / iterations;
        if share >= RARE {
            let calls = matches!(function.instructions[index].flow, Flow::Call(_));
            (!calls && share <= REPEATED && path.len() < MOST_INSTRUCTIONS).then_some(())?;
            path.push((index, function.operation(index)?, share >= USUAL));
        }
    }
    let written = path.iter().fold(0, |all, it| all | it.1.writes);
    let stores = path
        .iter()
        .filter_map(|it| it.1.access.filter(|it| it.stores));
    let fixed = stores
        .map(|it| it.location)
        .filter(|it| it.registers() & written == 0);
    let fixed = Vec::from_iter(fixed);
    let value_at = |location: Location| {
        let position = fixed.iter().position(|&it| it == location)?;
        Some(Registers::BITS as usize + position)
    };
    let step = |&(index, operation, is_usual): &(usize, Operation, bool)| {
        let own = core.latency(operation.class);
        let mut inputs = Vec::from_iter(bits(operation.reads).map(|it| (it, own, 0.0)));
        if let Some(location) = operation.load() {
            let load = core.latency(location.class());
            inputs.extend(bits(location.registers()).map(|it| (it, own + load, load)));
            let reload = match operation.uses_vectors() {
                true => core.latency(Class::VectorReload),
                false => core.latency(Class::Reload),
            };
            inputs.extend(value_at(location).map(|it| (it, own + reload, 0.0)));
        }
        let stored = operation.access.filter(|it| it.stores);
        let stored = stored.and_then(|it| value_at(it.location));
        let mut outputs = Vec::from_iter(bits(operation.writes).chain(stored));
        // What runs only sometimes adds nothing to a chain, and ends those that it overwrites.
        if !is_usual {
            outputs.retain(|&value| inputs.iter().all(|it| it.0 != value));
            inputs.clear();
        }
        Step {
            index,
            inputs,
            outputs,
        }
    };
    Some(path.iter().map(step).collect())
}

fn bits(registers: Registers) -> impl Iterator<Item = usize> {
    (0..Registers::BITS as usize).filter(move |bit| registers >> bit & 1 == 1)
}
