//! The host's stack at a launch: Python's lines, PyTorch's or XLA's operators and native calls, in that order.
//!
//! Only a timing run takes stacks. Lines and calls that have been seen before cost next to nothing,
//! but operators are followed only when the [`schedule`] says so. A graph's kernel has the stack
//! that made its node. No lock here is held during a call to CUDA.

pub mod meanwhile;
mod native;
mod python;
mod schedule;
mod torch;
mod tree;
mod xla;

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex, OnceLock};

use rustc_hash::FxBuildHasher;

pub use tree::unwritten;

use crate::cupti::{self, bindings};
use crate::driver::Handle;
use crate::launch::{self, KernelLaunch};
use crate::nvtx;
use crate::process::{self, lock};
use crate::recent::Recent;
use crate::recording::gpu::{Launch, Origin, Period};
use schedule::Schedule;
use tree::Step;

bindings! {
    library CUPTI, headers ["cupti.h"];
    constants {
        CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED: u32 = 13;
        CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED: u32 = 20;
    }
    prefixes { CUpti_GraphData { graph: Handle, originalGraph: Handle, node: Handle, originalNode: Handle } }
    functions { cuptiGetGraphNodeId(node: Handle, id: *mut u64); }
}

static SCHEDULE: OnceLock<Mutex<Schedule>> = OnceLock::new();
/// The launches so far.
static LAUNCHES: AtomicU64 = AtomicU64::new(0);
/// The stacks of graphs' nodes, by CUPTI's ids. Records come after their graph has gone, so
/// nothing says when one can be forgotten.
static NODES: LazyLock<Mutex<Recent<u64, Option<Node>, { 1 << 18 }>>> =
    LazyLock::new(Mutex::default);

#[derive(Clone)]
enum Node {
    Stack(u32),
    /// XLA builds a function's graph in its first call, and launches it for every caller.
    Operation(Step),
}

/// A launch's part of an [`Origin`].
#[derive(Clone, Copy)]
pub struct Taken {
    period: Period,
    pub lines: Option<u32>,
    pub stack: Option<u32>,
}

impl Taken {
    /// Of one of the kernels that the launch ran.
    pub fn origin(self, record: &Launch) -> Origin<u32> {
        let node = Some(record.graph_node).filter(|&id| id != 0);
        let of_node = node.and_then(|id| lock(&NODES).get(id).flatten());
        let of_node = of_node.and_then(|node| match node {
            Node::Stack(stack) => Some(stack),
            Node::Operation(step) => tree::number(self.lines, &[step]),
        });
        Origin {
            period: of_node.map_or(self.period, |_| self.period.untypical()),
            lines: self.lines,
            stack: of_node.or(self.stack),
            launches: 1,
            duration: record.duration,
        }
    }
}

pub fn start() {
    SCHEDULE.get_or_init(|| Mutex::new(Schedule::new(process::now())));
    python::look();
    torch::look();
    torch::switch(true);
}

/// For the launch that this thread is making.
pub fn at_launch(
    kernels: &[KernelLaunch],
    ranges: &nvtx::Stack,
    is_selected: bool,
) -> Option<Taken> {
    let schedule = SCHEDULE.get()?;
    let lines = python::lines().and_then(|it| it.number());
    let first = kernels.first().map(|it| (&it.kernel, it.geometry));
    let kind = FxBuildHasher.hash_one((first, lines));
    let launch = schedule::Launch {
        number: LAUNCHES.fetch_add(1, Relaxed),
        time: process::now(),
        kind: is_selected.then_some(kind),
        autograd: torch::autograd(),
    };
    let turn = {
        let mut schedule = lock(schedule);
        let turn = schedule.next(&launch);
        torch::switch(turn.takes || launch::capturing());
        turn
    };
    if turn.is_new && python::is_here() {
        torch::look();
    }
    let stack = (turn.takes && is_selected).then(|| take(ranges, turn.period.is_stretch()));
    Some(Taken {
        period: turn.period,
        lines,
        stack: stack.flatten(),
    })
}

pub fn capture_begins() {
    if let Some(schedule) = SCHEDULE.get() {
        let _in_turn = lock(schedule);
        torch::switch(true);
    }
}

/// Many operators have run without a launch.
fn rest() {
    if let Some(schedule) = SCHEDULE.get() {
        let mut schedule = lock(schedule);
        schedule.rest(process::now());
        torch::switch(launch::capturing());
    }
}

/// A node has been made, by this thread or as a copy of another.
pub fn node_made(data: &CUpti_GraphData, is_copy: bool) -> Option<()> {
    SCHEDULE.get()?;
    let id = |node| {
        let mut id = 0;
        // SAFETY: the node is CUPTI's own, and the pointer is valid for the call.
        (node != 0 && unsafe { cuptiGetGraphNodeId(node, &mut id) }.is_ok()).then_some(id)
    };
    let node = id(data.node)?;
    let stack = match is_copy {
        true => id(data.originalNode).and_then(|it| lock(&NODES).get(it).flatten()),
        false => {
            let ranges = nvtx::stack();
            xla::operation(&ranges)
                .map(Node::Operation)
                .or_else(|| take(&ranges, true).map(Node::Stack))
        }
    };
    lock(&NODES).insert(node, stack);
    Some(())
}

fn take(ranges: &nvtx::Stack, is_due: bool) -> Option<u32> {
    let outside = torch::stack(&*python::lines()?, is_due)?;
    let outside = tree::number(outside, xla::operation(ranges).as_slice());
    let (calls, was_unwound) = native::calls();
    if was_unwound {
        lock(SCHEDULE.get()?).pay_for_unwinding();
    }
    tree::number(outside, &calls)
}
