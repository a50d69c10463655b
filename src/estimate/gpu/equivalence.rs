//! Finds the instructions that the flow graph forces to run equally often.
//!
//! With every exit joined to the entry, two edges carry the same flow exactly when every cycle
//! through one passes through the other. To find those, each edge outside a spanning tree gets a
//! random label, which is added, by exclusive or, to the tree edges on the cycle that it closes.
//! Equivalent edges then have equal labels, and others differ but for a chance of 2^-64.

use std::collections::BTreeMap;

use xxhash_rust::xxh3::xxh3_64;

use crate::profile::flow::FlowGraph;
use crate::profile::sass::Op;

/// Classes of instructions, in the order of their first members.
pub(crate) fn classes(graph: &FlowGraph) -> Vec<Vec<usize>> {
    let blocks = graph.blocks();
    let block_of = |node| blocks.partition_point(|block| block.end <= node);
    // A block is the edge from vertex 2b to 2b + 1, and the last vertex is the caller.
    let caller = 2 * blocks.len();
    let mut edges: Vec<_> = (0..blocks.len()).map(|it| (2 * it, 2 * it + 1)).collect();
    for (index, block) in blocks.iter().enumerate() {
        if index == 0 || graph.incoming(block.start).next().is_none() {
            edges.push((caller, 2 * index));
        }
        let mut targets = Vec::from_iter(graph.outgoing(block.end - 1).map(|edge| edge.to));
        targets.resize(targets.len().max(1), None);
        let vertex = |to: Option<usize>| to.map_or(caller, |to| 2 * block_of(to));
        edges.extend(targets.into_iter().map(|to| (2 * index + 1, vertex(to))));
    }
    let labels = labels(caller, &edges);
    let mut classes = BTreeMap::<_, Vec<usize>>::new();
    for (index, block) in blocks.into_iter().enumerate() {
        let stands_alone = labels[index] == 0 || graph.op(block.end - 1) == Op::Converge;
        let key = (labels[index], stands_alone.then_some(index));
        classes.entry(key).or_default().extend(block);
    }
    let mut classes: Vec<_> = classes.into_values().collect();
    classes.sort_unstable();
    classes
}

/// `root` is the highest vertex. An edge on no cycle gets 0.
fn labels(root: usize, edges: &[(usize, usize)]) -> Vec<u64> {
    let mut neighbours = vec![Vec::new(); root + 1];
    for (edge, &(a, b)) in edges.iter().enumerate() {
        neighbours[a].push((b, edge));
        neighbours[b].push((a, edge));
    }
    let mut reached = vec![false; root + 1];
    reached[root] = true;
    let (mut pending, mut tree) = (vec![root], Vec::new());
    let mut in_tree = vec![false; edges.len()];
    while let Some(parent) = pending.pop() {
        for &(child, edge) in &neighbours[parent] {
            if !std::mem::replace(&mut reached[child], true) {
                in_tree[edge] = true;
                tree.push((parent, child, edge));
                pending.push(child);
            }
        }
    }
    let (mut labels, mut sums) = (vec![0; edges.len()], vec![0; root + 1]);
    for (edge, &(a, b)) in edges.iter().enumerate().filter(|&(it, _)| !in_tree[it]) {
        labels[edge] = xxh3_64(&edge.to_le_bytes());
        sums[a] ^= labels[edge];
        sums[b] ^= labels[edge];
    }
    for (parent, child, edge) in tree.into_iter().rev() {
        labels[edge] = sums[child];
        sums[parent] ^= sums[child];
    }
    labels
}
