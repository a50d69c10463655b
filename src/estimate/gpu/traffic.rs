//! What a kernel's flow graph says of how often its edges and instructions ran.

use petgraph::Direction::{Incoming, Outgoing};

use crate::profile::flow::FlowGraph;
use crate::profile::sass::Op;

/// By instruction, whether a warp that enters at the first can come to it only once.
pub(crate) fn runs_at_most_once(graph: &FlowGraph) -> Vec<bool> {
    // Only a backward edge closes a cycle, and the cycle lies within the span of such edges.
    let mut spans = vec![0_isize; graph.code.len() + 1];
    for edge in graph.edges() {
        if let Some(to) = edge.to.filter(|&to| to <= edge.from) {
            spans[to] += 1;
            spans[edge.from + 1] -= 1;
        }
    }
    let is_lost = |index| graph.is_indirect(index) && graph.outgoing(index).next().is_none();
    let (is_known, mut open) = (!(0..graph.code.len()).any(is_lost), 0);
    let once = |index: usize| {
        open += spans[index];
        is_known && open == 0 && !matches!(graph.op(index), Op::Undecoded | Op::Converge)
    };
    (0..graph.code.len()).map(once).collect()
}

/// How often each edge was taken, from what enters and leaves each instruction. A warp that
/// diverges leaves a branch twice, which `departures` allows for. `None` is an edge that
/// these sums leave open.
pub(crate) fn solve(graph: &FlowGraph, executions: &[f64], departures: &[f64]) -> Vec<Option<f64>> {
    let mut traffic = vec![None; graph.edges().len()];
    let mut pending: Vec<_> = (0..graph.code.len()).rev().collect();
    // Arrivals are the weaker evidence, since warps that converge arrive twice and run once.
    let sides = [(Outgoing, departures), (Incoming, executions)];
    for usable in [&sides[..1], &sides[..]] {
        while let Some(index) = pending.pop() {
            for &(side, totals) in usable {
                let edges = graph.edges_at(index, side);
                let mut open = edges.clone().filter(|edge| traffic[edge.id].is_none());
                if let (Some(edge), None) = (open.next(), open.next()) {
                    let known: f64 = edges.filter_map(|edge| traffic[edge.id]).sum();
                    let most = executions[edge.from];
                    traffic[edge.id] = Some((totals[index] - known).min(most).max(0.0));
                    pending.extend(edge.to.into_iter().chain([edge.from]));
                }
            }
        }
        pending.extend(0..graph.code.len());
        pending.sort_by_cached_key(|&index| std::cmp::Reverse(graph.incoming(index).count()));
    }
    traffic
}
