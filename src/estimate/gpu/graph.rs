//! A function's flow graph, instruction by instruction, and how often each edge was taken.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::profile::sass::{INSTRUCTION_BYTES, Op, Sass};
use crate::profile::{Detail, Flow, Function, Instruction};
use crate::units::Address;

/// The returns of a function are joined to their calls by at most this many edges for each
/// instruction. Real code has fewer than one.
const MOST_RETURN_EDGES: usize = 8;

pub struct Node {
    pub address: Address,
    pub sass: Sass,
    /// Whether it can send control anywhere but to the next instruction.
    pub transfers: bool,
    /// Whether its target is in a register.
    pub is_indirect: bool,
    /// Indices into [`Graph::edges`].
    pub incoming: Vec<usize>,
    pub outgoing: Vec<usize>,
}

#[derive(Clone, Copy)]
pub struct Edge {
    pub from: usize,
    /// `None` leaves the function.
    pub to: Option<usize>,
    /// False for falling through.
    pub taken: bool,
}

/// Calls lead into the subroutines that a kernel holds, and their returns lead back.
pub struct Graph {
    pub nodes: Vec<Node>,
    pub edges: Vec<Edge>,
}

impl Graph {
    /// An address that was `observed` and is no known instruction gets a node without edges.
    pub fn new(function: Option<&Function>, observed: impl Iterator<Item = Address>) -> Self {
        let code = function.map_or(&[][..], |function| &function.instructions);
        let addresses: BTreeSet<_> = code.iter().map(|it| it.address).chain(observed).collect();
        let node = |address| {
            let instruction = function.and_then(|function| function.instruction(address));
            Node {
                address,
                sass: instruction.map_or_else(Sass::default, sass),
                transfers: instruction.is_some_and(|it| it.flow != Flow::Next),
                is_indirect: instruction.is_some_and(|it| {
                    matches!(it.flow, Flow::Call(None) | Flow::IndirectJump(_))
                        || sass(it).op == Op::Return
                }),
                incoming: Vec::new(),
                outgoing: Vec::new(),
            }
        };
        let mut graph = Graph {
            nodes: addresses.into_iter().map(node).collect(),
            edges: Vec::new(),
        };
        let mut calls: Vec<_> = code
            .iter()
            .filter_map(|it| match it.flow {
                Flow::Call(target) => Some((target?, it.end())),
                _ => None,
            })
            .collect();
        calls.sort_unstable();
        for instruction in code.iter().filter(|it| sass(it).op != Op::Undecoded) {
            let has_room = graph.edges.len() < MOST_RETURN_EDGES * code.len();
            graph.link(instruction, if has_room { &calls } else { &[] });
        }
        graph
    }

    /// `calls` holds each call's target and return address, sorted.
    fn link(&mut self, instruction: &Instruction, calls: &[(Address, Address)]) {
        let (mut targets, falls_through) = match &instruction.flow {
            Flow::Next | Flow::Call(None) => (vec![], true),
            Flow::Jump(target) | Flow::Call(Some(target)) => (vec![Some(*target)], false),
            Flow::Branch(target) => (vec![Some(*target)], true),
            Flow::IndirectJump(targets) => (targets.iter().copied().map(Some).collect(), false),
            Flow::Leave => (vec![None], false),
            Flow::MaybeLeave => (vec![None], true),
        };
        let earlier = &calls[..calls.partition_point(|call| call.0 <= instruction.address)];
        if let (Op::Return, Some(&(routine, _))) = (sass(instruction).op, earlier.last()) {
            let callers = earlier.iter().rev().take_while(|call| call.0 == routine);
            targets = callers.map(|call| Some(call.1)).collect();
        }
        let Some(from) = self.index_of(instruction.address) else {
            return;
        };
        let next = falls_through.then_some((Some(instruction.end()), false));
        for (target, taken) in targets.into_iter().map(|target| (target, true)).chain(next) {
            let to = target.and_then(|target| self.index_of(target));
            self.nodes[from].outgoing.push(self.edges.len());
            if let Some(to) = to {
                self.nodes[to].incoming.push(self.edges.len());
            }
            self.edges.push(Edge { from, to, taken });
        }
    }

