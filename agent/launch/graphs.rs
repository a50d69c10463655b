//! The kernels in each executable graph. A graph's launch names none of them, and the graph that
//! it was made from may be gone by then, so they are listed when it is instantiated.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::calls::{
    CU_GRAPH_NODE_TYPE_CONDITIONAL, CU_GRAPH_NODE_TYPE_GRAPH, CU_GRAPH_NODE_TYPE_KERNEL,
    CUDA_KERNEL_NODE_PARAMS_v2, KernelRequest, Target,
};
use super::kernel::{KernelLaunch, Kernels};
use crate::cupti::{self, Error, bindings};
use crate::driver::Handle;
use crate::process::lock;

bindings! {
    library DRIVER, headers ["cuda.h"];
    constants {
        CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION: u32 = 4;
        CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH: u64 = 4;
    }
    functions {
        cuGraphGetNodes(graph: Handle, nodes: *mut Handle, count: *mut usize);
        cuGraphNodeGetType(node: Handle, kind: *mut u32);
        cuGraphKernelNodeGetParams_v2(node: Handle, params: *mut CUDA_KERNEL_NODE_PARAMS_v2);
        cuGraphKernelNodeGetAttribute(node: Handle, attribute: u32, value: *mut [u32; 16]);
        cuGraphChildGraphNodeGetGraph(node: Handle, graph: *mut Handle);
        cuGraphExecGetFlags(executable: Handle, flags: *mut u64);
    }
}

/// A kernel's node, at any depth of a graph.
#[derive(Clone)]
pub struct Node {
    /// Its own handle, after those of the child graphs and conditional nodes around it.
    path: Vec<Handle>,
    pub launch: KernelLaunch,
    enabled: bool,
    /// Whether it is in the body of a conditional node, and so runs any number of times.
    pub in_body: bool,
    /// Whether kernels may launch its graph.
    pub for_device: bool,
}

/// The launches of a graph's enabled nodes.
#[derive(Clone, Default)]
pub struct Contents {
    pub kernels: Arc<[KernelLaunch]>,
    pub bodies: Arc<[KernelLaunch]>,
}

#[derive(Default)]
struct Graph {
    nodes: Vec<Node>,
    /// Set if they have been listed since the last change.
    contents: Option<Contents>,
}

#[derive(Default)]
pub struct Graphs {
    executables: Mutex<HashMap<Handle, Graph>>,
    /// The bodies of each conditional node. Only the call that adds the node tells them.
    bodies: Mutex<HashMap<Handle, Vec<Handle>>>,
}

impl Graphs {
    pub fn note_bodies(&self, node: Handle, bodies: Vec<Handle>) {
        lock(&self.bodies).insert(node, bodies);
    }

    /// Gives an executable the nodes of a graph, and returns them.
    pub fn build(&self, executable: Handle, graph: Handle, kernels: &Kernels) -> Vec<Node> {
        let (mut nodes, mut flags) = (self.nodes_of(graph, kernels), 0);
        // SAFETY: the pointer is valid for the call.
        let _ = unsafe { cuGraphExecGetFlags(executable, &mut flags) };
        for node in &mut nodes {
            node.for_device = flags & CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH != 0;
        }
        let mut executables = lock(&self.executables);
        let known = executables.entry(executable).or_default();
        let old = std::mem::replace(&mut known.nodes, nodes.clone());
        // After an update, nodes go by their first handles, and stay disabled.
        for (node, old) in known.nodes.iter_mut().zip(old) {
            (node.path, node.enabled) = (old.path, old.enabled);
        }
        known.contents = None;
        nodes
    }

    /// Gives a node another kernel, or another child graph, which has the shape of the first.
    /// Returns the nodes that changed.
    pub fn set(
        &self,
        executable: Handle,
        node: Handle,
        to: Target,
        kernels: &Kernels,
    ) -> Vec<Node> {
        let launches = match &to {
            Target::Kernel(request) => vec![launch(request, kernels)],
            Target::Graph(child) => {
                let nodes = self.nodes_of(*child, kernels).into_iter();
                nodes.map(|node| node.launch).collect()
            }
        };
        let (mut launches, mut changed) = (launches.into_iter(), Vec::new());
        self.edit(executable, node, |node| {
            if let Some(mut launch) = launches.next() {
                if let Target::Kernel(_) = to {
                    launch.cluster = node.launch.cluster;
                }
                node.launch = launch;
                changed.push(node.clone());
            }
        });
        changed
    }

