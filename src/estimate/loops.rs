//! Finds a function's natural loops from its flow graph.
//!
//! A loop is a header that dominates some of its predecessors, with all that reaches those
//! without passing the header. Dominators follow Cooper, Harvey and Kennedy, *A Simple, Fast
//! Dominance Algorithm*. An indirect jump whose targets are unknown is taken to reach every block
//! that nothing else reaches, which is what a `switch` does.

use std::ops::Range;

use crate::profile::{Flow, Function};

/// Positions are indices into [`Function::instructions`].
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
}

impl Loop {
    pub fn contains(&self, index: usize) -> bool {
        let after = self.body.partition_point(|block| block.end <= index);
        self.body
            .get(after)
            .is_some_and(|block| block.contains(&index))
    }
}

pub fn find(function: &Function) -> Vec<Loop> {
    let graph = Graph::of(function);
    let dominators = Dominators::of(&graph);
    let mut depths = vec![0; graph.blocks.len()];
    let mut loops = Vec::new();
    // In this order a loop comes before the loops inside it.
    for &header in dominators
        .order
        .iter()
        .filter(|&&node| node < graph.blocks.len())
    {
        let predecessors = graph.predecessors[header].iter().copied();
        let (latches, outside): (Vec<_>, Vec<_>) = predecessors
            .filter(|&node| dominators.reaches(node))
            .partition(|&node| dominators.dominates(header, node));
        if latches.is_empty() {
            continue;
        }
        let body = graph.reaching(&latches, header, &dominators);
        body.iter().for_each(|&block| depths[block] += 1);
        let last = |&node: &usize| Some(graph.blocks.get(node)?.end - 1);
        loops.push(Loop {
            header: graph.blocks[header].start,
            body: body
                .iter()
                .map(|&block| graph.blocks[block].clone())
                .collect(),
            latches: latches.iter().filter_map(last).collect(),
            entrances: outside.iter().map(last).collect(),
            depth: depths[header],
        });
    }
    loops
}

/// The nodes are the basic blocks, then one for indirect jumps, then the root.
struct Graph {
    blocks: Vec<Range<usize>>,
    successors: Vec<Vec<usize>>,
    predecessors: Vec<Vec<usize>>,
}

impl Graph {
    fn of(function: &Function) -> Self {
        let blocks = blocks(function);
        let (dispatch, root) = (blocks.len(), blocks.len() + 1);
        let mut graph = Graph {
            blocks: blocks.clone(),
            successors: vec![Vec::new(); root + 1],
            predecessors: vec![Vec::new(); root + 1],
        };
        let block_of = |index: usize| blocks.partition_point(|block| block.end <= index);
        for (node, block) in blocks.iter().enumerate() {
            let last = block.end - 1;
            for next in successors(function, last) {
                graph.link(node, block_of(next));
            }
            if function.instructions[last].flow == Flow::IndirectJump(Vec::new()) {
                graph.link(node, dispatch);
            }
        }
        for entry in entries(function) {
            graph.link(root, block_of(entry));
        }
        // Without an indirect jump, such blocks are padding or exception handlers.
        if !graph.predecessors[dispatch].is_empty() {
            for (node, block) in blocks.iter().enumerate() {
                if graph.predecessors[node].is_empty() && !is_padding(function, block) {
                    graph.link(dispatch, node);
                }
            }
        }
        graph
    }

    fn link(&mut self, from: usize, to: usize) {
        if self.successors[from].last() != Some(&to) {
            self.successors[from].push(to);
            self.predecessors[to].push(from);
        }
    }

    /// The header, and the blocks from which a latch is reached without passing it, sorted.
    fn reaching(&self, latches: &[usize], header: usize, dominators: &Dominators) -> Vec<usize> {
        let mut body = std::collections::BTreeSet::from([header]);
        let mut pending = latches.to_vec();
        while let Some(node) = pending.pop() {
            if dominators.reaches(node) && body.insert(node) {
                pending.extend(&self.predecessors[node]);
            }
        }
        body.into_iter()
            .filter(|&node| node < self.blocks.len())
            .collect()
    }
}

/// Where callers arrive: the function's entry, and the subroutines that a kernel holds.
fn entries(function: &Function) -> impl Iterator<Item = usize> {
    let callees = function.instructions.iter().filter_map(|it| match it.flow {
        Flow::Call(target) => target,
        _ => None,
    });
    let first = (!function.instructions.is_empty()).then_some(0);
    let own = function.index_of(function.entry).or(first);
    own.into_iter()
        .chain(callees.filter_map(|address| function.index_of(address)))
}

