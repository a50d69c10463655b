//! The kernels in the bodies of conditional nodes, which the GPU launches by itself.

use std::collections::VecDeque;
use std::sync::Arc;

use super::stretches::SLACK_NS;
use crate::launch::LaunchCall;
use crate::process;
use crate::units::Nanos;
use crate::warning::Warning;

/// Far more than the driver lets a program queue.
const REMEMBERED: usize = 4096;

/// The launches of graphs with bodies, oldest first. A body's records name no launch.
#[derive(Default)]
pub struct Conditionals(VecDeque<(Nanos, LaunchCall)>);

impl Conditionals {
    pub fn insert(&mut self, launch: &LaunchCall) {
        let is_alike = |(_, last): &(_, LaunchCall)| {
            Arc::ptr_eq(&last.bodies, &launch.bodies)
                && (last.selected, &last.ranges) == (launch.selected, &launch.ranges)
        };
        if !self.0.back().is_some_and(is_alike) {
            self.0.drain(..self.0.len().saturating_sub(REMEMBERED));
            self.0.push_back((process::now(), launch.clone()));
        }
    }

    /// The last launch called before `start` whose bodies have this kernel. The kernels that do a
    /// body's copies are in no body, and go to the last launch of all.
    pub fn launch_of(&self, symbol: &str, start: Nanos) -> Option<&LaunchCall> {
        // A chosen launch follows a start of the sampler, which outlasts the clocks' disagreement.
        let slack = |call: &LaunchCall| if call.selected { SLACK_NS } else { 0 };
        let earlier = self.0.iter().filter(|it| it.0.0 < start.0 + slack(&it.1));
        let mut earlier = earlier.map(|it| &it.1);
        let has_it = |it: &&LaunchCall| it.bodies.iter().any(|it| it.kernel.symbol == symbol);
        earlier.clone().rfind(has_it).or(earlier.next_back())
    }
}

pub fn warning() -> Warning {
    let message = "A graph with conditional nodes runs slower while it is timed, by about 2 µs for \
                   each kernel in a body. The kernels' own durations hold. They have samples and \
                   counts only if the program has launched them once before it builds the graph.";
    Warning::new("gpu-conditional-graph", message)
}