    pub fn enable(&self, executable: Handle, node: Handle, enabled: bool) {
        self.edit(executable, node, |node| node.enabled = enabled);
    }

    fn edit(&self, executable: Handle, node: Handle, edit: impl FnMut(&mut Node)) {
        if let Some(graph) = lock(&self.executables).get_mut(&executable) {
            let nodes = graph.nodes.iter_mut();
            nodes.filter(|it| it.path.contains(&node)).for_each(edit);
            graph.contents = None;
        }
    }

    pub fn destroy(&self, executable: Handle) {
        lock(&self.executables).remove(&executable);
    }

    pub fn contents(&self, executable: Handle) -> Contents {
        let mut executables = lock(&self.executables);
        let Some(Graph { nodes, contents }) = executables.get_mut(&executable) else {
            return Contents::default();
        };
        let launches = |in_body| {
            let own = nodes
                .iter()
                .filter(|it| it.enabled && it.in_body == in_body);
            own.map(|node| node.launch.clone()).collect()
        };
        let list = || Contents {
            kernels: launches(false),
            bodies: launches(true),
        };
        contents.get_or_insert_with(list).clone()
    }

    fn nodes_of(&self, graph: Handle, kernels: &Kernels) -> Vec<Node> {
        let mut nodes = Vec::new();
        // Kernels that are missed here show as launches that do not fit their counts.
        let _ = self.list(graph, &[], kernels, &mut nodes);
        nodes
    }

    fn list(
        &self,
        graph: Handle,
        around: &[Handle],
        kernels: &Kernels,
        found: &mut Vec<Node>,
    ) -> Result<(), Error> {
        for handle in handles(graph)? {
            let (path, mut kind) = ([around, &[handle]].concat(), 0);
            // SAFETY: the pointer is valid for the call.
            unsafe { cuGraphNodeGetType(handle, &mut kind) }?;
            match kind {
                CU_GRAPH_NODE_TYPE_KERNEL => {
                    // SAFETY: the parameters are whole.
                    let request = unsafe { KernelRequest::of_node(&params(handle)?) };
                    found.push(Node {
                        path,
                        launch: KernelLaunch {
                            cluster: cluster(handle),
                            ..launch(&request, kernels)
                        },
                        enabled: true,
                        in_body: false,
                        for_device: false,
                    });
                }
                CU_GRAPH_NODE_TYPE_GRAPH => {
                    let mut child = 0;
                    // SAFETY: the pointer is valid for the call.
                    unsafe { cuGraphChildGraphNodeGetGraph(handle, &mut child) }?;
                    self.list(child, &path, kernels, found)?;
                }
                CU_GRAPH_NODE_TYPE_CONDITIONAL => {
                    let (first, bodies) = (found.len(), lock(&self.bodies).get(&handle).cloned());
                    for body in bodies.unwrap_or_default() {
                        self.list(body, &path, kernels, found)?;
                    }
                    found[first..].iter_mut().for_each(|it| it.in_body = true);
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// An executable's kernels are loaded, so they can be inspected before their first launch.
fn launch(request: &KernelRequest, kernels: &Kernels) -> KernelLaunch {
    let launch = kernels.launch(request, std::ptr::null());
    launch.kernel.inspect();
    launch
}

fn params(node: Handle) -> Result<CUDA_KERNEL_NODE_PARAMS_v2, Error> {
    let mut params = CUDA_KERNEL_NODE_PARAMS_v2::default();
    // SAFETY: the pointer is valid for the call.
    unsafe { cuGraphKernelNodeGetParams_v2(node, &mut params) }.map(|()| params)
}

/// Zeros without a cluster, and on a GPU that has none.
fn cluster(node: Handle) -> [u32; 3] {
    let (attribute, mut value) = (CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, [0; 16]);
    // SAFETY: a `CUlaunchAttributeValue` has 64 bytes.
    let _ = unsafe { cuGraphKernelNodeGetAttribute(node, attribute, &mut value) };
    [value[0], value[1], value[2]]
}

fn handles(graph: Handle) -> Result<Vec<Handle>, Error> {
    let mut count = 0;
    // SAFETY: without a buffer, the call only counts.
    unsafe { cuGraphGetNodes(graph, std::ptr::null_mut(), &mut count) }?;
    let mut nodes = vec![0; count];
    if count > 0 {
        // SAFETY: the buffer holds `count` handles.
        unsafe { cuGraphGetNodes(graph, nodes.as_mut_ptr(), &mut count) }?;
    }
    Ok(nodes)
}
