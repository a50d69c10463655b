//! The frames of CPU time samples, from a live run or from an imported `perf.data`.
//!
//! Addresses are turned into file offsets and stacks are unwound while recording, so neither
//! mappings nor stack memory are stored.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::behaviour::{Behaviour, Conflict};
use super::binary::Binary;
use super::bulk;
use super::bursts::{Hits, Obstacle, Piece};
use super::frames::Stream;
use super::processor::Processor;
use super::stays::Stay;
use crate::units::{FileOffset, Nanos, RuntimeAddress};
use crate::warning::Warning;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum CpuFrame {
    /// Says what [`Tally::event`] means. A later frame with the same index replaces it.
    Event {
        index: u16,
        event: Event,
    },
    /// Says what [`Place::File`] means. A later frame with the same index replaces it.
    Binary {
        index: u32,
        binary: Binary,
    },
    /// Written at a thread's first sample, and again when no more can follow.
    Thread(Thread),
    Samples(Batch),
    /// Empties the list of nodes, which keeps the collector's memory flat.
    ForgetNodes,
    /// Measurements of the core clock in GHz, each on a core that was running the program.
    Clock(Vec<f32>),
    /// Samples that the kernel took but could not deliver.
    Lost {
        event: u16,
        samples: u64,
    },
    /// The text of a process's `/tmp/perf-PID.map`.
    PerfMap {
        pid: u32,
        #[serde(with = "serde_bytes")]
        text: Vec<u8>,
    },
    Warning(Warning),
    /// The CPU time that the program spent on cores that were not sampled.
    Elsewhere(Nanos),
    /// Whether bursts and anchors are to count in this run. A later frame replaces it.
    Counting(bool),
    /// What one thread ran in a burst.
    Burst {
        /// The weight of the samples since the last burst, for which it stands.
        weight: u64,
        #[serde(with = "bulk")]
        pieces: Vec<Piece<Place>>,
    },
    /// What the anchors of a process counted while they were armed.
    Anchors {
        pid: u32,
        /// The one thread that they counted, if not all.
        tid: Option<u32>,
        from: Nanos,
        to: Nanos,
        #[serde(with = "bulk")]
        hits: Vec<Hits<Place>>,
    },
    Obstacle(Obstacle),
    /// To be appended to the list that [`Place::Interpreted`] points into.
    Lines(Vec<Line>),
    /// Says that [`Batch::stays`] are looked for in this run.
    WatchingStays,
    /// What one burst's log showed.
    Log {
        #[serde(with = "bulk")]
        instructions: Vec<(Place, Behaviour)>,
        #[serde(with = "bulk")]
        conflicts: Vec<Conflict<Place>>,
    },
    /// The bytes in each level of a core's data caches, from the first on.
    Caches(Vec<u64>),
    Processor(Processor),
}

/// A line that an interpreter ran.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Line {
    pub function: Arc<str>,
    pub file: Arc<str>,
    pub line: u32,
}

impl Stream for CpuFrame {
    const NAME: &'static str = "cpu";
}

/// Something that is sampled.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// As perf calls it.
    pub name: String,
    pub source: Source,
    /// The weight of every sample, where that is fixed.
    pub period: Option<u64>,
    /// What one sample cost the program, if that was measured.
    pub interrupt_cost_ns: Option<f64>,
}

/// What an event's weights count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    /// Nanoseconds of the kernel's timer, the interrupts included.
    Timer,
    /// Nanoseconds of CPU time between two stops by `ptrace`, the stops included.
    Tracer,
    /// Core cycles. With `precise`, the PMU itself noted the instruction.
    Cycles {
        precise: bool,
    },
    /// Retired instructions.
    Instructions,
    Other,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Thread {
    /// Unlike a tid, it is never reused.
    pub index: u32,
    pub pid: u32,
    pub tid: u32,
    pub name: String,
    /// For how long it lived while it was observed.
    pub lifetime: Option<Nanos>,
    /// For how long it was on a core, by the kernel's accounting.
    pub cpu: Option<Nanos>,
    /// Whether this is the thread's last frame.
    pub retired: bool,
}

/// The samples of a slice of time, which is at most a thousandth of the time before it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    /// The middle of the slice.
    pub time: Nanos,
    /// To be appended to the list of nodes.
    #[serde(with = "bulk")]
    pub nodes: Vec<Node>,
    #[serde(with = "bulk")]
    pub tallies: Vec<Tally>,
    #[serde(default, with = "bulk")]
    pub stays: Vec<Stay>,
}

/// One frame of a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Node {
    /// In a caller, this is the return address less one.
    pub place: Place,
    /// An earlier index in the list of nodes.
    pub caller: Option<u32>,
}

/// Variants have short stored names, since a recording is mostly made of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Place {
    #[serde(rename = "f")]
    File { binary: u32, offset: FileOffset },
    /// Code in memory that no file backs.
    #[serde(rename = "g")]
    Generated { pid: u32, address: RuntimeAddress },
    #[serde(rename = "k")]
    Kernel,
    #[serde(rename = "u")]
    Unknown,
    /// A caller that is a [`Line`], by its index.
    #[serde(rename = "i")]
    Interpreted(u32),
    /// Stands for any number of interpreted callers that are not known.
    #[serde(rename = "o")]
    Omitted,
}

/// The samples of one event that share a thread and a stack.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub event: u16,
    pub thread: u32,
    /// The innermost frame, as an index in the list of nodes.
    pub node: u32,
    /// Whether the stack was followed to the thread's entry point.
    pub complete: bool,
    pub count: u32,
    /// The sum of their periods.
    pub weight: u64,
}
