//! A call tree, pruned to what a flame graph can show.

use std::collections::HashMap;

use indexmap::IndexSet;
use serde::Serialize;

use super::data::{FunctionIndex, SHORT_NAME};
use crate::estimate::Analysis;
use crate::estimate::cpu::Stack;
use crate::views::export::call_tree::CallTree;
use crate::views::gpu_summary;

/// The narrowest frames beyond this many are left out. Their time stays in their callers.
const MAX_FRAMES: usize = 30_000;

#[derive(Default, Serialize)]
pub(crate) struct Flame {
    names: Vec<String>,
    /// Each node's parent, name, time and function.
    nodes: Vec<(usize, usize, f32, Option<usize>)>,
}

impl Flame {
    pub(crate) fn new(analysis: &Analysis, stacks: Vec<Stack>, index: &FunctionIndex) -> Self {
        let tree = CallTree::new(analysis.profile, stacks);
        // The sort is stable and no child outweighs its parent, so parents still come first.
        let mut order: Vec<usize> = (0..tree.nodes.len()).collect();
        order.sort_by(|&a, &b| tree.nodes[b].time_ns.total_cmp(&tree.nodes[a].time_ns));
        order.truncate(MAX_FRAMES);
        let kept: HashMap<usize, usize> = order.iter().copied().zip(0..).collect();

        let (mut flame, mut names) = (Flame::default(), IndexSet::new());
        for node in order.into_iter().map(|index| &tree.nodes[index]) {
            let kernel = node
                .function
                .filter(|_| tree.nodes[node.parent].function.is_none());
            let variant = kernel.and_then(|id| analysis.gpu.variant(id));
            let (name, is_new) = names.insert_full((&node.name, variant.and(kernel)));
            let text = is_new.then(|| gpu_summary::name(&node.name, variant, SHORT_NAME));
            flame.names.extend(text);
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
