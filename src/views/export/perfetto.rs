//! The Trace Event format, which Perfetto and `chrome://tracing` read.
//!
//! Each timeline is a process. Samples keep no time stamps, so each device's call tree is one
//! more process, laid out as a flame graph: its slices have the right lengths, and no true order.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::call_tree::CallTree;
use super::stacks;
use super::timeline::{self, Timeline};
use crate::estimate::Analysis;
use crate::profile::Device;

pub fn write(analysis: &Analysis, out: &mut dyn Write) -> io::Result<()> {
    write!(out, "{{\"displayTimeUnit\":\"ns\",\"traceEvents\":[")?;
    let mut trace = Trace {
        out,
        separator: "\n",
        ids: 0,
        pid: 0,
    };
    for timeline in timeline::all(analysis) {
        trace.timeline(&timeline)?;
    }
    let trees = [
        (
            "GPU duration by kernel",
            "gpu_duration",
            stacks::by_duration(analysis, Device::Gpu),
        ),
        ("GPU time by call", "gpu", stacks::of(analysis, Device::Gpu)),
        ("CPU time by call", "cpu", stacks::of(analysis, Device::Cpu)),
    ];
    for (title, category, stacks) in trees {
        let tree = CallTree::new(analysis.profile, stacks);
        if tree.nodes.len() > 1 {
            trace.process(&format!("{title}, not in order"))?;
            trace.call_tree(&tree, category)?;
        }
    }
    writeln!(trace.out, "\n]}}")
}

struct Trace<'o> {
    out: &'o mut dyn Write,
    separator: &'static str,
    /// Processes and threads are numbered together, as in Linux.
    ids: u32,
    /// The process that events are added to.
    pid: u32,
}

fn micros(ns: u64) -> f64 {
    ns as f64 / 1e3
}

impl Trace<'_> {
    fn event(&mut self, mut event: Value) -> io::Result<()> {
        event["pid"] = self.pid.into();
        let separator = std::mem::replace(&mut self.separator, ",\n");
        write!(self.out, "{separator}{event}")
    }

    fn process(&mut self, name: &str) -> io::Result<()> {
        self.ids += 1;
        self.pid = self.ids;
        self.event(json!({"ph": "M", "name": "process_name", "args": {"name": name}}))
    }

    fn thread(&mut self, name: &str) -> io::Result<u32> {
        self.ids += 1;
        let tid = self.ids;
        self.event(json!({"ph": "M", "name": "thread_name", "tid": tid, "args": {"name": name}}))?;
        Ok(tid)
    }

    fn timeline(&mut self, timeline: &Timeline) -> io::Result<()> {
        self.process(&timeline.title)?;
        for lane in &timeline.lanes {
            let tid = self.thread(&lane.title)?;
            for &(start, duration, name) in &lane.spans {
                self.event(json!({
                    "ph": "X", "cat": "timeline", "name": timeline.names[name], "tid": tid,
                    "ts": micros(start.0), "dur": micros(duration.0),
                }))?;
            }
        }
        for counter in &timeline.counters {
            let unit = if counter.unit.is_empty() {
                "value"
            } else {
                &counter.unit
            };
            // A value holds until the next one, so the last is repeated where its interval ends.
            let starts = counter
                .points
                .iter()
                .map(|&(start, _, value)| (start, value));
            let end = counter.points.last().map(|&(_, end, value)| (end, value));
            for (instant, value) in starts.chain(end) {
                self.event(json!({
                    "ph": "C", "name": counter.title, "ts": micros(instant.0), "args": {unit: value},
                }))?;
            }
        }
        Ok(())
    }

    fn call_tree(&mut self, tree: &CallTree, category: &str) -> io::Result<()> {
        let tid = self.thread("call tree")?;
        let mut children = vec![Vec::new(); tree.nodes.len()];
        for (index, node) in tree.nodes.iter().enumerate().skip(1) {
            children[node.parent].push(index);
        }
        // Each entry is a node, its start, and whether its children have been written.
        let mut pending = vec![(0, 0.0, false)];
        while let Some((index, start_ns, entered)) = pending.pop() {
            let node = &tree.nodes[index];
            let (phase, instant_ns) = match entered {
                false => ("B", start_ns),
                true => ("E", start_ns + node.time_ns),
            };
            self.event(json!({
                "ph": phase, "cat": category, "name": node.name, "tid": tid,
                "ts": micros(instant_ns.round() as u64),
            }))?;
            if !entered {
                pending.push((index, start_ns, true));
                let time = |&child: &usize| tree.nodes[child].time_ns;
                children[index].sort_by(|a, b| time(a).total_cmp(&time(b)));
                let mut edge = start_ns + children[index].iter().map(time).sum::<f64>();
                for child in &children[index] {
                    edge -= time(child);
                    pending.push((*child, edge, false));
                }
            }
        }
        Ok(())
    }
}
