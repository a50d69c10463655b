//! The samples that a row may have wrongly got or missed at its edges.

use std::ops::Range;

use super::counts::Counted;
use super::dataflow::Dataflow;
use crate::estimate::allowances::cpu::{OVERLAP_REACH, SKID_CYCLES, SKID_REACH};
use crate::profile::Flow;

/// Positions are indices of the function's instructions.
pub(super) struct Slips<'a, F> {
    /// Sorted.
    pub row: &'a [usize],
    pub counted: &'a Counted<'a>,
    pub dataflow: Option<&'a Dataflow>,
    pub samples_per_cycle: f64,
    pub samples_at: F,
}

impl<F: Fn(usize) -> f64> Slips<'_, F> {
    /// Samples slip where control crosses the edge of a stretch of the row's instructions, and where
    /// a result does. A stretch cannot have got more than it has, nor missed more than others have.
    pub(super) fn loss_and_gain(&self) -> (f64, f64) {
        let skid = self.dataflow.and_then(|it| it.skid_cycles);
        let each = skid.unwrap_or(SKID_CYCLES) * self.samples_per_cycle;
        let (mut loss, mut gain) = (0.0_f64, 0.0_f64);
        for stretch in self.row.chunk_by(|&a, &b| a + 1 == b) {
            let stretch = stretch[0]..stretch[stretch.len() - 1] + 1;
            let near = stretch.start.saturating_sub(SKID_REACH)..stretch.end + SKID_REACH;
            let near = near.filter(|&it| it < self.counted.function.instructions.len());
            let spare = |it| self.movable(it).min(each * self.counted.executions(it));
            let nearby: f64 = near.filter(|&it| !self.holds(it)).map(spare).sum();
            let mut slipping = each * self.crossings(stretch.clone());
            let mut missed = slipping.min(nearby);
            missed = missed.max(self.hidden_by_calls(stretch.clone()));
            let doubts = stretch
                .clone()
                .filter_map(|it| self.dataflow?.doubts.get(&it));
            for &(other, cycles) in doubts.flatten().filter(|it| !self.holds(it.0)) {
                let samples = cycles * self.samples_per_cycle;
                slipping = slipping.max(samples);
                missed = missed.max(samples.min(self.movable(other)));
            }
            loss = loss.hypot(slipping.min(stretch.map(|it| self.movable(it)).sum()));
            gain = gain.hypot(missed);
        }
        (loss, gain)
    }

    /// A call and a return take some cycles to retire, in which what follows them can finish unseen.
    /// It is no dearer for that than the code behind it.
    fn hidden_by_calls(&self, stretch: Range<usize>) -> f64 {
        let (counted, code) = (self.counted, &self.counted.function.instructions);
        let is_arrival = |&it: &usize| it == 0 || matches!(code[it - 1].flow, Flow::Call(_));
        let arrival =
            (stretch.start.saturating_sub(SKID_REACH - 1)..=stretch.start).rfind(is_arrival);
        arrival.map_or(0.0, |arrival| {
            let times = counted
                .executions(arrival)
                .min(counted.executions(stretch.start));
            let behind =
                (stretch.start..stretch.end + OVERLAP_REACH).take_while(|&it| it < code.len());
            (SKID_CYCLES * times * self.samples_per_cycle)
                .min(behind.map(|it| self.movable(it)).sum())
        })
    }

    fn holds(&self, index: usize) -> bool {
        self.row.binary_search(&index).is_ok()
    }

    /// Those of an instruction's samples that could be another's.
    fn movable(&self, index: usize) -> f64 {
        let unexplained = self.dataflow.and_then(|it| it.unexplained(index));
        unexplained.map_or_else(
            || (self.samples_at)(index),
            |it| it * self.samples_per_cycle,
        )
    }

    /// How often control enters a stretch from outside the row, or leaves it so.
    fn crossings(&self, stretch: Range<usize>) -> f64 {
        let (counted, function) = (self.counted, self.counted.function);
        let (mut entries, mut exits) = (counted.executions(stretch.start), 0.0);
        for index in stretch.clone() {
            let (flow, executions) = (
                &function.instructions[index].flow,
                counted.executions(index),
            );
            let (jumps, to) = match *flow {
                Flow::Jump(to) | Flow::Branch(to) => {
                    let unfollowed = || (executions - counted.executions(index + 1)).max(0.0);
                    let jumps = counted.transfers(index).unwrap_or_else(unfollowed);
                    (jumps, function.index_of(to))
                }
                Flow::Next | Flow::Call(_) => (0.0, None),
                _ => (executions, None),
            };
            entries -= jumps * f64::from(to == Some(stretch.start));
            exits += jumps * f64::from(!to.is_some_and(|it| self.holds(it)));
            exits += (executions - jumps) * f64::from(index + 1 == stretch.end);
        }
        entries.max(exits)
    }
}
