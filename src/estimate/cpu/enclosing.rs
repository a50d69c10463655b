//! What the loop around a line or an instruction says of its cost.

use super::dataflow::HotLoop;
use super::noise::Tally;
use crate::estimate::Estimate;
use crate::estimate::interval::sampling;

pub(super) struct Enclosing {
    /// The whole loop's.
    pub tally: Tally,
    /// If its chain sets its pace: the row's share of the time that is not the chain's latencies,
    /// and the samples in that time which are more than an error of the clock.
    rest: Option<(f64, f64)>,
}

impl Enclosing {
    /// `row` has the positions of the row's instructions.
    pub(super) fn new(hot: &HotLoop, tally: Tally, row: &[usize], samples_per_cycle: f64) -> Self {
        let rest = hot.rest.as_ref().map(|rest| {
            let share = row.iter().filter_map(|it| rest.shares.get(it)).sum();
            (share, rest.unexplained * samples_per_cycle)
        });
        Enclosing { tally, rest }
    }

    /// A row's figure is `own` by its samples alone. But latencies are not left to chance: only the
    /// loop's figure is, and how the rest of it is shared out. `quantum` is one sample's worth.
    pub(super) fn narrowed(&self, own: Estimate, whole: Estimate, quantum: f64) -> Estimate {
        let Some((share, unexplained)) = self.rest.filter(|_| whole.value > 0.0) else {
            return own;
        };
        let [below, above] = [whole.below(), whole.above()].map(|it| {
            whole
                .parts
                .scaled_to(it * share.max(own.value / whole.value))
        });
        let by_chance = |share: f64, most: f64| {
            sampling(
                (share.max(0.0) * unexplained * quantum)
                    .min(most)
                    .hypot(quantum),
            )
        };
        let narrowed = Estimate::exact(own.value)
            .with_offset(below, above)
            .with_offset(
                by_chance(share, own.below()),
                by_chance(1.0 - share, own.above()),
            );
        if narrowed.half_width() < own.half_width() {
            narrowed
        } else {
            own
        }
    }
}
