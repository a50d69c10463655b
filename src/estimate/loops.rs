//! Finds a function's natural loops from its flow graph.
//!
//! A loop is a header that dominates some of its predecessors, with all that reaches those
//! without passing the header. An indirect jump whose targets are unknown is taken to reach every
//! block that nothing else reaches, which is what a `switch` does.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Range;

use petgraph::Direction::Incoming;
use petgraph::algo::dominators;
use petgraph::graph::{DiGraph, NodeIndex, node_index};
use petgraph::visit::{DfsPostOrder, Walker};

use crate::profile::Flow;
use crate::profile::flow::FlowGraph;

/// Positions are indices into the function's instructions.
#[derive(Debug, PartialEq)]
pub struct Loop {
    pub header: usize,
    /// Sorted, with inner loops included.
    pub body: Vec<Range<usize>>,
    /// The instructions that lead back to the header.
    pub latches: Vec<usize>,
    /// The instructions that lead to the header from outside. `None` when a caller or an indirect
    /// jump does too.
    pub entrances: Option<Vec<usize>>,
    /// 1 for a loop that is in no other.
    pub depth: u32,
    /// Positions in `body`, with each block before those that it leads to in the same iteration.
    order: Vec<usize>,
}

impl Loop {
    /// Its instructions, in an order in which an iteration can run them.
    pub(crate) fn in_order(&self) -> impl Iterator<Item = usize> {
        self.order.iter().flat_map(|&it| self.body[it].clone())
    }

    pub(crate) fn contains(&self, index: usize) -> bool {
        let after = self.body.partition_point(|block| block.end <= index);
        self.body
            .get(after)
            .is_some_and(|block| block.contains(&index))
    }
}

pub fn find(flow: &FlowGraph) -> Vec<Loop> {
    let blocks = flow.blocks();
    let (graph, root) = block_graph(flow, &blocks);
    let dominators = dominators::simple_fast(&graph, root);
    let order = Vec::from_iter(DfsPostOrder::new(&graph, root).iter(&graph));
    let mut ranks = vec![None; graph.node_count()];
    for (rank, node) in order.iter().enumerate() {
        ranks[node.index()] = Some(rank);
    }
    let predecessors = |node| {
        let all = graph.neighbors_directed(node, Incoming);
        all.filter(|it| ranks[it.index()].is_some())
    };
    let block = |node: &NodeIndex| blocks.get(node.index()).cloned();
    let last = |node: &NodeIndex| Some(block(node)?.end - 1);
    let (mut loops, mut depths) = (Vec::new(), vec![0; graph.node_count()]);
    // In this order a loop comes before the loops inside it, and after all that dominates it.
    for &header in order.iter().rev().filter(|it| it.index() < blocks.len()) {
        let is_latch = |&node: &NodeIndex| {
            let above = dominators.dominators(node).into_iter().flatten();
            let mut later = above.take_while(|it| ranks[it.index()] <= ranks[header.index()]);
            later.any(|it| it == header)
        };
        let (latches, outside): (BTreeSet<_>, BTreeSet<_>) =
            predecessors(header).partition(is_latch);
        if latches.is_empty() {
            continue;
        }
        let (mut body, mut pending) = (BTreeSet::from([header]), Vec::from_iter(latches.clone()));
        while let Some(node) = pending.pop() {
            if body.insert(node) {
                pending.extend(predecessors(node));
            }
        }
        body.iter().for_each(|node| depths[node.index()] += 1);
        let nodes = Vec::from_iter(body.iter().filter(|it| it.index() < blocks.len()));
        let mut order = Vec::from_iter(0..nodes.len());
        order.sort_by_key(|&it| Reverse(ranks[nodes[it].index()]));
        loops.push(Loop {
            order,
            header: blocks[header.index()].start,
            body: body.iter().filter_map(block).collect(),
            latches: latches.iter().filter_map(last).collect(),
            entrances: outside.iter().map(last).collect(),
            depth: depths[header.index()],
        });
    }
    loops
}

/// The nodes are the blocks, then one for indirect jumps, then the root, which is also returned.
fn block_graph(flow: &FlowGraph, blocks: &[Range<usize>]) -> (DiGraph<(), ()>, NodeIndex) {
    let (dispatch, root) = (node_index(blocks.len()), node_index(blocks.len() + 1));
    let node_of = |index| node_index(blocks.partition_point(|block| block.end <= index));
    let mut graph = DiGraph::from_edges(flow.entries().map(|entry| (root, node_of(entry))));
    while graph.node_count() <= root.index() {
        graph.add_node(());
    }
    for last in blocks.iter().map(|block| block.end - 1) {
        let dispatches = matches!(&flow.code[last].flow, Flow::IndirectJump(to) if to.is_empty());
        let next = flow
            .steps(last)
            .map(node_of)
            .chain(dispatches.then_some(dispatch));
        graph.extend_with_edges(next.map(|next| (node_of(last), next)));
    }
    // Without an indirect jump these stay out of reach, as exception handlers do.
    let unreached = Vec::from_iter(graph.externals(Incoming).filter(|&it| it < dispatch));
    graph.extend_with_edges(unreached.into_iter().map(|node| (dispatch, node)));
    (graph, root)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::{Detail, Instruction};
    use crate::units::Address;
    use Flow::{Leave, Next};

    fn jump(to: u64) -> Flow {
        Flow::Jump(Address(to))
    }

    fn branch(to: u64) -> Flow {
        Flow::Branch(Address(to))
    }

    /// Each loop's header, depth and instructions, in code whose instructions have one byte each.
    fn loops_of(flows: &[Flow]) -> Vec<(usize, u32, Vec<usize>)> {
        let detail = Detail::X86(Default::default());
        let instruction = |(at, flow): (u64, &Flow)| Instruction::new(at, 1, flow.clone(), detail);
        let flow = FlowGraph::new(Vec::from_iter((0..).zip(flows).map(instruction)));
        let describe = |it: Loop| (it.header, it.depth, it.body.into_iter().flatten().collect());
        find(&flow).into_iter().map(describe).collect()
    }

    #[test]
    fn loops_nest() {
        assert_eq!(
            loops_of(&[Next, Next, Next, branch(2), branch(1), Leave]),
            [(1, 1, vec![1, 2, 3, 4]), (2, 2, vec![2, 3])]
        );
    }

    #[test]
    fn a_loop_entered_at_its_test_is_headed_by_it() {
        assert_eq!(
            loops_of(&[jump(2), Next, branch(1), Leave]),
            [(2, 1, vec![1, 2])]
        );
    }

    #[test]
    fn a_jump_backwards_need_not_be_a_loop() {
        assert_eq!(loops_of(&[branch(2), Leave, Next, jump(1)]), []);
    }

    #[test]
    fn the_cases_of_a_switch_belong_to_its_loop() {
        let switch = Flow::IndirectJump(Default::default());
        assert_eq!(
            loops_of(&[Next, switch, jump(1), jump(1), Leave]),
            [(1, 1, vec![1, 2, 3])]
        );
    }

    #[test]
    fn a_kernels_subroutine_has_loops_too() {
        let call = Flow::Call(Some(Address(2)));
        assert_eq!(
            loops_of(&[call, Leave, Next, branch(2), Leave]),
            [(2, 1, vec![2, 3])]
        );
    }
}
