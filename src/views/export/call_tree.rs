//! Stacks merged into a tree, with inlined calls as levels of their own: a flame graph's data.

use std::borrow::Cow;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::stacks::{is_launch, levels};
use crate::estimate::cpu::{Frame, Stack};
use crate::profile::{FunctionId, Profile};

/// Parents come before their children, and the first node is the root.
pub(crate) struct CallTree<'p> {
    pub nodes: Vec<Node<'p>>,
}

pub(crate) struct Node<'p> {
    pub parent: usize,
    /// The function that holds its code. `None` for the root, and where it is not machine code.
    pub function: Option<FunctionId>,
    pub module: Arc<str>,
    pub name: Cow<'p, str>,
    /// With that of its descendants.
    pub time_ns: f64,
}

impl<'p> CallTree<'p> {
    pub(crate) fn new(profile: &'p Profile, stacks: Vec<Stack>) -> Self {
        let node = |parent, function, module, name| Node {
            parent,
            function,
            module,
            name,
            time_ns: 0.0,
        };
        let mut nodes = vec![node(0, None, "".into(), "all".into())];
        let mut children = FxHashMap::default();
        let mut child = |parent: usize, frame: Frame<'p>| {
            let key = (
                parent,
                frame.function,
                frame.module.clone(),
                frame.name.clone(),
            );
            *children.entry(key).or_insert_with(|| {
                nodes.push(node(parent, frame.function, frame.module, frame.name));
                nodes.len() - 1
            })
        };
        // Remembers where a frame leads from a node, so that what was inlined there is looked up once.
        let mut paths = FxHashMap::default();
        let mut leaves = Vec::new();
        for stack in stacks {
            if let Some(time_ns) = stack.time_ns.filter(|&time| time > 0.0) {
                let (frames, is_launch) = (stack.nested(profile), is_launch(profile, &stack));
                let leaf = frames.into_iter().rfold(0, |parent, frame| {
                    *paths
                        .entry((parent, frame))
                        .or_insert_with_key(|(_, frame)| {
                            levels(profile, frame, is_launch)
                                .into_iter()
                                .fold(parent, &mut child)
                        })
                });
                leaves.push((leaf, time_ns));
            }
        }
        for (leaf, time_ns) in leaves {
            nodes[leaf].time_ns += time_ns;
        }
        for index in (1..nodes.len()).rev() {
            let (parent, time_ns) = (nodes[index].parent, nodes[index].time_ns);
            nodes[parent].time_ns += time_ns;
        }
        CallTree { nodes }
    }
}
