//! The one flow graph: which instruction can run after which, on either device.
//!
//! | | x86 | SASS |
//! |---|---|---|
//! | A call | Goes on to the next instruction, in the same block | Leads into the subroutine that the kernel holds, whose returns lead back |
//! | Has no edges | Padding that nothing leads to | Code whose encoding is not known |
//! | Also ends a block | | A point of reconvergence, which each part of a diverged warp runs |

use std::borrow::Cow;
use std::ops::Range;

use petgraph::Direction::{self, Incoming, Outgoing};
use petgraph::graph::{DiGraph, node_index};
use petgraph::visit::EdgeRef;

use super::sass::{Op, Sass};
use super::x86::{Role, X86};
use super::{Detail, Flow, Instruction};
use crate::units::Address;

/// The returns of a function are joined to their calls by at most this many edges for each
/// instruction. Real code has fewer than one.
const MOST_RETURN_EDGES: usize = 8;

/// Positions are indices into `code`.
pub(crate) struct FlowGraph<'c> {
    pub code: Cow<'c, [Instruction]>,
    /// The last node is all that lies outside. An edge's weight is [`Edge::taken`].
    graph: DiGraph<(), bool>,
}

#[derive(Clone, Copy)]
pub(crate) struct Edge {
    /// Its position in [`FlowGraph::edges`].
    pub id: usize,
    pub from: usize,
    /// `None` leaves the function.
    pub to: Option<usize>,
    /// False for falling through.
    pub taken: bool,
}

impl<'c> FlowGraph<'c> {
    /// `code` is sorted by address.
    pub(crate) fn new(code: impl Into<Cow<'c, [Instruction]>>) -> Self {
        let code = code.into();
        let (length, mut calls) = (code.len(), Vec::from_iter(calls(&code)));
        calls.sort_unstable();
        let graph = DiGraph::with_capacity(length + 1, length + length / 4);
        let mut flow = FlowGraph { code, graph };
        (0..=length).for_each(|_| _ = flow.graph.add_node(()));
        // petgraph lists the latest edge first, so this puts them in the order of the code.
        for from in (0..length).rev() {
            let has_room = flow.graph.edge_count() < MOST_RETURN_EDGES * length;
            flow.link(from, if has_room { &calls } else { &[] });
        }
        for index in 1..length {
            if X86::of(&flow.code[index]).role == Role::Padding
                && flow.incoming(index).next().is_none()
                && let Some(edge) = flow.graph.first_edge(node_index(index), Outgoing)
            {
                flow.graph.remove_edge(edge);
            }
        }
        flow
    }

    fn link(&mut self, from: usize, calls: &[(Address, Address)]) {
        let instruction = &self.code[from];
        let (mut targets, falls_through) = match &instruction.flow {
            _ if instruction.is(Op::Undecoded) => return,
            Flow::Call(Some(target)) if self.is_sass(from) => (vec![self.index_of(*target)], false),
            Flow::Next | Flow::Call(_) => (vec![], true),
            Flow::Jump(target) => (vec![self.index_of(*target)], false),
            Flow::Branch(target) => (vec![self.index_of(*target)], true),
            Flow::IndirectJump(all) => (all.iter().map(|&it| self.index_of(it)).collect(), false),
            Flow::Leave => (vec![None], false),
            Flow::MaybeLeave => (vec![None], true),
        };
        if instruction.is(Op::Return) {
            let earlier = &calls[..calls.partition_point(|call| call.0 <= instruction.address)];
            if let Some(callers) = earlier.chunk_by(|a, b| a.0 == b.0).next_back() {
                targets = callers.iter().map(|call| self.index_of(call.1)).collect();
            }
        }
        let next = falls_through.then(|| (self.after(from), false));
        let jumps = targets.into_iter().map(|to| (to, true));
        for (to, taken) in jumps.chain(next).rev() {
            let to = node_index(to.unwrap_or(self.code.len()));
            self.graph.add_edge(node_index(from), to, taken);
        }
    }

    pub(crate) fn edge(&self, id: usize) -> Edge {
        let edge = &self.graph.raw_edges()[id];
        Edge {
            id,
            from: edge.source().index(),
            to: Some(edge.target().index()).filter(|&to| to < self.code.len()),
            taken: edge.weight,
        }
    }

    pub(crate) fn edges(&self) -> impl ExactSizeIterator<Item = Edge> {
        (0..self.graph.edge_count()).map(|id| self.edge(id))
    }

    /// In the order of the code, with an instruction's jumps before its falling through.
    pub(crate) fn edges_at(
        &self,
        index: usize,
        side: Direction,
    ) -> impl Iterator<Item = Edge> + Clone {
        let edges = self.graph.edges_directed(node_index(index), side);
        edges.map(|edge| self.edge(edge.id().index()))
    }