    pub fn index_of(&self, address: Address) -> Option<usize> {
        self.nodes
            .binary_search_by_key(&address, |node| node.address)
            .ok()
    }

    pub fn op(&self, index: usize) -> Op {
        self.nodes[index].sass.op
    }

    /// The instruction just before this one in memory.
    pub fn before(&self, index: usize) -> Option<usize> {
        let before = index.checked_sub(1)?;
        let distance = self.nodes[index].address.0 - self.nodes[before].address.0;
        (distance == u64::from(INSTRUCTION_BYTES)).then_some(before)
    }

    /// The basic blocks. Code whose flow is not known has one for each instruction. So has a point
    /// of reconvergence, which each part of a diverged warp runs.
    pub fn blocks(&self) -> Vec<Range<usize>> {
        let continues = |&index: &usize| match self.nodes[index].incoming[..] {
            [edge] => {
                let from = self.edges[edge].from;
                !self.nodes[from].transfers && self.op(from) != Op::Converge
            }
            _ => false,
        };
        let starts = (0..self.nodes.len()).filter(|index| !continues(index));
        let bounds: Vec<_> = starts.chain([self.nodes.len()]).collect();
        bounds.windows(2).map(|pair| pair[0]..pair[1]).collect()
    }

    /// By instruction, whether a warp that enters at the first can come to it only once.
    pub fn runs_at_most_once(&self) -> Vec<bool> {
        // Only a backward edge closes a cycle, and the cycle lies within the span of such edges.
        let mut spans = vec![0_isize; self.nodes.len() + 1];
        for edge in &self.edges {
            if let Some(to) = edge.to.filter(|&to| to <= edge.from) {
                spans[to] += 1;
                spans[edge.from + 1] -= 1;
            }
        }
        let is_lost = |node: &Node| node.is_indirect && node.outgoing.is_empty();
        let is_known = !self.nodes.iter().any(is_lost);
        let mut open = 0;
        let once = |(node, change): (&Node, isize)| {
            open += change;
            is_known && open == 0 && !matches!(node.sass.op, Op::Undecoded | Op::Converge)
        };
        self.nodes.iter().zip(spans).map(once).collect()
    }

    /// How often each edge was taken, from what enters and leaves each instruction. A warp that
    /// diverges leaves a branch twice, which `departures` allows for. `None` is an edge that
    /// these sums leave open.
    pub fn traffic(&self, executions: &[f64], departures: &[f64]) -> Vec<Option<f64>> {
        let mut traffic = vec![None; self.edges.len()];
        let mut pending: Vec<_> = (0..self.nodes.len()).rev().collect();
        // Arrivals are the weaker evidence, since warps that converge arrive twice and run once.
        let sides = [(false, departures), (true, executions)];
        for usable in [&sides[..1], &sides[..]] {
            while let Some(index) = pending.pop() {
                for &(arriving, totals) in usable {
                    let node = &self.nodes[index];
                    let edges = if arriving {
                        &node.incoming
                    } else {
                        &node.outgoing
                    };
                    let mut open = edges.iter().filter(|&&edge| traffic[edge].is_none());
                    if let (Some(&edge), None) = (open.next(), open.next()) {
                        let known: f64 = edges.iter().filter_map(|&edge| traffic[edge]).sum();
                        let most = executions[self.edges[edge].from];
                        traffic[edge] = Some((totals[index] - known).min(most).max(0.0));
                        pending.extend(self.edges[edge].to);
                        pending.push(self.edges[edge].from);
                    }
                }
            }
            pending.extend(0..self.nodes.len());
            pending.sort_by_key(|&index| std::cmp::Reverse(self.nodes[index].incoming.len()));
        }
        traffic
    }
}

fn sass(instruction: &Instruction) -> Sass {
    match instruction.detail {
        Detail::Sass(sass) => sass,
        Detail::X86(_) => Sass::default(),
    }
}
