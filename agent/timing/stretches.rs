//! When each context's sampler was running, so that a kernel's time can be split into what was
//! sampled and what was not.

use std::collections::VecDeque;

use crate::driver::Context;
use crate::recording::gpu::Stretch;
use crate::units::Nanos;

/// CUPTI puts the GPU's times on our clock with an error well below this.
pub const SLACK_NS: u64 = 200_000;
/// Kernel records arrive long before this many more intervals have begun.
const REMEMBERED: usize = 4096;

struct Interval {
    context: Context,
    stretch: Stretch,
    start: u64,
    end: u64,
}

#[derive(Default)]
pub struct Stretches {
    /// Oldest first.
    intervals: VecDeque<Interval>,
    count: u32,
}

impl Stretches {
    pub fn fresh(&mut self) -> Stretch {
        self.count += 1;
        Stretch(self.count - 1)
    }

    pub fn begin(&mut self, context: Context, stretch: Stretch, now: Nanos) {
        let start = now.0.saturating_sub(SLACK_NS);
        if let Some(previous) = self.latest(context) {
            previous.end = previous.end.min(start);
        }
        if self.intervals.len() == REMEMBERED {
            self.intervals.pop_front();
        }
        self.intervals.push_back(Interval {
            context,
            stretch,
            start,
            end: u64::MAX,
        });
    }

    pub fn end(&mut self, context: Context, now: Nanos) {
        if let Some(interval) = self.latest(context) {
            interval.end = interval.end.min(now.0 + SLACK_NS);
        }
    }

    fn latest(&mut self, context: Context) -> Option<&mut Interval> {
        self.intervals
            .iter_mut()
            .rfind(|interval| interval.context == context)
    }

    /// Hands `add` the parts of the time from `start` to `end`, which add up to all of it.
    pub fn split(
        &self,
        context: Context,
        start: u64,
        end: u64,
        mut add: impl FnMut(Option<Stretch>, u64),
    ) {
        let mut rest = end - start;
        let own = self
            .intervals
            .iter()
            .rev()
            .filter(|interval| interval.context == context);
        for interval in own.take_while(|interval| interval.end > start) {
            let overlap = end
                .min(interval.end)
                .saturating_sub(start.max(interval.start));
            if overlap > 0 {
                add(Some(interval.stretch), overlap);
                rest -= overlap;
            }
        }
        if rest > 0 {
            add(None, rest);
        }
    }
}

#[test]
fn a_kernel_is_split_at_the_breaks_of_its_own_context() {
    const MS: u64 = 1_000_000;
    let [own, other] = [1, 2].map(|handle| Context { handle, device: 0 });
    let mut stretches = Stretches::default();
    stretches.begin(own, Stretch(0), Nanos(10 * MS));
    stretches.begin(other, Stretch(1), Nanos(11 * MS));
    stretches.end(own, Nanos(20 * MS));
    stretches.begin(own, Stretch(2), Nanos(30 * MS));
    stretches.begin(own, Stretch(3), Nanos(40 * MS));
    let mut parts = Vec::new();
    stretches.split(own, 15 * MS, 45 * MS, |stretch, time| {
        parts.push((stretch, time))
    });
    let expected = [
        (Some(Stretch(3)), 5 * MS + SLACK_NS),
        (Some(Stretch(2)), 10 * MS),
        (Some(Stretch(0)), 5 * MS + SLACK_NS),
        (None, 10 * MS - 2 * SLACK_NS),
    ];
    assert_eq!(parts, expected);
}
