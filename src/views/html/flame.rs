//! A call tree, pruned to what a flame graph can show.

use std::collections::{HashMap, HashSet};

use indexmap::IndexSet;
use serde::Serialize;

use super::calls::Calls;
use super::data::SHORT_NAME;
use super::functions::FunctionIndex;
use crate::estimate::Analysis;
use crate::estimate::cpu::Stack;
use crate::views::export::call_tree::CallTree;
use crate::views::gpu_summary;

/// The narrowest frames beyond this many are left out. Their time stays in their callers.
const MAX_FRAMES: usize = 30_000;
/// So many of the hottest functions keep their widest frame, however narrow it is.
const ALWAYS_KEPT: usize = 200;

#[derive(Default, Serialize)]
pub(crate) struct Flame {
    /// Each with its node among the calls.
    names: Vec<(String, Option<usize>)>,
    is_pruned: bool,
    /// Each node's parent, name, time and function.
    nodes: Vec<(usize, usize, f32, Option<usize>)>,
}

impl Flame {
    pub(super) fn new(
        analysis: &Analysis,
        stacks: Vec<Stack>,
        index: &FunctionIndex,
        calls: &Calls,
    ) -> Self {
        let tree = CallTree::new(analysis.profile, stacks);
        // The sort is stable and no child outweighs its parent, so parents still come first.
        let mut order: Vec<usize> = (0..tree.nodes.len()).collect();
        order.sort_by(|&a, &b| tree.nodes[b].time_ns.total_cmp(&tree.nodes[a].time_ns));
        let mut wanted = HashSet::<_>::from_iter(order.iter().copied().take(MAX_FRAMES));
        let mut seen = HashSet::new();
        for mut at in order.iter().copied() {
            let function = tree.nodes[at].function.and_then(|id| index.get(id));
            if function.is_some_and(|it| it < ALWAYS_KEPT && seen.insert(it)) {
                while wanted.insert(at) {
                    at = tree.nodes[at].parent;
                }
            }
        }
        order.retain(|it| wanted.contains(it));
        let kept: HashMap<usize, usize> = order.iter().copied().zip(0..).collect();

        let (mut flame, mut names) = (Flame::default(), IndexSet::new());
        flame.is_pruned = order.len() < tree.nodes.len();
        for node in order.into_iter().map(|index| &tree.nodes[index]) {
            let kernel = node
                .function
                .filter(|_| tree.nodes[node.parent].function.is_none());
            let variant = kernel.and_then(|id| analysis.gpu.variant(id));
            let (name, is_new) = names.insert_full((&node.module, &node.name, variant.and(kernel)));
            if is_new {
                // Where it launches a kernel, an interpreted function's name ends in its line.
                let plain = node.name.rsplit_once(" (").map_or(&*node.name, |it| it.0);
                let mut both = [&*node.name, plain].into_iter();
                flame.names.push((
                    gpu_summary::name(&node.name, variant, SHORT_NAME),
                    both.find_map(|name| calls.node(&node.module, name)),
                ));
            }
            let parent = kept.get(&node.parent).copied().unwrap_or(0);
            let function = node.function.and_then(|id| index.get(id));
            flame
                .nodes
                .push((parent, name, node.time_ns as f32, function));
        }
        flame
    }

    pub(crate) fn has_frames(&self) -> bool {
        self.nodes.len() > 1
    }
}
