//! Call stacks with their time, and each function's time with its callees included.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use super::job::JobModel;
use super::noise::{Gauge, Grain, Tally};
use super::{Activity, CpuModel};
use crate::estimate::Estimate;
use crate::profile::{Flow, Function, FunctionId, Profile, Site, SourceFrame};

/// The samples that share a call stack, after the correction for skid. Stacks add up to the rows.
#[derive(Clone, Debug, PartialEq)]
pub struct Stack {
    /// The instruction that caused them, then the calls that led there, innermost first.
    pub sites: Vec<Site>,
    /// Whether it reaches the thread's entry point.
    pub complete: bool,
    /// Over all runs.
    pub samples: u64,
    /// In one run.
    pub time_ns: Option<f64>,
    pub cycles: Option<f64>,
}

/// A function on a stack, which may have been inlined into the next.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'p> {
    pub site: Site,
    /// The function whose machine code it is in.
    pub function: &'p Function,
    pub source: Option<&'p SourceFrame>,
    pub inlined: bool,
}

impl Stack {
    /// Its frames with the inlined ones, innermost first.
    pub fn frames<'p>(&self, profile: &'p Profile) -> Vec<Frame<'p>> {
        let frames = self
            .sites
            .iter()
            .flat_map(|&site| Frame::all_at(profile, site));
        frames.collect()
    }
}

impl<'p> Frame<'p> {
    /// What was inlined at a site, innermost first, and then the function itself.
    pub fn all_at(profile: &'p Profile, site: Site) -> Vec<Self> {
        let Some(function) = profile.functions.get(&site.function) else {
            return Vec::new();
        };
        let instruction = function.instruction(site.address);
        let chain = instruction.into_iter().flat_map(|it| function.chain(it));
        let mut sources: Vec<_> = chain.map(Some).collect();
        sources.resize(sources.len().max(1), None);
        let outermost = sources.len() - 1;
        let frame = |(depth, source)| Frame {
            site,
            function,
            source,
            inlined: depth < outermost,
        };
        sources.into_iter().enumerate().map(frame).collect()
    }

    pub fn name(&self) -> Cow<'p, str> {
        let inlined = self.source.and_then(|source| source.function.as_deref());
        match (self.inlined, &self.function.name) {
            (true, _) => inlined.unwrap_or("(inlined)").into(),
            (false, Some(name)) => name.into(),
            (false, None) => self.function.label().into(),
        }
    }
}

impl CpuModel<'_> {
    /// Whether every timing run sampled call stacks.
    pub fn has_stacks(&self) -> bool {
        let mut timed = self
            .jobs
            .iter()
            .filter(|job| !job.runs.is_empty())
            .peekable();
        timed.peek().is_some() && timed.all(|job| job.tallies.has_stacks)
    }

    /// Every distinct stack of every job. Without sampled stacks, each is a single site.
    pub fn stacks(&self) -> Vec<Stack> {
        let mut stacks = Vec::new();
        for job in &self.jobs {
            job.tallies.for_each_stack(|sites, complete, tally| {
                stacks.push(Stack {
                    sites: sites.to_vec(),
                    complete,
                    samples: tally.samples,
                    time_ns: job.nanoseconds.as_ref().map(|gauge| gauge.value(tally)),
                    cycles: job.cycles.as_ref().map(|gauge| gauge.value(tally)),
                });
            });
        }
        stacks
    }
}

/// For each function of a job, the samples that have it anywhere on their stack.
pub struct Inclusive {
    functions: FxHashMap<FunctionId, Beneath>,
    /// The samples whose stack stops short.
    pub incomplete: Tally,
}

#[derive(Default)]
struct Beneath {
    all: Tally,
    incomplete: Tally,
    /// The samples in code that does other work in a counting run.
    unsteady: u64,
    /// The stack that was added last, so that recursion is counted once.
    last_stack: usize,
}

impl Inclusive {
    pub fn of(job: &JobModel) -> Self {
        let mut functions = FxHashMap::<_, Beneath>::default();
        let (mut incomplete, mut serial) = (Tally::default(), 0);
        job.tallies.for_each_stack(|stack, complete, tally| {
            serial += 1;
            if !complete {
                incomplete += tally;
            }
            let is_unsteady = is_unsteady(job, stack[0]);
            for site in stack {
                let beneath = functions.entry(site.function).or_default();
                if std::mem::replace(&mut beneath.last_stack, serial) == serial {
                    continue;
                }
                beneath.all += tally;
                if !complete {
                    beneath.incomplete += tally;
                }
                if is_unsteady {
                    beneath.unsteady = beneath.unsteady.saturating_add(tally.samples);
                }
            }
        });
        Inclusive {
            functions,
            incomplete,
        }
    }

    /// A stack that stops short is never guessed at. It could have led to any function that calls
    /// others, so it raises the upper end of their intervals.
    pub fn measure(&self, id: FunctionId, function: &Function, gauge: &Gauge) -> Estimate {
        let nothing = Beneath::default();
        let beneath = self.functions.get(&id).unwrap_or(&nothing);
        let calls = function
            .instructions
            .iter()
            .any(|it| matches!(it.flow, Flow::Call(_)));
        let unseen = match calls || function.instructions.is_empty() {
            true => gauge.value(&self.incomplete) - gauge.value(&beneath.incomplete),
            false => 0.0,
        };
        gauge
            .measure(&beneath.all, Grain::Coarse)
            .allowing(0.0, unseen)
    }

    /// Whether nearly all of a function's callees did the same work when they were counted.
    pub fn is_steady(&self, id: FunctionId) -> bool {
        let beneath = self.functions.get(&id);
        beneath.is_none_or(|it| is_mostly_steady(it.unsteady, it.all.samples))
    }
}

pub fn is_unsteady(job: &JobModel, site: Site) -> bool {
    job.agreement.withheld_at(site).is_some() || job.activity(site) == Some(Activity::Spin)
}

pub fn is_mostly_steady(unsteady_samples: u64, samples: u64) -> bool {
    unsteady_samples <= samples / 10
}
