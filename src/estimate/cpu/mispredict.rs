//! Infers what mispredicted branches cost, without a PMU.
//!
//! A mispredicted branch retires at once. The first instruction on the right path then waits for
//! the pipeline to refill, and gets the samples. Its time beyond what it can take by itself goes
//! back to the branch, up to what the branch's taken ratio allows.
//!
//! A quick instruction has no other excuse. A load may have missed the cache instead, so it needs
//! more evidence: the same delay on the branch's other edge, or being on a rare edge.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::edges::{Edges, Source};
use crate::profile::flow::Edge;
use crate::profile::x86::Pace;

/// What a misprediction usually costs, and the most that it does.
pub(super) const USUAL_PENALTY: f64 = 20.0;
pub(super) const MOST_PENALTY: f64 = 35.0;

pub(crate) struct Mispredicts {
    /// The cycles for which each instruction held up retirement in one run.
    held: FxHashMap<usize, f64>,
}

impl Mispredicts {
    /// `landed` is the cycles that landed on each instruction. Nothing is inferred without counts.
    pub(crate) fn new(edges: &Edges, landed: impl Iterator<Item = (usize, f64)>) -> Self {
        let mut held = FxHashMap::<_, f64>::default();
        for (index, cycles) in landed.filter(|_| edges.is_exact()) {
            let sources = edges.sources(index);
            let total: f64 = sources.iter().map(|&(_, weight)| weight).sum();
            for (source, weight) in sources {
                if let Source::Instruction(from) = source {
                    *held.entry(from).or_default() += cycles * weight / total;
                }
            }
        }
        Mispredicts { held }
    }

    /// What each instruction keeps of the cycles for which it held up retirement.
    pub(crate) fn kept(&self, edges: &Edges) -> BTreeMap<usize, f64> {
        let kept = |(&index, cycles): (&usize, &f64)| {
            let given: f64 = self.behind(edges, index).iter().map(|it| it.1).sum();
            (index, cycles * (1.0 - given))
        };
        self.held.iter().map(kept).filter(|it| it.1 > 0.0).collect()
    }

    /// The branches that an instruction's time is due to, each with its share of that time.
    pub(crate) fn behind(&self, edges: &Edges, index: usize) -> Vec<(usize, f64)> {
        let excess = self.excess(edges, index);
        if excess <= 0.0 {
            return Vec::new();
        }
        let direct = edges.arriving(index);
        let mut claims: Vec<_> = direct
            .map(|it| (it.from, self.claim(edges, it, index)))
            .collect();
        let switch = edges.dispatcher().filter(|_| index > 0);
        claims.extend(switch.map(|jump| (jump, indirect_claim(edges, index, excess))));
        claims.retain(|&(_, cycles)| cycles > 0.0);
        let claimed: f64 = claims.iter().map(|&(_, cycles)| cycles).sum();
        let scale = (excess / claimed).min(1.0) / self.held[&index];
        claims
            .into_iter()
            .map(|(branch, cycles)| (branch, cycles * scale))
            .collect()
    }

    /// The share of the first instruction's time that is due to a call with many targets.
    pub(crate) fn behind_entry(&self, edges: &Edges) -> f64 {
        let excess = self.excess(edges, 0);
        let claim = indirect_claim(edges, 0, excess).min(excess);
        self.held
            .get(&0)
            .filter(|_| claim > 0.0)
            .map_or(0.0, |held| claim / held)
    }

    /// An instruction's cycles beyond what its own work takes.
    fn excess(&self, edges: &Edges, index: usize) -> f64 {
        let own = match edges.x86(index).pace {
            Pace::Quick => 1.0,
            Pace::Moderate => 5.0,
            Pace::Slow => 40.0,
        };
        let held = self.held.get(&index).copied().unwrap_or(0.0);
        (held - own * edges.executions(index)).max(0.0)
    }

    /// The cycles that mispredictions on an edge can answer for, at the instruction where it ends.
    fn claim(&self, edges: &Edges, edge: Edge, end: usize) -> f64 {
        let most = MOST_PENALTY * edges.most_surprises(edge);
        let Some(other) = edges.alternative(edge).filter(|_| most > 0.0) else {
            return 0.0;
        };
        if edges.x86(end).pace == Pace::Quick {
            return most;
        }
        let on_other_edge = other.to.map_or(0.0, |end| self.excess(edges, end));
        let [this, other] = [edge, other].map(|edge| edges.traversals(edge));
        let for_being_rare = USUAL_PENALTY * this * (1.0 - this / other).max(0.0);
        most.min(on_other_edge + for_being_rare)
    }
}

/// The claim of a `switch` or an indirect call on where it led. With no other edge to compare, it
/// gets only half of what a load waits for.
fn indirect_claim(edges: &Edges, index: usize, excess: f64) -> f64 {
    let dispatched = edges.executions(index) - edges.arrivals(index);
    match edges.x86(index).pace {
        Pace::Quick => MOST_PENALTY * dispatched,
        _ => (USUAL_PENALTY * dispatched).min(excess) / 2.0,
    }
}