    pub(crate) fn incoming(&self, index: usize) -> impl Iterator<Item = Edge> + Clone {
        self.edges_at(index, Incoming)
    }

    pub(crate) fn outgoing(&self, index: usize) -> impl Iterator<Item = Edge> + Clone {
        self.edges_at(index, Outgoing)
    }

    /// What can run next in the same routine, with calls stepped over.
    pub(crate) fn steps(&self, from: usize) -> impl Iterator<Item = usize> {
        let calls = matches!(self.code[from].flow, Flow::Call(_));
        let returns = self.op(from) == Op::Return;
        let edges = self.outgoing(from);
        let stays = edges.filter(move |edge| !(calls || (returns && edge.taken)));
        let next = self.after(from).filter(|_| calls);
        stays.filter_map(|edge| edge.to).chain(next)
    }

    /// Where callers arrive: the first instruction, and the subroutines that the code holds.
    pub(crate) fn entries(&self) -> impl Iterator<Item = usize> {
        let first = (!self.code.is_empty()).then_some(0);
        let called = calls(&self.code).filter_map(|call| self.index_of(call.0));
        first.into_iter().chain(called)
    }

    /// The basic blocks: stretches of instructions that run equally often.
    pub(crate) fn blocks(&self) -> Vec<Range<usize>> {
        let ends = |index: usize| match self.code[index].flow {
            Flow::Next | Flow::Call(_) if !self.is_sass(index) => false,
            Flow::Next => matches!(self.op(index), Op::Undecoded | Op::Converge),
            _ => true,
        };
        let starts = |&index: &usize| self.before(index).is_none_or(ends) || self.is_target(index);
        let starts = (0..self.code.len()).filter(starts).chain(self.entries());
        let mut bounds = Vec::from_iter(starts.chain([self.code.len()]));
        bounds.sort_unstable();
        bounds.dedup();
        bounds.windows(2).map(|pair| pair[0]..pair[1]).collect()
    }

    /// Whether anything jumps to it.
    pub(crate) fn is_target(&self, index: usize) -> bool {
        self.incoming(index).any(|edge| edge.taken)
    }

    pub(crate) fn index_of(&self, address: Address) -> Option<usize> {
        let found = self.code.binary_search_by_key(&address, |it| it.address);
        found.ok()
    }

    /// The instruction just before this one in memory.
    pub(crate) fn before(&self, index: usize) -> Option<usize> {
        index.checked_sub(1).filter(|&it| self.after(it).is_some())
    }

    fn after(&self, index: usize) -> Option<usize> {
        (self.code.get(index + 1)?.address == self.code[index].end()).then_some(index + 1)
    }

    fn is_sass(&self, index: usize) -> bool {
        matches!(self.code[index].detail, Detail::Sass(_))
    }

    pub(crate) fn sass(&self, index: usize) -> Sass {
        match self.code[index].detail {
            Detail::Sass(sass) => sass,
            Detail::X86(_) => Sass::default(),
        }
    }

    pub(crate) fn op(&self, index: usize) -> Op {
        self.sass(index).op
    }

    /// Whether it can send control anywhere but to the next instruction.
    pub(crate) fn transfers(&self, index: usize) -> bool {
        self.code[index].flow != Flow::Next
    }

    /// Whether its target is in a register.
    pub(crate) fn is_indirect(&self, index: usize) -> bool {
        let flow = &self.code[index].flow;
        matches!(flow, Flow::Call(None) | Flow::IndirectJump(_)) || self.op(index) == Op::Return
    }
}

/// Each direct call's target, and the address that it returns to.
fn calls(code: &[Instruction]) -> impl Iterator<Item = (Address, Address)> {
    code.iter().filter_map(|it| match it.flow {
        Flow::Call(target) => Some((target?, it.end())),
        _ => None,
    })
}

#[test]
fn padding_leads_on_only_if_something_leads_to_it() {
    let (nop, other) = ((Role::Padding, Flow::Next), (Role::Plain, Flow::Next));
    let leave = (Role::Return, Flow::Leave);
    let code = (0..).zip([&other, &nop, &leave, &nop, &nop, &other]);
    let flow = FlowGraph::new(Vec::from_iter(code.map(|(address, &(role, ref flow))| {
        let detail = Detail::X86(X86 {
            role,
            ..X86::default()
        });
        Instruction::new(address, 1, flow.clone(), detail)
    })));
    let arrivals = [1, 2, 3, 4, 5].map(|index| flow.incoming(index).count());
    assert_eq!(arrivals, [1, 1, 0, 0, 0]);
}
