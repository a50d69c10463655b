//! Finds the period in a program's latest launches.
//!
//! One kernel with one geometry can do very different work, as a persistent matrix product does.
//! Only a window over a whole period, such as a training step, holds the job's own mixture.

use rustc_hash::FxHashSet;

use crate::units::Nanos;

/// Launches that are remembered, at least. A period is half as long at most.
const REMEMBERED: usize = 1 << 14;
/// Autotuners try a configuration up to five times before they time it.
const REPEATS: usize = 6;
/// So many launches are no such trial, and need repeat only once.
const NO_TRIAL: usize = 128;
/// The most launches between two searches.
const LONGEST_WAIT: usize = 4096;

#[derive(Default)]
pub struct History {
    /// Each launch's signature, and when it was made.
    launches: Vec<(u64, Nanos)>,
    known: FxHashSet<u64>,
    /// Launches since the last one of a new signature.
    since_new: usize,
    /// Launches since that, or since the last one that broke the period.
    since_break: usize,
    next_search: usize,
    period: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pattern {
    pub period: usize,
    /// The launches that have repeated an earlier one, and when the first of those was made.
    pub repeated: usize,
    pub since: Nanos,
}

impl History {
    pub fn push(&mut self, signature: u64, now: Nanos) {
        if self.launches.len() == 2 * REMEMBERED {
            self.launches.drain(..REMEMBERED);
            self.known = self.launches.iter().map(|it| it.0).collect();
        }
        let is_new = self.known.insert(signature);
        self.since_new = if is_new { 0 } else { self.since_new + 1 };
        self.since_break += 1;
        let earlier = |period: usize| self.launches[self.launches.len() - period].0;
        if is_new || self.period.is_some_and(|it| earlier(it) != signature) {
            (self.period, self.since_break, self.next_search) = (None, 0, REPEATS - 1);
        }
        self.launches.push((signature, now));
    }

    /// The longest stretch up to now that has a period. It searches ever more seldom.
    pub fn search(&mut self) -> Option<Pattern> {
        if self.since_break < self.next_search {
            return None;
        }
        self.put_off(self.since_break / 4);
        // Only the first repeat can hold a new signature.
        let reach = self.launches.len().min(2 * self.since_new);
        let latest = Vec::from_iter(self.launches.iter().rev().take(reach).map(|it| it.0));
        let is_repeated = |&(length, period): &(usize, usize)| {
            length >= (REPEATS * period).min(NO_TRIAL).max(2 * period)
        };
        let found = (1..).zip(periods(&latest)).filter(is_repeated).last();
        self.period = found.map(|it| it.1);
        found.map(|(length, period)| Pattern {
            period,
            repeated: length - period,
            since: self.launches[self.launches.len() - (length - period)].1,
        })
    }

    /// Makes no search for so many launches, unless the pattern breaks.
    pub fn put_off(&mut self, launches: usize) {
        self.next_search = self.since_break + launches.clamp(1, LONGEST_WAIT);
    }

    /// The signatures of the last few launches.
    pub fn last(&self, count: usize) -> impl Iterator<Item = u64> {
        self.launches.iter().rev().take(count).map(|it| it.0)
    }
}

/// The shortest period of each beginning of `items`, from the failure function of Knuth, Morris
/// and Pratt.
fn periods(items: &[u64]) -> impl Iterator<Item = usize> + use<> {
    let mut borders = vec![0; items.len()];
    for at in 1..items.len() {
        let mut border = borders[at - 1];
        while border > 0 && items[at] != items[border] {
            border = borders[border - 1];
        }
        borders[at] = border + usize::from(items[at] == items[border]);
    }
    (1..).zip(borders).map(|(length, border)| length - border)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each period that is found, with the number of the launch at which it first was.
    fn found(signatures: impl IntoIterator<Item = u64>) -> Vec<(usize, usize)> {
        let (mut history, mut found) = (History::default(), Vec::<(usize, usize)>::new());
        for (number, signature) in (1..).zip(signatures) {
            history.push(signature, Nanos(number as u64));
            if let Some(Pattern { period, .. }) = history.search()
                && found.last().is_none_or(|last| last.0 != period)
            {
                found.push((period, number));
            }
        }
        found
    }

    #[test]
    fn a_trial_of_five_is_no_pattern_and_a_loop_is() {
        let trials = (10..20).flat_map(|kernel| [1, kernel].repeat(5));
        assert_eq!(found(trials), []);
        assert_eq!(found([7; 20]), [(1, 6)]);
    }

    #[test]
    fn a_step_is_preferred_to_its_layers() {
        let step = [vec![1], [2, 3, 4].repeat(24), vec![5], [6, 2].repeat(24)].concat();
        let found = found(step.repeat(400));
        let (period, at) = found[found.len() - 1];
        assert_eq!(period, step.len());
        assert!(at < 3 * step.len(), "{found:?}");
    }

    #[test]
    fn a_pattern_is_dated_from_its_second_repeat() {
        let mut history = History::default();
        for (time, signature) in (0..).zip([9, 1, 1, 1, 1, 1, 1]) {
            history.push(signature, Nanos(time));
        }
        let expected = Pattern {
            period: 1,
            repeated: 5,
            since: Nanos(2),
        };
        assert_eq!(history.search(), Some(expected));
    }
}