fn successors(function: &Function, index: usize) -> Vec<usize> {
    let next = Some(index + 1).filter(|&next| next < function.instructions.len());
    let at = |&target| function.index_of(target);
    match &function.instructions[index].flow {
        Flow::Next | Flow::Call(_) | Flow::MaybeLeave => next.into_iter().collect(),
        Flow::Jump(target) => at(target).into_iter().collect(),
        Flow::Branch(target) => at(target).into_iter().chain(next).collect(),
        Flow::IndirectJump(targets) => targets.iter().filter_map(at).collect(),
        Flow::Leave => Vec::new(),
    }
}

/// Alignment in front of a jump's target, which falls into it but never runs.
fn is_padding(function: &Function, block: &Range<usize>) -> bool {
    let is_nop = |text: &str| text.contains("nop") || text.starts_with("xchg ax");
    let mut instructions = function.instructions[block.clone()].iter();
    instructions.all(|instruction| function.text(instruction).is_some_and(is_nop))
}

fn blocks(function: &Function) -> Vec<Range<usize>> {
    let length = function.instructions.len();
    let mut bounds = vec![0, length];
    bounds.extend(entries(function));
    for (index, instruction) in function.instructions.iter().enumerate() {
        if !matches!(instruction.flow, Flow::Next | Flow::Call(_)) {
            bounds.push(index + 1);
            bounds.extend(successors(function, index));
        }
    }
    bounds.sort_unstable();
    bounds.dedup();
    bounds.windows(2).map(|pair| pair[0]..pair[1]).collect()
}

struct Dominators {
    /// The nodes that the root reaches, in reverse postorder.
    order: Vec<usize>,
    /// Each node's position in `order`.
    rank: Vec<Option<usize>>,
    /// By rank, the rank of the immediate dominator.
    parent: Vec<usize>,
}

impl Dominators {
    fn of(graph: &Graph) -> Self {
        let order = reverse_postorder(&graph.successors);
        let mut rank = vec![None; graph.successors.len()];
        for (position, &node) in order.iter().enumerate() {
            rank[node] = Some(position);
        }
        const UNKNOWN: usize = usize::MAX;
        let mut parent = vec![UNKNOWN; order.len()];
        parent[0] = 0;
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for (position, &node) in order.iter().enumerate().skip(1) {
                let ranks = graph.predecessors[node]
                    .iter()
                    .filter_map(|&from| rank[from]);
                let known = ranks.filter(|&from| parent[from] != UNKNOWN);
                let common = known.reduce(|mut a, mut b| {
                    while a != b {
                        (a, b) = (a.min(b), parent[a.max(b)]);
                    }
                    a
                });
                let common = common.unwrap_or(0);
                changed |= std::mem::replace(&mut parent[position], common) != common;
            }
        }
        Dominators {
            order,
            rank,
            parent,
        }
    }

    fn reaches(&self, node: usize) -> bool {
        self.rank[node].is_some()
    }

    fn dominates(&self, above: usize, below: usize) -> bool {
        let (Some(above), Some(mut below)) = (self.rank[above], self.rank[below]) else {
            return false;
        };
        while below > above {
            below = self.parent[below];
        }
        below == above
    }
}

fn reverse_postorder(successors: &[Vec<usize>]) -> Vec<usize> {
    let root = successors.len() - 1;
    let mut seen = vec![false; successors.len()];
    let mut order = Vec::new();
    let mut path = vec![(root, successors[root].iter())];
    while let Some((node, rest)) = path.last_mut() {
        match rest.find(|&&next| !std::mem::replace(&mut seen[next], true)) {
            Some(&next) => path.push((next, successors[next].iter())),
            None => {
                order.push(*node);
                path.pop();
            }
        }
    }
    order.reverse();
    order
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::{CodeKind, Detail, Device, Instruction, Module};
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
        let instruction = |(address, flow): (u64, &Flow)| Instruction {
            address: Address(address),
            length: 1,
            frame: None,
            column: 0,
            flow: flow.clone(),
            detail: Detail::X86(Default::default()),
        };
        let function = Function {
            device: Device::Cpu,
            kind: CodeKind::Compiled,
            module: Module {
                name: "".into(),
                path: None,
                key: "".into(),
                architecture: "".into(),
            },
            name: None,
            symbol: None,
            entry: Address(0),
            instructions: (0..).zip(flows).map(instruction).collect(),
            disassembly: Default::default(),
            frames: Vec::new(),
        };
        let describe = |it: Loop| (it.header, it.depth, it.body.into_iter().flatten().collect());
        find(&function).into_iter().map(describe).collect()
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
        let switch = Flow::IndirectJump(Vec::new());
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
